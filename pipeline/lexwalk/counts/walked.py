"""X′ as sparse bands: for a walk on a submatrix, and as the input of other methods."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lexwalk.corpus.vocabulary import Vocabulary
from lexwalk.counts.bands import write_band
from lexwalk.counts.marginals import MarginalsStage, invert_nonzero
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.counts.walk import Walk, WalkView, create_walk, get_tile_bytes
from lexwalk.errors import InputError
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.graph.cost import NS, Cost, JobEstimate, estimate_band_usage
from lexwalk.graph.stage import View
from lexwalk.kernels.sparse import Doubles, Longs, densify_rows
from lexwalk.settings.counting import CountSettings
from lexwalk.settings.models import WalkOptions
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import Band, SparseRows

if TYPE_CHECKING:
    from lexwalk.planning.sizes import MatrixEstimate, SizeEstimates

# Each strip of rows reads a full row of tiles, which is cheap only up to about this size.
_MAX_WORD_COUNT = 80_000
_MAX_CELLS = 40_000**2


def apply_walk(counts: MatrixStage, settings: WalkOptions, floor: float = 0) -> MatrixStage:
    if len(settings.step_weights) == 1:
        return counts
    submatrix = counts
    if 0 < settings.walk_words < counts.get_word_count():
        sampling = settings.walk_random, settings.seed if settings.walk_random else None
        submatrix = SubmatrixStage(counts, settings.walk_words, settings.walk_select, *sampling)
    bounds = CellBounds(MarginalsStage(counts), submatrix, float(floor))
    return WalkedStage(counts, bounds, create_walk(submatrix, settings.step_weights, bounds))


class DerivedMatrixStage(MatrixStage):
    """A matrix with the settings and the scale of `counts`."""

    counts: MatrixStage

    def get_count_settings(self) -> CountSettings:
        return self.counts.get_count_settings()

    def get_word_count(self) -> int:
        return self.counts.get_word_count()

    def open_output(self, directory: Directory, manifest: Manifest) -> CountMatrix:
        vocabulary = Vocabulary(self.counts.directory / "vocabulary", self.get_word_count())
        return replace(CountMatrix.open(directory, manifest), vocabulary=vocabulary)


class SubmatrixStage(DerivedMatrixStage):
    """The submatrix of the counts for the words that the walk of §3.3 selects."""

    kind = "sub_counts"
    scratch_prefixes = ("scores",)
    may_be_empty = True

    walk_words: int
    walk_select: str
    walk_random: bool
    seed: int | None

    def get_word_count(self) -> int:
        return self.walk_words

    def read_word_ids(self) -> Longs:
        return self.directory.read("chosen")

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        counts = self.counts.load_output()
        scores = self._compute_scores(context, directory / "scores", counts)
        if self.walk_random:
            # The top k of these keys are k weighted draws without replacement.
            scores /= np.random.default_rng(self.seed).exponential(size=len(scores))
        directory.write(chosen=np.sort(np.argsort(-scores, kind="stable")[: self.walk_words]))
        parts = [Part(partial(_write_selected_rows, directory, band)) for band in counts.bands]
        job = Job("sub_counts", parts, _get_selection_bytes(counts))
        bands = [
            band
            for band in context.run_job(directory, job, quiet=True)
            if band["stop"] > band["start"]
        ]
        return {"bands": bands, "scale": counts.scale, "token_weight": counts.token_weight}

    def _compute_scores(
        self, context: Context, scratch_directory: Directory, counts: CountMatrix
    ) -> Doubles:
        if (criterion := self.walk_select) in ("frequent", "rare"):
            totals = counts.vocabulary.read_counts()
            return totals.astype(np.float64) if criterion == "frequent" else invert_nonzero(totals)
        parts = [Part(partial(_write_row_scores, band, counts.shape[1])) for band in counts.bands]
        context.run_job(
            scratch_directory, Job("row scores", parts, _get_selection_bytes(counts)), quiet=True
        )
        return np.concatenate(
            [(scratch_directory / index).read(criterion) for index in range(len(parts))]
        )

    def estimate_selection(self, sizes: "SizeEstimates", start: int = 0) -> tuple[Doubles, float]:
        if self.walk_select != "frequent":  # All other criteria mostly select rare words.
            start = sizes.word_count - self.walk_words
        return super().estimate_selection(sizes, start)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        counts, (_, cell_count) = sizes.counts, self.estimate_selection(sizes)
        task_bytes, seconds = _get_selection_bytes(counts.bounding), 7 * NS * counts.cells
        output = estimate_band_usage(12 * cell_count, 2 * self.walk_words, counts.band_count)
        return Cost([JobEstimate("sub_counts", task_bytes, counts.band_count, seconds)], output)


class CellBounds(View[Doubles]):
    """An upper bound on each row's new cells. Loading it rejects a walk that is too large."""

    marginals: MarginalsStage
    submatrix: MatrixStage
    floor: float

    def load_output(self) -> Doubles:
        degrees = self.marginals.load_output().read_row_sums() / self.submatrix.load_output().scale
        bounds, word_ids = np.zeros(len(degrees)), self.submatrix.read_word_ids()
        bounds[word_ids] = len(word_ids)
        if self.floor:
            # A row sums to its degree, so few of its cells can exceed the floor.
            bounds = np.minimum(bounds, degrees / self.floor)
        if error_message := _get_size_error(len(word_ids), bounds.sum()):
            raise InputError(error_message)
        return bounds


