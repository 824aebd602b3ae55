"""Match the words of a test set to rows of the vectors."""

import unicodedata
from collections.abc import Container, Iterable
from functools import cached_property

import numpy as np

from lexwalk.vectors.rows import Floats, Indices
from lexwalk.vectors.word_vectors import WordVectors

MISSING_ROW = -1
# A lower-case vocabulary may still have a few tokens such as <UNK>.
_MAX_CAPITALISED_FRACTION = 0.01


class Lexicon:
    """An index of the words with nonzero vectors. Where the vocabulary keeps case, an exact
    spelling takes precedence over the first case variant. NFC and NFD are one spelling."""

    def __init__(self, vectors: WordVectors) -> None:
        self.vectors = vectors
        self.rows = np.flatnonzero(vectors.lengths)
        self._keeps_case = vectors.normalise("A") == "A"
        self._first_rows: dict[str, int] = {}  # By `_fold_case` key.
        self._later_rows: dict[int, list[int]] = {}  # By first row, for keys with several rows.
        # The first row with each row's key.
        self.canonical_rows = self._index_variants() if self._keeps_case else self.rows

    def find_row(self, word: str) -> int:
        word = _compose(word)
        row = self.vectors.find(word)
        if not self._keeps_case:
            return row if row is not None and self.vectors.lengths[row] else MISSING_ROW
        words = self.vectors.words
        spelling = _compose(self.vectors.normalise(word) if row is None else words[row])
        if len(rows := self._list_rows(spelling)) == 1:
            return rows[0]

        def rank_match(row: int) -> tuple[bool, bool]:
            candidate = _compose(words[row])
            return candidate != spelling, candidate.lower() != spelling.lower()

        return min(rows, key=rank_match, default=MISSING_ROW)

    def find_spelling(self, word: str) -> str:
        """The vocabulary's spelling of `word`, or else the spelling to infer its vector from."""
        if (row := self.find_row(word)) != MISSING_ROW:
            return self.vectors.words[row]
        spelling = self.vectors.normalise(_compose(word))
        return spelling.lower() if self._is_lower_case else spelling

    def list_variants(self, row: int, distinct_rows: Container[int]) -> list[int]:
        """`row`, then the rows that differ from it only by case or normalisation form and are not
        in `distinct_rows`. Maße and Masse differ by more than case."""
        if not self._later_rows:
            return [row]
        words = self.vectors.words
        spelling = _compose(words[row]).lower()
        others = (r for r in self._list_rows(words[row]) if r != row and r not in distinct_rows)
        return [row, *(r for r in others if _compose(words[r]).lower() == spelling)]

    def filter_words(self, words: Iterable[str]) -> list[str]:
        return [word for word in words if self.find_row(word) != MISSING_ROW]

    def get_unit_vectors(self, known_words: Iterable[str]) -> Floats:
        return self.vectors.get_unit_rows(list(map(self.find_row, known_words)))

    @cached_property
    def _is_lower_case(self) -> bool:
        """Whether the corpus was lower-cased beforehand, so that no n-gram has a capital."""
        words = self.vectors.words if self._keeps_case else []
        return sum(w != w.lower() for w in words) < _MAX_CAPITALISED_FRACTION * len(words)

    def _index_variants(self) -> Indices:
        words, add_key = self.vectors.words, self._first_rows.setdefault
        first_rows = np.array([add_key(_fold_case(words[r]), r) for r in self.rows.tolist()], int)
        is_later = first_rows != self.rows
        entries = zip(first_rows[is_later].tolist(), self.rows[is_later].tolist(), strict=True)
        for first_row, row in entries:
            self._later_rows.setdefault(first_row, []).append(row)
        return first_rows

    def _list_rows(self, word: str) -> list[int]:
        first_row = self._first_rows.get(_fold_case(word))
        return [] if first_row is None else [first_row, *self._later_rows.get(first_row, ())]


def compute_cosines(first: Floats, second: Floats) -> Floats:
    """The cosine of each pair of rows. It is 0 if either row is zero."""
    # Round as gensim does: rounding error determines the ranks of SCWS's identical-word pairs.
    vectors = np.array([first, second], np.float64)
    lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
    u, v = (vectors / np.where(lengths, lengths, 1)).astype(np.float32)
    return np.vecdot(u, v)


def _compose(word: str) -> str:
    return unicodedata.normalize("NFC", word)


def _fold_case(word: str) -> str:
    """Upper case, as in gensim. Unlike `casefold`, it matches Turkish dotless i to its capital."""
    if word.isascii():
        return word.upper()
    return _compose(_compose(word).lower().upper()).replace("İ", "I")
