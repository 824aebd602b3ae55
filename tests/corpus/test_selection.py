import gzip
import json
import pickle
import random
from contextlib import suppress

import fsspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lexwalk
from lexwalk.corpus.files import find_corpus
from lexwalk.corpus.formats.detection import HEAD_BYTES, detect_format
from lexwalk.corpus.selection import select_corpus
from lexwalk.settings.counting import TextSettings
from lexwalk.vectors.exporting import export_vectors
from lexwalk.vectors.formats import FORMATS
from lexwalk.vectors.word_vectors import WordVectors
from tests.corpus.archive_support import ARCHIVERS, encode_zip, get_log, read_words, write_directory
from tests.corpus.support import COMPRESSORS, encode_parquet, write_file
from tests.support import FUZZ_SCALE

PROSE = {"a.txt": b"a b"}
RECORD = b'{"text": "a b"}\n'
STRAY_FILES = {
    "metadata.json": b'{\n "source": "own"\n}',
    "metadata.csv": b"file,text\na.txt,A title\n",
    "pg_catalog.csv": "id,title\n1,A\n".encode("utf-16"),
    "books.csv": b"id,title\n1,A\n",
    "nul.csv": b"id,title\n1,A\0B\n",
    "padded.csv": b"id,title\n1,A\0\0\0\n",
    "utf16.tsv": "id\ttitle\n1\tA\n".encode("utf-16"),
    "info.json": b"{'source': 'own',}",
    "README_en.txt": b"About",
    "catalog.txt": b"1 A title",
    "labels.jsonl": b'{"id": 1, "label": "x"}\n' * 2,
    "ids.json": b"[1.5, null]",
    "stats.parquet": encode_parquet(["a"], store_schema=False).replace(b"text", b"body"),
    "explore.ipynb": b'{"cells": [{"text": "x"}]}',
    "download.py": b"import os",
    "config.yaml": b"a: 1",
    "README.md": b"About",
    "LICENSE": b"Permission",
    "sheet.xlsx": encode_zip({"sheet": b"words"}),
    "model.pt": encode_zip({"version": b"3"}),
    "index.pkl": pickle.dumps(["x"], 0),
    "index.db": b"SQLite format 3\0\20\0\1\1\0",
    "weights.dat": random.Random(0).randbytes(900).replace(b"\0", b""),
    "paper.pdf": b"%PDF-1.4",
    "wiki.vec": b"2 2\r\nthe 0.1 -0.2 \r\n, 1e-05 3 \r\n",
    "glove.txt.gz": gzip.compress(b"the 0.418 0.24968 -0.41242\n" * 9000),
    "vocab.txt": b"the 12\nof 7\n",
}


@pytest.mark.parametrize("name", STRAY_FILES)
def test_stray_file_is_named_and_does_not_change_the_identity(tmp_path, name):
    identity = select_corpus(write_directory(tmp_path, PROSE), TextSettings()).identity
    path = write_file(tmp_path / name, STRAY_FILES[name])
    assert select_corpus(tmp_path, TextSettings()).identity == identity
    assert str(path) in get_log(tmp_path)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("name", ["vectors", "vectors.txt", "vectors.tsv"])
def test_exports_are_skipped(tmp_path, file_format, name):
    matrix = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    write_directory(tmp_path, PROSE)
    export_vectors(WordVectors(["a", "b", "7"], matrix), tmp_path / name, file_format)
    assert read_words(tmp_path) == read_words(tmp_path, corpus_format="text") == ["a", "b"]


def test_legacy_identity_includes_skipped_files(tmp_path):
    corpus = select_corpus(write_directory(tmp_path, {**PROSE, "README": b"x"}), TextSettings())
    assert corpus.legacy_identity == find_corpus(tmp_path).identity != corpus.identity


def test_report_is_skipped(tmp_path):
    page = b'<!doctype html><meta name="generator" content="Lexwalk">'
    files = {**PROSE, "out/report.html": page, "out/tables/models.csv": b"model,text\n1,x\n"}
    assert read_words(write_directory(tmp_path, files)) == ["a", "b"]


