import gzip
import os

import pytest

import lexwalk
from tests.corpus.support import COMPRESSORS, ENCODERS, TEXT, assert_counts_text, write_file, zstd
from tests.support import override_layout


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_multi_stream_files_are_decompressed(tmp_path, run, suffix):
    data, compress = TEXT.encode(), COMPRESSORS[suffix]
    archive = compress(data[:1001]) + compress(data[1001:])
    assert_counts_text(write_file(tmp_path / f"text.{suffix.upper()}", archive), run)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.rstrip(),
        TEXT.replace("\n", "\n\n \n"),
        TEXT.replace(" ", " \xa0\t"),
    ],
    ids=["bom", "crlf", "cr", "no final line break", "blank lines", "other spaces"],
)
def test_bom_line_endings_and_whitespace_do_not_change_counts(tmp_path, run, text):
    assert_counts_text(write_file(tmp_path / "text.txt", text.encode()), run)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_encoding_setting_is_applied(tmp_path, run, encoding):
    assert_counts_text(
        write_file(tmp_path / "text.txt", TEXT.encode(encoding)), run, encoding=encoding
    )


def test_bom_that_mismatches_the_encoding_is_rejected(tmp_path, run):
    with pytest.raises(lexwalk.InputError, match="UTF-8 byte order mark"):
        lexwalk.count(
            write_file(tmp_path / "text", TEXT.encode("utf-8-sig")), run, encoding="cp1252"
        )


def test_line_longer_than_a_chunk_is_one_sequence(tmp_path, run):
    line = TEXT.replace("\n", " ")
    assert_counts_text(write_file(tmp_path / "text8", line.encode()), run, line)


@pytest.mark.parametrize("sources", [["texts"], ["texts/**/*.txt"], ["texts", "texts/0/0.txt"]])
def test_windows_do_not_cross_files_of_directories_and_globs(tmp_path, sources):
    for index, line in enumerate(TEXT.splitlines()):
        write_file(tmp_path / "texts" / str(index % 3) / f"{index}.txt", line.encode())
    write_file(tmp_path / "texts" / ".DS_Store", b"\0\1")
    write_file(tmp_path / "texts" / "desktop.ini", b"[.ShellClassInfo]")
    write_file(tmp_path / "texts" / "empty.txt", b"")
    for _ in range(2):
        assert_counts_text([tmp_path / name for name in sources], tmp_path / "texts" / "run")


def test_modified_file_with_equal_size_and_mtime_is_recounted(tmp_path, run):
    path = write_file(tmp_path / "text.txt", TEXT.encode())
    assert_counts_text(path, run)
    stat, modified_text = path.stat(), TEXT.replace("nan", "inf")
    write_file(path, modified_text.encode())
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert_counts_text(path, run, modified_text)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("empty.txt", b"", "corpus is empty"),
        ("blank.txt", b" \n.,\n", "corpus is empty"),
        ("empty.gz", gzip.compress(b""), "corpus is empty"),
        ("latin.txt", b"good\n" * 300 + b"caf\xe9 au", "latin.txt is not .* 301, at byte 1,503"),
        ("latin.gz", gzip.compress(b"caf\xe9"), "latin.gz is not utf-8 .*--encoding"),
        ("utf16.txt", "some text".encode("utf-16"), "utf16.txt contains NUL.*--encoding utf-16"),
        ("corrupt.gz", gzip.compress(b"a")[:10] + b"\xff" * 20, "Cannot read .*corrupt.gz"),
        ("plain.gz", b"not an archive", "Cannot read .*plain.gz"),
        ("none.xz", b"", "none.xz is truncated"),
        ("texts.zip", b"PK\3\4\0\0 text", "texts.zip is a truncated or corrupt zip"),
        ("paper.pdf", b"%PDF-1.7 text", "no words.*PDF.*paper.pdf"),
        *[
            (f"truncated.{suffix}", compress(TEXT.encode())[:-20], "is truncated")
            for suffix, compress in COMPRESSORS.items()
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_named_in_the_error(tmp_path, run, name, data, message):
    with override_layout(chunk_bytes=500), pytest.raises(lexwalk.InputError, match=message):
        lexwalk.count(write_file(tmp_path / name, data), run)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_corrupt_second_stream_is_rejected(tmp_path, run, suffix):
    stream = COMPRESSORS[suffix](TEXT.encode())
    corrupt_data = stream + stream[:40] + bytes(20) + stream[60:]
    with pytest.raises(lexwalk.InputError, match=f"joined.{suffix}"):
        lexwalk.count(write_file(tmp_path / f"joined.{suffix}", corrupt_data), run)


def test_read_and_ignored_files_are_logged(tmp_path, cli, caplog):
    directory = tmp_path / "texts"
    write_file(directory / "part-0.jsonl", ENCODERS["jsonl"](TEXT.splitlines()))
    ignored_files = {
        "_SUCCESS": b'{"committer": "magic"}',
        "_temporary/part-1.jsonl": b'{"text": "half',
        ".part-0.jsonl.crc": b"crc\0",
        "README.md": b"About this data",
        "paper": b"%PDF-1.4\n1 0 obj",
        "scan.png": b"\x89PNG\r\n\x1a\n\0",
        "dump.xml.bz2": COMPRESSORS["bz2"](b'<mediawiki xmlns="x">text</mediawiki>'),
        "page.txt": b'\xef\xbb\xbf<?xml version="1.0"?><a>text</a>',
    }
    for name, data in ignored_files.items():
        write_file(directory / name, data)
    assert_counts_text(directory, directory / "run")
    for source in (directory, directory / "**"):
        caplog.clear()
        exit_code, _, stderr = cli("count", source, "-o", directory / "run", "--min-count", "1")
        assert (exit_code, "Read 1 JSON Lines file" in stderr) == (0, True)
        for name in ["run", *(name for name in ignored_files if not name.startswith("."))]:
            assert str(directory / name.split("/")[0]) in stderr + caplog.text


def test_glob_without_matches_is_rejected(corpus, run):
    with pytest.raises(lexwalk.InputError, match=r"No file or directory matches '.*\*\.parquet'"):
        lexwalk.count([corpus, f"{corpus.parent}/*.parquet"], run)


@pytest.mark.parametrize("size", [1001, 3 * 2**20])
def test_overlong_word_is_skipped_with_a_warning(tmp_path, run, caplog, size):
    longest_word = "x" * 1000
    path = write_file(tmp_path / "text", f"a {'é' * size} b {longest_word} {'y' * size}".encode())
    for _ in range(2):  # A reused stage repeats the warning.
        caplog.clear()
        counts = lexwalk.count(path, run, min_count=1, window=1)
        assert counts.words == ["a", "b", longest_word]
        assert counts.to_scipy().toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
        assert "Skipped 2 strings longer than 1,000 bytes" in caplog.text


def test_megabytes_without_a_space_are_tokenized(tmp_path, run):
    path = write_file(tmp_path / "text", "今天，早上。don't,".encode() * 150_000)
    counts = lexwalk.count(path, run)
    assert counts.words == ["don't", "今天", "早上"]
    assert counts.frequencies.tolist() == [150_000] * 3


def test_large_compression_window_respects_the_memory_budget(tmp_path, run):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 29})
    frame = compressor.compress(TEXT[2000:].encode()) + compressor.flush()
    path = write_file(tmp_path / "text.zst", zstd.compress(TEXT[:2000].encode()) + frame)
    with pytest.raises(lexwalk.InputError, match=r"too small for the compression window of .*zst"):
        lexwalk.count(path, run, memory="700MB")
    assert_counts_text(path, run, memory="2GB")
