"""`--detach`, `status` and `stop`, and the lease on a run."""

import json
import re
import signal
import threading
import time

import numpy as np
import psutil
import pytest

import lexwalk
from lexwalk.execution.heartbeat import get_final_status
from lexwalk.launch.launcher import read_log_tail
from lexwalk.store import leases
from lexwalk.store.leases import acquire_lease, read_latest_lease
from lexwalk.store.run import Run
from tests.processes import ENDLESS_JOB, LONG_JOB, TRAINING_STARTED_PATTERN, wait_until
from tests.support import read_files


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(leases, "STALE_SECONDS", 0.5)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.0)


def write_remote_lease(run, **record):
    store, now = Run(run), time.time()
    store.create()
    defaults = {"state": "running", "updated": now, "progressed": now, "pid": 1, "host": "remote"}
    (store.claims / 1).write_manifest(defaults | record)


@pytest.mark.slow
def test_detached_command_has_no_terminal_and_can_be_stopped(processes, cli, corpus, run):
    parent = processes.start_lexwalk("train", corpus, "-o", run, *ENDLESS_JOB, "--detach")
    child = psutil.Process(int(re.search(r"as process (\d+)", parent.wait_for_exit())[1]))
    try:
        assert child.terminal() is None
        wait_until(lambda: lexwalk.status(run)["loss"])
        run_status = json.loads(cli("status", run, "--json")[1])
        assert (run_status["state"], run_status["stage"], run_status["pid"]) == (
            "running",
            "als",
            child.pid,
        )
        assert 0 < run_status["share"] < 1
        assert min(run_status["rate"], run_status["seconds_left"]) > 0
        assert re.search(r"als +\d+%, .* sweeps/s, .* left, loss", cli("status", run)[1])
        for arguments in (["count", corpus, "-o", run], ["clean", run]):
            status, _, error = cli(*arguments)
            assert status == 2
            assert f"Another command is writing to {run} (process {child.pid}" in error
        assert cli("stop", run)[:2] == (0, "Stopped.\n")
        assert lexwalk.status(run)["state"] == "stopped"
        wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    finally:
        if child.is_running():
            child.kill()
    assert "No command is writing" in cli("stop", run)[1]


@pytest.mark.slow
def test_detach_reports_an_early_failure(processes, run):
    output = processes.start_lexwalk("train", "missing.txt", "-o", run, "--detach").wait_for_exit(2)
    assert "No file or directory matches" in output


def test_status_reports_the_final_state(cli, corpus, run):
    with pytest.raises(lexwalk.InputError):
        lexwalk.train(corpus, run, min_count=10**6)
    assert "failed. No word occurs --min-count" in cli("status", run)[1]
    lexwalk.train(corpus, run, dim=5)
    run_status = lexwalk.status(run)
    assert (run_status["state"], run_status["models"]) == ("finished", ["lexvec-als"])
    assert run_status["stages"][0]["state"] == "reused"
    assert cli("status", run.parent)[0] == 2


@pytest.mark.parametrize(
    ("heartbeat_age", "progress_age", "state"),
    [(0, 0, "running"), (0, 2000, "stalled"), (30, 30, "stalled"), (100, 100, "dead")],
)
def test_status_of_a_writer_on_another_machine(
    run, monkeypatch, heartbeat_age, progress_age, state
):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.1)
    now = time.time()
    write_remote_lease(run, updated=now - heartbeat_age, progressed=now - progress_age)
    assert lexwalk.status(run)["state"] == state


@pytest.mark.slow
def test_clock_skew_does_not_expire_a_lease(corpus, run):
    def send_heartbeats():
        while not stop_event.wait(0.1):
            write_remote_lease(run, updated=time.time() - 3600, progressed=time.time() - 3600)

    write_remote_lease(run, updated=time.time() - 3600)
    stop_event, writer = threading.Event(), threading.Thread(target=send_heartbeats)
    writer.start()
    try:
        assert lexwalk.status(run)["state"] == "running"
        with pytest.raises(lexwalk.InputError, match="process 1 on remote"):
            lexwalk.count(corpus, run)
    finally:
        stop_event.set()
        writer.join()


