"""Project a run far larger than this machine: each stage's time, storage and store traffic.

The planner extrapolates a sample of the text, and each stage of the real graph estimates its cost.
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lexwalk.api.request import create_request
from lexwalk.execution.cluster import Cluster, ClusterOptions
from lexwalk.formatting import format_amount
from lexwalk.graph.cost import DiskUsage
from lexwalk.graph.stage import list_stored_parents
from lexwalk.methods.registry import DEFAULT_METHOD, METHODS
from lexwalk.planning.calibration import CpuTimeRatios
from lexwalk.planning.capacity import ClusterCapacity
from lexwalk.planning.plan import Plan, create_plan
from lexwalk.planning.remaining import RemainingWork, StageStatus
from lexwalk.planning.sample import ReadEstimate, sample_text
from lexwalk.planning.statistics import CorpusStatistics, extrapolate_sample
from lexwalk.store.run import Run

# A part first reads its own manifest, to check whether it is already complete.
_EXTRA_REQUESTS_PER_PART = 1
# Times are for the planner's reference machine, so that this machine's load does not affect them.
_REFERENCE_RATIOS = CpuTimeRatios(kernels=1, blas=1, python=1)
_HEADINGS = "Stage", "Compute", "Parts", "Objects", "Stored", "Requests", "Transferred"


class StageProjection(NamedTuple):
    kind: str
    seconds: float
    part_count: float
    storage: DiskUsage  # The peak, including scratch data.
    traffic: DiskUsage  # `files` is the number of requests.


def project_run(
    files: Sequence[Path],
    token_count: float,
    method: str,
    overrides: Mapping[str, Any],
    options: ClusterOptions,
) -> tuple[Plan, list[StageProjection]]:
    """Starts no cluster. A corpus of more than `token_count` tokens keeps its size."""
    with tempfile.TemporaryDirectory() as empty_directory, ExitStack() as cleanup:
        run, cluster = Run(Path(empty_directory, "run")), Cluster(options, cleanup)
        statistics = _extrapolate_corpus(files, token_count, run, method, overrides)
        plan = create_plan(statistics, cluster, options.workers, None)
        capacity = ClusterCapacity.from_cluster(cluster)
        assert capacity
        statuses = RemainingWork(statistics, capacity).statuses
    outputs = {status.stage.name: status.cost.output for status in statuses}
    return plan, [_project_stage(status, outputs, capacity) for status in statuses]


def _extrapolate_corpus(
    files: Sequence[Path], token_count: float, run: Run, method: str, overrides: Mapping[str, Any]
) -> CorpusStatistics:
    stage = create_request(files, run, method, overrides).tokens
    assert stage.source
    sample, estimate = sample_text(stage.source, stage.settings, stage.scope.layout)
    if (factor := token_count / estimate.token_count) > 1:
        text_bytes = factor * estimate.text_bytes
        part_count = round(factor * estimate.part_count)
        estimate = ReadEstimate(
            int(token_count), text_bytes, part_count, factor * estimate.cpu_seconds
        )
        sample = sample._replace(is_full_corpus=False)
    return extrapolate_sample(stage, method, overrides, sample, estimate)


def _project_stage(
    status: StageStatus, outputs: Mapping[str, DiskUsage], capacity: ClusterCapacity
) -> StageProjection:
    cost, parents = status.cost, list_stored_parents(status.stage)
    inputs = sum((outputs[parent.name] for parent in parents), DiskUsage())
    seconds = sum(capacity.estimate_seconds(job, _REFERENCE_RATIOS) for job in cost.jobs)
    part_count = sum(job.part_count * job.repeat_count for job in cost.jobs)
    traffic = cost.traffic or inputs + cost.output + cost.scratch * 2
    traffic = replace(traffic, files=traffic.files + _EXTRA_REQUESTS_PER_PART * part_count)
    storage = cost.output + cost.scratch
    return StageProjection(status.stage.kind, seconds, part_count, storage, traffic)


def format_projection(plan: Plan, stages: Sequence[StageProjection]) -> str:
    peak_usage = DiskUsage(plan.peak_disk_bytes, plan.peak_files)
    traffic = sum((stage.traffic for stage in stages), DiskUsage())
    seconds = sum(stage.seconds for stage in stages)
    part_count = sum(stage.part_count for stage in stages)
    total = StageProjection("Run", seconds, part_count, peak_usage, traffic)
    sizes = {"tokens": plan.tokens, "words": plan.vocabulary, "cells": plan.cells}
    summary = ", ".join(f"{format_amount(size)} {name}" for name, size in sizes.items())
    rows = [
        _HEADINGS,
        ["---"] + ["--:"] * (len(_HEADINGS) - 1),
        *map(_format_row, [*stages, total]),
    ]
    table = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([f"{plan.method}, projected: {summary}.", *plan.obstacles, "", *table, ""])


def _format_row(stage: StageProjection) -> list[str]:
    cells = [stage.kind, f"{stage.seconds:,.0f} s", format_amount(round(stage.part_count))]
    for usage in (stage.storage, stage.traffic):
        cells += [format_amount(round(usage.files)), f"{format_amount(usage.bytes)}B"]
    return cells


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    add_argument("files", type=Path, nargs="+", help="the output of `prepare`")
    add_argument("--tokens", type=float, default=1e11)
    add_argument("--words", type=int, default=2_000_000)
    add_argument("--workers", type=int, default=256, help="each has one thread")
    add_argument("--memory", default="8GB", help="per worker; the default fits ALS's fixed factor")
    add_argument(
        "--methods", nargs="+", choices=METHODS, default=[DEFAULT_METHOD, "lexvec-si"], metavar="M"
    )
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(prefix="lexwalk-projection-") as directory:
        profile_path = Path(directory, "profile.yaml")
        profile_path.write_text(
            f"workers: {options.workers}\nthreads: 1\nmemory: {options.memory}\n"
        )
        cluster_options = ClusterOptions(cluster=profile_path)
        for method in options.methods:
            overrides = {"tokenizer": "whitespace", "max_vocab": options.words}
            if method != DEFAULT_METHOD and "epochs" in METHODS[method].settings:
                overrides["epochs"] = 1
            plan, stages = project_run(
                options.files, options.tokens, method, overrides, cluster_options
            )
            print(format_projection(plan, stages), flush=True)


if __name__ == "__main__":
    main()
