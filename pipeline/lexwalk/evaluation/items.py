"""The types of test sets and their items."""

from typing import NamedTuple

ANSWER_SEPARATOR = "/"


class Pair(NamedTuple):
    word1: str
    word2: str
    rating: float


class Question(NamedTuple):
    """`a` is to `b` as `c` is to `answer`."""

    a: str
    b: str
    c: str
    answer: str
    section: str = ""


class SimilaritySet(NamedTuple):
    name: str
    pairs: list[Pair]
    has_sentences: bool = False  # Whether `word1` and `word2` are sentences, as in STS-B.


class AnalogySet(NamedTuple):
    name: str
    questions: list[Question]
    has_alternatives: bool = False  # Whether `b` and `answer` are lists joined by "/", as in BATS.

    def split_alternatives(self, field: str) -> list[str]:
        words = field.split(ANSWER_SEPARATOR) if self.has_alternatives else ()
        return [word.strip() for word in words if word.strip()] or [field]


Dataset = SimilaritySet | AnalogySet


def is_word_similarity_set(dataset: Dataset) -> bool:
    return isinstance(dataset, SimilaritySet) and not dataset.has_sentences


def get_items(dataset: Dataset) -> list[Pair] | list[Question]:
    return dataset.pairs if isinstance(dataset, SimilaritySet) else dataset.questions
