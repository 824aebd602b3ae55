"""`load`, `evaluate` and `export`: operations on trained vectors, which need no cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from lexwalk.api.catalog import list_models
from lexwalk.api.fetching import fetch_standard_sets
from lexwalk.api.scoring import evaluate_seeds, vectorize_documents
from lexwalk.errors import InputError
from lexwalk.evaluation.datasets import load_datasets
from lexwalk.evaluation.score_table import Scores
from lexwalk.evaluation.scores import evaluate_vectors
from lexwalk.settings.counting import TextSettings
from lexwalk.settings.paths import expand_home
from lexwalk.store.objects import ObjectStore
from lexwalk.store.published import StoredVectors
from lexwalk.store.run import Run
from lexwalk.store.storage import Location, find_storage, resolve_location
from lexwalk.vectors.exporting import export_vectors
from lexwalk.vectors.files import list_source_files, read_vector_file
from lexwalk.vectors.rows import StoredRows
from lexwalk.vectors.subwords import NgramVectors
from lexwalk.vectors.unsupported import SPACY_DESCRIPTION, is_spacy_directory
from lexwalk.vectors.word_vectors import WordVectors


def load(vectors: Location, name: str | None = None) -> WordVectors:
    """Open a run's model lazily, or read a vector file. `name` selects a model or zip member."""
    if _is_run(vectors) and len(models := list_models(Run(vectors), name)) > 1:
        raise InputError(f"{vectors} has the models {', '.join(models)}. Select one with --name.")
    return next(_load_models(vectors, name))


def evaluate(
    vectors: WordVectors | Location,
    data: Location | Iterable[Location] | None = None,
    name: str | None = None,
) -> Scores:
    """Score vectors, or every model of a run, on the test sets at the paths in `data`.

    The default is the standard sets, which are downloaded on first use. Models that differ only in
    their seed also get a stability score.
    """
    models = iter([vectors]) if isinstance(vectors, WordVectors) else _load_models(vectors, name)
    if data is None:  # Open the first model now, so that an invalid path fails before a download.
        models = chain(iter([next(models)]), models)
    datasets = load_datasets(fetch_standard_sets() if data is None else data)
    scores = Scores(s for m in models for s in evaluate_vectors(m, datasets, vectorize_documents))
    if name is None and not isinstance(vectors, WordVectors) and _is_run(vectors):
        scores += evaluate_seeds(Run(vectors), partial(load, vectors))
    return scores


def export(
    vectors: WordVectors | Location,
    file: Location,
    format: str,
    name: str | None = None,
    *,
    overwrite: bool = False,
) -> list[Path]:
    """Write vectors to `file` in another tool's format, and return the paths written.

    An existing file with other content is replaced only if `overwrite` is true.
    """
    if isinstance(vectors, WordVectors):
        return export_vectors(vectors, file, format, overwrite)
    model = load(vectors, name)
    source_files = [] if _is_run(vectors) else list_source_files(_get_local_path(vectors))
    return export_vectors(model, file, format, overwrite, source_files)


def _is_run(location: Location) -> bool:
    storage, path = resolve_location(location)
    if isinstance(storage, ObjectStore):
        return True
    if is_spacy_directory(Path(path)):
        raise InputError(f"{location}: {SPACY_DESCRIPTION}.")
    return Path(path).is_dir()


def _get_local_path(location: Location) -> Path:
    return expand_home(find_storage(location)[1])


def _load_models(location: Location, name: str | None) -> Iterator[WordVectors]:
    if not _is_run(location):
        yield read_vector_file(_get_local_path(location), name)
        return
    run = Run(location)
    for model, record in list_models(run, name).items():
        stored_vectors = StoredVectors(run.stages / record["vectors"])
        rule = TextSettings.from_inputs(record["settings"]).word_rule
        rule = replace(rule, version=record["settings"].get("tokens_version", 1))
        ngrams = stored_vectors.open_ngrams()
        subwords = ngrams and NgramVectors(ngrams.hashes, StoredRows(ngrams.matrix), ngrams.scale)
        yield WordVectors(stored_vectors.words, StoredRows(stored_vectors), rule, model, subwords)
