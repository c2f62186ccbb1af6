"""Decoded tiles, kept between passes."""

import math
import time

from vastpca.kernels.block import Standardization, Tile

# Seconds that keeping may lose before a cache gives up, so that a hiccup does not decide.
_PATIENCE = 0.02


class BlockCache:
    """The tiles of one partition. It is only ever a shortcut: a tile that is gone is read again.

    On a cluster a cache is a task's result, so Dask frees it even if the client dies. It reports
    its full size from the start, which keeps the partition's tasks on its worker, and it pickles as
    empty, so that moving or spilling it costs nothing.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.tiles: dict[int, tuple[Tile, Standardization | None]] = {}
        self._spent, self._least_saved = 0.0, math.inf

    def keep(
        self, key: int, tile: Tile, standardization: Standardization | None, seconds_saved: float
    ) -> None:
        """Keep a copy, for as long as copying saves more time than it takes.

        Some virtual machines take longer to hand out fresh memory than to decode a file again.
        """
        # Use the quickest read so far: the first one includes imports and allocations.
        self._least_saved = min(self._least_saved, seconds_saved)
        if not self.tiles or self._spent <= _PATIENCE + len(self.tiles) * self._least_saved:
            start = time.perf_counter()
            self.tiles[key] = tile.copy(), standardization
            self._spent += time.perf_counter() - start

    def __sizeof__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return BlockCache, (self.size,)
