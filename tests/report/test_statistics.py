"""Compare the bootstrap, isotropy measures and clustering with reference definitions."""

from itertools import permutations

import numpy as np
import pytest
from scipy.stats import spearmanr

from lexwalk.evaluation.comparison import (
    compare_models,
    compute_interval,
    resample_analogies,
    resample_items,
)
from lexwalk.evaluation.geometry import cluster_words, measure_isotropy
from lexwalk.evaluation.items import AnalogySet, Pair, Question, SimilaritySet
from lexwalk.evaluation.scores import compute_draws, compute_spearman


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normalise_rows(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def bootstrap_accuracy(questions, outcomes, rng):
    weights, mask = resample_analogies(questions, rng), np.ones(len(questions), bool)
    (draws,) = compute_draws(AnalogySet("x", questions), outcomes, mask, weights)
    return draws


def test_weighted_spearman_equals_spearman_of_repeated_pairs(rng):
    cosines = rng.integers(9, size=(2, 40)).astype(np.float32)
    ratings = rng.integers(5, size=40)
    weights = resample_items(40, rng)[:20]
    for row, draws in zip(cosines, compute_spearman(weights, cosines, ratings), strict=True):
        repeated_pairs = [
            (np.repeat(row, repeat_counts), np.repeat(ratings, repeat_counts))
            for repeat_counts in weights.astype(int)
        ]
        np.testing.assert_allclose(
            draws, [spearmanr(*pair)[0] for pair in repeated_pairs], atol=1e-9
        )


def test_independent_questions_have_binomial_variance(rng):
    questions = [Question(*(f"{side}{index}" for side in "abcd")) for index in range(400)]
    outcomes = (np.arange(400) < 120).astype(np.float32)[None]
    draws = bootstrap_accuracy(questions, outcomes, rng)
    assert draws[0] == pytest.approx(0.3)
    assert draws[1:].std() == pytest.approx(np.sqrt(0.3 * 0.7 / 400), rel=0.1)


def test_dependent_questions_have_pair_sampling_variance(rng):
    """A question is correct if both of its pairs are correct."""
    ab_ids, cd_ids = np.array(list(permutations(range(40), 2))).T
    questions = [
        Question(f"a{i}", f"b{i}", f"a{j}", f"b{j}") for i, j in zip(ab_ids, cd_ids, strict=True)
    ]
    simulations = rng.random((2000, 40)) < 0.6
    expected_std = (simulations[:, ab_ids] & simulations[:, cd_ids]).mean(axis=1).std()
    is_correct = np.arange(40) < 24
    outcomes = (is_correct[ab_ids] & is_correct[cd_ids]).astype(np.float32)[None]
    draws = bootstrap_accuracy(questions, outcomes, rng)
    assert draws[1:].std() == pytest.approx(expected_std, rel=0.15)


def test_models_are_compared_with_paired_resamples():
    dataset = AnalogySet(
        "x", [Question(*(f"{side}{index}" for side in "abcd")) for index in range(60)]
    )
    full_outcomes = np.tile((np.arange(60) % 2 == 0) | (np.arange(60) >= 40), (2, 1)).astype(
        np.float32
    )
    partial_outcomes = np.where(np.arange(60) < 40, full_outcomes, np.nan)
    result, _ = compare_models([dataset], [[full_outcomes], [partial_outcomes]])
    assert (result.common_count, result.total_count) == (40, 60)
    assert result.answered_counts.tolist() == [60, 40]
    np.testing.assert_allclose(result.answered_scores, [40 / 60, 0.5])
    np.testing.assert_array_equal(result.draws[0], result.draws[1])
    low, high = compute_interval(result.draws[0])
    assert low < result.draws[0, 0] == 0.5 < high


def test_score_is_undefined_without_common_questions():
    datasets = [SimilaritySet("x", [Pair("a", "b", 1)]), AnalogySet("y", [Question(*"abcd")])]
    nan_outcomes = [np.full((metric_count, 1), np.nan, np.float32) for metric_count in (1, 2)]
    for result in compare_models(datasets, [nan_outcomes]):
        assert np.isnan(result.draws).all() and compute_interval(result.draws[0]) == [None, None]


def test_mean_offset_lowers_every_isotropy_measure(rng):
    rows = rng.normal(size=(3000, 20))
    assert measure_isotropy(normalise_rows(rows)) == pytest.approx((1, 1, 0), abs=0.03)
    shifted_rows = normalise_rows(rows + 1)
    partition_ratio, dimension_fraction, mean_cosine = measure_isotropy(shifted_rows)
    assert partition_ratio < 0.3 and dimension_fraction < 0.3
    expected = (shifted_rows @ shifted_rows.T)[np.triu_indices(3000, 1)].mean()
    assert mean_cosine == pytest.approx(expected, 1e-4)


def test_synthetic_clusters_are_recovered_and_separated(rng):
    labels = np.repeat(np.arange(3), [30, 20, 10])
    word_map = cluster_words(normalise_rows(np.eye(8)[labels] + 0.05 * rng.normal(size=(60, 8))), 3)
    assert [set(labels[rows]) for rows in word_map.clusters] == [{0}, {1}, {2}]
    distances = np.linalg.norm(word_map.points[:, None] - word_map.points, axis=2)
    is_same_cluster = labels[:, None] == labels
    assert distances[is_same_cluster].max() < distances[~is_same_cluster].min()
