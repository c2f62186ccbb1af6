"""Products of a large dense block with a few dozen vectors, without BLAS.

BLAS first copies the block into panels, which takes as long as multiplying it by 30 vectors. This
loop reads the block where it lies. It needs the 32 wide registers of AVX-512 to be the quicker.
"""

from typing import Any

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.dense import DenseBlock
from vastpca.kernels.jit import rounded
from vastpca.kernels.jit.compiler import kernel
from vastpca.kernels.jit.lanes import LANES, lane_rows, load, plus_multiple, prefetch, store, zeros

_ROWS = 8  # whose sums stay in registers together
_AHEAD = 64


class CompiledBlock(DenseBlock):
    """A dense float32 block whose products run in compiled loops."""

    def gram_product(self, right: np.ndarray, total: np.ndarray, buffers: Buffers) -> np.ndarray:
        values = self.values
        left = np.empty((len(values), right.shape[1]), values.dtype)
        across = lane_rows(len(right), values.dtype, buffers["across"])
        down = lane_rows(len(left), values.dtype, buffers["down"])
        for first in range(0, right.shape[1], LANES):
            some = right[:, first : first + LANES]
            count = some.shape[1]
            across[:, :count], across[:, count:] = some, 0
            _multiply(values, across, down)
            left[:, first : first + count] = down[:, :count]
            _multiply(values.T, down, across)
            total[:, first : first + count] += across[:, :count]
        return left

    def gram(self, total: np.ndarray, buffers: Buffers) -> None:
        rounded.add_scatter(self.values, total, buffers)


def _multiply(matrix: np.ndarray, lanes: np.ndarray, out: np.ndarray) -> None:
    whole = len(matrix) // _ROWS * _ROWS
    # Where rows are not contiguous, each column is a stream of its own for the cache to follow.
    depth = 1024 if matrix.strides[1] == matrix.itemsize else 96
    out[:whole] = 0
    _add_product(matrix[:whole], lanes, out, depth)
    out[whole:] = matrix[whole:] @ lanes


@kernel
def _add_product(matrix: Any, lanes: Any, out: Any, depth: int) -> None:
    for first in range(0, matrix.shape[1], depth):
        part = lanes[first : first + depth]
        for top in range(0, len(matrix), _ROWS):
            tile = matrix[top : top + _ROWS, first : first + depth]
            a = b = c = d = e = f = g = h = zeros(lanes)
            for at in range(tile.shape[1]):
                row = load(part, at)
                prefetch(tile, (_AHEAD, at))
                a, b = plus_multiple(a, tile[0, at], row), plus_multiple(b, tile[1, at], row)
                c, d = plus_multiple(c, tile[2, at], row), plus_multiple(d, tile[3, at], row)
                e, f = plus_multiple(e, tile[4, at], row), plus_multiple(f, tile[5, at], row)
                g, h = plus_multiple(g, tile[6, at], row), plus_multiple(h, tile[7, at], row)
            for offset, sums in enumerate((a, b, c, d, e, f, g, h)):
                store(out, top + offset, plus_multiple(load(out, top + offset), 1, sums))
