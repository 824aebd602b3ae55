"""Lists and streams the members of zip and tar archives. Nothing is written to disk."""

import io
import lzma
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from lexwalk.errors import InputError
from lexwalk.store.compression import ReserveMemory, decompress, detect_codec
from lexwalk.store.streams import SeekableStream

ZIP, TAR, COMPRESSED_TAR = "zip", "tar", "compressed tar"
MAX_EXPANSION_RATIO, MIN_EXPANSION_LIMIT = 200, 2**30
MAX_MEMBERS = 1_000_000
READ_ERRORS = (EOFError, OSError, zlib.error)
_MIN_MEMBER_LIMIT, _MIN_BYTES_PER_MEMBER = 50_000, 64
_MAX_ZIP_DIRECTORY_BYTES, _MAX_TAR_HEADER_BYTES = 2**28, 2**16
_READ_BYTES, _LOOKBEHIND_BYTES = 2**18, 2**21
_ZIP_HEADER = struct.Struct("<4s22xHH")
# zipfile does not limit the output of these decompressors, or lacks them.
_CODEC_BY_ZIP_METHOD = {zipfile.ZIP_BZIP2: "bz2", 93: "zstd", 95: "xz"}
_ZIP_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA, *_CODEC_BY_ZIP_METHOD}
_Buffers = Generator[bytes, None, None]


class Member(NamedTuple):
    name: str
    size: int
    offset: int  # Of a zip member's header, or of a tar member's data after decompression.
    stored_size: int = 0
    method: int = 0
    crc: int = 0
    is_regular: bool = True
    defect: str = ""  # Why the member cannot be read.


def get_expansion_limit(archive_size: int) -> int:
    return max(MIN_EXPANSION_LIMIT, MAX_EXPANSION_RATIO * archive_size)


def create_expansion_error(path: str) -> InputError:
    limit = f"{MIN_EXPANSION_LIMIT // 2**30} GiB and {MAX_EXPANSION_RATIO} times its size"
    return InputError(f"{path} expands to over the limit of {limit}. If you trust it, extract it.")


class ArchiveReader:
    """An open archive. The members of a compressed tar must be read in order of their offsets."""

    def __init__(
        self, kind: str, path: str, size: int, stream: IO[bytes], reserve: ReserveMemory
    ) -> None:
        self._kind, self._path, self._size, self._reserve = kind, path, size, reserve
        self._stream = stream
        if kind == COMPRESSED_TAR:
            self._stream = io.BufferedReader(_RestartableStream(partial(self._decompress, stream)))

    def list_members(self) -> Iterator[Member]:
        """Omits directories. Raises as soon as a header exceeds a limit."""
        total_bytes = 0
        max_count = min(MAX_MEMBERS, _MIN_MEMBER_LIMIT + self._size // _MIN_BYTES_PER_MEMBER)
        with self._translate_errors():
            members = self._list_zip() if self._kind == ZIP else self._list_tar()
            for index, member in enumerate(members):
                if (total_bytes := total_bytes + member.size) > get_expansion_limit(self._size):
                    raise create_expansion_error(self._path)
                if index >= max_count:
                    raise self._create_count_error(max_count)
                if not member.name.endswith("/"):
                    yield member

    def open_member(self, member: Member) -> IO[bytes]:
        if self._kind == ZIP:
            return io.BufferedReader(_RestartableStream(partial(self._unzip, member), member.size))
        return io.BufferedReader(_RangeStream(self._stream, member.offset, member.size))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        library_errors = (zipfile.BadZipFile, tarfile.TarError, struct.error, RuntimeError)
        try:
            yield
        except InputError:
            raise
        except (*READ_ERRORS, *library_errors, ValueError, OverflowError, IndexError) as error:
            message = f"{self._path} is a truncated or corrupt {self._kind} archive"
            cause = str(error) or "unexpected end of data"
            raise InputError(f"{message} ({cause}). Download it again, or exclude it.") from None

    def _create_count_error(self, max_count: int) -> InputError:
        message = f"{self._path} has more members than the limit of {max_count:,} for its size"
        return InputError(f"{message}. If you trust it, extract it.")

    def _decompress(self, stream: IO[bytes]) -> _Buffers:
        stream.seek(0)
        codec, total_bytes = detect_codec(stream.read(16)) or "", 0
        stream.seek(0)
        for buffer in decompress(codec, stream, _READ_BYTES, self._reserve):
            if (total_bytes := total_bytes + len(buffer)) > get_expansion_limit(self._size):
                raise create_expansion_error(self._path)
            yield buffer

    def _list_zip(self) -> Iterator[Member]:
        stream: Any = _HeaderStream(self._stream, _MAX_ZIP_DIRECTORY_BYTES)
        stream.count_error = self._create_count_error(MAX_MEMBERS)
        with zipfile.ZipFile(stream) as archive:
            entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        if sum(entry.file_size for entry in entries) > get_expansion_limit(self._size):
            raise create_expansion_error(self._path)
        end = 0
        for entry in entries:
            if entry.header_offset < end:
                raise zipfile.BadZipFile(f"{entry.filename!r} overlaps another member")
            end = entry.header_offset + _ZIP_HEADER.size + entry.compress_size
        for entry in entries:
            defect = ""
            if entry.flag_bits & 1:
                defect = "is encrypted"
            elif entry.compress_type not in _ZIP_METHODS:
                defect = f"has the unsupported zip compression method {entry.compress_type}"
            # Some writers record the type of the pipe that they read from.
            file_type = stat.S_IFMT(entry.external_attr >> 16)
            is_regular = file_type not in (stat.S_IFLNK, stat.S_IFCHR, stat.S_IFBLK)
            location = entry.header_offset, entry.compress_size, entry.compress_type
            name = entry.filename.replace("\\", "/")
            yield Member(name, entry.file_size, *location, entry.CRC, is_regular, defect)

    def _list_tar(self) -> Iterator[Member]:
        """tarfile treats a corrupt or missing header as the end, so the end is verified here."""
        offset: int | None = 0
        while offset is not None:  # Archives may be concatenated.
            self._stream.seek(offset)
            stream: Any = _HeaderStream(self._stream, _MAX_TAR_HEADER_BYTES)
            archive: Any = tarfile.TarFile(fileobj=stream, encoding="utf-8", errors="replace")
            while entry := archive.next():
                if entry.size < 0 or archive.offset < entry.offset_data:
                    raise tarfile.ReadError(f"{entry.name!r} has a negative size")
                archive.members.clear()
                stream.remaining_bytes = _MAX_TAR_HEADER_BYTES
                name, defect = entry.name + "/" * entry.isdir(), "is sparse" * entry.issparse()
                location = entry.size, entry.offset_data
                yield Member(name, *location, is_regular=entry.isreg(), defect=defect)
            offset = self._skip_end_marker(archive.offset)

    def _skip_end_marker(self, offset: int) -> int | None:
        """Return the offset of the next non-zero block, if there is one."""
        self._stream.seek(offset)
        if self._stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"there is no valid header at byte {offset:,}")
        while buffer := self._stream.read(tarfile.RECORDSIZE):
            if buffer != bytes(len(buffer)):
                offset = self._stream.tell() - len(buffer.lstrip(b"\0"))
                return offset - offset % tarfile.BLOCKSIZE
        return None

    def _unzip(self, member: Member) -> _Buffers:
        """ZipFile.open is not used, because each task would parse the whole central directory."""
        try:
            self._stream.seek(member.offset)
            magic, *lengths = _ZIP_HEADER.unpack(self._stream.read(_ZIP_HEADER.size))
            if magic != b"PK\3\4":
                raise zipfile.BadZipFile("its zip header is corrupt")
            offset = member.offset + _ZIP_HEADER.size + sum(lengths)
            data: Any = _RangeStream(self._stream, offset, member.stored_size)
            if codec := _CODEC_BY_ZIP_METHOD.get(member.method):
                yield from decompress(codec, data, _READ_BYTES, self._reserve)
                return
            entry = zipfile.ZipInfo(member.name)
            entry.compress_type, entry.CRC = member.method, member.crc
            entry.compress_size, entry.file_size = member.stored_size, member.size
            # zipfile limits only the input of LZMA, which expands up to 7,000 times.
            size = 2**12 if member.method == zipfile.ZIP_LZMA else _READ_BYTES
            yield from iter(partial(zipfile.ZipExtFile(data, "r", entry).read1, size), b"")
        except (zipfile.BadZipFile, lzma.LZMAError, struct.error, MemoryError) as error:
            raise OSError(error) from None


