"""GEO series matrices, GEO DataSets and GCT: lines about the samples, then features in rows."""

import re
from collections import defaultdict
from dataclasses import replace

from vastpca.errors import InputError
from vastpca.formats.stored import Axis, Request, Stored
from vastpca.formats.text.body import read_body
from vastpca.formats.text.cells import distinct_names, typed_frame
from vastpca.formats.text.columns import Columns
from vastpca.formats.text.layout import padded, trimmed
from vastpca.formats.text.lines import Lines

BEGIN, END = "!series_matrix_table_begin", "!series_matrix_table_end"
SOFT_BEGIN, SOFT_END = "!dataset_table_begin", "!dataset_table_end"
NO_ANNOTATION = "-666"  # how the Connectivity Map's tools mark a missing one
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
    annotations = _annotations(attributes, source.shape[1])
    samples = Axis(columns.labels, typed_frame(annotations))
    described = ("columns", "a series matrix has samples in columns")
    stored = Stored(lines.name, "GEO series matrix", source, probes, samples, *described)
    platforms = set(annotations.get("platform", ()))
    platform = platforms.pop() if len(platforms) == 1 else None
    return replace(stored, empty=empty, platform=platform, applied=_own_ids(columns, request))


def _own_ids(columns: Columns, request: Request) -> frozenset[str]:
    """A --feature-labels that names the column of ids is already followed."""
    return frozenset({"feature_labels"} if request.feature_labels == columns.names[0] else ())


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


def open_soft(lines: Lines, request: Request) -> Stored:
    entities: list[dict[str, str]] = [{}]
    while (line := lines.peek()).startswith(("^", "!", "#")) or line.isspace():
        key, _, value = (part.strip() for part in lines.take().partition("="))
        if key.upper() in ("^SERIES", "^PLATFORM", "^SAMPLE"):
            raise InputError(
                f"{lines.name} is the SOFT file of a GEO {key[1:].lower()}, which holds no matrix "
                "of all samples. Use the series matrix file, or a DataSet (GDS) SOFT file."
            )
        if key.startswith("^"):
            entities.append({})
        entities[-1][key.lower()] = value
    names = trimmed(lines.take_cells())
    if not names:
        raise InputError(f"{lines.name} ends before its table: it is truncated. Download it again.")
    # A "full" file has gene annotations after the samples.
    others = [n for n, name in enumerate(names) if n and not re.fullmatch(r"GSM\d+", name)]
    columns = Columns(names, ids=0, annotations=others)
    source, probes, empty = read_body(lines, columns, request, SOFT_END)
    if SOFT_BEGIN in entities[-1]:  # The earliest files have neither mark.
        lines.check_ended(SOFT_END)
    if not source.shape[0]:
        raise InputError(f"{lines.name} has a table with no rows. Download it again.")
    samples = Axis(columns.labels, typed_frame(_subsets(entities, list(columns.labels))))
    described = ("columns", "a GEO DataSet has samples in columns")
    stored = Stored(lines.name, "GEO DataSet SOFT", source, probes, samples, *described)
    platforms = filter(None, (entity.get("!dataset_platform") for entity in entities))
    applied = _own_ids(columns, request)
    return replace(stored, empty=empty, platform=next(platforms, None), applied=applied)


def _subsets(entities: list[dict[str, str]], samples: list[str]) -> dict[str, list[str]]:
    """One column for each type of subset, and the titles from the column descriptions."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for entity in entities:
        for sample in samples:
            if text := entity.get(f"#{sample.lower()}"):
                title = text.removeprefix(f"Value for {sample}:").partition("; src:")[0]
                found["title"][sample].append(title.strip())
        if kind := entity.get("!subset_type"):
            for sample in entity.get("!subset_sample_id", "").split(","):
                found[kind][sample.strip()].append(entity.get("!subset_description", ""))
    return {kind: ["; ".join(of[sample]) for sample in samples] for kind, of in found.items()}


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
    stored = Stored(lines.name, f"GCT {version}", source, features, samples, "columns", evidence)
    return replace(stored, empty=empty, applied=_own_ids(columns, request))


def _check_size(name: str, what: str, declared: int, found: int) -> None:
    if declared != found or not found:
        raise InputError(
            f"{name} declares {declared:,} {what} in its second line, and has {found:,}. If it is "
            "truncated, copy it again; if it was edited, correct that line."
        )
