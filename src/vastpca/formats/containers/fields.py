"""Arrays with named dimensions, in files or in xarray: the sample axis, and the labels of a grid.

The attributes that identify times, latitudes and longitudes are those of the CF conventions.
"""

import hashlib
import math
import pickle
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vastpca.errors import BudgetError
from vastpca.formats.containers.vectors import as_index, text
from vastpca.formats.stored import Axis, role

TIME = re.compile(r"(.*[_. ])?(t|\w*time|timestamp|timestep|date|day|month|year)s?([_. ].*|\d+)?")
LATITUDES, LONGITUDES = ("lat", "latitude"), ("lon", "longitude")
BYTES_PER_CELL = 100  # of a grid: its label and coordinates, and their copies while they are made
# The thousands of files of a daily series have one grid, which is labelled once.
_GRIDS: WeakValueDictionary[bytes, Axis] = WeakValueDictionary()


class Coordinate(NamedTuple):
    name: str
    dimensions: tuple[str, ...]
    values: Any
    attrs: Mapping[str, Any]


def _is_latitude(name: str, attrs: Mapping[str, Any]) -> bool:
    in_degrees = re.fullmatch(r"degrees?_?n(orth)?", str(attrs.get("units")).lower())
    return name.lower() in LATITUDES or attrs.get("standard_name") == "latitude" or bool(in_degrees)


def _is_longitude(name: str, attrs: Mapping[str, Any]) -> bool:
    in_degrees = re.fullmatch(r"degrees?_?e(ast)?", str(attrs.get("units")).lower())
    return (
        name.lower() in LONGITUDES or attrs.get("standard_name") == "longitude" or bool(in_degrees)
    )


def _is_time(attrs: Mapping[str, Any]) -> bool:
    named = attrs.get("axis") == "T" or attrs.get("standard_name") == "time"
    return named or " since " in str(attrs.get("units"))


def _score(name: str, attrs: Mapping[str, Any]) -> float:
    """Like `role`. What a dimension's coordinate says counts for more than its name."""
    if abs(by_name := role(name)) == 2:
        return by_name
    if _is_time(attrs):
        return 1.5
    is_place = str(attrs.get("units")).startswith("degree") or attrs.get("axis") in ("X", "Y")
    if is_place or _is_latitude(name, attrs) or _is_longitude(name, attrs):
        return -1
    return by_name or int(bool(TIME.fullmatch(name.lower())))


def sample_axis(
    dimensions: Sequence[str], shape: Sequence[int], attrs: Sequence[Mapping[str, Any]] = ()
) -> tuple[int | None, str]:
    """The axis of the samples and the evidence, from each dimension's name and `attrs`.

    It is None if a matrix has no such evidence. Of more axes that are alike, the first serves.
    """
    scores = list(map(_score, dimensions, attrs or [{}] * len(shape)))
    if len(scores) == 2 and scores[0] == scores[1]:
        return None, ""
    # A forecast has times of two kinds, and the one of length 1 only says when it was made.
    ranks = [(score > 0, size > 1, score) for score, size in zip(scores, shape, strict=True)]
    axis = ranks.index(max(ranks)) if len(shape) > 2 else scores.index(max(scores))
    evidence = f"the dimensions are {', '.join(name or 'unnamed' for name in dimensions)}"
    return axis, evidence + f"; {dimensions[axis] or 'the first'} has the samples" * (
        len(shape) > 2
    )


def decoded_times(values: Any, attrs: Mapping[str, Any]) -> Any:
    """Dates for numbers such as "days since 2000-01-01", unless their calendar is not ours."""
    if " since " not in str(attrs.get("units")) or getattr(values, "ndim", 0) != 1:
        return values
    import xarray as xr

    known = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
    try:
        with warnings.catch_warnings(action="ignore"):
            dates = xr.decode_cf(xr.Dataset({"dates": ("line", values, known)}))["dates"].to_numpy()
    except (ValueError, TypeError, OverflowError, ImportError):
        return values
    return dates if dates.dtype.kind == "M" else values


