import errno
import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors
from gensim.models.fasttext import load_facebook_vectors

import lexwalk
from lexwalk.vectors.formats import FORMATS
from lexwalk.vectors.word_vectors import WordVectors
from tests.support import read_files

PORTABLE_WORDS = [
    *("1984", "nan", "null", "NA", "<unk>", "=1+1", '"', '"a"', "it's", "#", "a,b", "\\", "007"),
    *("東京", "עברית", "e\u0301", "é", "🙂", "a\u00a0b", "a\x1b", "\x7f", "\ufeffa"),
]
WHITESPACE_WORDS = [
    "new york",
    " a",
    "a\tb",
    "a\nb",
    "a\r",
    "",
    " ",
    "a\x0b",
    "a\x85",
    "a\u2028",
    "\u00a0",
]
GENSIM_OPTIONS = {"word2vec": {}, "word2vec-binary": {"binary": True}, "glove": {"no_header": True}}


def create_vectors(words, dim=5):
    rng = np.random.default_rng(len(words))
    scales = 10.0 ** rng.integers(-20, 15, (len(words), dim))
    return WordVectors(words, (rng.standard_normal(scales.shape) * scales).astype(np.float32))


def read_export(files, format):
    """Read the words and rows with the format's standard reader."""
    if format in GENSIM_OPTIONS:
        keyed_vectors = KeyedVectors.load_word2vec_format(str(files[0]), **GENSIM_OPTIONS[format])
        return keyed_vectors.index_to_key, keyed_vectors.vectors
    if format == "fasttext":
        keyed_vectors = load_facebook_vectors(str(files[0]))
        return keyed_vectors.index_to_key, keyed_vectors.vectors
    if format == "parquet":
        frame = pd.read_parquet(files[0])
        return frame["word"].tolist(), np.stack(frame["vector"])
    words = files[1].read_text(encoding="utf-8").splitlines()
    if format == "npy":
        return words, np.load(files[0], mmap_mode="r")
    return words, np.loadtxt(files[0], np.float32, delimiter="\t", ndmin=2)


def assert_round_trip(vectors, file, format):
    files = lexwalk.export(vectors, file, format, overwrite=True)
    results = [read_export(files, format)]
    results += [(loaded.words, loaded.array) for loaded in map(lexwalk.load, files)]
    for words, array in results:
        assert words == vectors.words
        np.testing.assert_array_equal(np.asarray(array), vectors.array, strict=True)


@pytest.mark.parametrize("format", FORMATS)
def test_special_words_and_values_round_trip_exactly(tmp_path, format):
    words = PORTABLE_WORDS + ["\x00"] * (format != "fasttext") + [f"w{i}" for i in range(9000)]
    assert_round_trip(create_vectors(words), tmp_path / "out", format)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dim", [1, 3])
def test_word_round_trips_or_is_rejected(tmp_path, format, dim):
    errors = []
    for word in [*PORTABLE_WORDS, *WHITESPACE_WORDS, "\x00"]:
        for words in ([word, "plain"], ["plain", word]):
            try:
                assert_round_trip(create_vectors(words, dim), tmp_path / "out", format)
            except lexwalk.InputError as error:
                errors.append(str(error))
    assert all("Use --format parquet" in message for message in errors)
    assert bool(errors) == (format != "parquet")


@pytest.mark.parametrize("format", GENSIM_OPTIONS)
def test_gz_suffix_enables_compression(tmp_path, format):
    assert_round_trip(create_vectors(PORTABLE_WORDS), tmp_path / "out.gz", format)


@pytest.mark.slow
def test_cli_exports_a_run(cli, corpus, run, tmp_path):
    vectors = lexwalk.train(corpus, run, dim=5)
    status, output, _ = cli("export", run, tmp_path / "out.npy", "--format", "npy")
    files = [tmp_path / "out.npy", tmp_path / "out.words.txt"]
    assert (status, output.splitlines()) == (0, list(map(str, files)))
    words, array = read_export(files, "npy")
    assert (words, array.tobytes()) == (vectors.words, vectors.array.tobytes())


@pytest.mark.parametrize("format", FORMATS)
def test_error_during_write_preserves_existing_files(tmp_path, format):
    vectors = create_vectors([f"w{i}" for i in range(5000)])
    lexwalk.export(create_vectors(["old"]), tmp_path / "out", format)
    snapshot = read_files(tmp_path)
    vectors.array[4500, 2] = np.nan
    with pytest.raises(lexwalk.InputError, match="'w4500' has NaN"):
        lexwalk.export(vectors, tmp_path / "out", format, overwrite=True)
    assert read_files(tmp_path) == snapshot


