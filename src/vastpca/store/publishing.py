"""The start of a run that writes a store: refusals, leftovers of earlier runs, and resuming."""

import json
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vastpca.errors import InputError, OptionError, OutputError, listing
from vastpca.runtime.processes import Owner, is_running, this_process
from vastpca.sources.locations import expand
from vastpca.store.paths import StorePath, write_errors
from vastpca.store.transaction import OutputTransaction, check_replaceable, prefix

__all__ = ["OutputTransaction", "begin", "check"]

_FILE_NAME = re.compile(r"\.(tsv|csv|txt|xlsx|gz|zip|h5|h5ad|hdf5|npy|npz|png|pdf|html)$", re.I)


def check(output: str, *, inputs: Sequence[str], overwrite: bool) -> None:
    """Refuse an output that may not or cannot be written. Nothing is changed."""
    place = StorePath.resolved(output)
    for source in map(StorePath.resolved, _matches(inputs)):
        if place.holds(source) or source.holds(place):
            raise OutputError(
                f"The output {place} overlaps the input {source}. Give an --output outside it."
            )
    if place.parent.location.endswith(":/"):
        raise OutputError(f"{place} is a whole bucket. Give an --output inside it.")
    with write_errors(place):
        check_replaceable(place, overwrite)
        if suffix := _FILE_NAME.search(place.name):
            raise OutputError(
                f"{place} would be a Zarr store, and not a {suffix[0]} file. End --output in .zarr."
            )
        if not place.is_remote:
            above = next(path for path in Path(place.location).parents if path.exists())
            if not (above.is_dir() and os.access(above, os.W_OK | os.X_OK)):
                raise OutputError(
                    f"Cannot write {place}: {above} is not a writable folder. Give another "
                    "--output."
                )


def begin(
    output: str,
    *,
    inputs: Sequence[str],
    overwrite: bool,
    resume: bool = False,
    identity: dict[str, Any] | None = None,
    owner: Owner | None = None,
) -> OutputTransaction:
    """Make this run's staging place, or with `resume` take over that of a stopped run.

    `identity` is JSON that must be equal for a run to be resumed; a run without one never is.
    `owner` is the driver's `this_process()`, for when this is called on a worker.
    """
    place = StorePath.resolved(output)
    identity = json.loads(json.dumps(identity))
    with write_errors(place):
        earlier = _earlier_runs(place)
        stopped = [run for run, about in earlier.items() if is_running(about["owner"]) is False]
        for run in stopped:
            OutputTransaction(place, run).restore()
        check(output, inputs=inputs, overwrite=overwrite)
        resumed = _resumable(place, earlier, identity) if resume and identity else None
        for run in set(stopped) - {resumed}:
            OutputTransaction(place, run).discard()
        transaction = OutputTransaction(place, resumed or uuid.uuid4().hex[:16], overwrite)
        try:
            transaction.claim(owner or this_process(), identity)
        except OSError:
            if not resumed:
                transaction.discard()
            raise
    return transaction


def _matches(inputs: Sequence[str]) -> Iterator[str]:
    for pattern in inputs:
        yield pattern
        with suppress(InputError):  # Opening the data reports an absent input.
            yield from expand(pattern)


def _earlier_runs(output: StorePath) -> dict[str, dict[str, Any]]:
    """The description of each run that has a place here. Half-removed places are cleared."""
    pattern = re.compile(re.escape(prefix(output)) + "([0-9a-f]{16})")
    runs = [match[1] for name in output.parent.names() if (match := pattern.fullmatch(name))]
    found = {}
    for transaction in (OutputTransaction(output, run) for run in runs):
        # The description is written first and may be deleted first, so look in this order.
        has_parts = transaction.store.exists() or transaction.work.exists()
        with suppress(PermissionError):  # Another user's.
            if about := transaction.description():
                found[transaction.run] = about
            elif has_parts:
                transaction.discard()
    return found


def _resumable(output: StorePath, earlier: dict[str, dict[str, Any]], identity: Any) -> str | None:
    for about in earlier.values():
        if is_running(owner := about["owner"]):
            raise OutputError(
                f"Process {owner['pid']} on {owner['host']} is still writing {output}. Wait for "
                "it or stop it, then --resume."
            )
    changes = {run: list(_changes(about["identity"], identity)) for run, about in earlier.items()}
    closest = min(changes, key=lambda run: len(changes[run]), default=None)
    if closest and changes[closest]:
        raise OptionError(
            f"Cannot resume {output}: {listing(changes[closest])} changed since that run. Undo "
            "the change, or leave out --resume to start again."
        )
    return closest


def _changes(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """The names of the entries that differ, such as `scale (options)`."""
    if isinstance(old, dict) and isinstance(new, dict) and len(path) < 2:
        for key in old | new:
            yield from _changes(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield f"{path[1]} ({path[0]})" if len(path) == 2 else "".join(path) or "the job"
