import json
import subprocess
import sys
from pathlib import Path

import pytest

import lexwalk
from tests.support import read_files


@pytest.fixture(scope="module")
def trained_run(corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    for method in ("walk", "pmi-svd"):
        lexwalk.train(corpus, run, method=method, dim=10)
    return run


@pytest.mark.slow
def test_results_are_written_to_stdout_and_progress_to_stderr(corpus, run):
    command = ["train", corpus, "-o", run, "--method", "walk", "--dim", "5"]
    result = subprocess.run(
        [sys.executable, "-m", "lexwalk", *command], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, f"Model walk is in {run}\n")
    assert result.stderr.startswith("Dashboard: http://127.0.0.1:")
    assert "keeping at most 80,000" in result.stderr
    assert "\x1b" not in result.stderr


def test_count_uses_method_defaults(cli, corpus, run):
    status, output, _ = cli("count", corpus, "-o", run, "--method", "ppmi-svd", "--positional")
    counts = lexwalk.load_counts(run)
    assert (status, counts.settings.window, counts.settings.positional) == (0, 5, True)
    assert f"{counts.cells:,} cells" in output


@pytest.mark.slow
def test_queries_use_corpus_normalization(cli, trained_run):
    vectors = lexwalk.load(trained_run, "walk")
    _, output, _ = cli("similar", trained_run, "T1W0", "--name", "walk", "--top", 3, "--json")
    assert [r["word"] for r in json.loads(output)] == [n.word for n in vectors.similar("t1w0", 3)]
    _, output, _ = cli("analogy", trained_run, "t1w0", "t1w1", "t2w0", "--name", "walk", "--top", 1)
    assert output.split()[-2] == vectors.analogy("t1w0", "t1w1", "t2w0")[0].word


def test_evaluate_compares_every_model(cli, trained_run, tmp_path):
    (tmp_path / "pairs.txt").write_text("t1w0 t1w1 9\nt1w0 t2w1 1\nt1w0 unknown 5\n")
    _, output, _ = cli("evaluate", trained_run, "--data", tmp_path / "pairs.txt", "--json")
    rows = json.loads(output)
    scores = [(row["model"], round(row["score"]), row["answered"], row["total"]) for row in rows]
    assert scores == [("pmi-svd", 1, 2, 3), ("walk", 1, 2, 3)]
    assert cli("evaluate", trained_run, "--data", tmp_path)[1].count("1.000 (2 of 3)") == 2


def test_control_characters_are_escaped(cli, tmp_path):
    (tmp_path / "vectors.txt").write_text("safe 1 0\n\x1b[2Jclear 1 1\n")
    assert "\\x1b[2Jclear" in cli("similar", tmp_path / "vectors.txt", "safe")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.txt"], "No file or directory matches 'missing.txt'"),
        (["--method", "walk", "--walk-alpha", "1.2"], "--walk-alpha must be between 0 and 1"),
        (["--method", "pmi-svd", "--walk-alpha", "0.5"], "pmi-svd does not use --walk-alpha"),
        (["--encoding", "klingon"], "--encoding must be an encoding"),
        (["--encoding", "idna"], "--encoding must be an encoding"),
        (["~$draft.docx"], "No file or directory matches '~$draft.docx'"),
        (["--vocabulary", "~$words.csv"], "~$words.csv: No such file"),
        (["--cluster", "~$profile.yaml"], "~$profile.yaml: No such file"),
        (["--memory", "50MB"], "too small"),
        (["--memory", "lots"], "--memory takes a size"),
        (["--memory", "4"], "--memory 4 has no unit"),
        (["--workers", "0"], "--workers must be at least 1"),
        (["--name", "../outside"], "--name takes"),
        (["--scheduler", "tcp://127.0.0.1:1", "--memory", "4GB"], "size the embedded cluster"),
    ],
)
def test_invalid_arguments_exit_2_without_creating_run(cli, corpus, run, arguments, message):
    status, output, error = cli("train", corpus, *arguments, "-o", run)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not run.exists()


def test_dim_above_vocabulary_size_is_rejected_before_counting(cli, corpus, run):
    status, _, error = cli("train", corpus, "-o", run, "--dim", 5000)
    assert status == 2
    assert "--dim 5000 is more than the vocabulary's" in error
    assert not list(run.glob("stages/counts-*"))


@pytest.mark.parametrize("name", ["thesis.tex", "zarr.json"])
def test_unrelated_directory_is_not_modified(cli, corpus, tmp_path, name):
    (tmp_path / name).write_text('{"attributes": {}}')
    original_files = read_files(tmp_path)
    for output in (tmp_path, tmp_path / name):
        status, _, error = cli("train", corpus, "-o", output, "--overwrite")
        assert status == 2
        assert "new or empty directory" in error
    assert read_files(tmp_path) == original_files


@pytest.mark.parametrize(
    ("statement", "forbidden_modules"),
    [
        (
            "from lexwalk.cli.main import build_parser; build_parser()",
            {"numpy", "dask", "importlib.metadata"},
        ),
        ("import lexwalk; lexwalk.load", {"numba", "distributed"}),
    ],
)
def test_help_and_load_do_not_import_training_libraries(statement, forbidden_modules):
    script = f"{statement}; import sys; print(*sys.modules)"
    assert not forbidden_modules & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_stdout_write_error_is_reported_without_traceback(trained_run, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, "-m", "lexwalk", "stages", trained_run]
    with Path("/dev/full").open("w") as full_device:
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (
        1,
        "lexwalk: [Errno 28] No space left on device\n",
    )


@pytest.mark.slow
def test_detach_rejects_empty_output_path(corpus, processes, tmp_path):
    command = processes.start_lexwalk("train", corpus, "-o", "", "--detach", cwd=tmp_path)
    assert "new or empty directory" in command.wait_for_exit(2)


def test_evaluate_accepts_home_paths_and_file_urls(cli, trained_run, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "pairs.txt").write_text("t1w0 t1w1 9\nt1w0 t2w1 1\n")
    for file in ("~/vectors.txt", f"file://{tmp_path}/vectors.txt"):
        assert cli("export", trained_run, file, "--name", "walk", "--format", "glove")[0] == 0
        assert "1.000 (2 of 2)" in cli("evaluate", file, "--data", "~/pairs.txt")[1]