class WalkedStage(DerivedMatrixStage):
    """X with the submatrix replaced by its walk, without the unobserved cells up to the floor.
    Values are float32, and the marginals remain those of X."""

    kind = "walked"
    block_sizes = ("band_cells",)

    bounds: CellBounds
    walk: WalkView

    @property
    def _strip_cells(self) -> int:
        """The new cells that a part may add to a band."""
        return 2 * self.scope.layout.band_cells

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        counts, submatrix = self.counts.load_output(), self.bounds.submatrix
        if is_changed := submatrix.load_output().cells > 0:
            walk, bounds = self.walk.load_output(), self.bounds.load_output()
            word_ids, floor = submatrix.read_word_ids(), self.bounds.floor
            writer = _StripWriter(walk, word_ids, counts.shape[0], floor * counts.scale)
            parts = [
                Part(partial(writer.write_strip, band, rows), len(rows))
                for band in counts.bands
                for rows in _split_band(band, bounds, self._strip_cells)
            ]
        else:
            parts = [
                Part(partial(_copy_band, band), band.stop - band.start) for band in counts.bands
            ]
        job = Job("walked", parts, self._get_task_bytes(counts), "rows")
        units = {"scale": counts.scale, "token_weight": counts.token_weight}
        return {"bands": context.run_job(directory, job), "changed": is_changed} | units

    def describe_output(self, manifest: Manifest) -> str | None:
        message = "No two of the --walk-words words co-occur, so the counts are unchanged."
        return None if manifest["changed"] else message

    def estimate_matrix(self, sizes: "SizeEstimates") -> "MatrixEstimate":
        cells, base_density, floor = sizes.cells, sizes.counts.density, self.bounds.floor
        widths, _ = self.bounds.submatrix.estimate_selection(sizes)
        fill_in = -np.expm1(-(base_density * widths) @ base_density)
        if floor:
            # Walks distribute a word's pairs nearly as if words were independent.
            ratios = cells.get_expected_counts() * (1 - self.walk.step_weights[0])
            ratios *= cells.weighted_pair_count / max(1, cells.pair_count) / floor
            fill_in *= ratios**2 / (1 + ratios**2)
        fractions = widths / cells.frequencies.widths
        density = base_density + (1 - base_density) * fill_in * np.outer(fractions, fractions)
        return sizes.estimate_bands(self, density, self._get_max_cells(sizes.counts.bounding))

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        counts, cells, (word_count, side) = sizes.counts, sizes.cells, self.walk.tiles.tiling
        widths, selected_cell_count = self.bounds.submatrix.estimate_selection(sizes)
        max_cell_count, side = float(word_count**2), min(word_count, side)
        if floor := self.bounds.floor:
            degrees = cells.frequencies.get_probabilities() * cells.weighted_pair_count
            max_cell_count = float(widths @ np.minimum(word_count, degrees / floor))
        strip_count = counts.band_count + int(max_cell_count / self._strip_cells)
        tile_row_count = (
            strip_count * selected_cell_count / max(1, counts.cells) + word_count / side
        )
        cell_count = self.estimate_matrix(sizes).cells
        seconds = (5 * tile_row_count * side * word_count + 25 * cell_count) * NS
        job = JobEstimate("walked", self._get_task_bytes(counts.bounding), strip_count, seconds)
        output = estimate_band_usage(8 * cell_count, sizes.word_count, strip_count)
        return Cost([job], output, error_message=_get_size_error(word_count, max_cell_count))

    def _get_max_cells(self, counts: CountMatrix) -> int:
        """The maximum cell count of one strip."""
        return self._strip_cells + self.walk.tiles.tiling.size + counts.max_band_cells

    def _get_task_bytes(self, counts: CountMatrix) -> int:
        return 48 * self._get_max_cells(counts) + get_tile_bytes(self.walk.tiles.tiling)


