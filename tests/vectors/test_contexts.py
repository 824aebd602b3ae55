import pickle

import numpy as np
import pytest

from lexwalk.errors import InputError, UnknownWordError
from lexwalk.vectors.contexts import count_contexts
from lexwalk.vectors.word_vectors import WordVectors
from tests.vectors.subword_models import create_subwords

WORDS = [f"t{index % 4}w{index // 4}" for index in range(200)]
NOISE = np.random.default_rng(0).standard_normal((200, 8)) / 5
# Four topics, and a common component that a plain mean would keep.
ARRAY = (np.eye(8)[np.arange(200) % 4] + NOISE + 1).astype(np.float32)


def create_vectors(subwords=None):
    return WordVectors(WORDS, ARRAY, "words", subwords=subwords)


def compute_cosine(first, second):
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


@pytest.mark.parametrize("topic", range(4))
def test_contexts_alone_recover_the_topic(topic):
    vectors = create_vectors()
    sentences = (f"t{topic}w{index} Zorb, t{topic}w{index + 1} unknown" for index in range(20))
    actual = vectors.infer_vector("zorb", contexts=sentences)
    assert actual.dtype == np.float32
    assert np.linalg.norm(actual) == pytest.approx(np.median(vectors.lengths), rel=1e-5)
    assert set(np.argsort(-(ARRAY @ actual))[:10] % 4) == {topic}
    assert b"ContextModel" not in pickle.dumps(vectors)


def test_weight_of_contexts_grows_with_their_count():
    vectors = create_vectors(create_subwords(["zorbs"], 8))
    spelling, sentence = vectors.get_vector("zorb"), "t1w40 zorb t1w41"
    estimate = create_vectors().infer_vector("zorb", [sentence])
    results = [vectors.infer_vector("zorb", [sentence] * count) for count in (0, 1, 10, 1000)]
    cosines = [compute_cosine(result, estimate) for result in results]
    np.testing.assert_array_equal(results[0], spelling)
    assert cosines == sorted(set(cosines))
    assert cosines[-1] > 0.99


@pytest.mark.parametrize(
    ("word", "sentence", "expected"),
    [
        ("Zorb", "t0w0 x x x ZORB t1w0.", {0: 0.5, 1: 1}),
        ("zorb", ["T0W0", "x", "x", "x", "Zorb", "t1w0"], {0: 0.5, 1: 1}),
        ("big-zorb", "t0w0 big zorb t1w0", {0: 1, 1: 1}),
        ("zorb", "t0w0 zorb x x zorb", {0: 1.5}),
        ("zorb", "zorb" + " x" * 20 + " t0w0", {}),
        ("t0w0", "t0w0 t0w0", {}),
        ("zorb", "t0w0 t1w0 t1w0", {0: 0.38, 1: 0.76}),
    ],
)
def test_contexts_are_weighted_by_distance(word, sentence, expected):
    assert count_contexts(create_vectors(), word, [sentence]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("contexts", "error", "message"),
    [
        ("a zorb", InputError, "contexts is 'a zorb'"),
        (["zorb", None], InputError, r"contexts\[1\] is None"),
        ([["zorb", 1]], InputError, r"contexts\[0\]\[1\] is 1"),
        (["a zorb", ""], UnknownWordError, "nor the words of `contexts`"),
    ],
)
def test_invalid_contexts_raise_specific_error(contexts, error, message):
    with pytest.raises(error, match=message):
        create_vectors().infer_vector("zorb", contexts)
