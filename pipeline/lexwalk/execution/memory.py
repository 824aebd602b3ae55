"""The memory budget: its fixed overheads, and the number of tasks that fit in the remainder."""

from dask.utils import parse_bytes
from distributed.system import MEMORY_LIMIT

from lexwalk.errors import InputError

MB = 10**6
# Python, the libraries, Numba's compiler, the scheduler and the dashboard.
PROCESS_BYTES = 330 * MB
THREAD_BYTES = 40 * MB  # BLAS buffers, and freed memory that the allocator retains per thread.
REMOTE_BYTES = 170 * MB  # An object store's client, and its copies of the blocks in transit.


def parse_budget(memory: str | int | None) -> int:
    if memory is None:
        return MEMORY_LIMIT // 2
    try:
        budget = parse_bytes(memory)
    except (ValueError, OverflowError):
        raise InputError(f"--memory takes a size such as 4GB, not {memory!r}.") from None
    if 0 < budget < MB and str(memory)[-1:].isdigit():
        raise InputError(f"--memory {memory} has no unit. Add one, as in 4GB or 800MB.")
    return budget


def get_available_bytes(budget: int, thread_count: int) -> int:
    return budget - PROCESS_BYTES - thread_count * THREAD_BYTES


def get_max_concurrency(
    budget: int, thread_count: int, task_bytes: float, common_bytes: int = 0
) -> int:
    """`common_bytes` is the portion of `task_bytes` that concurrent tasks share."""
    available_bytes = get_available_bytes(budget, thread_count) - common_bytes
    return max(0, min(thread_count, int(available_bytes / max(1, task_bytes - common_bytes))))


def get_max_threads(budget: int, requested_count: int) -> int:
    """Idle threads use memory too, so `THREAD_BYTES` may total a quarter of the task memory."""
    return max(1, min(requested_count, (budget - PROCESS_BYTES) // (4 * THREAD_BYTES)))


def compute_min_budget(task_bytes: int, thread_count: int) -> int:
    """The smallest multiple of 50 MB that fits one task of `task_bytes`."""
    budget = 50 * MB
    while get_available_bytes(budget, get_max_threads(budget, thread_count)) < task_bytes:
        budget += 50 * MB
    return budget
