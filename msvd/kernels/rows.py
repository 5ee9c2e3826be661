"""Read rows of a cloud into vectors. The cloud may be float32 or float64."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from msvd.kernels.jit import inlined
from msvd.kernels.lanes import LANES, first_lanes
from msvd.kernels.machine import INT32, VECTOR, WHOLE, call
from msvd.kernels.strips import transpose


def _load_row(typing: Any, array: Any, row: Any, first: Any, lanes: Any) -> Any:
    """load_row(array, row, first, mask): the mask's lanes of `array[row, first:]`, or else 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        unpacked = context.make_array(array)(context, builder, arguments[0])
        start = cgutils.get_item_pointer(context, builder, array, unpacked, arguments[1:3])
        kind, width = ir.VectorType(context.get_data_type(array.dtype), LANES), array.dtype.bitwidth
        source = builder.bitcast(start, kind.as_pointer()), INT32(width // 8)
        values = call(
            builder, f"masked.load.v8f{width}.p0", kind, *source, arguments[3], kind(None)
        )
        return values if width == 64 else builder.fpext(values, VECTOR)

    return WHOLE.vector(array, types.int64, types.int64, WHOLE.mask), emit


load_row: Any = intrinsic(_load_row)


@inlined
def load_square(block: Any, points: Any, rows: Any, first: int) -> None:
    """Load eight axes of eight rows, with axis `first + i` in `block[i]`.

    Axes past the last are 0, and the last of `rows` stands in for missing ones.
    """
    axes = first_lanes(points.shape[1] - first)
    for lane in range(LANES):
        block[lane] = load_row(points, rows[min(lane, len(rows) - 1)], first, axes)
    transpose(block)
