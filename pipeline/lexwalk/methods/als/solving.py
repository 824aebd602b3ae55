"""Solves one factor's rows, band by band, against the fixed factor.

If it fits in a worker's memory, the threads share one copy of the fixed factor. Otherwise it is
streamed once per pass for each group of bands that fits. The results are bitwise identical.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.execution.memory import get_available_bytes
from lexwalk.execution.worker import get_job_cached, report_progress
from lexwalk.kernels import als, als_cells
from lexwalk.kernels.als import STATE_VECTOR_COUNT
from lexwalk.kernels.als_cells import Cells, Shorts
from lexwalk.kernels.simd import allocate_aligned
from lexwalk.kernels.sparse import Doubles, Floats, Longs
from lexwalk.linalg.operators import pad_width
from lexwalk.methods.als.blocks import Factor, FixedFactor, write_block
from lexwalk.methods.als.loss import CONTEXTS, Loss, Weights
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import Band

_BYTES_PER_CELL = 32
_BYTES_PER_BLOCK_ENTRY = 16
_BYTES_PER_ROW = 80
_STATE_BYTES_PER_CELL = 12
_ROW_COST = 140  # A row's dense products take as long as this many cells.


@dataclass(frozen=True)
class TaskSizes:
    """The memory of a half-sweep's tasks. Each size is the maximum over both factors."""

    bands: Sequence[Band]
    position_count: int
    dim: int
    layout: Layout

    def get_height(self, band: Band) -> int:
        return (band.stop - band.start) * self.position_count

    @property
    def working_bytes(self) -> int:
        """The `RowWeights` of both factors, and one band."""
        row_bytes = _BYTES_PER_BLOCK_ENTRY * pad_width(self.dim)
        band_bytes = (
            _BYTES_PER_CELL * band.cells + row_bytes * self.get_height(band) for band in self.bands
        )
        row_count = self.bands[-1].stop * (self.position_count + 1)
        return _BYTES_PER_ROW * row_count + max(band_bytes) + 64 * self.dim**2

    @property
    def fixed_bytes(self) -> int:
        return 2 * self.bands[-1].stop * self.position_count * pad_width(self.dim)

    @property
    def min_bytes(self) -> int:
        state_bytes = max(map(self.get_state_bytes, self.bands))
        return self.working_bytes + min(self.fixed_bytes, state_bytes)

    def get_state_bytes(self, band: Band) -> int:
        """A streamed band between passes: its cells, its solver state and its panel offsets."""
        panel_count = self.bands[-1].stop * self.position_count // self.layout.band_rows + 2
        row_bytes = 4 * (STATE_VECTOR_COUNT + 1) * pad_width(self.dim) + 8 * panel_count
        return _STATE_BYTES_PER_CELL * band.cells + row_bytes * self.get_height(band)


class _BandSystem(NamedTuple):
    """A band's least-squares problems, as the kernels' arguments."""

    indptr: Longs
    cells: Cells
    weights: als.Weights
    rows: Floats
    constant: float


class _Inputs(NamedTuple):
    weights: Weights
    solved_basis: Doubles
    spectrum: Floats  # The diagonal of G.


