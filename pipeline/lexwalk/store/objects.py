"""Files in an object store, through fsspec."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath, PurePosixPath
from typing import Any

from lexwalk.errors import InputError, LexwalkError
from lexwalk.extras import require_extra
from lexwalk.store.disk import Buffers, Callback, R, ReadOnlyError, T, call_with_retry

OUTAGE_SECONDS = 600
_WRITE_TIMEOUT_SECONDS = 60
_MIN_BYTES_PER_SECOND = 100_000
_PATH_ERRORS = (FileNotFoundError, FileExistsError, NotADirectoryError)
_S3_PROTOCOLS = ("s3", "s3a")
_reachable_protocols: set[str] = set()
_thread_pool = ThreadPoolExecutor(16, "lexwalk-store")


@dataclass(frozen=True)
class ObjectStore:
    """Stores no credentials: each process resolves them, so none are serialized with tasks."""

    protocol: str
    retry_enabled: bool = True
    lease_check_ttl = 2.0

    @property
    def fs(self) -> Any:
        import fsspec

        # Other hosts write here, so a cached listing would be stale.
        options: dict[str, Any] = {"use_listings_cache": False}
        if self.protocol in _S3_PROTOCOLS:
            require_extra("s3", "An s3:// URL")
            options["max_concurrency"] = 1  # Otherwise every read first requests the size.
        try:
            return fsspec.filesystem(self.protocol, **options)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {self.protocol}:// URLs: {error}") from None

    def format_location(self, path: PurePath) -> str:
        return f"{self.protocol}://{path}"

    def map(self, action: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(_thread_pool.map(action, items))  # Requests are I/O-bound.

    def send_request(self, action: Callable[[Any], T], url: str) -> T:
        """Retries transient errors, but not before a first response: the URL may be invalid."""
        attempt, is_reachable = partial(action, self.fs), self.protocol in _reachable_protocols
        timeout = OUTAGE_SECONDS if self.retry_enabled and is_reachable else 0
        try:
            result = call_with_retry(attempt, _is_transient, timeout, f"Request to {url} failed")
        except _PATH_ERRORS:
            _reachable_protocols.add(self.protocol)
            raise
        except LexwalkError:
            raise
        except Exception as error:  # Exception types differ between backends.
            message = f"Cannot use {url}: {str(error).rstrip('.') or type(error).__name__}."
            if self.protocol in _reachable_protocols:
                raise LexwalkError(f"{message} Rerun the command to resume.") from None
            hint = "Check the URL, and this host's endpoint and credentials."
            raise InputError(f"{message} {hint}") from None
        _reachable_protocols.add(self.protocol)
        return result

    def _call_fs(self, method: str, path: PurePath, **options: Any) -> Any:
        url = self.format_location(path)
        return self.send_request(lambda fs: getattr(fs, method)(str(path), **options), url)

    def open(self, path: PurePath) -> io.BufferedIOBase:
        return io.BytesIO(self._call_fs("cat_file", path))

    def is_file(self, path: PurePath) -> bool:
        with suppress(FileNotFoundError):  # fsspec's `isfile` returns False during an outage.
            return self._call_fs("info", path)["type"] == "file"
        return False

    def list_children(self, directory: PurePath) -> list[str]:
        with suppress(FileNotFoundError):
            paths = map(PurePosixPath, self._call_fs("ls", directory, detail=False))
            return [path.name for path in paths if path != directory]
        return []

    def get_sizes(self, directory: PurePath) -> dict[PurePath, int]:
        with suppress(FileNotFoundError):
            listing = self._call_fs("find", directory, detail=True)
            return {PurePosixPath(name): info["size"] for name, info in listing.items()}
        return {}

    def list_files(self, directory: PurePath) -> Iterator[PurePath]:
        return iter(self.get_sizes(directory))

    def write(self, path: PurePath, buffers: Buffers, check_lease: Callback, durable: bool) -> None:
        data = b"".join(buffers)  # An object is always durable.

        def try_write(fs: Any) -> None:
            check_lease()
            _put_object(fs, path, data, "overwrite")

        self.send_request(try_write, self.format_location(path))

    def create(self, path: PurePath, data: bytes) -> None:
        def try_create(fs: Any) -> None:
            try:
                _put_object(fs, path, data, "create")
            except OSError:
                if fs.exists(str(path)):  # s3fs recognizes only AWS's error code for this.
                    raise FileExistsError(self.format_location(path)) from None
                raise

        self.send_request(try_create, self.format_location(path))

    def delete(self, paths: Sequence[PurePath], check_lease: Callback) -> None:
        def try_delete(fs: Any) -> None:
            check_lease()
            if self.protocol in _S3_PROTOCOLS:
                _delete_from_s3(fs, paths)
            else:
                fs.rm(list(map(str, paths)))

        with suppress(FileNotFoundError):
            self.send_request(try_delete, self.format_location(paths[0]))

    def delete_empty_directories(self, directory: PurePath) -> None:
        """An object store has no directories."""

    def get_free_bytes(self, directory: PurePath) -> int | None:
        return None


def _is_transient(error: BaseException) -> bool:
    permanent_errors = (*_PATH_ERRORS, PermissionError, LexwalkError)
    return isinstance(error, Exception) and not isinstance(error, permanent_errors)


def _put_object(fs: Any, path: PurePath, data: bytes, mode: str) -> None:
    """Sets a timeout, since aiohttp's starts only after the server accepts the request body."""
    timeout = _WRITE_TIMEOUT_SECONDS + len(data) / _MIN_BYTES_PER_SECOND
    try:
        fs.pipe_file(str(path), data, mode=mode, **({"timeout": timeout} if fs.async_impl else {}))
    except PermissionError as error:
        raise ReadOnlyError.from_error(fs.unstrip_protocol(str(path)), error) from None


def _delete_from_s3(fs: Any, paths: Sequence[PurePath]) -> None:
    """S3 lists undeleted keys in a successful response, which s3fs's `rm` ignores."""
    keys = [{"Key": fs.split_path(str(path))[1]} for path in paths]
    request = {"Bucket": paths[0].parts[0], "Delete": {"Objects": keys, "Quiet": True}}
    for failure in fs.call_s3("delete_objects", **request).get("Errors", []):
        if failure["Code"] != "NoSuchKey":
            error_type = PermissionError if failure["Code"] == "AccessDenied" else OSError
            raise error_type(f"{failure['Key']} was not deleted ({failure['Code']})")
