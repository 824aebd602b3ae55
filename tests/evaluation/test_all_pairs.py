import numpy as np
import pytest
from scipy.stats import spearmanr

from lexwalk.evaluation.items import AnalogySet, Pair, Question, SimilaritySet
from lexwalk.evaluation.score_table import format_score_rows
from lexwalk.evaluation.scores import evaluate_vectors
from lexwalk.vectors.ngrams import hash_ngrams
from lexwalk.vectors.rows import HeldRows
from lexwalk.vectors.subwords import NgramVectors
from lexwalk.vectors.word_vectors import WordVectors

WORDS = ["cat", "dog", "bird", "the", "sleeps", "runs", "sings"]
PAIRS = [
    Pair("cat", "dog", 8),
    Pair("cat", "bird", 5),
    Pair("the", "dog", 1),
    Pair("cats", "cat", 9),
    Pair("dogs", "birds", 4),
    Pair("xyz", "dogs", 3),
]
DATASET = SimilaritySet("pets", PAIRS)


def create_vectors(tokenizer="words", has_subwords=True):
    rng = np.random.default_rng(0)
    array = rng.standard_normal((len(WORDS), 5), dtype=np.float32)
    hashes = np.unique(hash_ngrams(WORDS)[1])
    subwords = NgramVectors(hashes, HeldRows(rng.standard_normal((len(hashes), 5), np.float32)))
    return WordVectors(WORDS, array, tokenizer, "model", subwords if has_subwords else None)


def compute_expected_score(first, second, ratings):
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    cosines = np.vecdot(first, second) / np.maximum(lengths, 1e-30)
    return pytest.approx(spearmanr(cosines, ratings).statistic)


@pytest.mark.parametrize(("has_subwords", "inferred_count"), [(True, 2), (False, 0)])
def test_all_pairs_score_uses_subwords_or_cosine_zero(has_subwords, inferred_count):
    vectors = create_vectors(has_subwords=has_subwords)
    (record,) = evaluate_vectors(vectors, [DATASET])
    first_words, second_words, ratings = zip(*PAIRS, strict=True)
    first, second = vectors.get_vectors(first_words), vectors.get_vectors(second_words)
    assert record["score_all"] == compute_expected_score(first, second, ratings)
    assert record["score"] == compute_expected_score(first[:3], second[:3], ratings[:3])
    assert (record["answered"], record["inferred"], record["total"]) == (3, inferred_count, 6)


def test_unknown_words_are_lower_cased_for_a_lower_case_vocabulary():
    upper_case_set = SimilaritySet("pets", [Pair(a.upper(), b.upper(), r) for a, b, r in PAIRS])
    expected = evaluate_vectors(create_vectors(), [DATASET])
    assert evaluate_vectors(create_vectors("whitespace"), [upper_case_set]) == expected


def test_analogies_use_only_the_vocabulary():
    dataset = AnalogySet("plurals", [Question("cat", "cats", "dog", "dogs")])
    for record in evaluate_vectors(create_vectors(), [dataset]):
        assert (record["answered"], record["score_all"], record["inferred"]) == (0, None, 0)


def test_table_has_all_pairs_row_only_for_partly_answered_sets():
    scores = evaluate_vectors(create_vectors(), [DATASET, SimilaritySet("known", PAIRS[:3])])
    _, *rows = format_score_rows(scores)
    assert [row[:2] for row in rows] == [["pets", "all"], ["pets", "all-pairs"], ["known", "all"]]
    assert rows[1][3] == f"{scores[0]['score_all']:.3f} (2 inferred)"
