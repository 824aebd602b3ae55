import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import psutil
import pytest
from distributed import Client
from distributed.comm.addressing import get_address_host_port

from lexwalk.launch.profile import LocalProfile
from lexwalk.launch.start import launch_cluster
from tests.launch.harness import CLUSTER_DIRECTORY, TrainingHarness, wait_for_exit
from tests.launch.socket_probe import can_connect
from tests.processes import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def harness(tmp_path, corpus):
    return TrainingHarness(tmp_path, corpus)


def test_tls_cluster_matches_embedded_vectors_after_worker_is_killed(harness):
    harness.block_tasks()
    with harness.start_training(workers=2) as process:
        workers = harness.wait_for_blocked_workers(2)
        sockets = harness.assert_secured(psutil.Process(process.pid), workers)
        assert all(socket["address"].startswith("127.0.0.1:") for socket in sockets)
        assert not harness.find_key_files()
        workers[0].kill()
        harness.wait_until(lambda: "killed by signal 9" in harness.read_log())
        harness.wait_until(lambda: len(psutil.Process(process.pid).children()) == 2)
        workers = psutil.Process(process.pid).children()
        vector_bytes = harness.finish_training()
    wait_for_exit(workers)
    assert vector_bytes == harness.train_embedded()
    assert not harness.find_key_files()


@pytest.mark.parametrize(
    ("signal_number", "exit_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_busy_workers_exit_with_client(harness, signal_number, exit_status):
    harness.block_tasks()
    with harness.start_training(workers=2) as process:
        workers = harness.wait_for_blocked_workers(2)
        os.killpg(process.pid, signal_number)
        assert process.wait(TIMEOUT_SECONDS) == exit_status
    wait_for_exit(workers)
    assert "Traceback" not in harness.read_log()


def test_script_without_main_guard_can_use_plugins(harness):
    (harness.directory / "extras").mkdir()
    (harness.directory / "blocking_plugin.py").rename(
        harness.directory / "extras" / "blocking_plugin.py"
    )
    script = f"""
import sys, lexwalk, psutil
print("started")
sys.path.append("extras")
lexwalk.train({str(harness.corpus)!r}, "run", method="pmi-svd", dim=8,
              association="blocking_plugin:compute_association",
              cluster={str(CLUSTER_DIRECTORY / "local.yaml")!r})
print(psutil.Process().children())
"""
    (harness.directory / "script.py").write_text(script)
    command = [sys.executable, "script.py"]
    output = subprocess.check_output(command, cwd=harness.directory, env=harness.environment)
    assert output.split() == [b"started", b"[]"]
    assert harness.get_worker_pids("completed")


def test_worker_startup_failure_is_reported(harness):
    harness.environment["DASK_DISTRIBUTED__WORKER__PRELOAD"] = "['absent_preload']"
    exit_status, message = harness.run_to_failure(workers=1)
    assert exit_status == 1
    assert "Cannot start a worker on this machine" in message
    assert "absent_preload" in message


@pytest.fixture
def launch_single_worker_cluster():
    """Launches a local cluster of one worker, and returns its client."""
    with ExitStack() as cleanup:
        create_profile = partial(LocalProfile, workers=1, threads=1)
        yield lambda memory_bytes: launch_cluster(create_profile(memory=memory_bytes), cleanup)[0]


def test_scheduler_accepts_only_its_cluster_key(launch_single_worker_cluster):
    client, other_client = launch_single_worker_cluster(10**9), launch_single_worker_cluster(10**9)
    address = get_address_host_port(client.scheduler.address)
    assert can_connect(address, client.security)
    assert not can_connect(address, other_client.security)
    with pytest.raises((OSError, TypeError)):
        Client(client.scheduler.address, timeout=1, set_as_default=False)
    assert client.submit(os.getenv, "OPENBLAS_NUM_THREADS").result(TIMEOUT_SECONDS) == "1"


def test_worker_paused_on_memory_is_replaced(launch_single_worker_cluster, caplog):
    client = launch_single_worker_cluster(400 * 10**6)
    first_pid = client.submit(os.getpid, pure=False).result(TIMEOUT_SECONDS)
    client.run(exec, "import sys; sys.leak = b'x' * 300_000_000")
    wait_until(lambda: "stayed paused while idle" in caplog.text, lambda: caplog.text)
    assert client.submit(os.getpid, pure=False).result(TIMEOUT_SECONDS) != first_pid
