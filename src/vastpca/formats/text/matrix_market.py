"""Matrix Market files. Their entries come in any order, so an external merge sort puts them into
compressed rows in bounded memory."""

import io
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.io import mmread
from scipy.sparse import coo_array, csr_array

from vastpca.errors import BudgetError, InputError
from vastpca.formats.stored import Request
from vastpca.formats.text.lines import Lines
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.scratch import CopiedSource, stage_tile
from vastpca.sources.sparse import SparseArraySource
from vastpca.sources.views.stacked import stack

_BANNER = re.compile(
    r"%%MatrixMarket\s+matrix\s+coordinate\s+(real|double|(?:unsigned-)?integer|pattern)\s+(\S+)",
    re.IGNORECASE,
)
_BLANK_LINES = re.compile(rb"(?<=\n)\s*\n|\A\s*\n")
_BYTES_PER_ENTRY = 200  # a few times what sorting takes, which leaves memory for the rest
_MOST_ENTRIES = 1 << 20  # at once

Run = tuple[int, Source]  # a sorted batch of entries: its first row, and the rows from there on


def read_matrix_market(
    lines: Lines, samples: str, origin: dict[str, Any], request: Request
) -> Source:
    """The matrix as CSR with samples in rows, transposed if the file has them in columns."""
    header, shape, count = _header(lines)
    height, width = shape if samples == "rows" else shape[::-1]
    if height * _BYTES_PER_ENTRY // 4 > request.memory:
        raise BudgetError(f"{lines.name} declares {height:,} {samples}. Raise --memory.")
    batch = max(1, min(request.memory // _BYTES_PER_ENTRY, _MOST_ENTRIES))

    def keep(matrix: csr_array) -> Source:
        if count * _BYTES_PER_ENTRY <= request.memory:
            return SparseArraySource(matrix)
        whole = slice(0, matrix.shape[0]), slice(0, width)
        return stage_tile(SparseArraySource(matrix), *whole, request.scratch(), Buffers())

    runs: list[Run] = []
    ends = np.zeros(height, np.int64)
    for entries in _blocks(lines, header, count, batch):
        rows, columns = entries.coords if samples == "rows" else entries.coords[::-1]
        first, stop = int(rows.min()), int(rows.max()) + 1
        run = csr_array((entries.data, (rows - first, columns)), shape=(stop - first, width))
        ends[first:stop] += np.diff(run.indptr)
        runs.append((first, keep(_narrowed(run))))
    np.cumsum(ends, out=ends)
    cuts = np.searchsorted(ends, np.arange(batch, ends[-1], batch))
    bounds = np.unique([0, *cuts, height]).tolist()
    parts = [_merged(runs, slice(*rows), width, keep) for rows in pairwise(bounds)]
    return CopiedSource(stack(parts, 0), origin.copy)


def _header(lines: Lines) -> tuple[str, tuple[int, int], int]:
    """The header to put before each batch for SciPy (less the count), the shape and the count."""
    banner = _BANNER.match(first := lines.take())
    if not banner:
        raise InputError(
            f"{lines.name} begins with {first.strip()[:80]!r}, but only real numbers in the "
            "coordinate format are read. Read it with scipy.io.mmread, and pass the matrix."
        )
    while lines.peek().startswith("%") or lines.peek().isspace():
        lines.take()
    sizes = lines.take().split()
    if len(sizes) != 3 or not all(map(str.isdecimal, sizes)) or not int(sizes[0]) * int(sizes[1]):
        raise InputError(
            f"{lines.name}, line {lines.number - 1:,} should give the numbers of rows, columns "
            "and entries of a matrix that is not empty. Write the file again."
        )
    height, width, count = map(int, sizes)
    # SciPy would silently truncate a fraction in a file that claims to hold integers.
    field = "pattern" if banner[1].lower() == "pattern" else "real"
    header = f"%%MatrixMarket matrix coordinate {field} {banner[2]}\n{height} {width}"
    return header, (height, width), count


def _blocks(lines: Lines, header: str, count: int, batch: int) -> Iterator[coo_array]:
    found = 0
    for block in lines.blocks(8 * batch):
        data = _BLANK_LINES.sub(b"", block.data) if b"\n\n" in b"\n" + block.data else block.data
        if entries := data.count(b"\n"):
            found += entries
            try:
                yield mmread(io.BytesIO(f"{header} {entries}\n".encode() + data), spmatrix=False)
            except (ValueError, OverflowError) as error:
                raise _bad_entry(lines.name, block.line, error) from None
    if found != count:
        raise InputError(
            f"{lines.name} has {found:,} entries, but its header says {count:,}: it is truncated "
            "or damaged. Copy or write it again."
        )


def _bad_entry(name: str, first: int, error: Exception) -> InputError:
    """Renumber SciPy's lines, which start at the two header lines put before the batch."""
    problem = locations.reason(error)
    problem = re.sub(r"Line (\d+)", lambda line: f"line {int(line[1]) + first - 3:,}", problem)
    return InputError(f"Cannot read {name}, {problem}. Correct it, or write the file again.")


def _narrowed(matrix: csr_array) -> csr_array:
    """As float32, if that loses nothing, as with counts."""
    with np.errstate(over="ignore", under="ignore"):
        narrow = matrix.astype(np.float32)
    return narrow if np.array_equal(narrow.data, matrix.data, equal_nan=True) else matrix


def _merged(
    runs: list[Run], rows: slice, width: int, keep: Callable[[csr_array], Source]
) -> Source:
    """Some rows, gathered from every run that has a part of them."""
    pieces = [(np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32))]
    for first, run in runs:
        start, stop = max(rows.start, first), min(rows.stop, first + run.shape[0])
        if start < stop:
            inside = run.read(slice(start - first, stop - first), slice(0, width), Buffers())
            entries = coo_array(inside)
            pieces.append((entries.data, entries.row + (start - rows.start), entries.col))
    data, *coordinates = map(np.concatenate, zip(*pieces, strict=True))
    return keep(_narrowed(csr_array((data, coordinates), shape=(rows.stop - rows.start, width))))
