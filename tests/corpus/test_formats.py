import gzip

import pyarrow
import pyarrow.parquet
import pytest

import lexwalk
from lexwalk.corpus.chunk_writer import SpanTokenizer
from lexwalk.corpus.diagnostics import EMPTY, SKIPPED, UNDECODABLE, ReadDiagnostics
from lexwalk.corpus.files import find_corpus
from lexwalk.corpus.formats import detection
from lexwalk.corpus.source import MIB
from lexwalk.corpus.spans import Span
from lexwalk.execution.layout import Layout
from lexwalk.planning.sample import sample_text
from lexwalk.settings.counting import FORMATS, TextSettings
from tests.corpus.support import (
    COMPRESSORS,
    ENCODERS,
    TEXT,
    assert_counts_text,
    encode_parquet,
    encode_wet,
    read_file,
    write_file,
)

LINES = TEXT.splitlines()
RECORDS = ["\n".join(LINES[start : start + 2]) for start in range(0, len(LINES), 2)]
EXPECTED = [line.split() for line in LINES]
TEXT_SUFFIXES = ["txt", "jsonl", "csv", "tsv", "doc"]
VALID_LINE = b'{"text": "a b"}\n'
WET_PAGE = encode_wet(["a b"])


def read_tokens(name, data, **settings):
    return read_file(name, data, tokenizer="whitespace", **settings)


def test_corpus_format_setting_lists_every_format():
    assert tuple(detection.FORMATS) == FORMATS


@pytest.mark.parametrize("codec", COMPRESSORS)
@pytest.mark.parametrize("suffix", ENCODERS)
def test_every_format_is_read_with_every_codec(suffix, codec):
    data, compress = ENCODERS[suffix](RECORDS), COMPRESSORS[codec]
    assert read_tokens(f"a.{suffix}.{codec}", compress(data[:3]) + compress(data[3:])) == EXPECTED


@pytest.mark.slow
def test_mixed_format_directory_is_counted_and_sampled(tmp_path, run):
    for suffix, encode in ENCODERS.items():
        write_file(tmp_path / "all" / f"a.{suffix}", encode(RECORDS))
    assert_counts_text(tmp_path / "all", run, TEXT * len(ENCODERS))
    corpus, settings = find_corpus(tmp_path / "all"), TextSettings(tokenizer="whitespace")
    _, estimate = sample_text(corpus, settings, Layout())
    assert estimate.token_count == len(TEXT.split()) * len(ENCODERS)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "doc", "wet"])
def test_format_is_detected_without_a_suffix(suffix):
    for compress in (bytes, COMPRESSORS["bz2"]):
        assert read_tokens("wiki_00", compress(ENCODERS[suffix](RECORDS))) == EXPECTED


@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
@pytest.mark.parametrize(
    "transform",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b"\r"),
        lambda data: data.rstrip(),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n \n"),
    ],
    ids=["bom", "crlf", "cr", "no final line break", "blank lines"],
)
def test_bom_and_line_endings_do_not_change_records(suffix, transform):
    assert read_tokens(f"a.{suffix}", transform(ENCODERS[suffix](RECORDS))) == EXPECTED


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "doc", "wet"])
def test_concatenated_files_are_read(suffix):
    data = b"\xef\xbb\xbf" + ENCODERS[suffix](RECORDS)
    assert read_tokens(f"a.{suffix}", data * 2) == EXPECTED * 2


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
def test_encoding_setting_is_applied_to_records(suffix, encoding):
    data = ENCODERS[suffix](RECORDS).decode().encode(encoding)
    assert read_tokens(f"a.{suffix}", data, encoding=encoding) == EXPECTED


@pytest.mark.parametrize(
    "dtype",
    [pyarrow.large_string(), pyarrow.binary(), pyarrow.dictionary(pyarrow.int32(), pyarrow.utf8())],
    ids=str,
)
def test_parquet_string_and_binary_types_are_read(dtype):
    data = encode_parquet([*RECORDS, None], dtype, compression="gzip")
    assert read_tokens("a.parquet.gz", data) == EXPECTED


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", b"sep=;\nid;text\n1;a, b\n"),
        ("a.csv", b'My corpus,,\n,,\n Text ,id,\n"a, b",1,\n,,\n'),
        ("a.csv", b'id, text\n1, "a, b"\n'),
        ("a.csv", b'text,year,comment\n"a, b",1999\n'),
        ("a.tsv", b"text\na, b\n"),
        ("a.json", b'{"score": NaN, "text": "a,\\u0000b"}'),
    ],
)
def test_csv_and_json_dialects_are_read(name, data):
    assert read_tokens(name, data) == [["a,", "b"]]


