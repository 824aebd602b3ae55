"""LexVec (Salle, Idiart and Villavicencio, 2016): SGD on the squared error from smoothed PPMI."""

from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from lexwalk.corpus.tokens import TokensStage
from lexwalk.counts.marginals import Marginals, MarginalsStage
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.counts.subsampled import SubsampledCountsStage
from lexwalk.execution.context import Context
from lexwalk.execution.layout import Layout
from lexwalk.graph.cost import NS, Cost
from lexwalk.graph.stage import Stage
from lexwalk.kernels import descent
from lexwalk.kernels import lexvec_pairs as kernels
from lexwalk.kernels.blocks import PAIR, Records, RoundSelector
from lexwalk.kernels.rows import get_row_width
from lexwalk.kernels.sparse import Doubles, Longs
from lexwalk.methods.sgd import windows
from lexwalk.methods.sgd.grid import BlockSizes, Grid, create_cell_shuffle, estimate_cell_shuffle
from lexwalk.methods.sgd.noise import NOISE_POWER, ROUNDING_MARGIN, NoiseDistribution
from lexwalk.methods.sgd.problem import Block, BlockResult, OptimizerConfig, ProblemEstimate, Round
from lexwalk.methods.sgd.shuffle import Fragments, ShardWriter, read_block, write_blocks
from lexwalk.methods.sgd.stage import Problem, SgdFactors, SgdStage
from lexwalk.settings.models import LexvecSettings
from lexwalk.store.directory import Directory, Manifest

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

_PPMI_BYTES_PER_CELL = 24
_BYTES_PER_LINE = 6
_WRITER_BYTES_PER_CELL = 34
PairFile = tuple[Directory, Grid, list[Manifest]]  # With a manifest for each shard.


def _create_stage(method: str, counts: MatrixStage, settings: LexvecSettings) -> SgdFactors:
    marginals, tokens = MarginalsStage(counts), counts.get_tokens_stage()
    subsampled = SubsampledCountsStage(counts, tokens)
    if method == "lexvec":
        return StandardStage(marginals, counts, method, settings, tokens, subsampled).create_view()
    pairs = PairsStage(marginals, counts, subsampled, settings.negatives, settings.seed)
    return ExternalStage(marginals, counts, method, settings, pairs).create_view()


create_stage = partial(_create_stage, "lexvec")
create_si_stage = partial(_create_stage, "lexvec-si")
create_mi_stage = partial(_create_stage, "lexvec-mi")


class LexvecStage(SgdStage):
    """The variants differ only in the order of the pairs."""

    optimizer = OptimizerConfig(initial_norm=0.3)

    settings: LexvecSettings

    def create_loss(self) -> Callable[[Block], BlockResult]:
        # A token's mini-batch is its window and its negatives.
        update_count = 2 * self.counts.get_count_settings().window + self.settings.negatives
        batch_size = update_count if self.settings.mini_batch else 1
        return partial(_apply_squared_error, self.settings.weight_decay, batch_size)

    def write_scales(self, directory: Directory, grid: Grid) -> Directory:
        """The multipliers that convert counts to PMI, by shard."""
        scales = self.marginals.load_output().compute_pmi_scales(self.settings.smoothing)
        for name, shards in zip(("rows", "columns"), map(grid.split_values, scales), strict=True):
            directory.write(**{f"{name}-{i}": values for i, values in enumerate(shards)})
        return directory

    def estimate_update_seconds(self, grid: Grid) -> float:
        return grid.pair_count * (10 + 0.1 * get_row_width(self.settings.dim)) * NS


def _read_scales(
    directory: Directory, word_shard: int, context_shard: int
) -> tuple[Doubles, Doubles]:
    return directory.read(f"rows-{word_shard}"), directory.read(f"columns-{context_shard}")


def _plan_sampling(
    counts: CountMatrix,
    marginals: Marginals,
    token_counts: Longs,
    negatives_per_token: int,
    layout: Layout,
) -> tuple[Grid, Longs]:
    """Returns the grid, and the context frequencies for `NoiseDistribution`."""
    pair_count = windows.count_window_pairs(counts, marginals)
    pair_count += negatives_per_token * int(token_counts.sum())
    grid = Grid.plan(counts.vocabulary.size, counts.settings.position_count, pair_count, layout)
    return grid, marginals.read_column_sums() if counts.settings.positional else token_counts


