"""Rewrites records with one sequence per line."""

import re
from collections.abc import Iterable, Iterator

from lexwalk.corpus import diagnostics
from lexwalk.corpus.buffers import split_between_words
from lexwalk.corpus.source import RECORD_END, Source
from lexwalk.corpus.unwrapping import unwrap_records
from lexwalk.settings.counting import TextSettings

_UNDECODABLE_STRING = re.compile(r"(?<![^\s\0])[^\s\0\udc80-\udcff]*+[\udc80-\udcff][^\s\0]*")
_HYPHEN = rb"(?<=[A-Za-z\x80-\xbf])(?:-|\xc2\xad|\xe2\x80\x90)"
_HYPHENATED = re.compile(_HYPHEN + rb"[ \t]*\n[ \t\f]*(?=([a-z]|[\xc2-\xf4][\x80-\xbf]+))")
_BLANK_LINE = re.compile(rb"\n(?:[ \t\f\v]|\xc2\xa0)*\n")
_CLOSING_PUNCTUATION = "(?:[\"')\\]]|’|”|»|」|』|）)*"
_TITLES = ("Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Sr", "vs", "cf", "[A-Z]", r"e\.g", r"i\.e")
_NO_ABBREVIATION = "".join(rf"(?<!(?<![\w\x80-\xff]){title}\.)" for title in _TITLES)
_SENTENCE_END = re.compile(
    f"(?:\\.{_NO_ABBREVIATION}|[!?]|…|؟|۔|।|॥){_CLOSING_PUNCTUATION}(?=[ \t\n]|\xa0)"
    f"|(?:。|！|？){_CLOSING_PUNCTUATION}".encode()
)


def read_sequences(source: Source, records: Iterable[bytes]) -> Iterator[bytes]:
    settings = source.settings
    if settings.sequence == "auto":
        records = unwrap_records(source, records)
    for buffer in split_between_words(source, records):
        if settings.skip_bad_records:
            buffer = _remove_undecodable(source, buffer)
        yield _mark_sequences(buffer, settings)


def _remove_undecodable(source: Source, buffer: bytes) -> bytes:
    try:
        buffer.decode()
    except UnicodeDecodeError:
        text, count = _UNDECODABLE_STRING.subn(" ", buffer.decode(errors="surrogateescape"))
        source.diagnostics.add(diagnostics.UNDECODABLE, source.path, count=count)
        return text.encode()
    return buffer


def _mark_sequences(text: bytes, settings: TextSettings) -> bytes:
    if settings.sequence in ("auto", "line") and not settings.rejoin_hyphens:
        return text.replace(RECORD_END, b"\n")
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if settings.rejoin_hyphens:
        text = _HYPHENATED.sub(_replace_hyphen, text)
    if settings.sequence in ("paragraph", "sentence"):
        text = _BLANK_LINE.sub(RECORD_END, text)
    if settings.sequence == "sentence":
        padded_text = text.replace(RECORD_END, b" \0") + b" "  # Whitespace follows every buffer.
        text = _SENTENCE_END.sub(b"\\g<0>" + RECORD_END, padded_text)[:-1]
    if settings.sequence not in ("auto", "line"):
        text = text.replace(b"\n", b" ")
    return text.replace(RECORD_END, b"\n")


def _replace_hyphen(match: re.Match[bytes]) -> bytes:
    """Keep a hyphen before a capital or a digit, as in Anglo-Saxon."""
    character = match[1].decode(errors="replace")[0]
    return b"" if character.isalpha() and not character.isupper() else match[0]
