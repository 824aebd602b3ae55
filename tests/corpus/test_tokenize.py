import string
import unicodedata
from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lexwalk
from lexwalk.corpus import buffers
from lexwalk.corpus.tokenize import encode_words
from lexwalk.kernels.strings import UNKNOWN, intern_strings
from lexwalk.settings.counting import TextSettings
from lexwalk.settings.tokenizers import Tokenizer
from tests.corpus.support import ENCODERS, read_file, write_file
from tests.oracles import tokenizing
from tests.support import FUZZ_SCALE

SPECIAL_CHARACTERS = (
    "aAbZ09٣７ \t\r\n'’-_.=\x01\x1c\x85\xa0\xad\u0301\u0338\u200d\u2028\ufeffÉéΣσİßﬁＡｶﾞ中😀"
    '今天ーｰ⼈กำ\u0e48\u0e4d\u0e32๒"`ʼʻ·:ŀlאב׳״\u05b7\ufb2a՞کـ\u200b\u200c\u2060\ufe0f\u0307iςµ'
)
# The `regex` library may know characters that this Python does not.
ANY_CHARACTER = st.characters(exclude_categories=["Cs", "Cn"], exclude_characters="\0")
ANY_TEXT = st.text(SPECIAL_CHARACTERS, max_size=60) | st.text(ANY_CHARACTER)
PROSE_FRAGMENTS = [
    *("ab", "Cd", "é", "Я", "Dr", "J", "e.g", "7", "中", ".", ". ", "?", "!”", ")", "。"),
    *("-", "\xad", " ", " "),
    *("  ", "\t", "\n", "\n", "\r\n", "\r", "\n\n", "\n \n", "-\n", "- \r\n "),
]  # fmt: skip
PROSE = st.lists(st.sampled_from(PROSE_FRAGMENTS), max_size=40).map("".join)
CHUNK_BYTES = st.integers(1, 80)
RULES = [{}, {"keep_case": True}, {"numbers_as_words": True}]


def split_text(text, chunk_bytes=2**20, **options):
    return read_file("text", f"{text}\n".encode(), chunk_bytes, corpus_format="text", **options)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [*RULES, {"tokenizer": "whitespace"}], ids=str)
@settings(max_examples=250 * FUZZ_SCALE, derandomize=True)
@given(text=ANY_TEXT, chunk_bytes=CHUNK_BYTES)
def test_tokens_match_split_at_any_chunk_size(text, chunk_bytes, rule):
    expected = map(TextSettings(**rule).word_rule.split, tokenizing.split_sequences(text))
    assert split_text(text, chunk_bytes, sequence="line", **rule) == list(filter(None, expected))


@pytest.mark.parametrize("rule", RULES, ids=str)
@given(text=ANY_TEXT)
def test_version_1_matches_the_oracle(text, rule):
    tokenizer = replace(TextSettings(**rule).word_rule, version=1)
    assert tokenizer.split(text) == tokenizing.split_words(text, **rule)


@pytest.mark.parametrize("rule", RULES, ids=str)
@given(text=st.text(string.printable.replace("`", "") + "’—“”Éé\u0301ßЯя٣ﬁＡ"))
def test_unambiguous_text_matches_the_oracle(text, rule):
    assert TextSettings(**rule).word_rule.split(text) == tokenizing.split_words(text, **rule)


@given(text=ANY_TEXT)
def test_whitespace_tokenizer_matches_the_oracle(text):
    assert Tokenizer("whitespace").split(text) == tokenizing.split_whitespace(text)


@pytest.mark.slow
@settings(max_examples=600)
@given(
    records=st.lists(PROSE, min_size=1, max_size=4),
    chunk_bytes=CHUNK_BYTES,
    suffix=st.sampled_from(["txt", "txt", *ENCODERS]),
    sequence=st.sampled_from(["line", "sentence", "paragraph", "record"]),
    rejoin_hyphens=st.booleans(),
    tokenizer=st.sampled_from(["whitespace", "tests.oracles.tokenizing:split_whitespace"]),
)
def test_sequences_match_the_oracle_in_any_format(
    records, chunk_bytes, suffix, tokenizer, **options
):
    records = [*records, "end"]
    actual = read_file(
        f"a.{suffix}", ENCODERS[suffix](records), chunk_bytes, tokenizer=tokenizer, **options
    )
    records = ["\n".join(records)] if suffix == "txt" else records
    expected = (
        s.split() for record in records for s in tokenizing.split_sequences(record, **options)
    )
    assert actual == list(filter(None, expected))


