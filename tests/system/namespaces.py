"""Network namespaces that simulate hosts, and the daemons that run in them."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

from tests.processes import TIMEOUT_SECONDS, kill_process_tree


class Host:
    def __init__(self, pid, cleanup):
        self.pid, self._cleanup = pid, cleanup
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net", f"--uts=/proc/{pid}/ns/uts"]

    def run_command(self, *command, **options):
        command = [*self.prefix, *map(str, command)]
        return subprocess.check_output(
            command, text=True, timeout=TIMEOUT_SECONDS, **options
        ).strip()

    def start_daemon(self, *command, **options):
        process = subprocess.Popen([*self.prefix, *map(str, command)], **options)
        self._cleanup.callback(kill_process_tree, process)

    def is_listening(self, port):
        return self.run_command("ss", "-Hltn", f"sport = :{port}")

    def add_link(self, address, peer, peer_address):
        self.run_command(
            "ip", "link", "add", "veth0", "type", "veth", "peer", "veth0", "netns", peer.pid
        )
        for host, host_address in ((self, address), (peer, peer_address)):
            host.run_command("ip", "address", "add", f"{host_address}/24", "dev", "veth0")
            host.run_command("ip", "link", "set", "veth0", "up")


@contextmanager
def create_host():
    """The namespace is anonymous, so it is deleted when its last process exits."""
    assert os.geteuid() == 0, "These tests need root: make test-system"
    script = "hostname localhost && ip link set lo up && echo ready && exec cat"
    command = ["unshare", "--net", "--uts", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process, ExitStack() as cleanup:
        assert process.stdout.readline() == b"ready\n"
        yield Host(process.pid, cleanup)
