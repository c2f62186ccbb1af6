"""What every workflow starts with: a runtime, scratch space, the opened data, and an output."""

import json
import operator
import os
import shutil
import socket
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vastpca.collection.dataset import Dataset
from vastpca.collection.inputs import Input, resolve_inputs
from vastpca.collection.open import open_dataset
from vastpca.errors import BudgetError, ClusterError, InputError, OutputError, listing
from vastpca.options import PATH_OPTIONS, READ_OPTIONS, SPECS, Options
from vastpca.preprocessing.passes import Passes
from vastpca.runtime.base import Resources, Runtime, ThreadRuntime
from vastpca.runtime.choice import open_runtime
from vastpca.runtime.processes import Owner, is_running, remover, this_process
from vastpca.sources.locations import absolute, is_url, using
from vastpca.store import publishing
from vastpca.store.publishing import OutputTransaction
from vastpca.streaming.checkpoints import Checkpoints

_SCRATCH_PREFIX, _OWNER_FILE = ".vastpca-", "owner.json"
_REMOVERS: dict[str, Any] = {}  # the processes that watch this one's scratch folders
_REMOVERS_LOCK = threading.Lock()


@dataclass(frozen=True)
class Scratch:
    """A private folder, made when it is first needed. Calling it gives a fresh path inside."""

    parent: str | None  # None: the temporary folder of the machine that asks
    name: str = field(default_factory=lambda: _SCRATCH_PREFIX + uuid.uuid4().hex)
    owner: Owner = field(default_factory=this_process, compare=False)
    allowed: bool = True

    @property
    def folder(self) -> Path:
        return Path(self.parent or tempfile.gettempdir(), self.name)

    def __call__(self) -> str:
        if not self.allowed:
            raise BudgetError(
                "This job needs temporary files, and --scratch is none. Give a --scratch folder, "
                "or raise --memory."
            )
        if (self.owner["host"], self.owner["pid"]) == (socket.gethostname(), os.getpid()):
            self.watch()
        try:
            with suppress(FileExistsError):
                self.folder.mkdir(mode=0o700, parents=True)
                (self.folder / _OWNER_FILE).write_text(json.dumps(self.owner))
        except OSError as error:
            raise OutputError(
                f"Cannot make {self.folder}: {error.strerror}. Give a writable --scratch folder."
            ) from None
        return str(self.folder / uuid.uuid4().hex)

    def watch(self) -> None:
        """Have the folder removed even if this process is killed outright."""
        with _REMOVERS_LOCK:
            if self.name not in _REMOVERS:
                _REMOVERS[self.name] = remover(str(self.folder))

    def remove(self) -> None:
        if process := _REMOVERS.pop(self.name, None):
            with process:
                process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def clear_abandoned(self) -> None:
        """Those of runs that died along with their watchers, as when a queue ends a job."""
        for other in self.folder.parent.glob(_SCRATCH_PREFIX + "[0-9a-f]" * 32):
            with suppress(OSError, ValueError):  # It is being made, or removed.
                if os.name != "posix" or other.stat().st_uid == os.getuid():
                    owner = json.loads((other / _OWNER_FILE).read_text())
                    if is_running(owner) is False:
                        shutil.rmtree(other)


@dataclass(frozen=True)
class Job:
    options: Options
    runtime: Runtime
    scratch: Scratch
    inputs: list[Input]
    dataset: Dataset
    fingerprints: dict[str, Any]

    @cached_property
    def feature_ids(self) -> list[str] | None:
        """The ids that `--features` lists."""
        ids = self.options.features
        if isinstance(ids, str):
            from vastpca.collection.tables import read_ids

            return self.runtime.call(read_ids, ids)
        return None if ids is None else [str(name) for name in ids]

    def passes(self, transaction: OutputTransaction | None = None) -> Passes:
        """For the steps of the preprocessing. With a transaction, they save checkpoints there."""
        checkpoints = Checkpoints(self.runtime, transaction, self.options.resume)
        return Passes(self.runtime, lambda: self.resources, checkpoints)

    @property
    def resources(self) -> Resources:
        """The workers there are now, with the memory that they held when the first plan was made.

        Every plan allows for the libraries that load later, so they must not be counted again.
        """
        now = self.runtime.resources()
        return replace(now, held=min(now.held, self._first_held))

    @cached_property
    def _first_held(self) -> int:
        return self.runtime.resources().held

    @property
    def free_memory(self) -> int:
        """The bytes that each worker may still take."""
        return _free_memory(self.runtime)

    @contextmanager
    def publishing(self, identity: dict[str, Any] | None = None) -> Iterator[OutputTransaction]:
        """A place to build the output in, which replaces it only if the block ends well.

        With an identity, a run that was stopped or lost its cluster is left for `--resume`.
        """
        runtime, options = self.runtime, self.options
        transaction = runtime.call(
            _begin, options, _locations(self.inputs, options), identity, this_process()
        )
        try:
            runtime.everywhere(transaction.check_visible)
            yield transaction
            self.check_unchanged()
            runtime.call(transaction.publish)
        except BaseException as error:
            resumable = identity and isinstance(error, KeyboardInterrupt | ClusterError)
            runtime.tidy(transaction.release if resumable else transaction.discard)
            if resumable:
                error.add_note("Repeat the command with --resume to continue.")
            raise

    def check_unchanged(self) -> None:
        """Passes over two versions of an input would give a result that is true of neither."""
        now = self.runtime.call(self.dataset.source.fingerprints) if self.fingerprints else {}
        if changed := [name for name, then in self.fingerprints.items() if now.get(name) != then]:
            raise InputError(
                f"{listing(changed)} changed while it was being read. Run again once nothing "
                "writes to it."
            )


