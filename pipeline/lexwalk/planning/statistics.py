"""A job's sizes and its graph: from the run's finished stages, or else from a sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lexwalk.corpus.reuse import find_token_count
from lexwalk.corpus.tokens import Chunk, Tokens, TokensStage
from lexwalk.corpus.vocabulary import VocabularyStage
from lexwalk.counts.stage import CountsStage
from lexwalk.errors import InputError
from lexwalk.graph.stage import Stage
from lexwalk.methods.publish import VectorsStage, create_vectors_stage
from lexwalk.methods.resolution import PipelineSettings, resolve_settings
from lexwalk.planning import cells
from lexwalk.planning.cells import CellEstimates, DensityModel, Frequencies
from lexwalk.planning.sample import ReadEstimate, Sample, sample_text, sample_tokens
from lexwalk.store.directory import Manifest

Overrides = Mapping[str, Any]
_MARGIN_COUNT = 5


@dataclass(frozen=True)
class CorpusStatistics:
    tokens_stage: TokensStage
    settings: PipelineSettings
    tokens: Tokens  # With chunks of the expected sizes, if the run has none.
    frequent_words: Frequencies  # The words that reach --min-count.
    model: DensityModel
    exact: set[str]  # A subset of "tokens", "vocabulary" and "cells".
    # Scale factors that span the error range of the values that are not in `exact`.
    margins: tuple[float, ...] = (1.0,)
    read_estimate: ReadEstimate | None = None
    bytes_per_word: float = 9.0
    cell_count: int | None = None
    # Shared with every scaled copy, since a read is a request on an object store.
    manifests: dict[str, Manifest | None] = field(default_factory=dict)

    @cached_property
    def frequencies(self) -> Frequencies:
        size = self.frequent_words.size
        return self.frequent_words.resize(min(size, self.settings.vocabulary.max_vocab or size))

    @cached_property
    def cells(self) -> CellEstimates:
        settings = self.settings.counts
        return CellEstimates(self.frequencies.subsample(settings.subsample), self.model, settings)

    @cached_property
    def counts_stage(self) -> CountsStage:
        tokens, settings = self.tokens_stage, self.settings
        vocabulary = VocabularyStage(tokens, settings.vocabulary)
        return CountsStage(tokens, vocabulary, self.frequencies.size, settings.counts)

    @cached_property
    def vectors_stage(self) -> VectorsStage:
        return create_vectors_stage(self.counts_stage, self.settings, validate=False)

    def read_manifest(self, stage: Stage[Any]) -> Manifest | None:
        if stage.name not in self.manifests:
            self.manifests[stage.name] = stage.directory.read_manifest()
        return self.manifests[stage.name]

    def fit_cell_count(self, cell_count: int | None = None) -> "CorpusStatistics":
        """Uses the stored number of cells, or else `cell_count`, which is exact."""
        if manifest := self.read_manifest(self.counts_stage):
            cell_count = sum(band["cells"] for band in manifest["bands"])
        if cell_count is None:
            return self
        model = self.cells.fit_burstiness(cell_count)
        return replace(self, model=model, exact=self.exact | {"cells"}, cell_count=cell_count)

    def scale(self, margin: float) -> "CorpusStatistics":
        """Multiplies every value that is not exact by `margin`."""
        tokens, frequencies, model = self.tokens, self.frequent_words, self.model
        if "tokens" not in self.exact:
            chunk_count = math.ceil(margin * len(tokens.chunks))
            chunks = (tokens.chunks + tokens.chunks[-1:] * chunk_count)[:chunk_count]
            tokens = Tokens(tokens.directory, chunks, int(margin * tokens.total))
        if "vocabulary" not in self.exact:
            frequencies = frequencies.resize(math.ceil(margin * frequencies.size))
        if "cells" not in self.exact:
            model = replace(model, pair_fractions=model.pair_fractions * margin)
        return replace(self, tokens=tokens, frequent_words=frequencies, model=model)


def estimate_statistics(stage: TokensStage, method: str, overrides: Overrides) -> CorpusStatistics:
    """Samples the stored tokens, or else the corpus. Nothing is written."""
    if stage.is_finished():
        tokens = stage.load_output()
        settings = resolve_settings(method, overrides, tokens.total)
        return _fit_statistics(stage, settings, tokens, sample_tokens(tokens))
    if not stage.source:
        raise InputError(f"{stage.scope.run.location} has incomplete tokens. Name the corpus.")
    sample, estimate = sample_text(stage.source, stage.settings, stage.scope.layout)
    return extrapolate_sample(stage, method, overrides, sample, estimate)


def extrapolate_sample(
    stage: TokensStage, method: str, overrides: Overrides, sample: Sample, estimate: ReadEstimate
) -> CorpusStatistics:
    stored_count = find_token_count(stage)
    token_count = stored_count or estimate.token_count
    tokens = _estimate_tokens(stage, sample, estimate._replace(token_count=token_count))
    settings = resolve_settings(method, overrides, tokens.total)
    statistics = _fit_statistics(stage, settings, tokens, sample)
    inexact_keys = set() if stored_count or sample.is_full_corpus else {"tokens"}
    return replace(statistics, read_estimate=estimate, exact=statistics.exact - inexact_keys)


def bound_statistics(counts: CountsStage, settings: PipelineSettings) -> CorpusStatistics:
    """Takes no sample, so its cells and pairs are upper bounds until the counts exist."""
    frequencies = Frequencies.from_counts(counts.vocabulary.load_output().read_counts())
    tokens, model = counts.tokens.load_output(), DensityModel(np.ones(settings.counts.window))
    exact_keys, margins = {"tokens", "vocabulary"}, (0.25, 0.5, 1.0)
    arguments = counts.tokens, settings, tokens, frequencies, model, exact_keys, margins
    return CorpusStatistics(*arguments).fit_cell_count()


def _fit_statistics(
    stage: TokensStage, settings: PipelineSettings, tokens: Tokens, sample: Sample
) -> CorpusStatistics:
    vocabulary = VocabularyStage(stage, settings.vocabulary)
    if is_stored := vocabulary.is_finished():
        frequencies = Frequencies.from_counts(vocabulary.load_output().read_counts())
    elif word_list := settings.vocabulary.word_list:
        # As if they were the most frequent words, which overestimates the cell count.
        frequencies = cells.extrapolate_frequencies(sample, tokens.total, 1)
        frequencies = frequencies.resize(len(set(word_list.words)))
    else:
        frequencies = cells.extrapolate_frequencies(
            sample, tokens.total, settings.vocabulary.min_count
        )
    word_count = min(frequencies.size, settings.vocabulary.max_vocab or frequencies.size)
    model, cell_count = cells.fit_density_model(sample, word_count, settings.counts)
    exact_keys = {"tokens", "vocabulary"} if is_stored or sample.is_full_corpus else {"tokens"}
    # The error margins increase with the ratio of corpus size to sample size.
    uncertainty = 1.1 * (tokens.total / sample.counts.sum()) ** 0.04
    margins = tuple(np.geomspace(1 / uncertainty, uncertainty, _MARGIN_COUNT).tolist())
    statistics = CorpusStatistics(stage, settings, tokens, frequencies, model, exact_keys, margins)
    return replace(statistics, bytes_per_word=sample.bytes_per_word).fit_cell_count(cell_count)


def _estimate_tokens(stage: TokensStage, sample: Sample, estimate: ReadEstimate) -> Tokens:
    chunk_bytes, exponent = stage.scope.layout.chunk_bytes, cells.fit_heaps_exponent(sample, 1)

    def estimate_chunk(length: float) -> Chunk:
        word_count = len(sample.counts) * (length / len(sample.ids)) ** exponent
        sizes = length, word_count, word_count * sample.bytes_per_word
        return Chunk(stage.directory, 0, *map(math.ceil, sizes))

    chunk_count = max(estimate.part_count, math.ceil(estimate.text_bytes / chunk_bytes))
    length = estimate.token_count * len(sample.ids) / sample.counts.sum()
    first_length = length * min(1, chunk_bytes / estimate.text_bytes)
    chunks = [estimate_chunk((length - first_length) / max(1, chunk_count - 1))] * (chunk_count - 1)
    return Tokens(stage.directory, [estimate_chunk(first_length), *chunks], estimate.token_count)
