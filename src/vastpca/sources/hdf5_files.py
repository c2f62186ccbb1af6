"""Opening HDF5 files, and finding the gaps that HDF5 would silently read as fill values."""

import errno
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py

from vastpca.errors import InputError
from vastpca.sources import locations
from vastpca.sources.chunked import absent_chunks_error, absent_error, grid_positions

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # the last is Lustre's ENOTSUPP


@contextmanager
def open_file(location: str, held: bool = False) -> Iterator[h5py.File]:
    """Open for reading. A file `held` open by the caller of the job is read despite its lock."""
    with locations.reading(location), ExitStack() as stack:
        if locations.is_url(location):
            file = h5py.File(stack.enter_context(locations.open_binary(location)), "r")
        else:
            file = _open_local(location, held)
        yield stack.enter_context(file)


def _open_local(path: str, held: bool) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if held or error.errno in NO_LOCKS or "locking flag" in str(error):
            return h5py.File(path, "r", locking=False)
        if error.errno == errno.EAGAIN or "already open for write" in str(error):
            raise InputError(
                f"{path} is locked: another program has it open for writing. Close it there first."
            ) from None
        if "truncated file" in str(error):
            raise InputError(f"{path} is a truncated HDF5 file. Copy or write it again.") from None
        raise


def filters(dataset: h5py.Dataset) -> list[int]:
    """The numbers of a dataset's filters, in the order of writing. Plugins are loaded for them."""
    settings = dataset.id.get_create_plist()
    found = [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]
    if any(code >= h5py.h5z.FILTER_RESERVED and code != h5py.h5z.FILTER_LZF for code in found):
        import hdf5plugin  # noqa: F401
    return found


def check_readable(dataset: h5py.Dataset, name: str, absent_chunks: str) -> None:
    """Refuse a dataset with an unknown filter or, unless they are accepted, unwritten parts."""
    for code in filters(dataset):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{name} is compressed with HDF5 filter {code}, which hdf5plugin lacks. "
                "Set HDF5_PLUGIN_PATH to a folder that has it, or rewrite the file with h5repack."
            )
    if absent_chunks == "fill" or not dataset.size:
        return
    if dataset.is_virtual:
        mapped = sum(part.vspace.get_select_npoints() for part in dataset.virtual_sources())
        if mapped < dataset.size:
            raise absent_error(name, f"a source for {dataset.size - mapped:,} of its values")
    elif dataset.chunks:
        _check_chunks(dataset, name)
    elif not dataset.external and not dataset.id.get_storage_size():
        raise absent_error(name, "all its values, which were never written")


def _check_chunks(dataset: h5py.Dataset, name: str) -> None:
    counts = [-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True)]
    total, stored = math.prod(counts), dataset.id.get_num_chunks()
    if stored >= total:
        return
    written: set[tuple[int, ...]] = set()
    dataset.id.chunk_iter(lambda chunk: written.add(chunk.chunk_offset))
    corners = (
        tuple(i * step for i, step in zip(position, dataset.chunks, strict=True))
        for position in grid_positions(counts)
    )
    absent = (f"at {list(corner)}" for corner in corners if corner not in written)
    raise absent_chunks_error(name, total - stored, total, absent)


def virtual_parts(dataset: h5py.Dataset, name: str, absent_chunks: str) -> list[tuple[str, str]]:
    """The file and the path of each dataset that a virtual one draws on."""
    own = Path(dataset.file.filename).absolute()
    parts = []
    for file, path in dict.fromkeys((p.file_name, p.dset_name) for p in dataset.virtual_sources()):
        places = [own] if file == "." else [own.parent / file, own.parent / Path(file).name]
        found = next((str(place) for place in places if place.is_file()), None)
        if found:
            with open_file(found) as source:
                found = found if path in source else None
        if found:
            parts.append((found, path))
        elif absent_chunks != "fill":
            raise absent_error(name, f"its virtual source, {path} in {file}")
    return parts


def external_files(dataset: h5py.Dataset, name: str) -> list[tuple[str, int]]:
    """The raw files that hold a dataset's values, and the offset in each."""
    files, remaining = [], dataset.nbytes
    for file, offset, size in dataset.external or ():
        # HDF5 looks in the working directory, but a lone file is read without HDF5.
        beside = Path(dataset.file.filename).parent / file
        path = locations.absolute(
            beside if len(dataset.external) == 1 and beside.exists() else file
        )
        if remaining > 0 and locations.fingerprint(path)["size"] < offset + min(size, remaining):
            raise InputError(f"{path}, which holds {name}, is truncated. Copy or write it again.")
        files += [(path, offset)] * (remaining > 0)
        remaining -= size
    return files
