"""Skip-gram with negative sampling: logistic loss on a pair, and on k noise contexts."""

from typing import Any

import numpy as np

from lexwalk.kernels.blocks import PAIR, Records, set_pair
from lexwalk.kernels.descent import Factor, Losses
from lexwalk.kernels.primitives import inline, kernel, replace_item
from lexwalk.kernels.random import draw_bits, draw_index
from lexwalk.kernels.rows import apply_skipgram_update, compute_dots, get_rows
from lexwalk.kernels.sparse import Floats

# Consecutive pairs that use the same negatives, whose rows then stay in the L1 cache.
NEGATIVE_REUSE = 8
_PREFETCH_DISTANCE = 3
_MAX_SCORE = 16
_RESOLUTION = 64
_SCORES = (np.arange(2 * _MAX_SCORE * _RESOLUTION) + 0.5) / _RESOLUTION - _MAX_SCORE
# A lookup table of a negative sample's gradient and loss, by score.
LOGISTIC = np.stack([1 / (1 + np.exp(-_SCORES)), np.logaddexp(0, _SCORES)], 1, dtype=np.float32)


@kernel
def weight_negatives(window_pairs: Records, weights: Floats) -> Records:
    """As `PAIR`, with the weight of the word's negatives as the target."""
    pairs = np.empty(len(window_pairs), PAIR)
    for index, cell in enumerate(window_pairs):
        set_pair(pairs, index, cell.row, cell.column, weights[cell.row])
    return pairs


@inline
def _draw_negatives(
    rows: Any, alias_table: Records, random_stream: int, first_pair: int
) -> tuple[Any, bool]:
    """Returns `rows` with `rows[2:]` redrawn, and whether those negatives are distinct."""
    is_distinct = True
    for k in range(2, len(rows)):
        counter = first_pair * (len(rows) - 1) + k - 1
        negative = np.int64(draw_index(alias_table, draw_bits(random_stream, counter)))
        for j in range(2, k):
            is_distinct &= rows[j] != negative
        rows = replace_item(rows, k, negative)
    return rows, is_distinct


@kernel
def update_skipgram(
    words: Factor,
    contexts: Factor,
    pairs: Records,
    learning_rate: float,
    alias_table: Records,
    random_stream: int,
    columns: tuple[int, ...],
    logistic_table: Floats,
) -> Losses:
    """`columns` is a tuple of 1 + k integers, so that the loops over them are unrolled."""
    loss, unstable_count, last_row = 0.0, 0, np.float32(len(logistic_table) - 1)
    if not len(pairs):
        return loss, unstable_count
    rows, is_distinct = _draw_negatives(
        get_rows(pairs, 0) + columns[1:], alias_table, random_stream, 0
    )
    next_batch, is_next_distinct = _draw_negatives(rows, alias_table, random_stream, NEGATIVE_REUSE)
    steps = scores = compute_dots(words, contexts, rows)
    for i, pair in enumerate(pairs):
        pair_loss = np.float32(0)
        for k in range(len(columns)):
            sign, weight = (np.float32(1), pair.target) if k else (np.float32(-1), np.float32(1))
            index = (sign * scores[k] + np.float32(_MAX_SCORE)) * np.float32(_RESOLUTION)
            # This form also maps NaN to a valid row.
            row = np.uint32(min(index, last_row) if index > 0 else 0)
            steps = replace_item(
                steps, k, -sign * weight * np.float32(learning_rate) * logistic_table[row, 0]
            )
            pair_loss += weight * logistic_table[row, 1]
        loss += pair_loss + 0 * scores[0]
        unstable_count += not abs(scores[0]) < 2 * _MAX_SCORE
        next_pair, is_last = get_rows(pairs, i + 1), (i + 1) % NEGATIVE_REUSE == 0
        negative = next_batch[min(2 + i % NEGATIVE_REUSE, len(rows) - 1)]
        prefetch_pair = (*get_rows(pairs, i + _PREFETCH_DISTANCE), negative)
        next_rows = next_pair + (next_batch if is_last else rows)[2:]
        if is_distinct and not is_last and next_pair[0] != rows[0]:
            scores = apply_skipgram_update(words, contexts, rows, next_pair, prefetch_pair, steps)
        else:
            scores = apply_skipgram_update(words, contexts, rows, next_rows, prefetch_pair, steps)
        rows = next_rows
        if is_last:
            is_distinct, start = is_next_distinct, i + 1 + NEGATIVE_REUSE
            next_batch, is_next_distinct = _draw_negatives(rows, alias_table, random_stream, start)
    return loss, unstable_count
