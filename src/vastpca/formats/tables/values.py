"""Where parsed values are kept: in memory while they are few, else in a scratch file."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from vastpca.errors import OutputError
from vastpca.formats.request import Request
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.arrays import ArraySource
from vastpca.sources.base import Source, Values
from vastpca.sources.raw import RawSource


class ParsedSource(Source):
    """A copy of a text file's values, which has the fingerprint of that file."""

    def __init__(self, copy: Source, origin: dict[str, Any]) -> None:
        self.copy, self.origin = copy, origin
        self.shape, self.dtype, self.chunks = copy.shape, copy.dtype, copy.chunks
        self.in_memory, self.density = copy.in_memory, copy.density

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        return self.copy.read(rows, columns, buffers)

    def overhead(self, height: int, width: int) -> int:
        return self.copy.overhead(height, width)

    def fingerprints(self) -> dict[str, Any]:
        """As the file was when parsed: the copy stays that version, and workers need only it."""
        return self.copy.fingerprints() | self.origin


def gathered(
    blocks: Iterator[np.ndarray], width: int, origin: dict[str, Any], request: Request
) -> Source:
    """Blocks of rows as one matrix."""
    held, size = [np.empty((0, width))], 0
    for block in blocks:
        held.append(block)
        size += block.nbytes
        if size > request.memory // 8:
            return ParsedSource(_spilled(chain(held, blocks), width, request.scratch()), origin)
    return ParsedSource(ArraySource(np.concatenate(held)), origin)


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