@contextmanager
def open_job(
    data: Any, options: Options, client: Any = None, opener: Callable[..., Dataset] = open_dataset
) -> Iterator[Job]:
    """Files are touched only through the runtime, because a cluster's client may not see them."""
    data, options = _located(data), _with_absolute_paths(options)
    with using(options.storage_options), open_runtime(options, client) as runtime:
        runtime.everywhere(_load_libraries)
        # Objects in the caller's memory are opened where they are.
        stored = _only_locations(data)
        inputs = (runtime.everywhere if stored else operator.call)(resolve_inputs, data, options)
        if options.output:
            runtime.call(_check_output, options, _locations(inputs, options))
        scratch = Scratch(_scratch_parent(options, runtime), allowed=options.scratch != "none")
        try:
            if stored and scratch.allowed:
                runtime.call(scratch.clear_abandoned)
            if scratch.allowed and not isinstance(runtime, ThreadRuntime):
                scratch.watch()  # Workers will make the folder, and this process cannot tell when.
            threads = runtime.resources().threads
            call = runtime.call if stored else runtime.call_here
            dataset = call(opener, inputs, options, scratch, _free_memory(runtime) // 2, threads)
            fingerprints = runtime.everywhere(dataset.source.fingerprints)
            yield Job(options, runtime, scratch, inputs, dataset, fingerprints)
        finally:
            runtime.tidy(scratch.remove)


def _located(data: Any) -> Any:
    """With absolute paths, since workers have working directories of their own."""
    if isinstance(data, str | os.PathLike):
        return absolute(data)
    if isinstance(data, dict) and "path" in data:
        return data | {key: _located(data[key]) for key in ("path", "feature_sheet") if key in data}
    return [_located(item) for item in data] if isinstance(data, list | tuple) else data


def _with_absolute_paths(options: Options) -> Options:
    def located(value: Any) -> Any:
        return absolute(value) if isinstance(value, str) else value

    paths: dict[str, Any] = {}
    for name in PATH_OPTIONS:
        value = getattr(options, name)
        if (name, value if isinstance(value, str) else None) != ("scratch", "none"):
            paths[name] = tuple(map(located, value)) if SPECS[name].repeats else located(value)
    return replace(options, **paths)


def _load_libraries() -> None:
    """Unpickling this imports them: on all workers at once, and before their memory is measured."""


def _only_locations(data: Any) -> bool:
    items = data if isinstance(data, list | tuple) else [data]
    paths = (item.get("path") if type(item) is dict else item for item in items)
    return all(isinstance(path, str | None) for path in paths)


def _free_memory(runtime: Runtime) -> int:
    resources = runtime.resources()
    return max(resources.memory - resources.held, 0)


def _scratch_parent(options: Options, runtime: Runtime) -> str | None:
    """On a cluster, the output's folder is the one place known to be shared."""
    if options.scratch == "none":
        return None
    if options.scratch or isinstance(runtime, ThreadRuntime):
        return options.scratch
    output = options.output
    return str(Path(output).parent) if output and not is_url(output) else None


def _locations(inputs: list[Input], options: Options) -> list[str]:
    named = [*(given.item for given in inputs), *options.paths(*READ_OPTIONS)]
    named += [given.feature_sheet for given in inputs]
    return [item for item in named if isinstance(item, str)]


def _check_output(options: Options, inputs: list[str]) -> None:
    publishing.check(options.output or "", inputs=inputs, overwrite=options.overwrite)


def _begin(options: Options, inputs: list[str], identity: Any, owner: Owner) -> OutputTransaction:
    return publishing.begin(
        options.output or "",
        inputs=inputs,
        overwrite=options.overwrite,
        resume=options.resume,
        identity=identity,
        owner=owner,
    )
