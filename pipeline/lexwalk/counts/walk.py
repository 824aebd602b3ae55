"""The lazy random walk X′ = Σ α_k·DR^k, where DR = X and DR² = X·D⁻¹·X, tile by tile."""

from collections.abc import Sequence
from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.counts.marginals import Marginals, MarginalsStage, invert_nonzero
from lexwalk.counts.matrix import MatrixStage
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.graph.cost import MULTIPLY_ADD, NS, Bound, Cost, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage, View
from lexwalk.kernels import sparse
from lexwalk.kernels.simd import allocate_aligned
from lexwalk.kernels.sparse import Doubles, Floats, densify_rows, multiply_dense, slice_columns
from lexwalk.kernels.strings import count_occurrences
from lexwalk.linalg.operators import Tiling, pad_width, read_stored_tile
from lexwalk.store import matrices
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import Band, SparseRows, stack_rows

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

_FULL_TILES_PER_PART = 3
# Costs of the sparse product, in dense multiply-adds. They are fixed, not measured at run time,
# because the choice between the two products determines the order of the sums.
_SPARSE_PRODUCT_COST = 70
_SPARSE_ROW_COST = 600
_DENSE_SETUP_COST = 40


class SparseTiles(NamedTuple):
    directory: Directory
    tiling: Tiling
    first_parts: Sequence[int]  # For each row of tiles, the part that contains its first tile.
    part_widths: Sequence[int]

    def read_tile(self, row: int, column: int) -> SparseRows:
        part_index = self.first_parts[row] + column // self.part_widths[row]
        return matrices.read_rows(self.directory / part_index / column)


class Walk(NamedTuple):
    """X′ in the units of the stored counts."""

    counts: SparseTiles
    powers: Sequence[Directory]  # DR², DR³ and so on.
    marginals: Marginals
    weights: Sequence[float]

    @property
    def tiling(self) -> Tiling:
        return self.counts.tiling

    def read_tile(self, row: int, column: int) -> Floats:
        if column > row:
            return self.read_tile(column, row).T
        indptr, columns, values = self.counts.read_tile(row, column)
        values *= np.float32(self.weights[0])
        total = densify_rows(indptr, columns, values, self.tiling.get_length(column))
        for power_directory, weight in zip(self.powers, self.weights[1:], strict=True):
            tile = read_stored_tile(power_directory, row, column)
            total += np.multiply(tile, np.float32(weight), out=tile)
        return total


class TilesStage(Stage[SparseTiles]):
    """The counts, split into square sparse tiles for the products."""

    kind = "tiles"
    block_sizes = ("tile",)

    counts: MatrixStage
    # Loaded first, so that it can reject a walk before the expensive stages start.
    precondition: View[Any] | None = field(default=None, compare=False)

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.counts.get_word_count(), self.scope.layout.tile)

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        if self.precondition:
            self.precondition.load_output()
        counts, tiling, row_count = self.counts.load_output(), self.tiling, self.tiling.row_count
        parts: list[Part] = []
        first_parts, part_widths = [], []
        for span in map(tiling.get_span, range(row_count)):
            bands = matrices.find_overlapping_bands(counts.bands, span.start, span.stop)
            cell_count = sum(band.cells for band in bands)
            is_small = cell_count <= _FULL_TILES_PER_PART * tiling.side**2
            first_parts.append(len(parts))
            part_widths.append(width := row_count if is_small else _FULL_TILES_PER_PART)
            groups = (range(row_count)[i : i + width] for i in range(0, row_count, width))
            parts += [
                Part(partial(_write_tiles, bands, tiling, span, columns), cell_count)
                for columns in groups
            ]
        task_bytes = _get_tiling_bytes(counts.cells, counts.max_band_cells, tiling.side)
        context.run_job(directory, Job("tiles", parts, task_bytes, "cells"))
        return {"first_parts": first_parts, "part_widths": part_widths}

    def open_output(self, directory: Directory, manifest: Manifest) -> SparseTiles:
        return SparseTiles(directory, self.tiling, manifest["first_parts"], manifest["part_widths"])

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        (size, side), grid_size = self.tiling, self.tiling.row_count
        _, cell_count = self.counts.estimate_selection(sizes)
        may_be_empty = sizes.bound is Bound.LOWER and size < sizes.word_count
        band_cells = 0 if may_be_empty else sizes.counts.bounding.max_band_cells
        task_bytes = _get_tiling_bytes(int(cell_count * sizes.bound.value), band_cells, side)
        job = JobEstimate("tiles", task_bytes, grid_size, (12 + grid_size / 2) * NS * cell_count)
        data_bytes, tile_count = 8 * (cell_count + grid_size * size), grid_size**2
        return Cost([job], estimate_usage(data_bytes, 3 * tile_count, tile_count + grid_size + 1))


