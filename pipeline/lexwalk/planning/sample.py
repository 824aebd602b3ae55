"""Samples a few million tokens from evenly spaced ranges of a corpus."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lexwalk.corpus.chunk_writer import UNLIMITED_BYTES, SpanTokenizer
from lexwalk.corpus.chunks import ChunkReader
from lexwalk.corpus.diagnostics import ReadDiagnostics
from lexwalk.corpus.files import Corpus
from lexwalk.corpus.spans import Span, plan_spans
from lexwalk.corpus.tokenize import tokenize
from lexwalk.corpus.tokens import Tokens
from lexwalk.errors import InputError
from lexwalk.execution.layout import Layout
from lexwalk.kernels.sparse import Longs
from lexwalk.kernels.strings import BREAK, SPACE, Bytes, Ids, count_occurrences, intern_strings
from lexwalk.settings.counting import TextSettings

RANGE_COUNT = 32
RANGE_BYTES = 2**20  # A shorter prefix of an archive would underestimate its compression ratio.
_READ_BYTES = 2**12
_SAMPLE_LENGTH = 5_000_000


class Sample(NamedTuple):
    ids: Ids  # Words by their rank in the sample, with breaks between sequences.
    counts: Longs
    bytes_per_word: float
    is_full_corpus: bool


class ReadEstimate(NamedTuple):
    """Totals for tokenizing the entire corpus."""

    token_count: int
    text_bytes: float
    part_count: int
    cpu_seconds: float


def sample_text(
    corpus: Corpus, settings: TextSettings, layout: Layout
) -> tuple[Sample, ReadEstimate]:
    tokenizer = SpanTokenizer(settings, corpus.tokenizer_hash, _READ_BYTES, UNLIMITED_BYTES)
    # Loads the kernels before the timed calls.
    tokenize(bytearray("Non-ASCII: é".encode()), settings.word_rule, ReadDiagnostics())
    step = max(RANGE_BYTES, corpus.size // RANGE_COUNT**2)
    groups = list(filter(None, map(_join_parquet_spans, plan_spans(corpus.files, settings, step))))
    chunks, weights, measurements = [], [], []
    for index, fraction in _select_groups([sum(span.size for span in group) for group in groups]):
        start_time, reader = time.thread_time(), tokenizer.open_reader(groups[index])
        text, stored_bytes = _read_prefix(reader, 1.1 * fraction * RANGE_COUNT * RANGE_BYTES)
        ids, words = tokenizer.tokenize_chunk(text, reader, ReadDiagnostics())
        chunks.append((ids, words.copy()))
        weights.append(round(fraction * corpus.size) / max(1, stored_bytes))
        measurements.append(((ids != BREAK).sum(), len(text), time.thread_time() - start_time))
    token_count, text_bytes, seconds = np.dot(weights, measurements).tolist()
    if not token_count:
        raise InputError(f"The sample is empty: there are no words in {', '.join(corpus.sources)}.")
    part_count = sum(1 for _ in plan_spans(corpus.files, settings, layout.chunk_bytes))
    sample = _merge_chunks(chunks, all(weight == 1 for weight in weights))
    return sample, ReadEstimate(round(token_count), text_bytes, part_count, seconds)


def sample_tokens(tokens: Tokens) -> Sample:
    lengths, chunks = [chunk.length for chunk in tokens.chunks], tokens.chunks
    if len(chunks) > (max_count := max(2, _SAMPLE_LENGTH // max(lengths))):
        chunks = [chunks[index] for index in _sample_evenly(lengths, max_count)]
    arrays = [(chunk.directory.read("ids"), chunk.directory.read("words")) for chunk in chunks]
    return _merge_chunks(arrays, len(chunks) == len(tokens.chunks))


def _join_parquet_spans(group: list[Span]) -> list[Span]:
    """A range of a Parquet file may contain the start of no row group, so the file is one span."""
    spans = [span for span in group if span.format != "parquet" or not span.start]
    return [replace(s, stop=s.file.size) if s.format == "parquet" else s for s in spans]


def _read_prefix(reader: ChunkReader, min_bytes: float) -> tuple[bytearray, int]:
    """Returns text, and the number of stored bytes that were consumed for it.

    A decompressor reads ahead, so the two correspond only at the moment of its next read.
    """
    text, previous_bytes = bytearray(), 0
    for chunk in reader:
        text += chunk
        if len(text) > min_bytes * (1 if reader.consumed_bytes > previous_bytes else 2):
            return text, previous_bytes or reader.consumed_bytes
        previous_bytes = reader.consumed_bytes
    return text, reader.consumed_bytes


def _select_groups(sizes: Sequence[int]) -> Iterator[tuple[int, float]]:
    """The groups to read, and the fraction of the corpus that each represents."""
    if (total_bytes := sum(sizes)) <= RANGE_COUNT * RANGE_BYTES:
        return enumerate(size / total_bytes for size in sizes)
    return ((index, n / RANGE_COUNT) for index, n in _sample_evenly(sizes, RANGE_COUNT).items())


def _sample_evenly(sizes: Sequence[int], point_count: int) -> dict[int, int]:
    """Maps item indices to their non-zero counts of `point_count` evenly spaced points."""
    ends = np.cumsum(sizes)
    points = (np.arange(point_count) + 0.5) * ends[-1] / point_count
    indices, counts = np.unique(np.searchsorted(ends, points), return_counts=True)
    return dict(zip(indices.tolist(), counts.tolist(), strict=True))


def _merge_chunks(chunks: Sequence[tuple[Ids, Bytes]], is_full_corpus: bool) -> Sample:
    """Merges the chunks' dictionaries into one, ordered by descending count."""
    _, dictionary = intern_strings(np.concatenate([words for _, words in chunks]))
    # A break is -1, so it indexes the last entry of each table.
    ids = np.concatenate([np.append(dictionary.find_ids(w), np.int32(BREAK))[i] for i, w in chunks])
    counts = count_occurrences(ids, int(np.count_nonzero(dictionary.words == SPACE)))
    order = np.arange(len(counts))
    if is_full_corpus:  # Ties determine which words --max-vocab keeps, and so the exact cells.
        words = dictionary.words.tobytes().split(b" ")
        order = np.array(sorted(order.tolist(), key=words.__getitem__), np.int64)
    order = order[np.argsort(-counts[order], kind="stable")]
    ranks = np.append(np.argsort(order), BREAK).astype(np.int32)
    bytes_per_word = len(dictionary.words) / max(1, len(counts))
    return Sample(ranks[ids], counts[order], bytes_per_word, is_full_corpus)
