"""Publishing a store: it is built in a hidden folder beside the output, and appears only whole.

`check` refuses a bad output early, `begin` starts or resumes an `OutputTransaction`, and the
transaction is then published or discarded. A marker in the store's root says which run wrote it,
and whether that run finished.
"""

import io
import json
import os
import re
import uuid
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from vastpca.errors import InputError, OptionError, OutputError, listing
from vastpca.runtime.processes import Owner, is_running, this_process
from vastpca.sources.locations import expand, reason
from vastpca.store.paths import ROOT, StorePath, sync_file, write_errors

_FILE_NAME = re.compile(r"\.(tsv|csv|txt|xlsx|gz|zip|h5|h5ad|hdf5|npy|npz|png|pdf|html)$", re.I)
_OUR_FILE = re.compile(r"/(zarr\.json|c([./]\d+)*)$")


@dataclass(frozen=True)
class OutputTransaction:
    """One run's hidden folder. It is a plain value, so its methods may be called on any worker."""

    output: StorePath
    run: str
    overwrite: bool = False

    @property
    def folder(self) -> StorePath:
        return self.output.parent / f"{_prefix(self.output)}{self.run}"

    @property
    def store(self) -> StorePath:
        return self.folder / "store"

    @property
    def location(self) -> str:
        """Where the Zarr group is built."""
        return self.store.location

    @property
    def work(self) -> StorePath:
        """For whatever the run needs and the result does not."""
        return self.folder / "work"

    def claim(self, owner: Owner, identity: dict[str, Any] | None) -> None:
        self.folder.make()
        (self.folder / "run.json").write_json({"owner": owner, "identity": identity})
        self.store.make()
        self.work.make()

    def description(self) -> dict[str, Any]:
        """The `owner` and `identity` of the last claim; empty if there was none."""
        return (self.folder / "run.json").read_json()

    def release(self) -> None:
        """Leave the folder to be resumed or cleared, though the owner's process lives on."""
        with write_errors(self.output):
            if (description := self.description()).get("owner"):
                (self.folder / "run.json").write_json(description | {"owner": {}})

    def check_visible(self) -> None:
        """Refuse unless this machine sees the folder, whose random name proves it is shared."""
        with write_errors(self.output):
            if not self.description():
                raise OutputError(
                    f"{self.output.parent} is not the same folder everywhere. Give an --output on "
                    "storage that all workers share."
                )

    def save_checkpoint(self, key: str, arrays: list[np.ndarray]) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for index, array in enumerate(arrays):
                with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        with write_errors(self.output):
            self._checkpoint(key).write(content.getvalue())

    def load_checkpoint(self, key: str) -> list[np.ndarray] | None:
        """What was saved under the key; None if it is absent or fails its checksum."""
        torn = (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError)
        with write_errors(self.output), suppress(*torn):
            archive = np.load(io.BytesIO(self._checkpoint(key).read()), allow_pickle=False)
            return [archive[name] for name in archive.files]
        return None

    def publish(self) -> None:
        """Put the finished group at the output, and remove everything else of this run."""
        with write_errors(self.output):
            # If a worker dies during this call or just after it, Dask has another repeat it.
            if read_marker(self.output).get("run") != self.run:
                self.check_visible()
                root = finished_root(self.store, self.run)
                old = _check_replaceable(self.output, self.overwrite)
                (self.store / ROOT).write_json(root)
                if self.output.is_remote:
                    self._redirect(old, marker_of(root))
                else:
                    self._swap()
        self.discard()

    def discard(self) -> None:
        """Remove this run's folder, unless that holds the only whole result."""
        with write_errors(self.output):
            self.recover()
            self.folder.remove()

    def recover(self) -> None:
        """Leave a whole result at the output, wherever this run's publishing stopped."""
        if not self.output.is_remote:
            if not self.output.exists() and {"store", "next"} & set(self.folder.names()):
                with suppress(FileNotFoundError):
                    (self.folder / "previous").rename(self.output)
            return
        marker = read_marker(self.output)
        if marker.get("run") != self.run or marker["complete"]:
            return
        if not marker_of(root := (self.store / ROOT).read_json()):
            return
        for is_last in (False, True):
            try:
                self._copy(root)
                return
            except Exception as error:
                if is_last:
                    with suppress(OutputError):
                        self.release()
                    raise OutputError(
                        f"Cannot finish writing {self.output}: {reason(error)}. The new result is "
                        f"whole in {self.store}, where vastpca reads it meanwhile. The next run to "
                        "this output moves it into place."
                    ) from None

    def _swap(self) -> None:
        if not self.output.exists():
            self.store.rename(self.output)
            return
        self.store.sync()  # Or a power cut could damage the new result after the old one is gone.
        # Under another name, so that a resumed run never takes the old result for its own parts.
        new, old = self.folder / "next", self.folder / "previous"
        new.remove()
        old.remove()
        self.store.rename(new)
        try:
            if not new.exchange(self.output):
                self.output.rename(old)
                new.rename(self.output)
        finally:
            self.recover()
        sync_file(Path(self.output.parent.location))

    def _redirect(self, old: dict[str, Any], new: dict[str, Any]) -> None:
        """Object storage cannot rename. One write sends readers to this run's folder instead."""
        if old and not old["complete"]:
            rival = OutputTransaction(self.output, old["run"])
            if rival.description():
                raise OutputError(
                    f"Another run is writing {self.output}. If it has stopped, remove the file "
                    f"{rival.folder / 'run.json'} and run again."
                )
        members = old.get("members", {}) | new["members"]
        (self.output / ROOT).write_json(unfinished_root(self.run, members))

    def _copy(self, root: dict[str, Any]) -> None:
        files = self.store.sizes().keys() - {ROOT}
        self.output.remove_files(self.output.sizes().keys() - files - {ROOT})
        self.store.copy_files(sorted(files), self.output)
        (self.output / ROOT).write_json(root)

    def _checkpoint(self, key: str) -> StorePath:
        return self.work / f"{quote(key, safe='')}.npz"


