"""The factors W and C in the store, and the changes of basis between half-sweeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.execution.reduction import sum_parts
from lexwalk.kernels.als import MAX_ROW_NORM
from lexwalk.kernels.als_cells import Shorts
from lexwalk.kernels.simd import allocate_aligned
from lexwalk.kernels.sparse import Doubles, Floats
from lexwalk.linalg.operators import pad_width
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import gather_rows

_MIN_NORM = 1e-6  # Rows whose norms are all far below this round to zero.
# A large ridge shrinks the rows geometrically. Below this, their products are at most 1e-6.
_ZERO_NORM = 1e-3
# Keeps a Gram matrix definite where float32 rounding or the ridge has zeroed a dimension.
_GRAM_FLOOR = 1e-5
_EIGENVALUE_FLOOR = 1e-14


@dataclass(frozen=True)
class Factor:
    """Blocks of 16-bit rows. Block i contains the rows from edges[i] to edges[i + 1]."""

    directory: Directory
    edges: tuple[int, ...]

    def read_block(self, index: int, basis: Doubles) -> Floats:
        """The block's rows times `basis`."""
        block_directory = self.directory / index
        rows = block_directory.read("rows", np.float32)
        return rows @ (basis * block_directory.read("step")).astype(np.float32)

    def read_rows(self, start: int, stop: int) -> Floats:
        """In the final basis, which is stored after the last sweep."""
        read_block = partial(self.read_block, basis=self.directory.read("basis"))
        return gather_rows(self.edges, read_block, start, stop)

    def compute_mean(self, row_count: int) -> Doubles:
        return self.directory.read("sum") @ self.directory.read("basis") / row_count

    def compute_step(self, basis: Doubles) -> float:
        """The quantization step that keeps every row times `basis` within the kernel's range."""
        spectral_norm = np.sqrt(np.linalg.eigvalsh(basis.T @ basis)[-1])
        max_norm = float(self.directory.read("max_norm")[0] * spectral_norm)
        return max(max_norm, _MIN_NORM) / MAX_ROW_NORM

    def read_noise_gram(self) -> Doubles:
        """G = Σ noise·x·xᵀ over the rows x."""
        return self.directory.read("grams")[0]

    def read_ridge_gram(self) -> Doubles:
        """Σ λ·x·xᵀ, whose trace is twice the ridge term of the loss."""
        return self.directory.read("grams")[1]

    def is_zero(self) -> bool:
        return bool(self.directory.read("max_norm")[0] < _ZERO_NORM)

    def write_totals(self, context: Context, manifests: list[Manifest], dim: int) -> None:
        array_names, task_bytes = ["grams", "sum"], 64 * dim**2
        grams, row_sum = sum_parts(context, self.directory, len(manifests), array_names, task_bytes)
        max_norm = np.array([max(manifest["max_norm"] for manifest in manifests)])
        nonzero_count = np.array([sum(manifest["nonzero"] for manifest in manifests)])
        self.directory.write(grams=grams, sum=row_sum, max_norm=max_norm, nonzero=nonzero_count)

    def rotate_rows(
        self, context: Context, output_directory: Directory, bases_directory: Directory
    ) -> "FixedFactor":
        """Multiplies the rows by the `fixed_basis` in `bases_directory`."""
        basis, edges, panel_bounds = bases_directory.read("fixed_basis"), self.edges, [0]
        # Most blocks are too short to amortize a request, so a panel concatenates several.
        for stop, edge in enumerate(edges[1:], 1):
            if edge - edges[panel_bounds[-1]] >= context.layout.band_rows or stop == len(edges) - 1:
                panel_bounds.append(stop)
        step = self.compute_step(basis)
        write_panel = partial(self._write_panel, bases_directory, step)
        spans = pairwise(panel_bounds)
        parts = [Part(partial(write_panel, range(i, j)), edges[j] - edges[i]) for i, j in spans]
        task_bytes = get_rotation_bytes(int(np.diff(edges).max()), len(basis), context.layout)
        context.run_job(output_directory, Job("als rotation", parts, task_bytes), quiet=True)
        return FixedFactor(
            output_directory, tuple(edges[i] for i in panel_bounds), pad_width(len(basis)), step
        )

    def _write_panel(
        self,
        bases_directory: Directory,
        step: float,
        block_indices: range,
        output_directory: Directory,
    ) -> None:
        basis, offset = bases_directory.read("fixed_basis") / step, self.edges[block_indices.start]
        panel = np.zeros((self.edges[block_indices.stop] - offset, pad_width(len(basis))), np.int16)
        for index in block_indices:
            rows, start = self.read_block(index, basis), self.edges[index] - offset
            panel[start : start + len(rows), : len(basis)] = np.rint(rows, out=rows)
        output_directory.write(rows=panel)


