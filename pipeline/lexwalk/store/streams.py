"""Remote files that are too large for memory. Every read can be retried after an outage."""

import io
from typing import Any

from lexwalk.store.objects import ObjectStore

REQUEST_BYTES = 4 * 2**20


class SeekableStream(io.RawIOBase):
    """Tracks the position. A subclass sets `_size` and implements `readinto`."""

    _position = _size = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position


class RangeReader(SeekableStream):
    """Sends one range request per read."""

    def __init__(self, store: ObjectStore, url: str, size: int) -> None:
        self._store, self._url, self._size, self._position = store, url, size, 0

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._size, self._position + len(buffer))
        if start >= end:
            return 0
        data = self._fetch_range(start, end)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch_range(self, start: int, end: int) -> bytes:
        url = self._url
        data = self._store.send_request(lambda fs: fs.cat_file(url, start=start, end=end), url)
        if len(data) != end - start:
            raise OSError("the file has changed, or its server does not support range requests")
        return data


class SequentialReader(RangeReader):
    """For an HTTP server without range requests. Seeking backwards restarts the download."""

    _stream: Any = None

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        super().close()

    def _fetch_range(self, start: int, end: int) -> bytes:
        def try_read(fs: Any) -> bytes:
            # A failed stream is discarded, so that the next attempt opens another.
            stream, self._stream = self._stream, None
            if stream is None or stream.tell() > start:
                stream = fs.open(self._url, block_size=0)
            while (gap := start - stream.tell()) and stream.read(min(gap, REQUEST_BYTES)):
                pass
            data = stream.read(end - start)
            self._stream = stream
            return data

        return self._store.send_request(try_read, self._url)
