"""Converts a job's estimate into seconds and bytes, for the workers' budgets and threads."""

from collections.abc import Sequence
from typing import NamedTuple

from dask.system import CPU_COUNT

from lexwalk.execution.cluster import Cluster
from lexwalk.execution.memory import get_available_bytes, get_max_concurrency
from lexwalk.graph.cost import JobEstimate
from lexwalk.planning.calibration import CpuTimeRatios

_UTILIZATION = 0.92  # Threads are idle while a job's last tasks finish.
_MIN_BOUND_FRACTION = 0.65
_JOB_SECONDS = 0.012
_PART_SECONDS = 0.0005  # Spent under the GIL, so more threads do not reduce it.


class ClusterCapacity(NamedTuple):
    workers: Sequence[tuple[int, int]]  # Each worker's budget and thread count.
    core_count: int
    is_embedded: bool = False

    @classmethod
    def from_cluster(cls, cluster: Cluster) -> "ClusterCapacity | None":
        """None while a scheduler has no workers."""
        workers = cluster.list_capacities()
        core_count = (
            CPU_COUNT if cluster.is_embedded else sum(thread_count for _, thread_count in workers)
        )
        return cls(workers, core_count, cluster.is_embedded) if workers else None

    @property
    def thread_count(self) -> int:
        return sum(thread_count for _, thread_count in self.workers)

    @property
    def max_task_bytes(self) -> int:
        return max(get_available_bytes(*worker) for worker in self.workers)

    @property
    def bytes_per_thread(self) -> float:
        return min(get_available_bytes(*worker) / worker[1] for worker in self.workers)

    def estimate_peak_bytes(self, job: JobEstimate) -> float:
        """The maximum over the workers of their peak memory during `job`."""
        task_bytes, peaks = job.task_bytes + job.optional_bytes, []
        for budget_bytes, thread_count in self.workers:
            # Tasks that are smaller than their bound allow more concurrency.
            concurrency = get_max_concurrency(
                budget_bytes, thread_count, _MIN_BOUND_FRACTION * job.task_bytes
            )
            available_bytes = get_available_bytes(budget_bytes, thread_count)
            concurrent_bytes = min(available_bytes, min(concurrency, job.part_count) * task_bytes)
            serial_bytes = min(task_bytes, job.task_bytes)
            peaks.append(budget_bytes - available_bytes + max(concurrent_bytes, serial_bytes))
        return max(peaks)

    def estimate_seconds(self, job: JobEstimate, ratios: CpuTimeRatios) -> float:
        scaled_seconds = job.seconds * ratios.kernels + job.blas_seconds * ratios.blas
        seconds = scaled_seconds + job.measured_seconds
        if not job.part_count:
            return seconds
        slot_count = sum(get_max_concurrency(*worker, job.task_bytes) for worker in self.workers)
        speedup = max(1, min(slot_count, job.part_count, self.core_count) * _UTILIZATION)
        job_overhead = _JOB_SECONDS + job.part_count * _PART_SECONDS / len(self.workers)
        overhead = job.repeat_count * job_overhead
        return seconds / speedup + overhead * ratios.python
