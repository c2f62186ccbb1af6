"""Between the names that users give and read (PC2, ids, symbols) and positions counted from 0."""

import re
from collections.abc import Iterable
from typing import Any, Literal

import pandas as pd

from vastpca.collection.columns import label_index
from vastpca.errors import OptionError
from vastpca.store.record import Record

Component = int | str
Components = Component | Iterable[Component] | None
Axis = Literal["samples", "features"]

# Headings of a column of symbols, in lower case and without separators. The first that matches
# wins: some platforms keep a description under "gene name", beside the symbol.
_SYMBOL_HEADINGS = (r"(gene)?symbols?", r".*symbols?", r"(external)?(gene|feature)names?|genes?")
_NO_NAME = ("", "---", "NA")


def component_index(record: Record, component: Component) -> int:
    """The position of a component given as 1 or "PC1"."""
    number = str(component).strip().upper().removeprefix("PC")
    if not (number.isdecimal() and 1 <= int(number) <= record.n_components):
        raise OptionError(
            f"There is no component {component!r}: this result has PC1 to "
            f"PC{record.n_components}. Name one of those, or fit again with a larger -k."
        )
    return int(number) - 1


def component_indices(record: Record, components: Components) -> list[int]:
    """The positions of one component, of several, or of all for None."""
    if components is None:
        return list(range(record.n_components))
    if isinstance(components, str) or not isinstance(components, Iterable):
        components = [components]
    positions = [component_index(record, component) for component in components]
    if not positions:
        raise OptionError("No component was named. Name at least one, such as PC1.")
    return list(dict.fromkeys(positions))


def sample_index(record: Record, sample: object) -> int:
    return label_index(record.samples, sample, "sample")


def feature_index(record: Record, name: object, label_by: str | None = None) -> int:
    """The position of the first feature with this id or, failing that, with this name."""
    labels = record.features.astype(str).append(feature_names(record, label_by).astype(str))
    return label_index(labels, name, "feature") % record.n_features


def feature_names(record: Record, label_by: str | None = None) -> pd.Index:
    """What to call each feature: see `symbols`. One that has no symbol keeps its id."""
    names = symbols(record.feature_sheet, label_by)
    if names is None:
        return record.features
    return pd.Index(names.where(names.notna(), record.features.astype(str)), name="feature")


def symbols(sheet: pd.DataFrame, label_by: str | None = None) -> pd.Series | None:
    """A sheet's column `label_by`, or else its symbols, as text. None stands for the ids."""
    if label_by is None:
        headings = [re.sub(r"[\W_]", "", str(name)).lower() for name in sheet.columns]
        found = (
            position
            for pattern in _SYMBOL_HEADINGS
            for position, heading in enumerate(headings)
            if re.fullmatch(pattern, heading) and sheet.dtypes.iloc[position].kind not in "biuf"
        )
        position = next(found, None)
    elif label_by == "id" and label_by not in sheet:
        position = None
    elif sheet.columns.empty:
        raise OptionError(
            f"--label-by is {label_by!r}, but this result has no annotations of its features. "
            "Fit again with --feature-sheet."
        )
    else:
        position = label_index(sheet.columns, label_by, "feature sheet column")
    if position is None:
        return None
    column = sheet.iloc[:, position].convert_dtypes()  # Entrez ids with gaps are not 7157.0.
    names = column.astype("string").str.strip()
    names = names.mask(names.isin(_NO_NAME))
    if label_by is None and (names.isna() | (names == sheet.index.astype(str))).all():
        return None
    return names.astype(object).where(names.notna(), None)


def by_gene(values: pd.DataFrame, names: pd.Series | None) -> pd.DataFrame:
    """The mean of the rows of each name or id. Rows with no name or several are left out."""
    if names is None:
        return values.groupby(values.index.astype(str), sort=False).mean()
    single = names.mask(names.str.contains("///", regex=False, na=True).astype(bool))
    return values.groupby(single.to_numpy(), sort=False).mean()


def labelled(record: Record, table: pd.DataFrame, label_by: str | None) -> pd.DataFrame:
    """A table along an axis of the result, led by a column `name` if its rows have symbols."""
    if table.index.name == "feature":
        names = symbols(record.feature_sheet, label_by)
    elif table.index.name == "sample" and is_transposed(record):
        names = symbols(record.sheet, label_by)
    else:
        return without_names(table, label_by)
    if names is not None:
        table = table.copy(deep=False)
        table.insert(0, "name", names.to_numpy())
    return table


def without_names(table: pd.DataFrame, label_by: str | None) -> pd.DataFrame:
    if label_by is not None:
        raise OptionError("--label-by names features, and does nothing here. Leave it out.")
    return table


def sheet_of(record: Record, sheet: Any = None) -> pd.DataFrame:
    """The stored sheet, and the columns of given paths or frames, joined by sample id.

    A given value replaces the stored one. `attrs["notes"]` tells of unmatched ids.
    """
    if sheet is None:
        return record.sheet
    from vastpca.collection.sheets import read_sheet

    sheets = sheet if isinstance(sheet, list | tuple) else [sheet]
    joined, notes = read_sheet(*sheets).joined(record.samples, beneath=record.sheet)
    joined = joined.set_axis(record.samples)
    joined.attrs["notes"] = notes
    return joined


def is_transposed(record: Record) -> bool:
    """Whether the fit took the genes as its samples."""
    return bool(record.attrs.get("options", {}).get("transpose"))


def is_projection(record: Record) -> bool:
    """Whether the scores are those of new samples, on the components of an earlier fit."""
    return bool(record.attrs.get("projected_from"))


def has_only_scores(record: Record) -> bool:
    """Whether it is a projection of format 1, which kept nothing of the fit."""
    return "loadings" not in record.arrays


def n_fitted(record: Record) -> int:
    """The number of samples that the components were fitted on."""
    fit = record.attrs.get("projected_from")
    return fit["n_samples"] if fit else record.n_samples


def is_samples(axis: Axis) -> bool:
    """Whether `axis` names the samples rather than the features."""
    if axis not in ("samples", "features"):
        raise OptionError(f"The axis is {axis!r}, but must be 'samples' or 'features'.")
    return axis == "samples"
