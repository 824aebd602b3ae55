"""Stability: how many of a word's nearest neighbours two models share."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from lexwalk.errors import InputError
from lexwalk.evaluation.scores import Score
from lexwalk.settings.differences import fill_defaults
from lexwalk.store.run import compute_fingerprint
from lexwalk.vectors.rows import Indices
from lexwalk.vectors.word_vectors import WordVectors

NEIGHBOUR_COUNT = 10
SAMPLE_SIZE = 2000
_BATCH_SIZE = 1024  # Of query words, and of candidate words.
# `svd_dim` only lets several values of `dim` share one SVD.
_IGNORED_SETTINGS = ("seed", "svd_dim")


def measure_neighbour_overlap(
    first: WordVectors, second: WordVectors, sample_size: int = SAMPLE_SIZE
) -> float:
    """The mean number of a word's ten nearest neighbours that both models have, from 0 to 10.

    The neighbours are among the words with nonzero vectors in both. The mean is over `sample_size`
    of those words, evenly spaced in the order of `first`.
    """
    if sample_size < 1:
        raise InputError(f"sample_size is {sample_size}. It must be at least 1.")
    words = _list_common_words(iter([first, second]))
    if len(words) <= NEIGHBOUR_COUNT:
        reason = f"The models have {len(words)} words with nonzero vectors in common"
        raise InputError(f"{reason}. The overlap requires at least {NEIGHBOUR_COUNT + 1}.")
    return _compute_overlap(*(_find_neighbours(v, words, sample_size) for v in (first, second)))


def evaluate_stability(
    settings_by_model: Mapping[str, Mapping[str, Any]], load_model: Callable[[str], WordVectors]
) -> Iterator[Score]:
    """Each model's mean overlap with the models that differ from it only in their seed."""
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for model, settings in settings_by_model.items():
        groups[compute_fingerprint(remove_seed(settings))][model] = settings["seed"]
    for seed_by_model in groups.values():
        if len(set(seed_by_model.values())) > 1:
            yield from _evaluate_group(seed_by_model, load_model)


def remove_seed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are equal for models that differ only in their seed."""
    return {k: v for k, v in fill_defaults(settings).items() if k not in _IGNORED_SETTINGS}


def _evaluate_group(
    seed_by_model: Mapping[str, int], load_model: Callable[[str], WordVectors]
) -> Iterator[Score]:
    """Loads each model twice, so that only one is in memory at a time."""
    words = _list_common_words(map(load_model, seed_by_model))
    if len(words) <= NEIGHBOUR_COUNT:
        return
    neighbours = {m: _find_neighbours(load_model(m), words, SAMPLE_SIZE) for m in seed_by_model}
    for model, seed in seed_by_model.items():
        others = (neighbours[other] for other in seed_by_model if seed_by_model[other] != seed)
        overlaps = list(map(partial(_compute_overlap, neighbours[model]), others))
        yield Score(
            model=model,
            dataset="Seed stability",
            section="all",
            metric=f"overlap@{NEIGHBOUR_COUNT}",
            score=float(np.mean(overlaps)),
            answered=len(neighbours[model]),
            total=len(words),
            score_all=None,
            inferred=0,
        )


def _list_common_words(models: Iterator[WordVectors]) -> list[str]:
    word_lists = map(_list_nonzero_words, models)  # Keeps no reference to the previous model.
    words = next(word_lists)
    for other_words in map(set, word_lists):
        words = [word for word in words if word in other_words]
    return words


def _list_nonzero_words(vectors: WordVectors) -> list[str]:
    return list(compress(vectors.words, vectors.lengths))


def _find_neighbours(vectors: WordVectors, words: Sequence[str], sample_size: int) -> Indices:
    """For each sampled word, the indices in `words` of its nearest neighbours, in no order."""
    rows = np.array(list(map(vectors.find, words)))
    sample = np.linspace(0, len(words) - 1, min(sample_size, len(words))).round().astype(np.intp)
    batches = np.split(sample, range(_BATCH_SIZE, len(sample), _BATCH_SIZE))
    return np.vstack([_search_rows(vectors, rows, batch) for batch in batches])


def _search_rows(vectors: WordVectors, rows: Indices, queries: Indices) -> Indices:
    """An exact search with a running top ten. `queries` and the result are indices in `rows`."""
    query_vectors = vectors.get_unit_rows(rows[queries])
    top_cosines = np.full((len(queries), NEIGHBOUR_COUNT), -np.inf, np.float32)
    top_indices = np.zeros(top_cosines.shape, np.intp)
    for start in range(0, len(rows), _BATCH_SIZE):
        candidates = np.arange(start, min(start + _BATCH_SIZE, len(rows)))
        cosines = query_vectors @ vectors.get_unit_rows(rows[candidates]).T
        cosines[queries[:, None] == candidates] = -np.inf
        # Most blocks change the top ten of few queries.
        changed = np.flatnonzero(cosines.max(axis=1) > top_cosines.min(axis=1))
        merged = np.hstack([top_cosines[changed], cosines[changed]])
        columns = np.argpartition(merged, -NEIGHBOUR_COUNT, axis=1)[:, -NEIGHBOUR_COUNT:]
        indices = np.hstack([top_indices[changed], np.tile(candidates, (len(changed), 1))])
        top_cosines[changed] = np.take_along_axis(merged, columns, axis=1)
        top_indices[changed] = np.take_along_axis(indices, columns, axis=1)
    return top_indices


def _compute_overlap(first: Indices, second: Indices) -> float:
    return float((first[:, :, None] == second[:, None, :]).sum() / len(first))
