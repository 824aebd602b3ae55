"""`exclude` as a setting. The tests of the corpus cover its patterns."""

import pytest

import lexwalk

SETTINGS = {"method": "pmi-svd", "dim": 1, "min_count": 1}
pytestmark = pytest.mark.slow


@pytest.fixture
def corpus_directory(tmp_path):
    (directory := tmp_path / "texts").mkdir()
    for name, text in {"a.txt": "one two one", "b.log": "error error", "c.tmp": "x y"}.items():
        (directory / name).write_text(text)
    return directory


def test_stored_tokens_keep_their_patterns(corpus_directory, run, cli):
    flags = ["--exclude", "*.log", "--exclude", "*.tmp", "--min-count", 1]
    assert cli("count", corpus_directory, "-o", run, *flags)[0] == 0
    assert lexwalk.train(None, run, **SETTINGS).words == ["one", "two"]
    with pytest.raises(lexwalk.InputError, match=r"read with --exclude \*\.log --exclude \*\.tmp"):
        lexwalk.train(None, run, exclude="*.log", **SETTINGS)


def test_workflow_list_is_one_value(corpus_directory, run, tmp_path):
    model_settings = SETTINGS | {"exclude": ["*.log", "*.tmp"]}
    (path := tmp_path / "study.yaml").write_text(f"models: [{model_settings}]")
    assert list(lexwalk.run_workflow(path, corpus_directory, run, report=False).models) == [
        "pmi-svd"
    ]
    assert lexwalk.load(run).words == ["one", "two"]


def test_patterns_must_be_strings(corpus_directory, run):
    with pytest.raises(lexwalk.InputError, match="--exclude must be strings"):
        lexwalk.count(corpus_directory, run, exclude=[1])
