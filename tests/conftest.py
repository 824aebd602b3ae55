import socket
from contextlib import closing
from functools import cache

import dask.config
import pytest
from hypothesis import HealthCheck, settings

import lexwalk
from lexwalk.cli.main import main
from tests.processes import FEW_BLOCKS, Processes
from tests.support import SMALL_BLOCKS, generate_topical_text, override_layout

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def block_downloads(tmp_path_factory):
    """Redirects downloads to a port that is bound but not listening."""
    with socket.socket() as bound_socket, pytest.MonkeyPatch.context() as patch:
        bound_socket.bind(("127.0.0.1", 0))
        patch.setenv("LEXWALK_MIRROR", f"http://127.0.0.1:{bound_socket.getsockname()[1]}")
        patch.setenv("LEXWALK_CACHE", str(tmp_path_factory.mktemp("downloads")))
        patch.setenv("no_proxy", "127.0.0.1", prepend=",")
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "topics.txt"
    path.write_text(generate_topical_text())
    return path


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def processes(tmp_path):
    with closing(Processes(tmp_path / "logs")) as manager:
        yield manager


@pytest.fixture
def small_blocks():
    with override_layout(**SMALL_BLOCKS):
        yield


@pytest.fixture
def cli(capsys):
    """Runs a command, and returns its status, output and error output."""

    def run_command(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def expected_vector_bytes(corpus, tmp_path_factory):
    """The vectors of an uninterrupted local run with `flags` and the processes' block sizes."""

    @cache
    def train_locally(*flags):
        run = tmp_path_factory.mktemp("local")
        with override_layout(**FEW_BLOCKS):
            assert main(["train", str(corpus), "-o", str(run), *map(str, flags)]) == 0
        return lexwalk.load(run).array.tobytes()

    return train_locally


@pytest.fixture
def checkpoint_every_superstep():
    with dask.config.set({"lexwalk.checkpoint-seconds": 0}):
        yield
