"""Runs of other releases: an older format is reused, and a newer one is never modified."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import lexwalk
from lexwalk.cli.parser import build_parser
from lexwalk.store.directory import Directory
from lexwalk.store.run import FORMAT_VERSION
from tests.oracles import counting, spectral
from tests.store.stored_run import COUNTS_NAME, METHODS, WINDOW
from tests.support import read_files

COMMANDS = [
    "train text.txt -o run",
    "train -o run --overwrite",
    "count text.txt -o run",
    "plan text.txt -o run",
    "plan -o run",
    "run study.yaml -o run",
    "report run",
    "evaluate run",
    "similar run a",
    "analogy run a b c",
    "export run out.txt --format word2vec",
    "status run",
    "stop run",
    "stages run",
    "clean run",
    "share run other",
    "share older run",
    "import-counts cells.npz words.txt -o run",
    "export-counts run other",
]
API_CALLS = [
    lambda: lexwalk.load_counts("run"),
    lambda: lexwalk.train(iter(["a b"] * 9), "run"),
    lambda: lexwalk.count(iter(["a b"] * 9), "run"),
    lambda: lexwalk.DocumentVectorizer("run").fit(["a b"]),
]


def unpack_archive(name, directory):
    shutil.unpack_archive(Path(__file__).with_name(name), directory)
    return directory


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Contains every input of `COMMANDS`."""
    monkeypatch.chdir(tmp_path)
    unpack_archive("format-1.zip", "run")
    unpack_archive("format-1.zip", "older")
    Path("text.txt").write_text("a b c a b d e a\n" * 20)
    Path("study.yaml").write_text("corpus: text.txt\nmodels: [walk]")
    Path("words.txt").write_text("a 9\nb 9\n")
    scipy.sparse.save_npz("cells.npz", scipy.sparse.csr_matrix(np.ones((2, 2))))
    return tmp_path


def create_root_metadata(version):
    return json.dumps({"attributes": {"lexwalk_format": version}})


def test_commands_list_covers_every_subcommand():
    (commands,) = (action.choices for action in build_parser()._actions if action.choices)
    assert {line.split()[0] for line in COMMANDS} == set(commands) - {"fetch"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("root_metadata", "message"),
    [
        (
            create_root_metadata(FORMAT_VERSION + 1),
            f"has format {FORMAT_VERSION + 1}, .* Upgrade Lexwalk",
        ),
        *(
            (create_root_metadata(version), "has the invalid format version")
            for version in ("2", 1.5, True, 0, None)
        ),
        *((text, "is missing or damaged") for text in ("", '{"attr', '{"attributes": [1]}')),
    ],
)
def test_unknown_format_is_rejected_without_writes(cli, working_directory, root_metadata, message):
    Path("run/zarr.json").write_text(root_metadata)
    snapshot = read_files(working_directory), sorted(working_directory.rglob("*"))
    for call in API_CALLS:
        with pytest.raises(lexwalk.InputError, match=message) as exc_info:
            call()
    for line in COMMANDS:
        assert (line, *cli(*line.split())) == (line, 2, "", f"lexwalk: {exc_info.value}\n")
    assert (read_files(working_directory), sorted(working_directory.rglob("*"))) == snapshot


@pytest.mark.slow
def test_detached_command_rejects_a_newer_format(processes, corpus, run):
    Directory(run).write_manifest({"lexwalk_format": FORMAT_VERSION + 1})
    snapshot = read_files(run)
    assert "Upgrade" in processes.start_lexwalk(
        "train", corpus, "-o", run, "--detach"
    ).wait_for_exit(2)
    assert read_files(run) == snapshot


def test_run_of_release_0_1_opens_and_trains(tmp_path):
    """Its corpus is the line "a b c a b d e a" twenty times, with the default window."""
    unpack_archive("format-1.zip", tmp_path)
    sequences = [["a", "b", "c", "a", "b", "d", "e", "a"]] * 20
    counts, vectors = lexwalk.load_counts(tmp_path), lexwalk.load(tmp_path)
    expected = counting.count_cooccurrences(sequences, list("abcde"), 10)
    assert counts.words == vectors.words == list("abcde")
    np.testing.assert_array_equal(counts.to_scipy().toarray(), expected)
    u, sigma, _ = spectral.compute_svd(spectral.compute_pmi(expected), 2)
    assert spectral.compute_gram_error(vectors.array, u * np.sqrt(sigma)) < 0.01
    new_vectors = lexwalk.train(None, tmp_path, method="pmi-svd", dim=2, window=2, name="second")
    assert new_vectors.words == vectors.words


