"""Short-side summaries of a matrix that can be built block by block and merged."""

from abc import ABC, abstractmethod

import numpy as np

from vastpca.kernels.block import Block
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.qr import stacked_r


class Reduction(ABC):
    """A function of `A.T @ A` alone, so the rows of A may come in any grouping."""

    title: str
    operand: np.ndarray | None = None

    def zero(self, short: int) -> np.ndarray:
        return np.zeros((short, short))

    @abstractmethod
    def add(self, total: np.ndarray, block: Block, buffers: Buffers) -> np.ndarray:
        """The summary with these rows too. It may be `total`, changed."""

    @np.errstate(invalid="ignore")  # Overflow is reported from the moments.
    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first + second

    def scale_columns(self, total: np.ndarray, weight: np.ndarray) -> None:
        """Make it the summary of `A * weight`. Possible only without an operand."""
        total *= weight


class Scatter(Reduction):
    """`A.T @ A`, in its lower triangle."""

    title = "scatter matrix"

    def add(self, total: np.ndarray, block: Block, buffers: Buffers) -> np.ndarray:
        block.gram(total, buffers)
        return total

    def scale_columns(self, total: np.ndarray, weight: np.ndarray) -> None:
        total *= weight
        total *= weight[:, None]


class Triangle(Reduction):
    """The R of `A = QR`."""

    title = "tree QR"

    @staticmethod
    def strip_rows(short: int) -> int:
        """Enough rows at a time to outweigh the R that is factorised again with them."""
        return max(3 * short, 4096)

    def add(self, total: np.ndarray, block: Block, buffers: Buffers) -> np.ndarray:
        for strip in block.strips(self.strip_rows(len(total))):
            total = stacked_r(total, strip, buffers)
        return total

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return stacked_r(first, second, Buffers())


class RoundTrip(Reduction):
    """`A.T @ A @ operand`, with both products from one read of each block."""

    operand: np.ndarray
    title = "Krylov step"

    def __init__(self, operand: np.ndarray) -> None:
        self.operand = operand

    def zero(self, short: int) -> np.ndarray:
        return np.zeros(self.operand.shape)

    def add(self, total: np.ndarray, block: Block, buffers: Buffers) -> np.ndarray:
        block.round_trip(self.operand, total, buffers)
        return total
