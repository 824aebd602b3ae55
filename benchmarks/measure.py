"""The wall time and peak memory of one command and all its child processes."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import psutil

LEXWALK = [sys.executable, "-m", "lexwalk"]
LOG_FILE = "log.txt"
_SAMPLE_INTERVAL_SECONDS = 0.05
# Finding children reads every process on the machine, so it is done less often.
_SAMPLES_PER_SCAN = 10
# These override OpenBLAS's choice of kernels, and can slow any tool severalfold.
_UNSET_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


class BenchmarkError(Exception):
    """An expected failure, which is reported without a traceback."""


@dataclass(frozen=True)
class Command:
    """A program with its arguments. Relative paths are resolved against the output directory."""

    arguments: list[str]
    stdin: Path | None = None
    stdout: str | None = None
    environment: dict[str, str] = field(default_factory=dict)


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def measure_command(command: Command, directory: Path) -> Cost:
    """Run `command` in `directory`, and append its output to `LOG_FILE` there."""
    with ExitStack() as stack:
        log_file = stack.enter_context((directory / LOG_FILE).open("ab"))
        stdin = stack.enter_context(
            (directory / command.stdin if command.stdin else Path(os.devnull)).open("rb")
        )
        stdout = (
            stack.enter_context((directory / command.stdout).open("wb"))
            if command.stdout
            else log_file
        )
        start_time = time.perf_counter()
        process = subprocess.Popen(
            command.arguments,
            stdin=stdin,
            stdout=stdout,
            stderr=log_file,
            cwd=directory,
            env=_create_environment() | command.environment,
        )
        with _TreeSampler(process.pid) as sampler:
            max_rss = _wait_for_max_rss(process)
            seconds = time.perf_counter() - start_time
    if process.returncode:
        tail = (directory / LOG_FILE).read_text(encoding="utf-8", errors="replace")[-2000:]
        raise BenchmarkError(
            f"{' '.join(command.arguments)} exited with status {process.returncode}:\n{tail}"
        )
    return Cost(seconds, max(sampler.peak_bytes, max_rss))


def _create_environment() -> dict[str, str]:
    environment = {
        name: value for name, value in os.environ.items() if name not in _UNSET_VARIABLES
    }
    # The peer scripts are modules of this package, and run in another directory.
    roots = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, roots))}


def _wait_for_max_rss(process: subprocess.Popen[bytes]) -> int:
    """Wait for exit, and return the peak RSS of the tree's largest process, or 0 if unknown."""
    if sys.platform == "win32":
        process.wait()
        return 0
    import resource

    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    # On Linux a child inherits `ru_maxrss`, so only a value above this process's is valid.
    if usage.ru_maxrss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        return 0
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class PeakSampler(threading.Thread):
    """A thread whose `run` updates `peak_bytes` until the `with` block exits."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.peak_bytes = 0
        self._stop_event = threading.Event()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self.join()


class _TreeSampler(PeakSampler):
    """Samples the summed resident memory of a process and its descendants."""

    def __init__(self, pid: int) -> None:
        super().__init__()
        self._pid = pid

    def run(self) -> None:
        processes = []
        for sample_index in count():
            if sample_index % _SAMPLES_PER_SCAN == 0:
                with suppress(psutil.Error):
                    root = psutil.Process(self._pid)
                    processes = [root, *root.children(recursive=True)]
            self.peak_bytes = max(self.peak_bytes, sum(map(_get_rss, processes)))
            if self._stop_event.wait(_SAMPLE_INTERVAL_SECONDS):
                return


def _get_rss(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.Error:  # It has exited since the last scan.
        return 0
    return int(memory.rss)
