"""The data behind the interactive score plot, cut to fit the page whatever the result's size."""

import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vastpca.analysis.lookup import feature_names, is_projection, is_transposed
from vastpca.analysis.variance import eigenvalues
from vastpca.collection.columns import CATEGORY, NUMBER, kind_of
from vastpca.preprocessing import Preprocessing
from vastpca.report.arguments import chosen_components
from vastpca.report.drawing.colors import Groups, as_text, is_quantity, numbers_of
from vastpca.report.drawing.palettes import BLUE, PER_MARKER, UNKNOWN, Palette
from vastpca.report.drawing.points import subsample
from vastpca.report.figures.diagnostics import limit_ratio, worst_outliers
from vastpca.report.figures.loadings import strongest
from vastpca.report.html.commands import Commands
from vastpca.report.html.packing import Packed, pack_numbers, pack_rounded, pack_texts, packed_size
from vastpca.report.wording import component_title, dimension_noun, point_noun, short
from vastpca.runtime.machine import return_freed_memory
from vastpca.store.record import Record

MAX_POINTS = 200_000  # Of more, half as many are dots, and the rest a density.
MAX_COMPONENTS = 200
TOP_FEATURES = 15
_MAX_PROJECTED, _MAX_COLUMNS, _MAX_LOADINGS, _MAX_FLOAT64 = 5000, 100, 1_100_000, 20_000
_COLUMN_BYTES = 3_000_000
_REST_NAME_BYTES, _REST_SCORE_BYTES, _REST_BITS = 10_000_000, 4_000_000, 9
_REST_EXTRA_BYTES = 5_000_000  # Or the names of a million would crowd out the later components.
_BITS = (32, 16, 14, 12, 11, 10, 9, 8, 7)  # that a score may take
_LEADING, _LEADING_BITS = 10, 12


@dataclass(frozen=True)
class Explorer:
    """What the scripts draw, and sentences on what the page had no room for."""

    data: dict[str, Any]
    caveats: list[str]


def explorer(
    record: Record, commands: Commands, outliers: pd.DataFrame, followed: pd.DataFrame, budget: int
) -> Explorer:
    """Fill `budget` bytes. `followed` holds the associations that are worth showing.

    `record` has all annotations, and that of `commands` only those that the fit knew.
    """
    rows, noun = _drawn_rows(outliers), point_noun(record)
    parts = [(record, rows)]
    if overlay := commands.overlay:
        count = min(overlay.n_samples, _MAX_PROJECTED)
        parts.append((overlay, np.linspace(0, overlay.n_samples - 1, count).astype(int)))
    chosen = chosen_components(record, None, MAX_COMPONENTS, MAX_COMPONENTS)
    features, components = _features(parts, chosen, commands.label_by)
    for component in components:
        own = followed[followed.component == component["name"]][:8]
        component["follows"] = [
            {"name": str(row.variable), "r2": row.r2} for row in own.itertuples()
        ]

    sheet = pd.concat([each.sheet.iloc[some] for each, some in parts], ignore_index=True)
    sheet = sheet.astype(dict.fromkeys(record.sheet.select_dtypes("category"), "category"))
    columns = _columns(sheet, list(followed.variable), commands)
    worst = worst_outliers(outliers)
    data: dict[str, Any] = {
        "page": secrets.token_hex(4),
        "noun": noun,
        "names": pack_texts([name for each, some in parts for name in each.samples[some]]),
        "fitted": len(rows),
        "outliers": pack_numbers(np.searchsorted(rows, worst[np.isin(worst, rows)]), "i4"),
        "components": components,
        "columns": columns,
        "features": features,
        "firstColor": "column:0" if len(followed) and columns else "",
        "colors": {
            "plain": BLUE,
            "unknown": UNKNOWN,
            "scale": Palette().colors(64, margin=0),
            "perMarker": PER_MARKER,
        },
        "where": _where(commands.record, complete=len(rows) == record.n_samples),
        "command": commands.has_files
        and {"start": commands.plot_start("scores", overlay=overlay), "stem": commands.stem},
    }
    caveats = []
    if len(rows) < record.n_samples:
        budget += _REST_EXTRA_BYTES
        caveats.append(_add_rest(data, record, rows, bool(np.isin(worst, rows).all())))
    if overlay and overlay.n_samples > _MAX_PROJECTED:
        caveats.append(
            f"It shows {_MAX_PROJECTED:,} of the {overlay.n_samples:,} projected {noun}s."
        )
    if len(columns) < sheet.shape[1]:
        caveats.append(f"It has room for {len(columns)} of the {sheet.shape[1]} sheet columns.")
    caveats += _add_scores(components, parts, budget - packed_size(data))
    return Explorer(data, caveats)


