"""`sgns`: skip-gram with negative sampling."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lexwalk.corpus.tokens import TokensStage
from lexwalk.counts.marginals import MarginalsStage
from lexwalk.counts.matrix import MatrixStage
from lexwalk.counts.subsampled import SubsampledCountsStage
from lexwalk.execution.context import Context
from lexwalk.graph.cost import NS
from lexwalk.kernels.blocks import Records, count_by_row
from lexwalk.kernels.rows import get_row_width
from lexwalk.kernels.skipgram import LOGISTIC, update_skipgram, weight_negatives
from lexwalk.methods.sgd import windows
from lexwalk.methods.sgd.grid import BlockSizes, Grid
from lexwalk.methods.sgd.noise import NoiseDistribution
from lexwalk.methods.sgd.problem import Block, BlockResult, OptimizerConfig, ProblemEstimate, Round
from lexwalk.methods.sgd.stage import Problem, SgdFactors, SgdStage
from lexwalk.settings.models import SamplingSettings
from lexwalk.store.directory import Directory

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

_MIN_ROUND_COUNT = 4
_BYTES_PER_PAIR = 20
_MAX_WEIGHT = 4  # Bounds the update from a rare pair of a word that has one dominant context.


def create_stage(counts: MatrixStage, settings: SamplingSettings) -> SgdFactors:
    tokens, is_positional = counts.get_tokens_stage(), counts.get_count_settings().positional
    subsampled = None if is_positional else SubsampledCountsStage(counts, tokens)
    stage = SgnsStage(MarginalsStage(counts), counts, "sgns", settings, tokens, subsampled)
    return stage.create_view()


class SgnsStage(SgdStage):
    block_sizes = (*SgdStage.block_sizes, "segment_tokens")
    # Tiling would apply a context's positive updates consecutively, while its negative updates
    # stay spread over the block.
    optimizer = OptimizerConfig(initial_norm=0.02, tiled=False)

    settings: SamplingSettings
    tokens: TokensStage
    subsampled: SubsampledCountsStage | None

    def create_problem(self, context: Context, scratch_directory: Directory) -> Problem:
        counts, marginals = self.counts.load_output(), self.marginals.load_output()
        tokens, seed = self.tokens.load_output(), self.settings.seed
        pair_count = windows.count_window_pairs(counts, marginals)
        shape = counts.vocabulary.size, counts.settings.position_count
        grid = Grid.plan(*shape, pair_count, context.layout, _MIN_ROUND_COUNT)
        read_counts = self.subsampled.load_output if self.subsampled else marginals.read_column_sums
        noise_distribution = NoiseDistribution.create(
            scratch_directory / "noise", grid, read_counts(), self.settings.negatives, seed
        )
        sampler = windows.WindowSampler(context, tokens, counts, pair_count, grid)

        def start_round(directory: Directory, epoch: int, round_index: int) -> Round:
            pairs = sampler.write_round(directory, seed, epoch, round_index)
            working_bytes = _BYTES_PER_PAIR * pairs.max_block_pairs
            return Round(partial(_read_pairs, pairs, noise_distribution.edges), working_bytes)

        return Problem(grid, start_round, partial(_apply_logistic_loss, noise_distribution))

    def estimate_problem(self, sizes: "SizeEstimates") -> ProblemEstimate:
        pair_count, settings = sizes.cells.weighted_pair_count, self.settings
        shape = sizes.word_count, sizes.position_count
        grid = Grid.plan(*shape, int(pair_count), sizes.layout, _MIN_ROUND_COUNT)
        block_sizes = BlockSizes(sizes, grid)
        jobs, usage = windows.estimate_windows(block_sizes, settings.epochs)
        round_bytes = _BYTES_PER_PAIR * block_sizes.estimate_pairs(pair_count / grid.round_count)
        pair_cost = 10 + (1 + settings.negatives) * (2.7 + 0.048 * get_row_width(settings.dim))
        scratch = usage + grid.estimate_table_usage()
        return ProblemEstimate(grid, pair_count * pair_cost * NS, round_bytes, scratch, jobs)


def _read_pairs(
    window_pairs: windows.WindowPairs, edges: list[float], word_shard: int, context_shard: int
) -> Records:
    """A pair draws its negatives from its context shard. They are weighted so that each word gets
    the shard's fraction of the noise, however its contexts are distributed over the shards."""
    pairs = window_pairs.read_pairs(word_shard, context_shard)
    mean_counts = window_pairs.read_mean_pair_counts(word_shard)
    expected_counts = (
        mean_counts * (len(edges) - 1) * (edges[context_shard + 1] - edges[context_shard])
    )
    weights = expected_counts / np.maximum(1, count_by_row(pairs, len(mean_counts)))
    return weight_negatives(pairs, np.minimum(weights, _MAX_WEIGHT).astype(np.float32))


def _apply_logistic_loss(noise_distribution: NoiseDistribution, block: Block) -> BlockResult:
    alias_table = noise_distribution.read_alias_table(block.context_shard)
    columns = (0,) * (1 + noise_distribution.negatives)
    loss, unstable_count = update_skipgram(
        *block[:4], alias_table, block.random_stream, columns, LOGISTIC
    )
    return BlockResult(loss, len(block.pairs), unstable_count)
