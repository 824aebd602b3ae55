"""Corpora on HTTP and S3 servers that the tests start on loopback."""

import io
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec.config
import pytest
import s3fs

import lexwalk
from tests.corpus.archive_support import ARCHIVERS, read_words
from tests.corpus.support import COMPRESSORS, ENCODERS, TEXT, assert_counts_text, write_file
from tests.processes import get_s3_environment


class NoRangeHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class NoLastModifiedHandler(NoRangeHandler):
    def send_header(self, keyword, value):
        if keyword != "Last-Modified":
            super().send_header(keyword, value)


class RangeHandler(NoRangeHandler):
    def send_head(self):
        if "Range" not in self.headers:
            return super().send_head()
        data = Path(self.translate_path(self.path)).read_bytes()
        first_byte, last_byte = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first_byte}-{last_byte}/{len(data)}")
        self.send_header("Content-Length", str(len(data[first_byte : last_byte + 1])))
        self.end_headers()
        return io.BytesIO(data[first_byte : last_byte + 1])


@pytest.fixture(params=[NoRangeHandler, NoLastModifiedHandler, RangeHandler])
def server_url(request, tmp_path):
    handler = partial(request.param, directory=tmp_path / "public")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_http_files_directories_and_globs_are_read(server_url, tmp_path, run):
    for suffix in ("txt", "jsonl", "parquet"):
        write_file(
            tmp_path / "public" / "texts" / f"a.{suffix}", ENCODERS[suffix](TEXT.splitlines())
        )
    write_file(tmp_path / "public" / "texts" / "b.xz", COMPRESSORS["xz"](TEXT.encode()))
    assert_counts_text(f"{server_url}/texts/a.parquet", run)
    assert_counts_text(f"{server_url}/texts/a.*", run, TEXT * 3)
    assert_counts_text(f"{server_url}/texts/", run, TEXT * 4)
    with pytest.raises(lexwalk.InputError, match="No file or directory matches"):
        lexwalk.count(f"{server_url}/texts/missing.txt", run)


@pytest.mark.parametrize("suffix", ["zip", "tar", "tgz"])
def test_http_archive_is_read_with_exclusions(server_url, tmp_path, suffix):
    members = {"a.txt": b"a b", "b.jsonl": b'{"text": "c"}', "old/c.txt": b"x", "i.csv": b"id\n1"}
    write_file(tmp_path / "public" / "texts" / f"all.{suffix}", ARCHIVERS[suffix](members))
    write_file(tmp_path / "public" / "texts" / "draft.txt", b"y")
    assert read_words(f"{server_url}/texts/", exclude=("old", "draft.*")) == ["a", "b", "c"]


def test_modified_http_file_of_equal_size_is_recounted(server_url, tmp_path, run):
    for mtime, text in enumerate([TEXT, TEXT.replace("null", "none")]):
        os.utime(write_file(tmp_path / "public" / "a.txt", text.encode()), (mtime, mtime))
        assert_counts_text(f"{server_url}/a.txt", run, text)


@pytest.mark.slow
def test_s3_records_are_read_and_iterables_are_uploaded(processes, monkeypatch, run):
    endpoint = processes.start_s3()
    for name, value in get_s3_environment(endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
    fs = s3fs.S3FileSystem(
        endpoint_url=endpoint, key="dummy", secret="dummy", use_listings_cache=False
    )
    fs.mkdir("bucket")
    for suffix in ("jsonl", "parquet"):
        fs.pipe(f"bucket/texts/a.{suffix}", ENCODERS[suffix](TEXT.splitlines()))
    fs.pipe({"bucket/texts/_SUCCESS": b"{}", "bucket/texts/_temporary/a": b"half"})
    assert_counts_text("s3://bucket/texts", run, TEXT * 2)
    assert lexwalk.count([["b", "a", "b"]], "s3://bucket/run", min_count=1).words == ["b", "a"]
