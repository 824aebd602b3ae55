"""The only code that submits tasks to Dask and gathers their results."""

import pickle
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import cloudpickle
import dask.config
from distributed import Future, KilledWorker, Scheduler

from lexwalk.errors import LexwalkError
from lexwalk.execution.blas import limit_blas_threads
from lexwalk.execution.jobs import Batch, Job, can_queue, split_into_batches
from lexwalk.execution.memory import get_available_bytes
from lexwalk.execution.progress import ProgressCallback
from lexwalk.execution.session import SCHEDULER_LOST, ClusterSession
from lexwalk.execution.worker import PROGRESS_TOPIC, run_task, write_batch
from lexwalk.execution.worker_validation import WorkerInfo
from lexwalk.store.directory import Directory, Manifest

T = TypeVar("T")
_POLL_INTERVAL_SECONDS = 0.2
_GATHER_TIMEOUT_SECONDS = 10
# No worker can run a task with this restriction, but it makes an adaptive cluster scale up.
_UNSATISFIABLE_OPTIONS = {"resources": {"checked-by-lexwalk": 1}}


@dataclass
class _BatchTask:
    batch: Batch
    failure_count: int = 0  # Workers that failed while assigned this batch.
    worker: WorkerInfo | None = None
    future: Any = None
    completed_size: float = 0


