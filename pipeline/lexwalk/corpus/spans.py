"""Partitions a corpus into byte ranges of its files, and groups those into tasks."""

import codecs
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from lexwalk.corpus.files import CorpusFile
from lexwalk.corpus.formats.detection import FORMATS, HEAD_BYTES, LINE_END, detect_format
from lexwalk.corpus.wrap_detection import RAW_HEAD_BYTES, Wrapping, detect_wrapping
from lexwalk.errors import InputError
from lexwalk.settings.counting import TextSettings
from lexwalk.store.compression import detect_codec

_LOOKAROUND_BYTES = 8
_SEARCH_BYTES = 2**16
_CHUNKS_PER_ANCHOR = 4
_PARAGRAPH_END = rb"\n\r?\n"


@dataclass(frozen=True)
class Span:
    """A byte range of a file. An interior offset is advanced to the format's next boundary."""

    file: CorpusFile
    start: int
    stop: int
    format: str | None = None  # Set if the file is split. Otherwise the task detects it.
    wrapping: Wrapping | None = None  # Set if the file is split, and its lines are to be joined.

    @property
    def size(self) -> int:
        return self.stop - self.start

    def align_range(self, stream: IO[bytes], settings: TextSettings) -> tuple[int, int]:
        """Return `start` and `stop` advanced to boundaries. The range may be empty."""
        pattern = _PARAGRAPH_END if self.wrapping else _get_boundary(self.format, settings)
        if not pattern:
            return self.start, self.stop
        start = self.start and _find_boundary(stream, pattern, self.start, self.stop)
        if start == self.stop:
            return start, start
        return start, _find_boundary(stream, pattern, self.stop, self.file.size)


def plan_spans(
    files: Sequence[CorpusFile], settings: TextSettings, chunk_bytes: int
) -> Iterator[list[Span]]:
    """Split large files and batch small ones into groups of about `chunk_bytes`."""
    group, size = list[Span](), 0
    for file in files:
        # Hash-selected anchors start a group, so editing a file regroups only adjacent files.
        name_hash = zlib.crc32(file.name.encode(errors="replace")) / 2**32
        for span in _split_file(file, settings, chunk_bytes):
            is_anchor = name_hash < span.size / (_CHUNKS_PER_ANCHOR * chunk_bytes)
            is_boundary = size + span.size > chunk_bytes or is_anchor
            if group and is_boundary and not file.shares_stream(group[-1].file):
                yield group
                group, size = [], 0
            group.append(span)
            size += span.size
    yield group


def _split_file(file: CorpusFile, settings: TextSettings, chunk_bytes: int) -> list[Span]:
    single_span = [Span(file, 0, file.size)] if file.size else []
    is_compressed = file.has_compression_suffix and file.suffix != ".parquet"
    if file.size <= chunk_bytes or is_compressed or file.is_spooled or not file.supports_ranges:
        return single_span
    try:
        with file.open() as stream:
            sample = stream.read(len(codecs.BOM_UTF8) + RAW_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {file.path}: {error}.") from None
    head, wrapping = sample[:HEAD_BYTES], None
    format_name = detect_format(file.suffix, head, settings)
    if detect_codec(head) or not (format_name == "parquet" or _get_boundary(format_name, settings)):
        return single_span
    if format_name == "text" and settings.sequence == "auto":
        # The same bytes as `Source.read_text` yields for a file that is not split.
        wrapping = detect_wrapping(sample.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"\xff"))
    starts = range(0, file.size, chunk_bytes)
    return [Span(file, i, min(i + chunk_bytes, file.size), format_name, wrapping) for i in starts]


def _get_boundary(name: str | None, settings: TextSettings) -> bytes:
    """Return the boundary regex of the format `name`, or b"" if it cannot be split by one."""
    if name not in FORMATS or not settings.encoding.startswith("utf-8"):
        return b""
    if name == "text" and settings.has_user_tokenizer:  # It must receive complete sequences.
        return (
            LINE_END
            if settings.sequence in ("auto", "line") and not settings.rejoin_hyphens
            else b""
        )
    return FORMATS[name].boundary


def _find_boundary(stream: IO[bytes], pattern: bytes, start: int, stop: int) -> int:
    """Return the offset of the first match from `start`, but at most `stop`."""
    for offset in range(start, stop, _SEARCH_BYTES):
        lookbehind = min(offset, _LOOKAROUND_BYTES)
        stream.seek(offset - lookbehind)
        window = stream.read(lookbehind + _SEARCH_BYTES + _LOOKAROUND_BYTES)
        if match := re.compile(pattern, re.DOTALL).search(window, lookbehind):
            return min(stop, offset - lookbehind + match.start())
    return stop
