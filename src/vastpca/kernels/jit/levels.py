"""Dense values as 16-bit levels, and the loops that make, widen and multiply them.

A part is `RUN` samples of `LANES` features. Each feature of a part has its own centre and unit,
and a value is `centre + level * unit`. Parts lie one after another, run by run, as rows of
`LANES` numbers. A loop widens one part at a time to float32, which then stays in the first cache.
"""

from typing import Any, NamedTuple

import numpy as np

from vastpca.kernels.block import LANES, RUN
from vastpca.kernels.jit import lanes
from vastpca.kernels.jit.compiler import kernel
from vastpca.kernels.jit.lanes import filled, load, plus_multiple, prefetch, store, zeros
from vastpca.kernels.jit.rounded import copy_part

_ROWS = 8  # of a product, whose sums stay in registers together
_HIGHEST = 32766


class Parts(NamedTuple):
    levels: np.ndarray  # int16, `RUN` rows a part
    centres: np.ndarray  # a row a part
    units: np.ndarray


class Affine(NamedTuple):
    """Turns a value into `(value + shift + sample_shift) * weight`.

    `fill` stands for `value + shift` where the value is missing.
    `sample_shift` is a vector. The others have a row for each `LANES` features.
    """

    fill: np.ndarray
    shift: np.ndarray
    weight: np.ndarray
    sample_shift: np.ndarray


