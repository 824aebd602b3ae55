"""Fits Z in A·Z ≈ U, where U is the unit vectors minus their mean, and A is the words' n-grams.

The columns of U are independent problems. So U is stored by panels of words and blocks of columns,
one task solves each block, and the predictions are read back by panel.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.corpus.vocabulary import Vocabulary
from lexwalk.kernels.ridge import multiply_lines, solve_ridge
from lexwalk.kernels.simd import LINE_FLOATS
from lexwalk.kernels.sparse import Floats
from lexwalk.methods.factors import RowReader
from lexwalk.methods.subwords import features
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import SparseRows, read_rows, stack_rows, write_rows
from lexwalk.store.published import CHUNK_ROWS
from lexwalk.vectors.ngrams import Hashes
from lexwalk.vectors.subwords import create_ngram_matrix

PANEL_ROWS = 3 * CHUNK_ROWS
BLOCK_COLUMNS = 2 * LINE_FLOATS  # Narrower blocks spend more time on files than on solving.
STEP_COUNT = 4


class Predictions(NamedTuple):
    """A row for each word of a panel. The floats are zero for a word whose trained vector is."""

    lengths: Floats  # Of the trained vectors.
    targets: Floats  # U.
    fitted: Floats  # A·Z.
    # The cosine of the target with the mean target of the other words that share its n-grams.
    agreements: Floats
    is_identifier: NDArray[np.bool_]


class _System(NamedTuple):
    matrix: SparseRows  # A's fitted rows, each times the square root of its weight.
    weights: Floats
    penalties: Floats
    diagonal: Floats


@dataclass(frozen=True)
class Regression:
    """Three jobs fill the subdirectories `ngrams`, `panels` and `blocks`, in that order."""

    directory: Directory
    vocabulary: Vocabulary
    dim: int
    fitted_count: int  # The most frequent words, to which Z is fitted.

    @property
    def panel_count(self) -> int:
        return math.ceil(self.vocabulary.size / PANEL_ROWS)

    @property
    def block_count(self) -> int:
        return math.ceil(self.dim / BLOCK_COLUMNS)

    def read_spellings(self) -> list[str]:
        return features.list_spellings(self.vocabulary.read_words())

    def write_ngrams(self, output_directory: Directory) -> Manifest:
        max_count = features.get_max_ngram_count(self.vocabulary.size, self.dim)
        ngrams = features.select_ngrams(self.read_spellings()[: self.fitted_count], max_count)
        output_directory.write(**ngrams._asdict())
        return {"count": len(ngrams.hashes)}

    def read_hashes(self) -> Hashes:
        return (self.directory / "ngrams" / 0).read("hashes")

    def write_panel(
        self, read_vectors: RowReader, index: int, output_directory: Directory, spellings: list[str]
    ) -> None:
        start, stop = index * PANEL_ROWS, min((index + 1) * PANEL_ROWS, self.vocabulary.size)
        rows = np.zeros((stop - start, self.dim + -self.dim % LINE_FLOATS), np.float32)
        for i in range(start, stop, CHUNK_ROWS):
            rows[i - start :][:CHUNK_ROWS, : self.dim] = read_vectors(i, min(i + CHUNK_ROWS, stop))
        lengths = normalise_rows(rows)
        matrix = create_ngram_matrix(spellings[start:stop], self.read_hashes())
        matrix.sum_duplicates()
        arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
        write_rows(output_directory, SparseRows(*arrays))
        blocks = {
            f"block-{i}": rows[:, i * BLOCK_COLUMNS :][:, :BLOCK_COLUMNS]
            for i in range(self.block_count)
        }
        is_identifier = features.find_identifiers(spellings[start:stop]).astype(np.uint8)
        output_directory.write(lengths=lengths, is_identifier=is_identifier, **blocks)

    def load_system(self) -> _System:
        panels = list(self._list_panels(self.fitted_count))
        weights = features.compute_word_weights(self.vocabulary.read_counts()[: self.fitted_count])
        lengths = np.concatenate([panel.read("lengths") for panel in panels])
        weights = np.pad(weights, (0, len(lengths) - len(weights))) * (lengths > 0)
        indptr, columns, values = matrix = stack_rows(list(map(read_rows, panels)), np.float32)
        values *= np.repeat(np.sqrt(weights), np.diff(indptr))
        penalties = (self.directory / "ngrams" / 0).read("penalties")
        diagonal = penalties.copy()
        np.add.at(diagonal, columns, values**2)
        return _System(matrix, weights, penalties, diagonal)

    def solve_block(self, index: int, output_directory: Directory, system: _System) -> None:
        matrix, weights, penalties, diagonal = system
        name, fitted_panels = f"block-{index}", self._list_panels(self.fitted_count)
        targets = np.concatenate([panel.read(name) for panel in fitted_panels])
        mean = np.einsum("i,ij->j", weights, targets) / (weights.sum() or np.float32(1))
        targets = (targets - mean) * np.sqrt(weights)[:, None]
        results = [
            solve_ridge(matrix, np.ascontiguousarray(lines), penalties, diagonal, STEP_COUNT)
            for lines in np.hsplit(targets, targets.shape[1] // LINE_FLOATS)
        ]
        solutions, ngram_means = zip(*results, strict=True)
        output_directory.write(mean=mean)
        for i, start in enumerate(range(0, len(penalties), PANEL_ROWS)):
            ngram_rows = np.hstack([lines[start : start + PANEL_ROWS] for lines in solutions])
            output_directory.write(**{f"ngrams-{i}": ngram_rows})
        for i, panel in enumerate(self._list_panels(self.vocabulary.size)):
            multiply = partial(multiply_lines, read_rows(panel))
            products = [np.hstack(list(map(multiply, dense))) for dense in (solutions, ngram_means)]
            output_directory.write(**{f"words-{i}": np.stack(products)})

    def read_predictions(self, index: int, self_weights: Floats) -> Predictions:
        """`self_weights` is from `compute_self_weights`."""
        panel = self.directory / "panels" / index
        lengths = panel.read("lengths")
        targets = self._join_blocks([panel.read(f"block-{i}") for i in range(self.block_count)])
        targets -= self._read_blocks("mean")
        fitted, others = products = self._read_blocks(f"words-{index}")
        targets[lengths == 0], products[:, lengths == 0] = 0, 0
        own_weights = self_weights[index * PANEL_ROWS :][:PANEL_ROWS]
        others[: len(own_weights)] -= own_weights[:, None] * targets[: len(own_weights)]
        # Where no other word contributes, only rounding error remains.
        others[normalise_rows(others) < 1e-4] = 0
        agreements = np.vecdot(others, targets) / np.linalg.norm(targets, axis=1).clip(1e-6)
        return Predictions(lengths, targets, fitted, agreements, panel.read("is_identifier", bool))

    def compute_self_weights(self) -> Floats:
        """The coefficient of each fitted word's own target in A times the n-grams' mean targets."""
        (indptr, columns, values), _, _, diagonal = self.load_system()
        terms = SparseRows(indptr, columns, values**2).to_scipy(len(diagonal))
        return terms @ (1 / diagonal)

    def read_ngram_panel(self, index: int) -> Floats:
        """PANEL_ROWS rows of Z."""
        return self._read_blocks(f"ngrams-{index}")

    def _list_panels(self, word_count: int) -> Iterator[Directory]:
        return (self.directory / "panels" / i for i in range(math.ceil(word_count / PANEL_ROWS)))

    def _read_blocks(self, name: str) -> Floats:
        blocks = self.directory / "blocks"
        return self._join_blocks([(blocks / i).read(name) for i in range(self.block_count)])

    def _join_blocks(self, blocks: list[Floats]) -> Floats:
        return np.concatenate(blocks, axis=-1)[..., : self.dim]


def normalise_rows(rows: Floats) -> Floats:
    """Scales the non-zero rows to length 1, in place. Returns the original lengths."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]
    return lengths
