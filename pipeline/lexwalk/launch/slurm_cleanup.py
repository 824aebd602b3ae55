"""Cancels a cluster's Slurm jobs and deletes its TLS key when the client exits, even by SIGKILL.

Runs as `slurm_cleanup DIRECTORY` and waits for stdin. The directory's name is also the job name.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

CLEAN_SHUTDOWN = b"."  # The client sends this if it has no sbatch call in progress.
CONFIG_FILE = "worker-config.json"
_CANCEL_ATTEMPTS, _RETRY_SECONDS = 60, 5


def run_slurm(program: str, job_name: str, *options: str) -> subprocess.CompletedProcess[str]:
    """Runs squeue or scancel on one cluster's jobs, without the user's default filters."""
    prefixes = ("SQUEUE_", "SCANCEL_")
    env = {key: value for key, value in os.environ.items() if not key.startswith(prefixes)}
    command = [program, f"--name={job_name}", f"--user={os.getuid()}", *options]
    return subprocess.run(command, env=env, capture_output=True, text=True, start_new_session=True)


def _cancel_jobs(job_name: str) -> None:
    for _ in range(_CANCEL_ATTEMPTS):
        if run_slurm("scancel", job_name).returncode == 0:
            return
        time.sleep(_RETRY_SECONDS)


def main(directory: Path) -> None:
    # A logout may signal all of the user's processes. This one must outlive the client.
    for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    is_clean_shutdown = os.read(0, 1) == CLEAN_SHUTDOWN
    # Deleted first, so that a job that starts from now on exits immediately.
    with suppress(OSError):
        (directory / CONFIG_FILE).unlink()
    _cancel_jobs(directory.name)
    if not is_clean_shutdown:
        # An sbatch call that was in progress may have submitted another job.
        time.sleep(_RETRY_SECONDS)
        _cancel_jobs(directory.name)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
