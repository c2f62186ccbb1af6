"""Cell Ranger's output: HDF5 files, and Matrix Market files beside their barcodes and features."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.formats.containers.nodes import Node
from vastpca.formats.containers.vectors import check_length, id_column, read_labels
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.sources import locations
from vastpca.sources.base import Source
from vastpca.sources.views.selected import select, transpose

if TYPE_CHECKING:
    from vastpca.formats.text.lines import Lines

_GENES = "Gene Expression"
_MATRIX_FILE = re.compile(r"(.*)matrix\.mtx(\.gz)?")


def tenx_groups(root: Node) -> dict[str, Node]:
    """`matrix` from Cell Ranger 3 on, and a group for each genome before."""
    groups = root.children() if root.kind == "HDF5" else ()
    return {node.name: node for node in groups if "barcodes" in node and "indptr" in node}


def open_tenx(root: Node, request: Request) -> Stored:
    groups, dataset = tenx_groups(root), request.dataset and request.dataset.strip("/")
    if "matrix" in groups and "matrix/features" in root:
        group = root["matrix"]
        columns = {name: f"features/{name}" for name in ("id", "name", "feature_type", "genome")}
    elif dataset in groups or (dataset is None and len(groups) == 1):
        group, dataset = groups[dataset or next(iter(groups))], "all"
        columns = {"id": "genes", "name": "gene_names"}
    else:
        raise InputError(f"{root} holds these genomes: {listing(groups)}. Name one with --dataset.")
    source = group.source(request)
    cells = read_labels(group["barcodes"], request)
    features = pd.DataFrame(
        {
            name: read_labels(group[path], request)
            for name, path in columns.items()
            if name == "id" or path in group
        }
    )
    request = replace(request, dataset=dataset)
    stored = _stored(str(root), "10x HDF5", source, features, cells, request)
    return replace(stored, dataset=stored.dataset or group.name)


def matrix_in(folder: str) -> str | None:
    """The Matrix Market file of a Cell Ranger folder."""
    return _existing(f"{folder}/", "matrix.mtx")


def open_matrix_market(location: str, lines: "Lines", request: Request) -> Stored:
    """With ids if `barcodes.tsv` and `features.tsv` lie beside it, under the same prefix."""
    from vastpca.formats.text.matrix_market import read_matrix_market

    named = _MATRIX_FILE.fullmatch(location)
    prefix = named[1] if named else ""
    barcodes = named and _existing(prefix, "barcodes.tsv")
    genes = named and _existing(prefix, "features.tsv", "genes.tsv")
    if not (barcodes or genes):
        source = read_matrix_market(lines, "rows", lines.fingerprints, request)
        return Stored(lines.name, "Matrix Market", source)
    if not (barcodes and genes):
        absent = "features.tsv" if barcodes else "barcodes.tsv"
        raise InputError(f"{lines.name} has no {absent} beside it. Copy the whole folder.")

    cells = pd.Index(_read_list(barcodes, ["barcode"])["barcode"]).rename(None)
    features = _read_list(genes, ["id", "name", "feature_type"])
    origin = {locations.redacted(file): locations.fingerprint(file) for file in (barcodes, genes)}
    source = read_matrix_market(lines, "columns", lines.fingerprints | origin, request)
    name = locations.redacted(prefix[:-1]) if prefix.endswith("/") else lines.name
    return _stored(name, "10x Matrix Market", transpose(source), features, cells, request)


def _existing(prefix: str, *names: str) -> str | None:
    for location in (f"{prefix}{name}{suffix}" for name in names for suffix in (".gz", "")):
        with suppress(InputError):
            locations.fingerprint(location)
            return location
    return None


def _read_list(location: str, columns: list[str]) -> pd.DataFrame:
    """The first columns of a file without a header."""
    from vastpca.formats.text.lines import open_lines

    with open_lines(location) as lines:
        content = io.BytesIO(b"".join(block.data for block in lines.blocks(1 << 20)))
        verbatim: dict[str, Any] = {"dtype": str, "na_filter": False, "quoting": csv.QUOTE_NONE}
        table = pd.read_csv(content, sep="\t", header=None, **verbatim).iloc[:, : len(columns)]
    return table.set_axis(columns[: table.shape[1]], axis=1)


def _stored(
    name: str,
    format: str,
    source: Source,
    features: pd.DataFrame,
    cells: pd.Index,
    request: Request,
) -> Stored:
    if (request.sample_labels or "barcodes").rpartition("/")[2] != "barcodes":
        raise InputError(f"The cells of {name} have only barcodes. Leave out --sample-labels.")
    check_length(name, len(features), "features", source.shape[0])
    check_length(name, len(cells), "barcodes", source.shape[1])
    wanted = {None: "id", "symbol": "name"}.get(request.feature_labels, request.feature_labels)
    column = id_column(features.columns, wanted or "id", "feature_labels", name)
    kept = _chosen(features, request.dataset, name)
    notes, dataset = [], None
    if len(kept) < len(features):
        dataset = request.dataset or _GENES
        left_out = f"{len(features) - len(kept):,} features other than those of {dataset}"
        notes.append(f"{left_out} were left out. Pass --dataset all to keep them.")
    features = features.iloc[kept].reset_index(drop=True)
    genes = Axis(
        pd.Index(features[column]).rename(None),
        features.drop(columns=column).rename(columns={"name": "symbol"}),
    )
    described = ("columns", "10x stores cells in columns", dataset, tuple(notes))
    source = select(source, kept, None)
    applied = frozenset({"dataset", "sample_labels", "feature_labels"})
    return Stored(name, format, source, genes, Axis(cells), *described, applied=applied)


def _chosen(features: pd.DataFrame, dataset: str | None, name: str) -> np.ndarray:
    """The positions of a feature type or a genome. Antibodies and peaks do not mix with genes."""
    kinds, genomes = features.reindex(columns=["feature_type", "genome"], fill_value="").values.T
    genes = (kinds == _GENES) | (_GENES not in kinds)
    choices = {
        genome: genes & (genomes == genome) for genome in pd.unique(genomes[genes]) if genome
    }
    choices |= {kind: kinds == kind for kind in pd.unique(kinds) if kind}
    choices["all"] = np.ones(len(features), bool)
    if dataset not in (None, "matrix", *choices):
        raise InputError(
            f"{name} has no genome or feature type {dataset!r}. "
            f"Set --dataset to one of: {listing(choices, 20)}."
        )
    return np.flatnonzero(choices.get(dataset, genes))
