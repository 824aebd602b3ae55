"""LexVec's pairs, generated one block at a time: PPMI, negative samples and the file F.

Equations and sections are those of Salle, Idiart and Villavicencio (2016), "Enhancing the LexVec
Distributed Word Representation Model Using Positional Contexts and External Memory".
"""

import numpy as np

from lexwalk.kernels import blocks
from lexwalk.kernels.blocks import PAIR, Records, RoundSelector, is_assigned_to_round, set_pair
from lexwalk.kernels.primitives import inline, kernel
from lexwalk.kernels.random import draw_bits, draw_index, to_unit_float
from lexwalk.kernels.sparse import Array, Doubles, Longs, UInts

FBlock = tuple[Longs, Array]  # Row r of a block of F (§3.2) has `lines[indptr[r]:indptr[r + 1]]`.
# A line's fields. The last is M, and the paper's +/- marker is M > 0.
COLUMN, TOT, COUNT = range(3)
REPEATED_PAIR = np.dtype([*PAIR.descr, ("tot", np.uint32)])
# Copies of a line that are written unconditionally, to avoid a mispredicted loop branch.
_UNROLLED_COPIES = 2


@inline
def _compute_ppmi(count: int, row_scale: float, column_scale: float) -> float:
    """Eq. 1, where the scales are `1 / M_w*` and the smoothed `M_** / M_*c`."""
    return np.log(np.float32(max(1.0, count * row_scale * column_scale))) if count else 0.0


@kernel
def compute_ppmi_cells(cells: Records, row_scales: Doubles, column_scales: Doubles) -> Records:
    """The cells of a block of M that have a positive PMI, as `PAIR`, in the same order."""
    pairs, pair_count = np.empty(len(cells), PAIR), 0
    for cell in cells:
        pair = pairs[pair_count]
        pair.row, pair.column = cell.row, cell.column
        pair.target = _compute_ppmi(cell.count, row_scales[cell.row], column_scales[cell.column])
        pair_count += pair.target > 0
    return pairs[:pair_count]


@inline
def _count_points_below(limit: float, phase: float) -> int:
    """Counts the points `phase, phase + 1, ...` below `limit`, without a sum that could round."""
    return int(limit) + (limit - int(limit) > phase)


@kernel
def allocate_negatives(draw_counts: Longs, low: float, high: float, random_stream: int) -> Longs:
    """Each word's share of `draw_counts` in the context shard that covers [low, high) of P_n."""
    # The draws are evenly spaced in [0, 1) from a random phase. With the same `random_stream`, the
    # blocks of a word shard independently compute counts that sum to exactly `draw_counts`.
    negative_counts = np.empty(len(draw_counts), np.int64)
    for row in range(len(draw_counts)):
        phase = to_unit_float(draw_bits(random_stream, row))
        start, stop = draw_counts[row] * low, draw_counts[row] * high
        negative_counts[row] = _count_points_below(stop, phase) - _count_points_below(start, phase)
    return negative_counts


@inline
def _find_row_end(cells: Records, start: int, row: int) -> int:
    while start < len(cells) and cells[start].row == row:
        start += 1
    return start


@kernel
def sample_pairs(
    window_pairs: Records,
    negative_counts: Longs,
    alias_table: Records,
    ppmi: Records,
    random_stream: int,
) -> Records:
    """A block's window pairs and new negatives, with their `ppmi`, which must be in row order."""
    ends, pair_count = blocks.count_by_row(window_pairs, len(negative_counts)), 0
    for row in range(len(negative_counts)):
        ends[row], pair_count = pair_count, pair_count + ends[row] + negative_counts[row]
    pairs = np.empty(pair_count, PAIR)
    for cell in window_pairs:
        pairs[np.uint64(ends[cell.row])].column = cell.column
        ends[cell.row] += 1

    # Processing one word at a time makes a lookup one read from a dense row in the cache.
    targets = np.zeros(len(alias_table), np.float32)
    start = cell_start = 0
    for row in range(len(negative_counts)):
        stop, cell_stop = ends[row] + negative_counts[row], _find_row_end(ppmi, cell_start, row)
        for i in range(ends[row], stop):
            pairs[np.uint64(i)].column = draw_index(alias_table, draw_bits(random_stream, i))
        for cell in ppmi[cell_start:cell_stop]:
            targets[cell.column] = cell.target
        for pair in pairs[start:stop]:
            pair.row, pair.target = row, targets[pair.column]
        for cell in ppmi[cell_start:cell_stop]:
            targets[cell.column] = 0
        start, cell_start = stop, cell_stop
    return pairs


