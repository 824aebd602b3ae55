import gzip
import stat
import struct
import subprocess
import sys
import tarfile
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lexwalk
from lexwalk.corpus import archives, selection
from lexwalk.corpus.selection import select_corpus
from lexwalk.corpus.spans import plan_spans
from lexwalk.execution.layout import Layout
from lexwalk.planning.sample import sample_text
from lexwalk.settings.counting import TextSettings
from tests.corpus.archive_support import (
    ARCHIVERS,
    encode_tar,
    encode_tar_header,
    encode_zip,
    get_log,
    read_words,
    write_directory,
)
from tests.corpus.support import COMPRESSORS, ENCODERS, TEXT, assert_counts_text, write_file
from tests.support import FUZZ_SCALE

MIB = 2**20
TEXTS = {f"c/a.{suffix}": encode(TEXT.splitlines()) for suffix, encode in sorted(ENCODERS.items())}
MEMBERS = {
    **TEXTS,
    "c/b.txt.xz": COMPRESSORS["xz"](b"compressed member"),
    "c/b/empty.txt": b"",
    "c/README.md": b"about",
    "c/books.csv": b"id,title\n1,A\n",
    "c/.git/config": b"hidden",
    "c/run/zarr.json": b'{"attributes": {"lexwalk_format": 1}}',
    "c/run/log.txt": b"finished",
    "__MACOSX/c/a.txt": b"\0\5\26\7\0\0",
}


@pytest.mark.parametrize("suffix", ARCHIVERS)
def test_archive_is_read_as_its_directory(tmp_path, suffix):
    path = write_file(tmp_path / f"c.{suffix}", ARCHIVERS[suffix](MEMBERS))
    expected = [*TEXT.split() * len(TEXTS), "compressed", "member"]
    assert read_words(path) == expected
    assert read_words(path.rename(tmp_path / "download"), chunk_bytes=MIB) == expected


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["zip", "tar", "tgz"])
def test_archive_is_counted_sampled_and_reread_after_an_edit(tmp_path, run, suffix):
    for text in (TEXT, TEXT.replace("null", "none")):
        members = {"b.txt": text.encode(), "a.txt": text.encode()}
        path = write_file(tmp_path / f"c.{suffix}", ARCHIVERS[suffix](members))
        assert_counts_text(path, run, text * 2)
    options = TextSettings(tokenizer="whitespace")
    _, estimate = sample_text(select_corpus(path, options), options, Layout())
    assert estimate.token_count == 2 * len(TEXT.split())


@pytest.mark.parametrize(("suffix", "task_count"), [("zip", 3), ("tar", 6), ("tgz", 1)])
def test_only_a_compressed_tar_is_one_task(tmp_path, suffix, task_count):
    data = ARCHIVERS[suffix]({f"{index}.txt": b"a b " * 250 for index in range(3)})
    corpus = select_corpus(write_file(tmp_path / f"c.{suffix}", data), TextSettings())
    assert len(list(plan_spans(corpus.files, TextSettings(), 500))) == task_count


@pytest.mark.parametrize("suffix", ["zip", "tgz"])
def test_member_names_write_nothing(tmp_path, monkeypatch, suffix):
    members = {"../x.txt": b"a", f"{tmp_path}/y.txt": b"b", "./password/z.txt": b"c"}
    path = write_file(tmp_path / "in" / f"c.{suffix}", ARCHIVERS[suffix](members))
    monkeypatch.chdir(path.parent)
    assert sorted(read_words(path)) == ["a", "b", "c"]
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]


def test_links_and_devices_are_skipped(tmp_path):
    types = {"symbolic": tarfile.SYMTYPE, "hard": tarfile.LNKTYPE, "device": tarfile.CHRTYPE}
    headers = b"".join(encode_tar_header(n, type=t, linkname="a.txt") for n, t in types.items())
    (link := zipfile.ZipInfo("link")).external_attr = stat.S_IFLNK << 16
    files = {"a.tar": headers + encode_tar({"a.txt": b"a"}), "b.zip": encode_zip({link: b"a.txt"})}
    assert read_words(write_directory(tmp_path, files)) == ["a"]
    assert "Ignored 4 (links and devices)" in get_log(tmp_path)


def test_concatenated_tars_are_read_and_the_last_duplicate_wins(tmp_path):
    data = encode_tar({"a": b"old", "b": b"b"}) + encode_tar({"./a": b"new"})
    assert read_words(write_file(tmp_path / "c.tar", data)) == ["new", "b"]


def patch_zip_entry(data, offset, value):
    index = data.rindex(b"PK\1\2") + offset
    return data[:index] + value + data[index + len(value) :]


