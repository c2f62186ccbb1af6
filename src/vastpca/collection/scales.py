"""The two looks at values that opening a collection needs: their scale, and their spread."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vastpca.collection.orientation import Member
from vastpca.errors import InputError, listing
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.moments import Moments
from vastpca.kernels.transforms import LOGS
from vastpca.sources.base import Source
from vastpca.sources.pieces import cut, piece_shape
from vastpca.sources.views.selected import select

_GLANCE = (4, 1000)  # samples, and features in each of three places
_LARGEST_LOG = 25  # log2 of any intensity or count is less
_MOST_DECODED, _LEAST_VALUES = 16_000_000, 100  # for one glance at a whole dataset
_BLOCK_CELLS = 500_000


class _Scale(NamedTuple):
    high: float  # the 99th percentile of the magnitudes that are not zero
    whole: bool

    @property
    def looks_logged(self) -> bool:
        return 0 < self.high <= _LARGEST_LOG and not self.whole

    def dwarfs(self, logged: "_Scale") -> bool:
        """Whether these are plainly raw values, beside ones that look logged."""
        return self.high > (2 * logged.high if self.whole else max(100, 10 * logged.high))


class Glance(NamedTuple):
    member: Member
    stored: _Scale
    logged: _Scale  # after the log that the job will apply, if any


def glance(member: Member, source: Source, log: str | None) -> Glance:
    values = _few_values(source)
    return Glance(member, _scale(values), _scale(_logged(values, member.given.log or log)))


def _few_values(source: Source) -> np.ndarray:
    """A few samples' values from the start, the middle and the end of the features."""
    height, width = map(min, source.shape, _GLANCE)
    starts = np.linspace(0, source.shape[1] - width, 3).astype(int)
    window = select(source, np.arange(height), np.unique(starts[:, None] + np.arange(width)))
    block = window.read(slice(0, height), slice(0, window.shape[1]), Buffers())
    return (block if isinstance(block, np.ndarray) else block.data).astype(np.float64)


def check_scales(glances: Sequence[Glance], log: str | None) -> None:
    """Stop if some inputs are logged and others raw, unless their own settings deal with it."""
    logged, raw = _divided([(each.member, each.logged) for each in glances])
    if raw := [(member, scale) for member, scale in raw if not member.given.log]:
        raise _mixed(logged, raw, "A PCA of them would mostly show that.")
    logged, raw = _divided([(each.member, each.stored) for each in glances])
    if log and (logged := [(member, scale) for member, scale in logged if not member.given.log]):
        raise _mixed(logged, raw, f"--log {log} would log the logged ones a second time.")


def value_scales(source: Source, own: str, log: str | None) -> list[Any]:
    """The scale of the first samples as stored, and once logged, in JSON. None where it is unknown.

    `own` is their file's own log setting, if it has one.
    """
    height = max(source.chunks[0], _GLANCE[0])
    width = min(source.shape[1], 3 * max(source.chunks[1], _GLANCE[1]))
    costly = height * width * source.bytes_per_cell > _MOST_DECODED
    if costly or (values := _few_values(source)).size < _LEAST_VALUES:
        return [None, None]
    return [None if own else list(_scale(values)), list(_scale(_logged(values, own or log)))]


def check_same_scale(name: str, new: list[Any], fitted: list[Any]) -> None:
    """Stop if data looks raw and the fit's looked logged, or the reverse, by `value_scales`."""
    for pair in filter(all, zip(new, fitted, strict=True)):
        now, then = (_Scale(*scale) for scale in pair)
        if any(a.looks_logged and b.dwarfs(a) for a, b in ((now, then), (then, now))):
            raise InputError(
                f"{name} looks {'logged' if now.high < then.high else 'raw'} (to about "
                f"{now.high:,.0f}), and what was fitted was on another scale (to about "
                f"{then.high:,.0f}). Say which log it needs with --log log2, log2p1 or log1p, "
                "or take it as it is with --log none."
            )


_Scales = list[tuple[Member, _Scale]]


def _divided(scales: _Scales) -> tuple[_Scales, _Scales]:
    """The inputs that look logged and those that dwarf them all, if there are both."""
    logged = [(member, scale) for member, scale in scales if scale.looks_logged]
    largest = max((scale for _, scale in logged), default=None)
    raw = [(member, scale) for member, scale in scales if largest and scale.dwarfs(largest)]
    return (logged, raw) if raw else ([], [])


def _scale(values: np.ndarray) -> _Scale:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes):
        return _Scale(0.0, whole=True)
    place = len(sizes) * 99 // 100
    return _Scale(float(np.partition(sizes, place)[place]), bool((sizes == np.rint(sizes)).all()))


def _logged(values: np.ndarray, log: str | None) -> np.ndarray:
    # Values outside a log's domain are reported by the first pass, with their sample and feature.
    with np.errstate(all="ignore"):
        return LOGS[log](values) if log in LOGS else values


def _mixed(logged: _Scales, raw: _Scales, harm: str) -> InputError:
    def described(scales: _Scales) -> str:
        return listing((f"{member.name} (to about {scale.high:,.0f})" for member, scale in scales))

    return InputError(
        f"The inputs are on different scales. These look raw: {described(raw)}. These look "
        f"logged: {described(logged)}. {harm} Give each file its own setting in the log column "
        "of a --manifest: log2, log2p1 or log1p for raw values, none to take a file as it is."
    )


def feature_squares(members: Sequence[Member], features: np.ndarray, log: str | None) -> np.ndarray:
    """Some features' sums of squared deviations over all these members' samples, once logged."""
    total = _moments(np.empty((0, len(features))))
    buffers = Buffers()
    for member in members:
        source = select(member.source, None, features)
        height, width = source.shape
        tall, wide = piece_shape(source, height, width, int(_BLOCK_CELLS * source.bytes_per_cell))
        wide = min(wide, max(1, 8 * _BLOCK_CELLS // min(tall, height)))
        for rows in cut(slice(0, height), tall):
            blocks = (source.read(rows, columns, buffers) for columns in cut(slice(0, width), wide))
            dense = (b if isinstance(b, np.ndarray) else b.toarray() for b in blocks)
            own_log = member.given.log or log
            parts = [_moments(_logged(block.astype(np.float64), own_log)) for block in dense]
            total = total.pooled(Moments.joined(parts))
    return total.squares


def _moments(values: np.ndarray) -> Moments:
    present = np.isfinite(values)
    observed = present.sum(axis=0)
    mean = values.sum(axis=0, where=present) / np.maximum(observed, 1)
    squares = np.square(values - mean).sum(axis=0, where=present)
    return Moments(observed, mean, squares, squares > 0)
