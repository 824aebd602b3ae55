"""An on-disk cache of compiled kernels, where any failure costs only a recompile.

Numba's cache has no checksum, so a corrupt file can crash the process. Its index has no lock, so
concurrent workers can store machine code under the wrong signature. It tracks only a kernel's
source file, so an upgrade leaves stale callees. This module replaces its file layer through
private attributes, and compiles without a cache if those are missing.
"""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

_VERSIONS = numba.__version__, llvmlite.__version__, np.__version__, sys.version


def compile_cached(function: Any, compile_function: Callable[..., Any]) -> Any:
    """Returns the dispatcher of `compile_function(function)`, with a disk cache if possible."""
    with _warn_on_error():  # No writable directory, or Numba's internals have changed.
        dispatcher = compile_function(function, cache=True)
        backend = dispatcher._cache
        if not (callable(backend._cache_file.load) and callable(backend._cache_file.save)):
            raise TypeError("unsupported Numba version")
        backend._cache_file = _EntryFiles(function, dispatcher.stats.cache_path)
        backend.load_overload = _warn_on_error()(backend.load_overload)
        backend.save_overload = _warn_on_error()(backend.save_overload)
        return dispatcher
    return compile_function(function)


class _EntryFiles:
    """One file per signature: a SHA-256 of the sources, the key and the pickle, then the pickle."""

    def __init__(self, function: Any, directory: str) -> None:
        source_path = Path(function.__code__.co_filename)
        self._directory, self._name = Path(directory), f"{source_path.stem}.{function.__name__}"
        self._source_hash = _hash_sources(Path(__file__).parent) + _hash_sources(source_path.parent)

    def load(self, key: Any) -> Any:
        """None is a cache miss: Numba recompiles, and `save` replaces the file."""
        with suppress(OSError):
            path = self._get_path(key)
            data = path.read_bytes()
            if data[:32] == self._compute_checksum(path, data[32:]):
                _log_access("loaded from", path)
                return pickle.loads(data[32:])

    def save(self, key: Any, entry: Any) -> None:
        path, data = self._get_path(key), numba.core.serialize.dumps(entry)
        temporary_path = path.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            temporary_path.write_bytes(self._compute_checksum(path, data) + data)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
        _log_access("saved to", path)

    def _get_path(self, key: Any) -> Path:
        # Numba's key includes the signature, and the CPU's name and features.
        digest = hashlib.sha256(repr((key, _VERSIONS)).encode()).hexdigest()
        return self._directory / f"{self._name}-{digest[:16]}.nbc"

    def _compute_checksum(self, path: Path, data: bytes) -> bytes:
        return hashlib.sha256(self._source_hash + path.name.encode() + data).digest()


@contextmanager
def _warn_on_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _warn_uncached(getattr(error, "strerror", None) or type(error).__name__)


@cache
def _hash_sources(directory: Path) -> bytes:
    source_paths = sorted(path for path in directory.iterdir() if path.suffix == ".py")
    return hashlib.sha256(b"".join(map(Path.read_bytes, source_paths))).digest()


@cache
def _warn_uncached(cause: str) -> None:
    hint = "Set NUMBA_CACHE_DIR to a writable directory with free space."
    logging.getLogger("lexwalk").warning("Cannot cache compiled kernels (%s). %s", cause, hint)


def _log_access(action: str, path: Path) -> None:
    if getattr(numba.config, "DEBUG_CACHE", False):
        print(f"[cache] data {action} '{path}'")
