"""The h5Seurat files of SeuratDisk."""

from vastpca.errors import InputError, listing
from vastpca.formats.containers.anndata import table_vectors
from vastpca.formats.containers.nodes import Node
from vastpca.formats.containers.vectors import check_length
from vastpca.formats.stored import Request, Stored, check_matrix
from vastpca.sources import locations

SLOTS = ("data", "counts", "scale.data")


def is_seurat(root: Node) -> bool:
    return "active.assay" in root.attrs and "assays" in root


def open_seurat(root: Node, request: Request) -> Stored:
    """`data` of the active assay, unless `--dataset` names a slot, an assay, or `ASSAY/SLOT`."""
    matrices = {
        f"{assay.name}/{slot}": matrix
        for assay in root["assays"].children()
        for slot in SLOTS
        if (matrix := assay.get(slot) or assay.get(f"layers/{slot}")) and len(matrix.shape) == 2
    }
    active = root.attrs["active.assay"]
    active = active[0] if isinstance(active, list) else active
    wanted = (request.dataset or active).strip("/").removeprefix("assays/")
    names = (wanted, f"{active}/{wanted}", f"{wanted}/data", f"{wanted}/counts")
    if (dataset := next((name for name in names if name in matrices), None)) is None:
        raise InputError(
            f"The Seurat object in {root} has no matrix {wanted!r}. "
            f"Set --dataset to one of: {listing(matrices, 20)}."
        )
    matrix, (assay, slot) = matrices[dataset], dataset.split("/")
    check_matrix(str(matrix), matrix.shape, matrix.dtype)
    source, group = matrix.source(request), root[f"assays/{assay}"]

    def columns(table: Node | None) -> list[Node]:
        return [c for c in table.children() if c.name != "_index"] if table else []

    scaled = slot == "scale.data" and "scaled.features" in group
    cells, cell_notes = table_vectors(
        root["cell.names"], columns(root.get("meta.data")), "sample_labels", request
    )
    genes, gene_notes = table_vectors(
        group["scaled.features" if scaled else "features"],
        [] if scaled else columns(group.get("meta.features")),
        "feature_labels",
        request,
    )
    for axis, what, size in zip((cells, genes), ("cells", "features"), source.shape, strict=True):
        check_length(str(root), 0 if axis.labels is None else len(axis.labels), what, size)
    command = root.get(f"commands/NormalizeData.{assay}")
    method = command and command.get("normalization.method")
    is_logged = slot != "counts" and command and not (method and b"RC" in method.values())
    return Stored(
        name=locations.redacted(root.location),
        format="h5Seurat",
        source=source,
        rows=cells,
        columns=genes,
        samples="rows",
        evidence="h5Seurat stores cells in rows",
        dataset=dataset,
        notes=(*cell_notes, *gene_notes),
        logged="Seurat's NormalizeData" if is_logged else None,
    )
