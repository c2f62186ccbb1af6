"""From the names that users give (PC2, a sample's id, a column) to positions counted from 0."""

import difflib
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from vastpca.errors import OptionError, listing
from vastpca.store.record import Record

Component = int | str
Components = Component | Iterable[Component] | None
Axis = Literal["samples", "features"]

_MAX_COMPARED = 100_000  # A search for similar spellings among more labels would take seconds.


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


def label_index(labels: pd.Index, label: object, noun: str) -> int:
    """The first position of a label. On a command line, integer labels arrive as text."""
    text = str(label)
    numbered = labels.dtype.kind in "iu"
    found = np.flatnonzero(labels == (int(text) if numbered and text.isdecimal() else text))
    if found.size:
        return int(found[0])
    spellings = {str(name).lower(): name for name in labels[:_MAX_COMPARED]}
    if not numbered and (close := difflib.get_close_matches(text.lower(), spellings, n=3)):
        hint = f"Did you mean {' or '.join(repr(spellings[name]) for name in close)}?"
    else:
        hint = f"Choose from {listing(labels)}." if len(labels) else "There are none."
    raise OptionError(f"There is no {noun} {text!r}. {hint}")


def is_samples(axis: Axis) -> bool:
    """Whether `axis` names the samples rather than the features."""
    if axis not in ("samples", "features"):
        raise OptionError(f"The axis is {axis!r}, but must be 'samples' or 'features'.")
    return axis == "samples"
