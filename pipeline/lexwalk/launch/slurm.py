"""One Slurm job per worker. dask-jobqueue writes each job's header and submits it."""

import asyncio
import logging
import math
import re
import shlex
import sys
import time
import uuid
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from unittest.mock import patch

import dask.config

from lexwalk.errors import InputError
from lexwalk.launch import slurm_cleanup
from lexwalk.launch.launcher import ScalingPolicy, WorkerConfig, read_log_tail, require_programs
from lexwalk.launch.profile import SlurmProfile
from lexwalk.launch.slurm_cleanup import CLEAN_SHUTDOWN, CONFIG_FILE, run_slurm
from lexwalk.launch.worker import build_shell_command
from lexwalk.settings.paths import expand_home

# Importing dask-jobqueue would make Ctrl-C exit with status 0, and fail outside the main thread.
with patch("signal.signal"):
    from dask_jobqueue.slurm import SLURMJob

# Reasons for which an accepted job stays pending indefinitely.
_PERMANENT_REASONS = r"Partition(Config|TimeLimit|NodeLimit)|BadConstraints|Invalid|Max\w*PerJob"
_HINT = "Check the profile's partition, account, walltime, threads, memory and sbatch_options."
_MAX_POLL_SECONDS = 30
_CANCEL_TIMEOUT_SECONDS = 60
_log = logging.getLogger("lexwalk")


class _WorkerJob(SLURMJob):
    """Passes values as sbatch arguments, since dask-jobqueue writes its directives unquoted."""

    def __init__(self, profile: SlurmProfile, directory: Path, name: str) -> None:
        job_mem, minutes = f"{math.ceil(profile.memory / 2**20)}M", math.ceil(profile.walltime / 60)
        resources = {"cores": profile.threads, "memory": profile.memory, "job_mem": job_mem}
        super().__init__(name=name, processes=1, walltime=str(minutes), **resources)
        self._profile, self._log_path = profile, directory / f"{name}.log"
        log = str(self._log_path).replace("%", "%%")
        values = {"partition": profile.partition, "account": profile.account}
        options = [f"--{key}={value}" for key, value in values.items() if value]
        # Last, to take precedence: jobs are looked up by name, and replaced rather than requeued.
        overrides = [f"--job-name={directory.name}", f"--output={log}", f"--error={log}"]
        command = ["sbatch", *options, *profile.sbatch_options, *overrides, "--no-requeue"]
        self.submit_command = shlex.join(command)

    def job_script(self) -> str:
        prologue = dask.config.get("jobqueue.slurm.job-script-prologue", None)
        prologue = prologue or dask.config.get("jobqueue.slurm.env-extra", None) or ()
        command = build_shell_command(self._profile.python, self.name)
        config_path = shlex.quote(str(self._log_path.with_name(CONFIG_FILE)))
        lines = [self.shebang, self.job_header, "lexwalk_job_start=$(date +%s)", *prologue]
        lines += [f"{{ {line}\n}} || exit" for line in self._profile.setup]
        lines.append(f'exec {command} "$lexwalk_job_start" < {config_path}')
        return "".join(f"{line}\n" for line in lines if line)

    def describe_exit(self) -> str:
        try:
            with self._log_path.open("rb") as log:
                details = read_log_tail(log)
            self._log_path.unlink()
        except OSError:
            hint = "Unless it was cancelled, set the profile's `shared_folder` to a shared mount."
            details = f" It wrote no log in {self._log_path.parent}. {hint}"
        return f"Slurm job {self.job_id} ended.{details}"


class SlurmLauncher:
    label = "through Slurm"

    def __init__(self, profile: SlurmProfile, directory: Path) -> None:
        # Three attempts, so that one faulty node does not fail the run.
        limit, timeout = profile.max_workers, profile.shrink_after
        self.policy = ScalingPolicy(profile.min_workers, limit, limit, 3, idle_timeout=timeout)
        self._profile, self._directory = profile, directory
        self._jobs: dict[str, _WorkerJob] = {}
        self._submitted_at = self._polled_at = time.monotonic()

    def start_worker(self, name: str) -> None:
        job = _WorkerJob(self._profile, self._directory, name)
        try:
            asyncio.run(job.start())
        except (RuntimeError, OSError, ValueError) as error:  # ValueError: no job ID was printed.
            stderr = str(error).rpartition("stderr:\n")[2].strip()
            raise InputError(f"{stderr}\n{_HINT}") from None
        self._jobs[name], self._submitted_at = job, time.monotonic()

    def reap_workers(self) -> dict[str, str]:
        # The controller is shared, so the poll interval grows with the time since a submission.
        now = time.monotonic()
        if now - self._polled_at < min(_MAX_POLL_SECONDS, 1 + (now - self._submitted_at) / 4):
            return {}
        self._polled_at = now
        result = run_slurm("squeue", self._directory.name, "--all", "-h", "--format=%i %r")
        if result.returncode:  # Jobs persist across a restart of the controller.
            return {}
        reasons = dict(line.partition(" ")[::2] for line in result.stdout.splitlines())
        exits = {}
        for name, job in list(self._jobs.items()):
            if job.job_id not in reasons:
                exits[name] = self._jobs.pop(name).describe_exit()
            elif re.search(_PERMANENT_REASONS, reasons[job.job_id]):
                self.stop_worker(name)
                cause = f"Slurm would never start job {job.job_id}: {reasons[job.job_id]}."
                exits[name] = f"{cause} {_HINT}"
        return exits

    def stop_worker(self, name: str) -> str:
        job = self._jobs.pop(name)
        asyncio.run(job.close())
        return job.describe_exit()


def open_slurm_launcher(
    profile: SlurmProfile, config: WorkerConfig, cleanup: ExitStack
) -> SlurmLauncher:
    require_programs("sbatch", "squeue", "scancel", hint="Run it on the cluster's login node.")
    directory = expand_home(profile.shared_folder).absolute() / f"lexwalk-{uuid.uuid4().hex[:12]}"
    config = replace(config, walltime=profile.walltime, retire_after=profile.retire_after)
    command = [sys.executable, "-I", slurm_cleanup.__file__, str(directory)]
    process = Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
    cleanup.callback(_wait_for_cleanup, process, directory.name)
    try:
        directory.mkdir(mode=0o700, parents=True)
        (directory / CONFIG_FILE).touch(mode=0o600)
        (directory / CONFIG_FILE).write_bytes(config.to_json())
    except OSError as error:
        hint = "Set the profile's `shared_folder` to a writable directory that the nodes mount."
        raise InputError(f"Cannot write in {directory.parent}: {error.strerror}. {hint}") from None
    return SlurmLauncher(profile, directory)


def _wait_for_cleanup(process: Popen[bytes], job_name: str) -> None:
    try:
        process.communicate(CLEAN_SHUTDOWN, _CANCEL_TIMEOUT_SECONDS)
    except TimeoutExpired:
        _log.warning("Slurm is not responding. Later, run: scancel --name=%s", job_name)
