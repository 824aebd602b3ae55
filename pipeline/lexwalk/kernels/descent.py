"""Stochastic gradient descent on LexVec's squared loss (eq. 2), over pairs already in order.

A loss is a kernel `(words, contexts, pairs, learning_rate, weight_decay) -> losses` that updates
rows in place. It returns the summed loss, and the number of pairs that would diverge without
`_clip_learning_rate`.

`weight_decay` is not in the paper: each update ends by shrinking both rows by
`learning_rate * weight_decay`, which prevents overfitting a small corpus. At 0 the update is the
paper's. The loss excludes it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lexwalk.kernels.blocks import Records
from lexwalk.kernels.primitives import inline, kernel
from lexwalk.kernels.random import draw_bits, to_unit_float
from lexwalk.kernels.rows import compute_dot_and_norms, get_rows, mix_rows

Factor = NDArray[np.float32]
Losses = tuple[float, int]

_PREFETCH_DISTANCE = 5  # Pairs between a row's prefetch and its use.
_STABLE_LIMIT = 2  # Of learning_rate * norms.
_TOLERANCE = 1e-6  # An error that float32 rows cannot reduce further.


@kernel
def randomize_rows(factor: Factor, dim: int, scale: float, random_stream: int) -> None:
    """Fills the first `dim` columns of each row uniformly from (-scale / 2, scale / 2)."""
    for row in range(len(factor)):
        for i in range(dim):
            factor[row, i] = (to_unit_float(draw_bits(random_stream, row * dim + i)) - 0.5) * scale


@inline
def _clip_learning_rate(learning_rate: float, norms: float) -> float:
    """Lowers the rate where a step would overshoot. Otherwise the update is the paper's."""
    # A step multiplies the error by about 1 - learning_rate * norms, so SGD diverges if
    # learning_rate * norms > 2.
    return learning_rate if learning_rate * norms <= 1 else 1 / norms


@kernel
def update_pairs(
    words: Factor, contexts: Factor, pairs: Records, learning_rate: float, weight_decay: float
) -> Losses:
    """Takes one step on each `PAIR`, and returns the sum of the losses before the steps."""
    loss, unstable_count, decay_factor = 0.0, 0, 1 - learning_rate * weight_decay
    if not len(pairs):
        return loss, unstable_count
    dot, norms = compute_dot_and_norms(words, contexts, get_rows(pairs, 0))
    for i, pair in enumerate(pairs):
        error = dot - pair.target
        loss += np.float64(error) ** 2
        unstable_count += learning_rate * norms > _STABLE_LIMIT
        b = np.float32(-decay_factor * _clip_learning_rate(learning_rate, norms)) * error
        next_pair, prefetch_pair = get_rows(pairs, i + 1), get_rows(pairs, i + _PREFETCH_DISTANCE)
        dot, norms = mix_rows(
            words, contexts, get_rows(pairs, i), next_pair, prefetch_pair, decay_factor, b
        )
    return loss / 2, unstable_count


@inline
def _compose_steps(
    dot: float, norms: float, target: float, tot: int, learning_rate: float
) -> tuple[float, float, float]:
    """Returns `mix_rows`'s (a, b) for `tot` steps on one pair, and their summed squared errors."""
    # Steps never leave the plane of the two rows, so they can be computed on scalars.
    a, b, squares = 1.0, 0.0, 0.0
    for _ in range(tot):
        error = dot - target
        squares += error * error
        if abs(error) < _TOLERANCE:
            break
        step = _clip_learning_rate(learning_rate, norms) * error
        a, b = a - step * b, b - step * a
        growth = 1 + step * step
        dot, norms = growth * dot - step * norms, growth * norms - 4 * step * dot
    return a, b, squares


@kernel
def update_repeated_pairs(
    words: Factor, contexts: Factor, pairs: Records, learning_rate: float, weight_decay: float
) -> Losses:
    """Takes `tot` consecutive steps on each `REPEATED_PAIR` (MI), and returns their summed loss."""
    loss, unstable_count, decay_factor = 0.0, 0, 1 - learning_rate * weight_decay
    if not len(pairs):
        return loss, unstable_count
    dot, norms = compute_dot_and_norms(words, contexts, get_rows(pairs, 0))
    for i, pair in enumerate(pairs):
        a, b, squares = _compose_steps(dot, norms, pair.target, pair.tot, learning_rate)
        # The rows decay once per pair: decaying `tot` times would zero those of frequent words.
        a, b = decay_factor * a, decay_factor * b
        loss += squares
        unstable_count += learning_rate * norms > _STABLE_LIMIT
        next_pair, prefetch_pair = get_rows(pairs, i + 1), get_rows(pairs, i + _PREFETCH_DISTANCE)
        dot, norms = mix_rows(words, contexts, get_rows(pairs, i), next_pair, prefetch_pair, a, b)
    return loss / 2, unstable_count


@kernel
def update_mini_batches(
    words: Factor,
    contexts: Factor,
    pairs: Records,
    learning_rate: float,
    weight_decay: float,
    batch_size: int,
) -> Losses:
    """LexVec's mini-batch: a word's steps are summed, and applied every `batch_size` pairs."""
    loss, unstable_count, decay_factor = 0.0, 0, np.float32(1 - learning_rate * weight_decay)
    step_sums, pair_counts = np.zeros_like(words), np.zeros(len(words), np.int64)
    for pair in pairs:
        dot, norms = compute_dot_and_norms(words, contexts, (pair.row, pair.column))
        error = dot - pair.target
        loss += np.float64(error) ** 2
        unstable_count += learning_rate * norms > _STABLE_LIMIT
        # The accumulated steps can overshoot in sum.
        step = np.float32(_clip_learning_rate(learning_rate, norms * np.sqrt(batch_size)) * error)
        word, context, step_sum = words[pair.row], contexts[pair.column], step_sums[pair.row]
        for i in range(len(word)):
            step_sum[i] += step * context[i]
            context[i] = decay_factor * (context[i] - step * word[i])
        pair_counts[pair.row] += 1
        if pair_counts[pair.row] == batch_size:
            _apply_steps(word, step_sum, decay_factor**batch_size)
            pair_counts[pair.row] = 0
    for row in range(len(words)):
        _apply_steps(words[row], step_sums[row], decay_factor ** pair_counts[row])
    return loss / 2, unstable_count


@inline
def _apply_steps(word: Factor, step_sum: Factor, decay_factor: Any) -> None:
    for i in range(len(word)):
        word[i], step_sum[i] = np.float32(decay_factor) * (word[i] - step_sum[i]), 0
