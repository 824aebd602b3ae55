"""`run_workflow`: trains a workflow's models under one lease and on one cluster, then reports."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lexwalk.api.access import find_request_readers
from lexwalk.api.request import Request, create_request
from lexwalk.api.training import build_model
from lexwalk.errors import InputError
from lexwalk.evaluation.analogies import OBJECTIVES
from lexwalk.evaluation.comparison import format_test_label, list_labels
from lexwalk.evaluation.items import Dataset
from lexwalk.evaluation.known_sets import MEAN_OF_NINE, NINE_SIMILARITY_SETS
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import Context, open_context
from lexwalk.extras import require_extra
from lexwalk.report.workflow_state import WorkflowState
from lexwalk.report.writing import generate_report, load_report_datasets
from lexwalk.settings.counting import TextSettings
from lexwalk.settings.differences import fill_defaults
from lexwalk.settings.fields import find_nearest
from lexwalk.settings.models import SvdSettings
from lexwalk.settings.paths import list_paths
from lexwalk.store.directory import Manifest
from lexwalk.store.run import Run, compute_fingerprint
from lexwalk.store.storage import Location
from lexwalk.workflow.file import ModelSpec, Workflow, read_workflow

if TYPE_CHECKING:
    from distributed import Client

Requests = dict[str, Request]  # By model name.
Locations = Location | Iterable[Location]
_POST_SVD_SETTINGS = ("dim", "svd_dim", "eigen_weight", "vectors", "remove_top", "subwords")
_ANALOGY_SECTIONS = [("MSR", "all"), *product(["Google"], ["all", "semantic", "syntactic"])]
_STANDARD_TESTS = [*NINE_SIMILARITY_SETS, MEAN_OF_NINE, "WS-353"]
_STANDARD_TESTS += [format_test_label(*s, name) for s in _ANALOGY_SECTIONS for name in OBJECTIVES]


class _Task(NamedTuple):
    model: ModelSpec
    request: Request
    status: str  # `new`, `finished`, or how the stored model that it replaces differs.


@dataclass(frozen=True)
class WorkflowResult:
    run: str
    models: dict[str, str]  # Each model's initial status, as in `_Task`.
    report: str | None


def run_workflow(
    file: Location,
    corpus: Locations = (),
    run: Location | None = None,
    *,
    data: Locations = (),
    overwrite: bool = False,
    report: bool = True,
    dry_run: bool = False,
    client: "Client | None" = None,
    scheduler: str | None = None,
    cluster: Location | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    progress: bool = True,
) -> WorkflowResult:
    """Trains the models of a workflow file, or resumes doing so, and writes their report.

    `corpus`, `run` and `data` replace those of the file. A `dry_run` only validates.
    """
    options = ClusterOptions(client, scheduler, workers, memory, cluster)
    workflow = read_workflow(Path(file), list_paths(corpus), list_paths(data))
    if not workflow.corpora:
        hint = "Name one after it on the command line, or add `corpus: PATH` to it."
        raise InputError(f"The workflow {workflow.name} has no corpus. {hint}")
    if report:
        require_extra("report", "A report")
    store = Run(workflow.run if run is None else run)
    requests = _create_requests(workflow, store)
    datasets = _open_test_sets(workflow) if report or workflow.report_options.data else []
    tasks, page = _list_tasks(workflow, requests, store, overwrite), None
    if not dry_run:
        readers = find_request_readers(store, *requests.values())
        with open_context(store, options, progress, f"run {workflow.name}", readers) as context:
            # A worker is validated once, when it joins, so it is validated for every model.
            checks = (c for request in requests.values() for c in request.list_worker_checks())
            context.checks += dict.fromkeys(checks)
            check_stop = context.ensure_lease().raise_if_stopped
            # Another command may have finished while this one waited for the lease.
            tasks = _list_tasks(workflow, requests, store, overwrite)
            _train_models(context, workflow, tasks, progress)
            if report:
                context.reporter.start_job(f"run {workflow.name}: the report")
                page = generate_report(store, datasets, context.reporter, check_for_stop=check_stop)
    return WorkflowResult(os.fspath(store.location), {t.model.name: t.status for t in tasks}, page)


@contextmanager
def _prefix_errors(source_location: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source_location}: {error}" if source_location else str(error)) from None


def _create_requests(workflow: Workflow, run: Run) -> Requests:
    """Lists each corpus once per distinct `TextSettings`."""
    run.validate_output_directory()
    cache, requests = dict[tuple[str, TextSettings], Request](), {}
    for model in workflow.models:
        if (key := (model.corpus, model.settings.text)) not in cache:
            with _prefix_errors(workflow.source_locations.get(f"corpus {model.corpus}")):
                sources = workflow.corpora[model.corpus]
                cache[key] = create_request(sources, run, model.method, model.overrides)
        requests[model.name] = replace(cache[key], method=model.method, overrides=model.overrides)
    return requests


def _open_test_sets(workflow: Workflow) -> list[Dataset]:
    published, locations = workflow.report_options.published, workflow.source_locations
    with _prefix_errors(locations.get("data")):
        datasets = load_report_datasets(workflow.report_options.data)
    tests = [*_STANDARD_TESTS, *(label for dataset in datasets for label in list_labels(dataset))]
    for test in (test for scores in published.values() for test in scores if test not in tests):
        message = f"there is no test {test!r}. The nearest is {find_nearest(test, tests)!r}."
        raise InputError(f"{locations['published']}: {message}")
    names = {model.name for model in workflow.models}
    if unknown_names := ", ".join(name for name in published if name not in names):
        message = "No model has the name of these published scores: %s"
        logging.getLogger("lexwalk").warning(message, unknown_names)
    return datasets


def _list_tasks(workflow: Workflow, requests: Requests, run: Run, overwrite: bool) -> list[_Task]:
    """A workflow replaces the models that it trained, but others only with `overwrite`."""
    records, state, tasks = run.models.read_child_manifests(), WorkflowState.read(run), []
    requests = requests | _share_svd_ranks(requests, records)
    for model in workflow.models:
        request = replace(requests[model.name], accepts_outdated=not overwrite)
        record = records.get(model.name)
        status = "finished" if record else "new"
        if record and (differences := ", ".join(request.compare_model(record))):
            status = f"replacing the one made with {differences}"
            is_foreign = state.get_creator(model.name, record) != workflow.name
            has_other_corpus = record["settings"]["corpus"] != request.tokens.corpus
            if (is_foreign or has_other_corpus) and not overwrite:
                origin = "made outside this workflow" if is_foreign else "made"
                reason = f"already has a model named {model.name}, {origin} with {differences}"
                hint = "Give it another `name`, another -o, or --overwrite to replace it."
                raise InputError(f"{model.source_location}: {run.location} {reason}. {hint}")
        tasks.append(_Task(model, request, status))
    return tasks


def _share_svd_ranks(requests: Requests, records: Mapping[str, Manifest]) -> Requests:
    """Gives the models of a sweep over `dim` one `svd_dim`, so that their graphs share the SVD.

    A stored rank that is large enough is preferred, so that shortening a sweep needs no new SVD.
    """
    sweeps, updated_requests = defaultdict[str, dict[str, int]](dict), {}
    for name, request in requests.items():
        settings = request.resolve_settings().model
        if isinstance(settings, SvdSettings) and "svd_dim" not in request.overrides:
            sweeps[_identify_matrix(request.get_parameters(0))][name] = settings.dim
    for matrix_key, dims in sweeps.items():
        stored_ranks = [
            (name not in requests, record["settings"].get("svd_dim") or record["settings"]["dim"])
            for name, record in records.items()
            if _identify_matrix(record["settings"]) == matrix_key
        ]
        min_rank = max(dims.values())
        _, rank = min((pair for pair in stored_ranks if pair[1] >= min_rank), default=(0, min_rank))
        for name in dims:
            overrides = {**requests[name].overrides, "svd_dim": rank}
            updated_requests[name] = replace(requests[name], overrides=overrides)
    return updated_requests


def _identify_matrix(settings: Manifest) -> str:
    return compute_fingerprint(fill_defaults(settings) | dict.fromkeys(_POST_SVD_SETTINGS))


def _train_models(context: Context, workflow: Workflow, tasks: list[_Task], progress: bool) -> None:
    run, reporter, old_state = context.run, context.reporter, WorkflowState.read(context.run)
    pending_names = [task.model.name for task in tasks if task.status != "finished"]
    names = [task.model.name for task in tasks]
    state = WorkflowState(workflow.report_options, names, pending_names, old_state.made)
    state.write(run)
    for number, (model, request, status) in enumerate(tasks, 1):
        context.ensure_lease().raise_if_stopped()
        reporter.start_job(f"run {workflow.name}: {model.name}, model {number} of {len(tasks)}")
        if status != "finished":
            reporter.log_message(f"Model {number} of {len(tasks)}: {model.name} ({status})")
        record = (run.models / model.name).read_manifest()
        is_creator = record and state.get_creator(model.name, record) == workflow.name
        with _prefix_errors(f"{model.source_location}, model {model.name}"):
            build_model(request, run, model.name, True, lambda: nullcontext(context), progress)
        # A workflow does not take ownership of an existing model. Repair may change its vectors.
        if is_creator or status != "finished" or model.name in old_state.pending:
            record = (run.models / model.name).read_manifest() or {}
            state.made[model.name] = [workflow.name, record["vectors"]]
        state.pending = [name for name in state.pending if name != model.name]
        state.write(run)