def check(output: str, *, inputs: Sequence[str], overwrite: bool) -> None:
    """Refuse an output that may not or cannot be written. Nothing is changed."""
    target = StorePath.resolved(output)
    for source in map(StorePath.resolved, _matches(inputs)):
        if target.holds(source) or source.holds(target):
            raise OutputError(
                f"The output {target} overlaps the input {source}. Give an --output outside it."
            )
    if target.parent.location.endswith(":/"):
        raise OutputError(f"{target} is a whole bucket. Give an --output inside it.")
    with write_errors(target):
        _check_replaceable(target, overwrite)
        if suffix := _FILE_NAME.search(target.name):
            raise OutputError(
                f"{target} would be a Zarr store, not a {suffix[0]} file. End --output in .zarr."
            )
        if not target.is_remote:
            above = next(path for path in Path(target.location).parents if path.exists())
            if not (above.is_dir() and os.access(above, os.W_OK | os.X_OK)):
                raise OutputError(
                    f"Cannot write {target}: {above} is not a writable folder. Give another "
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
    """Create this run's hidden folder, or with `resume` take over that of a stopped run.

    `identity` is JSON that must be equal for a run to be resumed; a run without one never is.
    `owner` is the driver's `this_process()`, for when this is called on a worker.
    """
    target = StorePath.resolved(output)
    identity = json.loads(json.dumps(identity))
    with write_errors(target):
        earlier, stopped = recover_stopped(target)
        resumed = _resumable(target, earlier, identity) if resume and identity else None
        if resumed:
            OutputTransaction(target, resumed).recover()
        check(output, inputs=inputs, overwrite=overwrite)
        for run in set(stopped) - {resumed}:
            OutputTransaction(target, run).discard()
        transaction = OutputTransaction(target, resumed or uuid.uuid4().hex[:16], overwrite)
        try:
            transaction.claim(owner or this_process(), identity)
        except OSError:
            if not resumed:
                transaction.discard()
            raise
    return transaction


def recover_stopped(output: StorePath) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Finish or undo what stopped runs left half published. Returns all runs, and those."""
    with write_errors(output):
        earlier = _earlier_runs(output)
        stopped = [run for run, about in earlier.items() if is_running(about["owner"]) is False]
        for run in stopped:
            OutputTransaction(output, run).recover()
    return earlier, stopped


def _matches(inputs: Sequence[str]) -> Iterator[str]:
    for pattern in inputs:
        yield pattern
        with suppress(InputError):  # Opening the data reports an absent input.
            yield from expand(pattern)


def locate(output: StorePath) -> tuple[StorePath, dict[str, Any]]:
    """Where an output's whole result lies, and its root: elsewhere if publishing is under way."""
    root = (output / ROOT).read_json()
    marker = marker_of(root)
    if marker and not marker.get("complete"):
        others = [each.store for each in _transactions(output) if each.run == marker["run"]]
    elif not (root or output.is_remote or output.exists()):
        others = [each.folder / "previous" for each in _transactions(output)]
    else:
        return output, root
    for other in others:
        if marker_of(found := (other / ROOT).read_json()).get("complete"):
            return other, found
    return output, (output / ROOT).read_json()  # The run may have finished meanwhile.


def _transactions(output: StorePath) -> list[OutputTransaction]:
    pattern = re.compile(re.escape(_prefix(output)) + "([0-9a-f]{16})")
    matches = map(pattern.fullmatch, output.parent.names())
    return [OutputTransaction(output, match[1]) for match in matches if match]


def _earlier_runs(output: StorePath) -> dict[str, dict[str, Any]]:
    """The description of each run that has a hidden folder here. Half-removed ones are cleared."""
    found = {}
    for transaction in _transactions(output):
        with suppress(PermissionError):  # Another user's.
            # The description is written first and may be deleted first, so look in this order.
            has_parts = {"store", "work", "next", "previous"} & set(transaction.folder.names())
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


def _prefix(output: StorePath) -> str:
    return f".{output.name}.vastpca-"


def _check_replaceable(output: StorePath, overwrite: bool) -> dict[str, Any]:
    """Refuse unless the output is absent, or may be replaced and holds only what vastpca wrote.

    Returns its marker.
    """
    if not (marker := read_marker(output)):
        if output.exists() and (output.is_file() or not all(map(is_litter, output.names()))):
            raise OutputError(
                f"{output} exists and vastpca did not write it, so not even --overwrite replaces "
                "it. Give another --output."
            )
        return marker
    members = {ROOT, *marker.get("members", ())}
    inner = [name for name in output.sizes() if name.partition("/")[0] in members and name != ROOT]
    foreign = {*output.names(), *filterfalse(_OUR_FILE.search, inner)} - members
    if foreign := set(filterfalse(is_litter, foreign)):
        raise OutputError(
            f"{output} holds {listing(sorted(foreign))}, which vastpca did not write and will not "
            "delete. Move that away, or give another --output."
        )
    if not overwrite and marker.get("complete", True):
        raise OutputError(f"{output} exists. Add --overwrite to replace it.")
    return marker


def marker_of(root: dict[str, Any]) -> dict[str, Any]:
    """The completion marker in a root's metadata; empty for a foreign store."""
    attributes = root.get("attributes")
    marker = attributes.get("vastpca") if isinstance(attributes, dict) else None
    return marker if isinstance(marker, dict) and "run" in marker else {}


def read_marker(store: StorePath) -> dict[str, Any]:
    return marker_of((store / ROOT).read_json())


def unfinished_root(run: str, members: dict[str, int]) -> dict[str, Any]:
    """The root of a store that is being copied. It is no Zarr group, so no library opens it."""
    marker = {"run": run, "complete": False, "members": members}
    return {"zarr_format": 3, "node_type": "unfinished", "attributes": {"vastpca": marker}}


def finished_root(store: StorePath, run: str) -> dict[str, Any]:
    """The root of the group in `store`, with the marker and the consolidated metadata."""
    files = store.sizes()
    root = (store / ROOT).read_json() or {"zarr_format": 3, "node_type": "group"}
    nodes = [name.removesuffix(f"/{ROOT}") for name in files if name.endswith(f"/{ROOT}")]
    documents = store.map(lambda node: (store / node / ROOT).read_json(), nodes)
    metadata = dict(zip(nodes, documents, strict=True))
    marker = {"run": run, "complete": True, "members": member_sizes(files)}
    return root | {
        "attributes": root.get("attributes", {}) | {"vastpca": marker},
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": metadata},
    }


def member_sizes(files: dict[str, int]) -> dict[str, int]:
    """The bytes of each array or subgroup, by which readers notice an absent or short chunk."""
    sizes: Counter[str] = Counter()
    for name, size in files.items():
        if name != ROOT and not is_litter(name):
            sizes[name.partition("/")[0]] += size
    return dict(sizes)


def is_litter(name: str) -> bool:
    """Whether a file is left by a killed writer or a file browser."""
    last = name.rpartition("/")[2]
    return last in ("", ".DS_Store") or last.startswith("._") or last.endswith(".partial")
