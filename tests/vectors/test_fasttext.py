import gzip
import pickle
import struct
from contextlib import suppress

import numpy as np
import pytest
from gensim.models import FastText
from gensim.models.fasttext import (
    load_facebook_model,
    load_facebook_vectors,
    save_facebook_model,
)
from gensim.models.fasttext_inner import compute_ngrams_bytes, ft_hash_bytes
from hypothesis import given, settings
from hypothesis import strategies as st

import lexwalk
from lexwalk.errors import InputError
from lexwalk.vectors import blocks, fasttext
from lexwalk.vectors.fasttext_ngrams import hash_fasttext_ngrams
from lexwalk.vectors.ngrams import hash_ngrams
from lexwalk.vectors.rows import HeldRows
from lexwalk.vectors.subwords import NgramVectors
from lexwalk.vectors.word_vectors import WordVectors
from tests.support import FUZZ_SCALE
from tests.vectors.test_vector_files import CODECS, create_zip, parse_vector_bytes

WORDS = ["walk", "walked", "talked", "talks", "a", "straße", "straßen", "東京都", "東京"]
WORDS += ["🙂🙂", "🙂🙂!"]
UNKNOWN_WORDS = ["walks", "talk", "hauptstraße", "東京都庁", "🙂🙂🙂"]


def encode_model(
    words=(b"</s>", b"ab"),
    labels=(),
    rows=((1, 2), (6, 0), (0, 3)),
    version=12,
    dim=2,
    model=2,
    bucket=1,
    minn=3,
    maxn=3,
    nwords=2,
    pruned=-1,
    quantised=False,
    row_count=3,
):
    """By default, the n-grams of "ab" are "<ab" and "ab>", and both are in the only bucket."""
    arguments = struct.pack("<12id", dim, 5, 5, 1, 5, 1, 2, model, bucket, minn, maxn, 100, 1e-4)
    sizes = struct.pack("<3i2q", nwords + len(labels), nwords, len(labels), 99, pruned)
    entries = [word + struct.pack("<xqb", 7, word in labels) for word in (*words, *labels)]
    matrix = struct.pack("<?2q", quantised, row_count, dim) + np.array(rows, "<f4").tobytes()
    return struct.pack("<2i", 793712314, version) + arguments + sizes + b"".join(entries) + matrix


def create_subword_vectors(words=WORDS, dim=20):
    rng = np.random.default_rng(0)
    hashes, counts = np.unique(hash_ngrams(words)[1], return_counts=True)
    hashes = hashes[counts > 1]
    subwords = NgramVectors(hashes, HeldRows(rng.standard_normal((len(hashes), dim))))
    return WordVectors(words, rng.standard_normal((len(words), dim)), subwords=subwords)


def compute_cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize("lengths", [(3, 6), (1, 2), (0, 1), (5, 5), (2, 32), (4, 3)])
def test_hashes_equal_those_of_gensim(lengths):
    words = ["", *WORDS, "<", "e\u0301 >", "</s>", ""]
    indptr, hashes = hash_fasttext_ngrams(words, *lengths)
    expected = [list(map(ft_hash_bytes, compute_ngrams_bytes(w, *lengths))) for w in words]
    assert [part.tolist() for part in np.split(hashes, indptr[1:-1])] == expected


@pytest.mark.parametrize(("min_n", "max_n"), [(3, 6), (1, 2)])
def test_loaded_vectors_equal_those_of_gensim(tmp_path, monkeypatch, min_n, max_n):
    model = FastText(vector_size=4, min_count=1, bucket=101, min_n=min_n, max_n=max_n)
    model.build_vocab([WORDS + [f"w{i}" for i in range(1100)]])
    save_facebook_model(model, str(tmp_path / "model.bin"))
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    monkeypatch.setattr(fasttext, "MAX_WORD_BYTES", 30)
    vectors = pickle.loads(pickle.dumps(lexwalk.load(tmp_path / "model.bin")))
    assert (vectors.name, vectors.words) == ("model", model.wv.index_to_key)
    queries = vectors.words + UNKNOWN_WORDS + [f"x{i}" for i in range(1100)]
    np.testing.assert_allclose(vectors.get_vectors(queries), model.wv[queries], atol=1e-7)


