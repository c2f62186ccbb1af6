"""An HDF5 file as a container, with the conventions of NetCDF4, R and MATLAB."""

from functools import cached_property
from typing import Any

import h5py
import numpy as np

from vastpca.errors import InputError
from vastpca.formats.containers.nodes import DEEPEST, Node, Reader, UnreadableError
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.hdf5 import hdf5_source
from vastpca.sources.hdf5_files import check_dataset
from vastpca.sources.views.packed import R_INTEGER_NA

# How NetCDF marks the placeholder that it writes for a dimension without coordinates.
PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"
R_ATTRIBUTES = {"rhdf5-NA.OK", "storage.mode"}
SEARCHED_BYTES = 1 << 23  # An integer array this small is searched for R's NA, whoever wrote it.


class Hdf5Node(Node):
    kind = "HDF5"

    def names(self) -> list[str]:
        return sorted(self.raw)

    def _member(self, name: str) -> Any:
        try:
            if link := _external_link(self.raw, name):
                # Under a URL, HDF5 would look for the other file's path in this file.
                remote = locations.is_url(self.location)
                if remote or self.raw.get(name) is None:
                    remedy = "Give that file's URL" if remote else "Put that file back"
                    raise UnreadableError(
                        f"{name} of {self} is a link to {link.path} in {link.filename}, which "
                        f"cannot be followed. {remedy}."
                    )
            member = self.raw.get(name)
            if isinstance(member, h5py.Dataset):
                _ = member.dtype
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"Cannot open {name!r} of {self}: {error}.") from None
        return None if isinstance(member, h5py.Datatype) else member

    def _reader(self, absent_chunks: str) -> Reader:
        check_dataset(self.raw, str(self), absent_chunks, locations.is_url(self.location))
        if (stored := self.raw.id.get_type()).get_class() == h5py.h5t.BITFIELD:
            # PyTables keeps Booleans so, and HDF5 cannot convert them.
            bits = np.empty(self.raw.shape, self.dtype)
            self.raw.id.read(h5py.h5s.ALL, h5py.h5s.ALL, bits, mtype=stored)
            return lambda rows: bits[rows] != 0
        return lambda rows: np.asarray(self.raw[rows])

    def matlab_strings(self) -> list[str] | None:
        if (kind := self.attrs.get("MATLAB_class")) == "cell":
            rows: Any = (self.raw.file[reference][...] for reference in self.values().ravel())
        elif kind == "char":
            rows = self.values().T
        else:
            return None
        return [row.astype("<u2").tobytes().decode("utf-16-le") for row in rows]

    def stored_source(self, absent_chunks: str, axis: int = 0) -> Source:
        return hdf5_source(self.raw, self.location, absent_chunks, axis)

    @cached_property
    def _scales(self) -> list[Any]:
        return [axis[0] if len(axis) else None for axis in self.raw.dims]

    @cached_property
    def _r_dimnames(self) -> Node | None:
        """HDF5Array's group of ids. It numbers and attaches them in R's order of axes: reversed."""
        for scale in filter(None, self._scales):
            if scale.attrs.get("NAME") in (b"dimnames", "dimnames"):
                return self.sibling(scale.parent.name)
        return self.sibling(f".{self.name}_dimnames")

    def _dimensions(self) -> tuple[str, ...]:
        labels = [axis.label for axis in self.raw.dims]
        if self._r_dimnames:
            return tuple(labels[::-1])
        return tuple(
            label or ("" if scale is None else scale.name.rpartition("/")[2])
            for label, scale in zip(labels, self._scales, strict=True)
        )

    def coordinate(self, axis: int) -> Node | None:
        if not self.is_array:
            return None
        if self._r_dimnames:
            return self._r_dimnames.get(str(len(self.shape) - axis))
        scale = self._scales[axis]
        if scale is None or PLACEHOLDER in str(scale.attrs.get("NAME")):
            return None
        return self.sibling(scale.name) or Hdf5Node(scale, self.location, scale.name.lstrip("/"))

    def _missing_values(self) -> list[Any]:
        is_netcdf = "_NCProperties" in self.raw.file.attrs or "_Netcdf4Dimid" in self.attrs
        if is_netcdf:  # A fill value of 0 is HDF5's default, and no choice of the writer.
            return [self.raw.fillvalue] if self.raw.fillvalue and self.dtype.itemsize > 1 else []
        if self.dtype.kind == "i" and self.dtype.itemsize == 4:
            is_small = self.raw.nbytes <= SEARCHED_BYTES
            if self.attrs.keys() & R_ATTRIBUTES and not is_small:
                return [R_INTEGER_NA]
            return [R_INTEGER_NA] if is_small and R_INTEGER_NA in self.values("fill") else []
        is_logical = "logical" in str(self.attrs.get("storage.mode")) and self.dtype.itemsize == 1
        return [-128 if self.dtype.kind == "i" else 255] * is_logical


def _external_link(group: h5py.Group, name: str, depth: int = 0) -> h5py.ExternalLink | None:
    """The link to another file that a member is, or that its soft link passes through."""
    link = group.get(name, getlink=True)
    if not isinstance(link, h5py.SoftLink) or depth > DEEPEST:
        return link if isinstance(link, h5py.ExternalLink) else None
    group = group.file if link.path.startswith("/") else group
    for step in filter(None, link.path.split("/")):
        if not isinstance(group, h5py.Group) or (link := _external_link(group, step, depth + 1)):
            break
        group = group.get(step)
    return link if isinstance(link, h5py.ExternalLink) else None
