"""Algorithm 1 of the lazy random walk paper, dense and in float64, from GloVe's counts."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from benchmarks.peers.files import GLOVE_CELL, read_glove_words, write_vectors

Matrix = NDArray[np.float64]


def read_counts(path: Path, word_count: int) -> Matrix:
    cells = np.fromfile(path, dtype=GLOVE_CELL)
    counts = np.zeros((word_count, word_count))
    counts[cells["row"] - 1, cells["column"] - 1] = cells["count"]
    return counts


def compute_lazy_walk(counts: Matrix, alpha: float) -> Matrix:
    """X′ = αDR + (1 − α)DR², where X = DR."""
    transitions = counts / _replace_zeros(counts.sum(axis=1))[:, None]
    walk_matrix = counts @ transitions
    del transitions
    walk_matrix *= 1 - alpha
    walk_matrix += alpha * counts
    return walk_matrix


def compute_pmi_in_place(matrix: Matrix) -> Matrix:
    """Equation 2, except that zero cells remain 0."""
    row_sums, column_sums = matrix.sum(axis=1), matrix.sum(axis=0)
    matrix *= (row_sums.sum() / _replace_zeros(row_sums))[:, None]
    matrix /= _replace_zeros(column_sums)
    return np.log(matrix, out=matrix, where=matrix > 0)


def _replace_zeros(sums: Matrix) -> Matrix:
    return np.where(sums > 0, sums, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("vocabulary", "counts", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--alpha", type=float, default=0.8)
    parser.add_argument("--dim", type=int, default=300)
    options = parser.parse_args()

    words = read_glove_words(options.vocabulary)
    pmi = compute_pmi_in_place(
        compute_lazy_walk(read_counts(options.counts, len(words)), options.alpha)
    )
    vectors, _, _ = randomized_svd(pmi, options.dim, random_state=0)
    write_vectors(options.output, words, vectors)


if __name__ == "__main__":
    main()
