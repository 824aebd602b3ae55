"""The memory of the subword tasks, and the cost that `plan` reports for them."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lexwalk.graph.cost import MULTIPLY_ADD, NS, Cost, JobEstimate, estimate_usage
from lexwalk.kernels.simd import LINE_FLOATS
from lexwalk.methods.subwords import features
from lexwalk.methods.subwords.regression import BLOCK_COLUMNS, PANEL_ROWS, STEP_COUNT
from lexwalk.store.published import CHUNK_ROWS

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

_LINE_BYTES = 4 * LINE_FLOATS
_BYTES_PER_WORD = 90
_DECODING_OVERHEAD = 7  # Two copies of the UTF-8, one string of up to 32-bit characters, and words.
_HASHING_BYTES_PER_CHARACTER = 240
_MATRIX_BYTES_PER_CHARACTER = 75
_EXPECTED_NGRAMS_PER_WORD = 2.2


@dataclass(frozen=True)
class TaskSizes:
    word_count: int
    fitted_count: int
    character_count: int  # Of the words that have n-grams.
    utf8_bytes: int  # Of all words.
    dim: int
    read_bytes: int  # The memory that reading one chunk of the trained vectors needs.

    @property
    def fitted_characters(self) -> int:
        return min(self.character_count, features.MAX_FITTED_CHARACTERS)

    @property
    def selection_bytes(self) -> int:
        return self._vocabulary_bytes + _HASHING_BYTES_PER_CHARACTER * self.fitted_characters

    @property
    def split_bytes(self) -> int:
        character_count = min(self.character_count, PANEL_ROWS * features.MAX_WORD_LENGTH)
        hashing_bytes = _HASHING_BYTES_PER_CHARACTER * character_count
        return self._vocabulary_bytes + self.panel_bytes // 2 + max(self.read_bytes, hashing_bytes)

    @property
    def solver_bytes(self) -> int:
        line_count = 7 * features.get_max_ngram_count(self.word_count, self.dim)
        return self._matrix_bytes + _LINE_BYTES * (line_count + 6 * self.fitted_count)

    @property
    def blend_bytes(self) -> int:
        return max(self._matrix_bytes, 2 * self.panel_bytes)

    @property
    def panel_bytes(self) -> int:
        row_count = min(PANEL_ROWS, 4 * self.word_count)  # A panel of words, or of their n-grams.
        return 12 * (row_count + CHUNK_ROWS + 2 * self.dim) * (self.dim + LINE_FLOATS)

    @property
    def _vocabulary_bytes(self) -> int:
        return _BYTES_PER_WORD * self.word_count + _DECODING_OVERHEAD * self.utf8_bytes

    @property
    def _matrix_bytes(self) -> int:
        return _MATRIX_BYTES_PER_CHARACTER * self.fitted_characters


def estimate_subword_cost(sizes: "SizeEstimates", dim: int, read_bytes: int) -> Cost:
    word_count, word_length = sizes.word_count, sizes.statistics.bytes_per_word
    fitted_count = min(word_count, int(features.MAX_FITTED_CHARACTERS / word_length))
    utf8_bytes = int(word_count * word_length)
    tasks = TaskSizes(word_count, fitted_count, utf8_bytes, utf8_bytes, dim, read_bytes)
    max_ngram_count = features.get_max_ngram_count(word_count, dim)
    ngram_count = min(max_ngram_count, _EXPECTED_NGRAMS_PER_WORD * fitted_count)
    block_count, panel_count = math.ceil(dim / BLOCK_COLUMNS), math.ceil(word_count / PANEL_ROWS)
    line_count = math.ceil(dim / LINE_FLOATS)
    ngram_panel_count = math.ceil(ngram_count / PANEL_ROWS)
    # Each product with A or its transpose visits about three cells per character.
    cell_count = 3 * ((2 * STEP_COUNT + 1) * tasks.fitted_characters + 2 * tasks.character_count)
    seconds_per_row, blas_seconds_per_row = 6 * NS * dim, MULTIPLY_ADD * dim**2
    word_cost = panel_count, word_count * seconds_per_row, word_count * blas_seconds_per_row
    ngram_cost = ngram_count * seconds_per_row, ngram_count * blas_seconds_per_row
    jobs = [
        JobEstimate("subwords", tasks.selection_bytes, 1, 150 * NS * tasks.fitted_characters),
        JobEstimate("subwords", tasks.split_bytes, *word_cost),
        JobEstimate("subwords", tasks.solver_bytes, block_count, 3 * NS * cell_count * line_count),
        JobEstimate("subwords", tasks.blend_bytes, *word_cost),
        JobEstimate("subwords", tasks.panel_bytes, ngram_panel_count, *ngram_cost),
    ]
    chunk_count = math.ceil(ngram_count / CHUNK_ROWS)
    output = estimate_usage(8 * ngram_count + 2 * dim * CHUNK_ROWS * chunk_count, 2, chunk_count)
    scratch_bytes = _LINE_BYTES * line_count * (3 * word_count + ngram_count) + 4 * dim * word_count
    array_count = block_count * (2 * panel_count + ngram_panel_count + 1) + 12 * panel_count + 4
    part_count = sum(job.part_count for job in jobs)
    scratch = estimate_usage(scratch_bytes + 24 * tasks.character_count, array_count, part_count)
    return Cost(jobs, output, scratch)