class PowerStage(Stage[Directory]):
    """DR^k. It is independent of the step weights, so all walks reuse it."""

    kind = "walk_steps"

    marginals: MarginalsStage
    tiles: TilesStage
    previous: "PowerStage | None"  # DR^(k−1), or None for k = 2.

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        tiles, marginals = self.tiles.load_output(), self.marginals.load_output()
        previous_power = self.previous.load_output() if self.previous else None
        write_power = partial(_write_power, tiles, marginals, previous_power)
        # Tiles of frequent words are the slowest.
        indices = tiles.tiling.list_stored_tiles()
        parts = [Part(partial(write_power, i, j), 1 + 12 / (1 + i + 2 * j)) for i, j in indices]
        context.run_job(directory, Job(self.kind, parts, get_tile_bytes(tiles.tiling), "tiles"))
        return {}

    def open_output(self, directory: Directory, manifest: Manifest) -> Directory:
        return directory

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        tiling = self.tiles.tiling
        widths, cell_count = self.tiles.counts.estimate_selection(sizes)
        output, grid_size, blas_seconds = tiling.estimate_usage(4), tiling.row_count, 0.0
        seconds = (
            output.bytes * 0.7 * NS + grid_size * (1.5 * cell_count + 200_000 * grid_size**2) * NS
        )
        if self.previous:
            seconds += output.bytes / 4 * (0.07 * cell_count / tiling.size + 3 * grid_size) * NS
        else:
            blas_seconds = _estimate_second_power_seconds(tiling, widths, sizes.counts.density)
        estimates = tiling.stored_count, seconds, blas_seconds
        # Each tile is the product of two rows of tiles.
        operand_usage = self.tiles.estimate_cost(sizes).output
        read_usage = operand_usage * 0.5 + output if self.previous else operand_usage
        traffic = read_usage * grid_size + output
        job = JobEstimate(self.kind, get_tile_bytes(tiling), *estimates)
        return Cost([job], output, traffic=traffic)


class WalkView(View[Walk]):
    marginals: MarginalsStage
    tiles: TilesStage
    step_weights: Sequence[float]
    # The walk without its last step. It makes every lower power a dependency too.
    prefix: "WalkView | None" = None
    power: PowerStage | None = None

    def load_output(self) -> Walk:
        if self.prefix and self.power:
            tiles, powers, marginals, _ = self.prefix.load_output()
            return Walk(tiles, [*powers, self.power.load_output()], marginals, self.step_weights)
        return Walk(self.tiles.load_output(), [], self.marginals.load_output(), self.step_weights)


def create_walk(
    counts: MatrixStage, weights: Sequence[float], precondition: View[Any] | None = None
) -> WalkView:
    inputs = MarginalsStage(counts), TilesStage(counts, precondition)
    walk = WalkView(*inputs, weights[:1])
    for step_count in range(2, len(weights) + 1):
        walk = WalkView(*inputs, weights[:step_count], walk, PowerStage(*inputs, walk.power))
    return walk


def get_tile_bytes(tiling: Tiling) -> int:
    """A task's memory: four dense tiles, and two sparse ones with density 1."""
    return 32 * tiling.get_length(0) ** 2


def _get_tiling_bytes(cell_count: int, max_band_cells: int, side: int) -> int:
    return 11 * min(_FULL_TILES_PER_PART * side**2, cell_count) + 20 * max_band_cells


