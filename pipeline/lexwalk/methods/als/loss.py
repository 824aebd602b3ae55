"""The expectation of LexVec's eq. 5 plus a ridge term, for the rows of either factor.

Cell (w, c) has the weight M_wc + k·n_w·P(c): sparse plus rank one. Its target is shifted PPMI.
M is the counts, with each row and column multiplied by its word's weight from `--downweight`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lexwalk.counts.marginals import Marginals
from lexwalk.kernels.als_cells import compute_weighted_targets
from lexwalk.kernels.sparse import (
    Doubles,
    Floats,
    compute_pmi_ratios,
    densify_rows,
    transpose_positional,
)
from lexwalk.settings.models import AlsSettings
from lexwalk.store.matrices import Band, SparseRows

WORDS, CONTEXTS = 0, 1


class RowWeights(NamedTuple):
    """A value for each word, or for each context."""

    count_scales: Doubles  # With the other side's, converts a stored count to M_wc.
    pmi_scales: Doubles
    noise: Floats  # The distribution of the negative samples over this side: n_w / Σ n, or P(c).
    masses: Floats  # The weight of the row's negative samples.
    totals: Floats  # The weight of all the row's cells.
    ridges: Floats


Weights = tuple[RowWeights, RowWeights]


@dataclass(frozen=True)
class Loss:
    marginals: Marginals
    settings: AlsSettings
    position_count: int
    scale: int
    token_weight: int

    def compute_weights(self) -> Weights:
        settings, row_sums = self.settings, self.marginals.read_row_sums()
        scales = self.marginals.compute_pmi_scales(settings.smoothing, settings.shift)
        sample_count = settings.negatives * row_sums.sum() / self.token_weight

        word_weights = self.marginals.read_word_weights()

        def compute_row_weights(sums: Doubles, power: float, pmi_scales: Doubles) -> RowWeights:
            weights = np.repeat(word_weights, len(sums) // len(word_weights))
            noise = sums**power / np.sum(sums**power)
            totals = sums + sample_count * noise
            # A row with no cells stays zero under any ridge.
            ridges = settings.ridge * np.sqrt(np.where(totals > 0, totals, 1))
            arrays = (noise, sample_count * noise, totals, ridges)
            scales = weights / np.sqrt(self.scale), weights * pmi_scales
            return RowWeights(*scales, *(array.astype(np.float32) for array in arrays))

        column_sums = self.marginals.read_column_sums() / self.scale
        return (
            compute_row_weights(row_sums / self.scale, 1, scales[WORDS]),
            compute_row_weights(column_sums, settings.smoothing, scales[CONTEXTS]),
        )

    def get_span(self, band: Band, side: int) -> slice:
        """The rows of a factor that a band of the counts describes."""
        position_count = self.position_count if side == CONTEXTS else 1
        return slice(band.start * position_count, band.stop * position_count)

    def read_cells(
        self, band: Band, side: int, weights: Weights
    ) -> tuple[SparseRows, Floats, float]:
        """The non-zero M_wc, their weights times targets, and the loss of all-zero rows."""
        row_weights = weights[side]
        column_weights = weights[1 - side]
        span = self.get_span(band, side)
        rows = band.read().widen(np.int64)
        if side == CONTEXTS and self.position_count > 1:
            rows = SparseRows(*transpose_positional(*rows, self.position_count))
        *_, targets = compute_pmi_ratios(
            *rows, row_weights.pmi_scales[span], column_weights.pmi_scales, False
        )
        count_scales = row_weights.count_scales[span], column_weights.count_scales
        rows = SparseRows(*compute_pmi_ratios(*rows, *count_scales, False))
        np.log(targets, out=targets)
        constant = compute_weighted_targets(
            *rows, targets, row_weights.masses[span], column_weights.noise
        )
        return rows, targets, constant

    def read_targets(self, band: Band, columns: range, weights: Weights) -> Floats:
        """The dense targets of the band's words for the contexts in `columns`."""
        pmi_scales = weights[WORDS].pmi_scales[band.start : band.stop], weights[CONTEXTS].pmi_scales
        ratios = compute_pmi_ratios(*band.read().widen(np.int64), *pmi_scales, True)
        return np.log(densify_rows(*ratios, columns.stop)[:, columns.start :].clip(1))
