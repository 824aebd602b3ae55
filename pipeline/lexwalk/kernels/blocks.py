"""Pair records, and their partitioning into blocks, rounds and tiles.

With `2**shift` shards per side, word `w` is row `w >> shift` of shard `w % shards`. A context goes
to the shard of its word, as column `(word >> shift) * position_count + position`, where
`position_count` is twice the window for positional contexts and otherwise 1. Block `a * shards + b`
has the pairs of word shard `a` and context shard `b`. Rows and columns are local, and fit 16 bits.

Partitioning returns `(records, starts)`: partition `i` is `records[starts[i]:starts[i + 1]]`.
Indices are cast to unsigned types in hot loops, which avoids Numba's check for negative ones.
"""

import numpy as np
from numpy.typing import NDArray

from lexwalk.kernels.primitives import inline, kernel
from lexwalk.kernels.random import draw_binomial, draw_bits, scale_bits
from lexwalk.kernels.sparse import Ints, Longs, UInts

Records = NDArray[np.void]
PartitionedRecords = tuple[Records, Longs]
# The round's index, the round count, and the random stream that all rounds use.
RoundSelector = tuple[int, int, int]

TOKEN = 2**16 - 1  # The column of a `CELL` that represents a token of its word instead of a pair.
_CELL = [("row", np.uint16), ("column", np.uint16)]
CELL = np.dtype(_CELL)
COUNT = np.dtype([*_CELL, ("count", np.uint32)])
PAIR = np.dtype([*_CELL, ("target", np.float32)])


@inline
def set_pair(pairs: Records, index: int, row: int, column: int, target: float) -> None:
    pair = pairs[np.uint64(index)]
    pair.row, pair.column, pair.target = row, column, target


@inline
def _create_cursors(sizes: Longs) -> tuple[Longs, Longs]:
    """The offsets of partitions with these `sizes`, and a write cursor at the start of each."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    for i in range(len(sizes)):
        starts[i + 1] = starts[i] + sizes[i]
    return starts, starts[:-1].copy()


@kernel
def partition_counts(
    first_word: int, indptr: Longs, columns: Ints, counts: UInts, position_count: int, shift: int
) -> PartitionedRecords:
    """Partitions a CSR band of M into blocks of `COUNT`, each in row order."""
    mask = (1 << shift) - 1
    cells = np.empty(len(columns), COUNT)
    ends = np.zeros(1 << 2 * shift, np.int64)
    for is_writing in (False, True):  # The first pass only computes the block sizes.
        starts, ends = _create_cursors(ends)
        for row in range(len(indptr) - 1):
            word = first_word + row
            for i in range(indptr[row], indptr[row + 1]):
                context, position = divmod(np.uint32(columns[i]), np.uint32(position_count))
                block = (word & mask) << shift | context & mask
                if is_writing:
                    cell = cells[ends[block]]
                    cell.row, cell.count = word >> shift, counts[i]
                    cell.column = (context >> shift) * position_count + position
                ends[block] += 1
    return cells, starts


@kernel
def partition_windows(
    ranks: Ints,
    start: int,
    stop: int,
    weights: Longs,
    random_stream: int,
    positional: bool,
    shift: int,
) -> PartitionedRecords:
    """Partitions into blocks of `CELL` the window pairs whose left token is in `ranks[start:stop]`.

    Both directions of a pair are emitted together, so a slice needs no tokens to its left, and
    `window` to its right. Positions range from offset `-window` to `+window`, excluding 0.
    Each token samples its window size, so a pair is emitted in proportion to its distance's weight.
    Each token also emits a `TOKEN` cell, and these are spread over its word shard's blocks.
    """
    window, mask = len(weights), (1 << shift) - 1
    position_count = 2 * window if positional else 1
    cells = np.empty((2 * window + 1) * (stop - start), CELL)
    ends = np.zeros(1 << 2 * shift, np.int64)
    for is_writing in (False, True):  # The first pass only computes the block sizes.
        starts, ends = _create_cursors(ends)
        for i in range(start, stop):
            if ranks[i] < 0:
                continue
            block = np.uint32((ranks[i] & mask) << shift | i & mask)
            if is_writing:
                cell = cells[np.uint64(ends[block])]
                cell.row, cell.column = ranks[i] >> shift, TOKEN
            ends[block] += 1
            threshold = scale_bits(draw_bits(random_stream, i), weights[0])
            for distance in range(1, min(window + 1, len(ranks) - i)):
                left, right = ranks[i], ranks[i + distance]
                if right < 0 or weights[distance - 1] <= threshold:
                    break
                forward = left, right, window + distance - 1
                for word, context, position in (forward, (right, left, window - distance)):
                    block = np.uint32((word & mask) << shift | context & mask)
                    if is_writing:
                        cell = cells[np.uint64(ends[block])]
                        cell.row = word >> shift
                        cell.column = (context >> shift) * position_count + position * positional
                    ends[block] += 1
    return cells[: starts[-1]], starts


@kernel
def count_by_row(records: Records, row_count: int) -> Longs:
    counts = np.zeros(row_count, np.int64)
    for record in records:
        counts[record.row] += 1
    return counts


@kernel
def extract_tokens(cells: Records, token_counts: Longs) -> Records:
    """Adds the `TOKEN` cells to their rows' `token_counts`, and compacts the pairs in place."""
    pair_count = 0
    for i in range(len(cells)):
        row, is_token = cells[i].row, cells[i].column == TOKEN
        token_counts[row] += is_token
        cells[np.uint64(pair_count)] = cells[i]
        pair_count += not is_token
    return cells[:pair_count]


