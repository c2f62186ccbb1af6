"""Opening text that a test has just written."""

from itertools import count

from vastpca.formats.registry import open_stored
from vastpca.formats.stored import Request
from vastpca.kernels.buffers import Buffers

_numbers = count()


def request_in(folder, memory=10**8, **options):
    return Request(
        scratch=lambda: str(folder / f"scratch{next(_numbers)}"), memory=memory, **options
    )


def written(folder, content):
    path = folder / f"table{next(_numbers)}.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def opened(folder, content, **options):
    return open_stored(written(folder, content), request_in(folder, **options))


def values_of(stored):
    height, width = stored.source.shape
    return stored.source.read(slice(0, height), slice(0, width), Buffers())


def labels_of(stored):
    return [None if a.labels is None else list(a.labels) for a in (stored.rows, stored.columns)]
