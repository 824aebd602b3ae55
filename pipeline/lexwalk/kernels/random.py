"""Counter-based random numbers: a draw depends only on its stream and counter."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from lexwalk.kernels.primitives import count_set_bits, inline, kernel

# An entry of Walker's alias table: its index is drawn if 32 random bits are below `threshold`,
# and `alias` otherwise.
ALIAS = np.dtype([("threshold", np.uint32), ("alias", np.uint32)])

_HALF_BITS = np.uint64(32)


def derive_stream(*labels: int | str) -> int:
    """The stream with this name, such as (seed, "order", epoch)."""
    digest = hashlib.blake2b("/".join(map(str, labels)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


@inline
def draw_bits(stream: int | np.uint64, counter: int | np.int64) -> np.uint64:
    """SplitMix64's output at `counter`."""
    bits = np.uint64(stream) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def scale_bits(bits: np.uint64, limit: int | np.uint64) -> np.uint32:
    """Maps the high half of `bits` to an integer in `range(limit)`."""
    return np.uint32(((bits >> _HALF_BITS) * np.uint64(limit)) >> _HALF_BITS)


@inline
def to_unit_float(bits: np.uint64) -> float:
    """Maps `bits` to [0, 1)."""
    return np.int64(bits >> _HALF_BITS) * 2.0**-32


@inline
def draw_binomial(bits: np.uint64, trial_count: np.int64) -> np.int64:
    """Samples Binomial(trials, ½). `bits` determines the first 64 trials and seeds the others."""
    success_count = np.int64(0)
    while trial_count >= 64:
        success_count, trial_count = success_count + count_set_bits(bits), trial_count - 64
        bits = draw_bits(bits, trial_count)
    return success_count + count_set_bits(
        bits & (np.uint64(1) << np.uint64(trial_count)) - np.uint64(1)
    )


@kernel
def build_alias_table(weights: NDArray[np.float64]) -> NDArray[np.void]:
    """A table that draws an index in proportion to its weight (Vose's method)."""
    size, total = len(weights), weights.sum()
    alias_table = np.empty(size, ALIAS)
    for i in range(size):
        alias_table[i].threshold, alias_table[i].alias = 0, i
    masses = weights * size / total if total > 0 else np.ones(size)
    # Two stacks in one array: entries of mass below 1 from the front, the others from the back.
    stack = np.concatenate((np.flatnonzero(masses < 1), np.flatnonzero(masses >= 1)[::-1]))
    small_end = large_start = np.count_nonzero(masses < 1)
    while small_end > 0 and large_start < size:
        small_index, large_index = stack[small_end - 1], stack[large_start]
        alias_table[small_index].threshold, alias_table[small_index].alias = (
            int(masses[small_index] * 2.0**32),
            large_index,
        )
        masses[large_index] = (masses[large_index] + masses[small_index]) - 1
        if masses[large_index] < 1:
            stack[small_end - 1] = large_index
            large_start += 1
        else:
            small_end -= 1
    return alias_table


@inline
def draw_index(alias_table: NDArray[np.void], bits: np.uint64) -> np.uint32:
    index = scale_bits(bits, len(alias_table))
    threshold, alias = alias_table[index].threshold, alias_table[index].alias
    return index if np.uint32(bits) < threshold else alias
