import pkgutil

import numpy as np

from benchmarks.kernels import JOBS
from benchmarks.kernels_work import Traffic


def test_benchmark_targets_exist():
    for _, targets in JOBS.values():
        assert all(callable(pkgutil.resolve_name(f"lexwalk.{target.path}")) for target in targets)


def test_cache_misses_exclude_the_most_accessed_rows():
    traffic = Traffic(100, 6, False, np.array([2, 0, 2, 1, 2, 0]))
    assert [traffic.count_missed_bytes(size) for size in (0, 150, 200, 300)] == [600, 300, 100, 0]
