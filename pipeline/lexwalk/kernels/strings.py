"""Interns the strings of a byte array. A word list is a byte array of space-terminated words."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.kernels.primitives import count_trailing_zeros, inline, kernel, load_uint64
from lexwalk.kernels.simd import store
from lexwalk.kernels.sparse import Longs, UInts

Bytes = NDArray[np.uint8]
Ids = NDArray[np.int32]
ByteMap = NDArray[np.int16]  # For each byte: its replacement in a word, SEPARATOR, or BREAK.

SPACE = 32
SEPARATOR = 0
BREAK = -1  # The id between two sequences.
UNKNOWN = -2
# Words are scanned, hashed and compared this many bytes at a time, so buffers are padded.
_STRIDE = 8
_FNV_BASIS = np.uint64(0xCBF29CE484222325)

IDENTITY_MAP: ByteMap = np.arange(256, dtype=np.int16)
IDENTITY_MAP[[SPACE, ord("\n")]] = SEPARATOR, BREAK


class Dictionary(NamedTuple):
    """Distinct strings in order of first appearance."""

    words: Bytes
    # A hash table of (offset in `words`) << 32 | id + 1, with 0 for a free slot.
    table: NDArray[np.uint64]

    def find_ids(self, words: Bytes) -> Ids:
        ids = np.empty(len(words) // 2, np.int32)
        id_count, _ = _assign_ids(words, IDENTITY_MAP, self, ids, False)
        return ids[:id_count]


def to_byte_array(data: bytes) -> Bytes:
    """Kernels are compiled for writable arrays only."""
    return np.frombuffer(bytearray(data), np.uint8)


def intern_strings(
    text: Bytes, byte_map: ByteMap = IDENTITY_MAP, size_hint: int = 0
) -> tuple[Ids, Dictionary]:
    """Splits text that ends in a separator. Consecutive line breaks become one BREAK.

    Pass the number of strings if it is known and few are duplicates, to presize the hash table.
    """
    ids = np.empty(len(text), np.int32)
    words = np.empty(len(text) + _STRIDE, np.uint8)
    capacity = 2 << size_hint.bit_length() if size_hint else min(2**19, 2 << len(text).bit_length())
    while True:
        table = np.zeros(capacity, np.uint64)
        id_count, word_bytes = _assign_ids(text, byte_map, Dictionary(words, table), ids, True)
        if id_count >= 0:
            return ids[:id_count], Dictionary(words[:word_bytes], table)
        capacity *= 4 if capacity < 2**22 else 2


@inline
def _load_chunk(buffer: Bytes, position: int) -> tuple[Any, Any, Any]:
    """Up to 8 bytes of a word with its space, their mask, and their count without the space."""
    chunk = load_uint64(buffer, position)
    delta = chunk ^ np.uint64(0x2020202020202020)
    spaces = (delta - np.uint64(0x0101010101010101)) & ~delta & np.uint64(0x8080808080808080)
    mask = spaces ^ (spaces - np.uint64(1))
    return chunk & mask, mask, np.int64(count_trailing_zeros(spaces)) >> 3


@inline
def _is_stored_at(words: Bytes, entry: np.uint64, buffer: Bytes, position: int) -> bool:
    offset = int(entry >> np.uint64(32))
    while True:
        chunk, mask, length = _load_chunk(buffer, position)
        if load_uint64(words, offset) & mask != chunk:
            return False
        if length < _STRIDE:
            return True
        position, offset = position + _STRIDE, offset + _STRIDE


@inline
def _copy_bytes(source: Bytes, start: int, stop: int, target: Bytes, offset: int) -> int:
    """Returns the end offset in `target`. May write up to `_STRIDE` bytes past it."""
    while start < stop and start + _STRIDE <= len(source):
        store(target, offset, load_uint64(source, start))
        step = min(_STRIDE, stop - start)
        start, offset = start + step, offset + step
    for index in range(start, stop):
        target[offset + index - start] = source[index]
    return offset + stop - start


@inline
def _find_space(words: Bytes, position: int) -> int:
    while position + _STRIDE <= len(words):
        length = _load_chunk(words, position)[2]
        position += length
        if length < _STRIDE:
            return position
    while words[position] != SPACE:
        position += 1
    return position


@kernel
def _assign_ids(
    text: Bytes, byte_map: ByteMap, dictionary: Dictionary, ids: Ids, insert: bool
) -> tuple[int, int]:
    """Returns the numbers of ids and word bytes written, or -1 once the table is half full."""
    words, table = dictionary
    mapping = np.full(256, SPACE, np.uint8)
    for byte in range(256):
        if byte_map[byte] > SEPARATOR:
            mapping[byte] = byte_map[byte]
    buffer = np.empty(len(text) + _STRIDE, np.uint8)
    for index in range(np.uint64(len(text))):
        buffer[index] = mapping[text[index]]
    mask = np.uint64(len(table) - 1)
    id_count = entry_count = word_bytes = position = 0
    while position < len(text):
        start, key, length = position, np.uint64(0), _STRIDE
        while length == _STRIDE:
            chunk, _, length = _load_chunk(buffer, position)
            key = ((key >> np.uint64(29)) ^ key ^ chunk) * np.uint64(0x9E3779B97F4A7C15)
            position += length
        if position > start:
            slot = key >> (np.uint64(64) - count_trailing_zeros(np.uint64(len(table))))
            while table[slot] and not _is_stored_at(words, table[slot], buffer, start):
                slot = (slot + np.uint64(1)) & mask
            if insert and not table[slot]:
                if 2 * entry_count >= len(table):
                    return -1, -1
                entry_count += 1
                table[slot] = word_bytes << 32 | entry_count
                word_bytes = _copy_bytes(buffer, start, position + 1, words, word_bytes)
            ids[np.uint64(id_count)] = np.int32(table[slot]) - 1 if table[slot] else UNKNOWN
            id_count += 1
        is_line_end = byte_map[text[np.uint64(position)]] == BREAK
        if is_line_end and (id_count == 0 or ids[id_count - 1] != BREAK):
            ids[id_count] = BREAK
            id_count += 1
        position += 1
    return id_count, word_bytes


@kernel
def select_words(words: Bytes, keep_mask: NDArray[np.bool_]) -> Bytes:
    result = np.empty(len(words) + _STRIDE, np.uint8)
    length = start = 0
    for is_selected in keep_mask:
        stop = _find_space(words, start) + 1
        if is_selected:
            length = _copy_bytes(words, start, stop, result, length)
        start = stop
    return result[:length] if 10 * length > 9 * len(words) else result[:length].copy()


@kernel
def measure_words(words: Bytes, is_special: NDArray[np.bool_]) -> tuple[Ids, NDArray[np.bool_]]:
    """Each word's length in bytes, and whether it has a special byte."""
    lengths = np.empty(len(words) // 2 + 1, np.int32)
    has_special = np.empty(len(lengths), np.bool_)
    word_index = start = 0
    while start < len(words):
        stop, position = _find_space(words, start), start
        while position < stop and not is_special[words[np.uint64(position)]]:
            position += 1
        lengths[word_index], has_special[word_index] = stop - start, position < stop
        word_index, start = word_index + 1, stop + 1
    return lengths[:word_index].copy(), has_special[:word_index].copy()


@kernel
def hash_words(words: Bytes) -> UInts:
    """FNV-1a of each word."""
    hashes = np.empty(len(words) // 2, np.uint32)
    value, word_index = _FNV_BASIS, 0
    for byte in words:
        value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        if byte == SPACE:
            hashes[word_index] = value >> np.uint64(32)
            value, word_index = _FNV_BASIS, word_index + 1
    return hashes[:word_index]


@kernel
def partition_strings(
    words: Bytes, counts: Longs, partition_ids: UInts, partition_count: int
) -> tuple[Bytes, Longs, Longs, Longs]:
    """Sorts words and their counts by partition. Also returns the partitions' offsets in both."""
    byte_edges, edges = np.zeros((2, partition_count + 1), np.int64)
    ends = np.flatnonzero(words == SPACE) + 1
    for word_index, partition in enumerate(partition_ids):
        byte_edges[partition + 1] += ends[word_index] - (ends[word_index - 1] if word_index else 0)
        edges[partition + 1] += 1
    byte_edges, edges = np.cumsum(byte_edges), np.cumsum(edges)
    next_byte, next_word = byte_edges.copy(), edges.copy()
    sorted_words, sorted_counts = np.empty_like(words), np.empty_like(counts)
    start = 0
    for word_index, partition in enumerate(partition_ids):
        shift = next_byte[partition] - start
        for index in range(start, ends[word_index]):
            sorted_words[np.uint64(index + shift)] = words[np.uint64(index)]
        sorted_counts[next_word[partition]] = counts[word_index]
        start = ends[word_index]
        next_byte[partition], next_word[partition] = start + shift, next_word[partition] + 1
    return sorted_words, sorted_counts, byte_edges, edges


@kernel
def terminate_strings(data: Bytes, offsets: Longs) -> Bytes:
    """The texts between the offsets, each followed by a NUL. NULs within a text become spaces."""
    result = np.zeros(offsets[-1] - offsets[0] + len(offsets) - 1, np.uint8)
    for text_index in range(len(offsets) - 1):
        source = data[offsets[text_index] : offsets[text_index + 1]]
        target = result[offsets[text_index] - offsets[0] + text_index :]
        for index in range(len(source)):
            target[index] = source[index] if source[index] else SPACE
    return result


@kernel
def substitute_ids(ids: Ids, starts: Ids, lengths: Ids, replacements: Ids) -> Ids:
    """Replaces id i by the `lengths[i]` replacements from `starts[i]` on."""
    id_count = 0
    for source_id in ids:
        id_count += 1 if source_id == BREAK else lengths[np.uint32(source_id)]
    result, length = np.empty(id_count, np.int32), 0
    for source_id in ids:
        if source_id == BREAK:
            result[length] = BREAK
            length += 1
        else:
            start = starts[np.uint32(source_id)]
            for offset in range(lengths[np.uint32(source_id)]):
                result[np.uint64(length)] = replacements[np.uint64(start + offset)]
                length += 1
    return result


@kernel
def count_occurrences(ids: Ids, id_count: int) -> Longs:
    """The frequency of each id, excluding breaks."""
    counts = np.zeros(id_count, np.int64)
    for word_id in ids:
        if word_id >= 0:
            counts[np.uint32(word_id)] += 1
    return counts
