"""Renews a run's lease while a command runs, and records the command's final status."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lexwalk.errors import LexwalkError, StoppedError
from lexwalk.execution.progress import ProgressReporter
from lexwalk.store import leases
from lexwalk.store.run import Run

_log = logging.getLogger("lexwalk")
_JOIN_TIMEOUT_SECONDS = 10


@contextmanager
def run_periodically(callback: Callable[[], object], interval: float) -> Iterator[None]:
    """Calls `callback` on a background thread, and ignores errors, which may be transient."""
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.wait(interval):
            try:
                callback()
            except Exception:
                _log.debug("%s failed", callback, exc_info=True)

    thread = threading.Thread(target=run_loop, name="lexwalk", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(_JOIN_TIMEOUT_SECONDS)


def get_final_status(error: BaseException | None) -> dict[str, Any]:
    if error is None:
        return {"state": "finished"}
    if isinstance(error, KeyboardInterrupt | StoppedError):
        return {"state": "stopped"}
    # Every store client can read this, so it omits library messages and worker output.
    message = str(error) if isinstance(error, LexwalkError) else type(error).__name__
    return {"state": "failed", "error": message.partition("\n")[0]}


class Heartbeat:
    def __init__(self, run: Run, reporter: ProgressReporter) -> None:
        self.run, self.reporter = run, reporter
        self._is_stop_requested = self._is_lease_lost = False
        self.lease = leases.acquire_lease(run, reporter.get_status(), reporter.log_message)

    def raise_if_stopped(self) -> None:
        if self._is_lease_lost:
            raise self.run.fence.create_error()
        if self._is_stop_requested:
            raise StoppedError("Stopped by `lexwalk stop`. Rerun the command to resume.")

    @contextmanager
    def run_heartbeat(self) -> Iterator[None]:
        failure = None
        try:
            with run_periodically(self._send_heartbeat, leases.HEARTBEAT_SECONDS):
                self.run.remove_texts()
                yield
        except BaseException as error:
            failure = error
            with suppress(LexwalkError, OSError):
                self.run.remove_texts(retry_enabled=False)
            raise
        finally:
            # If the store is unavailable, the lease expires instead.
            with suppress(LexwalkError, OSError):
                self.lease.release(self.reporter.get_status() | get_final_status(failure))

    def _send_heartbeat(self) -> None:
        self._is_stop_requested = self._is_stop_requested or self.lease.is_stop_requested()
        if not self._is_lease_lost:
            self._is_lease_lost = not self.lease.send_heartbeat(self.reporter.get_status())
