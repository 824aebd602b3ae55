"""Runs a command, and converts its exceptions to messages and exit statuses."""

import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from lexwalk.cli.parser import build_parser
from lexwalk.errors import InputError, LexwalkError, StoppedError


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = vars(build_parser().parse_args(arguments))
    command = options.pop("command")
    try:
        if options.pop("detach", False):
            from lexwalk.cli.detach import run_detached

            return run_detached(arguments, options)
        command(**options)
        return 0
    except BrokenPipeError:
        return 1
    except InputError as error:
        status, message = 2, str(error)
    except (LexwalkError, OSError) as error:
        status, message = 130 if isinstance(error, StoppedError) else 1, str(error)
    except KeyboardInterrupt:
        status, message = 130, "Interrupted. Rerun the command to resume."
    with suppress(OSError):  # The terminal may be closed.
        print(f"lexwalk: {message}", file=sys.stderr, flush=True)
    return status


def run() -> NoReturn:
    """The process's entry point."""
    # Full GC passes over the libraries' million objects would take 10% of a short job.
    gc.set_threshold(200_000, 20, 100)
    # Tasks use one BLAS thread each, and idle BLAS threads would busy-wait.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # For --association. Last, so that a file in the working directory cannot shadow a library.
    sys.path.append("")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Line-buffered, so that write errors reach `main` and nothing is left to flush on exit.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("lexwalk: warning: %(message)s"))
    logging.getLogger("lexwalk").addHandler(handler)
    # Dask logs tracebacks when a worker or the scheduler disconnects, which Lexwalk reports itself.
    for name in ("distributed.client", "distributed.batched", "tornado.application", "asyncio"):
        logging.getLogger(name).addFilter(lambda record: not record.exc_info)
    # KeyboardInterrupt releases the workers, jobs and lease. Under nohup, SIGHUP stays ignored.
    for name in ("SIGTERM", "SIGHUP"):
        if (signum := getattr(signal, name, None)) and signal.getsignal(signum) == signal.SIG_DFL:
            signal.signal(signum, signal.default_int_handler)
    # All output is written, and unloading the libraries is as slow as loading them.
    os._exit(main())
