"""Which of eight points lie in which of eight balls, as far as float32 can tell.

The answer is a *word*: a byte for each point, with a bit for each ball.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from msvd.kernels.machine import BYTE, HAS_AVX2, INT32, INT64, LANES, WHOLE, call, primitive

_, vector, _, strip = WHOLE
_FLOAT = ir.FloatType()
_SINGLES, _INTEGERS = ir.VectorType(_FLOAT, LANES), ir.VectorType(INT32, LANES)


def _place(builder: Any, singles: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(singles, _SINGLES.as_pointer()), [index])


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(order))(order))


def _compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    return builder.bitcast(builder.icmp_unsigned(symbol, a, b), ir.IntType(a.type.count))


@primitive(types.none, strip, types.int64, vector)
def store_singles(builder: Any, singles: Any, index: Any, values: Any) -> None:
    """Round a vector to float32 and store it. Two of those fill one vector of the strip."""
    builder.store(builder.fptrunc(values, _SINGLES), _place(builder, singles, index), align=8)


@primitive(types.int64, types.int64)
def nonzero_bytes(builder: Any, word: Any) -> Any:
    """A bit for each byte of a word that is not 0."""
    octets = builder.bitcast(word, ir.VectorType(BYTE, LANES))
    return builder.zext(_compare(builder, "!=", octets, octets.type(None)), INT64)


def _top_bytes(builder: Any, four: list[Any]) -> Any:
    """Eight integers. Byte j of each has the sign of its lane in the j-th of these vectors."""
    if HAS_AVX2:  # packing keeps signs, and works on each half of a register by itself
        shorts, octets = ir.VectorType(ir.IntType(16), 16), ir.VectorType(BYTE, 32)
        pairs = (call(builder, "x86.avx2.packssdw", shorts, *four[i : i + 2]) for i in (0, 2))
        packed = call(builder, "x86.avx2.packsswb", octets, *pairs)
        order = [i & 16 | (i & 3) << 2 | i >> 2 & 3 for i in range(32)]
        return builder.bitcast(_shuffle(builder, packed, packed, order), _INTEGERS)
    signs = (builder.and_(each, _INTEGERS([1 << 31] * LANES)) for each in four)
    moved = (builder.lshr(each, _INTEGERS([24 - 8 * j] * LANES)) for j, each in enumerate(signs))
    return reduce(builder.or_, moved)


def _word_of_signs(builder: Any, by_ball: list[Any]) -> Any:
    first, second = _top_bytes(builder, by_ball[:4]), _top_bytes(builder, by_ball[4:])
    both = _shuffle(builder, first, second, [i // 2 + i % 2 * LANES for i in range(2 * LANES)])
    octets = builder.bitcast(both, ir.VectorType(BYTE, 64))
    return builder.bitcast(builder.icmp_signed("<", octets, octets.type(None)), INT64)


def _emit_screen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    points, balls, limit, _ = arguments
    rows = [INT32(i) for i in range(len(signature.args[-1]) + 1)]
    of_points = [builder.load(_place(builder, points, row), align=8) for row in rows]
    of_balls = [builder.load(_place(builder, balls, row), align=8) for row in rows]
    by_ball = []
    for ball in range(LANES):
        *factors, constant = (_shuffle(builder, row, row, [ball] * LANES) for row in of_balls)
        value = builder.fadd(of_points[-1], constant)
        for a, b in zip(of_points, factors, strict=False):
            value = call(builder, "fmuladd.v8f32", _SINGLES, a, b, value)
        by_ball.append(builder.bitcast(value, _INTEGERS))
    # Read as unsigned integers, floats keep their order, and negative ones come last.
    least = reduce(lambda a, b: call(builder, "umin.v8i32", _INTEGERS, a, b), by_ball)
    bound = WHOLE.spread(builder, builder.bitcast(builder.fptrunc(limit, _FLOAT), INT32))
    is_sure = builder.icmp_unsigned("==", _compare(builder, "<=", least, bound), BYTE(0))
    word = _word_of_signs(builder, by_ball)
    return context.make_tuple(builder, signature.return_type, [word, is_sure])


def _screen(typing: Any, points: Any, balls: Any, limit: Any, axes: Any) -> Any:
    """screen(points, balls, limit, axes): the word of the pairs for which p·c + a + b < 0.

    `points` has the singles of p's axes and then of a, and `balls` those of c and b. Also return
    whether no such sum lies from 0 to `limit`.
    """
    result = types.Tuple([types.int64, types.boolean])
    return result(strip, strip, types.float64, axes), _emit_screen


screen: Any = intrinsic(_screen)
