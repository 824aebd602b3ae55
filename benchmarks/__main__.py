"""Time Lexwalk and the peers whose paths are passed, on the same input."""

import argparse
import json
import os
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from benchmarks.corpus import concatenate_files, prepare_corpus
from benchmarks.jobs import JOBS, Inputs, Job, Tool
from benchmarks.measure import BenchmarkError
from benchmarks.quality import compare_run_with_glove, compute_scores
from benchmarks.report import Record, create_record, format_report
from benchmarks.timing import time_tools
from lexwalk.errors import LexwalkError
from lexwalk.evaluation.datasets import load_datasets


def main(arguments: list[str] | None = None) -> int:
    options = _create_parser().parse_args(arguments)
    try:
        if options.job == "prepare":
            prepare_corpus(options.raw, options.output)
            return 0
        with _create_work_directory(options.work) as directory:
            report = _run_benchmark(JOBS[options.job], options, Path(directory).resolve())
    except (BenchmarkError, LexwalkError, OSError, EOFError, UnicodeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(json.dumps(report, indent=2) if options.json else format_report(report))
    return 1 if report.get("counts", {}).get("differing") else 0


def _run_benchmark(job: Job, options: argparse.Namespace, directory: Path) -> Record:
    datasets = load_datasets(options.data) if options.data and not job.is_count_only else []
    peers = _list_available_peers(job, options)
    single_file = options.corpus[0]
    if peers:
        single_file = concatenate_files(options.corpus, directory / "corpus.txt")
    inputs = Inputs(
        options.corpus, single_file, options.glove, options.lexvec, _count_cores(), options.n_iter
    )
    timings = time_tools([*job.lexwalk, *peers], inputs, directory, options.repeat)
    peer = timings[-1] if peers else None
    output_paths = [timing.directory / timing.tool.output for timing in timings]

    report: Record = {
        "job": options.job,
        "tools": [create_record(timing, peer) for timing in timings],
    }
    if datasets:
        for record, output_path in zip(report["tools"], output_paths, strict=True):
            record |= compute_scores(output_path, datasets)
    if job.is_count_only and peer:
        report["counts"] = compare_run_with_glove(output_paths[0], peer.directory)._asdict()
    return report


def _list_available_peers(job: Job, options: argparse.Namespace) -> list[Tool]:
    option = job.peer and job.peer.required_option
    if option and not getattr(options, option):
        print(f"Timing only Lexwalk. Pass --{option} to add the peer.", file=sys.stderr)
        return []
    return [job.peer] if job.peer else []


def _create_work_directory(parent: Path | None) -> AbstractContextManager[str]:
    """Always a new directory, so that a benchmark deletes only its own output."""
    if parent is None:
        return tempfile.TemporaryDirectory(prefix="lexwalk-benchmark-")
    parent.mkdir(parents=True, exist_ok=True)
    directory = tempfile.mkdtemp(prefix="benchmark-", dir=parent)
    print(f"Writing the output to {directory}", file=sys.stderr)
    return nullcontext(directory)


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _parse_path(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="job", required=True)
    add_argument = commands.add_parser(
        "prepare", help="convert raw text to benchmark input"
    ).add_argument
    add_argument("raw", nargs="+", type=_parse_path, help="UTF-8 text, plain or .gz, .bz2 or .xz")
    add_argument("-o", "--output", required=True, type=Path, help="a file that does not exist yet")
    for name, job in JOBS.items():
        tool_names = ", ".join(tool.name for tool in (*job.lexwalk, job.peer) if tool)
        _add_job_options(commands.add_parser(name, help=tool_names))
    return parser


def _add_job_options(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "--corpus", nargs="+", required=True, type=_parse_path, help="the output of `prepare`"
    )
    add_argument(
        "--glove", type=_parse_path, help="the directory of GloVe's vocab_count and cooccur"
    )
    add_argument("--lexvec", type=_parse_path, help="the Go LexVec program")
    add_argument("--data", type=_parse_path, help="test sets to score the vectors on")
    add_argument("--work", type=Path, help="retain the output in a new subdirectory of this one")
    add_argument(
        "--repeat", type=_parse_positive_int, default=1, help="runs of each tool (default: 1)"
    )
    add_argument(
        "--n-iter", default="auto", help="power iterations of the ppmi-svd peer (default: auto)"
    )
    add_argument("--json", action="store_true", help="print JSON instead of a table")


if __name__ == "__main__":
    sys.exit(main())
