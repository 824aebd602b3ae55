"""Stored matrices as linear operators, which multiply a dense matrix one row block at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.execution.layout import Layout
from lexwalk.graph.cost import DiskUsage, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage
from lexwalk.kernels.simd import LANES, allocate_aligned
from lexwalk.kernels.sparse import Floats, multiply_dense
from lexwalk.store.directory import Directory
from lexwalk.store.matrices import Band, BlockedMatrix

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

_FIXED_POINT_STEP = np.float32(2**-10)
_BANDS_PER_BLOCK = 4
_STRIP_ROWS = 512


class Tiling(NamedTuple):
    """Square tiles of a symmetric matrix. Those on and below the diagonal are stored."""

    size: int
    side: int

    @property
    def row_count(self) -> int:
        return -(-self.size // self.side)

    @property
    def stored_count(self) -> int:
        return self.row_count * (self.row_count + 1) // 2

    def get_span(self, index: int) -> slice:
        return slice(index * self.side, min((index + 1) * self.side, self.size))

    def get_length(self, index: int) -> int:
        return min(self.side, self.size - index * self.side)

    def list_stored_tiles(self) -> list[tuple[int, int]]:
        return [(row, column) for row in range(self.row_count) for column in range(row + 1)]

    def estimate_usage(self, cell_bytes: int) -> DiskUsage:
        last_row, tile_count = self.row_count - 1, self.stored_count
        cell_count = self.size**2 + last_row * self.side**2 + self.get_length(last_row) ** 2
        return estimate_usage(cell_bytes * cell_count / 2, tile_count, tile_count + 1)


def read_stored_tile(directory: Directory, row: int, column: int) -> NDArray[Any]:
    """Above the diagonal, this is the transpose of the requested tile."""
    row, column = max(row, column), min(row, column)
    return (directory / (row * (row + 1) // 2 + column)).read("tile")


@dataclass(frozen=True)
class TiledBlock:
    """A row of tiles."""

    directory: Directory
    tiling: Tiling
    row: int

    @property
    def height(self) -> int:
        return self.tiling.get_length(self.row)

    cost = height

    @property
    def working_bytes(self) -> int:
        return 10 * self.tiling.get_length(0) ** 2

    def multiply(self, matrix: Floats) -> Floats:
        product = np.zeros((self.height, matrix.shape[1]), np.float32)
        # Tiles are cast to float32 one strip at a time, so that BLAS reads from the CPU cache.
        for column in range(self.tiling.row_count):
            tile = read_stored_tile(self.directory, self.row, column)
            operand = matrix[self.tiling.get_span(column)]
            for start in range(0, len(tile), _STRIP_ROWS):
                rows = slice(start, start + _STRIP_ROWS)
                strip = tile[rows].astype(np.float32)
                if column <= self.row:
                    product[rows] += strip @ operand
                else:
                    product += strip.T @ operand[rows]
        return product * _get_scale(tile)


@dataclass(frozen=True)
class SparseBlock:
    """Consecutive bands."""

    bands: Sequence[Band]

    @property
    def height(self) -> int:
        return self.bands[-1].stop - self.bands[0].start

    @property
    def cost(self) -> int:
        """The cost of a product, relative to the matrix's other blocks."""
        return sum(band.cells for band in self.bands) + 100 * self.height

    @property
    def working_bytes(self) -> int:
        return 16 * max(band.cells for band in self.bands)

    def multiply(self, matrix: Floats) -> Floats:
        bands = (band.read() for band in self.bands)
        return np.concatenate(
            [multiply_dense(*rows, matrix) * _get_scale(rows.values) for rows in bands]
        )


RowBlock = TiledBlock | SparseBlock


class Operator(NamedTuple):
    blocks: Sequence[RowBlock]
    width: int

    @property
    def edges(self) -> tuple[int, ...]:
        return tuple(accumulate((block.height for block in self.blocks), initial=0))

    @property
    def max_height(self) -> int:
        return max(block.height for block in self.blocks)

    def get_product_bytes(self, column_count: int) -> int:
        """A task's memory: the operand, a block and the results."""
        block_bytes = (
            block.working_bytes + 24 * block.height * pad_width(column_count)
            for block in self.blocks
        )
        return self.get_operand_bytes(column_count) + max(block_bytes)

    def get_operand_bytes(self, column_count: int) -> int:
        return 4 * self.width * pad_width(column_count)


class OperatorEstimate(NamedTuple):
    bounding: Operator  # With only the blocks that determine a task's memory.
    block_count: int
    height: int
    seconds: float  # For each column of the operand, as is `blas_seconds`.
    blas_seconds: float = 0

    def estimate_products(self, column_count: int, pass_count: float) -> JobEstimate:
        task_bytes = self.bounding.get_product_bytes(column_count)
        total_column_count = pass_count * pad_width(column_count)
        seconds = total_column_count * self.seconds, total_column_count * self.blas_seconds
        return JobEstimate("svd product", task_bytes, self.block_count, *seconds, pass_count)


class OperatorStage(Stage[Operator]):
    # Narrow Krylov blocks converge in fewer products, and wide ones in fewer passes.
    block_width: ClassVar[int]

    @abstractmethod
    def estimate_operator(self, sizes: "SizeEstimates") -> OperatorEstimate: ...


def create_sparse_operator(bands: Sequence[Band], width: int, layout: Layout) -> Operator:
    """Merges bands with few rows, since every pass writes several files per row block."""
    groups: list[list[Band]] = []
    for band in bands:
        group = [*groups[-1], band] if groups else []
        fits_rows = group and SparseBlock(group).height <= layout.band_rows
        if (
            fits_rows
            and sum(member.cells for member in group) <= _BANDS_PER_BLOCK * layout.band_cells
        ):
            groups[-1] = group
        else:
            groups.append([band])
    return Operator([SparseBlock(group) for group in groups], width)


def pad_width(column_count: int) -> int:
    return column_count + -column_count % LANES


def read_operand(matrix: BlockedMatrix, column_count: int) -> Floats:
    operand = allocate_aligned(matrix.edges[-1], pad_width(column_count))
    for index, start in enumerate(matrix.edges[:-1]):
        operand[start : matrix.edges[index + 1], :column_count] = matrix.read_block(index)
    return operand


def to_fixed_point(values: Floats) -> NDArray[np.int16]:
    """Overwrites `values`. The range is ±32, which PMI exceeds only beyond 10^13 pairs."""
    values /= _FIXED_POINT_STEP
    return np.rint(np.clip(values, -32767, 32767, out=values), out=values).astype(np.int16)


def _get_scale(values: NDArray[Any]) -> np.float32:
    """Fixed point halves the bytes that a pass reads, but a user's measure may have any range."""
    return _FIXED_POINT_STEP if values.dtype == np.int16 else np.float32(1)
