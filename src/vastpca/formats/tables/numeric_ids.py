"""Whether the numbers in a table's first row or column are labels rather than data."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

from vastpca.formats.tables.cells import CODE, MISSING, NUMBER

Table: TypeAlias = Sequence[Sequence[str]]  # its rows, or its columns
COMPARED = 20  # rows or columns


def are_ids(line: Sequence[str]) -> bool:
    """Whether they are labels beyond doubt: positions, or codes with leading zeros."""
    if not line or not all(map(str.isdecimal, line)):
        return False
    return (len(line) >= 5 and counts_up(line)) or any(map(CODE.fullmatch, line))


def could_be_ids(line: Sequence[str], others: Table) -> bool:
    """Whether they never repeat, and stand out from the other rows or columns."""
    if len(line) < 2 or not others or not is_distinct(line):
        return False
    others = [[cell for cell in other if cell not in MISSING] for other in others[:COMPARED]]
    if _is_sorted(line) and not any(map(_is_sorted, others)):
        return True
    if not all(map(str.isdecimal, line)):
        return False
    whole = [other for other in others if all(cell.lstrip("-").isdecimal() for cell in other)]
    largest = max((abs(float(cell)) for other in whole for cell in other), default=0)
    return (
        not whole
        or min(map(float, line)) > 10 * largest
        or (counts_up(line) and len(line) >= (3 if line[0] == "0" else 5))
        or (len(line) >= 20 and not any(map(is_distinct, others)))
    )


def is_distinct(line: Sequence[str]) -> bool:
    return len(set(line)) == len(line)


def counts_up(line: Sequence[str]) -> bool:
    return any(all(cell == str(n) for n, cell in enumerate(line, start)) for start in (0, 1))


def _is_sorted(line: Sequence[str]) -> bool:
    """In order, and too long to be so by chance."""
    if len(line) < 8 or not all(map(NUMBER["."].fullmatch, line)):
        return False
    return is_distinct(line) and len({a < b for a, b in pairwise(map(float, line))}) == 1
