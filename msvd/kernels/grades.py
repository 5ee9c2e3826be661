"""The *grade* of a number from 0 up is the upper half of its bits, read as an integer.

Grades keep the order of numbers, but for those within a millionth of each other. Eight of them fit
one AVX2 register, so they are sorted twice as fast. A strip has them in each vector's first half.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from llvmlite import ir

from msvd.kernels.lanes import minimum
from msvd.kernels.machine import INT32, INT64, LANES, VECTOR, WHOLE, Width, call, define, primitive
from msvd.kernels.strips import define_indexing

GRADES = Width.of(LANES, INT32)
_BITS = ir.VectorType(INT64, LANES)


def choose_grade(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    """Emit `a if a <symbol> b else b`. Unsigned, so that NaN is greatest whatever its sign."""
    return call(builder, f"{'umin' if symbol == '<' else 'umax'}.v8i32", a.type, a, b)


define_indexing(GRADES)
define(minimum, *[GRADES.vector] * 3)(partial(choose_grade, "<"))


@primitive(GRADES.strip, WHOLE.strip)
def grades(builder: Any, vectors: Any) -> Any:
    """The same memory as a strip of grades."""
    return vectors


@primitive(GRADES.vector, WHOLE.vector)
def grade(builder: Any, values: Any) -> Any:
    upper = builder.lshr(builder.bitcast(values, _BITS), _BITS([32] * LANES))
    return builder.trunc(upper, GRADES.vector.llvm)


@primitive(WHOLE.vector, GRADES.vector)
def just_above(builder: Any, values: Any) -> Any:
    """The least number of a higher grade; NaN if there is none."""
    higher = builder.add(builder.zext(values, _BITS), _BITS([1] * LANES))
    return builder.bitcast(builder.shl(higher, _BITS([32] * LANES)), VECTOR)
