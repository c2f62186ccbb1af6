"""The completion marker in a store's root that says vastpca wrote it, and finished it."""

from collections import Counter
from typing import Any

from vastpca.store.paths import StorePath

ROOT = "zarr.json"


def marker_of(root: dict[str, Any]) -> dict[str, Any]:
    """The completion marker in a root's metadata; empty for a foreign store."""
    attributes = root.get("attributes")
    marker = attributes.get("vastpca") if isinstance(attributes, dict) else None
    return marker if isinstance(marker, dict) and "run" in marker else {}


def read_marker(store: StorePath) -> dict[str, Any]:
    return marker_of((store / ROOT).read_json())


def unfinished_root(run: str, members: dict[str, int]) -> dict[str, Any]:
    """The root of a store that is being copied. It is no Zarr group, so no library opens it."""
    marker = {"run": run, "complete": False, "members": members}
    return {"zarr_format": 3, "node_type": "unfinished", "attributes": {"vastpca": marker}}


def finished_root(store: StorePath, run: str) -> dict[str, Any]:
    """The root of the group in `store`, with the marker and the consolidated metadata."""
    files = store.sizes()
    root = (store / ROOT).read_json() or {"zarr_format": 3, "node_type": "group"}
    nodes = [name.removesuffix(f"/{ROOT}") for name in files if name.endswith(f"/{ROOT}")]
    metadata = {node: (store / node / ROOT).read_json() for node in nodes}
    marker = {"run": run, "complete": True, "members": member_sizes(files)}
    return root | {
        "attributes": root.get("attributes", {}) | {"vastpca": marker},
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": metadata},
    }


def member_sizes(files: dict[str, int]) -> dict[str, int]:
    """The bytes of each array or subgroup, by which readers notice an absent or short chunk."""
    sizes: Counter[str] = Counter()
    for name, size in files.items():
        if name != ROOT and not is_litter(name):
            sizes[name.partition("/")[0]] += size
    return dict(sizes)


def is_litter(name: str) -> bool:
    """Whether a file is left by a killed writer or a file browser."""
    last = name.rpartition("/")[2]
    return last in ("", ".DS_Store") or last.startswith("._") or last.endswith(".partial")
