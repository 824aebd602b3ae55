"""Traverses a job's graph to estimate the work that remains in each stage."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lexwalk.graph.cost import Bound, Cost, DiskUsage, JobEstimate
from lexwalk.graph.stage import Stage, list_stages
from lexwalk.planning.capacity import ClusterCapacity
from lexwalk.planning.sizes import SizeEstimates
from lexwalk.planning.statistics import CorpusStatistics

_MAX_PROGRESS = 0.95  # An upper limit, since an unfinished stage may exceed its estimated size.


@dataclass(frozen=True)
class StageStatus:
    stage: Stage[Any]
    cost: Cost
    is_finished: bool

    @cached_property
    def partial_usage(self) -> DiskUsage:
        """Lazy, since a large stage takes minutes to list."""
        return DiskUsage(*self.stage.directory.get_usage())

    @property
    def progress(self) -> float:
        if self.is_finished:
            return 1
        if self.cost.get_progress and self.partial_usage.files:
            return min(self.cost.get_progress(self.stage.directory), _MAX_PROGRESS)
        total_bytes = (self.cost.output + self.cost.scratch).bytes
        return min(self.partial_usage.bytes / max(1, total_bytes), _MAX_PROGRESS)

    @property
    def added_usage(self) -> DiskUsage:
        return DiskUsage() if self.is_finished else self.cost.output - self.partial_usage

    @property
    def peak_usage(self) -> DiskUsage:
        peak_usage = (self.added_usage + self.cost.scratch) | DiskUsage()
        return DiskUsage() if self.is_finished else peak_usage


class RemainingWork:
    def __init__(self, statistics: CorpusStatistics, capacity: ClusterCapacity) -> None:
        self.statistics, self.capacity = statistics, capacity
        vectors_stage, counts_stage = statistics.vectors_stage, statistics.counts_stage
        stages = list_stages(vectors_stage)
        manifests = {s.name: manifest for s in stages if (manifest := statistics.read_manifest(s))}
        # `train` builds the tokens and the vocabulary first, since they determine the graph.
        targets = (
            ()
            if vectors_stage.name in manifests
            else (counts_stage.tokens, counts_stage.vocabulary, vectors_stage)
        )
        names = {s.name for s in list_stages(*targets, is_leaf=lambda s: s.name in manifests)}
        sizes = SizeEstimates(statistics, capacity, Bound.EXPECTED)
        costs = ((s, s.estimate_cost(sizes)) for s in stages if s.name in names | manifests.keys())
        self.statuses = [StageStatus(s, cost, s.name in manifests) for s, cost in costs]
        self.pending = [status for status in self.statuses if not status.is_finished]
        self.errors = [s.cost.error_message for s in self.pending if s.cost.error_message]

    def estimate_disk_usage(self) -> tuple[DiskUsage, DiskUsage]:
        """The run's final growth, and its peak growth."""
        growth = peak_usage = temporary_usage = DiskUsage()
        for status in self.statuses:
            peak_usage |= growth + status.peak_usage
            growth += status.added_usage - temporary_usage
            temporary_usage = status.cost.output if status.stage.is_temporary else DiskUsage()
        return growth | DiskUsage(), peak_usage

    def estimate_jobs(self, bound: Bound) -> Iterator[list[tuple[str, JobEstimate]]]:
        """The pending jobs with their stages' kinds, for each size that the corpus may have."""
        kinds = {status.stage.kind for status in self.pending}
        is_exact = {"tokens", "cells"} <= self.statistics.exact
        # A larger corpus can have smaller tasks, since it is partitioned more finely.
        for margin in (1.0,) if is_exact else self.statistics.margins:
            sizes = SizeEstimates(self.statistics.scale(margin), self.capacity, bound)
            stages = (s for s in list_stages(sizes.statistics.vectors_stage) if s.kind in kinds)
            yield [(stage.kind, job) for stage in stages for job in stage.estimate_cost(sizes).jobs]

    def get_max_task_bytes(self, bound: Bound) -> int:
        """A lower or an upper bound on the memory of the largest task."""
        estimates = self.estimate_jobs(bound)
        sizes = [max((job.task_bytes for _, job in jobs), default=0) for jobs in estimates]
        return int(max(sizes) if bound is Bound.UPPER else min(sizes))

    def can_fit_memory(self) -> bool:
        return self.get_max_task_bytes(Bound.UPPER) <= self.capacity.max_task_bytes

    def can_fit_disk(self, free_bytes: int | None) -> bool:
        return free_bytes is None or self.estimate_disk_usage()[1].bytes <= free_bytes