@kernel
def aggregate_pairs(
    cells: Records, negative_counts: Longs, alias_table: Records, random_stream: int
) -> FBlock:
    """A block of F: the block of M, with negatives drawn and duplicates collapsed.

    `cells` must be in row order. Within a row, their lines come first.
    """
    capacity = len(cells) + 1 + np.minimum(negative_counts, len(alias_table)).sum()
    indptr, lines = np.zeros(len(negative_counts) + 1, np.int64), np.empty((capacity, 3), np.uint32)
    column_counts = np.zeros(len(alias_table), np.uint32)
    drawn_columns = np.empty(len(alias_table) + 1, np.uint32)
    line_count = cell_start = draw_count = 0
    for row in range(len(negative_counts)):
        # Candidates are written unconditionally, since a branch would be unpredictable.
        distinct_count, cell_stop = 0, _find_row_end(cells, cell_start, row)
        for i in range(draw_count, draw_count + negative_counts[row]):
            column = draw_index(alias_table, draw_bits(random_stream, i))
            drawn_columns[np.uint64(distinct_count)] = column
            distinct_count += column_counts[column] == 0
            column_counts[column] += 1
        for cell in cells[cell_start:cell_stop]:
            _set_line(lines, line_count, cell.column, cell.count, column_counts)
            line_count += 1
        for column in drawn_columns[:distinct_count]:
            is_new = column_counts[column] > 0
            _set_line(lines, line_count, column, 0, column_counts)
            line_count += is_new
        indptr[row + 1], cell_start, draw_count = (
            line_count,
            cell_stop,
            draw_count + negative_counts[row],
        )
    return indptr, lines[:line_count]


@inline
def _set_line(lines: UInts, index: int, column: int, count: int, column_counts: UInts) -> None:
    """Also resets the column's count of negatives."""
    i = np.uint64(index)
    lines[i, COLUMN], lines[i, TOT], lines[i, COUNT] = column, count + column_counts[column], count
    column_counts[column] = 0


@kernel
def select_repeated_pairs(
    indptr: Longs,
    lines: Array,
    row_scales: Doubles,
    column_scales: Doubles,
    selector: RoundSelector,
) -> Records:
    """A round's lines of a block of F, as `REPEATED_PAIR`."""
    pairs, pair_count = np.empty(len(lines), REPEATED_PAIR), 0
    for row in range(len(row_scales)):
        for i in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            pair, column = pairs[np.uint64(pair_count)], lines[i, COLUMN]
            pair.row, pair.column, pair.tot = row, column, lines[i, TOT]
            pair.target = _compute_ppmi(lines[i, COUNT], row_scales[row], column_scales[column])
            pair_count += is_assigned_to_round(selector, i)
    return pairs[:pair_count]


@kernel
def select_single_pairs(
    indptr: Longs,
    lines: Array,
    row_scales: Doubles,
    column_scales: Doubles,
    selector: RoundSelector,
) -> Records:
    """A round's lines of a block of F′, which has each line `tot` times, as `PAIR`."""
    copy_counts = lines[:, TOT].astype(np.uint32)
    blocks.select_round_copies(copy_counts, selector)
    pairs, pair_count = np.empty(int(copy_counts.sum()) + _UNROLLED_COPIES, PAIR), 0
    for row in range(len(row_scales)):
        for i in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = lines[i, COLUMN]
            target = _compute_ppmi(lines[i, COUNT], row_scales[row], column_scales[column])
            for copy in range(_UNROLLED_COPIES):
                set_pair(pairs, pair_count + copy, row, column, target)
            for copy in range(_UNROLLED_COPIES, copy_counts[i]):
                set_pair(pairs, pair_count + copy, row, column, target)
            pair_count += copy_counts[i]
    return pairs[:pair_count]
