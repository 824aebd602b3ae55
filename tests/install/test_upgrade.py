"""Compiled code from before an upgrade is never run after it."""

import shutil
import sys

from lexwalk.kernels import primitives
from tests.install.commands import run_command

CALLER_SOURCE = """
from callee import get_number
from primitives import kernel

@kernel
def double_number():
    return 2 * get_number()
"""
CALLEE_SOURCE = """
from primitives import inline

@inline
def get_number():
    return {}
"""


def test_kernel_is_recompiled_when_inlined_module_changes(tmp_path):
    shutil.copy(primitives.__file__, tmp_path)
    (tmp_path / "caller.py").write_text(CALLER_SOURCE)
    for number in (1, 20):
        (tmp_path / "callee.py").write_text(CALLEE_SOURCE.format(number))
        program = "import caller; print(caller.double_number())"
        assert int(run_command(sys.executable, "-c", program, cwd=tmp_path)) == 2 * number
