"""A record as a Zarr group: writing it inside a transaction, and opening it again."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from vastpca.errors import InputError, OutputError, listing
from vastpca.formats.containers.frames_in_zarr import decode_frame, encode_frame
from vastpca.sources.pieces import cut
from vastpca.store.arrays import StoredArray
from vastpca.store.paths import REMEDY, ROOT, StorePath, read_errors, write_errors
from vastpca.store.publishing import OutputTransaction, locate, marker_of, member_sizes, read_marker
from vastpca.store.record import ALL_DIMENSIONS, LABEL_ROWS, Record

FORMAT_VERSION = 2
_SHEETS = ("sheet", "feature_sheet")
_CHUNK_CELLS = 4_000_000
T = TypeVar("T")


def create_array(
    transaction: OutputTransaction,
    name: str,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    chunk_rows: int,
) -> StoredArray:
    """A vector or matrix for tasks to fill. A name outside `ALL_DIMENSIONS` is not published.

    An earlier array of that name is replaced, unless its layout is the same: a resumed run
    finds what its finished passes wrote.
    """
    path = (transaction.store if name in ALL_DIMENSIONS else transaction.work) / name
    block, names = (min(chunk_rows, shape[0]), *shape[1:]), ALL_DIMENSIONS.get(name)
    return StoredArray.create(
        path, transaction.output, shape, np.dtype(dtype), block, names, by_column=len(shape) == 2
    )


def write_record(
    transaction: OutputTransaction,
    arrays: Mapping[str, Any],
    attrs: Mapping[str, Any],
    sheet: pd.DataFrame | None,
    feature_sheet: pd.DataFrame | None = None,
) -> None:
    """Write the arrays that tasks did not, the sheets and the attributes.

    An array's name is in `ALL_DIMENSIONS`, or is `preprocessing/STEP/NAME`.
    """
    store = transaction.store
    own = {name: values for name, values in arrays.items() if not isinstance(values, StoredArray)}
    sheets = zip(_SHEETS, (sheet, feature_sheet), strict=True)
    own |= {f"{name}/arrow": frame for name, frame in sheets if frame is not None and frame.size}
    groups = {str(group) for name in own for group in PurePosixPath(name).parents[:-1]}
    with write_errors(transaction.output):
        store.map(lambda group: _write_group(store / group, {}), groups)
        store.map(lambda name: _write_array(transaction, name, own[name]), own)
        for name in set(store.names()) & {*ALL_DIMENSIONS, "X"} - own.keys():
            metadata = (store / name / ROOT).read_json()
            _check_complete(StoredArray(store / name, metadata, transaction.output))
        _write_group(store, {**attrs, "format_version": FORMAT_VERSION})


def open_record(location: str | os.PathLike, run: str | None = None) -> Record:
    """A fit or a projection; with `run`, only that run's. Arrays are read when used."""
    record = open_store(location, run)
    if "scores" not in record.arrays:
        raise _no_result(StorePath.resolved(location))
    return record


def open_store(location: str | os.PathLike, run: str | None = None) -> Record:
    """The arrays, attributes and sheets of any store that vastpca wrote, such as `convert`'s."""
    output = StorePath.resolved(location)
    with read_errors(output):
        store, root = locate(output)
        _check_finished(store, root)
        marker = marker_of(root)
        version = _Version(store, run or marker["run"])
        version.read(partial(_check_sizes, store, marker["members"]))
    attrs = {key: value for key, value in root["attributes"].items() if key != "vastpca"}
    arrays: dict[str, Any] = {
        name: VersionedArray(StoredArray(store / name, node, output), version)
        for name, node in root["consolidated_metadata"]["metadata"].items()
        if node["node_type"] == "array"
    }
    sheet, feature_sheet = (
        partial(_read_sheet, arrays.pop(name)) if name in arrays else None
        for name in (f"{name}/arrow" for name in _SHEETS)
    )
    if "scores" in arrays and "loadings" not in arrays:
        arrays = _OnlyScores(arrays, output)
        options = _OnlyScores({"transpose": False}, output)
        attrs = _OnlyScores({"options": options, "projected_from": None} | attrs, output)
    return Record(arrays, attrs, sheet, output.location, feature_sheet)


def load_record(location: str | os.PathLike, run: str | None = None) -> Record:
    """The whole result in memory, for a client that cannot see the store."""
    lazy = open_record(location, run)
    arrays = {
        name: lazy.labels(name) if name in ("sample", "feature") else array[...]
        for name, array in lazy.arrays.items()
    }
    return Record(arrays, lazy.attrs, lazy.sheet, lazy.location, lazy.feature_sheet)