def _get_selection_bytes(counts: CountMatrix) -> int:
    return 48 * counts.max_band_cells + 16 * counts.vocabulary.size


def _write_row_scores(band: Band, width: int, directory: Directory) -> None:
    rows = band.read().widen(np.float64)
    lengths = np.diff(rows.indptr)
    row_ids = np.repeat(np.arange(len(lengths)), lengths)
    fractions = rows.values / np.bincount(row_ids, rows.values)[row_ids]
    divergence = np.bincount(row_ids, fractions * np.log(fractions * width), len(lengths))
    directory.write(sparse=invert_nonzero(lengths), divergent=divergence)


def _write_selected_rows(stage_directory: Directory, band: Band, directory: Directory) -> Manifest:
    word_ids, rows = stage_directory.read("chosen"), band.read()
    start, stop = np.searchsorted(word_ids, [band.start, band.stop]).tolist()
    width = max(int(rows.columns.max(initial=0)), word_ids[-1]) + 1
    matrix = rows.widen(np.int64).to_scipy(width)[word_ids[start:stop] - band.start][:, word_ids]
    return write_band(directory, start, SparseRows.from_scipy(matrix))


def _get_size_error(word_count: int, max_cell_count: float) -> str | None:
    if word_count <= _MAX_WORD_COUNT and max_cell_count <= _MAX_CELLS:
        return None
    hint = f"Pass --walk-words {math.isqrt(_MAX_CELLS)} or fewer."
    return f"A walk among {word_count:,} words is too large to store as a sparse matrix. {hint}"


def _split_band(band: Band, row_cell_counts: Doubles, strip_cells: int) -> Iterator[range]:
    strip_indices = np.cumsum(row_cell_counts[band.start : band.stop]) // strip_cells
    edges = band.start + 1 + np.flatnonzero(np.diff(strip_indices))
    return (range(*pair) for pair in pairwise([band.start, *edges.tolist(), band.stop]))


def _copy_band(band: Band, directory: Directory) -> Manifest:
    return write_band(directory, band.start, band.read())


class _StripWriter(NamedTuple):
    walk: Walk
    word_ids: Longs
    width: int
    floor: float

    def write_strip(self, band: Band, rows: range, directory: Directory) -> Manifest:
        import scipy.sparse

        is_selected = np.zeros(self.width, np.bool_)
        is_selected[self.word_ids] = True
        strip = band.read().slice(rows.start - band.start, rows.stop - band.start)
        cells = strip.widen(np.float32).to_scipy(self.width).tocoo()
        keep_mask = ~(is_selected[cells.row + rows.start] & is_selected[cells.col])
        fragments = [(cells.data[keep_mask], cells.row[keep_mask], cells.col[keep_mask])]
        fragments += self._read_walked_cells(rows)
        values, words, contexts = map(np.concatenate, zip(*fragments, strict=True))
        del fragments
        matrix = scipy.sparse.csr_matrix((values, (words, contexts)), cells.shape)
        return write_band(directory, rows.start, SparseRows.from_scipy(matrix))

    def _read_walked_cells(self, rows: range) -> Iterator[tuple[Any, Any, Any]]:
        walk, side, ids = self.walk, self.walk.tiling.side, self.word_ids.astype(np.int32)
        start, stop = np.searchsorted(ids, [rows.start, rows.stop]).tolist()
        for row in range(start // side, -(-stop // side) if stop > start else 0):
            offset = max(start, row * side)
            span = slice(offset - row * side, stop - row * side)
            for column in range(walk.tiling.row_count):
                strip = walk.read_tile(row, column)[span]
                tile = walk.counts.read_tile(row, column)
                mask = densify_rows(*tile, strip.shape[1])[span] > 0
                i, j = np.nonzero(strip > np.where(mask, np.float32(0), np.float32(self.floor)))
                yield strip[i, j], ids[offset + i] - rows.start, ids[column * side + j]