PAIR = {"a.txt": TEXT.encode(), "b.txt": b"some words"}
STORED_ZIP = ARCHIVERS["stored.zip"](PAIR)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("c.zip", STORED_ZIP[:-30], "c.zip is a truncated or corrupt zip"),
        ("c.zip", b"<html>Not found</html>", "c.zip is a truncated or corrupt zip"),
        ("c.zip", STORED_ZIP.replace(b"some", b"same"), "c.zip/b.txt.*CRC"),
        ("c.zip", patch_zip_entry(STORED_ZIP, 8, b"\1"), "b.txt is encrypted"),
        ("c.zip", patch_zip_entry(STORED_ZIP, 10, b"\11"), "compression method 9"),
        ("c.zip", encode_zip({"inner.tgz": ARCHIVERS["tgz"](PAIR)}), "inner.tgz is an archive"),
        ("c.tar", encode_tar({"inner.zip": STORED_ZIP}), "inner.zip is an archive"),
        ("c.tar", encode_tar(PAIR)[:700], "truncated"),
        ("c.tar", encode_tar(PAIR)[:-2048], "truncated"),
        ("c.tar", encode_tar(PAIR).replace(b"b.txt", b"c.txt"), "no valid header"),
        ("c.tgz", ARCHIVERS["tgz"](PAIR)[:-5], "truncated"),
        ("c.tgz", b"", "truncated at 0 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_archive_is_an_error_even_beside_text(tmp_path, name, data, message):
    with pytest.raises(lexwalk.InputError, match=message):
        read_words(write_directory(tmp_path, {name: data, "other.txt": b"a"}))


def test_excluded_member_may_be_encrypted(tmp_path):
    path = write_file(tmp_path / "c.zip", patch_zip_entry(STORED_ZIP, 8, b"\1"))
    assert read_words(path, exclude=("b.*",)) == TEXT.split()


def test_compressed_member_of_a_large_archive_is_limited_while_read(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MIN_EXPANSION_LIMIT", MIB)
    monkeypatch.setattr(selection, "_MAX_MEASURED_ARCHIVE_BYTES", 0)
    path = write_file(tmp_path / "c.zip", encode_zip({"a.gz": gzip.compress(b"a " * MIB)}))
    with pytest.raises(lexwalk.InputError, match=r"c\.zip expands to over the limit"):
        read_words(path, chunk_bytes=MIB)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["zip", "tar.xz"])
def test_repetitive_corpus_is_accepted(tmp_path, suffix):
    path = write_file(tmp_path / "c", ARCHIVERS[suffix]({"a.txt": b"a b c d\n" * 2 * MIB}))
    assert select_corpus(path, TextSettings()).size == 16 * MIB


def repeat_zip_entry(count):
    data = encode_zip({"a": b"a b " * 10})
    start, stop = data.index(b"PK\1\2"), data.index(b"PK\5\6")
    end = struct.pack("<4s4xHHIIH", b"PK\5\6", 1, 1, (stop - start) * count, start, 0)
    return data[:start] + data[start:stop] * count + end


def encode_gzip_bomb(header, byte, mib):
    return gzip.compress(header) + gzip.compress(byte * 4 * MIB) * (mib // 4)


SPARSE_HEADERS = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(100 * MIB)}
BOMBS = {
    "declared": (lambda: patch_zip_entry(STORED_ZIP, 24, b"\0\0\0\xf0"), "expands to over"),
    "understated": (
        lambda: patch_zip_entry(ARCHIVERS["bzip2.zip"]({"a": b"a" * 9 * MIB}), 24, b"\t\0\0\0"),
        "longer than its declared",
    ),
    "overlapping": (lambda: repeat_zip_entry(1000), "overlaps"),
    "zip entries": (lambda: repeat_zip_entry(archives.MAX_MEMBERS + 1), "more members"),
    "tar entries": (lambda: gzip.compress(encode_tar_header("a") * 10**4) * 20, "more members"),
    "tar": (lambda: encode_gzip_bomb(encode_tar_header("a", 2**32), b"a", 4096), "expands to"),
    "padding": (lambda: encode_gzip_bomb(encode_tar({"a": b"a"}), b"\0", 4096), "expands to"),
    "nested": (lambda: encode_zip({"a.gz": encode_gzip_bomb(b"", b"a", 8192)}), "expands to"),
    "sparse": (lambda: encode_tar_header("a", pax_headers=SPARSE_HEADERS) + bytes(1024), "sparse"),
    "long name": (
        lambda: encode_gzip_bomb(encode_tar_header("a", 2**30, type=b"L"), b"a", 1024),
        "metadata exceeds",
    ),
}
LIMITED_READER = """
import resource, sys
from tests.corpus.archive_support import read_words
used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
read_words(sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS and /proc")
@pytest.mark.parametrize("kind", BOMBS)
def test_bomb_is_refused_within_memory_and_cpu_limits(tmp_path, pytestconfig, kind):
    create_data, message = BOMBS[kind]
    command = [sys.executable, "-c", LIMITED_READER, write_file(tmp_path / "c", create_data())]
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert result.stderr.splitlines()[-1].startswith("lexwalk.errors.InputError")
    assert message in result.stderr.splitlines()[-1]


FUZZ_MEMBERS = {"a.txt": b"a b", "é" * 60: b'[{"text": "c"}]', "v.gz": gzip.compress(b"a 0.5 1.5")}


@settings(max_examples=150 * FUZZ_SCALE, derandomize=True, deadline=None)
@given(
    suffix=st.sampled_from(list(ARCHIVERS)),
    edits=st.lists(st.tuples(st.integers(0, 5000), st.binary(max_size=4)), max_size=4),
    size=st.none() | st.integers(0, 5000),
)
def test_mutated_archive_is_read_or_rejected(tmp_path_factory, suffix, edits, size):
    data = bytearray(ARCHIVERS[suffix](FUZZ_MEMBERS))
    for offset, value in edits:
        data[offset % len(data) : offset % len(data) + len(value)] = value
    path = write_file(tmp_path_factory.getbasetemp() / f"fuzz.{suffix}", data[:size])
    with suppress(lexwalk.InputError):
        read_words(path, skip_bad_records=True)
