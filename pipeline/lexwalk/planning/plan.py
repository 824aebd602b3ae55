"""The resource estimates of a job, as `lexwalk.plan` returns them."""

import math
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

from lexwalk.errors import InputError
from lexwalk.execution.cluster import Cluster
from lexwalk.execution.memory import compute_min_budget
from lexwalk.graph.cost import Bound, DiskUsage
from lexwalk.methods.publish import create_vectors_stage
from lexwalk.planning import feasibility
from lexwalk.planning.calibration import measure_cpu_ratios
from lexwalk.planning.capacity import ClusterCapacity
from lexwalk.planning.remaining import RemainingWork
from lexwalk.planning.statistics import CorpusStatistics

# For importing the libraries, loading the kernels and starting an embedded cluster.
_STARTUP_SECONDS = 1.1


@dataclass(frozen=True)
class ResourceEstimate:
    """The resources that the remaining work needs. Disk bytes and files are the run's growth."""

    seconds: float
    memory_bytes: int  # The peak of the largest process.
    disk_bytes: int
    peak_disk_bytes: int
    files: int
    peak_files: int


@dataclass(frozen=True)
class StagePlan(ResourceEstimate):
    stage: str
    done: float  # The finished fraction, which is 1 only for a finished stage.


@dataclass(frozen=True)
class Plan(ResourceEstimate):
    method: str
    tokens: int
    vocabulary: int
    cells: int
    exact: list[str]  # Which of those three values are not estimates.
    settings: dict[str, Any]
    stages: list[StagePlan]
    threads: int
    budget_bytes: int  # The embedded cluster's --memory, or the limit of the largest worker.
    smallest_budget_bytes: int
    free_disk_bytes: int | None
    obstacles: list[str]  # The messages with which `train` would reject the job.

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def create_plan(
    statistics: CorpusStatistics, cluster: Cluster, workers: int | None, free_bytes: int | None
) -> Plan:
    if not (capacity := ClusterCapacity.from_cluster(cluster)):
        raise InputError("The scheduler has no workers to plan for. Start them, and retry.")
    create_vectors_stage(statistics.counts_stage, statistics.settings)  # Validates the sizes.
    work, ratios, stages = RemainingWork(statistics, capacity), measure_cpu_ratios(), []
    for status, peak_bytes in zip(work.statuses, _estimate_peak_bytes(work), strict=True):
        seconds = sum(capacity.estimate_seconds(job, ratios) for job in status.cost.jobs)
        peak_bytes = 0 if status.is_finished else peak_bytes + cluster.reserved_bytes
        growth = DiskUsage() if status.stage.is_temporary else status.added_usage
        progress = status.progress
        fields = _round_resources((1 - progress) * seconds, peak_bytes, growth, status.peak_usage)
        stages.append(StagePlan(**fields, stage=status.stage.kind, done=round(progress, 3)))
    startup_seconds = _STARTUP_SECONDS * ratios.python * bool(work.pending)
    seconds = sum(stage.seconds for stage in stages) + startup_seconds
    budget_bytes, task_bytes = max(capacity.workers)[0], work.get_max_task_bytes(Bound.UPPER)
    min_budget = math.ceil(
        cluster.get_memory_limit(budget_bytes - capacity.max_task_bytes + task_bytes)
    )
    if cluster.is_embedded:
        thread_count = workers or cluster.requested_thread_count
        min_budget = compute_min_budget(task_bytes + cluster.reserved_bytes, thread_count)
    peak_bytes = max(stage.memory_bytes for stage in stages)
    return Plan(
        **_round_resources(seconds, peak_bytes, *work.estimate_disk_usage()),
        method=statistics.settings.method,
        tokens=statistics.tokens.total,
        vocabulary=statistics.frequencies.size,
        cells=statistics.cell_count or round(statistics.cells.cell_count),
        exact=sorted(statistics.exact),
        settings=statistics.settings.get_parameters(),
        stages=stages,
        threads=capacity.thread_count,
        budget_bytes=round(cluster.get_memory_limit(budget_bytes)),
        smallest_budget_bytes=min_budget,
        free_disk_bytes=free_bytes,
        obstacles=feasibility.list_errors(work, cluster, free_bytes),
    )


def _round_resources(
    seconds: float, memory_bytes: float, growth: DiskUsage, peak_usage: DiskUsage
) -> Any:
    sizes = memory_bytes, growth.bytes, peak_usage.bytes, growth.files, peak_usage.files
    return asdict(ResourceEstimate(round(seconds, 2), *(math.ceil(max(0, size)) for size in sizes)))


def _estimate_peak_bytes(work: RemainingWork) -> list[float]:
    """A process retains much of the memory that it frees, so the peaks are non-decreasing."""
    peaks: dict[str, float] = {}
    for jobs in work.estimate_jobs(Bound.UPPER):
        for kind, job in jobs:
            peaks[kind] = max(peaks.get(kind, 0), work.capacity.estimate_peak_bytes(job))
    return list(accumulate((peaks.get(status.stage.kind, 0) for status in work.statuses), max))