def _estimate_sampling(sizes: "SizeEstimates", negatives_per_token: int) -> tuple[BlockSizes, int]:
    """Also returns the largest block's negatives per epoch."""
    frequencies = sizes.cells.frequencies
    pair_count = int(sizes.cells.pair_count + negatives_per_token * frequencies.total)
    grid = Grid.plan(sizes.word_count, sizes.position_count, pair_count, sizes.layout)
    block_sizes = BlockSizes(sizes, grid)
    noise_distribution = frequencies.get_probabilities(NOISE_POWER)
    max_negative_count = block_sizes.estimate_records(
        negatives_per_token * frequencies.total, frequencies.counts, noise_distribution
    )
    return block_sizes, max_negative_count


def _apply_squared_error(weight_decay: float, batch_size: int, block: Block) -> BlockResult:
    """Eq. 2."""
    arguments, update_count = (*block[:4], weight_decay), len(block.pairs)
    if block.pairs.dtype == kernels.REPEATED_PAIR:
        loss, unstable_count = descent.update_repeated_pairs(*arguments)
        update_count = int(block.pairs["tot"].sum())
    elif batch_size > 1:
        loss, unstable_count = descent.update_mini_batches(*arguments, batch_size)
    else:
        loss, unstable_count = descent.update_pairs(*arguments)
    return BlockResult(loss, update_count, unstable_count)


class StandardStage(LexvecStage):
    """Draws new windows and negatives in each epoch."""

    block_sizes = (*LexvecStage.block_sizes, "segment_tokens")

    tokens: TokensStage
    subsampled: SubsampledCountsStage

    def create_problem(self, context: Context, scratch_directory: Directory) -> Problem:
        counts, marginals = self.counts.load_output(), self.marginals.load_output()
        negatives_per_token = self.settings.negatives
        seed = self.settings.seed
        ppmi_directory = scratch_directory / "ppmi"
        token_counts, layout = self.subsampled.load_output(), context.layout
        grid, frequencies = _plan_sampling(
            counts, marginals, token_counts, negatives_per_token, layout
        )
        noise_distribution = NoiseDistribution.create(
            scratch_directory / "noise", grid, frequencies, negatives_per_token, seed
        )
        scales_directory = self.write_scales(scratch_directory / "scales", grid)
        writer = ShardWriter(partial(_write_ppmi, scales_directory), _PPMI_BYTES_PER_CELL)
        shuffle = create_cell_shuffle("ppmi", counts, grid, layout)
        max_cell_count = max(
            manifest["largest"]
            for manifest in shuffle.write_shards(context, ppmi_directory, writer)
        )
        tokens = self.tokens.load_output()
        pair_count = windows.count_window_pairs(counts, marginals)
        sampler = windows.WindowSampler(context, tokens, counts, pair_count, grid)

        def start_round(directory: Directory, epoch: int, round_index: int) -> Round:
            pairs = sampler.write_round(directory, seed, epoch, round_index)
            max_negative_count = noise_distribution.get_max_negatives(pairs.max_shard_tokens)
            max_pair_count = pairs.max_block_pairs + max_negative_count
            read_pairs = partial(
                _read_pairs, pairs, ppmi_directory, noise_distribution, (epoch, round_index)
            )
            return Round(read_pairs, _get_round_bytes(max_pair_count, max_cell_count))

        return Problem(grid, start_round, self.create_loss())

    def estimate_problem(self, sizes: "SizeEstimates") -> ProblemEstimate:
        block_sizes, max_negative_count = _estimate_sampling(sizes, self.settings.negatives)
        counts, grid = self.counts.estimate_matrix(sizes), block_sizes.grid
        max_cell_count = block_sizes.estimate_cells(counts.density)
        writer_cost = _PPMI_BYTES_PER_CELL * max_cell_count, 20 * NS * counts.cells
        ppmi_jobs, fragment_usage = estimate_cell_shuffle("ppmi", counts, block_sizes, *writer_cost)
        window_jobs, window_usage = windows.estimate_windows(block_sizes, self.settings.epochs)
        max_pair_count = block_sizes.estimate_pairs(sizes.cells.pair_count / grid.round_count)
        max_pair_count += max_negative_count // grid.round_count + ROUNDING_MARGIN
        scratch = grid.estimate_block_usage(PAIR.itemsize * counts.cells)
        scratch += window_usage + grid.estimate_table_usage() * 3
        seconds = 24 * NS * grid.pair_count + self.estimate_update_seconds(grid)
        round_bytes = _get_round_bytes(max_pair_count, max_cell_count)
        jobs = ppmi_jobs + window_jobs
        return ProblemEstimate(
            grid, seconds, round_bytes, scratch, jobs, fragment_usage - window_usage
        )


