import json
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats

import lexwalk
from lexwalk.methods.lexvec import read_f_block
from lexwalk.methods.sgd.engine import Superstep, Trainer
from lexwalk.store.directory import Directory
from tests.oracles import counting, lexvec, spectral
from tests.support import SMALL_BLOCKS, generate_topical_text, override_layout

VARIANTS = ["lexvec", "lexvec-si", "lexvec-mi"]
SHARD_COUNT = 4
SETTINGS = {"dim": 4, "epochs": 2, "subsample": 0, "min_count": 1}


@pytest.fixture
def corpus_path(tmp_path):
    """A corpus small enough for pair-by-pair oracles, on a grid of 4 by 4 blocks."""
    (tmp_path / "text").write_text(generate_topical_text(words=48, lines=500))
    sizes = {"chunk_bytes": 5000, "block_pairs": 1000, "shard_words": 12}
    with override_layout(**SMALL_BLOCKS | sizes):
        yield tmp_path / "text"


def compute_exact_counts(corpus_path, positional):
    sequences = counting.split_sequences(corpus_path.read_text())
    words = counting.build_vocabulary(sequences)
    frequencies = Counter(word for sequence in sequences for word in sequence)
    matrix = counting.count_cooccurrences(sequences, words, 2, positional=positional)
    return matrix, np.array([frequencies[word] for word in words])


def get_global_indices(records, word_shard, context_shard, position_count):
    word, position = np.divmod(records["column"].astype(int), position_count)
    rows = records["row"].astype(int) * SHARD_COUNT + word_shard
    return rows, (word * SHARD_COUNT + context_shard) * position_count + position


def read_pair_file(run, position_count):
    (directory,) = run.glob("stages/pairs-*/f")
    lines = {}
    for word_shard, context_shard in product(range(SHARD_COUNT), repeat=2):
        indptr, block = read_f_block(Directory(directory), word_shard, context_shard)
        cells = {"row": np.repeat(range(len(indptr) - 1), np.diff(indptr)), "column": block[:, 0]}
        for *pair, (_, tot, window_count) in zip(
            *get_global_indices(cells, word_shard, context_shard, position_count),
            block,
            strict=True,
        ):
            assert tuple(pair) not in lines
            lines[tuple(pair)] = (window_count > 0, tot, window_count)
    return lines


@pytest.fixture
def visits(monkeypatch):
    """Every block that the engine trains on, as (epoch, word shard, context shard, pairs)."""
    records, run_block = [], Superstep.run_block

    def record_block(superstep, words, contexts, word_shard, context_shard, step):
        grid = superstep.factors.grid
        assert grid.shard_count == SHARD_COUNT
        records.append(
            (
                step // grid.steps_per_epoch,
                word_shard,
                context_shard,
                superstep.round.read_pairs(word_shard, context_shard),
            )
        )
        return run_block(superstep, words, contexts, word_shard, context_shard, step)

    monkeypatch.setattr(Superstep, "run_block", record_block)
    return records


def count_updates(visits, epoch, targets):
    """The number of updates of each cell. Asserts that every update's target is the PPMI."""
    update_counts = np.zeros(targets.shape)
    for _, word_shard, context_shard, pairs in (visit for visit in visits if visit[0] == epoch):
        cells = get_global_indices(
            pairs, word_shard, context_shard, targets.shape[1] // len(targets)
        )
        np.add.at(update_counts, cells, pairs["tot"] if "tot" in pairs.dtype.names else 1)
        np.testing.assert_allclose(pairs["target"], targets[cells], atol=1e-5)
    return update_counts


def assert_valid_negatives(negative_counts, counts, token_counts, positional):
    """Five per token, drawn from the noise distribution independently of the word."""
    assert negative_counts.min() >= 0
    assert negative_counts.sum(axis=1).tolist() == (5 * token_counts).tolist()
    expected = np.outer(
        5 * token_counts, lexvec.compute_noise_distribution(counts, token_counts, positional)
    )
    assert stats.chisquare(negative_counts.sum(axis=0), expected.sum(axis=0)).pvalue > 1e-3
    assert stats.chisquare(negative_counts[:16].ravel(), expected[:16].ravel()).pvalue > 1e-3
    frequencies = counts.sum(axis=0) if positional else token_counts
    unsmoothed_counts = frequencies / frequencies.sum() * negative_counts.sum()
    assert stats.chisquare(negative_counts.sum(axis=0), unsmoothed_counts).pvalue < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("positional", [True, False])
