"""`stages`, `clean` and `share`."""

import json

import numpy as np
import pytest

import lexwalk
from tests.support import read_files

pytestmark = pytest.mark.slow


@pytest.fixture
def vectors(corpus, run):
    return lexwalk.train(corpus, run, method="walk", dim=5)


def get_stage_kinds(run):
    return {stage["kind"] for stage in lexwalk.stages(run)}


def test_stages_account_for_every_byte(cli, run, vectors):
    stages = json.loads(cli("stages", run, "--json")[1])
    files = read_files(run / "stages")
    file_contents = [data for path, data in files.items() if path.parent.name != "stages"]
    assert sum(stage["bytes"] for stage in stages) == sum(map(len, file_contents))
    assert sum(stage["files"] for stage in stages) == len(file_contents)
    roles = {stage["kind"]: (stage["role"], stage["used_by"]) for stage in stages}
    assert roles["vectors"] == ("model", ["walk"])
    assert roles["svd"] == ("intermediate", [])
    assert stages[0]["name"] in cli("stages", run)[1]


def test_clean_keeps_tokens_counts_and_vectors(cli, run, vectors):
    assert "Deleted walk_steps-" in cli("clean", run)[1]
    assert get_stage_kinds(run) == {"tokens", "counts", "vectors"}
    retrained_vectors = lexwalk.train(
        None, run, method="walk", dim=5, eigen_weight=0, name="second"
    )
    assert retrained_vectors.words == vectors.words


def test_finished_model_needs_no_tokens_or_counts(corpus, run, vectors):
    lexwalk.clean(run, ["tokens", "counts"])
    assert np.array_equal(lexwalk.train(corpus, run, method="walk", dim=5).array, vectors.array)
    assert not get_stage_kinds(run) & {"tokens", "counts"}


@pytest.mark.parametrize(
    ("name", "message"), [("vectors", "is the model walk"), ("../models", "has no stage")]
)
def test_rejected_clean_changes_nothing(run, vectors, name, message):
    original_files = read_files(run)
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.clean(run, ["svd", name])
    assert read_files(run) == original_files


def test_resumable_stages_are_deleted_only_with_unfinished(run, vectors):
    next(run.glob("stages/svd-*/zarr.json")).unlink()
    (run / "stages" / "my-notes").mkdir()
    (run / "stages" / "my-notes" / "a.txt").write_text("notes")
    with pytest.raises(lexwalk.InputError, match="unfinished work"):
        lexwalk.clean(run)
    lexwalk.clean(run, unfinished=True)
    assert get_stage_kinds(run) == {"tokens", "counts", "vectors"}
    assert (run / "stages" / "my-notes" / "a.txt").exists()


def test_vectors_with_a_corrupt_record_are_not_deleted(run, vectors):
    (run / "models" / "walk" / "zarr.json").write_bytes(b"")
    with pytest.raises(lexwalk.InputError, match=r"unfinished work \(vectors-"):
        lexwalk.clean(run)


def test_shared_model_contains_no_paths_or_hostname(cli, corpus, run, tmp_path, vectors):
    lexwalk.train(corpus, run, dim=5, name="private")
    assert cli("share", run, tmp_path / "public", "--name", "walk")[0] == 0
    assert np.array_equal(lexwalk.load(tmp_path / "public").array, vectors.array)
    assert get_stage_kinds(tmp_path / "public") == {"vectors"}
    contents = b"".join(read_files(tmp_path / "public").values())
    for private_text in (corpus.name, corpus.parent.name, '"host"', "private"):
        assert private_text.encode() not in contents


def test_share_rejects_a_directory_with_other_content(corpus, run, vectors):
    for destination in (run, corpus.parent):
        with pytest.raises(lexwalk.InputError, match="new or empty directory"):
            lexwalk.share(run, destination)