@pytest.mark.slow
def test_run_of_release_0_2_opens_and_trains(tmp_path):
    run = unpack_archive("format-1-release-0.2.zip", tmp_path) / "run"
    sequences = [line.split() for line in (tmp_path / "text.txt").read_text("utf-8").splitlines()]
    counts = lexwalk.load_counts(run, COUNTS_NAME)
    assert set(counts.words) == {word for sequence in sequences for word in sequence}
    expected = counting.count_cooccurrences(sequences, counts.words, WINDOW)
    np.testing.assert_array_equal(counts.to_scipy().toarray(), expected)
    assert {stage["role"] for stage in lexwalk.stages(run)} == {"model", "source", "intermediate"}
    assert sorted(lexwalk.share(run, tmp_path / "copy")) == sorted(METHODS)
    with np.load(tmp_path / "vectors.npz") as arrays:
        for name in METHODS:
            (file,) = lexwalk.export(run, tmp_path / f"{name}.txt", "word2vec", name)
            for vectors in (lexwalk.load(run, name), lexwalk.load(file)):
                assert vectors.words == counts.words
                np.testing.assert_array_equal(vectors.array, arrays[name], strict=True)
    for method in METHODS:
        new_vectors = lexwalk.train(None, run, method=method, dim=2, name=f"{method}-second")
        assert new_vectors.words == counts.words and new_vectors.array.any()


def test_model_of_release_0_1_is_not_retrained_and_its_counts_are_reused(tmp_path, capsys):
    run = unpack_archive("format-1.zip", tmp_path)
    names = list_stage_names(run, "tokens", "counts")
    lexwalk.clean(run)
    lexwalk.train(None, run, method="pmi-svd", dim=2)
    assert "finished already" in capsys.readouterr().err
    lexwalk.train(None, run, method="pmi-svd", dim=1, name="second")
    assert list_stage_names(run, "tokens", "counts") == names


def list_stage_names(run, *kinds):
    return {stage["name"] for stage in lexwalk.stages(run) if stage["kind"] in kinds}


@pytest.fixture
def old_run(tmp_path):
    return unpack_archive("format-1-release-0.2.zip", tmp_path) / "run"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("deleted_kinds", [(), ("tokens", "counts")])
def test_model_of_release_0_2_is_not_retrained(old_run, capsys, method, deleted_kinds):
    lexwalk.clean(old_run, deleted_kinds)
    snapshot = read_files(old_run)
    lexwalk.train(None, old_run, method=method, dim=3, subsample=0)
    assert "finished already" in capsys.readouterr().err
    assert read_files(old_run) == snapshot


@pytest.mark.slow
def test_tokens_and_counts_of_release_0_2_are_reused_and_repaired(old_run):
    names = list_stage_names(old_run, "tokens", "counts")
    settings = {"method": "ppmi-svd", "dim": 2, "subsample": 0}
    progress = {stage.stage: stage.done for stage in lexwalk.plan(None, old_run, **settings).stages}
    assert progress["counts"] == 1
    expected = lexwalk.train(None, old_run, name="first", **settings).array
    assert list_stage_names(old_run, "tokens", "counts") == names
    counts = old_run / "stages" / lexwalk.load_counts(old_run, "first").name
    next(counts.glob("level-*/0/0/values/c.0")).unlink()
    repaired_array = lexwalk.train(None, old_run, name="first", **settings).array
    np.testing.assert_array_equal(repaired_array, expected)
    assert lexwalk.load_counts(old_run, "first").to_scipy().nnz
    assert list_stage_names(old_run, "tokens", "counts") == names


@pytest.mark.slow
def test_model_on_stored_counts_is_reused_only_if_the_count_settings_match(corpus, run, capsys):
    """Release 0.2.0 wrote such records whenever the tokens were deleted."""
    lexwalk.count(corpus, run, name="wide")
    lexwalk.count(corpus, run, method="ppmi-svd")
    lexwalk.clean(run, "tokens")
    for method in ("pmi-svd", "ppmi-svd"):
        lexwalk.train(None, run, method=method, counts="wide", dim=3)
    lexwalk.train(None, run, method="pmi-svd", dim=3)
    assert "finished already" in capsys.readouterr().err
    with pytest.raises(lexwalk.InputError, match="made with other counts"):
        lexwalk.train(None, run, method="ppmi-svd", dim=3)