def _write_group(path: StorePath, attributes: dict[str, Any]) -> None:
    path.make()
    (path / ROOT).write_json({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _write_array(transaction: OutputTransaction, name: str, values: Any) -> None:
    create = partial(StoredArray.create, transaction.store / name, transaction.output)
    names = ALL_DIMENSIONS.get(name)
    if isinstance(values, pd.DataFrame):
        content, about = encode_frame(values)
        # A chunk at a time, because zarr-python copies all that it is given.
        block: tuple[int, ...] = (min(len(content), _CHUNK_CELLS),)
        array = create(content.shape, content.dtype, block, ["byte"], attributes=about)
        for rows in cut(slice(0, len(content)), _CHUNK_CELLS):
            array.write(rows, content[rows])
    elif isinstance(values, pd.Index) and values.dtype.kind not in "fiub":
        # A part at a time, because Python's strings take several times the memory of Arrow's.
        array = create(values.shape, np.dtype(object), [min(len(values), LABEL_ROWS)], names)
        for rows in cut(slice(0, len(values)), LABEL_ROWS):
            array.write(rows, values[rows].to_numpy(object))
    else:
        values = np.asarray(values)
        height = _CHUNK_CELLS // max(1, math.prod(values.shape[1:]))
        block = (*(min(height, size) for size in values.shape[:1]), *values.shape[1:])
        by_column = bool(names) and values.ndim == 2
        create(values.shape, values.dtype, block, names, by_column=by_column).write((), values)


def _check_complete(array: StoredArray) -> None:
    if not array.is_complete():
        raise OutputError(
            f"Parts of {array.path.name} are missing from {array.path}. Check that all workers "
            "share that storage, and run again without --resume."
        )


def _read_sheet(array: "VersionedArray") -> pd.DataFrame:
    return decode_frame(array[:], array.stored.metadata["attributes"])


def _check_finished(store: StorePath, root: dict[str, Any]) -> None:
    marker = marker_of(root)
    if not root and not store.exists():
        raise InputError(f"There is no result at {store}. Give the --output of a finished fit.")
    if marker and not marker.get("complete"):
        raise InputError(f"{store} is unfinished. Wait for its run, or repeat it with --resume.")
    version = root["attributes"].get("format_version") if marker else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{store} has format {version}, and this vastpca reads up to {FORMAT_VERSION}. "
            "Upgrade vastpca."
        )
    if version is None:
        raise _no_result(store)
    if not root.get("consolidated_metadata"):
        raise InputError(f"{store} is damaged: its list of arrays is gone. {REMEDY}")


def _no_result(store: StorePath) -> InputError:
    return InputError(
        f"{store} is not a finished vastpca result. Give the --output of `vastpca fit`."
    )


def _check_sizes(store: StorePath, written: dict[str, int]) -> None:
    found = member_sizes(store.sizes())
    if damaged := [name for name, size in written.items() if found.get(name) != size]:
        raise InputError(
            f"{store} is damaged: chunks of {listing(damaged)} are absent or changed. {REMEDY}"
        )


class _OnlyScores(dict[str, Any]):
    """The arrays or attributes of a projection of format 1, which kept nothing of its fit."""

    def __init__(self, content: Mapping[str, Any], store: StorePath) -> None:
        super().__init__(content)
        self._store = store

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(
            f"{self._store} is a projection by an older vastpca, which stored scores and a sheet "
            f"but no {name.replace('_', ' ')}. Run `vastpca project` again for this."
        )


@dataclass(frozen=True)
class _Version:
    """The store that one run wrote. A later run may replace it at any time."""

    store: StorePath
    run: str

    def read(self, reader: Callable[[], T]) -> T:
        try:
            return reader()
        finally:
            self.check()  # Afterwards: if the marker is still there, so was everything just read.

    def check(self) -> None:
        with read_errors(self.store):
            if read_marker(self.store).get("run") != self.run:
                raise InputError(
                    f"{self.store} was replaced or removed after it was opened. Open it again."
                )


class VersionedArray:
    """An array that refuses to be read once its store was replaced."""

    def __init__(self, array: StoredArray, version: _Version) -> None:
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        self.stored, self.version = array, version

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.version.read(lambda: self.stored[index])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)
