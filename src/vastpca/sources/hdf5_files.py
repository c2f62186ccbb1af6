"""Opening HDF5 files, and finding the parts of a dataset that HDF5 would read as fill values."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vastpca.errors import InputError
from vastpca.sources import locations
from vastpca.sources.chunked import absent_chunks_error, absent_error, grid_counts, grid_positions
from vastpca.sources.hdf5_remote import Metadata, open_remote

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # the last is Lustre's ENOTSUPP
MOST_NESTED = 8  # virtual datasets can form a cycle


@contextmanager
def open_file(location: str, open_in_caller: bool = False) -> Iterator[h5py.File]:
    """Open for reading. The lock is ignored if it is the user's own, `open_in_caller`."""
    with locations.reading(location):
        remote = locations.is_url(location)
        with open_remote(Metadata(location)) if remote else _open(location, open_in_caller) as file:
            yield file


def _open(path: str, open_in_caller: bool) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if open_in_caller or error.errno in NO_LOCKS or "locking flag" in str(error):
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


@dataclass
class Dependencies:
    """What a dataset is read from, beside its own file."""

    files: list[str] = field(default_factory=list)
    grids: list[tuple[int, ...]] = field(default_factory=list)  # chunk shapes, its own included
    # The folders, other than a virtual dataset's own, in which its relative sources were found.
    folders: set[str] = field(default_factory=set)


def check_dataset(
    dataset: h5py.Dataset, name: str, absent_chunks: str, remote: bool = False
) -> Dependencies:
    """Refuse an unknown filter and, unless they are accepted, unwritten parts, in any source."""
    if remote and (dataset.is_virtual or dataset.external):
        files = [part.file_name for part in dataset.virtual_sources()] if dataset.is_virtual else []
        first = (files or dataset.external[0])[0]
        raise InputError(
            f"The values of {name} lie in other files, such as {first}, which HDF5 cannot follow "
            "under a URL. Give those files instead, or download them all."
        )
    found = Dependencies()
    _check(dataset, name, absent_chunks, found, 0)
    if len(found.folders) > 1:
        raise InputError(
            f"The sources of {name} are relative to several folders: {sorted(found.folders)}. "
            "Write it again with absolute paths."
        )
    return found


def _check(dataset: h5py.Dataset, name: str, absent: str, found: Dependencies, depth: int) -> None:
    if depth > MOST_NESTED:
        raise InputError(f"The virtual dataset {name} draws on itself. Write it again.")
    for code in filters(dataset):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{name} is compressed with HDF5 filter {code}, which hdf5plugin lacks. "
                "Set HDF5_PLUGIN_PATH to a folder that has it, or rewrite the file with h5repack."
            )
    found.files += [path for path, _ in external_files(dataset, name)]
    found.grids += [dataset.chunks] if dataset.chunks else []
    if dataset.is_virtual:
        _check_virtual(dataset, name, absent, found, depth)
    elif absent == "fill" or not dataset.size:
        return
    elif dataset.chunks:
        _check_chunks(dataset, name)
    elif not dataset.external and not dataset.id.get_storage_size():
        raise absent_error(name, "all its values, which were never written")


def _check_chunks(dataset: h5py.Dataset, name: str) -> None:
    counts = grid_counts(dataset.shape, dataset.chunks)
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


def _check_virtual(
    dataset: h5py.Dataset, name: str, absent: str, found: Dependencies, depth: int
) -> None:
    """Each source must exist and hold all that is taken from it, and no value may lack one."""
    shapes: dict[tuple[str, str], tuple[int, ...] | None] = {}

    def shape_of(file: str, path: str) -> tuple[int, ...] | None:
        if (file, path) not in shapes:
            shapes[file, path] = None
            if location := _find_source(file, Path(dataset.file.filename).absolute(), found):
                with open_file(location, open_in_caller=dataset.file.mode != "r") as source:
                    if isinstance(member := source.get(path), h5py.Dataset):
                        _check(member, f"{path} in {location}", absent, found, depth + 1)
                        found.files.append(location)
                        shapes[file, path] = member.shape
        if shapes[file, path] is None and absent != "fill":
            raise absent_error(name, f"its virtual source, {path} in {file}")
        return shapes[file, path]

    covered, growing = h5py.h5s.create_simple(dataset.shape), 0
    covered.select_none()
    for target, file, path, selection in dataset.virtual_sources():
        slabs = _hyperslabs(target, dataset.shape)
        grows = any(h5py.h5s.UNLIMITED in (*slab[1], *slab[3]) for slab in slabs)
        wanted = _count_inside(slabs, dataset.shape)
        # A name with %b stands for one source a block, numbered from 0.
        blocks = max(1, wanted // math.prod(slabs[0][3])) if "%b" in file + path else 1
        for block in range(blocks):
            names = [n.replace("%b", str(block)).replace("%%", "%") for n in (file, path)]
            shape = shape_of(*names)
            held = _count_inside(_hyperslabs(selection, shape), shape) if shape else 0
            if held < wanted // blocks and absent != "fill":
                short = (
                    f"{wanted // blocks - held:,} values of its source, {names[1]} in {names[0]}"
                )
                raise absent_error(name, f"{short}, whose shape is only {shape}")
        growing += wanted * grows
        for slab in [] if grows else slabs:
            covered.select_hyperslab(*slab, op=h5py.h5s.SELECT_OR)
    if (unmapped := dataset.size - covered.get_select_npoints() - growing) > 0 and absent != "fill":
        raise absent_error(name, f"a source for {unmapped:,} of its values")


def _find_source(file: str, own: Path, found: Dependencies) -> str | None:
    """Where HDF5 finds a virtual source: it tries these folders in this order."""
    if file == "." or (Path(file).is_absolute() and Path(file).is_file()):
        return str(own) if file == "." else file
    relative = Path(file).name if Path(file).is_absolute() else file
    listed = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(own.parent))
    prefixes = [Path(folder).absolute() for folder in listed.split(os.pathsep) if folder]
    for folder in (*prefixes, own.parent, Path.cwd(), own.resolve().parent):
        if (folder / relative).is_file():
            found.folders |= {str(folder)} - {str(own.parent)}
            return str(folder / relative)
    return None


def _hyperslabs(space: Any, shape: tuple[int, ...]) -> list[tuple[Any, ...]]:
    """A selection as regular parts, each with its start, count, stride and block."""
    ones = (1,) * len(shape)
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return [((0,) * len(shape), ones, ones, shape)]
    if space.is_regular_hyperslab():
        start, stride, count, block = space.get_regular_hyperslab()
        return [(start, count, stride, block)]
    corners = space.get_select_hyper_blocklist().astype(np.int64)
    return [(tuple(low), ones, ones, tuple(high - low + 1)) for low, high in corners]


def _count_inside(slabs: list[tuple[Any, ...]], shape: tuple[int, ...]) -> int:
    """How many of the selected positions lie inside an array of this shape."""

    def along_axis(size: int, start: int, count: int, stride: int, block: int) -> int:
        reach = max(0, size - start)
        if count == 1:
            return min(block, reach)
        return min(count * block, reach // stride * block + min(reach % stride, block))

    return sum(math.prod(map(along_axis, shape, *slab)) for slab in slabs)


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
