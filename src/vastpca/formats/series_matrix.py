"""GEO series matrix files: lines of sample attributes, then probes in rows."""

from collections import defaultdict

from vastpca.errors import InputError
from vastpca.formats.model import Axis, Stored
from vastpca.formats.request import Request
from vastpca.formats.tables.body import read_body
from vastpca.formats.tables.cells import typed_frame
from vastpca.formats.tables.layout import padded, trimmed
from vastpca.formats.tables.lines import Lines
from vastpca.formats.tables.parser import Columns

BEGIN, END = "!series_matrix_table_begin", "!series_matrix_table_end"
ATTRIBUTES = {
    "title": "title",
    "source_name": "source",
    "organism": "organism",
    "molecule": "molecule",
    "description": "description",
    "platform_id": "platform",
    "submission_date": "submission_date",
}


def open_series_matrix(lines: Lines, request: Request) -> Stored:
    attributes = []
    while (line := lines.peek()) and not line.startswith(BEGIN):
        if line.lstrip('"').startswith("!Sample_"):
            attributes.append(lines.take_cells())
        else:
            lines.take()
    lines.take()
    columns = Columns(trimmed(lines.take_cells()), ids=0, annotations=[])
    if not columns.names:
        raise InputError(
            f"{lines.name} ends before its table ({BEGIN}): it is truncated. Download it again."
        )
    source, probes, empty = read_body(lines, columns, request, END)
    lines.check_ended(END)
    if not source.shape[0]:
        raise InputError(
            f"{lines.name} names {source.shape[1]:,} samples, but its table has no rows. GEO keeps "
            "the values of sequencing series in supplementary files: use the series' count matrix."
        )
    samples = Axis(columns.labels, typed_frame(_annotations(attributes, source.shape[1])))
    evidence = "a series matrix has samples in columns"
    return Stored(
        lines.name, "GEO series matrix", source, probes, samples, "columns", evidence, empty=empty
    )


def _annotations(attributes: list[list[str]], n_samples: int) -> dict[str, list[str]]:
    """Characteristics are filed by each cell's own key, because one line may mix several."""
    found: dict[str, list[str]] = defaultdict(lambda: [""] * n_samples)
    for label, *cells in attributes:
        attribute, _, channel = label.removeprefix("!Sample_").partition("_ch")
        suffix = "" if channel in ("", "1") else f"_ch{channel}"
        if attribute not in ATTRIBUTES and attribute != "characteristics":
            continue
        for sample, cell in enumerate(padded(cells, n_samples)):
            key, value = (ATTRIBUTES[attribute], cell) if attribute in ATTRIBUTES else _keyed(cell)
            if value:
                column = found[key + suffix]
                column[sample] = f"{column[sample]}; {value}" if column[sample] else value
    return found


def _keyed(characteristic: str) -> tuple[str, str]:
    key, colon, value = (part.strip() for part in characteristic.partition(":"))
    if not (colon and key):
        return "characteristics", characteristic
    return f"characteristics_{key}" if key in ATTRIBUTES.values() else key, value