@pytest.mark.parametrize(
    "data",
    [
        b"2 2\n1 2 3\n4 5 6\n",
        b"10 20 30\n" * 9,
        b"1.5 2.5\n3.5 1.5 2.5\n",
        b"version 1.5\n",
        b"250.01 401.9\n401.9 272.4\n",
    ],
)
def test_item_ids_are_not_vectors(tmp_path, data):
    assert read_words(write_file(tmp_path / "walks.txt", data)) == data.decode().split()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"metadata.csv": b"id,body\n1,a\n"}, "no field 'text', only 'id', 'body'"),
        ({"metadata.csv": b"id,body\n1,a\n", "README": b"x"}, "no words.*metadata.csv"),
        ({"data.csv": b"id,body\n1,a\n", "README": b"x", "get.py": b"y"}, "no field 'text'"),
        ({"data.csv": b"id,body\n" + b"1,a\n" * 2**19, "notes.txt": b"x"}, "no field 'text'"),
        ({"v.txt": b"a 0.5 0.25\nb 0.1 0.2\n"}, "v.txt contains vectors"),
        ({"part-0.jsonl": RECORD, "part-1.jsonl": b'{"body": "c"}'}, "part-1.jsonl.*no field"),
        ({"train.jsonl": RECORD, "test.jsonl": b'{"body": "c"}'}, "test.jsonl.*no field"),
        ({"one.jsonl": RECORD, "two.jsonl": b'{"id": 1}\n' + RECORD}, "two.jsonl, line 1"),
        ({"one.jsonl": RECORD, "two.jsonl": b'{"text": "c'}, "two.jsonl, line 1"),
        ({"one.jsonl": RECORD, "two.parquet": encode_parquet(["c"])[:-9]}, "two.parquet is trunc"),
        ({**PROSE, "posts.csv": b"id,text\n1,c\0d\n"}, "posts.csv.*NUL"),
        ({**PROSE, "posts.csv": "id,text\n1,c\n".encode("utf-16")}, "posts.csv contains NUL"),
        ({"one.csv": b"text\na\n", "two.csv": bytes(99)}, "two.csv contains NUL"),
        ({"posts.json": b"{'body': 1}"}, "posts.json.*not JSON"),
        ({"wiki_00": b"a", "wiki_01": bytes(99)}, "wiki_01 contains NUL"),
        ({**PROSE, "novel.txt": bytes(99)}, "novel.txt contains NUL"),
        ({**PROSE, "novel": "c d".encode("utf-16")}, "novel contains NUL.*--encoding"),
        ({**PROSE, "a.txt.gz": gzip.compress(b"a b")[:-3]}, "a.txt.gz is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_corpus_or_shard_is_an_error(tmp_path, files, message):
    with pytest.raises(lexwalk.InputError, match=message):
        read_words(write_directory(tmp_path, files))


@pytest.mark.parametrize(
    "files",
    [
        {"README": b"a b"},
        {"Bridge.txt": b"a", "Citation.txt": b"b"},
        {"europarl.en": b"a", "europarl.pt": b"b"},
        {"a.txt": b"a", "items.jl": b'{"text": "b"}'},
        {"README.md": b"a", "guide.md": b"b"},
        {"a.py": b"a", "b.py": b"b", "README": b"x"},
        {"metadata.csv": b"file,text\n1.wav,a b\n", "1.wav": b"RIFF\0\0\0\0"},
    ],
    ids=str,
)
def test_stray_types_are_read_if_they_are_the_corpus(tmp_path, files):
    assert read_words(write_directory(tmp_path, files)) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *[(f"a.txt.{suffix}", compress(b"a b")) for suffix, compress in COMPRESSORS.items()],
        *[(f"c.{suffix}", ARCHIVERS[suffix]({"c/a.txt": b"a b"})) for suffix in ("zip", "tgz")],
        ("backup.gz", gzip.compress(b"a b")),
        ("raw/a.gz", gzip.compress(b"a b")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_copy_is_named_and_does_not_change_the_identity(tmp_path, name, data):
    identity = select_corpus(write_directory(tmp_path, PROSE), TextSettings()).identity
    write_file(tmp_path / name, data)
    assert select_corpus(tmp_path, TextSettings()).identity == identity
    assert f"(copies): {tmp_path / name}" in get_log(tmp_path)


def test_files_with_different_content_or_one_container_all_count(tmp_path):
    data = b"a " * 5000
    files = {"1/a.txt": data + b"b", "2/a.txt": data + b"b", "a.txt.gz": gzip.compress(data + b"c")}
    assert [w for w in read_words(write_directory(tmp_path, files)) if w != "a"] == ["b", "b", "c"]


@pytest.mark.parametrize("source", ["data", "data/**/*.txt", "data.zip", "memory://exclude/data"])
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("b.txt", "a c"),
        ("[ab].*", "c"),
        ("old", "a"),
        ("old/", "a"),
        ("old/*.txt", "a c"),
        ("old/**/c.txt", "a b"),
        ("*/old/*", "a"),
        ("x[1]", "a b"),
        ("test_exclude*", "a b c"),  # A directory above the corpus.
    ],
)
def test_exclude_matches_names_and_paths(tmp_path, monkeypatch, caplog, source, pattern, expected):
    files = {"a.txt": b"a", "old/b.txt": b"b", "old/x[1]/c.txt": b"c"}
    write_directory(tmp_path / "data", files)
    write_file(tmp_path / "data.zip", encode_zip(files))
    fsspec.filesystem("memory").pipe({f"/exclude/data/{n}": data for n, data in files.items()})
    monkeypatch.chdir(tmp_path)
    assert read_words(source, exclude=(pattern,)) == expected.split()
    assert ("matches no file" in caplog.text) == (expected == "a b c")


