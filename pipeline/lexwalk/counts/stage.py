"""The counts stage: counts each segment of the corpus, then sums the segments in levels."""

import math
from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lexwalk.corpus.reuse import get_tokens_name
from lexwalk.corpus.segments import plan_segments
from lexwalk.corpus.tokens import TokensStage
from lexwalk.corpus.vocabulary import VocabularyStage
from lexwalk.counts import bands
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.counts.windows import WindowCounter, get_distance_weights
from lexwalk.errors import InputError
from lexwalk.execution.context import Context
from lexwalk.execution.layout import Layout
from lexwalk.graph.cost import NS, Cost, DiskUsage, JobEstimate, estimate_band_usage, estimate_usage
from lexwalk.graph.stage import RootStage, Scope
from lexwalk.settings.counting import CountSettings
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.run import Run

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates


class CountsStage(MatrixStage):
    kind = "counts"
    block_sizes = ("segment_tokens", "merge_fan_in", "band_cells", "band_rows")

    tokens: TokensStage
    vocabulary: VocabularyStage = field(compare=False)
    # With the tokens it determines the vocabulary, whichever of --min-count and --max-vocab set
    # it. Keying on it lets models with different limits share their counts.
    vocabulary_size: int
    settings: CountSettings

    def __post_init__(self) -> None:
        if self.vocabulary_size * self.settings.position_count >= 2**31:
            shape = f"{self.vocabulary_size:,} words in {self.settings.position_count} positions"
            raise InputError(f"{shape} exceed 2^31 contexts. Lower --max-vocab or --window.")

    @cached_property
    def parameters(self) -> Manifest:
        word_list, settings = self.vocabulary.settings.word_list, self.settings
        seed = settings.seed if settings.subsample else None
        checksum = word_list and word_list.checksum
        return super().parameters | {"seed": seed, "vocabulary_code": checksum}

    def find_stored_names(self) -> list[str]:
        names, manifests = super().find_stored_names(), self.scope.run.initial_stages
        return [name for name in names if get_tokens_name(manifests[name]) == self.tokens.name]

    def get_count_settings(self) -> CountSettings:
        return self.settings

    def get_word_count(self) -> int:
        return self.vocabulary_size

    def get_tokens_stage(self) -> TokensStage:
        return self.tokens

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        vocabulary, settings = self.vocabulary.load_output(), self.settings
        width = vocabulary.size * settings.position_count
        segments = plan_segments(self.tokens.load_output(), context.layout.segment_tokens)
        job = WindowCounter(settings, context.layout).create_job(vocabulary, segments)
        records = bands.sum_count_matrices(context, directory, job, len(segments), width)
        vocabulary.copy_to(directory / "vocabulary")
        scale, limits = int(get_distance_weights(settings)[0]), self.vocabulary.settings
        return {"bands": records, "scale": scale, "selection": limits.get_parameters()}

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        layout, cells, token_count = sizes.layout, sizes.cells, sizes.tokens.total
        matrix_count, segment = len(sizes.segments), sizes.longest_segment
        usage, cell_count = _estimate_level(sizes, matrix_count)
        seconds = (12 * token_count + 1.3 * cells.pair_count + 12 * cell_count) * NS
        task_bytes = WindowCounter(self.settings, layout).get_task_bytes(sizes.reader, segment)
        # A task reserves memory for all of a segment's tokens, including the dropped ones.
        dropped_fraction = max(0, 1 - cells.frequencies.total / token_count)
        unused_bytes = 4 * sizes.reader.get_max_length(segment) * dropped_fraction
        part_count = matrix_count * sizes.parts_per_segment
        job = JobEstimate("counts", task_bytes, part_count, seconds, optional_bytes=-unused_bytes)
        jobs, peak_usage = [job], usage
        traffic = self.tokens.estimate_cost(sizes).output + usage
        while matrix_count > 1:
            terms = [sizes.counts.bounding.bands] * min(matrix_count, layout.merge_fan_in)
            task_bytes = bands.get_merge_bytes(terms, sizes.context_count, layout)
            part_count = math.ceil(cell_count / bands.get_merge_part_cells(len(terms), layout))
            jobs.append(JobEstimate("merge", task_bytes, part_count, 14 * NS * cell_count))
            matrix_count = math.ceil(matrix_count / layout.merge_fan_in)
            input_usage, (usage, cell_count) = usage, _estimate_level(sizes, matrix_count)
            peak_usage, traffic = peak_usage | (input_usage + usage), traffic + input_usage + usage
        return Cost(jobs, usage + sizes.vocabulary_usage, peak_usage - usage, traffic)


class StoredCounts(RootStage[CountMatrix], MatrixStage):
    """Complete counts that the user selected by name. No stage in this graph can rebuild them."""

    kind = "counts"
    input_hint = "Import the counts again, or recount the corpus."

    # `name` and `inputs` override the properties that other stages compute.
    name: str = field()
    inputs: Manifest = field()

    @classmethod
    def open(cls, run: Run, name: str) -> "StoredCounts":
        inputs = ((run.stages / name).read_manifest() or {})["inputs"]
        return cls(Scope(run, Layout(**inputs["layout"])), name, inputs)

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        raise InputError(self.input_hint)


def _estimate_level(sizes: "SizeEstimates", matrix_count: int) -> tuple[DiskUsage, float]:
    """The disk usage and cell count of a level that consists of `matrix_count` matrices."""
    cells = sizes.cells.scale(1 / matrix_count)
    density, frequencies = cells.get_density(), cells.frequencies
    row_cells = cells.sum_rows(density)
    part_count = sizes.count_parts(cells.sum_cells(density), len(sizes.segments) / matrix_count)
    edges = sizes.estimate_band_edges(row_cells, part_count)
    band_cells = np.diff(frequencies.sum_prefixes(edges, row_cells))
    # A band's largest count (with the most frequent word, or in a collocation) sets its dtype.
    max_counts = np.maximum(2 * cells.get_expected_counts()[:, 0], frequencies.counts / 2)
    max_counts = frequencies.map_ranks(edges[:-1], max_counts) * sizes.counts.expected.scale
    value_bytes = 2 ** np.searchsorted([2.0**8, 2.0**16, 2.0**32], max_counts)
    cell_bytes = float(band_cells @ (value_bytes + bands.get_column_bytes(sizes.context_count)))
    usage = estimate_band_usage(cell_bytes, sizes.word_count, len(band_cells))
    usage += estimate_usage(0, 0, part_count)
    return usage * matrix_count, matrix_count * float(band_cells.sum())
