"""`walk`, `pmi-svd` and `ppmi-svd`: vectors are the rows of U·Σ^p."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lexwalk.counts.association import PmiStage, WalkPmiStage
from lexwalk.counts.marginals import MarginalsStage
from lexwalk.counts.matrix import MatrixStage
from lexwalk.counts.walk import create_walk
from lexwalk.counts.walked import apply_walk
from lexwalk.errors import InputError
from lexwalk.graph.cost import Cost
from lexwalk.graph.stage import View
from lexwalk.kernels.sparse import Doubles, Floats
from lexwalk.linalg.operators import OperatorStage
from lexwalk.linalg.svd import RightVectorsStage, SvdStage
from lexwalk.methods.factors import Factors, RowReader, sum_positions
from lexwalk.settings.models import PmiSettings, PpmiSettings, SvdSettings, WalkSettings
from lexwalk.store.matrices import BlockedMatrix
from lexwalk.store.published import CHUNK_ROWS

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates


def create_walk_stage(counts: MatrixStage, settings: WalkSettings) -> "SvdFactors":
    weights, function = settings.step_weights, settings.user_function
    if 0 < settings.walk_words < counts.get_word_count() or not (weights[1:] or settings.sif):
        pmi = PmiStage(function, MarginalsStage(counts), apply_walk(counts, settings))
        return _create_factors(counts, settings, pmi, pmi.create_transpose())
    dense_pmi = WalkPmiStage(function, create_walk(counts, weights), settings.sif)
    return _create_factors(counts, settings, dense_pmi, None)


def create_pmi_stage(counts: MatrixStage, settings: PmiSettings) -> "SvdFactors":
    pmi = PmiStage(settings.user_function, MarginalsStage(counts), counts)
    return _create_factors(counts, settings, pmi, pmi.create_transpose())


def create_ppmi_stage(counts: MatrixStage, settings: PpmiSettings) -> "SvdFactors":
    pmi = PmiStage(None, MarginalsStage(counts), counts, True, settings.smoothing, settings.shift)
    return _create_factors(counts, settings, pmi, pmi.create_transpose())


def _create_factors(
    counts: MatrixStage, settings: SvdSettings, pmi: OperatorStage, transpose: OperatorStage | None
) -> "SvdFactors":
    svd = SvdStage(pmi, transpose, settings.rank, settings.tolerance, settings.seed)
    has_contexts = getattr(settings, "vectors", "w") == "w+c"
    contexts = RightVectorsStage(svd, transpose or pmi) if has_contexts else None
    return SvdFactors(counts, svd, contexts, settings.dim, settings.eigen_weight)


class SvdFactors(View[Factors]):
    counts: MatrixStage
    svd: SvdStage
    contexts: RightVectorsStage | None
    dim: int
    eigen_weight: float

    def load_output(self) -> Factors:
        counts = self.counts.load_output()
        left_vectors, signs, singular_values, residual = self.svd.load_output()
        if not (rank := np.count_nonzero(singular_values)):
            raise InputError("The PMI matrix is zero. Use more varied text, or lower any --shift.")
        warnings, word_count = [], counts.vocabulary.size
        if residual > self.svd.tolerance:
            warnings.append(
                f"The SVD did not converge: its residual is {residual:.2g}, above --tolerance "
                f"{self.svd.tolerance:g}. The last dimensions are approximate."
            )
        if rank < self.dim:
            warnings.append(f"The matrix has rank {rank}, so the remaining dimensions are zero.")

        def create_reader(matrix: BlockedMatrix, power: float) -> RowReader:
            zeros = np.zeros(len(singular_values))
            weights = signs * np.power(singular_values, power, out=zeros, where=singular_values > 0)
            read_sums = partial(sum_positions, matrix.read_rows, matrix.edges[-1] // word_count)
            return partial(_read_rows, read_sums, weights[: self.dim])

        read_words, read_contexts = create_reader(left_vectors, self.eigen_weight), None
        read_bytes = self._get_read_bytes(int(np.diff(left_vectors.edges).max()), 1)
        if self.contexts:
            right_vectors = self.contexts.load_output()
            read_contexts = create_reader(right_vectors, self.eigen_weight - 1)
            shape = int(np.diff(right_vectors.edges).max()), counts.settings.position_count
            read_bytes = max(read_bytes, self._get_read_bytes(*shape))
        readers = read_words, read_bytes, read_contexts
        return Factors(counts.vocabulary, self.dim, *readers, warnings=warnings)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        stages = [(self.svd.matrix, 1)]
        stages += [(self.contexts.transpose, sizes.position_count)] if self.contexts else []
        shapes = (
            (stage.estimate_operator(sizes).bounding.max_height, rows_per_word)
            for stage, rows_per_word in stages
        )
        return Cost(read_bytes=max(self._get_read_bytes(*shape) for shape in shapes))

    def _get_read_bytes(self, block_height: int, rows_per_word: int) -> int:
        return 12 * (block_height + CHUNK_ROWS * rows_per_word) * self.svd.dim


def _read_rows(read_rows: RowReader, weights: Doubles, start: int, stop: int) -> Floats:
    # Adding 0 turns -0.0 into 0.0.
    return read_rows(start, stop)[:, : len(weights)] * weights.astype(np.float32) + np.float32(0)