def _get_round_bytes(pair_count: int, cell_count: int) -> int:
    return 20 * pair_count + 8 * cell_count


def _write_ppmi(
    scales_directory: Directory, fragments: Fragments, word_shard: int, directory: Directory
) -> Manifest:
    blocks = enumerate(fragments.read_blocks(word_shard))
    ppmi = (
        kernels.compute_ppmi_cells(
            cells, *_read_scales(scales_directory, word_shard, context_shard)
        )
        for context_shard, cells in blocks
    )
    return write_blocks(directory, ppmi)


def _read_pairs(
    window_pairs: windows.WindowPairs,
    ppmi_directory: Directory,
    noise_distribution: NoiseDistribution,
    round_key: tuple[int, int],
    word_shard: int,
    context_shard: int,
) -> Records:
    negative_counts, alias_table, random_stream = noise_distribution.plan_negative_samples(
        window_pairs.read_token_counts(word_shard), word_shard, context_shard, *round_key
    )
    targets = read_block(ppmi_directory, word_shard, context_shard, PAIR)
    return kernels.sample_pairs(
        window_pairs.read_pairs(word_shard, context_shard),
        negative_counts,
        alias_table,
        targets,
        random_stream,
    )


class PairsStage(Stage[PairFile]):
    """Yields the file F of the external-memory variants (§3.2), which SI and MI share."""

    kind = "pairs"
    block_sizes = LexvecStage.block_sizes
    scratch_prefixes = ("draws",)

    marginals: MarginalsStage
    counts: MatrixStage
    subsampled: SubsampledCountsStage
    negatives: int
    seed: int

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        counts, marginals = self.counts.load_output(), self.marginals.load_output()
        token_counts, layout = self.subsampled.load_output(), context.layout
        grid, frequencies = _plan_sampling(counts, marginals, token_counts, self.negatives, layout)
        noise_distribution = NoiseDistribution.create(
            directory / "draws", grid, frequencies, self.negatives, self.seed
        )
        shard_token_counts = grid.split_values(token_counts)
        noise_distribution.directory.write(
            **{
                f"tokens-{word_shard}": values
                for word_shard, values in enumerate(shard_token_counts)
            }
        )
        max_negative_count = noise_distribution.get_max_negatives(
            int(max(map(np.sum, shard_token_counts)))
        )
        extra_bytes = _get_negative_bytes(grid, max_negative_count)
        writer = ShardWriter(
            partial(_write_f_shard, noise_distribution), _WRITER_BYTES_PER_CELL, extra_bytes
        )
        shuffle = create_cell_shuffle(self.kind, counts, grid, layout)
        shard_manifests = shuffle.write_shards(context, directory / "f", writer)
        return {"shards": shard_manifests, "grid": astuple(grid)}

    def open_output(self, directory: Directory, manifest: Manifest) -> PairFile:
        return directory / "f", Grid(*manifest["grid"]), manifest["shards"]

    def estimate_density(self, sizes: "SizeEstimates") -> Doubles:
        """The fraction of the cells that F lists, as window pairs or as negatives."""
        bins, density = sizes.cells.frequencies, self.counts.estimate_matrix(sizes).density
        negative_counts = np.outer(
            self.negatives * bins.counts, bins.get_probabilities(NOISE_POWER)
        )
        return 1 - (1 - density) * np.exp(-negative_counts / sizes.position_count)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        block_sizes, max_negative_count = _estimate_sampling(sizes, self.negatives)
        counts, grid = self.counts.estimate_matrix(sizes), block_sizes.grid
        line_count = sizes.cells.sum_cells(self.estimate_density(sizes))
        task_bytes = _WRITER_BYTES_PER_CELL * block_sizes.estimate_cells(counts.density)
        task_bytes += _get_negative_bytes(grid, max_negative_count + ROUNDING_MARGIN)
        seconds = 14 * NS * line_count
        jobs, fragment_usage = estimate_cell_shuffle(
            self.kind, counts, block_sizes, task_bytes, seconds
        )
        data_bytes = _BYTES_PER_LINE * line_count + 8 * grid.word_count * grid.shard_count
        scratch = fragment_usage + grid.estimate_table_usage() * 2
        return Cost(jobs, grid.estimate_block_usage(data_bytes, 2), scratch)


