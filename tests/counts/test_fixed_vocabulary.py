import numpy as np
import pytest

import lexwalk
from lexwalk.methods.registry import METHODS
from tests.oracles import counting

TEXT = "The cat saw the dog\nthe café cat ran null\nnull the dog\n"
WORD_LISTS = {
    "plain.txt": "dog\nthe\nnull\ncafé\n",
    "glove.txt": "dog 1\nthe 99\nnull 3\ncafé 0\n",
    "windows.txt": "\ufeffdog\r\nthe\r\n\r\nnull \r\ncafé",
    "typed.txt": "Dog\nThe\nthe\nnull\ncafe\u0301\n",
    "tabs.tsv": "word\tcount\ndog\t1\nthe\t9\nnull\t3\ncafé\t1\n",
    "sheet.csv": '\ufeffword,count\r\n"dog",1\r\nthe,9\r\nnull,3\r\ncafé,1\r\n,\r\n',
    "wide.csv": "Note,Count,Word\na b,1.2E+03,dog\n,9.0,the\n,3,null\n,1,café\n",
    "german.csv": "sep=;\nword;count\ndog;1\nthe;9\nnull;3\ncafé;1\n",
}


@pytest.fixture
def text_path(tmp_path):
    (tmp_path / "text").write_bytes(TEXT.encode())
    return tmp_path / "text"


def write_word_list(directory, content, file_name="words.txt"):
    (directory / file_name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / file_name


@pytest.mark.parametrize("file_name", WORD_LISTS)
def test_listed_words_are_counted_in_every_file_format(text_path, run, tmp_path, file_name):
    counts = lexwalk.count(
        text_path,
        run,
        window=1,
        vocabulary=write_word_list(tmp_path, WORD_LISTS[file_name], file_name),
    )
    assert counts.words == ["the", "dog", "null", "café"]
    expected = counting.count_cooccurrences(counting.split_sequences(TEXT.lower()), counts.words, 1)
    np.testing.assert_array_equal(counts.to_scipy().toarray(), expected)


def test_edited_list_of_same_length_invalidates_counts(text_path, run, tmp_path):
    for word in ("cat", "dog"):
        counts = lexwalk.count(
            text_path, run, vocabulary=write_word_list(tmp_path, f"the\n{word}\n")
        )
        assert counts.words == ["the", word]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_absent_words_are_reported_and_get_zero_vectors(corpus, run, tmp_path, capsys, method):
    words = [f"t{topic}w{rank}" for topic in range(8) for rank in range(20)]
    path = write_word_list(tmp_path, "\n".join([*words, "unseen"]))
    vectors = lexwalk.train(corpus, run, method=method, dim=4, vocabulary=path)
    assert "never occur: 1, such as unseen" in capsys.readouterr().err
    assert (len(vectors.words), vectors.words[-1]) == (161, "unseen")
    assert vectors.array.any(axis=1).tolist() == [True] * 160 + [False]


@pytest.mark.slow
def test_train_inherits_word_list_from_count(corpus, run, tmp_path):
    path = write_word_list(tmp_path, "\n".join(f"t{topic}w0" for topic in range(8)))
    lexwalk.count(corpus, run, min_count=9)
    assert len(lexwalk.train(None, run, dim=2, method="walk", vocabulary=path)) == 8
    lexwalk.count(corpus, run, vocabulary=path)
    assert len(lexwalk.train(None, run, dim=2, method="pmi-svd")) == 8
    assert lexwalk.plan(corpus, vocabulary=path, dim=2).vocabulary == 8


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("the\nnew york\n", {}, "line 2: found 'new, york'"),
        ("the\nroute 66\n", {}, "line 2: found 'route, 66'"),
        (b"the\ncaf\xe9\n", {}, "line 2: this is not UTF-8"),
        ("the\n".encode("utf-16-le"), {}, "NUL bytes"),
        (" \n", {}, "contains no words"),
        ("the,3\ncat,2\n", {}, "None of the 2 words .* such as cat,2"),
        ("the\n", {"min_count": 2}, "--min-count is not used with --vocabulary"),
    ],
)
def test_invalid_word_list_is_rejected(text_path, run, tmp_path, content, settings, message):
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.count(text_path, run, vocabulary=write_word_list(tmp_path, content), **settings)
