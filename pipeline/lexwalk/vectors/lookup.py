"""Looks up many strings at once: in the vocabulary, and otherwise through their subwords."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress, pairwise, repeat
from operator import ne

import numpy as np

from lexwalk.errors import InputError
from lexwalk.settings.tokenizers import MAX_WORD_BYTES, Tokenizer
from lexwalk.vectors.ngrams import encode_code_points, get_lengths
from lexwalk.vectors.rows import Floats, HeldRows, Indices, StoredRows
from lexwalk.vectors.subwords import Subwords

# A batch's temporary arrays take about 150 bytes per character, and should stay in the CPU cache.
_BATCH_CHARACTER_COUNT = 1 << 15
# Row indices for a word outside the vocabulary, and for one that is not exactly one token.
_NO_ROW, _PHRASE = -1, -2


@dataclass(frozen=True)
class Lookup:
    """`rows` maps each word of the vocabulary to its row index in `matrix`."""

    rows: Mapping[str, int]
    matrix: HeldRows | StoredRows
    rule: Tokenizer
    subwords: Subwords | None

    def get_vectors(self, words: Sequence[str]) -> Floats:
        """A row for each word, which is zero if the word has no vector."""
        vectors = np.zeros((len(words), self.matrix.shape[1]), np.float32)
        for batch in _split_batches(words):
            self._write_vectors(words[batch], vectors[batch])
        return vectors

    def _write_vectors(self, words: Sequence[str], output: Floats) -> None:
        tokens, phrases = _normalise_words(words, self.rule)
        rows = self._find_rows(words)
        changed_indices = np.flatnonzero(
            np.fromiter(map(ne, tokens, words), bool) & (rows == _NO_ROW)
        )
        rows[changed_indices] = self._find_rows([tokens[index] for index in changed_indices])
        phrases = {index: phrase for index, phrase in phrases.items() if rows[index] == _NO_ROW}
        rows[list(phrases)] = _PHRASE
        self._write_token_vectors(tokens, rows, output)
        if phrases and self.subwords is not None:
            self._write_means(phrases, output)

    def _write_token_vectors(self, tokens: Sequence[str], rows: Indices, output: Floats) -> None:
        is_known, is_unknown = rows >= 0, rows == _NO_ROW
        output[is_known] = self.matrix.read_rows(rows[is_known])
        if self.subwords is not None and is_unknown.any():
            # No corpus has longer words, and the limit bounds the memory for one word.
            words = [token[:MAX_WORD_BYTES] for token in compress(tokens, is_unknown.tolist())]
            output[is_unknown] = self.subwords.compose_vectors(words)

    def _write_means(self, phrases: Mapping[int, list[str]], output: Floats) -> None:
        """Set each `output[index]` to the mean vector of the tokens `phrases[index]`."""
        terms = [
            (index, token, count / len(tokens))
            for index, tokens in phrases.items()
            for token, count in Counter(tokens).items()
        ]
        tokens = [token for _, token, _ in terms]
        for batch in _split_batches(tokens):
            vectors = np.zeros((len(terms[batch]), output.shape[1]), np.float32)
            self._write_token_vectors(tokens[batch], self._find_rows(tokens[batch]), vectors)
            for (index, _, weight), vector in zip(terms[batch], vectors, strict=True):
                output[index] += weight * vector

    def _find_rows(self, words: Sequence[str]) -> Indices:
        return np.fromiter(map(self.rows.get, words, repeat(_NO_ROW)), np.intp, len(words))


def list_words(words: Iterable[str], parameter: str) -> list[str]:
    """Validate the argument for `parameter`, which must be an iterable of strings."""
    if isinstance(words, str | bytes) or not isinstance(words, Iterable):
        raise InputError(f"{parameter} is {words!r:.40}. Pass a list of strings.")
    words = list(words)
    if not all(map(isinstance, words, repeat(str))):
        index = next(i for i, word in enumerate(words) if not isinstance(word, str))
        raise InputError(f"{parameter}[{index}] is {words[index]!r:.40}. Words must be strings.")
    return words


def _split_batches(words: Sequence[str]) -> Iterator[slice]:
    """Slices of about equal character count. Each word counts its two boundary markers."""
    batch_ids = np.cumsum(get_lengths(words) + 2) // _BATCH_CHARACTER_COUNT
    starts = np.flatnonzero(np.diff(batch_ids, prepend=-1)).tolist()
    return (slice(start, stop) for start, stop in pairwise([*starts, len(words)]))


def _normalise_words(
    words: Sequence[str], rule: Tokenizer
) -> tuple[list[str], dict[int, list[str]]]:
    """`WordVectors.normalise` of each word, and by index the tokens of words with none or several.

    The tokenizer would cost more than the vectors do, so most words bypass it.
    """
    normalised_words = list(map(str.lower, words) if _folds_case(rule) else words)
    indices, phrases = _find_special_words(words, rule), {}
    for index, tokens in zip(indices, _split_words([words[i] for i in indices], rule), strict=True):
        if len(tokens) == 1:
            normalised_words[index] = tokens[0]
        else:
            normalised_words[index], phrases[index] = rule.normalise(words[index]), tokens
    return normalised_words, phrases


def _find_special_words(words: Sequence[str], rule: Tokenizer) -> list[int]:
    """The indices of the words that are empty or have a character that is not plain."""
    code_points, lengths = encode_code_points("".join(words)), get_lengths(words)
    is_special = np.zeros(code_points.max(initial=0) + 1, bool)
    is_special[code_points] = True
    alphabet = np.flatnonzero(is_special)
    is_special[alphabet] = [not _is_plain(chr(code), rule) for code in alphabet.tolist()]
    offsets = np.flatnonzero(is_special[code_points])
    is_selected = lengths == 0
    is_selected[np.searchsorted(np.cumsum(lengths), offsets, "right")] = True
    return list(map(int, np.flatnonzero(is_selected)))


def _split_words(words: list[str], rule: Tokenizer) -> list[list[str]]:
    if rule.name != "words":
        return [["_".join(tokens)] if tokens else [] for tokens in map(rule.split, words)]
    if rule.version == 1 or not words:
        return list(map(rule.split, words))
    text = "\n".join(word.replace("\n", " ") for word in words)
    return [line.split() for line in rule.separate_words(text).split("\n")]


@cache
def _is_plain(character: str, rule: Tokenizer) -> bool:
    """Whether `rule` at most lowercases a word that has only such characters."""
    expected = character.lower() if _folds_case(rule) else character
    if rule.is_contextual(character) or rule.split(character) != [expected]:
        return False
    return rule.is_invariant(expected)


def _folds_case(rule: Tokenizer) -> bool:
    return rule.name == "words" and not rule.keep_case
