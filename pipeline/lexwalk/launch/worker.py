"""A launched worker process: its command, and its Dask worker from registration to retirement."""

import asyncio
import logging
import math
import random
import shlex
import socket
import time
from contextlib import suppress
from typing import Any

import dask.config
from distributed import Security, Status, Worker
from distributed.comm.addressing import get_address_host_port
from tornado.httpserver import HTTPServer
from tornado.web import Application

from lexwalk.errors import LexwalkError
from lexwalk.launch.launcher import RETIRING_TOPIC, WorkerConfig

WORKER_DASK_CONFIG: dict[str, object] = {
    # Task results are small manifests, so spilling would free nothing.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    # The sampling profiler contends with tasks for the GIL.
    "distributed.worker.profile.enabled": False,
}
_CONNECT_TIMEOUT = 60
_PAUSE_TIMEOUT = 10
_DRAIN_SECONDS = 600  # A worker stops accepting tasks this long before `walltime`.


class WorkerWithoutHttp(Worker):
    """A worker without an HTTP server, which Dask would start even with no dashboard."""

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        self.http_server = HTTPServer(Application())


def create_security(certificate: str, private_key: str) -> Security:
    roles = ("client", "scheduler", "worker")
    options = {f"tls_{role}_cert": certificate for role in roles}
    options |= {f"tls_{role}_key": private_key for role in roles}
    return Security(require_encryption=True, tls_ca_file=certificate, **options)


def build_worker_command(python: str, name: str) -> list[str]:
    # -P prevents a file in the working directory from shadowing a library.
    return [python, "-P", "-m", "lexwalk.launch.worker_main", name]


def build_shell_command(python: str, name: str) -> str:
    """Quotes all but a leading ~/, which the shell on the worker's host must expand."""
    home = "~/" if python.startswith("~/") else ""
    return home + shlex.join(build_worker_command(python.removeprefix(home), name))


async def run_worker(config: WorkerConfig, name: str, job_start: float) -> None:
    dask.config.set(WORKER_DASK_CONFIG)
    logging.getLogger("distributed").setLevel(logging.WARNING)
    worker = await WorkerWithoutHttp(
        config.scheduler_address,
        name=name,
        host=_find_local_address(config.scheduler_address),
        # Used only if Dask stops calling `start_http_server`, which is undocumented.
        dashboard_address="127.0.0.1:0",
        nthreads=config.thread_count,
        memory_limit=config.memory_bytes,
        security=create_security(*config.tls_keys),
        death_timeout=5 * _CONNECT_TIMEOUT,
    )
    drain_at, deadline = compute_retirement_times(config, job_start)
    healthy_at = time.monotonic()
    while worker.status in (Status.running, Status.paused):
        if worker.status == Status.running or worker.state.executing_count:
            healthy_at = time.monotonic()
        elif time.monotonic() - healthy_at > _PAUSE_TIMEOUT:
            # Dask pauses a worker near its memory limit, and an idle one would never resume.
            raise LexwalkError("It stayed paused while idle. Increase the profile's memory.")
        if time.time() > drain_at:
            return await _retire_worker(worker, deadline)
        await asyncio.sleep(0.5)


def compute_retirement_times(config: WorkerConfig, job_start: float) -> tuple[float, float]:
    """When a worker that joins now must stop accepting tasks, and abort its running tasks."""
    if config.walltime is None:
        return math.inf, math.inf
    job_end, margin = job_start + config.walltime, min(_DRAIN_SECONDS, config.walltime / 4)
    # Jitter, so that jobs that started together are not all replaced together.
    drain_at = job_end - margin * random.uniform(1, 1.5)
    return min(drain_at, time.time() + (config.retire_after or math.inf)), job_end - margin / 10


async def _retire_worker(worker: Worker, deadline: float) -> None:
    """Lets the running tasks finish, which Dask's `lifetime` option does not."""
    worker.log_event(RETIRING_TOPIC, worker.name)
    worker.status = Status.closing_gracefully
    while worker.state.executing_count and time.time() < deadline:
        await asyncio.sleep(0.2)
        if worker.status != Status.closing_gracefully:
            return
    await asyncio.sleep(1)  # For the client to fetch the last results.
    # Without `unregister`, the tasks queued here count as failed. That is also the fallback
    # if this undocumented RPC changes: Dask then retries them on other workers.
    with suppress(Exception):
        request = worker.scheduler.unregister(
            address=worker.address, expected=True, stimulus_id=f"retire-{worker.name}"
        )
        await asyncio.wait_for(request, _CONNECT_TIMEOUT)


def _find_local_address(scheduler: str) -> str:
    """The address routed to `scheduler`. Dask would listen on all, and retry without an error."""
    try:
        with socket.create_connection(get_address_host_port(scheduler), _CONNECT_TIMEOUT) as probe:
            return probe.getsockname()[0]
    except OSError as error:
        cause = f"{socket.gethostname()} cannot reach the scheduler at {scheduler}: {error}."
        hint = "Set the profile's `listen` to a reachable interface, and `port` to an open port."
        raise LexwalkError(f"{cause} {hint}") from None
