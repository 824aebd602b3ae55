"""A stage's dependencies: the run, the block sizes, the executor and the progress reporter."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial

from lexwalk.execution.blas import limit_blas_threads
from lexwalk.execution.cluster import Cluster, ClusterOptions
from lexwalk.execution.executor import Executor
from lexwalk.execution.heartbeat import Heartbeat
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.execution.progress import ProgressReporter, StageProgress
from lexwalk.execution.session import ClusterSession
from lexwalk.execution.worker_validation import WorkerCheck
from lexwalk.store.directory import METADATA_FILE, Directory, Manifest
from lexwalk.store.permissions import EVERYONE, Readers
from lexwalk.store.run import Run

_MAX_CLIENT_REMOVALS = 64  # Up to this block count, the client deletes faster than a job.
_REMOVALS_PER_PART = 16


class Context:
    def __init__(
        self,
        run: Run,
        options: ClusterOptions,
        reporter: ProgressReporter,
        cleanup: ExitStack,
        readers: Readers = EVERYONE,
    ) -> None:
        self.run, self.reporter, self._cleanup = run, reporter, cleanup
        self.layout, self._readers = Layout.from_config(), readers
        # Entered first, so that the lease is released after the cluster has stopped writing.
        self._lease_cleanup = cleanup.enter_context(ExitStack())
        self.cluster = Cluster(options, cleanup)
        self.cluster.reserve_client_memory(run.location)
        # Run on each worker, after the code and store checks. Append before the first job.
        self.checks: list[WorkerCheck] = []
        self._heartbeat: Heartbeat | None = None
        if run.exists():
            self.ensure_lease()

    def ensure_lease(self) -> Heartbeat:
        """Creates a new run's directory only now, so that a rejected command leaves no files."""
        if not self._heartbeat:
            self.run.create(self._readers)
            self._heartbeat = Heartbeat(self.run, self.reporter)
            self._lease_cleanup.enter_context(self._heartbeat.run_heartbeat())
            restrict_run(self.run, self._readers, self.reporter)
        return self._heartbeat

    @cached_property
    def executor(self) -> Executor:
        """The first access acquires the lease, starts the cluster and validates the workers."""
        session = ClusterSession(self.cluster, self.ensure_lease(), self.checks, self._cleanup)
        return self._cleanup.enter_context(closing(Executor(session)))

    def run_job(
        self, directory: Directory | None, job: Job, *, quiet: bool = False
    ) -> list[Manifest]:
        """See `Executor.run_checkpointed_job`. A `quiet` job advances its caller's progress."""
        self.cluster.require_memory(job.task_bytes, f"the {job.name} stage")
        execute_job = partial(self.executor.run_checkpointed_job, job, directory)
        total_size = sum(part.size for part in job.parts)
        if quiet:
            return execute_job(lambda size: self.reporter.update_step(size / (total_size or 1)))
        with self.reporter.track_stage(StageProgress(job.name, total_size, job.unit)) as callback:
            return execute_job(callback)

    def remove_directory(self, directory: Directory) -> None:
        """Deletes a directory of many blocks on the workers, which would otherwise be idle."""
        names = [name for name in directory.list_children() if name != METADATA_FILE]
        if len(names) > _MAX_CLIENT_REMOVALS:
            directory.delete_manifest()
            starts = range(0, len(names), _REMOVALS_PER_PART)
            groups = (names[start : start + _REMOVALS_PER_PART] for start in starts)
            parts = [Part(partial(_remove_children, directory, group)) for group in groups]
            self.executor.run_checkpointed_job(Job("removal", parts, 0), None)
        directory.remove()

    def remove_scratch(self, directory: Directory, *prefixes: str) -> None:
        """Deletes the children of `directory` whose names start with one of `prefixes`."""
        for name in directory.list_children():
            if name.startswith(prefixes):
                self.remove_directory(directory / name)


def restrict_run(run: Run, readers: Readers, reporter: ProgressReporter) -> None:
    if run.restrict_access(readers):
        reporter.log_message(f"{run.location} is now private to the users who can read its input.")


def _remove_children(directory: Directory, names: list[str]) -> None:
    for name in names:
        (directory / name).remove()


@contextmanager
def open_context(
    run: Run, options: ClusterOptions, progress: bool, job: str = "", readers: Readers = EVERYONE
) -> Iterator[Context]:
    """`job` labels the command on the dashboard and in `status`. Only `readers` may read `run`."""
    reporter = ProgressReporter(progress)
    reporter.command_status |= {"run": str(run.root), "job": job}
    with limit_blas_threads(), ExitStack() as cleanup:
        yield Context(run, options, reporter, cleanup, readers)
