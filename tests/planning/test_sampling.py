"""Extrapolation from a small part of a corpus."""

import bz2
import gzip
import lzma

import numpy as np
import pytest

import lexwalk
from lexwalk.api.planning import plan
from lexwalk.methods.registry import METHODS
from lexwalk.planning import sample
from tests.support import SHARED_DATA, needs_shared_data

TOKEN_COUNT = 1_200_000


def generate_zipfian_text(token_count, seed=0):
    """The vocabulary is unbounded, so it grows with `token_count`."""
    ranks = np.random.default_rng(seed).zipf(1.35, token_count).reshape(-1, 20)
    return "".join(" ".join(f"w{rank}" for rank in line) + "\n" for line in ranks.tolist()).encode()


@pytest.fixture(scope="module")
def text():
    return generate_zipfian_text(TOKEN_COUNT)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(sample, "RANGE_COUNT", 8)
    monkeypatch.setattr(sample, "RANGE_BYTES", 2**16)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"min_count": 1},
        {"min_count": 200, "window": 2, "positional": True},
        {"max_vocab": 500, "subsample": 1e-3},
    ],
)
def test_vocabulary_and_cells_are_extrapolated(text, tmp_path, run, small_sample, settings):
    (corpus := tmp_path / "text.txt").write_bytes(text)
    forecast = plan(corpus, method="pmi-svd", dim=12, **settings)
    counts = lexwalk.count(corpus, run, **settings)
    assert forecast.exact == []
    assert forecast.tokens == pytest.approx(TOKEN_COUNT, rel=0.08)
    assert forecast.vocabulary == pytest.approx(len(counts.words), rel=0.2)
    assert forecast.cells == pytest.approx(counts.cells, rel=0.25)
    final_plan = plan(corpus, run, method="pmi-svd", dim=12, **settings)
    assert (final_plan.tokens, final_plan.vocabulary) == (TOKEN_COUNT, len(counts.words))
    assert (final_plan.cells, final_plan.exact) == (
        counts.cells,
        ["cells", "tokens", "vocabulary"],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", lambda data: gzip.compress(data, 1)), ("bz2", bz2.compress), ("xz", lzma.compress)],
)
def test_compression_ratio_is_estimated(text, tmp_path, monkeypatch, suffix, compress):
    monkeypatch.setattr(sample, "RANGE_COUNT", 2)
    (corpus := tmp_path / f"text.{suffix}").write_bytes(compress(text))
    forecast = plan(corpus)
    assert "tokens" not in forecast.exact
    assert forecast.tokens == pytest.approx(TOKEN_COUNT, rel=0.2)


@pytest.mark.parametrize("file_count", [1, 200])
def test_sample_covers_the_end_of_the_corpus(tmp_path, small_sample, file_count):
    lines = ["a b c d e f g h i j\n"] * 100_000 + ["nineteenlettersword\n"] * 100_000
    for index, group in enumerate(np.array_split(lines, file_count)):
        (tmp_path / f"{index:03}.txt").write_text("".join(group))
    forecast = plan(tmp_path, dim=2)
    assert forecast.tokens == pytest.approx(1_100_000, rel=0.1)
    assert forecast.vocabulary == 11


def test_defaults_depend_on_estimated_token_count(text, tmp_path, small_sample):
    (corpus := tmp_path / "text.txt").write_bytes(text * 4)
    expected_subsample = METHODS["lexvec"].get_size_dependent_defaults(4 * TOKEN_COUNT)["subsample"]
    assert plan(corpus, method="lexvec").settings["subsample"] == pytest.approx(
        expected_subsample, rel=0.1
    )
    assert expected_subsample < METHODS["lexvec"].get_size_dependent_defaults(0)["subsample"] / 2


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("lines", ["one\ntwo\n" * 9, "same " * 9, "a b\n" * 9])
def test_degenerate_corpora_have_a_plan(tmp_path, method, lines, recwarn):
    (corpus := tmp_path / "text.txt").write_text(lines)
    forecast = plan(corpus, method=method, dim=1, subsample=0, window=1)
    assert (forecast.cells == 0) == lines.startswith("one")
    assert 0 < forecast.peak_disk_bytes < 10**6
    assert not [warning for warning in recwarn if warning.category is RuntimeWarning]


@pytest.mark.slow
@needs_shared_data
def test_wikipedia_shard_is_estimated_accurately():
    shard_path = SHARED_DATA / "corpus" / "wiki-00.txt.xz"
    forecast = plan(shard_path, method="pmi-svd", min_count=10)
    assert forecast.tokens == pytest.approx(17.0e6, rel=0.1)
    assert forecast.vocabulary == pytest.approx(49_140, rel=0.15)
    assert forecast.cells == pytest.approx(46.1e6, rel=0.15)
