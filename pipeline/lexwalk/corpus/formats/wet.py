"""Common Crawl's WET files: the text of each page is a WARC record of type `conversion`."""

import io
from collections.abc import Iterator

from warcio.statusandheaders import StatusAndHeadersParser

from lexwalk.corpus.diagnostics import SKIPPED
from lexwalk.corpus.source import MAX_RECORD_BYTES, Source
from lexwalk.errors import InputError

_WARC_PREFIX = b"WARC/"
_MAX_HEADER_BYTES = 2**16
_MAX_PAGE_BYTES = MAX_RECORD_BYTES // 2
# warcio's record iterator is not used: it accepts a truncated file and a wrong Content-Length.
_HEADER_PARSER = StatusAndHeadersParser([], verify=False)
_DOWNLOAD_HINT = "Download the file again"


class _IteratorStream(io.RawIOBase):
    def __init__(self, buffers: Iterator[bytes]) -> None:
        self._buffers, self._pending = filter(None, buffers), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._pending or memoryview(next(self._buffers, b""))
        size = min(len(data), len(buffer))
        buffer[:size], self._pending = data[:size], data[size:]
        return size


def read_records(source: Source) -> Iterator[bytes]:
    stream = io.BufferedReader(_IteratorStream(source.buffers))
    line, record_number = _read_nonblank_line(stream), 0
    while line:
        record_number += 1
        location, (warc_type, length) = f"record {record_number:,}", _read_header(stream, line)
        line = b""
        if warc_type == "response":
            raise InputError(f"{source.path} contains raw web pages. Use the crawl's WET files.")
        if length is None:
            source.reject_record(
                location, "its WARC header is malformed or truncated", _DOWNLOAD_HINT
            )
        elif length > _MAX_PAGE_BYTES:
            source.reject_length(location, _MAX_PAGE_BYTES)
        else:
            source.reserve_record(length, _MAX_PAGE_BYTES)
            text, line = stream.read(length), _read_nonblank_line(stream)
            if len(text) != length or (line and not line.startswith(_WARC_PREFIX)):
                message = f"it is truncated, or its Content-Length of {length:,} is wrong"
                source.reject_record(location, message, _DOWNLOAD_HINT)
                source.diagnostics.add(SKIPPED, count=text.count(b"\n" + _WARC_PREFIX))
            elif warc_type == "conversion":
                source.validate_utf8(location, text)
                yield source.join_records([text])
        # After a bad record, resynchronise at the next header.
        while not line.startswith(_WARC_PREFIX) and (line := _read_nonblank_line(stream)):
            pass


def _read_nonblank_line(stream: io.BufferedIOBase) -> bytes:
    while (line := stream.readline(_MAX_HEADER_BYTES)).isspace():
        pass
    return line.removeprefix("\ufeff".encode())


def _read_header(stream: io.BufferedIOBase, version: bytes) -> tuple[str | None, int | None]:
    header = bytearray(version)
    while len(header) < _MAX_HEADER_BYTES and (line := stream.readline(_MAX_HEADER_BYTES)).strip():
        header += line
    fields = _HEADER_PARSER.parse(io.BytesIO(header))
    warc_type, length = fields.get_header("WARC-Type"), fields.get_header("Content-Length", "")
    is_valid = version.startswith(_WARC_PREFIX) and length.isdecimal() and len(length) < 20
    return warc_type, int(length) if warc_type and is_valid else None