def test_parquet_nulls_are_empty_and_nuls_are_spaces():
    records, diagnostics = [None] * 7 + ["a\0b", None, "", "c"], ReadDiagnostics()
    assert read_tokens("a.parquet", encode_parquet(records), diagnostics=diagnostics) == [
        ["a", "b"],
        ["c"],
    ]
    assert diagnostics.get_count(EMPTY) == 9


def test_dictionary_encoded_parquet_is_read_in_small_batches(tmp_path):
    table = pyarrow.table({"text": ["a " * 50_000] * 1000})
    pyarrow.parquet.write_table(table, path := tmp_path / "a.parquet")
    spans = [Span(file, 0, file.size) for file in find_corpus(path).files]
    chunks = SpanTokenizer(TextSettings(), "", MIB, 70 * MIB).open_reader(spans)
    assert sum(chunk.count(b"a") for chunk in chunks) == 50_000_000


def test_unquoted_tsv_keeps_literal_quotes():
    assert read_tokens("a.tsv", b'id\ttext\n1\t"a" b\n2\tc\n') == [['"a"', "b"], ["c"]]
    data = b'id\ttext\n1\t"a b\n2\tc\n'
    assert read_tokens("a.tsv", data, corpus_format="unquoted-tsv") == [['"a', "b"], ["c"]]


def test_text_field_is_selected_and_empty_records_are_counted():
    data, diagnostics = b'{"body": "a"}\n{"body": null}\n{"body": ""}\n', ReadDiagnostics()
    assert read_tokens("a.jsonl", data, text_field="body", diagnostics=diagnostics) == [["a"]]
    assert diagnostics.get_count(EMPTY) == 2


BAD_RECORDS = [
    ("a.jsonl", VALID_LINE * 99 + b'{"text": "c\n' + VALID_LINE, "line 100: it is not JSON"),
    (
        "a.jsonl",
        VALID_LINE * 99 + b'{"id": 1, "body": "c"}\n' + VALID_LINE,
        "line 100: .* only 'id', 'body'",
    ),
    ("a.jsonl", VALID_LINE * 99 + b'{"text": ["c"]}\n' + VALID_LINE, "line 100: .*mixes"),
    ("a.jsonl", VALID_LINE * 99 + b"[" * 10**5 + b"\n" + VALID_LINE, "line 100: .*recursion"),
    ("a.jsonl", VALID_LINE * 99 + b'{"text": "\xe9"}\n' + VALID_LINE, "line 100: it is not utf-8"),
    ("a.csv", b'id,text\n1,a b\n2,"c\n' + b"3,a b\n" * 99, "line 3: a quote is unclosed"),
    ("a.csv", b'id,text\n1,"c\n' + b'2,"a b"\n' * 100, "line 2: a quote is unclosed"),
    ("a.tsv", b'id\ttext\n1\t"c\n' + b"2\ta b\n" * 100, "line 2: a quote .*unquoted-tsv"),
    ("a.csv", b"id,text\n1,c, d\n" + b"2,a b\n" * 100, "line 2: the row has 3 fields"),
    ("a.csv", b"id,text\n" + b"2,a b\n" * 100 + b"3", "line 102: the row has 1 fields"),
    ("a", b"<doc id=1>\na b\n</doc>\n" * 100 + b"<doc id=2>\nc", "line 301: this <doc> has no"),
    ("a", b"<doc id=2>\nc\n" + b"<doc id=1>\na b\n</doc>\n" * 100, "line 1: this <doc> has no"),
    ("a", b"<doc id=1>\na b\n</doc>\n" * 100 + b"c\nd\n</doc>\n", "line 301: .*outside"),
    ("a.wet", WET_PAGE * 100 + WET_PAGE[:-6], "record 202: it is truncated"),
    ("a.wet", WET_PAGE * 100 + WET_PAGE[:20], "record 201: its WARC header is malformed"),
    (
        "a.wet",
        WET_PAGE.replace(b": 3", b": 1") + WET_PAGE * 100,
        "record 2: .*Content-Length of 1 is wrong",
    ),
]