class ExternalStage(LexvecStage):
    """MI iterates over F, and SI over its expansion F′."""

    pairs: PairsStage

    def create_problem(self, context: Context, scratch_directory: Directory) -> Problem:
        directory, grid, shard_manifests = self.pairs.load_output()
        scales_directory = self.write_scales(scratch_directory / "scales", grid)
        sampler = partial(_sample_f_block, self.method == "lexvec-mi", directory, scales_directory)
        round_bytes = max(
            self._get_round_bytes(grid, manifest["most_lines"], manifest["most_pairs"])
            for manifest in shard_manifests
        )
        return Problem(
            grid, self.create_stored_source(grid, sampler, round_bytes), self.create_loss()
        )

    def estimate_problem(self, sizes: "SizeEstimates") -> ProblemEstimate:
        block_sizes, max_negative_count = _estimate_sampling(sizes, self.settings.negatives)
        density, grid = self.pairs.estimate_density(sizes), block_sizes.grid
        max_pair_count = block_sizes.estimate_pairs(sizes.cells.pair_count) + max_negative_count
        round_bytes = self._get_round_bytes(
            grid, block_sizes.estimate_cells(density), max_pair_count
        )
        seconds = 7 * NS * grid.round_count * sizes.cells.sum_cells(density)
        seconds += self.estimate_update_seconds(grid)
        scratch = grid.estimate_table_usage() * 2
        pair_usage = self.pairs.estimate_cost(sizes).output
        return ProblemEstimate(grid, seconds, round_bytes, scratch, stored_pairs=pair_usage)

    def _get_round_bytes(self, grid: Grid, line_count: int, pair_count: int) -> int:
        if self.method == "lexvec-mi":
            return 25 * line_count
        # A round has an equal fraction of the block's pairs, up to sampling variance.
        return 16 * line_count + 17 * pair_count // grid.round_count


def read_f_block(directory: Directory, word_shard: int, context_shard: int) -> kernels.FBlock:
    shard_directory = directory / word_shard
    indptr = shard_directory.read(f"indptr-{context_shard}")
    return indptr, shard_directory.read(f"lines-{context_shard}")


def _sample_f_block(
    is_repeated: bool,
    pairs_directory: Directory,
    scales_directory: Directory,
    word_shard: int,
    context_shard: int,
    selector: RoundSelector,
) -> Records:
    select_pairs = kernels.select_repeated_pairs if is_repeated else kernels.select_single_pairs
    return select_pairs(
        *read_f_block(pairs_directory, word_shard, context_shard),
        *_read_scales(scales_directory, word_shard, context_shard),
        selector,
    )


def _get_negative_bytes(grid: Grid, max_negative_count: int) -> int:
    """The writer's memory for the distinct negatives of one block."""
    return 18 * min(max_negative_count, grid.get_height(0) ** 2 * grid.position_count)


def _write_f_shard(
    noise_distribution: NoiseDistribution,
    fragments: Fragments,
    word_shard: int,
    directory: Directory,
) -> Manifest:
    token_counts = noise_distribution.directory.read(f"tokens-{word_shard}")

    def write_block(context_shard: int, cells: Records) -> tuple[int, int]:
        indptr, lines = kernels.aggregate_pairs(
            cells,
            *noise_distribution.plan_negative_samples(token_counts, word_shard, context_shard),
        )
        # Nearly all blocks fit in 16 bits, which halves the size of F.
        lines = lines.astype(np.uint16) if lines.max(initial=0) < 2**16 else lines
        directory.write(**{f"indptr-{context_shard}": indptr, f"lines-{context_shard}": lines})
        return len(lines), int(lines[:, kernels.TOT].sum(dtype=np.int64))

    block_sizes = np.array(list(map(write_block, count(), fragments.read_blocks(word_shard))))
    return {"most_lines": int(block_sizes[:, 0].max()), "most_pairs": int(block_sizes[:, 1].max())}
