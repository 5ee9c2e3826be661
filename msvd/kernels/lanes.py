"""Vectors of eight float64 for numba, so that kernels need not hope for auto-vectorisation.

LLVM maps a vector to what the processor has: one AVX-512 register, two of AVX2, four of NEON.
Arithmetic and comparisons work as in NumPy, with scalars broadcast. Comparisons give a mask.
A *strip* points at consecutive vectors in memory: `strip[i]` is a vector, `strip[i, lane]` one
number of it, and `strip + i` the strip that starts there. Nothing checks bounds.

Without AVX-512, a dozen vectors overflow the registers. So the hottest loops go over the `PARTS`
of a strip, one after the other.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from msvd.kernels.machine import (
    DOUBLE,
    HAS_AVX2,
    HAS_AVX512,
    INT32,
    INT64,
    LANES,
    MASK,
    PAIR,
    PART,
    VECTOR,
    WHOLE,
    Width,
    call,
    define,
    primitive,
)

PARTS = LANES // PART.lanes
_, vector, mask, strip = WHOLE
_STEPS = ir.VectorType(INT64, LANES)(list(range(LANES)))
# The largest scratch area that a kernel keeps on the stack.
_REGISTERS = 32


def where(*arguments: Any) -> Any:
    """where(mask, a, b): `a` in the mask's lanes, and `b` in the others."""


def minimum(*arguments: Any) -> Any:
    """minimum(a, b): the smaller in each lane, or `b` where either is NaN."""


def maximum(*arguments: Any) -> Any:
    """maximum(a, b): the larger in each lane, or `b` where either is NaN."""


def square(*arguments: Any) -> Any:
    """square(a), rounded. Unlike `a * a`, it never fuses with a sum, so it matches NumPy."""


def add_where(*arguments: Any) -> Any:
    """add_where(mask, sum, a) or (mask, sum, a, b): add `a`, or `a * b`, in the mask's lanes."""


def total(*arguments: Any) -> Any:
    """total(a): the sum of the lanes."""


def _arithmetic(instruction: str, builder: Any, a: Any, b: Any) -> Any:
    # "contract" lets a product and a sum fuse, which only removes a rounding.
    return getattr(builder, instruction)(a, b, flags=["contract"])


