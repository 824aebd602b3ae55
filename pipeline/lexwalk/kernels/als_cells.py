"""The nonzero cells in ALS: their weighted targets, their grouping, and products over them.

A group's rows are `fixed_rows[columns[start : start + GROUP_SIZE]]`. The intrinsics prefetch the
group at `prefetch_start` one cache line at a time: entire rows would overflow the miss queue.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numpy.typing import NDArray

from lexwalk.kernels.primitives import emit_pointer, emit_prefetch, intrinsic, kernel
from lexwalk.kernels.simd import Vector, create_constructors, emit_fma, emit_shuffle, store
from lexwalk.kernels.sparse import Doubles, Floats, Ints, Longs

Shorts = NDArray[np.int16]
Cells = tuple[Ints, Floats, Floats]  # The column, weight and weighted target of each nonzero cell.
Groups = tuple[Ints, Ints, Floats, Floats]  # The row of each group, and then the groups' cells.

_PREFETCH_BYTES = 10_240  # Enough fixed rows to hide memory latency, within the L1 cache.
GROUP_SIZE = 8
_LINE_SHORTS = 32  # The int16s in a cache line. A fixed row's width is a multiple of it.
_SHORTS = ir.VectorType(ir.IntType(16), _LINE_SHORTS)
_INTS = ir.VectorType(cgutils.int32_t, _LINE_SHORTS)
_FLOATS = ir.VectorType(ir.FloatType(), _LINE_SHORTS)
_PAIR_SUMS = ir.VectorType(cgutils.int32_t, _LINE_SHORTS // 2)
# The rows that `score_rows` prefetches if `add_rows` follows and prefetches the remainder.
_PREFETCH_SPLIT = 3
_GROUP_VECTOR = Vector(GROUP_SIZE)
load_group, _ = create_constructors(_GROUP_VECTOR)


class MatvecBuffers(NamedTuple):
    """A vector for each row to multiply with its cells' fixed rows, and the resulting sums."""

    quantized: Shorts
    scales: Floats  # The quantization step of each vector.
    products: Floats
    quadratic_forms: Doubles


@kernel
def split_by_panel(indptr: Longs, columns: Ints, edges: Longs) -> Longs:
    """Each row's cell offset at each panel edge. Makes `columns` relative to their panel."""
    offsets = np.empty((len(edges), len(indptr) - 1), np.int64)
    for row in range(len(indptr) - 1):
        cell = offsets[0, row] = indptr[row]
        for panel in range(len(edges) - 1):
            while cell < indptr[row + 1] and columns[cell] < edges[panel + 1]:
                columns[cell] -= edges[panel]
                cell += 1
            offsets[panel + 1, row] = cell
    return offsets


@kernel
def compute_weighted_targets(
    indptr: Longs, columns: Ints, weights: Floats, targets: Floats, masses: Floats, noise: Floats
) -> float:
    """Replaces each cell's PMI by its PPMI times its total weight, M_wc + k·n_w·P(c).

    Returns the loss of all-zero rows.
    """
    total = 0.0
    for row in range(len(indptr) - 1):
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            target = max(targets[cell], np.float32(0))
            targets[cell] = (masses[row] * noise[np.uint32(columns[cell])] + weights[cell]) * target
            total += targets[cell] * target
    return total / 2


def allocate_groups(cell_count: int, row_count: int) -> Groups:
    """NumPy's large arrays get huge pages, and so cause far fewer page faults than Numba's."""
    capacity = cell_count // GROUP_SIZE + row_count
    weights, targets = np.empty((2, GROUP_SIZE * capacity), np.float32)
    return np.empty(capacity, np.int32), np.empty(GROUP_SIZE * capacity, np.int32), weights, targets


