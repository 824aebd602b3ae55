"""`--scheduler`, on processes started by `dask scheduler` and `dask worker`."""

import os
import shutil
import signal
import socket
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from distributed import Client, Security

import lexwalk
from lexwalk.execution import worker_validation
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.jobs import Job, Part
from lexwalk.store.directory import Directory
from lexwalk.store.run import Run
from tests.processes import ENDLESS_JOB, LONG_JOB, TRAINING_STARTED_PATTERN, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def scheduler(processes):
    return processes.start_scheduler()


@pytest.fixture
def start_training(processes, corpus, run, scheduler):
    def start_command(job=LONG_JOB, **options):
        flags = ["--scheduler", scheduler.address]
        return processes.start_lexwalk("train", corpus, "-o", run, *job, *flags, **options)

    return start_command


@pytest.fixture
def modified_lexwalk_env(tmp_path):
    """The environment of a process whose Lexwalk differs in one line."""
    package = tmp_path / "other" / "lexwalk"
    shutil.copytree(Path(lexwalk.__file__).parent, package)
    with (package / "errors.py").open("a") as file:
        file.write("# Edited.\n")
    return {"PYTHONPATH": str(package.parent)}


def read_vector_bytes(run):
    return lexwalk.load(run).array.tobytes()


def test_training_survives_a_killed_worker(
    processes, scheduler, start_training, run, expected_vector_bytes
):
    workers = processes.start_workers(scheduler.address, 2)
    command = start_training()
    command.wait_for_output(TRAINING_STARTED_PATTERN)
    workers[0].kill()
    assert command.poll() is None
    command.wait_for_exit()
    assert read_vector_bytes(run) == expected_vector_bytes(*LONG_JOB)


def test_training_survives_the_replacement_of_all_workers(
    processes, scheduler, start_training, run, expected_vector_bytes
):
    workers = processes.start_workers(scheduler.address, 2)
    command = start_training()
    command.wait_for_output(TRAINING_STARTED_PATTERN)
    for worker in workers:
        worker.kill()
    wait_until(lambda: lexwalk.status(run)["reason"] == "It is waiting for workers.")
    processes.start_workers(scheduler.address, 1)
    command.wait_for_exit()
    assert read_vector_bytes(run) == expected_vector_bytes(*LONG_JOB)


