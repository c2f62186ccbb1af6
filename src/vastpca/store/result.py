"""A record as a Zarr group: writing it into a staging place, and opening it again."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from vastpca.errors import InputError, OutputError, listing
from vastpca.sources.locations import zarr_store
from vastpca.store import completion
from vastpca.store.arrays import StoredArray, StoredLabels
from vastpca.store.paths import REMEDY, StorePath, read_errors, write_errors
from vastpca.store.record import ALL_DIMENSIONS, Record
from vastpca.store.transaction import OutputTransaction

FORMAT_VERSION = 1
_CHUNK_CELLS = 4_000_000
T = TypeVar("T")


def create_array(
    transaction: OutputTransaction,
    name: str,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    chunk_rows: int,
) -> StoredArray:
    """An array for tasks to fill. A name outside `ALL_DIMENSIONS` is not published.

    An earlier array of that name is replaced, unless its layout is the same: a resumed run
    finds what its finished passes wrote.
    """
    place = (transaction.store if name in ALL_DIMENSIONS else transaction.work) / name
    shape = tuple(map(int, shape))
    chunk_rows = max(1, min(int(chunk_rows), shape[0]))
    array = StoredArray(place, shape, np.dtype(dtype), chunk_rows, transaction.output)
    array.create(ALL_DIMENSIONS.get(name))
    return array


def write_record(
    transaction: OutputTransaction,
    arrays: Mapping[str, Any],
    attrs: dict[str, Any],
    sheet: pd.DataFrame | None,
) -> None:
    """Write the arrays that tasks did not, the sheet and the attributes."""
    store = transaction.store
    with write_errors(transaction.output):
        for name, values in arrays.items():
            if not isinstance(values, StoredArray):
                _write_array(transaction, name, values)
        for name in ALL_DIMENSIONS:
            from_tasks = isinstance(arrays.get(name), StoredArray | None)
            if from_tasks and (metadata := (store / name / completion.ROOT).read_json()):
                _check_complete(StoredArray.described(store / name, metadata, transaction.output))
        attributes = attrs | {"format_version": FORMAT_VERSION}
        root = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        (store / completion.ROOT).write_json(root)
        if sheet is not None and len(sheet.columns):
            from vastpca.formats.containers.frames_in_zarr import write_frame

            write_frame(_sheet_group(store, "a"), sheet)


def open_record(location: str | os.PathLike, run: str | None = None) -> Record:
    """The result in a store, if given only that of this run. Arrays are read when used."""
    store = StorePath.resolved(location)
    with read_errors(store):
        root = (store / completion.ROOT).read_json()
        _check_result(store, root)
        version = _Version(store, run or completion.mark_of(root)["run"])
        version.read(partial(_check_sizes, store, completion.mark_of(root)["members"]))
    attrs = {key: value for key, value in root["attributes"].items() if key != "vastpca"}
    nodes = root["consolidated_metadata"]["metadata"]
    arrays = {}
    for name in (name for name in ALL_DIMENSIONS if name in nodes):
        kind = StoredLabels if nodes[name]["data_type"] == "string" else StoredArray
        arrays[name] = _Guarded(kind.described(store / name, nodes[name], store), version)
    sheet = partial(version.read, partial(_read_sheet, store)) if "sheet" in nodes else None
    return Record(arrays, attrs, sheet, store.location)


def load_record(location: str | os.PathLike, run: str | None = None) -> Record:
    """The whole result in memory, for a client that cannot see the store."""
    lazy = open_record(location, run)
    arrays = {name: array[:] for name, array in lazy.arrays.items()}
    return Record(arrays, lazy.attrs, lazy.sheet.reset_index(drop=True), lazy.location)


def _write_array(transaction: OutputTransaction, name: str, values: Any) -> None:
    values = np.asarray(values)
    if values.dtype.kind in "fiub":
        chunk_rows = _CHUNK_CELLS // max(1, values[:1].size)
        array = create_array(transaction, name, values.shape, values.dtype, chunk_rows)
        array.write(slice(None), values)
    else:
        StoredLabels(transaction.store / name, values.shape, transaction.output).write(values)


def _check_complete(array: StoredArray) -> None:
    if not array.is_complete():
        raise OutputError(
            f"Parts of {array.place.name} are missing from {array.place}. Check that all workers "
            "share that storage, and run again without --resume."
        )


def _sheet_group(store: StorePath, mode: Any) -> Any:
    import zarr

    files = zarr_store((store / "sheet").location, read_only=mode == "r")
    return zarr.open_group(files, mode=mode, zarr_format=3, use_consolidated=False)


def _read_sheet(store: StorePath) -> pd.DataFrame:
    from vastpca.formats.containers.frames_in_zarr import read_frame

    with read_errors(store, "the sheet"):
        return read_frame(_sheet_group(store, "r"))


def _check_result(store: StorePath, root: dict[str, Any]) -> None:
    mark = completion.mark_of(root)
    if not root and not store.exists():
        raise InputError(f"There is no result at {store}. Give the --output of a finished fit.")
    if mark and not mark.get("complete"):
        raise InputError(f"{store} is unfinished. Wait for its run, or repeat it with --resume.")
    version = root["attributes"].get("format_version") if mark else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{store} has format {version}, and this vastpca reads up to {FORMAT_VERSION}. "
            "Upgrade vastpca."
        )
    if version is None or "loadings" not in mark.get("members", ()):
        raise InputError(
            f"{store} is not a finished vastpca result. Give the --output of `vastpca fit`."
        )
    if not root.get("consolidated_metadata"):
        raise InputError(f"{store} is damaged: its list of arrays is gone. {REMEDY}")


def _check_sizes(store: StorePath, written: dict[str, int]) -> None:
    found = completion.member_sizes(store.sizes())
    if damaged := [name for name, size in written.items() if found.get(name) != size]:
        raise InputError(
            f"{store} is damaged: chunks of {listing(damaged)} are absent or changed. {REMEDY}"
        )


@dataclass(frozen=True)
class _Version:
    """The result that one run left at a place where later runs may leave theirs."""

    store: StorePath
    run: str

    def read(self, reader: Callable[[], T]) -> T:
        try:
            return reader()
        finally:
            # Checked afterwards: if the mark is still there, so was everything just read.
            with read_errors(self.store):
                if completion.read_mark(self.store).get("run") != self.run:
                    raise InputError(
                        f"{self.store} was replaced or removed after it was opened. Open it again."
                    )


class _Guarded:
    """An array of one version of a store."""

    def __init__(self, array: StoredArray | StoredLabels, version: _Version) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self._array, self._version = array, version

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        return self._version.read(lambda: self._array[index])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
