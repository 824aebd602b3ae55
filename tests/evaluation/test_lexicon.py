import unicodedata

import numpy as np
import pytest

from lexwalk.evaluation.items import AnalogySet, Question
from lexwalk.evaluation.lexicon import MISSING_ROW, Lexicon
from lexwalk.evaluation.scores import compute_outcomes
from lexwalk.vectors.word_vectors import WordVectors


def create_lexicon(words):
    return Lexicon(WordVectors(words, np.eye(len(words), dtype=np.float32)))


@pytest.mark.parametrize("vector_form", ["NFC", "NFD"])
@pytest.mark.parametrize("set_form", ["NFC", "NFD"])
def test_closest_spelling_matches_in_any_normalisation_form(vector_form, set_form):
    words = ["Masse", "Maße", "essen", "Essen", "Été", "été", "strasse", "istanbul", "한국"]
    lexicon = create_lexicon([unicodedata.normalize(vector_form, word) for word in words])
    expected = {word: row for row, word in enumerate(words)}
    expected |= {"maße": 1, "MASSE": 0, "ESSEN": 2, "ÉTÉ": 4, "Straße": 6, "İstanbul": 7}
    expected["ete"] = MISSING_ROW
    assert {w: lexicon.find_row(unicodedata.normalize(set_form, w)) for w in expected} == expected


def test_both_normalisation_forms_match_the_first_row():
    lexicon = create_lexicon(["cafe\u0301", "caf\u00e9"])
    assert lexicon.find_row("caf\u00e9") == lexicon.find_row("cafe\u0301") == 0


@pytest.mark.parametrize(
    ("c", "answer", "nearest", "is_correct"),
    [
        ("c", "essen", "Essen", True),
        ("c", "Masse", "Maße", False),
        ("Essen", "essen", "other", False),
        ("Other", "essen", "OTHER", True),
    ],
)
def test_analogy_treats_case_variants_as_one_word(c, answer, nearest, is_correct):
    array = np.array([[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 2], [0, 1, 1]], np.float32)
    lexicon = Lexicon(WordVectors(["a", "b", c, answer, nearest], array))
    dataset = AnalogySet("custom", [Question("a", "b", c, answer)])
    assert compute_outcomes(lexicon, dataset)[0].tolist() == [is_correct]


def test_analogy_distinguishes_case_variants_that_the_set_uses():
    array = np.array([[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1], [0, 1, 2]], np.float32)
    lexicon = Lexicon(WordVectors(["a", "b", "Essen", "essen", "ESSEN"], array))
    questions = [Question("a", "b", "Essen", answer) for answer in ("essen", "ESSEN")]
    assert compute_outcomes(lexicon, AnalogySet("custom", questions))[0].tolist() == [1, 0]
