import subprocess
import sys
from functools import partial

import psutil
import pytest
from distributed import Client, LocalCluster

import lexwalk
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.jobs import Job
from lexwalk.methods.registry import METHODS
from lexwalk.store.run import Run

BINDINGS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def process_cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="1GB", **BINDINGS) as cluster:
        yield cluster


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_worker_processes_match_the_embedded_cluster(
    corpus, tmp_path, small_blocks, process_cluster, method
):
    train_model = partial(lexwalk.train, corpus, method=method, dim=12)
    remote_vectors = train_model(tmp_path / "remote", scheduler=process_cluster.scheduler_address)
    assert remote_vectors.array.tobytes() == train_model(tmp_path / "local").array.tobytes()


def test_default_client_is_used_and_left_open(corpus, run, process_cluster, capsys):
    with Client(process_cluster) as client:
        lexwalk.count(corpus, run)
        assert client.dashboard_link.replace("status", "lexwalk") in capsys.readouterr().err
        assert client.submit(abs, -1).result() == 1


def test_errors_from_worker_processes_preserve_their_message(tmp_path, run, process_cluster):
    (tmp_path / "latin.txt").write_bytes(b"caf\xe9")
    with pytest.raises(lexwalk.InputError, match="not utf-8"):
        lexwalk.count(tmp_path / "latin.txt", run, scheduler=process_cluster.scheduler_address)


def test_undersized_workers_are_rejected(run, process_cluster):
    options = ClusterOptions(scheduler=process_cluster.scheduler_address)
    expected_error = pytest.raises(lexwalk.InputError, match=r"--memory-limit of \d{4}MB")
    with open_context(Run(run), options, False) as context, expected_error:
        context.run_job(context.run.stages, Job("test", [], 2 * 10**9))


@pytest.mark.slow
def test_embedded_cluster_listens_only_for_the_dashboard_on_loopback(run):
    script = f"""
from lexwalk.execution.context import *
with open_context(Run({str(run)!r}), ClusterOptions(), False) as context:
    context.executor
    print(context.reporter.command_status["dashboard"], flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        url = process.stdout.readline().split()[0]
        sockets = psutil.Process(process.pid).net_connections()
        listener_urls = [f"http://{s.laddr.ip}:{s.laddr.port}/lexwalk" for s in sockets]
        process.communicate("\n")
    assert listener_urls == [url]
    assert url.startswith("http://127.0.0.1:")


@pytest.mark.slow
def test_budget_suggested_by_the_error_is_sufficient(corpus, run):
    with pytest.raises(lexwalk.InputError, match=r"--memory \d+MB") as error:
        lexwalk.count(corpus, run, memory="100MB")
    assert not run.exists()
    budget = str(error.value).split("--memory ")[1].split()[0]
    assert lexwalk.count(corpus, run, memory=budget).cells > 0
