"""The files that the peers read and write."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

GLOVE_CELL = np.dtype([("row", "i4"), ("column", "i4"), ("count", "f8")])
"""A record of GloVe's `cooccur`, which numbers words from 1."""


def read_glove_words(path: Path) -> list[str]:
    """The words in the output of GloVe's `vocab_count`."""
    return [line.rpartition(b" ")[0].decode() for line in path.read_bytes().splitlines()]


def write_vectors(path: Path, words: list[str], vectors: NDArray[np.floating]) -> None:
    """Write word2vec's binary format, so that no time is spent on formatting numbers."""
    with path.open("wb") as stream:
        stream.write(b"%d %d\n" % vectors.shape)
        for word, vector in zip(words, vectors.astype("<f4"), strict=True):
            stream.write(b"%s %s\n" % (word.encode(), vector.tobytes()))