@pytest.mark.slow
def test_expired_remote_lease_is_taken_over(corpus, run, short_lease):
    write_remote_lease(run)
    assert lexwalk.count(corpus, run).cells


def test_one_concurrent_lease_acquisition_succeeds(run):
    Run(run).create()
    barrier, acquired_leases = threading.Barrier(8), []

    def try_acquire_lease():
        barrier.wait()
        try:
            acquired_leases.append(acquire_lease(Run(run), {"state": "running"}, print))
        except lexwalk.InputError:
            return

    threads = [threading.Thread(target=try_acquire_lease) for _ in range(8)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert acquired_leases == [read_latest_lease(Run(run))]


@pytest.mark.slow
def test_fenced_writer_can_neither_write_nor_delete(run, short_lease):
    old_writer, new_writer = Run(run), Run(run)
    old_writer.create()
    acquire_lease(old_writer, {"state": "running"}, print)
    time.sleep(0.6)
    acquire_lease(new_writer, {"state": "running"}, print)
    (new_writer.stages / "block").write(values=np.ones(3))
    (new_writer.stages / "block").write_manifest({})
    expected_files, block = read_files(run), old_writer.stages / "block"
    writes = (
        lambda: block.write(values=np.zeros(3)),
        lambda: block.write_manifest({"stale": True}),
    )
    for mutate_block in (*writes, block.delete_manifest, block.remove):
        with pytest.raises(lexwalk.LexwalkError, match="taken over"):
            mutate_block()
    assert read_files(run) == expected_files


@pytest.mark.slow
def test_waiting_command_fails_when_its_run_is_deleted(processes, corpus, run):
    address = processes.start_scheduler().address
    command = processes.start_lexwalk("count", corpus, "-o", run, "--scheduler", address)
    command.wait_for_output("Waiting for one to join")
    run.rename(run.with_name("deleted"))
    lexwalk.count(corpus, run)
    assert "or it was deleted" in command.wait_for_exit(1)
    assert lexwalk.status(run)["state"] == "finished"


def test_worker_output_is_redacted_and_not_stored(tmp_path):
    (log := tmp_path / "log").write_text("line 1: `export AWS_SECRET_ACCESS_KEY=hunter2(x'\n")
    with log.open("rb") as file:
        error = lexwalk.LexwalkError(f"Cannot start a worker.{read_log_tail(file)}")
    assert str(error).endswith("AWS_SECRET_ACCESS_KEY=***")
    assert get_final_status(error)["error"] == "Cannot start a worker."


@pytest.mark.slow
def test_suspended_writer_changes_no_files_after_a_takeover(
    processes, cli, corpus, run, short_lease
):
    command = processes.start_lexwalk("train", corpus, "-o", run, *LONG_JOB)
    command.wait_for_output(TRAINING_STARTED_PATTERN)
    command.send_signal(signal.SIGSTOP)
    wait_until(lambda: lexwalk.status(run)["state"] == "stalled")
    expected_vectors = lexwalk.train(corpus, run, dim=7)
    # It may be suspended during a write to its unfinished stage, which no other command uses.
    (stage_name,) = (
        stage["name"] for stage in lexwalk.stages(run) if stage["role"] == "unfinished"
    )
    expected_files = {p: data for p, data in read_files(run).items() if stage_name not in p.parts}
    command.send_signal(signal.SIGCONT)
    assert "Another command has taken over" in command.wait_for_exit(1)
    actual_files = read_files(run)
    assert {path: actual_files[path] for path in expected_files} == expected_files
    assert np.array_equal(lexwalk.load(run).array, expected_vectors.array)
    assert lexwalk.status(run)["state"] == "finished"
