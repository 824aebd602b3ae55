"""Clean environments outside the checkout, and a user who cannot write to them."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.install.commands import CHECKOUT, UV, User, run_command


@pytest.fixture(scope="session")
def public_directory():
    """pytest's temporary directories are accessible only to their owner."""
    original_umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="lexwalk-install-") as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)
    os.umask(original_umask)


@pytest.fixture(scope="session")
def repository(public_directory):
    """The working tree as one commit, including uncommitted changes."""
    directory = public_directory / "repository"
    git = ["git", "-c", f"safe.directory={CHECKOUT}"]
    listing = run_command(*git, "ls-files", "-coz", "--exclude-standard", cwd=CHECKOUT)
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, directory / name)
    git_variables = {"GIT_CONFIG_GLOBAL": os.devnull}
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Working tree"]):
        run_command("git", *command, cwd=directory, env=git_variables)
    return directory


@pytest.fixture(scope="session")
def wheel(public_directory, repository):
    """Built from the sdist, so that both are tested."""
    run_command(
        *UV, "build", "--python", sys.executable, "--out-dir", public_directory / "dist", repository
    )
    (path,) = (public_directory / "dist").glob("*.whl")
    return path


@pytest.fixture(scope="session")
def interpreter(public_directory):
    """A Python that the unprivileged user can run. Root's may be under /root."""
    user = User(public_directory, public_directory / "interpreter")
    for python in (Path(sys.executable).resolve(), "/usr/bin/python3"):
        try:
            user.run_command(python, "-c", "import sys; assert sys.version_info >= (3, 11)")
        except (OSError, subprocess.SubprocessError, AssertionError):
            continue
        return python
    pytest.fail("No Python 3.11 or later can be run by a user other than root. Install python3.")


@pytest.fixture(scope="session")
def wheel_environment(public_directory, interpreter, wheel):
    directory = _create_environment(public_directory / "from-wheel", interpreter)
    run_command(sys.executable, "-m", "pip", "--python", directory / "bin/python", "install", wheel)
    return _make_package_read_only(directory)


@pytest.fixture(scope="session")
def git_environment(public_directory, interpreter, repository):
    directory = _create_environment(public_directory / "from-git", interpreter)
    run_command(
        *UV, "pip", "install", "--compile-bytecode", "-p", directory, f"git+{repository.as_uri()}"
    )
    return _make_package_read_only(directory)


@pytest.fixture
def create_user(public_directory, corpus):
    def create_user_with_corpus(environment):
        user = User(environment, Path(tempfile.mkdtemp(dir=public_directory)))
        shutil.copy(corpus, user.working_directory / "text.txt")
        (user.working_directory / "text.txt").chmod(0o644)
        return user

    return create_user_with_corpus


def _create_environment(directory, interpreter):
    run_command(interpreter, "-m", "venv", "--without-pip", directory)
    return directory


def _make_package_read_only(environment):
    (package,) = environment.glob("lib/*/site-packages/lexwalk")
    for directory, _, _ in os.walk(package):
        Path(directory).chmod(0o555)
    return environment