@kernel
def narrow(
    values: Any, origin: Any, least_unit: float, seeds: Any, part: Any, parts: Parts, totals: Any
) -> None:
    """Round `values - origin` at random into `parts`, and measure them before they are rounded.

    `totals` gains each feature's count of NaN, sum, sum of squares, and sum of extremes.
    """
    found, random = np.empty((5, LANES), np.float32), load(seeds, 0)
    for run in range(-(-len(values) // RUN)):
        height = min(RUN, len(values) - run * RUN)
        for panel in range(len(origin)):
            index = run * len(origin) + panel
            copy_part(values, run * RUN, panel * LANES, part)
            _measure(part, height, load(origin, panel), found)
            for lane in range(LANES):
                low, high = found[3, lane], found[4, lane]
                if low > high:
                    low = high = np.float32(0)
                middle = low / 2 + high / 2
                centre = np.float32(np.rint(middle) if least_unit == 1 else middle)
                unit = np.float32(max(max(high - centre, centre - low) / _HIGHEST, least_unit))
                parts.centres[index, lane], parts.units[index, lane] = centre, unit
                for kind in range(3):
                    totals[kind, panel * LANES + lane] += found[kind, lane]
                totals[3, panel * LANES + lane] += abs(low) + abs(high)
                found[0, lane] = 256 / unit
            centres, factors = load(parts.centres, index), load(found, 0)
            for row in range(RUN):
                fine = plus_multiple(load(part, row), -1, centres)
                fine, random = plus_multiple(zeros(part), factors, fine), lanes.next_random(random)
                store(parts.levels, index * RUN + row, lanes.dithered(fine, random))


@kernel
def _measure(part: Any, height: int, origin: Any, found: Any) -> None:
    """Subtract the origin. Find the count of NaN, sum, sum of squares, least and greatest."""
    nothing = absent = sums = squares = zeros(part)
    one, low, high = filled(1), filled(np.inf), filled(-np.inf)
    for row in range(height):
        values = plus_multiple(load(part, row), -1, origin)
        store(part, row, values)
        low, high = lanes.least(low, values), lanes.greatest(high, values)
        absent = plus_multiple(absent, 1, lanes.if_nan(values, one, nothing))
        values = lanes.if_nan(values, nothing, values)
        sums, squares = plus_multiple(sums, 1, values), plus_multiple(squares, values, values)
    for kind, amounts in enumerate((absent, sums, squares, low, high)):
        store(found, kind, amounts)


@kernel
def _widen(
    parts: Parts, affine: Affine, run: int, panel: int, out: Any, at: int, step: int
) -> None:
    """Put one standardised part into the rows `at`, `at + step`, ... of `out`."""
    index, nothing = run * len(affine.weight) + panel, zeros(out)
    weight, shift = load(affine.weight, panel), load(affine.shift, panel)
    scale = plus_multiple(nothing, weight, load(parts.units, index))
    offset = plus_multiple(nothing, weight, plus_multiple(shift, 1, load(parts.centres, index)))
    fill = plus_multiple(nothing, weight, load(affine.fill, panel))
    for row in range(RUN):
        levels = load(parts.levels, index * RUN + row)
        values = lanes.if_missing(levels, fill, plus_multiple(offset, scale, levels))
        sample_shift = affine.sample_shift[np.uint64(run * RUN + row)]
        store(out, at + row * step, plus_multiple(values, sample_shift, weight))


@kernel
def widen(parts: Parts, affine: Affine, first_run: int, first_panel: int, out: Any) -> None:
    """Fill a C-ordered matrix of whole parts, from this corner on."""
    panels, rows = out.shape[1] // LANES, out.reshape(-1, LANES)
    for run in range(len(out) // RUN):
        for panel in range(panels):
            at = run * RUN * panels + panel
            _widen(parts, affine, first_run + run, first_panel + panel, rows, at, panels)


@kernel
def add_sample_squares(parts: Parts, affine: Affine, part: Any, totals: Any) -> None:
    """`totals` has a row of lanes for each sample, which the caller adds up."""
    for run in range(len(totals) // RUN):
        for panel in range(len(affine.weight)):
            _widen(parts, affine, run, panel, part, 0, 1)
            for row in range(RUN):
                values, at = load(part, row), run * RUN + row
                store(totals, at, plus_multiple(load(totals, at), values, values))


@kernel
def multiply(
    parts: Parts, affine: Affine, transposed: bool, part: Any, operand: Any, out: Any
) -> None:
    """Add `T @ operand`, or `T.T @ operand`, to `out`, with T the samples x features.

    Both have the shape (groups of columns, padded rows, `LANES`). It takes the 32 wide registers
    of AVX-512 to be quicker than BLAS, which would first copy T into a layout of its own.
    """
    panels, turned = len(affine.weight), part.T
    lines, sums = operand.reshape(-1, LANES), out.reshape(-1, LANES)
    for run in range(len(affine.sample_shift) // RUN):
        for panel in range(panels):
            _widen(parts, affine, run, panel, part, 0, 1)
            ahead = (run * panels + panel + 1) * RUN
            for group in range(len(operand)):
                first, top = group * operand.shape[1], group * out.shape[1]
                if transposed:
                    first, top = first + run * RUN, top + panel * LANES
                    _add_product(turned, lines, first, sums, top, parts.levels, ahead)
                else:
                    first, top = first + panel * LANES, top + run * RUN
                    _add_product(part, lines, first, sums, top, parts.levels, ahead)


@kernel
def _add_product(
    part: Any, operand: Any, first: int, out: Any, top: int, levels: Any, ahead: int
) -> None:
    """`out[top:] += part @ operand[first:]`, while the next part's levels are fetched."""
    plus, count = plus_multiple, 0
    for eighth in range(len(part) // _ROWS):
        i = eighth * _ROWS
        a = b = c = d = e = f = g = h = zeros(operand)
        for at in range(part.shape[1]):
            row = load(operand, first + at)
            prefetch(levels, (ahead + (count >> 2), 0))
            count += 1
            a, b = plus(a, part[i, at], row), plus(b, part[i + 1, at], row)
            c, d = plus(c, part[i + 2, at], row), plus(d, part[i + 3, at], row)
            e, f = plus(e, part[i + 4, at], row), plus(f, part[i + 5, at], row)
            g, h = plus(g, part[i + 6, at], row), plus(h, part[i + 7, at], row)
        for offset, sums in enumerate((a, b, c, d, e, f, g, h), top + i):
            store(out, offset, plus(load(out, offset), 1, sums))
