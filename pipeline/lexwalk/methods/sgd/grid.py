"""The partition of words, contexts, cells and an epoch. It never depends on the cluster."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lexwalk.counts.matrix import CountMatrix
from lexwalk.errors import InputError
from lexwalk.execution.layout import Layout
from lexwalk.graph.cost import NS, DiskUsage, JobEstimate, estimate_usage
from lexwalk.kernels.blocks import COUNT, PAIR, TOKEN, PartitionedRecords, partition_counts
from lexwalk.kernels.sparse import Doubles
from lexwalk.methods.sgd.shuffle import Producer, Shuffle, ShufflePlan
from lexwalk.store.matrices import Band

if TYPE_CHECKING:
    from lexwalk.planning.sizes import MatrixEstimate, SizeEstimates

# The first split enables a second thread, which justifies blocks this many times smaller.
_FIRST_SPLIT_GAIN = 10
_MAX_COUNT = 2**31 - 1  # A pair's count plus its negatives must fit in 32 bits.
_BYTES_PER_CELL = 32


@dataclass(frozen=True)
class Grid:
    """Words are assigned round-robin to 2^shift shards, and each context to its word's shard.

    Block (a, b) contains the pairs of word shard a and context shard b. An epoch has `round_count`
    rounds, a power of two. Each round visits every block with a fraction of its pairs.
    """

    word_count: int
    position_count: int
    pair_count: int  # Per epoch, approximately.
    shift: int
    round_count: int

    @classmethod
    def plan(
        cls,
        word_count: int,
        position_count: int,
        pair_count: int,
        layout: Layout,
        min_round_count: int = 2,
    ) -> "Grid":
        """The finest grid whose blocks are large enough to amortize the cost of a file."""
        shift = 0
        # Records store a block's rows and columns in 16 bits, and the value TOKEN is reserved.
        while -(-word_count // 2**shift) * position_count > TOKEN or (
            (pair_count >> 2 * (shift + 1)) * (1 if shift else _FIRST_SPLIT_GAIN)
            >= layout.block_pairs
            and word_count >> (shift + 1) >= layout.shard_words
        ):
            shift += 1
        round_count = max(min_round_count, (pair_count >> 2 * shift) // (2 * layout.block_pairs))
        return cls(
            word_count, position_count, pair_count, shift, 1 << (round_count - 1).bit_length()
        )

    @property
    def shard_count(self) -> int:
        return 1 << self.shift

    @property
    def steps_per_epoch(self) -> int:
        return self.round_count * self.shard_count

    def plan_shuffle(self, producer_count: int, data_bytes: float, layout: Layout) -> ShufflePlan:
        return ShufflePlan.create(
            producer_count, data_bytes, self.shard_count, self.shard_count, layout
        )

    def get_height(self, shard: int) -> int:
        return len(range(shard, self.word_count, self.shard_count))

    def split_values(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Splits one value per word, or one per context, by shard."""
        rows = values.reshape(self.word_count, -1)
        return [rows[shard :: self.shard_count].flatten() for shard in range(self.shard_count)]

    def estimate_block_usage(self, data_bytes: float, array_count: int = 1) -> DiskUsage:
        """`array_count` is per block."""
        return estimate_usage(data_bytes, array_count * self.shard_count**2, self.shard_count + 1)

    def estimate_table_usage(self) -> DiskUsage:
        """For one sharded table of noise or of PMI scales: 8 bytes per context."""
        return estimate_usage(8 * self.word_count * self.position_count, self.shard_count, 0)


@dataclass(frozen=True)
class BlockSizes:
    """Estimates for the largest block, which contains the most frequent word."""

    sizes: "SizeEstimates"
    grid: Grid

    def estimate_fraction(self, bin_weights: Doubles) -> float:
        """The first shard's fraction of a quantity, given its value in each frequency bin."""
        bins = self.sizes.cells.frequencies
        weights = bins.map_ranks(np.arange(0, bins.size, self.grid.shard_count), bin_weights)
        return float(weights.sum() / max(1e-9, bin_weights @ bins.widths))

    def estimate_records(
        self, record_count: float, word_weights: Doubles, context_weights: Doubles
    ) -> int:
        fraction = self.estimate_fraction(word_weights) * self.estimate_fraction(context_weights)
        return int(record_count * fraction * self.sizes.bound.value)

    def estimate_cells(self, density: Doubles) -> int:
        row_cells = self.sizes.cells.sum_rows(density)
        return self.estimate_records(self.sizes.cells.sum_cells(density), row_cells, row_cells)

    def estimate_pairs(self, pair_count: float) -> int:
        counts = self.sizes.cells.frequencies.counts
        return self.estimate_records(pair_count, counts, counts)


def create_cell_shuffle(
    name: str, counts: CountMatrix, grid: Grid, layout: Layout, *, use_logs: bool = False
) -> Shuffle:
    """Shuffles the cells into blocks, in row order: `COUNT` records, or `PAIR`s of log counts."""
    partition = partial(_partition_band, grid, counts.scale if use_logs else None)
    producers = [Producer(partial(partition, band), band.cells + 1) for band in counts.bands]
    plan = grid.plan_shuffle(len(producers), COUNT.itemsize * counts.cells, layout)
    task_bytes = _BYTES_PER_CELL * counts.max_band_cells
    return Shuffle(name, producers, task_bytes, PAIR if use_logs else COUNT, plan, "cells")


def estimate_cell_shuffle(
    name: str, counts: "MatrixEstimate", block_sizes: BlockSizes, writer_bytes: int, seconds: float
) -> tuple[list[JobEstimate], DiskUsage]:
    """`seconds` is the time of the shard writers."""
    sizes, data_bytes = block_sizes.sizes, COUNT.itemsize * counts.cells
    fraction = (
        block_sizes.estimate_fraction(sizes.cells.sum_rows(counts.density)) * sizes.bound.value
    )
    task_bytes = _BYTES_PER_CELL * counts.bounding.max_band_cells
    producer = JobEstimate(name, task_bytes, counts.band_count, 12 * NS * counts.cells)
    writer = JobEstimate(name, writer_bytes, block_sizes.grid.shard_count, seconds)
    plan = block_sizes.grid.plan_shuffle(counts.band_count, data_bytes, sizes.layout)
    return plan.estimate_cost(data_bytes, fraction, producer, writer)


def _partition_band(grid: Grid, log_scale: int | None, band: Band) -> PartitionedRecords:
    rows = band.read()
    if log_scale:
        values = np.log(rows.values.astype(np.float32) / np.float32(log_scale)).view(np.uint32)
    elif rows.values.max(initial=0) > _MAX_COUNT:
        raise InputError(f"A pair occurs over {_MAX_COUNT:,} times. Lower --subsample.")
    else:
        values = rows.values.astype(np.uint32)
    rows = rows._replace(values=values).widen(np.uint32)
    return partition_counts(band.start, *rows, grid.position_count, grid.shift)
