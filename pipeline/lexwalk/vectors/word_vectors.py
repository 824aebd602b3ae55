"""Word vectors, word lookup, and similarity and analogy queries."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from lexwalk.errors import InputError, UnknownWordError
from lexwalk.extras import require_extra
from lexwalk.settings.tokenizers import TOKENIZERS, Tokenizer
from lexwalk.vectors.contexts import (
    ContextModel,
    Sentences,
    combine_estimates,
    count_contexts,
    fit_context_model,
)
from lexwalk.vectors.lookup import Lookup, list_words
from lexwalk.vectors.notebook import PREVIEW_WORD_COUNT, format_html_table
from lexwalk.vectors.rows import Floats, HeldRows, Indices, StoredRows
from lexwalk.vectors.subwords import NgramVectors, Subwords

_PREVIEW_COLUMN_COUNT = 6
_MAX_SUGGESTIONS = 3
# Fuzzy matching costs microseconds per word, so it covers only the most frequent words.
_MAX_FUZZY_CANDIDATES = 20_000
_MAX_FUZZY_LENGTH = 50
# Abbreviates long queries in messages.
_QUOTER = reprlib.Repr()
_QUOTER.maxstring = 100


class Neighbour(NamedTuple):
    """A word and its cosine with the query."""

    word: str
    similarity: float


class Neighbours(list[Neighbour]):
    """A list that a notebook displays as a table. `inferred` has the query's words that are not
    in the vocabulary, whose vectors come from subwords."""

    inferred: tuple[str, ...] = ()

    def _repr_html_(self) -> str:
        rows = ([word, f"{similarity:.3f}"] for word, similarity in self)
        notes = map(describe_inferred_word, self.inferred)
        return format_html_table("Nearest words", Neighbour._fields, rows, notes)


class WordVectors:
    """A vector for each word: row i of `array` belongs to `words[i]`."""

    subwords: Subwords | None = None  # Pickles of models without subwords lack the attribute.

    def __init__(
        self,
        words: list[str],
        array: Floats | StoredRows,
        tokenizer: str | Tokenizer = "whitespace",
        name: str = "",
        subwords: Subwords | None = None,
    ) -> None:
        if len(array.shape) != 2 or array.shape[0] != len(words):
            raise InputError(f"array has shape {array.shape}. Expected ({len(words)}, dim).")
        self.words = words
        self._matrix = array if isinstance(array, StoredRows) else HeldRows(array)
        self.rule = TOKENIZERS[tokenizer] if isinstance(tokenizer, str) else tokenizer
        self.name = name
        self.subwords = subwords

    @property
    def array(self) -> Floats:
        """All the vectors. Reads any chunks that are not loaded yet, including the subwords'."""
        if isinstance(self.subwords, NgramVectors):
            self.subwords.rows.read_all()
        return self._matrix.read_all()

    @array.setter
    def array(self, array: Floats) -> None:
        self.subwords = None  # They are in the coordinates of the previous array.
        self._matrix = HeldRows(array)
        for name in ("lengths", "_context_model"):
            vars(self).pop(name, None)

    @property
    def dim(self) -> int:
        return self._matrix.shape[1]

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self.find(word) is not None

    def __getitem__(self, words: str | Sequence[str]) -> Floats:
        """A word's row, or a matrix with a row for each word of a list."""
        if isinstance(words, list | tuple | np.ndarray):
            rows = [self._matrix.read_row(self._require_row(word)) for word in words]
            return np.array(rows, np.float32).reshape(len(rows), self.dim)
        return self._matrix.read_row(self._require_row(words))

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<WordVectors{name}: {len(self):,} words, {self.dim} dimensions>"

    def _repr_html_(self) -> str:
        width = min(self.dim, _PREVIEW_COLUMN_COUNT)
        ellipsis = ["…"] if self.dim > width else []
        rows = [
            [word, *(f"{value:.3f}" for value in self._matrix.read_row(row)[:width]), *ellipsis]
            for row, word in enumerate(self.words[:PREVIEW_WORD_COUNT])
        ]
        header = ["word", *map(str, range(width)), *ellipsis]
        return format_html_table(repr(self)[1:-1], header, rows)

    def __getstate__(self) -> dict[str, Any]:
        """Omits a cache whose class is not part of the pickle format."""
        return {name: value for name, value in vars(self).items() if name != "_context_model"}

    def __sklearn_clone__(self) -> Self:
        """Otherwise a parameter search would copy the vectors for every fit."""
        return self

    def find(self, word: str) -> int | None:
        """The row index of `word` as given, or else after `normalise`, or None."""
        row = self._rows.get(word)
        return self._rows.get(self.normalise(word)) if row is None else row

    def get_vector(self, word: str) -> Floats:
        """The word's row, or else a vector from its subwords."""
        if (row := self.find(_require_text(word))) is not None:
            return self._matrix.read_row(row)
        if (vector := self.get_vectors([word])[0]).any():
            return vector
        if self.subwords is None:
            raise self._create_unknown_word_error(word, ", and the model has no subwords")
        raise self._create_unknown_word_error(word, ", and none of its n-grams is known")

    def get_vectors(self, words: Iterable[str]) -> Floats:
        """A row for each word, as from `get_vector`. It is zero if the word has no vector."""
        lookup = Lookup(self._rows, self._matrix, self.rule, self.subwords)
        return lookup.get_vectors(list_words(words, "words"))

    def infer_vector(self, word: str, contexts: Sentences = ()) -> Floats:
        """A vector from `get_vector(word)` and the sentences `contexts`, either of which may be
        missing. A sentence is a string or a list of words."""
        vector = self.get_vectors([_require_text(word)])[0]
        if counts := count_contexts(self, word, contexts):
            vector = combine_estimates(self, self._context_model, vector, counts)
        if not vector.any() and word not in self:
            reason = ", and neither its n-grams nor the words of `contexts` give a vector"
            raise self._create_unknown_word_error(word, reason)
        return vector

    def suggest_words(self, word: str) -> list[str]:
        """Up to three words of the vocabulary with a similar spelling."""
        return _suggest_words(self.normalise(_require_text(word)), self._rows)

    def blocks(self) -> Iterator[tuple[list[str], Floats]]:
        """Yield words and their rows one chunk at a time, without caching the chunks."""
        words = iter(self.words)
        return ((list(islice(words, len(rows))), rows) for rows in self._matrix.iter_blocks())

    def similar(self, word: str, top: int = 10) -> Neighbours:
        """The words with the highest cosine with `word`, in descending order."""
        return self._find_nearest(self._get_unit_vector(word), [word], top)

    def analogy(self, a: str, b: str, c: str, top: int = 10) -> Neighbours:
        """The highest-scoring answers to "a is to b as c is to ?" by 3CosAdd."""
        unit_a, unit_b, unit_c = map(self._get_unit_vector, (a, b, c))
        return self._find_nearest(unit_b - unit_a + unit_c, [a, b, c], top)

    def to_gensim(self) -> Any:
        """A copy as gensim's `KeyedVectors`."""
        require_extra("gensim", "to_gensim()")
        from gensim.models import KeyedVectors

        keyed_vectors = KeyedVectors(self.dim)
        keyed_vectors.add_vectors(self.words, self.array)
        return keyed_vectors

    def normalise(self, word: str) -> str:
        """The token that the corpus's tokenizer makes of `word`. If it makes none or several,
        `word` is normalised without splitting."""
        tokens = self.rule.split(word)
        if tokens and self.rule.name == "whitespace":
            return "_".join(tokens)  # As for an item of a token list.
        return tokens[0] if len(tokens) == 1 else self.rule.normalise(word)

    @cached_property
    def lengths(self) -> Floats:
        """Each vector's length. It is 0 for a word that had no neighbours in the corpus."""
        array = self._matrix.read_all()
        squares = np.einsum("ij,ij->i", array, array, dtype=np.float64)
        return np.sqrt(squares).astype(np.float32)

    def get_unit_rows(self, rows: list[int] | Indices) -> Floats:
        """The vectors at `rows`, scaled to length 1. All must be nonzero."""
        return self.array[rows] / self.lengths[rows, None]

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    @cached_property
    def _context_model(self) -> ContextModel:
        return fit_context_model(self)

    def _require_row(self, word: object) -> int:
        if (row := self.find(word := _require_text(word))) is None:
            raise self._create_unknown_word_error(word)
        return row

    def _create_unknown_word_error(self, word: str, reason: str = "") -> UnknownWordError:
        name, hint = self.name or "these vectors", self._explain_unknown_word(word)
        vocabulary = f"the {len(self):,} words of {name}"
        return UnknownWordError(f"{_QUOTER.repr(word)} is not among {vocabulary}{reason}. {hint}")

    def _explain_unknown_word(self, word: str) -> str:
        if self.rule.name == "words" and len(tokens := self.rule.split(word)) != 1:
            if not tokens:
                return "The corpus's tokenizer finds no word in it."
            listing = _QUOTER.repr(tokens)[1:-1]
            return f"The corpus's tokenizer splits it into {listing}. Query one word at a time."
        return format_suggestions(self.suggest_words(word)) or "It may be too rare in the corpus."

    def _get_unit_vector(self, word: str) -> Floats:
        vector = self.get_vector(word)
        if not (length := np.linalg.norm(vector.astype(np.float64))):
            raise InputError(f"{word!r} has an all-zero vector, so its cosines are undefined.")
        return vector / np.float32(length)

    def _find_nearest(self, query: Floats, query_words: list[str], top: int) -> Neighbours:
        """Ties are broken by row index."""
        if top < 1:
            raise InputError(f"--top is {top}. It must be at least 1.")
        inferred_words = tuple(word for word in dict.fromkeys(query_words) if word not in self)
        tokens = {token for word in inferred_words for token in self.rule.split(word)}
        excluded_rows = [*map(self.find, query_words), *map(self._rows.get, tokens)]
        is_candidate = self.lengths > 0
        is_candidate[[row for row in excluded_rows if row is not None]] = False
        rows = np.flatnonzero(is_candidate)
        direction = query / (np.linalg.norm(query) or np.float32(1))
        cosines = np.clip((self._matrix.read_all() @ direction)[rows] / self.lengths[rows], -1, 1)
        threshold = np.partition(cosines, -top)[-top] if top < len(cosines) else -np.inf
        indices = np.flatnonzero(cosines >= threshold)
        indices = indices[np.argsort(-cosines[indices], kind="stable")[:top]]
        neighbours = Neighbours(Neighbour(self.words[rows[i]], float(cosines[i])) for i in indices)
        neighbours.inferred = inferred_words
        return neighbours


