"""Vectors of eight float64 for numba, so that kernels need not hope for auto-vectorisation.

LLVM maps a vector to what the processor has: one AVX-512 register, two of AVX2, four of NEON.
Arithmetic and comparisons work as in NumPy, with scalars broadcast. Comparisons give a mask.
A *strip* points at consecutive vectors in memory: `strip[i]` is a vector, `strip[i, lane]` one
number of it, and `strip + i` the strip that starts there. Nothing checks bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _MASK = ir.VectorType(_DOUBLE, LANES), ir.VectorType(ir.IntType(1), LANES)
_STEPS = ir.VectorType(_INT64, LANES)(list(range(LANES)))
# The largest scratch area that a kernel keeps on the stack.
_REGISTERS = 32


class _Machine(types.Type):
    """A numba type that is one LLVM value."""

    def __init__(self, name: str) -> None:
        super().__init__(name=f"msvd_{name}")


vector, mask, strip = _Machine("vector"), _Machine("mask"), _Machine("strip")
_LLVM = {vector: _VECTOR, mask: _MASK, strip: _VECTOR.as_pointer()}
register_model(_Machine)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM[kind]))

_PAIR = types.UniTuple(types.int64, 2)
_FAMILIES = {types.float64: types.Number, types.int64: types.Integer, _PAIR: types.BaseTuple}


def _define(function: Any, result: Any, *parameters: Any) -> Callable[[Any], Any]:
    """Teach numba `function` for these types. The decorated code emits its instructions."""
    families = [_FAMILIES.get(kind, kind) for kind in parameters]

    def match(*given: Any) -> Any:
        pairs = zip(given, families, strict=True)
        fits = all(isinstance(g, f) if isinstance(f, type) else g == f for g, f in pairs)
        return result(*parameters) if fits else None

    typers: list[Any] = [
        lambda: match(),
        lambda a: match(a),
        lambda a, b: match(a, b),
        lambda a, b, c: match(a, b, c),
        lambda a, b, c, d: match(a, b, c, d),
    ]

    def register(emit: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.none else value

        type_callable(function)(lambda context: typers[len(parameters)])
        lower_builtin(function, *parameters)(lower)
        return emit

    return register


def _primitive(result: Any, *parameters: Any) -> Callable[[Any], Any]:
    """Make the decorated emitter a function that kernels can call."""
    return lambda emit: _define(emit, result, *parameters)(emit)


def _call(builder: Any, name: str, result: Any, *arguments: Any, flags: Any = ()) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, fastmath=flags)


def _broadcast(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    blank = ir.VectorType(value.type, LANES)(ir.Undefined)
    first = builder.insert_element(blank, value, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT32, LANES)(None))


def _elementwise(function: Any, result: Any, emit: Any, *leading: Any) -> None:
    """Define a function whose last two arguments are vectors, or numbers to broadcast."""
    for kinds in [(vector, vector), (vector, types.float64), (types.float64, vector)]:
        _define(function, result, *leading, *kinds)(
            lambda builder, *values: emit(builder, *(_broadcast(builder, v) for v in values))
        )


def _arithmetic(instruction: str) -> Any:
    # "contract" lets a product and a sum fuse, which only removes a rounding.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Any:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (_name, f"i{_name}"):
        _elementwise(getattr(operator, _operator), vector, _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _elementwise(getattr(operator, _name), mask, _comparison(_symbol))
_define(operator.neg, vector, vector)(lambda builder, a: builder.fneg(a))
_define(abs, vector, vector)(lambda builder, a: _call(builder, "fabs.v8f64", _VECTOR, a))
_define(operator.and_, mask, mask, mask)(lambda builder, a, b: builder.and_(a, b))
_define(operator.or_, mask, mask, mask)(lambda builder, a, b: builder.or_(a, b))
_define(operator.invert, mask, mask)(lambda builder, a: builder.xor(a, _MASK([1] * LANES)))


def where(*arguments: Any) -> Any:
    """where(mask, a, b): `a` in the mask's lanes, and `b` in the others."""


def minimum(*arguments: Any) -> Any:
    """minimum(a, b): the smaller in each lane, or `b` where either is NaN."""


