"""`--log`, and each file's own log setting, which wins over it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from vastpca.errors import DomainError, listing
from vastpca.kernels.tiles import first_cell
from vastpca.kernels.transforms import LOGS
from vastpca.options import Options
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import Step
from vastpca.sources.views.transformed import Transform

_NAMES = list(LOGS)


@dataclass(frozen=True)
class Log(Step):
    name, order, sets_scale = "log", 40, True

    log: str | None
    own: list[str]  # the settings that files of the fit had for themselves

    @classmethod
    def fit(cls, stage: Stage, options: Options) -> "Log | None":
        own = sorted({part.log for part in stage.base.parts if part.log})
        return cls(options.log, own) if options.log or own else None

    def apply(self, stage: Stage) -> Stage:
        settings, n = stage.base.logs, len(stage.base.samples)
        codes = np.full(n, _NAMES.index(self.log) if self.log else -1, np.int8)
        if settings is not None:
            codes = np.where(settings == "", codes, pd.Index(_NAMES).get_indexer(settings))
        if not (used := [LOGS[_NAMES[code]] for code in np.unique(codes) if code >= 0]):
            return stage
        keeps_zero = all(log.keeps_zero for log in used)
        stage = replace(stage, base=replace(stage.base, logs=None))
        return stage.then(Transform(_take_logs, (codes,), keeps_zero=keeps_zero))

    def undo(self, values: np.ndarray) -> np.ndarray | None:
        return LOGS[self.log].undo(values) if self.log and not self.own else None

    def describe(self, point: str, dimension: str) -> Iterator[str]:
        if self.own:
            formulas = [LOGS[name].formula if name in LOGS else "none" for name in self.own]
            yield f"Files with a log setting of their own took that one: {listing(formulas)}."
        if self.log:
            which = "other value" if self.own else "value"
            yield f"Each {which} x was replaced by {LOGS[self.log].formula}."


def without_log(stage: Stage) -> Stage:
    return replace(stage, transforms=tuple(t for t in stage.transforms if t.function != _take_logs))


def _take_logs(values: Any, codes: np.ndarray) -> None:
    bounds = [0, *np.flatnonzero(np.diff(codes)) + 1, len(codes)]
    for start, stop in pairwise(bounds):
        if start < stop and codes[start] >= 0:
            _take_log(values, start, stop, _NAMES[codes[start]])


def _take_log(values: Any, start: int, stop: int, name: str) -> None:
    log, dense = LOGS[name], isinstance(values, np.ndarray)
    cells = values[start:stop] if dense else values.data[values.indptr[start] : values.indptr[stop]]
    too_low = np.fmin.reduce(cells, axis=None, initial=np.inf) <= log.low
    too_high = log.high < np.inf and (cells >= log.high).any()
    if (too_low or too_high) and (
        found := first_cell(
            values[start:stop], lambda x: x <= log.low if too_low else x >= log.high
        )
    ):
        row, column, value = found
        raise DomainError(start + row, column, f"is {value:g}, and {_needs(name, value)}")
    log(cells, out=cells)


def _needs(name: str, value: float) -> str:
    if name != "logit":
        remedy = "Use --log log2p1" if value == 0 else "Drop the log if the data is logged already"
        return f"{name} needs values above {LOGS[name].low:g}. {remedy}, or add a --floor."
    remedies = {0: "Add --floor 0.001", 1: "Set it a little below 1, or mark it as missing"}
    remedy = remedies.get(
        int(value) if value in (0, 1) else -1, "Leave it out unless these are beta values"
    )
    return f"logit needs values between 0 and 1. {remedy}."
