"""Run `lexwalk plan` and then `lexwalk train`, and print the forecast and measured costs.

Arguments that are not listed here are passed to both commands.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.measure import BenchmarkError, Command, PeakSampler, measure_command
from lexwalk.cli.tables import print_table
from lexwalk.methods.registry import METHODS
from lexwalk.store.directory import Directory
from lexwalk.store.run import Run

METRICS = {
    # The key in a plan: its heading, and the unit that it is printed in.
    "seconds": ("seconds", 1),
    "memory_bytes": ("memory MB", 1e6),
    "disk_bytes": ("retained MB", 1e6),
    "peak_disk_bytes": ("peak MB", 1e6),
    "files": ("files", 1),
    "tokens": ("M tokens", 1e6),
    "vocabulary": ("words", 1),
    "cells": ("M cells", 1e6),
}
TOLERANCE = 1.5
_MIN_INTERVAL_SECONDS = 0.05
_INTERVAL_TO_SCAN_RATIO = 30
"""Limits the sampler to 3% of a core, regardless of the run's file count."""
Metrics = dict[str, float]


def main(arguments: list[str] | None = None) -> int:
    options, common_arguments = _create_parser().parse_known_args(arguments)
    corpus = [str(path.resolve()) for path in options.corpus]
    records = []
    try:
        for method in options.methods:
            with tempfile.TemporaryDirectory(dir=options.work) as directory:
                job_arguments = [*corpus, "-o", "run", "--method", method, *common_arguments]
                records.append(
                    {"method": method, **compare_forecast(job_arguments, Path(directory).resolve())}
                )
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    if options.json:
        print(json.dumps(records, indent=2))
    else:
        headings = ["forecast / measured", *(heading for heading, _ in METRICS.values()), "plan s"]
        print_table([[*headings, "busy cores", "inaccurate"], *map(_format_row, records)])
    return 1 if any(record["inaccurate"] for record in records) else 0


def compare_forecast(job_arguments: list[str], directory: Path) -> dict[str, Any]:
    lexwalk_command, run = [sys.executable, "-m", "lexwalk"], directory / "run"
    plan_cost = measure_command(
        Command([*lexwalk_command, "plan", *job_arguments, "--json"], stdout="plan.json"), directory
    )
    plan = json.loads((directory / "plan.json").read_text(encoding="utf-8"))
    start_cpu_seconds = _get_child_cpu_seconds()
    with _DiskSampler(run) as disk_sampler:
        cost = measure_command(Command([*lexwalk_command, "train", *job_arguments]), directory)
    disk_bytes, file_count = Directory(run).get_usage()
    measurements = {
        "seconds": cost.seconds,
        "busy_cores": (_get_child_cpu_seconds() - start_cpu_seconds) / cost.seconds,
        "memory_bytes": cost.peak_bytes,
        "disk_bytes": disk_bytes,
        "peak_disk_bytes": max(disk_bytes, disk_sampler.peak_bytes),
        "files": file_count,
        **_read_stored_sizes(Run(run)),
    }
    forecast = {name: plan[name] for name in METRICS}
    inaccurate_metrics = list_inaccurate_metrics(forecast, measurements)
    return {
        "forecast": forecast,
        "measured": measurements,
        "plan": plan_cost.seconds,
        "inaccurate": inaccurate_metrics,
    }


def list_inaccurate_metrics(forecast: Metrics, measurements: Metrics) -> list[str]:
    """Time and disk must be within `TOLERANCE`, and memory must not be underestimated."""
    ratios = {name: forecast[name] / measurements[name] for name in METRICS}
    two_sided_metrics = ("seconds", "disk_bytes", "peak_disk_bytes")
    names = [name for name in two_sided_metrics if not 1 / TOLERANCE <= ratios[name] <= TOLERANCE]
    return names + ["memory_bytes"] * (ratios["memory_bytes"] < 1)


def _get_child_cpu_seconds() -> float:
    """Far fewer busy cores than threads mean that another process was using the machine."""
    times = os.times()
    return times.children_user + times.children_system


def _read_stored_sizes(run: Run) -> Metrics:
    (model,) = run.models.read_child_manifests().values()
    counts = (run.stages / model["counts"]).read_manifest() or {}
    return {
        "tokens": model["tokens"],
        "vocabulary": counts["inputs"]["vocabulary_size"],
        "cells": sum(band["cells"] for band in counts["bands"]),
    }


class _DiskSampler(PeakSampler):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory

    def run(self) -> None:
        interval_seconds = 0.0
        while not self._stop_event.wait(max(_MIN_INTERVAL_SECONDS, interval_seconds)):
            start_time = time.thread_time()
            self.peak_bytes = max(self.peak_bytes, Directory(self._directory).get_usage()[0])
            interval_seconds = _INTERVAL_TO_SCAN_RATIO * (time.thread_time() - start_time)


def _format_row(record: dict[str, Any]) -> list[str]:
    def format_number(value: float) -> str:
        return f"{value:,.{1 if value < 100 else 0}f}"

    pairs = [
        " / ".join(
            format_number(record[source][name] / unit) for source in ("forecast", "measured")
        )
        for name, (_, unit) in METRICS.items()
    ]
    timings = format_number(record["plan"]), format_number(record["measured"]["busy_cores"])
    return [record["method"], *pairs, *timings, " ".join(record["inaccurate"])]


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.forecast", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--corpus", type=Path, nargs="+", required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), metavar="M")
    parser.add_argument("--work", type=Path, help="the parent of the temporary run directories")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


if __name__ == "__main__":
    sys.exit(main())
