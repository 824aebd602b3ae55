"""Suppresses Dask's INFO records while any command runs in this process."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PACKAGES = ("distributed", "dask", "dask_jobqueue", "bokeh", "tornado")
_lock = threading.Lock()
_command_count = 0
_original_levels: dict[logging.Logger, int] = {}


@contextmanager
def suppress_dask_info(level: int) -> Iterator[None]:
    """Raises the loggers to `level`. Dask's `silence_logs` affects only its own handlers, which
    it does not install if the application has configured `logging`."""
    global _command_count
    with _lock:
        _command_count += 1
        names = [n for n in list(logging.root.manager.loggerDict) if n.split(".")[0] in _PACKAGES]
        for logger in map(logging.getLogger, sorted({*_PACKAGES, *names})):  # Parents first.
            # A logger at DEBUG is left to the user who is debugging.
            if logger.getEffectiveLevel() == logging.INFO:
                _original_levels.setdefault(logger, logger.level)
                logger.setLevel(level)
    try:
        yield
    finally:
        with _lock:
            _command_count -= 1
            while not _command_count and _original_levels:
                logger, original_level = _original_levels.popitem()
                logger.setLevel(original_level)
