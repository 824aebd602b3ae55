"""One core's peak rates: BLAS flops, and the bandwidth of each memory level."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lexwalk.execution.blas import limit_blas_threads
from lexwalk.kernels.primitives import kernel
from lexwalk.kernels.simd import LANES, allocate_aligned, load, splat, store, sum_lanes
from lexwalk.kernels.sparse import Floats

_MATRIX_SIZE = 2048
_STREAMED_BYTES = 2**30
_REPEAT_COUNT = 5


class Level(NamedTuple):
    name: str
    capacity: int
    read_rate: float
    update_rate: float
    """In place. A byte that is read and written back counts twice."""


def measure_blas_rate() -> float:
    matrix = np.ones((_MATRIX_SIZE, _MATRIX_SIZE), np.float32)
    with limit_blas_threads():
        return 2 * _MATRIX_SIZE**3 / _measure_min_seconds(lambda: matrix @ matrix)


def measure_level(name: str, capacity: int) -> Level:
    """Streams through a quarter of `capacity`, since other data also occupies the level."""
    array = allocate_aligned(capacity // 16 // LANES, LANES)
    array += 1
    pass_count = _STREAMED_BYTES // array.nbytes
    read_seconds = _measure_min_seconds(lambda: _read_array(array, pass_count))
    update_seconds = _measure_min_seconds(lambda: _update_array(array, pass_count))
    return Level(
        name,
        capacity,
        pass_count * array.nbytes / read_seconds,
        2 * pass_count * array.nbytes / update_seconds,
    )


def _measure_min_seconds(function: Callable[[], object]) -> float:
    seconds = []
    for _ in range(_REPEAT_COUNT):
        start_time = time.thread_time()
        function()
        seconds.append(time.thread_time() - start_time)
    return min(seconds)


@kernel
def _read_array(array: Floats, pass_count: int) -> float:
    total = splat(0)
    for _ in range(pass_count):
        for offset in range(0, array.size, LANES):
            total = total + load(array, offset)
    return sum_lanes(total)


@kernel
def _update_array(array: Floats, pass_count: int) -> None:
    for _ in range(pass_count):
        for offset in range(0, array.size, LANES):
            store(array, offset, load(array, offset) + np.float32(1))
