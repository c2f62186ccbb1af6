"""Picks the format of one input, by its content, and imports only that format's module."""

import os
import re
import zipfile
from pathlib import Path
from typing import IO, Any

from vastpca.errors import InputError
from vastpca.formats.containers import tenx
from vastpca.formats.containers.detect import open_container
from vastpca.formats.objects import is_instance, open_npy, open_object
from vastpca.formats.stored import Request, Stored
from vastpca.sources import locations

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
UNSUPPORTED = {
    b"MATLAB 5.0": "an old MATLAB file. Save it again with save(..., '-v7.3')",
    b"CDF\x01": "a NetCDF3 file. Convert it with `nccopy -k nc4`",
    b"CDF\x02": "a NetCDF3 file. Convert it with `nccopy -k nc4`",
    b"PAR1": "a Parquet file. Read it with pandas or Dask, and pass the table or its array",
}


def open_stored(item: Any, request: Request) -> Stored:
    """One path, URL or in-memory object as a matrix with labels."""
    if isinstance(item, str | os.PathLike):
        return _open_location(locations.absolute(item), request)
    if is_instance(item, "pandas", "DataFrame"):
        from vastpca.formats.frames import open_frame

        return open_frame(item, request)
    return open_object(item, request)


def _open_location(location: str, request: Request) -> Stored:
    with locations.reading(location):
        kind = _kind(location)
    if kind == "Zarr" and (matrix := tenx.matrix_in(location)):
        kind, location = "text", matrix
    if kind == "text":
        return _open_text(location, request)
    if kind == "npy":
        return open_npy(location)
    return open_container(location, kind, request)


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
    if _is_folder(location):
        return "Zarr"
    with locations.open_binary(location) as file:
        if not file.seekable():
            raise InputError(f"{name} can be read only once. Save it to a file, and give that.")
        head = file.read(16)
        if not head:
            raise InputError(f"{name} is empty. Copy or write it again.")
        for signature, remedy in UNSUPPORTED.items():
            if head.startswith(signature):
                raise InputError(f"{name} is {remedy}.")
        if head.startswith(b"\x93NUMPY"):
            return "npy"
        if head.startswith(b"PK\x03\x04"):
            return _zip_kind(file, name)
        return "HDF5" if _is_hdf5(file) else "text"


def _is_folder(location: str) -> bool:
    if not locations.is_url(location):
        return Path(location).is_dir()
    files, path = locations.filesystem(location)
    if not location.startswith("http"):
        return files.isdir(path)
    return "?" not in location and any(files.exists(f"{path}/{key}") for key in ZARR_METADATA)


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