def write_block(directory: Directory, rows: Floats, noise: Floats, ridges: Floats) -> Manifest:
    squared_norms = np.vecdot(rows, rows)
    max_norm = float(np.sqrt(squared_norms.max()))
    step = max(max_norm, _MIN_NORM) / MAX_ROW_NORM
    scratch = np.rint(rows / np.float32(step))
    directory.write(rows=scratch.astype(np.int16), step=np.array([step]))
    grams = []
    for weights in (noise, ridges):
        np.multiply(rows, np.sqrt(weights)[:, None], out=scratch)
        grams.append(scratch.T @ scratch)
    directory.write(grams=np.stack(grams), sum=rows.sum(axis=0, dtype=np.float64))
    return {"max_norm": max_norm, "nonzero": int(np.count_nonzero(squared_norms))}


def compute_balancing_bases(
    previous_factor: Factor, current_factor: Factor
) -> tuple[Doubles, Doubles]:
    """The two bases that preserve W·Cᵀ and minimise the ridge term.

    `current_factor` was solved with `previous_factor` fixed. Alternating steps alone converge
    slowly.
    """
    fixed_basis = current_factor.directory.read("fixed_basis")
    cholesky_factor = np.linalg.cholesky(_add_jitter(current_factor.read_ridge_gram()))
    previous_gram = _add_jitter(fixed_basis.T @ previous_factor.read_ridge_gram() @ fixed_basis)
    product = cholesky_factor.T @ previous_gram @ cholesky_factor
    eigenvalues, eigenvectors = (array[..., ::-1] for array in np.linalg.eigh(product))
    eigenvectors = eigenvectors * np.copysign(1, eigenvectors.sum(axis=0))
    scales = np.maximum(eigenvalues, _EIGENVALUE_FLOOR * eigenvalues[0]) ** 0.25
    previous_basis = fixed_basis @ (cholesky_factor @ eigenvectors / scales)
    return previous_basis, np.linalg.solve(cholesky_factor.T, eigenvectors * scales)


def _add_jitter(gram: Doubles) -> Doubles:
    return gram + (_GRAM_FLOOR * gram.diagonal().max() + _MIN_NORM**2) * np.eye(len(gram))


@dataclass(frozen=True)
class FixedFactor:
    """A half-sweep's fixed factor, rotated, padded and quantized by `step`, in panels of rows."""

    directory: Directory
    edges: tuple[int, ...]
    width: int
    step: float

    def read_panels(self) -> Iterator[Shorts]:
        return ((self.directory / index).read("rows") for index in range(len(self.edges) - 1))

    def read_all(self) -> Shorts:
        rows = allocate_aligned(self.edges[-1], self.width // 2).view(np.int16)
        for start, panel in zip(self.edges, self.read_panels(), strict=False):
            rows[start : start + len(panel)] = panel
        return rows


def get_rotation_bytes(max_height: int, dim: int, layout: Layout) -> int:
    return (12 * max_height + 2 * layout.band_rows) * pad_width(dim) + 24 * dim**2
