"""`glove` and `squared-norm`: weighted fits to the logarithms of the non-zero cells."""

import math
from functools import partial
from typing import TYPE_CHECKING

from lexwalk.counts.marginals import MarginalsStage
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.counts.walked import apply_walk
from lexwalk.execution.context import Context
from lexwalk.graph.cost import NS
from lexwalk.kernels.adagrad import update_glove, update_squared_norm
from lexwalk.kernels.blocks import PAIR, Records, RoundSelector, select_round_records
from lexwalk.kernels.rows import get_row_width
from lexwalk.methods.sgd.grid import BlockSizes, Grid, create_cell_shuffle, estimate_cell_shuffle
from lexwalk.methods.sgd.problem import Block, BlockResult, OptimizerConfig, ProblemEstimate
from lexwalk.methods.sgd.shuffle import Fragments, ShardWriter, read_block, write_blocks
from lexwalk.methods.sgd.stage import Problem, SgdFactors, SgdStage
from lexwalk.settings.fields import get_fields
from lexwalk.settings.models import PUBLISHING_SETTINGS, LogCountSettings, WalkOptions
from lexwalk.store.directory import Directory, Manifest

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

# The context copy and the constant are stale by up to one round, so rounds must be short.
_MIN_TIED_ROUND_COUNT = 4
_BYTES_PER_CELL = 2 * PAIR.itemsize  # For concatenating a block, or for reading and permuting it.


class LogCountStage(SgdStage):
    """`counts` is the matrix after the walk, and its key covers the walk's settings."""

    unused_settings = (*PUBLISHING_SETTINGS, *get_fields(WalkOptions).keys() - {"seed"})

    settings: LogCountSettings

    @property
    def optimizer(self) -> OptimizerConfig:
        return OptimizerConfig(0.3, adagrad=True, tied=self.method == "squared-norm")

    def create_problem(self, context: Context, scratch_directory: Directory) -> Problem:
        counts, blocks_directory = self.counts.load_output(), scratch_directory / "blocks"
        grid = self._plan_grid(counts)
        shuffle = create_cell_shuffle("blocks", counts, grid, context.layout, use_logs=True)
        shard_manifests = shuffle.write_shards(
            context, blocks_directory, ShardWriter(_write_shard, _BYTES_PER_CELL)
        )
        block_bytes = _BYTES_PER_CELL * max(manifest["largest"] for manifest in shard_manifests)
        pair_source = self.create_stored_source(
            grid, partial(_sample_block, blocks_directory), block_bytes
        )
        loss = _apply_squared_norm if self.optimizer.tied else _apply_glove
        return Problem(grid, pair_source, partial(loss, math.log(self.settings.x_max)))

    def estimate_problem(self, sizes: "SizeEstimates") -> ProblemEstimate:
        counts = self.counts.estimate_matrix(sizes)
        block_sizes = BlockSizes(sizes, self._plan_grid(counts.expected))
        block_bytes = _BYTES_PER_CELL * block_sizes.estimate_cells(counts.density)
        writer_cost = block_bytes, 8 * NS * counts.cells
        jobs, fragment_usage = estimate_cell_shuffle("blocks", counts, block_sizes, *writer_cost)
        row_cost = (0.22 if self.optimizer.tied else 0.3) * get_row_width(self.settings.dim)
        seconds = counts.cells * (12 + 3 * block_sizes.grid.round_count + row_cost) * NS
        scratch = block_sizes.grid.estimate_block_usage(PAIR.itemsize * counts.cells)
        return ProblemEstimate(
            block_sizes.grid, seconds, block_bytes, scratch, jobs, fragment_usage
        )

    def _plan_grid(self, counts: CountMatrix) -> Grid:
        shape = counts.vocabulary.size, counts.settings.position_count
        min_round_count = _MIN_TIED_ROUND_COUNT if self.optimizer.tied else 2
        return Grid.plan(*shape, counts.cells, self.scope.layout, min_round_count)


def _create_stage(method: str, counts: MatrixStage, settings: LogCountSettings) -> SgdFactors:
    # A walk makes the matrix dense. A new cell below 1 / window, the minimum weight, is noise.
    matrix = apply_walk(counts, settings, 1 / counts.get_count_settings().window)
    return LogCountStage(MarginalsStage(counts), matrix, method, settings).create_view()


create_glove_stage = partial(_create_stage, "glove")
create_squared_norm_stage = partial(_create_stage, "squared-norm")


def _write_shard(fragments: Fragments, shard: int, directory: Directory) -> Manifest:
    return write_blocks(directory, fragments.read_blocks(shard))


def _sample_block(
    directory: Directory, word_shard: int, context_shard: int, selector: RoundSelector
) -> Records:
    return select_round_records(read_block(directory, word_shard, context_shard, PAIR), selector)


def _apply_glove(log_x_max: float, block: Block) -> BlockResult:
    loss, unstable_count = update_glove(*block[:4], log_x_max)
    return BlockResult(loss, len(block.pairs), unstable_count)


def _apply_squared_norm(log_x_max: float, block: Block) -> BlockResult:
    loss, unstable_count, *sums = update_squared_norm(*block[:4], log_x_max, block.constant)
    return BlockResult(loss, len(block.pairs), unstable_count, *sums)
