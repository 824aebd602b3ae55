"""Reference SGD updates, one pair at a time in float64. Each returns its summed loss."""

import numpy as np
from scipy.special import expit


def apply_adagrad(values, sums, index, gradient, learning_rate):
    sums[index] += (learning_rate * gradient) ** 2
    values[index] -= learning_rate * gradient / np.sqrt(sums[index])


def update_glove(words, contexts, cells, learning_rate, x_max):
    """Eq. 3 of the walk paper, halved. The last column of each matrix is the bias."""
    word_sums, context_sums, loss = np.ones_like(words), np.ones_like(contexts), 0.0
    for word, context, count in cells:
        weight = min(1, (count / x_max) ** 0.75)
        error = (
            words[word, :-1] @ contexts[context, :-1]
            + words[word, -1]
            + contexts[context, -1]
            - np.log(count)
        )
        loss += weight * error**2 / 2
        word_gradient = np.append(contexts[context, :-1], 1)
        context_gradient = np.append(words[word, :-1], 1)
        apply_adagrad(words, word_sums, word, weight * error * word_gradient, learning_rate)
        apply_adagrad(
            contexts, context_sums, context, weight * error * context_gradient, learning_rate
        )
    return loss


def compute_squared_norm_residuals(vectors, contexts, counts):
    """log X − ‖v_i + v_j‖² of eq. 8, with 0 for a zero cell."""
    norms = ((vectors[:, None] + contexts[None]) ** 2).sum(axis=2)
    return np.where(counts > 0, np.log(np.maximum(counts, 1e-300)) - norms, 0)


def update_squared_norm(vectors, contexts, cells, learning_rate, x_max, constant):
    """Eq. 8, halved, with weights capped at x_max and `contexts` fixed."""
    sums, loss = np.ones_like(vectors), 0.0
    for word, context, count in cells:
        vector_sum, weight = vectors[word] + contexts[context], min(1, count / x_max)
        error = vector_sum @ vector_sum + constant - np.log(count)
        loss += weight * error**2 / 2
        apply_adagrad(vectors, sums, word, weight * error * 2 * vector_sum, learning_rate)
    return loss


def update_skipgram(words, contexts, examples, learning_rate):
    """−log σ(w·c) − weight · Σ log σ(−w·n), for each (word, context, negatives, weight)."""
    loss = 0.0
    for word, context, negatives, weight in examples:
        rows, word_row = [context, *negatives], words[word].copy()
        labels = np.array([1] + [0] * len(negatives))
        weights = np.where(labels, 1, weight)
        probabilities = expit(contexts[rows] @ word_row)
        loss -= weights @ np.log(np.where(labels, probabilities, 1 - probabilities))
        for row, step in zip(rows, learning_rate * weights * (labels - probabilities), strict=True):
            words[word] += step * contexts[row]
            contexts[row] += step * word_row
    return loss


def update_mini_batches(words, contexts, pairs, learning_rate, batch_size):
    """LexVec's eq. 2, where a word is updated once for every `batch_size` of its pairs."""
    pending_steps, loss = [[] for _ in words], 0.0
    for word, context, target in pairs:
        error = words[word] @ contexts[context] - target
        loss += error**2 / 2
        pending_steps[word].append(learning_rate * error * contexts[context])
        contexts[context] -= learning_rate * error * words[word]
        if len(pending_steps[word]) == batch_size:
            words[word] -= sum(pending_steps[word])
            pending_steps[word] = []
    for word, steps in enumerate(pending_steps):
        words[word] -= sum(steps)
    return loss
