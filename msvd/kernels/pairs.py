"""Which of eight points lie in which of eight balls, as far as float32 can tell.

The answer is a *word*: a byte for each ball, with a bit for each point.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from msvd.kernels.machine import BYTE, INT32, LANES, WHOLE, call, primitive

_, vector, _, strip = WHOLE
_FLOAT = ir.FloatType()
_SINGLES = ir.VectorType(_FLOAT, LANES)
_INTEGERS = ir.VectorType(INT32, LANES)


def _place(builder: Any, start: Any, index: Any, kind: Any = _SINGLES) -> Any:
    return builder.gep(builder.bitcast(start, kind.as_pointer()), [index])


def _spread(builder: Any, values: Any, lane: int) -> Any:
    return builder.shuffle_vector(values, values, _INTEGERS([lane] * LANES))


def _compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    return builder.bitcast(builder.icmp_unsigned(symbol, a, b), BYTE)


@primitive(types.none, strip, types.int64, vector)
def store_singles(builder: Any, singles: Any, index: Any, values: Any) -> None:
    """Round a vector to float32 and store it. Two of those fill one vector of the strip."""
    builder.store(builder.fptrunc(values, _SINGLES), _place(builder, singles, index), align=8)


def _emit_screen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    word, points, balls, limit, _ = arguments
    rows = [INT32(i) for i in range(len(signature.args[-1]) + 1)]
    of_points = [builder.load(_place(builder, points, row), align=8) for row in rows]
    of_balls = [builder.load(_place(builder, balls, row), align=8) for row in rows]
    # Read as unsigned integers, floats keep their order, and negative ones come last.
    results, sign = [], _INTEGERS([1 << 31] * LANES)
    for ball in range(LANES):
        *factors, constant = (_spread(builder, row, ball) for row in of_balls)
        value = builder.fadd(of_points[-1], constant)
        for a, b in zip(of_points, factors, strict=False):
            value = call(builder, "fmuladd.v8f32", _SINGLES, a, b, value)
        results.append(builder.bitcast(value, _INTEGERS))
        negative = _compare(builder, ">=", results[-1], sign)
        builder.store(negative, _place(builder, word, INT32(ball), BYTE))
    least = reduce(lambda a, b: call(builder, "umin.v8i32", _INTEGERS, a, b), results)
    bound = builder.bitcast(builder.fptrunc(limit, _FLOAT), INT32)
    bounds = _spread(builder, builder.insert_element(least, bound, INT32(0)), 0)
    return builder.icmp_unsigned("==", _compare(builder, "<=", least, bounds), BYTE(0))


def _screen(typing: Any, word: Any, points: Any, balls: Any, limit: Any, axes: Any) -> Any:
    """screen(word, points, balls, limit, axes): store the signs of p·c + a + b for all pairs.

    `points` has the singles of p's axes and then of a, and `balls` those of c and b. Return
    whether no sum lies from 0 to `limit`.
    """
    return types.boolean(strip, strip, strip, types.float64, axes), _emit_screen


screen: Any = intrinsic(_screen)
