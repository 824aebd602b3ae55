"""An open span: the input of a format's reader, its memory limit and its error reporting."""

import codecs
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import IO

from lexwalk.corpus.archives import create_expansion_error
from lexwalk.corpus.diagnostics import EMPTY, SKIPPED, ReadDiagnostics
from lexwalk.corpus.formats.detection import HEAD_BYTES, PARQUET_MAGIC, detect_format
from lexwalk.corpus.spans import Span
from lexwalk.errors import InputError
from lexwalk.settings.counting import TextSettings
from lexwalk.store.compression import decompress, detect_codec

RECORD_END = b"\0"
MISSING_FIELD = "there is no field"
MIB = 2**20
MAX_RECORD_BYTES = 128 * MIB
_COPIES_PER_RECORD = 2.1
_MAX_FIELD_NAMES = 30
# Undecodable input becomes a byte that is invalid UTF-8 too, so that it is skipped later.
codecs.register_error("lexwalk-mark", lambda error: ("\udcff", getattr(error, "end", 0)))


class ReaderMemoryError(InputError):
    """`args` are the required bytes and their purpose. A file's longest record and compression
    window are unknown until it is read, so the job is rerun with a higher `memory_bytes`."""


@dataclass
class Source:
    span: Span
    stream: IO[bytes]
    settings: TextSettings
    buffer_bytes: int
    memory_bytes: int  # The limit for the reader, excluding the chunk that is being tokenised.
    diagnostics: ReadDiagnostics
    validates_utf8: bool = False  # Locates an error. `tokenize` validates each string only once.
    is_compressed: bool = False
    consumed_bytes: int | None = None  # Set by a reader whose progress is not `stream.tell()`.

    def __post_init__(self) -> None:
        self.path, self._reservations = self.span.file.path, dict[str, int]()
        self._start, self._stop = self.span.align_range(self.stream, self.settings)
        self.buffers = self._read_buffers()

    @cached_property
    def format(self) -> str:
        if self.span.format:
            return self.span.format
        head = self._read_head(HEAD_BYTES)
        self.buffers = chain(head, self.buffers)
        return detect_format(self.span.file.suffix, b"".join(head)[:HEAD_BYTES], self.settings)

    def read_text(self) -> Iterator[bytes]:
        """Yield UTF-8 without a byte order mark, split at arbitrary offsets."""
        encoding, head = self.settings.encoding, b"".join(self._read_head(len(codecs.BOM_UTF8)))
        if head.startswith(codecs.BOM_UTF8) and not encoding.startswith("utf-8"):
            message = f"{self.path} has a UTF-8 byte order mark, but --encoding is {encoding}"
            raise InputError(f"{message}. Save all files of the corpus in one encoding.")
        buffers: Iterator[bytes] = chain([head], self.buffers)
        if self.validates_utf8 or not encoding.startswith("utf-8"):
            buffers = filter(None, self._transcode_buffers(buffers))
        offset = self._start
        for buffer in chain([next(buffers, b"").removeprefix(codecs.BOM_UTF8)], buffers):
            if (index := buffer.find(b"\0")) >= 0 and not self.settings.skip_bad_records:
                message = f"there is a NUL byte, in {format_excerpt(buffer, index)}"
                self.reject_record(f"near byte {offset + index:,}", message)
            offset += len(buffer)
            yield buffer.replace(b"\0", b"\xff") if index >= 0 else buffer

    def read_lines(self, limit: int = MAX_RECORD_BYTES) -> Iterator[tuple[int, list[bytes]]]:
        """Yield (number of the first line, complete lines with their terminators) in batches."""
        lineno, size, pending = 1, 0, list[bytes]()
        for buffer in filter(None, _keep_crlf_intact(self.read_text())):
            # Searching for one byte is several times as fast as searching for either of two.
            lines = buffer.splitlines(True) if b"\r" in buffer else io.BytesIO(buffer).readlines()
            tail = b"" if buffer.endswith((b"\r", b"\n")) else lines.pop()
            previous_size, size = size, size + len(lines[0] if lines else tail)
            if previous_size <= limit < size:
                self.reject_length(lineno, limit)
            if size > limit:
                pending.clear()
            else:
                self.reserve_record(size, limit)
                pending.append(lines[0] if lines else tail)
            if lines:
                lines[0], pending, size = b"".join(pending) or b"\n", [tail], len(tail)
                yield lineno, lines
                lineno += len(lines)
        if last_line := b"".join(pending):
            pending.clear()
            yield lineno, [last_line]

    def reserve_memory(self, purpose: str, size: float) -> None:
        """Replace any earlier reservation for `purpose`."""
        self._reservations[purpose] = int(size)
        if (total_bytes := sum(self._reservations.values())) > self.memory_bytes:
            raise ReaderMemoryError(total_bytes, f"{purpose} of {self.path}")

    def reserve_record(self, size: int, limit: int = MAX_RECORD_BYTES) -> None:
        """A format with a lower `limit` uses proportionally more memory per byte."""
        self.reserve_memory("a long record", size * _COPIES_PER_RECORD * MAX_RECORD_BYTES / limit)

    def reject_record(self, location: int | str, message: str, hint: str = "Correct it") -> None:
        """Return only if the record is to be skipped. An integer `location` is a line number."""
        if not self.settings.skip_bad_records:
            location = self._format_line(location) if isinstance(location, int) else location
            hint += ", or pass --skip-bad-records"
            raise InputError(f"{self.path}, {location}: {message}. {hint}.")
        self.diagnostics.add(SKIPPED, self.path)

    def reject_length(self, location: int | str, limit: int = MAX_RECORD_BYTES) -> None:
        message = f"the record is longer than the limit of {limit // MIB} MiB"
        self.reject_record(location, message, "Split it, save it as plain text, which has no limit")

    def validate_utf8(self, location: str, text: bytes) -> None:
        """For the formats that are UTF-8 regardless of --encoding."""
        if self.validates_utf8 and text.decode(errors="ignore").encode() != text:
            self.reject_record(location, "the text is not UTF-8")

    def join_records(self, texts: list[bytes]) -> bytes:
        self.diagnostics.add(EMPTY, self.path, count=texts.count(b""))
        if RECORD_END in b"".join(texts):
            texts = [text.replace(RECORD_END, b" ") for text in texts]
        return RECORD_END.join([*texts, b""])

    def _read_buffers(self) -> Iterator[bytes]:
        self.stream.seek(self._start)
        if not self.span.format:
            magic = self.stream.read(16)
            self.stream.seek(0)
            if codec := detect_codec(magic):
                self.is_compressed = True
                yield from self._decompress_buffers(codec)
                return
            # Parquet writers name a file after its internal codec.
            if self.span.file.has_compression_suffix and not magic.startswith(PARQUET_MAGIC):
                raise OSError("it has a compression suffix but is not compressed")
        yield from self._read_range(self._start, self._stop)

    def _decompress_buffers(self, codec: str) -> Iterator[bytes]:
        file, size = self.span.file, 0
        for buffer in decompress(codec, self.stream, self.buffer_bytes, self.reserve_memory):
            if file.archive and 0 < file.max_content_bytes < (size := size + len(buffer)):
                raise create_expansion_error(file.archive.path)
            yield buffer

    def _read_range(self, start: int, stop: int) -> Iterator[bytes]:
        for offset in range(start, stop, self.buffer_bytes):
            yield self.stream.read(min(self.buffer_bytes, stop - offset))

    def _read_head(self, min_bytes: int) -> list[bytes]:
        head: list[bytes] = []
        while min_bytes > 0 and (buffer := next(self.buffers, b"")):
            head.append(buffer)
            min_bytes -= len(buffer)
        return head

    def _format_line(self, lineno: int) -> str:
        """Convert a line number in the span to one in the file. This moves the stream."""
        if self._start:
            self.stream.seek(0)
            for buffer in _keep_crlf_intact(self._read_range(0, self._start)):
                lineno += buffer.count(b"\n") + buffer.count(b"\r") - buffer.count(b"\r\n")
        return f"line {lineno:,}"

    def _transcode_buffers(self, buffers: Iterable[bytes]) -> Iterator[bytes]:
        encoding = self.settings.encoding
        errors = "lexwalk-mark" if self.settings.skip_bad_records else "strict"
        decoder, offset, lineno = codecs.getincrementaldecoder(encoding)(errors), self._start, 1
        try:
            for buffer in chain(filter(None, buffers), [b""]):
                offset += len(buffer)
                text = decoder.decode(buffer, final=not buffer).encode(errors="surrogateescape")
                lineno += text.count(b"\n")
                yield text
        except UnicodeError as error:
            location = ""
            if isinstance(error, UnicodeDecodeError):
                lineno += error.object[: error.start].decode(encoding, "ignore").count("\n")
                offset += error.start - len(error.object)
                excerpt = format_excerpt(error.object, error.start)
                location = f" in {self._format_line(lineno)}, at byte {offset:,}, in {excerpt}"
            hint = "Pass its --encoding, such as cp1252 or utf-16, or pass --skip-bad-records"
            raise InputError(f"{self.path} is not {encoding} text{location}. {hint}.") from None


def format_excerpt(data: bytes, index: int) -> str:
    return repr(data[max(0, index - 20) : index + 10])


def format_missing_field(field: str, fields: Iterable[object]) -> str:
    names = [repr(str(name)[:40]) for name in fields]
    listing = ", ".join(names[:_MAX_FIELD_NAMES]) + " and more" * (len(names) > _MAX_FIELD_NAMES)
    return f"{MISSING_FIELD} {field!r}, only {listing or 'an empty record'}"


def _keep_crlf_intact(buffers: Iterable[bytes]) -> Iterator[bytes]:
    pending = b""
    for buffer in filter(None, buffers):
        yield pending + buffer.removesuffix(b"\r")
        pending = b"\r" if buffer.endswith(b"\r") else b""
    yield pending
