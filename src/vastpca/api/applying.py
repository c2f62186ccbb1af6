"""The methods of a result that read data again, or give data back.

Each takes `client=` and the resource options of `fit`. An `output` is a Zarr store or, by its
suffix, a table. Without one, the answer is a frame.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from vastpca.analysis import signal, variance, vectors
from vastpca.analysis.lookup import (
    Component,
    Components,
    component_index,
    component_indices,
    sample_index,
    sheet_of,
)
from vastpca.api.keywords import with_options
from vastpca.collection.columns import kinds_of
from vastpca.errors import OptionError, listing
from vastpca.options import APPLY_OPTIONS, PATH_OPTIONS, PROJECT_OPTIONS, Options, flag
from vastpca.preprocessing.design import Names, names_of
from vastpca.store.files import FilePath, check_free, is_table, protect_inputs
from vastpca.store.record import Record

if TYPE_CHECKING:
    import dask.array

    from vastpca.option_types import ApplyOptions, ProjectOptions
    from vastpca.preprocessing.stage import Stage
    from vastpca.workflows.delivery import Conversion
    from vastpca.workflows.job import Job


class Applying:
    record: Record
    _data: Any

    @with_options
    def project(
        self,
        data: Any = None,
        output: FilePath | None = None,
        *,
        n_components: int | None = None,
        client: Any = None,
        **options: "Unpack[ProjectOptions]",
    ) -> "pd.DataFrame | Conversion":
        """The scores of new samples, with features matched by id.

        `attrs["coverage"]` is the share of the result's features that the data has; below 1, the
        scores are least squares on those.
        """
        from vastpca.workflows.project import project
        from vastpca.workflows.reopen import new_data

        if isinstance(data, pd.Series):
            data = data.to_frame().T
        elif isinstance(data, np.ndarray):
            data = np.atleast_2d(data)
        k, (given, finish) = self._count(n_components), self._output(output, options)
        with new_data(self.record, data, _taken(given, PROJECT_OPTIONS), client) as (job, steps):
            return finish(project(job, self.record, steps, k))

    @with_options
    def correct(
        self,
        output: FilePath | None = None,
        *,
        remove_pcs: Components = None,
        batch: Names = (),
        protect: Names = (),
        batch_method: str | None = None,
        sheet: Any = None,
        categorical: Names = (),
        numeric: Names = (),
        data: Any = None,
        **options: "Unpack[ApplyOptions]",
    ) -> "pd.DataFrame | Conversion":
        """The fitted data, normalised and logged, less some components or less a batch effect."""
        from vastpca.workflows import correct
        from vastpca.workflows.delivery import deliver

        record, batch, protect = self.record, names_of(batch), names_of(protect)
        if (remove_pcs is None) != bool(batch) or (protect and not batch):
            raise OptionError("Give either --remove-pcs, or --batch with any columns to --protect.")
        kinds = (
            {"categorical": names_of(categorical), "numeric": names_of(numeric)} if batch else {}
        )
        transposed = record.attrs["options"]["transpose"]
        settings = Options.of(
            batch=batch, protect=protect, batch_method=batch_method, transpose=transposed, **kinds
        )
        components = [] if batch else component_indices(record, remove_pcs)
        table = sheet_of(record, sheet)
        given, finish = self._output(output, options, sheet)
        with self._reopened(data, given) as (job, stage):
            if not stage.transposed:
                notes = tuple(table.attrs.get("notes", ()))
                stage = replace(stage, base=replace(stage.base, sheet=table, notes=notes))
            if batch:
                return finish(deliver(job, *correct.without_batch(stage, record, settings)))
            shares = self._signal(
                job, stage, components, table, kinds_of(table, categorical, numeric)
            )
            stage, steps = correct.without_components(stage, record, components)
            for note in signal.signal_notes(shares):
                stage = stage.with_note(note)
            return finish(deliver(job, stage, steps))

    @with_options
    def signal_carried(
        self,
        components: Components = None,
        sheet: Any = None,
        categorical: Names = (),
        numeric: Names = (),
        *,
        data: Any = None,
        **options: "Unpack[ApplyOptions]",
    ) -> pd.DataFrame:
        """The share of each sheet column's signal, over all features, that each component has."""
        chosen, table = component_indices(self.record, components), sheet_of(self.record, sheet)
        kinds = kinds_of(table, categorical, numeric)
        with self._reopened(data, options) as (job, stage):
            return self._signal(job, stage, chosen, table, kinds)

    @with_options
    def impute(
        self, output: FilePath | None = None, *, data: Any = None, **options: "Unpack[ApplyOptions]"
    ) -> "pd.DataFrame | Conversion":
        """The fitted data, normalised and logged, with low-rank estimates in its gaps."""
        from vastpca.workflows.correct import imputed
        from vastpca.workflows.delivery import deliver

        given, finish = self._output(output, options)
        with self._reopened(data, given) as (job, stage):
            return finish(deliver(job, *imputed(stage, self.record)))

    @with_options
    def reconstruct(
        self,
        n_components: int | None = None,
        output: FilePath | None = None,
        **options: "Unpack[ApplyOptions]",
    ) -> "dask.array.Array | pd.DataFrame | Conversion":
        """The data as the first components give it back: a lazy Dask array, or an `output`."""
        from vastpca.preprocessing.stage import Stage
        from vastpca.workflows.correct import lazy_reconstruction, reconstruction
        from vastpca.workflows.delivery import deliver
        from vastpca.workflows.job import open_job
        from vastpca.workflows.reopen import protect_result

        record, k, client = self.record, self._count(n_components), options.pop("client", None)
        if output is None:
            return lazy_reconstruction(record, k)
        (given, finish), (dataset, steps) = self._output(output, options), reconstruction(record, k)
        checked = Options.of(**_taken(given, APPLY_OPTIONS))
        with open_job(dataset, checked, client, lambda *_: dataset) as job:
            protect_result(job, record)
            return finish(deliver(job, Stage.of(dataset, job.passes()), steps))

    def reconstruction_error(self, n_components: int | None = None) -> float:
        """The norm of what `reconstruct` leaves out, over that of the preprocessed data."""
        from vastpca.workflows.correct import reconstruction_error

        return reconstruction_error(self.record, self._count(n_components))

    @with_options
    def parallel_analysis(
        self, permutations: int = 20, *, data: Any = None, **options: "Unpack[ApplyOptions]"
    ) -> pd.DataFrame:
        """Each eigenvalue beside those of the data with every feature shuffled on its own."""
        from vastpca.workflows.diagnose import shuffled_eigenvalues

        if not isinstance(permutations, int | np.integer) or permutations < 1:
            raise OptionError(f"--permutations is {permutations!r}, but must be at least 1.")
        with self._reopened(data, options) as (job, stage):
            shuffled = shuffled_eigenvalues(job, stage, self.record, permutations)
        return variance.against_shuffled(self.record, shuffled)

    @with_options
    def explain(
        self,
        sample: object,
        component: Component = 1,
        *,
        label_by: str | None = None,
        data: Any = None,
        **options: "Unpack[ApplyOptions]",
    ) -> pd.DataFrame:
        """One sample's score as a sum over features, the largest term first."""
        from vastpca.workflows.diagnose import times_preprocessed

        component_index(self.record, component)
        position = sample_index(self.record, sample)
        with self._reopened(data, {"quiet": True, **options}, position) as (_, stage):
            row = times_preprocessed(stage, self.record, "reading", np.ones((1, 1)))[:, 0]
        return vectors.score_breakdown(self.record, row, component, label_by)

    def _reopened(
        self, data: Any, options: Mapping[str, Any], point: int | None = None
    ) -> AbstractContextManager[tuple["Job", "Stage"]]:
        from vastpca.workflows.reopen import fitted_data

        given, data = dict(options), self._data if data is None else data
        client = given.pop("client", None)
        return fitted_data(self.record, data, _taken(given, APPLY_OPTIONS), client, point)

    def _signal(
        self,
        job: "Job",
        stage: "Stage",
        components: list[int],
        sheet: pd.DataFrame,
        kinds: dict[str, str],
    ) -> pd.DataFrame:
        from vastpca.workflows.diagnose import times_preprocessed

        def squares_along(directions: np.ndarray) -> np.ndarray:
            title = "signal of the sheet's columns"
            return (times_preprocessed(stage, self.record, title, directions) ** 2).sum(axis=0)

        groups = signal.column_bases(sheet, kinds, job.free_memory // 2)
        return signal.signal_carried(self.record, components, groups, squares_along)

    def _count(self, n_components: int | None) -> int:
        if n_components is None:
            return self.record.arrays["loadings"].shape[1]
        return component_index(self.record, n_components) + 1

    def _output(
        self, output: FilePath | None, options: Mapping[str, Any], sheet: Any = None
    ) -> tuple[dict[str, Any], Callable[[Any], Any]]:
        """The job's options, and what to do with its outcome. A table is refused early."""
        if output is None or not is_table(output):
            return {**options, "output": output}, lambda outcome: outcome
        from vastpca.store.files import write_table

        overwrite = options.get("overwrite", False)
        check_free(output, overwrite)

        def write(frame: pd.DataFrame) -> pd.DataFrame:
            named = [options.get(name) for name in PATH_OPTIONS if name != "scratch"]
            protect_inputs(output, self.record, *frame.attrs["inputs"], sheet, *named)
            write_table(frame, output, overwrite)
            return frame

        return dict(options), write


def _taken(options: dict[str, Any], allowed: tuple[str, ...]) -> dict[str, Any]:
    if unused := [flag(name) for name in options if name not in allowed]:
        raise OptionError(f"{listing(unused)} does not apply here: the fit has settled that.")
    return options
