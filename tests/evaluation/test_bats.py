from itertools import permutations

import numpy as np
import pytest

from lexwalk.evaluation import analogies
from lexwalk.evaluation.datasets import load_datasets
from lexwalk.evaluation.geometry import list_categories
from lexwalk.evaluation.lexicon import Lexicon
from lexwalk.evaluation.scores import compute_outcomes, get_sections
from lexwalk.vectors.word_vectors import WordVectors
from tests.evaluation.test_datasets import write_file

RELATION = "cat\tkitten\ndog\tpuppy/pup/\nhen\tchick\n"


@pytest.mark.parametrize("header", ["", "source\ttarget\n", "word1\tword2\n"])
@pytest.mark.parametrize("delimiter", ["\t", " ", ",", ";", ", "])
def test_each_ordered_pair_of_rows_is_a_question(tmp_path, header, delimiter):
    write_file(tmp_path, "young.txt", (header + RELATION).replace("\t", delimiter))
    (dataset,) = load_datasets(tmp_path)
    expected = ["cat dog", "cat hen", "dog cat", "dog hen", "hen cat", "hen dog"]
    assert [f"{q.a} {q.c}" for q in dataset.questions] == expected
    assert list_categories([dataset]) == [["cat", "dog", "hen"], ["chick", "kitten", "puppy"]]


def test_directory_tree_is_one_set_with_categories(tmp_path):
    write_file(tmp_path, "mini/1_Inflection/I01 [plural].txt", "cat cats\ndog dogs\nhen hens")
    write_file(tmp_path, "mini/3_Encyclopedia/E06 [young].txt", RELATION)
    write_file(tmp_path, "mini/3_Encyclopedia/E07 [sound].txt", "cat meow\ndog bark\ncow moo")
    for directory in (tmp_path, tmp_path / "mini"):
        (dataset,) = load_datasets(directory)
        sizes = {name: mask.sum() for name, mask in get_sections(dataset).items()}
        assert (dataset.name, sizes) == ("mini", {"all": 18, "inflectional": 6, "encyclopedic": 12})


@pytest.mark.parametrize(("answer", "expected"), [("pup/cub", ["pup", "cub"]), ("km/h", ["km/h"])])
def test_four_column_answer_may_list_alternatives(tmp_path, answer, expected):
    (dataset,) = load_datasets(write_file(tmp_path, "set.txt", f"cat kitten dog {answer}"))
    assert dataset.split_alternatives(answer) == expected


@pytest.mark.parametrize("max_words", [16, 2048])
def test_outcomes_equal_exhaustive_search(tmp_path, monkeypatch, max_words):
    monkeypatch.setattr(analogies, "MAX_QUESTION_WORDS", max_words)
    rng = np.random.default_rng(0)
    words = [f"word{index}" for index in range(70)]
    vectors = WordVectors(words[:60], rng.standard_normal((60, 4), dtype=np.float32))
    rows = [(word, rng.choice(words, 8, replace=False).tolist()) for word in words[::4]]
    text = "\n".join(f"{word}\t{'/'.join(answers)}" for word, answers in rows)
    expected = []
    for (a, examples), (c, answers) in permutations(rows, 2):
        if all(word in vectors for word in (a, examples[0], c)):
            ranking = (word for word, _ in vectors.analogy(a, examples[0], c, top=20))
            expected.append(next(word for word in ranking if word not in examples) in answers)
        else:
            expected.append(np.nan)
    (dataset,) = load_datasets(write_file(tmp_path, "set.txt", text))
    assert np.nansum(expected) > 10
    np.testing.assert_array_equal(compute_outcomes(Lexicon(vectors), dataset)[0], expected)
