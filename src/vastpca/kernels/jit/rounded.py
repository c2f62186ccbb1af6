"""The scatter matrix of a large dense block, from values rounded to 16-bit integers.

AVX-512 multiplies those at twice the rate of float32, and sums them exactly. Each run of a column
has its own unit, so a value is off by about 1e-4 of the spread around it. These errors average out
over the rows, and they touch only the search: the last pass measures every component anew.

A panel is `LANES` columns of one run, with two rows in each int32.
"""

from typing import Any, NamedTuple

import numpy as np

from vastpca.kernels.buffers import Buffers
from vastpca.kernels.jit.compiler import kernel
from vastpca.kernels.jit.lanes import (
    LANES,
    lane_rows,
    load,
    paired,
    plus_multiple,
    plus_pair_multiple,
    prefetch,
    store,
    zeros,
)

_RUN = 256  # rows
_PAIRS = _RUN // 2
_RUNS_AT_ONCE = 8
# Of a rounded run, as a vector. Its values then fit 16 bits, and its product with another 32.
_LENGTH = 32_700
_ROWS = 8  # of the total, whose sums stay in registers together
_NEIGHBOURS = 4  # panels that meet each other panel in turn, while that is in the cache


class _Panels(NamedTuple):
    """Both are indexed by columns, then run."""

    pairs: np.ndarray
    units: np.ndarray


def add_scatter(values: np.ndarray, total: np.ndarray, buffers: Buffers) -> None:
    """Add `values.T @ values` to the lower triangle of `total`. The values are finite float32s."""
    if not values.flags.forc:
        values = np.ascontiguousarray(values)
    count = -(-len(total) // LANES)
    for top in range(0, len(values), _RUNS_AT_ONCE * _RUN):
        runs = min(_RUNS_AT_ONCE, -(-(len(values) - top) // _RUN))
        pairs = lane_rows(count * runs * _PAIRS, np.dtype(np.int32), buffers)
        units = np.empty((count, runs, LANES), np.float32)
        panels = _Panels(pairs.reshape(count, runs, _PAIRS, LANES), units)
        _round_runs(values, top, panels)
        _add_products(panels, total)


@kernel
def _round_runs(values: Any, first_row: int, panels: _Panels) -> None:
    part, measures = np.empty((_RUN, LANES), np.float32), np.empty((1, LANES), np.float32)
    count, runs, _ = panels.units.shape
    for run in range(runs):
        for index in range(count):
            pairs, units = panels.pairs[index, run], panels.units[index, run]
            copy_part(values, first_row + run * _RUN, index * LANES, part)
            squares = nothing = zeros(part)
            for row in range(_RUN):
                squares = plus_multiple(squares, load(part, row), load(part, row))
            store(measures, 0, squares)
            for lane in range(LANES):
                units[lane] = np.sqrt(measures[0, lane]) / _LENGTH
                measures[0, lane] = 1 / units[lane] if units[lane] else 0
            factors = load(measures, 0)
            for pair in range(_PAIRS):
                low = plus_multiple(nothing, factors, load(part, pair))
                high = plus_multiple(nothing, factors, load(part, pair + _PAIRS))
                store(pairs, pair, paired(low, high))


@kernel
def copy_part(values: Any, top: Any, first: Any, part: Any) -> None:
    """Fill `part` from a corner on, with zeros past the edges.

    It reads in the order in which the values lie. Unsigned offsets let the loops be vectorised.
    """
    height, width = values[top : top + len(part), first : first + LANES].shape
    if height < len(part) or width < LANES:
        part[:] = 0
    top, first, rows, lanes = np.uint64(top), np.uint64(first), np.uint64(height), np.uint64(width)
    if values.strides[1] == values.itemsize:
        for row in range(rows):
            for ahead in (2 * LANES, 2 * LANES + LANES // 2):
                prefetch(values, (top + row, first + ahead))
            for lane in range(lanes):
                part[row, lane] = values[top + row, first + lane]
    else:
        for lane in range(lanes):
            for row in range(0, len(part), 16):
                prefetch(values, (top + row, first + lane + 8))
            for row in range(rows):
                part[row, lane] = values[top + row, first + lane]


@kernel
def _add_products(panels: _Panels, total: Any) -> None:
    tile, count = np.empty((LANES, LANES), np.float32), len(panels.pairs)
    for first in range(0, count, _NEIGHBOURS):
        last = min(first + _NEIGHBOURS, count)
        for right in range(last):
            for left in range(max(first, right), last):
                _multiply(panels, left, right, tile)
                for row in range(min(LANES, len(total) - left * LANES)):
                    target = total[left * LANES + row, right * LANES :]
                    for lane in range(min(LANES, len(target))):
                        target[lane] += tile[row, lane]


@kernel
def _multiply(panels: _Panels, left: int, right: int, tile: Any) -> None:
    """Set `tile` to the product of two groups of columns, over all runs."""
    (pairs, units), plus = panels, plus_pair_multiple
    tile[:] = 0
    for run in range(pairs.shape[1]):
        rows, others = pairs[right, run], pairs[left, run]
        for top in range(0, LANES, _ROWS):
            a = b = c = d = e = f = g = h = zeros(rows)
            for pair in range(_PAIRS):
                row, factors = load(rows, pair), others[pair, top:]
                a, b = plus(a, factors[0], row), plus(b, factors[1], row)
                c, d = plus(c, factors[2], row), plus(d, factors[3], row)
                e, f = plus(e, factors[4], row), plus(f, factors[5], row)
                g, h = plus(g, factors[6], row), plus(h, factors[7], row)
            for at, sums in enumerate((a, b, c, d, e, f, g, h), top):
                scaled = plus_multiple(zeros(tile), units[left, run, at], sums)
                store(tile, at, plus_multiple(load(tile, at), load(units[right], run), scaled))