@inline
def is_assigned_to_round(selector: RoundSelector, index: int) -> bool:
    """Assigns each record to one random round: the first phase of a shuffle."""
    round_index, round_count, random_stream = selector
    return bool(scale_bits(draw_bits(random_stream, index), round_count) == round_index)


@kernel
def select_round_records(records: Records, selector: RoundSelector) -> Records:
    """Compacts the records that are assigned to the round, in place."""
    record_count = 0
    for i in range(len(records)):
        records[np.uint64(record_count)] = records[i]
        record_count += is_assigned_to_round(selector, i)
    return records[:record_count]


@inline
def select_round_copies(copy_counts: UInts, selector: RoundSelector) -> None:
    """Reduces each record's `copy_counts` to those that are randomly assigned to the round."""
    round_index, round_count, random_stream = selector  # The round count is a power of two.
    # Binomial draws split the copies recursively between halves of the rounds, so a round computes
    # only its counts, and all rounds' counts still sum to `copy_counts`.
    while round_count > 1:
        half = round_count // 2
        bits = draw_bits(random_stream, round_index // round_count * round_count + half)
        for i in range(len(copy_counts)):
            upper_count = draw_binomial(draw_bits(bits, i), np.int64(copy_counts[i]))
            copy_counts[i] = upper_count if round_index & half else copy_counts[i] - upper_count
        round_count = half


@kernel
def shuffle_tiles(pairs: Records, tile_count: int, random_stream: int) -> Records:
    """Sorts pairs by tile and shuffles each tile, in place: the second phase of a shuffle."""
    # Tile t has the columns equal to t modulo `tile_count`, so that their rows stay cached.
    tile_ids = np.empty(TOKEN, np.uint16)
    for tile in range(tile_count):
        tile_ids[tile::tile_count] = tile
    sizes = np.zeros(tile_count, np.int64)
    for pair in pairs:
        sizes[tile_ids[pair.column]] += 1
    starts, ends = _create_cursors(sizes)
    sorted_pairs = np.empty_like(pairs)
    for pair in pairs:
        sorted_pairs[np.uint64(ends[tile_ids[pair.column]])] = pair
        ends[tile_ids[pair.column]] += 1
    # The inside-out Fisher-Yates shuffle, a tile at a time so that it stays in the cache.
    for tile in range(tile_count):
        start = np.uint64(starts[tile])
        for i in range(start, np.uint64(starts[tile + 1])):
            j = start + scale_bits(draw_bits(random_stream, i), i - start + np.uint64(1))
            pairs[i] = pairs[j]
            pairs[j] = sorted_pairs[i]
    return pairs