@dataclass(frozen=True)
class HalfSweep:
    loss: Loss
    side: int
    bases_directory: Directory
    fixed_factor: FixedFactor
    previous_factor: Factor | None

    def solve_rows(
        self, context: Context, output_directory: Directory, sizes: TaskSizes
    ) -> list[Manifest]:
        """Fills `output / i` for band i, and returns the blocks' manifests."""
        task_bytes = sizes.working_bytes + sizes.fixed_bytes
        free_bytes = [
            get_available_bytes(*capacity) for capacity in context.cluster.list_capacities()
        ]
        if task_bytes > max(sizes.min_bytes, min(free_bytes, default=math.inf)):
            return self._solve_streamed(context, output_directory, sizes)
        solve_band, load_inputs, bands = self._solve_band, self._load_inputs, enumerate(sizes.bands)
        parts = [
            Part(partial(solve_band, i, band), self._get_cost(band), load_inputs)
            for i, band in bands
        ]
        job = Job("als", parts, task_bytes, common_bytes=sizes.fixed_bytes)
        return context.run_job(output_directory, job, quiet=True)

    def _solve_streamed(
        self, context: Context, directory: Directory, sizes: TaskSizes
    ) -> list[Manifest]:
        """Groups depend on the budget, so they are scratch, and each band has its own manifest."""
        manifests, cluster = directory.read_child_manifests(str.isdecimal), context.cluster
        pending_bands = {i: band for i, band in enumerate(sizes.bands) if str(i) not in manifests}
        state_bytes = [sizes.get_state_bytes(band) for band in pending_bands.values()]
        balanced_bytes = math.ceil(sum(state_bytes) / max(1, cluster.count_threads()))
        max_bytes = min(cluster.get_bytes_per_thread() - sizes.working_bytes, balanced_bytes)
        max_bytes = max(int(max_bytes), *state_bytes, 0)
        groups = _group_bands(pending_bands, state_bytes, max_bytes)
        solve_group = partial(self._solve_group, directory)
        parts = [
            Part(partial(solve_group, group), self._get_cost(*group.values())) for group in groups
        ]
        job = Job("als", parts, sizes.working_bytes + max_bytes)
        for group_manifests in context.run_job(directory / "groups" / job.key, job, quiet=True):
            manifests |= group_manifests
        context.remove_directory(directory / "groups")
        return [manifests[str(index)] for index in range(len(sizes.bands))]

    def _get_cost(self, *bands: Band) -> int:
        row_cost = _ROW_COST * (self.loss.position_count if self.side == CONTEXTS else 1)
        return sum(band.cells + row_cost * (band.stop - band.start) for band in bands)

    def _load_inputs(self) -> _Inputs:
        spectrum = self.bases_directory.read("spectrum", np.float32)
        spectrum = np.pad(spectrum, (0, self.fixed_factor.width - len(spectrum)))
        return _Inputs(
            self.loss.compute_weights(), self.bases_directory.read("solved_basis"), spectrum
        )

    def _solve_band(
        self, index: int, band: Band, output_directory: Directory, inputs: _Inputs
    ) -> Manifest:
        fixed_rows = get_job_cached(FixedFactor.read_all, self.fixed_factor)
        step_count = self.loss.settings.cg_steps
        indptr, cells, weights, rows, constant = self._build_system(index, band, inputs)
        losses = als.solve_rows(
            indptr, cells, fixed_rows, inputs.spectrum, weights, step_count, rows
        )
        manifest = self._write_rows(output_directory, band, rows, inputs)
        return manifest | {"loss": constant + losses.sum()}

    def _solve_group(
        self, output_directory: Directory, bands: dict[int, Band], _: Directory
    ) -> Manifest:
        inputs, step_count = self._load_inputs(), self.loss.settings.cg_steps
        systems = [self._build_system(index, band, inputs) for index, band in bands.items()]
        solvers = [
            _StreamedSolver(system, inputs.spectrum, self.fixed_factor.edges) for system in systems
        ]
        for step in range(step_count + 1):
            for index, panel in enumerate(self.fixed_factor.read_panels()):
                for solver in solvers:
                    solver.process_panel(index, panel, step, step_count)
                report_progress(0)
            for solver in solvers:
                als.apply_cg_step(solver.state, step, step_count, solver.system.rows, solver.losses)
        manifests = {}
        for (index, band), solver in zip(bands.items(), solvers, strict=True):
            manifest = self._write_rows(output_directory / index, band, solver.system.rows, inputs)
            manifest["loss"] = solver.system.constant + solver.losses.sum()
            manifests[str(index)] = (output_directory / index).write_manifest(manifest)
        return manifests

    def _build_system(self, index: int, band: Band, inputs: _Inputs) -> _BandSystem:
        weights, span = inputs.weights[self.side], self.loss.get_span(band, self.side)
        rows = allocate_aligned(span.stop - span.start, self.fixed_factor.width)
        if self.previous_factor:
            rows[:, : self.loss.settings.dim] = self.previous_factor.read_block(
                index, inputs.solved_basis
            )
        cells, targets, constant = self.loss.read_cells(band, self.side, inputs.weights)
        indptr, columns, values = cells
        # The kernel reads the fixed factor's integers without their quantization step.
        values *= self.fixed_factor.step**2
        targets *= self.fixed_factor.step
        row_weights = weights.masses[span], weights.totals[span], weights.ridges[span]
        return _BandSystem(indptr, (columns, values, targets), row_weights, rows, constant)

    def _write_rows(
        self, output_directory: Directory, band: Band, rows: Floats, inputs: _Inputs
    ) -> Manifest:
        weights, span = inputs.weights[self.side], self.loss.get_span(band, self.side)
        rows = rows[:, : self.loss.settings.dim]
        return write_block(output_directory, rows, weights.noise[span], weights.ridges[span])


class _StreamedSolver:
    """The state of one band while the fixed factor's panels are streamed."""

    def __init__(self, system: _BandSystem, spectrum: Floats, edges: Sequence[int]) -> None:
        self.system, self.losses = system, np.empty(len(system.rows))
        self._offsets = als_cells.split_by_panel(system.indptr, system.cells[0], np.array(edges))
        self.state = als.SolverState.allocate(*system.rows.shape)
        als.initialize_solver(self.state, spectrum, system.weights, system.rows)

    def process_panel(self, index: int, panel: Shorts, step: int, step_count: int) -> None:
        (starts, stops), height = self._offsets[index : index + 2], len(panel)
        buffer = als_cells.allocate_groups(int(np.sum(stops - starts)), len(starts))
        groups = als_cells.group_cells(starts, stops, self.system.cells, height, height, buffer)
        als_cells.accumulate_cells(self.state.matvec, groups, panel, step, step_count)


def _group_bands(
    bands: dict[int, Band], band_bytes: list[int], max_bytes: int
) -> list[dict[int, Band]]:
    groups, group_bytes = list[dict[int, Band]](), 0
    for (index, band), state_bytes in zip(bands.items(), band_bytes, strict=True):
        if not groups or group_bytes + state_bytes > max_bytes:
            groups.append({})
            group_bytes = 0
        groups[-1][index] = band
        group_bytes += state_bytes
    return groups
