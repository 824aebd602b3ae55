import numpy as np
import pytest

import lexwalk
from lexwalk.execution.context import Context
from lexwalk.execution.layout import Layout
from lexwalk.methods.sgd.shuffle import ShufflePlan
from tests.support import override_layout

# Eight shards, several buckets per shard, and enough cells for several readers per bucket.
LAYOUT_SIZES = {"block_pairs": 300, "shard_words": 64, "band_cells": 30_000}


@pytest.mark.parametrize("producer_count", [1, 300, 10_000, 1_000_000])
@pytest.mark.parametrize("shard_count", [32, 512])
def test_task_size_is_bounded_and_file_count_is_linear(producer_count, shard_count):
    total_bytes = min(16e6 * producer_count, 16e6 * shard_count**2)
    plan = ShufflePlan.create(producer_count, total_bytes, shard_count, shard_count, Layout())
    assert plan.levels[-1].bucket_count >= shard_count
    for depth, level in enumerate(plan.levels):
        assert level.fan_out <= 64
        assert total_bytes / level.bucket_count / plan.get_reader_count(depth) <= 192e6
        assert level.part_count * level.fan_out <= 64 * max(producer_count, shard_count)


@pytest.mark.slow
def test_multilevel_shuffle_resumes_and_equals_single_level(corpus, tmp_path, monkeypatch):
    settings = {"method": "glove", "dim": 4, "epochs": 1, "progress": False}
    run_job, levels = Context.run_job, []

    def interrupt_once_per_level(context, directory, job, **options):
        if directory and directory.path.name.startswith("pieces-"):
            levels.append((job.name, directory.path.name))
            if levels.count(levels[-1]) == 1:
                raise InterruptedError
        return run_job(context, directory, job, **options)

    with override_layout(**LAYOUT_SIZES):
        expected = lexwalk.train(corpus, tmp_path / "expected", **settings).array
    monkeypatch.setattr(Context, "run_job", interrupt_once_per_level)
    with override_layout(**LAYOUT_SIZES, merge_fan_in=2):
        while True:
            try:
                actual = lexwalk.train(corpus, tmp_path / "multilevel", **settings).array
                break
            except InterruptedError:
                pass
    assert ("blocks", "pieces-2") in levels
    assert len(levels) == 2 * len(set(levels))
    assert actual.tobytes() == expected.tobytes()
    assert not list(tmp_path.glob("multilevel/**/pieces-*"))


@pytest.mark.slow
def test_readout_orders_vectors_across_chunks(tmp_path, run):
    """Every word has one context, except for `isolated`, which has none."""
    pair_count = 4500
    lines = [f"a{index} b{index}\n" * (2 + index % 3) for index in range(pair_count)]
    (tmp_path / "text").write_text("".join(lines) + "isolated\n")
    with override_layout(block_pairs=500, merge_fan_in=2):
        settings = {"dim": 32, "epochs": 6, "min_count": 1, "x_max": 1, "learning_rate": 0.3}
        vectors = lexwalk.train(tmp_path / "text", run, method="glove", **settings)
    word_ranks = {word: index for index, word in enumerate(vectors.words)}
    assert np.flatnonzero(~vectors.array.any(axis=1)).tolist() == [word_ranks["isolated"]]
    a_vectors, b_vectors = (
        vectors.array[[word_ranks[f"{side}{index}"] for index in range(2, pair_count, 3)]]
        for side in "ab"
    )
    assert np.mean(np.sum(a_vectors * b_vectors, axis=1) > 0) > 0.95
