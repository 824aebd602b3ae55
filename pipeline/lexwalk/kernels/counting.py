"""Counts co-occurrences one row at a time, in a dense accumulator that stays in the cache."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.kernels.primitives import count_trailing_zeros, inline, kernel, prefetch
from lexwalk.kernels.random import draw_bits
from lexwalk.kernels.sparse import Longs
from lexwalk.kernels.strings import BREAK, Ids

Bitmap = NDArray[np.uint64]
_Flags = tuple[bool, bool]  # `positional` and `is_sparse`.
MAX_THRESHOLD = 2**32


class RowBuffer(NamedTuple):
    """The row being summed, and the finished rows of a band."""

    row: Longs
    # A bit for each cell of `row`, so that a sparse row is read in order without sorting.
    dirty_cells: Bitmap
    dirty_words: Bitmap  # A bit for each 64-bit word of `dirty_cells`.
    indptr: Longs
    columns: Ids
    values: Longs

    @classmethod
    def allocate(cls, width: int, max_rows: int, max_cells: int) -> "RowBuffer":
        capacity = max_cells + width  # A band's last row may exceed `max_cells`.
        row, indptr = np.zeros(width, np.int64), np.zeros(max_rows + 1, np.int64)
        dirty_cells, dirty_words = (np.zeros(width // bits + 1, np.uint64) for bits in (64, 4096))
        columns, values = np.empty(capacity, np.int32), np.empty(capacity, np.int64)
        return cls(row, dirty_cells, dirty_words, indptr, columns, values)


@kernel
def filter_tokens(
    ids: Ids, ranks: Ids, keep_thresholds: Longs, random_stream: int, token_index: int, out: Ids
) -> int:
    """Writes the ranks of the tokens that pass the vocabulary filter and subsampling, and breaks.

    `token_index` is the corpus index of the chunk's first token, so chunking affects no draw.
    """
    length = 0
    for word_id in ids:
        if word_id == BREAK:
            out[length] = BREAK
            length += 1
        else:
            draw = np.int64(draw_bits(random_stream, token_index) >> np.uint64(32))
            out[np.uint64(length)] = ranks[np.uint32(word_id)]
            length += draw < keep_thresholds[np.uint32(word_id)]
            token_index += 1
    return length


@kernel
def locate_words(tokens: Ids, start: int, stop: int, first_word: int, starts: Longs) -> Ids:
    """Counting-sorts the positions in [start, stop) of the words that have offsets in `starts`."""
    positions = np.empty(starts[-1], np.int32)
    cursors = starts.copy()
    word_count = np.uint32(len(starts) - 1)
    matches = np.empty(4096, np.int32)
    for block_start in range(start, stop, len(matches)):
        # A separate branchless filter is faster than a mispredicted branch for each token.
        match_count = 0
        for position in range(block_start, min(block_start + len(matches), stop)):
            matches[np.uint64(match_count)] = position
            match_count += int(np.uint32(tokens[np.uint64(position)] - first_word) < word_count)
        for match in matches[:match_count]:
            word = np.uint32(tokens[np.uint32(match)] - first_word)
            positions[np.uint64(cursors[word])] = match
            cursors[word] += 1
    return positions


@inline
def _mark_dirty(dirty_cells: Bitmap, dirty_words: Bitmap, column: np.uint64) -> None:
    one, mask, word = np.uint64(1), np.uint64(63), column >> np.uint64(6)
    dirty_cells[word] |= one << (column & mask)
    dirty_words[word >> np.uint64(6)] |= one << (word & mask)


@kernel
def finish_row(buffer: RowBuffer, row_count: int, is_sparse: bool) -> None:
    row, dirty_cells, dirty_words, indptr, columns, values = buffer
    cell, one = np.uint64(indptr[row_count]), np.uint64(1)
    if is_sparse:
        for group in range(len(dirty_words)):
            words, dirty_words[group] = dirty_words[group], 0
            while words:
                word = np.uint64(group * 64) + count_trailing_zeros(words)
                words &= words - one
                bits, dirty_cells[word] = dirty_cells[word], 0
                while bits:
                    column = word * np.uint64(64) + count_trailing_zeros(bits)
                    bits &= bits - one
                    columns[cell], values[cell] = column, row[column]
                    row[column] = 0
                    cell += one
    else:
        for column in range(len(row)):
            columns[cell], values[cell] = column, row[column]
            cell += np.uint64(row[column] != 0)
            row[column] = 0
    indptr[row_count + 1] = cell


@inline
def has_capacity(buffer: RowBuffer, row_count: int) -> bool:
    max_cells = len(buffer.values) - len(buffer.row)
    return row_count + 1 < len(buffer.indptr) and buffer.indptr[row_count] < max_cells


@inline
def _add_windows(
    tokens: Ids,
    positions: Ids,
    occurrence_count: int,
    weights: Longs,
    buffer: RowBuffer,
    flags: _Flags,
) -> None:
    row, dirty_cells, dirty_words = buffer.row, buffer.dirty_cells, buffer.dirty_words
    window, (positional, is_sparse) = len(weights), flags
    for occurrence in range(occurrence_count):
        prefetch_position = int(positions[np.uint64(min(occurrence + 12, len(positions) - 1))])
        for offset in (-window, 0, window):
            prefetch(tokens, prefetch_position + offset)
        centre = positions[np.uint64(occurrence)]
        for side in range(-1, 2, 2):
            for step in range(window):
                context = tokens[np.uint64(centre + side * (step + 1))]
                if context == BREAK:
                    break
                position = window + step if side > 0 else window - 1 - step
                column = np.uint64(context * 2 * window + position if positional else context)
                row[column] += weights[np.uint64(step)]
                if is_sparse:
                    _mark_dirty(dirty_cells, dirty_words, column)


@kernel
def count_rows(
    tokens: Ids,
    positions: Ids,
    starts: Longs,
    weights: Longs,
    positional: bool,
    is_partial: bool,
    buffer: RowBuffer,
    row_count: int,
    word: int,
) -> int:
    """Appends rows, from `word` on, after the buffer's `row_count` rows. Returns their number.

    `tokens` begins and ends with a break. A positional column is context * 2 * window + position,
    with positions in order of offset, -window to +window. If `is_partial`, the row stays in the
    accumulator, for `finish_row` to append once all of the word's positions have been added.
    """
    window, first_word = len(weights), word
    while word + 1 < len(starts) and has_capacity(buffer, row_count):
        suffix = positions[starts[word] :]
        occurrence_count = starts[word + 1] - starts[word]
        is_sparse = not is_partial and occurrence_count * 4 * window < len(buffer.row)
        # Constant flags specialize the loop for the most common case, which is twice as fast.
        if is_sparse or positional:
            _add_windows(tokens, suffix, occurrence_count, weights, buffer, (positional, is_sparse))
        else:
            _add_windows(tokens, suffix, occurrence_count, weights, buffer, (False, False))
        if is_partial:
            break
        finish_row(buffer, row_count, is_sparse)
        row_count, word = row_count + 1, word + 1
    return word - first_word


@kernel
def sum_rows(
    indptr: Longs,
    columns: Ids,
    values: Longs,
    height: int,
    buffer: RowBuffer,
    row_count: int,
    word: int,
) -> int:
    """Like `count_rows`, for the sum of stacked matrices of `height` rows each."""
    row, dirty_cells, dirty_words = buffer.row, buffer.dirty_cells, buffer.dirty_words
    first_word = word
    while word < height and has_capacity(buffer, row_count):
        is_sparse = (indptr[word + 1] - indptr[word]) * 8 < len(row)
        for source_row in range(word, len(indptr) - 1, height):
            for cell in range(np.uint64(indptr[source_row]), np.uint64(indptr[source_row + 1])):
                column = np.uint64(columns[cell])
                row[column] += values[cell]
                if is_sparse:
                    _mark_dirty(dirty_cells, dirty_words, column)
        finish_row(buffer, row_count, is_sparse)
        row_count, word = row_count + 1, word + 1
    return word - first_word
