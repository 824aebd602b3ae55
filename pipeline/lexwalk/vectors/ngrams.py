"""The character n-grams of words, as 64-bit hashes. The store format fixes the hash function."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lexwalk.vectors.rows import Indices

Hashes = NDArray[np.uint64]

MIN_LENGTH, MAX_LENGTH = 3, 6
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_ngrams(words: Sequence[str]) -> tuple[Indices, Hashes]:
    """The n-grams of each `<word>`, with repeats. Word i has `hashes[indptr[i]:indptr[i + 1]]`."""
    lengths = get_lengths(words) + 2
    text = "".join(["<", "><".join(words), ">", " " * MAX_LENGTH])
    code_points = encode_code_points(text)
    remaining_lengths = np.repeat(np.cumsum(lengths), lengths) - np.arange(lengths.sum())
    ngram_lengths = np.arange(MIN_LENGTH, MAX_LENGTH + 1)
    state = np.ones(len(remaining_lengths), np.uint64)
    hashes = np.empty((len(state), len(ngram_lengths)), np.uint64)
    for length in range(1, MAX_LENGTH + 1):
        state ^= code_points[length - 1 :][: len(state)]
        state *= _MULTIPLIER
        state ^= state >> np.uint64(32)
        if length >= MIN_LENGTH:
            hashes[:, length - MIN_LENGTH] = state
    counts = (lengths[:, None] - ngram_lengths + 1).clip(0).sum(axis=1)
    indptr = np.concatenate([[0], np.cumsum(counts)])
    return indptr, hashes[remaining_lengths[:, None] >= ngram_lengths]


def get_lengths(words: Sequence[str]) -> Indices:
    return np.fromiter(map(len, words), np.intp, len(words))


def encode_code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def locate_ngrams(words: Sequence[str]) -> tuple[Indices, Indices]:
    """Each n-gram's offset in `<word>` and its length, in the order of `hash_ngrams`."""
    lengths = get_lengths(words) + 2
    offsets = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    remaining_lengths = np.repeat(lengths, lengths) - offsets
    starts, columns = np.nonzero(remaining_lengths[:, None] >= range(MIN_LENGTH, MAX_LENGTH + 1))
    return offsets[starts], MIN_LENGTH + columns


class NgramIndex:
    """Finds hashes in a non-empty ascending array. A table of the first index for each value of
    the high bits resolves most of them in one probe, several times faster than binary search."""

    def __init__(self, hashes: Hashes) -> None:
        self.hashes = hashes
        bit_count = len(hashes).bit_length() + 2
        self._shift = np.uint64(64 - bit_count)
        counts = np.bincount(self._get_buckets(hashes), minlength=1 << bit_count)
        self._starts = (np.cumsum(counts) - counts).clip(max=len(hashes) - 1).astype(np.int32)

    def find_hashes(self, queries: Hashes) -> tuple[Indices, Indices]:
        """The indices of the `queries` that are in `hashes`, and their indices in `hashes`."""
        indices = self._starts.take(self._get_buckets(queries)).astype(np.intp)
        candidates = self.hashes.take(indices)
        collisions = np.flatnonzero(candidates < queries)
        indices[collisions] = np.searchsorted(self.hashes[:-1], queries[collisions])
        candidates[collisions] = self.hashes[indices[collisions]]
        matches = np.flatnonzero(candidates == queries)
        return matches, indices.take(matches)

    def _get_buckets(self, hashes: Hashes) -> NDArray[np.int64]:
        return (hashes >> self._shift).view(np.int64)
