"""Chooses the runtime that the options ask for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vastpca.options import Options
from vastpca.streaming.progress import Progress
from vastpca.streaming.runtime import Runtime, ThreadRuntime


@contextmanager
def open_runtime(options: Options, client: Any = None) -> Iterator[Runtime]:
    yield ThreadRuntime(Progress(options.quiet), options.memory, options.threads)
