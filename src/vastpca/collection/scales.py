"""Checks that logged and raw values are not mixed, from a small sample of each input's values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vastpca.collection.orientation import Member
from vastpca.errors import InputError, listing
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.transforms import LOGS
from vastpca.sources.base import Source
from vastpca.sources.views.selected import select

_WINDOW = (4, 1000)  # samples and features, read at three places along the features
_LARGEST_LOG = 25  # log2 of any intensity or count is less
_MAX_DECODED, _MIN_VALUES = 16_000_000, 100  # bytes and values, for `value_scales`


class _Scale(NamedTuple):
    high: float  # the 99th percentile of the magnitudes that are not zero
    whole: bool

    @property
    def looks_logged(self) -> bool:
        return 0 < self.high <= _LARGEST_LOG and not self.whole

    def looks_raw_beside(self, logged: "_Scale") -> bool:
        return self.high > (2 * logged.high if self.whole else max(100, 10 * logged.high))


class InputScales(NamedTuple):
    member: Member
    stored: _Scale
    logged: _Scale  # after the log that the job will apply, if any


def input_scales(member: Member, source: Source, log: str | None) -> InputScales:
    values = _sampled_values(source)
    return InputScales(member, _scale(values), _scale(apply_log(values, member.given.log or log)))


def _sampled_values(source: Source) -> np.ndarray:
    """A few samples' values from the start, the middle and the end of the features."""
    height, width = map(min, source.shape, _WINDOW)
    starts = np.linspace(0, source.shape[1] - width, 3).astype(int)
    window = select(source, np.arange(height), np.unique(starts[:, None] + np.arange(width)))
    block = window.read(slice(0, height), slice(0, window.shape[1]), Buffers())
    return (block if isinstance(block, np.ndarray) else block.data).astype(np.float64)


def check_scales(inputs: Sequence[InputScales], log: str | None) -> None:
    """Stop if some inputs are logged and others raw, unless their own settings deal with it."""
    logged, raw = _logged_and_raw([(each.member, each.logged) for each in inputs])
    if raw := [(member, scale) for member, scale in raw if not member.given.log]:
        raise _mixed(logged, raw, "A PCA of them would mostly show that.")
    logged, raw = _logged_and_raw([(each.member, each.stored) for each in inputs])
    if log and (logged := [(member, scale) for member, scale in logged if not member.given.log]):
        raise _mixed(logged, raw, f"--log {log} would log the logged ones a second time.")


def value_scales(source: Source, own: str, log: str | None) -> list[Any]:
    """The scale of the first samples before and after the log, as JSON; None where it is unknown.

    `own` is their file's own log setting, which takes the place of the job's `log`.
    """
    height = max(source.chunks[0], _WINDOW[0])
    width = min(source.shape[1], 3 * max(source.chunks[1], _WINDOW[1]))
    costly = height * width * source.bytes_per_cell > _MAX_DECODED
    if costly or (values := _sampled_values(source)).size < _MIN_VALUES:
        return [None, None]
    return [None if own else list(_scale(values)), list(_scale(apply_log(values, own or log)))]


def check_same_scale(name: str, new: list[Any], fitted: list[Any]) -> None:
    """Stop if data looks raw and the fit's looked logged, or the reverse, by `value_scales`."""
    for pair in filter(all, zip(new, fitted, strict=True)):
        now, then = (_Scale(*scale) for scale in pair)
        if any(a.looks_logged and b.looks_raw_beside(a) for a, b in ((now, then), (then, now))):
            raise InputError(
                f"{name} looks {'logged' if now.high < then.high else 'raw'} (to about "
                f"{now.high:,.0f}), and what was fitted was on another scale (to about "
                f"{then.high:,.0f}). Say which log it needs with --log log2, log2p1 or log1p, "
                "or take it as it is with --log none."
            )


_Scales = list[tuple[Member, _Scale]]


def _logged_and_raw(scales: _Scales) -> tuple[_Scales, _Scales]:
    """The inputs that look logged and those that look raw beside them, if there are both."""
    logged = [(member, scale) for member, scale in scales if scale.looks_logged]
    largest = max((scale for _, scale in logged), default=None)
    raw = [
        (member, scale) for member, scale in scales if largest and scale.looks_raw_beside(largest)
    ]
    return (logged, raw) if raw else ([], [])


def _scale(values: np.ndarray) -> _Scale:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes):
        return _Scale(0.0, whole=True)
    place = len(sizes) * 99 // 100
    return _Scale(float(np.partition(sizes, place)[place]), bool((sizes == np.rint(sizes)).all()))


def apply_log(values: np.ndarray, log: str | None) -> np.ndarray:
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
