"""`--detach`: restarts the command in the background, and returns once a worker has joined."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs
import psutil

from lexwalk.formatting import escape_controls
from lexwalk.store.leases import read_latest_lease
from lexwalk.store.run import Run
from lexwalk.workflow.file import read_workflow

_POLL_INTERVAL_SECONDS = 0.25
_JOIN_TIMEOUT_SECONDS = 45  # Covers an SSH login, but not a wait in a job queue.


def run_detached(arguments: Sequence[str], options: Mapping[str, Any]) -> int:
    """A failure before the first task is reported here, with the child's message and status."""
    if (location := options["run"]) is None:
        location = read_workflow(Path(options["workflow"])).run
    run = Run(location)
    log_directory = platformdirs.user_log_path("lexwalk", ensure_exists=True)
    descriptor, log_path = tempfile.mkstemp(".log", time.strftime("%Y%m%d-%H%M%S-"), log_directory)
    # -P prevents a file in the working directory from shadowing a library.
    command = [sys.executable, "-P", "-m", "lexwalk", *(a for a in arguments if a != "--detach")]
    flags = getattr(subprocess, "DETACHED_PROCESS", 0)
    with open(descriptor, "wb") as log:  # noqa: PTH123
        streams: Any = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        child = subprocess.Popen(command, start_new_session=True, creationflags=flags, **streams)
    has_workers, wait_seconds = False, 0.0
    try:
        with Path(log_path).open(errors="replace") as output:
            while child.poll() is None and not has_workers and wait_seconds < _JOIN_TIMEOUT_SECONDS:
                time.sleep(_POLL_INTERVAL_SECONDS)
                record = _read_lease_record(run, child.pid)
                has_workers = bool(record.get("workers"))
                wait_seconds += _POLL_INTERVAL_SECONDS * ("dashboard" in record)
                print(output.read(), end="", file=sys.stderr, flush=True)
            print(output.read(), end="", file=sys.stderr, flush=True)
    except BaseException:
        child.terminate()
        raise
    if child.returncode is not None:
        Path(log_path).unlink()
        return child.returncode if child.returncode >= 0 else 1
    if not has_workers:
        print("No worker has joined yet, so none has been validated. Check the status later.")
    log_path, location = escape_controls(log_path), escape_controls(location)
    print(f"Running in the background as process {child.pid}. Its log is {log_path}")
    print(f"Follow it with `lexwalk status`, or end it with `lexwalk stop`, on {location}")
    return 0


def _read_lease_record(run: Run, pid: int) -> Mapping[str, Any]:
    """Empty unless process `pid` holds the run's lease."""
    lease = read_latest_lease(run)
    if not lease or lease.has_ended or not lease.is_process_alive():
        return {}
    # On Windows, a virtual environment's Python starts the base interpreter as its child.
    pids = [pid, *(child.pid for child in psutil.Process(pid).children())]
    return lease.record if lease.record["pid"] in pids else {}
