"""Types and constants for a stage's estimates of its jobs and disk usage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from lexwalk.store.directory import Directory

# Costs are CPU time on the reference machine of `planning/calibration.py`, fitted on Wikipedia.
NS = 1e-9
MULTIPLY_ADD = 0.014 * NS  # In float32 BLAS.
_ARRAY_METADATA_BYTES = 400
_MANIFEST_BYTES = 150


class Bound(Enum):
    """The factor by which a memory estimate errs where a job's largest block is unknown."""

    LOWER = 0.7
    EXPECTED = 1.0
    UPPER = 1.12


@dataclass(frozen=True)
class DiskUsage:
    bytes: float = 0
    files: float = 0

    def __add__(self, other: "DiskUsage") -> "DiskUsage":
        return DiskUsage(self.bytes + other.bytes, self.files + other.files)

    def __sub__(self, other: "DiskUsage") -> "DiskUsage":
        return self + other * -1

    def __mul__(self, factor: float) -> "DiskUsage":
        return DiskUsage(self.bytes * factor, self.files * factor)

    def __or__(self, other: "DiskUsage") -> "DiskUsage":
        """The maximum of each field."""
        return DiskUsage(max(self.bytes, other.bytes), max(self.files, other.files))


def estimate_usage(data_bytes: float, array_count: float, manifest_count: float = 1) -> DiskUsage:
    """An array is two files: a chunk and its metadata."""
    metadata_bytes = array_count * _ARRAY_METADATA_BYTES + manifest_count * _MANIFEST_BYTES
    return DiskUsage(data_bytes + metadata_bytes, 2 * array_count + manifest_count)


def estimate_band_usage(cell_bytes: float, row_count: int, band_count: int) -> DiskUsage:
    return estimate_usage(cell_bytes + 8 * row_count, 3 * band_count, band_count + 1)


@dataclass(frozen=True)
class JobEstimate:
    """A job, or all repetitions of one."""

    name: str
    task_bytes: float
    part_count: float  # In each repetition. 0 means that the client does the work.
    seconds: float
    blas_seconds: float = 0
    repeat_count: float = 1
    # Memory that a task may use beyond `task_bytes`. Negative if `task_bytes` is a worst case,
    # and the sample shows that this corpus needs less.
    optional_bytes: float = 0
    measured_seconds: float = 0  # Extrapolated from timing the sample on this machine.


class Cost(NamedTuple):
    jobs: Sequence[JobEstimate] = ()
    output: DiskUsage = DiskUsage()
    scratch: DiskUsage = DiskUsage()  # The peak usage beyond `output`.
    # Transfers to and from the store. None if it reads each parent and its scratch only once.
    traffic: DiskUsage | None = None
    # For a stage that yields `Factors`: the memory needed to read one chunk of rows.
    read_bytes: int = 0
    # The finished fraction of an unfinished stage. The default is its fraction of the bytes.
    get_progress: Callable[[Directory], float] | None = None
    error_message: str | None = None  # Why the stage would reject these sizes on any machine.
