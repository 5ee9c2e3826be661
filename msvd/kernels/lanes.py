"""Vectors of eight float64 for numba, so that kernels need not hope for auto-vectorisation.

LLVM maps a vector to what the processor has: one AVX-512 register, two of AVX2, four of NEON.
Arithmetic and comparisons work as in NumPy, with scalars broadcast. Comparisons give a mask.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from msvd.kernels.machine import (
    DOUBLE,
    HAS_AVX512,
    INT32,
    INT64,
    LANES,
    MASK,
    PART,
    VECTOR,
    WHOLE,
    Width,
    call,
    define,
    primitive,
)

_, vector, mask, _ = WHOLE
_STEPS = ir.VectorType(INT64, LANES)(list(range(LANES)))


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


def _fence(builder: Any, values: Any) -> Any:
    """The same values, through which LLVM moves and merges nothing."""
    return call(builder, f"arithmetic.fence.v{values.type.count}f64", values.type, values)


def _select(builder: Any, lanes: Any, a: Any, b: Any) -> Any:
    # LLVM would merge it with a store, and AMD's masked stores of AVX2 take dozens of cycles.
    chosen = builder.select(lanes, a, b)
    return chosen if HAS_AVX512 else _fence(builder, chosen)


def choose(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    """Emit `a if a <symbol> b else b`."""
    return _select(builder, _compare(symbol, builder, a, b), a, b)


def _add_where(builder: Any, lanes: Any, before: Any, *factors: Any) -> Any:
    # AVX-512 masks a sum for free. Elsewhere the factors are fewer to mask than the sums, and the
    # fence keeps LLVM from moving the mask back.
    if not HAS_AVX512:
        factors = tuple(_select(builder, lanes, factor, factor.type(None)) for factor in factors)
    if len(factors) == 1:
        after = builder.fadd(before, *factors)
    else:
        after = call(builder, f"fmuladd.v{before.type.count}f64", before.type, *factors, before)
    return builder.select(lanes, after, before) if HAS_AVX512 else after


def _define_arithmetic(width: Width) -> None:
    """Define the operations that are the same for whole vectors and for parts."""
    lanes, vector, mask, _ = width
    number = types.float64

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
    elementwise(where, vector, _select, mask)
    elementwise(add_where, vector, _add_where, mask)
    define(add_where, vector, mask, vector, vector, vector)(_add_where)
    define(square, vector, vector)(lambda builder, a: builder.fmul(a, a))
    define(total, number, vector)(
        lambda builder, a: call(
            builder, f"vector.reduce.fadd.v{lanes}f64", DOUBLE, DOUBLE(-0.0), a, flags=["reassoc"]
        )
    )
    define(operator.and_, mask, mask, mask)(lambda builder, a, b: builder.and_(a, b))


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
    """The exponential of each lane. It is not vectorised, so is no faster than NumPy's."""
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
    """The mask of the given number of leading lanes, which may be below 0 or above 8."""
    return builder.icmp_signed("<", _STEPS, WHOLE.spread(builder, number))


@primitive(types.int64, mask)
def count(builder: Any, lanes: Any) -> Any:
    return builder.ctpop(bits(builder, lanes))
