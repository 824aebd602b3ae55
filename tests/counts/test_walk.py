import numpy as np
import pytest

import lexwalk
from lexwalk.counts import walk
from tests.oracles import spectral
from tests.support import SMALL_BLOCKS, override_layout


@pytest.mark.slow
@pytest.mark.parametrize("weighting", ["flat", "harmonic"])
def test_walk_equals_the_oracle_and_preserves_the_marginals(corpus, run, small_blocks, weighting):
    counts = lexwalk.count(corpus, run, weighting=weighting)
    dense_counts = counts.to_scipy().toarray()
    for alpha in (0, 0.8, 1):
        walked_counts = counts.walk(alpha).to_dask().compute().astype(np.float64)
        np.testing.assert_allclose(
            walked_counts, spectral.compute_walk(dense_counts, alpha), rtol=2e-5
        )
        for axis in (0, 1):
            np.testing.assert_allclose(walked_counts.sum(axis), dense_counts.sum(axis), rtol=1e-5)
    assert len(list(run.glob("stages/walk_steps-*"))) == 1


@pytest.mark.parametrize("fraction", [0, 0.3, 1])
def test_any_dense_prefix_gives_the_same_product(corpus, run, monkeypatch, fraction):
    def count_dense_words(left, right, tile_cell_count):
        return int(fraction * (len(right.indptr) - 1))

    monkeypatch.setattr(walk, "_count_dense_words", count_dense_words)
    counts = lexwalk.count(corpus, run, window=2)
    expected = spectral.compute_walk(counts.to_scipy().toarray(), 0)
    np.testing.assert_allclose(counts.walk(0).to_dask().compute(), expected, rtol=2e-5)


@pytest.mark.slow
def test_dense_row_of_tiles_is_split_across_parts(corpus, run):
    with override_layout(**SMALL_BLOCKS | {"tile": 24}):
        counts = lexwalk.count(corpus, run, max_vocab=100)
    expected = spectral.compute_walk(counts.to_scipy().toarray(), 0.5)
    np.testing.assert_allclose(counts.walk(0.5).to_dask().compute(), expected, rtol=2e-5)


def test_invalid_alpha_and_positional_counts_are_rejected(corpus, run):
    counts = lexwalk.count(corpus, run, positional=True)
    with pytest.raises(lexwalk.InputError, match="--walk-alpha must be between 0 and 1"):
        counts.walk(1.5)
    with pytest.raises(lexwalk.InputError, match="square"):
        counts.walk(0.5)
