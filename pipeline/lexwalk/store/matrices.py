"""Matrices stored as row blocks."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lexwalk.store.directory import Directory, Manifest

if TYPE_CHECKING:
    import scipy.sparse


class SparseRows(NamedTuple):
    """Compressed sparse rows, with the columns of each row in ascending order."""

    indptr: NDArray[np.int64]
    columns: NDArray[Any]
    values: NDArray[Any]

    def slice(self, start: int, stop: int) -> "SparseRows":
        indptr = self.indptr[start : stop + 1]
        cells = slice(indptr[0], indptr[-1])
        return SparseRows(indptr - indptr[0], self.columns[cells], self.values[cells])

    def to_scipy(self, width: int) -> "scipy.sparse.csr_matrix":
        import scipy.sparse

        shape = len(self.indptr) - 1, width
        return scipy.sparse.csr_matrix((self.values, self.columns, self.indptr), shape)

    @classmethod
    def from_scipy(cls, matrix: "scipy.sparse.csr_matrix") -> "SparseRows":
        matrix.sort_indices()
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)

    def widen(self, dtype: DTypeLike) -> "SparseRows":
        """Casts to the dtypes that the kernels are compiled for."""
        columns = self.columns.astype(np.int32, copy=False)
        return SparseRows(self.indptr, columns, self.values.astype(dtype, copy=False))


def stack_rows(blocks: Sequence[SparseRows], dtype: DTypeLike) -> SparseRows:
    lengths = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)])
    columns = np.concatenate([block.columns for block in blocks], dtype=np.int32, casting="unsafe")
    values = np.concatenate([block.values for block in blocks], dtype=dtype, casting="unsafe")
    return SparseRows(np.cumsum(lengths, dtype=np.int64), columns, values)


def narrow_columns(columns: NDArray[np.int32], width: int) -> NDArray[Any]:
    return columns.astype(np.uint16) if width <= 2**16 else columns


def write_rows(directory: Directory, rows: SparseRows) -> None:
    directory.write(**rows._asdict())


def read_rows(directory: Directory) -> SparseRows:
    return SparseRows(*(directory.read(name) for name in SparseRows._fields))


@dataclass(frozen=True)
class Band:
    """Consecutive rows of a sparse matrix."""

    directory: Directory
    start: int
    stop: int
    cells: int

    def read(self) -> SparseRows:
        return read_rows(self.directory)


def list_bands(directory: Directory, records: Iterable[Manifest]) -> list[Band]:
    return [Band(directory / r["path"], r["start"], r["stop"], r["cells"]) for r in records]


def find_overlapping_bands(bands: Sequence[Band], start: int, stop: int) -> Sequence[Band]:
    start_index = bisect_right(bands, start, key=lambda band: band.stop)
    return bands[start_index : bisect_left(bands, stop, key=lambda band: band.start)]


@dataclass(frozen=True)
class BlockedMatrix:
    """A dense float32 matrix whose block i contains the rows from edges[i] to edges[i + 1]."""

    directory: Directory
    edges: tuple[int, ...]

    def read_block(self, index: int) -> NDArray[np.float32]:
        return (self.directory / index).read("rows")

    def read_rows(self, start: int, stop: int) -> NDArray[np.float32]:
        return gather_rows(self.edges, self.read_block, start, stop)


def gather_rows(
    edges: Sequence[int], read_block: Callable[[int], NDArray[np.float32]], start: int, stop: int
) -> NDArray[np.float32]:
    indices = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
    blocks = [read_block(i)[max(0, start - edges[i]) : stop - edges[i]] for i in indices]
    return np.concatenate(blocks)
