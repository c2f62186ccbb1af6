"""The methods of a result that read data again, or give data back.

Each takes `client=` and the resource options of `fit`. An `output` is a Zarr store or, by its
suffix, a table. Without one, the answer is a frame.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from vastpca.analysis import contributions, design, signal, variance
from vastpca.analysis.annotations import kinds_of, sheet_of
from vastpca.analysis.design import Names
from vastpca.analysis.lookup import (
    Component,
    Components,
    component_index,
    component_indices,
    sample_index,
)
from vastpca.errors import OptionError, listing
from vastpca.options import APPLY_OPTIONS, PATH_OPTIONS, PROJECT_OPTIONS, Options, flag
from vastpca.store.files import FilePath, check_free, is_table, protect_inputs
from vastpca.store.record import Record

if TYPE_CHECKING:
    import dask.array

    from vastpca.collection.dataset import Dataset
    from vastpca.workflows.convert import Conversion
    from vastpca.workflows.job import Job


class Applying:
    record: Record
    _data: Any

    def project(
        self,
        data: Any = None,
        output: FilePath | None = None,
        *,
        n_components: int | None = None,
        client: Any = None,
        **options: Any,
    ) -> "pd.DataFrame | Conversion":
        """The scores of new samples, with features matched by id.

        `attrs["coverage"]` is the share of the result's features that the data has; below 1, the
        scores are least squares on those. `options` are the flags of `vastpca project --help`.
        """
        from vastpca.workflows.project import project
        from vastpca.workflows.replay import new_job

        if isinstance(data, pd.Series):
            data = data.to_frame().T
        elif isinstance(data, np.ndarray):
            data = np.atleast_2d(data)
        k, finish = self._count(n_components), self._output(output, options)
        with new_job(self.record, data, _taken(options, PROJECT_OPTIONS), client) as job:
            return finish(project(job, self.record, k))

    def correct(
        self,
        output: FilePath | None = None,
        *,
        remove_pcs: Components = None,
        batch: Names = (),
        protect: Names = (),
        sheet: Any = None,
        categorical: Names = (),
        numeric: Names = (),
        data: Any = None,
        **options: Any,
    ) -> "pd.DataFrame | Conversion":
        """The fitted data, normalised and logged, less some components or less a batch effect."""
        from vastpca.workflows import correct
        from vastpca.workflows.delivery import deliver

        record, batch, protect = self.record, design.names_of(batch), design.names_of(protect)
        if (remove_pcs is None) != bool(batch) or (protect and not batch):
            raise OptionError("Give either --remove-pcs, or --batch with any columns to --protect.")
        if batch and record.attrs["options"]["transpose"]:
            raise OptionError("--batch needs samples as the points. Fit without --transpose.")
        components = [] if batch else component_indices(record, remove_pcs)
        table = sheet_of(record, sheet)
        kinds = design.batch_kinds(table, batch, categorical, numeric)
        finish = self._output(output, options, sheet)
        with self._reopened(data, options) as (job, dataset):
            if batch:
                columns = design.batch_design(table, batch, protect, kinds, job.room)
                corrected = correct.without_batch(job, record, dataset, *columns)
                named = (listing(f"{n} ({kinds[n]})" for n in names) for names in (batch, protect))
                notes = [
                    "Regressed out {}, and protected {}.".format(*(n or "nothing" for n in named))
                ]
            else:
                corrected = correct.without_components(record, dataset, components)
                shares = self._signal(job, dataset, components, table, kinds)
                notes = [f"Removed {listing(shares.columns)}.", *signal.signal_notes(shares)]
            notes = [*table.attrs.get("notes", ()), *notes]
            return finish(deliver(job, replace(corrected, sheet=table, notes=tuple(notes))))

    def signal_carried(
        self,
        components: Components = None,
        sheet: Any = None,
        categorical: Names = (),
        numeric: Names = (),
        *,
        data: Any = None,
        **options: Any,
    ) -> pd.DataFrame:
        """The share of each sheet column's signal, over all features, that each component has."""
        chosen, table = component_indices(self.record, components), sheet_of(self.record, sheet)
        kinds = kinds_of(table, categorical, numeric)
        with self._reopened(data, options) as (job, dataset):
            return self._signal(job, dataset, chosen, table, kinds)

    def impute(
        self, output: FilePath | None = None, *, data: Any = None, **options: Any
    ) -> "pd.DataFrame | Conversion":
        """The fitted data, normalised and logged, with low-rank estimates in its gaps."""
        from vastpca.workflows.delivery import deliver
        from vastpca.workflows.impute import imputed

        finish = self._output(output, options)
        with self._reopened(data, options) as (job, dataset):
            return finish(deliver(job, imputed(job, self.record, dataset)))

    def reconstruct(
        self, n_components: int | None = None, output: FilePath | None = None, **options: Any
    ) -> "dask.array.Array | pd.DataFrame | Conversion":
        """The data as the first components give it back: a lazy Dask array, or an `output`."""
        from vastpca.workflows.delivery import deliver
        from vastpca.workflows.job import open_job
        from vastpca.workflows.reconstruct import lazy_reconstruction, reconstruction
        from vastpca.workflows.replay import protect_result

        record, k, client = self.record, self._count(n_components), options.pop("client", None)
        if output is None:
            return lazy_reconstruction(record, k)
        finish, dataset = self._output(output, options), reconstruction(record, k)
        swapped = record.attrs["options"]["transpose"]
        checked = Options.of(**_taken(options, APPLY_OPTIONS), transpose=swapped)
        with open_job(dataset, checked, client, lambda *_: dataset) as job:
            protect_result(job, record)
            return finish(deliver(job, dataset))

    def reconstruction_error(self, n_components: int | None = None) -> float:
        """The norm of what `reconstruct` leaves out, over that of the preprocessed data."""
        from vastpca.workflows.reconstruct import reconstruction_error

        return reconstruction_error(self.record, self._count(n_components))

    def parallel_analysis(
        self, permutations: int = 20, *, data: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Each eigenvalue beside those of the data with every feature shuffled on its own."""
        from vastpca.workflows.permute import shuffled_eigenvalues

        if not isinstance(permutations, int | np.integer) or permutations < 1:
            raise OptionError(f"--permutations is {permutations!r}, but must be at least 1.")
        with self._reopened(data, options) as (job, dataset):
            shuffled = shuffled_eigenvalues(job, self.record, dataset, permutations)
        return variance.against_shuffled(self.record, shuffled)

    def explain(
        self, sample: object, component: Component = 1, *, data: Any = None, **options: Any
    ) -> pd.DataFrame:
        """One sample's score as a sum over features, the largest term first."""
        from vastpca.workflows.explain import preprocessed_row

        component_index(self.record, component)
        position = sample_index(self.record, sample)
        with self._reopened(data, {"quiet": True} | options, np.array([position])) as opened:
            row = preprocessed_row(opened[0], self.record, opened[1], position)
        return contributions.score_breakdown(self.record, row, component)

    @contextmanager
    def _reopened(
        self, data: Any, options: dict[str, Any], points: np.ndarray | None = None
    ) -> Iterator[tuple["Job", "Dataset"]]:
        from vastpca.workflows.project import fitted_data
        from vastpca.workflows.replay import own_job

        client, data = options.pop("client", None), self._data if data is None else data
        with own_job(self.record, data, _taken(options, APPLY_OPTIONS), client) as job:
            yield job, fitted_data(job, self.record, points)

    def _signal(
        self,
        job: "Job",
        dataset: "Dataset",
        components: list[int],
        sheet: pd.DataFrame,
        kinds: dict[str, str],
    ) -> pd.DataFrame:
        from vastpca.workflows.correct import squares_along

        groups = design.column_bases(sheet, kinds, job.room // 2)
        measure = partial(squares_along, job, self.record, dataset)
        return signal.signal_carried(self.record, components, groups, measure)

    def _count(self, n_components: int | None) -> int:
        if n_components is None:
            return self.record.arrays["loadings"].shape[1]
        return component_index(self.record, n_components) + 1

    def _output(
        self, output: FilePath | None, options: dict[str, Any], sheet: Any = None
    ) -> Callable[[Any], Any]:
        """Put a store among the options, or refuse a table early. Returns the last step."""
        if output is None or not is_table(output):
            options["output"] = output
            return lambda outcome: outcome
        from vastpca.store.tables import write_table

        overwrite = options.get("overwrite", False)
        check_free(output, overwrite)

        def write(frame: pd.DataFrame) -> pd.DataFrame:
            named = [options.get(name) for name in PATH_OPTIONS if name != "scratch"]
            protect_inputs(output, self.record, *frame.attrs["inputs"], sheet, *named)
            write_table(frame, output, overwrite)
            return frame

        return write


def _taken(options: dict[str, Any], allowed: tuple[str, ...]) -> dict[str, Any]:
    if unused := [flag(name) for name in options if name not in allowed]:
        raise OptionError(f"{listing(unused)} does not apply here: the fit has settled that.")
    return options
