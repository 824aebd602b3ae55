"""Run the tools of a job alternately, each time in an empty directory."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.corpus import write_warm_up_text
from benchmarks.jobs import Inputs, Tool
from benchmarks.measure import Command, Cost, measure_command


class Timing(NamedTuple):
    tool: Tool
    costs: list[Cost]
    directory: Path
    """Contains the output of the last repeat."""

    @property
    def seconds(self) -> float:
        return median(cost.seconds for cost in self.costs)

    @property
    def peak_bytes(self) -> int:
        return max(cost.peak_bytes for cost in self.costs)


def time_tools(
    tools: list[Tool], inputs: Inputs, work_directory: Path, repeat_count: int
) -> list[Timing]:
    """Time every tool. Their runs are interleaved, so that background load affects them equally."""
    timings = [Timing(tool, [], work_directory / tool.name.replace(" ", "-")) for tool in tools]
    _warm_up_caches(timings, inputs, work_directory)
    for repeat_number in range(1, repeat_count + 1):
        for tool, costs, directory in timings:
            costs.append(_run_tool(tool, inputs, directory))
            print(f"{tool.name}, run {repeat_number}: {costs[-1].seconds:.2f} s", file=sys.stderr)
    return timings


def _warm_up_caches(timings: list[Timing], inputs: Inputs, work_directory: Path) -> None:
    """Fill Python's and Numba's caches, and detect a failing tool before a long run."""
    print("Warming up on a tiny text", file=sys.stderr)
    text_path = write_warm_up_text(work_directory / "warm-up.txt")
    for timing in timings:
        _run_tool(
            timing.tool,
            replace(inputs, corpus=[text_path], single_file=text_path),
            timing.directory,
        )


def _run_tool(tool: Tool, inputs: Inputs, directory: Path) -> Cost:
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir()
    costs = []
    for step in tool.list_steps(inputs):
        if isinstance(step, Command):
            costs.append(measure_command(step, directory))
        else:
            step(directory)
    return Cost(sum(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))
