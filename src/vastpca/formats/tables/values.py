"""Where parsed values are kept: in memory while they are few, else in a scratch file."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from vastpca.errors import OutputError
from vastpca.formats.request import Request
from vastpca.sources import locations
from vastpca.sources.arrays import ArraySource
from vastpca.sources.base import Source
from vastpca.sources.copied import CopiedSource
from vastpca.sources.raw import RawSource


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