def maximum(*arguments: Any) -> Any:
    """maximum(a, b): the larger in each lane, or `b` where either is NaN."""


_elementwise(where, vector, lambda builder, *values: builder.select(*values), mask)
_elementwise(minimum, vector, lambda ir_, a, b: ir_.select(ir_.fcmp_ordered("<", a, b), a, b))
_elementwise(maximum, vector, lambda ir_, a, b: ir_.select(ir_.fcmp_ordered(">", a, b), a, b))


@_primitive(vector, types.float64)
def splat(builder: Any, number: Any) -> Any:
    """A vector with this number in every lane."""
    return _broadcast(builder, number)


@_primitive(vector, vector)
def sqrt(builder: Any, values: Any) -> Any:
    return _call(builder, "sqrt.v8f64", _VECTOR, values)


@_primitive(vector, vector)
def square(builder: Any, values: Any) -> Any:
    """The rounded square. Unlike `a * a`, it never fuses with a sum, so it matches NumPy."""
    return builder.fmul(values, values)


@_primitive(vector, vector)
def binade(builder: Any, values: Any) -> Any:
    """The largest power of two that is at most the magnitude, in each lane."""
    integers = ir.VectorType(_INT64, LANES)
    exponent = builder.and_(builder.bitcast(values, integers), integers([0x7FF << 52] * LANES))
    return builder.bitcast(exponent, _VECTOR)


@_primitive(types.float64, vector)
def total(builder: Any, values: Any) -> Any:
    name = "vector.reduce.fadd.v8f64"
    return _call(builder, name, _DOUBLE, _DOUBLE(-0.0), values, flags=["reassoc"])


@_primitive(types.float64, vector)
def smallest(builder: Any, values: Any) -> Any:
    """The least lane. None may be NaN."""
    return _call(builder, "vector.reduce.fmin.v8f64", _DOUBLE, values, flags=["nnan", "nsz"])


@_primitive(types.float64, vector)
def largest(builder: Any, values: Any) -> Any:
    """The greatest lane. None may be NaN."""
    return _call(builder, "vector.reduce.fmax.v8f64", _DOUBLE, values, flags=["nnan", "nsz"])


@_primitive(types.int64, mask)
def bits(builder: Any, lanes: Any) -> Any:
    """The mask as an integer, with lane 0 as its lowest bit. It is true if any lane is set."""
    return builder.zext(builder.bitcast(lanes, ir.IntType(LANES)), _INT64)


@_primitive(mask, types.int64)
def from_bits(builder: Any, integer: Any) -> Any:
    return builder.bitcast(builder.trunc(integer, ir.IntType(LANES)), _MASK)


@_primitive(mask, types.int64)
def first_lanes(builder: Any, number: Any) -> Any:
    """The mask of so many leading lanes. Any number will do."""
    return builder.icmp_signed("<", _STEPS, _broadcast(builder, number))


@_primitive(types.int64, mask)
def count(builder: Any, lanes: Any) -> Any:
    return builder.ctpop(bits(builder, lanes))


def _interleave(builder: Any, a: Any, b: Any, first: int) -> Any:
    order = [first + i // 2 + i % 2 * LANES for i in range(LANES)]
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, LANES)(order))


@_primitive(types.none, strip)
def transpose(builder: Any, square: Any) -> None:
    """Swap vectors and lanes in a strip of eight vectors."""
    places = [builder.gep(square, [_INT64(i)]) for i in range(LANES)]
    rows = [builder.load(place, align=8) for place in places]
    for _ in range(3):
        pairs = zip(rows[:4], rows[4:], strict=True)
        rows = [_interleave(builder, a, b, first) for a, b in pairs for first in (0, 4)]
    for place, row in zip(places, rows, strict=True):
        builder.store(row, place, align=8)


@_primitive(vector, strip, mask)
def load_where(builder: Any, source: Any, lanes: Any) -> Any:
    """The mask's lanes of a strip's first vector, and 0 in the others, which are not read."""
    return _call(builder, "masked.load.v8f64.p0", _VECTOR, source, _INT32(8), lanes, _VECTOR(None))


