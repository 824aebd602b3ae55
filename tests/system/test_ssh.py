import os
import shlex
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from tests.launch.harness import SOURCE_ROOT, TrainingHarness, wait_for_exit
from tests.processes import TIMEOUT_SECONDS, wait_until
from tests.system.namespaces import create_host

CLIENT_IP, SERVER_IP = "10.91.0.1", "10.91.0.2"
NUMERIC_PREFIXES = ("OPENBLAS_", "MKL_", "NUMBA_", "NPY_")
SSHD_CONFIG = """
ListenAddress {ip}:22
HostKey {directory}/host
AuthorizedKeysFile {directory}/user.pub
PidFile none
StrictModes no
UsePAM no
PermitRootLogin prohibit-password
PasswordAuthentication no
KbdInteractiveAuthentication no
"""
SSH_CONFIG = """
Host unknown-key
    UserKnownHostsFile {directory}/no_hosts
Host wrong-key
    IdentityFile {directory}/wrong
Host closed-port
    Port 23
Host node
    IdentityFile {directory}/user
    RequestTTY force
Host *
    HostName {ip}
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {directory}/known_hosts
    GlobalKnownHostsFile /dev/null
"""


@pytest.fixture(scope="module")
def ssh_hosts(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user", "wrong"):
        subprocess.run(
            ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", directory / key], check=True
        )
    (directory / "known_hosts").write_text(f"{SERVER_IP} {(directory / 'host.pub').read_text()}")
    (directory / "sshd_config").write_text(SSHD_CONFIG.format(directory=directory, ip=SERVER_IP))
    (directory / "ssh_config").write_text(SSH_CONFIG.format(directory=directory, ip=SERVER_IP))
    with create_host() as client, create_host() as server:
        client.add_link(CLIENT_IP, server, SERVER_IP)
        # sshd requires /run/sshd, so it gets a private /run.
        script = 'mount -t tmpfs none /run && mkdir /run/sshd && exec /usr/sbin/sshd -De -f "$0"'
        server.start_daemon("unshare", "--mount", "sh", "-c", script, directory / "sshd_config")
        wait_until(lambda: server.is_listening(22))
        profile = {
            "kind": "ssh",
            "hosts": ["node"],
            "workers_per_host": 2,
            "ssh_options": ["-F", str(directory / "ssh_config")],
            "setup": [
                f"export PYTHONPATH={shlex.quote(SOURCE_ROOT)}",
                "cat  # must not consume stdin",
            ],
        }
        yield SimpleNamespace(client=client, server=server, profile=profile)


@pytest.fixture
def harness(tmp_path, corpus, ssh_hosts):
    return TrainingHarness(tmp_path, corpus, ssh_hosts.client.prefix, FORWARDED="dummy secret")


def test_tls_cluster_over_ssh_matches_embedded_vectors(harness, ssh_hosts):
    python = harness.directory / "python"
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    # A login starts with a fresh environment, and these select kernels that round differently.
    variables = ["FORWARDED", *(name for name in os.environ if name.startswith(NUMERIC_PREFIXES))]
    harness.block_tasks()
    with harness.start_training(
        **ssh_hosts.profile, python=str(python), forward_env=variables
    ) as process:
        workers, client = harness.wait_for_blocked_workers(2), psutil.Process(process.pid)
        sockets = harness.assert_secured(client, workers, ssh_hosts.server.prefix)
        assert [s["address"].split(":")[0] for s in sockets] == [CLIENT_IP, *[SERVER_IP] * 2]
        assert not any("dummy secret" in str(p.cmdline()) for p in [*client.children(), *workers])
        assert not harness.find_key_files()
        vector_bytes = harness.finish_training()
    wait_for_exit(workers)
    assert {path.read_text() for path in harness.directory.glob("completed-*")} == {"dummy secret"}
    assert vector_bytes == harness.train_embedded()


@pytest.mark.parametrize(
    ("signal_number", "exit_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_busy_workers_and_connections_exit_with_client(
    harness, ssh_hosts, signal_number, exit_status
):
    harness.block_tasks()
    with harness.start_training(**ssh_hosts.profile) as process:
        processes = harness.wait_for_blocked_workers(2) + psutil.Process(process.pid).children()
        os.killpg(process.pid, signal_number)
        assert process.wait(TIMEOUT_SECONDS) == exit_status
    wait_for_exit(processes)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"hosts": ["unknown-key"]}, "Host key verification failed"),
        ({"hosts": ["wrong-key"]}, "ssh-agent"),
        ({"hosts": ["closed-port"]}, "Connection refused"),
        ({"python": "/absent/python"}, "Check the profile's `python`"),
        ({"setup": ["echo no such module; false"]}, "no such module"),
        ({"listen": "lo"}, "cannot reach the scheduler"),
    ],
)
def test_worker_failure_cause_is_reported(harness, ssh_hosts, overrides, cause):
    exit_status, message = harness.run_to_failure(**ssh_hosts.profile | overrides)
    assert exit_status == 1
    assert "Cannot start a worker on" in message
    assert cause in message
