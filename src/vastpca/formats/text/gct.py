"""GCT 1.2 and 1.3: a version, the sizes, then features in rows."""

from vastpca.errors import InputError
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.formats.text.body import Columns, read_body
from vastpca.formats.text.cells import distinct_names, typed_frame
from vastpca.formats.text.layout import padded, trimmed
from vastpca.formats.text.lines import Lines

NO_ANNOTATION = "-666"  # how the Connectivity Map's tools mark a missing one


def open_gct(lines: Lines, request: Request) -> Stored:
    version = lines.take().strip().removeprefix("#")
    sizes = lines.take().split()
    if len(sizes) not in (2, 4) or not all(size.isdecimal() for size in sizes):
        raise InputError(
            f"{lines.name}, line {lines.number - 1} should give the numbers of rows and columns "
            "(and in GCT 1.3, of their annotations). Correct that line."
        )
    # Version 1.2 always has one column of descriptions.
    defaults = ["1" if version == "1.2" else "0", "0"]
    height, width, n_row_fields, n_column_fields = map(int, [*sizes, *defaults][:4])
    names = trimmed(lines.take_cells())
    _check_size(lines.name, "samples", width, max(len(names) - 1 - n_row_fields, 0))
    columns = Columns(names, ids=0, annotations=list(range(1, min(1 + n_row_fields, len(names)))))
    fields: list[list[str]] = []
    while len(fields) < n_column_fields and lines.peek():
        fields.append(padded(lines.take_cells(), len(names)))
    source, features, empty = read_body(lines, columns, request)
    _check_size(lines.name, "rows", height, source.shape[0])
    annotations = {
        name: ["" if cell == NO_ANNOTATION else cell for cell in cells[1 + n_row_fields :]]
        for name, cells in zip(distinct_names(cells[0] for cells in fields), fields, strict=True)
    }
    samples = Axis(columns.labels, typed_frame(annotations) if annotations else None)
    evidence = "GCT has samples in columns"
    return Stored(
        lines.name, f"GCT {version}", source, features, samples, "columns", evidence, empty=empty
    )


def _check_size(name: str, what: str, declared: int, found: int) -> None:
    if declared != found or not found:
        raise InputError(
            f"{name} declares {declared:,} {what} in its second line, and has {found:,}. If it is "
            "truncated, copy it again; if it was edited, correct that line."
        )
