"""Read rows of a cloud into vectors. The cloud may be float32, float64 or `ScaledRows`."""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from msvd.kernels.jit import inlined
from msvd.kernels.lanes import LANES, first_lanes, total
from msvd.kernels.machine import INT32, INT64, VECTOR, WHOLE, call
from msvd.kernels.strips import transpose


class ScaledRows(NamedTuple):
    """Float64 rows that are worked out as they are read: (x·a + x·b)·c, for x in `values`."""

    values: Any  # (n, D)
    factors: Any  # (n, 3): each row's a, b and c
    shape: tuple[int, ...]


def _place(context: Any, builder: Any, kind: Any, array: Any, *index: Any) -> Any:
    unpacked = context.make_array(kind)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, kind, unpacked, index)


def _emit_row(
    context: Any, builder: Any, kind: Any, array: Any, row: Any, first: Any, lanes: Any
) -> Any:
    if isinstance(kind, types.NamedTuple):
        values, factors, _ = cgutils.unpack_tuple(builder, array)
        x = _emit_row(context, builder, kind[0], values, row, first, lanes)
        places = (_place(context, builder, kind[1], factors, row, INT64(i)) for i in range(3))
        a, b, c = (WHOLE.spread(builder, builder.load(place)) for place in places)
        # Unlike the operators of vectors these never fuse, so they give the bits that NumPy does.
        return builder.fmul(builder.fadd(builder.fmul(x, a), builder.fmul(x, b)), c)
    start, width = _place(context, builder, kind, array, row, first), kind.dtype.bitwidth
    stored = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    source = builder.bitcast(start, stored.as_pointer()), INT32(width // 8)
    values = call(builder, f"masked.load.v8f{width}.p0", stored, *source, lanes, stored(None))
    return values if width == 64 else builder.fpext(values, VECTOR)


def _load_row(typing: Any, array: Any, row: Any, first: Any, lanes: Any) -> Any:
    """load_row(array, row, first, mask): the mask's lanes of `array[row, first:]`, or else 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_row(context, builder, array, *arguments)

    return WHOLE.vector(array, types.int64, types.int64, WHOLE.mask), emit


load_row: Any = intrinsic(_load_row)


@inlined
def coordinate(points: Any, row: int, axis: int) -> Any:
    """`points[row, axis]`, for any kind of cloud."""
    return total(load_row(points, row, axis, first_lanes(1)))


@inlined
def load_square(block: Any, points: Any, rows: Any, first: int) -> None:
    """Load eight axes of eight rows, with axis `first + i` in `block[i]`.

    Axes past the last are 0, and the last of `rows` stands in for missing ones.
    """
    axes = first_lanes(points.shape[1] - first)
    for lane in range(LANES):
        block[lane] = load_row(points, rows[min(lane, len(rows) - 1)], first, axes)
    transpose(block)
