"""The SVD stages: randomized block Krylov, until the leading singular vectors converge."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.linalg
from threadpoolctl import threadpool_limits

from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.progress import StageProgress
from lexwalk.execution.reduction import sum_parts
from lexwalk.graph.cost import MULTIPLY_ADD, NS, Bound, Cost, DiskUsage, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage
from lexwalk.kernels.sparse import Doubles, Floats
from lexwalk.linalg import krylov
from lexwalk.linalg.krylov import Basis, KrylovBasis, LanczosStep
from lexwalk.linalg.operators import OperatorStage, read_operand
from lexwalk.settings.models import SvdSettings
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import BlockedMatrix

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

# In float32, eigenvalues below this fraction of the largest are indistinguishable from zero.
_EPSILON = 1e-6
_EIGH_BYTES_PER_CELL = 20
# On real text, doubling the basis divides the residual by about e to this power.
_GAIN_PER_DOUBLING = 2.5
# Eigenvalues by descending magnitude, their vectors in the basis, and the largest residual.
_RitzPairs = tuple[Doubles, Doubles, float]


class Svd(NamedTuple):
    left_vectors: BlockedMatrix  # U, up to the signs of its columns.
    signs: Doubles
    singular_values: Doubles
    residual: float


class SvdStage(Stage[Svd]):
    kind = "svd"
    block_sizes = ("merge_fan_in",)
    scratch_prefixes = ("basis",)

    matrix: OperatorStage
    transpose: OperatorStage | None  # None if `matrix` is symmetric.
    dim: int
    tolerance: float
    seed: int

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        transpose = self.transpose.load_output() if self.transpose else None
        operator, width = self.matrix.load_output(), self.matrix.block_width
        basis = KrylovBasis(context, directory / "basis", operator, transpose, width, self.seed)
        if not basis.has_next_checkpoint():
            # After a repair, the remaining vectors belong to a basis that may not be reproduced.
            context.remove_directory(directory / "left")
        eigenvalues, eigenvectors, residual = self._extend_basis(context, basis)
        rank = np.count_nonzero(abs(eigenvalues) > _EPSILON * abs(eigenvalues).max(initial=0))
        magnitudes = np.zeros(self.dim)
        coordinates = np.zeros((len(eigenvectors), self.dim), np.float32)
        magnitudes[:rank], coordinates[:, :rank] = abs(eigenvalues[:rank]), eigenvectors[:, :rank]
        signs = _write_vectors(context, directory / "left", basis.blocks, coordinates)
        singular_values = np.sqrt(magnitudes) if transpose else magnitudes
        directory.write(signs=signs, singular_values=singular_values)
        metrics = {"residual": residual, "singular_values": singular_values.tolist()}
        return {"edges": operator.edges, "basis": len(coordinates), **metrics}

    def _extend_basis(self, context: Context, basis: KrylovBasis) -> _RitzPairs:
        rank, width, height = self.dim, basis.block_width, basis.operator.edges[-1]
        check_size, max_size = _get_basis_bounds(rank, width)
        if height < min(2 * check_size, max_size):
            # Spanning all `height` dimensions is faster than two convergence checks.
            check_size = max(check_size, height)
        progress = StageProgress("svd", min(check_size + rank, height) // width + 2, "passes")
        steps: list[LanczosStep] = []
        with context.reporter.track_stage(progress) as report_progress:
            while True:
                if not basis.has_next_checkpoint():
                    report_progress(len(steps))
                steps.append(basis.append_block())
                basis_size = len(steps[-1].projection)
                progress.total = max(progress.total, len(steps) + 1)
                if basis_size < check_size and not basis.is_exhausted:
                    continue
                solver_bytes = _EIGH_BYTES_PER_CELL * basis_size**2
                context.cluster.require_memory(solver_bytes, f"an SVD of --dim {rank}")
                eigenvalues, eigenvectors, residual = _compute_ritz_pairs(steps[1:], rank)
                progress.detail = f"residual {residual:.2g}"
                if residual <= self.tolerance or basis.is_exhausted or basis_size >= max_size:
                    progress.total = len(steps)
                    report_progress(len(steps))
                    return eigenvalues, eigenvectors, residual
                growth = min(1, math.log(residual / self.tolerance) / _GAIN_PER_DOUBLING)
                check_size = min(max_size, basis_size + int(basis_size * growth))
                progress.total = max(progress.total, check_size // width + 2)

    def open_output(self, directory: Directory, manifest: Manifest) -> Svd:
        vectors, read = BlockedMatrix(directory / "left", tuple(manifest["edges"])), directory.read
        return Svd(vectors, read("signs"), read("singular_values"), manifest["residual"])

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        operators = [
            stage.estimate_operator(sizes) for stage in (self.matrix, self.transpose) if stage
        ]
        word_count = sizes.word_count
        basis_size, max_basis_size = self._estimate_basis_size(sizes)
        height, part_count = operators[0].bounding.max_height, operators[0].block_count
        dim, width = self.dim, min(self.matrix.block_width, word_count)
        pass_count, cell_count = math.ceil(basis_size / width) + 1, word_count * basis_size
        update_cost = (
            cell_count * 18 * NS,
            2 * word_count * basis_size**2 * MULTIPLY_ADD,
            2 * pass_count,
        )
        vector_cost = word_count * (basis_size + 10 * dim) * NS, cell_count * dim * MULTIPLY_ADD
        update_bytes = krylov.get_update_bytes(height, max_basis_size, width)
        vector_bytes = _get_vector_bytes(height, max_basis_size, dim)
        eigh_bytes = _EIGH_BYTES_PER_CELL * max_basis_size**2
        jobs = [operator.estimate_products(width, pass_count) for operator in operators] + [
            JobEstimate("svd basis", update_bytes, part_count, *update_cost),
            JobEstimate("eigenvectors", eigh_bytes, 0, 0, 8 * basis_size**3 * MULTIPLY_ADD),
            JobEstimate("svd vectors", vector_bytes, part_count, *vector_cost),
        ]
        output = estimate_usage(
            4 * (word_count + basis_size) * dim, 2 * part_count + 3, part_count + 3
        )
        step_usage = estimate_usage(
            4 * word_count * width + 6 * width * basis_size, part_count + 4, part_count + 2
        )
        # The last pass also stores its products, and each block's overlaps with the basis.
        product_bytes = 4 * width * (word_count + sum(operator.height for operator in operators))
        overlap_bytes = 8 * width * (basis_size + 4 * width) * part_count
        last_pass_usage = estimate_usage(
            product_bytes + overlap_bytes, 4 * part_count, 2 * part_count
        )
        scratch = step_usage * pass_count + ((last_pass_usage - output) | DiskUsage())
        # A pass reads the matrices, each worker's operands, and on average half the basis twice.
        matrix_usages = (
            stage.estimate_cost(sizes).output for stage in (self.matrix, self.transpose) if stage
        )
        row_usage = estimate_usage(4 * word_count * width, part_count, 0)
        read_count = len(operators) * min(part_count, len(sizes.capacity.workers)) + pass_count
        traffic = (
            sum(matrix_usages, row_usage * read_count + last_pass_usage * 2) * pass_count + output
        )
        return Cost(jobs, output, scratch, traffic)

    def _estimate_basis_size(self, sizes: "SizeEstimates") -> tuple[float, int]:
        """The size at which the solver is expected to stop, and its upper bound."""
        width = self.matrix.block_width
        min_size, max_size = _get_basis_bounds(self.dim, width)
        # At the default tolerance. A·Aᵀ has a steeper spectrum than A.
        basis_size = (3.3 if self.transpose else 5.0) * self.dim + 4.5 * width
        basis_size *= 2 ** (math.log(SvdSettings.tolerance / self.tolerance) / _GAIN_PER_DOUBLING)
        expected, upper = (
            min(max(min_size, estimate), max_size) for estimate in (basis_size, 1.5 * basis_size)
        )
        bound = min_size if sizes.bound is Bound.LOWER else int(upper) + width
        return min(expected, sizes.word_count), min(bound, sizes.word_count)


class RightVectorsStage(Stage[BlockedMatrix]):
    """Aᵀ·U, which equals V·Σ."""

    kind = "svd_contexts"
    is_quiet = True

    svd: SvdStage
    transpose: OperatorStage

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        transpose, dim = self.transpose.load_output(), self.svd.dim
        operand = read_operand, self.svd.load_output().left_vectors, dim
        krylov.multiply_operator(context, directory / "rows", transpose, operand, None)
        return {"edges": transpose.edges}

    def open_output(self, directory: Directory, manifest: Manifest) -> BlockedMatrix:
        return BlockedMatrix(directory / "rows", tuple(manifest["edges"]))

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        operator, dim = self.transpose.estimate_operator(sizes), self.svd.dim
        jobs, part_count = [operator.estimate_products(dim, 1)], operator.block_count
        return Cost(jobs, estimate_usage(4 * operator.height * dim, part_count, part_count + 2))


def _get_basis_bounds(rank: int, block_width: int) -> tuple[int, int]:
    """The sizes at which convergence is first checked, and at which the basis stops growing."""
    # PMI spectra are too flat to converge in a smaller basis, and a check is expensive.
    return 2 * rank + 4 * block_width, 8 * rank + 16 * block_width


def _get_vector_bytes(height: int, basis_size: int, rank: int) -> int:
    return (20 * height + 8 * basis_size) * rank


def _compute_ritz_pairs(steps: Sequence[LanczosStep], rank: int) -> _RitzPairs:
    if not steps:
        return np.empty(0), np.empty((0, 0)), 0.0
    basis_size, gram = len(steps[-1].projection), steps[-1].residual_gram
    projection = np.zeros((basis_size, basis_size), np.float32, order="F")
    for step in steps:
        height, width = step.projection.shape
        projection[:height, height - width : height] = step.projection
    with threadpool_limits(1):  # SciPy loads a separate BLAS.
        eigenvalues, eigenvectors = scipy.linalg.eigh(
            projection, lower=False, overwrite_a=True, driver="evd"
        )
    # PMI is indefinite, so the largest singular values lie at both ends.
    order = np.argsort(-abs(eigenvalues), kind="stable")[:rank]
    eigenvalues = eigenvalues[order].astype(np.float64)
    eigenvectors = eigenvectors[:, order].astype(np.float64)
    tails, mask = eigenvectors[-len(gram) :], abs(eigenvalues) > _EPSILON * abs(eigenvalues[0])
    norms = np.sqrt(abs(np.sum(tails * (gram @ tails), axis=0)))
    return eigenvalues, eigenvectors, float(np.max(norms[mask] / abs(eigenvalues[mask]), initial=0))


def _write_vectors(
    context: Context, output_directory: Directory, basis: Basis, coordinates: Floats
) -> Doubles:
    """Writes U. Returns the signs that give every column a positive third moment."""
    heights = np.diff(basis[0].edges).tolist()
    write_block = partial(_write_block, basis[:-1] or basis)
    load_coordinates = partial(
        (output_directory / "plan").write_if_absent(coordinates=coordinates).read, "coordinates"
    )
    parts = [
        Part(partial(write_block, index), height, load_coordinates)
        for index, height in enumerate(heights)
    ]
    task_bytes = _get_vector_bytes(max(heights), *coordinates.shape)
    context.run_job(output_directory, Job("svd vectors", parts, task_bytes), quiet=True)
    output_directory.write_manifest({})
    (skew,) = sum_parts(context, output_directory, len(parts), ["skew"], task_bytes)
    return np.where(skew < 0, -1.0, 1.0)


def _write_block(basis: Basis, index: int, directory: Directory, coordinates: Floats) -> None:
    rows = krylov.multiply_basis(basis, coordinates, index)
    directory.write(rows=rows, skew=np.einsum("ij,ij,ij->j", rows, rows, rows))