def coordinate_labels(values: Any) -> pd.Index:
    """Text that is the same whether a file has the coordinate in float32 or in float64."""
    values = np.asarray(values)
    if values.dtype.kind in "Mm":
        return text(pd.Index(values).astype(str).to_numpy(object))
    if values.dtype.kind != "f" or not np.isfinite(values).all() or not (values % 1).any():
        return text(values)
    # Rounding removes the 1e-17 that a sum of steps leaves in place of 0.
    digits = 12 - math.ceil(math.log10(np.abs(values).max()))
    narrow = (np.round(values.astype(np.float64), digits) + 0.0).astype(np.float32)
    is_enough = len(np.unique(narrow)) == len(np.unique(values))
    return text((narrow if is_enough else values).astype(str))


def _spelled(coordinate: Coordinate) -> pd.Index:
    """The values in a cell's label. Longitudes count east, from 0 to 360, whatever a file has."""
    values = np.ravel(coordinate.values)
    if values.dtype.kind in "if" and _is_longitude(coordinate.name, coordinate.attrs):
        # Through text, so that float32's -0.1 becomes 359.9 as float64's does.
        east = np.where(values < 0, values.astype(str).astype(np.float64) + 360, values)
        values = east if len(np.unique(east)) == len(np.unique(values)) else values
    return coordinate_labels(values).str.removesuffix(".0")


def grid_axis(
    name: str, sizes: Mapping[str, int], coordinates: Sequence[Coordinate], memory: int
) -> Axis:
    """The cells of a grid in C order, with their coordinates, and labels such as `lat=20 lon=120`.

    A label does not depend on the order or direction of the dimensions, so files match by it.
    """
    if (cells := math.prod(sizes.values())) * BYTES_PER_CELL > memory:
        raise BudgetError(
            f"The coordinates of the {cells:,} grid cells of {name} take about "
            f"{cells * BYTES_PER_CELL / 1e6:,.0f} MB, and {memory / 1e6:,.0f} MB are free for "
            "opening it. Raise --memory."
        )
    kinds = [(*c[:3], _score(c.name, c.attrs), _is_latitude(c.name, c.attrs)) for c in coordinates]
    key = hashlib.sha256(pickle.dumps((list(sizes.items()), kinds))).digest()
    return _GRIDS.get(key) or _GRIDS.setdefault(key, _cells(sizes, coordinates))


def _cells(sizes: Mapping[str, int], coordinates: Sequence[Coordinate]) -> Axis:
    shape = tuple(sizes.values())

    def positions(coordinate: Coordinate) -> np.ndarray:
        """Of each cell's value among the coordinate's, flattened."""
        own = np.arange(np.size(coordinate.values)).reshape(np.shape(coordinate.values))
        own = own.transpose(
            [coordinate.dimensions.index(d) for d in sizes if d in coordinate.dimensions]
        )
        spread = [size if d in coordinate.dimensions else 1 for d, size in sizes.items()]
        return np.broadcast_to(own.reshape(spread), shape).ravel()

    def labels(chosen: Sequence[Coordinate]) -> pd.Index:
        parts = []
        for coordinate in sorted(chosen, key=lambda c: c.name):
            values = _spelled(coordinate)
            cells = pa.array(f"{coordinate.name}=" + values, pa.large_string())
            parts.append(cells.take(positions(coordinate)))
        return as_index(pc.binary_join_element_wise(*parts, pa.scalar(" ", pa.large_string())))

    given = {c.name: c for c in coordinates if c.dimensions and set(c.dimensions) <= set(sizes)}
    axes = [given.get(d) or Coordinate(d, (d,), np.arange(size), {}) for d, size in sizes.items()]
    table = {c.name: np.ravel(c.values)[positions(c)] for c in (*axes, *given.values())}
    latitude = next((c for c in given.values() if _is_latitude(c.name, c.attrs)), None)
    if latitude and not table.keys() & LATITUDES:
        table["latitude"] = table[latitude.name]

    # A curvilinear grid has no coordinate for each dimension, but a latitude and longitude a cell.
    curved = [c for c in given.values() if len(c.dimensions) > 1 and _score(c.name, c.attrs) == -1]
    covered = {d for c in curved for d in c.dimensions}
    # A lone level may differ from file to file, and is no part of a cell's place.
    found, varying = None, [c for c in axes if len(c.values) > 1]
    if len(curved) > 1 and not covered <= given.keys():
        found = labels([*curved, *(c for c in varying if c.name not in covered)])
    if given and (found is None or not found.is_unique):
        found = labels(varying or axes)
    return Axis(found, pd.DataFrame(table, copy=False))
