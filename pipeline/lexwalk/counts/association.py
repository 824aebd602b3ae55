"""The PMI stages: sparse for counts, and dense for a walk. A cell with count 0 has PMI 0."""

from dataclasses import field
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from lexwalk.counts.bands import get_column_bytes, write_band
from lexwalk.counts.marginals import MarginalsStage, invert_nonzero
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.counts.walk import Walk, WalkView, get_tile_bytes
from lexwalk.errors import InputError
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.graph.cost import MULTIPLY_ADD, NS, Bound, Cost, JobEstimate, estimate_band_usage
from lexwalk.kernels.sparse import Doubles, Floats, compute_pmi_ratios, transpose_positional
from lexwalk.linalg import operators
from lexwalk.linalg.operators import Operator, OperatorEstimate, OperatorStage, to_fixed_point
from lexwalk.settings.user_code import UserFunction
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import Band, SparseRows, list_bands, narrow_columns

if TYPE_CHECKING:
    from lexwalk.planning.sizes import MatrixEstimate, SizeEstimates

_ROWS_PER_CALL = 128
_POSITIVE_FRACTION = 0.35  # Of the cells whose expected count exceeds 1 / `shift`.


class AssociationStage(OperatorStage):
    # The user's measure, which replaces PMI. It is part of the key through `parameters`.
    function: UserFunction | None = field(compare=False)

    @cached_property
    def parameters(self) -> Manifest:
        name, code = (self.function.name, self.function.checksum) if self.function else (None, None)
        return super().parameters | {"association": name, "association_code": code}


