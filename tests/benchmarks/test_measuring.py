import lzma
import sys

import numpy as np
import pytest
from scipy import sparse

from benchmarks.corpus import prepare_corpus
from benchmarks.jobs import COUNTS_FILE, VOCABULARY_FILE, Inputs, Tool
from benchmarks.measure import BenchmarkError, Command, Cost, measure_command
from benchmarks.peers.files import GLOVE_CELL
from benchmarks.quality import compare_with_glove
from benchmarks.report import create_record, format_report
from benchmarks.timing import Timing, time_tools

ALLOCATED_BYTES = 100_000_000


def create_python_command(code, **streams):
    return Command([sys.executable, "-c", code], **streams)


@pytest.mark.slow
def test_memory_is_summed_over_the_process_tree(tmp_path):
    allocation_code = f"import subprocess, sys, time; buffer = b'x' * {ALLOCATED_BYTES}; "
    child_code = allocation_code + "time.sleep(2)"
    parent_code = allocation_code + f"subprocess.run([sys.executable, '-c', {child_code!r}])"
    cost = measure_command(create_python_command(parent_code), tmp_path)
    assert 2 * ALLOCATED_BYTES < cost.peak_bytes < 3 * ALLOCATED_BYTES


def test_peak_excludes_memory_of_parent_process(tmp_path):
    buffer = b"x" * ALLOCATED_BYTES
    assert measure_command(create_python_command("pass"), tmp_path).peak_bytes < len(buffer)


def test_blas_overrides_are_unset(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_L2_SIZE", "1048576")
    code = "import os; print(os.getenv('OPENBLAS_L2_SIZE'))"
    measure_command(create_python_command(code, stdout="output"), tmp_path)
    assert (tmp_path / "output").read_text().strip() == "None"


def test_failure_message_includes_log_tail(tmp_path):
    with pytest.raises(BenchmarkError, match="status 1:\nno corpus"):
        measure_command(create_python_command("raise SystemExit('no corpus')"), tmp_path)


def test_each_repeat_starts_in_empty_directory(tmp_path):
    tool = Tool("mkdir", lambda _: [create_python_command("import os; os.mkdir('run')")], "run")
    (timing,) = time_tools([tool], Inputs([], tmp_path, None, None, 1, "auto"), tmp_path, 2)
    assert len(timing.costs) == 2
    assert (timing.directory / "run").is_dir()


def test_speed_ratio_compares_medians(tmp_path):
    lexwalk_timing = Timing(
        Tool("lexwalk", list, ""), [Cost(1, 10**9), Cost(2, 1), Cost(9, 1)], tmp_path
    )
    peer_timing = Timing(Tool("peer", list, ""), [Cost(10, 1)], tmp_path)
    table = format_report({"tools": [create_record(lexwalk_timing, peer_timing)]})
    assert table.splitlines()[1].split() == ["lexwalk", "2.00", "1.00", "GB", "5.00x"]


@pytest.mark.parametrize(
    ("counts", "expected_count"),
    [([[0, 3], [3, 2]], 0), ([[1, 3], [3, 2]], 1), ([[0, 4], [3, 0]], 2)],
)
def test_cells_are_compared_by_word(tmp_path, counts, expected_count):
    (tmp_path / VOCABULARY_FILE).write_text("b 5\na 5\n")
    np.array([(1, 1, 2), (1, 2, 3), (2, 1, 3)], GLOVE_CELL).tofile(tmp_path / COUNTS_FILE)
    comparison = compare_with_glove(["a", "b"], sparse.csr_array(counts), tmp_path)
    assert comparison.differing == expected_count


def test_prepare_retains_lower_case_letters_and_digits(tmp_path):
    (tmp_path / "raw.xz").write_bytes(lzma.compress("It's a_Café, 1984!\r\n--\n\nEnd".encode()))
    prepare_corpus([tmp_path / "raw.xz"], tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_bytes() == "it s a café 1984\nend\n".encode()