def test_training_resumes_after_the_scheduler_is_killed(
    processes, scheduler, start_training, run, expected_vector_bytes
):
    processes.start_workers(scheduler.address)
    command = start_training()
    command.wait_for_output(TRAINING_STARTED_PATTERN)
    scheduler.kill()
    assert "The Dask scheduler disconnected" in command.wait_for_exit(1)
    assert lexwalk.status(run)["state"] == "failed"
    scheduler.address = processes.start_scheduler().address
    processes.start_workers(scheduler.address)
    assert "resumed at" in start_training().wait_for_exit()
    assert read_vector_bytes(run) == expected_vector_bytes(*LONG_JOB)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_terminated_client_leaves_no_tasks(
    processes, scheduler, start_training, run, signal_number
):
    processes.start_workers(scheduler.address)
    command = start_training(
        ENDLESS_JOB, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    command.wait_for_output(TRAINING_STARTED_PATTERN)
    command.send_signal(signal_number)
    is_killed = signal_number == signal.SIGKILL
    command.wait_for_exit(-signal_number if is_killed else 130)
    assert lexwalk.status(run)["state"] == ("dead" if is_killed else "stopped")
    with Client(scheduler.address, set_as_default=False) as client:
        wait_until(
            lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        )
        assert len(client.nthreads()) == 1


def test_worker_with_different_code_is_rejected_before_any_task(
    processes, scheduler, start_training, run, modified_lexwalk_env
):
    (valid_worker,) = processes.start_workers(scheduler.address)
    (invalid_worker,) = processes.start_workers(scheduler.address, env=modified_lexwalk_env)
    output = start_training().wait_for_exit(2)
    assert f"Worker {invalid_worker.address} cannot be used: it has another Lexwalk" in output
    assert valid_worker.address not in output
    assert lexwalk.stages(run) == []


def test_worker_without_lexwalk_is_rejected(processes, scheduler, start_training, tmp_path):
    (tmp_path / "lexwalk.py").write_text("")
    processes.start_workers(
        scheduler.address, 1, "--name", "missing", env={"PYTHONPATH": str(tmp_path)}
    )
    assert (
        "it has no matching Lexwalk" in start_training().wait_for_output("Worker missing at .*")[0]
    )


def test_unreachable_worker_is_rejected(processes, scheduler, start_training):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        contact = f"tcp://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        timeout_env = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
        scheduler.address = processes.start_scheduler(env=timeout_env).address
        script = f"""import asyncio, distributed
async def main():
    async with distributed.Worker({scheduler.address!r}, host="127.0.0.1", nthreads=1,
            dashboard_address="127.0.0.1:0", contact_address={contact!r}) as worker:
        await worker.finished()
asyncio.run(main())"""
        processes.start_python("-c", script).wait_for_output("Registered to")
        assert (
            f"{contact} cannot be used: the scheduler cannot connect"
            in start_training().wait_for_exit(2)
        )


def test_scheduler_with_different_code_is_rejected(processes, corpus, run, modified_lexwalk_env):
    address = processes.start_scheduler(env=modified_lexwalk_env).address
    with pytest.raises(lexwalk.InputError, match=r"scheduler cannot be used.*another Lexwalk"):
        lexwalk.count(corpus, run, scheduler=address)


def test_late_workers_are_validated(
    processes, scheduler, start_training, run, modified_lexwalk_env, expected_vector_bytes
):
    (first_worker,) = processes.start_workers(scheduler.address)
    command = start_training()
    command.wait_for_output(TRAINING_STARTED_PATTERN)
    first_worker.kill()
    (invalid_worker,) = processes.start_workers(scheduler.address, env=modified_lexwalk_env)
    command.wait_for_output(
        f"Worker {invalid_worker.address} gets no tasks: it has another Lexwalk"
    )
    processes.start_workers(scheduler.address)
    command.wait_for_exit()
    assert read_vector_bytes(run) == expected_vector_bytes(*LONG_JOB)
    with Client(scheduler.address, set_as_default=False) as client:
        task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert task_counts[invalid_worker.address] == 0


def test_invalid_worker_is_revalidated(processes, scheduler, run, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(worker_validation, "RECHECK_SECONDS", 0.5)

    def create_required_file():
        wait_until(lambda: "gets no tasks" in caplog.text)
        (tmp_path / "required").touch()

    job = Job("test", [Part(Directory.read_manifest)], 0)
    (first_worker,) = processes.start_workers(scheduler.address)
    with open_context(Run(run), ClusterOptions(scheduler=scheduler.address), False) as context:
        context.run_job(context.run.stages / "one", job)
        first_worker.kill()
        context.checks.append((tmp_path / "required").read_bytes)
        processes.start_workers(scheduler.address)
        (thread := threading.Thread(target=create_required_file)).start()
        assert context.run_job(context.run.stages / "two", job)
        thread.join()


def test_late_workers_do_not_need_a_tokenized_corpus(processes, scheduler, corpus, run, tmp_path):
    (first_worker,) = processes.start_workers(scheduler.address)
    text = shutil.copy(corpus, tmp_path / "text.txt")
    command = processes.start_lexwalk(
        "train", text, "-o", run, *LONG_JOB, "--scheduler", scheduler.address
    )
    command.wait_for_output(TRAINING_STARTED_PATTERN)
    first_worker.kill()
    text.unlink()
    processes.start_workers(scheduler.address)
    assert "gets no tasks" not in command.wait_for_exit()


def test_command_fails_if_all_late_workers_are_invalid(
    processes, scheduler, start_training, modified_lexwalk_env
):
    command = start_training()
    command.wait_for_output("Waiting for one to join")
    processes.start_workers(scheduler.address, env=modified_lexwalk_env)
    assert "another Lexwalk" in command.wait_for_exit(2)


def test_worker_without_the_user_function_is_rejected(
    processes, scheduler, start_training, tmp_path
):
    (tmp_path / "user_module.py").write_text("def joint(joint, word, context): return joint\n")
    processes.start_workers(scheduler.address)
    job = ["--method", "pmi-svd", "--dim", 5, "--association", "user_module:joint"]
    output = start_training(job, cwd=tmp_path).wait_for_exit(2)
    assert "cannot be used: Cannot load 'user_module:joint'" in output


def test_undersized_worker_receives_no_tasks(processes, scheduler, start_training, run):
    processes.start_workers(scheduler.address)
    (small_worker,) = processes.start_workers(scheduler.address, memory="460MB")
    assert (
        f"Worker {small_worker.address} has too little memory"
        in start_training(["--dim", 5]).wait_for_exit()
    )


def run_job(scheduler, run, job):
    with open_context(Run(run), ClusterOptions(scheduler=scheduler.address), False) as context:
        return context.run_job(None, job)


def test_task_fails_after_allowed_failures(processes, run):
    scheduler = processes.start_scheduler(
        env={"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
    )
    workers = processes.start_workers(scheduler.address, 3)
    with pytest.raises(lexwalk.LexwalkError, match=r"test stage lost .* allowed-failures=1"):
        run_job(scheduler, run, Job("test", [Part(partial(os._exit, 1))], 0))
    assert [worker.poll() for worker in workers].count(None) == 1


def test_tasks_are_assigned_to_free_slots(processes, scheduler, run, tmp_path):
    (small_worker,) = processes.start_workers(scheduler.address, 1, "--nthreads", 3)
    (large_worker,) = processes.start_workers(scheduler.address, 1, "--nthreads", 3, memory="4GB")
    (paused_worker,) = processes.start_workers(
        scheduler.address, env={"DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "0.01"}
    )
    paused_worker.wait_for_output("Pausing worker")
    (barrier_directory := tmp_path / "started").mkdir()

    def wait_at_barrier(index):
        """Returns only if all four parts run concurrently."""
        (barrier_directory / str(index)).touch()
        while len(list(barrier_directory.iterdir())) < 4:
            time.sleep(0.02)
        return {"process": os.getpid()}

    job = Job("test", [Part(partial(wait_at_barrier, index)) for index in range(4)], 300_000_000)
    task_counts = Counter(manifest["process"] for manifest in run_job(scheduler, run, job))
    assert task_counts == {small_worker.pid: 1, large_worker.pid: 3}


def test_tls_from_dask_config_with_relative_paths(
    processes, corpus, tmp_path, expected_vector_bytes
):
    security = Security.temporary()
    (tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    env = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(tmp_path / "cert.pem")}
    for role in ("CLIENT", "SCHEDULER", "WORKER"):
        for part in ("CERT", "KEY"):
            env[f"DASK_DISTRIBUTED__COMM__TLS__{role}__{part}"] = f"{tmp_path}/{part.lower()}.pem"
    address = processes.start_scheduler("--protocol", "tls", env=env).address
    processes.start_workers(address, env=env)
    shutil.copy(corpus, tmp_path / "text.txt")
    command = ["train", "text.txt", "-o", "run", "--dim", 12, "--scheduler", address]
    timeout_env = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    plaintext_client = processes.start_lexwalk(*command, cwd=tmp_path, env=timeout_env)
    assert "distributed.comm.tls" in plaintext_client.wait_for_exit(2)
    processes.start_lexwalk(*command, cwd=tmp_path, env=env).wait_for_exit()
    assert read_vector_bytes(tmp_path / "run") == expected_vector_bytes("--dim", 12)
