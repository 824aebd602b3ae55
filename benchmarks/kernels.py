"""Time the hottest kernels inside real jobs, and print their fraction of one core's peak rates."""

import argparse
import pkgutil
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import lexwalk
from benchmarks import kernels_work as work
from benchmarks.kernels_limits import Level, measure_blas_rate, measure_level
from lexwalk.cli.tables import print_table

_MEMORY_BYTES = 2**32


class Target(NamedTuple):
    path: str
    """The dotted name that the job calls, relative to `lexwalk`."""
    unit: str
    estimate_work: Callable[..., work.Work]

    @property
    def name(self) -> str:
        return re.sub(r"^([a-z_]+\.)+", "", self.path)


ONE_EPOCH = {"epochs": 1}
JOBS = {
    "lexvec-als": (ONE_EPOCH, [Target("kernels.als.solve_rows", "cell", work.estimate_als)]),
    "lexvec": (
        ONE_EPOCH,
        [Target("kernels.descent.update_pairs", "pair", work.estimate_lexvec)],
    ),
    "sgns": (ONE_EPOCH, [Target("methods.sgns.update_skipgram", "pair", work.estimate_skipgram)]),
    "glove": (ONE_EPOCH, [Target("methods.log_counts.update_glove", "cell", work.estimate_glove)]),
    "walk": (
        {"max_vocab": 12_288},
        [
            Target("linalg.operators.TiledBlock.multiply", "cell", work.estimate_tile_row),
            Target("kernels.sparse.add_sparse_product", "product", work.estimate_spgemm),
        ],
    ),
    "ppmi-svd": ({}, [Target("linalg.operators.multiply_dense", "cell", work.estimate_spmm)]),
}


class KernelProfiler:
    """Sums a kernel's CPU time, and the minimum time that each limit allows for its work."""

    def __init__(self, target: Target, dim: int, blas_rate: float, levels: Sequence[Level]) -> None:
        self._target, self._dim, self._blas_rate, self._levels = target, dim, blas_rate, levels
        self._call_count = 0
        self._totals: dict[str, float] = defaultdict(float)
        self._min_seconds: dict[str, float] = defaultdict(float)

    def patch_kernel(self) -> Any:
        path = f"lexwalk.{self._target.path}"
        function = pkgutil.resolve_name(path)

        def time_call(*arguments: Any) -> Any:
            start_time = time.thread_time()
            result = function(*arguments)
            seconds = time.thread_time() - start_time
            if self._call_count:  # The first call may compile.
                self._record_call(seconds, self._target.estimate_work(self._dim, *arguments))
            self._call_count += 1
            return result

        return mock.patch(path, time_call)

    def _record_call(self, seconds: float, call_work: work.Work) -> None:
        self._totals["seconds"] += seconds
        self._totals["items"] += call_work.item_count
        self._totals["flops"] += call_work.flops
        self._min_seconds["BLAS"] += call_work.flops / self._blas_rate
        inner_capacity = 0
        for level in self._levels:
            for traffic in call_work.traffic:
                missed_bytes = traffic.count_missed_bytes(inner_capacity)
                self._totals[level.name] += missed_bytes
                rate = level.update_rate if traffic.is_update else level.read_rate
                self._min_seconds[level.name] += missed_bytes / rate
            inner_capacity = level.capacity

    def format_row(self) -> list[str]:
        if not self._totals["items"]:
            return [self._target.name, *["-"] * (4 + len(self._levels)), "too little text"]
        seconds = self._totals["seconds"]
        limit, min_seconds = max(self._min_seconds.items(), key=lambda item: item[1])
        names = "flops", *(level.name for level in self._levels)
        return [
            self._target.name,
            f"{seconds:.1f}",
            f"{1e9 * seconds / self._totals['items']:.3g} per {self._target.unit}",
            *(f"{self._totals[name] / seconds / 1e9:.0f}" for name in names),
            limit,
            f"{int(100 * min_seconds / seconds)}%" + ", below half" * (2 * min_seconds < seconds),
        ]


def main(arguments: list[str] | None = None) -> int:
    options = _create_parser().parse_args(arguments)
    capacities = {"L2": options.l2_kib << 10, "L3": options.l3_kib << 10, "memory": _MEMORY_BYTES}
    blas_rate, levels = measure_blas_rate(), [measure_level(*level) for level in capacities.items()]
    print(f"BLAS: {blas_rate / 1e9:.0f} Gflop/s")
    for name, _, read_rate, update_rate in levels:
        print(f"{name}: {read_rate / 1e9:.0f} GB/s read, {update_rate / 1e9:.0f} GB/s updated")
    common_settings = {"tokenizer": "whitespace", "min_count": 10, "workers": 1, "progress": False}
    rate_headings = (f"{name} GB/s" for name in capacities)
    rows = [["kernel", "CPU s", "ns", "Gflop/s", *rate_headings, "limit", "fraction"]]
    with tempfile.TemporaryDirectory(dir=options.work) as directory:
        for method in options.methods:
            settings, targets = JOBS[method]
            profilers = [
                KernelProfiler(target, options.dim, blas_rate, levels) for target in targets
            ]
            with ExitStack() as stack:
                for profiler in profilers:
                    stack.enter_context(profiler.patch_kernel())
                job_settings = {"method": method, "dim": options.dim, **common_settings, **settings}
                lexwalk.train(options.corpus, Path(directory) / "run", **job_settings)
            rows += [profiler.format_row() for profiler in profilers]
    print_table(rows, right_aligned=range(1, len(rows[0]) - 2))
    return 0


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--corpus", type=Path, nargs="+", required=True, help="prepared text")
    parser.add_argument("--methods", nargs="+", choices=JOBS, default=list(JOBS), metavar="M")
    parser.add_argument("--dim", type=int, default=300)
    parser.add_argument("--l2-kib", type=int, default=1024, help="one core's L2 cache size")
    parser.add_argument("--l3-kib", type=int, default=32768, help="the L3 cache size")
    parser.add_argument("--work", type=Path, help="the parent of the temporary run directory")
    return parser


if __name__ == "__main__":
    sys.exit(main())
