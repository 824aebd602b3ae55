"""An external Dask scheduler and its workers, as processes that listen on loopback."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from distributed import Client, Worker

_JOIN_TIMEOUT_SECONDS = 900


@contextmanager
def start_external_cluster(
    directory: Path, process_count: int, workers_per_process: int, memory_bytes: int
) -> Iterator[Client]:
    """Every worker has one thread. Each worker process uses about 0.2 GB."""
    scheduler_file = str(directory / "scheduler.json")
    with ExitStack() as cleanup:
        log_file = cleanup.enter_context((directory / "cluster.log").open("wb"))

        def start_module(*arguments: object) -> None:
            command = [sys.executable, "-m", *map(str, arguments)]
            process = subprocess.Popen(command, stdout=log_file, stderr=log_file)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)

        listen_flags = "--host", "127.0.0.1", "--port", 0, "--dashboard-address", "127.0.0.1:0"
        start_module("dask", "scheduler", *listen_flags, "--scheduler-file", scheduler_file)
        for _ in range(process_count):
            start_module(__name__, scheduler_file, workers_per_process, memory_bytes, directory)
        client = Client(
            scheduler_file=scheduler_file, set_as_default=False, timeout=_JOIN_TIMEOUT_SECONDS
        )
        cleanup.callback(client.close)
        if process_count:
            client.wait_for_workers(process_count * workers_per_process, _JOIN_TIMEOUT_SECONDS)
        yield client


def get_scheduler_rss(client: Client) -> int:
    return client.run_on_scheduler(_get_rss)


def _get_rss() -> int:
    return int(psutil.Process().memory_info().rss)


async def _run_workers(
    scheduler_file: str, worker_count: str, memory_bytes: str, directory: str
) -> None:
    for _ in range(int(worker_count)):
        worker = await Worker(
            scheduler_file=scheduler_file,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            nthreads=1,
            memory_limit=int(memory_bytes),
            local_directory=directory,
        )
    await worker.finished()


if __name__ == "__main__":
    asyncio.run(_run_workers(*sys.argv[1:]))
