"""`count` and `train`, which build a request's graph unless its stored model is still valid."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from lexwalk.api import catalog
from lexwalk.api.access import find_request_readers
from lexwalk.api.counts_request import CountsRequest, compare_on_counts, find_described_counts
from lexwalk.api.request import Request, Sources, create_request, drop_none
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.counts.stage import StoredCounts
from lexwalk.counts.view import Counts
from lexwalk.errors import DamagedStoreError, InputError
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import Context, open_context, restrict_run
from lexwalk.execution.progress import ProgressReporter
from lexwalk.graph.builder import Builder
from lexwalk.methods.publish import VectorsStage, create_vectors_stage
from lexwalk.methods.registry import DEFAULT_COUNT_METHOD, DEFAULT_METHOD
from lexwalk.methods.resolution import reject_unused
from lexwalk.settings.counting import COUNTING_SETTINGS
from lexwalk.store.directory import Manifest
from lexwalk.store.disk import ReadOnlyError
from lexwalk.store.published import is_intact
from lexwalk.store.run import Run, validate_name
from lexwalk.store.storage import Location

if TYPE_CHECKING:
    from distributed import Client

    from lexwalk.vectors.word_vectors import WordVectors

AnyRequest = Request | CountsRequest
ContextFactory = Callable[[], AbstractContextManager[Context]]
_SUBSAMPLE_INPUTS = ("corpus", "window", "weighting", "positional", "subsample")


def count(
    corpus: Sources,
    run: Location,
    *,
    method: str | None = None,
    name: str | None = None,
    client: "Client | None" = None,
    scheduler: str | None = None,
    cluster: Location | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Counts:
    """Counts the co-occurrences of `corpus` into the directory `run`, or resumes doing so.

    `corpus` is paths, globs or URLs, or any iterable, Dask bag or series of strings or token lists.
    `settings` are those of `lexwalk count --help`, and `method` chooses their defaults.
    """
    overrides = drop_none(settings)
    reject_unused(overrides, COUNTING_SETTINGS, "count")
    label = method if name is None else validate_name(name)
    store, options = Run(run), ClusterOptions(client, scheduler, workers, memory, cluster)
    request = create_request(corpus, store, method or DEFAULT_COUNT_METHOD, overrides, client)
    readers = find_request_readers(store, request)
    with open_context(store, options, progress, "count", readers) as context:
        builder = _create_builder(context, request)
        counts, _ = request.build_vocabulary(builder)
        builder.build(counts, verify=True)
        request.write_corpus_record()
        if label:
            (store.counts / label).write_manifest({"counts": counts.name})
    return Counts(counts, options)


def load_counts(run: Location, name: str | None = None) -> Counts:
    """Opens stored counts. If `run` has several, `name` is their label or their model's name."""
    store = Run(run)
    return Counts(StoredCounts.open(store, catalog.find_counts(store, name)), ClusterOptions())


def train(
    corpus: Sources | None,
    run: Location,
    *,
    method: str = DEFAULT_METHOD,
    name: str | None = None,
    overwrite: bool = False,
    counts: str | None = None,
    client: "Client | None" = None,
    scheduler: str | None = None,
    cluster: Location | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    progress: bool = True,
    **settings: Any,
) -> "WordVectors":
    """Trains vectors on `corpus` into the directory `run`, or resumes doing so.

    With no corpus it starts from the tokens in `run`, or from the `counts` of that name.
    `settings` are those of `lexwalk train --help`, with underscores for hyphens.
    """
    from lexwalk.api.vectors import load

    options = ClusterOptions(client, scheduler, workers, memory, cluster)
    name = run_training(corpus, run, method, name, overwrite, counts, options, progress, settings)
    vectors = load(run, name)
    _ = vectors.array  # Reads every chunk, so that the result does not depend on the run.
    return vectors


