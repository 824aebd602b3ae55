"""Portable SIMD vectors of float32, which the compiler keeps in registers."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from lexwalk.kernels.primitives import emit_call, emit_pointer, intrinsic

LANES = 64
LINE_FLOATS = 16  # The floats in a cache line.
_RSQRT_MAGIC = 0x5F375A86


def allocate_aligned(row_count: int, width: int) -> NDArray[np.float32]:
    """A matrix that starts on a cache line, so that no load spans two lines."""
    buffer = np.zeros(row_count * width + LINE_FLOATS, np.float32)
    offset = -(buffer.ctypes.data // buffer.itemsize) % LINE_FLOATS
    return buffer[offset : offset + row_count * width].reshape(row_count, width)


class Vector(types.Type):
    """Supports +, -, * and /, where the right operand is an equal-length vector or a float32."""

    def __init__(self, lane_count: int) -> None:
        self.llvm_type = ir.VectorType(ir.FloatType(), lane_count)
        super().__init__(name=f"vector{lane_count}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type)


def _register_operator(operation: Any, instruction: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return left if isinstance(left, Vector) and right in (left, types.float32) else None

    type_callable(operation)(lambda _: infer_type)

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.float32)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        right = right if right.type == left.type else emit_splat(builder, left.type, right)
        return getattr(builder, instruction)(left, right)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


def emit_fma(builder: Any, x: Any, y: Any, addend: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{x.type.count}f32", x.type, x, y, addend)


def emit_shuffle(builder: Any, left: Any, right: Any, lanes: Iterable[int]) -> Any:
    """Selects `lanes` from the concatenation of two vectors."""
    mask = list(lanes)
    return builder.shuffle_vector(left, right, ir.VectorType(cgutils.int32_t, len(mask))(mask))


def emit_splat(builder: Any, vector_type: Any, value: Any) -> Any:
    vector = builder.insert_element(vector_type(None), value, cgutils.int32_t(0))
    return emit_shuffle(builder, vector, vector, [0] * vector_type.count)


def emit_sum(builder: Any, vector: Any) -> Any:
    """A pairwise reduction, in an order that the compiler may not change."""
    while half := vector.type.count // 2:
        low, high = (emit_shuffle(builder, vector, vector, range(i, i + half)) for i in (0, half))
        vector = builder.fadd(low, high)
    return builder.extract_element(vector, cgutils.int32_t(0))


def create_constructors(vector: Vector) -> tuple[Any, Any]:
    """Intrinsics that load a `vector` at a flat index of an array, and that broadcast a float."""

    @intrinsic(lambda array, _: vector(array, types.int64))
    def load(builder: Any, array: Any, index: Any) -> Any:
        return builder.load(emit_pointer(builder, array, index, vector.llvm_type), align=4)

    @intrinsic(lambda _: vector(types.float32))
    def splat(builder: Any, value: Any) -> Any:
        return emit_splat(builder, vector.llvm_type, value)

    return load, splat


load, splat = create_constructors(Vector(LANES))
load_line, splat_line = create_constructors(Vector(LINE_FLOATS))
multiply_add = intrinsic(lambda left, *operands: left(left, *operands))(emit_fma)
sum_lanes = intrinsic(types.float32)(emit_sum)


@intrinsic(lambda array, _, value: types.void(array, types.int64, value))
def store(builder: Any, array: Any, index: Any, value: Any) -> None:
    """An unaligned store of an integer or a vector, regardless of the array's dtype."""
    builder.store(value, emit_pointer(builder, array, index, value.type), align=1)


@intrinsic(lambda array, _, value: value(array, types.int64, value))
def store_rounded(builder: Any, array: Any, index: Any, value: Any) -> Any:
    """Writes to an int16 array, and returns the rounded values as floats."""
    shorts = ir.VectorType(ir.IntType(16), value.type.count)
    pointer = emit_pointer(builder, array, index, shorts)
    rounded = emit_call(builder, f"llvm.rint.v{value.type.count}f32", value.type, value)
    builder.store(builder.fptosi(rounded, shorts), pointer, align=2)
    return rounded


@intrinsic(lambda value: value(value))
def compute_rsqrt(builder: Any, x: Any) -> Any:
    """1 / √x to a relative error of 5e-6: Newton steps from a halved exponent."""
    # Division and square root are slow, and hardware estimates differ between processors.
    floats, ints = x.type, ir.VectorType(cgutils.int32_t, x.type.count)
    half_bits = builder.lshr(builder.bitcast(x, ints), ints(1))
    root = builder.bitcast(builder.sub(ints(_RSQRT_MAGIC), half_bits), floats)
    minus_half = builder.fmul(x, floats(-0.5))
    for _ in range(2):
        product = builder.fmul(minus_half, root)
        root = builder.fmul(root, emit_fma(builder, product, root, floats(1.5)))
    return root
