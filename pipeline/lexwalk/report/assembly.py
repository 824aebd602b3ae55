"""Assemble a report's sections, with one model in memory at a time."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from lexwalk.api.scoring import vectorize_documents
from lexwalk.errors import DamagedStoreError, LexwalkError
from lexwalk.evaluation.comparison import Result, compare_models
from lexwalk.evaluation.geometry import list_categories
from lexwalk.evaluation.items import Dataset, get_items, is_word_similarity_set
from lexwalk.evaluation.known_sets import MEAN_OF_NINE
from lexwalk.evaluation.lexicon import Lexicon
from lexwalk.evaluation.scores import compute_outcomes, score_all_pairs
from lexwalk.report.content import Section, Table, Value
from lexwalk.report.rows import Models, Row, describe_row, format_setting, group_rows
from lexwalk.report.sections.geometry import Loader, WordSample, build_geometry_sections
from lexwalk.report.sections.history import build_cost_section, build_curve_sections
from lexwalk.report.sections.scores import (
    build_all_pairs_sections,
    build_score_sections,
    build_sweep_sections,
)
from lexwalk.report.workflow_state import ReportOptions
from lexwalk.settings.differences import fill_defaults
from lexwalk.store.run import Run, compute_fingerprint
from lexwalk.vectors.rows import Floats

_SCORING_VERSION = 2  # Increment when the same vectors and questions would give different outcomes.
_MAX_PRIMARY_RESULTS = 6
_MAX_SAMPLE_WORDS = 10_000


def build_sections(
    run: Run, models: Models, options: ReportOptions, datasets: Sequence[Dataset], loader: Loader
) -> list[Section]:
    """Extends `models` in place. Calls `loader` at most 2 * len(models) + 2 times."""
    clustered_model = options.mapped if options.mapped in models else next(iter(models))
    lexicon = loader(clustered_model)
    frequent_rows = np.unique(lexicon.canonical_rows)[: 2 * _MAX_SAMPLE_WORDS].tolist()
    words = [lexicon.vectors.words[row] for row in frequent_rows]
    del lexicon
    categories, cache, outcomes = list_categories(datasets), _OutcomeCache(run, datasets), []
    corpus_manifests = run.corpora.read_child_manifests().values()
    paths = {manifest["tokens"]["corpus"]: manifest["sources"] for manifest in corpus_manifests}
    for name, record in models.items():
        lexicon, corpus = loader(name), record["settings"]["corpus"]
        outcomes.append(cache.get_outcomes(record["vectors"], lexicon) if datasets else [])
        record["all_pair_scores"] = {
            dataset.name: score_all_pairs(lexicon, dataset, values)[0].item()
            for dataset, values in zip(datasets, outcomes[-1], strict=True)
            if is_word_similarity_set(dataset)
        }
        words, categories = lexicon.filter_words(words), list(map(lexicon.filter_words, categories))
        manifest = (run.stages / record["vectors"]).read_manifest() or {}
        record.update(word_count=len(lexicon.vectors), history=manifest.get("history", []))
        # Imported counts and modified files have no paths, and are labelled by their fingerprint.
        record["paths"] = paths.get(corpus, [corpus[:8]])
        del lexicon
    cache.evict_unused()
    sample = WordSample(words[:_MAX_SAMPLE_WORDS], categories, clustered_model, options.clusters)
    rows, results = group_rows(models, options.published), compare_models(datasets, outcomes)
    primary_results = _select_primary_results(results)
    return [
        *build_sweep_sections(rows, primary_results),
        *build_score_sections(rows, results, primary_results, options),
        *build_all_pairs_sections(rows, models),
        *build_curve_sections(models),
        *build_geometry_sections(rows, primary_results, sample, loader),
        build_cost_section(models),
        _build_model_section(rows, models),
    ]


class _OutcomeCache:
    """Entries are keyed by a hash of the vectors and the questions, so they cannot be stale."""

    def __init__(self, run: Run, datasets: Sequence[Dataset]) -> None:
        self._run, self._root, self._datasets = run, run.root / "scores", datasets
        self._datasets_key = compute_fingerprint([_SCORING_VERSION, list(map(get_items, datasets))])

    def get_outcomes(self, stage_name: str, lexicon: Lexicon) -> list[Floats]:
        digest = hashlib.sha256(np.ascontiguousarray(lexicon.vectors.array).data).hexdigest()
        # Subwords change the outcomes of sentence sets.
        key = compute_fingerprint([digest, self._datasets_key, lexicon.vectors.subwords is None])
        directory = self._root / stage_name / key
        names = [f"set-{index}" for index in range(len(self._datasets))]
        if directory.read_manifest() is not None:
            with suppress(DamagedStoreError):
                return [directory.read(name) for name in names]
        outcomes = [
            compute_outcomes(lexicon, dataset, vectorize_documents) for dataset in self._datasets
        ]
        with suppress(OSError, LexwalkError):  # A report must also work on a read-only run.
            directory.write(**dict(zip(names, outcomes, strict=True)))
            for group in (directory, self._root / stage_name, self._root):
                group.write_manifest({})
        return outcomes

    def evict_unused(self) -> None:
        stages = {record["vectors"] for record in self._run.models.read_child_manifests().values()}
        with suppress(OSError, LexwalkError):
            for name in set(self._root.list_children()) - stages:
                if re.fullmatch(r"vectors-[0-9a-f]{16}", name):  # Other names are user files.
                    (self._root / name).remove()


def _select_primary_results(results: list[Result]) -> list[Result]:
    """The subset of `results` that the charts and the difference table display."""
    valid_results = [result for result in results if not np.isnan(result.draws[:, 0]).all()]
    similarities = [result for result in valid_results if result.metric == "spearman"]
    similarities = [
        result for result in similarities if result.dataset == MEAN_OF_NINE
    ] or similarities
    analogies = [result for result in valid_results if result.metric == "3cosadd"]
    analogies = analogies[: _MAX_PRIMARY_RESULTS - bool(similarities)]
    return (analogies + similarities or valid_results)[:_MAX_PRIMARY_RESULTS]


def _build_model_section(rows: list[Row], models: Models) -> Section:
    cells: list[list[Value]] = []
    for row in rows:
        record = models[row.first_model]
        seeds = " ".join(str(models[name]["settings"]["seed"]) for name in row.model_indices)
        corpus_cells = record["word_count"], record["tokens"], " ".join(record["paths"])
        cells.append([row.name, describe_row(row, rows), seeds, *corpus_cells])
    settings: list[list[Value]] = [
        [name, key, value if type(value) in (int, float) else format_setting(value)]
        for name, record in models.items()
        for key, value in fill_defaults(record["settings"]).items()
    ]
    columns = ["model", "method, and the settings that vary", "seeds", "words", "tokens", "corpus"]
    tables = [
        Table("models", "The rows of this report", columns, cells),
        Table("settings", "Every setting", ["model", "setting", "value"], settings, "collapsed"),
    ]
    return Section("Models", tables=tables)
