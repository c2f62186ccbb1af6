"""Undoes HDF5's shuffle filter several times as quickly as NumPy's strided copies do."""

from typing import Any

import numpy as np

from vastpca.kernels.jit.compiler import kernel


@kernel
def join_bytes(planes: Any, values: Any) -> None:
    """Fill `values` (chunks x cells) from `planes` (chunks x bytes x cells, lowest byte first)."""
    for chunk in range(len(values)):
        source, target = planes[chunk], values[chunk]
        for cell in range(len(target)):
            value = np.int64(0)
            for byte in range(np.iinfo(values.dtype).bits // 8):
                value |= np.int64(source[byte, cell]) << 8 * byte
            target[cell] = value