def run_training(
    corpus: Sources | None,
    run: Location,
    method: str,
    name: str | None,
    overwrite: bool,
    counts: str | None,
    options: ClusterOptions,
    progress: bool,
    settings: Mapping[str, Any],
) -> str:
    """`train` without loading the vectors. Returns the model's name."""
    name = validate_name(method if name is None else name)
    store, overrides = Run(run), drop_none(settings)
    if corpus is not None and counts is not None:
        raise InputError("--counts replaces the corpus. Pass only one of them.")
    if corpus is None and (counts is not None or _needs_imported_counts(store)):
        stage = StoredCounts.open(store, catalog.find_counts(store, counts, "--counts"))
        request: AnyRequest = CountsRequest(method, overrides, stage)
    else:
        request = create_request(corpus, store, method, overrides, options.client)
    request = replace(request, accepts_outdated=not overwrite)
    readers = find_request_readers(store, request)
    enter_context = partial(open_context, store, options, progress, f"train {name}", readers)
    build_model(request, store, name, overwrite, enter_context, progress)
    # A finished model opens no context, and its corpus may have become private since.
    try:
        restrict_run(store, readers, ProgressReporter(progress))
    except InputError as error:
        logging.getLogger("lexwalk").warning("%s", error)
    return name


def build_model(
    request: AnyRequest, run: Run, name: str, overwrite: bool, enter: ContextFactory, progress: bool
) -> None:
    """The context is entered only if there is work, so a finished model needs no lease."""

    def read_matching_record() -> Manifest | None:
        record = (run.models / name).read_manifest()
        if differences := record and _compare_model(request, record):
            catalog.reject_replacement(run, name, [] if overwrite else differences)
        return None if differences else record

    record = read_matching_record()
    result = record if record and _has_valid_vectors(run, name, record) else None
    can_count = isinstance(request, Request) and request.tokens.is_available()
    if result and request.is_outdated(result):
        can_count = False  # The request's counts are not this model's.
        message = "%s has an earlier release's tokens or defaults. --overwrite trains it again."
        logging.getLogger("lexwalk").warning(message, name)
    if result and not (can_count and _has_damaged_counts(run, result, enter)):
        ProgressReporter(progress).log_message(f"{name} is finished already.")
    else:
        with enter() as context:
            # Another command may have replaced the model while this one waited for the lease.
            result = result if read_matching_record() == result else None
            builder = _create_builder(context, request)
            vectors, token_count = _create_graph(builder, request, verify=record is not None)
            if not result:
                builder.build(vectors, verify=True)
                settings = request.get_parameters(token_count)
                result = {"settings": settings, "tokens": token_count, "vectors": vectors.name}
            if isinstance(request, Request):
                request.write_corpus_record()
            catalog.write_model_record(run, name, result | {"counts": vectors.counts.name})
    for warning in ((run.stages / result["vectors"]).read_manifest() or {})["warnings"]:
        logging.getLogger("lexwalk").warning(warning)


def _compare_model(request: AnyRequest, record: Manifest) -> list[str]:
    """Without tokens, 0.2.0 trained on stored counts, which may match those of `request`."""
    uses_stored_counts = _is_from_stored_counts(record)
    if uses_stored_counts and isinstance(request, Request) and not request.tokens.is_available():
        counts, token_count = find_described_counts(request)
        settings = request.resolve_settings(token_count)
        return compare_on_counts(request.upgrade_defaults(record), counts.name, settings)
    return request.compare_model(record)


def _needs_imported_counts(run: Run) -> bool:
    """Whether the run has imported counts, and no tokens that would take precedence."""
    stages = run.initial_stages.values()
    has_imports = any(s["kind"] == "counts" and "imported" in s["inputs"] for s in stages)
    return has_imports and not any(stage["kind"] == "tokens" for stage in stages)


