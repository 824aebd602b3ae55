"""Lists of strings or integers as token sequences, from files and from Python."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lexwalk
from lexwalk.api.request import create_request
from lexwalk.corpus.diagnostics import INNER_WHITESPACE, ReadDiagnostics
from lexwalk.corpus.formats.list_literals import parse_list
from lexwalk.corpus.iterables import open_corpus
from lexwalk.corpus.token_lists import join_tokens
from lexwalk.settings.counting import TextSettings
from lexwalk.store.run import Run
from tests.corpus.support import encode_jsonl, encode_parquet, read_file, write_file
from tests.support import FUZZ_SCALE

LISTS = [["spotify:track:4uLU", "It's", "é\\"], ["-1", "A.b"]]
INTEGERS = [[7, -1, 2**62], [0, 7]]


def encode_csv(values):
    return pd.DataFrame({"text": values}).to_csv().encode()


ENCODERS = {
    "field.jsonl": encode_jsonl,
    "lines.jsonl": lambda lists: "\n".join(map(json.dumps, lists)).encode(),
    "arrays.json": lambda lists: json.dumps(lists, indent=1).encode(),
    "concatenated.json": lambda lists: "".join(map(json.dumps, lists)).encode(),
    "objects.json": lambda lists: json.dumps({"playlists": [{"text": x} for x in lists]}).encode(),
    "wrapper.json": lambda lists: json.dumps({"walks": lists}).encode(),
    "nested.jsonl": lambda lists: encode_jsonl([lists, []]),
    "flat.parquet": encode_parquet,
    "nested.parquet": lambda lists: encode_parquet([lists]),
    "lists.csv": encode_csv,
    "arrays.csv": lambda lists: encode_csv([np.array(x) for x in lists]),
    "scalars.csv": lambda lists: encode_csv([repr(list(np.array(x))) for x in lists]),
}


def read_lists(name, data, list_items="tokens", **options):
    options["corpus_format"] = name.rpartition(".")[2]
    return read_file(name, data, tokenizer="whitespace", list_items=list_items, **options)


def resolve_settings(directory, name, data, **overrides):
    path = write_file(directory / name, data)
    overrides["corpus_format"] = name.rpartition(".")[2]
    return create_request(path, Run(directory / "run"), "pmi-svd", overrides).tokens.settings


@pytest.mark.parametrize("lists", [LISTS, INTEGERS], ids=["strings", "integers"])
@pytest.mark.parametrize("name", ENCODERS)
def test_lists_are_detected_and_read_verbatim(tmp_path, name, lists):
    data = ENCODERS[name](lists)
    assert read_lists(name, data) == [list(map(str, items)) for items in lists]
    expected = TextSettings(
        tokenizer="whitespace",
        list_items="tokens",
        sequence="line",
        corpus_format=name.rpartition(".")[2],
    )
    assert resolve_settings(tmp_path, name, data) == expected


@pytest.mark.parametrize("has_space", [False, True])
@pytest.mark.parametrize(
    "dtype",
    [
        pyarrow.list_(pyarrow.string()),
        pyarrow.large_list(pyarrow.large_string()),
        pyarrow.list_(pyarrow.string(), 2),
        pyarrow.list_(pyarrow.binary()),
        pyarrow.list_(pyarrow.dictionary(pyarrow.int32(), pyarrow.string())),
    ],
    ids=str,
)
def test_parquet_list_types_and_nulls_are_read(dtype, has_space):
    lists, diagnostics = (
        [["A", None], ["b\xa0c" if has_space else "b_c", "d"]] * 9,
        ReadDiagnostics(),
    )
    if not pyarrow.types.is_fixed_size_list(dtype):
        lists = [None, [], *lists, None]
    actual = read_lists("a.parquet", encode_parquet(lists, dtype), diagnostics=diagnostics)
    assert actual == [["A"], ["b_c", "d"]] * 9
    assert diagnostics.get_count(INNER_WHITESPACE) == 9 * has_space


@pytest.mark.parametrize("name", ["field.jsonl", "objects.json", "flat.parquet"])
def test_dotted_field_selects_a_key_of_each_item(name):
    data = ENCODERS[name]([[{"uri": item, "ms": 1} for item in items] for items in LISTS])
    assert read_lists(name, data, text_field="text.uri") == LISTS
    with pytest.raises(lexwalk.InputError, match=r"uri.*--text-field"):
        read_lists(name, data)


@pytest.mark.parametrize("name", ["field.jsonl", "arrays.json", "flat.parquet", "lists.csv"])
@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (["The cat sat.", "It ran!"], "sentences"),
        (["the small boat crossed the river and then it came back"] * 2, "sentences"),
        (["I want to hold your hand", "Smells like teen spirit"], "tokens"),
        (["cheap flights to new york", "hotels in new york"], "tokens"),
        (["Mamma Mia!", "Who Are You?", "Born in the U.S.A."], "tokens"),
        (["小船过了河。", "河很安静。"], "sentences"),
        (["Hey Jude", "The Beatles - Let It Be", "Help!"], "tokens"),
        (["in", "new york", "."], "tokens"),
    ],
)
def test_sentences_are_distinguished_from_tokens(tmp_path, name, items, expected):
    data = ENCODERS[name]([items] * 2)
    actual = resolve_settings(tmp_path, name, data)
    assert (actual.list_items, actual.tokenizer == "words") == (expected, expected == "sentences")
    tokens = [item.replace(" ", "_") for item in items]
    sequences = [tokens] if expected == "tokens" else [item.split() for item in items]
    assert read_lists(name, data, expected) == sequences * 2


@pytest.mark.parametrize("name", ["field.jsonl", "objects.json", "flat.parquet", "lists.csv"])
def test_record_of_the_other_type_is_rejected(name):
    with pytest.raises(lexwalk.InputError, match="mixes strings and lists"):
        read_lists(name, ENCODERS[name](["A b"]))
    with pytest.raises(lexwalk.InputError, match="mixes strings and lists"):
        read_lists(name, ENCODERS[name](LISTS), "auto")
    with pytest.raises(lexwalk.InputError, match=r"strings? or (an )?integer"):
        read_lists(name, ENCODERS[name]([[0.5, 1.5]]))


def test_bracketed_text_in_a_table_remains_text(tmp_path):
    data = encode_csv(["[1]", "[deleted]", "[1, 2]"])
    assert resolve_settings(tmp_path, "a.csv", data).list_items == "auto"
    assert read_lists("a.csv", data, "auto") == [["[1]"], ["[deleted]"], ["[1,", "2]"]]


def test_abbreviated_array_is_rejected():
    with pytest.raises(lexwalk.InputError, match="line 2: NumPy abbreviated"):
        read_lists("a.csv", encode_csv([np.arange(2000)]))


@pytest.mark.parametrize("overrides", [{"sequence": "sentence"}, {"tokenizer": "words"}])
def test_setting_that_would_split_tokens_is_rejected(tmp_path, overrides):
    with pytest.raises(lexwalk.InputError, match="counted verbatim"):
        resolve_settings(tmp_path, "a.jsonl", encode_jsonl(LISTS), **overrides)


@pytest.mark.parametrize(
    "tokens", [[7, -1], ("7", None, np.int8(-1)), np.array([7, -1]), pd.Series([7, -1])], ids=repr
)
def test_python_integers_are_tokens(tokens):
    assert join_tokens(tokens, ReadDiagnostics()) == "7 -1"


@pytest.mark.parametrize("tokens", [[1, True], ["a", 0.5], np.ones(2), np.ones(2, bool), [["a"]]])
def test_other_python_items_are_rejected(tokens):
    with pytest.raises(lexwalk.InputError, match="is not a string or an integer"):
        open_corpus([tokens], TextSettings())


@pytest.mark.parametrize("item", ["a\ud83db c", ["a\ud83db", "c"]], ids=["string", "list"])
def test_lone_surrogate_from_python_becomes_one_replacement_character(item):
    corpus = open_corpus([item], TextSettings())
    with corpus.files[0].open() as stream:
        assert stream.read().decode() == "a\ufffdb c\0"


@pytest.mark.slow
def test_stored_model_finds_items_verbatim(tmp_path, run):
    path = write_file(tmp_path / "lists" / "a.parquet", encode_parquet(LISTS * 5))
    lexwalk.count(path, run)
    lexwalk.train(None, run, method="pmi-svd", dim=2)
    assert sorted(lexwalk.load(run).words) == sorted(LISTS[0] + LISTS[1])
    assert "A.b" in lexwalk.load(run)
    assert "a.b" not in lexwalk.load(run)
    write_file(path.with_name("b.txt"), b"Some prose.")
    with pytest.raises(lexwalk.InputError, match="mixes token lists and plain text"):
        lexwalk.count(path.parent, run)


@settings(max_examples=40 * FUZZ_SCALE, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text()), st.text("[]'\"\\, 1.-exuN", max_size=12))
def test_list_literal_round_trips_and_other_cells_are_read_or_rejected(items, cell):
    assert parse_list(repr(items)) == parse_list(json.dumps(items)) == items
    with suppress(lexwalk.InputError):
        read_lists("a.csv", encode_csv([f"[{cell}]"]))
