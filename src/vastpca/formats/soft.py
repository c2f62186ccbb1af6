"""GEO DataSet SOFT files: named subsets of the samples, then probes in rows."""

import re
from collections import defaultdict

from vastpca.errors import InputError
from vastpca.formats.model import Axis, Stored
from vastpca.formats.request import Request
from vastpca.formats.tables.body import read_body
from vastpca.formats.tables.cells import typed_frame
from vastpca.formats.tables.layout import trimmed
from vastpca.formats.tables.lines import Lines
from vastpca.formats.tables.parser import Columns

BEGIN, END = "!dataset_table_begin", "!dataset_table_end"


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
    source, probes, empty = read_body(lines, columns, request, END)
    if BEGIN in entities[-1]:  # The earliest files have neither mark.
        lines.check_ended(END)
    if not source.shape[0]:
        raise InputError(f"{lines.name} has a table with no rows. Download it again.")
    samples = Axis(columns.labels, typed_frame(_annotations(entities, list(columns.labels))))
    evidence = "a GEO DataSet has samples in columns"
    return Stored(
        lines.name, "GEO DataSet SOFT", source, probes, samples, "columns", evidence, empty=empty
    )


def _annotations(entities: list[dict[str, str]], samples: list[str]) -> dict[str, list[str]]:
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
