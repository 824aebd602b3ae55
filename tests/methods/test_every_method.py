"""Invariants of every method."""

import numpy as np
import pytest

import lexwalk
from lexwalk.methods.registry import METHODS, get_all_settings

pytestmark = pytest.mark.parametrize("method", METHODS)


@pytest.mark.slow
def test_planted_topics_are_recovered(corpus, run, method):
    vectors = lexwalk.train(corpus, run, method=method, dim=10, subsample=0)
    frequent_words = vectors.words[:200]
    topic_matches = [vectors.similar(word, 1)[0].word[:2] == word[:2] for word in frequent_words]
    assert np.mean(topic_matches) > 0.95


@pytest.mark.slow
def test_result_is_independent_of_workers_and_memory(corpus, tmp_path, small_blocks, method):
    def train_model(name, **cluster_options):
        vectors = lexwalk.train(corpus, tmp_path / name, method=method, dim=12, **cluster_options)
        return vectors.array.tobytes()

    expected = train_model("one_worker", workers=1, memory="450MB")
    assert train_model("three_workers", workers=3, memory="8GB") == expected


@pytest.mark.slow
def test_word_without_contexts_has_a_zero_vector(corpus, tmp_path, run, method):
    (tmp_path / "isolated.txt").write_text("isolated\n" * 50)
    vectors = lexwalk.train([corpus, tmp_path / "isolated.txt"], run, method=method, dim=10)
    assert np.isfinite(vectors.array).all()
    assert not vectors["isolated"].any()


def test_corpus_of_single_words_is_rejected(tmp_path, run, method):
    (tmp_path / "list.txt").write_text("a\nb\nc\n" * 9)
    with pytest.raises(lexwalk.InputError, match="No two words"):
        lexwalk.train(tmp_path / "list.txt", run, method=method, dim=2)


def test_unused_settings_are_rejected(corpus, run, method):
    for name in get_all_settings().keys() - METHODS[method].settings.keys():
        with pytest.raises(lexwalk.InputError, match="does not use"):
            lexwalk.train(corpus, run, method=method, **{name: get_all_settings()[name].default})
    assert not run.exists()