@given(text=ANY_TEXT)
def test_nfc_and_nfd_text_have_equal_tokens(text):
    nfc_text, nfd_text = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    assert split_text(nfc_text) == split_text(nfd_text)


def test_words_tokenizer_splits_and_normalises():
    text = "Don’t 'quote' well-known CAFE\u0301, café! हिन्दी snake_case 3.5 hy\xadphen "
    text += "ﬁne ＡＢ km² ΟΔΟΣ"
    expected = "don't quote well known café café हिन्दी snake case 3 5 hyphen fine ab km² οδος"
    assert split_text(text) == [expected.split()]


def test_wrapped_text_is_split_into_sentences():
    text = 'Dr. J. Watson saw the Anglo-\nSaxon manu-\n  script. "It is 3.5 m!" Really\n\nYes'
    expected = ["dr j watson saw the anglo saxon manuscript", "it is 3 5 m", "really", "yes"]
    assert split_text(text, sequence="sentence", rejoin_hyphens=True) == [
        s.split() for s in expected
    ]


@pytest.mark.slow
def test_queries_are_normalised_like_the_corpus(tmp_path, run):
    path = write_file(tmp_path / "text", "Apple apple 7 ﬁne pie\n".encode() * 9)
    lexwalk.count(path, run, keep_case=True, numbers_as_words=True)
    vectors = lexwalk.train(None, run, method="pmi-svd", dim=2)
    assert vectors.words == ["Apple", "apple", "fine", "pie", "seven"]
    assert [word in vectors for word in ("Apple", "APPLE", "7", "ﬁne")] == [True, False, True, True]
    with pytest.raises(lexwalk.InputError, match="made with --keep-case, --numbers-as-words"):
        lexwalk.train(path, run, method="pmi-svd", dim=2)
    assert lexwalk.train(None, run, method="sgns", dim=2, subsample=0).words == vectors.words


def test_keep_case_is_rejected_with_the_whitespace_tokenizer():
    with pytest.raises(lexwalk.InputError, match="whitespace does not use --keep-case"):
        TextSettings(tokenizer="whitespace", keep_case=True)


def test_words_with_colliding_hashes_get_distinct_ids():
    # Thue-Morse strings collide in any polynomial hash modulo 2^64.
    word = "".join("ab"[index.bit_count() % 2] for index in range(2048))
    complement = word.translate(str.maketrans("ab", "ba"))
    assert intern_strings(encode_words([word, complement, word]))[0].tolist() == [0, 1, 0]


def test_special_strings_are_split_across_batches():
    text = " ".join(f"É{index}’s—{index}" for index in range(30_000))
    assert split_text(text) == [tokenizing.split_words(text)]


def test_dictionary_lookup_succeeds_after_resizing():
    words = [f"w{index}" for index in range(400_000)]
    ids, dictionary = intern_strings(encode_words(words))
    assert ids.tolist() == list(range(len(words)))
    assert dictionary.find_ids(encode_words(["w399999", "x", "w0"])).tolist() == [
        399_999,
        UNKNOWN,
        0,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        *RULES,
        {"tokenizer": "whitespace"},
        {"tokenizer": "tests.oracles.tokenizing:split_whitespace"},
    ],
    ids=str,
)
@settings(max_examples=100 * FUZZ_SCALE, derandomize=True)
@given(
    text=st.text(SPECIAL_CHARACTERS.replace(" \t\r\n", ""), min_size=20),
    chunk_bytes=st.integers(1, 9),
)
def test_text_without_ascii_spaces_is_split_only_between_words(text, chunk_bytes, rule):
    expected = split_text(text, **rule)
    with mock.patch.object(buffers, "_MAX_PENDING_BYTES", 4):
        assert split_text(text, chunk_bytes, **rule) == expected
