"""GloVe and Squared Norm (eq. 3 and 8 of the walk paper), by AdaGrad on `PAIR`s of log counts.

A row contains a padded vector, its sums of squared gradients, and then a bias and its sum.
As in Stanford's GloVe, the gradients that are summed include the rate, so its rates apply here.
The sums are stored minus their initial value of 1, so that a new row's state is all zeros.
"""

from typing import Any

import numpy as np

from lexwalk.kernels import simd
from lexwalk.kernels.blocks import Records
from lexwalk.kernels.descent import Factor
from lexwalk.kernels.primitives import inline, kernel, prefetch
from lexwalk.kernels.rows import get_row_width, get_rows
from lexwalk.kernels.simd import LINE_FLOATS, load_line, multiply_add, splat_line, store, sum_lanes

_BIAS_WIDTH = LINE_FLOATS
_PREFETCH_DISTANCE = 5
_GLOVE_POWER = 0.75
_UNSTABLE_MARGIN = 4  # An error is unstable if it exceeds the error of zero vectors by this much.


def get_adagrad_width(dim: int) -> int:
    return 2 * get_row_width(dim) + _BIAS_WIDTH


@inline
def _update_line(factor: Factor, offset: int, vector_width: int, delta: Any) -> None:
    """Updates one cache line, whose sums are at `offset + size`. `delta` is -rate · gradient."""
    total = multiply_add(delta, delta, load_line(factor, offset + vector_width))
    scale = simd.compute_rsqrt(total + np.float32(1))
    store(factor, offset, multiply_add(delta, scale, load_line(factor, offset)))
    store(factor, offset + vector_width, total)


@inline
def _update_bias(factor: Factor, row: int, delta: np.float32) -> None:
    row_index, bias_column = np.uint64(row), np.uint64(factor.shape[1] - _BIAS_WIDTH)
    factor[row_index, bias_column + np.uint64(1)] += delta * delta
    factor[row_index, bias_column] += delta / np.sqrt(
        np.float32(1) + factor[row_index, bias_column + np.uint64(1)]
    )


@kernel
def update_glove(
    words: Factor, contexts: Factor, pairs: Records, learning_rate: float, log_x_max: float
) -> tuple[float, int]:
    """Returns half the weighted squared error, and the number of unstable errors."""
    width, loss, unstable_count = words.shape[1], 0.0, 0
    if not len(pairs):
        return loss, unstable_count
    vector_width, dot = (width - _BIAS_WIDTH) // 2, splat_line(0)
    for i in range(0, vector_width, LINE_FLOATS):
        word, context = pairs[0].row * width + i, pairs[0].column * width + i
        dot = multiply_add(load_line(words, word), load_line(contexts, context), dot)
    for index, pair in enumerate(pairs):
        word_row, context_row = get_rows(pairs, index)
        next_word_row, next_context_row = get_rows(pairs, index + 1)
        prefetch_word_row, prefetch_context_row = get_rows(pairs, index + _PREFETCH_DISTANCE)
        error = sum_lanes(dot) + (
            words[word_row, 2 * vector_width]
            + contexts[context_row, 2 * vector_width]
            - pair.target
        )
        gradient = np.float32(np.exp(_GLOVE_POWER * min(0, pair.target - log_x_max))) * error
        loss += gradient * error
        unstable_count += abs(error) > abs(pair.target) + _UNSTABLE_MARGIN
        step, dot = np.float32(-learning_rate) * gradient, splat_line(0)
        _update_bias(words, word_row, step)
        _update_bias(contexts, context_row, step)
        # As in `mix_rows`, the next pair's dot product and a prefetch overlap with the update.
        for i in range(0, vector_width, LINE_FLOATS):
            word = load_line(words, word_row * width + i)
            context = load_line(contexts, context_row * width + i)
            _update_line(words, word_row * width + i, vector_width, context * step)
            _update_line(contexts, context_row * width + i, vector_width, word * step)
            word = load_line(words, next_word_row * width + i)
            dot = multiply_add(word, load_line(contexts, next_context_row * width + i), dot)
            _prefetch_lines(words, prefetch_word_row * width, i)
            _prefetch_lines(contexts, prefetch_context_row * width, i)
        prefetch(words, prefetch_word_row * width + 2 * vector_width)
        prefetch(contexts, prefetch_context_row * width + 2 * vector_width)
    return loss / 2, unstable_count


@inline
def _prefetch_lines(factor: Factor, start: int, offset: int) -> None:
    """A row has two cache lines for each line of its vector."""
    prefetch(factor, start + 2 * offset)
    prefetch(factor, start + 2 * offset + LINE_FLOATS)


@kernel
def update_squared_norm(
    words: Factor,
    contexts: Factor,
    pairs: Records,
    learning_rate: float,
    log_x_max: float,
    constant: float,
) -> tuple[float, int, float, float]:
    """Updates only the first word of each pair: the transposed cell updates the second.

    Also returns the weighted sum of the residuals, and the sum of the weights.
    """
    width, vector_width = words.shape[1], (words.shape[1] - _BIAS_WIDTH) // 2
    loss, unstable_count, residual, weight_sum = 0.0, 0, 0.0, 0.0
    for index, pair in enumerate(pairs):
        word_offset, context_offset, squares = pair.row * width, pair.column * width, splat_line(0)
        prefetch_word_row, prefetch_context_row = get_rows(pairs, index + _PREFETCH_DISTANCE)
        for i in range(0, vector_width, LINE_FLOATS):
            vector_sum = load_line(words, word_offset + i) + load_line(contexts, context_offset + i)
            squares = multiply_add(vector_sum, vector_sum, squares)
            prefetch(contexts, prefetch_context_row * width + i)
        error = sum_lanes(squares) + (np.float32(constant) - pair.target)
        weight = np.float32(np.exp(min(0, pair.target - log_x_max)))
        loss += float(weight * error * error)
        unstable_count += abs(error) > abs(pair.target) + _UNSTABLE_MARGIN
        residual -= float(weight * error)
        weight_sum += float(weight)
        step = np.float32(-2 * learning_rate) * weight * error
        for i in range(0, vector_width, LINE_FLOATS):
            vector_sum = load_line(words, word_offset + i) + load_line(contexts, context_offset + i)
            _update_line(words, word_offset + i, vector_width, vector_sum * step)
            _prefetch_lines(words, prefetch_word_row * width, i)
    return loss / 2, unstable_count, residual, weight_sum
