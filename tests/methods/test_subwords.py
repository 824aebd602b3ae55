import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster

import lexwalk
from lexwalk.methods.subwords import features, regression
from lexwalk.store.run import Run
from lexwalk.vectors.ngrams import hash_ngrams
from tests.oracles.subwords import fit_subwords, list_ngrams
from tests.support import SMALL_BLOCKS, generate_topical_text

pytestmark = pytest.mark.slow
UNKNOWN_WORDS = ["tdwjjj", "tfwx", "xtbwc"]


def spell_digits(text):
    """Word t3w12 becomes tdwbc. The digit 7 remains, so that some words are identifiers."""
    return text.translate(str.maketrans("012345689", "abcdefgij"))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "topics.txt"
    path.write_text(spell_digits(generate_topical_text()))
    return path


def get_vectors_directory(run, name="lexvec-als"):
    return run / "stages" / (Run(run).models / name).read_manifest()["vectors"]


def compute_cosines(left, right):
    return np.vecdot(left, right) / np.linalg.norm(left, axis=1) / np.linalg.norm(right, axis=1)


def rename_words(text, create_name):
    names = {word: create_name(word) for word in sorted(set(text.split()))}
    return re.sub(r"\S+", lambda match: names[match[0]], text)


@pytest.fixture(scope="module")
def large_corpus(tmp_path_factory):
    """More words than one panel has, with spellings that identify the topic."""
    path = tmp_path_factory.mktemp("large") / "topics.txt"
    path.write_text(spell_digits(generate_topical_text(words=24_000, lines=9000)))
    return path


@pytest.mark.parametrize("max_characters", [10**6, 1500])
@pytest.mark.parametrize("settings", [{}, {"method": "ppmi-svd", "remove_top": 1}])
def test_model_matches_the_dense_oracle(corpus, run, monkeypatch, settings, max_characters):
    monkeypatch.setattr(regression, "STEP_COUNT", 25)
    monkeypatch.setattr(features, "MAX_FITTED_CHARACTERS", max_characters)
    plain = lexwalk.train(corpus, run, name="plain", dim=40, subwords=False, **settings)
    model = lexwalk.train(corpus, run, dim=40, subwords=True, **settings)
    fitted_count = np.sum(np.cumsum(list(map(len, plain.words))) <= max_characters)
    counts, trained_vectors = lexwalk.load_counts(run).frequencies, plain.array.astype(float)
    expected = fit_subwords(plain.words, counts, trained_vectors, UNKNOWN_WORDS, fitted_count)
    for actual, rows in zip((model.array, model.get_vectors(UNKNOWN_WORDS)), expected, strict=True):
        np.testing.assert_allclose(actual, rows, atol=2e-3 * np.abs(rows).max())
    assert len([*run.glob("stages/als-*"), *run.glob("stages/svd-*")]) == 1


def test_unknown_word_is_near_the_words_with_its_prefix(corpus, run):
    lexwalk.train(corpus, run, dim=16)
    neighbours = lexwalk.load(run).similar("tdwjjj")
    assert neighbours.inferred == ("tdwjjj",)
    assert all(word.startswith("tdw") for word, _ in neighbours)


def test_several_panels_give_equal_bits_for_any_worker_count(large_corpus, tmp_path):
    models = [
        lexwalk.train(large_corpus, tmp_path / str(i), dim=20, min_count=1, workers=i)
        for i in (1, 2)
    ]
    assert len(models[0]) > regression.PANEL_ROWS < len(models[0].subwords.hashes)
    assert models[0].array.tobytes() == models[1].array.tobytes()
    assert models[0].subwords.array.tobytes() == models[1].subwords.array.tobytes()
    rare_words = [w for w in models[0].words[regression.PANEL_ROWS :] if models[0][w].any()]
    spelled_vectors = models[0].subwords.compose_vectors(rare_words)
    assert np.median(compute_cosines(models[0][rare_words], spelled_vectors)) > 0.7


def test_arbitrary_identifiers_get_the_plain_vectors(corpus, run, tmp_path, cli):
    rng, path = np.random.default_rng(0), tmp_path / "items.txt"
    path.write_text(rename_words(corpus.read_text(), lambda _: f"sku{rng.integers(10**6)}"))
    plain = lexwalk.train(path, run, name="plain", dim=16, subwords=False)
    assert "has no subwords" in cli("train", path, "-o", run, "--dim", 16)[2]
    model = lexwalk.load(run, "lexvec-als")
    assert model.array.tobytes() == plain.array.tobytes()
    with pytest.raises(KeyError, match="no subwords"):
        model.get_vector("sku1234567")


@pytest.mark.parametrize("alphabet_start", [0x4E00, 0x10400])
def test_words_without_shared_ngrams_get_the_plain_vectors(corpus, run, tmp_path, alphabet_start):
    code_points, path = iter(range(alphabet_start, alphabet_start + 600)), tmp_path / "symbols.txt"
    path.write_text(rename_words(corpus.read_text(), lambda _: chr(next(code_points))), "utf-8")
    assert lexwalk.train(path, run, dim=8, tokenizer="whitespace").subwords is None


