"""A stored matrix of counts, and the base class of the stages that yield one."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from lexwalk.corpus.tokens import TokensStage
from lexwalk.corpus.vocabulary import Vocabulary
from lexwalk.counts.windows import get_distance_weights
from lexwalk.errors import InputError
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.graph.stage import Stage
from lexwalk.kernels.sparse import Doubles, Longs
from lexwalk.settings.counting import CountSettings
from lexwalk.settings.fields import get_fields
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import Band, list_bands, stack_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from lexwalk.planning.sizes import MatrixEstimate, SizeEstimates

_MAX_CELLS_VERIFIED_LOCALLY = 2**28  # Reading them takes about as long as starting workers.


@dataclass(frozen=True)
class CountMatrix:
    """Words by contexts. A cell is `scale` times the weighted count."""

    vocabulary: Vocabulary
    settings: CountSettings
    scale: int
    bands: list[Band]
    token_weight: int  # The amount that a token with a full window adds to its row's sum.

    @classmethod
    def open(cls, directory: Directory, manifest: Manifest) -> "CountMatrix":
        inputs, bands = manifest["inputs"], list_bands(directory, manifest["bands"])
        settings = CountSettings(
            **{name: inputs[name] for name in get_fields(CountSettings) if name in inputs}
        )
        vocabulary = Vocabulary(directory / "vocabulary", inputs["vocabulary_size"])
        token_weight = manifest.get("token_weight") or 2 * int(get_distance_weights(settings).sum())
        return cls(vocabulary, settings, manifest["scale"], bands, token_weight)

    @property
    def shape(self) -> tuple[int, int]:
        return self.vocabulary.size, self.vocabulary.size * self.settings.position_count

    @property
    def cells(self) -> int:
        return sum(band.cells for band in self.bands)

    @property
    def max_band_cells(self) -> int:
        return max(band.cells for band in self.bands)

    def to_scipy(self) -> "csr_matrix":
        rows = stack_rows([band.read() for band in self.bands], np.int64)
        values = rows.values if self.scale == 1 else rows.values / self.scale
        return rows._replace(values=values).to_scipy(self.shape[1])

    def verify_checksums(self, open_context: Callable[[], AbstractContextManager[Context]]) -> None:
        """Reads every array, which checks its checksum."""
        self.vocabulary.directory.read("words")
        self.vocabulary.read_counts()
        if self.cells <= _MAX_CELLS_VERIFIED_LOCALLY:
            for band in self.bands:
                band.read()
            return
        parts = [Part(partial(_verify_band, band), band.cells) for band in self.bands]
        with open_context() as context:
            context.run_job(None, Job("checksums", parts, 24 * self.max_band_cells, "cells"))


class MatrixStage(Stage[CountMatrix]):
    """Counts from text or from a file, or a matrix that is derived from them."""

    may_be_empty: ClassVar[bool] = False

    def find_stored_names(self) -> list[str]:
        manifests = self.scope.run.initial_stages.items()
        return [
            name
            for name, manifest in manifests
            if manifest["kind"] == self.kind and self.matches_inputs(manifest["inputs"])
        ]

    def get_count_settings(self) -> CountSettings:
        return self.load_output().settings

    def get_word_count(self) -> int:
        return self.load_output().vocabulary.size

    def get_tokens_stage(self) -> TokensStage:
        raise InputError("The method requires tokens, and these counts have none. Pass a corpus.")

    def estimate_matrix(self, sizes: "SizeEstimates") -> "MatrixEstimate":
        return sizes.counts

    def read_word_ids(self) -> Longs:
        """The ranks of its words in the full counts, in ascending order."""
        return np.arange(self.get_word_count())

    def estimate_selection(self, sizes: "SizeEstimates", start: int = 0) -> tuple[Doubles, float]:
        """The number of its words in each frequency bin, and of non-zero cells among them."""
        edges = sizes.cells.frequencies.edges.clip(start, start + self.get_word_count())
        widths = np.diff(edges).astype(np.float64)
        return widths, float(widths @ sizes.counts.density @ widths)

    def open_output(self, directory: Directory, manifest: Manifest) -> CountMatrix:
        return CountMatrix.open(directory, manifest)

    def verify_output(self, context: Context) -> None:
        self.load_output().verify_checksums(lambda: nullcontext(context))


def _verify_band(band: Band) -> None:
    band.read()
