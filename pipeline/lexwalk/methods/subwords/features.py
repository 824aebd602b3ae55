"""The regression's inputs: its n-grams, their penalties and the words' weights."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.kernels.sparse import Floats, Longs
from lexwalk.vectors.ngrams import MIN_LENGTH, Hashes, NgramIndex, hash_ngrams, locate_ngrams

# The limits bound a task's memory for any vocabulary.
MAX_WORD_LENGTH = 50  # A longer word, such as a URL, gets no n-grams.
MAX_FITTED_CHARACTERS = 1_500_000  # About 200,000 words. The rarer ones are only predicted.
_MAX_NGRAM_COUNT = 2**19
_MAX_SIZE_RATIO = 1.75  # Of the stored n-grams to the word vectors, before chunks are padded.
# For each n-gram length. A short n-gram is shared by many unrelated words.
_PENALTIES = (12, 4.5, 3, 3)
_PREFIX_PENALTY_RATIO = 0.25  # Prefixes approximate stems, which carry the meaning.
# A word's weight grows with its count relative to the rarest fitted word's, up to this ratio.
_MAX_COUNT_RATIO, _WEIGHT_POWER = 30, 0.4
_DIGIT_REGEX = re.compile(r"\d")


class Ngrams(NamedTuple):
    hashes: Hashes
    penalties: Floats


def list_spellings(words: list[str]) -> list[str]:
    """The empty string has no n-grams."""
    return [word if len(word) <= MAX_WORD_LENGTH else "" for word in words]


def find_identifiers(words: list[str]) -> NDArray[np.bool_]:
    """Marks the words with a digit. Consecutive numbers share prefixes and often contexts, but a
    blend would make each closer to its whole decade than to its true neighbours."""
    return np.fromiter((bool(_DIGIT_REGEX.search(word)) for word in words), bool, len(words))


def get_max_ngram_count(word_count: int, dim: int) -> int:
    """An n-gram is a 64-bit hash and float16 values, and a word is float32 values."""
    return min(_MAX_NGRAM_COUNT, int(_MAX_SIZE_RATIO * word_count * 4 * dim / (8 + 2 * dim)))


def select_ngrams(spellings: list[str], max_count: int) -> Ngrams:
    """The most frequent n-grams among those that occur at least twice in `spellings`."""
    hashes, counts = np.unique(all_hashes := hash_ngrams(spellings)[1], return_counts=True)
    hashes, counts = hashes[counts > 1], counts[counts > 1]
    hashes = hashes[np.sort(np.argsort(-counts, kind="stable")[:max_count])]
    penalties = np.empty(len(hashes), np.float32)
    if len(hashes):
        occurrences, indices = NgramIndex(hashes).find_hashes(all_hashes)
        offsets, lengths = (array[occurrences] for array in locate_ngrams(spellings))
        penalties[indices] = np.take(_PENALTIES, lengths - MIN_LENGTH)
        penalties[indices[offsets == 0]] *= _PREFIX_PENALTY_RATIO
    return Ngrams(hashes, penalties)


def compute_word_weights(counts: Longs) -> Floats:
    """Frequent words have more precise vectors. The weights have a mean of 1."""
    counts = counts.clip(1)
    weights = np.minimum(counts / counts.min(), _MAX_COUNT_RATIO) ** _WEIGHT_POWER
    return (weights / weights.mean()).astype(np.float32)
