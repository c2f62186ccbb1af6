"""A Zarr store as a container."""

import re
import threading
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import zarr
from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator
from zarr.errors import NodeNotFoundError
from zarr.storage import MemoryStore, StorePath, ZipStore

from vastpca.errors import InputError
from vastpca.formats.containers.nodes import Node, Reader, UnreadableError
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.zarr import ZarrSource
from vastpca.sources.zarr_stores import (
    checked_array,
    concurrently,
    is_listable,
    is_regular,
    shard_indexes,
)

DOCUMENTS = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
MATRIX_SHAPE = re.compile(rb'"shape":\s*\[\s*\d+\s*,')
_SETTINGS = threading.Lock()  # Warning filters and zarr's settings belong to the whole process.


def open_root(location: str) -> "ZarrNode":
    store = locations.zarr_store(location)
    folders = _members(store, "") if isinstance(store, ZipStore) else []
    # `zip -r` puts the store one folder down.
    for path in ["", *folders[:1]]:
        if (root := _open(store, path, locations.redacted(location))) is not None:
            return ZarrNode(root, location)
    raise InputError(
        f"{locations.redacted(location)} is not a Zarr store: it has no zarr.json, .zgroup or "
        ".zarray. Check the path; for the files in a folder, give a pattern such as 'DIR/*.txt'."
    )


def _members(store: Store, path: str) -> list[str]:
    names = set(collect_aiterator(store.list_dir(path))) - {"zarr.json", "__MACOSX", ""}
    return sorted(name for name in names if not name.startswith("."))


def _open(store: Store, path: str, name: str) -> zarr.Array | zarr.Group | None:
    """All documents that a node may have are fetched at once, and then parsed from memory."""
    place = StorePath(store, path)
    try:
        found = concurrently((place / key).get(default_buffer_prototype()) for key in DOCUMENTS)
    except NotADirectoryError:
        return None
    documents = {key: value for key, value in zip(DOCUMENTS, found, strict=True) if value}
    if not documents:
        return None
    # Consolidated metadata may be stale, so it only serves where nothing can be listed.
    copy, consolidated = MemoryStore(documents), False if is_listable(store) else None
    try:
        with (
            _SETTINGS,
            warnings.catch_warnings(action="ignore"),
            zarr.config.set({"array.rectilinear_chunks": True}),
        ):
            try:
                return zarr.Array(zarr.AsyncArray(zarr.open_array(copy, mode="r").metadata, place))
            except (NodeNotFoundError, zarr.errors.NodeTypeValidationError):
                group = zarr.open_group(copy, mode="r", use_consolidated=consolidated)
                return zarr.Group(zarr.AsyncGroup(group.metadata, place))
    except NodeNotFoundError:
        return None
    except (ValueError, TypeError, KeyError) as error:
        is_matrix = any(MATRIX_SHAPE.search(found.to_bytes()) for found in documents.values())
        raise (UnreadableError if is_matrix else InputError)(
            f"Cannot read the Zarr metadata of {name}: {locations.reason(error)}. "
            "Write it again with plain types and codecs."
        ) from None


class ZarrNode(Node):
    kind = "Zarr"

    def names(self) -> list[str]:
        return self._names or []

    @cached_property
    def _names(self) -> list[str] | None:
        """None if they can neither be listed nor found in consolidated metadata."""
        if is_listable(self.raw.store):
            return _members(self.raw.store, self.raw.path)
        listed = self._consolidated
        return None if listed is None else sorted(listed)

    @cached_property
    def _consolidated(self) -> dict[str, Any] | None:
        own = self.raw.metadata
        above = self.parent._consolidated if isinstance(self.parent, ZarrNode) else None
        listed = getattr((above or {}).get(self.name, own), "consolidated_metadata", None)
        return None if listed is None else listed.metadata

    def _member(self, name: str) -> Any:
        # Under a URL, one listing is quicker than a request for every name that a format may have.
        if locations.is_url(self.location) and self._names is not None and name not in self._names:
            return None
        return _open(self.raw.store, f"{self.raw.path}/{name}".lstrip("/"), f"{name} of {self}")

    @property
    def chunk_length(self) -> int:
        return self.raw.chunks[0] if is_regular(self.raw) else 1

    def _reader(self, absent_chunks: str) -> Reader:
        fill = absent_chunks == "fill"
        # A lone 0 is a chunk of fill values, which zarr-python does not write. It is accepted
        # only where it fits among sorted coordinates.
        if not fill and self.is_numeric and len(self.shape) == 1 and self.chunk_length == 1:
            values = self.values("fill")
            index = pd.Index(values.astype(np.float64))
            if index.is_unique and (index.is_monotonic_increasing or index.is_monotonic_decreasing):
                return values.__getitem__
        if not fill:
            shard_indexes(self.raw, str(self), fill)
        array = checked_array(self.raw.store, self.raw.path, self.raw.metadata, str(self), fill)
        return lambda rows: np.asarray(array[rows])

    def stored_source(self, absent_chunks: str, axis: int = 0) -> Source:
        return ZarrSource(self.raw, self.location, absent_chunks, axis)

    def _dimensions(self) -> tuple[str, ...]:
        names = getattr(self.raw.metadata, "dimension_names", None)
        names = names or self.attrs.get("_ARRAY_DIMENSIONS") or [""] * len(self.raw.shape)
        return tuple(name or "" for name in names)

    def _missing_values(self) -> list[Any]:
        """In Zarr v2, xarray keeps its `_FillValue` as the array's fill value."""
        fill = self.raw.fill_value
        if (
            "_ARRAY_DIMENSIONS" not in self.attrs
            or self.raw.metadata.zarr_format != 2
            or fill is None
        ):
            return []
        return [fill] if fill or (self.path and not self._counts_from_zero()) else []

    def _counts_from_zero(self) -> bool:
        """Whether the first chunk looks like counts or their logs, of which 0 is a value.

        A fill value of 0 is also zarr-python's default, which says nothing of missing values.
        """
        if self.attrs.keys() & {"scale_factor", "add_offset"}:
            return False
        corner = tuple(slice(min(size, 256)) for size in self.raw.chunks)
        values = self._reader("fill")(corner)
        is_signed = values.dtype.kind == "f" and (values < 0).any()
        return not is_signed and (not values.any() or bool(((values > 0) & (values <= 1)).any()))
