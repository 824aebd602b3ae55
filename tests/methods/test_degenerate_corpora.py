"""Corpora that give no model are rejected with their cause."""

import numpy as np
import pytest

import lexwalk
from lexwalk.methods.registry import METHODS

ONE_WORD = ["hello " * 500]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_vector_of_a_single_word_is_rejected_or_non_zero(run, method):
    if method in ("glove", "sgns", "squared-norm"):  # Their targets are not zero.
        assert abs(lexwalk.train(ONE_WORD, run, method=method, dim=1, subsample=0).array) > 0.01
        return
    with pytest.raises(lexwalk.InputError, match=r"All vectors are zero|PMI matrix is zero"):
        lexwalk.train(ONE_WORD, run, method=method, dim=1, subsample=0)
    assert lexwalk.status(run)["models"] == []


@pytest.mark.slow
def test_zero_model_does_not_replace_an_existing_model(corpus, run):
    expected = lexwalk.train(corpus, run, method="pmi-svd", name="model", dim=2).array
    with pytest.raises(lexwalk.InputError, match=r"All vectors are zero.*--no-centre"):
        lexwalk.train(ONE_WORD, run, name="model", overwrite=True, dim=1, subsample=0)
    np.testing.assert_array_equal(lexwalk.load(run).array, expected)
    assert len(list(run.glob("stages/vectors-*"))) == 1


def test_rounding_errors_after_remove_top_are_rejected(run):
    """The PMI matrix of identical rows has rank 1, so removing one component leaves nothing."""
    counts, words = np.kron([[9, 2], [2, 9]], np.ones((3, 3))), list("abcdef")
    lexwalk.import_counts(counts, words, run)
    with pytest.raises(lexwalk.InputError, match=r"All vectors are zero.*--remove-top"):
        lexwalk.train(None, run, method="pmi-svd", dim=2, remove_top=1)


@pytest.mark.parametrize(
    ("lines", "settings", "cause"),
    [
        (["a ", "b ", "c "] * 9, {"subsample": 1e-9}, "one word a line"),
        ([f"a rare{'x' * i}" for i in range(9)], {"subsample": 1e-9}, "--min-count 5 omits"),
        (["a b", "a c"] * 9, {"max_vocab": 1}, "--max-vocab 1 omits"),
        ([f"a rare{'x' * i} b" for i in range(9)], {"subsample": 1e-9}, "--subsample 1e-09"),
    ],
)
def test_empty_counts_are_reported_with_their_cause(run, lines, settings, cause):
    with pytest.raises(lexwalk.InputError, match=f"No two words.*{cause}"):
        lexwalk.train(lines, run, method="pmi-svd", dim=1, **settings)
