"""Corpora and block sizes for the tests."""

import os
from pathlib import Path

import dask.config
import numpy as np
import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(
    not SHARED_DATA.is_dir(), reason="the Wikipedia shards are not in ../shared/data"
)

# Small enough that every stage of a small corpus has many blocks, and counts merge twice.
SMALL_BLOCKS = {
    "chunk_bytes": 20_000,
    "partition_bytes": 8_000,
    "segment_tokens": 15_000,
    "merge_fan_in": 3,
    "band_cells": 20_000,
    "band_rows": 200,
    "tile": 150,
    "block_pairs": 5_000,
    "shard_words": 64,
}
TOPIC_COUNT = 8
FUZZ_SCALE = int(os.environ.get("LEXWALK_FUZZ_SCALE", "1"))  # Multiplies the fuzzers' examples.


def override_layout(**sizes):
    return dask.config.set({"lexwalk.layout": sizes})


def generate_topical_text(words=560, lines=4000, seed=0):
    """Zipfian words named t<topic>w<rank>. Most of a line's words come from one topic."""
    rng = np.random.default_rng(seed)
    weights = 1 / np.arange(2, words // TOPIC_COUNT + 2)
    text = []
    for _ in range(lines):
        length = rng.integers(1, 30)
        is_on_topic = rng.random(length) < 0.8
        topics = np.where(
            is_on_topic, rng.integers(TOPIC_COUNT), rng.integers(TOPIC_COUNT, size=length)
        )
        ranks = rng.choice(len(weights), length, p=weights / weights.sum())
        text.append(" ".join(f"t{topic}w{rank}" for topic, rank in zip(topics, ranks, strict=True)))
    return "\n".join(text) + "\n"


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}
