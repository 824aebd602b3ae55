"""Files on a mounted disk, and the retry policy of both storage backends."""

import errno
import io
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TypeVar

import tenacity

from lexwalk.errors import FullDiskError, InputError
from lexwalk.store.permissions import read_mask

T = TypeVar("T")
R = TypeVar("R")
Buffers = Sequence[bytes | memoryview]
Callback = Callable[[], None]

PARTIAL_SUFFIX = ".partial"
FULL_DISK_SECONDS = 60


class ReadOnlyError(InputError):
    """The storage denies this user a write or a deletion."""

    @classmethod
    def from_error(cls, location: object, error: OSError) -> "ReadOnlyError":
        hint = "Make it writable, or use a writable copy or another output directory."
        return cls(f"Cannot write to {location}: {error.strerror or error}. {hint}")


def call_with_retry(
    action: Callable[[], T], can_retry: Callable[[BaseException], bool], timeout: float, cause: str
) -> T:
    def log_retry(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1:
            logging.getLogger("lexwalk").warning("%s. Retrying for %d seconds.", cause, timeout)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(can_retry),
        stop=tenacity.stop_after_delay(timeout),
        wait=tenacity.wait_random_exponential(0.5, max=5),
        before_sleep=log_retry,
        reraise=True,
    )(action)


def _is_disk_full_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Disk:
    """A local or network file system. It bypasses fsspec, whose writes are not atomic."""

    retry_enabled: bool = True
    # A run's root manifest. New files deny access to the user classes that cannot read it, so
    # that every process applies the run's permissions, whatever its umask.
    mode_reference: PurePath | None = field(default=None, compare=False)
    # Seconds for which a lease check stays valid. A check is cheap on a file system.
    lease_check_ttl = 0.0

    def format_location(self, path: PurePath) -> str:
        return str(path)

    def map(self, action: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(map(action, items))

    def open(self, path: PurePath) -> io.BufferedIOBase:
        return Path(path).open("rb")

    def is_file(self, path: PurePath) -> bool:
        return Path(path).is_file()

    def list_children(self, directory: PurePath) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(directory)  # noqa: PTH208
        return []

    def get_sizes(self, directory: PurePath) -> dict[PurePath, int]:
        sizes: dict[PurePath, int] = {}
        for path in self.list_files(directory):
            with suppress(FileNotFoundError):
                sizes[path] = Path(path).stat().st_size
        return sizes

    def list_files(self, directory: PurePath) -> Iterator[PurePath]:
        for parent, _, names in os.walk(directory):
            yield from map(Path(parent).joinpath, names)

    def write(self, path: PurePath, buffers: Buffers, check_lease: Callback, durable: bool) -> None:
        """Atomic. Calls `check_lease` just before the rename, and fsync only if `durable`."""
        temp_path = Path(path).with_name(uuid.uuid4().hex + PARTIAL_SUFFIX)

        def try_write() -> None:
            try:
                _write_new_file(temp_path, buffers, read_mask(self.mode_reference), durable)
                check_lease()
                temp_path.replace(path)
            except FileNotFoundError:
                check_lease()  # The next lease holder deletes partial files.
                raise
            except BaseException:
                with suppress(OSError):
                    temp_path.unlink()
                raise

        with self._translate_denial(path):
            _retry_if_full(try_write, path, FULL_DISK_SECONDS * self.retry_enabled)
        if durable:
            _sync_directories(path)

    def create(self, path: PurePath, data: bytes) -> None:
        """Creates a file exclusively: raises FileExistsError if it exists."""
        mask = read_mask(self.mode_reference)
        try:
            with self._translate_denial(path):
                _retry_if_full(lambda: _write_new_file(Path(path), [data], mask, False), path, 0)
        except FullDiskError:
            Path(path).unlink(missing_ok=True)
            self.delete_empty_directories(path.parent)
            raise

    def delete(self, paths: Sequence[PurePath], check_lease: Callback) -> None:
        check_lease()
        for path in paths:
            with self._translate_denial(path), suppress(FileNotFoundError, NotADirectoryError):
                Path(path).unlink()

    def delete_empty_directories(self, directory: PurePath) -> None:
        for parent, _, _ in os.walk(directory, topdown=False):
            with suppress(OSError):
                Path(parent).rmdir()

    def get_free_bytes(self, directory: PurePath) -> int | None:
        return shutil.disk_usage(next(filter(os.path.exists, (directory, *directory.parents)))).free

    @contextmanager
    def _translate_denial(self, path: PurePath) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise ReadOnlyError.from_error((self.mode_reference or path).parent, error) from None


def _retry_if_full(action: Callback, path: PurePath, timeout: float) -> None:
    message = f"The disk of {path.parent} is full"
    try:
        call_with_retry(action, _is_disk_full_error, timeout, message)
    except OSError as error:
        if not _is_disk_full_error(error):
            raise
        hint = "Free disk space, for example with `lexwalk clean`, and rerun the command to resume."
        raise FullDiskError(f"{message}. {hint}") from None


def _create_directories(path: Path, mode: int) -> None:
    """`Path.mkdir` would apply `mode` only to the last component."""
    try:
        path.mkdir(mode, exist_ok=True)
    except FileNotFoundError:
        if path.parent == path:
            raise
        _create_directories(path.parent, mode)
        path.mkdir(mode, exist_ok=True)


def _write_new_file(path: Path, buffers: Buffers, mask: int, durable: bool) -> None:
    _create_directories(path.parent, 0o777 & ~mask)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o666 & ~mask)) as file:
        file.writelines(buffers)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _sync_directories(path: PurePath) -> None:
    """Persists the directory entry of `path` and of each ancestor, since any may be new."""
    with suppress(OSError):  # Windows and some network file systems cannot fsync a directory.
        for directory in path.parents:
            descriptor = os.open(directory, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