def test_zero_vectors_stay_zero_and_long_words_add_no_ngrams(corpus, run, tmp_path):
    long_word, path = "xyz" * 30, tmp_path / "extra.txt"
    path.write_text(f"tbwlone\n{long_word} tcwb tcwc\n" * 20)
    model = lexwalk.train([corpus, path], run, dim=16)
    assert not model["tbwlone"].any()
    assert model[long_word].any()
    assert not model.get_vectors(["xyzxyz"]).any()


def test_subwords_take_at_most_twice_the_size_of_the_vectors(corpus, run, tmp_path):
    def add_stem(word):
        return f"{word[:2]}{ord(word[-1]) // 2 * ord(word[3]) * 7919**5}{word[3:]}"

    (path := tmp_path / "long.txt").write_text(rename_words(corpus.read_text(), add_stem))
    model = lexwalk.train(path, run, dim=16)
    subword_bytes = len(pickle.dumps(pickle.loads(pickle.dumps(model)).subwords))
    assert 1.5 < subword_bytes / model.array.nbytes <= 2


def test_no_centre_disables_the_default_subwords(corpus, run):
    assert lexwalk.train(corpus, run, dim=8, centre=False).subwords is None
    with pytest.raises(lexwalk.InputError, match="--subwords centres"):
        lexwalk.train(corpus, run, dim=8, centre=False, subwords=True)


def test_shared_model_has_subwords_that_zarr_reads(corpus, run, tmp_path):
    model = lexwalk.train(corpus, run, dim=8)
    lexwalk.share(run, copy := tmp_path / "copy")
    shutil.rmtree(run)
    expected = model.get_vectors(UNKNOWN_WORDS)
    np.testing.assert_array_equal(lexwalk.load(copy).get_vectors(UNKNOWN_WORDS), expected)
    stage = zarr.open_group(get_vectors_directory(copy), mode="r")
    assert sorted(stage) == ["ngram_vectors", "ngrams", "vectors", "words"]
    np.testing.assert_array_equal(stage["ngrams"][:], model.subwords.hashes)
    rows = stage["ngram_vectors"][:].astype(np.float32) * stage.attrs["ngram_scale"]
    np.testing.assert_array_equal(rows, model.subwords.array)


def test_assigning_another_array_removes_the_subwords(corpus, run):
    model = lexwalk.train(corpus, run, dim=8)
    assert model.subwords
    model.array *= -1
    assert model.subwords is None


@pytest.mark.parametrize("name", ["ngrams/c.0", "ngram_vectors/c/0/0"])
def test_damaged_ngrams_are_rebuilt(corpus, run, name):
    expected = lexwalk.train(corpus, run, dim=8).get_vectors(UNKNOWN_WORDS)
    (get_vectors_directory(run) / name).write_bytes(b"damaged")
    actual = lexwalk.train(corpus, run, dim=8).get_vectors(UNKNOWN_WORDS)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("pattern", [r"/subwords/blocks/\d+$", r"/subwords/chunks/\d+$"])
def test_killed_run_resumes_to_an_identical_model(corpus, run, tmp_path, small_blocks, pattern):
    script_path = Path(__file__).parents[1] / "execution" / "kill_in_stage.py"
    launcher = [sys.executable, script_path, pattern, "1", json.dumps(SMALL_BLOCKS)]
    result = subprocess.run([*launcher, "train", corpus, "-o", run, "--dim", "40"])
    assert result.returncode not in (0, 1, 2)
    model, expected = (lexwalk.train(corpus, path, dim=40) for path in (run, tmp_path / "expected"))
    assert model.array.tobytes() == expected.array.tobytes()
    assert model.subwords.array.tobytes() == expected.subwords.array.tobytes()


def test_hashes_follow_the_store_format():
    def hash_ngram(ngram):
        value = 1
        for character in ngram:
            value = (value ^ ord(character)) * 0x9E3779B97F4A7C15 % 2**64
            value ^= value >> 32
        return value

    words = ["a", "größe", "𠀀日本"]
    expected = [hash_ngram(ngram) for word in words for ngram in list_ngrams(word)]
    assert sorted(hash_ngrams(words)[1].tolist()) == sorted(expected)


def test_consecutive_identifiers_keep_their_neighbours(run):
    """The walks are on a ring, so a node's neighbours are not the nodes of its decade."""
    steps = np.random.default_rng(0).choice([-1, 1], (4000, 20))
    walks = ((np.arange(4000)[:, None] + steps.cumsum(axis=1)) % 200).astype(str).tolist()
    model = lexwalk.train(walks, run, dim=16, window=3, subsample=0)
    assert {word for word, _ in model.similar("100", 6)} == {"97", "98", "99", "101", "102", "103"}


def test_worker_processes_give_the_local_model(corpus, run, tmp_path):
    expected = lexwalk.train(corpus, tmp_path / "local", dim=40)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        model = lexwalk.train(corpus, run, dim=40, client=client)
    assert model.array.tobytes() == expected.array.tobytes()
    assert model.subwords.array.tobytes() == expected.subwords.array.tobytes()
