"""Release 0.2.0's pickles are stored data, so their class paths and attributes are fixed."""

import pickle
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import InconsistentVersionWarning

from lexwalk.evaluation.score_table import Scores


@pytest.fixture
def archive():
    with zipfile.ZipFile(Path(__file__).with_name("pickles-release-0.2.zip")) as zip_file:
        yield zip_file


@pytest.fixture
def expected(archive):
    return dict(np.load(archive.open("expected.npz")))


def test_pickled_vectors_load_and_answer_queries(archive, expected):
    vectors = pickle.loads(archive.read("vectors.pickle"))
    neighbours = pickle.loads(archive.read("neighbours.pickle"))
    assert vectors.words == expected["words"].tolist()
    assert vectors.name == "lexvec-als"
    np.testing.assert_array_equal(vectors.array, expected["array"], strict=True)
    assert dict(vectors.similar("T0W0")) == pytest.approx(dict(neighbours), abs=1e-6)


def test_pickled_document_vectorizer_transforms(archive, expected):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        vectorizer = pickle.loads(archive.read("vectorizer.pickle"))
    transformed = vectorizer.transform(expected["documents"].tolist())
    np.testing.assert_allclose(transformed, expected["transformed"], atol=1e-6)
    assert len(vectorizer.get_feature_names_out()) == 3


def test_scores_with_the_keys_of_the_release_display():
    test = {"model": "walk", "dataset": "MC", "section": "all", "metric": "spearman"}
    scores = Scores([test | {"score": 0.5, "answered": 20, "total": 30}])
    assert "0.500 (20 of 30)" in scores._repr_html_()
