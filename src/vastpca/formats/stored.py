"""What every reader takes (`Request`) and returns (`Stored`), and the checks that they share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from vastpca.errors import InputError, listing
from vastpca.sources.arrays import REAL_KINDS
from vastpca.sources.base import Source
from vastpca.sources.views.selected import select


@dataclass(frozen=True)
class Axis:
    """The ids of the rows or the columns, as text, and what the file says about each."""

    labels: pd.Index | None = None
    annotations: pd.DataFrame | None = None  # by position

    def take(self, positions: np.ndarray) -> "Axis":
        labels, table = self.labels, self.annotations
        return Axis(
            None if labels is None else labels[positions],
            None if table is None else table.iloc[positions].reset_index(drop=True),
        )


@dataclass(frozen=True)
class Stored:
    """One matrix as its file or object has it, before anything is oriented or joined."""

    name: str  # for messages: the location without credentials, or the object's type
    format: str  # such as "GEO series matrix"
    source: Source
    rows: Axis = field(default_factory=Axis)
    columns: Axis = field(default_factory=Axis)
    samples: str | None = None  # "rows" or "columns", if the format or dimension names say
    evidence: str = ""  # why, such as "GCTX stores samples in rows"
    dataset: str | None = None  # the array inside the file
    notes: tuple[str, ...] = ()  # what was set aside, as sentences for the user
    # The positions of the "rows" and "columns" with no value, where opening has read them all.
    empty: dict[str, np.ndarray] = field(default_factory=dict)
    grid: tuple[str, ...] = ()  # the names of a field's dimensions that are flattened into features
    platform: str | None = None  # GEO's id of the array, such as "GPL96"
    logged: str | None = None  # the log that the file says its values have had
    # For a plain table, whose layout is only the reader's proposal: the name above its ids, or "".
    corner: str | None = None
    breaks: tuple[int, ...] = ()  # for a plain table, the columns that follow an annotation
    # The options, and the patterns of --columns and --ignore-columns, that the reader has used.
    applied: frozenset[str] = frozenset()

    @property
    def is_parsed(self) -> bool:
        """Whether opening has read all the values, so that more looks at them cost little."""
        return bool(self.empty)

    def without(self, axis: str, positions: np.ndarray, reason: str) -> "Stored":
        """A copy that lacks these labelled rows or columns, and has a note that names them."""
        whole: Axis = getattr(self, axis)
        assert whole.labels is not None, "positions would no longer serve as ids"
        kept = np.delete(np.arange(len(whole.labels)), positions)
        rows, columns = (kept, None) if axis == "rows" else (None, kept)
        ids = listing(whole.labels[positions])
        return replace(
            self,
            source=select(self.source, rows, columns),
            rows=self.rows if rows is None else whole.take(rows),
            columns=self.columns if columns is None else whole.take(columns),
            notes=(*self.notes, f"{axis.title()} of {self.name} set aside {reason}: {ids}."),
            empty=self.empty | {axis: np.flatnonzero(np.isin(kept, self.empty.get(axis, ())))},
        )


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options that concern one input, and the resources that opening it may use."""

    dataset: str | None = None
    samples: str | None = None  # used only to assign labels whose length fits both axes
    sample_labels: str | None = None
    feature_labels: str | None = None
    columns: tuple[str, ...] = ()  # patterns of names
    ignore_columns: tuple[str, ...] = ()
    absent_chunks: str = "error"
    # Counts the given ids that a sheet or a result lists as samples, to tell numeric ids from data.
    count_samples: Callable[[pd.Index], int] = lambda _: 0
    scratch: Callable[[], str]  # a fresh file path, in a folder that lives as long as the job
    memory: int  # bytes

    @property
    def patterns(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.columns, self.ignore_columns


# Names of dimensions: positive for samples, negative for features. The higher of two wins.
ROLES = {
    **dict.fromkeys(["sample", "obs", "observation", "barcode", "subject", "patient", "gsm"], 2),
    **dict.fromkeys(["cell", "time"], 1),
    **dict.fromkeys(["feature", "var", "variable", "gene", "probe", "probeset", "transcript"], -2),
}
_ROLE = re.compile(rf"({'|'.join(ROLES)})s?(?:[_. ]?(?:id|name|label|symbol)s?)?")
_KINDS = {"c": "complex numbers", "V": "records", "M": "dates", "m": "durations"}


def role(name: str) -> int:
    """How strongly a dimension's name suggests samples; 0 if it is unknown."""
    found = _ROLE.fullmatch(name.lower())
    return ROLES[found[1]] if found else 0


def check_matrix(name: str, shape: Sequence[int], dtype: np.dtype, flattened: bool = False) -> None:
    """Refuse what is not a real matrix. With `flattened`, further axes become features."""
    if dtype.kind not in REAL_KINDS:
        raise InputError(
            f"{name} is not numeric: it holds {_KINDS.get(dtype.kind, 'text or objects')} "
            f"({dtype}). Give a matrix of real numbers."
        )
    if len(shape) < 2 or (len(shape) > 2 and not flattened):
        raise InputError(
            f"{name} is {len(shape)}-D, with shape {tuple(shape)}, but a 2-D matrix is needed. "
            "Reshape it to samples x features."
        )
    if not all(shape):
        raise InputError(
            f"{name} is empty: its shape is {tuple(shape)}. Give a matrix with values."
        )
