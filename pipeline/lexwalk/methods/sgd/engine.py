"""Runs a pair source and a loss over the grid, in supersteps.

Block (a, b) runs at step a XOR b of each round. The blocks of one step share no rows, so they
commute. A task runs `span` word shards for `span` steps, which involve `span` context shards.
Every power of two gives identical results, so the span can depend on the workers and the budget.

Supersteps pass the factors through the store, so each is a checkpoint. Within one process, writing
them can cost more than the updates, so most supersteps then keep them in memory.
"""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

import dask.config
import numpy as np

from lexwalk.errors import LexwalkError
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.progress import StageProgress
from lexwalk.execution.worker import report_progress
from lexwalk.graph.cost import NS, JobEstimate
from lexwalk.kernels.blocks import shuffle_tiles
from lexwalk.kernels.descent import Factor
from lexwalk.kernels.random import derive_stream
from lexwalk.methods.sgd.problem import Block, BlockResult, Loss, PairSource, ProblemEstimate, Round
from lexwalk.methods.sgd.shards import InMemoryShards, ShardedFactors, ShardStore
from lexwalk.store.directory import Directory, Manifest

if TYPE_CHECKING:
    from lexwalk.planning.capacity import ClusterCapacity

# A tile's contexts fill half of a 1 MB cache, and the words stream through the other half.
_TILE_BYTES = 460_000
_MIN_UNSTABLE_COUNT = 100
_MAX_SPAN = 32  # Limits the interval between checkpoints to a few minutes.
# The interval for in-memory factors. Dask's `lexwalk.checkpoint-seconds` overrides it.
_CHECKPOINT_SECONDS = 30
_CHECKPOINT_SECONDS_PER_BYTE = 1.2 * NS
_ZERO_SUMS = [0.0] * len(BlockResult._fields)


@dataclass(frozen=True)
class Superstep:
    """Consecutive steps of one round. Each task trains a square of blocks."""

    factors: ShardedFactors
    round: Round
    loss: Loss
    steps: range
    constant: float

    def create_job(self, sums: list[list[float]], output: ShardStore) -> Job:
        """`sums` has each word shard's results so far, accumulated in the order of the steps."""
        # A job with a directory passes each part a subdirectory.
        span, outputs = len(self.steps), [output] if isinstance(output, InMemoryShards) else []
        starts = range(0, self.factors.grid.shard_count, span)
        parts = [
            Part(partial(self.run_part, word_shard, sums[word_shard : word_shard + span], *outputs))
            for word_shard in starts
        ]
        return Job("sgd", parts, span * self.factors.shard_bytes + self.round.working_bytes)

    def run_part(self, first_shard: int, sums: list[list[float]], output: ShardStore) -> Manifest:
        shard_count, words, contexts = self.factors.grid.shard_count, {}, {}
        for word_shard in range(first_shard, first_shard + len(self.steps)):
            context_shard = word_shard ^ self.steps[0] % shard_count
            words[word_shard], contexts[context_shard] = self.factors.load_shards(
                word_shard, context_shard
            )
        totals = np.array(sums, np.float64)
        for step in self.steps:
            for word_shard in words:
                context_shard = word_shard ^ step % shard_count
                totals[word_shard - first_shard] += self.run_block(
                    words[word_shard], contexts[context_shard], word_shard, context_shard, step
                )
                report_progress(0)
        arrays = {f"words-{word_shard}": factor for word_shard, factor in words.items()}
        output.write(
            **arrays,
            **{f"contexts-{context_shard}": factor for context_shard, factor in contexts.items()},
        )
        return {"sums": totals.tolist()}

    def run_block(
        self, words: Factor, contexts: Factor, word_shard: int, context_shard: int, step: int
    ) -> BlockResult:
        optimizer, settings = self.factors.optimizer, self.factors.settings
        # An odd tile count maps the evenly spaced rows of a tile to different cache sets.
        tile_count = contexts.nbytes // _TILE_BYTES | 1 if optimizer.tiled else 1
        order_stream, loss_stream = (
            derive_stream(settings.seed, label, step, word_shard) for label in ("order", "loss")
        )
        pairs = shuffle_tiles(
            self.round.read_pairs(word_shard, context_shard), tile_count, order_stream
        )
        progress = (step + 0.5) / (settings.epochs * self.factors.grid.steps_per_epoch)
        learning_rate = settings.learning_rate * (1 if optimizer.adagrad else 1 - progress)
        result = self.loss(
            Block(words, contexts, pairs, learning_rate, context_shard, loss_stream, self.constant)
        )
        is_finite = math.isfinite(result.loss)
        if not is_finite or result.unstable_count > max(len(pairs) / 2, _MIN_UNSTABLE_COUNT):
            cause = "most updates overshoot" if is_finite else "the loss is not finite"
            raise LexwalkError(
                f"Training diverged in epoch {int(progress * settings.epochs) + 1}: {cause}. Set "
                f"--learning-rate below {settings.learning_rate:g}. The last valid checkpoint is "
                "retained, and no vectors were published."
            )
        return result


