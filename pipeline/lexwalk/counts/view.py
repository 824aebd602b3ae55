"""Stored counts, as the Python API returns them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.counts.stage import StoredCounts
from lexwalk.counts.walk import Walk, create_walk
from lexwalk.errors import InputError
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.graph.builder import Builder
from lexwalk.settings.models import WalkOptions
from lexwalk.vectors.notebook import PREVIEW_WORD_COUNT, format_html_table

if TYPE_CHECKING:
    import dask.array
    import scipy.sparse

_DENSE_CHUNK_CELLS = 2**23


class Counts:
    """A words-by-contexts matrix. With positional contexts, word c at the i-th offset of
    −window … −1, +1 … +window is column c · 2 · window + i."""

    def __init__(self, stage: MatrixStage, options: ClusterOptions) -> None:
        self._run, self._matrix, self._options = stage.scope.run, stage.load_output(), options
        self.name, self.settings = stage.name, self._matrix.settings
        self.shape, self.cells = self._matrix.shape, self._matrix.cells

    def __repr__(self) -> str:
        word_count, context_count = self.shape
        return f"<Counts: {word_count:,} words, {context_count:,} contexts, {self.cells:,} cells>"

    def _repr_html_(self) -> str:
        pairs = zip(self.words[:PREVIEW_WORD_COUNT], self.frequencies, strict=False)
        rows = ([word, f"{frequency:,}"] for word, frequency in pairs)
        return format_html_table(repr(self)[1:-1], ["word", "frequency"], rows)

    @cached_property
    def words(self) -> list[str]:
        return self._matrix.vocabulary.read_words()

    @cached_property
    def frequencies(self) -> NDArray[np.int64]:
        """Each word's token count in the corpus."""
        return self._matrix.vocabulary.read_counts()

    def to_scipy(self) -> "scipy.sparse.csr_matrix":
        """The entire matrix in memory: int64 for flat weights, otherwise float64."""
        return self._matrix.to_scipy()

    def to_dask(self) -> "dask.array.Array":
        """A lazy array with dense chunks."""
        matrix, heights = self._matrix, tuple(band.stop - band.start for band in self._matrix.bands)
        edges = [*range(0, self.shape[1], _DENSE_CHUNK_CELLS // max(heights)), self.shape[1]]
        read_block = partial(_read_block, matrix, [slice(*pair) for pair in pairwise(edges)])
        dtype = np.int64 if matrix.scale == 1 else np.float64
        return _create_lazy_array(read_block, (heights, tuple(np.diff(edges).tolist())), dtype)

    def walk(self, alpha: float | Sequence[float] = WalkOptions.walk_alpha) -> "WalkedCounts":
        """X′ = αDR + (1−α)DR², or Σ α_k·DR^k for a list. The powers are stored in the run."""
        setting: Any = {"walk_weights" if isinstance(alpha, Sequence) else "walk_alpha": alpha}
        weights, client = WalkOptions(**setting).step_weights, self._options.client
        if self.settings.positional:
            raise InputError("The walk needs a square matrix. Count with --no-positional.")
        options = ClusterOptions() if client and client.status != "running" else self._options
        with open_context(self._run, options, progress=False) as context:
            stage = create_walk(StoredCounts.open(self._run, self.name), weights)
            return WalkedCounts(Builder(context).build(stage), self._matrix.scale)


@dataclass(frozen=True)
class WalkedCounts:
    _walk: Walk
    _scale: int

    def to_dask(self) -> "dask.array.Array":
        """A lazy float32 array in the units of the counts."""
        lengths = tuple(map(self._walk.tiling.get_length, range(self._walk.tiling.row_count)))
        return _create_lazy_array(self._read_tile, (lengths, lengths), np.float32)

    def _read_tile(self, block_id: tuple[int, int]) -> NDArray[np.float32]:
        return self._walk.read_tile(*block_id) / np.float32(self._scale)


def _create_lazy_array(
    read_block: Callable[..., Any], chunks: Any, dtype: Any
) -> "dask.array.Array":
    import dask.array

    return dask.array.map_blocks(
        read_block, chunks=chunks, meta=np.empty((0, 0), dtype), dtype=dtype
    )


def _read_block(matrix: CountMatrix, spans: list[slice], block_id: tuple[int, int]) -> NDArray[Any]:
    row, column = block_id
    return replace(matrix, bands=[matrix.bands[row]]).to_scipy()[:, spans[column]].toarray()
