"""A dense float32 block whose products run in our own loops, which need AVX-512 to beat BLAS."""

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.dense import DenseBlock
from vastpca.kernels.jit import narrow, rounded


class CompiledBlock(DenseBlock):
    def gram_product(self, right: np.ndarray, total: np.ndarray, buffers: Buffers) -> np.ndarray:
        return narrow.gram_product(self.values, right, total, buffers)

    def gram(self, total: np.ndarray, buffers: Buffers) -> None:
        rounded.add_scatter(self.values, total, buffers)
