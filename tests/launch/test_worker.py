"""Retirement times, and the fallbacks for the undocumented parts of Dask's Worker."""

import asyncio
from unittest.mock import AsyncMock, Mock

import psutil
import pytest
from distributed import Scheduler, Status

from lexwalk.launch import worker
from lexwalk.launch.launcher import WorkerConfig
from lexwalk.launch.start import generate_tls_keys


@pytest.mark.parametrize(("walltime", "margin"), [(120, 30), (4 * 3600, 600)])
def test_retirement_is_relative_to_job_start(walltime, margin):
    config = WorkerConfig("", ("", ""), 1, 1, "", [], walltime=walltime)
    drain_at, deadline = worker.compute_retirement_times(config, job_start=1000)
    job_end = 1000 + walltime
    assert job_end - 1.5 * margin <= drain_at <= job_end - margin < deadline < job_end


@pytest.mark.slow
def test_retirement_completes_if_unregister_rpc_changes():
    dask_worker = Mock(state=Mock(executing_count=0))
    dask_worker.scheduler.unregister = AsyncMock(side_effect=TypeError("unexpected keyword"))
    asyncio.run(worker._retire_worker(dask_worker, deadline=0))
    dask_worker.scheduler.unregister.assert_awaited_once()
    assert dask_worker.status == Status.closing_gracefully


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux routes 127.0.0.2 by default")
def test_http_server_binds_to_loopback_if_dask_ignores_the_override(monkeypatch):
    # Without a dashboard address, Dask would bind the HTTP server to the worker's address.
    monkeypatch.delattr(worker.WorkerWithoutHttp, "start_http_server")
    monkeypatch.setattr(worker, "WORKER_DASK_CONFIG", {})
    monkeypatch.setattr(worker, "logging", Mock())
    monkeypatch.setattr(worker, "_find_local_address", lambda scheduler: "127.0.0.2")
    keys = generate_tls_keys()

    async def get_http_addresses():
        options = {"protocol": "tls", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with Scheduler(security=worker.create_security(*keys), **options) as scheduler:
            config = WorkerConfig(scheduler.address, keys, 1, 10**12, "", [])
            task = asyncio.create_task(worker.run_worker(config, "worker-0", 0))
            while not (scheduler.workers or task.done()):
                await asyncio.sleep(0.05)
            (state,) = scheduler.workers.values()
            port = state.services["dashboard"]
            sockets = psutil.Process().net_connections()
            scheduler.close_worker(state.address)
            await task
        return [s.laddr.ip for s in sockets if s.laddr.port == port and not s.raddr]

    assert asyncio.run(get_http_addresses()) == ["127.0.0.1"]
