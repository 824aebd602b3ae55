import shutil

import numpy as np
import pytest

import lexwalk

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("method", "block_pattern"), [("lexvec-als", "als-*/half-6/1"), ("pmi-svd", "svd-*/left/1")]
)
def test_repair_with_flipped_eigenvector_signs_preserves_inner_products(
    corpus, run, small_blocks, monkeypatch, method, block_pattern
):
    def flip_eigenvector_signs(gram, eigh=np.linalg.eigh):
        eigenvalues, eigenvectors = eigh(gram)
        return eigenvalues, eigenvectors * np.where(np.arange(len(eigenvalues)) % 3, 1, -1)

    original_vectors = lexwalk.train(corpus, run, method=method, dim=8).array
    shutil.rmtree(next(run.glob("stages/vectors-*")))
    next(run.glob(f"stages/{block_pattern}/rows/c.0.0")).unlink()
    monkeypatch.setattr(np.linalg, "eigh", flip_eigenvector_signs)
    repaired_vectors = lexwalk.train(corpus, run, method=method, dim=8).array
    expected = original_vectors @ original_vectors.T
    actual = repaired_vectors @ repaired_vectors.T
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)
