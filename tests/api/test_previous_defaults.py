"""Models of the default method from before it had subwords."""

import pytest

import lexwalk
from lexwalk.store.run import Run

MODEL_SETTINGS = {"epochs": 4, "negatives": 15, "ridge": 2}
COUNT_SETTINGS = {"window": 8, "weighting": "linear", "subsample": 1e-3}
pytestmark = pytest.mark.slow


def read_record(run):
    return (Run(run).models / "lexvec-als").read_manifest()


def train_previous_model(corpus, run, **settings):
    lexwalk.train(corpus, run, dim=4, **MODEL_SETTINGS | settings)
    record = read_record(run)
    del record["settings"]["subwords"], record["settings"]["downweight"]
    return (Run(run).models / "lexvec-als").write_manifest(record)


def test_repeated_command_keeps_the_model_until_overwrite(corpus, run, caplog):
    record = train_previous_model(corpus, run, **COUNT_SETTINGS)
    lexwalk.train(corpus, run, dim=4)
    lexwalk.train(corpus, run, dim=4, epochs=4, subwords=False)
    assert read_record(run) == record
    assert "--overwrite trains it again" in caplog.text
    with pytest.raises(lexwalk.InputError, match="made with --no-subwords"):
        lexwalk.train(corpus, run, dim=4, subwords=True)
    lexwalk.train(corpus, run, dim=4, overwrite=True)
    assert read_record(run)["settings"]["subwords"]


def test_value_that_was_not_a_default_still_differs(corpus, run):
    train_previous_model(corpus, run, **COUNT_SETTINGS, epochs=2)
    with pytest.raises(lexwalk.InputError, match="made with --epochs 2"):
        lexwalk.train(corpus, run, dim=4)


def test_model_of_named_counts_is_kept(corpus, run):
    lexwalk.count(corpus, run, name="mine", window=3)
    record = train_previous_model(None, run, counts="mine")
    lexwalk.train(None, run, dim=4, counts="mine")
    assert read_record(run) == record
