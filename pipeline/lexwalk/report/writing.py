"""`write_report`: select a run's models, and write the page, figures and tables."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from lexwalk.api.catalog import list_models
from lexwalk.api.fetching import fetch_standard_sets
from lexwalk.api.vectors import load
from lexwalk.errors import DamagedStoreError, InputError, LexwalkError
from lexwalk.evaluation.datasets import load_datasets
from lexwalk.evaluation.items import Dataset
from lexwalk.evaluation.lexicon import Lexicon
from lexwalk.execution.progress import ProgressReporter, StageProgress
from lexwalk.extras import require_extra
from lexwalk.report.workflow_state import WorkflowState
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.run import Run
from lexwalk.store.storage import Location, resolve_location

log = logging.getLogger("lexwalk")

_INDEX_FILE = ".contents.json"
_GENERATED_FILE = re.compile(r"figures/[\w-]+\.png|tables/[\w-]+\.csv")
_GENERATOR_TAG = b'<meta name="generator" content="Lexwalk">'
_CONFLICT_ERROR = "{} is not from an earlier report. Move it, or use another -o."


def write_report(
    run: Location,
    output: Location | None = None,
    *,
    data: Location | Iterable[Location] = (),
    everything: bool = False,
    progress: bool = True,
) -> str:
    """Compare the models of `run`, and return the page's path or URL.

    `output` is a directory, by default `report` in the run, or an .html file for the page alone.
    `data` replaces the workflow's test sets. `everything` adds the models that it no longer lists.
    """
    require_extra("report", "A report")
    store = Run(run).require_existing()
    state = WorkflowState.read(store)
    _select_models(store, state, everything)  # Raises before any download if there is no model.
    datasets = load_report_datasets(data or state.brief.data)
    return generate_report(store, datasets, ProgressReporter(progress), output, everything)


def load_report_datasets(data: Location | Iterable[Location]) -> list[Dataset]:
    """If the standard sets cannot be downloaded, the report is written without scores. They
    exclude BATS, whose 98,000 questions would dominate the report's time and memory."""
    try:
        return load_datasets(data or fetch_standard_sets(include_bats=False))
    except LexwalkError as error:
        if data:
            raise
        log.warning("The report will have no scores. %s", error)
        return []


def generate_report(
    run: Run,
    datasets: Sequence[Dataset],
    reporter: ProgressReporter,
    output: Location | None = None,
    include_all: bool = False,
    check_for_stop: Callable[[], None] = lambda: None,
) -> str:
    from lexwalk.report.assembly import build_sections
    from lexwalk.report.content import encode_csv, encode_html

    directory, page_only_name = _resolve_output(run, output)
    page_name = page_only_name or "report.html"
    page = directory.storage.is_file(directory.path / page_name) and directory.read_file(page_name)
    if page and _GENERATOR_TAG not in page:
        raise InputError(_CONFLICT_ERROR.format(directory / page_name))
    state = WorkflowState.read(run)
    models, notes = _select_models(run, state, include_all)
    for note in notes:
        reporter.log_message(note)
    if not datasets:
        notes.append("There are no scores. Pass test sets to `lexwalk report` with --data.")
    progress = StageProgress("report", 2 * len(models) + 3, "steps")
    with reporter.track_stage(progress) as set_progress:

        def load_model(name: str) -> Lexicon:
            check_for_stop()
            reporter.record_progress()
            set_progress(progress.done + 1)
            return Lexicon(load(run.location, name))

        set_progress(0)
        sections = build_sections(run, models, state.brief, datasets, load_model)
        if not page_only_name:
            files = {
                f"figures/{chart.name}.png": chart.png
                for section in sections
                for chart in section.charts
            }
            files |= {
                f"tables/{table.name}.csv": encode_csv(table)
                for section in sections
                for table in section.tables
            }
            _replace_files(directory, files)
        title = state.brief.title or run.root.path.name
        directory.write_file(page_name, encode_html(title, notes, sections))
        set_progress(progress.total)
    return str(directory / page_name)


def _select_models(
    run: Run, state: WorkflowState, include_all: bool
) -> tuple[dict[str, Manifest], list[str]]:
    """Return the models of the last workflow and of `train`, and notes on the omitted ones."""
    records = list_models(run, None)
    names = [*state.models, *sorted(records, key=_get_natural_sort_key)]
    records = {name: records[name] for name in names if name in records}
    if include_all:
        return records, []
    orphans = [
        name
        for name in records
        if name not in state.models and state.get_creator(name, records[name])
    ]
    models = {
        name: records[name] for name in records if name not in orphans and name not in state.pending
    }
    if not models:
        hint = "Rerun `lexwalk run`, or pass --all to include earlier models."
        raise InputError(f"The last workflow in {run.location} has finished no model. {hint}")
    trained_names = [name for name in state.models if name in models and name in state.made]
    retrained_names = [name for name in trained_names if not state.get_creator(name, records[name])]
    notes = {
        "Omitted, because the workflow has not finished them": state.pending,
        "Omitted, because the workflow no longer lists them (--all shows them)": orphans,
        "Retrained outside the workflow": retrained_names,
    }
    return models, [f"{reason}: {', '.join(names)}." for reason, names in notes.items() if names]


def _get_natural_sort_key(name: str) -> list[tuple[str, float]]:
    """Sorts d50 before d100."""
    return [
        (text, float(number or -1)) for text, number in re.findall(r"(\D*)(\d+(?:\.\d+)?)?", name)
    ]


def _resolve_output(run: Run, output: Location | None) -> tuple[Directory, str | None]:
    """Return the output directory, and the page's file name if only the page is requested."""
    if output is None:
        return run.root / "report", None
    storage, path = resolve_location(output)
    if path.suffix.lower() in (".html", ".htm"):
        return Directory(path.parent, storage), path.name
    if storage.is_file(path):
        raise InputError(f"{output} is a file. -o must be a directory or end in .html.")
    return Directory(path, storage), None


def _replace_files(directory: Directory, files: Mapping[str, bytes]) -> None:
    """Write `files`, and delete only those files of the previous report that are now stale."""
    previous_names = set()
    with suppress(DamagedStoreError, ValueError):
        previous_names = set(json.loads(directory.read_file(_INDEX_FILE)))
    for name in files.keys() - previous_names:
        if directory.storage.is_file(directory.path / name):
            raise InputError(_CONFLICT_ERROR.format(directory / name))
    for name in filter(_GENERATED_FILE.fullmatch, previous_names - files.keys()):
        directory.remove_file(name)
    directory.write_file(_INDEX_FILE, json.dumps(list(files)).encode())
    directory.storage.map(lambda name: directory.write_file(name, files[name]), files)
