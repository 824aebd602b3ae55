"""Read word2vec text (also fastText's .vec), word2vec binary and GloVe text."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from lexwalk.vectors import blocks
from lexwalk.vectors.blocks import MAX_DIM, Block, ParseError, decode_text, is_number, quote_field

MAX_WORD_BYTES = 1 << 20
HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d{1,18})[ \t]+(\d{1,18})[ \t\r]*(?:\n|\Z)")
_NON_TEXT_BYTE = re.compile(rb"[^\t\r\n -~]")
_CONTROL_BYTE = re.compile(rb"[\0-\x08]")
_ASCII_SPACE = re.compile(rb"[\t-\r ]")


def validate_row_count(source_blocks: Iterable[Block], expected_count: int) -> Iterator[Block]:
    row_count, last_word = 0, None
    for block in source_blocks:
        row_count += len(block.words)
        last_word = block.words[-1] if block.words else last_word
        yield block
    # `glove -write-header 1` does not count the <unk> row that it appends.
    if row_count != expected_count and (row_count, last_word) != (expected_count + 1, "<unk>"):
        raise ParseError(
            f"line 1 declares {expected_count:,} words, but {row_count:,} follow. "
            "If the file is complete, correct that line"
        )


def is_binary(body: bytes, dim: int) -> bool:
    """Whether the first word is followed by raw floats instead of decimal numbers."""
    row_data = b"".join(body.split(maxsplit=1)[1:])
    fields = row_data.partition(b"\n")[0].split()
    if sum(map(is_number, fields)) >= max(min(dim, 2), min(dim, len(fields) - 1)):
        return False
    # With a small `dim`, all bytes of the first vector may be printable by chance.
    has_control_byte = dim < 4 and _CONTROL_BYTE.search(body)
    return bool(has_control_byte or _NON_TEXT_BYTE.search(row_data[: 4 * dim]))


def infer_dim(sample: bytes) -> int:
    """The most common number of values in a line, since a few words may contain spaces."""
    counts: Counter[int] = Counter()
    for line in filter(None, map(bytes.strip, sample.split(b"\n", 100)[:100])):
        _, tab, values = line.partition(b"\t")
        counts[len(values.split()) if tab else len(line.split()) - 1] += 1
    return min(counts, key=lambda dim: (-counts[dim], not dim, dim), default=0)


def read_text_blocks(line_blocks: Iterable[bytes], first_line: int, dim: int) -> Iterator[Block]:
    for data in filter(None, line_blocks):
        line_count = int(np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n"))) + 1
        if block := _parse_with_arrow(data, range(first_line, first_line + line_count), dim):
            yield block
        elif not data.isspace():
            yield _parse_by_line(data, first_line, dim)
        first_line += line_count


def read_binary_blocks(stream: IO[bytes], dim: int) -> Iterator[Block]:
    position, remainder = 1, b""
    while len(remainder) < MAX_WORD_BYTES + 4 * dim and (chunk := stream.read(blocks.BLOCK_BYTES)):
        data, start, values = remainder + chunk, 0, bytearray()
        words: list[bytes] = []
        while 0 < (end := data.find(b" ", start) + 1) <= len(data) - 4 * dim:
            # The C word2vec ends each row with a newline, and gensim does not.
            word = data[start : end - 1].lstrip(b"\n")
            # A wrong `dim` prepends the end of a vector to the next word.
            if not word or b"\n" in word:
                raise ParseError(f"binary row {position + len(words):,} does not begin with a word")
            words.append(word)
            start = end + 4 * dim
            values += data[end:start]
        if words:
            positions, rows = range(position, position + len(words)), np.frombuffer(values, "<f4")
            yield Block("binary row", positions, _decode_words(words), rows.reshape(-1, dim))
        position, remainder = position + len(words), data[start:]
    if remainder.strip():
        raise ParseError(f"binary row {position:,} is truncated")


def _parse_with_arrow(data: bytes, lines: range, dim: int) -> Block | None:
    """The fast path. None unless every line is a word and `dim` finite, single-spaced numbers."""
    # Arrow would strip a byte order mark from the first word.
    if not 0 < dim <= MAX_DIM or data.startswith(codecs.BOM_UTF8):
        return None
    import pyarrow as pa
    from pyarrow import csv

    types = {"word": pa.binary()} | dict.fromkeys(map(str, range(dim)), pa.float32())
    first_line = data[: data.find(b"\n")].removesuffix(b"\r")
    delimiter = "\t" if b"\t" in first_line else " "
    # The C word2vec and fastText end each line with a space.
    if first_line.endswith(delimiter.encode()):
        types["end"] = pa.null()
    try:
        table = csv.read_csv(
            pa.py_buffer(data),
            # Arrow has an overhead per column and block, so the block size grows with `dim`.
            csv.ReadOptions(column_names=list(types), block_size=max(2**20, 4096 * dim)),
            csv.ParseOptions(delimiter=delimiter, quote_char=False),
            csv.ConvertOptions(column_types=types, null_values=[""]),
        )
    except pa.ArrowInvalid:
        return None
    words = table["word"].to_pylist()
    if len(words) != len(lines) or not all(words) or _ASCII_SPACE.search(b"".join(words)):
        return None
    batches = table.select(range(1, dim + 1)).to_batches()
    rows = np.concatenate([batch.to_tensor(null_to_nan=True) for batch in batches if len(batch)])
    return Block("line", lines, _decode_words(words), rows) if np.isfinite(rows).all() else None


def _parse_by_line(data: bytes, first_line: int, dim: int) -> Block:
    """The slow path, which accepts any whitespace and reports the number of a malformed line."""
    positions, words, rows = [], [], []
    for line, text in enumerate(data.split(b"\n"), first_line):
        # bytes.split, unlike str.split, does not split at a no-break space.
        if not (fields := text.split()):
            continue
        if not dim:
            raise ParseError(f"line {line:,} has no numbers after {quote_field(fields[0])}")
        # Some published GloVe files have words with spaces, such as ". . .".
        word_parts, numbers = fields[:-dim], fields[-dim:]
        if len(fields) == dim and text.startswith(b" ") and is_number(fields[0]):
            word_parts = [b" "]  # A tokenizer emitted whitespace as a word.
        # A number can be part of the word only if a tab delimits the word.
        elif not word_parts or (
            any(map(is_number, word_parts[1:])) and text.partition(b"\t")[2].split() != numbers
        ):
            actual = f"{len(fields) - 1:,} values after {quote_field(fields[0])}"
            raise ParseError(f"line {line:,} has {actual} instead of {dim:,}")
        try:
            rows.append(np.array(list(map(float, numbers)), np.float32))
        except ValueError:
            value = quote_field(next(field for field in numbers if not is_number(field)))
            raise ParseError(f"line {line:,} has {value} instead of a number") from None
        positions.append(line)
        words.append(b" ".join(word_parts))
    return Block("line", positions, _decode_words(words), np.array(rows))


def _decode_words(words: list[bytes]) -> list[str]:
    return decode_text(b"\n".join(words)).split("\n")
