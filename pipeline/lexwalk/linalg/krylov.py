"""Builds an orthonormal basis of a block Krylov space in the store, one block per step."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.reduction import sum_parts
from lexwalk.execution.worker import get_job_cached
from lexwalk.kernels.simd import allocate_aligned
from lexwalk.kernels.sparse import Doubles, Floats
from lexwalk.linalg.operators import Operator, RowBlock, pad_width, read_operand
from lexwalk.store.directory import Directory
from lexwalk.store.matrices import BlockedMatrix

Basis = Sequence[BlockedMatrix]
# A function that loads a tall dense matrix, and its arguments: a source and a column count.
Operand = tuple[Callable[..., Floats], Hashable, int]


class LanczosStep(NamedTuple):
    """Describes the product of the operator and the basis's last block."""

    projection: Doubles  # The product's coordinates in the basis.
    residual_gram: Doubles  # Of the product's orthogonal component, which became the next block.


def multiply_operator(
    context: Context,
    output_directory: Directory,
    operator: Operator,
    operand: Operand,
    basis: Basis | None,
) -> BlockedMatrix:
    """With a `basis`, also stores the product's overlaps with it."""
    load, width = partial(get_job_cached, *operand), operand[-1]
    parts = [
        Part(
            partial(_write_rows, partial(_multiply_block, block, width), basis, i), block.cost, load
        )
        for i, block in enumerate(operator.blocks)
    ]
    task_bytes, common_bytes = operator.get_product_bytes(width), operator.get_operand_bytes(width)
    job = Job("svd product", parts, task_bytes, common_bytes=common_bytes)
    context.run_job(output_directory, job, quiet=True)
    output_directory.write_manifest({})
    return BlockedMatrix(output_directory, operator.edges)


def multiply_basis(basis: Basis, coefficients: Floats, index: int) -> Floats:
    """Row block `index` of basis · coefficients, with one block of the basis in memory."""
    edges, offset = basis[0].edges, 0
    total = np.zeros((edges[index + 1] - edges[index], coefficients.shape[1]), np.float32)
    for matrix in basis:
        block = matrix.read_block(index)
        total += block @ coefficients[offset : offset + block.shape[1]]
        offset += block.shape[1]
    return total


def get_update_bytes(height: int, basis_size: int, block_width: int) -> int:
    """A task's memory for orthogonalising `height` rows of a new block."""
    return 24 * (height + basis_size) * block_width