Parts = list[tuple[Record, np.ndarray]]
"""The fit and any projection onto it, each with the rows that are drawn."""


def _drawn_rows(outliers: pd.DataFrame) -> np.ndarray:
    if len(outliers) <= MAX_POINTS:
        return np.arange(len(outliers))
    extreme = min(int(outliers.outlier.sum()), MAX_POINTS // 2)
    return subsample(limit_ratio(outliers), MAX_POINTS // 2 + extreme, extreme)


def _add_scores(components: list[dict[str, Any]], parts: Parts, budget: int) -> list[str]:
    """Give each component its scores, rounded as the budget demands, until it is spent."""
    choices, k = list(_BITS), len(components)
    for index, component in enumerate(components):
        scores = np.concatenate([each.column("scores", index)[rows] for each, rows in parts])
        # The leading components are looked at most, and may take more than an even share.
        share = budget / (k - index) * (1.5 if index < _LEADING < k / 2 else 1)
        least = _LEADING_BITS if index < _LEADING else _BITS[-1]
        packed = pack_rounded(scores, choices[0])
        while packed_size(packed) > share and choices[0] > least:
            del choices[0]
            packed = pack_rounded(scores, choices[0])
        budget -= packed_size(packed)
        if budget < 0 and index >= 2:
            break
        component["scores"] = packed
    caveats, held = [], sum("scores" in component for component in components)
    if held < k:
        caveats.append(f"It has room for the scores of the first {held} components.")
    if choices[0] < _LEADING_BITS and held > _LEADING:
        caveats.append(
            f"Scores past PC{_LEADING} are rounded, to at least {2 ** choices[0]} levels."
        )
    return caveats


def _add_rest(data: dict[str, Any], record: Record, rows: np.ndarray, has_outliers: bool) -> str:
    """Add the names and first scores of the samples that are not dots, as far as they fit."""
    return_freed_memory()
    rest = np.ones(record.n_samples, bool)
    rest[rows] = False
    count = int(rest.sum())
    dense = data["components"][: int(6 * _REST_SCORE_BYTES / (count * (_REST_BITS - 1)))]
    dense = dense if len(dense) >= 2 else []
    for index, component in enumerate(dense):
        component["rest"] = pack_rounded(record.column("scores", index)[rest], _REST_BITS)
    return_freed_memory()
    data["restNames"] = pack_texts(record.samples[rest], _REST_NAME_BYTES) if dense else None
    data["unnamed"] = 0 if data["restNames"] else count
    which = "every outlier" if has_outliers else "the furthest outliers"
    return (
        f"Of the {record.n_samples:,} {point_noun(record)}s, {len(rows):,} are dots: {which}, and "
        "others at random."
        + (f" On the first {len(dense)} components, the rest are a grey density." if dense else "")
    )


def _features(
    parts: Parts, chosen: list[int], label_by: str | None
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The features that the components explain best, and each component with their loadings."""
    record = parts[0][0]
    variances, variance = eigenvalues(record), record.arrays["feature_variance"][:]
    ends = [strongest(record, index, TOP_FEATURES) for index in chosen]
    explained = sum(record.column("loadings", index) ** 2 * variances[index] for index in chosen)
    best = np.argsort(-np.asarray(explained), kind="stable")[: _MAX_LOADINGS // len(chosen)]
    held = np.unique(np.concatenate([best, *(end for both in ends for end in both)]))
    bits = 32 if len(held) * len(chosen) < _MAX_LOADINGS / 4 else 12
    components = [
        {
            "name": record.components[index],
            "title": component_title(record, index),
            "eigenvalue": variances[index],
            "loadings": pack_rounded(record.column("loadings", index)[held], bits),
            "ends": [np.searchsorted(held, end).tolist() for end in both],
        }
        for index, both in zip(chosen, ends, strict=True)
    ]
    # Restoring scores of 0 on loadings of 1 lays bare the scales and the offsets.
    restored = [
        Preprocessing.of(each).restore(np.zeros((each.n_samples, 1)), np.ones((len(held), 1)), held)
        for each, _ in parts
    ]
    offsets = np.concatenate(
        [some.left[rows] @ some.right[0] for some, (_, rows) in zip(restored, parts, strict=True)]
    )
    features = {
        "noun": dimension_noun(record),
        "total": record.n_features,
        "names": pack_texts(feature_names(record, label_by)[held]),
        "ids": pack_texts(record.features[held]),
        "scale": pack_numbers(restored[0].right[:, 0], "f4"),
        "offset": pack_numbers(restored[0].offset, "f4"),
        "variance": pack_numbers(variance[held], "f4"),
        "sampleOffset": pack_numbers(offsets, "f4") if offsets.any() else None,
    }
    return features, components


def _columns(sheet: pd.DataFrame, first: list[str], commands: Commands) -> list[dict[str, Any]]:
    """As many as fit. Those in `first` are the last to be left out."""
    columns, budget, stored = [], _COLUMN_BYTES, commands.record.sheet
    for name in list(dict.fromkeys([*first, *sheet.columns]))[:_MAX_COLUMNS]:
        column = sheet[name]
        packed = _numbers(column) if is_quantity(column) else _groups(column)
        packed |= {"name": str(name), "informative": kind_of(column) in (CATEGORY, NUMBER)}
        # A condition can only name what the fit will see: a given sheet may have changed it.
        if name in stored and not commands.sheets and "`" not in name:
            kind = pd.api.types.infer_dtype(np.asarray(stored[name].dropna().unique()))
            if kind in ("string", "integer", "floating"):
                packed["where"] = {"name": f"`{name}`", "isText": kind == "string"}
        if (size := packed_size(packed)) <= budget:
            columns.append(packed)
            budget -= size
    return columns


def _numbers(column: pd.Series) -> Packed:
    values = numbers_of(column)
    is_whole = not np.nansum(values % 1)  # They may be ids, which float32 would change.
    is_short = column.dtype == np.float32 or (len(values) > _MAX_FLOAT64 and not is_whole)
    dtype, digits = ("f4", 6) if is_short else ("f8", 15)
    return {"numbers": pack_numbers(values, dtype), "digits": digits}


def _groups(column: pd.Series) -> Packed:
    """Each sample's code in `values`, or -1. The first `named` values have groups of their own."""
    groups = Groups.of(column)
    codes = np.where(column.isna(), -1, groups.codes).astype(np.int32)
    pooled = codes == groups.named
    more_codes, more_values = pd.factorize(column[pooled])
    codes[pooled] += more_codes.astype(np.int32)
    return {
        "groups": [
            {"name": short(name, 60), "color": color}
            for name, color in zip(groups.names, groups.colors, strict=True)
        ],
        "named": groups.named,
        "values": pack_texts([*groups.values, *map(as_text, more_values)]),
        "codes": pack_numbers(codes, "i4"),
    }


def _where(record: Record, complete: bool) -> dict[str, Any]:
    """What `commands.js` needs to write a condition that the fit understands."""
    transposed, name = is_transposed(record), point_noun(record)
    options: Any = record.attrs["options"]
    # A sheet's own column of that name hides the ids from a condition.
    is_hidden = name in record.sheet and not np.array_equal(record.sheet[name], record.samples)
    return {
        "flag": "--where-features" if transposed else "--where",
        "sheetFlag": "--feature-sheet" if transposed else "--sheet",
        "id": None if is_hidden else name,
        "isText": record.samples.dtype.kind not in "iu",
        "before": options.get("where_features" if transposed else "where"),
        "complete": complete,
        "isFit": not is_projection(record),
    }
