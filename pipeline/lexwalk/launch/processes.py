"""Workers that are child processes: local, or remote through ssh or srun."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any

from lexwalk.errors import InputError, LexwalkError
from lexwalk.launch.launcher import ScalingPolicy, WorkerConfig, read_log_tail, require_programs
from lexwalk.launch.profile import AllocationProfile, LocalProfile, SshProfile
from lexwalk.launch.worker import build_shell_command, build_worker_command

_MAX_SSH_LOGINS = 6  # By default, sshd drops connections once ten are unauthenticated.
_SSH_DEFAULTS = ("-oBatchMode=yes", "-oConnectTimeout=60", "-oServerAliveInterval=30")
_create_policy = partial(ScalingPolicy, initial_attempts=1, join_timeout=600)


@dataclass
class ProcessLauncher:
    """One host's workers. Each exits on EOF on its stdin, and therefore with the client."""

    label: str
    policy: ScalingPolicy
    build_command: Callable[[str], list[str]]
    config: WorkerConfig
    environment: Mapping[str, str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._workers: dict[str, tuple[subprocess.Popen[bytes], IO[bytes], IO[bytes]]] = {}

    def start_worker(self, name: str) -> None:
        try:
            log = tempfile.TemporaryFile()  # noqa: SIM115
            streams: Any = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "bufsize": 0}
            command, env = self.build_command(name), self.environment
            # In a new session, so that Ctrl-C reaches only the client, which stops the workers.
            process = subprocess.Popen(command, env=env, start_new_session=True, **streams)
        except OSError as error:
            raise LexwalkError(str(error)) from None
        assert process.stdin
        self._workers[name] = process, process.stdin, log
        with suppress(OSError):
            process.stdin.write(self.config.to_json())

    def reap_workers(self) -> dict[str, str]:
        names = [name for name, (child, *_) in self._workers.items() if child.poll() is not None]
        return {name: self.stop_worker(name) for name in names}

    def stop_worker(self, name: str, timeout: float = 10) -> str:
        process, stdin, log = self._workers.pop(name)
        stdin.close()
        # srun cancels its job step on SIGTERM, but not on SIGKILL.
        for send_signal in (process.terminate, process.kill):
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
            send_signal()
        status = process.wait()
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        with log:
            return f"It {cause}.{read_log_tail(log)}"

    def close_pipes(self) -> None:
        for _, stdin, _ in self._workers.values():
            stdin.close()

    def close(self) -> None:
        for name in list(self._workers):
            self.stop_worker(name, timeout=1)


def open_process_launchers(
    profile: LocalProfile | SshProfile | AllocationProfile, config: WorkerConfig, cleanup: ExitStack
) -> list[ProcessLauncher]:
    if isinstance(profile, SshProfile):
        launchers = _list_ssh_launchers(profile, config)
    elif isinstance(profile, AllocationProfile):
        launchers = _list_srun_launchers(profile, config)
    else:
        policy = _create_policy(profile.workers, profile.workers, profile.workers)
        build_command = partial(build_worker_command, sys.executable)
        # A script may have imported Lexwalk itself through a modified sys.path.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        launchers = [ProcessLauncher("on this machine", policy, build_command, config, environment)]
    for launcher in launchers:
        cleanup.callback(launcher.close)
    # These callbacks run first, so that all workers exit concurrently.
    for launcher in launchers:
        cleanup.callback(launcher.close_pipes)
    return launchers


def _list_ssh_launchers(profile: SshProfile, config: WorkerConfig) -> list[ProcessLauncher]:
    def build_command(host: str, name: str) -> list[str]:
        # `setup` must not consume the configuration on stdin.
        steps = [f"{{ {line}\n}} </dev/null" for line in profile.setup]
        steps.append(f"exec {build_shell_command(profile.python, name)}")
        # ssh uses an option's first value. A terminal would echo the TLS key into the log.
        return ["ssh", *profile.ssh_options, *_SSH_DEFAULTS, "-T", "--", host, " && ".join(steps)]

    require_programs("ssh", hint="Install an OpenSSH client.")
    if names := [name for name in profile.forward_env if name not in os.environ]:
        raise InputError(f"forward_env lists unset {', '.join(names)}. Export or remove each name.")
    config = replace(config, environment={name: os.environ[name] for name in profile.forward_env})
    policy = _create_policy(profile.workers_per_host, profile.workers_per_host, _MAX_SSH_LOGINS)
    commands = {host: partial(build_command, host) for host in profile.hosts}
    return [ProcessLauncher(f"on {host}", policy, commands[host], config) for host in commands]


def _list_srun_launchers(profile: AllocationProfile, config: WorkerConfig) -> list[ProcessLauncher]:
    def build_command(node: str, name: str) -> list[str]:
        options = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--nodelist={node}"]
        # A node's workers and the driver share all of the job's resources on it.
        options += ["--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL"]
        return ["srun", *options, *build_worker_command(os.path.expanduser(profile.python), name)]  # noqa: PTH111

    if not (node_list := os.environ.get("SLURM_JOB_NODELIST")):
        hint = "Submit the command with cluster/slurm-job.sh, or use a profile of kind slurm."
        raise InputError(f"A slurm-allocation profile works only inside a Slurm job. {hint}")
    require_programs("srun", "scontrol", hint="Add Slurm's programs to the job's PATH.")
    worker_count = profile.workers_per_node
    required_mib = worker_count * profile.memory // 2**20
    if 0 < (allocated_mib := int(os.environ.get("SLURM_MEM_PER_NODE", 0))) < required_mib:
        cause = f"The profile needs {required_mib}M per node, and the job has {allocated_mib}M."
        raise InputError(f"{cause} Increase sbatch's --mem, or reduce the profile's memory.")
    command = ["scontrol", "show", "hostnames", node_list]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode or not (nodes := result.stdout.split()):
        raise LexwalkError(f"scontrol cannot list the nodes {node_list}: {result.stderr.strip()}")
    policy = _create_policy(worker_count, worker_count, worker_count)
    return [ProcessLauncher(f"on {n}", policy, partial(build_command, n), config) for n in nodes]
