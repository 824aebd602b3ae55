"""Composes the vector of any string from the vectors of its character n-grams."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from lexwalk.vectors.ngrams import Hashes, NgramIndex, hash_ngrams
from lexwalk.vectors.rows import Floats, HeldRows, Indices, StoredRows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Up to this many words, a loop over the words avoids importing SciPy and reading every chunk.
_MAX_LOOP_WORD_COUNT = 32


class Subwords(Protocol):
    def compose_vectors(self, words: Sequence[str]) -> Floats:
        """A row for each word, from its spelling alone. It is zero if no n-gram is known."""


# Users' pickles refer to this class. Do not rename it, its module or its constructor's parameters.
class NgramVectors:
    """Row i of `rows`, times `scale`, belongs to the n-gram `hashes[i]`. The hashes ascend."""

    def __init__(self, hashes: Hashes, rows: HeldRows | StoredRows, scale: float = 1) -> None:
        self.hashes, self.rows, self.scale = hashes, rows, scale

    def __reduce__(self) -> tuple[Any, ...]:
        """Omits the cached properties."""
        return NgramVectors, (self.hashes, self.rows, self.scale)

    @cached_property
    def array(self) -> Floats:
        return np.multiply(self.rows.read_all(), self.scale, dtype=np.float32)

    def compose_vectors(self, words: Sequence[str]) -> Floats:
        if len(words) > _MAX_LOOP_WORD_COUNT:
            # In column order, the product reads each n-gram's row once, by ascending address.
            return _create_matrix(words, self._index).tocsc() @ self.array
        values, columns, indptr = _compute_entries(words, self._index)
        terms = values[:, None] * self.scale * self.rows.read_rows(columns)
        sums = [terms[start:stop].sum(axis=0) for start, stop in pairwise(indptr)]
        return np.array(sums, np.float32).reshape(len(words), self.rows.shape[1])

    @cached_property
    def _index(self) -> NgramIndex:
        return NgramIndex(self.hashes)


def create_ngram_matrix(words: Sequence[str], known_hashes: Hashes) -> "csr_array":
    """A row for each word and a column for each known n-gram. Entries are 1/√(the word's n-gram
    count), which includes unknown n-grams, so a word with few known ones gets a short vector."""
    return _create_matrix(words, NgramIndex(known_hashes))


def _create_matrix(words: Sequence[str], index: NgramIndex) -> "csr_array":
    from scipy.sparse import csr_array

    return csr_array(_compute_entries(words, index), (len(words), len(index.hashes)))


def _compute_entries(words: Sequence[str], index: NgramIndex) -> tuple[Floats, Indices, Indices]:
    """The CSR arrays of `create_ngram_matrix`: values, columns and indptr."""
    indptr, hashes = hash_ngrams(words)
    known_offsets, columns = index.find_hashes(hashes)
    known_indptr = np.searchsorted(known_offsets, indptr)
    weights = np.diff(indptr).clip(1).astype(np.float32) ** -0.5
    return np.repeat(weights, np.diff(known_indptr)), columns, known_indptr
