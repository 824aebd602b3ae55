"""A run is no more readable than its input, and a read-only run can only be read."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from distributed import Client

import lexwalk
from lexwalk.store.permissions import find_readers
from lexwalk.store.run import Run
from tests.corpus.test_python_sources import CLIENT_ARGS
from tests.support import generate_topical_text

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
needs_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs root")
PRIVATE_MODES, GROUP_MODES, PUBLIC_MODES = {0o700, 0o600}, {0o750, 0o640}, {0o755, 0o644}
MODEL = {"method": "pmi-svd", "dim": 2, "progress": False}
MODEL_FLAGS = ["--method", "pmi-svd", "--dim", "2"]


@pytest.fixture(autouse=True)
def default_umask():
    original_umask = os.umask(0o022)
    yield
    os.umask(original_umask)


def write_corpus(tmp_path, mode, directory_mode=0o755, name="texts"):
    path = tmp_path / name / "corpus.txt"
    path.parent.mkdir()
    path.write_text(generate_topical_text(words=40, lines=200))
    path.chmod(mode)
    path.parent.chmod(directory_mode)
    return path


def get_modes(directory):
    return {stat.S_IMODE(path.stat().st_mode) for path in (directory, *directory.rglob("*"))}


@pytest.mark.parametrize(
    ("mode", "directory_mode", "expected_modes"),
    [
        (0o644, 0o755, PUBLIC_MODES),
        (0o444, 0o711, PUBLIC_MODES),
        (0o640, 0o755, GROUP_MODES),
        (0o644, 0o750, GROUP_MODES),
        (0o600, 0o755, PRIVATE_MODES),
        (0o604, 0o755, PRIVATE_MODES),
        (0o644, 0o700, PRIVATE_MODES),
        (0o644, 0o744, PRIVATE_MODES),
    ],
)
def test_run_has_the_readers_of_its_corpus(tmp_path, run, mode, directory_mode, expected_modes):
    (tmp_path / "link.txt").symlink_to(write_corpus(tmp_path, mode, directory_mode))
    lexwalk.train(tmp_path / "link.txt", run, **MODEL)
    assert get_modes(run) == expected_modes


@needs_root
def test_corpus_of_another_group_is_readable_only_by_that_group(tmp_path, run):
    os.chown(corpus := write_corpus(tmp_path, 0o640), -1, 4242)
    lexwalk.count(corpus, run)
    assert get_modes(run) == PRIVATE_MODES
    (team_directory := tmp_path / "team").mkdir()
    os.chown(team_directory, -1, 4242)
    team_directory.chmod(0o2775)
    assert find_readers([corpus], team_directory / "run").get_mask(team_directory / "run") == 0o007


def test_modes_are_restricted_before_data_is_written(tmp_path, run, monkeypatch):
    observed_modes, replace_path = set(), Path.replace

    def record_modes(source, target):
        if Path(target) != run / "zarr.json":  # It contains only the format version.
            observed_modes.update(stat.S_IMODE(path.stat().st_mode) for path in (run, source))
        return replace_path(source, target)

    monkeypatch.setattr(Path, "replace", record_modes)
    run.mkdir()
    lexwalk.count(write_corpus(tmp_path, 0o600), run)
    assert observed_modes == PRIVATE_MODES


def test_existing_run_is_restricted_and_stays_restricted(tmp_path, run):
    lexwalk.count(public_corpus := write_corpus(tmp_path, 0o644), run)
    lexwalk.count([public_corpus, write_corpus(tmp_path, 0o600, name="private")], run)
    assert get_modes(run) == PRIVATE_MODES
    lexwalk.train(public_corpus, run, **MODEL)
    assert get_modes(run) == PRIVATE_MODES


def test_finished_run_is_restricted_if_its_corpus_becomes_private(tmp_path, run):
    lexwalk.train(corpus := write_corpus(tmp_path, 0o644), run, **MODEL)
    corpus.chmod(0o600)
    lexwalk.train(corpus, run, **MODEL)
    assert get_modes(run) == PRIVATE_MODES


def test_iterable_and_its_exported_counts_are_private_until_shared(tmp_path, run):
    lexwalk.train(write_corpus(tmp_path, 0o644).read_text().splitlines(), run, **MODEL)
    lexwalk.export_counts(run, tmp_path / "counts")
    lexwalk.share(run, tmp_path / "shared")
    assert get_modes(run) == get_modes(tmp_path / "counts") == PRIVATE_MODES
    assert get_modes(tmp_path / "shared") == PUBLIC_MODES


@pytest.mark.parametrize("private_name", ["counts.npz", "words.txt", None])
def test_imported_counts_have_the_readers_of_their_files(tmp_path, run, private_name):
    scipy.sparse.save_npz(tmp_path / "counts.npz", scipy.sparse.csr_matrix(np.ones((2, 2))))
    (tmp_path / "words.txt").write_text("a\nb\n")
    if private_name:
        (tmp_path / private_name).chmod(0o600)
    lexwalk.import_counts(tmp_path / "counts.npz", tmp_path / "words.txt", run)
    assert get_modes(run) == (PRIVATE_MODES if private_name else PUBLIC_MODES)


@pytest.mark.slow
def test_workflow_on_worker_processes_writes_private_files(tmp_path, run):
    (profile := tmp_path / "local.yaml").write_text("workers: 1\nthreads: 1\nmemory: 2GB\n")
    (workflow := tmp_path / "flow.yaml").write_text("models:\n  - {method: pmi-svd, dim: 2}\n")
    corpus = write_corpus(tmp_path, 0o600)
    lexwalk.run_workflow(workflow, corpus, run, report=False, cluster=profile)
    assert get_modes(run) == PRIVATE_MODES


@pytest.mark.slow
def test_error_of_a_private_run_is_not_posted_to_the_dashboard(tmp_path, run):
    (corpus := write_corpus(tmp_path, 0o600)).write_bytes(b"confidential \xff text")
    with Client(n_workers=1, processes=False, protocol="tcp", **CLIENT_ARGS) as client:
        with pytest.raises(lexwalk.InputError, match="confidential"):
            lexwalk.count(corpus, run, client=client)
        assert "See `lexwalk status`" in str(client.get_events("lexwalk"))
        assert "confidential" not in str(client.get_events())


RUN_COMMANDS = """
import json, sys
from lexwalk.cli.main import main
for arguments, expected_status in json.loads(sys.argv[1]):
    assert main(arguments) == expected_status, arguments
