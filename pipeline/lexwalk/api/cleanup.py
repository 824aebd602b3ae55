"""`stages`, `clean` and `share`, which traverse the graph that a run's manifests record."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter

from lexwalk.api.catalog import list_models, reject_replacement, write_model_record
from lexwalk.api.status import ACTIVE_STATES, status
from lexwalk.errors import DamagedStoreError, FullDiskError, InputError, LexwalkError
from lexwalk.execution.heartbeat import Heartbeat
from lexwalk.execution.progress import ProgressReporter
from lexwalk.settings.differences import describe_differences
from lexwalk.store.directory import METADATA_FILE, Directory, Manifest
from lexwalk.store.disk import PARTIAL_SUFFIX
from lexwalk.store.published import is_intact
from lexwalk.store.run import Run
from lexwalk.store.storage import Location

_SOURCE_KINDS = ("tokens", "counts")  # These cannot be rebuilt once their corpus is deleted.


def stages(run: Location) -> list[Manifest]:
    """Each stage's name, kind, role, bytes, files, parents, and the models and labels that use it.

    The role is `model`, `source` (tokens and counts), `intermediate` or `unfinished`.
    """
    return _list_stages(Run(run).require_existing())


def clean(
    run: Location, names: str | Iterable[str] = (), *, unfinished: bool = False
) -> list[Manifest]:
    """Deletes the intermediate stages, or those whose kind or name is in `names`. Returns them.

    A model's vectors are never deleted. Resumable stages are deleted only with `unfinished`.
    """
    store, names = Run(run).require_existing(), [names] if isinstance(names, str) else list(names)
    # Selected before the lease too, so that a rejection does not replace the last status.
    is_active, deleted_stages = status(run)["state"] in ACTIVE_STATES, list[Manifest]()
    candidates = [] if is_active else _select_stages(store, names, unfinished)
    while True:
        try:
            with _acquire_lease(store, "clean"):
                selected_stages = _select_stages(store, names, unfinished, deleted_stages)
                _delete_stages(store, selected_stages)
            return deleted_stages + selected_stages
        except FullDiskError:
            if not candidates:
                raise
            # The lease itself needs disk space, so no other command can acquire it either.
            deleted_stages.append(candidates.pop())
            _delete_stages(store, deleted_stages[-1:])


def share(run: Location, destination: Location, name: str | None = None) -> list[str]:
    """Copies models to another run, without tokens, counts or paths. Returns their names."""
    source, target = Run(run), Run(destination)
    models = list_models(source, name)
    target.validate_output_directory()
    if target.root == source.root or any(s["kind"] != "vectors" for s in _list_stages(target)):
        raise InputError(f"{destination} contains more than models. Give a new or empty directory.")
    target.create()
    with _acquire_lease(target, "share") as heartbeat:
        for model, record in models.items():
            if old_record := (target.models / model).read_manifest():
                differences = describe_differences(old_record["settings"], record["settings"])
                if not differences and old_record["counts"] != record["counts"]:
                    differences = ["other counts"]
                reject_replacement(target, model, differences)
            if not is_intact(stage := source.stages / record["vectors"]):
                raise DamagedStoreError(str(stage), "is incomplete or fails a checksum")
            _copy_stage(stage, target.stages / record["vectors"])
            write_model_record(target, model, record)
    heartbeat.lease.directory.remove()  # It contains this machine's hostname.
    return list(models)


@contextmanager
def _acquire_lease(run: Run, job: str) -> Iterator[Heartbeat]:
    reporter = ProgressReporter(enabled=True)
    reporter.command_status["job"] = job
    heartbeat = Heartbeat(run, reporter)
    with heartbeat.run_heartbeat():
        yield heartbeat


def _list_stages(run: Run) -> list[Manifest]:
    """Parents come before their children."""
    manifests, models = run.stages.read_child_manifests(), run.models.read_child_manifests()
    records = [*models.items(), *run.counts.read_child_manifests().items()]
    graph = {k: manifests.get(k, {}).get("parents", []) for k in run.stages.list_children()}
    rows = []
    for name in filter(graph.__contains__, TopologicalSorter(graph).static_order()):
        kind, _, fingerprint = name.rpartition("-")
        size, file_count = (run.stages / name).get_usage()
        if not (kind and len(fingerprint) == 16 and file_count):
            continue
        users = {k for k, record in records if name in (record["counts"], record.get("vectors"))}
        role = "source" if kind in _SOURCE_KINDS else "intermediate"
        if kind == "vectors" or name not in manifests:
            # Vectors are finished only once a model's record refers to them.
            role = "model" if kind == "vectors" and users else "unfinished"
        row = {"name": name, "kind": kind, "role": role, "bytes": size, "files": file_count}
        rows.append({**row, "used_by": sorted(users), "parents": graph[name]})
    return rows


def _delete_stages(run: Run, stages: list[Manifest]) -> None:
    """Deletes children first, so that the parents needed for a rebuild survive an interruption."""
    for stage in reversed(stages):
        directory = run.stages / stage["name"]
        directory.remove()
        if directory.get_usage()[1]:  # S3 can skip the keys of a bulk delete without an error.
            raise LexwalkError(f"Cannot delete {directory}. Check your permissions.")


def _select_stages(
    run: Run, names: list[str], unfinished: bool, deleted_stages: Sequence[Manifest] = ()
) -> list[Manifest]:
    stages = _list_stages(run)
    for name in names:
        if not any(name in (stage["name"], stage["kind"]) for stage in (*stages, *deleted_stages)):
            kinds = ", ".join(sorted({stage["kind"] for stage in stages})) or "none"
            raise InputError(f"{run.location} has no stage {name!r}. Its kinds are: {kinds}.")
    selection = [stage for stage in stages if stage["role"] in ("intermediate", "unfinished")]
    if names:
        selection = [stage for stage in stages if {stage["name"], stage["kind"]} & set(names)]
    for stage in selection:
        if stage["role"] == "model":
            model = stage["used_by"][0]
            raise InputError(f"{stage['name']} is the model {model}, so nothing was deleted.")
    name_list = ", ".join(stage["name"] for stage in selection if stage["role"] == "unfinished")
    if name_list and not unfinished:
        reason = f"has unfinished work ({name_list}), which may need the other stages"
        hint = "Repeat its command first, name finished stages, or give --unfinished."
        raise InputError(f"{run.location} {reason}. {hint}")
    return selection


def _copy_stage(source: Directory, target: Directory) -> None:
    """The manifest is written last."""
    paths = source.storage.list_files(source.path)
    names = [path.relative_to(source.path).as_posix() for path in paths]
    for name in sorted(names, key=lambda name: name == METADATA_FILE):
        if not name.endswith(PARTIAL_SUFFIX):
            target.write_file(name, source.read_file(name))
