"""An HDF5 file as a container."""

from functools import cached_property
from typing import Any

import h5py
import numpy as np
import pandas as pd

from vastpca.errors import InputError
from vastpca.formats.containers.nodes import Node
from vastpca.sources.base import Source
from vastpca.sources.hdf5 import hdf5_source
from vastpca.sources.hdf5_files import check_dataset, filters

# How NetCDF marks the placeholder that it writes for a dimension without coordinates.
PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"


class Hdf5Node(Node):
    kind = "HDF5"

    def names(self) -> list[str]:
        return sorted(self.raw)

    def _member(self, path: str) -> Any:
        try:
            member = self.raw.get(path)
            if isinstance(member, h5py.Dataset):
                _ = member.dtype
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"Cannot open {path!r} of {self}: {error}.") from None
        return None if isinstance(member, h5py.Datatype) else member

    def values(self, where: Any = ...) -> np.ndarray:
        filters(self.raw)
        return np.asarray(self.raw[where])

    def labels(self, absent_chunks: str = "error") -> pd.Index:
        check_dataset(self.raw, str(self), absent_chunks)
        if self.attrs.get("MATLAB_class") == "cell":  # references to arrays of UTF-16
            cells = (self.raw.file[reference][...] for reference in self.values().ravel())
            return pd.Index([c.astype("<u2").tobytes().decode("utf-16-le") for c in cells])
        return super().labels()

    def source(self, absent_chunks: str = "error") -> Source:
        return hdf5_source(self.raw, self.location, absent_chunks)

    @cached_property
    def _scales(self) -> list[Any]:
        return [axis[0] if len(axis) else None for axis in self.raw.dims]

    @property
    def dimensions(self) -> tuple[str, ...]:
        return tuple(
            axis.label or ("" if scale is None else scale.name.rpartition("/")[2])
            for axis, scale in zip(self.raw.dims, self._scales, strict=True)
        )

    def coordinates(self, axis: int) -> str | None:
        if (scale := self._scales[axis]) is None:
            return None
        return None if PLACEHOLDER in str(scale.attrs.get("NAME")) else scale.name

    @property
    def missing_fill_value(self) -> Any:
        is_netcdf = "_NCProperties" in self.raw.file.attrs or "_Netcdf4Dimid" in self.attrs
        return self.raw.fillvalue if is_netcdf and self.dtype.itemsize > 1 else None
