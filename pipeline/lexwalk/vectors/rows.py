"""The rows of a vector matrix: in memory, or read lazily from a run."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lexwalk.store.published import CHUNK_ROWS, StoredMatrix

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]


# Users' pickles refer to HeldRows, WordVectors, Neighbour, Neighbours, DocumentVectorizer and
# evaluation's Scores. Do not rename these classes, their modules or their instance attributes.
class HeldRows:
    def __init__(self, array: Floats, dtype: DTypeLike = np.float32) -> None:
        self._array: Floats = np.asarray(array, dtype)
        self.shape = self._array.shape

    def read_row(self, row: int) -> Floats:
        return self._array[row]

    def read_rows(self, rows: Indices) -> Floats:
        return self._array[rows]

    def read_all(self) -> Floats:
        return self._array

    def iter_blocks(self) -> Iterator[Floats]:
        return (self._array[i : i + CHUNK_ROWS] for i in range(0, self.shape[0], CHUNK_ROWS))


class StoredRows:
    """Reads each chunk on first access, and caches it."""

    def __init__(self, store: StoredMatrix) -> None:
        self._store = store
        self.shape = store.row_count, store.dim
        # Chunk 0 validates `dim`, and contains the most frequent words.
        self._array = store.read_chunk(0).copy()
        self._lazy_ids = set(range(1, store.chunk_count))
        self._lock = threading.Lock()
        if not store.has_checksums:
            self.read_all()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle must not depend on the run."""
        return HeldRows, (self.read_all(), self._array.dtype)

    def read_row(self, row: int) -> Floats:
        return self._load_chunks([row // self._store.chunk_rows])[row]

    def read_rows(self, rows: Indices) -> Floats:
        return self._load_chunks(set((rows // self._store.chunk_rows).tolist()))[rows]

    def read_all(self) -> Floats:
        return self._load_chunks(range(self._store.chunk_count)) if self._lazy_ids else self._array

    def iter_blocks(self) -> Iterator[Floats]:
        """Does not cache, so a model of any size needs the memory of one chunk."""
        for i in range(self._store.chunk_count):
            is_cached = i not in self._lazy_ids
            yield self._array[self._get_slice(i)] if is_cached else self._store.read_chunk(i)

    def _load_chunks(self, indices: Iterable[int]) -> Floats:
        with self._lock:
            if len(self._array) < self.shape[0]:
                # The OS commits an array's pages only when they are written.
                array = np.empty(self.shape, self._array.dtype)
                array[self._get_slice(0)] = self._array
                self._array = array
            for index in filter(self._lazy_ids.__contains__, indices):
                self._array[self._get_slice(index)] = self._store.read_chunk(index)
                self._lazy_ids.remove(index)
        return self._array

    def _get_slice(self, index: int) -> slice:
        return slice(index * self._store.chunk_rows, (index + 1) * self._store.chunk_rows)
