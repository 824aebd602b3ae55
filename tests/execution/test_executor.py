"""`Executor`, on the embedded cluster and on an external scheduler."""

import operator
import os
import threading
import time
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import lexwalk
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.memory import get_available_bytes
from lexwalk.store.run import Run
from tests.processes import Processes, wait_until


@pytest.fixture(scope="module")
def scheduler_address(tmp_path_factory):
    with closing(Processes(tmp_path_factory.mktemp("logs"))) as processes:
        address = processes.start_scheduler().address
        processes.start_workers(address, 2)
        yield address


@pytest.fixture(params=["embedded", "external"])
def executor(request, run):
    options = ClusterOptions(workers=2, memory="1GB")
    if request.param == "external":
        options = ClusterOptions(scheduler=request.getfixturevalue("scheduler_address"))
    with open_context(Run(run), options, False) as context:
        yield context.executor


@pytest.mark.slow
def test_futures_become_dependencies(executor):
    submit_task = partial(executor.submit_task, memory_bytes=1000)
    vector = executor.broadcast_value(np.arange(3))
    products = [submit_task(operator.mul, vector, factor) for factor in range(5)]
    assert submit_task(sum, products).result().tolist() == [0, 10, 20]


def test_broadcast_value_is_not_interpreted_as_a_task(executor):
    value = {"call": (abs, -1), "items": [1, (2, 3)]}
    assert executor.broadcast_value(value).result() == value


def test_error_propagates_to_dependent_tasks(executor):
    quotient = executor.submit_task(operator.truediv, 1, 0, memory_bytes=0)
    with pytest.raises(ZeroDivisionError):
        executor.submit_task(abs, quotient, memory_bytes=0).result()


def test_submitted_task_has_one_blas_thread(executor):
    libraries = executor.submit_task(threadpool_info, memory_bytes=0).result()
    assert {library["num_threads"] for library in libraries} == {1}


def test_oversized_task_is_rejected(executor):
    with pytest.raises(lexwalk.InputError, match="for a task"):
        executor.submit_task(int, memory_bytes=2 * 10**9)


class ConcurrencyCounter:
    """Class attributes, because tasks receive copies of instances."""

    lock, active_count, peak_count = threading.Lock(), 0, 0


def record_concurrency():
    with ConcurrencyCounter.lock:
        ConcurrencyCounter.active_count = count = ConcurrencyCounter.active_count + 1
        ConcurrencyCounter.peak_count = max(ConcurrencyCounter.peak_count, count)
    wait_until(lambda: ConcurrencyCounter.peak_count > 1)
    time.sleep(0.02)
    with ConcurrencyCounter.lock:
        ConcurrencyCounter.active_count -= 1


@pytest.mark.parametrize("interface", ["run_checkpointed_job", "submit_task"])
def test_budget_limits_concurrency(run, interface):
    ConcurrencyCounter.peak_count, budget = 0, 4 * 10**9
    task_bytes = get_available_bytes(budget, 4) // 2
    with open_context(Run(run), ClusterOptions(workers=4, memory=budget), False) as context:
        if interface == "submit_task":
            submit_task = partial(context.executor.submit_task, memory_bytes=task_bytes)
            for future in [submit_task(record_concurrency) for _ in range(24)]:
                future.result()
        else:
            job = Job("test", [Part(record_concurrency)] * 24, task_bytes)
            assert len(context.executor.run_checkpointed_job(job, None)) == 24
    assert ConcurrencyCounter.peak_count == 2


@pytest.mark.slow
def test_submitted_tasks_avoid_invalid_workers(processes, run, tmp_path, caplog):
    address = processes.start_scheduler().address
    (valid_worker,) = processes.start_workers(address)
    with open_context(Run(run), ClusterOptions(scheduler=address), False) as context:
        submit_task = partial(context.executor.submit_task, os.getpid, memory_bytes=0)
        context.checks.append((tmp_path / "missing").read_bytes)
        processes.start_workers(address)
        wait_until(lambda: submit_task().result() and "gets no tasks" in caplog.text)
        futures = [submit_task() for _ in range(20)]
        assert {future.result() for future in futures} == {valid_worker.pid}


@pytest.mark.slow
def test_broadcast_value_survives_a_worker_failure(processes, run):
    address = processes.start_scheduler().address
    workers = {worker.address: worker for worker in processes.start_workers(address, 2)}
    with open_context(Run(run), ClusterOptions(scheduler=address), False) as context:
        client, value = context.cluster.client, context.executor.broadcast_value(-7)
        submit_dependent = partial(context.executor.submit_task, abs, value, memory_bytes=0)
        assert value.result() == -7
        workers[client.who_has([value])[value.key][0]].kill()
        wait_until(lambda: len(client.nthreads()) == 1)
        assert submit_dependent().result() == 7