@kernel
def group_cells(
    starts: Longs, stops: Longs, cells: Cells, height: int, stride: int, buffer: Groups
) -> Groups:
    """Copies rows' cells in complete groups, ordered to visit `stride` fixed rows at a time."""
    (columns, weights, targets), (rows, new_columns, new_weights, new_targets) = cells, buffer
    cursors = np.zeros(height // stride + 2, np.int64)
    for row in range(len(starts)):
        for start in range(starts[row], stops[row], GROUP_SIZE):
            cursors[np.uint32(columns[start]) // np.uint32(stride) + 1] += 1
    for i in range(1, len(cursors)):
        cursors[i] += cursors[i - 1]
    for row in range(len(starts)):
        for start in range(starts[row], stops[row], GROUP_SIZE):
            panel = np.uint32(columns[start]) // np.uint32(stride)
            group, length = cursors[panel], stops[row] - start
            rows[group], cursors[panel], offset = row, group + 1, GROUP_SIZE * group
            if length >= GROUP_SIZE:
                store(new_columns, offset, load_group(columns, start))  # Copies bits unchanged.
                store(new_weights, offset, load_group(weights, start))
                store(new_targets, offset, load_group(targets, start))
                continue
            for lane in range(GROUP_SIZE):  # Zero-weight cells pad the group.
                cell, mask = start + min(lane, length - 1), np.float32(lane < length)
                new_columns[offset + lane] = columns[cell]
                new_weights[offset + lane] = weights[cell] * mask
                new_targets[offset + lane] = targets[cell] * mask
    return rows[: cursors[-1]], new_columns, new_weights, new_targets


def _get_arg_types(
    array: Any, _: Any, fixed_rows: Any, columns: Any, *args: Any
) -> tuple[Any, ...]:
    return array, types.int64, fixed_rows, columns, types.int64, types.int64, *args[2:]


def _emit_rows(builder: Any, fixed_rows: Any, columns: Any, start: Any) -> list[Any]:
    width, rows = builder.extract_value(fixed_rows.shape, 1), []
    for lane in range(GROUP_SIZE):
        column = builder.load(builder.gep(columns.data, [builder.add(start, start.type(lane))]))
        offset = builder.mul(builder.zext(column, width.type), width)
        rows.append(emit_pointer(builder, fixed_rows, offset, _SHORTS))
    return rows


def _emit_line_loop(builder: Any, fixed_rows: Any) -> Any:
    width = builder.extract_value(fixed_rows.shape, 1)
    return cgutils.for_range(builder, builder.udiv(width, width.type(_LINE_SHORTS)))


def _emit_adjacent_sums(
    builder: Any, left: Any, right: Any, sum_count: int = _LINE_SHORTS // 2
) -> Any:
    """Lanes 0 + 1, 2 + 3 and so on, up to `sum_count` results."""
    even, odd = (emit_shuffle(builder, left, right, range(i, 2 * sum_count, 2)) for i in (0, 1))
    return builder.add(even, odd)


@intrinsic(lambda *args: _GROUP_VECTOR(*_get_arg_types(*args)))
def score_rows(
    builder: Any,
    x: Any,
    offset: Any,
    fixed_rows: Any,
    columns: Any,
    start: Any,
    prefetch_start: Any,
    is_split: Any,
) -> Any:
    """Exact int32 dot products with the row `x[offset]`. Set `is_split` if `add_rows` follows."""
    rows, prefetch_rows = (
        _emit_rows(builder, fixed_rows, columns, i) for i in (start, prefetch_start)
    )
    x_row = emit_pointer(builder, x, offset, _SHORTS)
    totals = [cgutils.alloca_once_value(builder, _PAIR_SUMS(None)) for _ in rows]
    with _emit_line_loop(builder, fixed_rows) as loop:
        lines = (builder.gep(row, [loop.index]) for row in (x_row, *rows))
        left, *rights = (builder.sext(builder.load(line, align=2), _INTS) for line in lines)
        for right, total in zip(rights, totals, strict=True):
            products = builder.mul(left, right)  # With the sum, one x86 instruction.
            pairs = _emit_adjacent_sums(builder, products, products)
            builder.store(builder.add(builder.load(total), pairs), total)
        next_lines = [builder.gep(row, [loop.index]) for row in prefetch_rows]
        emit_prefetch(builder, *next_lines[:_PREFETCH_SPLIT])
        with builder.if_then(builder.not_(is_split)):
            emit_prefetch(builder, *next_lines[_PREFETCH_SPLIT:])
    sums = [builder.load(total) for total in totals]
    while len(sums) > 1:
        sums = [_emit_adjacent_sums(builder, *sums[i : i + 2]) for i in range(0, len(sums), 2)]
    scores = _emit_adjacent_sums(builder, sums[0], sums[0], GROUP_SIZE)
    return builder.sitofp(scores, _GROUP_VECTOR.llvm_type)


@intrinsic(lambda *args: types.void(*_get_arg_types(*args)))
def add_rows(
    builder: Any,
    y: Any,
    offset: Any,
    fixed_rows: Any,
    columns: Any,
    start: Any,
    prefetch_start: Any,
    scales: Any,
) -> None:
    """Adds each row times its scale, in order, to the float32 row at `y[offset]`."""
    rows, prefetch_rows = (
        _emit_rows(builder, fixed_rows, columns, i) for i in (start, prefetch_start)
    )
    y_row = emit_pointer(builder, y, offset, _FLOATS)
    factors = [emit_shuffle(builder, scales, scales, [i] * _LINE_SHORTS) for i in range(GROUP_SIZE)]
    with _emit_line_loop(builder, fixed_rows) as loop:
        pointer = builder.gep(y_row, [loop.index])
        total = builder.load(pointer, align=4)
        for row, factor in zip(rows, factors, strict=True):
            line = builder.load(builder.gep(row, [loop.index]), align=2)
            total = emit_fma(builder, builder.sitofp(line, _FLOATS), factor, total)
        builder.store(total, pointer, align=4)
        for row in prefetch_rows[_PREFETCH_SPLIT:]:
            emit_prefetch(builder, builder.gep(row, [loop.index]))


@intrinsic(lambda *_: types.float64(types.float64, _GROUP_VECTOR))
def add_in_order(builder: Any, total: Any, values: Any) -> Any:
    doubles = builder.fpext(values, ir.VectorType(ir.DoubleType(), GROUP_SIZE))
    for lane in range(GROUP_SIZE):
        total = builder.fadd(total, builder.extract_element(doubles, cgutils.int32_t(lane)))
    return total


@kernel
def accumulate_cells(
    matvec: MatvecBuffers, groups: Groups, fixed_rows: Shorts, step: int, step_count: int
) -> None:
    """Adds the cells' gradient and twice their loss. Only step 0 includes the targets."""
    quantized, scales, products, quadratic_forms = matvec
    rows, columns, weights, targets = groups
    if not len(rows):
        return
    target_mask, last_start = np.float32(step == 0), GROUP_SIZE * (len(rows) - 1)
    prefetch_distance = GROUP_SIZE * max(1, _PREFETCH_BYTES // (GROUP_SIZE * fixed_rows.strides[0]))
    previous_start, previous_offset, errors = 0, 0, load_group(weights, 0) * np.float32(0)
    for group in range(len(rows)):
        row, start = np.uint32(rows[group]), GROUP_SIZE * group
        offset = int(row) * fixed_rows.shape[1]
        prefetch_start = min(start + prefetch_distance, last_start)
        if step < step_count:
            scores = (
                score_rows(quantized, offset, fixed_rows, columns, start, prefetch_start, True)
                * scales[row]
            )
            # Rows are added with a lag of one group, to hide the latency of the scores.
            add_rows(
                products,
                previous_offset,
                fixed_rows,
                columns,
                previous_start,
                prefetch_start,
                errors,
            )
            target = load_group(targets, start) * target_mask
            errors = load_group(weights, start) * scores - target
            previous_start, previous_offset = start, offset
            terms = scores * (errors - target)
        else:  # The last step needs no new residual.
            scores = (
                score_rows(quantized, offset, fixed_rows, columns, start, prefetch_start, False)
                * scales[row]
            )
            terms = scores * scores * load_group(weights, start)
        # Sums follow the order of a row's cells, however those are split among groups and calls.
        quadratic_forms[row] = add_in_order(quadratic_forms[row], terms)
    if step < step_count:
        add_rows(products, previous_offset, fixed_rows, columns, previous_start, last_start, errors)
