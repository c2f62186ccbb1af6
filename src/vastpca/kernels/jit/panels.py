"""Products of `A = bands + left.T @ right`, a sparse matrix with a rank-2 correction.

They take `LANES` dense columns at a time. A panel is those columns over the rows of one band.
"""

from typing import Any, NamedTuple

import numpy as np

from vastpca.kernels.jit.bands import BAND, Bands
from vastpca.kernels.jit.compiler import kernel
from vastpca.kernels.jit.lanes import LANES, load, plus_multiple, store, zeros

# Counts repeat a few values, whose rounding errors do not cancel, so long sums go in runs.
_RUN = np.uint64(128)
_ONE, _TWO = np.uint64(1), np.uint64(2)


class Workspace(NamedTuple):
    """Arrays of `LANES` columns to work in."""

    panel: np.ndarray  # a row for each row of a band
    operand: np.ndarray  # a row for each column, in the order of `Bands.order`
    back: np.ndarray  # likewise, for `A.T @ panel`


@kernel
def multiply(
    bands: Bands,
    left: Any,
    right: Any,
    operand: Any,
    corrections: Any,
    workspace: Workspace,
    product: Any,
    total: Any,
) -> None:
    """Set `product` to `A @ operand`, and add `A.T @ product` to `total`.

    An `operand` or a `total` without rows skips its half. `corrections` is `right @ operand`.
    """
    panel, part, back = workspace
    for first in range(0, product.shape[1], LANES):
        count = min(LANES, product.shape[1] - first)
        correction = np.zeros((2, LANES), panel.dtype)
        for term in range(2):
            _copy(corrections[term, first:], correction[term], count)
        for slot, column in enumerate(bands.order):
            store(part, slot, zeros(part))
            store(back, slot, zeros(back))
            if len(operand):
                _copy(operand[column, first:], part[slot], count)
        for band, starts in enumerate(bands.starts):
            height = _begin(panel, left, band, correction)
            for slot in range(len(operand)):
                lanes = load(part, slot)
                for at in range(starts[slot], starts[slot + 1]):
                    row = bands.rows[at]
                    store(panel, row, plus_multiple(load(panel, row), bands.values[at], lanes))
            for row in range(height):
                if len(operand):
                    _copy(panel[row], product[band * BAND + row, first:], count)
                else:
                    _copy(product[band * BAND + row, first:], panel[row], count)
            if len(total):
                _add_back(bands, left, right, band, 0, panel, back)
        for slot, column in enumerate(bands.order[: len(total)]):
            target = total[column, first:]
            for lane in range(count):
                target[lane] += back[slot, lane]


@kernel
def _copy(source: Any, target: Any, count: int) -> None:
    for at in range(count):
        target[at] = source[at]


@kernel
def gram(bands: Bands, left: Any, right: Any, panel: Any, products: Any, total: Any) -> None:
    """Add `A.T @ A` to the lower triangle of `total`.

    Each panel meets only the columns from its own on, which are the sparser ones. It is corrected
    before it is multiplied, so no large term has to cancel afterwards. `products` has a row for
    each column and panel.
    """
    order, width = bands.order, len(bands.order)
    correction = np.zeros((2, LANES), panel.dtype)
    for band, starts in enumerate(bands.starts):
        for first in range(0, width, LANES):
            columns, back = order[first : first + LANES], products[first // LANES * width :]
            if band == 0:
                for slot in range(first, width):
                    store(back, slot, zeros(back))
            for lane, column in enumerate(columns):
                correction[0, lane], correction[1, lane] = right[0, column], right[1, column]
            _begin(panel, left, band, correction)
            for lane in range(len(columns)):
                for at in range(starts[first + lane], starts[first + lane + 1]):
                    panel[bands.rows[at], lane] += bands.values[at]
            _add_back(bands, left, right, band, first, panel, back)

    slots = np.empty(width, np.int64)
    for slot, column in enumerate(order):
        slots[column] = slot
    for slot, column in enumerate(order):
        for other in range(column + 1):
            early, late = min(slot, slots[other]), max(slot, slots[other])
            total[column, other] += products[early // LANES * width + late, early % LANES]


@kernel
def _begin(panel: Any, left: Any, band: int, correction: Any) -> int:
    """Set the panel to the band's rows of `left.T @ correction`, and return how many there are."""
    top = band * BAND
    height = min(BAND, left.shape[1] - top)
    first, second = load(correction, 0), load(correction, 1)
    for row in range(height):
        lanes = plus_multiple(zeros(panel), left[0, top + row], first)
        store(panel, row, plus_multiple(lanes, left[1, top + row], second))
    return height


@kernel
def _add_back(
    bands: Bands, left: Any, right: Any, band: int, first_slot: int, panel: Any, back: Any
) -> None:
    """Add `A.T @ panel` over one band, for the columns from a slot on."""
    top, starts, every_row = band * BAND, bands.starts[band], np.empty(BAND, np.uint16)
    for row in range(BAND):
        every_row[row] = row
    height = np.uint64(min(BAND, left.shape[1] - top))
    first = _weighted_sum(every_row, left[0, top:], np.uint64(0), height, panel)
    second = _weighted_sum(every_row, left[1, top:], np.uint64(0), height, panel)
    for slot in range(first_slot, len(bands.order)):
        column = bands.order[slot]
        lanes = _weighted_sum(bands.rows, bands.values, starts[slot], starts[slot + 1], panel)
        lanes = plus_multiple(lanes, right[0, column], first)
        lanes = plus_multiple(lanes, right[1, column], second)
        store(back, slot, plus_multiple(load(back, slot), 1, lanes))


@kernel
def _weighted_sum(rows: Any, weights: Any, start: Any, stop: Any, panel: Any) -> Any:
    """`weights[start:stop] @ panel[rows[start:stop]]`."""
    total, at = zeros(panel), start
    while at < stop:
        end = min(at + _RUN, stop)
        # Two sums, because each addition must wait for the one before it.
        even = odd = zeros(panel)
        while at + _ONE < end:
            even = plus_multiple(even, weights[at], load(panel, rows[at]))
            odd = plus_multiple(odd, weights[at + _ONE], load(panel, rows[at + _ONE]))
            at += _TWO
        if at < end:
            even = plus_multiple(even, weights[at], load(panel, rows[at]))
        total, at = plus_multiple(total, 1, plus_multiple(even, 1, odd)), end
    return total
