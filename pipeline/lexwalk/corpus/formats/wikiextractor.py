"""WikiExtractor's files: each article is between a `<doc ...>` line and a `</doc>` line."""

import codecs
import re
from collections.abc import Iterator

from lexwalk.corpus.source import MAX_RECORD_BYTES, Source

_MAX_ARTICLE_BYTES = MAX_RECORD_BYTES // 4
_TAG_ONLY_LINE = re.compile(rb'[^>"]*(?:"[^"]*"[^>"]*)*>\s*|.*">\s*')
_DOC_TAGS = (b"<doc ", codecs.BOM_UTF8 + b"<doc ", b"</doc>")
_UNCLOSED_ERROR = "this <doc> has no </doc>, so it is truncated", "Extract it again"


def read_records(source: Source) -> Iterator[bytes]:
    article, doc_lineno, is_skipping = bytearray(), 0, False  # doc_lineno is 0 outside a <doc>.
    for first_lineno, lines in source.read_lines(_MAX_ARTICLE_BYTES):
        texts = []
        for line_number, line in enumerate(lines, first_lineno):
            is_tag = line.startswith(_DOC_TAGS)
            if is_tag and not _TAG_ONLY_LINE.fullmatch(line):
                source.reject_record(line_number, "there is text on the line of a <doc> tag")
            if is_tag and not line.startswith(b"</"):
                if doc_lineno:
                    source.reject_record(doc_lineno, *_UNCLOSED_ERROR)
                article, doc_lineno, is_skipping = bytearray(), line_number, False
            elif doc_lineno and is_tag:
                texts.append(unescape_html(bytes(article)))
                doc_lineno = 0
            elif doc_lineno:
                article += line
                if len(article) > _MAX_ARTICLE_BYTES:
                    source.reject_length(doc_lineno, _MAX_ARTICLE_BYTES)
                    doc_lineno, is_skipping = 0, True
            elif not (is_skipping or line.isspace()):
                source.reject_record(line_number, "there is text outside any <doc>")
                is_skipping = True
        source.reserve_record(len(article), _MAX_ARTICLE_BYTES)
        yield source.join_records(texts)
    if doc_lineno:
        source.reject_record(doc_lineno, *_UNCLOSED_ERROR)


def unescape_html(text: bytes, quote: bytes = b'"') -> bytes:
    if b"&" in text:
        text = text.replace(b"&lt;", b"<").replace(b"&gt;", b">")
        text = text.replace(b"&quot;", quote).replace(b"&amp;", b"&")
    return text
