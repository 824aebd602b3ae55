"""Any failure of the kernel cache costs a recompile. Each run of the kernels is a new process."""

import json
import os
import random
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

WARNING = "Set NUMBA_CACHE_DIR"
HEADER = "from lexwalk.kernels.primitives import inline, kernel\n"
CALLEE = HEADER + "@inline\ndef get_increment():\n    return {}\n"
KERNEL = "@kernel\ndef {}(value):\n    return value + get_increment()\n"
PROGRAM = """
import json, os, pathlib, shutil, numba
{before_import}
import sample
{after_import}
kernels = {{name: getattr(sample, name) for name in sample.NAMES}}
assert all(function({value}) == {value} + {increment} for function in kernels.values())
print(json.dumps([name for name, function in kernels.items() if function.stats.cache_misses]))
"""


class Project:
    """A module of small kernels, with every candidate cache directory inside `directory`."""

    def __init__(self, directory, names=("add",)):
        self.directory, self.cache_directory = directory, directory / "cache"
        imports = f"{HEADER}from callee import get_increment\nNAMES = {list(names)}\n"
        (directory / "sample.py").write_text(imports + "".join(map(KERNEL.format, names)))
        self.set_increment(1)

    def set_increment(self, increment):
        self._increment = increment
        (self.directory / "callee.py").write_text(CALLEE.format(increment))

    def start_process(self, before_import="", after_import="", value=1):
        hooks = {"before_import": before_import, "after_import": after_import}
        program = PROGRAM.format(value=value, increment=self._increment, **hooks)
        variables = dict.fromkeys(
            ["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(self.cache_directory)
        )
        return subprocess.Popen(
            [sys.executable, "-B", "-c", program],
            cwd=self.directory,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_kernels(self, **options):
        return wait_for_result(self.start_process(**options))

    def find_entry(self, name):
        (path,) = self.cache_directory.rglob(f"sample.{name}-*")
        return path

    def list_cache_files(self):
        return [path for path in self.cache_directory.rglob("*") if path.is_file()]


def wait_for_result(process):
    """Returns the names of the kernels that were compiled, and the number of warnings."""
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert "Traceback" not in stderr
    return json.loads(stdout), stderr.count(WARNING)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def zero_middle_block(data):
    """Corrupts the compiled code, but leaves the pickle around it valid."""
    return data[:1024] + bytes(512) + data[1536:]


def test_corrupt_entries_cost_one_recompile(tmp_path):
    corruptions = {
        "empty": lambda data: b"",
        "truncated": lambda data: data[: len(data) // 2],
        "garbage": lambda data: random.Random(0).randbytes(len(data)),
        "zeroed": zero_middle_block,
        "swapped": lambda data: project.find_entry("intact").read_bytes(),
    }
    corrupt_names = [*corruptions, "unreadable"]
    project = Project(tmp_path, [*corrupt_names, "intact"])
    assert project.run_kernels() == ([*corrupt_names, "intact"], 0)
    # There is one file per kernel, and therefore no index file that could be corrupt.
    assert len(project.list_cache_files()) == len(corrupt_names) + 1
    for name, corrupt in corruptions.items():
        path = project.find_entry(name)
        path.write_bytes(corrupt(path.read_bytes()))
    path = project.find_entry("unreadable")
    path.unlink()
    path.symlink_to(path)  # Unlike file permissions, a symlink loop also stops root.
    assert project.run_kernels() == (corrupt_names, 0)
    assert project.run_kernels() == ([], 0)


def test_entry_that_cannot_be_replaced_is_recompiled(project):
    project.run_kernels()
    path = project.find_entry("add")
    path.unlink()
    path.mkdir()
    assert project.run_kernels() == (["add"], 1)
    assert not project.list_cache_files()


def test_no_writable_directory_at_import_warns_once(tmp_path):
    project = Project(tmp_path, ["first", "second"])
    project.cache_directory.touch()
    (tmp_path / "__pycache__").touch()
    assert project.run_kernels() == (["first", "second"], 1)


def test_directory_replaced_after_import_costs_a_recompile(project):
    replace_directory = "shutil.rmtree('cache'); pathlib.Path('cache').touch()"
    assert project.run_kernels(after_import=replace_directory) == (["add"], 1)


@pytest.mark.parametrize("max_bytes", [0, 1000])
def test_full_disk_leaves_no_partial_entry(project, max_bytes):
    pytest.importorskip("resource")
    set_limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({max_bytes},) * 2)"
    assert project.run_kernels(before_import=set_limit) == (["add"], 1)
    assert not project.list_cache_files()


@pytest.mark.parametrize(
    "patch",
    [
        "numba.core.dispatcher.Dispatcher.enable_caching = lambda self: None",
        "del numba.core.caching.IndexDataCacheFile.load",
        "numba.core.caching.Cache._index_key = None",
    ],
)
def test_changed_numba_internals_disable_the_cache(project, patch):
    assert project.run_kernels(before_import=patch) == (["add"], 1)
    assert not project.list_cache_files()


def test_concurrent_processes_cache_each_signature_separately(project):
    processes = [project.start_process(value=value) for value in (1, 1.5)]
    assert list(map(wait_for_result, processes)) == [(["add"], 0)] * 2
    assert [project.run_kernels(value=value) for value in (1, 1.5)] == [([], 0)] * 2


@pytest.mark.parametrize(
    "patch",
    [
        "numba.__version__ += '.post1'",
        "import llvmlite; llvmlite.__version__ += '.post1'",
        "os.environ['NUMBA_CPU_NAME'] = 'generic'; numba.config.reload_config()",
    ],
)
def test_entry_for_another_compiler_or_cpu_is_not_loaded(project, patch):
    project.run_kernels()
    assert project.run_kernels(before_import=patch) == (["add"], 0)
    assert len(project.list_cache_files()) == 2


def test_changed_callee_replaces_the_entry(project):
    project.run_kernels()
    project.set_increment(20)
    assert project.run_kernels() == (["add"], 0)
    assert len(project.list_cache_files()) == 1
