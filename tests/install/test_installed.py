"""Installations from a wheel and from a git URL."""

import json
import re
import socket
import zipfile

import pytest

from tests.install.commands import UV, run_command
from tests.processes import get_s3_environment
from tests.workflow.support import write_test_sets

# The fixtures install all dependencies, and each installation compiles the kernels.
pytestmark = pytest.mark.timeout(1800)

TRAIN_COMMAND = "train text.txt --dim 10 --subsample 0 -o"
NO_CACHE_WARNING = "Set NUMBA_CACHE_DIR"


def query_and_export_vectors(user, run):
    """Returns the exported text."""
    neighbours = json.loads(user.run_lexwalk(f"similar {run} t3w0 --top 3 --json"))
    assert [neighbour["word"][:2] for neighbour in neighbours] == ["t3"] * 3
    user.run_lexwalk(f"export {run} {run}.txt --format word2vec")
    exported_text = (user.working_directory / f"{run}.txt").read_text()
    assert exported_text.startswith("560 10\n")
    return exported_text


def test_wheel_contains_all_package_files(wheel, repository):
    source = repository / "pipeline"
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files
    data_files = {"py.typed", "report/page.html", "execution/page/page.js"}
    assert {f"lexwalk/{name}" for name in data_files} < files


def test_second_run_from_wheel_uses_numba_cache(wheel_environment, create_user):
    user = create_user(wheel_environment)
    user.variables["NUMBA_DEBUG_CACHE"] = "1"
    first_output, second_output = (
        user.run_lexwalk(f"{TRAIN_COMMAND} first"),
        user.run_lexwalk(f"{TRAIN_COMMAND} second"),
    )
    assert f"data saved to '{user.home}" in first_output
    assert f"data loaded from '{user.home}" in second_output
    assert "saved to" not in second_output
    assert "warning" not in first_output.lower()
    assert query_and_export_vectors(user, "first") == query_and_export_vectors(user, "second")


def test_missing_extras_are_reported_before_any_output(wheel_environment, create_user):
    user = create_user(wheel_environment)
    (user.working_directory / "workflow.yaml").write_text("corpus: text.txt\nmodels: [walk]")
    (user.working_directory / "local.yaml").write_text("{workers: 1, threads: 1, memory: 1GB}")
    (user.working_directory / "vectors.txt").write_text("a 1 0\nb 0 1\n")
    initial_files = set(user.working_directory.iterdir())
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        user.variables |= get_s3_environment(
            f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        )
        for command_line, library in (
            ("report run", "matplotlib"),
            ("run workflow.yaml -o run", "matplotlib"),
            (f"{TRAIN_COMMAND} run --cluster local.yaml", "dask-jobqueue"),
            (f"{TRAIN_COMMAND} s3://bucket/run", "s3fs"),
            ("count s3://bucket/text -o run", "s3fs"),
            ("similar s3://bucket/run word", "s3fs"),
        ):
            assert re.search(
                f"run: pip install .*{library}", user.run_lexwalk(command_line, expected_status=2)
            )
    program = "import lexwalk; lexwalk.load('vectors.txt').to_gensim()"
    assert "run: pip install gensim" in user.run_command("python", "-c", program, expected_status=1)
    assert set(user.working_directory.iterdir()) == initial_files


def test_every_public_name_imports_without_extras(wheel_environment, create_user):
    program = "from lexwalk import *; import lexwalk; print(lexwalk.__file__)"
    package_path = create_user(wheel_environment).run_command("python", "-c", program)
    assert package_path.startswith(str(wheel_environment))


def test_git_install_trains_with_read_only_home_and_accepts_extra(git_environment, create_user):
    user = create_user(git_environment)
    user.home.chmod(0o555)
    assert user.run_lexwalk(f"{TRAIN_COMMAND} run").count(NO_CACHE_WARNING) == 1
    query_and_export_vectors(user, "run")
    write_test_sets(user.working_directory / "sets")
    report_command = "report run --data sets"
    libraries = re.search(
        "run: pip install (.*)", user.run_lexwalk(report_command, expected_status=2)
    )[1].split()
    run_command(*UV, "pip", "install", "-p", git_environment, *libraries)
    user.run_lexwalk(report_command)
    assert "<svg" in (user.working_directory / "run/report/report.html").read_text()
