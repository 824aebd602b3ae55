import json
import pickle
import random
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import lexwalk
from lexwalk.errors import InputError, UnknownWordError
from lexwalk.settings.tokenizers import Tokenizer
from lexwalk.vectors.ngrams import NgramIndex, hash_ngrams
from lexwalk.vectors.rows import StoredRows
from lexwalk.vectors.subwords import NgramVectors
from lexwalk.vectors.word_vectors import WordVectors
from tests.vectors.subword_models import create_subwords

WORDS = ["king", "queen", "kingdom", "walked", "walking", "straße"]
ARRAY = np.random.default_rng(0).standard_normal((len(WORDS), 4), np.float32)
SUBWORDS = create_subwords(WORDS, 4)
VECTORS = WordVectors(WORDS, ARRAY, "words", "sample", SUBWORDS)


def compose_reference(word):
    hashes = hash_ngrams([word])[1].tolist()
    rows = dict(zip(SUBWORDS.hashes.tolist(), SUBWORDS.rows.read_all(), strict=True))
    return sum(rows.get(value, np.zeros(4)) for value in hashes) / len(hashes) ** 0.5


def create_lazy_rows(array, chunk_rows, read_chunk_ids):
    def read_chunk(index):
        read_chunk_ids.append(index)
        return array[index * chunk_rows :][:chunk_rows]

    store = SimpleNamespace(row_count=len(array), dim=array.shape[1], has_checksums=True)
    store.chunk_rows, store.chunk_count = chunk_rows, -(-len(array) // chunk_rows)
    store.read_chunk = read_chunk
    return StoredRows(store)


def test_get_vector_prefers_the_vocabulary_to_subwords():
    np.testing.assert_array_equal(VECTORS.get_vector("King!"), ARRAY[0], strict=True)
    np.testing.assert_allclose(VECTORS.get_vector("Kings!"), compose_reference("kings"), atol=1e-6)
    assert "kings" not in VECTORS
    with pytest.raises(UnknownWordError):
        VECTORS["kings"]


def test_string_of_several_words_gets_their_mean():
    expected = (2 * ARRAY[0] + compose_reference("walks")) / 3
    np.testing.assert_allclose(VECTORS.get_vector("King-walks\nking"), expected, atol=1e-6)
    assert {n.word for n in VECTORS.similar("king-queen")} == set(WORDS[2:])


@pytest.mark.parametrize(
    ("subwords", "word", "message"),
    [
        (SUBWORDS, "xyz", "none of its n-grams is known"),
        (SUBWORDS, "", "finds no word in it"),
        (SUBWORDS, "x" * 5000, r"'x+\.\.\.x+' is not among"),
        (None, "kings", "has no subwords. Did you mean 'king'"),
        (None, "king-queen", "splits it into 'king', 'queen'"),
    ],
    ids=["no-ngram", "empty", "long", "no-subwords", "several-words"],
)
def test_word_without_a_vector_raises_or_gets_zeros(subwords, word, message):
    vectors = WordVectors(WORDS, ARRAY, "words", subwords=subwords)
    for query in (vectors.get_vector, vectors.similar):
        with pytest.raises(UnknownWordError, match=message):
            query(word)
    assert vectors.get_vectors([word, "king"]).tolist() == [[0] * 4, ARRAY[0].tolist()]


@pytest.mark.parametrize("batch_size", [16, 10_000])
def test_batches_equal_single_queries(batch_size, monkeypatch):
    monkeypatch.setattr("lexwalk.vectors.lookup._BATCH_CHARACTER_COUNT", batch_size)
    words = ["kings", "Queen", "walks the kingdoms", "STRAßEN", "queenly", "king\ud800"] * 20
    expected = np.array([VECTORS.get_vector(word) for word in words])
    np.testing.assert_allclose(VECTORS.get_vectors(iter(words)), expected, atol=1e-6, strict=True)
    assert VECTORS.get_vectors([]).shape == (0, 4)


@pytest.mark.parametrize(
    "rule",
    [
        Tokenizer("words"),
        Tokenizer("words", keep_case=True),
        Tokenizer("words", spell_digits=True),
        Tokenizer("words", version=1),
        Tokenizer("whitespace"),
    ],
)
def test_batch_lookup_normalises_like_find(rule):
    generator = random.Random(0)
    alphabet = "aAlbiİıßẞΣσςéЖж7٣²ǅµﬁＫ今天ーก한ᆫकिא'’`·ŀ-_ \n\ufeff\u200c\u0301\u0307"
    queries = ["".join(generator.choices(alphabet, k=length % 5)) for length in range(1500)]
    words = sorted({WordVectors(["a"], ARRAY[:1], rule).normalise(query) for query in queries})
    vectors = WordVectors(words, np.arange(1, len(words) + 1)[:, None], rule)
    np.testing.assert_array_equal(vectors.get_vectors(queries), vectors[queries])


def test_huge_word_is_truncated():
    word = "king" * 250_000
    tracemalloc.start()
    actual = VECTORS.get_vector(word)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(actual, compose_reference(word[:1000]), rtol=1e-4)
    assert peak_bytes < 20 * len(word)


@pytest.mark.parametrize(
    ("words", "message"),
    [("king", "words is 'king'"), (None, "words is None"), (["a", 1.5], r"words\[1\] is 1.5")],
)
def test_get_vectors_rejects_other_types(words, message):
    with pytest.raises(InputError, match=message):
        VECTORS.get_vectors(words)


def test_few_words_read_only_their_chunks_and_import_no_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    word_chunk_ids, ngram_chunk_ids = [], []
    ngram_rows = create_lazy_rows(SUBWORDS.rows.read_all(), 1, ngram_chunk_ids)
    subwords = NgramVectors(SUBWORDS.hashes, ngram_rows)
    vectors = WordVectors(WORDS, create_lazy_rows(ARRAY, 2, word_chunk_ids), subwords=subwords)
    expected = VECTORS.get_vectors(["walking", "qux"])
    np.testing.assert_array_equal(vectors.get_vectors(["walking", "qux"]), expected)
    assert (word_chunk_ids, len(ngram_chunk_ids)) == ([0, 2], 2)
    copy = pickle.loads(pickle.dumps(vectors))
    np.testing.assert_array_equal(copy.get_vector("kings"), VECTORS.get_vector("kings"))


@pytest.mark.parametrize("hashes", [[5], [0, 1, 2, 2**63, 2**63 + 2, 2**64 - 2], [2**64 - 1]])
def test_ngram_index_finds_colliding_and_extreme_hashes(hashes):
    queries = [2**64 - 1, 2**64 - 2, 2**63 + 2, 2**63 + 1, 2**62, 5, 2, 0]
    index = NgramIndex(np.array(hashes, np.uint64))
    matches, indices = index.find_hashes(np.array(queries, np.uint64))
    expected = [(i, hashes.index(query)) for i, query in enumerate(queries) if query in hashes]
    assert list(zip(matches, indices, strict=True)) == expected


def test_results_name_the_inferred_words():
    query = compose_reference("kings")
    cosines = ARRAY @ query / np.linalg.norm(ARRAY, axis=1) / np.linalg.norm(query)
    neighbours = VECTORS.similar("Kings")
    assert dict(neighbours) == pytest.approx(dict(zip(WORDS, cosines, strict=True)), abs=1e-6)
    assert pickle.loads(pickle.dumps(neighbours)).inferred == ("Kings",)
    assert "is not in the vocabulary" in neighbours._repr_html_()
    assert VECTORS.analogy("king", "kings", "queens").inferred == ("kings", "queens")
    assert VECTORS.similar("King").inferred == ()


@pytest.mark.parametrize("query", [["similar", "kinng"], ["analogy", "queen", "kinng", "walked"]])
def test_commands_report_inferred_words_on_stderr(cli, monkeypatch, query):
    monkeypatch.setattr(lexwalk, "load", lambda *_: VECTORS)
    status, output, error = cli(query[0], "run", *query[1:], "--json")
    assert (status, json.loads(output)[0].keys() - {"query"}) == (0, {"word", "similarity"})
    assert error == (
        "lexwalk: 'kinng' is not in the vocabulary, so its vector is inferred. "
        "Did you mean 'king'?\n"
    )
