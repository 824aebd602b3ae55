import pickle
import sys

import numpy as np
import pytest

from lexwalk.errors import InputError, LexwalkError, UnknownWordError
from lexwalk.evaluation.lexicon import Lexicon
from lexwalk.settings.tokenizers import Tokenizer
from lexwalk.vectors.word_vectors import WordVectors

ROWS = {
    "man": [1, 0, 0],
    "woman": [0, 1, 0],
    "king": [2, 0, 2],
    "queen": [0, 3, 3],
    "isolated": [0, 0, 0],
    "o'clock": [-1, -1, -1],
}


def create_vectors(tokenizer="words"):
    return WordVectors(list(ROWS), np.array(list(ROWS.values()), np.float32), tokenizer, "sample")


def test_vectors_support_mapping_operations():
    vectors = create_vectors()
    assert vectors["king"].tolist() == [2, 0, 2]
    assert (len(vectors), list(vectors)) == (6, list(ROWS))
    assert "prince" not in vectors
    assert repr(vectors) == "<WordVectors 'sample': 6 words, 3 dimensions>"


def test_queries_are_normalised_by_corpus_tokenizer():
    assert "O’Clock" in create_vectors("words")
    assert "King" not in create_vectors("whitespace")


@pytest.mark.parametrize("query", ["King.", " king\n", "“king”", "ki\u2060ng", "ＫＩＮＧ"])
def test_queries_are_split_by_corpus_tokenizer(query):
    vectors = create_vectors()
    assert vectors.find(query) == Lexicon(vectors).find_row(query) == 2


@pytest.mark.parametrize(
    ("query", "message"),
    [("well-known", "splits it into 'well', 'known'"), ("?!", "finds no word in it")],
)
def test_unknown_word_error_names_the_split(query, message):
    with pytest.raises(UnknownWordError, match=message):
        create_vectors()[query]


@pytest.mark.parametrize("version", [1, 2])
def test_every_stored_word_is_found(version):
    words = ["今天早上", "今天", "i\u0307ki", "iki", "کتـاب", "کتاب\u200c", "کتاب", "µm", "μm"]
    vectors = WordVectors(words, np.eye(9, dtype=np.float32), Tokenizer("words", version=version))
    assert [vectors.find(word) for word in words] == list(range(9))


def test_pickled_tokenizer_without_version_is_version_1():
    tokenizer = Tokenizer("words")
    assert pickle.loads(pickle.dumps(tokenizer)).split("İki 今天早上") == ["iki", "今天", "早上"]
    del vars(tokenizer)["version"]
    assert pickle.loads(pickle.dumps(tokenizer)).split("İki 今天早上") == ["i\u0307ki", "今天早上"]


def test_similar_excludes_query_and_zero_vectors():
    neighbours = create_vectors().similar("King", top=100)
    assert [n.word for n in neighbours] == ["man", "queen", "woman", "o'clock"]
    assert [n.similarity for n in neighbours] == pytest.approx(
        [0.5**0.5, 0.5, 0, -((2 / 3) ** 0.5)]
    )


def test_analogy_excludes_query_words():
    neighbours = create_vectors().analogy("man", "king", "woman")
    assert [n.word for n in neighbours] == ["queen", "o'clock"]


def test_ties_are_broken_by_frequency_rank():
    vectors = WordVectors(list("abcdef"), np.ones((6, 1), np.float32))
    assert [n.word for n in vectors.similar("b", top=3)] == ["a", "c", "d"]


def test_zero_vector_query_raises():
    with pytest.raises(InputError, match="'isolated' has an all-zero vector"):
        create_vectors().analogy("man", "isolated", "woman")


@pytest.mark.parametrize("top", [0, -1])
def test_top_must_be_positive(top):
    with pytest.raises(InputError, match=f"--top is {top}"):
        create_vectors().similar("king", top)


@pytest.mark.parametrize(
    ("query", "suggestion"),
    [("KING", "king"), ("qeuen", "queen"), ("kng", "king"), ("issolatted", "isolated")],
)
def test_unknown_word_error_includes_suggestions(query, suggestion):
    with pytest.raises(UnknownWordError, match=f"Did you mean '{suggestion}'"):
        create_vectors("whitespace")[query]


def test_suggestions_include_rare_words():
    words = [f"w{i}" for i in range(30_000)] + ["w1w2w3"]
    with pytest.raises(UnknownWordError, match="Did you mean 'w1w2w3'"):
        WordVectors(words, np.ones((len(words), 1), np.float32))["w1w2ww3"]


def test_row_count_must_equal_word_count():
    with pytest.raises(InputError, match=r"shape \(3, 2\). Expected \(2, dim\)"):
        WordVectors(["a", "b"], np.ones((3, 2), np.float32))


def test_queries_match_gensim():
    array = np.random.default_rng(0).standard_normal((200, 8), dtype=np.float32)
    vectors = WordVectors([f"w{i}" for i in range(200)], array)
    keyed_vectors = vectors.to_gensim()
    assert dict(vectors.similar("w3")) == pytest.approx(
        dict(keyed_vectors.most_similar("w3")), abs=1e-6
    )
    expected = dict(keyed_vectors.most_similar(["w2", "w3"], ["w1"]))
    assert dict(vectors.analogy("w1", "w2", "w3")) == pytest.approx(expected, abs=1e-6)


def test_missing_gensim_error_includes_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(LexwalkError, match="pip install gensim"):
        create_vectors().to_gensim()


def test_indexing_by_word_list_returns_matrix():
    vectors = WordVectors(["a", "b", "c"], np.eye(3, dtype=np.float32))
    np.testing.assert_array_equal(vectors[["c", "a"]], vectors.array[[2, 0]], strict=True)
    assert vectors[[]].shape == (0, 3)
    for key in (0, ["a", 1], slice(2), None):
        with pytest.raises(InputError, match="A word must be text"):
            vectors[key]


def test_query_with_spaces_finds_an_item_of_a_token_list():
    vectors = WordVectors(["Song_3", "Song"], np.eye(2, dtype=np.float32))
    assert (vectors.find("Song 3"), vectors.find("song 3")) == (0, None)
