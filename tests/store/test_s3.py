"""Corpus and run on a real S3 server, with a proxy that simulates outages."""

import gzip
import json
import re
import socket
import socketserver
import threading
import time
import urllib.request
import uuid
from contextlib import closing, suppress
from pathlib import PurePosixPath
from urllib.parse import urlsplit

import fsspec.config
import numpy as np
import pytest
import s3fs

import lexwalk
from lexwalk.store import objects
from lexwalk.store.directory import Directory
from lexwalk.store.storage import resolve_location
from tests.processes import (
    FEW_BLOCKS,
    SECRET,
    TRAINING_STARTED_PATTERN,
    Processes,
    get_s3_environment,
)
from tests.support import override_layout

TRAIN_OPTIONS = ("--dim", 12, "--epochs", 8)


class Proxy(socketserver.ThreadingTCPServer):
    """Forwards bytes to the server, unless `failure_mode` is "errors" (503) or "resets"."""

    daemon_threads = True
    failure_mode = None

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), None)
        self._upstream_address = "127.0.0.1", urlsplit(endpoint).port
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        if self.failure_mode == "errors":
            client.recv(2**20)
            client.sendall(b"HTTP/1.1 503 Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            return
        with socket.create_connection(self._upstream_address) as server:
            threading.Thread(target=self._forward_bytes, args=(client, server), daemon=True).start()
            self._forward_bytes(server, client)

    def _forward_bytes(self, source, target):
        with suppress(OSError):
            while (data := source.recv(2**16)) and not self.failure_mode:
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with closing(Processes(tmp_path_factory.mktemp("s3"))) as processes:
        yield processes.start_s3()


@pytest.fixture
def fs(endpoint, monkeypatch):
    for name, value in get_s3_environment(endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def bucket(fs, corpus):
    name = uuid.uuid4().hex
    fs.mkdir(name)
    fs.pipe(f"{name}/text/topics.txt", corpus.read_bytes())
    return f"s3://{name}"


@pytest.mark.slow
def test_s3_run_lifecycle(cli, fs, bucket, tmp_path, expected_vector_bytes):
    run = f"{bucket}/text/run"
    fs.pipe(f"{bucket}/text/.hidden/binary", b"\0")
    with override_layout(**FEW_BLOCKS):
        assert cli("train", f"{bucket}/text", "-o", run, *TRAIN_OPTIONS)[0] == 0
        _, _, stderr = cli("train", f"{bucket}/text/", "-o", f"{run}/", *TRAIN_OPTIONS)
        assert "finished already" in stderr
    assert lexwalk.load(run).array.tobytes() == expected_vector_bytes(*TRAIN_OPTIONS)
    assert lexwalk.load_counts(run).to_scipy().nnz
    assert lexwalk.status(run)["state"] == "finished"
    assert lexwalk.clean(run)
    assert {stage["role"] for stage in lexwalk.stages(run)} == {"source", "model"}
    lexwalk.share(run, tmp_path / "copy")
    assert lexwalk.load(tmp_path / "copy").array.tobytes() == expected_vector_bytes(*TRAIN_OPTIONS)


@pytest.mark.slow
def test_s3_client_memory_counts_against_budget(bucket, corpus):
    local_plan, s3_plan = (lexwalk.plan(corpus, run, dim=5) for run in (None, f"{bucket}/run"))
    assert s3_plan.smallest_budget_bytes > local_plan.smallest_budget_bytes
    assert s3_plan.memory_bytes > local_plan.memory_bytes
    with pytest.raises(lexwalk.InputError, match="too small"):
        lexwalk.train(corpus, f"{bucket}/run", dim=5, memory=local_plan.smallest_budget_bytes)


@pytest.mark.slow
def test_modified_gzip_object_matched_by_glob_is_recounted(fs, bucket, corpus, run):
    expected = lexwalk.count(corpus, run, name="local").to_scipy()
    for text, factor in ((corpus.read_bytes(), 1), (corpus.read_bytes() * 2, 2)):
        fs.pipe(f"{bucket}/zipped/a.txt.gz", gzip.compress(text))
        counts = lexwalk.count(f"{bucket}/zip*/*.gz", run, min_count=5 * factor)
        assert (counts.to_scipy() != factor * expected).nnz == 0


@pytest.mark.slow
@pytest.mark.parametrize("corruption", ["delete", "overwrite"])
def test_corrupt_object_is_reported_and_rebuilt(fs, bucket, corruption):
    expected = lexwalk.count(f"{bucket}/text", f"{bucket}/run").to_scipy()
    (block,) = fs.glob(f"{bucket}/run/stages/counts-*/level-0/0/0/values/c.0")
    fs.rm(block) if corruption == "delete" else fs.pipe(block, bytes(fs.size(block)))
    with pytest.raises(lexwalk.LexwalkError, match=f"s3://{block}"):
        lexwalk.load_counts(f"{bucket}/run").to_scipy()
    assert (lexwalk.count(f"{bucket}/text", f"{bucket}/run").to_scipy() != expected).nnz == 0


def test_create_manifest_is_exclusive(bucket):
    store, path = resolve_location(f"{bucket}/lease")
    Directory(path, store).create_manifest({"by": "first"})
    with pytest.raises(FileExistsError):
        Directory(path, store).create_manifest({"by": "second"})
    assert Directory(path, store).read_manifest() == {"by": "first"}


def test_denied_delete_raises(fs, bucket):
    store, path = resolve_location(f"{bucket}/stage")
    stage = Directory(path, store)
    stage.write(block=np.zeros(3))
    stage.write_manifest({})
    bucket_name = path.parts[0]
    rule = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject"}
    policy = {"Statement": [rule | {"Resource": f"arn:aws:s3:::{bucket_name}/stage/zarr.json"}]}
    fs.call_s3("put_bucket_policy", Bucket=bucket_name, Policy=json.dumps(policy))
    with pytest.raises(lexwalk.LexwalkError, match=r"stage/zarr\.json was not deleted"):
        stage.remove()
    # The data must remain as long as its manifest does.
    assert len(stage.read("block")) == 3


def test_is_file_raises_during_outage(endpoint, fs, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with Proxy(endpoint) as proxy:
        proxy.failure_mode = "errors"
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": proxy.endpoint})
        with pytest.raises(lexwalk.LexwalkError, match="Cannot use s3://bucket"):
            objects.ObjectStore("s3", retry_enabled=False).is_file(PurePosixPath("bucket/file"))
        proxy.shutdown()


@pytest.mark.slow
def test_training_recovers_from_outage_and_leaks_no_credentials(
    processes, endpoint, fs, bucket, expected_vector_bytes
):
    with Proxy(endpoint) as proxy:
        # Disables botocore's retries, so that only Lexwalk's are tested.
        processes.environment |= get_s3_environment(proxy.endpoint) | {"AWS_MAX_ATTEMPTS": "1"}
        scheduler = processes.start_scheduler()
        workers = processes.start_workers(scheduler.address, 2)
        arguments = [f"{bucket}/text", "-o", f"{bucket}/run", "--scheduler", scheduler.address]
        command = processes.start_lexwalk("train", *arguments, *TRAIN_OPTIONS)
        command.wait_for_output(TRAINING_STARTED_PATTERN)
        for proxy.failure_mode in ("resets", "errors"):
            time.sleep(5)
        assert command.poll() is None
        proxy.failure_mode = None
        command.wait_for_exit()
        proxy.shutdown()
    assert lexwalk.load(f"{bucket}/run").array.tobytes() == expected_vector_bytes(*TRAIN_OPTIONS)
    dashboard_url = command.wait_for_output(r"Dashboard: (\S+)")[1]
    state = json.load(urllib.request.urlopen(f"{dashboard_url}?part=state"))
    assert state["runs"][0]["state"] == "finished"
    outputs = [process.output for process in (scheduler, *workers, command)]
    stored_objects = fs.cat(f"{bucket}/run", recursive=True, on_error="omit").values()
    outputs += [json.dumps(state), *map(repr, stored_objects)]
    assert not re.search(f"{SECRET}|dummy-key", "".join(outputs))


@pytest.mark.slow
def test_write_to_unresponsive_server_times_out(fs, monkeypatch):
    monkeypatch.setattr(objects, "_WRITE_TIMEOUT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        endpoint = f"http://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
        directory = Directory(
            PurePosixPath("bucket"), objects.ObjectStore("s3", retry_enabled=False)
        )
        with pytest.raises(lexwalk.LexwalkError, match="Cannot use s3://bucket"):
            directory.write_manifest({})


@pytest.mark.slow
def test_worker_with_different_endpoint_is_reported(processes, endpoint, bucket):
    scheduler = processes.start_scheduler()
    (worker,) = processes.start_workers(
        scheduler.address, env=get_s3_environment(processes.start_s3())
    )
    with pytest.raises(
        lexwalk.InputError, match=f"{worker.address} .* not see the run at {bucket}"
    ):
        lexwalk.count(f"{bucket}/text", f"{bucket}/run", scheduler=scheduler.address)


@pytest.mark.parametrize(
    "url",
    [f"s3://key:{SECRET}@bucket/a", f"s3://key:a/{SECRET}@bucket/a", f"s3://bucket/a?sig={SECRET}"],
)
def test_url_credentials_are_rejected_and_not_printed(cli, fs, corpus, run, url):
    for arguments in (["count", url, "-o", run], ["count", corpus, "-o", url], ["status", url]):
        exit_code, _, stderr = cli(*arguments)
        assert (exit_code, SECRET in stderr) == (2, False)
        assert "in the environment" in stderr


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("s3://no-such-bucket/run", "Cannot write to"),
        ("{bucket}/text", "not a Lexwalk run, such as topics.txt"),
        ("{bucket}/text/topics.txt", "is a file"),
        ("s4://bucket/run", "Cannot open s4://"),
    ],
)
def test_invalid_output_location_is_rejected(cli, bucket, corpus, output, message):
    exit_code, _, stderr = cli("count", corpus, "-o", output.format(bucket=bucket))
    assert exit_code == 2
    assert message in stderr


@pytest.mark.slow
def test_unreachable_endpoint_is_not_retried(processes, corpus):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        environment = get_s3_environment(
            f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        )
        command = processes.start_lexwalk("count", corpus, "-o", "s3://bucket/run", env=environment)
        assert "this host's endpoint" in command.wait_for_exit(2)
