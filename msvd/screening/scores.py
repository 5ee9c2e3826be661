"""The innermost loop of screening: float32 products of a few centres with a panel of points.

It is a matrix product whose results are compared while they are still in registers. BLAS would
write them all to memory, and could not take its centres by row number.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from msvd.kernels.machine import HAS_AVX512, INT32, INT64, LANES, WHOLE, call

_FLOAT = ir.FloatType()
_WIDTH, _VECTORS = (16, 3) if HAS_AVX512 else (8, 2)
_WIDE = ir.VectorType(_FLOAT, _WIDTH)
#: The products of so many centres with so many points fill the registers, but for two: with none
#: to spare, LLVM keeps a sum in memory.
CENTRES, PANEL = 8 if HAS_AVX512 else 6, _VECTORS * _WIDTH


def _pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each array replaced by the address of its data."""
    return [
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _place(builder: Any, numbers: Any, index: Any, kind: Any = _WIDE) -> Any:
    return builder.bitcast(builder.gep(numbers, [index]), kind.as_pointer())


def _broadcast(builder: Any, numbers: Any, index: Any) -> Any:
    number = builder.load(builder.gep(numbers, [index]))
    first = builder.insert_element(_WIDE(ir.Undefined), number, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, _WIDTH)(None))


def _panel_row(builder: Any, panel: Any, axis: Any) -> list[Any]:
    start = builder.gep(panel, [builder.mul(axis, INT64(PANEL))])
    places = (_place(builder, start, INT64(v * _WIDTH)) for v in range(_VECTORS))
    return [builder.load(place, align=4) for place in places]


def _emit_scores(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    panel, centres, n_axes, chosen, thresholds, out = _pointers(
        context, builder, signature, arguments
    )
    rows = [builder.load(builder.gep(chosen, [INT64(i)])) for i in range(CENTRES)]
    starts = [builder.gep(centres, [builder.mul(row, n_axes)]) for row in rows]
    sums = [
        [cgutils.alloca_once_value(builder, _WIDE(None)) for _ in range(_VECTORS)] for _ in rows
    ]
    with cgutils.for_range(builder, n_axes) as loop:
        points = _panel_row(builder, panel, loop.index)
        for start, own in zip(starts, sums, strict=True):
            centre = _broadcast(builder, start, loop.index)
            for point, total in zip(points, own, strict=True):
                terms = centre, point, builder.load(total)
                builder.store(call(builder, f"fmuladd.v{_WIDTH}f32", _WIDE, *terms), total)

    halves, hits = _panel_row(builder, panel, n_axes), INT64(0)
    for i, (row, own) in enumerate(zip(rows, sums, strict=True)):
        threshold, passed = _broadcast(builder, thresholds, row), ir.IntType(_WIDTH)(0)
        for v, (half, total) in enumerate(zip(halves, own, strict=True)):
            score = builder.fsub(builder.load(total), half)
            builder.store(score, _place(builder, out, INT64(i * PANEL + v * _WIDTH)), align=4)
            above = builder.fcmp_ordered(">", score, threshold)
            passed = builder.or_(passed, builder.bitcast(above, passed.type))
        bit = builder.select(cgutils.is_true(builder, passed), INT64(1 << i), INT64(0))
        hits = builder.or_(hits, bit)
    return hits


def _score_panel(
    typing: Any, panel: Any, centres: Any, n_axes: Any, chosen: Any, thresholds: Any, out: Any
) -> Any:
    """Store x·y − h in `out` (CENTRES, PANEL), for the `chosen` rows x of `centres`.

    `panel` (D + 1, PANEL) holds a point y in each column, with its h below. Return a bit for each
    chosen centre that has a score above its threshold.
    """
    return types.int64(panel, centres, types.int64, chosen, thresholds, out), _emit_scores


def _store_rounded(typing: Any, array: Any, index: Any, values: Any) -> Any:
    """Round a vector to float32, and store it from a flat `index` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers, first, vector = _pointers(context, builder, signature, arguments)
        kind = ir.VectorType(_FLOAT, LANES)
        builder.store(builder.fptrunc(vector, kind), _place(builder, numbers, first, kind), align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, WHOLE.vector), emit


score_panel: Any = intrinsic(_score_panel)
store_rounded: Any = intrinsic(_store_rounded)
