"""Picks the format of one input, by its content, and imports only that format's module."""

import os
import re
import zipfile
from dataclasses import replace
from types import ModuleType
from typing import IO, Any

from vastpca.errors import InputError
from vastpca.formats.containers import tenx
from vastpca.formats.containers.detect import open_container
from vastpca.formats.objects import is_instance, open_npy, open_object
from vastpca.formats.stored import Request, Stored
from vastpca.sources import locations

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PAR1\x15": "Parquet",
    b"ARROW1\0": "Feather",
    b"CDF\x01": "NetCDF3",
    b"CDF\x02": "NetCDF3",
}
# The readers of containers and of AnnData follow these options, or else refuse them.
_NAMES_OF_ARRAYS = frozenset({"sample_labels", "feature_labels"})


def open_stored(item: Any, request: Request) -> Stored:
    """One path, URL or in-memory object as a matrix with labels."""
    if isinstance(item, str | os.PathLike):
        return _open_location(locations.absolute(item), request)
    if is_instance(item, "pandas", "DataFrame"):
        return _frames().open_frame(item, request)
    if is_instance(item, "dask.dataframe", "DataFrame"):
        return _frames().open_dask_frame(item, request)
    stored = open_object(item, request)
    is_anndata = is_instance(item, "anndata", "AnnData")
    return replace(stored, applied=_NAMES_OF_ARRAYS) if is_anndata else stored


def _frames() -> ModuleType:
    from vastpca.formats import frames

    return frames


def _open_location(location: str, request: Request) -> Stored:
    with locations.reading(location):
        kind = _kind(location)
        # A listing of a Zarr store can be very long, so only the name of a folder is a clue.
        is_parquet = kind == "folder" and location.endswith((".parquet", ".parq", ".pq"))
        if is_parquet and (files := _frames().parquet_files(location)):
            return _frames().open_parquet(location, files, request)
    if kind == "folder" and (matrix := tenx.matrix_in(location)):
        kind, location = "text", matrix
    if kind == "text":
        return _open_text(location, request)
    if kind == "npy":
        return open_npy(location)
    if kind == "Parquet":
        return _frames().open_parquet(location, [location], request)
    if kind == "Feather":
        return _frames().open_feather(location, request)
    stored = open_container(location, "Zarr" if kind == "folder" else kind, request)
    return replace(stored, applied=_NAMES_OF_ARRAYS) if stored.corner is None else stored


def _open_text(location: str, request: Request) -> Stored:
    """The first line tells the format. The file is parsed once, and later passes read a copy."""
    from vastpca.formats.text import delimited, producers
    from vastpca.formats.text.lines import open_lines

    with open_lines(location, request.dataset, request.memory) as lines:
        lines.skip_blank()
        first = lines.peek()
        if first.startswith("%%MatrixMarket"):
            return tenx.open_matrix_market(location, lines, request)
        if re.match(r'(?i)"?!(series|sample)_', first):
            return producers.open_series_matrix(lines, request)
        if re.match(r"(?i)\^(database|dataset|series|platform|sample)\b", first):
            return producers.open_soft(lines, request)
        if re.match(r"#1\.[23]\s*$", first):
            return producers.open_gct(lines, request)
        return delimited.open_delimited(lines, request)


def _kind(location: str) -> str:
    name = locations.redacted(location)
    if locations.is_folder(location):
        return "folder"
    with locations.open_binary(location) as file:
        if not file.seekable():
            raise InputError(f"{name} can be read only once. Save it to a file, and give that.")
        head = file.read(16)
        if not head:
            raise InputError(f"{name} is empty. Copy or write it again.")
        for signature, kind in SIGNATURES.items():
            if head.startswith(signature):
                return kind
        if head.startswith(b"PK\x03\x04"):
            return _zip_kind(file, name)
        return "HDF5" if _is_hdf5(file) else "text"


def _zip_kind(file: IO[bytes], name: str) -> str:
    try:
        members = zipfile.ZipFile(file).namelist()
    except zipfile.BadZipFile:
        raise InputError(f"{name} is a truncated zip file. Copy or write it again.") from None
    if all(member.endswith(".npy") for member in members):
        raise InputError(f"{name} is an .npz archive. Load it in Python, and pass the matrix.")
    return "Zarr" if any(member.endswith(ZARR_METADATA) for member in members) else "text"


def _is_hdf5(file: IO[bytes]) -> bool:
    """The signature follows a user block, whose size is 0 or a power of two from 512."""
    for offset in (0, *(512 << power for power in range(12))):
        file.seek(offset)
        if file.read(8) == HDF5_SIGNATURE:
            return True
    return False
