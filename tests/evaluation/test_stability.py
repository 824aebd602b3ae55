import numpy as np
import pytest

from lexwalk.errors import InputError
from lexwalk.evaluation import stability
from lexwalk.evaluation.stability import evaluate_stability, measure_neighbour_overlap
from lexwalk.vectors.word_vectors import WordVectors

WORDS = [f"w{index}" for index in range(60)]


def create_vectors(seed):
    shared_array = np.random.default_rng(99).standard_normal((len(WORDS), 6))
    noise = 0.4 * np.random.default_rng(seed).standard_normal(shared_array.shape)
    return WordVectors(WORDS, (shared_array + noise).astype(np.float32))


def compute_expected_overlap(first, second, words=WORDS):
    def find_neighbours(vectors, word):
        return {neighbour.word for neighbour in vectors.similar(word)}

    overlaps = [len(find_neighbours(first, w) & find_neighbours(second, w)) for w in words]
    return pytest.approx(np.mean(overlaps))


@pytest.mark.parametrize("batch_size", [7, 1024])
def test_overlap_equals_exhaustive_search(monkeypatch, batch_size):
    monkeypatch.setattr(stability, "_BATCH_SIZE", batch_size)
    first, second = create_vectors(0), create_vectors(1)
    assert measure_neighbour_overlap(first, second) == compute_expected_overlap(first, second)
    expected = compute_expected_overlap(first, second, ["w0", "w20", "w39", "w59"])
    assert measure_neighbour_overlap(first, second, sample_size=4) == expected


def test_overlap_ignores_row_order_and_words_without_a_vector_in_both():
    first = create_vectors(0)
    second = WordVectors(["extra", *WORDS[:0:-1]], np.roll(first.array[::-1], 1, axis=0))
    second.array[5] = 0
    assert measure_neighbour_overlap(first, second) == 10


def test_small_common_vocabulary_is_rejected():
    first = create_vectors(0)
    with pytest.raises(InputError, match="10 words with nonzero vectors in common"):
        measure_neighbour_overlap(first, WordVectors(WORDS[:10], first.array[:10]))


def test_only_models_that_differ_in_seed_alone_are_compared():
    settings = {
        "first": {"seed": 0, "dim": 6},
        "copy": {"seed": 0, "dim": 6},
        "second": {"seed": 1, "dim": 6},
        "other": {"seed": 2, "dim": 8},
    }
    records = evaluate_stability(settings, lambda name: create_vectors(settings[name]["seed"]))
    expected = compute_expected_overlap(create_vectors(0), create_vectors(1))
    assert [(r["model"], r["score"], r["answered"], r["total"]) for r in records] == [
        (model, expected, 60, 60) for model in ("first", "copy", "second")
    ]
