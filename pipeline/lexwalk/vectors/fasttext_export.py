"""Write fastText's .bin, whose layout `fasttext.py` describes."""

import logging
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from lexwalk.vectors.fasttext import ENTRY_SUFFIX, HEADER, MATRIX_HEADER, Header
from lexwalk.vectors.fasttext_ngrams import BATCH_WORDS, BucketVectors, hash_fasttext_ngrams
from lexwalk.vectors.ngrams import MAX_LENGTH, MIN_LENGTH, NgramIndex, hash_ngrams
from lexwalk.vectors.rows import Floats
from lexwalk.vectors.subwords import NgramVectors
from lexwalk.vectors.word_vectors import WordVectors

log = logging.getLogger("lexwalk")

# Collisions add noise to unknown words. At this ratio, their mean cosine with
# `NgramVectors.compose_vectors` is about 0.95 on Wikipedia. Refitting the buckets adds only 0.005.
_BUCKETS_PER_NGRAM = 5
_MIN_BUCKET_COUNT = 1 << 14
_FIXED_POINT_BITS = 16


def write_fasttext_model(
    stream: BinaryIO, vectors: WordVectors, blocks: Iterable[tuple[list[str], Floats]]
) -> None:
    """`blocks` yields the words and rows of `vectors`."""
    buckets, word_count, dim = _get_buckets(vectors), len(vectors), vectors.dim
    # Further training samples words by count. Only their order is known, so assume Zipf's law.
    counts = Header().min_count * word_count // np.arange(1, word_count + 1)
    header = Header(
        dim=dim, entry_count=word_count, word_count=word_count, token_count=int(counts.sum())
    )
    if buckets:
        header = header._replace(
            bucket_count=len(buckets.row_indices),
            min_length=buckets.min_length,
            max_length=buckets.max_length,
        )
    else:
        log.warning("These vectors have no subwords, so unknown words will have no vector.")
    stream.write(HEADER.pack(*header))
    entries = zip(vectors.words, counts, strict=True)
    stream.writelines(word.encode() + ENTRY_SUFFIX.pack(count, 0) for word, count in entries)

    stream.write(MATRIX_HEADER.pack(False, word_count + header.bucket_count, dim))
    for words, rows in blocks:
        if buckets:
            # Solve for the word's own row, which fastText averages with those of its n-grams.
            sums, ngram_counts = buckets.sum_ngrams(words)
            rows = rows * (ngram_counts + 1) - sums
        stream.write(np.asarray(rows, "<f4").tobytes())
    if buckets:
        for indices in np.array_split(buckets.row_indices, 1 + header.bucket_count // BATCH_WORDS):
            stream.write(np.asarray(buckets.rows[indices], "<f4").tobytes())

    # Only training uses the output matrix, and fastText initialises it to zero.
    stream.write(MATRIX_HEADER.pack(False, word_count, dim))
    stream.writelines([bytes(4 * dim)] * word_count)


def _get_buckets(vectors: WordVectors) -> BucketVectors | None:
    subwords = vectors.subwords
    if isinstance(subwords, NgramVectors) and len(subwords.hashes):
        return _convert_to_buckets(subwords, vectors.words)
    return subwords if isinstance(subwords, BucketVectors) else None


def _convert_to_buckets(ngrams: NgramVectors, words: list[str]) -> BucketVectors:
    """A bucket is the mean of its n-grams' vectors, weighted by their occurrences in `words`."""
    from scipy.sparse import csr_array

    ngram_count = len(ngrams.hashes)
    # FNV's low bits are weak, so the modulus is odd.
    bucket_count = max(_BUCKETS_PER_NGRAM * ngram_count, _MIN_BUCKET_COUNT) | 1
    ngram_buckets, occurrences = np.zeros((2, ngram_count), np.intp)
    index, total_occurrences = NgramIndex(ngrams.hashes), 0
    # A hash cannot be inverted, but every stored n-gram occurs in a word.
    for start in range(0, len(words), BATCH_WORDS):
        batch = words[start : start + BATCH_WORDS]
        _, hashes = hash_ngrams(batch)
        _, fasttext_hashes = hash_fasttext_ngrams(batch, MIN_LENGTH, MAX_LENGTH)
        offsets, indices = index.find_hashes(hashes)
        ngram_buckets[indices] = fasttext_hashes[offsets] % bucket_count
        np.add.at(occurrences, indices, 1)
        total_occurrences += len(hashes)

    filled_buckets, ngram_rows = np.unique(ngram_buckets, return_inverse=True)
    weights = occurrences / np.bincount(ngram_rows, occurrences).clip(1)[ngram_rows]
    # fastText divides a sum of n vectors by n, and Lexwalk by √n. Match them at the mean n.
    weights *= np.sqrt(total_occurrences / len(words))
    shape = len(filled_buckets) + 1, ngram_count  # The last row is zero, for the empty buckets.
    matrix = csr_array((weights, (ngram_rows, np.arange(ngram_count))), shape, np.float32)
    rows = matrix @ ngrams.array
    _round_to_fixed_point(rows)
    row_indices = np.full(bucket_count, len(filled_buckets))
    row_indices[filled_buckets] = np.arange(len(filled_buckets))
    return BucketVectors(rows, row_indices, MIN_LENGTH, MAX_LENGTH)


def _round_to_fixed_point(rows: Floats) -> None:
    """Make float32 sums of up to 256 rows exact, so that a word's own row cancels its n-grams in
    any order of addition. Otherwise an all-zero vector would be read as rounding noise."""
    _, exponent = np.frexp(max(rows.max(), -rows.min()))
    np.ldexp(rows, _FIXED_POINT_BITS - exponent, out=rows)
    np.rint(rows, out=rows)
    np.ldexp(rows, exponent - _FIXED_POINT_BITS, out=rows)