def describe_inferred_word(word: str) -> str:
    return f"{_QUOTER.repr(word)} is not in the vocabulary, so its vector is inferred."


def format_suggestions(words: list[str]) -> str:
    return f"Did you mean {', '.join(map(repr, words))}?" if words else ""


def _require_text(word: object) -> str:
    if not isinstance(word, str):
        actual = type(word).__name__
        raise InputError(f"A word must be text, not {actual}. For a row index, use `.array`.")
    return word


def _suggest_words(word: str, ranks: Mapping[str, int]) -> list[str]:
    """Case variants of `word`, else words at edit distance 1, else fuzzy matches."""
    if len(word) > _MAX_FUZZY_LENGTH:
        return []
    frequent_words = list(islice(ranks, _MAX_FUZZY_CANDIDATES))
    edits, alphabet = set(), set("".join(frequent_words))
    for index in range(len(word) + 1):
        head, tail = word[:index], word[index:]
        edits |= {head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]}
        edits |= {head + char + suffix for char in alphabet for suffix in (tail, tail[1:])}
    matches = {word.lower(), word.upper(), word.title()} & ranks.keys() or edits & ranks.keys()
    if matches:
        return sorted(matches, key=ranks.__getitem__)[:_MAX_SUGGESTIONS]
    return difflib.get_close_matches(word.lower(), frequent_words, _MAX_SUGGESTIONS, cutoff=0.75)
