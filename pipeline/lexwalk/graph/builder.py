"""Builds the unfinished stages of a graph, and repairs damaged ones."""

import logging
from time import monotonic, process_time
from typing import Any, TypeVar

import psutil

from lexwalk.errors import DamagedStoreError, InputError, LexwalkError
from lexwalk.execution.context import Context
from lexwalk.execution.heartbeat import run_periodically
from lexwalk.graph.stage import Stage, View, list_stages, list_stored_parents
from lexwalk.settings.differences import describe_differences
from lexwalk.store.directory import Manifest
from lexwalk.store.disk import Disk

T = TypeVar("T")
_CURVES = ("losses", "singular_values")
_SAMPLE_SECONDS = 0.1


class Builder:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._manifests: dict[str, Manifest] = {}
        self._repaired_paths: set[str] = set()

    def build(self, stage: Stage[T], *, verify: bool = False) -> T:
        """Returns the stage's output. `verify` checks the checksums of a reused one."""
        while True:
            try:
                if self.context.run.exists():  # Another command may have created the run.
                    self.context.ensure_lease()
                is_reused = verify and stage.is_finished()
                self._ensure_finished(stage)
                if is_reused:
                    stage.verify_output(self.context)
                return stage.load_output()
            except DamagedStoreError as error:
                self._invalidate_block(stage, error)

    def _ensure_finished(self, stage: Stage[Any]) -> None:
        if isinstance(stage, View):
            for parent in stage.parents.values():
                self._ensure_finished(parent)
        elif stage.name not in self._manifests:
            if (manifest := stage.directory.read_manifest()) is None:
                manifest = self._write_stage(stage)
            elif not stage.is_quiet:
                self.context.reporter.log_reuse(stage.kind)
            self._manifests[stage.name] = manifest
            stage.remove_scratch(self.context)
            for parent in list_stored_parents(stage):
                if parent.is_temporary:
                    self._manifests.pop(parent.name, None)
                    self.context.remove_directory(parent.directory)
            if message := stage.describe_output(manifest):
                self.context.reporter.log_message(message)

    def _write_stage(self, stage: Stage[Any]) -> Manifest:
        if stage.input_hint:
            raise InputError(f"{stage.directory} is unfinished or deleted. {stage.input_hint}")
        parents, directory = list_stored_parents(stage), stage.directory
        for parent in parents:
            self._ensure_finished(parent)
        if not stage.is_quiet:
            self._explain_rebuild(stage)
        # An object store has no partial files, and a large stage takes minutes to list.
        if isinstance(directory.storage, Disk):
            directory.remove_partial_files()
        self.context.layout = stage.scope.layout
        manifest, metrics = measure_stage(self.context, stage)
        # The ancestors' entries are copied, so that `clean` does not delete them.
        histories = (self._manifests[parent.name].get("history", []) for parent in parents)
        history = {entry["stage"]: entry for entries in histories for entry in entries}
        header = {
            "kind": stage.kind,
            "inputs": stage.inputs,
            "parents": [parent.name for parent in parents],
        }
        manifest["history"] = [*history.values(), metrics]
        return directory.write_manifest(header | manifest)

    def _invalidate_block(self, target: Stage[Any], error: DamagedStoreError) -> None:
        """Marks the damaged block as unfinished, but only once it is certain to be rebuildable."""
        owners = [
            candidate
            for candidate in list_stages(target)
            if error.path.startswith(str(candidate.directory))
        ]
        if not owners or error.path in self._repaired_paths:
            raise error
        self._repaired_paths.add(error.path)
        (owner,), message = owners, f"{error.path} {error.reason}"
        for stage in list_stages(
            owner, is_leaf=lambda candidate: candidate is not owner and candidate.is_finished()
        ):
            if stage.input_hint and (stage is owner or not stage.is_finished()):
                raise LexwalkError(f"{message}. {stage.input_hint}") from None
        logging.getLogger("lexwalk").warning("%s, so it is being rebuilt.", message)
        for parent in list_stored_parents(owner):
            self.build(parent, verify=True)
        self._manifests.pop(owner.name, None)
        self.context.run.invalidate_path(error.path)

    def _explain_rebuild(self, stage: Stage[Any]) -> None:
        manifests = self.context.run.read_stage_manifests(stage.kind).values()
        # An earlier release's intermediate stages are never reused, regardless of their inputs.
        candidates = [
            manifest
            for manifest in manifests
            if "parents" in manifest or stage.kind in ("tokens", "counts")
        ]
        if reasons := [
            describe_differences(manifest["inputs"], stage.inputs) for manifest in candidates
        ]:
            differences = min(reasons, key=len) or ["other inputs"]
            message = f"{stage.kind}: cannot reuse the stage made with {', '.join(differences)}"
            self.context.reporter.log_message(message)


def measure_stage(context: Context, stage: Stage[Any]) -> tuple[Manifest, Manifest]:
    """Builds the stage's output. Returns its manifest and its history entry."""
    process, is_resumed = psutil.Process(), bool(stage.directory.list_children())
    entry = dict[str, Any](stage=stage.name, resumed=is_resumed, peak_bytes=0, worker_peak_bytes=0)

    def sample_memory() -> None:
        worker_bytes = context.cluster.largest_worker_bytes
        entry["peak_bytes"] = max(entry["peak_bytes"], process.memory_info().rss)
        entry["worker_peak_bytes"] = max(entry["worker_peak_bytes"], worker_bytes)

    start_time, start_cpu_time = monotonic(), process_time()
    with run_periodically(sample_memory, _SAMPLE_SECONDS):
        manifest = stage.build_output(context, stage.directory)
    sample_memory()
    entry["seconds"] = round(monotonic() - start_time, 3)
    entry["cpu_seconds"] = round(process_time() - start_cpu_time, 3)
    return manifest, entry | {name: manifest[name] for name in _CURVES if name in manifest}
