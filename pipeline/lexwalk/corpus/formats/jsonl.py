"""JSON Lines: one object or list per line, as in C4, Dolma and WikiExtractor's --json."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import msgspec

from lexwalk.corpus.formats import json_array
from lexwalk.corpus.formats.records import encode_record, replace_lone_surrogates
from lexwalk.corpus.formats.wikiextractor import unescape_html
from lexwalk.corpus.source import MIB, RECORD_END, Source, format_excerpt

# A line from WikiExtractor, which escapes HTML in JSON too.
_ARTICLE_START = re.compile(rb'(?:\xef\xbb\xbf)?{"id": ?"\d+", ?"revid": ?"\d+", ?"url"')
_SECOND_LINE = re.compile(rb"\n{(?<=[}\r]\n{)")
_LONG_LINE_BYTES = 2 * MIB
_MAX_FALLBACK_BYTES = 16 * MIB
_FALLBACK_MEMORY_FACTOR = 40  # Reached by a list of short strings.
_DECODE_ERRORS = (ValueError, msgspec.DecodeError, RecursionError)
_STRING_FRAGMENT = re.compile(  # It never splits a character, an escape or a surrogate pair.
    rb"(?s)(?:[^\\]{1,256}[\x80-\xbf]*|\\u[dD][89abAB]..\\u....|\\u....|\\.){1,2048}"
)


def read_records(source: Source) -> Iterator[bytes]:
    if not source.span.start and _may_wrap_records(source):
        yield from json_array.read_records(source)
        return
    decoder = _get_decoder(source.settings.text_field, str)
    for line_number, lines in source.read_lines():
        if any(map(_ARTICLE_START.match, (*lines[:2], lines[-1]))):
            lines = [unescape_html(x, rb"\"") if _ARTICLE_START.match(x) else x for x in lines]
        if lines[0].isspace():  # A span starts with the previous line's terminator.
            line_number, lines = line_number + 1, lines[1:]
        elif len(lines[0]) > _LONG_LINE_BYTES:  # Only the first line can exceed one buffer.
            yield from _parse_long_line(source, line_number, lines.pop(0))
            line_number += 1
        texts = []
        if source.settings.list_items != "tokens":
            with suppress(*_DECODE_ERRORS):
                texts = [record.text.encode() for record in decoder.decode_lines(b"".join(lines))]
        if len(texts) != len(lines):
            results = (_parse_line(source, *pair) for pair in enumerate(lines, line_number))
            texts = [text for text in results if text is not None]
        yield source.join_records(texts)


def _may_wrap_records(source: Source) -> bool:
    """Whether the file starts with an object that fills it, or its first MiB, on one line and has
    no string in `text_field`. Minified JSON such as `{"data": [...]}` is detected as JSON Lines."""
    buffers, head_bytes, has_second_line = list[bytes](), 0, False
    while head_bytes < MIB and not has_second_line and (buffer := next(source.buffers, b"")):
        buffers.append(buffer)
        has_second_line = bool(_SECOND_LINE.search(buffer, 0, MIB - head_bytes))
        head_bytes += len(buffer)
    source.buffers = chain(buffers, source.buffers)
    if has_second_line:
        return False
    head = b"".join(buffers)
    if source.span.format and len(head) < min(MIB, source.span.file.size - len(b"\r\n")):
        return False  # Another span has the next line.
    text = head[:MIB].decode(source.settings.encoding, "ignore").lstrip("\ufeff").strip()
    if not text.startswith("{") or "\n" in text or "\r" in text:
        return False
    match = re.search(rf'\[\s*{{|"{re.escape(source.settings.text_field)}"\s*:\s*(")', text)
    return not (match and match[1])


@cache
def _get_decoder(field: str, field_type: Any) -> Any:
    """The decoder allocates nothing for other fields."""
    record = msgspec.defstruct("Record", [("text", field_type)], rename={"text": field}, gc=False)
    return msgspec.json.Decoder(record)


def _parse_long_line(source: Source, line_number: int, line: bytes) -> Iterator[bytes]:
    """Decode in fragments, because one Python string could take 4 bytes per input byte."""
    try:
        raw_value = memoryview(
            _get_decoder(source.settings.text_field, msgspec.Raw).decode(line).text
        )
        is_string = raw_value[0] == ord('"') and all(_decode_fragments(raw_value))
    except _DECODE_ERRORS:
        is_string = False
    if not is_string and (repaired_line := replace_lone_surrogates(line)) != line:
        source.reserve_memory("a repaired record", 2 * len(line))
        yield from _parse_long_line(source, line_number, repaired_line)
    elif is_string and source.settings.list_items != "tokens":
        yield from (fragment.replace(RECORD_END, b" ") for fragment in _decode_fragments(raw_value))
        yield RECORD_END
    elif (text := _parse_line(source, line_number, line)) is not None:
        yield source.join_records([text])


def _decode_fragments(literal: memoryview) -> Iterator[bytes]:
    for match in _STRING_FRAGMENT.finditer(literal[1:-1]):
        yield msgspec.json.decode(b'"%b"' % match[0]).encode()


def _parse_line(source: Source, line_number: int, line: bytes) -> bytes | None:
    """Return None if the line is blank or skipped."""
    field, hint = source.settings.text_field, "Write one JSON object per line"
    line = line.removeprefix(codecs.BOM_UTF8)
    if line.isspace() or not line:
        return None
    if len(line) > _MAX_FALLBACK_BYTES:
        message = f"it exceeds {_MAX_FALLBACK_BYTES // MIB} MiB and has no string in {field!r}"
        source.reject_record(line_number, message, hint)
        return None
    if len(line) > _LONG_LINE_BYTES // 8:
        source.reserve_memory("a decoded record", _FALLBACK_MEMORY_FACTOR * len(line))
    try:
        record = _decode_line(line, field)
    except UnicodeDecodeError as error:
        excerpt, hint = format_excerpt(line, error.start), "Pass its --encoding"
        message = f"it is not {source.settings.encoding} text, in {excerpt}"
    except json.JSONDecodeError as error:
        message = f"it is not JSON ({error.msg}: character {error.pos + 1:,})"
        hint += ", pass --corpus-format text if it is plain text"
    except (ValueError, RecursionError) as error:
        message, hint = str(error), "Correct it"
    else:
        if isinstance(record, dict | list):
            return encode_record(source, line_number, record)
        message = "it is not a JSON object or array"
    source.reject_record(line_number, message, hint)
    return None


def _decode_line(line: bytes, field: str) -> Any:
    """Fall back to `json`, which accepts NaN and lone surrogates, and locates a syntax error."""
    try:
        if line.startswith(b"[") or "." in field:
            return msgspec.json.decode(line)
        return {field: _get_decoder(field, Any).decode(line).text}
    except _DECODE_ERRORS:
        return json.loads(line.decode(), strict=False, parse_constant=lambda _: None)
