"""Infers a word's vector from example sentences, with only the word vectors as a model.

The mean vector of a word's contexts is about linear in the word's own vector, and the slope is the
covariance of the vectors (Arora et al. 2018). À la carte embedding (Khodak et al. 2018) regresses
the inverse map on a corpus. Here it is the shrunk inverse covariance, which needs no corpus.

The constants maximise the mean reciprocal rank of held-out words' trained vectors on Wikipedia.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.errors import InputError
from lexwalk.vectors.lookup import list_words
from lexwalk.vectors.rows import Floats, Indices

if TYPE_CHECKING:
    from lexwalk.vectors.word_vectors import WordVectors

Sentences = Iterable[str | Iterable[str]]

_WINDOW = 20
_DISTANCE_WEIGHTS = [distance**-0.5 for distance in range(1, _WINDOW + 1)]
_MEAN_DISTANCE_WEIGHT = sum(_DISTANCE_WEIGHTS) / _WINDOW
_DAMPING = 3e-3  # A context word of probability p has weight _DAMPING / (_DAMPING + p).
_ZIPF_OFFSET = 2.7
_SHRINKAGE = 2  # In units of the covariance's mean eigenvalue.
_MAX_FIT_WORD_COUNT = 50_000
# The total context weight that counts as much as the spelling: about two sentences.
_PRIOR_WEIGHT = 16


class ContextModel(NamedTuple):
    """Statistics of the unit vectors of context words, and the median length of the vectors."""

    mean: Floats
    inverse_covariance: Floats
    median_length: float


def fit_context_model(vectors: "WordVectors") -> ContextModel:
    """`vectors` must have a nonzero row."""
    rows = np.flatnonzero(vectors.lengths)[:_MAX_FIT_WORD_COUNT]
    probabilities = _estimate_probabilities(rows, len(vectors))
    weights = probabilities * _compute_damping(probabilities)
    weights = (weights / weights.sum()).astype(np.float32)
    deviations = vectors.get_unit_rows(rows)
    deviations -= (mean := weights @ deviations)
    deviations *= np.sqrt(weights)[:, None]
    covariance = deviations.T @ deviations
    ridge = _SHRINKAGE * covariance.diagonal().mean() or 1
    inverse = np.linalg.inv(covariance + ridge * np.eye(vectors.dim, dtype=np.float32))
    return ContextModel(mean, inverse.astype(np.float32), float(np.median(vectors.lengths[rows])))


def count_contexts(vectors: "WordVectors", word: str, sentences: Sentences) -> dict[int, float]:
    """The distance-weighted count of each row with a nonzero vector around `word`."""
    if isinstance(sentences, str | bytes) or not isinstance(sentences, Iterable):
        raise InputError(f"contexts is {sentences!r:.40}. Pass a list of sentences.")
    normalise, find_row = cache(vectors.normalise), cache(vectors.find)
    patterns = [[normalise(word)], vectors.rule.split(word)]
    counts = defaultdict[int, float](float)
    for index, sentence in enumerate(sentences):
        if isinstance(sentence, str):
            tokens = normalised_tokens = vectors.rule.split(sentence)
        else:
            tokens = list_words(sentence, f"contexts[{index}]")
            normalised_tokens = list(map(normalise, tokens))
        spans = _find_spans(normalised_tokens, patterns)
        for token, weight in _iter_context_tokens(tokens, spans):
            if (row := find_row(token)) is not None:
                counts[row] += weight
    own_row = find_row(word)
    return {row: count for row, count in counts.items() if row != own_row and vectors.lengths[row]}


def combine_estimates(
    vectors: "WordVectors", model: ContextModel, prior: Floats, counts: dict[int, float]
) -> Floats:
    """Blend the directions of `prior`, which may be zero, and of the estimate from `counts`."""
    rows = np.array(list(counts), np.intp)
    weights = _compute_damping(_estimate_probabilities(rows, len(vectors))) * list(counts.values())
    estimate = weights @ (vectors.get_unit_rows(rows) - model.mean) @ model.inverse_covariance
    context_weight = np.sqrt(weights.sum() / _PRIOR_WEIGHT)
    direction = _scale_to_unit(_scale_to_unit(prior) + context_weight * _scale_to_unit(estimate))
    return (model.median_length * direction).astype(np.float32)


def _find_spans(tokens: list[str], patterns: list[list[str]]) -> set[tuple[int, int]]:
    return {
        (start, start + len(pattern))
        for pattern in filter(None, patterns)
        for start, token in enumerate(tokens)
        if token == pattern[0] and tokens[start : start + len(pattern)] == pattern
    }


def _iter_context_tokens(
    tokens: list[str], spans: set[tuple[int, int]]
) -> Iterator[tuple[str, float]]:
    """Without a span, as in a definition, all `tokens` are context and have equal weights."""
    if not spans:
        yield from ((token, _MEAN_DISTANCE_WEIGHT) for token in tokens)
    for start, stop in sorted(spans):
        for side in (tokens[max(0, start - _WINDOW) : start][::-1], tokens[stop : stop + _WINDOW]):
            yield from zip(side, _DISTANCE_WEIGHTS, strict=False)


def _estimate_probabilities(rows: Indices, word_count: int) -> NDArray[np.float64]:
    """The Zipf-Mandelbrot law, since a vocabulary is in descending order of frequency."""
    total = np.log1p(word_count / (_ZIPF_OFFSET - 0.5))  # The integral that approximates the sum.
    return 1 / ((rows + _ZIPF_OFFSET) * total)


def _compute_damping(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    return _DAMPING / (_DAMPING + probabilities)


def _scale_to_unit(vector: NDArray[np.floating]) -> NDArray[np.floating]:
    return vector / (np.linalg.norm(vector) or 1)
