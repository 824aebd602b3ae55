"""Time one command on an external Dask cluster of 1 and of N workers, each pinned to one core.

Usage: python -m benchmarks.scaling [--workers N] [--repeat N] -- train CORPUS... [SETTINGS]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from distributed import Client

_LOOPBACK_FLAGS = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("command", nargs="+", help="a Lexwalk command, without -o")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if not 1 < options.workers <= len(cores):
        parser.error(f"--workers must be from 2 to this machine's {len(cores)} cores")
    seconds: dict[int, list[float]] = {1: [], options.workers: []}
    for _ in range(options.repeat):
        for worker_count, durations in seconds.items():
            durations.append(time_command(options.command, cores[:worker_count]))
            print(f"{worker_count} worker(s): {durations[-1]:.1f} s", flush=True)
    single_seconds, parallel_seconds = map(median, seconds.values())
    print(f"Speed-up: {single_seconds / parallel_seconds:.2f}x")


def time_command(command: list[str], cores: list[int]) -> float:
    """The command's wall time, on new workers that have not imported Lexwalk."""
    with ExitStack() as cleanup:
        directory = Path(
            cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lexwalk-scaling-"))
        )
        connection_flags = ["--scheduler-file", str(directory / "scheduler.json"), *_LOOPBACK_FLAGS]

        def start_dask(*arguments: str) -> int:
            dask_command = [sys.executable, "-m", "dask", *arguments, *connection_flags]
            process = cleanup.enter_context(
                subprocess.Popen(dask_command, stderr=subprocess.DEVNULL)
            )
            cleanup.callback(process.kill)
            return process.pid

        start_dask("scheduler", "--port", "0")
        for core in cores:
            pid = start_dask("worker", "--no-nanny", "--nthreads", "1", "--memory-limit", "4GB")
            os.sched_setaffinity(pid, {core})
        with Client(scheduler_file=connection_flags[1]) as client:
            client.wait_for_workers(len(cores))
        address = json.loads(Path(connection_flags[1]).read_bytes())["address"]
        target_flags = ["-o", str(directory / "run"), "--scheduler", address]
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "lexwalk", *command, *target_flags], check=True)
        return time.perf_counter() - start_time


if __name__ == "__main__":
    main()
