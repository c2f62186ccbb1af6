"""A classic NetCDF file as a container. SciPy reads its header, and the values are plain bytes."""

import tempfile
import warnings
from typing import IO, Any, NamedTuple

import numpy as np
from scipy.io import netcdf_file

from vastpca.errors import InputError
from vastpca.formats.containers.nodes import Node, Reader
from vastpca.kernels.buffers import Buffers
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.raw import RawSource, raw_array

HEADER_BYTES = 1 << 20  # fetched from a URL
# What NetCDF writes where no value was given, by type. Every value of a byte counts as data.
DEFAULT_FILLS = {"i2": -32767, "i4": -2147483647, "f4": 15 * 2.0**119, "f8": 15 * 2.0**119}


class _Variable(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int
    stride: int  # of the first axis: the variables that grow along it take turns in the file
    dimensions: tuple[str, ...]
    attrs: dict[str, Any]


class _Header(NamedTuple):
    variables: dict[str, _Variable]
    attrs: dict[str, Any]


def open_root(location: str) -> "Netcdf3Node":
    with locations.open_binary(location) as file:
        if not locations.is_url(location):
            return Netcdf3Node(_header(file, location), location)
        # SciPy maps a local file, or else loads all values. So it gets the head and then a hole.
        with tempfile.TemporaryFile() as hollow:
            hollow.write(file.read(HEADER_BYTES))
            hollow.truncate(locations.fingerprint(location)["size"])
            hollow.seek(0)
            return Netcdf3Node(_header(hollow, location), location)


def _header(file: IO[bytes], location: str) -> _Header:
    def located(variable: Any) -> _Variable:
        array = whole = variable.data
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        offset, stride = array.ctypes.data - whole.ctypes.data, (*array.strides, 0)[0]
        attrs = dict(variable._attributes)
        return _Variable(array.shape, array.dtype, offset, stride, variable.dimensions, attrs)

    try:
        with warnings.catch_warnings(action="ignore"), netcdf_file(file, mmap=True) as netcdf:
            variables = {name: located(variable) for name, variable in netcdf.variables.items()}
            return _Header(variables, dict(netcdf._attributes))
    except (ValueError, KeyError, IndexError):
        name = locations.redacted(location)
        raise InputError(f"{name} is a truncated NetCDF3 file. Copy or write it again.") from None


class Netcdf3Node(Node):
    kind = "NetCDF3"

    def names(self) -> list[str]:
        return sorted(self.raw.variables)

    def _member(self, path: str) -> Any:
        return self.raw.variables.get(path)

    def _reader(self, absent_chunks: str) -> Reader:
        shape, dtype, offset, stride, *_ = self.raw
        row_bytes = dtype.itemsize * int(np.prod(shape[1:]))
        source = RawSource(self.location, (shape[0], row_bytes), "u1", offset, stride=stride)

        def read(rows: Any) -> np.ndarray:
            start, stop, _ = (slice(None) if rows is ... else rows).indices(shape[0])
            stored = source.read(slice(start, stop), slice(0, row_bytes), Buffers())
            return stored.view(dtype).reshape(stop - start, *shape[1:])

        return read

    def stored_source(self, absent_chunks: str, axis: int = 0) -> Source:
        shape, dtype, offset, stride, *_ = self.raw
        return raw_array(self.location, shape, dtype, offset, axis, stride)

    def _dimensions(self) -> tuple[str, ...]:
        return self.raw.dimensions

    def _missing_values(self) -> list[Any]:
        fill = DEFAULT_FILLS.get(self.dtype.str[1:])
        return [] if fill is None or "_FillValue" in self.attrs else [fill]