def _write_tiles(
    bands: Sequence[Band], tiling: Tiling, span: slice, columns: range, directory: Directory
) -> None:
    fragments: dict[int, list[SparseRows]] = {column: [] for column in columns}
    for band in bands:
        start, stop = max(span.start, band.start), min(span.stop, band.stop)
        rows = band.read().slice(start - band.start, stop - band.start).widen(np.float32)
        for column, bounds in zip(columns, map(tiling.get_span, columns), strict=True):
            fragments[column].append(SparseRows(*slice_columns(*rows, bounds.start, bounds.stop)))
    for column in columns:
        matrices.write_rows(directory / column, stack_rows(fragments.pop(column), np.float32))
        (directory / column).write_manifest({})


def _write_power(
    tiles: SparseTiles,
    marginals: Marginals,
    power_directory: Directory | None,
    row: int,
    column: int,
    output_directory: Directory,
) -> None:
    """Tile (row, column) of X·D⁻¹ times the power in `power_directory`, or of X·D⁻¹·X."""
    tiling = tiles.tiling
    inverse_degrees = invert_nonzero(marginals.read_row_sums()).astype(np.float32)
    width = tiling.get_length(column)
    product = np.zeros((tiling.get_length(row), width), np.float32)
    # Rare intermediate words first, so that their small terms are not lost to rounding.
    for k in reversed(range(tiling.row_count)):
        weights = inverse_degrees[tiling.get_span(k)]
        if power_directory:
            operand = allocate_aligned(len(weights), pad_width(width))
            tile = read_stored_tile(power_directory, k, column)
            np.multiply(tile if column <= k else tile.T, weights[:, None], out=operand[:, :width])
            del tile
            product += multiply_dense(*tiles.read_tile(row, k), operand)[:, :width]
        else:
            _add_product(product, tiles.read_tile(row, k), weights, tiles.read_tile(k, column))
    output_directory.write(tile=product)


def _add_product(product: Floats, left: SparseRows, weights: Floats, right: SparseRows) -> None:
    dense_count = _count_dense_words(left, right, product.size)
    sparse.add_sparse_product(product, tuple(left), weights, tuple(right), dense_count)
    if dense_count:
        dense_left = densify_rows(*left, dense_count)
        dense_left *= weights[:dense_count]
        product += dense_left @ densify_rows(*right.slice(0, dense_count), product.shape[1])


def _get_sparse_cost(
    left_cell_counts: NDArray[Any], right_cell_counts: NDArray[Any]
) -> NDArray[Any]:
    """An intermediate word's cost in dense multiply-adds, from its cell counts in both tiles."""
    return left_cell_counts * (_SPARSE_ROW_COST + _SPARSE_PRODUCT_COST * right_cell_counts)


def _count_dense_words(left: SparseRows, right: SparseRows, tile_cell_count: int) -> int:
    """The length of the prefix of intermediate words that is cheaper to multiply with BLAS."""
    right_cell_counts = np.diff(right.indptr)
    left_cell_counts = count_occurrences(left.columns, len(right_cell_counts))
    savings = np.cumsum(_get_sparse_cost(left_cell_counts, right_cell_counts) - tile_cell_count)
    best_index = int(savings.argmax())
    return best_index + 1 if savings[best_index] > _DENSE_SETUP_COST * tile_cell_count else 0


def _estimate_second_power_seconds(tiling: Tiling, widths: Doubles, density: Doubles) -> float:
    """Each tile uses the cheaper of the two products for each intermediate word."""
    ranks = np.append(0, np.cumsum(widths))
    # Tiles of rare words are similar, so they are grouped.
    tile_edges = np.geomspace(1, tiling.row_count, 24).round() * tiling.side
    edges = np.unique(np.append(0, tile_edges.clip(max=tiling.size)))
    overlaps = np.diff(edges[:, None].clip(ranks[:-1], ranks[1:]), axis=0)
    heights, side = np.diff(edges), tiling.get_length(0)
    cells, spans = side * (overlaps / heights[:, None]) @ density, heights / side
    costs = np.minimum(_get_sparse_cost(cells[:, None], cells[None]), side**2) @ widths
    tile_counts = np.tril(np.outer(spans, spans), -1) + np.diag(spans * (spans + 1) / 2)
    return float(np.sum(costs * tile_counts)) * 0.75 * MULTIPLY_ADD
