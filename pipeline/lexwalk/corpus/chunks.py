"""Reads spans as chunks of UTF-8 that end between words, with one sequence per line."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from importlib import import_module
from itertools import groupby

from lexwalk.corpus import diagnostics
from lexwalk.corpus.archives import READ_ERRORS
from lexwalk.corpus.files import CorpusFile, FileOpener
from lexwalk.corpus.formats.detection import BINARY, FORMATS
from lexwalk.corpus.sequences import read_sequences
from lexwalk.corpus.source import ReaderMemoryError, Source
from lexwalk.corpus.spans import Span
from lexwalk.corpus.user_tokenizer import align_to_sequences
from lexwalk.errors import InputError
from lexwalk.settings.counting import TextSettings

_MAX_BUFFER_BYTES = 2**19


class ChunkReader:
    """Reads a group of spans. A sequence continues across chunks, and ends with its file."""

    def __init__(
        self, spans: list[Span], settings: TextSettings, chunk_bytes: int, memory_bytes: int
    ) -> None:
        self._spans, self._settings, self._memory_bytes = spans, settings, memory_bytes
        self._chunk_bytes, self._buffer_bytes = chunk_bytes, min(_MAX_BUFFER_BYTES, chunk_bytes)
        self.diagnostics = diagnostics.ReadDiagnostics()
        self.consumed_bytes = 0  # Measured in stored bytes, before decompression.

    def __iter__(self) -> Iterator[bytearray]:
        chunk = bytearray()
        for buffer in self._read_spans():
            if len(chunk) >= self._chunk_bytes * 1.01:  # A span extends to its next boundary.
                yield chunk
                chunk = bytearray()
            chunk += buffer
        yield chunk

    def raise_decoding_error(self) -> None:
        """Reread the spans, to report the file and offset of invalid UTF-8."""
        for _ in self._read_spans(validates_utf8=True):
            pass

    def _read_spans(self, validates_utf8: bool = False) -> Iterator[bytes]:
        for file, spans in groupby(self._spans, lambda span: span.file.archive or span.file):
            with closing(FileOpener(partial(self._reserve_window, file))) as opener:
                try:
                    for span in spans:
                        yield from self._read_span(span, opener, validates_utf8)
                except InputError:
                    _reject_modified_file(file)
                    raise
            _reject_modified_file(file)

    def _reserve_window(self, archive: CorpusFile, purpose: str, size: int) -> None:
        if size > self._memory_bytes:
            raise ReaderMemoryError(size, f"{purpose} of {archive.path}")

    def _read_span(self, span: Span, opener: FileOpener, validates_utf8: bool) -> Iterator[bytes]:
        file, initial_bytes, offset = span.file, self.consumed_bytes, span.start
        settings, sizes = self._settings, (self._buffer_bytes, self._memory_bytes)
        try:
            with opener.open_file(file) as stream:
                source = Source(span, stream, settings, *sizes, self.diagnostics, validates_utf8)
                buffers = read_sequences(source, read_records(source))
                buffers = align_to_sequences(buffers) if settings.has_user_tokenizer else buffers
                for buffer in buffers:
                    self.diagnostics.add(diagnostics.TEXT_BYTES, count=len(buffer))
                    offset = stream.tell()
                    span_bytes = source.consumed_bytes or max(0, offset - span.start)
                    self.consumed_bytes = initial_bytes + min(span.size, span_bytes)
                    yield buffer
        except READ_ERRORS as error:
            message = f"Cannot read {file.path} beyond byte {offset:,}: {error}"
            if isinstance(error, EOFError):
                message = f"{file.path} is truncated at byte {file.size:,}"
            raise InputError(f"{message}. Replace or exclude the file.") from None
        self.consumed_bytes = initial_bytes + span.size


def read_records(source: Source) -> Iterable[bytes]:
    if source.span.file.is_spooled:
        return source.buffers
    if entry := FORMATS.get(source.format):
        source.diagnostics.add(
            diagnostics.FORMAT_TOPIC_PREFIX + entry.title, count=not source.span.start
        )
        return import_module(f"lexwalk.corpus.formats.{entry.module}").read_records(source)
    if source.format == BINARY:
        hint = (
            "For UTF-16 text, pass --encoding utf-16. For 7z or RAR, extract it. Or pass --exclude"
        )
        raise InputError(f"{source.path} contains NUL bytes. {hint}.")
    source.diagnostics.add(diagnostics.UNSUPPORTED_FORMAT + source.format, source.path)
    return ()


def _reject_modified_file(file: CorpusFile) -> None:
    try:
        if not file.is_spooled:
            file.verify()
    except InputError as error:
        cause = "A file has changed since the corpus was listed, or a worker has another version"
        raise InputError(f"{cause}: {error}. Rerun when no process is writing to it.") from None
