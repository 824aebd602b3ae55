import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import lexwalk
from lexwalk import DocumentVectorizer
from lexwalk.settings.tokenizers import Tokenizer
from lexwalk.vectors.word_vectors import WordVectors
from tests.vectors.subword_models import create_subwords

WORDS = ["the", "cat", "sat", "mat", "zero"]
ARRAY = np.vstack([np.random.default_rng(0).standard_normal((4, 3)), np.zeros(3)]).astype("f4")
VECTORS = WordVectors(WORDS, ARRAY, "words")
TEXTS = ["The cat sat.", "the mat, the zero", "cat zebra", "sat sat mat"]
ROWS = [[0, 1, 2], [0, 3, 0], [1], [2, 2, 3]]
SUBWORD_VECTORS = WordVectors(WORDS, ARRAY, "words", subwords=create_subwords(WORDS, 3))
SUBWORD_TEXTS = ["The cats", "Mats, mats and the zero", "qqq", ["CATS", "cat"]]


def test_mean_ignores_unknown_words():
    actual = DocumentVectorizer(VECTORS).fit_transform([*TEXTS, "", "zebra", ["Cat", "mat"]])
    expected = [*(ARRAY[rows].mean(0) for rows in ROWS), [0] * 3, [0] * 3, ARRAY[[1, 3]].mean(0)]
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(
    ("parameters", "probabilities"),
    [
        ({}, [0, 0, 0, 0]),
        ({"weighting": "sif"}, [0.2, 0.1, 0.2, 0.2]),
        ({"weighting": "sif", "frequencies": {"the": 3, "mats": 1}}, [0.75, 0, 0, 0.25]),
    ],
)
def test_unknown_words_use_subwords(parameters, probabilities, batch_size, monkeypatch):
    monkeypatch.setattr("lexwalk.api.documents._BATCH_WORD_COUNT", batch_size)
    rows = SUBWORD_VECTORS.get_vectors(["the", "cat", "cats", "mats"])
    the, cat, cats, mats = rows * (0.1 / (0.1 + np.array(probabilities)))[:, None]
    expected = [(the + cats) / 2, (2 * mats + the) / 3, np.zeros(3), (cats + cat) / 2]
    vectorizer = DocumentVectorizer(SUBWORD_VECTORS, a=0.1, remove=0, **parameters)
    np.testing.assert_allclose(vectorizer.fit_transform(SUBWORD_TEXTS), expected, atol=1e-6)
    actual = pickle.loads(pickle.dumps(vectorizer)).transform([SUBWORD_TEXTS[1], "sats"])
    np.testing.assert_allclose(actual, [expected[1], SUBWORD_VECTORS.get_vector("sats")], atol=1e-6)


@pytest.mark.parametrize("weighting", ["mean", "sif"])
def test_disabled_subwords_are_ignored(weighting):
    vectorizer = DocumentVectorizer(SUBWORD_VECTORS, weighting, subwords=False)
    expected = DocumentVectorizer(VECTORS, weighting).fit_transform(SUBWORD_TEXTS)
    np.testing.assert_array_equal(vectorizer.fit_transform(SUBWORD_TEXTS), expected)


@pytest.mark.parametrize("remove", [0, 1, 2])
@pytest.mark.parametrize(
    ("frequencies", "probabilities"),
    [(None, np.array([3, 2, 3, 2]) / 12), ({"the": 6, "cat": 1, "other": 3}, [0.6, 0.1, 0, 0])],
)
def test_sif_matches_reference_formula(remove, frequencies, probabilities):
    weighted_rows = ARRAY[:4] * (0.1 / (0.1 + np.array(probabilities)))[:, None]
    averages = np.array([weighted_rows[rows].mean(0) for rows in ROWS])
    components = np.linalg.svd(averages)[2][:remove]
    expected = averages - averages @ components.T @ components
    vectorizer = DocumentVectorizer(VECTORS, "sif", a=0.1, remove=remove, frequencies=frequencies)
    np.testing.assert_allclose(vectorizer.fit_transform(iter(TEXTS)), expected, atol=1e-6)
    np.testing.assert_allclose(vectorizer.transform(TEXTS[1:2]), expected[1:2], atol=1e-6)


