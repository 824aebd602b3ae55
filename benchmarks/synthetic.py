"""Write a seeded synthetic corpus whose words and pairs grow as English Wikipedia's do.

Repeating real text would add no new cells. Here ranks follow a Zipf law that steepens for rare
words, which sets the growth of the vocabulary. Documents have a topic and repeat their own
phrases, which sets the growth of the pairs. A corpus is a prefix of any larger one with its seed.
"""

import argparse
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np

FILE_TOKENS = 5_000_000
BYTES_PER_TOKEN = 6
_DOCUMENT_TOKENS = 3000
_LINE_TOKENS = 73
_PHRASE_TOKENS = 2
# p(rank) ∝ 1 / (x · (1 + (x / knee) ^ steepening)), where x = rank + shift.
_SHIFT, _KNEE, _STEEPENING = 0.8, 12_000.0, 0.85
_COMMON_WORD_COUNT = 300
"""The most frequent words belong to no topic."""
_REPEAT_PROBABILITY, _TOPIC_PROBABILITY = 0.14, 0.35
_TOPIC_COUNT, _TOPIC_WORDS = 2000, 3000
_SYLLABLES = np.frombuffer(
    "".join(consonant + vowel for consonant in "dklmst" for vowel in "aeiou").encode(), np.uint8
)
_MAX_WORD_BYTES = 16


def write_corpus(directory: Path, token_count: int, seed: int = 0) -> list[Path]:
    directory.mkdir(parents=True)
    if (free_bytes := shutil.disk_usage(directory).free) < BYTES_PER_TOKEN * token_count:
        raise SystemExit(
            f"{token_count:,} tokens exceed the {free_bytes / 1e9:.1f} GB of free disk space."
        )

    def write_file(index: int) -> Path:
        file_token_count = min(FILE_TOKENS, token_count - index * FILE_TOKENS)
        path = directory / f"synthetic-{index:05}.txt"
        rank_rng, line_rng = np.random.default_rng([seed, index]).spawn(2)
        path.write_bytes(_encode_ranks(_draw_ranks(rank_rng, file_token_count), line_rng).data)
        return path

    with ThreadPoolExecutor(numba.get_num_threads()) as pool:
        return list(pool.map(write_file, range(math.ceil(token_count / FILE_TOKENS))))


@numba.njit(nogil=True, cache=True)
def _draw_ranks(rng: np.random.Generator, token_count: int) -> np.ndarray:
    ranks = np.empty(token_count, np.int64)
    common_mass = 1 - _compute_tail_mass(_COMMON_WORD_COUNT)
    document_start = topic = source_index = copy_count = 0
    for index in range(token_count):
        if not index or rng.random() < 1 / _DOCUMENT_TOKENS:
            document_start, topic, copy_count = index, int(_TOPIC_COUNT ** rng.random()), 0
        if not copy_count and index > document_start and rng.random() < _REPEAT_PROBABILITY:
            source_index = document_start + int(rng.random() * (index - document_start))
            copy_count = _PHRASE_TOKENS
        if copy_count:
            ranks[index], source_index, copy_count = (
                ranks[source_index],
                source_index + 1,
                copy_count - 1,
            )
            continue
        quantile = rng.random()
        if quantile > common_mass and rng.random() < _TOPIC_PROBABILITY:
            topic_rank = int(rng.random() ** 2 * _TOPIC_WORDS)
            quantile = common_mass + (1 - common_mass) * _hash_golden_ratio(
                topic * _TOPIC_WORDS + topic_rank
            )
        ranks[index] = _invert_cdf(quantile)
    return ranks


@numba.njit(nogil=True, cache=True)
def _compute_tail_mass(rank: float) -> float:
    normalizer = math.log1p((_KNEE / _SHIFT) ** _STEEPENING)
    return math.log1p((_KNEE / (rank + _SHIFT)) ** _STEEPENING) / normalizer


@numba.njit(nogil=True, cache=True)
def _invert_cdf(quantile: float) -> int:
    """The inverse of `_compute_tail_mass`."""
    normalizer = math.log1p((_KNEE / _SHIFT) ** _STEEPENING)
    x = _KNEE / math.expm1((1 - quantile) * normalizer) ** (1 / _STEEPENING)
    return int(min(x - _SHIFT, 1e10))


@numba.njit(nogil=True, cache=True)
def _hash_golden_ratio(index: int) -> float:
    """Map consecutive integers to a low-discrepancy sequence in [0, 1)."""
    return (index * 0.6180339887498949) % 1


@numba.njit(nogil=True, cache=True)
def _encode_ranks(ranks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Encode ranks as text. More frequent words are shorter."""
    text, end, base = np.empty(len(ranks) * _MAX_WORD_BYTES, np.uint8), 0, len(_SYLLABLES) // 2
    for rank in ranks:
        while rank >= 0:
            text[end], text[end + 1] = _SYLLABLES[rank % base * 2], _SYLLABLES[rank % base * 2 + 1]
            rank, end = rank // base - 1, end + 2
        text[end] = ord("\n") if rng.random() < 1 / _LINE_TOKENS else ord(" ")
        end += 1
    return text[:end]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", type=lambda text: int(float(text)), help="such as 1e9")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new directory")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    write_corpus(options.output, options.tokens, options.seed)


if __name__ == "__main__":
    main()
