"""Repair invalidates a block only if the block can be rebuilt."""

import shutil
from contextlib import contextmanager

import pytest

import lexwalk
from tests.support import read_files

pytestmark = pytest.mark.slow

TOKEN_BLOCK_PATTERN = "stages/tokens-*/1/0/ids/c.0"
COUNT_BLOCK_PATTERN = "stages/counts-*/level-*/0/0/values/c.0"


def train_vector_bytes(corpus, run, method="lexvec-als", **settings):
    return lexwalk.train(corpus, run, method=method, dim=4, **settings).array.tobytes()


@contextmanager
def hide_files(run, *patterns):
    contents = {path: path.read_bytes() for pattern in patterns for path in run.glob(pattern)}
    assert len(contents) == len(patterns)
    for path in contents:
        path.unlink()
    yield
    for path, data in contents.items():
        path.write_bytes(data)


@pytest.fixture
def stored_files(corpus, run, tmp_path, small_blocks):
    """The stages of a trained run whose corpus is deleted."""
    corpus_copy = shutil.copy(corpus, tmp_path / "copy.txt")
    train_vector_bytes(corpus_copy, run)
    corpus_copy.unlink()
    return read_files(run / "stages")


def test_missing_token_block_leaves_the_tokens_intact(corpus, run, tmp_path, stored_files):
    with (
        hide_files(run, TOKEN_BLOCK_PATTERN),
        pytest.raises(lexwalk.LexwalkError, match="Name the corpus"),
    ):
        train_vector_bytes(None, run, "pmi-svd")
    assert stored_files.items() <= read_files(run / "stages").items()
    lexwalk.clean(run, unfinished=True)
    assert train_vector_bytes(None, run, "pmi-svd") == train_vector_bytes(
        corpus, tmp_path / "fresh", "pmi-svd"
    )


def test_counts_are_not_invalidated_while_their_tokens_are_damaged(run, stored_files):
    with (
        hide_files(run, TOKEN_BLOCK_PATTERN, COUNT_BLOCK_PATTERN),
        pytest.raises(lexwalk.LexwalkError, match="tokens-"),
    ):
        train_vector_bytes(None, run, name="other", ridge=1.0)
    assert stored_files.items() <= read_files(run / "stages").items()


def test_counts_are_not_invalidated_after_their_tokens_are_deleted(run, stored_files):
    lexwalk.clean(run, "tokens")
    expected = read_files(run / "stages")
    with (
        hide_files(run, COUNT_BLOCK_PATTERN),
        pytest.raises(lexwalk.LexwalkError, match="is missing"),
    ):
        train_vector_bytes(None, run, name="other", ridge=1.0)
    assert expected.items() <= read_files(run / "stages").items()


def test_vectors_are_not_invalidated_while_their_counts_are_damaged(run, stored_files):
    expected = lexwalk.load(run).array.tobytes()
    block_patterns = TOKEN_BLOCK_PATTERN, COUNT_BLOCK_PATTERN, "stages/vectors-*/vectors/c/0/0"
    with (
        hide_files(run, *block_patterns),
        pytest.raises(lexwalk.LexwalkError, match="Name the corpus"),
    ):
        train_vector_bytes(None, run)
    assert lexwalk.load(run).array.tobytes() == expected


def test_counts_are_rebuilt_from_stored_tokens(corpus, run, tmp_path, stored_files):
    next(run.glob(COUNT_BLOCK_PATTERN)).unlink()
    assert train_vector_bytes(None, run, name="other", ridge=1.0) == train_vector_bytes(
        corpus, tmp_path / "fresh", ridge=1.0
    )


def test_damaged_cached_part_does_not_invalidate_its_stage(corpus, run, tmp_path, small_blocks):
    lexwalk.count(corpus, run)
    (manifest_path,) = run.glob("stages/tokens-*/zarr.json")
    next(run.glob(TOKEN_BLOCK_PATTERN)).unlink()
    counts = lexwalk.count(corpus, run, skip_bad_records=True)
    assert manifest_path.exists()
    assert (counts.to_scipy() != lexwalk.count(corpus, tmp_path / "fresh").to_scipy()).nnz == 0
