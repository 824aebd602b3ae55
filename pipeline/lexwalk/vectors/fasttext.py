"""Read fastText's .bin: a header, a dictionary, the input matrix and an unused output matrix.

The input matrix has a row for each word, then one for each bucket of n-grams. A word's vector is
the mean of its own row and its n-grams' rows.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from lexwalk.vectors import blocks
from lexwalk.vectors.blocks import Block, ParseError, concatenate_blocks, decode_text, validate_dim
from lexwalk.vectors.fasttext_ngrams import BATCH_WORDS, BucketVectors
from lexwalk.vectors.formats import FASTTEXT_MAGIC
from lexwalk.vectors.rows import Floats
from lexwalk.vectors.unsupported import FASTTEXT_REMEDY
from lexwalk.vectors.word2vec import MAX_WORD_BYTES

HEADER = struct.Struct("<4s13id3i2q")
ENTRY_SUFFIX = struct.Struct("<xqb")  # After the word: a NUL, its count, and 1 if it is a label.
MATRIX_HEADER = struct.Struct("<?2q")  # Whether it is quantised, and its shape.
MAX_NGRAM_LENGTH = 32
_ENTRY = re.compile(rb"([^\0]*+)\0.{8}(.)", re.DOTALL)
_SUPERVISED = 3
_QUANTISED = "it is a quantised fastText model (.ftz). Pass the .bin that it was made from"
_TRUNCATED = "the fastText model is truncated, or its header is corrupt. Download it again"


class Header(NamedTuple):
    """The fields of `HEADER`. The defaults are those of `fasttext skipgram`, without n-grams."""

    magic: bytes = FASTTEXT_MAGIC
    version: int = 12
    dim: int = 100
    window: int = 5
    epochs: int = 5
    min_count: int = 5
    negatives: int = 5
    word_ngrams: int = 1
    loss: int = 2  # Negative sampling.
    model: int = 2  # Skip-gram.
    bucket_count: int = 0
    min_length: int = 0
    max_length: int = 0
    learning_rate_interval: int = 100
    subsample: float = 1e-4
    entry_count: int = 0
    word_count: int = 0
    label_count: int = 0
    token_count: int = 0
    pruned_index_size: int = -1  # Only quantisation prunes.


def read_fasttext_model(stream: IO[bytes]) -> tuple[list[str], Floats, BucketVectors | None]:
    header = Header._make(HEADER.unpack(_read_exactly(stream, HEADER.size)))
    _validate_header(header)
    entries = _read_dictionary(stream, header)
    _read_matrix_header(stream, header)
    words, array = concatenate_blocks(_read_word_blocks(stream, entries, header.dim), True)
    # fastText ignores `max_length` in these models, which were trained without character n-grams.
    is_old_classifier = (header.version, header.model) == (11, _SUPERVISED)
    if is_old_classifier or not (header.bucket_count and header.max_length):
        return words, array, None
    rows = _read_buckets(stream, header)
    subwords = BucketVectors(rows, np.arange(len(rows)), header.min_length, header.max_length)
    for start in range(0, len(words), BATCH_WORDS):
        batch = slice(start, start + BATCH_WORDS)
        sums, counts = subwords.sum_ngrams(words[batch])
        array[batch] = (array[batch] + sums) / (counts + 1)
        _validate_finite(array[batch])
    return words, array, subwords


def _validate_header(header: Header) -> None:
    if header.version not in (11, 12):
        reason = f"it is a fastText model of format version {header.version}, not 11 or 12"
        raise ParseError(f"{reason}. {FASTTEXT_REMEDY}")
    if header.pruned_index_size >= 0:
        raise ParseError(_QUANTISED)
    validate_dim(header.dim)
    counts = header.word_count, header.label_count, header.bucket_count
    if min(counts) < 0 or header.entry_count != header.word_count + header.label_count:
        raise ParseError(
            f"its fastText header is corrupt: it declares {header.entry_count:,} entries, "
            f"{counts[0]:,} words, {counts[1]:,} labels and {counts[2]:,} buckets"
        )
    if header.min_length < 0 or not 0 <= header.max_length <= MAX_NGRAM_LENGTH:
        raise ParseError(
            f"it has -minn {header.min_length} and -maxn {header.max_length}. "
            f"Expected 0 to {MAX_NGRAM_LENGTH}"
        )


def _read_dictionary(stream: IO[bytes], header: Header) -> list[str]:
    """Return the words without the labels, and seek to the end of the dictionary."""
    _validate_remaining_size(stream, header.entry_count * ENTRY_SUFFIX.size)
    words: list[str] = []
    data, start, end_offset = b"", 0, HEADER.size
    for index in range(header.entry_count):
        while not (entry := _ENTRY.match(data, start)):
            if len(data) - start > MAX_WORD_BYTES or not (chunk := stream.read(MAX_WORD_BYTES)):
                raise ParseError(_TRUNCATED)
            data, start, end_offset = data[start:] + chunk, 0, end_offset + start
        is_label = index >= header.word_count
        if entry[2][0] != is_label:
            raise ParseError(f"entry {index + 1:,} of its fastText dictionary is corrupt")
        if not is_label:
            words.append(decode_text(entry[1]))
        start = entry.end()
    stream.seek(end_offset + start)
    return words


def _read_matrix_header(stream: IO[bytes], header: Header) -> None:
    is_quantised, row_count, dim = MATRIX_HEADER.unpack(_read_exactly(stream, MATRIX_HEADER.size))
    if is_quantised:
        raise ParseError(_QUANTISED)
    expected_count = header.word_count + header.bucket_count
    if (row_count, dim) != (expected_count, header.dim):
        raise ParseError(
            f"its fastText header declares {expected_count:,} rows of {header.dim:,} values, "
            f"but its matrix has {row_count:,} rows of {dim:,}"
        )
    _validate_remaining_size(stream, 4 * row_count * dim)


def _read_word_blocks(stream: IO[bytes], words: list[str], dim: int) -> Iterator[Block]:
    for indices, rows in _read_rows(stream, len(words), dim):
        positions = range(indices.start + 1, indices.stop + 1)
        yield Block("row", positions, words[indices], rows)


def _read_buckets(stream: IO[bytes], header: Header) -> Floats:
    # The size of compressed data is unknown, so memory is allocated only for rows that exist.
    values = bytearray()
    for _, rows in _read_rows(stream, header.bucket_count, header.dim):
        _validate_finite(rows)
        values += rows.data
    return np.frombuffer(values, "<f4").reshape(-1, header.dim)


def _read_rows(stream: IO[bytes], row_count: int, dim: int) -> Iterator[tuple[slice, Floats]]:
    block_rows = max(1, blocks.BLOCK_BYTES // (4 * dim))
    for start in range(0, row_count, block_rows):
        stop = min(start + block_rows, row_count)
        data = _read_exactly(stream, 4 * dim * (stop - start))
        yield slice(start, stop), np.frombuffer(data, "<f4").reshape(-1, dim)


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise ParseError(_TRUNCATED)
    return data


def _validate_remaining_size(stream: IO[bytes], min_size: int) -> None:
    """Fail before reading gigabytes. A decompressing stream has no file descriptor."""
    with suppress(io.UnsupportedOperation):
        if os.fstat(stream.fileno()).st_size - stream.tell() < min_size:
            raise ParseError(_TRUNCATED)


def _validate_finite(rows: Floats) -> None:
    if not np.isfinite(rows).all():
        raise ParseError("its n-gram vectors, or their sums, have NaN or infinity")
