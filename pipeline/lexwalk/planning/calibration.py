"""Times three microbenchmarks, relative to the machine on which the costs were fitted."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lexwalk.execution.blas import limit_blas_threads
from lexwalk.kernels.simd import allocate_aligned
from lexwalk.kernels.sparse import multiply_dense

_TIMING_SECONDS = 0.1  # Many ticks of the coarsest CPU clock.


class CpuTimeRatios(NamedTuple):
    kernels: float
    blas: float
    python: float


# An AMD EPYC (Zen 5, AVX-512).
_REFERENCE_SECONDS = CpuTimeRatios(kernels=1.28e-3, blas=1.15e-3, python=0.78e-3)


def measure_cpu_ratios() -> CpuTimeRatios:
    # Like training, the sparse product gathers rows from a matrix that exceeds a core's cache.
    row_count, cell_count, width = 2**9, 2**19, 2**15
    columns = np.random.default_rng(0).integers(width, size=cell_count, dtype=np.int32)
    indptr = np.arange(0, cell_count + 1, cell_count // row_count, dtype=np.int64)
    dense_matrix, square_matrix = allocate_aligned(width, 64), np.ones((512, 512), np.float32)
    dense_matrix += 1
    multiply = partial(
        multiply_dense, indptr, columns, np.ones(cell_count, np.float32), dense_matrix
    )
    with limit_blas_threads():
        seconds = [_time_call(multiply), _time_call(lambda: square_matrix @ square_matrix)]
        seconds.append(_time_call(lambda: {str(i): i for i in range(10_000)}))
    return CpuTimeRatios(*np.divide(seconds, _REFERENCE_SECONDS).tolist())


def _time_call(function: Callable[[], object]) -> float:
    """The mean CPU seconds per call of `function`. CPU time is nearly independent of load."""
    function()
    start_time, call_count = time.thread_time(), 0
    while (elapsed_seconds := time.thread_time() - start_time) < _TIMING_SECONDS:
        function()
        call_count += 1
    return elapsed_seconds / call_count
