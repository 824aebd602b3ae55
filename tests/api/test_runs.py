"""Names, reuse and overwriting within a run."""

import shutil

import numpy as np
import pytest

import lexwalk
from lexwalk.api import catalog
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.methods import publish
from lexwalk.store.run import Run
from tests.support import read_files


@pytest.mark.slow
def test_repeating_a_finished_model_changes_nothing(corpus, run, capsys):
    lexwalk.train(corpus, run, dim=5)
    original_files = read_files(run)
    capsys.readouterr()
    lexwalk.train(corpus, run, dim=5, workers=1)
    assert read_files(run) == original_files
    assert "Dashboard" not in capsys.readouterr().err


@pytest.mark.slow
def test_existing_name_with_other_settings_is_rejected(corpus, run):
    lexwalk.train(corpus, run, dim=5)
    original_files = read_files(run)
    with pytest.raises(lexwalk.InputError, match=r"made with --dim 5\. .*--overwrite"):
        lexwalk.train(corpus, run, dim=6)
    assert read_files(run) == original_files


@pytest.mark.slow
def test_overwrite_keeps_the_old_model_until_the_new_one_is_complete(corpus, run, monkeypatch):
    old_vectors = lexwalk.train(corpus, run, dim=5)

    def raise_disk_full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(publish, "write_vector_chunk", raise_disk_full)
        lexwalk.train(corpus, run, dim=6, overwrite=True)
    assert np.array_equal(lexwalk.load(run).array, old_vectors.array)
    assert lexwalk.train(corpus, run, dim=6, overwrite=True).array.shape[1] == 6
    assert len(list(run.glob("stages/vectors-*"))) == 1


@pytest.mark.slow
def test_overwrite_keeps_vectors_that_another_name_refers_to(corpus, run):
    lexwalk.train(corpus, run, dim=5, name="a")
    lexwalk.train(corpus, run, dim=5, name="b")
    lexwalk.train(corpus, run, dim=6, name="a", overwrite=True)
    assert lexwalk.load(run, "b").array.shape[1] == 5


@pytest.mark.slow
def test_stages_are_reused_and_a_rebuild_names_the_setting(corpus, run, capsys):
    lexwalk.count(corpus, run)
    lexwalk.train(corpus, run, method="walk", dim=5)
    assert "counts: reused" in capsys.readouterr().err
    lexwalk.count(corpus, run, window=3)
    assert "counts: cannot reuse the stage made with --window 10" in capsys.readouterr().err


def test_training_from_stored_tokens_needs_no_corpus(corpus, tmp_path, run):
    corpus_copy = shutil.copy(corpus, tmp_path / "copy.txt")
    counts = lexwalk.count(corpus_copy, run, min_count=40, window=3, tokenizer="whitespace")
    corpus_copy.unlink()
    moved_run = run.rename(tmp_path / "moved")
    assert len(lexwalk.train(None, moved_run, method="walk", dim=5)) == counts.shape[0]
    assert lexwalk.load_counts(moved_run).name == counts.name
    with pytest.raises(lexwalk.InputError, match="read with --tokenizer whitespace"):
        lexwalk.train(None, moved_run, tokenizer="words")


@pytest.mark.slow
def test_ambiguous_models_counts_and_corpora_are_listed(corpus, tmp_path, run):
    (tmp_path / "more.txt").write_text("a b c\n" * 9)
    lexwalk.train(corpus, run, method="walk", dim=5)
    lexwalk.train(corpus, run, method="ppmi-svd", dim=5)
    lexwalk.count(tmp_path / "more.txt", run, name="letters")
    with pytest.raises(lexwalk.InputError, match="ppmi-svd, walk"):
        lexwalk.load(run)
    with pytest.raises(lexwalk.InputError, match="letters: 3 words"):
        lexwalk.load_counts(run)
    with pytest.raises(lexwalk.InputError, match=r"several corpora.*more\.txt"):
        lexwalk.train(None, run)
    assert lexwalk.load_counts(run, "letters").words == ["a", "b", "c"]
    assert lexwalk.load_counts(run, "ppmi-svd").settings.window == 5


@pytest.mark.slow
def test_added_file_and_failed_command_leave_one_corpus_record(corpus, tmp_path, run):
    (tmp_path / "texts").mkdir()
    for name in ("a.txt", "b.txt"):
        shutil.copy(corpus, tmp_path / "texts" / name)
        counts = lexwalk.count(tmp_path / "texts", run, window=3)
    with pytest.raises(lexwalk.InputError):
        lexwalk.count(tmp_path / "texts", run, min_count=10**9)
    lexwalk.train(None, run, method="walk", dim=5)
    assert lexwalk.load_counts(run, "walk").name == counts.name


def test_second_writer_is_rejected_while_the_lease_is_active(corpus, run):
    lexwalk.count(corpus, run)
    with open_context(Run(run), ClusterOptions(), progress=False):
        with pytest.raises(lexwalk.InputError, match="Another command is writing"):
            lexwalk.count(corpus, run, window=2)
        assert lexwalk.load_counts(run).settings.window == 10
    assert lexwalk.count(corpus, run, window=2).settings.window == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"windwo": 3}, "nearest is 'window'"),
        ({"vector_size": 100}, "nearest is 'dim'"),
        ({"iter": 3}, "nearest is 'epochs'"),
        ({"dim": 2.5}, "--dim must be an integer"),
        ({"window": True}, "--window must be an integer"),
        ({"subsample": float("nan")}, "--subsample must be between"),
        ({"method": "word2vec"}, "--method must be one of"),
    ],
)
def test_invalid_settings_are_rejected(corpus, run, settings, message):
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.train(corpus, run, **settings)


def test_load_reports_that_training_is_in_progress(corpus, run, monkeypatch):
    monkeypatch.setattr(catalog, "write_model_record", lambda *_: lexwalk.load(run))
    with pytest.raises(lexwalk.InputError, match="It is still training"):
        lexwalk.train(corpus, run, dim=5, epochs=1)
    with pytest.raises(lexwalk.InputError, match="Run `lexwalk train` on it"):
        lexwalk.load(run)


@pytest.mark.slow
def test_ambiguous_counts_error_names_the_flag(run):
    for name, cells in (("one", np.eye(2)), ("two", np.ones((2, 2)))):
        lexwalk.import_counts(cells, ["a", "b"], run, name=name)
    with pytest.raises(lexwalk.InputError, match="Give --counts one of these names"):
        lexwalk.train(None, run)
    with pytest.raises(lexwalk.InputError, match="Give --name one of these names"):
        lexwalk.load_counts(run)


def test_plan_accepts_the_arguments_of_train(corpus, run):
    assert lexwalk.plan(corpus, run, dim=5, name="a", overwrite=True, progress=False).tokens
    with pytest.raises(lexwalk.InputError, match="Omit `counts`"):
        lexwalk.plan(None, run, counts="one")
