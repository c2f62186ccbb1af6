"""`Preprocessing`: the fitted steps, in order."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from vastpca.collection.dataset import Dataset
from vastpca.errors import InputError, listing
from vastpca.options import Options
from vastpca.preprocessing import steps as step_modules
from vastpca.preprocessing import storage
from vastpca.preprocessing.passes import Passes
from vastpca.preprocessing.stage import Stage
from vastpca.preprocessing.step import FILLING, Described, Step
from vastpca.preprocessing.steps.selection import Selection
from vastpca.preprocessing.steps.standardize import Standardize
from vastpca.preprocessing.steps.transpose import Transpose
from vastpca.sources.views.low_rank import LowRank
from vastpca.store.record import Record

S = TypeVar("S", bound=Step)


@cache
def step_types() -> dict[str, type[Step]]:
    """Every kind of step by its name, in the order in which they run."""
    names = [module.name for module in pkgutil.iter_modules(step_modules.__path__)]
    modules = [import_module(f"{step_modules.__name__}.{name}") for name in names]
    members = [Described, *(member for module in modules for member in vars(module).values())]
    kinds: list[Any] = [
        m for m in members if isinstance(m, type) and issubclass(m, Step) and "name" in vars(m)
    ]
    return {kind.name: kind for kind in sorted(kinds, key=lambda kind: kind.order)}


@dataclass(frozen=True)
class Preprocessing:
    """All that lies between the opened data and the matrix that a solver saw."""

    features: pd.Index
    """As the fit opened them."""
    kept: np.ndarray
    """The positions of those that are left after all steps."""
    steps: tuple[Step, ...] = ()
    samples: pd.Index | None = None
    """On a transposed fit, its samples: the dimensions, by which new points are matched."""
    n_samples: int = 0
    """How many the inputs had. Samples without ids are matched by that."""
    value_scales: Any = None
    """A sketch of the values before and after the log, to tell data on another scale."""
    earlier: "Preprocessing | None" = None
    """If the input was written by `convert` or `correct`, what they did to the original files."""

    @classmethod
    def fit(
        cls, stage: Stage, options: Options, first: Step | None = None
    ) -> tuple["Preprocessing", Stage]:
        """Fit and apply each step up to the filling of missing values, after a given `first`."""
        opened, steps = stage.base, [first] if first else []
        stage = first.apply(stage) if first else stage
        for kind in step_types().values():
            if step := kind.fit(stage, options):
                steps.append(step)
                stage = step.apply(stage)
        n_samples = sum(part.n_samples for part in opened.parts)
        return cls(opened.features, stage.columns, tuple(steps), n_samples=n_samples), stage

    @staticmethod
    def preview(stage: Stage, options: Options) -> tuple[Stage, int]:
        """See `Step.preview`."""
        total = 0
        for kind in step_types().values():
            stage, passes = kind.preview(stage, options)
            total += passes
        return stage, total

    @classmethod
    def of(cls, record: Record) -> "Preprocessing":
        """That of a result, or of a matrix that vastpca wrote."""
        found = None
        for head, entries in storage.read(record):
            steps = tuple(step_types()[name](**fields) for name, fields in entries)
            found = cls(**head, steps=steps, earlier=found)
        assert found, "every store has at least one sequence"
        return found

    def stored(self, in_root: bool = False) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """The `preprocessing` attribute of a store, and its arrays."""
        return storage.write([vars(each) for each in self.chain], in_root)

    @property
    def chain(self) -> list["Preprocessing"]:
        """The earlier sequences, and then this one."""
        return [*(self.earlier.chain if self.earlier else ()), self]

    @property
    def transposed(self) -> bool:
        return self.find(Transpose) is not None

    @property
    def changes_values(self) -> bool:
        steps = (step for each in self.chain for step in each.steps)
        return any(not isinstance(s, Selection | Described) or s.corrects for s in steps)

    @property
    def standardize(self) -> Standardize:
        step = self.find(Standardize)
        assert step, "only a result's preprocessing is asked for this"
        return step

    def find(self, kind: type[S]) -> S | None:
        return next((step for step in self.steps if isinstance(step, kind)), None)

    def then(self, *steps: Step) -> "Preprocessing":
        return replace(self, steps=(*self.steps, *steps))

    def only(self, test: Callable[[Step], object]) -> "Preprocessing":
        return replace(self, steps=tuple(filter(test, self.steps)))

    def without(self, test: Callable[[Step], object]) -> "Preprocessing":
        """Less the steps that pass the test, here and in the earlier sequences."""
        earlier = self.earlier and self.earlier.without(test)
        return replace(self.only(lambda step: not test(step)), earlier=earlier)

    def replacing(self, old: "Preprocessing", new: "Preprocessing") -> "Preprocessing":
        """With another sequence in place of one of the chain."""
        if self is old:
            return new
        return replace(self, earlier=self.earlier and self.earlier.replacing(old, new))

    def with_step(self, step: Step) -> "Preprocessing":
        """With this step in its place in the order, and no other of its kind."""
        others = [other for other in self.steps if other.name != step.name]
        at = next((i for i, other in enumerate(others) if other.order > step.order), len(others))
        return replace(self, steps=(*others[:at], step, *others[at:]))

    def before_filling(self) -> "Preprocessing":
        """The steps whose values stand alone: normalised, logged and corrected."""
        return self.only(lambda step: step.order < FILLING)

    def narrowed(self, stage: Stage) -> "Preprocessing":
        """For the dimensions of a fit's last stage, which lacks those that had no values."""
        if stage.transposed and stage.rows is not None:
            steps = tuple(step.for_rows(stage.rows) for step in self.steps)
            return replace(self, steps=steps, samples=stage.base.samples)
        if len(stage.columns) == len(self.kept):
            return self
        dropped = Selection.of(stage, np.arange(len(stage.columns)), "")
        return replace(self, kept=stage.columns).then(dropped)

    def match(self, dataset: Dataset, passes: Passes, as_fitted: bool = False) -> Stage:
        """Data before the first step, with its dimensions found among the fit's.

        `as_fitted` puts the features in the fit's order, and takes the fit's points on a
        transposed fit. Otherwise they keep the order that reads quickest.
        """
        p, rows = len(self.features), None
        if self.samples is not None:
            found, notes = positions(dataset.samples, self.samples, self.n_samples)
            rows = np.flatnonzero(found >= 0)
            dataset = _with_notes(dataset.take(found[rows]), notes)
            if not as_fitted:
                known = dataset.features.equals(self.features)
                columns = np.arange(p) if known else np.full(len(dataset.features), -1)
                return Stage(dataset, passes, columns, p, rows, self.kept, False)
        if self._is_bare_selection(dataset.features):
            return Stage(dataset, passes, self.kept, p, rows, self.kept, as_fitted)
        found, notes = positions(dataset.features, self.features, p)
        columns = np.flatnonzero(found >= 0)
        columns = columns if as_fitted else columns[np.argsort(found[columns])]
        dataset = _with_notes(dataset.take(features=found[columns]), notes)
        return Stage(dataset, passes, columns, p, rows, self.kept, as_fitted)

    def apply(self, dataset: Dataset, passes: Passes, as_fitted: bool = False) -> Stage:
        """Every step but the last, which products apply themselves: see `scores_of`."""
        if self.earlier and self.earlier.changes_values and not as_fitted:
            dataset = self.earlier.apply(dataset, passes).dataset
        stage = self.match(dataset, passes, as_fitted)
        for step in self.steps:
            stage = step.apply(stage)
        return stage

    def restore(
        self, scores: np.ndarray, loadings: np.ndarray, features: Any = slice(None)
    ) -> LowRank:
        """The values that have these scores, with the centring and scaling undone."""
        return self.standardize.restore(scores, loadings, features)

    def undo(self, values: np.ndarray) -> np.ndarray:
        """Restored values, taken further back until a step is met that cannot be undone."""
        for step in reversed(self.before_filling().steps):
            if (before := step.undo(values)) is None:
                break
            values = before
        return values

    def describe(self) -> Iterator[str]:
        """Every step from the original files on, in the words of a methods section."""
        if self.earlier:
            yield from self.earlier.describe()
        nouns = ("feature", "sample") if self.transposed else ("sample", "feature")
        for step in self.steps:
            yield from step.describe(*nouns)

    def _is_bare_selection(self, features: pd.Index) -> bool:
        """Whether data without ids has just the kept features, and no step needs the others."""
        bare = "i" in (features.dtype.kind, self.features.dtype.kind)
        needs_all = any(step.name in ("normalize", "quantile") for step in self.steps)
        return bare and not needs_all and len(features) == len(self.kept) < len(self.features)


