"""A model never reuses a stage that was built from other inputs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import lexwalk
from lexwalk.methods.registry import METHODS

COUNT_METHODS = [name for name, method in METHODS.items() if not method.needs_tokens]
COLLISION_ARCHIVE = Path(__file__).parents[1] / "store" / "seed-collision-release-0.2.zip"


def train_vector_bytes(corpus, run, method="lexvec-als", **settings):
    epochs = {"epochs": 1} if "epochs" in METHODS[method].settings else {}
    return lexwalk.train(corpus, run, method=method, dim=4, **epochs, **settings).array.tobytes()


def create_cells(seed):
    cells = np.random.default_rng(seed).integers(1, 50, (12, 12))
    return cells + cells.T, [f"w{index}" for index in range(12)]


@pytest.mark.slow
@pytest.mark.parametrize("method", COUNT_METHODS)
def test_counts_that_differ_only_in_seed_give_different_models(corpus, run, tmp_path, method):
    count_settings = {"subsample": 0.001, "window": 3, "weighting": "flat"}
    for seed in (1, 2):
        lexwalk.count(corpus, run, seed=seed, name=f"s{seed}", **count_settings)
    first_bytes, second_bytes = (
        train_vector_bytes(None, run, method, counts=f"s{i}", name=f"m{i}") for i in (1, 2)
    )
    corpus_bytes = train_vector_bytes(corpus, run, method, **count_settings)
    lexwalk.count(corpus, tmp_path / "fresh", seed=2, name="s2", **count_settings)
    assert (
        second_bytes
        == train_vector_bytes(None, tmp_path / "fresh", method, counts="s2")
        != first_bytes
    )
    assert (
        corpus_bytes
        == train_vector_bytes(corpus, tmp_path / "text", method, **count_settings)
        != first_bytes
    )


@pytest.mark.slow
@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_collision_stored_by_release_0_2_is_not_propagated(tmp_path, order):
    """Release 0.2 reused the ALS stage of m1 for m2, and the SVD stage of svd1 for svd2."""
    shutil.unpack_archive(COLLISION_ARCHIVE, tmp_path)
    run, fresh_run = tmp_path / "run", tmp_path / "fresh"
    assert lexwalk.load(run, "m1").array.tobytes() == lexwalk.load(run, "m2").array.tobytes()
    for seed in order:
        lexwalk.count(tmp_path / "text.txt", fresh_run, subsample=0.01, seed=seed, name=f"s{seed}")
        svd_settings = {"method": "pmi-svd", "eigen_weight": seed / 2}
        for name, settings in {
            f"m{seed}": {},
            f"new{seed}": {},
            f"svd{seed}": svd_settings,
        }.items():
            options = {"counts": f"s{seed}", "name": name, "dim": 3, **settings}
            actual, expected = (lexwalk.train(None, path, **options) for path in (run, fresh_run))
            assert actual.array.tobytes() == expected.array.tobytes(), name


@pytest.mark.slow
def test_second_import_makes_the_choice_of_counts_ambiguous(run, tmp_path):
    lexwalk.import_counts(*create_cells(1), run)
    first_bytes = train_vector_bytes(None, run)
    counts = lexwalk.import_counts(*create_cells(2), run)
    for overwrite in (False, True):
        with pytest.raises(
            lexwalk.InputError, match=f"(?s)several counts.*--counts.*{counts.name}"
        ):
            train_vector_bytes(None, run, overwrite=overwrite)
    with pytest.raises(lexwalk.InputError, match="made with other counts"):
        train_vector_bytes(None, run, counts=counts.name)
    lexwalk.import_counts(*create_cells(2), tmp_path / "fresh")
    assert (
        train_vector_bytes(None, run, counts=counts.name, overwrite=True)
        == train_vector_bytes(None, tmp_path / "fresh")
        != first_bytes
    )


@pytest.mark.slow
def test_reassigned_label_does_not_return_the_old_model(corpus, run):
    lexwalk.count(corpus, run, subsample=0.001, seed=1, name="label")
    first_bytes = train_vector_bytes(None, run, counts="label")
    lexwalk.count(corpus, run, subsample=0.001, seed=2, name="label")
    assert train_vector_bytes(None, run, counts="label", overwrite=True) != first_bytes


@pytest.mark.parametrize("method", ["glove", "pmi-svd", "sgns"])
def test_deleted_tokens_do_not_substitute_other_counts(corpus, run, method):
    train_vector_bytes(corpus, run)
    lexwalk.clean(run, "tokens")
    with pytest.raises(lexwalk.InputError, match="Name the corpus"):
        train_vector_bytes(None, run, method)
    assert lexwalk.status(run)["models"] == ["lexvec-als"]


@pytest.mark.slow
def test_deleted_tokens_leave_described_and_named_counts_usable(corpus, run, tmp_path):
    train_vector_bytes(corpus, run)
    lexwalk.count(corpus, run)
    lexwalk.clean(run)
    lexwalk.clean(run, "tokens")
    assert train_vector_bytes(None, run, "walk") == train_vector_bytes(
        corpus, tmp_path / "fresh", "walk"
    )
    assert train_vector_bytes(None, run, ridge=1.0, name="b") == train_vector_bytes(
        corpus, tmp_path / "fresh", ridge=1.0
    )
    assert train_vector_bytes(None, run, "glove", counts="lexvec-als")
    for settings in ({"min_count": 60}, {"max_vocab": 100}, {"window": 3}):
        with pytest.raises(lexwalk.InputError, match="no counts with the settings"):
            train_vector_bytes(None, run, name="other", **settings)