@pytest.mark.parametrize("method", ["lexvec-si", "lexvec-mi"])
def test_pair_file_matches_the_paper_and_pairs_are_visited_tot_times(
    corpus_path, run, visits, method, positional
):
    lexwalk.train(corpus_path, run, method=method, positional=positional, **SETTINGS)
    counts, token_counts = compute_exact_counts(corpus_path, positional)
    lines = read_pair_file(run, 4 if positional else 1)
    totals = np.zeros(counts.shape)
    totals[tuple(np.array(list(lines)).T)] = [tot for _, tot, _ in lines.values()]
    assert_valid_negatives(totals - counts, counts, token_counts, positional)
    assert lines == lexvec.aggregate_pairs(
        lexvec.list_pairs(counts), lexvec.list_pairs(totals - counts)
    )
    for epoch in range(2):
        update_counts = count_updates(visits, epoch, spectral.compute_ppmi(counts, 0.75))
        np.testing.assert_array_equal(update_counts, totals)


@pytest.mark.slow
def test_pair_file_stores_counts_beyond_16_bits(tmp_path, run):
    (tmp_path / "text").write_text("a b\n" * 70_000)
    lexwalk.train(tmp_path / "text", run, method="lexvec-si", **SETTINGS | {"dim": 2, "epochs": 1})
    (directory,) = run.glob("stages/pairs-*/f")
    _, lines = read_f_block(Directory(directory), 0, 0)
    assert lines[:, 1:].sum(axis=0).tolist() == [6 * 140_000, 140_000]


@pytest.mark.slow
@pytest.mark.parametrize("positional", [True, False])
def test_standard_visits_every_window_and_redraws_negatives(corpus_path, run, visits, positional):
    lexwalk.train(corpus_path, run, method="lexvec", positional=positional, **SETTINGS)
    counts, token_counts = compute_exact_counts(corpus_path, positional)
    epoch_0_updates, epoch_1_updates = (
        count_updates(visits, epoch, spectral.compute_ppmi(counts, 0.75)) for epoch in range(2)
    )
    assert_valid_negatives(epoch_0_updates - counts, counts, token_counts, positional)
    assert_valid_negatives(epoch_1_updates - counts, counts, token_counts, positional)
    assert (epoch_0_updates != epoch_1_updates).mean() > 0.5


