"""The BLAS limit, on real libraries: scikit-learn's OpenMP runtime has a thread-local limit, and
the OpenBLAS in NumPy's wheel a process-wide one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sklearn  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from lexwalk.execution.blas import limit_blas_threads
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.jobs import Job, Part
from lexwalk.store.run import Run

SCRIPT = """
import os, sys
from threadpoolctl import threadpool_info
from lexwalk.execution.context import *

def get_thread_counts():
    return {library["filepath"]: library["num_threads"] for library in threadpool_info()}

with open_context(Run(sys.argv[1]), ClusterOptions(workers=2), False) as context:
    job = Job("test", [Part(get_thread_counts)] * 8, 0)
    initial_counts = context.run_job(None, job)[0]
    import scipy.linalg, sklearn
    results = [*context.run_job(None, job), get_thread_counts()]
assert len(results[0]) > len(initial_counts), "the imports loaded no library"
assert all(set(counts.values()) == {1} for counts in results), results
assert 1 not in get_thread_counts().values() or os.cpu_count() == 1, get_thread_counts()
"""


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info()}


@pytest.mark.slow
def test_libraries_loaded_later_are_limited_on_every_thread(processes, run):
    environment = {"OMP_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "3"}
    processes.start_python("-c", SCRIPT, run, env=environment).wait_for_exit()


@pytest.mark.slow
def test_caller_limits_are_restored_after_a_job(run):
    job = Job("test", [Part(lambda: {"counts": list(get_thread_counts())})] * 8, 0)
    with threadpool_limits(3):
        with open_context(Run(run), ClusterOptions(workers=2), False) as context:
            assert context.run_job(None, job) == [{"counts": [1]}] * 8
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {3}


def test_limit_persists_until_the_last_thread_exits():
    entry_event, exit_event = threading.Event(), threading.Event()

    def wait_under_limit():
        with limit_blas_threads():
            entry_event.set()
            exit_event.wait()
            return get_thread_counts()

    with threadpool_limits(3), ThreadPoolExecutor(1) as pool:
        with limit_blas_threads():
            future = pool.submit(wait_under_limit)
            entry_event.wait()
        exit_event.set()
        assert future.result() == {1}
        assert get_thread_counts() == {3}


def test_nested_exit_preserves_the_limit_and_an_error_restores_it():
    with threadpool_limits(3):
        with pytest.raises(KeyError), limit_blas_threads():
            with limit_blas_threads():
                pass
            assert get_thread_counts() == {1}
            raise KeyError
        assert get_thread_counts() == {3}
