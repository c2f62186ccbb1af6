"""A row of `LANES` numbers as one value, so that compiled loops keep it in vector registers.

Numba vectorises a loop over an array's row, but leaves the row in memory. LLVM splits these
vectors into whatever registers the processor has. Arrays are C-ordered, with `LANES` columns.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from vastpca.kernels.block import LANES
from vastpca.kernels.buffers import Buffers

MISSING = -32768  # the int16 level that stands for NaN


def lane_rows(height: int, dtype: Any, buffers: Buffers) -> np.ndarray:
    return buffers.aligned((height, LANES), dtype)


intrinsic: Any = extending.intrinsic  # Its annotations count an argument that callers omit.


class Lanes(types.Type):
    def __init__(self, dtype: types.Number) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, LANES))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    first = context.make_array(array)(context, builder, args[0]).data
    vector = context.get_value_type(Lanes(array.dtype))
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    number = builder.gep(first, [builder.mul(row, cgutils.intp_t(LANES))])
    return builder.bitcast(number, vector.as_pointer())


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """In the type of an array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return Lanes(array.dtype)(array), emit


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return Lanes(array.dtype)(array, row), emit


@intrinsic
def store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=1)

    return types.void(array, row, Lanes(array.dtype)), emit


@intrinsic
def plus_multiple(_: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """total + factor * lanes, fused where the processor can. The factor is a number, or lanes."""
    alike = factor == total

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factors = args[1] if alike else _repeated(builder, args[1])
        numbers = args[2] if lanes == total else builder.sitofp(args[2], args[0].type)
        product = builder.fmul(factors, numbers, flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return total(total, total if alike else total.dtype, lanes), emit


@intrinsic
def paired(_: Any, low: Any, high: Any) -> Any:
    """Int32s that each hold two int16s: these floats, rounded to the nearest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.get_value_type(signature.return_type)
        first, second = (_nearest_integers(builder, arg) for arg in args)
        mask, shift = (whole([number] * LANES) for number in (0xFFFF, 16))
        return builder.or_(builder.and_(first, mask), builder.shl(second, shift))

    return Lanes(types.int32)(low, low), emit


@intrinsic
def plus_pair_multiple(_: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """`plus_multiple` for `paired` factors: both products are added, in one step."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves, widened = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        factors = (_repeated(builder, args[1]), args[2])
        products = builder.mul(
            *(builder.sext(builder.bitcast(v, halves), widened) for v in factors)
        )
        even, odd = (_picked(builder, products, range(at, 2 * LANES, 2)) for at in (0, 1))
        return builder.add(args[0], builder.add(even, odd))

    return total(total, total.dtype, total), emit


@intrinsic
def filled(_: Any, number: Any) -> Any:
    """Float32 lanes that all hold one number."""
    return Lanes(types.float32)(types.float32), lambda _, builder, __, x: _repeated(builder, x[0])


@intrinsic
def least(_: Any, first: Any, second: Any) -> Any:
    """Lane by lane. A NaN among the second is ignored, as it is by `greatest`."""
    return first(first, first), lambda _, builder, __, args: _chosen(builder, "<", *args)


@intrinsic
def greatest(_: Any, first: Any, second: Any) -> Any:
    return first(first, first), lambda _, builder, __, args: _chosen(builder, ">", *args)


@intrinsic
def if_nan(_: Any, tested: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_unordered("uno", args[0], args[0]), *args[1:])

    return tested(tested, tested, tested), emit


@intrinsic
def next_random(_: Any, state: Any) -> Any:
    """A linear congruential generator in each int32 lane. Its top bits are the good ones."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factor, step = (args[0].type([number] * LANES) for number in (747796405, 1013904223))
        return builder.add(builder.mul(args[0], factor), step)

    return state(state), emit


@intrinsic
def dithered(_: Any, fine: Any, random: Any) -> Any:
    """Int16s that are `fine / 256` on average: rounded up or down by the top 8 random bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, whole = args[0].type, args[1].type
        lowest, highest = (floats([sign * 32767.0 * 256] * LANES) for sign in (-1, 1))
        bounded = _chosen(builder, "<", highest, _chosen(builder, ">", lowest, args[0]))
        noise = builder.lshr(args[1], whole([24] * LANES))
        noisy = builder.add(_nearest_integers(builder, bounded), noise)
        levels = builder.ashr(noisy, whole([8] * LANES))
        absent = builder.fcmp_unordered("uno", args[0], args[0])
        levels = builder.select(absent, whole([MISSING] * LANES), levels)
        return builder.trunc(levels, context.get_value_type(signature.return_type))

    return Lanes(types.int16)(fine, random), emit


@intrinsic
def if_missing(_: Any, levels: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        absent = builder.icmp_signed("==", args[0], args[0].type([MISSING] * LANES))
        return builder.select(absent, *args[1:])

    return then(levels, then, then), emit


def _chosen(builder: Any, comparison: str, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, second, first), second, first)


def _nearest_integers(builder: Any, floats: Any) -> Any:
    kind = ir.FunctionType(floats.type, [floats.type])
    rint = cgutils.get_or_insert_function(builder.module, kind, f"llvm.rint.v{LANES}f32")
    return builder.fptosi(builder.call(rint, [floats]), ir.VectorType(cgutils.int32_t, LANES))


def _repeated(builder: Any, number: Any) -> Any:
    vector = ir.VectorType(number.type, LANES)(None)
    return _picked(builder, builder.insert_element(vector, number, cgutils.int32_t(0)), [0] * LANES)


def _picked(builder: Any, vector: Any, indices: Iterable[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, LANES)([*indices]))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch the element of any array that a tuple names. It may lie past the end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds = zip(cgutils.unpack_tuple(builder, args[1]), index, strict=True)
        at = [context.cast(builder, value, kind, types.intp) for value, kind in kinds]
        held = context.make_array(array)(context, builder, args[0])
        element = cgutils.get_item_pointer(context, builder, array, held, at)
        address = builder.bitcast(element, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        for_reading, into_nearest_cache, as_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(fetch, [address, for_reading, into_nearest_cache, as_data])

    return types.void(array, index), emit
