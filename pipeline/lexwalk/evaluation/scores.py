"""Score vectors on test sets, and report the coverage of every score."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import compress
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from lexwalk.evaluation.analogies import OBJECTIVES, score_analogies
from lexwalk.evaluation.items import AnalogySet, Dataset, SimilaritySet
from lexwalk.evaluation.known_sets import BATS_CATEGORIES, BATS_RELATION
from lexwalk.evaluation.lexicon import MISSING_ROW, Lexicon, compute_cosines
from lexwalk.evaluation.sentences import (
    WEIGHTING_BY_METRIC,
    Vectorize,
    compute_sentence_cosines,
    find_inferred_pairs,
)
from lexwalk.vectors.rows import Floats, Indices
from lexwalk.vectors.word_vectors import WordVectors

Mask = NDArray[np.bool_]
# A score for each row of item weights, along the last axis. NaN where it is undefined.
Draws = NDArray[np.float64]
_SYNTACTIC_REGEX = re.compile(r"gram\d")


class Score(TypedDict):
    """One result. `score` covers the `answered` items, and is None where it is undefined.
    `score_all` covers all pairs of a similarity set, `inferred` of which have a subword vector."""

    model: str
    dataset: str
    section: str
    metric: str
    score: float | None
    answered: int
    total: int
    score_all: float | None
    inferred: int


def evaluate_vectors(
    vectors: WordVectors, datasets: Iterable[Dataset], vectorize: Vectorize | None = None
) -> list[Score]:
    """Spearman's ρ on each similarity set; 3CosAdd and 3CosMul accuracy on each analogy set.
    Only sentence sets require `vectorize`."""
    lexicon, scores = Lexicon(vectors), list[Score]()
    for dataset in datasets:
        outcomes, sections = compute_outcomes(lexicon, dataset, vectorize), get_sections(dataset)
        all_pair_scores, inferred_count = score_all_pairs(lexicon, dataset, outcomes)
        for index, metric in enumerate(list_metrics(dataset)):
            for section, mask in sections.items():
                score, answered_count = score_model(dataset, outcomes[index], mask)
                record = Score(
                    model=vectors.name,
                    dataset=dataset.name,
                    section=section,
                    metric=metric,
                    score=replace_nan(score),
                    answered=answered_count,
                    total=int(mask.sum()),
                    score_all=replace_nan(all_pair_scores[index]),
                    inferred=inferred_count,
                )
                scores.append(record)
    return scores


def score_all_pairs(lexicon: Lexicon, dataset: Dataset, outcomes: Floats) -> tuple[Draws, int]:
    """Each metric's ρ over all pairs, and the number of pairs that use a subword vector. A pair
    without a vector has cosine 0. Analogy sets have no such score."""
    if isinstance(dataset, AnalogySet):
        return np.full(len(outcomes), np.nan), 0
    cosines, is_answered = np.nan_to_num(outcomes), ~np.isnan(outcomes[0])
    if dataset.has_sentences:
        is_inferred = is_answered & find_inferred_pairs(lexicon, dataset)
    else:
        words = (word for pair in compress(dataset.pairs, ~is_answered) for word in pair[:2])
        rows = lexicon.vectors.get_vectors(list(map(lexicon.find_spelling, words)))
        cosines[0, ~is_answered] = compute_cosines(rows[::2], rows[1::2])
        is_inferred = rows[::2].any(axis=1) & rows[1::2].any(axis=1)
    weights = np.ones((1, len(dataset.pairs)), np.float32)
    draws = compute_draws(dataset, cosines, np.ones_like(is_answered), weights)
    return draws[:, 0], int(is_inferred.sum())


def list_metrics(dataset: Dataset) -> list[str]:
    if isinstance(dataset, AnalogySet):
        return list(OBJECTIVES)
    return list(WEIGHTING_BY_METRIC) if dataset.has_sentences else ["spearman"]


def get_sections(dataset: Dataset) -> dict[str, Mask]:
    """A mask for each reported section. Google's syntactic sections are gram1 to gram9."""
    if isinstance(dataset, SimilaritySet):
        return {"all": np.ones(len(dataset.pairs), bool)}
    names = {q.section for q in dataset.questions}
    syntactic_names = set(filter(_SYNTACTIC_REGEX.match, names))
    is_syntactic = np.array([q.section in syntactic_names for q in dataset.questions])
    sections = {"all": np.ones_like(is_syntactic)}
    if is_syntactic.any() or (dataset.name == "Google" and dataset.questions[-1].section):
        sections |= {"semantic": ~is_syntactic, "syntactic": is_syntactic}
    if len(names) > 1 and all(map(BATS_RELATION.match, names)):
        initials = np.array([q.section[0] for q in dataset.questions])
        sections |= {name: initials == i for i, name in BATS_CATEGORIES.items() if i in initials}
    return sections


