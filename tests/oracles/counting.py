"""Counting by the definition, one pair at a time."""

import re
from collections import Counter

import numpy as np


def split_sequences(text, split=str.split):
    return [split(line) for line in re.split(r"[\r\n]", text)]


def build_vocabulary(sequences, min_count=1, max_vocab=None):
    counts = Counter(word for sequence in sequences for word in sequence)
    frequent_words = [word for word in counts if counts[word] >= min_count]
    return sorted(frequent_words, key=lambda word: (-counts[word], word))[:max_vocab]


def count_cooccurrences(sequences, words, window, weighting="flat", positional=False):
    word_ranks = {word: index for index, word in enumerate(words)}
    offsets = [*range(-window, 0), *range(1, window + 1)]
    get_weight = {
        "flat": lambda distance: 1,
        "harmonic": lambda distance: 1 / distance,
        "linear": lambda distance: (window - distance + 1) / window,
    }[weighting]
    matrix = np.zeros((len(words), len(words), len(offsets)))
    for sequence in sequences:
        ranks = [word_ranks[word] for word in sequence if word in word_ranks]
        for position, word in enumerate(ranks):
            for offset_index, offset in enumerate(offsets):
                if 0 <= position + offset < len(ranks):
                    matrix[word, ranks[position + offset], offset_index] += get_weight(abs(offset))
    return matrix.reshape(len(words), -1) if positional else matrix.sum(axis=2)
