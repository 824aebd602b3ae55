"""Combines the results of a job's parts on the workers, so that no process reads them all."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.store.directory import Directory, Manifest

# Writes the output directory from the inputs, which it reads one at a time.
Reducer = Callable[[Sequence[Directory], Directory], Manifest | None]


def reduce_parts(
    context: Context, name: str, scratch: Directory, count: int, combine: Reducer, task_bytes: int
) -> list[Directory]:
    """Reduces `count` numbered directories in `scratch` in a fixed tree, to at most `fan_in`."""
    level, fan_in = scratch, context.layout.merge_fan_in**2
    while count > fan_in:
        groups = [range(count)[i : i + fan_in] for i in range(0, count, fan_in)]
        parts = [Part(partial(_combine_group, combine, level, group)) for group in groups]
        level, count = scratch / f"folded-{len(groups)}", len(groups)
        context.run_job(level, Job(name, parts, task_bytes), quiet=True)
    return [level / index for index in range(count)]


def sum_parts(
    context: Context, scratch: Directory, count: int, names: Sequence[str], task_bytes: int
) -> list[NDArray[Any]]:
    """Sums each array in `names` over `count` numbered directories in `scratch`, in 64 bits."""
    combine = partial(_write_totals, names)
    roots = reduce_parts(context, "sums", scratch, count, combine, task_bytes)
    return [_sum_array(name, roots) for name in names]


def _combine_group(combine: Reducer, level: Directory, group: range, output: Directory) -> Any:
    return combine([level / index for index in group], output)


def _write_totals(names: Sequence[str], inputs: Sequence[Directory], directory: Directory) -> None:
    for name in names:
        directory.write(**{name: _sum_array(name, inputs)})


def _sum_array(array_name: str, inputs: Sequence[Directory]) -> NDArray[Any]:
    total = inputs[0].read(array_name)
    total = total.astype(np.promote_types(total.dtype, np.int64), copy=False)
    for directory in inputs[1:]:
        total += directory.read(array_name)
    return total
