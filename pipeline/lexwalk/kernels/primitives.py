"""Compilation decorators, and scalar instructions that Numba does not expose."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils, types

from lexwalk.kernels.cache import compile_cached

F = TypeVar("F", bound=Callable[..., Any])
_compile: Any = partial(numba.njit, error_model="numpy")


def kernel(function: F) -> F:
    """Compiles a loop that releases the GIL, so that Dask's threads and heartbeats keep running."""
    return compile_cached(function, partial(_compile, nogil=True))


def inline(function: F) -> F:
    """Compiles a helper into the kernel that calls it."""
    return _compile(function, forceinline=True)


def intrinsic(get_signature: Callable[..., Any]) -> Callable[[Any], Any]:
    """Makes `emit(builder, *values)` callable in kernels. Arrays arrive as `data` and `shape`.

    `get_signature` maps the arguments' Numba types to the call's signature.
    """

    def decorate(emit: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [
                context.make_array(arg_type)(context, builder, arg)
                if isinstance(arg_type, types.Array)
                else arg
                for arg_type, arg in zip(signature.args, args, strict=True)
            ]
            return emit(builder, *values)

        define = wraps(emit)(lambda _, *arg_types: (get_signature(*arg_types), generate))
        return numba.extending.intrinsic(define)

    return decorate


def emit_pointer(builder: Any, array: Any, index: Any, value_type: Any) -> Any:
    """A pointer to a `value_type` at a flat index of a contiguous array."""
    return builder.bitcast(builder.gep(array.data, [index]), value_type.as_pointer())


def emit_call(builder: Any, symbol: str, return_type: Any, *args: Any) -> Any:
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), args)


def emit_prefetch(builder: Any, *pointers: Any) -> None:
    read, locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
    for pointer in pointers:
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, locality, data_cache)


@intrinsic(lambda array, _: types.void(array, types.int64))
def prefetch(builder: Any, array: Any, index: Any) -> None:
    """An index out of range is harmless."""
    emit_prefetch(builder, builder.gep(array.data, [index]))


@intrinsic(lambda value: value(value))
def count_trailing_zeros(builder: Any, value: Any) -> Any:
    return builder.cttz(value, cgutils.false_bit)


@intrinsic(types.int64)
def count_set_bits(builder: Any, value: Any) -> Any:
    return builder.ctpop(value)


@intrinsic(lambda array, _: types.uint64(array, types.int64))
def load_uint64(builder: Any, array: Any, index: Any) -> Any:
    """An unaligned little-endian load from a byte array."""
    return builder.load(emit_pointer(builder, array, index, ir.IntType(64)), align=1)


@intrinsic(lambda items, index, _: items(items, index, items.dtype))
def replace_item(builder: Any, items: Any, index: Any, value: Any) -> Any:
    """A copy of a homogeneous tuple with one item replaced. `index` need not be constant."""
    copy = cgutils.alloca_once_value(builder, items)
    builder.store(value, builder.gep(copy, [index.type(0), index], inbounds=True))
    return builder.load(copy)
