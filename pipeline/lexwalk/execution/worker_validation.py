"""Tracks the connected workers, and validates each before it receives a task."""

import asyncio
import hashlib
import logging
import math
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import tenacity
from distributed import Client

from lexwalk.errors import InputError, LexwalkError
from lexwalk.store.leases import Lease

# Raises an error that describes how this process differs from the client.
WorkerCheck = Callable[[], None]
_log = logging.getLogger("lexwalk")
_MAX_CONCURRENT_CHECKS = 32
_INITIAL_TIMEOUT_SECONDS = 120
RECHECK_SECONDS = 20
# The timeout while every worker is invalid. It applies only if a worker was valid before.
_NO_VALID_WORKER_TIMEOUT_SECONDS = 600
_HINT = "All workers need the same Lexwalk, and the same absolute corpus and run paths or URLs."


class WorkerInfo(NamedTuple):
    address: str
    name: str
    thread_count: int
    memory_limit: int | None

    def __str__(self) -> str:
        return self.address if self.name == self.address else f"{self.name} at {self.address}"


@dataclass
class _Validation:
    error: str | None = None  # None until the first result, and "" for a valid worker.
    next_check_time: float = 0
    is_logged: bool = False


def fetch_workers(client: Any) -> dict[WorkerInfo, Any]:
    """Avoids `scheduler_info`, which can return a cached value that lists no workers."""
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    return {
        WorkerInfo(address, str(info["name"]), info["nthreads"], info["memory_limit"]): info
        for address, info in sorted(workers.items())
        if info["status"] in ("running", "paused")
    }


@cache
def compute_code_fingerprint() -> str:
    """Hashes the source, since two checkouts can differ under one version number."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    source = "".join(path.read_text("utf-8") for path in paths)
    return hashlib.sha256(source.encode()).hexdigest()[:12]


def check_store(lease: Lease) -> None:
    location = lease.directory.storage.format_location(lease.directory.path.parents[1])
    if (lease.directory.read_manifest() or {}).get("token") != lease.record["token"]:
        raise LexwalkError(f"it does not see the run at {location}")
    probe = lease.directory / f"probe-{uuid.uuid4().hex}"
    probe.write_manifest({})
    probe.remove()


async def run_checks(pickled_checks: bytes, dask_worker: object) -> str:
    """Returns the first error message, or "". Uses a thread, so that slow imports and a slow store
    do not block the worker's heartbeat."""
    # Python 3.11 can deadlock if a thread starts while Dask's profiler samples (CPython gh-106883).
    callbacks = getattr(dask_worker, "periodic_callbacks", {})
    if sys.version_info[:2] == (3, 11) and "profile" in callbacks:
        callbacks["profile"].stop()
    try:
        for check in await asyncio.to_thread(pickle.loads, pickled_checks):
            await asyncio.to_thread(check)
    except (LexwalkError, OSError, ImportError) as error:
        return str(error) or repr(error)
    return ""


def _describe_code_mismatch(fingerprint: object) -> str:
    if isinstance(fingerprint, Exception):
        return f"it has no matching Lexwalk ({fingerprint})"
    if fingerprint != compute_code_fingerprint():
        return f"it has another Lexwalk (source {fingerprint}, not {compute_code_fingerprint()})"
    return ""


class WorkerValidator:
    """Rereads `checks` for each worker, since the list shrinks as stages complete."""

    def __init__(self, client: Client, lease: Lease, checks: Sequence[WorkerCheck]) -> None:
        self._client, self._lease, self._checks = client, lease, checks
        self._pool = ThreadPoolExecutor(_MAX_CONCURRENT_CHECKS)
        self._validations: dict[WorkerInfo, _Validation] = {}
        self._deadline = 0.0
        self.largest_worker_bytes = 0
        self.paused_workers: set[WorkerInfo] = set()  # They start no task until memory is freed.

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def validate_cluster(self) -> None:
        """Before the first task, an invalid scheduler or any invalid worker fails the command."""
        try:
            fingerprint = self._client.run_on_scheduler(compute_code_fingerprint)
        except (ImportError, AttributeError) as import_error:
            fingerprint = import_error
        if error := _describe_code_mismatch(fingerprint):
            raise InputError(f"The scheduler cannot be used: {error}. Install the same Lexwalk.")
        wait(self.poll_workers(), _INITIAL_TIMEOUT_SECONDS)
        self._raise_errors()

    def poll_workers(self) -> list["Future[None]"]:
        """Starts validating new workers, and invalid workers again after `RECHECK_SECONDS`."""
        workers = fetch_workers(self._client)
        usage = (info["metrics"].get("memory", 0) for info in workers.values())
        self.largest_worker_bytes = max(usage, default=0)
        self.paused_workers = {w for w, info in workers.items() if info["status"] == "paused"}
        self._validations = {w: self._validations.get(w, _Validation()) for w in workers}
        futures = []
        for worker, validation in self._validations.items():
            if time.monotonic() > validation.next_check_time:
                validation.next_check_time = math.inf
                futures.append(self._pool.submit(self._validate_worker, worker, validation))
        return futures

    def get_valid_workers(self) -> list[WorkerInfo]:
        """An invalid worker that joins later is logged and left idle, so that the run continues."""
        validations, errors = self._validations, self.get_errors()
        valid_workers = [worker for worker, v in validations.items() if v.error == ""]
        if valid_workers or (self._deadline and not errors):
            self._deadline = time.monotonic() + _NO_VALID_WORKER_TIMEOUT_SECONDS
        elif len(errors) == len(validations) and time.monotonic() > self._deadline:
            self._raise_errors()
        for worker, validation in validations.items():
            if validation.error and not validation.is_logged:
                validation.is_logged = True
                _log.warning("Worker %s gets no tasks: %s.", worker, validation.error)
        return valid_workers

    def get_errors(self) -> dict[WorkerInfo, str]:
        return {worker: v.error for worker, v in self._validations.items() if v.error}

    def _raise_errors(self) -> None:
        if errors := self.get_errors():
            lines = [f"Worker {w} cannot be used: {error}." for w, error in errors.items()]
            raise InputError(" ".join([*lines, _HINT]))

    def _validate_worker(self, worker: WorkerInfo, validation: _Validation) -> None:
        delay = 0.0  # After an exception, the next poll retries.
        try:
            validation.error = self._check_worker(worker).rstrip(".")
            delay = RECHECK_SECONDS if validation.error else math.inf
        finally:
            validation.next_check_time = time.monotonic() + delay

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(OSError),
        stop=tenacity.stop_after_attempt(3),
        wait=tenacity.wait_fixed(2),
        retry_error_callback=lambda _: "the scheduler cannot connect to its port",
    )
    def _check_worker(self, worker: WorkerInfo) -> str:
        def call_worker(function: Callable[..., Any], *args: Any) -> Any:
            results = self._client.run(function, *args, workers=[worker.address], on_error="return")
            if isinstance(result := results[worker.address], OSError):
                raise result
            return result

        if error := _describe_code_mismatch(call_worker(compute_code_fingerprint)):
            return error
        checks = pickle.dumps([partial(check_store, self._lease), *self._checks])
        result = call_worker(run_checks, checks)
        return result if isinstance(result, str) else repr(result)
