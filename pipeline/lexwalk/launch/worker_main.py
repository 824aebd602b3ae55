"""The entry point of a worker process: `worker_main NAME [JOB_START_TIME] < CONFIG`."""

import asyncio
import faulthandler
import gc
import json
import os
import sys
import threading
import traceback
from contextlib import suppress

from lexwalk.errors import LexwalkError
from lexwalk.launch.launcher import WorkerConfig

_THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def main(name: str, job_start: str | None = None) -> None:
    faulthandler.enable()
    # Full GC passes over the libraries' million objects would slow the startup.
    gc.set_threshold(200_000, 20, 100)
    config = WorkerConfig(**json.loads(sys.stdin.buffer.readline()))
    if job_start is None:
        threading.Thread(target=_exit_on_eof, daemon=True).start()
    os.environ.update(config.environment, **dict.fromkeys(_THREAD_LIMIT_VARIABLES, "1"))
    with suppress(OSError):
        os.chdir(config.working_directory)
    sys.path.extend(entry for entry in config.import_path if entry not in sys.path)
    # Imported late, since BLAS and Dask read the environment on import.
    from lexwalk.launch.worker import run_worker

    # asyncio.run would wait for unfinished tasks before returning.
    asyncio.new_event_loop().run_until_complete(run_worker(config, name, float(job_start or 0)))


def _exit_on_eof() -> None:
    """The client keeps stdin open, so EOF means that it has exited, even if by SIGKILL."""
    with suppress(OSError):
        os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
        os._exit(0)
    except LexwalkError as error:
        print(error, file=sys.stderr, flush=True)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)
