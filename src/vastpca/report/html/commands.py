"""The commands that a report prints, each ready to paste."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vastpca.options import flag
from vastpca.sources.locations import redacted
from vastpca.store.record import Record


@dataclass(frozen=True)
class Commands:
    """For one result, with what the report was given beside it."""

    record: Record
    sheets: list[Any]
    categorical: list[str]
    label_by: str | None
    overlay: Record | None

    @property
    def has_files(self) -> bool:
        """Whether a command line can name all that the figures were drawn from."""
        stored = all(each.location for each in (self.record, self.overlay) if each)
        return stored and all(isinstance(sheet, str | os.PathLike) for sheet in self.sheets)

    @property
    def stem(self) -> str:
        """What the names of the outputs start with."""
        return Path(_location(self.record)).stem.lstrip("-.") or "pca"

    def plot(self, kind: str, **options: Any) -> str:
        """What draws that figure: a command if there can be one, or else a call in Python."""
        if self.has_files:
            return f"{self.plot_start(kind, **options)} -o {shlex.quote(f'{self.stem}-{kind}.svg')}"
        given = {"categorical": self.categorical, "label_by": self.label_by, **options}
        keywords = [
            f"{key}={key if isinstance(value, Record) else repr(value)}"
            for key, value in given.items()
            if value
        ]
        return f"result.plot.{kind}({', '.join(keywords + ['sheet=sheet'] * bool(self.sheets))})"

    def plot_start(self, kind: str, **options: Any) -> str:
        """The command without its output."""
        sheets = [_absolute(sheet) for sheet in self.sheets]
        given: dict[str, Any] = {
            "sheet": sheets,
            "categorical": self.categorical,
            "label_by": self.label_by,
        }
        words = ["vastpca", "plot", _location(self.record), kind]
        for name, value in (options | given).items():
            if name == "components":
                value = ",".join(map(str, value))
            elif isinstance(value, Record):
                value = _location(value)
            words += _flags(name, value if isinstance(value, list) else [value])
        return shlex.join(words)

    def outliers(self) -> str:
        if not self.record.location:
            return "result.outliers()"
        table = f"{self.stem}-outliers.tsv"
        return shlex.join(["vastpca", "outliers", _location(self.record), "-o", table])


def _flags(name: str, values: Iterable[Any]) -> list[str]:
    words = []
    for text in (str(value) for value in values if value is not None):
        # Apart from its flag, a value that starts with a dash would be taken for another flag.
        words += [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]
    return words


def _location(record: Record) -> str:
    return _absolute(record.location or "")


def _absolute(path: Any) -> str:
    text = os.fspath(path)
    return redacted(text) if "://" in text else str(Path(text).expanduser().absolute())
