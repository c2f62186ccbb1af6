"""The data behind the report's interactive score plot, bounded whatever the size of the result."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

from vastpca.report.arguments import chosen_components, columns_of
from vastpca.report.drawing.colors import BLUE, PALETTE, UNKNOWN, Groups, is_quantity, numbers_of
from vastpca.report.drawing.points import subsample
from vastpca.report.figures.diagnostics import limit_ratio
from vastpca.report.wording import component_title, short
from vastpca.store.record import Record

MAX_POINTS = 5000  # As many as a browser draws smoothly without WebGL, which not all have.
_MAX_COMPONENTS, _MAX_COLUMNS, _MAX_LETTERS = 20, 50, 60
_COLUMN_BYTES = 3_000_000


def explorer_data(record: Record, outliers: pd.DataFrame, first: Iterable[str]) -> dict[str, Any]:
    """What `explorer.js` draws. The columns in `first` are the last to be left out."""
    rows = subsample(limit_ratio(outliers), MAX_POINTS)
    chosen = chosen_components(record, None, _MAX_COMPONENTS, _MAX_COMPONENTS)
    scores = columns_of(record, "scores", chosen)[rows]

    columns, bytes_left = [], _COLUMN_BYTES
    for name in list(dict.fromkeys([*first, *record.sheet.columns]))[:_MAX_COLUMNS]:
        column = _column(record.sheet[name], rows)
        if (size := len(as_json(column).encode())) <= bytes_left:
            columns.append(column)
            bytes_left -= size
    return {
        "names": [short(name, _MAX_LETTERS) for name in record.samples[rows]],
        "outliers": np.flatnonzero(outliers.outlier.to_numpy()[rows]).tolist(),
        "components": [
            {"title": component_title(record, index), "scores": _rounded(values)}
            for index, values in zip(chosen, scores.T, strict=True)
        ],
        "columns": columns,
        "plain": BLUE,
        "unknown": UNKNOWN,
        "paletteSize": len(PALETTE),
    }


def as_json(data: Any) -> str:
    """JSON that cannot end the script element around it."""
    return htmlsafe_json_dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _column(column: pd.Series, rows: np.ndarray) -> dict[str, Any]:
    title, shown = short(column.name, _MAX_LETTERS), column.iloc[rows]
    if is_quantity(column):
        return {"title": title, "numbers": _rounded(numbers_of(shown), digits=10)}
    groups = Groups.of(column, 3 * len(PALETTE))
    pooled = np.flatnonzero((groups.codes[rows] >= groups.named) & shown.notna().to_numpy())
    return {
        "title": title,
        "groups": [short(name, _MAX_LETTERS) for name in groups.names],
        "colors": groups.colors,
        "named": groups.named,
        "codes": groups.codes[rows].tolist(),
        # A sample of a small, pooled group still shows its own value on hover.
        "pooled": {int(at): short(shown.iloc[at], _MAX_LETTERS) for at in pooled},
    }


def _rounded(values: np.ndarray, digits: int = 5) -> list[float | None]:
    return [None if np.isnan(x) else float(f"{x:.{digits}g}") for x in values]
