"""A frame that pandas' `to_hdf` wrote in its fixed format: a block of columns for each dtype."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.containers.nodes import Node
from vastpca.formats.containers.vectors import read_labels
from vastpca.formats.frames import open_frame
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.sources import locations
from vastpca.sources.scratch import CopiedSource
from vastpca.sources.views.selected import select
from vastpca.sources.views.stacked import stack

MEMORY_SHARE = 0.2  # of the memory for opening, the most that is loaded as a frame


def frames_in(root: Node) -> dict[str, Node]:
    found, groups = {}, [root] if "PYTABLES_FORMAT_VERSION" in root.attrs else []
    for group in groups:
        if "frame" in str(group.attrs.get("pandas_type")):
            found[group.path] = group
        elif group.path.count("/") < 8:
            groups += [child for child in group.children() if not child.is_array]
    return found


def open_pandas_frame(root: Node, group: Node, request: Request) -> Stored:
    name, attrs = locations.redacted(root.location), group.attrs
    remedy = f"In Python, pass pandas.read_hdf(path, {group.path!r}), or save that with to_parquet."
    is_plain = attrs.get("axis0_variety") == attrs.get("axis1_variety") == "regular"
    if attrs["pandas_type"] != "frame" or not is_plain:
        raise InputError(
            f"{group} is a pandas frame in HDFStore's table format, or has a MultiIndex. {remedy}"
        )
    blocks, texts = [], []
    for number in range(attrs["nblocks"]):
        values = group[f"block{number}_values"]
        items = read_labels(group[f"block{number}_items"], request)
        # Text is pickled, and loading a pickle could run any code.
        if values.is_numeric and len(values.shape) == 2 and "value_type" not in values.attrs:
            blocks.append((items, values))
        else:
            texts += list(items)
    if not blocks:
        raise InputError(f"The pandas frame {group} has no column of numbers. {remedy}")
    names = blocks[0][0].append([items for items, _ in blocks[1:]])
    order = names.get_indexer_for(read_labels(group["axis0"], request).unique())
    order, index = order[order >= 0], _index(group["axis1"], request)
    sources = [values.source(request) for _, values in blocks]
    source = select(stack(sources, 1), None, order)

    if 8 * source.shape[0] * source.shape[1] <= request.memory * MEMORY_SHARE:
        parts = [
            pd.DataFrame(values.values(request.absent_chunks), index, items)
            for items, values in blocks
        ]
        stored = open_frame(pd.concat(parts, axis=1).iloc[:, order], request)
        stored = replace(stored, source=CopiedSource(stored.source, source.fingerprints))
    elif all(values.dtype.kind == "f" for _, values in blocks) and not (
        request.sample_labels or request.feature_labels
    ):
        rows = None if isinstance(index, pd.RangeIndex) else read_labels(group["axis1"], request)
        stored = Stored(name, "", source, Axis(rows), Axis(names[order]))
    else:  # Whether a column of integers is an id or a feature is decided on the whole frame.
        raise InputError(f"The pandas frame {group} is too large to load. {remedy}")
    note = f"The text and date columns of {group} were left out: {listing(texts)}. {remedy}"
    notes = (*stored.notes, *[note] * bool(texts))
    stored = replace(stored, name=name, format="pandas HDFStore", dataset=group.path, notes=notes)
    if stored.samples is None:
        return replace(stored, samples="rows", evidence="a pandas frame, so as in memory")
    return stored


def _index(axis: Node, request: Request) -> pd.Index:
    kind, name = str(axis.attrs.get("kind")), axis.attrs.get("name")
    name = name if isinstance(name, str) and name != "N." else None  # the pickle of None
    values: Any = read_labels(axis, request) if axis.is_text else axis.values(request.absent_chunks)
    if kind.startswith("datetime64"):
        values = values.view(kind if "[" in kind else "datetime64[ns]")
    elif kind == "integer" and np.array_equal(values, np.arange(len(values))):
        return pd.RangeIndex(len(values), name=name)
    return pd.Index(values, name=name)
