"""Vectors in memory.

A *strip* points at consecutive vectors in memory: `strip[i]` is a vector, `strip[i, lane]` one
number of it, and `strip + i` the strip that starts there. Nothing checks bounds.

Without AVX-512, a dozen vectors overflow the registers. So the hottest loops go over the `PARTS`
of a strip, one after the other.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from msvd.kernels.lanes import bits, count
from msvd.kernels.machine import (
    BYTE,
    DOUBLE,
    HAS_AVX2,
    HAS_AVX512,
    INT32,
    INT64,
    LANES,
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
# The largest scratch area that a kernel keeps on the stack.
_REGISTERS = 32


def define_indexing(width: Width) -> None:
    _, vector, _, strip = width
    number, index = types.float64, types.int64
    define(operator.add, strip, strip, index)(lambda builder, s, i: builder.gep(s, [i]))
    define(operator.getitem, vector, strip, index)(width.load)
    for value in (vector, number):
        define(operator.setitem, types.none, strip, index, value)(width.store)


for _width in {WHOLE, PART}:
    define_indexing(_width)


def _interleave(builder: Any, a: Any, b: Any, run: int, first: int) -> Any:
    """Every other run of lanes, from the `first`, of `a` and `b` in turn."""
    order = [(i & ~run) + first * run + LANES * bool(i & run) for i in range(LANES)]
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, LANES)(order))


@primitive(types.none, strip)
def transpose(builder: Any, square: Any) -> None:
    """Swap vectors and lanes in a strip of eight vectors."""
    rows = [WHOLE.load(builder, square, INT64(i)) for i in range(LANES)]
    for run in (1, 2, 4):
        pairs = [(rows[i & ~run], rows[i | run], run, bool(i & run)) for i in range(LANES)]
        rows = [_interleave(builder, *pair) for pair in pairs]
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
    if HAS_AVX2 and not HAS_AVX512:  # LLVM would go lane by lane
        for piece, n_chosen in _sorted_pieces(builder, values, bits(builder, lanes)):
            _store_piece(builder, target, size, piece)
            size = builder.add(size, n_chosen)
        return size
    name = "experimental.vector.compress.v8f64"
    packed = call(builder, name, VECTOR, values, lanes, VECTOR(ir.Undefined))
    builder.store(packed, shifted(builder, target, size), align=8)
    return builder.add(size, count(builder, lanes))


def _append_run(typing: Any, target: Any, size: Any, first: Any, chosen: Any) -> Any:
    """append_run(target, size, first, chosen): `append` to an array of integers.

    It gains `first + i` for each of the eight bits i that is set in `chosen`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, size, first, chosen = arguments
        numbers = context.make_array(target)(context, builder, array).data
        kind = ir.VectorType(context.get_data_type(target.dtype), LANES)
        first = WHOLE.spread(builder, builder.trunc(first, kind.element))
        run = builder.add(builder.zext(_chosen_first(builder, chosen), kind), first)
        builder.store(
            run, builder.bitcast(builder.gep(numbers, [size]), kind.as_pointer()), align=1
        )
        return builder.add(size, builder.ctpop(chosen))

    return types.int64(target, types.int64, types.int64, types.int64), emit


append_run: Any = intrinsic(_append_run)


@primitive(strip, strip)
def opaque(builder: Any, vectors: Any) -> Any:
    """The same strip, with its address kept in one register, from which Intel's cores read best."""
    kind = ir.FunctionType(vectors.type, [vectors.type])
    return builder.asm(kind, "", "=r,0", [vectors], side_effect=False)


@primitive(types.int64, strip, types.int64)
def byte_at(builder: Any, source: Any, index: Any) -> Any:
    """One byte of a strip, as a number from 0 to 255."""
    place = builder.gep(builder.bitcast(source, BYTE.as_pointer()), [index])
    return builder.zext(builder.load(place), INT64)


@primitive(types.int64, strip, strip, vector, types.int64)
def deal(builder: Any, front: Any, back: Any, values: Any, chosen: Any) -> Any:
    """Store the lanes whose bits are `chosen` from `front` on, and the others just before `back`.

    Return how many are chosen. Eight places may be overwritten at each.
    """
    n_front, end = INT64(0), INT64(0)
    for piece, n_chosen in _sorted_pieces(builder, values, chosen):
        start = builder.sub(end, INT64(piece.type.count))
        _store_piece(builder, front, n_front, piece)
        _store_piece(builder, back, start, piece)
        n_front, end = builder.add(n_front, n_chosen), builder.add(start, n_chosen)
    return n_front


def _chosen_first(builder: Any, chosen: Any) -> Any:
    """The numbers of the eight lanes, starting with those whose bits are set."""
    orders = (sorted(range(LANES), key=lambda i: ~m >> i & 1) for m in range(256))
    return _table_row(builder, "msvd_lanes", orders, chosen)


def _table_row(builder: Any, name: str, rows: Any, index: Any) -> Any:
    """One row of a constant table with eight bytes in each."""
    table = builder.module.globals.get(name) or cgutils.global_constant(
        builder, name, cgutils.make_bytearray(b"".join(map(bytes, rows)))
    )
    start = builder.bitcast(table, ir.VectorType(BYTE, LANES).as_pointer())
    return builder.load(builder.gep(start, [index]), align=1)


def _sorted_pieces(builder: Any, values: Any, chosen: Any) -> Iterator[tuple[Any, Any]]:
    """Cut a vector into the widest pieces that one instruction can reorder.

    Yield each with its chosen lanes first, and how many those are.
    """
    if HAS_AVX512:
        order = builder.zext(_chosen_first(builder, chosen), ir.VectorType(INT64, LANES))
        yield (
            call(builder, "x86.avx512.permvar.df.512", VECTOR, values, order),
            builder.ctpop(chosen),
        )
        return
    width, words = 4 if HAS_AVX2 else 1, ir.VectorType(INT32, 8)
    for first in range(0, LANES, width):
        own = builder.and_(builder.lshr(chosen, INT64(first)), INT64(2**width - 1))
        lanes = ir.VectorType(INT32, width)(list(range(first, first + width)))
        piece = builder.shuffle_vector(values, values, lanes)
        if HAS_AVX2:
            orders = (sorted(range(8), key=lambda i: ~m >> i // 2 & 1) for m in range(16))
            order = builder.zext(_table_row(builder, "msvd_half_lanes", orders, own), words)
            moved = call(builder, "x86.avx2.permd", words, builder.bitcast(piece, words), order)
            piece = builder.bitcast(moved, piece.type)
        yield piece, builder.ctpop(own)


def _store_piece(builder: Any, target: Any, place: Any, piece: Any) -> None:
    start = builder.bitcast(shifted(builder, target, place), piece.type.as_pointer())
    builder.store(piece, start, align=8)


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
