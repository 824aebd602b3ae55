"""Minimum scores for every method, with its default settings apart from `dim`.

Each minimum is 5% to 18% below the measured score, to allow for floating-point differences.
"""

import lzma
from itertools import islice, permutations

import numpy as np
import pytest

import lexwalk
from lexwalk.methods.registry import METHODS
from tests.support import SHARED_DATA, needs_shared_data

pytestmark = pytest.mark.parametrize("method", METHODS)

WIKIPEDIA_LINE_COUNT = 40_000  # About 3M tokens.
# Spearman correlation on MEN, and accuracy on the Google analogies that the vocabulary covers.
MIN_WIKIPEDIA_SCORES = {
    "lexvec-als": (0.58, 0.15),
    "walk": (0.52, 0.16),
    "pmi-svd": (0.57, 0.14),
    "ppmi-svd": (0.58, 0.14),
    "lexvec": (0.45, 0.062),
    "lexvec-si": (0.43, 0.045),
    "lexvec-mi": (0.42, 0.036),
    "glove": (0.20, 0.042),
    "sgns": (0.46, 0.086),
    "squared-norm": (0.16, 0.02),
}
TOPIC_COUNT, ROLE_COUNT = 30, 8
# With this small vocabulary, default subsampling drops most tokens for `ppmi-svd` and `sgns`.
# The accuracy of random guessing is 0.004.
MIN_ANALOGY_ACCURACIES = dict.fromkeys(METHODS, 0.97) | {"ppmi-svd": 0.8, "sgns": 0.48}


@pytest.fixture(scope="module")
def wikipedia_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wikipedia")
    with lzma.open(SHARED_DATA / "corpus" / "wiki-00.txt.xz") as file:
        (directory / "text.txt").write_bytes(b"".join(islice(file, WIKIPEDIA_LINE_COUNT)))
    return directory


@pytest.fixture(scope="module")
def planted_directory(tmp_path_factory):
    """Word t3r5 has topic 3 and role 5. A line has one of each, and every word shares one."""
    directory, rng = tmp_path_factory.mktemp("planted"), np.random.default_rng(0)
    shape = 20_000, 10
    shares_topic = rng.random(shape) < 0.5
    topics = np.where(
        shares_topic, *(rng.integers(TOPIC_COUNT, size=size) for size in ((shape[0], 1), shape))
    )
    roles = np.where(
        shares_topic, *(rng.integers(ROLE_COUNT, size=size) for size in (shape, (shape[0], 1)))
    )
    lines = (" ".join(map("t{}r{}".format, *line)) for line in zip(topics, roles, strict=True))
    (directory / "text.txt").write_text("\n".join(lines))
    questions = (
        f"t{topic_a}r{source} t{topic_a}r{target} t{topic_b}r{source} t{topic_b}r{target}"
        for topic_a, topic_b in permutations(range(0, TOPIC_COUNT, 5), 2)
        for source, target in permutations(range(ROLE_COUNT), 2)
    )
    (directory / "analogies.txt").write_text(": planted\n" + "\n".join(questions))
    return directory


def compute_scores(directory, method, dim, *datasets):
    vectors = lexwalk.train(directory / "text.txt", directory / "run", method=method, dim=dim)
    return [lexwalk.evaluate(vectors, dataset)[0]["score"] for dataset in datasets]


@pytest.mark.slow
def test_planted_analogies_are_solved(planted_directory, method):
    (accuracy,) = compute_scores(planted_directory, method, 40, planted_directory / "analogies.txt")
    assert accuracy >= MIN_ANALOGY_ACCURACIES[method]


@pytest.mark.slow
@needs_shared_data
def test_wikipedia_scores_reach_their_minimums(wikipedia_directory, method):
    names = "similarity/EN-MEN-TR-3k.txt", "analogy/questions-words.txt"
    scores = compute_scores(
        wikipedia_directory, method, 64, *(SHARED_DATA / "eval" / name for name in names)
    )
    assert (np.array(scores) >= MIN_WIKIPEDIA_SCORES[method]).all(), scores
