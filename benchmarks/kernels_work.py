"""Each hot kernel's flops and memory traffic, computed from its arguments. Excludes padding."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.kernels.skipgram import NEGATIVE_REUSE


class Traffic(NamedTuple):
    """Accesses to the rows of one matrix."""

    row_bytes: int
    access_count: int
    is_update: bool
    rows: NDArray[Any] | None = None
    """The row of each access, or None if the kernel orders them to stay in the nearest cache."""

    def count_missed_bytes(self, capacity: int) -> int:
        """The bytes missed by a cache of `capacity` bytes that stores the most accessed rows."""
        miss_count = self.access_count if not capacity else 0
        if capacity and self.rows is not None:
            miss_count = np.sort(np.bincount(self.rows))[::-1][capacity // self.row_bytes :].sum()
        return int(miss_count) * self.row_bytes * (1 + self.is_update)


class Work(NamedTuple):
    item_count: int
    flops: int
    traffic: list[Traffic]


def estimate_als(
    dim: int,
    indptr: Any,
    cells: Any,
    fixed_factor: Any,
    _: Any,
    __: Any,
    step_count: int,
    factor: Any,
) -> Work:
    """Each pass takes a product with a cell's fixed row, and all but the last add that row."""
    cell_count = len(cells[0])
    traffic = [
        Traffic(2 * dim, cell_count, False, cells[0]),
        Traffic(2 * dim, step_count * cell_count, False),
    ]
    return Work(cell_count, cell_count * dim * (4 * step_count + 2), traffic)


def estimate_lexvec(dim: int, words: Any, contexts: Any, pairs: Any, *_: Any) -> Work:
    """A product and two updates. The decay and the norms that guard the step are excluded."""
    return Work(len(pairs), 6 * dim * len(pairs), _estimate_tiled_traffic(4 * dim, pairs))


def estimate_glove(dim: int, words: Any, contexts: Any, pairs: Any, *_: Any) -> Work:
    """A product, and for each row a gradient, its squared sum, a root, a quotient and a step."""
    return Work(len(pairs), 14 * dim * len(pairs), _estimate_tiled_traffic(8 * dim, pairs))


def estimate_skipgram(dim: int, words: Any, contexts: Any, pairs: Any, *arguments: Any) -> Work:
    pair_count, negative_count = len(pairs), len(arguments[3]) - 1
    traffic = [Traffic(4 * dim, pair_count, True, pairs[axis]) for axis in ("row", "column")]
    traffic.append(Traffic(4 * dim, pair_count * negative_count // NEGATIVE_REUSE, True))
    return Work(pair_count, 6 * dim * (1 + negative_count) * pair_count, traffic)


def estimate_tile_row(_: int, block: Any, dense: Any) -> Work:
    cell_count = block.height * block.tiling.size
    return Work(cell_count, 2 * cell_count * dense.shape[1], [Traffic(2, cell_count, False)])


def estimate_spmm(_: int, indptr: Any, columns: Any, values: Any, dense: Any) -> Work:
    cell_count, width = len(columns), dense.shape[1]
    return Work(
        cell_count, 2 * cell_count * width, [Traffic(4 * width, cell_count, False, columns)]
    )


def estimate_spgemm(
    _: int, out: Any, left: Any, weights: Any, right: Any, start_index: int
) -> Work:
    product_count = int(np.diff(right[0])[left[1][left[1] >= start_index]].sum())
    return Work(product_count, 2 * product_count, [Traffic(8, product_count, False)])


def _estimate_tiled_traffic(row_bytes: int, pairs: Any) -> list[Traffic]:
    return [
        Traffic(row_bytes, len(pairs), True, pairs["row"]),
        Traffic(row_bytes, len(pairs), True),
    ]
