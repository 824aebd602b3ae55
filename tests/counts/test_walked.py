"""The walk on a submatrix, and its output as sparse bands."""

import shutil

import numpy as np
import pytest
from scipy import stats

import lexwalk
from lexwalk.api.catalog import find_counts
from lexwalk.counts import walked as walked_module
from lexwalk.counts.stage import StoredCounts
from lexwalk.counts.walked import apply_walk
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.graph.builder import Builder
from lexwalk.settings.models import WalkOptions
from lexwalk.store.matrices import stack_rows
from lexwalk.store.run import Run
from tests.oracles import spectral


@pytest.fixture
def dense_counts(corpus, run, small_blocks):
    return lexwalk.count(corpus, run, window=3, weighting="harmonic").to_scipy().toarray()


@pytest.fixture
def counts(dense_counts, run):
    return StoredCounts.open(Run(run), find_counts(Run(run), None))


def build_stage(stage):
    with open_context(stage.scope.run, ClusterOptions(), progress=False) as context:
        return Builder(context).build(stage)


def build_dense_matrix(stage):
    matrix = build_stage(stage)
    rows = stack_rows([band.read() for band in matrix.bands], np.float64)
    return rows.to_scipy(matrix.shape[1]).toarray() / matrix.scale


def select_word_ids(counts, settings):
    build_stage(submatrix := apply_walk(counts, settings).bounds.submatrix)
    return submatrix.read_word_ids()


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["frequent", "rare", "sparse", "divergent"])
def test_selected_submatrix_is_replaced_by_its_walk(counts, dense_counts, criterion):
    frequencies = counts.load_output().vocabulary.read_counts()
    scores = {
        "frequent": frequencies,
        "rare": -frequencies,
        "sparse": -(dense_counts > 0).sum(axis=1),
        "divergent": stats.entropy(dense_counts, np.ones_like(dense_counts), axis=1),
    }[criterion]
    settings = WalkOptions(walk_alpha=0.5, walk_words=220, walk_select=criterion)
    word_ids = select_word_ids(counts, settings)
    assert len(word_ids) == 220
    assert scores[word_ids].min() >= np.delete(scores, word_ids).max()
    walked_counts = build_dense_matrix(apply_walk(counts, settings))
    np.testing.assert_allclose(
        walked_counts, spectral.compute_submatrix_walk(dense_counts, word_ids, 0.5), rtol=2e-5
    )
    np.testing.assert_allclose(walked_counts.sum(axis=1), dense_counts.sum(axis=1), rtol=1e-5)


@pytest.mark.slow
def test_random_selection_depends_on_the_seed_and_favours_high_scores(counts):
    draws = [
        select_word_ids(counts, WalkOptions(walk_words=100, walk_random=True, seed=seed))
        for seed in range(4)
    ]
    assert len({tuple(word_ids) for word_ids in draws}) == 4
    assert all(50 < np.median(word_ids) + 20 < 200 and word_ids.max() > 300 for word_ids in draws)


@pytest.mark.slow
def test_floor_drops_only_small_unobserved_cells(counts, dense_counts):
    expected = spectral.compute_walk(dense_counts, 0.8)
    walked_counts = build_dense_matrix(apply_walk(counts, WalkOptions(), floor=1 / 3))
    is_unambiguous = abs(expected - 1 / 3) > 1e-4
    keep_mask = (expected > 1 / 3) | (dense_counts > 0)
    np.testing.assert_allclose(
        walked_counts[is_unambiguous], (expected * keep_mask)[is_unambiguous], rtol=2e-5
    )


@pytest.mark.slow
def test_empty_submatrix_gives_the_vectors_of_the_original_counts(
    corpus, run, small_blocks, capsys
):
    expected = lexwalk.train(corpus, run, method="pmi-svd", dim=8)
    assert not lexwalk.load_counts(run).to_scipy()[-1, -1]
    settings = {"walk_words": 1, "walk_select": "rare", "progress": True}
    actual = lexwalk.train(corpus, run, method="walk", dim=8, **settings)
    assert actual.array.tobytes() == expected.array.tobytes()
    assert "the counts are unchanged" in capsys.readouterr().err


@pytest.mark.slow
def test_oversized_walk_is_rejected_before_tiling(counts, run, monkeypatch):
    monkeypatch.setattr(walked_module, "_MAX_CELLS", 100**2)
    with pytest.raises(lexwalk.InputError, match="--walk-words 100 or fewer"):
        build_stage(apply_walk(counts, WalkOptions(), floor=0.1))
    assert not list(run.glob("stages/tiles-*"))


def test_deleted_lower_power_is_rebuilt(corpus, run):
    counts, weights = lexwalk.count(corpus, run, window=2), [0.2, 0.3, 0.5]
    counts.walk(0.5)
    (second_power_directory,) = run.glob("stages/walk_steps-*")
    expected = counts.walk(weights).to_dask().compute()
    shutil.rmtree(second_power_directory)
    np.testing.assert_array_equal(counts.walk(weights).to_dask().compute(), expected)


@pytest.mark.slow
def test_three_step_weights_match_the_oracle(corpus, run, small_blocks):
    counts = lexwalk.count(corpus, run, window=2)
    expected = spectral.compute_general_walk(counts.to_scipy().toarray(), [0.2, 0.3, 0.5])
    np.testing.assert_allclose(
        counts.walk([0.2, 0.3, 0.5]).to_dask().compute(), expected, rtol=2e-5
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"walk_weights": "0.5,0.4"}, "add up to 1"),
        ({"walk_weights": "0.5,0.5", "walk_alpha": 0.5}, "--walk-alpha is not used with"),
        ({"walk_select": "rare"}, "--walk-select is not used without --walk-words"),
        ({"walk_words": 9, "sif": 0.1}, "--sif is not used with --walk-words"),
        ({"method": "glove", "walk_words": 9}, "without a --walk-alpha below 1"),
        ({"method": "glove", "walk_alpha": 0.5, "positional": True}, "square matrix"),
    ],
)
def test_incompatible_settings_are_rejected(corpus, run, settings, message):
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.train(corpus, run, **{"method": "walk", "dim": 5, **settings})
    assert not run.exists()
