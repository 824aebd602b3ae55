"""The ALS stage. Each half-sweep solves one factor in the store, and is a checkpoint."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lexwalk.counts.marginals import WeightedMarginalsStage
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.errors import InputError
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.progress import StageProgress
from lexwalk.graph.cost import MULTIPLY_ADD, NS, Cost, DiskUsage, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage, View
from lexwalk.kernels.sparse import Doubles, Longs
from lexwalk.linalg.operators import pad_width
from lexwalk.methods.als import blocks
from lexwalk.methods.als.blocks import Factor, compute_balancing_bases, get_rotation_bytes
from lexwalk.methods.als.loss import CONTEXTS, WORDS, Loss, Weights
from lexwalk.methods.als.solving import HalfSweep, TaskSizes
from lexwalk.methods.factors import Factors, sum_positions
from lexwalk.settings.models import PUBLISHING_SETTINGS, AlsSettings
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import Band
from lexwalk.store.published import CHUNK_ROWS

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

# W starts from the targets of `dim` frequent contexts, so that the data determines the solution.
_INITIAL_SCALE = 0.3
_SKIPPED_CONTEXT_COUNT = 100  # The most frequent contexts are function words.
_INITIAL_STD = 0.02  # The noise starts the words that have none of those contexts.
_WarmStart = tuple[Factors | None, Longs]  # Initial factors, and each word's row in them or -1.


def create_stage(
    counts: MatrixStage, settings: AlsSettings, initial_factors: Stage[Factors] | None = None
) -> "AlsFactors":
    marginals = WeightedMarginalsStage(counts, settings.downweight)
    return AlsFactors(counts, AlsStage(counts, marginals, settings, initial_factors))


class AlsStage(Stage[tuple[Factor, Factor]]):
    """Yields W and C."""

    kind = "als"
    block_sizes = ("band_rows", "merge_fan_in")
    unused_settings = PUBLISHING_SETTINGS

    counts: MatrixStage
    marginals: WeightedMarginalsStage
    settings: AlsSettings
    initial_factors: Stage[Factors] | None = None

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        counts, marginals = self.counts.load_output(), self.marginals.load_output()
        position_count = counts.settings.position_count
        loss = Loss(marginals, self.settings, position_count, counts.scale, counts.token_weight)
        warm_start = self.initial_factors.load_output() if self.initial_factors else None
        if warm_start and warm_start.dim != self.settings.dim:
            raise InputError(f"--dim must be {warm_start.dim}, as in the initial factors.")
        sweeps = Sweeps(directory, counts, loss, warm_start)
        losses = sweeps.run_epochs(context)
        words, contexts = (sweeps.get_factor(2 * self.settings.epochs - i) for i in (0, 1))
        if not words.is_zero():
            context_basis, word_basis = compute_balancing_bases(contexts, words)
            words.directory.write(basis=word_basis)
            contexts.directory.write(basis=context_basis)
        factors = [(factor.directory.path.name, factor.edges) for factor in (words, contexts)]
        return {"losses": losses, "factors": factors}

    def open_output(self, directory: Directory, manifest: Manifest) -> tuple[Factor, Factor]:
        words, contexts = (
            Factor(directory / name, tuple(edges)) for name, edges in manifest["factors"]
        )
        return words, contexts

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        counts, layout = self.counts.estimate_matrix(sizes), sizes.layout
        dim, epochs = self.settings.dim, self.settings.epochs
        half_sweep_count, row_count = 2 * epochs, epochs * (sizes.word_count + sizes.context_count)
        cell_cost = 14 + 0.03 * (1 + self.settings.cg_steps) * pad_width(dim)
        seconds = (half_sweep_count * counts.cells * cell_cost + 10 * row_count * dim) * NS
        blas_seconds, band_count = row_count * dim**2 * MULTIPLY_ADD, counts.band_count
        task_sizes = TaskSizes(counts.bounding.bands, sizes.position_count, dim, layout)
        job_cost = seconds, 2 * blas_seconds, half_sweep_count + 1
        optional_bytes = task_sizes.working_bytes + task_sizes.fixed_bytes - task_sizes.min_bytes
        rotation_bytes = get_rotation_bytes(
            max(map(task_sizes.get_height, task_sizes.bands)), dim, layout
        )
        panel_count = math.ceil(sizes.context_count / layout.band_rows)
        jobs = [
            JobEstimate("als", task_sizes.min_bytes, band_count, *job_cost, optional_bytes),
            JobEstimate(
                "als rotation", rotation_bytes, panel_count, 0, blas_seconds, half_sweep_count
            ),
            JobEstimate("bases", 0, 0, 0, half_sweep_count * dim**3 * NS),
        ]

        def estimate_factor(height: int) -> DiskUsage:
            data_bytes = 2 * height * dim + 8 * dim**2 * (band_count + 5)
            return estimate_usage(data_bytes, 4 * band_count + 8, band_count + 2)

        word_usage = estimate_factor(sizes.word_count)
        context_usage = estimate_factor(sizes.context_count)
        panel_usage = estimate_usage(task_sizes.fixed_bytes, panel_count, panel_count)
        # Each half-sweep reads the counts, and each worker reads the fixed factor.
        traffic = self.counts.estimate_cost(sizes).output + (word_usage + context_usage) * 1.5
        traffic += panel_usage * (1 + min(band_count, len(sizes.capacity.workers)))
        output, scratch = word_usage + context_usage, context_usage + panel_usage
        return Cost(
            jobs, output, scratch, traffic * half_sweep_count, get_progress=self._get_progress
        )

    def _get_progress(self, directory: Directory) -> float:
        indices = (int(name.removeprefix("half-")) for name in directory.read_child_manifests())
        return max(indices, default=0) / (2 * self.settings.epochs)


class AlsFactors(View[Factors]):
    counts: MatrixStage
    als: AlsStage

    def load_output(self) -> Factors:
        counts, (words, contexts) = self.counts.load_output(), self.als.load_output()
        if words.is_zero():
            raise InputError("All vectors are zero. Lower --ridge, or use more varied text.")
        read_words = partial(sum_positions, words.read_rows, 1)
        read_contexts = partial(sum_positions, contexts.read_rows, counts.settings.position_count)
        row_count = int(words.directory.read("nonzero")[0])
        means = words.compute_mean(row_count), contexts.compute_mean(row_count)
        dim, read_bytes = self.als.settings.dim, self._get_read_bytes(counts)
        return Factors(counts.vocabulary, dim, read_words, read_bytes, read_contexts, means)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        return Cost(read_bytes=self._get_read_bytes(self.counts.estimate_matrix(sizes).bounding))

    def _get_read_bytes(self, counts: CountMatrix) -> int:
        height = max(band.stop - band.start for band in counts.bands) + CHUNK_ROWS
        return 16 * height * counts.settings.position_count * self.als.settings.dim


@dataclass(frozen=True)
class Sweeps:
    """Half-sweep 0 is the initial W. Odd ones solve C and even ones W, from the previous two."""

    directory: Directory
    counts: CountMatrix
    loss: Loss
    initial_factors: Factors | None = None

    def get_factor(self, index: int) -> Factor:
        stops = (self.loss.get_span(band, index % 2).stop for band in self.counts.bands)
        return Factor(self.directory / f"half-{index}", (0, *stops))

    def run_epochs(self, context: Context) -> list[float]:
        """Returns the loss after each sweep."""
        epochs = self.loss.settings.epochs
        progress, losses = StageProgress("als", epochs, "sweeps"), list[float]()
        directories = [self.directory / f"half-{index}" for index in range(2 * epochs + 1)]
        checkpoints = {
            index for index, directory in enumerate(directories) if directory.read_manifest()
        }
        start = max(
            (index for index in checkpoints if index - 1 in checkpoints),
            default=0,
        )
        if not start:
            # After corruption, a restart may not reproduce the bases of the later half-sweeps.
            for directory in directories[2:]:
                context.remove_directory(directory)
        with context.reporter.track_stage(progress) as update_progress:
            update_progress(start / 2)
            for index in range(start, len(directories)):
                with progress.enter_step(0.5 if index else 0):
                    manifest = directories[index].read_manifest() or self._run_step(
                        context, index, losses
                    )
                context.remove_directory(self.get_factor(index - 2).directory)
                if len(manifest["losses"]) > len(losses):
                    losses = manifest["losses"]
                    progress.losses = list(enumerate(losses, 1))
                    context.reporter.log_message(f"als: sweep {len(losses)}, loss {losses[-1]:.6g}")
                update_progress(index / 2)
        return losses

    def _run_step(self, context: Context, index: int, losses: list[float]) -> Manifest:
        factor, dim = self.get_factor(index), self.loss.settings.dim
        directory = factor.directory
        sizes = TaskSizes(self.counts.bands, self.loss.position_count, dim, context.layout)
        context.cluster.require_memory(sizes.min_bytes, "the als stage")
        if not index:
            job = self._create_initial_job(sizes)
            factor.write_totals(context, context.run_job(directory, job, quiet=True), dim)
            return directory.write_manifest({"losses": []})
        fixed_factor = self.get_factor(index - 1)
        previous_factor = self.get_factor(index - 2) if index > 1 else None
        bases_directory = (directory / "bases").write_if_absent(
            **_compute_bases(fixed_factor, previous_factor, dim)
        )
        rotated_factor = fixed_factor.rotate_rows(context, directory / "fixed", bases_directory)
        half_sweep = HalfSweep(
            self.loss, index % 2, bases_directory, rotated_factor, previous_factor
        )
        manifests = half_sweep.solve_rows(context, directory, sizes)
        factor.write_totals(context, manifests, dim)
        basis = bases_directory.read("fixed_basis")
        directory.write(fixed_basis=basis)
        context.remove_directory(rotated_factor.directory)
        loss = float(np.sum(basis * (fixed_factor.read_ridge_gram() @ basis))) / 2
        loss += sum(manifest["loss"] for manifest in manifests)
        return directory.write_manifest({"losses": losses if index % 2 else [*losses, loss]})

    def _create_initial_job(self, sizes: TaskSizes) -> Job:
        initial_rows, read_bytes = np.empty(0, np.int64), 0
        if self.initial_factors:
            row_by_word = {
                word: i for i, word in enumerate(self.initial_factors.vocabulary.read_words())
            }
            initial_rows = np.array(
                [row_by_word.get(word, -1) for word in self.counts.vocabulary.read_words()]
            )
            read_bytes = self.initial_factors.read_bytes
        parts, load_weights = [], self.loss.compute_weights
        for index, band in enumerate(self.counts.bands):
            warm_start = self.initial_factors, initial_rows[band.start : band.stop]
            write_block = partial(_write_initial_block, self.loss, warm_start, index, band)
            parts.append(Part(write_block, band.stop - band.start, load_weights))
        return Job("als", parts, sizes.working_bytes + read_bytes)


def _compute_bases(
    fixed_factor: Factor, previous_factor: Factor | None, dim: int
) -> dict[str, Doubles]:
    """Balances the factors, then rotates both so that the fixed factor's G is diagonal."""
    bases = (
        compute_balancing_bases(previous_factor, fixed_factor)
        if previous_factor
        else (np.eye(dim), np.eye(dim))
    )
    spectrum, rotation = np.linalg.eigh(bases[1].T @ fixed_factor.read_noise_gram() @ bases[1])
    solved_basis, fixed_basis = (basis @ rotation for basis in bases)
    return {"solved_basis": solved_basis, "fixed_basis": fixed_basis, "spectrum": spectrum.clip(0)}


def _write_initial_block(
    loss: Loss,
    warm_start: _WarmStart,
    index: int,
    band: Band,
    directory: Directory,
    weights: Weights,
) -> Manifest:
    factors, initial_rows = warm_start
    word_weights, dim = weights[WORDS], loss.settings.dim
    span = slice(band.start, band.stop)
    generator = np.random.default_rng([loss.settings.seed, index])
    rows = generator.standard_normal((band.stop - band.start, dim), np.float32)
    rows *= np.float32(_INITIAL_STD)
    start = min(_SKIPPED_CONTEXT_COUNT, len(weights[CONTEXTS].totals) - dim)
    rows += np.float32(_INITIAL_SCALE) * loss.read_targets(band, range(start, start + dim), weights)
    if factors:
        rows[initial_rows >= 0] = factors.gather_words(initial_rows[initial_rows >= 0])
    rows *= word_weights.totals[span, None] > 0
    return blocks.write_block(directory, rows, word_weights.noise[span], word_weights.ridges[span])