@pytest.mark.parametrize("failing_call_index", range(4))
def test_failed_rename_rolls_back_both_files(tmp_path, monkeypatch, failing_call_index):
    lexwalk.export(create_vectors(["old"]), tmp_path / "out.npy", "npy")
    snapshot, call_indices, original_replace = read_files(tmp_path), iter(range(99)), Path.replace

    def replace_or_fail(source, target):
        if next(call_indices) == failing_call_index:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(lexwalk.LexwalkError, match=r"No space left.*Nothing was changed"):
        lexwalk.export(create_vectors(["new", "er"]), tmp_path / "out.npy", "npy", overwrite=True)
    assert read_files(tmp_path) == snapshot


def test_overwrite_preserves_symlink_and_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    lexwalk.export(create_vectors(["new"]), tmp_path / "link", "glove")
    assert lexwalk.load(tmp_path / "real").words == ["new"]
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("words", "file", "format", "message"),
    [
        (["a"], "out", "unknown", "Use one of word2vec, "),
        (["a\0"], "out", "fasttext", "cannot represent 1 of the words"),
        (["a"], "absent/out", "glove", "is not a directory"),
        (["a"], ".", "glove", "is a directory"),
        (["a"], "pipe", "glove", "a pipe or a device"),
        (["a"], "memory://bucket/out", "glove", "is a URL"),
        (["a"], "out.bz2", "glove", "Use the suffix .gz"),
        (["a"], "out.gz", "npy", "Remove the suffix .gz"),
        (["0.5", "1.5"], "out", "glove", "read as a table of numbers.*Use --format word2vec"),
        (["a", "a"], "out", "glove", "'a' has 2 vectors"),
        (["\udc80"], "out", "parquet", "must be valid Unicode"),
    ],
)
def test_rejected_export_writes_no_files(tmp_path, monkeypatch, words, file, format, message):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.export(create_vectors(words), file, format, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["pipe"]


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("out", b"the king and the queen\n", "glove"),
        ("out", b"good\t1.9\t0.8\nbad\t-2.5\t0.7\n", "word2vec"),
        ("out", b"1\n0\n1\n", "projector"),
        ("out", b"1 2\nking 0.5 1\n", "word2vec"),
        ("out", pd.DataFrame({"word": ["b"], "vector": [[0.5]]}).to_parquet(), "parquet"),
        ("out.gz", gzip.compress(b"the king\n"), "glove"),
        ("out.words.txt", b"king\n", "npy"),
        ("out.metadata.tsv", b"king\n", "projector"),
    ],
    ids=range(8),
)
def test_existing_file_is_replaced_only_with_overwrite(tmp_path, name, content, format):
    (tmp_path / name).write_bytes(content)
    snapshot, file = read_files(tmp_path), tmp_path / (name if "gz" in name else "out")
    with pytest.raises(lexwalk.InputError, match=f"{name} exists.*--overwrite"):
        lexwalk.export(create_vectors(["a"]), file, format)
    assert read_files(tmp_path) == snapshot
    assert_round_trip(create_vectors(["a"]), file, format)


@pytest.mark.parametrize("format", FORMATS)
def test_repeated_export_succeeds_until_a_file_is_edited(tmp_path, format):
    arguments = create_vectors(["a", "b"]), tmp_path / "out", format
    files = lexwalk.export(*arguments)
    assert lexwalk.export(*arguments) == files
    files[-1].write_bytes(files[-1].read_bytes().swapcase())
    snapshot = read_files(tmp_path)
    with pytest.raises(lexwalk.InputError, match=f"{files[-1].name} exists"):
        lexwalk.export(*arguments)
    assert read_files(tmp_path) == snapshot


def test_cli_overwrite_replaces_any_file_except_the_source(cli, tmp_path):
    matrix_file, word_file = lexwalk.export(create_vectors(["a"]), tmp_path / "x.npy", "npy")
    (tmp_path / "link").symlink_to(matrix_file)
    (output_file := tmp_path / "labels").write_text("1\n")
    snapshot = read_files(tmp_path)
    for file in (matrix_file, word_file, tmp_path / "link"):
        status, _, error = cli("export", matrix_file, file, "--format", "glove", "--overwrite")
        assert status == 2 and "being exported" in error
    assert cli("export", matrix_file, output_file, "--format", "glove")[0] == 2
    assert read_files(tmp_path) == snapshot
    assert cli("export", matrix_file, output_file, "--format", "glove", "--overwrite")[0] == 0
    assert lexwalk.load(output_file).words == ["a"]


def test_stale_word_file_does_not_affect_other_formats(tmp_path):
    for format in [*FORMATS, *FORMATS]:
        assert_round_trip(create_vectors(PORTABLE_WORDS), tmp_path / "out", format)
