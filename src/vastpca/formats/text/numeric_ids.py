"""Whether the numbers in a table's first row or column are labels rather than data."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import pandas as pd

from vastpca.formats.stored import Request
from vastpca.formats.text.cells import CODE, MISSING, NUMBER, is_text, names_ids, plain

Table: TypeAlias = Sequence[Sequence[str]]  # its rows, or its columns
_REREAD = re.compile(r"(X|Unnamed: 0)(\.\d)?|\.\.\.\d|level_0")
COMPARED = 20  # the most rows or columns that a candidate is compared with
NO_IDS = "none"  # as --sample-labels or --feature-labels: the first column or row is data


class Hints:
    """What the user's options and sheet say about the ids of a table."""

    def __init__(self, request: Request) -> None:
        given = {request.feature_labels: "columns", request.sample_labels: "rows"}
        # The name of a column of ids, and where it puts the samples.
        self.named = {name: axis for name, axis in given.items() if name and name != NO_IDS}
        self.no_ids = request.sample_labels == NO_IDS
        self.no_header = request.feature_labels == NO_IDS
        self._count_samples = request.count_samples

    def are_samples(self, line: Sequence[str], others: Table) -> bool:
        """Whether the sheet lists these numbers. Small counts would match in other lines too."""
        if (
            self.no_ids
            or self.no_header
            or not are_whole_and_distinct(line)
            or self._share(line) <= 0.5
        ):
            return False
        return all(self._share(other) <= 0.5 for other in others[:3])

    def lists_all_but_first(self, names: Sequence[str]) -> bool:
        return self._share(names[1:]) == 1 and not self._share(names[:1])

    def _share(self, line: Sequence[str]) -> float:
        return self._count_samples(pd.Index(line)) / len(line) if line else 0


def are_ids(line: Sequence[str]) -> bool:
    """Whether the numbers are certainly labels: positions, or codes with leading zeros."""
    if not line or not all(map(str.isdecimal, line)):
        return False
    return (len(line) >= 5 and counts_up(line)) or any(map(CODE.fullmatch, line))


def could_be_ids(line: Sequence[str], others: Table) -> bool:
    """Whether the numbers never repeat, and are unlike those of the other rows or columns."""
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
        or min(map(float, line)) > (1 if len(line) >= 10 else 10) * largest
        or (counts_up(line) and len(line) >= (3 if line[0] == "0" else 5))
        or (len(line) >= 20 and not any(map(is_distinct, others)))
    )


def numbers_rows(names: list[str], table: Table) -> bool:
    """Whether R or pandas wrote row numbers before the real ids, perhaps after a filter."""
    if plain(names[0]) not in ("", "unnamed0", "index") or not all(map(str.isdecimal, table[0])):
        return False
    if counts_up(table[0]):
        return names_ids(names[1]) or (is_text(table[1]) and is_distinct(table[1]))
    # Other numbers before symbols are more likely Entrez ids.
    return names_ids(names[1]) and not re.search("symbol|name", plain(names[1]))


def old_row_numbers(names: list[str], table: Table) -> set[int]:
    """The columns that R or pandas made of row numbers, on reading a table and writing it again."""
    named = [n for n, name in enumerate(names[:5]) if _REREAD.fullmatch(name)]
    return {n for n in named if len(table[n]) > 2 and counts_up(table[n])}


def are_whole_and_distinct(line: Sequence[str]) -> bool:
    return len(line) > 1 and all(map(str.isdecimal, line)) and is_distinct(line)


def is_distinct(line: Sequence[str]) -> bool:
    return len(set(line)) == len(line)


def counts_up(line: Sequence[str]) -> bool:
    return any(all(cell == str(n) for n, cell in enumerate(line, start)) for start in (0, 1))


def _is_sorted(line: Sequence[str]) -> bool:
    """In order, and too long to be so by chance."""
    if len(line) < 8 or not all(map(NUMBER["."].fullmatch, line)):
        return False
    return is_distinct(line) and len({a < b for a, b in pairwise(map(float, line))}) == 1
