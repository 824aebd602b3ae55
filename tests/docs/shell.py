"""Execute a shell block's commands in this process, or validate them with their own parsers."""

import argparse
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from itertools import groupby
from pathlib import Path

import pytest
from distributed.cli import dask_scheduler, dask_worker

from lexwalk.cli.main import main
from lexwalk.cli.parser import build_parser
from lexwalk.launch.profile import read_profile
from tests.docs.pages import ROOT, read_page

_OPERATORS = {"&", "&&", "|", "||", ";"}
_NUMBER_PATTERN = r"-?\d[\d,.]*(e[+-]\d+)?( ?([kMG]?B|s)\b)?"
_NEIGHBOUR_PATTERN = r"^  \S+ +-?\d\.\d{3}$"


def split_command_lines(block):
    """Return (command line, expected output lines) pairs. Only `console` blocks have output."""
    text = block.text.replace("\\\n", " ")
    if block.language != "console":
        return [(line, []) for line in text.splitlines()]
    entries = (entry.splitlines() for entry in re.split(r"^\$ ", text, flags=re.M)[1:])
    return [(line, expected_lines) for line, *expected_lines in entries]


def split_commands(line):
    groups = groupby(shlex.split(line, comments=True), _OPERATORS.__contains__)
    return [list(argv) for is_operator, argv in groups if not is_operator]


def run_command(argv, expected_lines):
    match argv:
        case ["lexwalk", "run", workflow, *arguments] if workflow.startswith("workflows/"):
            # Use --dry-run, because each bundled workflow trains dozens of models.
            output = _run_lexwalk(["run", workflow, *arguments, "--dry-run"])
        case ["lexwalk", *arguments]:
            is_error_expected = any(
                re.match("lexwalk: (?!warning)", line) for line in expected_lines
            )
            output = _run_lexwalk(
                map(_expand_command_substitution, arguments), 2 if is_error_expected else 0
            )
        case ["make", "demo"]:
            demo_command = [sys.executable, ROOT / "examples" / "demo.py"]
            output = subprocess.check_output(demo_command, stderr=subprocess.STDOUT, text=True)
        case _:
            return validate_command(argv)
    _assert_output_matches(expected_lines, output)


def validate_command(argv):
    """Validate `argv` without executing it. Other programs, such as docker, are ignored."""
    match argv:
        case ["lexwalk", *arguments]:
            options = build_parser().parse_args(arguments)
            if profile := getattr(options, "cluster", None):
                read_profile(profile)
        case ["sbatch", *arguments]:
            validate_command(["lexwalk", *arguments[arguments.index("cluster/slurm-job.sh") + 1 :]])
        case ["dask", name, *arguments]:
            program = {"scheduler": dask_scheduler, "worker": dask_worker}[name]
            program.main.make_context(name, arguments)
        case ["make", target, *_]:
            assert f"\n{target}:" in read_page("Makefile")
        case ["pip", "install", *requirements]:
            extras = tomllib.loads(read_page("pyproject.toml"))["project"]["optional-dependencies"]
            for extra_names in re.findall(r"(?:\.|lexwalk)\[(.*?)]", " ".join(requirements)):
                assert set(extra_names.split(",")) <= extras.keys()
        case ["python", "-m", module, *arguments] if module.startswith("benchmarks"):
            _parse_benchmark_arguments(module, arguments)


def _run_lexwalk(arguments, expected_status=0):
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        exit_status = main(list(arguments))
    assert exit_status == expected_status, output.getvalue()
    return output.getvalue()


def _expand_command_substitution(argument):
    substitution = re.fullmatch(r"\$\(lexwalk (.*)\)", argument)
    return _run_lexwalk(substitution[1].split()).strip() if substitution else argument


def _assert_output_matches(expected_lines, output):
    """Assert that `output` has `expected_lines` in order, ignoring numbers and neighbour words."""
    output_lines = output.replace(f"{Path.cwd()}{os.sep}", ".../").splitlines()
    actual_lines = map(_normalize_line, output_lines)
    for line in expected_lines:
        assert line == "..." or _normalize_line(line) in actual_lines, (
            f"{line!r} is not in:\n{output}"
        )


def _normalize_line(line):
    return re.sub(_NUMBER_PATTERN, "#", re.sub(_NEIGHBOUR_PATTERN, "neighbour", line)).split()


class _ParsingCompleteError(Exception):
    """Raised after argument parsing, so that the benchmark does not run."""


def _parse_benchmark_arguments(module, arguments):
    def wrap_parse_method(parse_arguments):
        def parse_and_raise(parser, *_):
            patches.undo()
            _disable_path_validation(parser)
            parse_arguments(
                parser, ["count" if argument == "JOB" else argument for argument in arguments]
            )
            raise _ParsingCompleteError

        return parse_and_raise

    method_names = ("parse_args", "parse_known_args")
    methods = {
        name: wrap_parse_method(getattr(argparse.ArgumentParser, name)) for name in method_names
    }
    with pytest.MonkeyPatch.context() as patches, pytest.raises(_ParsingCompleteError):
        for name, method in methods.items():
            patches.setattr(argparse.ArgumentParser, name, method)
        runpy.run_module(module, run_name="__main__")


def _disable_path_validation(parser):
    for action in parser._actions:
        if action.type not in (int, float):
            action.type = None
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                _disable_path_validation(subparser)
