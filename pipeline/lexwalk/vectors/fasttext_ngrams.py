"""fastText's character n-grams, which share a fixed number of buckets by their hashes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lexwalk.vectors.ngrams import get_lengths
from lexwalk.vectors.rows import Floats, Indices

_END_OF_SENTENCE = "</s>"  # The only word for which fastText uses no n-grams.
_FNV_OFFSET_BASIS, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)
BATCH_WORDS = 1024


# Users' pickles refer to this class. Do not rename it, its module or its instance attributes.
class BucketVectors:
    """The vector of bucket i is `rows[row_indices[i]]`, so empty buckets can share a row."""

    def __init__(
        self, rows: Floats, row_indices: Indices, min_length: int, max_length: int
    ) -> None:
        self.rows, self.row_indices = rows, row_indices
        self.min_length, self.max_length = min_length, max_length

    def compose_vectors(self, words: Sequence[str]) -> Floats:
        """The mean of each word's n-gram vectors, which fastText gives an unknown word."""
        result = np.empty((len(words), self.rows.shape[1]), np.float32)
        for start in range(0, len(words), BATCH_WORDS):
            batch = slice(start, start + BATCH_WORDS)
            sums, counts = self.sum_ngrams(words[batch])
            result[batch] = sums / counts.clip(1)
        return result

    def sum_ngrams(self, words: Sequence[str]) -> tuple[Floats, Floats]:
        """The sum of each word's n-gram vectors, and a column of the numbers of n-grams."""
        from scipy.sparse import csr_array

        indptr, hashes = hash_fasttext_ngrams(words, self.min_length, self.max_length)
        counts = np.diff(indptr)
        has_ngrams = np.array([word != _END_OF_SENTENCE for word in words], np.float32)
        columns = self.row_indices[hashes % len(self.row_indices)]
        shape = len(words), len(self.rows)
        matrix = csr_array((np.repeat(has_ngrams, counts), columns, indptr), shape)
        return matrix @ self.rows, (counts * has_ngrams).astype(np.float32)[:, None]


def hash_fasttext_ngrams(
    words: Sequence[str], min_length: int, max_length: int
) -> tuple[Indices, NDArray[np.uint32]]:
    """The 32-bit FNV-1a hashes of each `<word>`'s n-grams, in the layout of `hash_ngrams`."""
    encoded_words = [f"<{word}>".encode(errors="surrogatepass") for word in words]
    # fastText sign-extends each byte, unlike standard FNV.
    data = np.frombuffer(b"".join(encoded_words), np.int8).astype(np.uint32)
    offsets = np.flatnonzero(data & 0xC0 != 0x80)  # The first byte of each UTF-8 character.
    byte_counts = np.diff(offsets, append=len(data))
    lengths = get_lengths(words) + 2
    word_ends = np.cumsum(lengths)
    remaining_lengths = np.repeat(word_ends, lengths) - np.arange(len(offsets))
    ngram_lengths = np.arange(1, min(max_length, lengths.max(initial=0)) + 1)
    state = np.full(len(offsets), _FNV_OFFSET_BASIS)
    hashes = np.empty((len(offsets), len(ngram_lengths)), np.uint32)
    for shift in range(len(ngram_lengths)):
        starts = np.arange(len(offsets) - shift)
        for byte_index in range(byte_counts.max()):
            starts = starts[byte_counts[starts + shift] > byte_index]
            next_bytes = data[offsets[starts + shift] + byte_index]
            state[starts] = (state[starts] ^ next_bytes) * _FNV_PRIME
        hashes[:, shift] = state
    is_ngram = (ngram_lengths >= min_length) & (ngram_lengths <= remaining_lengths[:, None])
    # The delimiters alone are not n-grams.
    is_ngram[word_ends - lengths, :1] = is_ngram[word_ends - 1, :1] = False
    indptr = np.concatenate([[0], np.cumsum(is_ngram.sum(axis=1))[word_ends - 1]])
    return indptr, hashes[is_ngram]
