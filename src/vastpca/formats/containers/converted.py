"""A matrix that vastpca wrote: an ordinary labelled Zarr group, with its sheet beside it."""

from dataclasses import replace

from vastpca.formats.containers.dense import open_layout
from vastpca.formats.containers.frames_in_zarr import read_frame
from vastpca.formats.containers.nodes import Node
from vastpca.formats.stored import Axis, Request, Stored


def open_converted(root: Node, request: Request) -> Stored:
    stored = open_layout(root, replace(request, dataset=request.dataset or "X"))
    sheet = read_frame(root["sheet"].raw) if "sheet" in root else None
    log = root.attrs.get("options", {}).get("log")
    logs = {part.get("log") or log for part in root.attrs.get("inputs", ())} - {None, "none"}
    note = f"{stored.name} was logged when it was written ({', '.join(sorted(logs))})."
    return replace(stored, rows=Axis(stored.rows.labels, sheet), notes=(note,) if logs else ())
