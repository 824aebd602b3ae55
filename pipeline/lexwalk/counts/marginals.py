"""The marginals stage: row and column sums of the counts, as exact integers if unweighted."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lexwalk.corpus.segments import get_keep_probabilities
from lexwalk.counts.emptiness import describe_empty_counts
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.errors import InputError
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.graph.cost import NS, Cost, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage
from lexwalk.kernels.sparse import Array, Doubles, Longs, compute_pmi_ratios, sum_by_position
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import Band

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

MAX_PART_COUNT = 1024  # The client reads the sums of each part.
_BYTES_PER_CELL = 24


class Marginals(NamedTuple):
    directory: Directory

    def read_word_weights(self) -> Doubles:
        """The sums are of M_wc times the weights of w and of c."""
        return self.directory.read("weights")

    def read_row_sums(self) -> Array:
        return self.directory.read("sums").sum(axis=1)

    def read_column_sums(self) -> Array:
        """Column (c, +i) has the sum of row c's cells at offset −i."""
        return self.directory.read("sums")[:, ::-1].ravel()

    def compute_pmi_scales(self, smoothing: float = 1, shift: float = 1) -> tuple[Doubles, Doubles]:
        """The row and column multipliers that convert M_wc to M_wc / (M_w* · P(c) · shift), where
        P(c) is proportional to M_*c ^ smoothing."""
        smoothed_sums = self.read_column_sums().astype(np.float64) ** smoothing
        row_scales = invert_nonzero(self.read_row_sums()) / shift
        return row_scales, invert_nonzero(smoothed_sums) * smoothed_sums.sum()


class MarginalsStage(Stage[Marginals]):
    kind = "marginals"
    scratch_prefixes = ("bands",)
    is_quiet = True

    counts: MatrixStage

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        counts = self.counts.load_output()
        if not counts.cells and not self.counts.may_be_empty:
            raise InputError(describe_empty_counts(self.counts, counts))
        step = math.ceil(len(counts.bands) / MAX_PART_COUNT)
        groups = [counts.bands[start : start + step] for start in range(0, len(counts.bands), step)]
        write, scratch = self._prepare_writer(directory, counts), directory / "bands"
        parts = [Part(partial(write, group), sum(band.cells for band in group)) for group in groups]
        job = Job("marginals", parts, _BYTES_PER_CELL * counts.max_band_cells)
        context.run_job(scratch, job, quiet=True)
        sums = directory.storage.map(lambda i: (scratch / i).read("sums"), range(len(parts)))
        directory.write(sums=np.concatenate(sums))
        return {}

    def _prepare_writer(self, directory: Directory, counts: CountMatrix) -> Callable[..., None]:
        return partial(_write_sums, counts.settings.position_count)

    def open_output(self, directory: Directory, manifest: Manifest) -> Marginals:
        return Marginals(directory)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        counts, size = self.counts.estimate_matrix(sizes), 8 * sizes.context_count
        part_count = min(counts.band_count, MAX_PART_COUNT)
        task_bytes = _BYTES_PER_CELL * counts.bounding.max_band_cells
        job = JobEstimate("marginals", task_bytes, part_count, 2 * NS * counts.cells)
        return Cost([job], estimate_usage(size, 1), estimate_usage(size, part_count, part_count))


class WeightedMarginalsStage(MarginalsStage):
    """Weights each word by its probability of surviving subsampling, instead of sampling."""

    downweight: float

    def _prepare_writer(self, directory: Directory, counts: CountMatrix) -> Callable[..., None]:
        frequencies = counts.vocabulary.read_counts().clip(1)
        sampled = get_keep_probabilities(frequencies, counts.settings.subsample)
        weights = np.minimum(1, get_keep_probabilities(frequencies, self.downweight) / sampled)
        # Subsampling refills each window, so a row's sum falls only by its own word's weight.
        weights /= np.sqrt(np.average(weights, weights=frequencies * sampled))
        directory.write(weights=weights)
        return partial(_write_weighted_sums, Marginals(directory), counts.settings.position_count)


def invert_nonzero(values: Longs | Doubles) -> Doubles:
    """Reciprocals, with 0 for a word that has no contexts."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)


def _write_sums(position_count: int, bands: Sequence[Band], directory: Directory) -> None:
    sums = [sum_by_position(*band.read().widen(np.int64), position_count) for band in bands]
    directory.write(sums=np.concatenate(sums))


def _write_weighted_sums(
    marginals: Marginals, position_count: int, bands: Sequence[Band], directory: Directory
) -> None:
    weights, sums = marginals.read_word_weights(), []
    column_weights = np.repeat(weights, position_count)
    for band in bands:
        indptr, columns, values = compute_pmi_ratios(
            *band.read().widen(np.int64), weights[band.start : band.stop], column_weights, False
        )
        sums.append(sum_by_position(indptr, columns, values.astype(np.float64), position_count))
    directory.write(sums=np.concatenate(sums))