def _with_notes(dataset: Dataset, notes: Iterable[str]) -> Dataset:
    return replace(dataset, notes=(*dataset.notes, *notes))


def positions(have: pd.Index, wanted: pd.Index, length: int) -> tuple[np.ndarray, list[str]]:
    """Where each wanted label is, or -1, with notes. Without ids, `have` must be `length` long."""
    numbered = wanted.dtype.kind == "i"
    if numbered or have.dtype.kind == "i":
        if len(have) != length or not (numbered or len(wanted) == length):
            raise InputError(
                f"The data has {len(have):,} values where the fit had {length:,}, and "
                f"{'the fit' if numbered else 'the data'} has no ids to match them by. Check "
                "--samples, or give both the same ids."
            )
        return wanted.to_numpy() if numbered else np.arange(length), []
    have, wanted = have.astype(object), wanted.astype(object)
    if have.equals(wanted):
        return np.arange(len(wanted)), []
    single = np.flatnonzero(~have.duplicated(keep=False))
    found = np.append(single, -1)[have[single].get_indexer(wanted)]
    found[wanted.duplicated(keep=False)] = -1
    ambiguous = wanted[(found < 0) & wanted.isin(have)].unique()
    if (found < 0).all() and not len(ambiguous):
        raise InputError(
            f"The data has none of the fit's ids: its own are like {listing(have[:3])}, and the "
            f"fit's like {listing(wanted[:3])}. Check --samples, and use the same kind of id."
        )
    note = f"Left out ids that repeat, unless --duplicates merges them: {listing(ambiguous)}."
    return found, [note] if len(ambiguous) else []
