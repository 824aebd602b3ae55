import gzip
import os
import shutil
from collections import Counter

import pytest

import lexwalk
from lexwalk.corpus import chunk_writer
from lexwalk.corpus.files import find_corpus
from lexwalk.corpus.spans import Span
from lexwalk.settings.counting import TextSettings
from lexwalk.store.directory import Directory
from tests.corpus.support import TEXT, assert_counts_text, encode_jsonl, write_file
from tests.oracles import counting
from tests.support import override_layout

LINES = TEXT.splitlines()


@pytest.fixture
def chunk_sizes(monkeypatch):
    """The sizes of the chunks that are tokenised during a test."""
    sizes, tokenize = [], chunk_writer.tokenize

    def record_size(chunk, *args):
        sizes.append(len(chunk))
        return tokenize(chunk, *args)

    monkeypatch.setattr(chunk_writer, "tokenize", record_size)
    return sizes


def test_added_and_removed_files_are_detected(tmp_path, run):
    path = write_file(tmp_path / "texts" / "a", TEXT.encode())
    assert_counts_text(path.parent, run)
    write_file(path.with_name("b"), b"more words\n")
    assert_counts_text(path.parent, run, TEXT + "more words")
    path.unlink()
    assert_counts_text(path.parent, run, "more words")


@pytest.mark.slow
def test_file_with_equal_metadata_is_recounted_only_if_its_content_differs(tmp_path, run, capsys):
    path = write_file(tmp_path / "text", f"{TEXT}first\n{TEXT}".encode())
    stat = path.stat()
    for word, is_reused in [("first", False), ("other", False), ("third", False), ("other", True)]:
        path.unlink()
        write_file(path, f"{TEXT}{word}\n{TEXT}".encode())
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        assert_counts_text(path, run, path.read_text("utf-8"))
        assert ("counts: reused" in capsys.readouterr().err) == is_reused
        lexwalk.clean(run, "tokens")


def test_task_rejects_a_file_modified_after_listing(tmp_path):
    path = write_file(tmp_path / "text", f"{TEXT}first\n{TEXT}".encode())
    (file,) = find_corpus(path).files
    write_file(path, f"{TEXT}other\n{TEXT}".encode())
    os.utime(path, ns=(0, 0))
    with pytest.raises(lexwalk.InputError, match="changed since the corpus was listed"):
        list(
            chunk_writer.SpanTokenizer(TextSettings(), "", 500).open_reader(
                [Span(file, 0, file.size)]
            )
        )


@pytest.mark.slow
@pytest.mark.parametrize("action", ["fix", "remove", "skip"])
def test_parts_before_an_invalid_file_are_reused(tmp_path, run, chunk_sizes, caplog, action):
    for index, line in enumerate(LINES * 3):
        write_file(tmp_path / "texts" / f"{index:03}.txt", line.encode())
    path = write_file(tmp_path / "texts" / "z.jsonl", b'{"text": ""}\n{"text')
    with pytest.raises(lexwalk.InputError, match=r"z\.jsonl, line 2"):
        assert_counts_text(path.parent, run, workers=1)
    if action == "remove":
        path.unlink()
    elif action == "fix":
        path.write_text('{"text": ""}')
    chunk_sizes.clear()
    assert_counts_text(path.parent, run, TEXT * 3, skip_bad_records=action == "skip")
    assert len(chunk_sizes) <= 1
    assert ("Skipped 1 bad record, in " in caplog.text) == (action == "skip")
    assert len(list(run.glob("stages/tokens-*"))) == 1


@pytest.mark.slow
def test_removing_an_early_file_regroups_only_adjacent_files(tmp_path, run, chunk_sizes):
    for index, line in enumerate(LINES * 3):
        write_file(tmp_path / "texts" / f"{index:03}.txt", line.encode())
    assert_counts_text(tmp_path / "texts", run, TEXT * 3)
    initial_count = len(chunk_sizes)
    (tmp_path / "texts" / "000.txt").unlink()
    assert_counts_text(tmp_path / "texts", run, "\n".join((LINES * 3)[1:]))
    assert len(chunk_sizes) - initial_count < initial_count / 3


def test_archive_chunks_before_a_bad_record_are_reused(tmp_path, run, chunk_sizes):
    path = write_file(tmp_path / "a.jsonl.gz", gzip.compress(encode_jsonl(LINES * 3) + b"{"))
    with pytest.raises(lexwalk.InputError, match="--skip-bad-records"):
        assert_counts_text(path, run)
    assert len(chunk_sizes) > 10
    chunk_sizes.clear()
    assert_counts_text(path, run, TEXT * 3, skip_bad_records=True)
    assert len(chunk_sizes) == 1


@pytest.mark.parametrize(
    ("has_checksums", "has_corpus", "is_reused"),
    [(True, True, True), (True, False, True), (False, False, True), (False, True, False)],
)
def test_tokens_without_checksums_are_reused_only_without_a_corpus_argument(
    tmp_path, run, chunk_sizes, has_checksums, has_corpus, is_reused
):
    path = write_file(tmp_path / "a.txt", TEXT.encode())
    expected = lexwalk.count(path, run, min_count=1).words
    # An earlier release stored equal tokens under another key.
    (stage,) = run.glob("stages/tokens-*")
    stage.rename(stage.with_name("tokens-0"))
    for pattern in ("tokens-0/plan", "vocabulary-*", "counts-*"):
        shutil.rmtree(*(run / "stages").glob(pattern))
    record = (run / "checksums" / stage.name).rename(run / "checksums" / "tokens-0")
    if not has_checksums:
        shutil.rmtree(record)
    chunk_sizes.clear()
    corpus = path if has_corpus else None
    assert lexwalk.train(corpus, run, method="pmi-svd", dim=2, min_count=1).words == expected
    assert (not chunk_sizes) == is_reused


@pytest.mark.slow
def test_vocabulary_reads_grow_subquadratically(tmp_path, monkeypatch):
    read_bytes, original_read = Counter(), Directory.read

    def record_read(directory, name, *args):
        array = original_read(directory, name, *args)
        read_bytes[size] += array.nbytes * (name == "words")
        return array

    monkeypatch.setattr(Directory, "read", record_read)
    for size in (2000, 8000):
        words = [f"w{index * index % (size + 1):05}" for index in range(size)]
        with override_layout(chunk_bytes=2000, partition_bytes=700):
            counts = lexwalk.count([" ".join(words)], tmp_path / str(size), min_count=2, window=1)
        assert counts.words == counting.build_vocabulary([words], 2)
        expected = sorted(Counter(words).values(), reverse=True)[: len(counts.words)]
        assert counts.frequencies.tolist() == expected
    assert read_bytes[8000] < 7 * read_bytes[2000]


def test_top_words_are_selected_across_reduction_levels(run):
    words = [f"w{index * index % 2001:04}" for index in range(2000)]
    with override_layout(chunk_bytes=2000, partition_bytes=300, merge_fan_in=2):
        counts = lexwalk.count([" ".join(words)], run, min_count=1, max_vocab=50, window=1)
    assert counts.words == counting.build_vocabulary([words])[:50]
