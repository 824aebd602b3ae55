"""The LexVec paper's update and its file F, one pair at a time and in float64."""

from collections import Counter

import numpy as np


def run_sgd(words, contexts, pairs, learning_rate):
    """SGD on eq. 2 over (word, context, PPMI) in order. Returns the summed loss."""
    loss = 0.0
    for word, context, target in pairs:
        error = words[word] @ contexts[context] - target
        loss += error**2 / 2
        words[word], contexts[context] = (
            words[word] - learning_rate * error * contexts[context],
            contexts[context] - learning_rate * error * words[word],
        )
    return loss


def aggregate_pairs(window_pairs, negative_pairs):
    """§3.2: {(word, context): (occurred, tot, M)} from the pairs written to F."""
    counts, totals = Counter(window_pairs), Counter([*window_pairs, *negative_pairs])
    return {pair: (pair in counts, tot, counts[pair]) for pair, tot in totals.items()}


def compute_noise_distribution(counts, token_counts, positional):
    """Eq. 6 for positional contexts, and otherwise eq. 4."""
    weights = (counts.sum(axis=0) if positional else token_counts) ** 0.75
    return weights / weights.sum()


def list_pairs(matrix):
    """Each cell's (row, column), as many times as its value."""
    return [pair for pair in np.ndindex(matrix.shape) for _ in range(int(matrix[pair]))]
