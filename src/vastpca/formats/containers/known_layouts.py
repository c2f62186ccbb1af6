"""Where GCTX, loom and ARCHS4 files keep their matrix, ids and annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vastpca.formats.containers.nodes import Node
from vastpca.formats.text.gct import NO_ANNOTATION


class Side(NamedTuple):
    """The vectors that describe one axis."""

    ids: Node | None = None
    columns: Sequence[Node] = ()


@dataclass(frozen=True)
class Layout:
    format: str
    matrix: Node
    orientation: str | None = None  # where the samples lie, if known
    evidence: str = ""
    samples: Side = Side()
    features: Side = Side()
    by_axis: tuple[Side, Side] = (Side(), Side())  # of rows and columns, whatever they stand for
    no_value: str | None = None  # what marks a missing annotation


def gctx(root: Node, dataset: str | None) -> Layout | None:
    matrix = _matrix(root, dataset, "0/DATA/0/matrix")
    if matrix is None or "0/META" not in root:
        return None
    # COL and ROW refer to the GCT table, of which the stored matrix is the transpose.
    samples, features = _side(root.get("0/META/COL"), "id"), _side(root.get("0/META/ROW"), "id")
    evidence = "GCTX stores samples in rows"
    return Layout("GCTX", matrix, "rows", evidence, samples, features, no_value=NO_ANNOTATION)


def loom(root: Node, dataset: str | None) -> Layout | None:
    if "col_attrs" not in root or "row_attrs" not in root:
        return None
    layer = dataset and f"layers/{dataset.strip('/').removeprefix('layers/')}"
    matrix = _matrix(root, dataset, "matrix") or (root.get(layer) if layer else None)
    if matrix is None:
        return None
    samples = _side(root["col_attrs"], "CellID", "obs_names", "cell_names", "colnames")
    features = _side(root["row_attrs"], "Gene", "var_names", "gene_names", "Accession", "rownames")
    return Layout("loom", matrix, "columns", "loom stores cells in columns", samples, features)


def archs4(root: Node, dataset: str | None) -> Layout | None:
    if (matrix := _matrix(root, dataset, "data/expression")) is None:
        return None
    if "meta/samples/geo_accession" in root:
        samples, orientation = _side(root["meta/samples"], "geo_accession"), "columns"
        table = root.get("meta/genes") or root.get("meta/transcripts")
        features = _side(table, "symbol", "gene_symbol", "genes", "transcripts", "ensembl_id")
    elif "meta/Sample_geo_accession" in root:  # before release 9
        columns = [node for node in root["meta"].children() if node.name.startswith("Sample_")]
        samples, orientation = Side(root["meta/Sample_geo_accession"], columns), "rows"
        features = Side(root.get("meta/genes") or root.get("meta/transcripts"))
    else:
        return None
    # Subsets are saved either way round, so the release decides only for a square matrix.
    square = matrix.shape[0] == matrix.shape[1]
    evidence = f"this release of ARCHS4 stores samples in {orientation}"
    return Layout("ARCHS4", matrix, orientation if square else None, evidence, samples, features)


def _matrix(root: Node, dataset: str | None, path: str) -> Node | None:
    """The layout's own matrix, unless the user asked for another."""
    node = root.get(path) if dataset is None or dataset.strip("/") == path else None
    return node if node is not None and len(node.shape) == 2 else None


def _side(table: Node | None, *id_names: str) -> Side:
    if table is None or table.is_array:
        return Side(table)
    columns = {node.name: node for node in table.children()}
    ids = next((columns[name] for name in id_names if name in columns), None)
    return Side(ids, list(columns.values()))
