"""Time every method, or every other command, in a new process under several conditions.

Usage: python -m benchmarks.matrix methods|commands CORPUS... [--under cli api d50 ...]
"""

import argparse
import json
import platform
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.measure import LEXWALK, Command, measure_command
from lexwalk.methods.registry import DEFAULT_METHOD, METHODS
from lexwalk.settings.fields import format_flag

_TOKENIZER_SETTINGS = {"tokenizer": "whitespace"}
_AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+popcnt,+lzcnt,+sse4.2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
}
_WORKFLOW = "models:\n  - method: ppmi-svd\n    dim: [{half}, {dim}]\nsettings: {settings}\n"


@dataclass(frozen=True)
class Condition:
    dim: int = 300
    uses_api: bool = False
    is_first_use: bool = False
    environment: dict[str, str] = field(default_factory=dict)


CONDITIONS = {
    "cli": Condition(),
    "api": Condition(uses_api=True),
    "d50": Condition(dim=50),
    "d1000": Condition(dim=1000),
    "avx2": Condition(environment=_AVX2_ENVIRONMENT if platform.machine() == "x86_64" else {}),
    "first": Condition(is_first_use=True),
}
Invocation = tuple[list[str], str]
"""A command's arguments, and the same call in Python."""


def create_training_invocation(
    corpus: list[str], method: str, dim: int, overrides: dict[str, object]
) -> Invocation:
    """`overrides` apply to every method that accepts them, or to one if named METHOD.SETTING."""
    method_overrides = {name.removeprefix(f"{method}."): value for name, value in overrides.items()}
    accepted_overrides = {
        name: value for name, value in method_overrides.items() if name in METHODS[method].settings
    }
    settings = {"method": method, "dim": dim, **_TOKENIZER_SETTINGS, **accepted_overrides}
    flags = [
        str(argument) for name, value in settings.items() for argument in (format_flag(name), value)
    ]
    return ["train", *corpus, "-o", "run", *flags], f"train({corpus}, 'run', **{settings})"


def create_other_invocations(
    corpus: list[str], data_directory: str, min_count: int
) -> dict[str, Invocation]:
    """In an order that satisfies their dependencies, starting from a run of the default method."""
    flags = ["--tokenizer", "whitespace", "--min-count", str(min_count)]
    keywords = f"tokenizer='whitespace', min_count={min_count}"
    files = ["counts/cooccurrence.bin", "counts/vocab.txt"]
    return {
        "plan": (["plan", *corpus, *flags], f"plan({corpus}, {keywords})"),
        "count": (
            ["count", *corpus, "-o", "other", *flags],
            f"count({corpus}, 'other', {keywords})",
        ),
        "export-counts": (["export-counts", "other", "counts"], "export_counts('other', 'counts')"),
        "import-counts": (
            ["import-counts", *files, "-o", "new"],
            f"import_counts(*{files}, 'new')",
        ),
        "similar": (["similar", "run", "the"], "load('run').similar('the')"),
        "analogy": (
            ["analogy", "run", "he", "his", "it"],
            "load('run').analogy('he', 'his', 'it')",
        ),
        "evaluate": (
            ["evaluate", "run", "--data", data_directory],
            f"evaluate('run', {data_directory!r})",
        ),
        "export": (
            ["export", "run", "out.txt", "--format", "word2vec"],
            "export('run', 'out.txt', 'word2vec')",
        ),
        "report": (
            ["report", "run", "--data", data_directory],
            f"write_report('run', data=[{data_directory!r}])",
        ),
        "run": (
            ["run", "workflow.yaml", *corpus, "-o", "other", "--data", data_directory],
            f"run_workflow('workflow.yaml', {corpus}, 'other', data=[{data_directory!r}])",
        ),
        "status": (["status", "run"], "status('run')"),
        "stop": (["stop", "run"], "stop('run')"),
        "stages": (["stages", "run"], "stages('run')"),
        "share": (["share", "run", "copy"], "share('run', 'copy')"),
        "clean": (["clean", "run"], "clean('run')"),
        "--help": (["--help"], "__all__"),
    }


def time_invocation(invocation: Invocation, condition: Condition, directory: Path) -> float:
    arguments = [*LEXWALK, *invocation[0]]
    if condition.uses_api:
        arguments = [sys.executable, "-c", f"import lexwalk; lexwalk.{invocation[1]}"]
    with tempfile.TemporaryDirectory() as cache_directory:
        cache_environment = {"NUMBA_CACHE_DIR": cache_directory} if condition.is_first_use else {}
        command = Command(arguments, environment=condition.environment | cache_environment)
        return measure_command(command, directory).seconds


def time_methods(options: argparse.Namespace, condition: Condition) -> Iterator[tuple[str, float]]:
    for method in options.only or METHODS:
        with tempfile.TemporaryDirectory() as directory:
            invocation = create_training_invocation(
                options.corpus, method, condition.dim, options.settings
            )
            yield method, time_invocation(invocation, condition, Path(directory))


def time_commands(options: argparse.Namespace, condition: Condition) -> Iterator[tuple[str, float]]:
    corpus, dim, min_count = options.corpus, condition.dim, options.settings.get("min_count", 5)
    with tempfile.TemporaryDirectory() as path:
        directory = Path(path)
        settings = json.dumps({**_TOKENIZER_SETTINGS, "min_count": min_count})
        workflow = _WORKFLOW.format(half=dim // 2, dim=dim, settings=settings)
        (directory / "workflow.yaml").write_text(workflow)
        invocation = create_training_invocation(corpus, DEFAULT_METHOD, dim, options.settings)
        yield "train", time_invocation(invocation, condition, directory)
        yield "train, repeated", time_invocation(invocation, condition, directory)
        for name, invocation in create_other_invocations(corpus, options.data, min_count).items():
            if not options.only or name in options.only:
                yield name, time_invocation(invocation, condition, directory)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument, resolve_path = parser.add_argument, lambda path: str(Path(path).resolve())
    add_argument("table", choices=["methods", "commands"])
    add_argument("corpus", nargs="+", type=resolve_path, help="the output of `prepare`")
    add_argument("--under", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    add_argument("--only", nargs="+", help="a subset of the methods or commands")
    add_argument(
        "--settings", type=json.loads, default={}, help='JSON, such as {"glove.epochs": 1}'
    )
    add_argument("--data", type=resolve_path, help="a directory of test sets, for the commands")
    options = parser.parse_args(arguments)
    time_rows = time_methods if options.table == "methods" else time_commands
    rows: dict[str, list[str]] = {}
    for condition in options.under:
        for name, seconds in time_rows(options, CONDITIONS[condition]):
            print(f"{name}, {condition}: {seconds:.2f} s", file=sys.stderr, flush=True)
            rows.setdefault(name, []).append(f"{seconds:.{2 if seconds < 1 else 1}f}")
    print("| |", " | ".join(options.under), "|\n" + "|---" * (1 + len(options.under)) + "|")
    for name, cells in rows.items():
        print(f"| `{name}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