def test_exclude_accepts_paths_from_the_working_directory(tmp_path, monkeypatch):
    write_directory(tmp_path, {"c/a.txt": b"a", "c/b.txt": b"b", "c/d.txt": b"d"})
    monkeypatch.chdir(tmp_path / "c")
    assert read_words(".", exclude=("../c/b.txt", str(tmp_path / "c" / "d.txt"))) == ["a"]
    with pytest.raises(lexwalk.InputError, match=r"empty.*--exclude"):
        read_words(".", exclude=("*.txt",))


RECORDS = [{"text": "a b"}] * 2


@pytest.mark.parametrize(
    ("suffix", "text", "expected"),
    [
        (".json", json.dumps(RECORDS), "json"),
        (".txt", json.dumps(RECORDS * 9000), "json"),
        (".txt", json.dumps(RECORDS, indent=1), "json"),
        (".jsonl", json.dumps(RECORDS), "json"),
        (".json", json.dumps(RECORDS)[:-9], "json"),
        ("", json.dumps(RECORDS[0], indent=1) * 2, "json"),
        ("", json.dumps(RECORDS[0]) * 2, "json"),
        (".txt", '{"id": 1,\n "text": "a"}', "json"),
        (".txt", '["a b", "c d"]\n', "json"),
        (".jsonl", '["a", "b"]\n', "jsonl"),
        (".txt", '["a", "b"]\r\n["c"]\r\n', "jsonl"),
        (".json", "[1, 2]\n[3]\n", "jsonl"),
        (".json", '"a b"\n"c"\n', "jsonl"),
        (".csv", RECORD.decode() * 9000, "jsonl"),
        (".txt", json.dumps({"text": "a " * HEAD_BYTES}), "jsonl"),
        (".jsonl", '{"text": "c\n' + RECORD.decode(), "jsonl"),
        (".txt", "[Illustration]\nA boat, a river", "text"),
        (".txt", "[1] See the note, below", "text"),
        (".txt", "[1, 2]\nA boat", "text"),
        (".txt", '["Hello," he said]', "text"),
        (".txt", "{Applause} Thanks", "text"),
        (".txt", '"Hello"\n"Goodbye"\n', "text"),
    ],
    ids=lambda value: value[:25],
)
def test_json_is_detected_by_content(suffix, text, expected):
    assert detect_format(suffix, text.encode()[:HEAD_BYTES], TextSettings()) == expected


FRAGMENTS = [b"[", b"]", b"{", b"}", b'"text"', b":", b",", b" ", b"\n", b"2", b"0.5", b"\xff\0"]


@settings(max_examples=100 * FUZZ_SCALE, derandomize=True, deadline=None)
@given(
    st.sampled_from(["b", "b.json", "b.csv", "b.gz", "b.tar", "vocab.txt"]),
    st.lists(st.sampled_from([b"2 2\n", *FRAGMENTS]), max_size=20),
    st.text("ab*?[]!-/.\\", max_size=6),
)
def test_arbitrary_content_and_pattern_are_classified(tmp_path_factory, name, fragments, pattern):
    path = write_file(tmp_path_factory.getbasetemp() / name, b"".join(fragments))
    with suppress(lexwalk.InputError):
        select_corpus(path, TextSettings(exclude=(pattern,)))
