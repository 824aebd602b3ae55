"""Subprocesses for the tests: commands, external Dask schedulers and workers, and an S3 server."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from tests.support import SMALL_BLOCKS

TIMEOUT_SECONDS = 300
SECRET = "dummy-secret-4fd1c9"
# Several blocks in every stage, but few enough files for a slow S3 server.
FEW_BLOCKS = SMALL_BLOCKS | {
    "chunk_bytes": 120_000,
    "segment_tokens": 40_000,
    "band_cells": 60_000,
    "band_rows": 300,
    "tile": 300,
    "block_pairs": 20_000,
    "shard_words": 128,
}

# When started in the background, pytest ignores SIGINT, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def wait_until(condition, get_message=lambda: "wait_until timed out"):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, get_message()
        time.sleep(0.05)
    return result


def get_s3_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "FSSPEC_S3_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key-77b0e2",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def kill_process_tree(process):
    if process.poll() is None:
        for target in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                target.kill()
    process.wait()


class Process(subprocess.Popen):
    def __init__(self, command, log, **options):
        self._log = log
        with log.open("wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            super().__init__(list(map(str, command)), **streams, **options)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for_output(self, pattern):
        """Waits until the output matches `pattern`, and returns the match."""

        def search_output():
            has_exited = self.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not has_exited, self.output
            return match

        return wait_until(search_output)

    def wait_for_exit(self, status=0):
        assert self.wait(TIMEOUT_SECONDS) == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output


class Processes:
    """Starts processes, and kills the remaining ones on `close`."""

    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self._directory, self._processes = directory, []
        self.environment = {
            "DASK_LEXWALK__LAYOUT": repr(FEW_BLOCKS),
            "DASK_TEMPORARY_DIRECTORY": str(directory),
            "XDG_STATE_HOME": str(directory),
        }

    def close(self):
        for process in reversed(self._processes):
            kill_process_tree(process)

    def start_python(self, *arguments, prefix=(), env=(), **options):
        log = self._directory / f"{len(self._processes)}.log"
        environment = os.environ | self.environment | dict(env)
        command = [*prefix, sys.executable, *arguments]
        self._processes.append(Process(command, log, env=environment, **options))
        return self._processes[-1]

    def start_lexwalk(self, *arguments, **options):
        return self.start_python("-m", "lexwalk", *arguments, **options)

    def start_scheduler(self, *flags, host="127.0.0.1", port=0, **options):
        listeners = ["--host", host, "--port", port, "--dashboard-address", "127.0.0.1:0"]
        process = self.start_python("-m", "dask", "scheduler", *listeners, *flags, **options)
        process.address = process.wait_for_output(r"Scheduler at:\s+(\S+)")[1]
        return process

    def start_workers(self, address, count=1, *flags, host="127.0.0.1", memory="1GB", **options):
        listeners = ["--host", host, "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        sizes = ["--no-nanny", "--nthreads", 1, "--memory-limit", memory]
        command = ["-m", "dask", "worker", address, *listeners, *sizes, *flags]
        workers = [self.start_python(*command, **options) for _ in range(count)]
        for worker in workers:
            worker.address = worker.wait_for_output(r"Start worker at:\s+(\S+)")[1]
            worker.wait_for_output("Registered to")
        return workers

    def start_s3(self, host="127.0.0.1", **options):
        """Returns the endpoint."""
        server = self.start_python("-m", "moto.server", "-H", host, "-p", 0, **options)
        return server.wait_for_output(r"Running on (http://\S+:\d+)")[1]


# Long enough that training is still running after its first sweep, even on a fast machine.
LONG_JOB = ("--dim", 12, "--epochs", 60)
TRAINING_STARTED_PATTERN = "sweep 1,"
ENDLESS_JOB = ("--dim", 12, "--epochs", 2000)
