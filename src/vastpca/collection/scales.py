"""Checks that logged and raw values are not mixed, from a small sample of each input's values."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from vastpca.collection.dataset import Dataset
from vastpca.collection.orientation import Member
from vastpca.errors import InputError, listing
from vastpca.kernels.buffers import Buffers
from vastpca.kernels.transforms import LOGS
from vastpca.options import Options
from vastpca.sources.base import Source
from vastpca.sources.pieces import cut, piece_shape
from vastpca.sources.views.averaged import Averaged
from vastpca.sources.views.selected import Selected
from vastpca.sources.views.stacked import Stacked

_WINDOW = (4, 1000)  # samples and features, read at the start, the middle and the end of both
_LARGEST_LOG = 25  # log2 of any intensity or count is less
_MIN_VALUES = 100
_CHEAP_BYTES = 16_000_000  # to decode for one window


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
    n_values: int
    like_log2: bool  # Once logged, they lie where log2 intensities do: from about 4 to 15.


def input_scales(member: Member, source: Source, log: str | None) -> InputScales:
    values = _sampled_values(source)
    logged = apply_log(values, member.given.log or log)
    scale = _scale(logged)
    like_log2 = scale.looks_logged and scale.high >= 10 and np.mean(logged > scale.high / 4) > 0.9
    return InputScales(member, _scale(values), scale, len(values), bool(like_log2))


def _sampled_values(source: Source) -> np.ndarray:
    """Values other than zero, from three windows or as much more as it takes to find some."""
    # Choosing and averaging features keeps the scale, and may scatter a window over many chunks.
    while isinstance(source, Selected | Averaged) and _is_costly(source):
        source = source.parent
    n, p = source.shape
    height, width = map(min, source.shape, _WINDOW)
    shares = (0,) if _is_costly(source) else (0, 0.5, 1)
    corners = dict.fromkeys((int(at * (n - height)), int(at * (p - width))) for at in shares)
    windows = [(slice(i, i + height), slice(j, j + width)) for i, j in corners]
    buffers = Buffers()

    def read(rows: slice, columns: slice) -> np.ndarray:
        block = source.read(rows, columns, buffers)
        values = block if isinstance(block, np.ndarray) else block.data
        return values[np.isfinite(values) & (values != 0)][:100_000].astype(np.float64)

    values = np.concatenate([read(*window) for window in windows])
    if len(values) >= _MIN_VALUES:
        return values
    values, (tall, wide) = values[:0], piece_shape(source, n, p, _CHEAP_BYTES // 16)
    for piece in product(cut(slice(0, n), tall), cut(slice(0, p), wide)):
        if len(values := np.append(values, read(*piece))) >= _MIN_VALUES:
            break
    return values


def _is_costly(source: Source) -> bool:
    height, width = map(min, source.shape, map(max, source.chunks, _WINDOW))
    return not source.in_memory and height * width * source.bytes_per_cell > _CHEAP_BYTES


def check_scales(inputs: Sequence[InputScales], options: Options) -> None:
    """Stop if the inputs are on different scales, unless their own settings deal with it."""
    log = options.log
    logged, raw = _logged_and_raw([(each.member, each.logged) for each in inputs])
    if raw := [(member, scale) for member, scale in raw if not member.given.log]:
        raise _mixed(logged, raw, "A PCA of them would mostly show that.")
    logged, raw = _logged_and_raw([(each.member, each.stored) for each in inputs])
    if log and (logged := [(member, scale) for member, scale in logged if not member.given.log]):
        raise _mixed(logged, raw, f"--log {log} would log the logged ones a second time.")
    if options.normalize != "quantile" and options.batch_method == "regress":
        _check_log_bases([each for each in inputs if each.n_values >= _MIN_VALUES])


def _check_log_bases(inputs: Sequence[InputScales]) -> None:
    """Stop if log2 intensities meet log10 ones, which are 3.3 times smaller, or log ratios."""
    large = [(each.member, each.logged) for each in inputs if each.like_log2]
    limit = min((scale.high for _, scale in large), default=0) / 2.8
    small = [
        (each.member, each.logged)
        for each in inputs
        if each.logged.looks_logged and each.logged.high < limit and each.member.given.log != "none"
    ]
    if small:
        raise InputError(
            f"The inputs are on different scales. These look like log2 intensities: "
            f"{_described(large)}. These look like log10 values, log ratios or z-scores: "
            f"{_described(small)}. Bring intensities to one scale with --normalize quantile. To "
            "take a file as it is, give it the log setting none in a --manifest."
        )


def refuse_second_log(dataset: Dataset, log: str | None) -> None:
    """Stop if `log` would be applied to an input that says it is logged."""
    if log in LOGS and dataset.logged:
        others = len(dataset.logged) < len(dataset.parts)
        remedy = (
            "List the inputs in a --manifest, with the log setting none for these."
            if others
            else "Leave out --log or, to project, give --log none."
        )
        raise InputError(
            f"These inputs say that they are logged already, and {log} would log them again: "
            f"{listing(dataset.logged)}. {remedy}"
        )


def value_scales(source: Source, own: str, log: str | None) -> list[Any]:
    """The scale of the values before and after the log, as JSON; None if there are too few.

    `own` is the first file's own log setting, which takes the place of the job's `log`.
    """
    # Later files may have logs of their own, and `check_scales` has compared them with the first.
    files = source.parts if isinstance(source, Stacked) and source.axis == 0 else [source]
    samples = (_sampled_values(file) for file in files if file.shape[0])
    values = next(samples)
    while len(values) < _MIN_VALUES and (more := next(samples, None)) is not None:
        values = np.append(values, more)
    if len(values) < _MIN_VALUES:
        return [None, None]
    return [None if own else list(_scale(values)), list(_scale(apply_log(values, own or log)))]


def check_same_scale(name: str, new: list[Any], fitted: list[Any]) -> None:
    """Stop if data looks raw and the fit's looked logged, or the reverse, by `value_scales`."""
    for pair in filter(all, zip(new, fitted, strict=True)):
        now, then = (_Scale(*scale) for scale in pair)
        if then.looks_logged and now.looks_raw_beside(then):
            remedy = "Say which log it needs with --log log2, log2p1 or log1p"
        elif now.looks_logged and then.looks_raw_beside(now):
            remedy = "If it has had the fit's log already, give --log none"
            if fitted[0] == fitted[1]:
                remedy = (
                    "The fit took no log, so give the values from before theirs, or fit with --log"
                )
        else:
            continue
        raise InputError(
            f"{name} looks {'logged' if now.high < then.high else 'raw'} (to about "
            f"{now.high:,.0f}), and what was fitted was on another scale (to about "
            f"{then.high:,.0f}). {remedy}. If the scales are really the same, --log none says so."
        )


_Scales = list[tuple[Member, _Scale]]


def _logged_and_raw(scales: _Scales) -> tuple[_Scales, _Scales]:
    """The inputs that look logged and those that look raw beside them, if there are both."""
    logged = [(member, scale) for member, scale in scales if scale.looks_logged]
    largest = max((scale for _, scale in logged), default=None)
    # Beside a file that says it is logged, even small counts are raw.
    is_sure = any(member.stored.logged for member, _ in logged)
    raw = [
        (member, scale)
        for member, scale in scales
        if largest and (scale.looks_raw_beside(largest) or (is_sure and scale.whole and scale.high))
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


def _described(scales: _Scales) -> str:
    return listing(f"{member.name} (to about {scale.high:,.0f})" for member, scale in scales)


def _mixed(logged: _Scales, raw: _Scales, harm: str) -> InputError:
    return InputError(
        f"The inputs are on different scales. These look raw: {_described(raw)}. These look "
        f"logged: {_described(logged)}. {harm} List the files in a --manifest instead, with the "
        "columns path and log: log2, log2p1 or log1p for raw values, and none for logged ones."
    )
