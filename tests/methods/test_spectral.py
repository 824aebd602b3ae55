import lzma
from itertools import islice

import numpy as np
import pytest

import lexwalk
from lexwalk.linalg import svd
from tests.oracles import spectral
from tests.support import SHARED_DATA, needs_shared_data, override_layout

CASES = {
    "walk": (
        {"method": "walk"},
        lambda counts: spectral.compute_pmi(spectral.compute_walk(counts, 0.8)),
    ),
    "two steps": (
        {"method": "walk", "walk_alpha": 0},
        lambda counts: spectral.compute_pmi(spectral.compute_walk(counts, 0)),
    ),
    "four steps": (
        {"method": "walk", "walk_weights": [0.4, 0.3, 0, 0.3]},
        lambda counts: spectral.compute_pmi(
            spectral.compute_general_walk(counts, [0.4, 0.3, 0, 0.3])
        ),
    ),
    "sif": (
        {"method": "walk", "sif": 0.3},
        lambda counts: spectral.compute_pmi(
            spectral.compute_sif(spectral.compute_walk(counts, 0.8), 0.3)
        ),
    ),
    "sif only": (
        {"method": "walk", "sif": 0.3, "walk_alpha": 1},
        lambda counts: spectral.compute_pmi(spectral.compute_sif(counts, 0.3)),
    ),
    "top words": (
        {"method": "walk", "walk_words": 200, "walk_alpha": 0.3},
        lambda counts: spectral.compute_pmi(
            spectral.compute_submatrix_walk(counts, range(200), 0.3)
        ),
    ),
    "pmi": ({"method": "pmi-svd"}, spectral.compute_pmi),
    "positional pmi": (
        {"method": "pmi-svd", "positional": True, "window": 2},
        spectral.compute_pmi,
    ),
    "ppmi": ({"method": "ppmi-svd"}, lambda counts: spectral.compute_ppmi(counts, 0.75)),
    "symmetric ppmi": (
        {"method": "ppmi-svd", "smoothing": 1},
        lambda counts: spectral.compute_ppmi(counts, 1),
    ),
    "sppmi": (
        {"method": "ppmi-svd", "shift": 3},
        lambda counts: spectral.compute_ppmi(counts, 0.75, 3),
    ),
}


def load_dense_counts(run):
    return lexwalk.load_counts(run).to_scipy().toarray().astype(np.float64)


def assert_matches_oracle(corpus, run, case, dim, **settings):
    overrides, oracle = CASES[case]
    actual = lexwalk.train(corpus, run, dim=dim, eigen_weight=1, **overrides, **settings).array
    left_vectors, singular_values, _ = spectral.compute_svd(oracle(load_dense_counts(run)), dim)
    np.testing.assert_allclose(np.linalg.norm(actual, axis=0), singular_values, rtol=0.01)
    assert spectral.compute_gram_error(actual, left_vectors * singular_values) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_vectors_match_the_dense_oracle(corpus, run, small_blocks, case):
    assert_matches_oracle(corpus, run, case, dim=20)


@pytest.fixture(scope="module")
def wikipedia_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("wikipedia") / "text"
    with lzma.open(SHARED_DATA / "corpus" / "wiki-01.txt.xz") as lines:
        path.write_bytes(b"".join(islice(lines, 30_000)))
    return path


@pytest.mark.slow
@needs_shared_data
@pytest.mark.parametrize("case", ["walk", "pmi", "ppmi"])
def test_flat_spectra_of_wikipedia_match_the_oracle(wikipedia_path, run, case):
    with override_layout(tile=1000):
        assert_matches_oracle(wikipedia_path, run, case, dim=100, max_vocab=2500)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["walk", "pmi", "ppmi"])
@pytest.mark.parametrize("word_count", [2, 65, 140])
def test_dim_may_equal_the_vocabulary_size(corpus, run, case, word_count):
    overrides, oracle = CASES[case]
    settings = {"dim": word_count, "max_vocab": word_count, "eigen_weight": 1, "subsample": 0}
    actual = lexwalk.train(corpus, run, **settings, **overrides).array
    assert spectral.compute_gram_error(actual, oracle(load_dense_counts(run))) < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"positional": True, "window": 2}, {"smoothing": 1}])
def test_context_vectors_are_added(corpus, run, small_blocks, settings):
    vectors = lexwalk.train(
        corpus, run, method="ppmi-svd", dim=8, vectors="w+c", tolerance=1e-4, **settings
    )
    matrix = spectral.compute_ppmi(load_dense_counts(run), settings.get("smoothing", 0.75))
    left_vectors, singular_values, right_vectors = spectral.compute_svd(matrix, 8)
    summed_vectors = left_vectors + right_vectors.reshape(len(left_vectors), -1, 8).sum(axis=1)
    assert (
        spectral.compute_gram_error(vectors.array, summed_vectors * np.sqrt(singular_values))
        < 0.002
    )


@pytest.mark.slow
def test_eigen_weight_zero_yields_orthonormal_columns_from_the_same_svd(corpus, run):
    lexwalk.train(corpus, run, method="walk", dim=30)
    left_vectors = lexwalk.train(corpus, run, method="walk", dim=30, eigen_weight=0, name="u").array
    np.testing.assert_allclose(left_vectors.T @ left_vectors, np.eye(30), atol=1e-4)
    assert len(list(run.glob("stages/svd-*"))) == 1


def test_alpha_one_stays_sparse(corpus, run):
    vectors = lexwalk.train(corpus, run, method="walk", walk_alpha=1, dim=10)
    assert not list(run.glob("stages/tiles*"))
    assert np.array_equal(vectors.array, lexwalk.train(corpus, run, method="pmi-svd", dim=10).array)


def test_convergence_warning_is_repeated_on_reuse(corpus, run, monkeypatch, caplog):
    monkeypatch.setattr(svd, "_get_basis_bounds", lambda *_: (64, 64))
    for _ in range(2):
        vectors = lexwalk.train(corpus, run, method="pmi-svd", dim=40)
    assert caplog.text.count("did not converge") == 2
    assert np.isfinite(vectors.array).all()


def test_low_rank_matrix_yields_zero_dimensions_and_a_warning(tmp_path, run, caplog):
    (tmp_path / "star").write_text("".join(f"hub leaf{index}\n" for index in range(200)))
    vectors = lexwalk.train(tmp_path / "star", run, method="pmi-svd", dim=5, min_count=1)
    assert "rank 2" in caplog.text
    assert vectors.array.any(axis=0).tolist() == [True, True, False, False, False]


@pytest.mark.slow
def test_singular_value_multiplicity_may_exceed_the_block_width(tmp_path, run):
    (tmp_path / "pairs").write_text("".join(f"a{index} b{index}\n" for index in range(300)))
    vectors = lexwalk.train(
        tmp_path / "pairs", run, method="pmi-svd", dim=200, min_count=1, eigen_weight=1
    )
    np.testing.assert_allclose(np.linalg.norm(vectors.array, axis=0), np.log(600), rtol=1e-3)


def test_zero_pmi_matrix_is_rejected(corpus, run):
    with pytest.raises(lexwalk.InputError, match="The PMI matrix is zero"):
        lexwalk.train(corpus, run, method="ppmi-svd", dim=5, shift=1e9)
