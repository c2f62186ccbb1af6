"""The folder beside an output in which one run builds it."""

import io
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import numpy as np

from vastpca.errors import OutputError, listing
from vastpca.runtime.processes import Owner
from vastpca.store import completion
from vastpca.store.paths import StorePath, write_errors


@dataclass(frozen=True)
class OutputTransaction:
    """A run's own place. It is a plain value, so its methods may be called on any worker."""

    output: StorePath
    run: str
    overwrite: bool = False

    @property
    def folder(self) -> StorePath:
        return self.output.parent / f"{prefix(self.output)}{self.run}"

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
        """Leave the place to be resumed or cleared, though the owner's process lives on."""
        with write_errors(self.output):
            if (description := self.description()).get("owner"):
                (self.folder / "run.json").write_json(description | {"owner": {}})

    def check_visible(self) -> None:
        """The folder's name is random, so only shared storage can have it."""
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
            self._checkpoint(key).write(content.getbuffer())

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
            mark = completion.read_mark(self.output)
            # If a worker dies just after publishing, Dask has another do it again.
            if not (mark.get("run") == self.run and mark["complete"]):
                self.check_visible()
                root = completion.finished_root(self.store, self.run)
                check_replaceable(self.output, self.overwrite)
                (self._copy if self.output.is_remote else self._swap)(root)
        self.discard()

    def discard(self) -> None:
        with write_errors(self.output):
            self.restore()
            self.folder.remove()

    def restore(self) -> None:
        """Put the old result back, if this run stopped between the two renames of its swap."""
        previous = self.folder / "previous"
        if not self.output.is_remote and self.store.exists() and not self.output.exists():
            with suppress(FileNotFoundError):
                previous.rename(self.output)

    def _swap(self, root: dict[str, Any]) -> None:
        (self.store / completion.ROOT).write_json(root)
        try:
            if self.output.exists():
                self.output.rename(self.folder / "previous")
            self.store.rename(self.output)
        finally:
            self.restore()

    def _copy(self, root: dict[str, Any]) -> None:
        """Object storage cannot rename, so readers are turned away until the root is written."""
        mark = completion.read_mark(self.output)
        if mark and not mark["complete"] and mark["run"] != self.run:
            rival = OutputTransaction(self.output, mark["run"])
            if rival.description():
                raise OutputError(
                    f"Another run is writing {self.output}. If it has stopped, remove "
                    f"{rival.folder} and run again."
                )
        members = mark.get("members", {}) | completion.mark_of(root)["members"]
        (self.output / completion.ROOT).write_json(completion.unfinished_root(self.run, members))
        self.output.remove_files([name for name in self.output.sizes() if name != completion.ROOT])
        self.store.copy_files([n for n in self.store.sizes() if n != completion.ROOT], self.output)
        (self.output / completion.ROOT).write_json(root)

    def _checkpoint(self, key: str) -> StorePath:
        return self.work / f"{quote(key, safe='')}.npz"


def prefix(output: StorePath) -> str:
    return f".{output.name}.vastpca-"


def check_replaceable(output: StorePath, overwrite: bool) -> None:
    """Refuse unless the place is free, or may be replaced and holds only what vastpca wrote."""
    if not output.exists():
        return
    mark = completion.read_mark(output)
    names = [name for name in output.names() if not completion.is_litter(name)]
    if not mark and (names or output.is_file()):
        raise OutputError(
            f"{output} exists and vastpca did not write it, so not even --overwrite replaces it. "
            "Give another --output."
        )
    if foreign := sorted(set(names) - {completion.ROOT, *mark.get("members", ())}):
        raise OutputError(
            f"{output} holds {listing(foreign)}, which vastpca did not write and will not delete. "
            "Move that away, or give another --output."
        )
    if not overwrite and mark.get("complete", True):
        raise OutputError(f"{output} exists. Add --overwrite to replace it.")
