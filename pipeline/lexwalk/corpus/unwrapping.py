"""Rewrites each hard-wrapped record with one paragraph per line. A plain file is one record."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from lexwalk.corpus import diagnostics
from lexwalk.corpus.source import RECORD_END, Source
from lexwalk.corpus.wrap_detection import (
    HEADER_FIELD,
    MARGIN_CHARACTERS,
    MAX_WIDTH,
    RAW_HEAD_BYTES,
    UNSPACED_CHARACTER,
    Wrapping,
    detect_wrapping,
    get_first_word,
    get_indentation,
    get_last_word,
    get_next_word,
    is_sentence_end,
    normalize_newlines,
)

_MAX_LINE_LENGTH = 512  # In characters. A longer line is never joined, so it need not be buffered.
_MAX_PENDING_BYTES = 4 * _MAX_LINE_LENGTH + 8
_HYPHENS, _SOFT_HYPHEN = "-\u2010", "\xad"
_SPECIAL_CHARACTERS = frozenset(MARGIN_CHARACTERS + _HYPHENS + _SOFT_HYPHEN)


def unwrap_records(source: Source, buffers: Iterable[bytes]) -> Iterator[bytes]:
    span = source.span
    if span.format != "text":
        return _RecordUnwrapper(source).unwrap_buffers(buffers)
    # The file is split, so `plan_spans` has sampled its start.
    if not span.wrapping:
        return iter(buffers)
    source.diagnostics.add(diagnostics.UNWRAPPED, source.path, count=not span.start)
    joiner = _LineJoiner(span.wrapping, source.settings.rejoin_hyphens)
    return _RecordUnwrapper(source, joiner).unwrap_buffers(buffers)


def _get_quote_depth(line: str) -> int:
    return line.count(">", 0, len(line) - len(line.lstrip(MARGIN_CHARACTERS))) if ">" in line else 0


class _RecordUnwrapper:
    """Buffers the start of each record until it can be classified, then streams the rest."""

    def __init__(self, source: Source, joiner: "_LineJoiner | None" = None) -> None:
        self._source, self._joiner = source, joiner
        self._is_classified, self._head = joiner is not None, bytearray()

    def unwrap_buffers(self, buffers: Iterable[bytes]) -> Iterator[bytes]:
        for buffer in buffers:
            if RECORD_END not in buffer:
                yield self._append_text(buffer)
                continue
            start, stop = buffer.find(RECORD_END), buffer.rfind(RECORD_END)
            first_record = self._append_text(buffer[:start], is_final=True)
            records = buffer[start:stop]
            if b"\n" in records or b"\r" in records:
                records = RECORD_END.join(map(self._unwrap_record, records.split(RECORD_END)))
            yield b"".join(
                [first_record, records, RECORD_END, self._append_text(buffer[stop + 1 :])]
            )
        yield self._append_text(b"", is_final=True)

    def _unwrap_record(self, text: bytes) -> bytes:
        joiner = self._create_joiner(text)
        return joiner.append_text(text, is_final=True) if joiner else text

    def _append_text(self, text: bytes, is_final: bool = False) -> bytes:
        if not self._is_classified:
            if not is_final and len(self._head) + len(text) < RAW_HEAD_BYTES:
                self._head += text
                return b""
            text, self._head = bytes(self._head) + text, bytearray()
            self._joiner = self._create_joiner(text)
        self._is_classified = not is_final
        return self._joiner.append_text(text, is_final) if self._joiner else text

    def _create_joiner(self, head: bytes) -> "_LineJoiner | None":
        if not (wrapping := detect_wrapping(head)):
            return None
        source = self._source
        name = "the Python iterable" if source.span.file.is_spooled else source.path
        source.diagnostics.add(diagnostics.UNWRAPPED, name)
        return _LineJoiner(wrapping, source.settings.rejoin_hyphens)


class _LineJoiner:
    """Joins the lines of one record, which arrives in buffers that are split at any offset."""

    def __init__(self, wrapping: Wrapping, rejoin_hyphens: bool) -> None:
        self._wrapping, self._rejoin_hyphens = wrapping, rejoin_hyphens
        self._max_length = max(MAX_WIDTH, wrapping.width * 3 // 2)
        self._pending = b""  # The last complete line, and the incomplete line after it.

    def append_text(self, text: bytes, is_final: bool) -> bytes:
        text = self._pending + text
        if is_final:
            return self._join_lines(normalize_newlines(text) + b"\n")[:-1]
        suffix = b"\r" * text.endswith(b"\r")  # The next buffer may start with its LF.
        text = normalize_newlines(text.removesuffix(suffix))
        stop = text.rfind(b"\n") + 1
        if len(text) - stop > _MAX_PENDING_BYTES:
            self._pending = text[-_MAX_PENDING_BYTES:] + suffix
            return self._join_lines(text[:stop]) + text[stop:-_MAX_PENDING_BYTES]
        start = text.rfind(b"\n", 0, max(0, stop - 1)) + 1
        self._pending = text[start:] + suffix
        return self._join_lines(text[: max(0, stop - 1)])

    def _join_lines(self, text: bytes) -> bytes:
        """Return every line but the last, each followed by its separator."""
        wrapping, output = self._wrapping, list[str]()
        is_simple = wrapping.has_blank_separators and not wrapping.splits_words
        max_length = self._max_length if is_simple else 0
        for line, next_line in pairwise(text.decode(errors="surrogateescape").split("\n")):
            # The first two cases are fast paths for `_terminate_line`.
            if not (line and next_line):
                # The previous line may end inside a word, so this line's indentation is removed.
                is_verbatim = wrapping.is_folded or len(line) > _MAX_LINE_LENGTH
                output.append((line if is_verbatim else line.lstrip()) + "\n")
            elif (
                len(line) <= max_length >= len(next_line)
                and line[-1] not in _SPECIAL_CHARACTERS
                and line[0] not in _SPECIAL_CHARACTERS
                and next_line[0] not in _SPECIAL_CHARACTERS
                and ":" not in next_line
            ):
                output.append(line + " ")
            else:
                output.append(self._terminate_line(line, next_line))
        return "".join(output).encode(errors="surrogateescape")

    def _terminate_line(self, line: str, next_line: str) -> str:
        """Return `line` with the separator that replaces its line break."""
        wrapping = self._wrapping
        if len(line) > _MAX_LINE_LENGTH:
            return line + "\n"
        is_split = wrapping.splits_words and wrapping.measure_length(line) == wrapping.width
        text = line if wrapping.is_folded else line.strip()
        if is_split and wrapping.is_folded and len(next_line) <= _MAX_LINE_LENGTH:
            return line
        next_text = next_line.lstrip(MARGIN_CHARACTERS)
        if not next_text or not text.strip(MARGIN_CHARACTERS) or len(next_line) > _MAX_LINE_LENGTH:
            return text + "\n"
        if text[-1] == _SOFT_HYPHEN:
            return text[:-1]
        if self._is_paragraph_end(line.rstrip(), next_line):
            return text + "\n"
        if next_text != next_line.lstrip():  # A quote mark is between the words.
            return text + " "
        if text[-1] in _HYPHENS and text.rstrip(_HYPHENS)[-1:].isalnum():
            return text[:-1] if self._is_inserted_hyphen(text, next_text) else text
        if wrapping.is_unspaced and (
            UNSPACED_CHARACTER.search(text[-1] + next_text[0])
            or (is_split and line[-1] != " " != next_line[0])
        ):
            return text
        return text + " "

    def _is_paragraph_end(self, line: str, next_line: str) -> bool:
        wrapping = self._wrapping
        if len(line) > self._max_length and line.count(" ") > 4:
            return True
        if HEADER_FIELD.match(next_line) and HEADER_FIELD.match(line):
            return True
        if _get_quote_depth(line) != _get_quote_depth(next_line):
            return True
        if wrapping.has_blank_separators:
            return False
        if wrapping.margin is not None and get_indentation(next_line) > wrapping.margin:
            return True
        length = wrapping.measure_length(line + get_next_word(next_line, wrapping.is_unspaced))
        if length > wrapping.width:
            return False
        if length <= wrapping.width - 2 * wrapping.tolerance:
            return True
        is_unindented = wrapping.margin is None
        return is_unindented and is_sentence_end(line) and not next_line.lstrip()[:1].islower()

    def _is_inserted_hyphen(self, line: str, next_line: str) -> bool:
        """True for `gar-` and `den`, and False for `well-` and `known` or `Anglo-` and `Saxon`."""
        if not (line[-2].isalpha() and next_line[0].isalpha()) or next_line[0].isupper():
            return False
        if self._rejoin_hyphens or (vocabulary := self._wrapping.vocabulary) is None:
            return self._rejoin_hyphens
        prefix, suffix = get_last_word(line[:-1]).lower(), get_first_word(next_line).lower()
        if f"{prefix}-{suffix}" in vocabulary:
            return False
        # Short words, such as `in` and `be`, are also common syllables.
        is_compound = all(len(part) > 3 and part in vocabulary for part in (prefix, suffix))
        return prefix + suffix in vocabulary or not is_compound
