"""Runs programs as the installer, or as an unprivileged user of the installation."""

import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
UV = (sys.executable, "-m", "uv", "--no-python-downloads")
_TIMEOUT_SECONDS = 600


def run_command(*command, env=(), **options):
    inherited_variables = {
        name: value for name, value in os.environ.items() if name != "PYTHONPATH"
    }
    return _run_and_assert_status(command, 0, env=inherited_variables | dict(env), **options)


class User:
    """`nobody` when the tests run as root, with private directories and minimal variables."""

    def __init__(self, environment, directory):
        self.home, self.working_directory = directory / "home", directory / "work"
        self.variables = {"PATH": f"{environment}/bin{os.pathsep}{os.defpath}", "HOME": self.home}
        self._identity = {}
        for path in (directory, self.home, self.working_directory):
            path.mkdir(exist_ok=True)
            if os.geteuid() == 0:
                nobody = pwd.getpwnam("nobody")
                self._identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
                shutil.chown(path, nobody.pw_uid, nobody.pw_gid)
        self.variables["TMPDIR"] = directory

    def run_command(self, *command, expected_status=0):
        return _run_and_assert_status(
            command,
            expected_status,
            env=self.variables,
            cwd=self.working_directory,
            **self._identity,
        )

    def run_lexwalk(self, command_line, expected_status=0):
        output = self.run_command("lexwalk", *command_line.split(), expected_status=expected_status)
        assert "Traceback" not in output
        return output


def _run_and_assert_status(command, expected_status, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(command, text=True, timeout=_TIMEOUT_SECONDS, **streams, **options)
    assert result.returncode == expected_status, result.stdout
    return result.stdout
