"""What the text of a cell means."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)

MISSING_TEXT = frozenset({"", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan"})
# "null" can be a genotype and "None" a treatment, so these count only among numbers.
MISSING = MISSING_TEXT | {"na", "n/a", "NAN", "null", "NULL", "Null", "None"}
TRUE, FALSE = frozenset({"TRUE", "True", "true"}), frozenset({"FALSE", "False", "false"})

FEATURE_ID = re.compile(
    r"(gene|probe|probeset|feature|transcript|protein|cpg|mirna|otu|ensembl|ensemblgene|entrez"
    r"|entrezgene)s?(id|name)?s?|idref|ilmnid|targetid|(gene|hugo|hgnc)?symbols?"
    r"|(reporter|compositeelement|compositesequence)(ref|identifier)"
)
SAMPLE_ID = re.compile(r"(sample|cell|subject|patient|barcode)s?(id|name|barcode)?s?|geoaccession")
_ANY_ID = re.compile(r"ids?|identifier|names?|rownames?|index|unnamed0")

_NUMBER = r"[+-]?(?:(?:[0-9]+{0}?[0-9]*|{0}[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"
NUMBER = {mark: re.compile(_NUMBER.format(re.escape(mark)), re.IGNORECASE) for mark in ".,"}
_DECIMALS = re.compile(r"(?:-?[0-9]++[.,]?+[0-9]*+(?:\t|$))*+")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
# Codes rather than amounts: a leading zero, or more digits than a float keeps.
CODE = re.compile(r"0[0-9]+|[0-9]{16,}")
# A number in any notation, such as 1,234.5, (3) or <0.1. It may not parse, but it is not a word.
_NUMERAL = re.compile(
    r"[-+\u2212(<>$€£ ]*(?:\d+(?:[.,'\s]\d{3})*(?:[.,]\d*)?|[.,]\d+|inf|infinity)"
    r"(?:e[+-]?\d+)?[-%) €]*",
    re.IGNORECASE,
)


def is_numeral(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMERAL.fullmatch(cell))


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_numeral(cell)


def is_text(column: Iterable[str]) -> bool:
    """Whether a column holds words, rather than numbers with a few stray words.

    Distinct cells are counted, so that even a frequent "ND" leaves a column numeric. Whole
    numbers weigh least, because they turn up among ids and names.
    """
    distinct = set(column) - MISSING
    if _DECIMALS.fullmatch("\t".join(distinct)):  # A short cut for very wide tables.
        return False
    numerals = list(filter(is_numeral, distinct))
    return len(distinct) - len(numerals) > sum(1 if cell.isdecimal() else 3 for cell in numerals)


def stray_words(column: Iterable[str]) -> list[str]:
    """The cells that keep a column of amounts from being read as numbers."""
    distinct = [cell for cell in dict.fromkeys(column) if cell not in MISSING]
    mark = decimal_mark(distinct, "\t")
    strays = [cell for cell in distinct if not NUMBER[mark].fullmatch(cell)]
    return [] if is_text(distinct) else strays


def plain(name: str) -> str:
    """A column name without case or punctuation, so that Gene.ID and gene_id are one."""
    return re.sub(r"[\W_]+", "", name.lower())


def names_ids(name: str) -> bool:
    """Whether a column of this name holds ids."""
    key = plain(name)
    return any(kind.fullmatch(key) for kind in (FEATURE_ID, SAMPLE_ID, _ANY_ID))


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """A comma if the cells show that it is the decimal mark, else a point.

    1,234 is ambiguous, and is no evidence. A semicolon as delimiter is: spreadsheets use it in
    the locales that have a decimal comma.
    """
    marked = [cell for cell in cells if "," in cell or "." in cell]
    if delimiter != ";" and "," not in "".join(marked):
        return "."
    numerals = list(filter(is_numeral, set(marked)))
    commas = [cell for cell in numerals if NUMBER[","].fullmatch(cell)]
    points = sum("," not in cell for cell in numerals)
    shown = delimiter == ";" or not all(map(_GROUPED.fullmatch, commas))
    return "," if shown and len(commas) >= points else "."


def texts(cells: Sequence[str] | pa.ChunkedArray) -> Any:
    """A pandas array of text that stays in Arrow's memory."""
    return pd.array(cells, dtype=TEXT)


def typed(cells: Sequence[str], delimiter: str = "\t") -> Any:
    """`typed_arrow` for Python strings."""
    return typed_arrow(pa.chunked_array([list(cells)], pa.large_string()), delimiter)


def typed_arrow(cells: pa.ChunkedArray, delimiter: str = "\t") -> Any:
    """A column as integers or floats if every cell that is not missing is one, else as text."""
    present = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
    first = present.drop_null()[:100].to_pylist()
    if first and not any(map(is_word, first)):
        marked = present.filter(pc.match_substring_regex(present, "[.,]"))
        mark = decimal_mark(marked[:1000].to_pylist(), delimiter)
        if _all_match(present, NUMBER[mark].pattern) and not _matches(present, CODE.pattern):
            numbers = pc.replace_substring(present, ",", ".").cast(pa.float64()).to_numpy()
            whole = _all_match(present, "[+-]?[0-9]+") and not present.null_count
            return numbers.astype(np.int64) if whole and abs(numbers).max() < 2**53 else numbers
    return texts(pc.if_else(pc.is_in(cells, pa.array(MISSING_TEXT)), None, cells))


def _matches(cells: pa.ChunkedArray, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(cells, f"(?i)^(?:{pattern})$"), min_count=0).as_py()


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return _matches(cells, pattern) == len(cells) - cells.null_count


def undefused(cells: Any) -> Any:
    """Arrow text without the apostrophe that vastpca writes before a label such as =A1."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, r"(?s)^'('*\s*[=+\-@].)", r"\1")


def undefused_names(names: list[str]) -> list[str]:
    return undefused(pa.array(names, pa.large_string())).to_pylist()


def typed_frame(columns: Mapping[str, Sequence[str]], delimiter: str = "\t") -> pd.DataFrame:
    return pd.DataFrame({name: typed(cells, delimiter) for name, cells in columns.items()})


def distinct_names(names: Iterable[str]) -> list[str]:
    """Names for the columns of a frame: none is blank and none repeats."""
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = name or f"column_{position}"
        while name in found:
            name = f"{name}_{position}"
        found[name] = None
    return list(found)
