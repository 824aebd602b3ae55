"""Models on the tokens of an earlier release, whose records have no `tokens_version`."""

import pytest

import lexwalk
from lexwalk.corpus.files import find_corpus
from lexwalk.store.run import Run

SETTINGS = {"method": "pmi-svd", "dim": 3, "max_vocab": 50}
pytestmark = pytest.mark.slow


def read_record(run):
    return (Run(run).models / "pmi-svd").read_manifest()


@pytest.fixture
def outdated_run(corpus, run):
    lexwalk.train(corpus, run, sequence="line", **SETTINGS)
    record = read_record(run)
    del record["settings"]["tokens_version"]
    (Run(run).models / "pmi-svd").write_manifest(record)
    return run


def test_repeated_command_keeps_the_model_and_warns(corpus, outdated_run, caplog):
    record = read_record(outdated_run)
    lexwalk.train(corpus, outdated_run, **SETTINGS)
    assert read_record(outdated_run) == record
    assert "an earlier release's tokens" in caplog.text
    with pytest.raises(lexwalk.InputError, match="made with --sequence line"):
        lexwalk.train(corpus, outdated_run, sequence="record", **SETTINGS)


def test_overwrite_trains_on_new_tokens(corpus, outdated_run):
    lexwalk.train(corpus, outdated_run, overwrite=True, **SETTINGS)
    settings = read_record(outdated_run)["settings"]
    assert (settings["tokens_version"], settings["sequence"]) == (2, "auto")


@pytest.mark.parametrize(("overwrite", "status"), [(False, "finished"), (True, "replacing")])
def test_workflow_replaces_the_model_only_with_overwrite(
    corpus, outdated_run, tmp_path, overwrite, status
):
    (path := tmp_path / "study.yaml").write_text(f"models: [{SETTINGS}]")
    options = {"overwrite": overwrite, "report": False, "dry_run": True}
    result = lexwalk.run_workflow(path, corpus, outdated_run, **options)
    assert result.models["pmi-svd"].startswith(status)


def test_files_that_are_now_skipped_do_not_change_the_corpus(corpus, run, tmp_path, capsys):
    (directory := tmp_path / "texts").mkdir()
    (directory / "a.txt").write_bytes(corpus.read_bytes())
    (directory / "README.txt").write_text("A description of the corpus.")
    lexwalk.train(directory, run, **SETTINGS)
    record = read_record(run)
    del record["settings"]["tokens_version"]
    record["settings"]["corpus"] = find_corpus(directory).identity
    (Run(run).models / "pmi-svd").write_manifest(record)
    lexwalk.train(directory, run, **SETTINGS)
    assert "finished already" in capsys.readouterr().err
