"""A killed command leaves no copy of a Python iterable's text."""

import signal

import pytest
from distributed import Client

import lexwalk
from lexwalk.store.run import Run
from tests.corpus.test_python_sources import CLIENT_ARGS
from tests.support import read_files

TEXT = "confidential sentence, in its original form"
KILLED_COMMAND = f"""
import os, signal, sys
import dask.bag, lexwalk
from lexwalk.corpus.chunk_writer import SpanTokenizer

def kill_process(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def generate_texts():
    yield from [{TEXT!r} * 2000] * 300
    kill_process()

SpanTokenizer.tokenize_chunk = kill_process
sources = {{
    "spooling": generate_texts(),
    "tokenizing": [{TEXT!r}] * 10,
    "bag": dask.bag.range(9, 3).map(lambda i: {TEXT!r} if i < 8 else kill_process()),
}}
lexwalk.train(sources[sys.argv[1]], sys.argv[2])
"""


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["spooling", "tokenizing", "bag"])
def test_killed_command_leaves_no_text(tmp_path, run, processes, phase):
    (temp_directory := tmp_path / "temp").mkdir()
    process = processes.start_python(
        "-c", KILLED_COMMAND, phase, run, env={"TMPDIR": str(temp_directory)}
    )
    process.wait_for_exit(-signal.SIGKILL)
    assert not [path for path, data in read_files(tmp_path).items() if TEXT.encode() in data]


def test_next_writer_deletes_text_that_was_uploaded_for_workers(run):
    (store := Run(run)).create()
    (store.stages / "tokens-0123456789abcdef" / "texts").write_file("0", TEXT.encode())
    lexwalk.count(["another text"] * 5, run)
    assert not list(run.glob("stages/*/texts"))


@pytest.mark.slow
def test_failed_command_deletes_its_uploaded_text(run):
    with Client(n_workers=1, processes=False, protocol="tcp", **CLIENT_ARGS) as client:
        with pytest.raises(lexwalk.InputError, match="no words"):
            lexwalk.count(["? !", ". ,"], run, client=client)
        assert not list(run.glob("stages/*/texts"))