class Executor:
    """Runs tasks on validated workers only, within the memory budget and on one BLAS thread."""

    def __init__(self, session: ClusterSession) -> None:
        self._session, self._cluster = session, session.cluster
        self._client = session.cluster.client
        # The tasks of the current job. `_active_tasks` is indexed by Dask key.
        self._task_queue: deque[_BatchTask] = deque()
        self._active_tasks: dict[Any, _BatchTask] = {}
        self._done_futures: SimpleQueue[Future[Any]] = SimpleQueue()
        self._client.subscribe_topic(PROGRESS_TOPIC, self._record_progress)

    def close(self) -> None:
        if self._client.status == "running":
            self._client.unsubscribe_topic(PROGRESS_TOPIC)

    def submit_task(
        self, function: Callable[..., T], *inputs: Any, memory_bytes: int
    ) -> "Future[T]":
        """Calls `function(*inputs)` on a worker. Futures in `inputs` become dependencies.

        Blocks until a valid worker has `memory_bytes` available. Dask chooses among the workers
        that qualify at that time, so the future stays pending if all of them disconnect.
        """
        job = Job("task", (), memory_bytes)
        while not (slots := self._session.get_task_slots(job, "a task")):
            time.sleep(_POLL_INTERVAL_SECONDS)
        return self._submit_call(job, slots, function, *inputs)

    def broadcast_value(self, value: T) -> "Future[T]":
        """Dask copies a small client value once to each worker that depends on it. It is a task,
        because Dask cannot recompute scattered data after a worker fails."""
        payload = cloudpickle.dumps(value)
        return self.submit_task(partial(pickle.loads, payload), memory_bytes=len(payload))

    @limit_blas_threads()  # Extends the client's limit to the libraries that its stage imported.
    def run_checkpointed_job(
        self, job: Job, directory: Directory | None, on_progress: ProgressCallback = lambda _: None
    ) -> list[Manifest]:
        """Runs the parts that have no manifest in `directory`, and returns every part's manifest.

        Without `directory`, all parts run. `on_progress` receives the total size completed.
        """
        manifests = _read_part_manifests(directory, len(job.parts)) if directory else {}
        parts = [(index, part) for index, part in enumerate(job.parts) if index not in manifests]
        done_size = sum(job.parts[index].size for index in manifests)
        on_progress(done_size)
        try:
            for results in self._run_parts(job, directory, parts) if parts else ():
                manifests |= results
                done_size += sum(job.parts[index].size for index in results)
                on_progress(done_size + sum(t.completed_size for t in self._active_tasks.values()))
        finally:
            futures = [task.future for task in self._active_tasks.values()]
            self._active_tasks, self._task_queue = {}, deque()
            if futures and self._client.status == "running":
                self._client.cancel(futures)
        return [manifests[index] for index in range(len(job.parts))]

    def _submit_call(
        self, job: Job, workers: Collection[WorkerInfo], function: Any, *inputs: Any, **options: Any
    ) -> "Future[Any]":
        budgets = {w: self._cluster.get_budget(w.memory_limit) - job.common_bytes for w in workers}
        limits = {w.name: get_available_bytes(b, w.thread_count) for w, b in budgets.items()}
        # As bytes, or Dask would search it for futures, and the scheduler would import the kernels.
        payload = cloudpickle.dumps(function)
        task = partial(run_task, payload, job.task_bytes - job.common_bytes, limits)
        key = f"{job.name.replace(' ', '_')}-{uuid.uuid4().hex}"
        options |= {"workers": [w.address for w in workers]} if workers else _UNSATISFIABLE_OPTIONS
        return self._client.submit(task, *inputs, key=key, **options)

    def _run_parts(
        self, job: Job, directory: Directory | None, parts: Batch
    ) -> Iterator[dict[int, Manifest]]:
        """Yields manifests by part index, at least once per poll interval.

        It assigns the workers itself: Dask neither queues restricted tasks centrally nor tracks
        their memory, so it would overload one worker while another is idle.
        """
        slot_count, next_poll_time = 0, 0.0
        new_tasks = map(_BatchTask, split_into_batches(parts, lambda: slot_count))
        while not next_poll_time or self._active_tasks or self._task_queue:
            # A poll takes time linear in the worker count, so it is not repeated for every task.
            if time.monotonic() > next_poll_time:
                next_poll_time = time.monotonic() + _POLL_INTERVAL_SECONDS
                slots = self._session.get_task_slots(job, f"the {job.name} stage")
                slot_count = self._cluster.count_slots(job.task_bytes, job.common_bytes)
                self._requeue_unassigned_tasks(job, slots)
            load = Counter(task.worker for task in self._active_tasks.values())
            while task := self._task_queue.popleft() if self._task_queue else next(new_tasks, None):
                task.worker = worker = min(slots, key=lambda w: load[w] / slots[w], default=None)
                queue_depth = 2 if self._cluster.is_embedded or can_queue(task.batch) else 1
                if load[worker] >= queue_depth * (slots[worker] if worker else 1):
                    self._task_queue.appendleft(task)
                    break
                function = partial(write_batch, job.key, directory, task.batch)
                workers, priority = [worker] if worker else [], -task.batch[0][0]
                task.future = self._submit_call(job, workers, function, priority=priority)
                self._active_tasks[task.future.key] = task
                task.future.add_done_callback(self._done_futures.put)
                load[worker] += 1
            yield self._gather_results(job)

    def _gather_results(self, job: Job) -> dict[int, Manifest]:
        """Fetches the results of all completed tasks in one round trip."""
        try:
            futures = [self._done_futures.get(timeout=_POLL_INTERVAL_SECONDS)]
        except Empty:
            return {}
        futures += [self._done_futures.get() for _ in range(self._done_futures.qsize())]
        futures = [future for future in futures if future.key in self._active_tasks]
        gather = partial(self._client.gather, futures, asynchronous=True)
        try:
            results = self._client.sync(gather, callback_timeout=_GATHER_TIMEOUT_SECONDS)
        except TimeoutError:
            if any(future.status == "error" for future in futures):
                raise
            # The worker that held the results disconnected, and Dask would wait for it.
            for future in futures:
                self._requeue_task(self._active_tasks[future.key], 0)
            return {}
        except CancelledError:
            raise LexwalkError(SCHEDULER_LOST) from None
        except KilledWorker as error:
            raise _create_failure_error(job, error.allowed_failures) from None
        manifests = {}
        for future, result in zip(futures, results, strict=True):
            if isinstance(result, LexwalkError):
                raise result
            del self._active_tasks[future.key]
            manifests.update(result)
            self._session.reporter.record_progress()
        return manifests

    def _requeue_unassigned_tasks(self, job: Job, workers: Collection[WorkerInfo]) -> None:
        """A paused or retiring worker still completes its tasks, so the scheduler is queried."""
        tasks = {key: t for key, t in self._active_tasks.items() if t.worker not in workers}
        if not (workers and tasks):
            return
        try:
            max_failures, failures = self._client.run_on_scheduler(_count_failures, list(tasks))
        except AttributeError:  # Scheduler internals changed: assume that a missing worker failed.
            max_failures = dask.config.get("distributed.scheduler.allowed-failures")
            workers = self._cluster.valid_workers or []
            failures = {key: bool(t.worker) for key, t in tasks.items() if t.worker not in workers}
        for key, count in failures.items():
            if tasks[key].failure_count + count > max_failures:
                raise _create_failure_error(job, max_failures)
            self._requeue_task(tasks[key], count)

    def _requeue_task(self, task: _BatchTask, failure_count: int) -> None:
        del self._active_tasks[task.future.key]
        self._client.cancel([task.future])
        self._task_queue.appendleft(_BatchTask(task.batch, task.failure_count + failure_count))

    def _record_progress(self, event: tuple[float, Any]) -> None:
        key, size = event[1]
        if task := self._active_tasks.get(key):
            task.completed_size = size
            self._session.reporter.record_progress()


def _count_failures(keys: list[str], dask_scheduler: Scheduler) -> tuple[int, dict[str, int]]:
    """Returns allowed-failures, and the worker failures of each task that has no worker."""
    tasks = filter(None, map(dask_scheduler.tasks.get, keys))
    failures = {str(task.key): task.suspicious for task in tasks if task.state == "no-worker"}
    return dask_scheduler.allowed_failures, failures


def _read_part_manifests(directory: Directory, part_count: int) -> dict[int, Manifest]:
    children = directory.read_child_manifests(lambda n: n.isdecimal() and int(n) < part_count)
    return {int(name): manifest for name, manifest in children.items()}


def _create_failure_error(job: Job, max_failures: int) -> LexwalkError:
    cause = f"A task of the {job.name} stage lost more workers than allowed-failures={max_failures}"
    hint = "Check the worker logs. If memory was exhausted, increase --memory-limit."
    return LexwalkError(f"{cause}. {hint} Rerun the command to resume.")
