"""Compressed sparse matrices, wherever their three vectors lie."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from vastpca.errors import InputError
from vastpca.kernels.buffers import Buffers
from vastpca.sources.arrays import REAL_KINDS, ArraySource, converted
from vastpca.sources.base import Source, Values
from vastpca.sources.pieces import concatenated
from vastpca.sources.raw import RawSource
from vastpca.sources.remote import HELD_BYTES

PIECE_VALUES = 1 << 19  # read at once, when only part of each line is wanted
BYTES_IN_USE = 32  # of one stored value while it is read, preprocessed and arranged


class Vectors(NamedTuple):
    """The arrays of CSR or CSC storage, each as a matrix of one column."""

    data: Source
    indices: Source
    indptr: Source


class SparseSource(Source):
    """A "csr" or "csc" matrix. Its lines are the rows of the one and the columns of the other.

    Every read checks indices and pointers, because the compiled kernels do not check bounds.
    """

    def __init__(self, name: str, vectors: Vectors, shape: tuple[int, int], format: str) -> None:
        self.name, self.vectors, self.format = name, vectors, format
        self.shape = (int(shape[0]), int(shape[1]))
        self._indptr = vectors.indptr
        self.dtype, self.in_memory = vectors.data.dtype, vectors.data.in_memory
        lines, self.length = self._by_line(*self.shape)
        if vectors.indptr.shape[0] != lines + 1 or self.length < 0:
            raise damaged(name, f"its indptr does not fit its shape, {shape[0]:,} x {shape[1]:,}")
        if not all(vector.dtype.kind in "iu" for vector in vectors[1:]):
            raise damaged(name, "its indices or indptr are not integers")

        pointers = self._pointers(slice(0, lines), Buffers())
        if self.remote:  # A prefetch needs the pointers, and may not wait for them.
            narrow = pointers.astype(np.min_scalar_type(pointers[-1]))
            self.vectors = vectors._replace(indptr=ArraySource(narrow[:, None]))
        stored = int(pointers[-1] - pointers[0])
        self.density = stored / max(lines * self.length, 1)
        # The most values in any 1, 2, 4, ... adjacent lines, which bounds the memory of a read.
        runs = (1 << power for power in range(lines.bit_length()))
        self.fullest = [int((pointers[run:] - pointers[:-run]).max()) for run in runs]
        chunk = max(vectors.data.chunks[0], vectors.indices.chunks[0])
        lines_a_chunk = max(1, min(chunk * lines // max(stored, 1), lines))
        self.chunks = self._by_line(lines_a_chunk, self.length)

    def _by_line(self, of_rows: Any, of_columns: Any) -> tuple[Any, Any]:
        return (of_rows, of_columns) if self.format == "csr" else (of_columns, of_rows)

    @property
    def remote(self) -> bool:
        return self.vectors.data.remote

    def prefetch(self, rows: slice, columns: slice) -> None:
        for pointers in self._runs(rows, columns, Buffers()) if self.remote else ():
            if pointers[0] < pointers[-1]:
                for vector in self.vectors[:2]:
                    vector.prefetch(slice(int(pointers[0]), int(pointers[-1])), slice(0, 1))

    def read(self, rows: slice, columns: slice, buffers: Buffers) -> Values:
        self.prefetch(rows, columns)
        runs, part = self._runs(rows, columns, buffers["indptr"]), self._by_line(rows, columns)[1]
        if part.stop - part.start == self.length:
            values = self._lines(runs[0], buffers)
        else:
            values = concatenated([self._lines(run, buffers)[:, part] for run in runs], 0)
        return values if self.format == "csr" else values.T

    def _runs(self, rows: slice, columns: slice, buffers: Buffers) -> list[np.ndarray]:
        """The pointers of each run of lines that is read at once."""
        lines, part = self._by_line(rows, columns)
        pointers = self._pointers(lines, buffers)
        if part.stop - part.start == self.length:
            return [pointers]
        cuts = np.arange(pointers[0], pointers[-1], self._piece())[1:]
        bounds = [0, *np.unique(np.searchsorted(pointers, cuts)), len(pointers) - 1]
        return [pointers[a : b + 1] for a, b in pairwise(bounds)]

    def _piece(self) -> int:
        return max(PIECE_VALUES, 4 * self.vectors.data.chunks[0])

    def _pointers(self, lines: slice, buffers: Buffers) -> np.ndarray:
        data, indices, indptr = self.vectors
        pointers = _run(indptr, lines.start, lines.stop + 1, buffers).astype(np.int64)
        if pointers[0] < 0 or (pointers[1:] < pointers[:-1]).any():
            raise damaged(self.name, "its indptr does not rise from 0")
        if pointers[-1] > min(data.shape[0], indices.shape[0]):
            raise damaged(self.name, "its indptr points past the end of its data or indices")
        return pointers

    def _lines(self, pointers: np.ndarray, buffers: Buffers) -> csr_array:
        """Whole lines, as rows."""
        start, stop = int(pointers[0]), int(pointers[-1])
        data = _run(self.vectors.data, start, stop, buffers["data"])
        indices = _run(self.vectors.indices, start, stop, buffers["indices"])
        if stop > start and not 0 <= indices.min() <= indices.max() < self.length:
            wild = indices[((indices < 0) | (indices >= self.length)).argmax()]
            raise damaged(self.name, f"it has the index {wild:,} on an axis of {self.length:,}")
        width = np.dtype(np.int32 if max(stop - start, self.length) < 2**31 else np.int64)
        indices = converted(indices[:, None], width, buffers["narrowed"]).ravel()
        # SciPy would copy a view whose base looks much larger, so the base is hidden from it.
        arrays = np.asarray(data.data), np.asarray(indices.data), (pointers - start).astype(width)
        values = csr_array(arrays, shape=(len(pointers) - 1, self.length))
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
        return values

    def overhead(self, height: int, width: int) -> int:
        count, part = self._by_line(height, width)
        most = sum(full for power, full in enumerate(self.fullest) if count >> power & 1)
        at_once, spare = most, most  # Unsorted lines are copied.
        if part < self.length:
            at_once = min(most, self._piece() + sum(self.fullest[:1]))
            most = min(most, count * part)
            spare = most + 2 * at_once  # The pieces lie beside their concatenation.
        above_average = max(0.0, most - height * width * (self.density or 0))
        reading = sum(vector.overhead(at_once, 1) for vector in self.vectors[:2])
        if self.remote:  # Both vectors count the bytes that one thread fetches ahead.
            reading = max(reading - HELD_BYTES, reading // 2)
        wide_indices = at_once * 8 * (self.vectors.indices.dtype != np.int32)
        held = above_average * BYTES_IN_USE + spare * (self.dtype.itemsize + 4)
        return int(held + reading + wide_indices + 24 * count)

    def fingerprints(self) -> dict[str, Any]:
        vectors = (*self.vectors[:2], self._indptr)
        return {k: v for vector in vectors for k, v in vector.fingerprints().items()}


def damaged(name: str, problem: str) -> InputError:
    return InputError(f"The sparse matrix {name} is damaged: {problem}. Write it again.")


class SparseArraySource(SparseSource):
    """A SciPy matrix. CSR and CSC are read in place; other formats are first copied to CSR."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in REAL_KINDS:
            raise InputError(
                f"The sparse array has shape {matrix.shape} and type {matrix.dtype}. "
                "Give a matrix of real numbers."
            )
        if matrix.format != "csc":
            matrix = matrix.tocsr()
        vectors = Vectors(*(ArraySource(getattr(matrix, v)[:, None]) for v in Vectors._fields))
        super().__init__("in memory", vectors, matrix.shape, matrix.format)


def save_sparse(matrix: Any, path_prefix: str) -> Source:
    """Write a CSR or CSC matrix to three temporary files, and return their source."""

    def saved(name: str) -> Source:
        vector, path = getattr(matrix, name), f"{path_prefix}.{name}"
        vector.tofile(path)
        return RawSource(path, (len(vector), 1), vector.dtype, temporary=True)

    vectors = Vectors(*map(saved, Vectors._fields))
    return SparseSource(path_prefix, vectors, matrix.shape, matrix.format)


def _run(vector: Source, start: int, stop: int, buffers: Buffers) -> np.ndarray:
    if start == stop:
        return np.empty(0, vector.dtype)
    return np.ascontiguousarray(vector.read(slice(start, stop), slice(0, 1), buffers)).ravel()
