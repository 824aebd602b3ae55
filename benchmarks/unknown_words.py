"""Time the vectors of words outside the vocabulary, in Lexwalk and in gensim's fastText."""

import random
import time
from collections.abc import Callable
from statistics import median

import numpy as np
from gensim.models.fasttext import FastTextKeyedVectors

from lexwalk.vectors.ngrams import MAX_LENGTH, MIN_LENGTH
from lexwalk.vectors.word_vectors import WordVectors

_WORD_COUNT = 100_000
# Far fewer than fastText's 2,000,000, which would make gensim's reads slower.
_BUCKET_COUNT = 150_000


def measure_unknown_words(vectors: WordVectors, repeat_count: int) -> list[float]:
    """The median CPU seconds of Lexwalk and of gensim, with the models in memory."""
    words = _generate_unknown_words(vectors)
    keyed_vectors = FastTextKeyedVectors(vectors.dim, MIN_LENGTH, MAX_LENGTH, _BUCKET_COUNT)
    keyed_vectors.vectors_ngrams = np.ones((_BUCKET_COUNT, vectors.dim), np.float32)
    functions = vectors.get_vectors, keyed_vectors.__getitem__
    vectors.get_vectors(words)  # Reads the chunks.
    runs = [[_measure_seconds(f, words) for f in functions] for _ in range(repeat_count)]
    return [median(seconds) for seconds in zip(*runs, strict=True)]


def _generate_unknown_words(vectors: WordVectors) -> list[str]:
    """Up to `_WORD_COUNT` distinct words, each of one word's prefix and another's suffix."""
    generator = random.Random(0)
    pairs = (generator.choices(vectors.words, k=2) for _ in range(2 * _WORD_COUNT))
    words = dict.fromkeys(first[:5] + second[-4:] for first, second in pairs)
    return [word for word in words if word not in vectors][:_WORD_COUNT]


def _measure_seconds(function: Callable[[list[str]], object], words: list[str]) -> float:
    start_time = time.process_time()
    function(words)
    return time.process_time() - start_time
