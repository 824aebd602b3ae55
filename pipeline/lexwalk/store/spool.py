"""An unlinked temporary file, which the operating system deletes even after SIGKILL."""

import io
import tempfile
import threading
import uuid
import weakref
from typing import Any

_spools = weakref.WeakValueDictionary[str, "Spool"]()


class Spool:
    """Thread-safe. It is pickled by reference, so only tasks in this process can use it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="lexwalk-")  # noqa: SIM115
        self._lock, self._key = threading.Lock(), uuid.uuid4().hex
        _spools[self._key] = self
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_spool, (self._key,)

    def append_bytes(self, data: bytes | bytearray) -> range:
        """Returns the byte range that `data` occupies."""
        with self._lock:
            offset = self._file.seek(0, io.SEEK_END)
            self._file.write(data)
        return range(offset, offset + len(data))

    def read_bytes(self, byte_range: range) -> bytes:
        with self._lock:
            self._file.seek(byte_range.start)
            return self._file.read(len(byte_range))


def _get_spool(key: str) -> Spool:
    return _spools[key]
