"""Compare models on their common questions by a paired bootstrap with per-question weights."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, compress, product
from typing import NamedTuple

import numpy as np

from lexwalk.evaluation.items import Dataset, Question, SimilaritySet
from lexwalk.evaluation.known_sets import MEAN_OF_NINE, NINE_SIMILARITY_SETS
from lexwalk.evaluation.scores import Draws, compute_draws, get_sections, list_metrics, score_model
from lexwalk.vectors.rows import Floats, Indices

RESAMPLE_COUNT = 1000
_BATCH_SIZE = 4096


class Result(NamedTuple):
    """One test. Each array has one row per model."""

    dataset: str
    section: str
    metric: str
    total_count: int
    common_count: int
    answered_counts: Indices
    answered_scores: Draws  # On all questions that the model answered, as in `evaluate`.
    draws: Draws  # On the common questions.

    @property
    def label(self) -> str:
        return format_test_label(self.dataset, self.section, self.metric)


def format_test_label(dataset: str, section: str, metric: str) -> str:
    return " ".join([dataset, *(p for p in (section, metric) if p not in ("all", "spearman"))])


def list_labels(dataset: Dataset) -> list[str]:
    tests = product(get_sections(dataset), list_metrics(dataset))
    return [format_test_label(dataset.name, *test) for test in tests]


def compare_models(datasets: Sequence[Dataset], outcomes: list[list[Floats]]) -> list[Result]:
    """`outcomes` is indexed by model, then by dataset."""
    arrays = map(np.array, zip(*outcomes, strict=True))
    results = list(chain.from_iterable(map(_compare_on_dataset, datasets, arrays)))
    terms = [r for r in results if r.dataset in NINE_SIMILARITY_SETS and r.metric == "spearman"]
    if len(terms) == len(NINE_SIMILARITY_SETS):
        *_, totals, common_counts, answered_counts, scores, draws = zip(*terms, strict=True)
        sums = sum(totals), sum(common_counts), np.sum(answered_counts, axis=0)
        means = np.mean(scores, axis=0), np.mean(draws, axis=0)
        results.append(Result(MEAN_OF_NINE, "all", "spearman", *sums, *means))
    return results


def _compare_on_dataset(dataset: Dataset, outcomes: Floats) -> Iterator[Result]:
    """`outcomes` has shape (models, metrics, items)."""
    is_common = np.asarray(~np.isnan(outcomes[:, 0]).any(axis=0))
    # Seeded by name, so that a dataset's intervals do not depend on the other datasets.
    rng = np.random.default_rng(zlib.crc32(ascii(dataset.name).encode()))
    if isinstance(dataset, SimilaritySet):
        weights = resample_items(int(is_common.sum()), rng)
    else:
        weights = resample_analogies(list(compress(dataset.questions, is_common)), rng)
    for section, mask in get_sections(dataset).items():
        common_mask = mask & is_common
        section_weights = weights if mask.all() else weights[:, mask[is_common]]
        sizes = int(mask.sum()), int(common_mask.sum())
        for metric, values in zip(list_metrics(dataset), outcomes.swapaxes(0, 1), strict=True):
            draws = compute_draws(dataset, values, common_mask, section_weights)
            scores, counts = np.array([score_model(dataset, row, mask) for row in values]).T
            yield Result(dataset.name, section, metric, *sizes, counts.astype(int), scores, draws)


def resample_items(item_count: int, rng: np.random.Generator) -> Floats:
    """Weights with shape (resamples, items). Row 0 is all ones, and gives the score itself."""
    weights = np.ones((1 + RESAMPLE_COUNT, item_count), np.float32)
    for row in weights[1:] if item_count else ():
        row[:] = np.bincount(rng.integers(item_count, size=item_count), minlength=item_count)
    return weights


def resample_analogies(questions: Sequence[Question], rng: np.random.Generator) -> Floats:
    """Resample word pairs, and weight a question by the product of its two pairs' weights.
    Google's 19,544 questions combine a few hundred pairs, so they are not independent."""
    id_by_pair: dict[frozenset[str], int] = {}
    pairs = [frozenset(pair) for q in questions for pair in ((q.a, q.b), (q.c, q.answer))]
    pair_ids = np.array([id_by_pair.setdefault(pair, len(id_by_pair)) for pair in pairs], np.intp)
    # A pair that occurs once correlates no questions, so its weight would only add variance.
    is_unique = (np.bincount(pair_ids)[pair_ids] == 1).reshape(-1, 2)
    ab_ids, cd_ids = pair_ids.reshape(-1, 2).T
    pair_weights = resample_items(len(id_by_pair), rng)
    weights = pair_weights[:, np.where(is_unique[:, 0], cd_ids, ab_ids)]
    uses_both = ~is_unique.any(axis=1) & (ab_ids != cd_ids)
    # In batches, because a copy of the weights for BATS's 98,000 questions takes 400 MB.
    for batch in np.array_split(np.flatnonzero(uses_both), 1 + len(questions) // _BATCH_SIZE):
        weights[:, batch] *= pair_weights[:, cd_ids[batch]]
    return weights


def compute_interval(draws: Draws) -> list[float | None]:
    """The bounds of the 95% percentile interval."""
    values = draws[1:][~np.isnan(draws[1:])]
    return np.quantile(values, [0.025, 0.975]).tolist() if len(values) else [None, None]
