"""Jobs, their parts, and the batches of parts that Dask runs as tasks."""

import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lexwalk.store.directory import Manifest

_MAX_BATCH_LENGTH = 32
_MAX_SHARED_BATCH_LENGTH = 64


@dataclass(frozen=True)
class Part:
    """The unit of checkpointing: an idempotent function that writes one directory."""

    # Receives the directory, if the job has one, then the result of `load_shared`, if set.
    write: Callable[..., Manifest | None]
    size: float = 1  # The amount of work, in `Job.unit`.
    # Loads an input. Consecutive parts with the same loader call it once per task.
    load_shared: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Job:
    """Independent parts. Part i writes the subdirectory named i."""

    name: str
    parts: Sequence[Part]
    task_bytes: int  # The peak memory of one task, including its shared input.
    unit: str = "blocks"
    # The portion of `task_bytes` that `get_job_cached` allocates once per process.
    common_bytes: int = 0
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


Batch = list[tuple[int, Part]]


def split_into_batches(parts: Batch, count_threads: Callable[[], int]) -> Iterator[Batch]:
    """Batch sizes decrease during the job, so that all threads finish together. Batches that call
    `Part.load_shared` are few and of equal size instead."""
    remaining_size = total_size = sum(part.size for _, part in parts)
    batch: Batch = []
    size, thread_count = 0.0, max(1, count_threads())
    for index, part in parts:
        if part.load_shared:
            round_count = math.ceil(len(parts) / (thread_count * _MAX_SHARED_BATCH_LENGTH))
            divisor = max(1, round(thread_count * round_count * remaining_size / (total_size or 1)))
        else:
            # Sizes are estimates, so a long job reserves half of its work for load balancing.
            divisor = thread_count * (2 if len(parts) > _MAX_BATCH_LENGTH else 1)
        is_full = can_queue(batch) or size + part.size / 2 > remaining_size / divisor
        if batch and (is_full or part.load_shared is not batch[0][1].load_shared):
            yield batch
            remaining_size -= size
            batch, size, thread_count = [], 0.0, max(1, count_threads())
        batch.append((index, part))
        size += part.size
    if batch:
        yield batch


def can_queue(batch: Batch) -> bool:
    """A queued task stays on its worker, so the short batches at a job's end must not queue.
    Before that, a backlog hides latency and lets an adaptive cluster scale up."""
    return len(batch) == _MAX_BATCH_LENGTH and not batch[0][1].load_shared
