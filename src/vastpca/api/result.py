"""`Result` delegates to `analysis` and `report`, whose slow imports wait until first use."""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from vastpca.analysis import export, summary, variance, vectors
from vastpca.analysis.lookup import Axis, Component, Components
from vastpca.api.applying import Applying
from vastpca.api.keywords import with_options
from vastpca.errors import OptionError, listing
from vastpca.options import flag
from vastpca.store.files import FilePath
from vastpca.store.record import Attributes, Record

if TYPE_CHECKING:
    from anndata import AnnData
    from xarray import Dataset

    from vastpca.analysis.enrich import GeneSets
    from vastpca.option_types import ApplyOptions
    from vastpca.report.figures.plotter import Plotter


def open_result(location: FilePath, *, storage_options: dict[str, Any] | None = None) -> "Result":
    """Open the store of a fit or a projection. It needs neither the data nor a cluster.

    `storage_options` go to fsspec, if the location is a URL.
    """
    from vastpca.sources import locations
    from vastpca.store.result import open_record

    with locations.using(storage_options):
        return Result(open_record(os.fspath(location)))


class Result(Applying):
    """A fitted PCA. Components are named 1 or "PC1"; arrays load when first used.

    `label_by`, where a method takes it, is the column of `feature_sheet` that names the features.
    The default is a column of symbols if there is one, and "id" stands for the ids alone.
    """

    def __init__(self, record: Record, data: Any = None) -> None:
        self.record = record
        self._data = data

    @property
    def scores(self) -> pd.DataFrame:
        """Samples x components: the preprocessed data times the loadings."""
        return self.record.scores

    @property
    def loadings(self) -> pd.DataFrame:
        """Features x components, each of unit length."""
        return self.record.loadings

    @property
    def explained_variance(self) -> pd.Series:
        """The eigenvalues, with divisor n - 1."""
        return self.record.vector("explained_variance")

    @property
    def explained_variance_ratio(self) -> pd.Series:
        """The eigenvalues over the total variance, fitted or not."""
        return self.record.vector("explained_variance_ratio")

    @property
    def singular_values(self) -> pd.Series:
        """The singular values of the preprocessed matrix: the norms of the scores."""
        return self.record.vector("singular_values")

    @property
    def residual(self) -> pd.Series:
        """How far each component is from an exact singular triplet, relative to its size."""
        return self.record.vector("residual")

    @property
    def mean(self) -> pd.Series:
        """What was subtracted from each feature, after normalising and taking logs."""
        return self.record.vector("mean")

    @property
    def scale(self) -> pd.Series:
        """What each centred feature was divided by; 1 unless the fit scaled it."""
        return self.record.vector("scale")

    @property
    def samples(self) -> pd.Index:
        """The ids of the samples, or their positions in an input without ids."""
        return self.record.samples

    @property
    def features(self) -> pd.Index:
        """The ids of the features that were kept, or their positions in an input without ids."""
        return self.record.features

    @property
    def sheet(self) -> pd.DataFrame:
        """The annotations of the samples, in the order of `scores`."""
        return self.record.sheet

    @property
    def feature_sheet(self) -> pd.DataFrame:
        """The annotations of the features, in the order of `loadings`."""
        return self.record.feature_sheet

    @property
    def n_components(self) -> int:
        """The number of components that were fitted."""
        return self.record.n_components

    @property
    def total_variance(self) -> float:
        """The sum of the preprocessed features' variances, which is that of all eigenvalues."""
        return self.record.total_variance

    @property
    def noise_variance(self) -> float:
        """The mean variance of the dimensions left out, as in scikit-learn."""
        return variance.noise_variance(self.record)

    @property
    def solver(self) -> str:
        """The solver that found the components: "gram", "tsqr" or "randomized"."""
        return self.attrs["solver"]

    @property
    def passes(self) -> int:
        """How many times the fit streamed through the matrix."""
        return self.attrs["passes"]

    @property
    def attrs(self) -> Attributes:
        """How the result arose: options, inputs, notes and versions."""
        return self.record.attrs

    def variance_table(self) -> pd.DataFrame:
        """Each component's eigenvalue, singular value, sum of squares and share of variance."""
        return variance.variance_table(self.record)

    @with_options
    def retention(
        self,
        fraction: float = 0.9,
        permutations: int | None = None,
        **options: "Unpack[ApplyOptions]",
    ) -> pd.DataFrame:
        """How many components to keep: by the elbow, a `fraction` of the variance, and the noise.

        `permutations` adds the rule of `parallel_analysis`, which reads the data with `options`.
        """
        if permutations is None and (unused := options.keys() - {"quiet"}):
            raise OptionError(
                f"{listing(map(flag, sorted(unused)))} does nothing without --permutations, since "
                "the other rules read no data. Add that, or leave it out."
            )
        parallel = None if permutations is None else self.parallel_analysis(permutations, **options)
        return variance.retention(self.record, fraction, parallel)

    def top_features(
        self, components: Components = None, n: int = 10, *, label_by: str | None = None
    ) -> pd.DataFrame:
        """The `n` features with the most positive and most negative loadings of each component."""
        return vectors.top_features(self.record, components, n, label_by)

    def recipe(self, component: Component = 1, n: int = 5, *, label_by: str | None = None) -> str:
        """A component as a sum of its `n` strongest features: `PC1 = 0.83 GATA3 + 0.56 XBP1`."""
        return vectors.recipe(self.record, component, n, label_by)

    def correlations(self, axis: Axis = "features") -> pd.DataFrame:
        """The correlation of each of the "features" or "samples" with each component."""
        return vectors.correlations(self.record, axis)

    def squared_cosines(self, axis: Axis = "features") -> pd.DataFrame:
        """The share of each of the "features" or "samples" that each component explains."""
        return vectors.squared_cosines(self.record, axis)

    def contributions(self, axis: Axis = "features") -> pd.DataFrame:
        """The percentage of each component that each of the "features" or "samples" gives."""
        return vectors.contributions(self.record, axis)

    def whitened_scores(self) -> pd.DataFrame:
        """Scores of unit variance."""
        return vectors.whitened_scores(self.record)

    def eigengenes(self) -> pd.DataFrame:
        """The components as patterns of unit length over the arrays."""
        return vectors.eigengenes(self.record)

    def eigenarrays(self) -> pd.DataFrame:
        """The components as patterns of unit length over the genes."""
        return vectors.eigenarrays(self.record)

    def phases(self, axis: Axis = "samples", components: Components = (1, 2)) -> pd.DataFrame:
        """Phase and amplitude of the "samples" or "features" in the plane of two components."""
        return vectors.phases(self.record, axis, components)

    def associate(
        self, sheet: Any = None, categorical: Iterable[str] = (), numeric: Iterable[str] = ()
    ) -> pd.DataFrame:
        """Test each component against each sheet column: R squared, p and false discovery rate.

        `sheet` is a file or frame of further columns, joined by sample id. `categorical` names
        columns whose numbers are codes, and `numeric` those that only look like codes.
        """
        from vastpca.analysis.associate import associate

        return associate(self.record, sheet, categorical, numeric)

    def confounding(
        self, sheet: Any = None, categorical: Iterable[str] = (), numeric: Iterable[str] = ()
    ) -> pd.DataFrame:
        """Test each sheet column against each other one. The arguments are as in `associate`."""
        from vastpca.analysis.associate import confounding

        return confounding(self.record, sheet, categorical, numeric)

    def outliers(self, n_components: int | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Each sample's T-squared and distance to the subspace, with their limits and a flag.

        `n_components` defaults to sqrt(n) - 1, at most 10. `alpha` is the chance that clean,
        normal data has any sample flagged.
        """
        from vastpca.analysis.outliers import outliers

        return outliers(self.record, n_components, alpha)

    def dominated_components(self) -> pd.DataFrame:
        """The components of which a single sample carries over half of the variance."""
        from vastpca.analysis.outliers import dominated_components

        return dominated_components(self.record)

    def enrich(
        self,
        sets: "GeneSets",
        components: Components = None,
        min_size: int = 3,
        signed: bool = True,
        *,
        label_by: str | None = None,
    ) -> pd.DataFrame:
        """A rank-sum test of each gene set's loadings against those of the other genes.

        `sets` is a GMT file, or maps names to members; those with under `min_size` members among
        the features are skipped. `signed=False` tests the absolute loadings. Members are
        matched with the ids or the symbols, whichever finds more; a gene's probes are averaged.
        """
        from vastpca.analysis.enrich import enrich

        return enrich(self.record, sets, components, min_size, signed, label_by)

    def set_activity(
        self,
        sets: "GeneSets",
        components: Components = None,
        min_size: int = 3,
        only: Iterable[str] = (),
        *,
        label_by: str | None = None,
    ) -> pd.DataFrame:
        """The mean of each gene set (or `only` some) in each sample, as `components` rebuild it."""
        from vastpca.analysis.enrich import set_activity

        return set_activity(self.record, sets, components, min_size, only, label_by)

    def compare(
        self,
        other: "Result | FilePath",
        by: Axis | None = None,
        *,
        label_by: str | None = None,
        all_pairs: bool = False,
    ) -> pd.DataFrame:
        """Each component's closest `match` in another result, with their `correlation` and `angle`.

        `in_span` is the component's share in the span of all the other's, and `subspace_angle`
        the largest principal angle between the two results' components up to that number.
        `by` compares the loadings of common "features" or the scores of common "samples"; the
        default is the axis that overlaps more. `all_pairs` gives every correlation instead.
        """
        from vastpca.analysis.compare import compare

        other = other if isinstance(other, Result) else open_result(other)
        return compare(self.record, other.record, by, label_by, all_pairs)

    def export(
        self,
        path: FilePath,
        table: str | None = None,
        *,
        label_by: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write a table ("scores" by default) as .tsv, .csv or .xlsx, or everything as .h5ad."""
        export.export(self.record, path, table, overwrite, label_by)

    def to_xarray(self) -> "Dataset":
        """All arrays, with the sheets as coordinates. A field's loadings are on its grid."""
        return export.to_xarray(self.record)

    def to_anndata(self) -> "AnnData":
        """An AnnData without X, with the result where scanpy looks for it."""
        return export.to_anndata(self.record)

    def annotate(self, adata: "AnnData") -> None:
        """Fill `obsm["X_pca"]`, `varm["PCs"]` and `uns["pca"]` of an existing AnnData, by id.

        `var["in_pca"]` marks the genes used, as does `var["highly_variable"]` after `top_variable`.
        After `where`, `obs["in_pca"]` marks the cells that were kept; the others' scores are NaN.
        """
        export.annotate(self.record, adata)

    @cached_property
    def plot(self) -> "Plotter":
        """The figures, each a method that draws with Matplotlib: `result.plot.scores()`."""
        from vastpca.report.figures.plotter import Plotter

        return Plotter(self.record)

    def report(
        self,
        path: FilePath,
        *,
        sheet: Any = None,
        categorical: Iterable[str] = (),
        label_by: str | None = None,
        overlay: "Result | FilePath | None" = None,
        title: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write a self-contained HTML report. `sheet` and `categorical` are as in `associate`.

        `label_by` is the feature sheet's column that names the features, and `overlay` a
        projection onto this fit.
        """
        from vastpca.report.html.page import write_report

        write_report(
            self.record,
            path,
            sheet=sheet,
            categorical=categorical,
            label_by=label_by,
            overlay=overlay,
            title=title,
            overwrite=overwrite,
        )

    def summary(self) -> dict[str, Any]:
        """The fit's shape, eigenvalues, residuals and `attrs`, ready for `json.dumps`."""
        return summary.summary(self.record)

    def __str__(self) -> str:
        return summary.describe(self.record)

    def __repr__(self) -> str:
        return f"<vastpca.Result: {summary.headline(self.record)}>"

    def _repr_html_(self) -> str:
        from vastpca.report.html.notebook import result_html

        return result_html(self.record)
