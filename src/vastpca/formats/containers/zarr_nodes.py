"""A Zarr store as a container."""

import threading
import warnings
from typing import Any

import numpy as np
import pandas as pd
import zarr
from zarr.abc.store import Store
from zarr.core.sync import collect_aiterator
from zarr.errors import NodeNotFoundError
from zarr.storage import ZipStore

from vastpca.errors import InputError
from vastpca.formats.containers.nodes import Node, text
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.zarr import ZarrSource
from vastpca.sources.zarr_stores import checked_array, is_listable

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
    # Consolidated metadata may be stale, so it only serves where nothing can be listed.
    consolidated = False if is_listable(store) else None
    try:
        with (
            _SETTINGS,
            warnings.catch_warnings(action="ignore"),
            zarr.config.set({"array.rectilinear_chunks": True}),
        ):
            try:
                return zarr.open_array(store, path=path, mode="r")
            except (NodeNotFoundError, zarr.errors.NodeTypeValidationError):
                return zarr.open_group(store, path=path, mode="r", use_consolidated=consolidated)
    except (NodeNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"Cannot read the Zarr metadata of {name}: {locations.reason(error)}. "
            "Write it again with plain types and codecs."
        ) from None


class ZarrNode(Node):
    kind = "Zarr"

    def names(self) -> list[str]:
        if is_listable(self.raw.store):
            return _members(self.raw.store, self.raw.path)
        consolidated = self.raw.metadata.consolidated_metadata
        return sorted(consolidated.metadata) if consolidated else []

    def _member(self, path: str) -> Any:
        return _open(self.raw.store, f"{self.raw.path}/{path}".lstrip("/"), f"{path} of {self}")

    def _checked(self, fill: bool) -> zarr.Array:
        return checked_array(self.raw.store, self.raw.path, self.raw.metadata, str(self), fill)

    def values(self, where: Any = ...) -> np.ndarray:
        return np.asarray(self._checked(fill=True)[where])

    def labels(self, absent_chunks: str = "error") -> pd.Index:
        # A lone 0 is a chunk of fill values, which zarr-python does not write.
        fill = absent_chunks == "fill" or (self.is_numeric and self.raw.chunks == (1,))
        return text(np.ravel(self._checked(fill)[...]))

    def source(self, absent_chunks: str = "error") -> Source:
        return ZarrSource(self.raw, self.location, absent_chunks)

    @property
    def dimensions(self) -> tuple[str, ...]:
        names = getattr(self.raw.metadata, "dimension_names", None)
        names = names or self.attrs.get("_ARRAY_DIMENSIONS") or [""] * len(self.shape)
        return tuple(name or "" for name in names)

    def coordinates(self, axis: int) -> str | None:
        name = self.dimensions[axis]
        return f"{self.path.rpartition('/')[0]}/{name}" if name else None

    @property
    def missing_fill_value(self) -> Any:
        return self.raw.fill_value if "_ARRAY_DIMENSIONS" in self.attrs else None
