"""Open a vector file, or a member of a zip archive, as a stream of decompressed bytes."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from lexwalk.store.compression import detect_codec, import_zstd
from lexwalk.vectors import blocks
from lexwalk.vectors.blocks import ParseError, encode_text
from lexwalk.vectors.formats import FASTTEXT_MAGIC
from lexwalk.vectors.unsupported import describe_unsupported_archive, describe_unsupported_file

Source = Path | zipfile.Path

SAMPLE_BYTES = 1 << 16
MAX_LINE_BYTES = 1 << 22
# Vectors compress about 3 to 1. Any ratio is accepted up to `EXPANSION_ALLOWANCE_BYTES`.
MAX_EXPANSION_RATIO = 100
EXPANSION_ALLOWANCE_BYTES = 1 << 25
COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)\Z", re.IGNORECASE)
_MAX_LISTED_MEMBERS = 20
_AUXILIARY_MEMBER = re.compile(
    r"(.*/)?(\.|__MACOSX/|readme|licen[cs]e|copying|notice).*|.*(/|\.(json|md|ya?ml))",
    re.IGNORECASE,
)


@contextmanager
def open_source(source: Source) -> Iterator[IO[bytes]]:
    """The codec is detected from the magic number, because downloads are often misnamed."""
    with source.open("rb") as file:
        codec = _find_codec(read_sample(file))
        if codec is None:
            yield file
            return
        if isinstance(source, zipfile.Path):
            raise ParseError(f"its member {source.name!r} is also compressed. Extract it first")
        with codec[0](file) as stream:
            yield io.BufferedReader(_LimitedReader(stream, file, codec[1]), SAMPLE_BYTES)


def read_sample(stream: IO[bytes]) -> bytes:
    """Read the first `SAMPLE_BYTES`, and rewind."""
    sample = stream.read(SAMPLE_BYTES)
    stream.seek(0)
    return sample


def validate_expansion(size: int, compressed_size: int) -> None:
    if size > max(EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO * compressed_size):
        raise ParseError(
            f"it expands to more than {MAX_EXPANSION_RATIO} times its size, which is the limit. "
            "If you trust the file, decompress it first"
        )


def list_vector_members(archive: zipfile.ZipFile, selected_name: str | None) -> list[str]:
    """The members that may be vector files. Nothing is extracted."""
    if description := describe_unsupported_archive(archive.namelist()):
        raise ParseError(description)
    members = archive.infolist()
    # Members can overlap, so compare with the archive's size instead of their compressed sizes.
    validate_expansion(
        sum(m.file_size for m in members), Path(str(archive.filename)).stat().st_size
    )
    for member in members:
        validate_expansion(member.file_size, member.compress_size)
        # zipfile does not bound the output of one read for the other methods.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ParseError("its compression method is not Deflate. Extract it first")
        if member.flag_bits & 1:
            raise ParseError("it is encrypted. Extract it first")
    names = [m.filename for m in members if not _AUXILIARY_MEMBER.fullmatch(m.filename)]
    if not 1 < len(names) <= _MAX_LISTED_MEMBERS:
        return names
    supported_names = []
    for name in names:
        with archive.open(name) as stream:
            sample = stream.read(SAMPLE_BYTES)
        # fastText's archives have a .vec and a far larger .bin, which is read only on request.
        is_selected = selected_name in (name, PurePosixPath(name).name)
        is_skipped = sample.startswith(FASTTEXT_MAGIC) and not is_selected
        if not (is_skipped or describe_unsupported_file(sample)):
            supported_names.append(name)
    return supported_names or names


def select_member(members: list[str], name: str | None) -> str:
    """`name` is a member's path, its file name, or its file name without the suffix."""
    if not members:
        raise ParseError("the archive contains no vector file")
    paths = {member: PurePosixPath(member) for member in members}
    matches = [m for m, path in paths.items() if name in (None, path.name, path.stem)]
    if name in members or len(matches) == 1:
        return name if name in members else matches[0]
    listing = ", ".join(map(repr, members[:_MAX_LISTED_MEMBERS]))
    listing += f" and more, {len(members):,} in all" * (len(members) > _MAX_LISTED_MEMBERS)
    mismatch = "" if name is None else f"--name {name!r} does not select one file: "
    raise ParseError(f"{mismatch}the archive contains {listing}. Select one with --name")


def iter_line_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield UTF-8 without a byte order mark. Each block ends at the end of a line."""
    sample = read_sample(stream)
    reader: IO[Any] = stream
    is_utf16 = sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if is_utf16 or (b"\r" in sample[:-1] and b"\n" not in sample):
        reader = io.TextIOWrapper(stream, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape")
    elif sample.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    # The first block is the sample for format detection, so `BLOCK_BYTES` cannot affect that.
    size = SAMPLE_BYTES
    while data := reader.read(size):
        if len(line_end := reader.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
            raise ParseError(f"it has a line of over {MAX_LINE_BYTES:,} bytes")
        data += line_end
        yield data if isinstance(data, bytes) else encode_text(data)
        size = blocks.BLOCK_BYTES


def _find_codec(sample: bytes) -> tuple[Callable[..., Any], type[Exception]] | None:
    """The codec's `open` function, and the exception that it raises for corrupt input."""
    match detect_codec(sample):
        case "gzip":
            return gzip.open, gzip.BadGzipFile
        case "bz2":
            return bz2.open, OSError
        case "xz":
            return lzma.open, lzma.LZMAError
        case "zstd":
            zstd = import_zstd()
            return zstd.open, zstd.ZstdError
    return None


class _LimitedReader(io.RawIOBase):
    """Enforces `MAX_EXPANSION_RATIO` while reading, and reports corrupt input as OSError."""

    def __init__(self, stream: Any, compressed_file: IO[bytes], error_type: type[Exception]):
        self._stream, self._compressed_file, self._error_type = stream, compressed_file, error_type

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._stream.readinto(memoryview(buffer)[: 1 << 20])
        except self._error_type as error:
            raise OSError(f"the compressed data is corrupt ({type(error).__name__})") from None
        validate_expansion(self._stream.tell(), self._compressed_file.tell())
        return size
