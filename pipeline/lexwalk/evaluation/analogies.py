"""Score analogy questions without computing every candidate's score.

A question is correct if its answer outscores every word except a, b and c. Each of the four is a
group of rows: a word's case variants, and its alternatives in BATS. The first pass ranks only the
words that occur in the questions. The second scans the remaining vocabulary in blocks, and
drops a question as soon as a candidate outscores its answer.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lexwalk.evaluation.lexicon import Lexicon
from lexwalk.vectors.rows import Floats, Indices

Objective = Callable[[Floats, Floats, Floats], Floats]

MAX_QUESTION_WORDS = 2048
VOCABULARY_BLOCK_SIZE = 256
CPU_CACHE_CELLS = 1 << 15

# Levy and Goldberg (2014), with gensim's ε, on cosines scaled to [0, 1]. The upper bound in
# `score_analogies` requires that each increases with b and c and decreases with a.
OBJECTIVES: dict[str, Objective] = {
    "3cosadd": lambda a, b, c: b - a + c,
    "3cosmul": lambda a, b, c: b * c / (a + np.float32(1e-6)),
}


def score_analogies(
    lexicon: Lexicon, groups: Sequence[Sequence[int]], questions: Indices
) -> NDArray[np.bool_]:
    """Whether each question is correct, with shape (objectives, questions). A question is four
    indices into `groups`. A group's first row is the one in the query."""
    if not len(questions):
        return np.zeros((len(OBJECTIVES), 0), bool)
    group_ids = np.unique(questions)
    if len(group_ids) > MAX_QUESTION_WORDS:
        halves = np.array_split(questions, 2)
        return np.hstack([score_analogies(lexicon, groups, half) for half in halves])

    groups, word_ids = [groups[i] for i in group_ids], np.searchsorted(group_ids, questions)
    queries = lexicon.vectors.get_unit_rows([group[0] for group in groups])
    rows: Indices = np.concatenate(groups)
    member_rows, column_ids = np.unique(rows, return_inverse=True)
    is_member = np.zeros((len(groups), len(member_rows)), bool)
    is_member[np.repeat(np.arange(len(groups)), list(map(len, groups))), column_ids] = True
    in_questions = np.isin(lexicon.rows, member_rows)
    cosines = _compute_cosines(queries, lexicon.vectors.get_unit_rows(member_rows))
    scores = [_score_answers(f, word_ids, cosines, is_member) for f in OBJECTIVES.values()]
    for block in _iter_batches(lexicon.rows[~in_questions], VOCABULARY_BLOCK_SIZE):
        cosines = _compute_cosines(queries, lexicon.vectors.get_unit_rows(block))
        minima, maxima = cosines.min(axis=1), cosines.max(axis=1)
        for objective, answer_scores in zip(OBJECTIVES.values(), scores, strict=True):
            ids = np.flatnonzero(np.isfinite(answer_scores))
            a, b, c, _ = word_ids[ids].T
            ids = ids[objective(minima[a], maxima[b], maxima[c]) > answer_scores[ids]]
            for batch in _iter_batches(ids, CPU_CACHE_CELLS // len(block)):
                a, b, c, _ = word_ids[batch].T
                max_scores = objective(cosines[a], cosines[b], cosines[c]).max(axis=1)
                answer_scores[batch[max_scores > answer_scores[batch]]] = -np.inf
    return np.isfinite(scores)


def _score_answers(
    objective: Objective, ids: Indices, cosines: Floats, is_member: NDArray[np.bool_]
) -> Floats:
    """The first pass: each answer's score, or -inf if it is outscored. `ids` has a, b, c and the
    answer of each question, as rows of `cosines` and `is_member`."""
    answer_scores = np.empty(len(ids), np.float32)
    for batch in _iter_batches(np.arange(len(ids)), CPU_CACHE_CELLS // cosines.shape[1]):
        a, b, c, answer = ids[batch].T
        scores = objective(cosines[a], cosines[b], cosines[c])
        scores[is_member[a] | is_member[b] | is_member[c]] = -np.inf
        is_correct = is_member[answer, scores.argmax(axis=1)]
        answer_scores[batch] = np.where(is_correct, scores.max(axis=1), -np.inf)
    return answer_scores


def _compute_cosines(queries: Floats, candidates: Floats) -> Floats:
    """(1 + cos) / 2, which 3CosMul requires and which preserves the ranking of 3CosAdd."""
    cosines = queries @ (candidates.T * np.float32(0.5))
    cosines += np.float32(0.5)
    return cosines


def _iter_batches(items: Indices, batch_size: int) -> Iterator[Indices]:
    batch_size = max(1, batch_size)
    return (items[start : start + batch_size] for start in range(0, len(items), batch_size))
