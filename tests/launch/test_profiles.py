import re
import sys
from contextlib import ExitStack

import dask.config
import pytest

from lexwalk import InputError
from lexwalk.launch.profile import read_profile
from lexwalk.launch.slurm import SlurmLauncher, _WorkerJob
from lexwalk.launch.start import launch_cluster
from tests.launch.harness import CLUSTER_DIRECTORY

RESOURCES = "threads: 2\nmemory: 4GB\n"
LOCAL = f"workers: 3\n{RESOURCES}"
SSH = f"kind: ssh\n{RESOURCES}"
SLURM = f"kind: slurm\nmax_workers: 3\n{RESOURCES}"


@pytest.fixture
def parse_profile(tmp_path):
    def write_and_parse_profile(text):
        (tmp_path / "profile.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_profile(tmp_path / "profile.yaml")

    return write_and_parse_profile


@pytest.mark.parametrize(
    ("name", "worker_count"), [("local", 2), ("ssh", 3), ("slurm", 16), ("slurm-allocation", 5)]
)
def test_example_profiles_parse_with_and_without_optional_keys(
    parse_profile, monkeypatch, name, worker_count
):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "5")
    text = (CLUSTER_DIRECTORY / f"{name}.yaml").read_text()
    assert parse_profile(text).workers == worker_count
    assert parse_profile(re.sub(r"(?m)^# (\w+: )", r"\1", text)).workers == worker_count


@pytest.mark.parametrize(
    "content",
    [
        LOCAL.encode("utf-8-sig"),
        LOCAL.encode("utf-16"),
        LOCAL.replace("\n", "\r\n"),
        LOCAL.replace("3", "'3'").replace("4GB", "4 gb"),
        f"---\nkind: local\n{LOCAL}",
    ],
)
def test_encoding_and_formatting_do_not_affect_values(parse_profile, content):
    profile = parse_profile(content)
    assert (profile.workers, profile.threads, profile.memory) == (3, 2, 4 * 10**9)


@pytest.mark.parametrize(
    ("text", "hours"),
    [("12:00:00", 12), ("01:30:00", 1.5), ("2-06:00:00", 54), ("90min", 1.5), ("2 days", 48)],
)
def test_walltime_formats_are_parsed(parse_profile, text, hours):
    assert parse_profile(f"{SLURM}walltime: {text}").walltime == hours * 3600


def test_strings_are_not_converted_by_yaml(parse_profile):
    profile = parse_profile(f"{SLURM}walltime: 1h\naccount: 0123\npartition: no\nsetup: []")
    assert (profile.account, profile.partition, profile.setup) == ("0123", "no", ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOCAL.replace("threads", "treads"), "line 2: .* nearest is 'threads'"),
        (f"{LOCAL}hosts: [a]", "belongs to kind ssh"),
        (f"{LOCAL}kind: slrum", "nearest is 'slurm'"),
        (f"{LOCAL}threads: 4", "line 4: threads is specified twice"),
        (RESOURCES, "also needs workers"),
        (LOCAL.replace("4GB", "4"), "memory must be a size with its unit, such as 4GB .*not '4'"),
        (LOCAL.replace("4GB", "4,5GB"), "memory must be"),
        (LOCAL.replace("4GB", ""), "memory has no value"),
        (LOCAL.replace("3", "0"), "workers must be an integer"),
        (LOCAL.replace("3", "2.5"), "workers must be an integer"),
        (LOCAL.replace("3", "[3]"), "workers takes one value"),
        (LOCAL.replace("\nthreads", "\n\tthreads"), "line 2.*not tabs"),
        (f"# caf\xe9\n{LOCAL}".encode("latin-1"), "Save it as UTF-8"),
        ("", "is empty"),
        ("threads 2", "must be a mapping of `key: value`"),
        ("slurm:\n  threads: 2", "has no key 'slurm'"),
        (f"{SLURM}walltime: 12", "walltime must be a time such as"),
        (f"{SLURM}walltime: 12:00", "walltime must be a time such as"),
        (f"{SLURM}walltime: 1h\nmin_workers: 4", "exceeds max_workers=3"),
        (f"{SLURM}walltime: 1h\nretire_after: 2h", "retire_after=7200s must be below walltime"),
        (f"{SLURM}walltime: 1h\nsbatch_options: --qos long", "one argument per item"),
        (f"{SSH}hosts: []", "hosts must be"),
        (f"{SSH}hosts: a, b", "hosts must be"),
        (f"{SSH}hosts: ['a:22']", "ports in ~/.ssh/config"),
        (f"{SSH}hosts: [-v]", "hosts must be"),
        (f"{SSH}hosts: [a]\nport: 70000", "port must be"),
        (f"{SSH}hosts: [a]\nforward_env: [KEY=secret]", r"without their values\.$"),
        ((CLUSTER_DIRECTORY / "kubernetes" / "daskjob.yaml").read_text(), "submit.sh"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_invalid_profile_is_rejected(parse_profile, text, message):
    with pytest.raises(InputError, match=message):
        parse_profile(text)


def test_missing_file_is_reported(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        read_profile(tmp_path / "absent.yaml")


@pytest.mark.parametrize("module", ["cryptography", "dask_jobqueue"])
def test_missing_extra_is_reported(parse_profile, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"pip install {module.replace('_', '-')}$"):
        parse_profile(f"{SLURM}walltime: 1h")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{SLURM}walltime: 1h", "needs `sbatch`"),
        (f"{SSH}hosts: [localhost]", "needs `ssh`"),
        (f"kind: slurm-allocation\n{RESOURCES}", "only inside a Slurm job"),
    ],
    ids=["slurm", "ssh", "allocation"],
)
def test_missing_launch_prerequisite_is_reported(
    parse_profile, monkeypatch, tmp_path, text, message
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("SLURM_JOB_NODELIST", raising=False)
    with pytest.raises(InputError, match=message), ExitStack() as cleanup:
        launch_cluster(parse_profile(f"{text}\nlisten: 127.0.0.1"), cleanup)


def test_missing_job_id_error_mentions_sbatch_options(parse_profile, monkeypatch, tmp_path):
    (tmp_path / "sbatch").write_text("#!/bin/sh\n")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    launcher = SlurmLauncher(
        parse_profile(f"{SLURM}walltime: 1h\nsbatch_options: [--test-only]"), tmp_path
    )
    with pytest.raises(InputError, match="sbatch_options"):
        launcher.start_worker("worker-0")


@pytest.mark.filterwarnings("ignore:env_extra has been renamed")
@pytest.mark.parametrize("key", ["job-script-prologue", "env-extra"])
def test_jobqueue_prologue_precedes_setup(parse_profile, tmp_path, key):
    profile = parse_profile(f"{SLURM}walltime: 1h\nsetup: [echo profile]")
    with dask.config.set({f"jobqueue.slurm.{key}": ["echo site", None]}):
        script = _WorkerJob(profile, tmp_path, "worker-0").job_script()
    assert "\necho site\n{ echo profile\n" in script
