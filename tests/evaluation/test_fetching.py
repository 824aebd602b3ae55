import hashlib
import json
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from urllib.parse import quote

import pytest

import lexwalk
from lexwalk.api import fetching
from lexwalk.evaluation.sources import BATS_DIRECTORY, STANDARD_SETS, Source
from lexwalk.report.writing import load_report_datasets
from tests.support import SHARED_DATA, needs_shared_data, read_files

PAIRS = b"a b 9\na c 1\n"
TEXT = b" anarchism originated" * 50


class RecordingHandler(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.request_paths.append(self.path)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("LEXWALK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def vector_file(tmp_path):
    (tmp_path / "vectors.txt").write_text("a 1 0\nb 1 1\nc 0 1\n")
    return tmp_path / "vectors.txt"


@pytest.fixture
def server(tmp_path, monkeypatch):
    (directory := tmp_path / "served").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(RecordingHandler, directory=directory)) as server:
        server.directory, server.request_paths = directory, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("LEXWALK_MIRROR", server.url)
        yield server
        server.shutdown()


def create_source(server, name):
    sha256 = hashlib.sha256((server.directory / name).read_bytes()).hexdigest()
    return Source(f"{server.url}/{name}", sha256, f"{name}, by its authors")


@pytest.fixture
def dataset_server(server, monkeypatch):
    (server.directory / "mc.txt").write_bytes(PAIRS)
    monkeypatch.setattr(fetching, "STANDARD_SETS", [create_source(server, "mc.txt")])
    monkeypatch.delenv("LEXWALK_MIRROR")
    return server


def test_sets_are_cached_and_credited(cli, dataset_server, vector_file):
    status, output, error = cli("evaluate", vector_file, "--json")
    assert (status, json.loads(output)[0]["dataset"]) == (0, "eval/mc")
    assert "Fetching mc.txt, by its authors" in error
    assert cli("evaluate", vector_file, "--json") == (0, output, "")
    assert dataset_server.request_paths == ["/mc.txt"]


@pytest.fixture
def bats_server(dataset_server, monkeypatch):
    """Also mirrors an optional set of two files."""
    (directory := dataset_server.directory / BATS_DIRECTORY).mkdir()
    for name, text in {
        "I01 [a - b].txt": b"a b\nb c\nc a",
        "D01 [a+b].txt": b"a c\nb a\nc b",
    }.items():
        (directory / name).write_bytes(text)
        url, sha256 = (
            f"{dataset_server.url}/upstream/{quote(name)}",
            hashlib.sha256(text).hexdigest(),
        )
        fetching.STANDARD_SETS.append(Source(url, sha256, "BATS", BATS_DIRECTORY, is_optional=True))
    monkeypatch.setenv("LEXWALK_MIRROR", dataset_server.url)
    return dataset_server


def test_set_of_several_files_is_credited_once(cli, bats_server, vector_file):
    _, output, error = cli("evaluate", vector_file, "--json")
    assert error.count("Fetching BATS") == 1
    assert [record["total"] for record in json.loads(output)] == [2, *[12, 6, 6] * 2]
    assert lexwalk.evaluate(vector_file, lexwalk.fetch("eval"))[1:] == json.loads(output)[1:]
    assert len(bats_server.request_paths) == 3


@pytest.mark.parametrize(("pattern", "request_count"), [("I01*", 2), ("D01*", 3)])
def test_unavailable_optional_set_is_skipped(
    bats_server, vector_file, caplog, pattern, request_count
):
    next(bats_server.directory.rglob(pattern)).unlink()
    assert [record["dataset"] for record in lexwalk.evaluate(vector_file)] == ["eval/mc"]
    assert "Skipped BATS. Cannot download" in caplog.text
    assert len(bats_server.request_paths) == request_count


def test_reports_do_not_download_bats(bats_server):
    assert [dataset.name for dataset in load_report_datasets(())] == ["eval/mc"]
    assert bats_server.request_paths == ["/mc.txt"]


def test_corrupt_cached_file_is_downloaded_again(dataset_server):
    cached_file = lexwalk.fetch("eval") / "mc.txt"
    cached_file.write_bytes(PAIRS[:6])
    lexwalk.fetch("eval")
    assert cached_file.read_bytes() == PAIRS


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [(lambda file: file.write_text("Log in"), "expected SHA-256"), (Path.unlink, "404")],
)
def test_invalid_response_is_not_cached(
    cli, dataset_server, vector_file, cache_directory, corrupt_file, message
):
    corrupt_file(dataset_server.directory / "mc.txt")
    status, _, error = cli("evaluate", vector_file)
    assert (status, read_files(cache_directory)) == (1, {})
    assert message in error


def test_explicit_data_or_invalid_input_skips_download(cli, dataset_server, vector_file):
    assert cli("evaluate", vector_file, "--data", dataset_server.directory)[0] == 0
    assert cli("evaluate", vector_file.with_name("absent"))[0] == 2
    with pytest.raises(lexwalk.InputError, match="No test sets"):
        lexwalk.evaluate(vector_file, data=[])
    assert dataset_server.request_paths == []


def test_connection_error_includes_offline_hint(cli, vector_file, cache_directory):
    status, output, error = cli("evaluate", vector_file)
    assert (status, output) == (1, "")
    assert "Cannot download http://127.0.0.1:" in error
    assert "Connection refused. With no network, pass local test sets with --data" in error
    assert f"copy text8.zip into {cache_directory}" in cli("fetch", "text8")[2]


def test_unwritable_cache_error_names_environment_variable(cli, cache_directory):
    cache_directory.touch()
    status, _, error = cli("fetch", "eval")
    assert (status, "Set LEXWALK_CACHE" in error) == (2, True)


def test_text8_is_extracted_once_and_restored_when_corrupt(
    cli, server, cache_directory, monkeypatch
):
    with zipfile.ZipFile(server.directory / "text8.zip", "w") as archive:
        archive.writestr("text8", TEXT)
    monkeypatch.setattr(fetching, "TEXT8", create_source(server, "text8.zip"))
    monkeypatch.setattr(fetching, "TEXT8_MD5", hashlib.md5(TEXT).hexdigest())
    assert cli("fetch", "text8")[:2] == (0, f"{cache_directory / 'text8'}\n")
    text_file = lexwalk.fetch("text8")
    assert (read_files(cache_directory), len(server.request_paths)) == ({text_file: TEXT}, 1)
    text_file.write_bytes(TEXT[:9])
    assert lexwalk.fetch("text8").read_bytes() == TEXT


@pytest.mark.slow
@needs_shared_data
def test_pinned_checksums_match_published_sets(server, vector_file, monkeypatch):
    sources = [source for source in STANDARD_SETS if not source.is_optional]
    monkeypatch.setattr(fetching, "STANDARD_SETS", sources)
    for source in sources:
        (file,) = SHARED_DATA.glob(f"eval/[as]*/{Path(source.url).name}")
        (server.directory / file.name).symlink_to(file)
    assert lexwalk.evaluate(vector_file) == lexwalk.evaluate(vector_file, server.directory)
    assert len(server.request_paths) == 12
