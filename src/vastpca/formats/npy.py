"""NumPy's .npy files."""

import math

import numpy as np

from vastpca.errors import InputError
from vastpca.formats.stored import Stored, check_matrix
from vastpca.sources import locations
from vastpca.sources.raw import RawSource
from vastpca.sources.views.selected import transpose


def open_npy(location: str) -> Stored:
    name = locations.redacted(location)
    with locations.reading(location), locations.open_binary(location) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, column_major, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, column_major, dtype = np.lib.format.read_array_header_2_0(file)
        offset = file.tell()
    check_matrix(name, shape, dtype)
    if locations.fingerprint(location)["size"] < offset + math.prod(shape) * dtype.itemsize:
        raise InputError(f"{name} is truncated. Copy or write it again.")
    height, width = shape
    if column_major:
        return Stored(name, "NumPy", transpose(RawSource(location, (width, height), dtype, offset)))
    return Stored(name, "NumPy", RawSource(location, (height, width), dtype, offset))