@dataclass(frozen=True)
class LossAccumulator:
    """The state that a checkpoint stores besides the factors."""

    # Per word shard, so that the order of summation does not depend on the tasks.
    round_sums: list[list[float]]
    losses: list[float]  # The mean loss per update of each finished epoch.
    epoch_loss: float = 0.0
    epoch_steps: float = 0.0  # The current epoch's update count.
    constant: float = 0.0

    def finish_round(self, ends_epoch: bool) -> "LossAccumulator":
        loss, update_count, _, residual, weight = map(math.fsum, zip(*self.round_sums, strict=True))
        loss, update_count = loss + self.epoch_loss, update_count + self.epoch_steps
        constant = self.constant + (residual / weight if weight else 0)
        sums = [_ZERO_SUMS] * len(self.round_sums)
        if ends_epoch:
            losses = [*self.losses, loss / max(1, update_count)]
            return LossAccumulator(sums, losses, constant=constant)
        return LossAccumulator(sums, self.losses, loss, update_count, constant)


class Trainer:
    """Steps are counted from the start of training. A round has one step per shard."""

    def __init__(self, context: Context, directory: Directory, factors: ShardedFactors) -> None:
        self.factors = factors
        self.state = LossAccumulator([_ZERO_SUMS] * factors.grid.shard_count, [])
        self._context, self._directory, self._grid, self._step = context, directory, factors.grid, 0
        self._checkpoints_directory = directory / "checkpoints"
        self._checkpoint_seconds = dask.config.get(
            "lexwalk.checkpoint-seconds", _CHECKPOINT_SECONDS
        )
        self._checkpoint_deadline = monotonic() + self._checkpoint_seconds
        if manifests := self._checkpoints_directory.read_child_manifests():
            name = max(manifests, key=lambda name: manifests[name]["step"])
            self._set_state(self._checkpoints_directory / name, manifests[name])

    def run_epochs(self, start_round: PairSource, loss: Loss) -> None:
        grid, reporter = self._grid, self._context.reporter
        step_count = self.factors.settings.epochs * grid.steps_per_epoch
        pairs_per_step = grid.pair_count / grid.steps_per_epoch
        progress = StageProgress(
            "sgd", step_count * pairs_per_step, "pairs", losses=self._get_losses()
        )
        with reporter.track_stage(progress) as update_progress:
            update_progress(self._step * pairs_per_step)
            while self._step < step_count:
                epoch, round_index = divmod(self._step // grid.shard_count, grid.round_count)
                round_directory = self._directory / "rounds" / f"{epoch}-{round_index}"
                current_round = start_round(round_directory, epoch, round_index)
                round_end = (self._step // grid.shard_count + 1) * grid.shard_count
                while self._step < round_end:
                    # The jobs that start a round need the memory that the factors occupy.
                    self._run_superstep(
                        current_round, loss, round_end if current_round.needs_jobs else step_count
                    )
                    update_progress(self._step * pairs_per_step)
                self._context.remove_directory(round_directory)
                progress.losses = self._get_losses()
                if len(self.state.losses) > epoch:
                    reporter.log_message(f"epoch {epoch + 1}: loss {self.state.losses[-1]:.4f}")

    def _get_losses(self) -> list[tuple[float, float]]:
        """Includes a point for the current epoch, since an epoch can take a day."""
        curve: list[tuple[float, float]] = list(enumerate(self.state.losses, 1))
        if pair_count := self.state.epoch_steps:
            curve.append(
                (self._step / self._grid.steps_per_epoch, self.state.epoch_loss / pair_count)
            )
        return curve

    def _run_superstep(self, current_round: Round, loss: Loss, checkpoint_step: int) -> None:
        """The factors must be in the store when training reaches `checkpoint_step`."""
        context, cluster, grid = self._context, self._context.cluster, self._grid
        free_bytes = cluster.get_bytes_per_thread() - current_round.working_bytes
        max_span = free_bytes / self.factors.shard_bytes
        thread_count = cluster.count_threads()
        fits_in_memory = cluster.is_embedded and max_span * thread_count >= grid.shard_count
        span = _choose_span(grid.shard_count, thread_count, max_span)
        # In a short round, the task overhead would exceed the speedup of a second thread.
        if fits_in_memory and 5 * grid.pair_count < grid.round_count * context.layout.block_pairs:
            span = grid.shard_count
        # A run that resumes on other workers may be at a step that is not a multiple of their span.
        span = math.gcd(self._step, span)
        steps = range(self._step, self._step + span)
        in_memory = (
            fits_in_memory
            and steps.stop < checkpoint_step
            and monotonic() < self._checkpoint_deadline
        )
        directory = (
            None if in_memory else self._checkpoints_directory / f"{steps.start}-{steps.stop}"
        )
        output = directory or InMemoryShards()
        superstep = Superstep(self.factors, current_round, loss, steps, self.state.constant)
        job = superstep.create_job(self.state.round_sums, output)
        sums = [row for part in context.run_job(directory, job, quiet=True) for row in part["sums"]]
        state = replace(self.state, round_sums=sums)
        if steps.stop % grid.shard_count == 0:
            state = state.finish_round(ends_epoch=steps.stop % grid.steps_per_epoch == 0)
        manifest = {"step": steps.stop, "span": span, "tally": asdict(state)}
        self._set_state(output, manifest)
        if directory:
            self._replace_checkpoint(directory, manifest)

    def _replace_checkpoint(self, directory: Directory, manifest: Manifest) -> None:
        directory.write_manifest(manifest)
        for name in self._checkpoints_directory.list_children():
            if name != directory.path.name:
                self._context.remove_directory(self._checkpoints_directory / name)
        self._checkpoint_deadline = monotonic() + self._checkpoint_seconds

    def _set_state(self, location: ShardStore, manifest: Manifest) -> None:
        self._step, self.state = manifest["step"], LossAccumulator(**manifest["tally"])
        span, last_step = manifest["span"], (self._step - 1) % self._grid.shard_count
        self.factors = replace(self.factors, location=location, span=span, last_step=last_step)


def estimate_training(
    factors: ShardedFactors, problem: ProblemEstimate, capacity: "ClusterCapacity"
) -> JobEstimate:
    shard_count, shard_bytes = factors.grid.shard_count, factors.shard_bytes
    thread_count, epochs = capacity.thread_count, factors.settings.epochs
    max_span = (capacity.bytes_per_thread - problem.round_bytes) / shard_bytes
    seconds = epochs * problem.epoch_seconds
    span = _choose_span(shard_count, thread_count, max_span)
    peak_span = _choose_span(shard_count, thread_count, 2 * max(1, max_span))
    checkpoint_count = superstep_count = epochs * factors.grid.steps_per_epoch / span
    if capacity.is_embedded and max_span * thread_count >= shard_count:
        forced_count = max((job.repeat_count for job in problem.jobs), default=1)
        checkpoint_count = min(
            superstep_count, forced_count + seconds / thread_count / _CHECKPOINT_SECONDS
        )
        peak_span = max(peak_span, math.ceil(shard_count / min(thread_count, shard_count // span)))
    seconds += checkpoint_count * shard_count * shard_bytes * _CHECKPOINT_SECONDS_PER_BYTE
    task_bytes, optional_bytes = shard_bytes + problem.round_bytes, (peak_span - 1) * shard_bytes
    return JobEstimate(
        "sgd", task_bytes, shard_count // span, seconds, 0, superstep_count, optional_bytes
    )


def _choose_span(shard_count: int, thread_count: int, max_span: float) -> int:
    """A large span transfers the factors less often. Several shards get at least two tasks.

    `max_span` is the number of shards of both factors that fit in one thread's memory.
    """
    span_limit = min(_MAX_SPAN, shard_count // max(2, thread_count), max_span)
    return 1 << int(math.log2(max(1, span_limit)))
