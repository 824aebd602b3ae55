"""`Factors`, which every method yields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lexwalk.corpus.vocabulary import Vocabulary
from lexwalk.kernels.sparse import Doubles, Floats, Longs
from lexwalk.store.published import CHUNK_ROWS

# Returns a new array of the rows from `start` to `stop`, which span one chunk. It runs in tasks.
RowReader = Callable[[int, int], Floats]


@dataclass(frozen=True)
class Factors:
    """A row for each word of `vocabulary`, read from the method's blocks."""

    vocabulary: Vocabulary
    dim: int
    read_words: RowReader
    read_bytes: int  # The memory that reading one chunk needs.
    # Summed over each word's positions. None if the method has not computed them.
    read_contexts: RowReader | None = None
    # Of the non-zero word rows and of their context rows, for a method that has `centre`.
    means: tuple[Doubles, Doubles] | None = None
    warnings: Sequence[str] = ()

    def gather_words(self, indices: Longs) -> Floats:
        """The word rows at `indices`, reading one chunk at a time."""
        rows, chunk_indices = np.empty((len(indices), self.dim), np.float32), indices // CHUNK_ROWS
        spans = list_chunk_spans(self.vocabulary.size)
        for chunk_index in np.unique(chunk_indices).tolist():
            mask = chunk_indices == chunk_index
            rows[mask] = self.read_words(*spans[chunk_index])[indices[mask] % CHUNK_ROWS]
        return rows


def list_chunk_spans(word_count: int) -> list[tuple[int, int]]:
    return [(i, min(i + CHUNK_ROWS, word_count)) for i in range(0, word_count, CHUNK_ROWS)]


def sum_positions(read_rows: RowReader, position_count: int, start: int, stop: int) -> Floats:
    """Sums each word's `position_count` consecutive rows. Adding 0 turns -0.0 into 0.0."""
    rows = read_rows(start * position_count, stop * position_count)
    return rows.reshape(stop - start, position_count, -1).sum(axis=1) + np.float32(0)