class _HeaderStream:
    """Limits the metadata that tarfile and zipfile load, before they parse it."""

    count_error: InputError | None = None

    def __init__(self, stream: IO[bytes], max_bytes: int) -> None:
        self._stream, self._max_bytes, self.remaining_bytes = stream, max_bytes, max_bytes
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int = -1) -> bytes:
        if size > self.remaining_bytes:
            raise ValueError(f"its metadata exceeds the limit of {self._max_bytes:,} bytes")
        data = self._stream.read(size if size >= 0 else _READ_BYTES)
        self.remaining_bytes -= len(data)
        if self.count_error and data.count(b"PK\1\2") > MAX_MEMBERS:
            raise self.count_error
        return data


class _RangeStream(SeekableStream):
    def __init__(self, stream: IO[bytes], offset: int, size: int) -> None:
        self._stream, self._offset, self._size = stream, offset, size

    def readinto(self, buffer: Any) -> int:
        size = max(0, min(len(buffer), self._size - self._position))
        self._stream.seek(self._offset + self._position)
        if len(data := self._stream.read(size)) < size:
            raise EOFError
        buffer[:size] = data
        self._position += size
        return size


class _RestartableStream(SeekableStream):
    """Decompressed data of `size` bytes, or of unknown size if it is negative. Seeking backwards
    by more than `_LOOKBEHIND_BYTES` restarts the decompression."""

    def __init__(self, create_buffers: Callable[[], _Buffers], size: int = -1) -> None:
        self._create_buffers, self._size = create_buffers, size
        self._buffers, self._cache, self._end = create_buffers(), bytearray(), 0

    def readinto(self, buffer: Any) -> int:
        if self._position < self._end - len(self._cache):
            self._buffers, self._cache, self._end = self._create_buffers(), bytearray(), 0
        while self._position >= self._end:
            if not self._read_buffer():
                return 0
        start = len(self._cache) - (self._end - self._position)
        data = self._cache[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read_buffer(self) -> bool:
        try:
            data = next(self._buffers, b"")
            self._end += len(data)
            # Exhausting the decompressor verifies its checksum.
            if 0 <= self._size <= self._end and (self._end > self._size or any(self._buffers)):
                raise OSError(f"it is longer than its declared {self._size:,} bytes")
            if not data and self._end < self._size:
                raise EOFError
        except BaseException:
            # A failed generator would report the end of the data to the next read.
            self._buffers, self._cache, self._end = self._create_buffers(), bytearray(), 0
            raise
        if len(self._cache) > 2 * _LOOKBEHIND_BYTES:
            del self._cache[:-_LOOKBEHIND_BYTES]
        self._cache += data
        return bool(data)
