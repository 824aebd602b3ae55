"""Tokenises a chunk without a Python loop over its tokens."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.corpus.diagnostics import TOO_LONG, ReadDiagnostics
from lexwalk.kernels import characters, strings
from lexwalk.kernels.sparse import UInts
from lexwalk.kernels.strings import Bytes, Ids, intern_strings, select_words, substitute_ids
from lexwalk.settings.tokenizers import MAX_WORD_BYTES, Tokenizer
from lexwalk.settings.word_boundaries import (
    APOSTROPHE,
    DOUBLE_QUOTE,
    HEBREW_LETTER,
    compile_pattern,
    find_last_boundary,
)

_MAX_INITIAL_CAPACITY = 2**19 - 1
_BATCH_BYTES = 2**16  # Limits the memory of temporary strings.


class _Splits(NamedTuple):
    """String i splits into the `counts[i]` words from index `starts[i]` of `words`."""

    words: Bytes
    starts: Ids
    counts: Ids


def encode_words(words: list[str]) -> Bytes:
    return strings.to_byte_array(" ".join([*words, ""]).encode())


def decode_words(words: Bytes) -> list[str]:
    return words.tobytes().decode().split(" ")[:-1]


def tokenize(chunk: bytearray, rule: Tokenizer, diagnostics: ReadDiagnostics) -> tuple[Ids, Bytes]:
    """Return word ids, with BREAK between lines, and the words that they index."""
    # A kernel handles the ASCII bytes whose class is independent of context. Only distinct strings
    # that contain another, "special" byte are split by character and normalised in batches.
    chunk.append(strings.SPACE)
    text = np.frombuffer(chunk, np.uint8)
    byte_map, special_bytes = _build_byte_tables(rule, characters.has_ascii_gershayim(text))
    ids, dictionary = intern_strings(text, byte_map)
    words = dictionary.words
    del dictionary
    lengths, is_special = strings.measure_words(words, special_bytes)
    if splits := _split_strings(select_words(words, is_special), lengths[is_special], rule):
        ids, words = _replace_strings(ids, select_words(words, ~is_special), is_special, splits)
        lengths, _ = strings.measure_words(words, special_bytes)
    if (is_long := lengths > MAX_WORD_BYTES).any():
        example = select_words(words, is_long)[:40].tobytes().decode(errors="ignore")
        token_count = int(np.count_nonzero(np.append(is_long, False)[ids]))
        diagnostics.add(TOO_LONG, repr(example + "…"), count=token_count)
        lengths = (~is_long).astype(np.int32)
        starts = (np.cumsum(lengths) - lengths).astype(np.int32)
        ids = substitute_ids(ids, starts, lengths, np.arange(len(lengths), dtype=np.int32))
        words = select_words(words, ~is_long)
    return ids, words


def _split_strings(data: Bytes, lengths: Ids, rule: Tokenizer) -> _Splits | None:
    """Split the strings of `data` into words. Return None if no string changes."""
    ends = np.cumsum(lengths + 1)
    offsets = np.unique(ends[np.searchsorted(ends, np.arange(0, len(data), _BATCH_BYTES))])
    batches = [_split_batch(batch, rule) for batch in np.split(data, offsets) if len(batch)]
    if not batches:
        return None
    words, starts, counts = map(np.concatenate, zip(*batches, strict=True))
    word_counts = np.array([batch.counts.sum() for batch in batches])
    starts += np.repeat(np.cumsum(word_counts) - word_counts, [len(b.starts) for b in batches])
    del batches
    is_unchanged = np.array_equal(words, data) and np.array_equal(starts, np.arange(len(starts)))
    return None if is_unchanged else _Splits(words, starts, counts)


def _split_batch(batch: Bytes, rule: Tokenizer) -> _Splits:
    code_points = np.frombuffer(bytearray(str(batch.data, "utf-8"), "utf-32-le"), np.uint32)
    classes, replacements = _get_character_tables(rule)
    while True:
        output, ends, groups, counts = characters.split_strings(code_points, classes, replacements)
        if ends[0] >= 0:
            break
        for code in np.unique(code_points[classes[code_points] == characters.UNCLASSIFIED]):
            # The class is assigned last, since other threads then read the replacement.
            replacements[code], classes[code] = _compute_table_entry(chr(code), rule)
    finished, unnormalized, lines = (str(a.data, "utf-32-le") for a in np.split(output, ends)[:3])
    del code_points, output
    deferred_words, counts[groups == characters.DEFERRED] = _split_deferred(lines, rule)
    words = b"".join([finished.encode(), rule.compose_words(unnormalized).encode(), deferred_words])
    order, starts = np.argsort(groups, kind="stable"), np.empty_like(counts)
    starts[order] = np.cumsum(counts[order]) - counts[order]
    return _Splits(np.frombuffer(words, np.uint8), starts, counts)


def _split_deferred(lines: str, rule: Tokenizer) -> tuple[bytes, NDArray[np.intp]]:
    """Return the words and the word count per line. A long line is split in batches."""
    texts, start, size = list[bytes](), 0, _BATCH_BYTES
    while start < len(lines):
        length = find_last_boundary(lines[start : start + size], rule.spell_digits)
        if words := rule.separate_words(lines[start : start + length]):
            texts.append(f"{words} ".encode())
        # Doubling keeps the time linear in the length of a word that exceeds the batch.
        start, size = start + length, _BATCH_BYTES if length else 2 * size
    text = b"".join(texts)
    data = np.frombuffer(text, np.uint8)
    is_newline = data[np.flatnonzero(data == strings.SPACE) - 1] == characters.NEWLINE
    return text.replace(b"\n ", b""), np.diff(np.flatnonzero(is_newline), prepend=-1) - 1


def _replace_strings(
    ids: Ids, plain_words: Bytes, is_special: NDArray[np.bool_], splits: _Splits
) -> tuple[Ids, Bytes]:
    plain_count = len(is_special) - len(splits.counts)
    capacity = min(_MAX_INITIAL_CAPACITY, plain_count + int(splits.counts.sum()))
    new_ids, dictionary = intern_strings(np.append(plain_words, splits.words), size_hint=capacity)
    lengths, starts = np.ones(len(is_special), np.int32), np.empty(len(is_special), np.int32)
    lengths[is_special] = splits.counts
    starts[~is_special] = np.arange(plain_count)
    starts[is_special] = plain_count + splits.starts
    return substitute_ids(ids, starts, lengths, new_ids), dictionary.words


def _compute_table_entry(character: str, rule: Tokenizer) -> tuple[int, int]:
    """Return the replacement code point of `character`, and its class with flags."""
    if rule.is_contextual(character):
        return ord(character), characters.CONTEXTUAL
    flags = _classify_character(character, rule)
    replacement = character if flags == characters.STANDALONE else rule.normalise(character)
    if not rule.is_invariant(replacement):
        flags |= characters.UNNORMALIZED
    if rule.name == "words" and compile_pattern(HEBREW_LETTER).match(character):
        flags |= characters.HEBREW
    if compile_pattern(f"[{APOSTROPHE}{DOUBLE_QUOTE}]").match(character):
        flags |= characters.QUOTE
    return ord(replacement), flags


def _classify_character(character: str, rule: Tokenizer) -> int:
    """Derive the class by calling `rule`, so that the rule is defined only once."""
    word_count = len(rule.match_words(f"a{character}a"))
    if word_count > 1:
        return characters.STANDALONE if word_count == 3 else characters.DELIMITER
    if rule.match_words(character):
        return characters.LETTER
    is_mark = len(rule.match_words(f"a{character * 2}a")) == 1
    return characters.MARK if is_mark else characters.JOINER


@cache
def _get_character_tables(rule: Tokenizer) -> tuple[Bytes, UInts]:
    """Return a class and a replacement per code point. Both are filled lazily."""
    return np.full(0x110000, characters.UNCLASSIFIED, np.uint8), np.zeros(0x110000, np.uint32)


@cache
def _build_byte_tables(
    rule: Tokenizer, has_gershayim: bool
) -> tuple[strings.ByteMap, NDArray[np.bool_]]:
    """Return the byte map and the special bytes. `"` is special only if `has_gershayim`."""
    byte_map, special_bytes = strings.IDENTITY_MAP.copy(), np.arange(256) >= 128
    for byte in range(1, 128):
        character_class = _classify_character(chr(byte), rule)
        if character_class == characters.DELIMITER and not (has_gershayim and chr(byte) == '"'):
            byte_map[byte] = strings.SEPARATOR
        elif character_class == characters.LETTER:
            byte_map[byte] = ord(rule.normalise(chr(byte)))
        else:
            special_bytes[byte] = True
    byte_map[list(b"\r\n")] = strings.BREAK
    return byte_map, special_bytes