@pytest.mark.parametrize(("name", "data", "message"), BAD_RECORDS, ids=[b[2] for b in BAD_RECORDS])
def test_bad_record_is_rejected_or_skipped_and_counted(name, data, message):
    with pytest.raises(lexwalk.InputError, match=f"{name}, {message}.*--skip-bad-records"):
        read_tokens(name, data)
    diagnostics = ReadDiagnostics()
    assert (
        read_tokens(name, data, skip_bad_records=True, diagnostics=diagnostics)
        == [["a", "b"]] * 100
    )
    assert diagnostics.get_count(SKIPPED) == 1


@pytest.mark.parametrize("suffix", ["txt", "csv", "doc", "wet", "parquet"])
def test_undecodable_bytes_are_rejected_or_skipped_and_counted(suffix):
    records = ["a b"] * 200 + ["a cafX b"]
    data = ENCODERS[suffix](records).replace(b"cafX", b"caf\xe9")
    if suffix == "parquet":
        data = encode_parquet([record.encode().replace(b"X", b"\xe9") for record in records])
    with pytest.raises(lexwalk.InputError, match=r"(line|row|record) [26]0[12].*--skip-bad-rec"):
        read_tokens(f"a.{suffix}", data)
    diagnostics = ReadDiagnostics()
    assert (
        read_tokens(f"a.{suffix}", data, skip_bad_records=True, diagnostics=diagnostics)
        == [["a", "b"]] * 201
    )
    assert diagnostics.get_count(UNDECODABLE) == 1


def test_nul_byte_is_located_or_skipped():
    data = b"a b\n" * 400 + b"a x\0y b"
    with pytest.raises(lexwalk.InputError, match="near byte 1,603: there is a NUL"):
        read_tokens("a.txt", data)
    assert read_tokens("a.txt", data, skip_bad_records=True) == [["a", "b"]] * 401


def test_special_tokens_are_not_detected_as_markup():
    assert read_tokens("a", b"<s> <unk> a </s>") == [["<s>", "<unk>", "a", "</s>"]]
    assert read_tokens("a", b"<page>\n <title>a</title>") == []


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"id,body\n1,text\n", "no field 'text', only 'id', 'body'"),
        ("a.csv", b"text,text\na,b\n", "two columns"),
        ("a.parquet", encode_parquet(RECORDS)[:-9], "is truncated"),
        ("a.parquet", encode_parquet([1, 2]), "has type int64, not string"),
        (
            "a.parquet",
            encode_parquet(RECORDS, store_schema=False).replace(b"text", b"body"),
            "only 'id', 'body'",
        ),
        ("a.jsonl", b"<!DOCTYPE html><html>Not found</html>", "not JSON"),
        ("a.warc", WET_PAGE.replace(b"conversion", b"response"), "raw web pages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_without_a_valid_text_field_is_rejected(name, data, message):
    with pytest.raises(lexwalk.InputError, match=f"{name}.*{message}"):
        read_tokens(name, data)


def test_corrupt_parquet_page_is_located():
    data = encode_parquet(
        ["a b"] * 7 + ["some words"], compression="none", write_page_checksum=True
    )
    with pytest.raises(lexwalk.InputError, match="corrupt in rows 8 to 8"):
        read_tokens("a.parquet", data.replace(b"some", b"same", 1))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv", "doc", "wet"])
def test_multi_megabyte_record_is_read(tmp_path, run, suffix):
    path = write_file(tmp_path / f"a.{suffix}", ENCODERS[suffix](["é", 'é 😀 "q"\\ ' * 1_300_000]))
    counts = lexwalk.count(path, run, tokenizer="whitespace", window=1, memory="1GB")
    assert counts.words == ["é", '"q"\\', "😀"]
    assert counts.frequencies.tolist() == [1_300_001, 1_300_000, 1_300_000]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prefix", "padding"),
    [
        ("a.jsonl.gz", b'{"text": "', b"a "),
        ("a.csv.gz", b'text\n"', b"a" * 63 + b"\n"),
        ("a.gz", b"<doc id=1>\n", b"a" * 63 + b"\n"),
        ("a.wet.gz", WET_PAGE[:-9].replace(b": 3", b": 99999999999") + b"\r\n", b"a "),
    ],
    ids=["jsonl", "csv", "doc", "wet"],
)
def test_record_over_the_limit_is_rejected_before_eof(tmp_path, run, name, prefix, padding):
    # 8 GB after decompression.
    data = gzip.compress(prefix) + gzip.compress(padding * (4 * MIB // len(padding))) * 2000
    with pytest.raises(lexwalk.InputError, match=rf"{name}, (line|record) \d: .*limit of \d+ MiB"):
        lexwalk.count(write_file(tmp_path / name, data), run, memory="1GB")
