"""Generates each round's window pairs from a range of the corpus, resampled in every epoch."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from lexwalk.corpus.segments import READ_SECONDS_PER_TOKEN, Segment, SegmentChunks, SegmentReader
from lexwalk.corpus.tokens import Tokens
from lexwalk.counts.marginals import Marginals
from lexwalk.counts.matrix import CountMatrix
from lexwalk.counts.subsampled import plan_short_segments
from lexwalk.counts.windows import create_segment_reader, get_distance_weights
from lexwalk.execution.context import Context
from lexwalk.execution.layout import Layout
from lexwalk.graph.cost import NS, DiskUsage, JobEstimate, estimate_usage
from lexwalk.kernels import blocks as kernels
from lexwalk.kernels.blocks import CELL, PartitionedRecords, Records
from lexwalk.kernels.random import derive_stream
from lexwalk.kernels.sparse import Doubles, Longs
from lexwalk.methods.sgd import shuffle
from lexwalk.methods.sgd.grid import BlockSizes, Grid
from lexwalk.settings.counting import CountSettings
from lexwalk.store.directory import Directory, Manifest

_PRODUCER_PAIRS_PER_BLOCK_PAIR = 20
_WRITER_BYTES_PER_RECORD = 2 * CELL.itemsize


class WindowPairs(NamedTuple):
    """The stored pairs of one round."""

    directory: Directory
    max_block_pairs: int
    max_shard_tokens: int

    def read_pairs(self, word_shard: int, context_shard: int) -> Records:
        return shuffle.read_block(self.directory, word_shard, context_shard, CELL)

    def read_token_counts(self, word_shard: int) -> Longs:
        return (self.directory / word_shard).read("tokens")

    def read_mean_pair_counts(self, word_shard: int) -> Doubles:
        """For each word, over the blocks in which it has pairs."""
        return (self.directory / word_shard).read("pairs_per_block")


def count_window_pairs(counts: CountMatrix, marginals: Marginals) -> int:
    """The weighted total of the counts, which approximates the pairs of one epoch."""
    return int(marginals.read_row_sums().sum()) // counts.scale


class WindowSampler:
    def __init__(
        self, context: Context, tokens: Tokens, counts: CountMatrix, pair_count: int, grid: Grid
    ) -> None:
        self._context, self._counts, self._grid = context, counts, grid
        self._segments = plan_short_segments(tokens, context.layout)
        self._round_bytes = CELL.itemsize * pair_count / grid.round_count

    def write_round(
        self, directory: Directory, seed: int, epoch: int, round_index: int
    ) -> WindowPairs:
        grid, settings = self._grid, self._counts.settings
        reader = create_segment_reader(self._counts.vocabulary, settings, epoch)
        producers: list[shuffle.Producer] = []
        task_bytes = 0
        for segment, starts in self._list_token_ranges(reader, round_index):
            load_segment, length = partial(reader.read, segment), reader.get_max_length(segment)
            for start in starts:
                span = range(start, min(start + starts.step, starts.stop))
                random_stream = derive_stream(seed, "reach", epoch, round_index, len(producers))
                partition = partial(
                    _partition_range, grid.shift, settings, span, length, random_stream
                )
                producers.append(shuffle.Producer(partition, len(span), load_segment))
                task_bytes = max(task_bytes, _get_producer_bytes(reader, segment, len(span)))
        plan = grid.plan_shuffle(len(producers), self._round_bytes, self._context.layout)
        window_shuffle = shuffle.Shuffle("windows", producers, task_bytes, CELL, plan)
        writer = shuffle.ShardWriter(partial(_write_shard, grid), _WRITER_BYTES_PER_RECORD)
        shard_manifests = window_shuffle.write_shards(self._context, directory, writer, quiet=True)
        return WindowPairs(
            directory,
            *(max(manifest[key] for manifest in shard_manifests) for key in ("pairs", "tokens")),
        )

    def _list_token_ranges(
        self, reader: SegmentReader, round_index: int
    ) -> Iterator[tuple[SegmentChunks, range]]:
        """The round's offsets in each segment, before subsampling. A step fits in memory."""
        edges = list(accumulate(map(reader.get_max_length, self._segments), initial=0))
        low, high = (
            edges[-1] * i // self._grid.round_count for i in (round_index, round_index + 1)
        )
        step = _get_max_range_length(reader.window, self._context.layout)
        for segment, (start, stop) in zip(self._segments, pairwise(edges), strict=True):
            if starts := range(max(low, start) - start, min(high, stop) - start, step):
                yield segment, starts


