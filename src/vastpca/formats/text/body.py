"""The rows of a text matrix, parsed once and block by block.

Where parsed values are kept: in memory while they are few, else in a scratch file.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from vastpca.errors import InputError, OutputError, listing
from vastpca.formats.stored import Axis, Request
from vastpca.formats.text.cells import distinct_names, texts, typed_arrow
from vastpca.formats.text.lines import Block, Lines
from vastpca.formats.text.parser import Columns, Parsed, Parser, all_missing
from vastpca.sources import locations
from vastpca.sources.arrays import ArraySource
from vastpca.sources.base import Source
from vastpca.sources.raw import RawSource
from vastpca.sources.scratch import CopiedSource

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


def parsed(values: Source, origin: dict[str, Any]) -> Source:
    """With the file's fingerprint as it was when parsed, since workers need only the values."""
    return CopiedSource(values, origin.copy)


def gathered(
    blocks: Iterator[np.ndarray], width: int, origin: dict[str, Any], request: Request
) -> Source:
    """Blocks of rows as one matrix."""
    held, size = [np.empty((0, width))], 0
    for block in blocks:
        held.append(block)
        size += block.nbytes
        if size > request.memory // 8:
            return parsed(_spilled(chain(held, blocks), width, request.scratch()), origin)
    return parsed(ArraySource(np.concatenate(held)), origin)


def _spilled(blocks: Iterator[np.ndarray], width: int, path: str) -> Source:
    height = 0
    with Path(path).open("wb") as file:
        for block in blocks:
            try:
                file.write(block.reshape(-1).data)
                file.flush()
            except OSError as error:
                raise OutputError(
                    f"Cannot write the parsed values to {path}: {locations.reason(error)}. "
                    "Set --scratch to a folder with room for 8 bytes a value."
                ) from error
            height += len(block)
    return RawSource(path, (height, width), np.float64, temporary=True)
