"""Intrinsics on rows of the word and context factors.

They emit generic LLVM vectors, which the compiler splits to fit AVX2 or NEON. The order of every
sum is explicit, so no `fastmath` is needed and results do not depend on a row's address.
Rows are float32 and zero-padded to a multiple of a cache line; the padding stays zero.

A pair is a tuple of a word's row index and one or more contexts' row indices. While `pair` is
updated, one line at a time, the products of `next_pair` are summed and the rows of `prefetch_pair`
are prefetched, so that the three overlap. Prefetching entire rows would overflow the miss queue.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba.core import cgutils, types

from lexwalk.kernels.blocks import Records
from lexwalk.kernels.primitives import emit_prefetch, inline, intrinsic
from lexwalk.kernels.simd import LINE_FLOATS, Vector, emit_fma, emit_splat, emit_sum

_LINE = Vector(LINE_FLOATS).llvm_type
_FACTOR = types.float32[:, ::1]
_PAIR = types.UniTuple(types.intp, 2)
_FLOAT_PAIR = types.UniTuple(types.float32, 2)


def get_row_width(dim: int) -> int:
    return dim + -dim % LINE_FLOATS


@inline
def get_rows(pairs: Records, index: int) -> tuple[int, int]:
    """The row indices of `pairs[index]`, with `index` clamped to the last pair."""
    pair = pairs[np.uint64(min(index, len(pairs) - 1))]
    return int(np.int64(pair.row)), int(np.int64(pair.column))


@contextmanager
def _emit_line_loop(builder: Any, words: Any, contexts: Any, *pairs: Any) -> Iterator[Any]:
    """Yields, for each pair, pointers to the current cache line of its rows."""
    width = builder.extract_value(words.shape, 1)
    starts = [
        [
            builder.gep((contexts if i else words).data, [builder.mul(row_index, width)])
            for i, row_index in rows
        ]
        for rows in (enumerate(cgutils.unpack_tuple(builder, pair)) for pair in pairs)
    ]
    line = _LINE.as_pointer()
    with cgutils.for_range_slice(builder, width.type(0), width, width.type(LINE_FLOATS)) as (i, _):
        yield [[builder.bitcast(builder.gep(row, [i]), line) for row in rows] for rows in starts]


class _Accumulators:
    """Emits sums of products, one vector each."""

    def __init__(self, builder: Any, sum_count: int) -> None:
        self._builder = builder
        self._sums = [cgutils.alloca_once_value(builder, _LINE(None)) for _ in range(sum_count)]

    def add_product(self, index: int, left: Any, right: Any) -> None:
        builder, total = self._builder, self._sums[index]
        builder.store(emit_fma(builder, left, right, builder.load(total)), total)

    def add_dots(self, lines: list[Any]) -> None:
        word = self._builder.load(lines[0], align=4)
        for index, line in enumerate(lines[1:]):
            self.add_product(index, word, self._builder.load(line, align=4))

    def add_dot_and_norms(self, lines: list[Any]) -> None:
        x, y = (self._builder.load(line, align=4) for line in lines)
        for index, operands in enumerate([(x, y), (x, x), (y, y)]):
            self.add_product(index, *operands)

    def reduce_lanes(self, has_norms: bool) -> Any:
        builder, sums = self._builder, list(map(self._builder.load, self._sums))
        vectors = [sums[0], builder.fadd(*sums[1:])] if has_norms else sums
        return cgutils.pack_array(builder, [emit_sum(builder, vector) for vector in vectors])


@intrinsic(lambda *_: _FLOAT_PAIR(_FACTOR, _FACTOR, _PAIR))
def compute_dot_and_norms(builder: Any, words: Any, contexts: Any, pair: Any) -> Any:
    """Returns `W_w · C_c` and `|W_w|² + |C_c|²`."""
    sums = _Accumulators(builder, 3)
    with _emit_line_loop(builder, words, contexts, pair) as (lines,):
        sums.add_dot_and_norms(lines)
    return sums.reduce_lanes(has_norms=True)


@intrinsic(lambda *_: _FLOAT_PAIR(_FACTOR, _FACTOR, _PAIR, _PAIR, _PAIR, *_FLOAT_PAIR))
def mix_rows(
    builder: Any,
    words: Any,
    contexts: Any,
    pair: Any,
    next_pair: Any,
    prefetch_pair: Any,
    a: Any,
    b: Any,
) -> Any:
    """Replaces rows (x, y) by (a·x + b·y, a·y + b·x). Returns `next_pair`'s new dot and norms."""
    sums = _Accumulators(builder, 3)
    a, b = (emit_splat(builder, _LINE, value) for value in (a, b))
    loop = _emit_line_loop(builder, words, contexts, pair, next_pair, prefetch_pair)
    with loop as (lines, next_lines, prefetch_lines):
        x, y = (builder.load(line, align=4) for line in lines)
        builder.store(emit_fma(builder, b, y, builder.fmul(a, x)), lines[0], align=4)
        builder.store(emit_fma(builder, b, x, builder.fmul(a, y)), lines[1], align=4)
        sums.add_dot_and_norms(next_lines)
        emit_prefetch(builder, *prefetch_lines)
    return sums.reduce_lanes(has_norms=True)


@intrinsic(lambda _, __, pair: types.UniTuple(types.float32, len(pair) - 1)(_FACTOR, _FACTOR, pair))
def compute_dots(builder: Any, words: Any, contexts: Any, pair: Any) -> Any:
    """Returns `W_w · C_c` for each context."""
    sums = _Accumulators(builder, pair.type.count - 1)
    with _emit_line_loop(builder, words, contexts, pair) as (lines,):
        sums.add_dots(lines)
    return sums.reduce_lanes(has_norms=False)


@intrinsic(lambda *args: args[-1](_FACTOR, _FACTOR, *args[2:]))
def apply_skipgram_update(
    builder: Any,
    words: Any,
    contexts: Any,
    pair: Any,
    next_pair: Any,
    prefetch_pair: Any,
    steps: Any,
) -> Any:
    """Adds `steps[i]` times the word's row to context i's row, and the reverse, as in word2vec.

    Returns `next_pair`'s new dots. If it has fewer contexts, the remaining ones are `pair`'s and
    are not reloaded. Those contexts must then be distinct, and so must the two words.
    """
    scales = [emit_splat(builder, _LINE, step) for step in cgutils.unpack_tuple(builder, steps)]
    sums = _Accumulators(builder, len(scales))
    loop = _emit_line_loop(builder, words, contexts, pair, next_pair, prefetch_pair)
    with loop as (lines, next_lines, prefetch_lines):
        new_x = x = builder.load(lines[0], align=4)
        next_x = builder.load(next_lines[0], align=4)
        for index, (line, scale) in enumerate(zip(lines[1:], scales, strict=True)):
            y = builder.load(line, align=4)
            new_x, new_y = emit_fma(builder, scale, y, new_x), emit_fma(builder, scale, x, y)
            builder.store(new_y, line, align=4)
            if index + 1 >= len(next_lines):
                sums.add_product(index, next_x, new_y)
        builder.store(new_x, lines[0], align=4)
        sums.add_dots(next_lines)
        emit_prefetch(builder, *prefetch_lines)
    return sums.reduce_lanes(has_norms=False)
