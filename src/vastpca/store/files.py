"""Writes single files, such as tables and figures, whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vastpca.errors import OutputError
from vastpca.store.record import Record

FilePath = str | os.PathLike[str]
_TABLE_SUFFIXES = (".tsv", ".txt", ".tab", ".csv", ".xlsx")


@contextmanager
def writing(path: FilePath, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary sibling of `path`, with its suffix, and rename it into place."""
    if "://" in os.fspath(path):
        raise OutputError("Tables and figures are written to local files. Give -o a path.")
    target = Path(path).expanduser()
    partial = target.parent / f".partial-{secrets.token_hex(4)}{target.suffix}"
    try:
        check_free(target, overwrite)
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        check_free(target, overwrite)  # It may have appeared meanwhile.
        partial.replace(target)
    except OSError as error:
        raise OutputError(
            f"Cannot write {target}: {error.strerror or error}. Give -o another path."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def protect_inputs(path: FilePath, record: Record, *others: object) -> None:
    """Refuse to write into the result, or over any part of what the fit read or of `others`."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    if record.location and _lies_in(target, record.location):
        raise OutputError(f"{path} would be part of the result, which is an input. Change -o.")
    options = record.attrs.get("options", {})
    read: list[object] = [part["name"] for part in record.attrs.get("inputs", ())]
    read += [options.get(name) for name in ("sheet", "features", "manifest")]
    for source in (*read, *others):
        if isinstance(source, str | os.PathLike) and _lies_in(target, source) and target.exists():
            raise OutputError(f"{path} is an input, and is never replaced. Change -o.")


def _lies_in(target: Path, source: FilePath) -> bool:
    with suppress(OSError):
        read = Path(source).expanduser()
        return any(place.exists() and place.samefile(read) for place in (target, *target.parents))
    return False


def is_table(path: FilePath) -> bool:
    """Whether an output that may be a table or a store is a table."""
    return os.fspath(path).lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES)


def check_free(path: FilePath, overwrite: bool) -> None:
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        raise OutputError(f"{target} is not a regular file. Give -o the name of a file.")
    if target.exists() and not overwrite:
        raise OutputError(f"{target} exists. Add --overwrite to replace it, or change -o.")