@dataclass
class KrylovBasis:
    """Block Lanczos with full reorthogonalisation. A finished step is a checkpoint."""

    context: Context
    directory: Directory
    # A, which must be symmetric unless there is a `transpose`. Then the space is that of A·Aᵀ.
    operator: Operator
    transpose: Operator | None
    block_width: int
    seed: int
    blocks: list[BlockedMatrix] = field(default_factory=list)
    widths: list[int] = field(default_factory=list)

    @property
    def is_exhausted(self) -> bool:
        """Whether the basis spans the operator's range."""
        return self.widths[-1:] == [0]

    @property
    def _task_bytes(self) -> int:
        return get_update_bytes(self.operator.max_height, sum(self.widths), self.block_width)

    def has_next_checkpoint(self) -> bool:
        return (self.directory / f"step-{len(self.blocks)}").read_manifest() is not None

    def append_block(self) -> LanczosStep:
        step_directory = self.directory / f"step-{len(self.blocks)}"
        scratch_directory = self.directory / f"scratch-{len(self.blocks)}"
        if not (manifest := step_directory.read_manifest()):
            self._compute_qr(
                self._multiply_last_block(scratch_directory), scratch_directory, step_directory
            )
            manifest = step_directory.write_manifest(
                {"width": (step_directory / "plan").read("scaling").shape[1]}
            )
        self.context.remove_directory(scratch_directory)
        self.blocks.append(BlockedMatrix(step_directory, self.operator.edges))
        self.widths.append(manifest["width"])
        return LanczosStep(step_directory.read("projection"), step_directory.read("leftover"))

    def _multiply_last_block(self, scratch_directory: Directory) -> BlockedMatrix:
        multiply = partial(multiply_operator, self.context)
        if self.blocks:
            operand: Operand = read_operand, self.blocks[-1], self.widths[-1]
            if self.transpose:
                intermediate = multiply(scratch_directory / "half", self.transpose, operand, None)
                operand = read_operand, intermediate, self.widths[-1]
        else:
            # Starting inside the range keeps the rows of words with no contexts exactly zero.
            width = min(self.block_width, self.operator.edges[-1])
            operand = _create_random_operand, (self.seed, self.operator.width), width
        return multiply(scratch_directory / "product", self.operator, operand, self.blocks[-2:])

    def _compute_qr(
        self, block: BlockedMatrix, scratch_directory: Directory, output_directory: Directory
    ) -> None:
        """Orthonormalises `block` against the last two blocks (Lanczos), then against all."""
        projection_tail, gram = self._sum_products(block)
        coefficients = projection_tail
        if self.blocks:
            block = self._update_block(block, scratch_directory / "rest", projection_tail)
            coefficients, gram = self._sum_products(block)
        residual_gram = gram - coefficients.T @ coefficients
        threshold = 1e-6 * np.sum(coefficients**2) + 1e-12 * np.trace(gram)
        scaling, min_eigenvalue = _compute_whitening(residual_gram, threshold)
        overlap = coefficients
        is_small = scaling.size and min_eigenvalue < 1e-4 * gram.diagonal().max()
        if is_small or np.linalg.norm(coefficients @ scaling) > 0.5:
            # Normalising a small residual amplifies its rounding error, so orthogonalise again.
            block = self._update_block(block, scratch_directory / "rough", coefficients, scaling)
            overlap, gram = self._sum_products(block)
            scaling, _ = _compute_whitening(gram - overlap.T @ overlap, 0.25)
        self._update_block(block, output_directory, overlap, scaling, is_final=True)
        projection = coefficients.copy()
        projection[len(coefficients) - len(projection_tail) :] += projection_tail
        output_directory.write(projection=projection, leftover=residual_gram)

    def _sum_products(self, block: BlockedMatrix) -> tuple[Doubles, Doubles]:
        """The block's overlaps with the basis, and its Gram matrix."""
        part_count, task_bytes = len(self.operator.blocks), self._task_bytes
        (total,) = sum_parts(self.context, block.directory, part_count, ["products"], task_bytes)
        return total[: -total.shape[1]], total[-total.shape[1] :]

    def _update_block(
        self,
        source: BlockedMatrix,
        output_directory: Directory,
        *arrays: Doubles,
        is_final: bool = False,
    ) -> BlockedMatrix:
        """(source − basis · coefficients) · scaling, where the scaling in `arrays` is optional."""
        names = ["coefficients", "scaling"][: len(arrays)]
        inputs = {name: array.astype(np.float32) for name, array in zip(names, arrays, strict=True)}
        load = partial(
            output_directory.storage.map,
            (output_directory / "plan").write_if_absent(**inputs).read,
            names,
        )
        basis = self.blocks if len(arrays[0]) == sum(self.widths) else self.blocks[-2:]
        compute_rows = partial(_update_rows, source, basis)
        write_rows = partial(_write_rows, compute_rows, None if is_final else self.blocks)
        heights = np.diff(source.edges).tolist()
        parts = [Part(partial(write_rows, i), height, load) for i, height in enumerate(heights)]
        self.context.run_job(
            output_directory, Job("svd basis", parts, self._task_bytes), quiet=True
        )
        return BlockedMatrix(output_directory, source.edges)


def _compute_whitening(gram: Doubles, threshold: float) -> tuple[Doubles, float]:
    """The transform that orthonormalises columns with this Gram matrix, and the smallest
    eigenvalue that it retains. Eigenvalues up to `threshold` are dropped."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    mask = eigenvalues > threshold
    return eigenvectors[:, mask] / np.sqrt(eigenvalues[mask]), eigenvalues[mask].min(initial=np.inf)


def _create_random_operand(source: tuple[int, int], width: int) -> Floats:
    seed, height = source
    matrix = allocate_aligned(height, pad_width(width))
    np.random.default_rng(seed).random(out=matrix, dtype=np.float32)
    matrix -= 0.5
    return matrix


def _multiply_block(block: RowBlock, width: int, _: int, operand: Floats) -> Floats:
    return block.multiply(operand)[:, :width]


def _update_rows(source: BlockedMatrix, basis: Basis, index: int, arrays: list[Floats]) -> Floats:
    rows, (coefficients, *scaling) = source.read_block(index), arrays
    if basis:
        rows -= multiply_basis(basis, coefficients, index)
    return rows @ scaling[0] if scaling else rows


def _write_rows(
    compute_rows: Callable[..., Floats],
    basis: Basis | None,
    index: int,
    output_directory: Directory,
    inputs: Any,
) -> None:
    """With a `basis`, also stores the rows' products with it and with themselves."""
    rows = compute_rows(index, inputs)
    output_directory.write(rows=rows)
    if basis is not None:
        double_rows = rows.astype(np.float64)
        overlaps = [matrix.read_block(index).T @ rows for matrix in basis]
        output_directory.write(products=np.vstack([*overlaps, double_rows.T @ double_rows]))
