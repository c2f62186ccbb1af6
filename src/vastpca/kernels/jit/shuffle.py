"""Undoes HDF5's shuffle filter several times as quickly as NumPy's strided copies do."""

from typing import Any

import numpy as np

from vastpca.kernels.jit.compiler import kernel


@kernel
def join_bytes(planes: Any, values: Any) -> None:
    """Make unsigned values, chunks x cells, of bytes, chunks x places x cells, lowest first."""
    for chunk in range(len(values)):
        source, target = planes[chunk], values[chunk]
        for cell in range(len(target)):
            value = np.int64(0)
            for place in range(np.iinfo(values.dtype).bits // 8):
                value |= np.int64(source[place, cell]) << 8 * place
            target[cell] = value