@pytest.mark.parametrize("compress", [bytes, *CODECS.values()], ids=["plain", *CODECS])
def test_word_is_the_mean_of_its_row_and_ngrams(tmp_path, compress):
    vectors = parse_vector_bytes(tmp_path, compress(encode_model()))
    assert (vectors.words, vectors.array.tolist()) == (["</s>", "ab"], [[1, 2], [2, 2]])
    composed = vectors.subwords.compose_vectors(["xyz", "", "</s>", "\udc80"])
    assert composed.tolist() == [[0, 3], [0, 0], [0, 0], [0, 3]]
    assert vectors.subwords.compose_vectors([]).shape == (0, 2)


@pytest.mark.parametrize(
    ("options", "expected_row"),
    [
        ({"model": 3, "labels": [b"__label__x"]}, [2, 2]),
        ({"version": 11}, [2, 2]),
        ({"version": 11, "model": 3}, [6, 0]),
        ({"maxn": 0}, [6, 0]),
        ({"bucket": 0, "row_count": 2}, [6, 0]),
    ],
)
def test_model_variants(tmp_path, options, expected_row):
    vectors = parse_vector_bytes(tmp_path, encode_model(**options))
    assert (vectors.words, vectors["ab"].tolist()) == (["</s>", "ab"], expected_row)
    assert (vectors.subwords is None) == (expected_row == [6, 0])


def test_word_that_is_not_utf8_is_skipped(tmp_path):
    vectors = parse_vector_bytes(tmp_path, encode_model(words=["東京".encode()[:-1], b"ab"]))
    assert (vectors.words, vectors.array.tolist()) == (["ab"], [[2, 2]])


def test_archive_defaults_to_its_vec_file(tmp_path):
    file = tmp_path / "wiki.zip"
    file.write_bytes(create_zip({"d/wiki.bin": encode_model(), "d/wiki.vec": "1 2\nab 2 2\n"}))
    assert lexwalk.load(file).words == lexwalk.load(file, "wiki").words == ["ab"]
    assert lexwalk.load(file, "wiki.bin").words == ["</s>", "ab"]


INVALID_MODELS = {
    "quantised fastText model": encode_model(quantised=True),
    r"\(.ftz\). Pass the .bin": encode_model(pruned=0),
    "format version 13": encode_model(version=13),
    "unversioned format of 2016.*.vec file": encode_model()[8:],
    "0 dimensions": encode_model(dim=0),
    "-1 buckets": encode_model(bucket=-1),
    "-maxn 33. Expected 0 to 32": encode_model(maxn=33),
    "entry 1 of its fastText dictionary": encode_model(labels=[b"</s>"]),
    "declares 3 rows of 2 values, but its matrix has 4": encode_model(row_count=4),
    "truncated": encode_model(bucket=2**31 - 1, row_count=2**31 + 1, dim=65535),
    "header is corrupt": encode_model(words=[], nwords=2**31 - 1)[:92],
    "'ab' on row 2 has NaN": encode_model(rows=[[1, 2], [np.nan, 0], [0, 3]]),
    "n-gram vectors.*have NaN": encode_model(rows=[[1, 2], [6, 0], [np.inf, 3]]),
    "their sums, have NaN": encode_model(rows=[[1, 2], [6, 0], [3e38, 3]]),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("message", INVALID_MODELS)
def test_invalid_model_is_rejected(tmp_path, message, compress):
    with pytest.raises(InputError, match=message):
        parse_vector_bytes(tmp_path, compress(INVALID_MODELS[message]))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_every_truncation_is_rejected(tmp_path, compress):
    content = encode_model()
    for size in range(4, len(content)):
        with pytest.raises(InputError, match="truncated"):
            parse_vector_bytes(tmp_path, compress(content[:size]))


@settings(max_examples=100 * FUZZ_SCALE)
@given(st.data())
def test_mutated_model_is_read_or_raises_input_error(tmp_path, data):
    content = bytearray(encode_model(labels=[b"__label__x"]))
    integers = st.sampled_from([-(2**31), -1, 0, 1, 2, 32, 2**31 - 1]).map(struct.Struct("<i").pack)
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(4, len(content)) | st.sampled_from(range(4, 92, 4)))
        replacement = data.draw(integers | st.binary(max_size=4))
        content[start : start + data.draw(st.sampled_from([len(replacement), 0]))] = replacement
    compress = data.draw(st.sampled_from([bytes, gzip.compress, CODECS["zip"]]))
    with suppress(InputError):
        vectors = parse_vector_bytes(tmp_path, compress(content))
        assert np.isfinite(vectors.array).all()
        assert vectors.get_vectors(["unknown"]).shape == (1, vectors.dim)


