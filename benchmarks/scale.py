"""Time each stage on the first tenth of a directory's files and on all, with one memory budget.

Usage: python -m benchmarks.scale CORPUS --work DIR "train --max-vocab 300000 --memory 4GB" ...
"""

import argparse
import shlex
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import LEXWALK, Command, Cost, PeakSampler, measure_command
from lexwalk.store.run import Run

_SAMPLE_INTERVAL_SECONDS = 0.5


class Result(NamedTuple):
    cost: Cost
    disk_bytes: int
    """The run's peak growth during the command."""
    seconds: Counter[str]
    """For each kind of stage that the command built."""
    cell_count: int


class _DiskSampler(PeakSampler):
    """Samples the file system's usage, since listing a large run would slow it down."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory, self._initial_bytes = directory, shutil.disk_usage(directory).used

    def run(self) -> None:
        while not self._stop_event.wait(_SAMPLE_INTERVAL_SECONDS):
            added_bytes = shutil.disk_usage(self._directory).used - self._initial_bytes
            self.peak_bytes = max(self.peak_bytes, added_bytes)


def time_stages(files: list[Path], commands: list[str], work_directory: Path) -> list[Result]:
    """The commands share one run, and so its tokens. Their other stages are deleted."""
    results = []
    with tempfile.TemporaryDirectory(dir=work_directory) as directory:
        run = Run(Path(directory, "run"))
        for command in commands:
            subcommand, *settings = shlex.split(command)
            arguments = [*LEXWALK, subcommand, *map(str, files), "-o", str(run.location), *settings]
            existing_names = run.stages.list_children()
            with _DiskSampler(work_directory) as disk_sampler:
                cost = measure_command(Command(arguments), work_directory)
            seconds = _sum_stage_seconds(run, existing_names)
            results.append(Result(cost, disk_sampler.peak_bytes, seconds, _count_cells(run)))
            print(f"{command}: {results[-1]}", file=sys.stderr, flush=True)
            if subcommand == "train":
                _delete_non_token_stages(run)
    return results


def _sum_stage_seconds(run: Run, existing_names: list[str]) -> Counter[str]:
    manifests = run.stages.read_child_manifests(lambda name: name not in existing_names)
    histories = (manifest.get("history", []) for manifest in manifests.values())
    entries = {entry["stage"]: entry for history in histories for entry in history}
    seconds: Counter[str] = Counter()
    for name in entries.keys() - existing_names:
        seconds[name.rpartition("-")[0]] += entries[name]["seconds"]
    return seconds


def _count_cells(run: Run) -> int:
    (manifest,) = run.read_stage_manifests("counts").values()
    return sum(band["cells"] for band in manifest["bands"])


def _delete_non_token_stages(run: Run) -> None:
    for directory in (run.models, run.counts):
        directory.remove()
    for name in run.stages.list_children():
        if "-" in name and not name.startswith("tokens-"):
            (run.stages / name).remove()


def _print_table(command: str, subset_result: Result, full_result: Result) -> None:
    print(f"\n`{command}`\n\n| | A tenth | All | Ratio |\n|---|---|---|---|")
    rows: list[tuple[str, float, float]] = [
        (f"{kind}, s", subset_result.seconds[kind], full_result.seconds[kind])
        for kind in full_result.seconds
    ]
    rows += [
        ("Total, s", subset_result.cost.seconds, full_result.cost.seconds),
        ("Cells, millions", subset_result.cell_count / 1e6, full_result.cell_count / 1e6),
        ("Memory, GB", subset_result.cost.peak_bytes / 1e9, full_result.cost.peak_bytes / 1e9),
        ("Disk, GB", subset_result.disk_bytes / 1e9, full_result.disk_bytes / 1e9),
    ]
    for name, subset_value, full_value in rows:
        ratio = full_value / max(subset_value, 1e-9)
        print(f"| {name} | {subset_value:.2f} | {full_value:.2f} | {ratio:.1f} |")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a directory of ten or more files of equal size")
    parser.add_argument("commands", nargs="+", help="count or train, with settings")
    parser.add_argument("--work", type=Path, required=True, help="a directory for runs and the log")
    options = parser.parse_args(arguments)
    files, work_directory = sorted(options.corpus.resolve().iterdir()), options.work.resolve()
    results = [
        time_stages(subset, options.commands, work_directory)
        for subset in (files[: len(files) // 10], files)
    ]
    for row in zip(options.commands, *results, strict=True):
        _print_table(*row)


if __name__ == "__main__":
    main()
