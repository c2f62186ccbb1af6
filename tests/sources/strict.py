"""A source that uses every liberty of the interface, and records what it is asked for."""

import numpy as np
from scipy import sparse

from vastpca.kernels.buffers import Buffers
from vastpca.sources.base import Source

LAYOUTS = ("C", "F", "csr", "csc")


class StrictSource(Source):
    """Its values are read-only and live in the caller's buffers, so the next read spoils them."""

    def __init__(self, array, layout="C", chunks=(1, 1)):
        self.array, self.layout, self.chunks = array, layout, chunks
        self.shape, self.dtype = array.shape, array.dtype
        self.reads = []
        if layout in ("csr", "csc"):
            self.density = np.count_nonzero(array) / array.size

    def read(self, rows, columns, buffers):
        for span, length in zip((rows, columns), self.shape, strict=True):
            assert 0 <= span.start < span.stop <= length
            assert span.step is None
        self.reads.append((rows, columns))
        values = self.array[rows, columns]
        if self.density is None:
            return _lent(values, buffers) if self.layout == "C" else _lent(values.T, buffers).T
        matrix = sparse.csr_array(values).asformat(self.layout)
        matrix.data = _lent(matrix.data, buffers)
        return matrix

    def fingerprints(self):
        return {f"array {id(self.array)}": 0}

    def chunks_read(self):
        """How many times each chunk was decoded."""
        counts = np.zeros(-(-np.array(self.shape) // self.chunks), int)
        for spans in self.reads:
            sides = zip(spans, self.chunks, strict=True)
            counts[tuple(slice(s.start // n, -(-s.stop // n)) for s, n in sides)] += 1
        return counts


def _lent(values, buffers):
    copy = buffers.array(values.shape, values.dtype)
    copy[...] = values
    copy.flags.writeable = False
    return copy


def dense(source, rows=None, columns=None, buffers=None):
    """A rectangle as an array of its own, after checking that the read kept the contract."""
    rows, columns = rows or slice(0, source.shape[0]), columns or slice(0, source.shape[1])
    values = source.read(rows, columns, buffers or Buffers())
    assert values.dtype == source.dtype
    assert sparse.issparse(values) == (source.density is not None)
    if source.density is None:
        return values.copy()
    assert type(values)(
        (values.data, values.indices, values.indptr), values.shape
    ).has_canonical_format
    return values.toarray()
