"""Streaming decompression of gzip, bzip2, xz and zstd."""

import bz2
import gzip
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import islice
from typing import IO, Any

ReserveMemory = Callable[[str, int], None]  # Receives a purpose and a size in bytes.
COMPRESSION_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
TAR_SUFFIXES = (".tgz", ".tbz", ".tbz2", ".txz", ".tzst")
_READ_BYTES = 2**16
_MIN_WINDOW_BYTES, _MAX_WINDOW_BYTES = 2**23, 2**31
_MAGIC_BY_CODEC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\(\xb5/\xfd|[P-_]\*M\x18",  # A parallel compressor starts with a skippable frame.
}


def detect_codec(head: bytes) -> str | None:
    """Use the magic number, because downloads are often misnamed."""
    return next((codec for codec, magic in _MAGIC_BY_CODEC.items() if re.match(magic, head)), None)


def import_zstd() -> Any:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def decompress(codec: str, file: IO[bytes], size: int, reserve: ReserveMemory) -> Iterator[bytes]:
    """Yield up to `size` bytes at a time. Corrupt input raises OSError, EOFError or zlib.error."""
    if codec == "gzip":
        with gzip.open(file) as stream:
            yield from iter(partial(stream.read, size), b"")
    elif codec == "bz2":
        yield from _decompress_streams(bz2.BZ2Decompressor, file, size)
    else:
        # The libraries reject a window over the limit without reporting its size, so double it.
        window_bytes, buffer_count = _MIN_WINDOW_BYTES, 0
        while True:
            reserve("the compression window", window_bytes)
            factory, error_type = _configure_codec(codec, window_bytes)
            try:
                for buffer in islice(_decompress_streams(factory, file, size), buffer_count, None):
                    buffer_count += 1
                    yield buffer
                return
            except error_type as error:
                if "memory" not in str(error).lower() or window_bytes == _MAX_WINDOW_BYTES:
                    raise OSError(error) from None
            window_bytes *= 2
            file.seek(0)


def read_decompressed(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the content of a file that may be compressed. Only the last buffer is below `size`."""
    file.seek(0)
    codec, pending = detect_codec(file.read(16)), bytearray()
    file.seek(0)
    buffers = iter(partial(file.read, size), b"")
    for buffer in decompress(codec, file, size, lambda *_: None) if codec else buffers:
        pending += buffer
        if len(pending) >= size:
            yield bytes(pending[:size])
            del pending[:size]
    yield bytes(pending)


def _configure_codec(codec: str, window_bytes: int) -> tuple[Callable[[], Any], type[Exception]]:
    if codec == "xz":
        return partial(lzma.LZMADecompressor, memlimit=window_bytes + 2**20), lzma.LZMAError
    zstd = import_zstd()
    options = {zstd.DecompressionParameter.window_log_max: window_bytes.bit_length() - 1}
    return partial(zstd.ZstdDecompressor, options=options), zstd.ZstdError


def _decompress_streams(factory: Callable[[], Any], file: IO[bytes], size: int) -> Iterator[bytes]:
    """The libraries' `open` functions would treat a corrupt later stream as the end of the file."""
    decompressor, pending = factory(), b""
    while True:
        if decompressor.eof:
            pending = decompressor.unused_data
            while not (pending := pending.lstrip(b"\0")):  # Streams may be padded.
                if not (pending := file.read(_READ_BYTES)):
                    return
            decompressor = factory()
        elif decompressor.needs_input and not (pending := file.read(_READ_BYTES)):
            raise EOFError
        if buffer := decompressor.decompress(pending, size):
            yield buffer
        pending = b""