def _compare(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered(symbol, a, b)


def choose(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    """Emit `a if a <symbol> b else b`."""
    return builder.select(_compare(symbol, builder, a, b), a, b)


def _add_where(builder: Any, lanes: Any, before: Any, *factors: Any) -> Any:
    # AVX-512 masks a sum for free. Elsewhere the factors are fewer to mask than the sums, and the
    # fence keeps LLVM from moving the mask back.
    if not HAS_AVX512:
        fence = f"arithmetic.fence.v{before.type.count}f64"
        masked = (builder.select(lanes, factor, factor.type(None)) for factor in factors)
        factors = tuple(call(builder, fence, before.type, factor) for factor in masked)
    if len(factors) == 1:
        after = builder.fadd(before, *factors)
    else:
        after = call(builder, f"fmuladd.v{before.type.count}f64", before.type, *factors, before)
    return builder.select(lanes, after, before) if HAS_AVX512 else after


def _define_arithmetic(width: Width) -> None:
    """Define the operations that are the same for whole vectors and for parts."""
    lanes, vector, mask, strip = width
    number, index = types.float64, types.int64

    def elementwise(function: Any, result: Any, emit: Any, *leading: Any) -> None:
        """The last two arguments are vectors, or numbers to broadcast."""
        both_numbers = [(number, number)] if leading else []
        for kinds in [(vector, vector), (vector, number), (number, vector), *both_numbers]:
            define(function, result, *leading, *kinds)(
                lambda builder, *values: emit(builder, *(width.spread(builder, v) for v in values))
            )

    for name, code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        for function in (name, f"i{name}"):
            elementwise(getattr(operator, function), vector, partial(_arithmetic, code))
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        elementwise(getattr(operator, name), mask, partial(_compare, symbol))
    elementwise(minimum, vector, partial(choose, "<"))
    elementwise(maximum, vector, partial(choose, ">"))
    elementwise(where, vector, lambda builder, *values: builder.select(*values), mask)
    elementwise(add_where, vector, _add_where, mask)
    define(add_where, vector, mask, vector, vector, vector)(_add_where)
    define(square, vector, vector)(lambda builder, a: builder.fmul(a, a))
    define(total, number, vector)(
        lambda builder, a: call(
            builder, f"vector.reduce.fadd.v{lanes}f64", DOUBLE, DOUBLE(-0.0), a, flags=["reassoc"]
        )
    )
    define(operator.and_, mask, mask, mask)(lambda builder, a, b: builder.and_(a, b))
    define(operator.add, strip, strip, index)(lambda builder, s, i: builder.gep(s, [i]))
    define(operator.getitem, vector, strip, index)(width.load)
    for value in (vector, number):
        define(operator.setitem, types.none, strip, index, value)(width.store)


for _width in {WHOLE, PART}:
    _define_arithmetic(_width)
define(operator.neg, vector, vector)(lambda builder, a: builder.fneg(a))
define(abs, vector, vector)(lambda builder, a: call(builder, "fabs.v8f64", VECTOR, a))
define(operator.or_, mask, mask, mask)(lambda builder, a, b: builder.or_(a, b))
define(operator.invert, mask, mask)(lambda builder, a: builder.xor(a, MASK([1] * LANES)))


@primitive(vector, types.float64)
def splat(builder: Any, number: Any) -> Any:
    """A vector with this number in every lane."""
    return WHOLE.spread(builder, number)


@primitive(vector, vector)
def sqrt(builder: Any, values: Any) -> Any:
    return call(builder, "sqrt.v8f64", VECTOR, values)


@primitive(vector, vector)
def exp(builder: Any, values: Any) -> Any:
    """It goes lane by lane, and is no faster than in NumPy."""
    return call(builder, "exp.v8f64", VECTOR, values)


@primitive(vector, vector)
def floor(builder: Any, values: Any) -> Any:
    return call(builder, "floor.v8f64", VECTOR, values)


@primitive(vector, vector)
def exponent(builder: Any, values: Any) -> Any:
    """The base-2 logarithm of the `binade` of a positive number."""
    integers = ir.VectorType(INT64, LANES)
    biased = builder.lshr(builder.bitcast(values, integers), integers([52] * LANES))
    narrow = builder.trunc(biased, ir.VectorType(INT32, LANES))
    return builder.fsub(builder.sitofp(narrow, VECTOR), VECTOR([1023.0] * LANES))


@primitive(vector, vector)
def binade(builder: Any, values: Any) -> Any:
    """The largest power of two that is at most the magnitude, in each lane."""
    integers = ir.VectorType(INT64, LANES)
    power = builder.and_(builder.bitcast(values, integers), integers([0x7FF << 52] * LANES))
    return builder.bitcast(power, VECTOR)


@primitive(types.float64, vector)
def smallest(builder: Any, values: Any) -> Any:
    """The least lane. None may be NaN."""
    return call(builder, "vector.reduce.fmin.v8f64", DOUBLE, values, flags=["nnan", "nsz"])


@primitive(types.float64, vector)
def largest(builder: Any, values: Any) -> Any:
    """The greatest lane. None may be NaN."""
    return call(builder, "vector.reduce.fmax.v8f64", DOUBLE, values, flags=["nnan", "nsz"])


@primitive(types.int64, mask)
def bits(builder: Any, lanes: Any) -> Any:
    """The mask as an integer, with lane 0 as its lowest bit. It is true if any lane is set."""
    return builder.zext(builder.bitcast(lanes, ir.IntType(LANES)), INT64)


@primitive(mask, types.int64)
def from_bits(builder: Any, integer: Any) -> Any:
    return builder.bitcast(builder.trunc(integer, ir.IntType(LANES)), MASK)


@primitive(types.int64, types.int64)
def lowest_bit(builder: Any, integer: Any) -> Any:
    """The position of the lowest set bit."""
    return builder.cttz(integer, cgutils.true_bit)


@primitive(mask, types.int64)
def first_lanes(builder: Any, number: Any) -> Any:
    """The mask of so many leading lanes. Any number will do."""
    return builder.icmp_signed("<", _STEPS, WHOLE.spread(builder, number))


@primitive(types.int64, mask)
def count(builder: Any, lanes: Any) -> Any:
    return builder.ctpop(bits(builder, lanes))


def _interleave(builder: Any, a: Any, b: Any, first: int) -> Any:
    order = [first + i // 2 + i % 2 * LANES for i in range(LANES)]
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, LANES)(order))


@primitive(types.none, strip)
def transpose(builder: Any, square: Any) -> None:
    """Swap vectors and lanes in a strip of eight vectors."""
    rows = [WHOLE.load(builder, square, INT64(i)) for i in range(LANES)]
    for _ in range(3):
        pairs = zip(rows[:4], rows[4:], strict=True)
        rows = [_interleave(builder, a, b, first) for a, b in pairs for first in (0, 4)]
    for i, row in enumerate(rows):
        WHOLE.store(builder, square, INT64(i), row)


@primitive(vector, strip, mask)
def load_where(builder: Any, source: Any, lanes: Any) -> Any:
    """The mask's lanes of a strip's first vector, and 0 in the others, which are not read."""
    return call(builder, "masked.load.v8f64.p0", VECTOR, source, INT32(8), lanes, VECTOR(None))


def _gather(builder: Any, source: Any, indices: Any, across_lanes: bool) -> Any:
    numbers, out = builder.bitcast(source, DOUBLE.as_pointer()), VECTOR(ir.Undefined)
    indices = builder.fptosi(indices, ir.VectorType(INT32, LANES))
    for lane in map(INT32, range(LANES)):
        index = builder.extract_element(indices, lane)
        place = index if across_lanes else builder.add(builder.mul(index, INT32(LANES)), lane)
        out = builder.insert_element(out, builder.load(builder.gep(numbers, [place])), lane)
    return out


@primitive(vector, strip, vector)
def pick(builder: Any, source: Any, indices: Any) -> Any:
    """`source[indices]`, where each lane has an index of its own."""
    return _gather(builder, source, indices, across_lanes=False)


@primitive(vector, strip, vector)
def look_up(builder: Any, table: Any, positions: Any) -> Any:
    """The numbers at these positions, counted in numbers and not in vectors."""
    return _gather(builder, table, positions, across_lanes=True)


@primitive(strip)
def registers(builder: Any) -> Any:
    """A short strip on the stack. LLVM keeps it in registers if its indices are constant."""
    return cgutils.alloca_once(builder, VECTOR, size=_REGISTERS)


@primitive(strip, strip, types.int64)
def shifted(builder: Any, vectors: Any, numbers: Any) -> Any:
    """The strip that starts this many numbers, not vectors, further on."""
    start = builder.gep(builder.bitcast(vectors, DOUBLE.as_pointer()), [numbers])
    return builder.bitcast(start, vectors.type)


@primitive(PART.strip, strip, types.int64)
def part(builder: Any, vectors: Any, which: Any) -> Any:
    """The strip of one of the `PARTS` of each vector."""
    return shifted(builder, vectors, builder.mul(which, INT64(PART.lanes)))


@primitive(types.int64, strip, types.int64, vector, mask)
def append(builder: Any, target: Any, size: Any, values: Any, lanes: Any) -> Any:
    """Append the mask's lanes to a list of `size` numbers, and return its new size.

    The eight places after the old end may all be overwritten.
    """
    if HAS_AVX2 and not HAS_AVX512:
        return _append_by_table(builder, target, size, values, lanes)
    name = "experimental.vector.compress.v8f64"
    packed = call(builder, name, VECTOR, values, lanes, VECTOR(ir.Undefined))
    builder.store(packed, shifted(builder, target, size), align=8)
    return builder.add(size, count(builder, lanes))


def _append_by_table(builder: Any, target: Any, size: Any, values: Any, lanes: Any) -> Any:
    """AVX2 cannot compress, and LLVM would go lane by lane. Permute each half instead."""
    words = ir.VectorType(INT32, 8)
    orders = [sorted(range(8), key=lambda word: -(m >> word // 2 & 1)) for m in range(16)]
    constant = ir.ArrayType(words, 16)([words(order) for order in orders])
    table = builder.module.globals.get("msvd_orders") or cgutils.global_constant(
        builder, "msvd_orders", constant
    )
    for first in (0, 4):
        chosen = builder.and_(builder.lshr(bits(builder, lanes), INT64(first)), INT64(15))
        four = ir.VectorType(INT32, 4)(list(range(first, first + 4)))
        half = builder.bitcast(builder.shuffle_vector(values, values, four), words)
        order = builder.load(builder.gep(table, [INT64(0), chosen]), align=4)
        place = builder.bitcast(shifted(builder, target, size), words.as_pointer())
        builder.store(call(builder, "x86.avx2.permd", words, half, order), place, align=8)
        size = builder.add(size, builder.ctpop(chosen))
    return size


@primitive(vector, types.int64)
def run_from(builder: Any, first: Any) -> Any:
    """The bits of the integers `first`, `first + 1`, …, to append to a list of int64."""
    return builder.bitcast(builder.add(WHOLE.spread(builder, first), _STEPS), VECTOR)


def _number(builder: Any, vectors: Any, index: Any) -> Any:
    row, lane = cgutils.unpack_tuple(builder, index)
    start = builder.bitcast(builder.gep(vectors, [row]), DOUBLE.as_pointer())
    return builder.gep(start, [lane])


define(operator.getitem, types.float64, strip, PAIR)(
    lambda builder, s, index: builder.load(_number(builder, s, index))
)
define(operator.setitem, types.none, strip, PAIR, types.float64)(
    lambda builder, s, index, value: builder.store(value, _number(builder, s, index))
)


def _at(typing: Any, array: Any, row: Any) -> Any:
    """at(array, row): the strip that starts at a row of a contiguous array of 8-byte numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        unpacked = context.make_array(array)(context, builder, arguments[0])
        index = [arguments[1]] + [INT64(0)] * (array.ndim - 1)
        start = cgutils.get_item_pointer(context, builder, array, unpacked, index)
        return builder.bitcast(start, strip.llvm)

    return strip(array, types.int64), emit


at: Any = intrinsic(_at)
