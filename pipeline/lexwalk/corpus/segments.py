"""Reads ranges of the corpus as word ranks, without unknown and subsampled words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lexwalk.corpus.tokens import Chunk, Tokens
from lexwalk.corpus.vocabulary import Vocabulary
from lexwalk.execution.worker import get_job_cached
from lexwalk.graph.cost import NS
from lexwalk.kernels.counting import MAX_THRESHOLD, filter_tokens
from lexwalk.kernels.sparse import Doubles, Longs
from lexwalk.kernels.strings import BREAK, Dictionary, Ids, count_occurrences, intern_strings
from lexwalk.store.directory import Directory

READ_SECONDS_PER_TOKEN = 9 * NS


class Segment(NamedTuple):
    """`tokens[start:stop]` is the segment. It is padded with window context and a `BREAK`."""

    tokens: Ids
    start: int
    stop: int


@dataclass(frozen=True)
class SegmentChunks:
    """The chunks of a segment and their two neighbours, so that a task serializes no others."""

    indices: range
    directory: Directory = field(compare=False)
    chunks: list[Chunk] = field(compare=False)
    previous_chunks: list[Chunk] = field(compare=False)
    next_chunks: list[Chunk] = field(compare=False)

    def iterate_neighbours(self, direction: int) -> Iterator[Chunk]:
        """The stage's manifest is read only if the nearest chunk has too few context tokens."""
        adjacent_chunks = self.next_chunks if direction > 0 else self.previous_chunks
        yield from adjacent_chunks
        if adjacent_chunks:
            chunks = Tokens.open(self.directory, self.directory.read_manifest() or {}).chunks
            start, stop = self.indices.start, self.indices.stop
            yield from chunks[stop + 1 :] if direction > 0 else chunks[: start - 1][::-1]


def plan_segments(tokens: Tokens, segment_tokens: int) -> list[SegmentChunks]:
    """Groups consecutive chunks into segments of about equal length."""
    chunks, ends = tokens.chunks, np.cumsum([chunk.length for chunk in tokens.chunks])
    segment_count = math.ceil(ends[-1] / segment_tokens)
    splits = np.searchsorted(ends, np.arange(1, segment_count) * (ends[-1] / segment_count)) + 1
    segments = []
    for start, stop in pairwise(sorted({0, *splits.tolist(), len(ends)})):
        groups = chunks[start:stop], chunks[max(0, start - 1) : start], chunks[stop : stop + 1]
        segments.append(SegmentChunks(range(start, stop), tokens.directory, *groups))
    return segments


def get_keep_probabilities(counts: Longs, threshold: float) -> Doubles:
    """Dirty subsampling keeps a word of frequency f with probability √(t / f)."""
    if not threshold:
        return np.ones(len(counts))
    return np.minimum(1, np.sqrt(threshold * counts.sum() / np.maximum(counts, 1)))


def _load_filter(vocabulary_directory: Directory, subsample: float) -> tuple[Dictionary, Longs]:
    counts = vocabulary_directory.read("counts")
    _, dictionary = intern_strings(vocabulary_directory.read("words"), size_hint=len(counts))
    probabilities = get_keep_probabilities(counts, subsample)
    return dictionary, np.round(probabilities * MAX_THRESHOLD).astype(np.int64)


@dataclass(frozen=True)
class SegmentReader:
    vocabulary: Vocabulary
    window: int
    subsample: float
    random_stream: int

    def read(self, segment: SegmentChunks) -> Segment:
        prefix, suffix = (self._read_context(segment, direction) for direction in (-1, 1))
        tokens = np.empty(self.get_max_length(segment), np.int32)
        start = stop = len(prefix) + 1
        tokens[0], tokens[1:start] = BREAK, prefix
        for chunk in segment.chunks:
            stop += len(self._filter_chunk(chunk, tokens[stop:]))
        end = stop + len(suffix)
        tokens[stop:end], tokens[end] = suffix, BREAK
        return Segment(tokens[: end + 1], start, stop)

    def count_tokens(self, segment: SegmentChunks) -> Longs:
        """Each word's frequency after subsampling, with one chunk in memory at a time."""
        word_count = self.vocabulary.size
        counts = (
            count_occurrences(self._filter_chunk(chunk), word_count) for chunk in segment.chunks
        )
        return sum(counts, np.zeros(word_count, np.int64))

    def get_max_length(self, segment: SegmentChunks) -> int:
        return sum(chunk.length for chunk in segment.chunks) + 2 * self.window + 2

    def get_read_bytes(self, segment: SegmentChunks) -> int:
        """The peak memory of `read`, including its result."""
        return 4 * self.get_max_length(segment) + self.get_filter_bytes(segment)

    def get_filter_bytes(self, segment: SegmentChunks) -> int:
        chunks = segment.previous_chunks + segment.chunks + segment.next_chunks
        chunk_bytes = max(8 * chunk.length + 40 * chunk.word_count for chunk in chunks)
        return chunk_bytes + 200 * self.vocabulary.size

    def _filter_chunk(self, chunk: Chunk, out: Ids | None = None) -> Ids:
        dictionary, keep_thresholds = get_job_cached(
            _load_filter, self.vocabulary.directory, self.subsample
        )
        ids, ranks = chunk.directory.read("ids"), dictionary.find_ids(chunk.directory.read("words"))
        chunk_thresholds = np.where(ranks >= 0, keep_thresholds.take(ranks, mode="clip"), 0)
        out = np.empty_like(ids) if out is None else out
        token_count = filter_tokens(
            ids, ranks, chunk_thresholds, self.random_stream, chunk.first_token, out
        )
        return out[:token_count]

    def _read_context(self, segment: SegmentChunks, direction: int) -> Ids:
        """Reads chunks until `window` tokens pass the filter. No fixed overlap would be exact."""
        context = np.empty(0, np.int32)
        for chunk in segment.iterate_neighbours(direction):
            tokens = self._filter_chunk(chunk)[::direction]
            context = np.concatenate([context, tokens[: self.window - len(context)]])
            if len(context) == self.window or BREAK in context:
                break
        return context[::direction]
