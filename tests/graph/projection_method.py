"""A complete count-based method in one file: a random projection of powers of the counts."""

from functools import partial

import numpy as np

from lexwalk.corpus.vocabulary import Vocabulary
from lexwalk.counts.matrix import MatrixStage
from lexwalk.execution.jobs import Job, Part
from lexwalk.graph.cost import NS, Cost, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage
from lexwalk.methods.factors import Factors
from lexwalk.settings.fields import between, declare_field
from lexwalk.settings.models import PUBLISHING_SETTINGS, ModelSettings
from lexwalk.store.matrices import BlockedMatrix
from lexwalk.store.published import CHUNK_ROWS


class ProjectionSettings(ModelSettings):
    power: float = declare_field(0.5, "raise the counts to this power", between(0, 1))


class ProjectionStage(Stage[Factors]):
    kind = "projection"
    unused_settings = PUBLISHING_SETTINGS

    counts: MatrixStage
    settings: ProjectionSettings

    def build_output(self, context, directory):
        counts = self.counts.load_output()
        write_band = partial(write_rows, self.settings, counts.shape[1])
        parts = [Part(partial(write_band, band), band.cells) for band in counts.bands]
        context.run_job(directory, Job(self.kind, parts, self.get_task_bytes(counts)))
        vocabulary = counts.vocabulary.copy_to(directory / "vocabulary")
        return {"edges": [0, *(band.stop for band in counts.bands)], "words": vocabulary.size}

    def open_output(self, directory, manifest):
        vocabulary = Vocabulary(directory / "vocabulary", manifest["words"])
        matrix = BlockedMatrix(directory, tuple(manifest["edges"]))
        return Factors(vocabulary, self.settings.dim, matrix.read_rows, self.read_bytes)

    def estimate_cost(self, sizes):
        counts, dim = self.counts.estimate_matrix(sizes), self.settings.dim
        task_bytes = self.get_task_bytes(counts.bounding)
        job = JobEstimate(self.kind, task_bytes, counts.band_count, counts.cells * dim * NS)
        row_usage = estimate_usage(4 * sizes.word_count * dim, counts.band_count, counts.band_count)
        return Cost([job], row_usage + sizes.vocabulary_usage, read_bytes=self.read_bytes)

    @property
    def read_bytes(self):
        return 4 * (CHUNK_ROWS + 2 * self.scope.layout.band_rows) * self.settings.dim

    def get_task_bytes(self, counts):
        return 24 * counts.max_band_cells + 8 * counts.shape[1] * self.settings.dim


def create_projection(settings, column_count):
    return np.random.default_rng(settings.seed).standard_normal(
        (column_count, settings.dim), np.float32
    )


def write_rows(settings, column_count, band, directory):
    cells = band.read().widen(np.float32).to_scipy(column_count).power(settings.power)
    directory.write(rows=cells @ create_projection(settings, column_count))
