"""`import_counts` and `export_counts`: counts from and to other tools."""

import os
from typing import TYPE_CHECKING, Any

from lexwalk.api import catalog
from lexwalk.api.access import find_file_readers
from lexwalk.corpus.files import find_corpus
from lexwalk.counts import exporting
from lexwalk.counts.external import GloveFile, WordSource, load_word_list, open_external_counts
from lexwalk.counts.importing import ImportStage
from lexwalk.counts.stage import StoredCounts
from lexwalk.counts.view import Counts
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.layout import Layout
from lexwalk.graph.builder import Builder
from lexwalk.graph.stage import Scope
from lexwalk.settings.counting import VocabularySettings
from lexwalk.settings.paths import expand_home
from lexwalk.store.permissions import OWNER
from lexwalk.store.run import Run, compute_fingerprint, validate_name
from lexwalk.store.storage import Location

if TYPE_CHECKING:
    from distributed import Client


def import_counts(
    cells: Any,
    words: WordSource,
    run: Location,
    *,
    name: str | None = None,
    max_vocab: int = 0,
    symmetrize: bool = False,
    client: "Client | None" = None,
    scheduler: str | None = None,
    cluster: Location | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    progress: bool = True,
) -> Counts:
    """Stores counts from another tool in `run`, for `train` to use.

    `cells` is GloVe's co-occurrence file, a SciPy .npz file or a square matrix. `words` is in the
    order of its rows: a vocabulary file, a list, or a dict of each word's frequency.
    """
    label = None if name is None else validate_name(name)
    max_vocab = VocabularySettings(max_vocab=max_vocab).max_vocab
    store, options = Run(run), ClusterOptions(client, scheduler, workers, memory, cluster)
    store.validate_output_directory()
    scope, word_list = Scope(store, Layout.from_config()), load_word_list(words)
    word_count = len(word_list.words)
    source, size = open_external_counts(cells, word_count), min(word_count, max_vocab or word_count)
    identity = compute_fingerprint([source.identity, word_list, symmetrize])
    stage = ImportStage(scope, identity, size, source, word_list, symmetrize)
    readers = OWNER  # A matrix in memory is private, as text from Python is.
    if isinstance(cells, str | os.PathLike):
        paths = [find_corpus(cells).files[0].path]
        if isinstance(words, str | os.PathLike):
            paths.append(str(expand_home(words).resolve()))
        readers = find_file_readers(store, paths)
    with open_context(store, options, progress, "import-counts", readers) as context:
        if isinstance(source, GloveFile):
            context.checks.append(source.listing.worker_check)
        Builder(context).build(stage, verify=True)
        if label:
            (store.counts / label).write_manifest({"counts": stage.name})
    return Counts(stage, options)


def export_counts(
    run: Location, folder: Location, format: str = "glove", name: str | None = None
) -> None:
    """Writes `vocab.txt` into a new directory, with `cooccurrence.bin` (glove) or `counts.npz`."""
    store = Run(run)
    stage = StoredCounts.open(store, catalog.find_counts(store, name))
    exporting.export_counts(stage.load_output(), folder, format, store)
