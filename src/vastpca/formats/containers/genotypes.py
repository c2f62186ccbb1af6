"""Genotype calls in VCF Zarr, as the count of alternative alleles of each sample and variant."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vastpca.errors import InputError
from vastpca.formats.containers.dense import named_ids
from vastpca.formats.containers.nodes import Node, check_size
from vastpca.formats.containers.vectors import (
    arrow_text,
    as_index,
    check_length,
    read_annotations,
    read_labels,
    read_text,
)
from vastpca.formats.stored import Axis, Request, Stored, check_matrix, role
from vastpca.sources import locations
from vastpca.sources.views.packed import Dosages

DIMENSIONS = ("variants", "samples", "ploidy")
FORMAT = "genotype dosages"


def holds_calls(name: str, dimensions: Sequence[str]) -> bool:
    """VCF Zarr's other arrays with a ploidy, such as `call_HQ`, hold qualities and masks."""
    by_dimensions = "ploidy" in dimensions and not name.startswith("call_")
    return len(dimensions) == 3 and (name == "call_genotype" or by_dimensions)


def sample_side(dimensions: Sequence[str]) -> tuple[str, str]:
    """Where the samples lie, of the first two dimensions, and the evidence."""
    side = "rows" if role(dimensions[0]) > role(dimensions[1]) else "columns"
    return side, f"the dimensions are {', '.join(dimensions)}"


def open_genotypes(root: Node, calls: Node, request: Request) -> Stored:
    check_matrix(str(calls), calls.shape, calls.dtype, flattened=True)
    dimensions = calls.dimensions if any(calls.dimensions) else DIMENSIONS
    if dimensions[2] != "ploidy":
        raise InputError(
            f"The genotypes in {calls} have the dimensions {', '.join(dimensions)}, but ploidy "
            "must be the last. Open them with xarray, and pass the DataArray."
        )
    check_size(str(calls), calls.shape[:2], request.memory)
    source = Dosages(calls.stored_source(request.absent_chunks), calls.shape[2])
    side, evidence = sample_side(dimensions)
    group = root[calls.path.rpartition("/")[0]]
    vectors = [node for node in group.children() if len(node.shape) == 1]
    axes, notes = [], []
    for dimension, size, axis in zip(dimensions, source.shape, ("rows", "columns"), strict=False):
        option = "sample_labels" if axis == side else "feature_labels"
        ids = named_ids(root, option, request)
        ids = ids or (group.get("sample_id") if axis == side else None) or group.get(dimension)
        labels = read_labels(ids, request) if ids else None
        if labels is None and axis != side:
            labels = _variant_labels(group, request)
        if labels is not None:
            check_length(str(ids or group), len(labels), "ids", size)
        tied = [v for v in vectors if v.dimensions == (dimension,) and v.name != "sample_id"]
        table, left_out = read_annotations(tied, size, request)
        axes.append(Axis(labels, table))
        notes += left_out
    name = locations.redacted(root.location)
    (rows, columns), dataset = axes, calls.path or None
    return Stored(name, FORMAT, source, rows, columns, side, evidence, dataset, tuple(notes))


def _variant_labels(group: Node, request: Request) -> Any:
    """`contig:position:reference:alternative`, since few variants have an id of their own."""
    if "variant_position" not in group or "variant_contig" not in group:
        return None
    names = group.get("contig_id")
    contigs = (
        read_text(names, request) if names else arrow_text(np.array(group.attrs.get("contigs", ())))
    )
    # With one contig all its numbers are 0, and Zarr does not write such chunks.
    numbers = group["variant_contig"].values("fill" if len(contigs) == 1 else request.absent_chunks)
    parts = [contigs.take(numbers) if len(contigs) else arrow_text(numbers)]
    parts.append(read_text(group["variant_position"], request))
    if (alleles := group.get("variant_allele")) and len(alleles.shape) == 2:
        cells, width = read_text(alleles, request), alleles.shape[1]
        parts += [cells.take(np.arange(i, len(cells), width)) for i in range(min(width, 2))]
    return as_index(pc.binary_join_element_wise(*parts, pa.scalar(":", pa.large_string())))