def compute_outcomes(
    lexicon: Lexicon, dataset: Dataset, vectorize: Vectorize | None = None
) -> Floats:
    """Each pair's cosine, or 1 or 0 for each analogy, with shape (metrics, items). An item with
    an unknown word is NaN."""
    if isinstance(dataset, SimilaritySet) and dataset.has_sentences:
        if vectorize is None:
            raise TypeError(f"vectorize is None, but the sentence set {dataset.name} requires it.")
        return compute_sentence_cosines(lexicon, dataset, vectorize)
    if isinstance(dataset, SimilaritySet):
        find_row = cache(lexicon.find_row)
        ids = np.array([(find_row(pair.word1), find_row(pair.word2)) for pair in dataset.pairs])
    else:
        groups, ids = _match_questions(lexicon, dataset)
    is_answered = (ids != MISSING_ROW).all(axis=1)
    outcomes = np.full((len(list_metrics(dataset)), len(ids)), np.nan, np.float32)
    if isinstance(dataset, SimilaritySet):
        outcomes[:, is_answered] = compute_cosines(*lexicon.vectors.array[ids[is_answered].T])
    else:
        outcomes[:, is_answered] = score_analogies(lexicon, groups, ids[is_answered])
    return outcomes


def _match_questions(
    lexicon: Lexicon, dataset: AnalogySet
) -> tuple[list[tuple[int, ...]], Indices]:
    """Groups of rows, and each question as four group indices, with MISSING_ROW for unknown words.
    As in BATS's reference implementation, the query uses b's first alternative and excludes all."""
    find_row = cache(lexicon.find_row)
    fields = [[question[index] for question in dataset.questions] for index in range(4)]
    rows_by_field: list[dict[str, list[int]]] = []
    for index, column in enumerate(fields):
        split_field = dataset.split_alternatives if index % 2 else lambda field: [field]
        rows_by_field.append(
            {f: list(map(find_row, split_field(f))) for f in dict.fromkeys(column)}
        )
    for rows in rows_by_field[3].values():  # One known answer is enough.
        rows.sort(key=lambda row: row == MISSING_ROW)
    # Case variants that the set itself distinguishes, such as Essen and essen, are distinct words.
    set_rows = {row for column in rows_by_field for rows in column.values() for row in rows}
    variants = {row: lexicon.list_variants(row, set_rows) for row in set_rows - {MISSING_ROW}}
    id_by_group: dict[tuple[int, ...], int] = {}

    def get_group_id(rows: list[int]) -> int:
        if rows[0] == MISSING_ROW:
            return MISSING_ROW
        group = tuple(variant for row in rows for variant in variants.get(row, ()))
        return id_by_group.setdefault(group, len(id_by_group))

    ids = []
    for column, field_rows in zip(fields, rows_by_field, strict=True):
        id_by_field = {field: get_group_id(rows) for field, rows in field_rows.items()}
        ids.append([id_by_field[field] for field in column])
    return list(id_by_group), np.array(ids).T


def compute_draws(dataset: Dataset, outcomes: Floats, mask: Mask, weights: Floats) -> Draws:
    """Weighted ρ or accuracy for each model (row) of `outcomes`, on the items in `mask`."""
    if isinstance(dataset, SimilaritySet):
        ratings = np.array([pair.rating for pair in dataset.pairs])
        return compute_spearman(weights, outcomes[:, mask], ratings[mask])
    return _divide_or_nan((outcomes[:, mask] @ weights.T).astype(np.float64), weights.sum(axis=1))


def score_model(dataset: Dataset, outcomes: Floats, section: Mask) -> tuple[float, int]:
    """One model's score (or NaN) on the items that it answered, and their count."""
    mask = section & ~np.isnan(outcomes)
    weights = np.ones((1, int(mask.sum())), np.float32)
    return compute_draws(dataset, outcomes[None], mask, weights).item(), weights.size


def replace_nan(score: float) -> float | None:
    return None if np.isnan(score) else float(score)


def compute_spearman(weights: Floats, cosines: Floats, ratings: NDArray[Any]) -> Draws:
    """Spearman's ρ for each row of `cosines`, with each pair repeated by its weight."""
    rating_ranks = _compute_centred_ranks(weights, ratings)
    weighted_ranks = weights * rating_ranks
    rating_variance = np.vecdot(weighted_ranks, rating_ranks)
    draws = []
    for row in cosines:
        ranks = _compute_centred_ranks(weights, row)
        scale = np.sqrt(rating_variance * np.vecdot(weights * ranks, ranks))
        draws.append(_divide_or_nan(np.vecdot(weighted_ranks, ranks), scale))
    return np.array(draws)


def _compute_centred_ranks(weights: Floats, values: NDArray[Any]) -> NDArray[np.float64]:
    order = np.argsort(values)
    prefix_sums = np.zeros((len(weights), len(values) + 1))
    np.cumsum(weights[:, order], axis=1, out=prefix_sums[:, 1:])
    start, stop = (np.searchsorted(values[order], values, side) for side in ("left", "right"))
    return (prefix_sums[:, start] + prefix_sums[:, stop] - prefix_sums[:, -1:]) / 2


def _divide_or_nan(dividend: NDArray[Any], divisor: NDArray[Any]) -> Draws:
    return np.divide(dividend, divisor, out=np.full(dividend.shape, np.nan), where=divisor > 0)
