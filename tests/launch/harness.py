"""Runs the command on a profile, and inspects its processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

import lexwalk
from tests.processes import TIMEOUT_SECONDS, Process, kill_process_tree, wait_until
from tests.support import SMALL_BLOCKS

TEST_DIRECTORY = Path(__file__).parent
CLUSTER_DIRECTORY = TEST_DIRECTORY.parents[1] / "cluster"
SOURCE_ROOT = str(Path(lexwalk.__file__).parents[1])
WORKER_RESOURCES = {"threads": 1, "memory": "2GB"}
SETTINGS = ["--method=pmi-svd", "--dim=8", "--association=blocking_plugin:compute_association"]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class TrainingHarness:
    """Runs `lexwalk train` in a directory whose name requires quoting."""

    def __init__(self, tmp_path, corpus, prefix=(), **environment):
        self.directory = tmp_path / "it's 100%j $(a run)"
        self.directory.mkdir()
        self.corpus, self.prefix = corpus, list(prefix)
        self.log_path = tmp_path / "lexwalk.log"
        self.process = None
        shutil.copy(TEST_DIRECTORY / "blocking_plugin.py", self.directory)
        (tmp_path / "dask.yaml").write_text(yaml.dump({"lexwalk": {"layout": SMALL_BLOCKS}}))
        (tmp_path / "temporary").mkdir()
        self.environment = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": SOURCE_ROOT,
            "DASK_CONFIG": str(tmp_path / "dask.yaml"),
            "TMPDIR": str(tmp_path / "temporary"),
            **environment,
        }

    def build_arguments(self, **profile):
        (self.directory / "profile.yaml").write_text(yaml.dump({**WORKER_RESOURCES, **profile}))
        return ["train", str(self.corpus), "-o", "run", *SETTINGS, "--cluster", "profile.yaml"]

    def _start_command(self, *arguments, prefix=()):
        command = [*prefix, sys.executable, "-P", "-m", "lexwalk", *arguments]
        options = {"cwd": self.directory, "env": self.environment, "start_new_session": True}
        return Process(command, self.log_path, **options)

    @contextmanager
    def start_training(self, **profile):
        self.process = self._start_command(*self.build_arguments(**profile), prefix=self.prefix)
        try:
            yield self.process
        finally:
            kill_process_tree(self.process)

    def run_to_failure(self, **profile):
        """Returns the exit status and output of a command that must exit without being killed."""
        with self.start_training(**profile) as process:
            status = process.wait(TIMEOUT_SECONDS)
        assert not re.search("^Traceback", self.read_log(), re.MULTILINE)
        return status, self.read_log()

    def read_log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def wait_until(self, condition):
        def check_condition():
            assert not self.process or self.process.poll() is None, self.read_log()
            return condition()

        return wait_until(check_condition, self.read_log)

    def block_tasks(self):
        (self.directory / "block").touch()

    def unblock_tasks(self):
        (self.directory / "block").unlink()

    def get_worker_pids(self, event):
        return {int(path.name.split("-")[1]) for path in self.directory.glob(f"{event}-*")}

    def wait_for_blocked_workers(self, worker_count):
        """Waits until `worker_count` live workers are blocked in a task, and returns them."""

        def find_workers():
            pids = filter(psutil.pid_exists, self.get_worker_pids("blocked"))
            workers = list(filter(is_alive, map(psutil.Process, pids)))
            return len(workers) >= worker_count and workers

        return self.wait_until(find_workers)

    def finish_training(self):
        self.unblock_tasks()
        self.process.wait_for_exit()
        return self.read_vector_bytes()

    def read_vector_bytes(self, run="run"):
        return lexwalk.load(self.directory / run).array.tobytes()

    def train_embedded(self):
        self._start_command("train", self.corpus, "-o", "embedded", *SETTINGS).wait_for_exit()
        return self.read_vector_bytes("embedded")

    def find_key_files(self):
        files = (path for path in self.directory.parent.rglob("*") if path.is_file())
        key_files = []
        for path in files:
            with suppress(FileNotFoundError):
                key_files += [path] * (b"PRIVATE KEY" in path.read_bytes())
        return key_files

    def assert_secured(self, client, workers, worker_prefix=None):
        """One TLS port per process, which rejects other keys, and a dashboard on loopback."""
        sockets = probe_listeners(self.prefix, [client])
        sockets += probe_listeners(worker_prefix or self.prefix, workers)
        tls_sockets = [socket for socket in sockets if socket["protocol"] == "tls"]
        assert sorted(s["pid"] for s in tls_sockets) == sorted(p.pid for p in [client, *workers])
        assert not any(socket["accepts_unauthenticated"] for socket in tls_sockets)
        dashboard = re.findall(r"http://(127\.0\.0\.1:\d+)/", self.read_log())[-1]
        assert [socket["address"] for socket in sockets if socket not in tls_sockets] == [dashboard]
        assert not any(worker.children() for worker in workers)
        for process in [client, *client.children(recursive=True), *workers]:
            with suppress(psutil.NoSuchProcess):
                assert "PRIVATE KEY" not in str([process.cmdline(), process.environ()])
        return tls_sockets


def probe_listeners(prefix, processes):
    pids = [str(process.pid) for process in processes]
    command = [*prefix, sys.executable, "-P", TEST_DIRECTORY / "socket_probe.py", *pids]
    environment = {**os.environ, "PYTHONPATH": SOURCE_ROOT}
    return json.loads(subprocess.check_output(command, env=environment, timeout=TIMEOUT_SECONDS))


def wait_for_exit(processes):
    wait_until(lambda: not any(map(is_alive, processes)), lambda: list(filter(is_alive, processes)))
