import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import lexwalk
from lexwalk.kernels.als import solve_rows
from lexwalk.methods.als.blocks import Factor, FixedFactor
from lexwalk.methods.als.solving import TaskSizes
from lexwalk.store.directory import Directory
from tests.oracles.als import Objective, downweight_counts
from tests.support import SMALL_BLOCKS

LOSS_SETTINGS = {"negatives": 4, "smoothing": 0.75, "shift": 0.5, "ridge": 0.5}
# The settings, and the total weight of a token's full window.
WINDOWS = {
    "linear": ({"window": 5, "weighting": "linear"}, 6),
    "harmonic": ({"window": 2, "weighting": "harmonic"}, 3),
    "positional": ({"window": 2, "weighting": "flat", "positional": True}, 4),
}


def train_model(corpus, run, **settings):
    return lexwalk.train(corpus, run, **{"dim": 8, "subwords": False, **settings}).array


def kill_in_stage(corpus, run, pattern, match_count):
    script_path = Path(__file__).parents[1] / "execution" / "kill_in_stage.py"
    launcher = [sys.executable, script_path, pattern, str(match_count), json.dumps(SMALL_BLOCKS)]
    command = ["train", corpus, "-o", run, "--no-subwords", "--dim", "8"]
    assert subprocess.run([*launcher, *command]).returncode not in (0, 1, 2)


def get_als_directory(run):
    (path,) = run.glob("stages/als-*")
    return Directory(path)


def read_losses(run):
    return get_als_directory(run).read_manifest()["losses"]


def read_factors(run):
    """W, and the C that it was solved against."""

    def read_factor(directory, basis):
        factor, block_count = Factor(directory, ()), len(list(directory.path.glob("[0-9]*")))
        return np.vstack([factor.read_block(i, basis) for i in range(block_count)]).astype(float)

    last_half_sweep = 2 * len(read_losses(run))
    word_directory, context_directory = (
        get_als_directory(run) / f"half-{half_sweep}"
        for half_sweep in (last_half_sweep, last_half_sweep - 1)
    )
    basis = word_directory.read("fixed_basis")
    return read_factor(word_directory, np.eye(len(basis))), read_factor(context_directory, basis)


