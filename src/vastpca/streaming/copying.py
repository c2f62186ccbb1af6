"""Gives a run its working copy, and tells afterwards what became of it."""

import uuid
from functools import partial
from operator import methodcaller
from typing import Any
from weakref import WeakKeyDictionary

from vastpca.runtime.base import Runtime
from vastpca.sources.base import Source
from vastpca.sources.views.copied import Copied
from vastpca.sources.working_copy import WorkingCopy

# Of a worker's free memory: what the copy may take while no solver's plan gives it more.
_USUAL_SHARE = 0.25
_NAMES: WeakKeyDictionary[Runtime, str] = WeakKeyDictionary()


def start_copy(runtime: Runtime, scratch: str | None) -> None:
    """From now on, each worker's tasks get its own `WorkingCopy`, until the runtime closes."""
    resources, name = runtime.resources(), uuid.uuid4().hex
    memory = int(_USUAL_SHARE * max(resources.memory - resources.held, 0))
    runtime.keep(partial(WorkingCopy, name, memory, scratch))
    _NAMES[runtime] = name


def copied(source: Source, runtime: Runtime, counted: bool = False) -> Source:
    """The same values, of which each is read once, if the run has a copy with space for them."""
    if source.in_memory or runtime not in _NAMES:
        return source
    return Copied(source, _NAMES[runtime], counted)


def copy_usage(runtime: Runtime, cells: int) -> dict[str, Any]:
    """Over the workers that are left: the copy's bytes, and the reads of a source of this size."""
    usages = runtime.with_kept(methodcaller("usage")) if runtime in _NAMES else []
    return {
        "memory": sum(usage.memory for usage in usages),
        "disk": sum(usage.disk for usage in usages),
        "folder": next((usage.folder for usage in usages if usage.folder), None),
        "source_reads": round(sum(usage.cells_read for usage in usages) / max(cells, 1), 2),
    }
