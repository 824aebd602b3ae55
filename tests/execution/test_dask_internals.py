"""Each use of a Dask internal works with this Dask, and has a fallback for a missing attribute."""

import asyncio
import json
import os
import pickle
import threading
import urllib.request
from functools import partial
from types import SimpleNamespace

import pytest
from distributed import Status

from lexwalk.execution import cluster, executor, worker
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.worker_validation import run_checks
from lexwalk.store.run import Run
from tests.processes import wait_until

JOB = Job("test", [Part(dict)], 0)
start_event, cancellation_event = threading.Event(), threading.Event()


@pytest.fixture
def context(run):
    with open_context(Run(run), ClusterOptions(workers=1), False) as context:
        yield context


def test_embedded_cluster_disables_message_batching(context):
    client = context.cluster.client
    streams = [client.scheduler_comm, *client.cluster.scheduler.stream_comms.values()]
    assert [stream.interval for stream in streams] == [0, 0]


def test_job_runs_without_access_to_message_streams(context, monkeypatch):
    disable_batching = cluster._disable_message_batching
    monkeypatch.setattr(
        cluster, "_disable_message_batching", lambda _, client: disable_batching(object(), client)
    )
    assert context.run_job(None, JOB) == [{}]
    assert context.cluster.client.scheduler_comm.interval > 0


@pytest.mark.slow
def test_dashboard_serves_the_run_and_its_workers(context):
    context.run_job(None, JOB)
    url = context.reporter.command_status["dashboard"] + "?part=state"

    def fetch_state():
        with urllib.request.urlopen(url) as response:
            return json.load(response)

    wait_until(lambda: fetch_state()["runs"])
    state = fetch_state()
    assert [run["state"] for run in state["runs"]] == ["running"]
    assert [info["threads"] for info in state["workers"]] == [1]


def test_dashboard_url_falls_back_to_the_dask_page(context, monkeypatch):
    monkeypatch.delattr(context.cluster.client.cluster.scheduler, "http_application")
    assert context.run_job(None, JOB) == [{}]
    assert context.reporter.command_status["dashboard"].endswith("/status")


def report_until_cancelled():
    start_event.set()
    try:
        wait_until(partial(worker.report_progress, 0))
    finally:
        cancellation_event.set()


def test_report_progress_stops_a_cancelled_task(context):
    future = context.executor.submit_task(report_until_cancelled, memory_bytes=0)
    start_event.wait()
    future.cancel()
    assert cancellation_event.wait(60)


def test_report_progress_works_without_worker_state(monkeypatch):
    stub = SimpleNamespace(name="stub", status=Status.running, get_current_task=str)
    monkeypatch.setattr(worker, "get_worker", lambda: stub)
    payload = pickle.dumps(partial(worker.write_batch, JOB.key, None, [(0, Part(dict))]))
    assert worker.run_task(payload, 0, {"stub": 0}) == {0: {}}


def test_checks_run_without_periodic_callbacks():
    assert asyncio.run(run_checks(pickle.dumps([dict]), object())) == ""


@pytest.mark.slow
def test_task_is_requeued_without_scheduler_task_state(processes, run, tmp_path, monkeypatch):
    def exit_on_first_call():
        if not (tmp_path / "called").exists():
            (tmp_path / "called").touch()
            os._exit(1)

    monkeypatch.setattr(
        executor, "_count_failures", lambda _, dask_scheduler: dask_scheduler.missing
    )
    address = processes.start_scheduler().address
    processes.start_workers(address, 2)
    with open_context(Run(run), ClusterOptions(scheduler=address), False) as context:
        assert context.run_job(None, Job("test", [Part(exit_on_first_call)], 0)) == [{}]
