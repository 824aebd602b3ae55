"""Keeps each launcher at its target worker count, and detects when no worker can start.

Dask's adaptive scaling sizes a cluster by the scheduler's task count. Lexwalk submits only a few
tasks per thread, so here any unfinished task scales the cluster to its maximum.
"""

import itertools
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from lexwalk.errors import LexwalkError
from lexwalk.launch.launcher import RETIRING_TOPIC, WorkerLauncher

_POLL_INTERVAL_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 60
_RECOVERY_ATTEMPTS = 15  # About ten minutes of failed starts, if a worker has joined before.
_log = logging.getLogger("lexwalk")


class WorkerTrackerPlugin(SchedulerPlugin):
    """Worker names by state. The public sets only grow, so other threads can read them unlocked."""

    def __init__(self) -> None:
        self.joined_names: set[str] = set()
        self.retiring_names: set[str] = set()
        self.removed_names: set[str] = set()
        self._names: dict[str, str] = {}
        self._active_tasks: set[Any] = set()
        self._changed_at = time.monotonic()

    def get_idle_seconds(self) -> float:
        """0 without workers, since the client may be waiting for one."""
        return 0 if self._active_tasks or not self._names else time.monotonic() - self._changed_at

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        if not self._names:
            self._changed_at = time.monotonic()
        self._names[worker] = str(scheduler.workers[worker].name)
        self.joined_names.add(self._names[worker])

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        if name := self._names.pop(worker, None):
            self.removed_names.add(name)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == RETIRING_TOPIC:
            self.retiring_names.add(msg)

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self._changed_at = time.monotonic()
        if finish in ("waiting", "no-worker", "queued", "processing"):
            self._active_tasks.add(key)
        else:
            self._active_tasks.discard(key)


class WorkerGroup:
    """The workers of one launcher."""

    def __init__(self, launcher: WorkerLauncher, tracker: WorkerTrackerPlugin, ids: Iterator[int]):
        self._launcher, self._policy = launcher, launcher.policy
        self._tracker, self._ids = tracker, ids
        self._workers: list[str] = []
        self._pending: dict[str, float] = {}  # Start times of the workers that have not joined.
        self.has_ever_joined = self._has_warned = False
        self._failure_count, self._retry_at = 0, 0.0
        self._last_error: LexwalkError | None = None

    def get_fatal_error(self) -> LexwalkError | None:
        if self.has_ever_joined and len(self._workers) > len(self._pending):
            return None
        limit = _RECOVERY_ATTEMPTS if self.has_ever_joined else self._policy.initial_attempts
        return self._last_error if self._failure_count >= limit else None

    def reconcile_workers(self) -> bool:
        """Starts or stops at most one worker, and returns whether it did."""
        self._poll_workers()
        is_idle = self._tracker.get_idle_seconds() > self._policy.idle_timeout
        target_count = self._policy.min_workers if is_idle else self._policy.max_workers
        # A retiring worker's replacement is queued while it finishes its tasks.
        active_names = [name for name in self._workers if name not in self._tracker.retiring_names]
        if len(active_names) > target_count:
            name = min(active_names, key=lambda name: name not in self._pending)
            self._launcher.stop_worker(name)
            self._remove_worker(name)
            return True
        can_start = len(self._pending) < self._policy.max_pending
        if len(active_names) < target_count and can_start and time.monotonic() >= self._retry_at:
            self._start_worker(f"worker-{next(self._ids)}")
            return True
        return False

    def _poll_workers(self) -> None:
        launcher, tracker, timeout = self._launcher, self._tracker, self._policy.join_timeout
        exits = launcher.reap_workers()
        for name, started_at in list(self._pending.items()):
            if name in tracker.joined_names:
                del self._pending[name]
                self.has_ever_joined, self._failure_count, self._has_warned = True, 0, False
            elif time.monotonic() - started_at > timeout and name not in exits:
                exits[name] = f"It was stopped after {timeout:.0f} s. {launcher.stop_worker(name)}"
        for name in self._workers:
            # The scheduler also removes a worker that hangs.
            if name in tracker.removed_names and name not in tracker.retiring_names:
                exits[name] = exits[name] if name in exits else launcher.stop_worker(name)
        for name, message in exits.items():
            if name in self._pending:
                self._record_failure(LexwalkError(message))
            elif name not in tracker.retiring_names:
                _log.warning("Replacing a lost worker %s. %s", launcher.label, message)
            self._remove_worker(name)

    def _start_worker(self, name: str) -> None:
        try:
            self._launcher.start_worker(name)
        except LexwalkError as error:
            if self._workers:
                # Probably a limit on the job count, so continue with the accepted jobs.
                self._retry_at = time.monotonic() + _MAX_BACKOFF_SECONDS
                self._warn_once(f"Cannot start another worker {self._launcher.label}. {error}")
            else:
                self._failure_count = max(self._failure_count, self._policy.initial_attempts - 1)
                self._record_failure(error)
        else:
            self._workers.append(name)
            self._pending[name] = time.monotonic()

    def _remove_worker(self, name: str) -> None:
        self._workers.remove(name)
        self._pending.pop(name, None)

    def _record_failure(self, error: LexwalkError) -> None:
        self._last_error = type(error)(f"Cannot start a worker {self._launcher.label}. {error}")
        # Failures within one backoff interval count once.
        if (now := time.monotonic()) >= self._retry_at:
            self._failure_count += 1
            self._retry_at = now + min(2**self._failure_count, _MAX_BACKOFF_SECONDS)
        if self.has_ever_joined:
            self._warn_once(f"{self._last_error}\nLexwalk will retry.")

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            _log.warning("%s", message)
        self._has_warned = True


class Autoscaler(threading.Thread):
    """A separate thread, since the client's thread may block for long periods."""

    def __init__(self, launchers: Sequence[WorkerLauncher], tracker: WorkerTrackerPlugin) -> None:
        super().__init__(name="lexwalk-autoscaler", daemon=True)
        ids = itertools.count()
        self._groups = [WorkerGroup(launcher, tracker, ids) for launcher in launchers]
        self._stop_event = threading.Event()
        self.error: Exception | None = None

    def close(self) -> None:
        self._stop_event.set()
        self.join()

    def run(self) -> None:
        try:
            while not self._stop_event.is_set():
                changes = [group.reconcile_workers() for group in self._groups]
                errors = [group.get_fatal_error() for group in self._groups]
                for group, error in zip(self._groups, errors, strict=True):
                    # A group that never had a worker is misconfigured. Others may recover.
                    if error and (all(errors) or not group.has_ever_joined):
                        raise error
                self._stop_event.wait(0 if any(changes) else _POLL_INTERVAL_SECONDS)
        except Exception as error:
            self.error = error