@pytest.mark.parametrize("documents", [["cat sat"], ["cat sat", "", "sat cat"]])
def test_sif_of_one_distinct_document_is_its_weighted_mean(documents, caplog):
    actual = DocumentVectorizer(VECTORS, "sif", a=0.5).fit_transform(documents)
    np.testing.assert_allclose(actual[0], ARRAY[1:3].mean(0) / 2, atol=1e-6)
    assert "rank 1, so SIF uses remove=0 instead of 1" in caplog.text


def test_sif_removes_fewer_directions_than_the_rank():
    vectorizer = DocumentVectorizer(VECTORS, "sif", remove=2).fit(["cat", "mat"])
    assert vectorizer.components_.shape == (1, 3)


@pytest.mark.parametrize("tokenizer", [None, "words"])
@pytest.mark.parametrize(("version", "expected"), [(1, [1, 0, 0]), (2, [0, 0.5, 0.5])])
def test_documents_are_split_by_the_tokenizer_version_of_the_vectors(tokenizer, version, expected):
    rule = Tokenizer("words", version=version)
    vectors = WordVectors(["今天早上", "今天", "早上"], np.eye(3, dtype=np.float32), rule)
    actual = DocumentVectorizer(vectors, tokenizer=tokenizer).fit_transform(["今天早上。"])
    assert actual.tolist() == [expected]


def test_tokenizer_parameter_applies_to_vector_files(tmp_path, caplog):
    (file,) = lexwalk.export(VECTORS, tmp_path / "vectors", "glove")
    for tokenizer in ("words", lambda text: [text.lower()[:3]]):
        actual = DocumentVectorizer(file, tokenizer=tokenizer).fit_transform(["Cat!"])
        np.testing.assert_array_equal(actual, ARRAY[1:2])
    assert not DocumentVectorizer(file).fit_transform(["Cat!"]).any()
    assert "Only 0 of the documents' 1 words" in caplog.text


def test_pickled_grid_search_does_not_depend_on_the_run(corpus, run):
    lexwalk.train(corpus, run, method="pmi-svd", dim=10)
    texts = pd.Series([f"t{i % 4}w{i % 11} t{i % 4}w{i % 7} t5w{i % 3}" for i in range(80)])
    labels = np.arange(80) % 4
    pipeline = make_pipeline(DocumentVectorizer(run), LogisticRegression(C=100))
    search = GridSearchCV(pipeline, {"documentvectorizer__weighting": ["mean", "sif"]}, cv=2)
    pickle_data = pickle.dumps(search.fit(texts, labels))
    run.rename(run.with_name("moved"))
    assert pickle.loads(pickle_data).score(texts, labels) > 0.95


def test_vectorizer_follows_sklearn_conventions():
    vectorizer = DocumentVectorizer(VECTORS).set_output(transform="pandas")
    with pytest.raises(NotFittedError):
        vectorizer.transform(TEXTS)
    frame = vectorizer.fit_transform(pd.Series(TEXTS, index=list("wxyz")))
    assert (frame.columns[2], frame.index[3]) == ("documentvectorizer2", "z")
    assert clone(vectorizer).vectors is VECTORS


@pytest.mark.parametrize(
    ("parameters", "documents", "message"),
    [
        ({"weighting": "max"}, TEXTS, "weighting is 'max'"),
        ({"tokenizer": "bpe"}, TEXTS, "tokenizer is 'bpe'"),
        ({"subwords": "no"}, TEXTS, "subwords is 'no'"),
        ({"a": 0}, TEXTS, "a is 0"),
        ({"weighting": "sif", "remove": 3}, TEXTS, "from 0 to 2"),
        ({"weighting": "sif", "frequencies": {}}, TEXTS, "frequencies must"),
        ({"weighting": "sif"}, ["zebra"], "No document has a known word"),
        ({}, "the cat", "are one str"),
        ({}, pd.DataFrame({"text": TEXTS}), "are one DataFrame"),
        ({}, np.array(TEXTS)[:, None], "are one ndarray"),
        ({}, ["cat", np.nan], "Document 1 is nan"),
        ({}, [[1, 2]], "contains 1"),
    ],
)
def test_invalid_input_raises_specific_error(parameters, documents, message):
    with pytest.raises(lexwalk.InputError, match=message):
        DocumentVectorizer(VECTORS, **parameters).fit(documents)