@_primitive(strip)
def registers(builder: Any) -> Any:
    """A short strip on the stack. LLVM keeps it in registers if its indices are constant."""
    return cgutils.alloca_once(builder, _VECTOR, size=_REGISTERS)


@_primitive(strip, strip, types.int64)
def shifted(builder: Any, vectors: Any, numbers: Any) -> Any:
    """The strip that starts this many numbers, not vectors, further on."""
    start = builder.gep(builder.bitcast(vectors, _DOUBLE.as_pointer()), [numbers])
    return builder.bitcast(start, vectors.type)


@_primitive(types.int64, strip, types.int64, vector, mask)
def append(builder: Any, target: Any, size: Any, values: Any, lanes: Any) -> Any:
    """Append the mask's lanes to a list of `size` numbers, and return its new size.

    The eight places after the old end may all be overwritten.
    """
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    if "+avx2" in features and "+avx512f" not in features:
        return _append_avx2(builder, target, size, values, lanes)
    name = "experimental.vector.compress.v8f64"
    packed = _call(builder, name, _VECTOR, values, lanes, _VECTOR(ir.Undefined))
    builder.store(packed, shifted(builder, target, size), align=8)
    return builder.add(size, count(builder, lanes))


def _append_avx2(builder: Any, target: Any, size: Any, values: Any, lanes: Any) -> Any:
    """AVX2 cannot compress, and LLVM would go lane by lane. Permute each half by a table."""
    words = ir.VectorType(_INT32, 8)
    orders = [sorted(range(8), key=lambda word: -(m >> word // 2 & 1)) for m in range(16)]
    constant = ir.ArrayType(words, 16)([words(order) for order in orders])
    table = builder.module.globals.get("msvd_orders") or cgutils.global_constant(
        builder, "msvd_orders", constant
    )
    for first in (0, 4):
        chosen = builder.and_(builder.lshr(bits(builder, lanes), _INT64(first)), _INT64(15))
        four = ir.VectorType(_INT32, 4)(list(range(first, first + 4)))
        half = builder.bitcast(builder.shuffle_vector(values, values, four), words)
        order = builder.load(builder.gep(table, [_INT64(0), chosen]), align=4)
        place = builder.bitcast(shifted(builder, target, size), words.as_pointer())
        builder.store(_call(builder, "x86.avx2.permd", words, half, order), place, align=8)
        size = builder.add(size, builder.ctpop(chosen))
    return size


@_primitive(vector, types.int64)
def run_from(builder: Any, first: Any) -> Any:
    """The bits of the integers `first`, `first + 1`, …, to append to a list of int64."""
    return builder.bitcast(builder.add(_broadcast(builder, first), _STEPS), _VECTOR)


def _number(builder: Any, vectors: Any, index: Any) -> Any:
    row, lane = cgutils.unpack_tuple(builder, index)
    start = builder.bitcast(builder.gep(vectors, [row]), _DOUBLE.as_pointer())
    return builder.gep(start, [lane])


_define(operator.add, strip, strip, types.int64)(lambda builder, s, i: builder.gep(s, [i]))
_define(operator.getitem, vector, strip, types.int64)(
    lambda builder, s, i: builder.load(builder.gep(s, [i]), align=8)
)
_define(operator.setitem, types.none, strip, types.int64, vector)(
    lambda builder, s, i, value: builder.store(value, builder.gep(s, [i]), align=8)
)
_define(operator.getitem, types.float64, strip, _PAIR)(
    lambda builder, s, index: builder.load(_number(builder, s, index))
)
_define(operator.setitem, types.none, strip, _PAIR, types.float64)(
    lambda builder, s, index, value: builder.store(value, _number(builder, s, index))
)


def _at(typing: Any, array: Any, row: Any) -> Any:
    """at(array, row): the strip that starts at a row of a contiguous array of 8-byte numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        unpacked = context.make_array(array)(context, builder, arguments[0])
        index = [arguments[1]] + [_INT64(0)] * (array.ndim - 1)
        start = cgutils.get_item_pointer(context, builder, array, unpacked, index)
        return builder.bitcast(start, _LLVM[strip])

    return strip(array, types.int64), emit


at: Any = intrinsic(_at)
