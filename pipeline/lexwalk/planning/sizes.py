"""The sizes of stages that are not built yet, from which each stage estimates its cost."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lexwalk.corpus.segments import plan_segments
from lexwalk.corpus.vocabulary import Vocabulary
from lexwalk.counts import windows
from lexwalk.counts.bands import get_merge_part_cells
from lexwalk.counts.matrix import CountMatrix
from lexwalk.graph.cost import Bound, estimate_usage
from lexwalk.graph.stage import Stage
from lexwalk.kernels.sparse import Doubles, Longs
from lexwalk.planning.capacity import ClusterCapacity
from lexwalk.planning.statistics import CorpusStatistics
from lexwalk.store.matrices import Band, list_bands


class MatrixEstimate(NamedTuple):
    expected: CountMatrix
    bounding: CountMatrix  # With only the bands that determine a task's memory.
    density: Doubles  # The fraction of non-zero cells, for each pair of frequency bins.
    cells: int
    band_count: int


class SizeEstimates:
    def __init__(self, statistics: CorpusStatistics, capacity: ClusterCapacity, bound: Bound):
        self.statistics, self.capacity, self.bound = statistics, capacity, bound
        self.tokens, self.cells = statistics.tokens, statistics.cells
        self.layout, settings = statistics.tokens_stage.scope.layout, statistics.settings.counts
        self.word_count, self.position_count = statistics.frequencies.size, settings.position_count
        self.context_count = self.word_count * self.position_count
        self.vocabulary_usage = estimate_usage(self.word_count * (8 + statistics.bytes_per_word), 2)
        vocabulary = Vocabulary(self.tokens.directory, self.word_count)
        self.reader = windows.create_segment_reader(vocabulary, settings)
        self.segments = plan_segments(self.tokens, self.layout.segment_tokens)
        self.longest_segment = max(self.segments, key=self.reader.get_max_length)
        max_length = self.reader.get_max_length(self.longest_segment)
        self.parts_per_segment = windows.get_parts_per_segment(max_length, self.layout)

    @cached_property
    def counts(self) -> MatrixEstimate:
        return self.estimate_bands(self.statistics.counts_stage, self.cells.get_density(), 0)

    def estimate_bands(self, stage: Stage[Any], density: Doubles, max_cells: int) -> MatrixEstimate:
        """A non-zero `max_cells` bounds a band, instead of the layout's size plus one row."""
        settings, directory = self.cells.settings, stage.directory
        if manifest := self.statistics.read_manifest(stage):
            bands = bounding_bands = list_bands(directory, manifest["bands"])
        else:
            row_cells = self.cells.sum_rows(density)
            part_count = self.count_parts(self.cells.sum_cells(density), len(self.segments))
            edges = self.estimate_band_edges(row_cells, part_count)
            band_cells = np.diff(self.cells.frequencies.sum_prefixes(edges, row_cells))
            spans = zip(pairwise(edges.tolist()), band_cells.tolist(), strict=True)
            bands = [Band(directory, *span, math.ceil(cell_count)) for span, cell_count in spans]
            bounding_bands = self._bound_bands(bands, part_count, max_cells)
        scale = int(windows.get_distance_weights(settings)[0])
        matrix = CountMatrix(self.reader.vocabulary, settings, scale, bands, token_weight=0)
        bounding_matrix = replace(matrix, bands=bounding_bands)
        return MatrixEstimate(matrix, bounding_matrix, density, matrix.cells, len(bands))

    def count_parts(self, cell_count: float, segment_count: float) -> int:
        """The part count of the job that writes the sum of `segment_count` segments."""
        if segment_count <= 1:
            return self.parts_per_segment
        term_count = min(math.ceil(segment_count), self.layout.merge_fan_in)
        # The terms have between 1 and `term_count` times as many cells as their sum.
        part_cells = get_merge_part_cells(term_count, self.layout)
        return max(1, math.ceil(cell_count * term_count**0.3 / part_cells))

    def estimate_band_edges(self, row_cells: Doubles, part_count: int) -> Longs:
        """A band ends at its limit of cells or of rows, and where a part ends."""
        frequencies, layout = self.cells.frequencies, self.layout
        row_cost = (
            self.cells.pair_count * frequencies.get_probabilities() + windows.CELL_COST * row_cells
        )
        costs = frequencies.sum_prefixes(frequencies.edges, row_cost)
        part_edges = np.interp(np.linspace(0, costs[-1], part_count + 1), costs, frequencies.edges)
        row_fill = np.maximum(row_cells / layout.band_cells, 1 / layout.band_rows)
        cumulative_fill = frequencies.sum_prefixes(frequencies.edges, row_fill)
        offsets = [
            np.arange(*part)
            for part in pairwise(np.interp(part_edges, frequencies.edges, cumulative_fill))
        ]
        edges = np.interp(np.concatenate(offsets), cumulative_fill, frequencies.edges).round()
        return np.union1d(edges, [0, frequencies.size]).astype(np.int64)

    def _bound_bands(self, bands: list[Band], part_count: int, max_cells: int) -> list[Band]:
        if self.bound is Bound.EXPECTED:
            return bands
        directory, factor, layout = bands[0].directory, self.bound.value, self.layout
        cell_sum = sum(band.cells for band in bands) * factor
        # The estimated part edges have a larger error than the total size.
        band_cells = math.ceil(max(band.cells for band in bands) * factor**2)
        if self.bound is Bound.UPPER:
            band_cells = min(band_cells, layout.band_cells + self.context_count)
            band_cells = min(max_cells, math.ceil(cell_sum)) if max_cells else band_cells
            return [Band(directory, 0, min(self.word_count, layout.band_rows), band_cells)]
        band_cells = layout.band_cells if cell_sum > part_count * layout.band_cells else band_cells
        max_band = max(bands, key=lambda band: band.stop - band.start)
        stop = 1 + math.ceil((max_band.stop - max_band.start) * factor)
        cell_count = int(max_band.cells * factor)
        return [Band(directory, 0, 1, band_cells), Band(directory, 1, stop, cell_count)]