def test_export_has_the_vectors_of_known_and_unknown_words(tmp_path):
    vectors = create_subword_vectors()
    vectors.array[1] = 0
    (file,) = lexwalk.export(vectors, tmp_path / "out.bin", "fasttext")
    (compressed_file,) = lexwalk.export(vectors, tmp_path / "out.bin.gz", "fasttext")
    assert gzip.decompress(compressed_file.read_bytes()) == file.read_bytes()
    keyed_vectors, loaded = load_facebook_vectors(str(file)), lexwalk.load(file)
    assert keyed_vectors.index_to_key == loaded.words == WORDS
    expected = vectors.get_vectors(UNKNOWN_WORDS)
    for get_vectors in (keyed_vectors.__getitem__, loaded.get_vectors):
        np.testing.assert_allclose(get_vectors(WORDS), vectors.array, atol=2e-6)
        assert not get_vectors(WORDS)[1].any()
        actual = get_vectors(UNKNOWN_WORDS)
        np.testing.assert_allclose(compute_cosines(actual, expected), 1, atol=1e-5)
        assert 0.5 < np.linalg.norm(actual) / np.linalg.norm(expected) < 2


def test_colliding_ngrams_are_weighted_by_their_occurrences(tmp_path, monkeypatch):
    monkeypatch.setattr("lexwalk.vectors.fasttext_export._BUCKETS_PER_NGRAM", 0)
    monkeypatch.setattr("lexwalk.vectors.fasttext_export._MIN_BUCKET_COUNT", 1)
    # The stored n-grams are "<ab", which occurs 3 times, and "<ac", which occurs once.
    hashes = np.array([hash_ngrams([word])[1][0] for word in ("ab", "ac")])
    order = hashes.argsort()
    subwords = NgramVectors(hashes[order], HeldRows(np.eye(2)[order]))
    vectors = WordVectors(["ab", "abc", "abd", "ac"], np.ones((4, 2)), subwords=subwords)
    (file,) = lexwalk.export(vectors, tmp_path / "out.bin", "fasttext")
    mean_ngram_count = (3 + 6 + 6 + 3) / 4
    expected = np.array([[0.75, 0.25]]) * mean_ngram_count**0.5
    np.testing.assert_allclose(lexwalk.load(file).get_vectors(["z"]), expected, atol=1e-4)


def test_gensim_trains_an_export_further(tmp_path):
    (file,) = lexwalk.export(create_subword_vectors(), tmp_path / "out.bin", "fasttext")
    model = load_facebook_model(str(file))
    original_array = model.wv.vectors.copy()
    model.train([WORDS] * 200, total_examples=200, epochs=1)
    assert np.isfinite(model.wv.vectors).all() and (model.wv.vectors != original_array).any()


def test_exporting_a_loaded_model_preserves_its_buckets(tmp_path):
    vectors = parse_vector_bytes(tmp_path, encode_model(minn=2, maxn=4))
    (file,) = lexwalk.export(tmp_path / "model.txt", tmp_path / "out.bin", "fasttext")
    loaded, queries = lexwalk.load(file), ["</s>", "ab", "unknown"]
    assert (loaded.subwords.min_length, loaded.subwords.max_length) == (2, 4)
    np.testing.assert_allclose(loaded.get_vectors(queries), vectors.get_vectors(queries), atol=1e-6)


def test_export_without_subwords_warns(tmp_path, caplog):
    (file,) = lexwalk.export(WordVectors(["a"], np.ones((1, 2))), tmp_path / "out.bin", "fasttext")
    assert "no subwords" in caplog.text
    assert "b" not in load_facebook_model(str(file)).wv
