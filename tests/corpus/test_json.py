"""JSON arrays, wrapper objects and concatenated values, and lone surrogates in JSON."""

import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lexwalk
from lexwalk.corpus.diagnostics import SKIPPED, ReadDiagnostics
from lexwalk.corpus.formats import json_array, json_events
from tests.corpus.support import read_file
from tests.support import FUZZ_SCALE

TEXTS = ["a b", "c NaN, d"]
OBJECTS = [{"id": 2**70, "score": float("nan"), "tags": ["x"], "text": text} for text in TEXTS]
EXPECTED = [text.split() for text in TEXTS]
fuzz = settings(max_examples=40 * FUZZ_SCALE, derandomize=True, deadline=None, database=None)


def read_json(data, corpus_format="json", name="a.json", **options):
    data = data.encode() if isinstance(data, str) else data
    return read_file(name, data, corpus_format=corpus_format, tokenizer="whitespace", **options)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(json_events, "_BATCH_BYTES", 3)
    monkeypatch.setattr(json_array, "_LOOKAHEAD_BYTES", 200)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("repeat_count", [1, 40])
@pytest.mark.parametrize(
    "build_value",
    [
        lambda n: OBJECTS * n,
        lambda n: [None, *TEXTS * n],
        lambda n: {"version": 1, "labels": ["x y"] * n, "data": OBJECTS * n, "next": None},
        lambda n: {"images": [{"id": 1}] * 3 * n, "annotations": OBJECTS * n},
        lambda n: {"sentences": TEXTS * n},
        lambda n: {"id": {"0": 7}, "text": dict(enumerate(TEXTS * n))},
    ],
    ids=["objects", "strings", "wrapper", "second array", "wrapped strings", "pandas"],
)
def test_layout_is_read(build_value, repeat_count, indent, small_batches):
    data = json.dumps(build_value(repeat_count), indent=indent)
    assert read_json(data) == EXPECTED * repeat_count
    if data.startswith('{"'):
        assert read_json(data + "\n", "jsonl") == EXPECTED * repeat_count


@pytest.mark.parametrize("separator", ["", "\r\n"])
def test_concatenated_values_are_read(separator):
    assert read_json(separator.join(json.dumps(x, indent=1) for x in OBJECTS)) == EXPECTED
    assert read_json(separator.join([json.dumps(OBJECTS)] * 2)) == EXPECTED * 2


def test_encoding_and_compression_are_applied():
    data = gzip.compress(json.dumps(OBJECTS).encode("utf-16"))
    assert read_json(data, name="a.json.gz", encoding="utf-16") == EXPECTED


@pytest.mark.parametrize("data", ["[]", " \n", "[null]"])
def test_empty_file_has_no_records(data):
    assert read_json(data) == []


def test_own_field_takes_precedence_over_nested_records():
    assert read_json('{"entities": [{"text": "x"}], "text": "a b"}') == [["a", "b"]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"name": "x", "tags": ["a b"]}', "no field 'text', only 'name', 'tags'"),
        ('{"data": [{"body": "a"}]}', "no field 'text', only 'data', 'body'"),
        ('{"merges": [["a", "b"]]}', "no field 'text', only 'merges'"),
        ('["positive", "negative"]', "no field 'text'"),
        ('{"urls": [{"text": "a"}]} {"urls": []}', "record 1: there is no field 'text'"),
        ('{"a": [{"text": "a"}], "b": [{"text": "b"}]}', "more than one of the keys 'a', 'b'"),
        (json.dumps({"data": OBJECTS * 9, "text": "a"}), "more than one of the keys"),
        ('[{"text": "a"}, {"text": "b', "record 2: .*truncated"),
        ('[{"text": "a"}, {"text": b}]', "record 2: it is not JSON"),
        (b'[{"text": "caf\xe9 a"}]', "--encoding"),
        ("[" * 5000, "recursion limit"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_file_is_rejected(data, message, small_batches):
    with pytest.raises(lexwalk.InputError, match=f"a.json.*{message}"):
        read_json(data)


def test_bad_record_is_skipped_and_counted():
    data, diagnostics = json.dumps([OBJECTS[0], {"text": 1}, {}, OBJECTS[1]]), ReadDiagnostics()
    assert read_json(data, skip_bad_records=True, diagnostics=diagnostics) == EXPECTED
    assert diagnostics.get_count(SKIPPED) == 2


def test_size_limit_applies_to_a_record_and_not_to_the_array(monkeypatch, small_batches):
    monkeypatch.setattr(json_events, "_MAX_RECORD_BYTES", 500)
    assert read_json(json.dumps({"data": OBJECTS * 50})) == EXPECTED * 50
    with pytest.raises(lexwalk.InputError, match=r"record 2: .*limit"):
        read_json(json.dumps([OBJECTS[0], {"text": "a" * 600}]))


@pytest.mark.parametrize("padding", [0, pytest.param(3 * 2**20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("corpus_format", ["json", "jsonl"])
def test_lone_surrogate_becomes_one_replacement_character(corpus_format, padding):
    record = {"title": "\ud83d", "text": "a\ud83db \ude00 \ud83d😀 \\ud83d" + " " * padding}
    actual = read_json(json.dumps(record), corpus_format, chunk_bytes=2**23)
    assert actual == [["a\ufffdb", "\ufffd", "\ufffd😀", "\\ud83d"]]


@pytest.mark.slow
def test_values_do_not_depend_on_batch_offsets(small_batches):
    fragments = st.sampled_from([*'"\\u\ud83d\ude00😀é,:', "NaN", "-Infinity", "d83d", " "])

    @fuzz
    @given(st.lists(st.lists(fragments).map("".join)))
    def check_texts(texts):
        data = json.dumps([{"a": -float("inf"), "text": text, "b": float("nan")} for text in texts])
        texts = [x.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for x in texts]
        assert read_json(data) == [text.split() for text in texts if text.split()]

    check_texts()


FRAGMENTS = [*'[]{},:"\\\n', '"text":', '"a b"', "1", "1e999999999999999999999", "null", "\\ud83d"]
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 1, 0.5, "", "a", "a b", "\ud83d"]),
    lambda values: st.lists(values) | st.dictionaries(st.sampled_from(["text", "a", "0"]), values),
    max_leaves=8,
)


@pytest.mark.slow
@fuzz
@given(
    st.lists(st.sampled_from(FRAGMENTS) | JSON_VALUES.map(json.dumps), min_size=1).map("".join),
    st.sampled_from(["json", "jsonl"]),
    st.sampled_from(["auto", "tokens", "sentences"]),
    st.sampled_from(["text", "a.text"]),
    st.booleans(),
)
def test_arbitrary_input_is_read_or_rejected(data, corpus_format, list_items, field, should_skip):
    with suppress(lexwalk.InputError):
        options = {"list_items": list_items, "text_field": field, "skip_bad_records": should_skip}
        read_json(data, corpus_format, **options)
