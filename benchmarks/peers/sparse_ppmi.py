"""From text to vectors by PPMI and SVD, in memory and in float32, with SciPy and scikit-learn."""

import argparse
from array import array
from collections import defaultdict
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from benchmarks.peers.files import write_vectors

Ids = NDArray[np.int32]


def read_tokens(path: Path, min_count: int) -> tuple[list[str], Ids, Ids]:
    """The vocabulary, and the word and line of each token that is in it."""
    ids: dict[bytes, int] = defaultdict(count().__next__)
    token_ids, lengths = array("i"), []
    with path.open("rb") as stream:
        for fields in map(bytes.split, stream):
            token_ids.extend(map(ids.__getitem__, fields))
            lengths.append(len(fields))
    frequencies = np.bincount(token_ids)
    word_count = np.count_nonzero(frequencies >= min_count)
    word_ids = np.argsort(-frequencies, kind="stable")[:word_count]
    ranks = np.full(len(ids), -1, dtype=np.int32)
    ranks[word_ids] = np.arange(word_count)
    tokens = ranks[np.asarray(token_ids)]
    line_ids = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    strings = list(ids)
    return [strings[i].decode() for i in word_ids], tokens[tokens >= 0], line_ids[tokens >= 0]


def subsample_tokens(tokens: Ids, line_ids: Ids, threshold: float) -> tuple[Ids, Ids]:
    """Keep a word of relative frequency f with probability √(threshold / f)."""
    keep_probabilities = np.sqrt(threshold * len(tokens) / np.bincount(tokens))
    mask = np.random.default_rng(0).random(len(tokens), np.float32) < keep_probabilities[tokens]
    return tokens[mask], line_ids[mask]


def count_pairs(tokens: Ids, line_ids: Ids, word_count: int, window: int) -> sparse.csr_array:
    forward_counts = sparse.csr_array((word_count, word_count), dtype=np.float32)
    for distance in range(1, window + 1):
        is_same_line = line_ids[:-distance] == line_ids[distance:]
        pairs = tokens[:-distance][is_same_line], tokens[distance:][is_same_line]
        ones = np.ones(len(pairs[0]), dtype=np.float32)
        forward_counts += sparse.csr_array((ones, pairs), shape=(word_count, word_count))
    return forward_counts + forward_counts.T


def compute_ppmi_in_place(matrix: sparse.csr_array, smoothing: float) -> sparse.csr_array:
    row_sums = matrix.sum(axis=1)
    context_probabilities = row_sums**smoothing  # The counts are symmetric.
    context_probabilities /= context_probabilities.sum()
    matrix.data /= (
        np.repeat(row_sums, np.diff(matrix.indptr)) * context_probabilities[matrix.indices]
    )
    matrix.data = np.maximum(np.log(matrix.data), 0)
    matrix.eliminate_zeros()
    return matrix


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--min-count", type=int, default=10)
    parser.add_argument("--window", type=int, default=5)
    parser.add_argument("--subsample", type=float, default=1e-4)
    parser.add_argument("--smoothing", type=float, default=0.75)
    parser.add_argument("--eigen-weight", type=float, default=0.5)
    parser.add_argument("--dim", type=int, default=300)
    parser.add_argument(
        "--n-iter", default="auto", type=lambda text: text if text == "auto" else int(text)
    )
    options = parser.parse_args()

    words, tokens, line_ids = read_tokens(options.corpus, options.min_count)
    tokens, line_ids = subsample_tokens(tokens, line_ids, options.subsample)
    ppmi = compute_ppmi_in_place(
        count_pairs(tokens, line_ids, len(words), options.window), options.smoothing
    )
    left_vectors, singular_values, _ = randomized_svd(
        ppmi, options.dim, n_iter=options.n_iter, random_state=0
    )
    write_vectors(options.output, words, left_vectors * singular_values**options.eigen_weight)


if __name__ == "__main__":
    main()
