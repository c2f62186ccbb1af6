"""From the names that users give (PC2, a sample's id, a column) to positions counted from 0."""

from collections.abc import Iterable
from typing import Any, Literal

import pandas as pd

from vastpca.collection.columns import label_index
from vastpca.errors import OptionError
from vastpca.store.record import Record

Component = int | str
Components = Component | Iterable[Component] | None
Axis = Literal["samples", "features"]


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


def sheet_of(record: Record, sheet: Any = None) -> pd.DataFrame:
    """The stored sheet, and the columns of a given path or frame, joined by sample id.

    A given column replaces a stored one of its name. `attrs["notes"]` tells of unmatched ids.
    """
    if sheet is None:
        return record.sheet
    from vastpca.collection.sheets import read_sheet

    given, notes = read_sheet(sheet).joined(record.samples)
    stored = record.sheet.drop(columns=given.columns, errors="ignore")
    joined = pd.concat([given.set_axis(record.samples), stored], axis="columns")
    joined.attrs["notes"] = notes
    return joined


def is_samples(axis: Axis) -> bool:
    """Whether `axis` names the samples rather than the features."""
    if axis not in ("samples", "features"):
        raise OptionError(f"The axis is {axis!r}, but must be 'samples' or 'features'.")
    return axis == "samples"
