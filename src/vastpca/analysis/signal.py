"""How much of what a sheet column explains would be lost with a component?"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from vastpca.analysis.statistics import reciprocal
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