def estimate_windows(block_sizes: BlockSizes, epochs: int) -> tuple[list[JobEstimate], DiskUsage]:
    """Returns the jobs of all rounds, and the disk usage of one round."""
    sizes, grid, reader = block_sizes.sizes, block_sizes.grid, block_sizes.sizes.reader
    token_count, pair_count = sizes.tokens.total, sizes.cells.weighted_pair_count
    segments, bins = plan_short_segments(sizes.tokens, sizes.layout), sizes.cells.frequencies
    length = reader.get_max_length(max_segment := max(segments, key=reader.get_max_length))
    step = _get_max_range_length(reader.window, sizes.layout)
    producer_count = math.ceil(len(segments) / grid.round_count * math.ceil(length / step))
    range_length = min(step, length, token_count / grid.round_count * sizes.bound.value)
    task_bytes = _get_producer_bytes(reader, max_segment, range_length)
    seconds = epochs * (READ_SECONDS_PER_TOKEN * token_count + 7 * NS * pair_count)
    repeat_count = epochs * grid.round_count
    record_count = (pair_count + bins.total) / grid.round_count
    producer = JobEstimate(
        "windows", task_bytes, producer_count, seconds, repeat_count=repeat_count
    )
    task_bytes = _WRITER_BYTES_PER_RECORD * block_sizes.estimate_pairs(record_count)
    seconds = epochs * 4 * NS * pair_count
    writer = JobEstimate(
        "windows", task_bytes, grid.shard_count, seconds, repeat_count=repeat_count
    )
    round_bytes = CELL.itemsize * pair_count / grid.round_count
    plan = grid.plan_shuffle(producer_count, round_bytes, sizes.layout)
    fraction = block_sizes.estimate_fraction(bins.counts) * sizes.bound.value
    jobs, usage = plan.estimate_cost(CELL.itemsize * record_count, fraction, producer, writer)
    usage += estimate_usage(16 * grid.word_count, 2 * grid.shard_count, 0)
    return jobs, usage + grid.estimate_block_usage(round_bytes)


def _get_max_range_length(window: int, layout: Layout) -> int:
    return _PRODUCER_PAIRS_PER_BLOCK_PAIR * layout.block_pairs // (2 * window) + 1


def _get_producer_bytes(reader: SegmentReader, segment: SegmentChunks, token_count: float) -> int:
    """The segment, the range's records, and a copy of the fragment that is being written."""
    record_bytes = int(1.25 * CELL.itemsize * (2 * reader.window + 1) * token_count)
    return reader.get_read_bytes(segment) + record_bytes


def _partition_range(
    shift: int,
    settings: CountSettings,
    span: range,
    length: int,
    random_stream: int,
    segment: Segment,
) -> PartitionedRecords:
    """`span` and the segment's `length` refer to the tokens before subsampling."""
    tokens, offset, end = segment
    start, stop = (offset + i * (end - offset) // length for i in (span.start, span.stop))
    options = get_distance_weights(settings), random_stream, settings.positional, shift
    return kernels.partition_windows(tokens, start, stop, *options)


def _write_shard(
    grid: Grid, fragments: shuffle.Fragments, word_shard: int, output_directory: Directory
) -> Manifest:
    token_counts, pair_counts, block_counts = np.zeros((3, grid.get_height(word_shard)), np.int64)

    def extract_pairs(cells: Records) -> Records:
        pairs = kernels.extract_tokens(cells, token_counts)
        row_counts = kernels.count_by_row(pairs, len(pair_counts))
        pair_counts[:] += row_counts
        block_counts[:] += row_counts > 0
        return pairs

    manifest = shuffle.write_blocks(
        output_directory, map(extract_pairs, fragments.read_blocks(word_shard))
    )
    output_directory.write(
        tokens=token_counts, pairs_per_block=pair_counts / np.maximum(block_counts, 1)
    )
    return {"pairs": manifest["largest"], "tokens": int(token_counts.sum())}
