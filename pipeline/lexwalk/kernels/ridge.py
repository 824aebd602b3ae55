"""Sparse ridge regression for LINE_FLOATS right-hand sides, so that a row is one cache line."""

import numpy as np

from lexwalk.kernels.primitives import inline, kernel, prefetch
from lexwalk.kernels.simd import LINE_FLOATS, allocate_aligned, load_line, splat_line, store
from lexwalk.kernels.sparse import Csr, Floats, Ints

_TINY = 1e-30  # Makes 0 / 0 zero for a right-hand side that is zero or solved.
_PREFETCH_CELLS = 24


def solve_ridge(
    matrix: Csr, targets: Floats, penalties: Floats, diagonal: Floats, step_count: int
) -> tuple[Floats, Floats]:
    """Minimises |matrix·Z − targets|² + Σ penalty·z² by conjugate gradients, preconditioned by the
    `diagonal` of the normal equations. Returns Z, and the first search direction."""
    solution, residual, direction, product = (
        allocate_aligned(len(penalties), LINE_FLOATS) for _ in range(4)
    )
    _add_transposed_product(matrix, targets, residual)
    initial_direction = np.divide(residual, diagonal[:, None], out=direction).copy()
    squared_norms = np.einsum("ij,ij->j", residual, direction)
    for _ in range(step_count):
        np.multiply(direction, penalties[:, None], out=product)
        _add_transposed_product(matrix, multiply_lines(matrix, direction), product)
        _apply_cg_step(solution, residual, direction, product, diagonal, squared_norms)
    return solution, initial_direction


@inline
def _prefetch_line(dense: Floats, columns: Ints, cell: int) -> None:
    prefetch(
        dense, columns[np.uint64(min(int(cell) + _PREFETCH_CELLS, len(columns) - 1))] * LINE_FLOATS
    )


@kernel
def multiply_lines(matrix: Csr, dense: Floats) -> Floats:
    indptr, columns, values = matrix
    product = np.empty((len(indptr) - 1, LINE_FLOATS), np.float32)
    for row in range(len(product)):
        total = splat_line(0)
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            _prefetch_line(dense, columns, cell)
            total = total + load_line(dense, columns[cell] * LINE_FLOATS) * values[cell]
        store(product, row * LINE_FLOATS, total)
    return product


@kernel
def _add_transposed_product(matrix: Csr, dense: Floats, output: Floats) -> None:
    indptr, columns, values = matrix
    for row in range(len(indptr) - 1):
        line = load_line(dense, row * LINE_FLOATS)
        for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            _prefetch_line(output, columns, cell)
            offset = columns[cell] * LINE_FLOATS
            store(output, offset, load_line(output, offset) + line * values[cell])


@kernel
def _apply_cg_step(
    solution: Floats,
    residual: Floats,
    direction: Floats,
    product: Floats,
    diagonal: Floats,
    squared_norms: Floats,
) -> None:
    curvature, old_norms, new_norms = splat_line(_TINY), load_line(squared_norms, 0), splat_line(0)
    for i in range(0, solution.size, LINE_FLOATS):
        curvature = curvature + load_line(direction, i) * load_line(product, i)
    alpha = old_norms / curvature
    for row in range(len(solution)):
        i = row * LINE_FLOATS
        store(solution, i, load_line(solution, i) + load_line(direction, i) * alpha)
        line = load_line(residual, i) - load_line(product, i) * alpha
        store(residual, i, line)
        new_norms = new_norms + line * line * (np.float32(1) / diagonal[row])
    beta = new_norms / (old_norms + splat_line(_TINY))
    for row in range(len(solution)):
        i, inverse = row * LINE_FLOATS, np.float32(1) / diagonal[row]
        store(direction, i, load_line(residual, i) * inverse + load_line(direction, i) * beta)
    store(squared_norms, 0, new_norms)
