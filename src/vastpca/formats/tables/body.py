"""The rows of a text matrix, parsed once and block by block."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from vastpca.errors import InputError, listing
from vastpca.formats.model import Axis
from vastpca.formats.request import Request
from vastpca.formats.tables.cells import distinct_names, texts, typed_arrow
from vastpca.formats.tables.lines import Block, Lines
from vastpca.formats.tables.parser import Columns, Parsed, Parser, all_missing
from vastpca.formats.tables.values import gathered
from vastpca.sources.base import Source

SMALLEST_BLOCK, LARGEST_BLOCK = 1 << 14, 1 << 21  # characters
EXPANSION = 40  # the most bytes held for each character of a block while it is parsed
MOST_THREADS = 8


class Body(NamedTuple):
    source: Source
    rows: Axis
    empty: dict[str, np.ndarray]  # the rows and the columns with no value


def read_body(
    lines: Lines, columns: Columns, request: Request, end_mark: str | None = None
) -> Body:
    """Parse the remaining lines."""
    width = len(columns.names)
    if not len(columns.numeric):
        raise InputError(
            f"{lines.name} has no column of numbers; its table starts with "
            f"{listing(repr(name[:30]) for name in columns.names)}. Check that it is the matrix, "
            "and that tabs, commas, semicolons or spaces separate its cells."
        )
    # Half of the memory is for blocks in flight, and half for the values and labels.
    in_flight = request.memory // 2 // EXPANSION
    size = min(max(in_flight // 4, SMALLEST_BLOCK), LARGEST_BLOCK)
    threads = min(pa.cpu_count(), MOST_THREADS, in_flight // max(size, 10 * width) - 1)
    text: list[list[pa.Array]] = [[] for _ in columns.text]
    empty_rows, empty_columns = [np.zeros(0, bool)], np.ones(len(columns.numeric), bool)

    def values() -> Iterator[np.ndarray]:
        parse = Parser(lines.name, columns).parse
        for numbers, cells in _in_order(parse, lines.blocks(size, end_mark), threads):
            for column, chunk in zip(text, cells, strict=True):
                column.append(chunk)
            empty_rows.append(all_missing(numbers))
            empty_columns[:] &= all_missing(numbers.T)
            yield numbers

    source = gathered(values(), len(columns.numeric), lines.fingerprints, request)
    cells = [pa.chunked_array(chunks, pa.string()) for chunks in text]
    ids = None if columns.ids is None else pd.Index(texts(cells.pop(0)))
    names = distinct_names(columns.names[position] for position in columns.annotations)
    annotations = {name: typed_arrow(c) for name, c in zip(names, cells, strict=True)}
    empty = {
        "rows": np.flatnonzero(np.hstack(empty_rows)),
        "columns": np.flatnonzero(empty_columns),
    }
    return Body(source, Axis(ids, pd.DataFrame(annotations) if annotations else None), empty)


def _in_order(
    parse: Callable[[Block], Parsed], blocks: Iterator[Block], threads: int
) -> Iterator[Parsed]:
    """Parse a few blocks at once while the next is read. Arrow releases the GIL."""
    if threads < 1:
        yield from map(parse, blocks)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Parsed]] = deque()
        for block in blocks:
            pending.append(pool.submit(parse, block))
            if len(pending) > threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
