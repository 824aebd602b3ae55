"""Splits a stream of text into buffers that end between words."""

import re
from collections.abc import Iterable, Iterator

from lexwalk.corpus.formats.detection import WORD_END
from lexwalk.corpus.source import RECORD_END, Source
from lexwalk.settings.counting import TextSettings
from lexwalk.settings.word_boundaries import compile_pattern, find_last_boundary

_MAX_PENDING_BYTES = 2**20
_LONG_WORD_AFFIX_LENGTH = 2**15
_LAST_WORD_END = re.compile(rb".*(?=" + WORD_END + rb")", re.DOTALL)


def split_between_words(source: Source, buffers: Iterable[bytes]) -> Iterator[bytes]:
    """Prepend each buffer's last word to the next buffer, so that no match spans two buffers."""
    pending, step_bytes = b"", 2 * source.buffer_bytes
    for buffer in buffers:
        for start in range(0, len(buffer), step_bytes):
            text, end = pending + buffer[start : start + step_bytes], 0
            if text.endswith(RECORD_END):
                end = len(text)
            elif match := _LAST_WORD_END.match(text, max(0, len(pending) - 1)):
                end = match.end()
            elif len(text) > _MAX_PENDING_BYTES:
                text, end = _split_unspaced_text(text, source.settings)
            pending = text[end:]
            if end:
                yield text[:end]
    if pending:
        yield pending


def _split_unspaced_text(text: bytes, settings: TextSettings) -> tuple[bytes, int]:
    """Split at the last word boundary. Truncate a long word to a prefix and suffix."""
    # A surrogate represents a byte of an incomplete character.
    string = text.decode(errors="surrogateescape")
    if settings.tokenizer == "words":
        end = find_last_boundary(string, settings.numbers_as_words)
    else:
        # The sequences of a user's tokenizer are reassembled later.
        separator = r"[^\udc80-\udcff]" if settings.has_user_tokenizer else r"[\s\x1c-\x1f\ufeff]"
        end = match.end() if (match := compile_pattern(f"(?r){separator}").search(string)) else 0
    head, tail = string[:end].encode(errors="surrogateescape"), string[end:]
    if len(tail) > 2 * _LONG_WORD_AFFIX_LENGTH:
        tail = tail[:_LONG_WORD_AFFIX_LENGTH] + tail[-_LONG_WORD_AFFIX_LENGTH:]
    return head + tail.encode(errors="surrogateescape"), len(head)
