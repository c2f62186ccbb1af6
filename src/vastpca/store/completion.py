"""The mark in a store's root that says vastpca wrote it, and whether it was finished."""

from collections import Counter
from typing import Any

from vastpca.store.paths import StorePath

ROOT = "zarr.json"


def mark_of(root: dict[str, Any]) -> dict[str, Any]:
    """The mark in a root's metadata; empty for a foreign store."""
    attributes = root.get("attributes")
    mark = attributes.get("vastpca") if isinstance(attributes, dict) else None
    return mark if isinstance(mark, dict) and "run" in mark else {}


def read_mark(store: StorePath) -> dict[str, Any]:
    return mark_of((store / ROOT).read_json())


def unfinished_root(run: str, members: dict[str, int]) -> dict[str, Any]:
    """A root for a store in flux. It is no Zarr group, so that no library opens the parts."""
    mark = {"run": run, "complete": False, "members": members}
    return {"zarr_format": 3, "node_type": "unfinished", "attributes": {"vastpca": mark}}


def finished_root(store: StorePath, run: str) -> dict[str, Any]:
    """The root of the group in `store`, marked, and with all other metadata consolidated."""
    files = store.sizes()
    root = (store / ROOT).read_json() or {"zarr_format": 3, "node_type": "group"}
    nodes = [name.removesuffix(f"/{ROOT}") for name in files if name.endswith(f"/{ROOT}")]
    metadata = {node: (store / node / ROOT).read_json() for node in nodes}
    mark = {"run": run, "complete": True, "members": member_sizes(files)}
    return root | {
        "attributes": root.get("attributes", {}) | {"vastpca": mark},
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": metadata},
    }


def member_sizes(files: dict[str, int]) -> dict[str, int]:
    """The bytes of each array or subgroup, which betray an absent or truncated chunk."""
    sizes: Counter[str] = Counter()
    for name, size in files.items():
        if name != ROOT and not is_litter(name):
            sizes[name.partition("/")[0]] += size
    return dict(sizes)


def is_litter(name: str) -> bool:
    """Whether a file is left by a killed writer or a file browser."""
    last = name.rpartition("/")[2]
    return last in ("", ".DS_Store") or last.startswith("._") or last.endswith(".partial")
