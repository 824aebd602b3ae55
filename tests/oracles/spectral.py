"""The papers' matrices, dense and in float64."""

import numpy as np


def compute_walk(counts, alpha):
    """Algorithm 1 of the walk paper: X = DR, and X′ = αDR + (1−α)DR²."""
    degrees = counts.sum(axis=1)
    transitions = counts / np.where(degrees > 0, degrees, 1)[:, None]
    mixture = alpha * transitions + (1 - alpha) * transitions @ transitions
    return np.diag(degrees) @ mixture


def compute_pmi(counts, smoothing=1.0):
    """Eq. 2 of the walk paper, with zero cells mapped to 0."""
    joint = counts / counts.sum()
    context_weights = counts.sum(axis=0) ** smoothing
    marginal_product = np.outer(joint.sum(axis=1), context_weights / context_weights.sum())
    is_nonzero = counts > 0
    pmi = np.zeros(counts.shape)
    pmi[is_nonzero] = np.log(joint[is_nonzero] / marginal_product[is_nonzero])
    return pmi


def compute_ppmi(counts, smoothing, shift=1.0):
    """Eq. 4 of the walk paper."""
    return np.maximum(compute_pmi(counts, smoothing) - np.log(shift), 0)


def compute_svd(matrix, dim):
    left_vectors, singular_values, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    return left_vectors[:, :dim], singular_values[:dim], right_vectors[:dim].T


def compute_gram_error(actual, expected):
    expected_gram = expected @ expected.T
    return np.linalg.norm(actual @ actual.T - expected_gram) / np.linalg.norm(expected_gram)


def compute_general_walk(counts, weights):
    """Eq. 10: X′ = D·Σ α_k·R^k."""
    degrees = counts.sum(axis=1)
    transitions = counts / np.where(degrees > 0, degrees, 1)[:, None]
    powers = [np.linalg.matrix_power(transitions, k + 1) for k in range(len(weights))]
    return np.diag(degrees) @ np.tensordot(weights, powers, 1)


def compute_submatrix_walk(counts, word_ids, alpha):
    """§3.3: the operator applied to a submatrix, with the other cells unchanged."""
    matrix = counts.copy()
    matrix[np.ix_(word_ids, word_ids)] = compute_walk(counts[np.ix_(word_ids, word_ids)], alpha)
    return matrix


def compute_sif(counts, weight):
    """Eq. 17."""
    marginals = counts.sum(axis=1) / counts.sum()
    return weight * np.outer(marginals, marginals) + (1 - weight) * counts / counts.sum()
