"""Sheet columns as the columns of a regression, for the fitted samples and for new ones."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np
import pandas as pd

from vastpca.collection.columns import CATEGORY, NUMBER, holds_codes, kind_of, label_index
from vastpca.collection.spelling import folded
from vastpca.errors import BudgetError, InputError, OptionError, listing
from vastpca.runtime.progress import size_text

NEGLIGIBLE = 1e-8  # A smaller singular value of a design is rounding.
COPIES = 6  # of a design, while it is factored and sent to the tasks
_MAX_LONE_BATCHES = 5

Names = str | Iterable[str]


class Term(TypedDict):
    """One sheet column: an indicator a level, or its numbers, less `centre` and over `scale`."""

    column: str
    levels: list[str] | None
    centre: list[float]
    scale: float


def names_of(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def fit_terms(
    sheet: pd.DataFrame, batch: Names, protect: Names, categorical: Names, numeric: Names, free: int
) -> tuple[list[Term], list[Term]]:
    """The terms of the batch and of what is protected, if the data can tell them apart."""
    categories, numbers = (
        [_column(sheet, n).name for n in names_of(given)] for given in (categorical, numeric)
    )

    def term(name: str, is_batch: bool) -> Term:
        column = _column(sheet, name)
        is_category, is_number = column.name in categories, column.name in numbers
        is_category = is_category or (is_batch and not is_number and _holds_batches(column))
        if (kind := kind_of(column, is_category, is_number)) not in (CATEGORY, NUMBER):
            raise OptionError(f"The sheet column {column.name} is {kind}. Name another one.")
        values = _values(column, kind == NUMBER)
        if kind == NUMBER:
            centre, scale = [float(values.mean())], float(values.std())
            return Term(column=str(column.name), levels=None, centre=centre, scale=scale)
        codes, levels = pd.factorize(values)
        centre = (np.bincount(codes) / len(codes)).tolist()
        return Term(column=str(column.name), levels=list(levels), centre=centre, scale=1.0)

    removed = [term(name, True) for name in names_of(batch)]
    kept = [term(name, False) for name in names_of(protect)]
    if (size := COPIES * 8 * len(sheet) * width(kept + removed)) > free:
        raise BudgetError(
            f"A design with the levels of {names(kept + removed)} takes {size_text(size)}, and "
            f"{size_text(free)} is free. Raise --memory."
        )
    ranks = [_rank(encode(terms, sheet)) for terms in (kept, removed, kept + removed)]
    if ranks[2] < ranks[0] + ranks[1]:
        raise InputError(
            f"{names(removed)} is fully confounded with {names(kept)}: some batches share no "
            "protected group with the rest, so no data can tell the two effects apart. Protect "
            "fewer columns, or fit without those batches (--where)."
        )
    return removed, kept


def encode(terms: Sequence[Term], sheet: pd.DataFrame) -> np.ndarray:
    """Samples x the terms' columns. A level that a term does not have gives zeros."""
    parts = [np.empty((len(sheet), 0))]
    for term in terms:
        if term["levels"] is None:
            values = _values(_column(sheet, term["column"]), True)[:, None]
            parts.append((values - term["centre"]) / term["scale"])
        else:
            codes = level_codes(term, sheet)[:, None]
            parts.append(
                ((codes == np.arange(len(term["centre"]))) - np.array(term["centre"]))
                * (codes >= 0)
            )
    return np.hstack(parts)


def level_codes(term: Term, sheet: pd.DataFrame) -> np.ndarray:
    """Each sample's position among a term's levels; -1 for a new level."""
    codes, found = pd.factorize(level_names(term, sheet))
    return np.array([_level(name, term) for name in found], np.intp)[codes]


def _level(name: str, term: Term) -> int:
    """A name may be typed in another case. Files are named by as much of the path as differs."""
    levels = term["levels"] or []
    if name in levels:
        return levels.index(name)
    alike = [at for at, level in enumerate(levels) if folded(level) == folded(name)]
    if term["column"] == "file":
        alike = [at for at, level in enumerate(levels) if f"/{name}".endswith(f"/{level}")]
    return alike[0] if len(alike) == 1 else -1


def level_names(term: Term, sheet: pd.DataFrame) -> np.ndarray:
    return _values(_column(sheet, term["column"]), False)


def has_column(sheet: pd.DataFrame, term: Term) -> bool:
    return folded(term["column"]) in map(folded, sheet.columns)


def width(terms: Sequence[Term]) -> int:
    return sum(len(term["centre"]) for term in terms)


def names(terms: Sequence[Term], with_kinds: bool = False) -> str:
    kinds = (f" ({NUMBER if term['levels'] is None else CATEGORY})" * with_kinds for term in terms)
    return listing(term["column"] + kind for term, kind in zip(terms, kinds, strict=True))


def _column(sheet: pd.DataFrame, name: str) -> pd.Series:
    alike = [column for column in sheet.columns if folded(column) == folded(name)]
    name = alike[0] if alike and name not in sheet else name
    return sheet.iloc[:, label_index(sheet.columns, name, "sheet column")]


def _values(column: pd.Series, as_numbers: bool) -> np.ndarray:
    """Numbers, or levels as text in which batch 2 and batch 2.0 are the same."""
    if as_numbers:
        values = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        known = np.isfinite(values)
    else:
        codes, levels = pd.factorize(column)
        texts = [str(level).removesuffix(".0" * isinstance(level, float)) for level in levels]
        values, known = np.array([*texts, ""], object)[codes], codes >= 0
    if not known.all():
        raise InputError(
            f"The sheet has no {column.name} for {listing(column.index[~known])}. Fill it in, or "
            "leave out those samples (--where)."
        )
    return values


def _holds_batches(column: pd.Series) -> bool:
    """A batch is a category, unless it holds fractions. Counts could be either."""
    if column.dtype.kind not in "iuf":
        return True
    values = column.dropna().astype(np.float64)
    if (values % 1 > 0).any():
        return False
    sizes = values.value_counts()
    if (sizes == 1).sum() > min(_MAX_LONE_BATCHES, len(sizes) / 2) and not holds_codes(values):
        raise InputError(
            f"{column.name} has {len(sizes):,} different whole numbers, {(sizes == 1).sum():,} of "
            f"them in one sample only. Add --numeric {column.name} to regress out its trend, or "
            f"--categorical {column.name} if each number is a batch."
        )
    return True


def _rank(design: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(design, rtol=NEGLIGIBLE)) if design.size else 0
