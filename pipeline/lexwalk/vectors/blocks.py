"""The blocks of rows that every vector reader yields, and their concatenation."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lexwalk.vectors.formats import SURROGATE
from lexwalk.vectors.rows import Floats

log = logging.getLogger("lexwalk")

BLOCK_BYTES = 1 << 23
MAX_DIM = (1 << 16) - 1
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1f]")
_SURROGATE = re.compile(SURROGATE)
# Latin-1's "café" also ends in a UTF-8 lead byte, but is too short to have been truncated.
_LATIN_1_WORD = re.compile(rb"[\0-\x7f]{0,40}[\xe0-\xff]")


class Block(NamedTuple):
    unit: str  # "line", "row" or "binary row".
    positions: Sequence[int]  # The 1-based position of each row in the file, in `unit`.
    words: list[str]  # From `decode_text`, so a byte that is not UTF-8 is a surrogate.
    values: Floats


class ParseError(Exception):
    """The message states the defect and its position, without the file name."""


def decode_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def is_number(field: str | bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def quote_field(field: str | bytes) -> str:
    text = (encode_text(field) if isinstance(field, str) else field).decode(errors="replace")[:40]
    is_binary = _CONTROL_CHARACTER.search(text) or text.count("\ufffd") > 2
    return "non-text bytes" if is_binary else repr(text)


def validate_dim(dim: int) -> None:
    if not 0 < dim <= MAX_DIM:
        raise ParseError(f"it has {dim:,} dimensions. Expected 1 to {MAX_DIM:,}")


def concatenate_blocks(blocks: Iterable[Block], has_header: bool) -> tuple[list[str], Floats]:
    """Skip duplicate and undecodable words. `has_header` means that the format declares words."""
    words: dict[str, None] = {}
    # A bytearray is resized without a second copy of the vectors.
    values, duplicate_count, first_duplicate = bytearray(), 0, ""
    invalid_words: dict[str, str] = {}
    for block in blocks:
        if not (is_finite := np.isfinite(block.values)).all():
            location = _describe_row(block, int(is_finite.all(axis=1).argmin()))
            raise ParseError(f"the vector of {location} has NaN or infinity")
        has_invalid_words, new_rows = _SURROGATE.search("".join(block.words)), []
        for index, word in enumerate(block.words):
            if word in words:
                duplicate_count += 1
                first_duplicate = first_duplicate or _describe_row(block, index)
            elif has_invalid_words and _SURROGATE.search(word):
                invalid_words.setdefault(word, _describe_row(block, index))
            else:
                words[word] = None
                new_rows.append(index)
        rows = block.values if len(new_rows) == len(block.words) else block.values[new_rows]
        values += np.ascontiguousarray(rows).data
    _validate_encoding(words, invalid_words)
    if not words:
        raise ParseError("it contains no vectors")
    array = np.frombuffer(values, np.float32).reshape(len(words), -1)
    if not has_header:
        _reject_numeric_table(list(words), array, duplicate_count)
    if invalid_words:
        message = "Skipped %d words that are truncated mid-character or not UTF-8, first %s."
        log.warning(message, len(invalid_words), next(iter(invalid_words.values())))
    if duplicate_count:
        log.warning("Skipped %d duplicate words, first %s.", duplicate_count, first_duplicate)
    return list(words), array


def describe_numeric_table(words: list[str], blocks: Iterable[Floats], dim: int) -> str | None:
    """What a file of these rows without a header most probably is, or None if it is vectors."""
    if all(map(is_number, words)):
        # Integers are item ids, unless every other column holds integers too.
        has_ids = all(word.removeprefix("-").isdigit() for word in words)
        if not has_ids or all((rows == rows.round()).all() for rows in blocks):
            return "a table of numbers with no column of words"
    elif dim == 1:
        values = np.concatenate(list(blocks))
        if (values == values.round()).all() and values.min() >= 0 and values.max() > 1:
            return "a list of word counts"
    return None


def _reject_numeric_table(words: list[str], array: Floats, duplicate_count: int) -> None:
    blocks = np.array_split(array, 1 + array.nbytes // (1 << 20))
    description = describe_numeric_table(words, blocks, array.shape[1])
    if duplicate_count > max(1, len(words) // 10) and all(map(is_number, words)):
        description = "a table of numbers whose first column has repeated values"
    if description:
        raise ParseError(
            f"it is {description}. If each row is a word and its vector, add the first line "
            f"'{len(words) + duplicate_count} {array.shape[1]}' and separate fields with spaces. "
            "For a matrix x.tsv, list the words in x.metadata.tsv"
        )


def _validate_encoding(words: Iterable[str], invalid_words: dict[str, str]) -> None:
    """A file is in another encoding if most of its non-ASCII words are not UTF-8."""
    locations = [where for word, where in invalid_words.items() if not _is_truncated(word)]
    if locations and len(locations) > sum(not word.isascii() for word in words):
        raise ParseError(f"the word {locations[0]} is not UTF-8. Convert the file to UTF-8")


def _is_truncated(word: str) -> bool:
    """word2vec.c truncates a long word at a byte offset, which may be inside a character."""
    try:
        (data := encode_text(word)).decode()
    except UnicodeDecodeError as error:
        return error.reason == "unexpected end of data" and not _LATIN_1_WORD.fullmatch(data)
    return False


def _describe_row(block: Block, index: int) -> str:
    return f"{quote_field(block.words[index])} on {block.unit} {block.positions[index]:,}"
