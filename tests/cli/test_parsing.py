from importlib.metadata import version

import pytest

import lexwalk
from lexwalk.cli.parser import build_parser


@pytest.mark.parametrize(
    ("line", "key", "operands"),
    [
        ("clean run --unfinished als", "names", ["als"]),
        ("train -o run a.txt --dim 20 b.txt", "corpus", ["a.txt", "b.txt"]),
        ("run workflow.yaml --data sets a.txt --dry-run b.txt", "corpus", ["a.txt", "b.txt"]),
        ("similar run king --top 3 -- -ing", "words", ["king", "-ing"]),
        ("similar --top 3 -- run -ing", "words", ["-ing"]),
    ],
)
def test_operands_may_follow_flags(line, key, operands):
    assert getattr(build_parser().parse_args(line.split()), key) == operands


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train corpus/ run", "required: -o"),
        ("train a -o run --min_count 3", "no flag --min_count. The nearest is --min-count."),
        ("train a -o run --window-size=5", "no flag --window-size. The nearest is --window."),
        ("train a -o run -iter 5", "no flag -iter. The nearest is --epochs."),
        ("stop run other", "unrecognized arguments: other"),
    ],
)
def test_usage_error_prints_usage_line_and_cause(cli, line, message):
    status, _, error = cli(*line.split())
    assert (status, error.count("\n")) == (2, 2)
    assert message in error


def test_version_matches_package_metadata(cli):
    assert lexwalk.__version__ == version("lexwalk")
    assert cli("--version") == (0, f"lexwalk {version('lexwalk')}\n", "")


def test_help_has_no_empty_parentheses(cli):
    assert "()" not in cli("train", "--help")[1]
