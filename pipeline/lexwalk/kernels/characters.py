"""Splits strings of code points into words, by the class of each character."""

import numpy as np

from lexwalk.kernels.primitives import inline, kernel
from lexwalk.kernels.sparse import Longs, UInts
from lexwalk.kernels.strings import SPACE, Bytes, Ids

UNCLASSIFIED = 0
DELIMITER = 1
LETTER = 2
MARK = 3  # Continues a word, but does not start one.
JOINER = 4  # Belongs to a word only between its end and a letter.
STANDALONE = 5  # A single-character word.
_CLASS_MASK = 7
# Flags that are added to a class.
UNNORMALIZED = 8  # Normalization may change the character's replacement.
HEBREW = 16
QUOTE = 32
CONTEXTUAL = HEBREW | QUOTE  # A string that has both flags is deferred to the caller.

# Strings are grouped by the work that is left to the caller, so that no other string pays for it.
_FINISHED, _NEEDS_NORMALIZATION, DEFERRED = range(3)
NEWLINE = 10


@kernel
def split_strings(
    code_points: UInts, classes: Bytes, replacements: UInts
) -> tuple[UInts, Longs, Bytes, Ids]:
    """Returns the output, the end offsets of its three groups, and each string's group and word
    count. The offsets are -1 if a character is unclassified.

    A space follows each input string and each word. A deferred string is copied, with a newline.
    """
    output, group_ends = np.empty(2 * len(code_points), np.uint32), np.full(3, -1, np.int64)
    string_count = np.count_nonzero(code_points == SPACE)
    groups, counts = np.zeros(string_count, np.uint8), np.zeros(string_count, np.int32)
    offsets = np.zeros(string_count + 1, np.int32)
    string_index = flags = length = 0
    for index, point in enumerate(code_points):
        if classes[point] == UNCLASSIFIED:
            return output, group_ends, groups, counts
        flags |= classes[point]
        if point == SPACE:
            if flags & CONTEXTUAL == CONTEXTUAL:
                groups[string_index] = DEFERRED
            elif flags & UNNORMALIZED:
                groups[string_index] = _NEEDS_NORMALIZATION
            string_index, flags = string_index + 1, 0
            offsets[string_index] = index + 1
    for group in range(3):
        for member in np.flatnonzero(groups == group):
            string = code_points[offsets[member] : offsets[member + 1]]
            if group == DEFERRED:
                for point in string:
                    output[length] = NEWLINE if point == SPACE else point
                    length += 1
            else:
                length, counts[member] = _write_words(string, classes, replacements, output, length)
        group_ends[group] = length
    return output, group_ends, groups, counts


@inline
def _write_words(
    string: UInts, classes: Bytes, replacements: UInts, output: UInts, offset: int
) -> tuple[int, int]:
    """Returns the end offset in `output`, and the word count."""
    word_count, is_in_word = 0, False
    for index, point in enumerate(string):
        kind = classes[point] & _CLASS_MASK
        if kind == JOINER and is_in_word:
            kind = LETTER if classes[string[index + 1]] & _CLASS_MASK == LETTER else DELIMITER
        if kind == LETTER or (kind == MARK and is_in_word):
            output[offset] = replacements[point]
            offset, is_in_word = offset + 1, True
            continue
        if is_in_word:
            output[offset] = SPACE
            offset, word_count, is_in_word = offset + 1, word_count + 1, False
        if kind == STANDALONE:
            output[offset], output[offset + 1] = point, SPACE
            offset, word_count = offset + 2, word_count + 1
    return offset, word_count


@kernel
def has_ascii_gershayim(text: Bytes) -> bool:
    """Whether `"` follows a non-ASCII byte and precedes the lead byte of a Hebrew letter."""
    before, middle, after = text[:-2], text[1:-1], text[2:]
    is_found = False
    for index in range(len(after)):  # No early exit, so that the loop is vectorized.
        is_hebrew = (after[index] == 0xD7) | (after[index] == 0xEF)
        is_found |= (before[index] >= 0x80) & (middle[index] == 0x22) & is_hebrew
    return is_found
