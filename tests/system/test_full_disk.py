"""Runs on a tmpfs that becomes full during training."""

import subprocess
from contextlib import suppress

import pytest

import lexwalk
from tests.processes import LONG_JOB, TRAINING_STARTED_PATTERN

SHORT_TIMEOUT_SCRIPT = """from lexwalk.cli.main import run
from lexwalk.store import disk
disk.FULL_DISK_SECONDS = 1
run()"""


@pytest.fixture
def tmpfs(tmp_path):
    directory = tmp_path / "disk"
    directory.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", directory], check=True)
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(tmpfs, command, expected_output):
    """Keeps consuming the space that `command` frees, until it prints `expected_output`."""
    command.wait_for_output(TRAINING_STARTED_PATTERN)
    while expected_output not in command.output:
        assert command.poll() is None or expected_output in command.output, command.output
        with suppress(OSError), (tmpfs / "filler").open("ab", buffering=0) as filler:
            filler.write(bytes(2**22))


def test_run_waits_for_disk_space_and_continues(processes, corpus, tmpfs, expected_vector_bytes):
    command = processes.start_lexwalk("train", corpus, "-o", tmpfs / "run", *LONG_JOB)
    fill_disk(tmpfs, command, expected_output="is full")
    (tmpfs / "filler").unlink()
    command.wait_for_exit()
    assert lexwalk.load(tmpfs / "run").array.tobytes() == expected_vector_bytes(*LONG_JOB)


def test_run_resumes_after_full_disk_timeout(processes, corpus, tmpfs, expected_vector_bytes):
    arguments = ["train", corpus, "-o", tmpfs / "run", *LONG_JOB]
    command = processes.start_python("-c", SHORT_TIMEOUT_SCRIPT, *arguments)
    fill_disk(tmpfs, command, expected_output="Free disk space")
    command.wait_for_exit(1)
    (tmpfs / "filler").unlink()
    assert "resumed at" in processes.start_lexwalk(*arguments).wait_for_exit()
    assert lexwalk.load(tmpfs / "run").array.tobytes() == expected_vector_bytes(*LONG_JOB)


def test_stages_can_be_deleted_from_a_full_disk(corpus, tmpfs):
    lexwalk.train(corpus, tmpfs / "run", method="walk", dim=5)
    with suppress(OSError):
        (tmpfs / "filler").write_bytes(bytes(2**25))
    assert lexwalk.clean(tmpfs / "run")
