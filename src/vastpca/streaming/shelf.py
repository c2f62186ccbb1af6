"""Decoded tiles, kept between passes."""

from typing import Any


class Shelf:
    """The tiles of one span. It is only ever a shortcut: a tile that is gone is read again.

    On a cluster a shelf is a task's result, so Dask frees it even if the client dies. It reports
    its full size from the start, which keeps the span's tasks on its worker, and it pickles as
    empty, so that moving or spilling it costs nothing.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.tiles: dict[int, Any] = {}

    def __sizeof__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Shelf, (self.size,)
