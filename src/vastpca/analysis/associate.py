"""Tests of the components against the sample sheet's columns, and of those among themselves."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betainc, chdtrc

from vastpca.analysis.lookup import sheet_of
from vastpca.analysis.variance import n_nonzero, reciprocal
from vastpca.collection.columns import CATEGORY, NUMBER, kinds_of
from vastpca.collection.spelling import case_note
from vastpca.errors import listing
from vastpca.store.record import Record


class _Variable(NamedTuple):
    name: str
    kind: str
    values: np.ndarray  # numbers, or the codes 0, 1, ... of categories
    present: np.ndarray  # Boolean: the samples that have a value


class _Test(NamedTuple):
    """The test of two variables on `n` samples. The defaults stand for an untestable pair."""

    n: int
    r2: float = 0.0
    p: float = 1.0
    r: float = np.nan


def associate(
    record: Record, sheet: Any = None, categorical: Iterable[str] = (), numeric: Iterable[str] = ()
) -> pd.DataFrame:
    """Every component that has variance against every usable sheet column.

    `r2` is eta squared for categories and the squared correlation `r` for numbers; `p` is from
    the F test, and `q` the false discovery rate over the whole table. Each column is tested on
    the `n` samples that have a value.
    """
    variables, notes = _variables(sheet_of(record, sheet), categorical, numeric)
    all_samples = np.ones(record.n_samples, dtype=bool)
    pairs, tests = [], []
    for index in range(n_nonzero(record) if variables else 0):
        scores = record.column("scores", index).astype(np.float64)
        component = _Variable(record.components[index], NUMBER, scores, all_samples)
        pairs += [(component.name, variable.name, variable.kind) for variable in variables]
        tests += [_test(component, variable) for variable in variables]
    table = _table(pairs, ["component", "variable", "treated_as"], tests, notes)
    return table[["component", "variable", "r2", "p", "q", "treated_as", "n", "r"]]


def confounding(
    record: Record, sheet: Any = None, categorical: Iterable[str] = (), numeric: Iterable[str] = ()
) -> pd.DataFrame:
    """Every pair of usable sheet columns, the closest first.

    Between two sets of categories `r2` is Cramér's V squared. `confounded` is "fully" where one
    column determines the other, "partly" where q < 0.05 and r2 >= 0.1, and otherwise "no".
    """
    variables, notes = _variables(sheet_of(record, sheet), categorical, numeric)
    pairs = list(combinations(variables, 2))
    names = [(one.name, other.name, f"{one.kind} x {other.kind}") for one, other in pairs]
    tests = [_test(*pair) for pair in pairs]
    table = _table(names, ["variable", "other", "treated_as"], tests, notes)
    table["confounded"] = np.select(
        [table.r2 > 1 - 1e-9, (table.q < 0.05) & (table.r2 >= 0.1)], ["fully", "partly"], "no"
    )
    table = table[["variable", "other", "r2", "p", "q", "confounded", "treated_as", "n"]]
    return table.sort_values("r2", ascending=False, kind="stable", ignore_index=True)


def false_discovery_rates(p_values: ArrayLike) -> np.ndarray:
    """Benjamini and Hochberg's q-values. Importing `scipy.stats` for them would take a second."""
    p_values = np.asarray(p_values, dtype=np.float64)
    falling, n = np.argsort(-p_values), len(p_values)
    q_values = np.empty(n)
    q_values[falling] = np.minimum.accumulate(p_values[falling] * n / np.arange(n, 0, -1))
    return q_values


def _variables(
    sheet: pd.DataFrame, categorical: Iterable[str], numeric: Iterable[str]
) -> tuple[list[_Variable], list[str]]:
    """The usable columns, and notes that say how each column was treated."""
    variables, names = [], dict[str, list[str]]()
    for name, kind in kinds_of(sheet, categorical, numeric).items():
        names.setdefault(kind, []).append(name)
        if kind == NUMBER:
            numbers = sheet[name].to_numpy(np.float64, na_value=np.nan)
            variables.append(_Variable(name, kind, numbers, np.isfinite(numbers)))
        elif kind == CATEGORY:
            codes = pd.factorize(sheet[name])[0]
            variables.append(_Variable(name, kind, codes, codes >= 0))
    wording = {CATEGORY: "Categories", NUMBER: "Numbers (declare codes with --categorical)"}
    notes = [
        f"{wording.get(kind, f'Left out as {kind}')}: {listing(columns, 20)}."
        for kind, columns in names.items()
    ]
    notes += filter(None, (case_note(sheet[name]) for name in names.get(CATEGORY, ())))
    return variables, [*sheet.attrs.get("notes", ()), *notes]


def _table(
    pairs: list[tuple[str, str, str]], headings: list[str], tests: list[_Test], notes: list[str]
) -> pd.DataFrame:
    measures = pd.DataFrame(tests, columns=_Test._fields, dtype=float).astype({"n": int})
    table = pd.DataFrame(pairs, columns=headings).join(measures)
    table["q"] = false_discovery_rates(table.p)
    table.attrs["notes"] = notes
    return table


def _test(one: _Variable, other: _Variable) -> _Test:
    if one.kind == CATEGORY:
        one, other = other, one
    both = one.present & other.present
    x, y = (one.values, other.values) if both.all() else (one.values[both], other.values[both])
    if len(x) < 3 or x.min() == x.max() or y.min() == y.max():
        return _Test(len(x))
    if one.kind == CATEGORY:
        return _chi_squared(x, y)
    return _anova(x, y) if other.kind == CATEGORY else _pearson(x, y)


def _standardized(numbers: np.ndarray) -> np.ndarray:
    centred = numbers - numbers.mean()
    centred /= np.linalg.norm(centred)
    return centred


def _f_test(r2: float, n: int, df: int) -> _Test:
    r2, residual_df = min(r2, 1.0), n - df - 1
    if residual_df < 1:
        return _Test(n)
    return _Test(n, r2, betainc(residual_df / 2, df / 2, 1 - r2))


def _pearson(x: np.ndarray, y: np.ndarray) -> _Test:
    r = float(np.clip(_standardized(x) @ _standardized(y), -1, 1))
    return _f_test(r**2, len(x), 1)._replace(r=r)


def _anova(numbers: np.ndarray, codes: np.ndarray) -> _Test:
    sizes, sums = np.bincount(codes), np.bincount(codes, _standardized(numbers))
    return _f_test(float(sums**2 @ reciprocal(sizes)), len(codes), int(np.count_nonzero(sizes)) - 1)


def _chi_squared(rows: np.ndarray, columns: np.ndarray) -> _Test:
    row_sizes, column_sizes = np.bincount(rows), np.bincount(columns)
    # Only occupied cells are counted: the whole table could be larger than memory.
    cells = pd.Series(rows * len(column_sizes) + columns).value_counts(sort=False)
    row, column = np.divmod(cells.index.to_numpy(), len(column_sizes))
    phi2 = max(np.sum(cells.to_numpy() ** 2 / (row_sizes[row] * column_sizes[column])) - 1, 0)
    df = np.count_nonzero(row_sizes) - 1, np.count_nonzero(column_sizes) - 1
    p = chdtrc(df[0] * df[1], len(rows) * phi2)
    return _Test(len(rows), min(phi2 / min(df), 1.0), p)