def create_objective(run, token_weight, downweight=0, subsample=0):
    counts = lexwalk.load_counts(run)
    matrix = counts.to_scipy().toarray().astype(np.float64)
    matrix = downweight_counts(matrix, counts.frequencies, downweight, subsample)
    return Objective.from_counts(matrix, token_weight, **LOSS_SETTINGS)


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [8, 70])
@pytest.mark.parametrize("case", WINDOWS)
def test_half_sweep_matches_the_dense_solution(corpus, run, small_blocks, case, dim):
    window_settings, token_weight = WINDOWS[case]
    train_model(corpus, run, dim=dim, epochs=2, cg_steps=30, **window_settings, **LOSS_SETTINGS)
    words, contexts = read_factors(run)
    assert (
        compute_relative_error(
            words, create_objective(run, token_weight, 1e-3).solve_rows(contexts)
        )
        < 2e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(("downweight", "subsample"), [(0, 0), (1e-3, 3e-3), (3e-3, 1e-3)])
def test_downweighting_applies_only_what_subsampling_has_not(corpus, run, downweight, subsample):
    window_settings, token_weight = WINDOWS["linear"]
    thresholds = {"downweight": downweight, "subsample": subsample}
    train_model(corpus, run, **thresholds, **window_settings, **LOSS_SETTINGS)
    objective = create_objective(run, token_weight, **thresholds)
    expected_loss = objective.compute_loss(*read_factors(run))
    assert read_losses(run)[-1] == pytest.approx(expected_loss, rel=1e-4)


@pytest.mark.slow
def test_words_without_frequent_contexts_get_vectors(corpus, run, tmp_path):
    """The second file shares no word with the first, so its initial rows are only noise."""
    rng, path = np.random.default_rng(0), tmp_path / "isolated.txt"
    lines = (" ".join(f"x{i}" for i in rng.integers(300, size=8)) for _ in range(300))
    path.write_text("\n".join(lines))
    vectors = lexwalk.train([corpus, path], run, dim=16, subwords=False)
    assert all(neighbour.word.startswith("x") for neighbour in vectors.similar("x1"))


@pytest.mark.slow
@pytest.mark.parametrize("case", WINDOWS)
def test_loss_converges_to_the_dense_minimum(corpus, run, case):
    window_settings, token_weight = WINDOWS[case]
    train_model(corpus, run, epochs=15, subsample=0, **window_settings, **LOSS_SETTINGS)
    objective, losses = create_objective(run, token_weight), read_losses(run)
    assert all(next_loss < loss * (1 + 1e-5) for loss, next_loss in pairwise(losses))
    assert losses[-1] == pytest.approx(objective.compute_loss(*read_factors(run)), rel=1e-4)
    assert losses[-1] == pytest.approx(
        objective.compute_loss(*objective.minimize_loss(8, 150)), rel=5e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", ["linear", "positional"])
def test_publishing_settings_share_one_als_stage(corpus, run, small_blocks, case):
    def publish_vectors(vectors, centre):
        name = f"{vectors}-{centre}"
        return train_model(
            corpus, run, name=name, vectors=vectors, centre=centre, **WINDOWS[case][0]
        )

    word_vectors, sum_vectors = publish_vectors("w", False), publish_vectors("w+c", False)
    assert (
        compute_relative_error(publish_vectors("w", True), word_vectors - word_vectors.mean(axis=0))
        < 1e-3
    )
    assert (
        compute_relative_error(publish_vectors("w+c", True), sum_vectors - sum_vectors.mean(axis=0))
        < 1e-3
    )
    words, contexts = read_factors(run)
    summed_contexts = contexts.reshape(len(words), -1, 8).sum(axis=1)
    assert (
        compute_relative_error(
            word_vectors @ (sum_vectors - word_vectors).T, words @ summed_contexts.T
        )
        < 1e-3
    )


def test_sweep_logs_its_loss_and_deletes_earlier_factors(corpus, run, cli):
    status, _, stderr = cli(
        "train", corpus, "-o", run, "--method", "lexvec-als", "--dim", 8, "--epochs", 3
    )
    assert status == 0
    for sweep, loss in enumerate(read_losses(run), 1):
        assert f"sweep {sweep}, loss {loss:.6g}" in stderr
    assert sorted(path.name for path in get_als_directory(run).path.glob("half-*")) == [
        "half-5",
        "half-6",
    ]


@pytest.mark.slow
def test_seed_determines_the_initialization(corpus, tmp_path):
    vectors_1, vectors_2 = (
        train_model(corpus, tmp_path / str(seed), seed=seed, subsample=0) for seed in (1, 2)
    )
    assert vectors_1.tobytes() != vectors_2.tobytes()


@pytest.mark.parametrize("word_count", [2, 65])
def test_dim_may_equal_the_vocabulary_size(corpus, run, word_count):
    vectors = train_model(
        corpus, run, dim=word_count, max_vocab=word_count, subsample=0, ridge=0.01
    )
    assert np.isfinite(vectors).all()
    assert vectors.any(axis=1).all()


@pytest.mark.parametrize("settings", [{"ridge": 1000}, {"shift": 1e9}])
def test_zero_vectors_are_rejected(corpus, run, settings):
    with pytest.raises(lexwalk.InputError, match="All vectors are zero"):
        train_model(corpus, run, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "match_count"), [(r"/half-3/\d+$", 2), (r"/half-4$", 1)])
def test_killed_run_resumes_to_identical_vectors(
    corpus, tmp_path, run, small_blocks, pattern, match_count
):
    kill_in_stage(corpus, run, pattern, match_count)
    assert not list(run.glob("stages/als-*/half-0"))
    assert (
        train_model(corpus, run).tobytes() == train_model(corpus, tmp_path / "expected").tobytes()
    )
    assert read_losses(run) == read_losses(tmp_path / "expected")
    assert len(list(run.glob("stages/als-*/half-*"))) == 2


@pytest.mark.slow
def test_corrupt_factor_is_rebuilt(corpus, tmp_path, run, small_blocks):
    train_model(corpus, run)
    min(run.glob("stages/als-*/half-*/1/rows/c.0.0")).unlink()
    repaired_vectors = train_model(corpus, run, name="combined", vectors="w+c")
    assert (
        repaired_vectors.tobytes()
        == train_model(corpus, tmp_path / "expected", vectors="w+c").tobytes()
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", ["linear", "positional"])
def test_streamed_fixed_factor_yields_identical_vectors(
    corpus, tmp_path, run, small_blocks, monkeypatch, case
):
    settings = {"dim": 70, "epochs": 2, "cg_steps": 3, **WINDOWS[case][0]}
    in_memory_vectors = train_model(corpus, tmp_path / "in_memory", **settings)
    monkeypatch.setattr(TaskSizes, "min_bytes", 0)
    monkeypatch.setattr("lexwalk.methods.als.solving.get_available_bytes", lambda *_: 0)
    monkeypatch.delattr(FixedFactor, "read_all")
    assert train_model(corpus, run, **settings).tobytes() == in_memory_vectors.tobytes()
    assert read_losses(run) == read_losses(tmp_path / "in_memory")


@pytest.mark.slow
def test_resumed_half_sweep_reuses_its_stored_basis(
    corpus, tmp_path, run, small_blocks, monkeypatch
):
    kill_in_stage(corpus, run, r"/half-6/\d+$", 2)
    expected = train_model(corpus, tmp_path / "expected")
    eigh = np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda gram: (eigh(gram)[0], -eigh(gram)[1]))
    assert train_model(corpus, run).tobytes() == expected.tobytes()


def test_batched_long_rows_equal_rows_solved_separately():
    generator, row_count, width, column_count = np.random.default_rng(0), 5, 512, 9000
    fixed_factor = generator.integers(-99, 99, (column_count, width), np.int16)
    densities = 0.9, 0, 0.8, 0.01, 1
    columns = [np.flatnonzero(generator.random(column_count) < density) for density in densities]
    indptr = np.cumsum([0, *map(len, columns)])
    weights = 1e-6 * generator.random(indptr[-1], np.float32)
    cells = np.concatenate(columns).astype(np.int32), weights, 9 * weights
    batched_rows, separate_rows = np.zeros((2, row_count, width), np.float32)

    def solve_range(factor, start, stop):
        row_weights, spectrum = (np.ones(stop - start, np.float32),) * 3, np.ones(width, np.float32)
        offsets = indptr[start : stop + 1]
        return solve_rows(
            offsets, cells, fixed_factor, spectrum, row_weights, 3, factor[start:stop]
        )

    batched_losses = solve_range(batched_rows, 0, row_count)
    separate_losses = [solve_range(separate_rows, row, row + 1) for row in range(row_count)]
    assert batched_rows.any(axis=1).tolist() == [True, False, True, True, True]
    assert batched_rows.tobytes() == separate_rows.tobytes()
    assert batched_losses.tolist() == np.concatenate(separate_losses).tolist()
