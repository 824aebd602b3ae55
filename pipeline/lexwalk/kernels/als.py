"""Conjugate gradients on the rows of one factor of LexVec's eq. 5, with the other factor fixed.

Row x minimizes ½ Σ_nonzero weight·((x·c)² − 2·target·(x·c)) + ½ Σ_i diagonal_i·x_i², where c ranges
over the fixed rows. Both factors are a multiple of LANES wide. The fixed rows are integers of norm
at most MAX_ROW_NORM. The initial x and each direction are quantized likewise, so that their
products with the fixed rows are exact, and take a sixth of the instructions that floats would.
"""

import math
from typing import NamedTuple

import numpy as np

from lexwalk.kernels import als_cells, simd
from lexwalk.kernels.als_cells import Cells, Groups, MatvecBuffers, Shorts, group_cells
from lexwalk.kernels.primitives import inline, kernel
from lexwalk.kernels.simd import LANES, load, splat, store, store_rounded, sum_lanes
from lexwalk.kernels.sparse import Doubles, Floats, Longs

Weights = tuple[Floats, Floats, Floats]  # Each row's noise mass, total weight and ridge.
_System = tuple[Longs, Cells, Shorts, Floats, Weights]

MAX_ROW_NORM = 32_000  # Below int16's maximum, with a margin for rounding.
STATE_VECTOR_COUNT = 6
_BATCH_ROWS = 256
_LONG_ROW_BYTES = 1_000_000  # A row is long if its fixed rows exceed this size.
# The part of a 1 MB cache that a batch's solver state leaves free.
_STRIDE_BYTES = 160_000
_TOLERANCE = 1e-20
_MIN_NORM = 1e-15


class SolverState(NamedTuple):
    """The state of conjugate gradients between passes over the cells."""

    matvec: MatvecBuffers
    diagonal: Floats
    inverse: Floats  # The inverse of the diagonal preconditioner.
    residual: Floats
    direction: Floats
    squared_norms: Doubles  # Of the preconditioned residuals.

    @classmethod
    def allocate(cls, row_count: int, width: int) -> "SolverState":
        quantized = simd.allocate_aligned(row_count, width // 2).view(np.int16)
        products, *vectors = (simd.allocate_aligned(row_count, width) for _ in range(5))
        scales, forms, norms = (np.zeros(row_count, t) for t in (np.float32, float, float))
        return cls._make([MatvecBuffers(quantized, scales, products, forms), *vectors, norms])


def solve_rows(
    indptr: Longs,
    cells: Cells,
    fixed_rows: Shorts,
    spectrum: Floats,
    weights: Weights,
    step_count: int,
    factor: Floats,
) -> Doubles:
    """Improves `factor` in place, and returns its rows' losses."""
    state, losses = SolverState.allocate(_BATCH_ROWS, factor.shape[1]), np.empty(len(factor))
    buffer = als_cells.allocate_groups(len(cells[0]), _BATCH_ROWS)
    system = indptr, cells, fixed_rows, spectrum, weights
    _solve_row_batches(state, buffer, system, step_count, factor, losses)
    return losses


@kernel
def _solve_row_batches(
    state: SolverState,
    buffer: Groups,
    system: _System,
    step_count: int,
    factor: Floats,
    losses: Doubles,
) -> None:
    indptr, cells, fixed_rows, spectrum, (masses, totals, ridges) = system
    start = 0
    while start < len(factor):
        # A short row's fixed rows stay cached between its passes. A long row's do not, so long
        # rows traverse the fixed factor as a batch, and each fetch is reused by many rows.
        stop = min(start + _BATCH_ROWS, len(factor))
        stride = 1 + _STRIDE_BYTES // fixed_rows.strides[0]
        if (indptr[stop] - indptr[start]) * fixed_rows.strides[0] < _LONG_ROW_BYTES * (
            stop - start
        ):
            stop, stride = start + 1, len(fixed_rows)
        starts, stops = indptr[start:stop], indptr[start + 1 : stop + 1]
        groups = group_cells(starts, stops, cells, len(fixed_rows), stride, buffer)
        x = factor[start:stop]
        batch_weights = masses[start:stop], totals[start:stop], ridges[start:stop]
        initialize_solver(state, spectrum, batch_weights, x)
        for step in range(step_count + 1):
            als_cells.accumulate_cells(state.matvec, groups, fixed_rows, step, step_count)
            apply_cg_step(state, step, step_count, x, losses[start:stop])
        start = stop


@kernel
def initialize_solver(state: SolverState, spectrum: Floats, weights: Weights, x: Floats) -> None:
    """The diagonal is mass·spectrum + ridge, and the preconditioner is weight·spectrum + ridge."""
    (masses, totals, ridges), width = weights, x.shape[1]
    for row in range(len(x)):
        for lane in range(0, width, LANES):
            i, values = row * width + lane, load(spectrum, lane)
            store(state.diagonal, i, values * masses[row] + ridges[row])
            store(state.inverse, i, splat(1) / (values * totals[row] + ridges[row]))
            store(state.direction, i, splat(0))
        state.squared_norms[row] = 1
        _prepare_matvec(state.matvec, state.diagonal, x, row)


@kernel
def apply_cg_step(
    state: SolverState, step: int, step_count: int, x: Floats, losses: Doubles
) -> None:
    """Updates `x` and the direction after a pass over the cells. Pass 0 computes the gradient."""
    matvec, diagonal, inverse, residual, direction, squared_norms = state
    for row in range(len(x)):
        squared_norm, start, stop = squared_norms[row], row * x.shape[1], (row + 1) * x.shape[1]
        if not squared_norm > _TOLERANCE:
            continue
        quadratic_form = matvec.quadratic_forms[row]
        alpha = np.float32(squared_norm / quadratic_form)
        losses[row] = losses[row] - alpha * squared_norm / 2 if step else quadratic_form / 2
        squares = splat(0)
        for i in range(start, stop, LANES):
            residuals = load(matvec.products, i)
            if step:
                residuals = load(residual, i) - residuals * alpha
                store(x, i, load(x, i) - load(direction, i) * alpha)
            store(residual, i, residuals)
            squares = squares + residuals * residuals * load(inverse, i)
        if step < step_count:
            squared_norms[row] = sum_lanes(squares)
            beta = np.float32(squared_norms[row] / squared_norm)
            for i in range(start, stop, LANES):
                scaled_row = load(residual, i) * load(inverse, i)
                store(direction, i, scaled_row + load(direction, i) * beta)
            _prepare_matvec(matvec, diagonal, direction, row)


@inline
def _prepare_matvec(matvec: MatvecBuffers, diagonal: Floats, vectors: Floats, row: int) -> None:
    """Quantizes row r in place, and initializes its sums with the diagonal's terms."""
    start, stop = row * vectors.shape[1], (row + 1) * vectors.shape[1]
    squares, quadratic_form = splat(0), splat(0)
    for i in range(start, stop, LANES):
        squares = squares + load(vectors, i) * load(vectors, i)
    scale = np.float32(max(math.sqrt(sum_lanes(squares)), _MIN_NORM) / MAX_ROW_NORM)
    for i in range(start, stop, LANES):
        scaled_row = load(vectors, i) * (np.float32(1) / scale)
        values = store_rounded(matvec.quantized, i, scaled_row) * scale
        products = values * load(diagonal, i)
        store(vectors, i, values)
        store(matvec.products, i, products)
        quadratic_form = quadratic_form + values * products
    matvec.scales[row], matvec.quadratic_forms[row] = scale, sum_lanes(quadratic_form)
