import lzma
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lexwalk
from tests.oracles import counting
from tests.support import SHARED_DATA, SMALL_BLOCKS, needs_shared_data, override_layout

TOKENS = st.sampled_from([*"aaabbcdefghé", "longer_word", "\n", "\n\n"])
LAYOUTS = st.fixed_dictionaries(
    {
        "chunk_bytes": st.integers(3, 200),
        "partition_bytes": st.integers(40, 500),
        "segment_tokens": st.integers(8, 300),
        "merge_fan_in": st.integers(2, 4),
        "band_cells": st.integers(1, 80),
        "band_rows": st.integers(1, 12),
    }
)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    tokens=st.lists(TOKENS, min_size=20, max_size=90),
    layout=LAYOUTS,
    workers=st.integers(1, 3),
    window=st.integers(1, 6),
    weighting=st.sampled_from(["flat", "harmonic", "linear"]),
    positional=st.booleans(),
    min_count=st.integers(1, 4),
    max_vocab=st.sampled_from([None, 2, 5]),
)
def test_counts_equal_brute_force(tokens, layout, workers, min_count, max_vocab, **options):
    text = " ".join([*tokens, *"aaaa"])
    with tempfile.TemporaryDirectory() as directory, override_layout(**layout):
        corpus, run = Path(directory, "text"), Path(directory, "run")
        corpus.write_bytes(text.encode())
        limits = {"min_count": min_count, "max_vocab": max_vocab}
        arguments = {"tokenizer": "whitespace", "workers": workers, **limits, **options}
        counts = lexwalk.count(corpus, run, **arguments)
        sequences = counting.split_sequences(text)
        assert counts.words == counting.build_vocabulary(sequences, **limits)
        expected = counting.count_cooccurrences(sequences, counts.words, **options)
        np.testing.assert_allclose(counts.to_scipy().toarray(), expected, rtol=1e-12)


@pytest.mark.slow
def test_wide_positional_counts_match_in_scipy_and_dask(corpus, run, small_blocks):
    counts = lexwalk.count(corpus, run, window=6, positional=True)
    expected = counting.count_cooccurrences(
        counting.split_sequences(corpus.read_text()), counts.words, 6, positional=True
    )
    matrix = counts.to_scipy()
    assert matrix.has_canonical_format
    assert matrix.nnz == np.count_nonzero(expected)
    np.testing.assert_array_equal(matrix.toarray(), expected)
    np.testing.assert_array_equal(counts.to_dask().compute(), expected)


@pytest.mark.slow
def test_subsampling_depends_on_seed_but_not_on_layout(corpus, run):
    def count_corpus(**settings):
        return lexwalk.count(corpus, run, subsample=1e-3, **settings).to_scipy()

    expected = count_corpus()
    with override_layout(**SMALL_BLOCKS):
        assert (count_corpus(workers=1) != expected).nnz == 0
    assert (count_corpus(seed=1) != expected).nnz > 0
    assert (expected != expected.T).nnz == 0


def test_subsampling_precedes_windowing_and_retains_expected_fraction(corpus, tmp_path, run):
    (tmp_path / "line").write_text(corpus.read_text().replace("\n", " "))
    counts = lexwalk.count(tmp_path / "line", run, subsample=1e-3, window=1)
    # On one line, every retained token has two neighbours only if subsampling runs first.
    retained_counts = np.asarray(counts.to_scipy().sum(axis=1)).ravel() / 2
    frequencies = counts.frequencies
    keep_probabilities = np.minimum(1, np.sqrt(1e-3 * frequencies.sum() / frequencies))
    deviations = np.sqrt(frequencies * keep_probabilities * (1 - keep_probabilities))
    assert (abs(retained_counts - frequencies * keep_probabilities) <= 4.5 * deviations + 1).all()
    assert keep_probabilities.min() < 0.3


@pytest.mark.slow
@needs_shared_data
def test_wikipedia_counts_match_glove(tmp_path, run):
    with lzma.open(SHARED_DATA / "corpus" / "wiki-00.txt.xz", "rt", encoding="utf-8") as lines:
        text = "\n".join(" ".join(re.findall(r"[^\W_]+", line.lower())) for line in lines)
    (tmp_path / "wiki").write_text(text, "utf-8")
    matrix = lexwalk.count(tmp_path / "wiki", run, tokenizer="whitespace", min_count=10).to_scipy()
    assert (matrix.shape[0], matrix.nnz, matrix.sum()) == (49_140, 46_089_656, 306_931_852)


def test_min_count_above_every_frequency_is_rejected(corpus, run):
    with pytest.raises(lexwalk.InputError, match="No word occurs --min-count 99999 times"):
        lexwalk.count(corpus, run, min_count=99_999)
