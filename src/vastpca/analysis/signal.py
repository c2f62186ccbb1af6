"""How much of what a sheet column explains would be lost with a component?"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from vastpca.analysis.variance import reciprocal
from vastpca.collection.columns import CATEGORY, NUMBER
from vastpca.preprocessing.design import COPIES
from vastpca.store.record import Record


def signal_carried(
    record: Record,
    components: Sequence[int],
    groups: Iterable[dict[str, np.ndarray]],
    squares_along: Callable[[np.ndarray], np.ndarray],
) -> pd.DataFrame:
    """Sheet columns x components: the share of the column's sum of squares, over all features.

    `squares_along` measures the whole matrix along directions over the samples.
    """
    scores = np.column_stack([record.column("scores", index) for index in components])
    shares = {}
    for bases in groups:
        squares, start = squares_along(np.hstack(list(bases.values()))), 0
        for name, basis in bases.items():
            whole = squares[start : (start := start + basis.shape[1])].sum()
            shares[name] = np.minimum(((basis.T @ scores) ** 2).sum(axis=0) * reciprocal(whole), 1)
    columns = record.components[list(components)]
    return pd.DataFrame.from_dict(shares, "index", float, columns).rename_axis("variable")


def signal_notes(table: pd.DataFrame) -> list[str]:
    def parts(row: pd.Series) -> str:
        each = ", ".join(f"{name} {share:.1%}" for name, share in row.items())
        return f" ({each})" if len(row) > 1 else ""

    return [
        f"That takes {row.sum():.1%} of the signal of {name}{parts(row)}."
        for name, row in table.iterrows()
    ]


def column_bases(
    sheet: pd.DataFrame, kinds: dict[str, str], free: int
) -> Iterator[dict[str, np.ndarray]]:
    """The directions of each usable column, as many columns at a time as fit in memory."""
    group: dict[str, np.ndarray] = {}
    for name, kind in kinds.items():
        if kind in (CATEGORY, NUMBER) and (size := _bytes(sheet[name], kind)) <= free:
            if size + COPIES * sum(basis.nbytes for basis in group.values()) > free:
                yield group
                group = {}
            group[name] = _basis(sheet[name], kind)
    if group:
        yield group


def _known(column: pd.Series, kind: str) -> np.ndarray:
    if kind == NUMBER:
        return np.isfinite(column.to_numpy(np.float64, na_value=np.nan))
    return column.notna().to_numpy()


def _bytes(column: pd.Series, kind: str) -> int:
    return COPIES * 8 * len(column) * (column.nunique() if kind == CATEGORY else 1)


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
