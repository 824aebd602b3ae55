"""The table of corpus formats, and their detection from a file's suffix and first bytes."""

import codecs
import json
import re
from typing import NamedTuple

from lexwalk.settings.counting import TextSettings

HEAD_BYTES = 2**16
_MAGIC_BYTES = 1024
PARQUET_MAGIC = b"PAR1\x15"
BINARY = "binary"
# The first whitespace after a word, unless the word ends in a hyphen and may continue.
WORD_END = rb"[ \t\r\n\0](?<=[^ \t\r\n\f\v\0-].)(?<!\xc2[\xa0\xad].)(?<!\xe2\x80\x90.)"
LINE_END = rb"[\r\n](?<!\r.)"
_DOC_TAG = r"<doc (id|url|title)="


class Format(NamedTuple):
    title: str
    module: str  # Defines `read_records`. It is imported only when a file needs it.
    suffixes: str = ""
    prefix: str = ""  # A regex for the start of a file, which takes precedence over its suffix.
    boundary: bytes = b""  # A regex for the offsets at which a task can start reading.


FORMATS = {
    "text": Format("plain text", "text", boundary=WORD_END),
    "jsonl": Format("JSON Lines", "jsonl", ".jsonl .json .ndjson", boundary=LINE_END),
    "json": Format("JSON", "json_array"),
    "parquet": Format("Parquet", "parquet", ".parquet"),
    "csv": Format("CSV", "tables", ".csv"),
    "tsv": Format("TSV", "tables", ".tsv"),
    "unquoted-tsv": Format("TSV", "tables"),
    "wikiextractor": Format("WikiExtractor", "wikiextractor", "", _DOC_TAG, b"\n<doc "),
    "wet": Format("WET", "wet", ".wet", r"WARC/\d\.\d+\s+WARC-"),
}
FORMAT_TITLES = {name: entry.title for name, entry in FORMATS.items()}
FORMAT_BY_SUFFIX = {suffix: name for name in FORMATS for suffix in FORMATS[name].suffixes.split()}
OFFICE = "office documents, not text"
_PDF, _MARKUP = "PDF, not text", "raw XML or HTML, not text"
_UNSUPPORTED_BY_SUFFIX = {
    ".pdf": _PDF,
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".ico"), "images"),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".docx", ".odt", ".pptx", ".epub"), OFFICE),
    **dict.fromkeys((".xml", ".html", ".htm", ".xhtml"), _MARKUP),
}
_MAGIC_BY_FORMAT = {
    "parquet": PARQUET_MAGIC,
    _PDF: rb"%PDF-\d",
    "images": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}"
    rb"|....ftyp(hei|avi)",
    OFFICE: rb"\xd0\xcf\x11\xe0|{\\rtf"
    rb"|PK\x03\x04.*(\[Content_Types\]|mimetype|docProps/|word/|xl/)",
}
_MARKUP_PREFIX = re.compile(
    r"(?is)<\?xml\s|<!doctype\s|<(html|mediawiki|svg)[\s>]"
    # Two consecutive tags and a closing tag, unless they are a language model's special tokens.
    r"|<(?!s>|unk>|bos>)[\w!][^<>]*>\s*<\w[^<>]*>.*</\w"
)
_OBJECT_PREFIX = re.compile(r'(\[\s*)?{\s*"[^"\n]*"\s*:')
_WHITESPACE = re.compile(r"[\s\ufeff]*")
_JSON_DECODER = json.JSONDecoder(strict=False)
_MAX_JSON_VALUES = 4
_MAX_JSON_TOKEN_LENGTH = 12


def detect_format(suffix: str, head: bytes, settings: TextSettings) -> str:
    """Return a key of FORMATS, BINARY or the description of an unsupported file type."""
    for name, magic in _MAGIC_BY_FORMAT.items():
        if re.match(magic, head[:_MAGIC_BYTES], re.DOTALL):
            return name
    text = head[:_MAGIC_BYTES].decode(settings.encoding, "ignore").lstrip("\ufeff \t\r\n")
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if text.count("\0") > 1 or (is_utf16 and settings.encoding.startswith("utf-8")):
        return _UNSUPPORTED_BY_SUFFIX.get(suffix, BINARY)
    if settings.corpus_format != "auto":
        return settings.corpus_format
    if text.startswith(("[", "{")):
        json_text = head.decode(settings.encoding, "ignore").lstrip("\ufeff \t\r\n")
        if json_format := _detect_json(suffix, json_text, len(head) >= HEAD_BYTES):
            return json_format
    for name, entry in FORMATS.items():
        if entry.prefix and re.match(entry.prefix, text):
            return name
    # Markup with a record format's suffix is a failed download, which that reader rejects.
    by_suffix = FORMAT_BY_SUFFIX.get(suffix) or _UNSUPPORTED_BY_SUFFIX.get(suffix)
    return by_suffix or (_MARKUP if _MARKUP_PREFIX.match(text) else "text")


def _detect_json(suffix: str, text: str, is_truncated: bool) -> str | None:
    """Return "jsonl", "json", or None for prose that starts with a bracket."""
    ends, is_valid = _scan_json(text, is_truncated)
    is_json = FORMAT_BY_SUFFIX.get(suffix) == "jsonl" or _OBJECT_PREFIX.match(text)
    if not is_json and not (is_valid and re.search('[",]', text)):
        return None
    first_line, *rest = re.split(r"[\r\n]", text, maxsplit=1)
    first_line, has_more_lines = first_line.rstrip(), bool("".join(rest).strip())
    if ends and ends[0] != len(first_line):  # A value spans lines, or a line has several.
        return "json" if is_valid or ends[0] > len(first_line) else "jsonl"
    if not ends and has_more_lines and (is_valid or first_line in ("[", "{")):
        return "json"
    if text.startswith("{") or (ends and has_more_lines):
        return "jsonl"
    # A single array is one sequence in a JSON Lines file, and otherwise a list of records.
    return "jsonl" if suffix in (".jsonl", ".ndjson") and not _OBJECT_PREFIX.match(text) else "json"


def _scan_json(text: str, is_truncated: bool) -> tuple[list[int], bool]:
    """Return the end offsets of the first values, and whether `text` is JSON that far."""
    ends, offset = list[int](), 0
    try:
        while offset < len(text) and len(ends) < _MAX_JSON_VALUES:
            ends.append(_JSON_DECODER.raw_decode(text, offset)[1])
            offset = next(_WHITESPACE.finditer(text, ends[-1])).end()
    except json.JSONDecodeError as error:
        is_at_end = len(text) - error.pos <= _MAX_JSON_TOKEN_LENGTH
        return ends, is_truncated and (is_at_end or error.msg.startswith("Unterminated"))
    except (ValueError, RecursionError):
        return ends, False
    return ends, True
