"""The pairs and results of `glove`, `squared-norm` and `sgns`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import lexwalk
from lexwalk.methods.sgd.engine import Superstep
from tests.oracles import descent, lexvec, spectral


@pytest.fixture
def blocks(monkeypatch, small_blocks):
    """(round, words, contexts, block) of every block, with the pairs' ranks in the vocabulary."""
    records, run_block = [], Superstep.run_block

    def record_block(superstep, words, contexts, word_shard, context_shard, step):
        shard_count = superstep.factors.grid.shard_count
        assert shard_count > 1

        def record_loss(block):
            ranks = (block.pairs[side].astype(int) * shard_count for side in ("row", "column"))
            records.append(
                (step // shard_count, next(ranks) + word_shard, next(ranks) + context_shard, block)
            )
            return superstep.loss(block)

        return run_block(
            replace(superstep, loss=record_loss), words, contexts, word_shard, context_shard, step
        )

    monkeypatch.setattr(Superstep, "run_block", record_block)
    return records


def sum_cells(blocks, shape, get_values):
    total = np.zeros(shape)
    for _, words, contexts, block in blocks:
        np.add.at(total, (words, contexts), get_values(block.pairs))
    return total


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [1, 0.6])
def test_glove_visits_each_cell_once_with_its_log_count(corpus, run, blocks, alpha):
    lexwalk.train(corpus, run, method="glove", dim=4, epochs=1, walk_alpha=alpha)
    observed_counts = lexwalk.load_counts(run).to_scipy().toarray()
    counts = spectral.compute_walk(observed_counts, alpha)
    actual = sum_cells(blocks, counts.shape, lambda pairs: np.exp(pairs["target"]))
    min_weight = 0 if alpha == 1 else 0.1
    mask = abs(counts - min_weight) > 1e-5
    np.testing.assert_allclose(
        actual[mask], (counts * ((counts > min_weight) | (observed_counts > 0)))[mask], rtol=1e-4
    )


@pytest.mark.slow
def test_squared_norm_reaches_the_loss_and_constant_of_eq_8(corpus, run, blocks):
    vectors = lexwalk.train(corpus, run, method="squared-norm", dim=10, epochs=12).array
    counts = lexwalk.load_counts(run).to_scipy().toarray()
    weights = np.minimum(counts / 100, 1)
    residuals = descent.compute_squared_norm_residuals(vectors, vectors, counts)
    constant = np.average(residuals, weights=weights)
    loss = np.sum(weights * (residuals - constant) ** 2) / 2 / np.count_nonzero(counts)
    (manifest_path,) = run.glob("stages/sgd-*/zarr.json")
    losses = json.loads(manifest_path.read_text())["attributes"]["losses"]
    assert blocks[-1][3].constant == pytest.approx(constant, abs=0.1)
    assert losses[-1] == pytest.approx(loss, rel=0.25)
    assert loss < losses[0] / 3


@pytest.mark.slow
def test_sgns_draws_windows_by_distance_and_negatives_by_eq_4(corpus, run, blocks):
    lexwalk.train(corpus, run, method="sgns", dim=4, epochs=1, subsample=0)
    stored_counts = lexwalk.load_counts(run)
    counts = stored_counts.to_scipy().toarray()
    pairs = sum_cells(blocks, counts.shape, lambda _: 1)
    assert not pairs[counts == 0].any()
    assert pairs.sum() == pytest.approx(counts.sum(), rel=0.01)
    assert stats.pearsonr(pairs.ravel(), counts.ravel()).statistic > 0.99
    shard_count = 1 + max(block.context_shard for *_, block in blocks)
    weights = sum_cells(blocks, counts.shape, lambda pairs: pairs["target"])[:50]
    noise_distribution = lexvec.compute_noise_distribution(
        counts, stored_counts.frequencies, positional=False
    )
    for shard in range(shard_count):
        expected = pairs[:50].sum(axis=1) * noise_distribution[shard::shard_count].sum()
        np.testing.assert_allclose(weights[:, shard::shard_count].sum(axis=1), expected, rtol=0.02)
    row_weights = sum_cells(blocks, counts.shape, lambda pairs: pairs["target"]).sum(axis=1)
    np.testing.assert_allclose(row_weights[-100:].sum(), pairs[-100:].sum(), rtol=0.05)


@pytest.mark.slow
def test_sgns_clips_weight_of_rare_pair(corpus, tmp_path, run, blocks):
    (tmp_path / "rare.txt").write_text("a b\n" * 20_000 + "a t1w1\na t2w2\na t3w3\na t4w4\n")
    corpus_paths = [corpus, tmp_path / "rare.txt"]
    vectors = lexwalk.train(corpus_paths, run, method="sgns", dim=8, epochs=1, subsample=0)
    assert max(block.pairs["target"].max(initial=0) for *_, block in blocks) == 4
    assert np.linalg.norm(vectors.array, axis=1).max() < 20


@pytest.mark.parametrize("method", ["glove", "sgns"])
def test_divergence_error_names_learning_rate(corpus, run, method):
    with pytest.raises(lexwalk.LexwalkError, match=r"diverged.*--learning-rate below 500"):
        lexwalk.train(corpus, run, method=method, dim=200, learning_rate=500, subsample=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["glove", "squared-norm", "sgns"])
@pytest.mark.parametrize("line", ["a b", "a a a a a a a a b", "the cat sat on the mat"])
def test_defaults_do_not_diverge_on_repetitive_text(tmp_path, run, method, line):
    (tmp_path / "text").write_text(f"{line}\n" * 20_000)
    vectors = lexwalk.train(tmp_path / "text", run, method=method, dim=2, subsample=0)
    assert np.linalg.norm(vectors.array, axis=1).max() < 20


@pytest.mark.slow
def test_mini_batches_recover_topics(corpus, run):
    vectors = lexwalk.train(corpus, run, method="lexvec", dim=10, subsample=0, mini_batch=True)
    assert (
        np.mean([vectors.similar(word, 1)[0].word[:2] == word[:2] for word in vectors.words[:200]])
        > 0.95
    )
