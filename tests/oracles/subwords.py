"""The subword model of docs/methods.md, with strings, dense float64 matrices and exact solves."""

from collections import Counter

import numpy as np


def list_ngrams(word):
    text = f"<{word}>"
    return [text[i : i + n] for n in range(3, 7) for i in range(len(text) - n + 1)]


def normalise(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def create_matrix(words, ngrams):
    counters = [Counter(list_ngrams(word)) for word in words]
    return np.array([[c[ngram] / np.sqrt(c.total()) for ngram in ngrams] for c in counters])


def fit_subwords(words, counts, vectors, unknown_words, fitted_count):
    """The published vectors of `words`, and the vectors of `unknown_words`."""
    occurrences = Counter(ngram for word in words[:fitted_count] for ngram in list_ngrams(word))
    ngrams = [ngram for ngram, count in occurrences.items() if count > 1]
    penalty_by_length = {3: 12, 4: 4.5, 5: 3, 6: 3}
    penalties = [penalty_by_length[len(g)] / (4 if g[0] == "<" else 1) for g in ngrams]
    weights = np.minimum(counts / counts[fitted_count - 1], 30) ** 0.4
    weights[fitted_count:] = 0
    weights *= fitted_count / weights.sum()

    lengths, matrix = np.linalg.norm(vectors, axis=1), create_matrix(words, ngrams)
    targets = normalise(vectors) - np.average(normalise(vectors), axis=0, weights=weights)
    normal_matrix = (matrix.T * weights) @ matrix + np.diag(penalties)
    solution = np.linalg.solve(normal_matrix, (matrix.T * weights) @ targets)

    influences = (matrix / normal_matrix.diagonal()) @ (matrix.T * weights)
    np.fill_diagonal(influences, 0)
    agreements = np.vecdot(normalise(influences @ targets), normalise(targets))
    strengths = np.clip(agreements / 0.12, 0, 1)
    strengths[[any(map(str.isdigit, word)) for word in words]] = 0
    blends = normalise(targets + 1.4 * strengths[:, None] * (matrix @ solution))

    eigenvalues, basis = np.linalg.eigh((blends.T * counts**0.75) @ blends)
    scales = (eigenvalues / eigenvalues.mean()).clip(0.01) ** (-0.18 * strengths.mean())
    whitening = basis @ np.diag(scales) @ basis.T
    lengths *= np.minimum(1, 3e-4 * counts.sum() / counts) ** (1 / 3)
    predictions = create_matrix(unknown_words, ngrams) @ solution @ whitening
    return normalise(blends @ whitening) * lengths[:, None], 4 * lengths.mean() * predictions
