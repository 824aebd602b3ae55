import os
import signal
import stat

import psutil
import pytest

from tests.launch.harness import CLUSTER_DIRECTORY, TrainingHarness, is_alive, wait_for_exit
from tests.processes import TIMEOUT_SECONDS, wait_until
from tests.system.slurm_cluster import NODE_CPU_COUNT, NODE_PORTS, start_slurm


@pytest.fixture(scope="module")
def slurm_cluster():
    with start_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(slurm_cluster):
    yield slurm_cluster
    slurm_cluster.cancel_jobs()


@pytest.fixture
def training(tmp_path, corpus, slurm):
    secret = {"AWS_SECRET_ACCESS_KEY": "dummy secret"}
    return TrainingHarness(tmp_path, corpus, slurm.host.prefix, **slurm.variables, **secret)


def build_profile(**overrides):
    profile = {"kind": "slurm", "max_workers": 2, "walltime": "30min", "shared_folder": "jobs"}
    return profile | overrides


def test_retiring_tls_workers_match_embedded_vectors(training, slurm):
    training.block_tasks()
    with training.start_training(**build_profile(retire_after="15s")) as process:
        workers = training.wait_for_blocked_workers(2)
        training.assert_secured(psutil.Process(process.pid), workers)
        (config_path,) = training.find_key_files()
        assert stat.S_IMODE(config_path.stat().st_mode) == 0o600
        assert stat.S_IMODE(config_path.parent.stat().st_mode) == 0o700
        initial_jobs = {worker.environ()["SLURM_JOB_ID"] for worker in workers}
        script = slurm.run_command("scontrol", "write", "batch_script", min(initial_jobs), "-")
        assert "PRIVATE KEY" not in script
        assert "dummy secret" not in script
        # Only retiring workers get replacements, and these are still running their tasks.
        training.wait_until(lambda: len(set(slurm.list_jobs()) - initial_jobs) >= 2)
        assert all(map(is_alive, workers))
        vector_bytes = training.finish_training()
    assert training.get_worker_pids("completed") > {worker.pid for worker in workers}
    assert "lost worker" not in training.read_log()
    wait_until(lambda: not slurm.list_jobs())
    assert not list((training.directory / "jobs").iterdir())
    assert vector_bytes == training.train_embedded()


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_running_and_pending_jobs_are_cancelled_on_client_exit(
    training, slurm, signal_number, status
):
    training.block_tasks()
    profile = build_profile(max_workers=len(NODE_PORTS) + 2, threads=NODE_CPU_COUNT)
    with training.start_training(**profile) as process:
        processes = training.wait_for_blocked_workers(1) + psutil.Process(process.pid).children()
        training.wait_until(lambda: len(slurm.list_jobs()) == len(NODE_PORTS) + 2)
        # `scontrol hold` prevents them from starting and exiting for lack of a scheduler.
        pending_jobs = slurm.list_jobs("PENDING")
        assert len(pending_jobs) >= 2
        slurm.run_command("scontrol", "hold", ",".join(pending_jobs))
        os.killpg(process.pid, signal_number)
        assert process.wait(TIMEOUT_SECONDS) == status
    wait_until(lambda: not slurm.list_jobs())
    wait_for_exit(processes)
    assert not list((training.directory / "jobs").iterdir())


@pytest.mark.parametrize(
    ("overrides", "status", "cause"),
    [
        ({"partition": "no such; partition"}, 2, "invalid partition specified: no such; partition"),
        ({"walltime": "2h"}, 1, "Slurm would never start job"),
        ({"python": "/absent/python"}, 1, "/absent/python: No such file"),
        ({"setup": ["echo no such module; false"]}, 1, "no such module"),
    ],
)
def test_job_failure_cause_is_reported(training, slurm, overrides, status, cause):
    actual_status, message = training.run_to_failure(**build_profile(**overrides))
    assert cause in message
    assert actual_status == status
    wait_until(lambda: not slurm.list_jobs())
    assert not training.find_key_files()


def submit_job(training, slurm, *options, **profile):
    resources = ["--cpus-per-task=1", "--mem=4G", "--time=30", f"--output={training.log_path}"]
    arguments = training.build_arguments(kind="slurm-allocation", **profile)
    script = CLUSTER_DIRECTORY / "slurm-job.sh"
    command = ["sbatch", "--parsable", *resources, *options, script, *arguments]
    return slurm.run_command(*command, cwd=training.directory, env=training.environment)


def find_driver(training):
    def is_driver(process):
        return process.info["cwd"] == str(training.directory) and process.info["name"] == "lexwalk"

    (driver,) = filter(is_driver, psutil.process_iter(["cwd", "name"]))
    return driver


def wait_for_job(training, slurm, job_id):
    wait_until(lambda: job_id not in slurm.list_jobs(), training.read_log)
    details = slurm.describe_job(job_id)
    return details["JobState"], details["ExitCode"], int(details["Restarts"])


def test_requeued_batch_job_matches_embedded_vectors(training, slurm):
    training.block_tasks()
    job_id = submit_job(training, slurm)
    workers = training.wait_for_blocked_workers(2)
    assert {worker.environ()["SLURMD_NODENAME"] for worker in workers} == set(NODE_PORTS)
    training.assert_secured(find_driver(training), workers)
    assert not training.find_key_files()
    # Shortening the job makes Slurm itself send the warning that the script requested.
    slurm.run_command("scontrol", "update", f"JobId={job_id}", "EndTime=now+170")
    training.wait_until(lambda: slurm.describe_job(job_id)["Restarts"] == "1")
    slurm.run_command("scontrol", "update", f"JobId={job_id}", "TimeLimit=30")
    wait_for_exit(workers)
    training.unblock_tasks()
    assert wait_for_job(training, slurm, job_id) == ("COMPLETED", "0:0", 1)
    assert "counts: reused" in training.read_log().split("Requeueing")[1]
    assert training.read_vector_bytes() == training.train_embedded()


@pytest.mark.parametrize("partition", ["main", "cancelling"])
def test_preempted_batch_job_resumes(training, slurm, partition):
    training.block_tasks()
    job_id = submit_job(training, slurm, f"--partition={partition}")
    workers = training.wait_for_blocked_workers(2)
    urgent_options = ["--partition=urgent", "--exclusive", "--mem=1G", "--output=/dev/null"]
    slurm.run_command("sbatch", *urgent_options, "--wrap=true")
    wait_for_exit(workers)
    training.wait_until(lambda: slurm.describe_job(job_id)["Restarts"] != "0")
    training.unblock_tasks()
    assert wait_for_job(training, slurm, job_id) == ("COMPLETED", "0:0", 1)
    assert training.read_vector_bytes() == training.train_embedded()


@pytest.mark.parametrize("method", ["lexwalk stop", "scancel"])
def test_stopped_batch_job_is_not_requeued(training, slurm, cli, method):
    training.block_tasks()
    job_id = submit_job(training, slurm)
    workers = training.wait_for_blocked_workers(2)
    if method == "scancel":
        slurm.run_command("scancel", job_id)
    else:
        assert cli("stop", training.directory / "run")[0] == 0
    state, status, restart_count = wait_for_job(training, slurm, job_id)
    assert restart_count == 0
    assert state == "CANCELLED" if method == "scancel" else status == "130:0"
    wait_for_exit(workers)


def test_batch_job_with_invalid_input_is_not_requeued(training, slurm):
    job_id = submit_job(training, slurm, memory="8GB")
    assert wait_for_job(training, slurm, job_id) == ("FAILED", "2:0", 0)
    assert "Increase sbatch's --mem" in training.read_log()
