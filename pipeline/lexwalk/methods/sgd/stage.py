"""The base class of the SGD stages, their output in vocabulary order, and its `Factors` view."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.counts.marginals import MarginalsStage
from lexwalk.counts.matrix import MatrixStage
from lexwalk.execution.context import Context
from lexwalk.execution.layout import Layout
from lexwalk.graph.cost import NS, Cost, DiskUsage, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage, View
from lexwalk.kernels.blocks import PartitionedRecords, Records, RoundSelector
from lexwalk.kernels.random import derive_stream
from lexwalk.kernels.sparse import Floats
from lexwalk.methods.factors import Factors, RowReader
from lexwalk.methods.sgd.engine import Trainer, estimate_training
from lexwalk.methods.sgd.grid import Grid
from lexwalk.methods.sgd.problem import Loss, OptimizerConfig, PairSource, ProblemEstimate, Round
from lexwalk.methods.sgd.shards import ShardedFactors
from lexwalk.methods.sgd.shuffle import Fragments, Producer, ShardWriter, Shuffle, ShufflePlan
from lexwalk.settings.models import PUBLISHING_SETTINGS, SgdSettings
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.published import CHUNK_ROWS

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

BlockSampler = Callable[[int, int, RoundSelector], Records]
_SIDES = "words", "contexts"
_REORDER_JOB = "sgd readout"
_COPIES_PER_CHUNK = 3


class Problem(NamedTuple):
    grid: Grid
    start_round: PairSource
    loss: Loss


class SgdStage(Stage[list[RowReader]]):
    """Yields the readers of W and C. A subclass defines the pair source and the loss."""

    kind = "sgd"
    block_sizes: ClassVar[tuple[str, ...]] = ("block_pairs", "shard_words", "merge_fan_in")
    unused_settings: ClassVar[tuple[str, ...]] = PUBLISHING_SETTINGS

    marginals: MarginalsStage
    counts: MatrixStage
    method: str
    settings: SgdSettings

    @property
    @abstractmethod
    def optimizer(self) -> OptimizerConfig: ...

    @abstractmethod
    def create_problem(self, context: Context, scratch_directory: Directory) -> Problem:
        """`scratch_directory` is deleted after training."""

    @abstractmethod
    def estimate_problem(self, sizes: "SizeEstimates") -> ProblemEstimate: ...

    def create_view(self) -> "SgdFactors":
        return SgdFactors(self.marginals.counts, self)

    def create_stored_source(
        self, grid: Grid, sampler: BlockSampler, working_bytes: int
    ) -> PairSource:
        """Each round selects its subset as it reads a stored block, within `working_bytes`."""
        read_pairs = partial(_sample_block, sampler, grid.round_count, self.settings.seed)
        return lambda _, *round_key: Round(
            partial(read_pairs, *round_key), working_bytes, needs_jobs=False
        )

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        grid, start_round, loss = self.create_problem(context, directory / "work" / "source")
        factors = ShardedFactors(grid, self.settings, self.optimizer)
        trainer = Trainer(context, directory / "work", factors)
        trainer.run_epochs(start_round, loss)
        reorderer = FactorReorderer(trainer.factors, context.layout)
        has_pairs = self.marginals.load_output().read_row_sums() > 0
        reorderer.write_rows(context, directory / "readout", has_pairs)
        return {"losses": trainer.state.losses, "group_size": reorderer.plan.width}

    def open_output(self, directory: Directory, manifest: Manifest) -> list[RowReader]:
        read_chunk = partial(_read_chunk, directory / "readout", manifest["group_size"])
        return [partial(read_chunk, side) for side in _SIDES]

    def remove_scratch(self, context: Context) -> None:
        for name in ("source", "checkpoints"):
            context.remove_scratch(self.directory / "work" / name, "")
        (self.directory / "work").remove()

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        problem = self.estimate_problem(sizes)
        grid, factors = problem.grid, ShardedFactors(problem.grid, self.settings, self.optimizer)
        training_job = estimate_training(factors, problem, sizes.capacity)
        reorderer = FactorReorderer(factors, sizes.layout)
        reorder_jobs, fragment_usage, output = reorderer.estimate_cost()
        factor_bytes = factors.shard_bytes * grid.shard_count
        checkpoint_usage = estimate_usage(
            factor_bytes, 2 * grid.shard_count, training_job.part_count + 1
        )
        training_peak = checkpoint_usage + (checkpoint_usage | (fragment_usage + output))
        scratch = problem.scratch + (problem.setup_scratch | training_peak) - output
        get_progress = partial(_get_progress, self.settings.epochs * grid.steps_per_epoch)
        jobs = [*problem.jobs, training_job, *reorder_jobs]
        traffic = (problem.scratch + problem.stored_pairs) * self.settings.epochs * grid.round_count
        checkpoint_traffic = checkpoint_usage * training_job.repeat_count
        traffic += (checkpoint_traffic + problem.setup_scratch + fragment_usage) * 2 + output
        return Cost(jobs, output, scratch, traffic, get_progress=get_progress)


class SgdFactors(View[Factors]):
    counts: MatrixStage
    sgd: SgdStage

    @property
    def _read_bytes(self) -> int:
        return 8 * CHUNK_ROWS * self.sgd.settings.dim

    def load_output(self) -> Factors:
        read_words, read_contexts = self.sgd.load_output()
        vocabulary, dim = self.counts.load_output().vocabulary, self.sgd.settings.dim
        return Factors(vocabulary, dim, read_words, self._read_bytes, read_contexts)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        return Cost(read_bytes=self._read_bytes)


def _sample_block(
    sampler: BlockSampler,
    round_count: int,
    seed: int,
    epoch: int,
    round_index: int,
    word_shard: int,
    context_shard: int,
) -> Records:
    return sampler(
        word_shard,
        context_shard,
        (round_index, round_count, derive_stream(seed, "rounds", epoch, word_shard, context_shard)),
    )


def _get_progress(step_count: int, directory: Directory) -> float:
    manifests = (directory / "work" / "checkpoints").read_child_manifests().values()
    return min(1, max((manifest["step"] for manifest in manifests), default=0) / step_count)


class FactorReorderer:
    """Shuffles each word's vector and its summed context vectors into groups of ordered chunks."""

    def __init__(self, factors: ShardedFactors, layout: Layout) -> None:
        grid, dim = factors.grid, factors.settings.dim
        vector_fields = [(side, np.float32, (dim,)) for side in _SIDES]
        self.factors, self.dtype = factors, np.dtype([("word", np.uint32), *vector_fields])
        self.data_bytes = self.dtype.itemsize * grid.word_count
        self.task_bytes = factors.shard_bytes + 2 * self.dtype.itemsize * grid.get_height(0)
        # A power of two, so the last groups may be empty.
        chunk_count = 1 << ((grid.word_count - 1) // CHUNK_ROWS).bit_length()
        group_count = min(chunk_count, grid.shard_count)
        shape = group_count, chunk_count // group_count
        self.plan = ShufflePlan.create(grid.shard_count, self.data_bytes, *shape, layout)

    def write_rows(
        self, context: Context, output_directory: Directory, has_pairs: NDArray[np.bool_]
    ) -> None:
        masks = enumerate(self.factors.grid.split_values(has_pairs))
        producers = [
            Producer(partial(self._partition_shard, word_shard, mask)) for word_shard, mask in masks
        ]
        shuffle = Shuffle(_REORDER_JOB, producers, self.task_bytes, self.dtype, self.plan)
        writer = ShardWriter(_write_chunks, _COPIES_PER_CHUNK * self.dtype.itemsize)
        shuffle.write_shards(context, output_directory, writer, quiet=True)

    def estimate_cost(self) -> tuple[list[JobEstimate], DiskUsage, DiskUsage]:
        """Returns the jobs, the usage of their fragments, and that of the output."""
        grid, plan, data_bytes = self.factors.grid, self.plan, self.data_bytes
        seconds = grid.shard_count * self.factors.shard_bytes * NS
        producer = JobEstimate(_REORDER_JOB, self.task_bytes, 0, seconds)
        writer_bytes = _COPIES_PER_CHUNK * self.dtype.itemsize * min(grid.word_count, CHUNK_ROWS)
        writer = JobEstimate(_REORDER_JOB, writer_bytes, plan.shard_count, data_bytes * NS)
        fraction = min(1, plan.width * CHUNK_ROWS / grid.word_count)
        array_count = 2 * math.ceil(grid.word_count / CHUNK_ROWS)
        output = estimate_usage(data_bytes, array_count, plan.shard_count + 2)
        return *plan.estimate_cost(data_bytes, fraction, producer, writer), output

    def _partition_shard(self, shard: int, has_pairs: NDArray[np.bool_]) -> PartitionedRecords:
        grid, dim = self.factors.grid, self.factors.settings.dim
        records = np.empty(len(has_pairs), self.dtype)
        records["word"] = np.arange(shard, grid.word_count, grid.shard_count)
        words, contexts = (factor[:, :dim] for factor in self.factors.load_shards(shard, shard))
        records["words"] = words
        records["contexts"] = contexts.reshape(len(records), grid.position_count, dim).sum(axis=1)
        for side in _SIDES:
            # Without pairs, a vector contains only its random initialization.
            records[side][~has_pairs] = 0
        edges = CHUNK_ROWS * np.arange(self.plan.shard_count * self.plan.width + 1)
        return records, np.searchsorted(records["word"], edges)


def _read_chunk(directory: Directory, group_size: int, side: str, start: int, _: int) -> Floats:
    return (directory / (start // CHUNK_ROWS // group_size)).read(f"{side}-{start}")


def _write_chunks(fragments: Fragments, group_index: int, directory: Directory) -> Manifest:
    for records in filter(len, fragments.read_blocks(group_index)):
        order, start = np.argsort(records["word"]), records["word"].min()
        directory.write(**{f"{side}-{start}": records[side][order] for side in _SIDES})
    return {}