class PmiStage(AssociationStage):
    """log(M_wc / (M_w* · P(c) · shift)), where P(c) is proportional to M_*c ^ smoothing."""

    kind = "pmi"
    block_sizes = ("band_rows", "band_cells")
    block_width = 64
    is_transposed: ClassVar[bool] = False

    marginals: MarginalsStage
    counts: MatrixStage
    positive: bool = False
    smoothing: float = 1.0
    shift: float = 1.0

    def create_transpose(self) -> "PmiStage | None":
        """None if the matrix is symmetric."""
        is_positional = self.counts.get_count_settings().positional
        if self.smoothing == 1 and not is_positional and not self.function:
            return None
        measure = self.positive, self.smoothing, self.shift
        return TransposedPmiStage(self.function, self.marginals, self.counts, *measure)

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        counts, marginals = self.counts.load_output(), self.marginals.load_output()
        load_scales = partial(marginals.compute_pmi_scales, self.smoothing, self.shift)
        rows_per_word, width = self._get_shape(counts)
        writer = _PmiWriter(self.function, self.positive, self.is_transposed, rows_per_word)
        parts = [
            Part(partial(writer.write_band, band), band.cells, load_scales) for band in counts.bands
        ]
        job = Job(self.kind, parts, self._get_task_bytes(counts), "cells")
        return {"bands": context.run_job(directory, job), "width": width}

    def open_output(self, directory: Directory, manifest: Manifest) -> Operator:
        bands = list_bands(directory, manifest["bands"])
        return operators.create_sparse_operator(bands, manifest["width"], self.scope.layout)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        counts = self.counts.estimate_matrix(sizes)
        (rows_per_word, width), band_count = self._get_shape(counts.expected), counts.band_count
        seconds = counts.cells * (60 if self.function else 11) * NS
        job = JobEstimate(self.kind, self._get_task_bytes(counts.bounding), band_count, seconds)
        cell_bytes = get_column_bytes(width) + (4 if self.function else 2)
        data_bytes = self._estimate_cell_count(sizes, counts) * cell_bytes
        return Cost(
            [job], estimate_band_usage(data_bytes, sizes.word_count * rows_per_word, band_count)
        )

    def estimate_operator(self, sizes: "SizeEstimates") -> OperatorEstimate:
        counts = self.counts.estimate_matrix(sizes)
        rows_per_word, width = self._get_shape(counts.expected)

        def create_operator(matrix: CountMatrix, fraction: float) -> Operator:
            spans = (
                (band.start * rows_per_word, band.stop * rows_per_word, band.cells)
                for band in matrix.bands
            )
            bands = [
                Band(self.directory, start, stop, int(cell_count * fraction))
                for start, stop, cell_count in spans
            ]
            return operators.create_sparse_operator(bands, width, sizes.layout)

        keep_fraction = self._estimate_cell_count(sizes, counts) / max(1, counts.cells)
        bound_fraction = keep_fraction / 2 if sizes.bound is Bound.LOWER else 1
        bound_operator = create_operator(counts.bounding, bound_fraction)
        operator = create_operator(counts.expected, keep_fraction)
        seconds = 0.068 * NS * sum(block.cost for block in operator.blocks)
        return OperatorEstimate(bound_operator, len(operator.blocks), operator.edges[-1], seconds)

    def _estimate_cell_count(self, sizes: "SizeEstimates", counts: "MatrixEstimate") -> float:
        if not self.positive:
            return counts.cells
        is_frequent = sizes.cells.get_expected_counts() * self.shift > 1
        return sizes.cells.sum_cells(counts.density * np.where(is_frequent, _POSITIVE_FRACTION, 1))

    def _get_shape(self, counts: CountMatrix) -> tuple[int, int]:
        """The row count per word, and the column count."""
        height, width = counts.shape
        return (width // height, height) if self.is_transposed else (1, width)

    def _get_task_bytes(self, counts: CountMatrix) -> int:
        return (100 if self.function else 44) * counts.max_band_cells + 48 * counts.shape[1]


class TransposedPmiStage(PmiStage):
    kind = "transposed_pmi"
    is_transposed = True


class WalkPmiStage(AssociationStage):
    """Its V² cells are temporary, since one pass over the stored powers rebuilds them."""

    kind = "walk_pmi"
    block_width = 128
    is_temporary = True

    walk: WalkView
    sif: float

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        walk = self.walk.load_output()
        write_tile = partial(_write_tile, walk, self.sif, self.function)
        parts = [Part(partial(write_tile, *tile)) for tile in walk.tiling.list_stored_tiles()]
        context.run_job(directory, Job(self.kind, parts, get_tile_bytes(walk.tiling), "tiles"))
        return {}

    def open_output(self, directory: Directory, manifest: Manifest) -> Operator:
        tiling = self.walk.tiles.tiling
        blocks = [operators.TiledBlock(directory, tiling, row) for row in range(tiling.row_count)]
        return Operator(blocks, tiling.size)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        tiling = self.walk.tiles.tiling
        cell_cost = (60 if self.function else 6) + 1.5 * len(self.walk.step_weights)
        seconds = tiling.estimate_usage(1).bytes * cell_cost * NS
        job = JobEstimate(self.kind, get_tile_bytes(tiling), tiling.stored_count, seconds)
        return Cost([job], tiling.estimate_usage(4 if self.function else 2))

    def estimate_operator(self, sizes: "SizeEstimates") -> OperatorEstimate:
        operator, size = self.open_output(self.directory, {}), sizes.word_count
        return OperatorEstimate(operator, len(operator.blocks), size, 0, size**2 * MULTIPLY_ADD)


class _PmiWriter(NamedTuple):
    function: UserFunction | None
    positive: bool
    is_transposed: bool
    rows_per_word: int

    def write_band(
        self, band: Band, output_directory: Directory, scales: tuple[Doubles, ...]
    ) -> Manifest:
        rows, start = band.read().widen(np.float64), band.start * self.rows_per_word
        if self.rows_per_word > 1:
            rows = SparseRows(*transpose_positional(*rows, self.rows_per_word))
        row_scales, column_scales = scales[::-1] if self.is_transposed else scales
        row_scales = row_scales[start : band.stop * self.rows_per_word]
        if self.function:
            word_sums = invert_nonzero(scales[0])
            total, row_ids = word_sums.sum(), np.arange(start, start + len(row_scales))
            row_ids = np.repeat(row_ids, np.diff(rows.indptr))
            words, contexts = (
                (rows.columns, row_ids) if self.is_transposed else (row_ids, rows.columns)
            )
            probabilities = rows.values / total, word_sums[words] / total, 1 / scales[1][contexts]
            rows = rows._replace(values=_call_measure(self.function, *probabilities))
        else:
            rows = SparseRows(*compute_pmi_ratios(*rows, row_scales, column_scales, self.positive))
            rows = rows._replace(values=to_fixed_point(np.log(rows.values, out=rows.values)))
        rows = rows._replace(columns=narrow_columns(rows.columns, len(column_scales)))
        return write_band(output_directory, start, rows)


def _write_tile(
    walk: Walk,
    sif: float,
    function: UserFunction | None,
    row: int,
    column: int,
    output_directory: Directory,
) -> None:
    # The marginals of X′ are those of X, with or without SIF.
    degrees = walk.marginals.read_row_sums()
    total, ratios = degrees.sum(), walk.read_tile(row, column)
    word_probabilities, context_probabilities = (
        degrees[walk.tiling.get_span(index)] / total for index in (row, column)
    )
    ratios *= (invert_nonzero(word_probabilities) / total).astype(np.float32)[:, None]
    ratios *= invert_nonzero(context_probabilities).astype(np.float32)
    if sif:
        # Eq. 17, divided by p·pᵀ.
        ratios *= np.float32(1 - sif)
        ratios += np.float32(sif) * np.outer(word_probabilities > 0, context_probabilities > 0)
    if function:
        for start in range(0, len(word_probabilities), _ROWS_PER_CALL):
            rows = slice(start, start + _ROWS_PER_CALL)
            _apply_measure(function, ratios[rows], word_probabilities[rows], context_probabilities)
        output_directory.write(tile=ratios)
    else:
        ratios += ratios == 0
        output_directory.write(tile=to_fixed_point(np.log(ratios, out=ratios)))


def _apply_measure(
    function: UserFunction,
    rows: Floats,
    word_probabilities: Doubles,
    context_probabilities: Doubles,
) -> None:
    row_ids, column_ids = np.nonzero(rows)
    joint_probabilities = (
        rows[row_ids, column_ids] * word_probabilities[row_ids] * context_probabilities[column_ids]
    )
    values = _call_measure(
        function,
        joint_probabilities.copy(),
        word_probabilities[row_ids],
        context_probabilities[column_ids],
    )
    swapped_values = _call_measure(
        function,
        joint_probabilities,
        context_probabilities[column_ids],
        word_probabilities[row_ids],
    )
    if not np.allclose(values, swapped_values, rtol=1e-4, atol=1e-5 * abs(values).max(initial=0)):
        cause = f"--association {function.name} changes when word and context swap"
        raise InputError(f"{cause}, and the walk needs symmetry. Change it, or pass --walk-words.")
    rows[row_ids, column_ids] = values


def _call_measure(
    function: UserFunction, joint_probabilities: Doubles, *marginals: Doubles
) -> Floats:
    values = np.asarray(function.load()(joint_probabilities, *marginals), np.float32)
    if values.shape != joint_probabilities.shape or not np.isfinite(values).all():
        raise InputError(f"--association {function.name} must return one finite number per cell.")
    return values