def _create_builder(context: Context, request: AnyRequest) -> Builder:
    context.checks += [c for c in request.list_worker_checks() if c not in context.checks]
    if isinstance(request, Request) and (corpus := request.tokens.source):
        context.cluster.reserve_client_memory(*corpus.sources)
    return Builder(context)


def _create_graph(builder: Builder, request: AnyRequest, verify: bool) -> tuple[VectorsStage, int]:
    """Builds or finds the counts. Returns the unbuilt vectors stage and the token count."""
    if isinstance(request, CountsRequest):
        request.validate_counts()
        counts: MatrixStage = request.counts
        token_count = int(counts.load_output().vocabulary.read_counts().sum())
    elif not request.tokens.is_available():
        counts, token_count = find_described_counts(request)
    else:
        return _count_corpus(builder, request, verify)
    message = f"Using the counts of {catalog.describe_counts(counts.inputs)}"
    builder.context.reporter.log_message(message)
    return create_vectors_stage(counts, request.resolve_settings(token_count)), token_count


def _count_corpus(builder: Builder, request: Request, verify: bool) -> tuple[VectorsStage, int]:
    """Checks feasibility before each step whose result narrows the estimates."""
    from lexwalk.planning import feasibility  # `count` should not wait for this import.

    cluster, job = builder.context.cluster, (request.tokens, request.method, request.overrides)
    if feasibility.is_tokenizing_expensive(cluster, request.tokens):
        feasibility.reject_infeasible(cluster, *job)
    counts, token_count = request.build_vocabulary(builder)
    settings = request.resolve_settings(token_count)
    vectors = create_vectors_stage(counts, settings)
    if not counts.is_finished() and feasibility.may_exceed_limits(cluster, counts, settings):
        feasibility.reject_infeasible(cluster, *job)
    builder.build(counts, verify=verify)
    if feasibility.may_exceed_limits(cluster, counts, settings):
        feasibility.reject_infeasible(cluster, *job)
    return vectors, token_count


def _is_from_stored_counts(record: Manifest) -> bool:
    """Whether a model's settings describe its counts, instead of how its corpus was counted."""
    return "vocabulary_size" in record["settings"]


def _has_valid_vectors(run: Run, name: str, record: Manifest) -> bool:
    if _may_have_other_counts(run, record):
        message = "%s may have been trained on counts with another --seed, so it is trained again."
        logging.getLogger("lexwalk").warning(message, name)
        return False
    return is_intact(run.stages / record["vectors"])


def _has_damaged_counts(run: Run, record: Manifest, open_context: ContextFactory) -> bool:
    """Counts that `clean` has deleted are not damaged."""
    directory = run.stages / record["counts"]
    if not (manifest := directory.read_manifest()):
        return bool(directory.list_children())
    try:
        CountMatrix.open(directory, manifest).verify_checksums(open_context)
    except DamagedStoreError:
        return True
    except ReadOnlyError:  # Large counts are verified under the lease.
        return False
    return False


def _may_have_other_counts(run: Run, record: Manifest) -> bool:
    """A stage that records no parents was keyed by its model's seed, and not by its counts' seed.
    So a model from named counts could share that stage with one from another subsample."""
    manifest, settings = (run.stages / record["vectors"]).read_manifest() or {}, record["settings"]
    if "parents" in manifest or not settings.get("subsample"):
        return False
    ancestors = {entry["stage"] for entry in manifest.get("history", [])}
    if any(name.startswith("counts-") for name in ancestors - {record["counts"]}):
        return True
    models = run.models.read_child_manifests().values()
    inputs = {m["counts"]: m["settings"] for m in models if _is_from_stored_counts(m)}
    if _is_from_stored_counts(record):
        inputs |= {m["counts"]: m["settings"] for m in models}
        inputs |= {k: m["inputs"] for k, m in run.read_stage_manifests("counts").items()}
    inputs.pop(record["counts"], None)
    return any(all(s.get(k) == settings.get(k) for k in _SUBSAMPLE_INPUTS) for s in inputs.values())
