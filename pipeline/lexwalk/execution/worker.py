"""The worker side of a task."""

import pickle
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from distributed import Status, get_worker

from lexwalk.errors import LexwalkError
from lexwalk.execution.blas import limit_blas_threads
from lexwalk.execution.jobs import Batch
from lexwalk.store.directory import Directory, Manifest

T = TypeVar("T")
PROGRESS_TOPIC = "lexwalk-progress"
_REPORT_INTERVAL_SECONDS = 0.5
_memory_condition = threading.Condition()
_reserved_bytes = 0  # The total over the running tasks of this process.
_current_task = threading.local()
_job_cache_lock = threading.Lock()
# The results of `get_job_cached`. The key None maps to `Job.key`.
_job_cache: dict[Hashable, Any] = {}


@contextmanager
def _reserve_memory(size: int, limit: int) -> Iterator[None]:
    """Blocks until `size` more bytes fit in `limit`, or no other task in the process runs."""
    global _reserved_bytes
    with _memory_condition:
        _memory_condition.wait_for(lambda: not _reserved_bytes or _reserved_bytes + size <= limit)
        _reserved_bytes += size
    try:
        yield
    finally:
        with _memory_condition:
            _reserved_bytes -= size
            _memory_condition.notify_all()


def run_task(payload: bytes, task_bytes: int, limits: dict[str, int], *inputs: Any) -> Any:
    """`limits` maps a worker's name to the bytes that its tasks may reserve in total."""
    function = pickle.loads(payload)  # Before the BLAS limit, since an import can load a BLAS.
    worker = _current_task.worker = get_worker()
    _current_task.completed_size, _current_task.report_time = 0.0, time.monotonic()
    with _reserve_memory(task_bytes, limits.get(str(worker.name), 0)), limit_blas_threads():
        return function(*inputs)


def report_progress(size: float) -> None:
    """Reports the completed `size` of the current part. Raises an error on cancellation."""
    worker = _current_task.worker
    key, is_cancelled = worker.get_current_task(), worker.status in (Status.closing, Status.closed)
    # Dask has no public API for this. Without `state.tasks`, a cancelled task runs to completion.
    with suppress(AttributeError):
        task = worker.state.tasks.get(key)
        is_cancelled |= task is None or task.state == "cancelled"
    if is_cancelled:
        raise LexwalkError("The task was cancelled.")
    if time.monotonic() - _current_task.report_time > _REPORT_INTERVAL_SECONDS:
        _current_task.report_time = time.monotonic()
        worker.log_event(PROGRESS_TOPIC, [key, float(_current_task.completed_size + size)])


def get_job_cached(load: Callable[..., T], *arguments: Hashable) -> T:
    """A process's tasks share the result until another job starts. They must not modify it."""
    with _job_cache_lock:
        if (value := _job_cache.get((load, arguments))) is None:
            value = _job_cache[load, arguments] = load(*arguments)
        return value


def write_batch(
    job_key: str, directory: Directory | None, batch: Batch
) -> dict[int, Manifest] | LexwalkError:
    """Returns a `LexwalkError` instead of raising it, or Dask would log its traceback."""
    if _job_cache.get(None) != job_key:
        _job_cache.clear()
        _job_cache[None] = job_key
    manifests = {}
    try:
        report_progress(0)
        load_shared = batch[0][1].load_shared
        shared_inputs = (load_shared(),) if load_shared else ()
        for index, part in batch:
            if not directory:
                manifest = part.write()
            # A worker that failed during this batch may have completed the part.
            elif (manifest := (output := directory / index).read_manifest()) is None:
                manifest = output.write_manifest(part.write(output, *shared_inputs) or {})
            manifests[index] = manifest or {}
            _current_task.completed_size += part.size
            report_progress(0)
    except LexwalkError as error:
        return error.with_traceback(None)
    return manifests
