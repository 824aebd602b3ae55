"""Loops over compressed sparse rows: (indptr, columns, values), with columns in ascending order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lexwalk.kernels.primitives import kernel, prefetch
from lexwalk.kernels.simd import LANES, load, multiply_add, splat, store

Array = NDArray[Any]
Longs = NDArray[np.int64]
Ints = NDArray[np.int32]
UInts = NDArray[np.uint32]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Csr = tuple[Longs, Ints, Array]

_PANEL_ROWS = 2048  # LANES floats of this many dense rows fill half of a 1 MB cache.
_MIN_PANEL_CELLS = 20  # The mean cells per row and panel above which panels are faster.


@kernel
def sum_by_position(indptr: Longs, columns: Ints, values: Array, position_count: int) -> Array:
    """Each row's total for each position of the context."""
    sums = np.zeros((len(indptr) - 1, position_count), values.dtype)
    for row in range(len(sums)):
        if position_count == 1:
            sums[row, 0] = values[indptr[row] : indptr[row + 1]].sum()
        else:
            for cell in range(indptr[row], indptr[row + 1]):
                sums[row, np.uint32(columns[cell]) % np.uint32(position_count)] += values[cell]
    return sums


@kernel
def transpose_positional(indptr: Longs, columns: Ints, values: Array, position_count: int) -> Csr:
    """The same words' rows in the transposed counts, by M[w, c, +i] = M[c, w, -i]."""
    row_count = len(indptr) - 1
    starts = np.zeros(row_count * position_count + 1, np.int64)
    for row in range(row_count):
        for column in columns[indptr[row] : indptr[row + 1]]:
            starts[(row + 1) * position_count - column % position_count] += 1
    starts = np.cumsum(starts)
    cursors, words, new_values = starts.copy(), np.empty_like(columns), np.empty_like(values)
    for row in range(row_count):
        for cell in range(indptr[row], indptr[row + 1]):
            target = (row + 1) * position_count - 1 - columns[cell] % position_count
            word, value = columns[cell] // position_count, values[cell]
            words[cursors[target]], new_values[cursors[target]] = word, value
            cursors[target] += 1
    return starts, words, new_values


@kernel
def compute_pmi_ratios(
    indptr: Longs,
    columns: Ints,
    counts: Array,
    row_scales: Doubles,
    column_scales: Doubles,
    positive: bool,
) -> Csr:
    """Each nonzero cell's count · row scale · column scale; only those above 1 if `positive`."""
    starts, new_columns = np.zeros_like(indptr), np.empty_like(columns)
    values = np.empty(len(counts), np.float32)
    floor, length = 1.0 if positive else 0.0, np.uint64(0)
    for row in range(len(indptr) - 1):
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            ratio = counts[cell] * row_scales[row] * column_scales[np.uint32(columns[cell])]
            new_columns[length], values[length] = columns[cell], ratio
            length += np.uint64(ratio > floor)
        starts[row + 1] = length
    return starts, new_columns[:length], values[:length]


@kernel
def multiply_dense(indptr: Longs, columns: Array, values: Array, dense: Floats) -> Floats:
    """Sparse times dense, where the dense width is a multiple of LANES."""
    row_count, width = len(indptr) - 1, dense.shape[1]
    product, cursors = np.zeros((row_count, width), np.float32), np.zeros(row_count, np.int64)
    # Long rows traverse `dense` together, panel by panel, so that each fetch is reused.
    is_long = len(columns) * _PANEL_ROWS > _MIN_PANEL_CELLS * row_count * len(dense)
    stride = _PANEL_ROWS if is_long else max(1, len(dense))
    for lane in range(0, width, LANES):
        for edge in range(stride, len(dense) + stride, stride):
            for row in range(row_count):
                cell = np.uint64(indptr[row] if edge == stride else cursors[row])
                stop, total = np.uint64(indptr[row + 1]), load(product, row * width + lane)
                prefetch_index = cursors[min(row + 2, row_count - 1)]
                prefetch(columns, prefetch_index)
                prefetch(values, prefetch_index)
                while cell < stop and columns[cell] < edge:
                    operand = load(dense, columns[cell] * width + lane)
                    total = multiply_add(splat(values[cell]), operand, total)
                    cell += np.uint64(1)
                store(product, row * width + lane, total)
                cursors[row] = cell
    return product


@kernel
def slice_columns(indptr: Longs, columns: Ints, values: Floats, start: int, stop: int) -> Csr:
    """The columns from `start` to `stop`, numbered from 0."""
    offsets, starts = np.empty_like(indptr), np.zeros_like(indptr)
    for row in range(len(indptr) - 1):
        row_columns = columns[indptr[row] : indptr[row + 1]]
        offset = np.searchsorted(row_columns, start)
        offsets[row] = indptr[row] + offset
        starts[row + 1] = starts[row] + np.searchsorted(row_columns, stop) - offset
    new_columns, new_values = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    for row in range(len(indptr) - 1):
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            source = np.uint64(offsets[row] - starts[row]) + cell
            new_columns[cell], new_values[cell] = columns[source] - start, values[source]
    return starts, new_columns, new_values


@kernel
def densify_rows(indptr: Longs, columns: Ints, values: Floats, width: int) -> Floats:
    """The first `width` columns."""
    dense = np.zeros((len(indptr) - 1, width), np.float32)
    for row in range(len(dense)):
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            if columns[cell] >= width:
                break
            dense[row, np.uint32(columns[cell])] = values[cell]
    return dense


@kernel
def add_sparse_product(out: Floats, left: Any, weights: Floats, right: Any, start: int) -> None:
    """Adds left · diag(weights) · right, over the inner indices from `start` on."""
    left_indptr, left_columns, left_values = left
    right_indptr, right_columns, right_values = right
    for row in range(len(out)):
        target = out[row]
        for cell in range(left_indptr[row + 1] - 1, left_indptr[row] - 1, -1):
            inner = np.uint32(left_columns[np.uint64(cell)])
            if inner < start:
                break
            factor = left_values[np.uint64(cell)] * weights[inner]
            for j in range(np.uint64(right_indptr[inner]), np.uint64(right_indptr[inner + 1])):
                target[np.uint32(right_columns[j])] += factor * right_values[j]
