"""Limits BLAS and OpenMP to one thread, since a parallel sum's rounding depends on the count."""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_is_process_wide: dict[str, bool] = {}
_process_cleanup = ExitStack()
_thread_cleanups: dict[int, ExitStack] = {}


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Every thread that computes must enter: OpenMP's and MKL's limits are thread-local.

    Those are restored at the thread's outermost exit, and process-wide limits when the last thread
    exits. A nested entry limits the libraries that were loaded since the previous one.
    """
    thread_id = threading.get_ident()
    is_outermost = thread_id not in _thread_cleanups
    try:
        with _lock:
            _apply_limits(_thread_cleanups.setdefault(thread_id, ExitStack()))
        yield
    finally:
        if is_outermost:
            with _lock, _thread_cleanups.pop(thread_id):
                if not _thread_cleanups:
                    _process_cleanup.close()


def _apply_limits(thread_cleanup: ExitStack) -> None:
    # Set no limit until all are read, since OpenBLAS and its OpenMP runtime can share a setting.
    libraries = [lib for lib in _find_libraries(len(sys.modules)) if lib.num_threads != 1]
    for library in libraries:
        thread_count = library.num_threads
        if library.filepath not in _is_process_wide:
            with ThreadPoolExecutor(1) as probe_pool:
                probe_pool.submit(_set_thread_count, library, 1).result()
            _is_process_wide[library.filepath] = library.num_threads == 1
        cleanup = _process_cleanup if _is_process_wide[library.filepath] else thread_cleanup
        cleanup.callback(_set_thread_count, library, thread_count)
    for library in libraries:
        _set_thread_count(library, 1)


@lru_cache(maxsize=1)
def _find_libraries(module_count: int) -> list[LibController]:
    """A scan takes milliseconds, so it is repeated only after an import changes `module_count`."""
    return ThreadpoolController().lib_controllers


def _set_thread_count(library: LibController, thread_count: int) -> None:
    # threadpoolctl 3.8 ignores the call unless this thread set the limit first, or none did.
    release_control = getattr(library, "clear_controlling_thread", lambda force: None)
    release_control(force=True)
    library.set_num_threads(thread_count)
    release_control(force=True)