"""


@pytest.mark.slow
def test_read_only_run_rejects_only_the_commands_that_write(tmp_path, run):
    lexwalk.train(corpus := write_corpus(tmp_path, 0o644), run, **MODEL)
    (workflow := tmp_path / "flow.yaml").write_text("models:\n  - {method: pmi-svd, dim: 2}\n")
    (tmp_path / "pairs.tsv").write_text("t0w0\tt0w1\t9\nt0w0\tt1w1\t2\nt2w0\tt1w0\t1\n")
    lexwalk.export_counts(run, tmp_path / "glove")
    lexwalk.share(run, tmp_path / "read-only-copy")
    Run(tmp_path / "unreadable").create()
    subprocess.run(["chmod", "-R", "a-w", run, tmp_path / "read-only-copy"], check=True)
    (tmp_path / "unreadable").chmod(0)
    write_commands = [
        ["train", corpus, "-o", run, *MODEL_FLAGS, "--name", "other"],
        ["train", corpus, "-o", run / "nested", *MODEL_FLAGS],
        ["count", corpus, "-o", run, "--window", "2"],
        ["run", workflow, corpus, "-o", run, "--no-report"],
        ["import-counts", "glove/cooccurrence.bin", "glove/vocab.txt", "-o", run],
        ["clean", run],
        ["report", run, "--data", "pairs.tsv"],
        ["share", run, "read-only-copy"],
    ]
    read_commands = [
        ["train", corpus, "-o", run, *MODEL_FLAGS],
        ["plan", "-o", run, *MODEL_FLAGS],
        *([name, run] for name in ("status", "stages", "stop")),
        ["similar", run, "t0w0"],
        ["export", run, "vectors.txt", "--format", "glove"],
        ["export-counts", run, "counts"],
        ["report", run, "-o", "report.html", "--data", "pairs.tsv"],
        ["share", run, "copy"],
    ]
    cases = [(c, 2) for c in [*write_commands, ["status", "unreadable"]]]
    cases += [(command, 0) for command in read_commands]
    # Without these capabilities, modes apply to root too.
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    command = [*prefix, sys.executable, "-c", RUN_COMMANDS, json.dumps(cases, default=str)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (tmp_path / "unreadable").chmod(0o700)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("lexwalk: Cannot write to") == len(write_commands)
    assert "Cannot read unreadable: Permission denied" in result.stderr
