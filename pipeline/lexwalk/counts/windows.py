"""Slides the window over one segment of the corpus, for a range of words at a time."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lexwalk.corpus.segments import Segment, SegmentChunks, SegmentReader, get_keep_probabilities
from lexwalk.corpus.vocabulary import Vocabulary
from lexwalk.counts.bands import BandWriter, Kernel, get_writer_bytes
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.kernels.counting import RowBuffer, count_rows, finish_row, has_capacity, locate_words
from lexwalk.kernels.random import derive_stream
from lexwalk.kernels.sparse import Longs
from lexwalk.kernels.strings import count_occurrences
from lexwalk.settings.counting import CountSettings
from lexwalk.store.directory import Directory, Manifest

CELL_COST = 5  # Writing a cell takes as long as adding this many pairs.
_MAX_PARTS_PER_SEGMENT = 8
_MAX_EXACT_HARMONIC_DISTANCE = 16


def get_distance_weights(settings: CountSettings) -> Longs:
    """Integers, so that sums do not depend on their order. The first represents a weight of 1."""
    distances = np.arange(1, settings.window + 1, dtype=np.int64)
    if settings.weighting == "harmonic":
        scale = math.lcm(*range(1, min(settings.window, _MAX_EXACT_HARMONIC_DISTANCE) + 1))
        return np.round(scale / distances).astype(np.int64)
    return distances[::-1].copy() if settings.weighting == "linear" else np.ones_like(distances)


def create_segment_reader(
    vocabulary: Vocabulary, settings: CountSettings, *epoch: int
) -> SegmentReader:
    """Reads the subsample that is counted, or an independent one for each `epoch`."""
    random_stream = derive_stream(settings.seed, "subsample", *epoch)
    return SegmentReader(vocabulary, settings.window, settings.subsample, random_stream)


def get_parts_per_segment(length: int, layout: Layout) -> int:
    return min(_MAX_PARTS_PER_SEGMENT, math.ceil(100 * length / layout.segment_tokens))


class WindowCounter(NamedTuple):
    settings: CountSettings
    layout: Layout

    @property
    def max_positions(self) -> int:
        """The position buffer's limit. In a skewed corpus, one part can span an entire segment."""
        return max(1, self.layout.segment_tokens // 5)

    def create_job(self, vocabulary: Vocabulary, segments: Sequence[SegmentChunks]) -> Job:
        reader, parts = create_segment_reader(vocabulary, self.settings), []
        part_count = get_parts_per_segment(max(map(reader.get_max_length, segments)), self.layout)
        word_ranges = self._split_words(vocabulary.read_counts(), len(segments), part_count)
        for segment in segments:
            load_segment = partial(_load_segment, reader, segment)
            size = reader.get_max_length(segment) / len(word_ranges)
            parts += [
                Part(partial(self.write_bands, word_range), size, load_segment)
                for word_range in word_ranges
            ]
        return Job(
            "counts",
            parts,
            max(self.get_task_bytes(reader, segment) for segment in segments),
            "tokens",
        )

    def get_task_bytes(self, reader: SegmentReader, segment: SegmentChunks) -> int:
        width = reader.vocabulary.size * self.settings.position_count
        capacity = min(reader.get_max_length(segment), self.max_positions)
        return reader.get_read_bytes(segment) + 4 * capacity + get_writer_bytes(width, self.layout)

    def _split_words(self, counts: Longs, segment_count: int, part_count: int) -> list[range]:
        """Ranges of words with about equal cost: the pairs to add, and the cells to write."""
        token_counts = counts * get_keep_probabilities(counts, self.settings.subsample)
        pair_counts = token_counts * 2 * self.settings.window / segment_count
        cell_counts = np.minimum(
            pair_counts, np.sqrt(pair_counts * len(counts) * self.settings.position_count) / 6
        )
        costs = np.cumsum(pair_counts + CELL_COST * cell_counts)
        edges = np.searchsorted(costs, np.arange(1, part_count) * costs[-1] / part_count)
        return [range(*pair) for pair in pairwise(sorted({0, *edges.tolist(), len(counts)}))]

    def write_bands(
        self, word_range: range, output_directory: Directory, indexed_segment: tuple[Segment, Longs]
    ) -> Manifest:
        (segment, starts), word = indexed_segment, word_range.start
        width = (len(starts) - 1) * self.settings.position_count
        writer = BandWriter(output_directory, word, width, self.layout)
        while word < word_range.stop:
            limit = int(np.searchsorted(starts, starts[word] + self.max_positions, "right")) - 1
            if (stop := min(word_range.stop, limit)) > word:
                offsets = starts[word : stop + 1] - starts[word]
                writer.extend(self._bind_kernel(segment, word, offsets, False), stop - word)
            else:
                writer.extend(partial(self._count_long_row, segment, word), 1)
            word = max(stop, word + 1)
        return writer.close()

    def _bind_kernel(self, segment: Segment, word: int, starts: Longs, is_partial: bool) -> Kernel:
        options = get_distance_weights(self.settings), self.settings.positional, is_partial
        positions = locate_words(*segment, word, starts)
        return partial(count_rows, segment.tokens, positions, starts, *options)

    def _count_long_row(
        self, segment: Segment, word: int, buffer: RowBuffer, row_count: int, _: int
    ) -> int:
        """Counts the row of a word with more than `max_positions` positions."""
        if not has_capacity(buffer, row_count):
            return 0
        for start in range(segment.start, segment.stop, self.max_positions):
            stop = min(start + self.max_positions, segment.stop)
            starts = np.array([0, np.count_nonzero(segment.tokens[start:stop] == word)])
            kernel = self._bind_kernel(Segment(segment.tokens, start, stop), word, starts, True)
            kernel(buffer, row_count, 0)
        finish_row(buffer, row_count, False)
        return 1


def _load_segment(reader: SegmentReader, chunks: SegmentChunks) -> tuple[Segment, Longs]:
    """The segment, and for each word the number of tokens with a lower rank."""
    segment = reader.read(chunks)
    counts = count_occurrences(segment.tokens[segment.start : segment.stop], reader.vocabulary.size)
    return segment, np.concatenate([[0], np.cumsum(counts)])
