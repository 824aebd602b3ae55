"""Run small jobs on many real workers, to detect scheduling faults and compare the vectors.

The workers outnumber the cores, so the timings do not measure speed.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

import dask.config
from distributed import Client, Scheduler, SchedulerPlugin

import lexwalk
from benchmarks.external_cluster import get_scheduler_rss, start_external_cluster
from benchmarks.synthetic import write_corpus
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.jobs import Job
from lexwalk.store.run import Run

_TOKEN_COUNT = 1_000_000
_SETTINGS: dict[str, Any] = {
    "tokenizer": "whitespace",
    "dim": 16,
    "max_vocab": 8192,
    "progress": False,
}
METHODS: dict[str, dict[str, Any]] = {
    "lexvec-als": {"epochs": 2},
    "ppmi-svd": {"tolerance": 0.1},
    "lexvec-si": {"epochs": 1, "window": 2},
}
# Small enough that most jobs have more parts than there are workers.
_LAYOUT = {
    "chunk_bytes": 20_000,
    "partition_bytes": 200_000,
    "segment_tokens": 100_000,
    "band_cells": 20_000,
    "band_rows": 128,
    "block_pairs": 500,
    "shard_words": 128,
}
_HEADINGS = "Method | Identical | Tasks | Per worker: min, median, max | Peak concurrency | Idle"
_HEADINGS += " | Imbalanced | Client CPU per task | Scheduler"


class _UtilizationPlugin(SchedulerPlugin):
    """Sums worker-seconds: idle, and idle while a task is queued on another worker."""

    name = "utilization"

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._workers, self._last_time = scheduler.workers, time.monotonic()
        self._worker_counts = {"all": len(self._workers), "idle": len(self._workers)}
        self.seconds: Counter[str] = Counter()
        self.task_counts = Counter(dict.fromkeys(self._workers, 0))
        self.peak_concurrency = 0

    def transition(self, key: Any, start: str, finish: str, *_: Any, **kwargs: Any) -> None:
        now = time.monotonic()
        elapsed_seconds, self._last_time = now - self._last_time, now
        self.seconds.update(
            {name: count * elapsed_seconds for name, count in self._worker_counts.items()}
        )
        queue_lengths = [len(worker.processing) for worker in self._workers.values()]
        idle_count = queue_lengths.count(0)
        queued_count = sum(max(0, length - 1) for length in queue_lengths)
        self._worker_counts = {
            "all": len(queue_lengths),
            "idle": idle_count,
            "imbalanced": min(idle_count, queued_count),
        }
        self.peak_concurrency = max(self.peak_concurrency, len(queue_lengths) - idle_count)
        if (start, finish) == ("processing", "memory"):
            self.task_counts[kwargs["worker"]] += 1


def _get_utilization(dask_scheduler: Any) -> tuple[list[int], int, dict[str, float]]:
    plugin = dask_scheduler.plugins["utilization"]
    return sorted(plugin.task_counts.values()), plugin.peak_concurrency, plugin.seconds


def _time_validation(client: Client, run: Path) -> float:
    """Includes each process's import of Lexwalk."""
    start_time = time.monotonic()
    with open_context(Run(run), ClusterOptions(client), progress=False) as context:
        context.run_job(None, Job("empty", [], 0))
        return time.monotonic() - start_time


def _train_model(corpus: Path, run: Path, method: str, **options: Any) -> bytes:
    vectors = lexwalk.train(corpus, run, method=method, **_SETTINGS, **METHODS[method], **options)
    return vectors.array.tobytes()


def _benchmark_method(
    client: Client, corpus: Path, run: Path, method: str, expected_bytes: bytes
) -> bool:
    client.register_plugin(_UtilizationPlugin(), name="utilization")
    start_time = time.process_time()
    is_equal = _train_model(corpus, run, method, client=client) == expected_bytes
    task_counts, peak_concurrency, seconds = client.run_on_scheduler(_get_utilization)
    client.unregister_scheduler_plugin("utilization")
    fractions = (f"{seconds[name] / seconds['all']:.1%}" for name in ("idle", "imbalanced"))
    task_summary = f"{task_counts[0]}, {median(task_counts):.0f}, {task_counts[-1]}"
    cpu_per_task = f"{1000 * (time.process_time() - start_time) / sum(task_counts):.1f} ms"
    equality_label = "yes" if is_equal else "NO"
    cells = (
        method,
        equality_label,
        f"{sum(task_counts):,}",
        task_summary,
        peak_concurrency,
        *fractions,
        cpu_per_task,
    )
    print("|", *(f"{cell} |" for cell in cells), f"{get_scheduler_rss(client) / 1e6:.0f} MB |")
    return is_equal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--processes", type=int, help="worker processes (default: one per worker)")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    process_count = options.processes or options.workers
    with (
        tempfile.TemporaryDirectory(prefix="lexwalk-many-workers-") as directory_name,
        dask.config.set({"lexwalk.layout": _LAYOUT}),
    ):
        directory = Path(directory_name)
        (corpus,) = write_corpus(directory / "text", _TOKEN_COUNT)
        # This also fills Numba's cache, so that no worker compiles.
        expected_bytes = {
            method: _train_model(corpus, directory / "embedded", method)
            for method in options.methods
        }
        with start_external_cluster(
            directory, process_count, options.workers // process_count, 4 * 10**9
        ) as client:
            cold_seconds, warm_seconds = (
                _time_validation(client, directory / "empty") for _ in range(2)
            )
            print(f"Validation: {cold_seconds:.1f} s cold, {warm_seconds:.1f} s warm.\n")
            print(f"| {_HEADINGS} |\n{'|---' * (_HEADINGS.count('|') + 1)}|", flush=True)
            results = [
                _benchmark_method(
                    client, corpus, directory / method, method, expected_bytes[method]
                )
                for method in expected_bytes
            ]
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
