import numpy as np
import pytest

from benchmarks.quality import compute_mean_of_nine
from lexwalk.evaluation import analogies
from lexwalk.evaluation.datasets import load_datasets
from lexwalk.evaluation.items import AnalogySet, Pair, Question, SimilaritySet
from lexwalk.evaluation.known_sets import NINE_SIMILARITY_SETS
from lexwalk.evaluation.scores import evaluate_vectors
from lexwalk.vectors.word_vectors import WordVectors

STEM_COUNT = 400
QUESTION_STEM_COUNT = 40


@pytest.fixture(scope="module")
def synthetic_vectors():
    """Each "s" word is its "w" word plus one offset, with enough noise that many analogies fail."""
    rng = np.random.default_rng(0)
    stem_rows = rng.standard_normal((STEM_COUNT, 12))
    shifted_rows = stem_rows + rng.standard_normal(12) + 0.7 * rng.standard_normal(stem_rows.shape)
    words = [f"{form}{i}" for form in "ws" for i in range(STEM_COUNT)]
    return WordVectors(
        words, np.vstack([stem_rows, shifted_rows]).astype(np.float32), name="synthetic"
    )


@pytest.fixture(scope="module")
def cased_vectors(synthetic_vectors):
    """Adds an upper-case variant of some words, with a perturbed copy of their vectors."""
    rows = [
        *range(0, QUESTION_STEM_COUNT, 3),
        *range(STEM_COUNT, STEM_COUNT + QUESTION_STEM_COUNT, 2),
    ]
    noise = 0.5 * np.random.default_rng(1).standard_normal((len(rows), 12), dtype=np.float32)
    words = synthetic_vectors.words + [synthetic_vectors.words[row].upper() for row in rows]
    return WordVectors(
        words, np.vstack([synthetic_vectors.array, synthetic_vectors.array[rows] + noise])
    )


@pytest.fixture
def questions_file(tmp_path):
    lines = []
    for i in range(QUESTION_STEM_COUNT):
        lines.append(f": gram{i}" if i % 4 else f": capitals{i}")
        lines += [f"w{i} s{i} w{j} s{j}" for j in range(QUESTION_STEM_COUNT) if i != j]
        lines.append(f"w{i} s{i} unknown token")
    (tmp_path / "questions-words.txt").write_text("\n".join(lines))
    return tmp_path / "questions-words.txt"


def evaluate_by_section(vectors, path, metric):
    scores = evaluate_vectors(vectors, load_datasets(path))
    return {score["section"]: score for score in scores if score["metric"] == metric}


@pytest.mark.parametrize("max_words", [30, 2048])
@pytest.mark.parametrize("model", ["synthetic_vectors", "cased_vectors"])
def test_3cosadd_equals_gensim(request, monkeypatch, questions_file, model, max_words):
    monkeypatch.setattr(analogies, "MAX_QUESTION_WORDS", max_words)
    vectors = request.getfixturevalue(model)
    scores = evaluate_by_section(vectors, questions_file, "3cosadd")
    _, sections = vectors.to_gensim().evaluate_word_analogies(str(questions_file))
    for name, prefix in {"all": "Total", "semantic": "capitals", "syntactic": "gram"}.items():
        matches = [section for section in sections if section["section"].startswith(prefix)]
        correct_count, incorrect_count = (
            sum(len(s[key]) for s in matches) for key in ("correct", "incorrect")
        )
        assert min(correct_count, incorrect_count) > 50
        assert scores[name]["answered"] == correct_count + incorrect_count
        assert scores[name]["score"] == correct_count / (correct_count + incorrect_count)
    assert scores["all"]["total"] == QUESTION_STEM_COUNT**2


@pytest.mark.filterwarnings("ignore:Call to deprecated `init_sims`")
def test_3cosmul_equals_gensim(synthetic_vectors, questions_file):
    keyed_vectors = synthetic_vectors.to_gensim()
    is_correct = [
        keyed_vectors.most_similar_cosmul([q.b, q.c], [q.a], topn=1)[0][0] == q.answer
        for q in load_datasets(questions_file)[0].questions
        if q.answer in synthetic_vectors
    ]
    scores = evaluate_by_section(synthetic_vectors, questions_file, "3cosmul")
    assert scores["all"]["score"] == np.mean(is_correct)


def test_spearman_equals_gensim_with_tied_ratings(cased_vectors, tmp_path):
    # gensim ignores an exact spelling, so the upper-case words here are not in the vocabulary.
    lines = [f"{'w' if i % 3 == 0 else 'W'}{i}\ts{i % 7}\t{i % 5}" for i in range(100)] + [
        "w1\tunknown\t3"
    ]
    (tmp_path / "pairs.txt").write_text("\n".join(lines))
    _, expected, _ = cased_vectors.to_gensim().evaluate_word_pairs(str(tmp_path / "pairs.txt"))
    score = evaluate_by_section(cased_vectors, tmp_path, "spearman")["all"]
    assert score["score"] == pytest.approx(expected.statistic, abs=1e-12)
    assert (score["answered"], score["total"]) == (100, 101)


def test_dataset_words_are_normalised_by_corpus_tokenizer():
    vectors = WordVectors(["it's", "b"], np.eye(2, dtype=np.float32), "words")
    pairs = [Pair("It’s", "B", 1), Pair("its", "b", 2)]
    assert evaluate_vectors(vectors, [SimilaritySet("custom", pairs)])[0]["answered"] == 1


def test_undefined_scores_are_none():
    array = np.array([[1, 0], [0, 1], [1, 1], [0, 0]], np.float32)
    datasets = [
        SimilaritySet("unknown", [Pair("x", "y", 1)]),
        SimilaritySet("zero vector", [Pair("a", "b", 1), Pair("a", "zero", 2)]),
        SimilaritySet("equal ratings", [Pair("a", "b", 1), Pair("a", "c", 1)]),
        AnalogySet("zero vector", [Question("a", "b", "c", "zero")]),
    ]
    scores = evaluate_vectors(WordVectors(["a", "b", "c", "zero"], array), datasets)
    assert [score["score"] for score in scores] == [None] * 5
    assert [score["answered"] for score in scores] == [0, 1, 2, 0, 0]


def test_question_words_are_excluded_from_candidates():
    vectors = WordVectors(["a", "b", "c"], np.eye(3, dtype=np.float32))
    scores = evaluate_vectors(vectors, [AnalogySet("custom", [Question("a", "b", "c", "a")])])
    assert [score["score"] for score in scores] == [0, 0]


def test_mean_of_nine_requires_all_nine_sets():
    scores = [{"dataset": name, "score": i / 10} for i, name in enumerate(NINE_SIMILARITY_SETS)]
    assert compute_mean_of_nine([*scores, {"dataset": "WS-353", "score": 1}]) == pytest.approx(0.4)
    assert compute_mean_of_nine(scores[1:]) is None