@pytest.mark.slow
def test_standard_resamples_tokens_per_epoch(corpus_path, run, visits):
    lexwalk.train(
        corpus_path, run, method="lexvec", **SETTINGS | {"subsample": 0.01, "negatives": 1}
    )
    totals = [
        sum(len(pairs) for visit_epoch, _, _, pairs in visits if visit_epoch == epoch)
        for epoch in range(2)
    ]
    assert totals[0] != totals[1]
    assert totals[0] == pytest.approx(totals[1], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("positional", [True, False])
def test_training_equals_sequential_sgd_in_the_same_order(
    corpus_path, run, monkeypatch, positional
):
    """Replays all blocks on unsharded matrices, and compares W and W+C."""
    position_count, blocks, run_block = 4 if positional else 1, [], Superstep.run_block

    def record_block(superstep, words, contexts, word_shard, context_shard, step):
        def record_loss(block):
            initial_factors = words[:, :4].copy(), contexts[:, :4].copy()
            blocks.append(
                (
                    step,
                    word_shard,
                    context_shard,
                    block.pairs,
                    block.learning_rate,
                    *initial_factors,
                )
            )
            return superstep.loss(block)

        return run_block(
            replace(superstep, loss=record_loss), words, contexts, word_shard, context_shard, step
        )

    monkeypatch.setattr(Superstep, "run_block", record_block)
    settings = {"method": "lexvec-si", "positional": positional, "weight_decay": 0, **SETTINGS}
    actual = lexwalk.train(corpus_path, run, **settings, learning_rate=0.02).array
    summed_vectors = lexwalk.train(
        corpus_path, run, **settings, learning_rate=0.02, vectors="w+c", name="b"
    ).array

    words, contexts = np.zeros((48, 4)), np.zeros((48, position_count, 4))
    blocks.sort(key=lambda block: block[:2])
    for _, word_shard, context_shard, _, _, initial_words, initial_contexts in blocks[:SHARD_COUNT]:
        words[word_shard::SHARD_COUNT], contexts[context_shard::SHARD_COUNT] = (
            initial_words,
            initial_contexts.reshape(-1, position_count, 4),
        )
    block_losses = []
    for _, word_shard, context_shard, pairs, learning_rate, _, _ in blocks:
        ordered_pairs = zip(
            *get_global_indices(pairs, word_shard, context_shard, position_count),
            pairs["target"],
            strict=True,
        )
        block_losses.append(
            (
                lexvec.run_sgd(words, contexts.reshape(-1, 4), ordered_pairs, learning_rate),
                len(pairs),
            )
        )
    np.testing.assert_allclose(actual, words, atol=2e-4)
    np.testing.assert_allclose(summed_vectors, words + contexts.sum(axis=1), atol=2e-4)
    learning_rates = [block[4] for block in blocks[::SHARD_COUNT]]
    np.testing.assert_allclose(
        learning_rates, 0.02 * (1 - (np.arange(len(learning_rates)) + 0.5) / len(learning_rates))
    )
    (manifest_path,) = run.glob("stages/sgd-*/zarr.json")
    epoch_sums = np.reshape(block_losses, (2, -1, 2)).sum(axis=1)
    stored_losses = json.loads(manifest_path.read_text())["attributes"]["losses"]
    np.testing.assert_allclose(stored_losses, epoch_sums[:, 0] / epoch_sums[:, 1], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", VARIANTS)
def test_disk_usage_does_not_grow_with_epochs(
    corpus_path, run, monkeypatch, checkpoint_every_superstep, method
):
    file_counts, run_superstep = [], Trainer._run_superstep

    def count_files(trainer, *arguments):
        run_superstep(trainer, *arguments)
        file_counts.append(sum(path.is_file() for path in run.glob("stages/sgd-*/work/**/*")))

    monkeypatch.setattr(Trainer, "_run_superstep", count_files)
    lexwalk.train(corpus_path, run, method=method, **SETTINGS | {"epochs": 3})
    assert max(file_counts) == max(file_counts[: len(file_counts) // 3])
    assert not list(run.glob("stages/sgd-*/work"))


def test_losses_and_sized_defaults_are_logged_and_stored(corpus, run, capsys):
    lexwalk.train(corpus, run, method="lexvec-si", dim=8, learning_rate=0.04)
    lines = capsys.readouterr().err.splitlines()
    assert "Chosen for this corpus's size: --subsample 0.001 --weight-decay 0.1" in lines
    losses = [float(line.split()[-1]) for line in lines if line.startswith("epoch")]
    assert len(losses) == 5
    assert losses == sorted(losses, reverse=True)
    manifest = (Directory(run) / "models" / "lexvec-si").read_manifest()
    assert manifest["settings"]["subsample"] == 0.001


@pytest.mark.slow
@pytest.mark.parametrize("method", VARIANTS)
@pytest.mark.parametrize("subsample", [None, 0])
@pytest.mark.parametrize("line", ["a b", "a a a a a a a a b", "the cat sat on the mat"])
def test_defaults_do_not_diverge_on_repetitive_text(tmp_path, run, method, subsample, line):
    (tmp_path / "text").write_text(f"{line}\n" * 20_000)
    vectors = lexwalk.train(tmp_path / "text", run, method=method, dim=2, subsample=subsample)
    assert np.linalg.norm(vectors.array, axis=1).max() < 10


def test_divergence_error_names_learning_rate(corpus, run):
    with pytest.raises(
        lexwalk.LexwalkError, match=r"diverged in epoch 1.*--learning-rate below 50"
    ):
        lexwalk.train(corpus, run, method="lexvec", dim=20, learning_rate=50, weight_decay=0)
    assert not list(run.glob("models/*/"))


@pytest.mark.slow
def test_nan_raises_and_training_resumes_from_last_checkpoint(
    corpus_path, tmp_path, run, monkeypatch, checkpoint_every_superstep
):
    run_block = Superstep.run_block

    def inject_nan(superstep, words, contexts, word_shard, context_shard, step):
        if step == 6:
            words[0] = np.nan
        return run_block(superstep, words, contexts, word_shard, context_shard, step)

    with monkeypatch.context() as patch, pytest.raises(lexwalk.LexwalkError, match="not finite"):
        patch.setattr(Superstep, "run_block", inject_nan)
        lexwalk.train(corpus_path, run, method="lexvec", workers=1, **SETTINGS)
    (checkpoints_directory,) = run.glob("stages/sgd-*/work/checkpoints")
    manifests = Directory(checkpoints_directory).read_child_manifests().values()
    assert [manifest["step"] for manifest in manifests] == [6]
    resumed_vectors, expected = (
        lexwalk.train(corpus_path, path, method="lexvec", **SETTINGS)
        for path in (run, tmp_path / "b")
    )
    assert resumed_vectors.array.tobytes() == expected.array.tobytes()


def test_excessive_weight_decay_is_rejected(corpus, run):
    with pytest.raises(lexwalk.InputError, match="product must be below 1"):
        lexwalk.train(corpus, run, method="lexvec", learning_rate=2, weight_decay=0.5)
