"""Sheet columns as directions over the samples: what a regression removes or protects."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from vastpca.analysis.annotations import CATEGORY, NUMBER, kinds_of
from vastpca.analysis.lookup import label_index
from vastpca.errors import BudgetError, InputError, OptionError, listing
from vastpca.runtime.progress import size_text

_NEGLIGIBLE = 1e-8
_COPIES = 6  # of a design, while it is factored and sent to the tasks

Names = str | Iterable[str]


def names_of(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def batch_design(
    sheet: pd.DataFrame, batch: Names, protect: Names, kinds: dict[str, str], room: int
) -> tuple[np.ndarray, np.ndarray]:
    """Centred orthonormal columns for what is protected, and for the batch."""
    protect, batch = _checked(sheet, protect, kinds), _checked(sheet, batch, kinds)
    if (size := sum(_bytes(sheet[name], kinds[name]) for name in protect + batch)) > room:
        raise BudgetError(
            f"A design with the levels of {listing(protect + batch)} takes {size_text(size)}, and "
            f"{size_text(room)} is free. Raise --memory."
        )
    kept, removed = (
        _span(np.hstack([np.empty((len(sheet), 0)), *(_basis(sheet[c], kinds[c]) for c in names)]))
        for names in (protect, batch)
    )
    together = _span(np.hstack([kept, removed])).shape[1]
    if together < kept.shape[1] + removed.shape[1]:
        raise InputError(
            f"{listing(batch)} is fully confounded with {listing(protect)}: some batches share no "
            "protected group with the rest, so no data can tell the two effects apart. Protect "
            "fewer columns, or fit without those batches (--where)."
        )
    return kept, removed


def batch_kinds(
    sheet: pd.DataFrame, batch: Names, categorical: Names, numeric: Names
) -> dict[str, str]:
    """As `associate` has them, but a batch is a category unless it holds fractions."""
    columns = (
        sheet.iloc[:, label_index(sheet.columns, name, "sheet column")] for name in names_of(batch)
    )
    codes = [
        column.name
        for column in columns
        if column.name not in names_of(numeric)
        and not (column.dtype.kind == "f" and (column % 1 > 0).any())
    ]
    return kinds_of(sheet, [*names_of(categorical), *codes], numeric)


def column_bases(
    sheet: pd.DataFrame, kinds: dict[str, str], room: int
) -> Iterator[dict[str, np.ndarray]]:
    """The directions of each usable column, as many columns at a time as there is room for."""
    group: dict[str, np.ndarray] = {}
    for name, kind in kinds.items():
        if kind in (CATEGORY, NUMBER) and (size := _bytes(sheet[name], kind)) <= room:
            if size + _COPIES * sum(basis.nbytes for basis in group.values()) > room:
                yield group
                group = {}
            group[name] = _basis(sheet[name], kind)
    if group:
        yield group


def _checked(sheet: pd.DataFrame, given: Names, kinds: dict[str, str]) -> list[str]:
    names = [sheet.columns[label_index(sheet.columns, n, "sheet column")] for n in names_of(given)]
    for name in names:
        if kinds[name] not in (CATEGORY, NUMBER):
            raise OptionError(f"The sheet column {name} is {kinds[name]}. Name another one.")
        if len(lacking := sheet.index[~_known(sheet[name], kinds[name])]):
            raise InputError(
                f"The sheet has no {name} for {listing(lacking)}. Fill it in, or fit without those "
                "samples (--where)."
            )
    return names


def _known(column: pd.Series, kind: str) -> np.ndarray:
    if kind == NUMBER:
        return np.isfinite(column.to_numpy(np.float64, na_value=np.nan))
    return column.notna().to_numpy()


def _bytes(column: pd.Series, kind: str) -> int:
    return _COPIES * 8 * len(column) * (column.nunique() if kind == CATEGORY else 1)


def _basis(column: pd.Series, kind: str) -> np.ndarray:
    """Orthonormal and centred over the samples that have a value, and zero on the rest."""
    known = _known(column, kind)
    if kind == NUMBER:
        values = column[known].to_numpy(np.float64)[:, None]
    else:
        codes, levels = pd.factorize(column[known])
        values = codes[:, None] == np.arange(1, len(levels))
    basis = np.zeros((len(column), values.shape[1]))
    basis[known] = np.linalg.qr(values - values.mean(axis=0)).Q
    return basis


def _span(columns: np.ndarray) -> np.ndarray:
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, sizes > _NEGLIGIBLE]
