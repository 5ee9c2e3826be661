"""Numba types for the processor's vectors, and the means to define operations on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from msvd.kernels.processors import FAMILY

LANES = 8
HAS_AVX2, HAS_AVX512 = FAMILY.name in ("avx2", "avx512"), FAMILY.name == "avx512"

DOUBLE, BYTE, INT32, INT64 = ir.DoubleType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
VECTOR, MASK = ir.VectorType(DOUBLE, LANES), ir.VectorType(ir.IntType(1), LANES)
PAIR = types.UniTuple(types.int64, 2)


class _Machine(types.Type):
    """A numba type that is one LLVM value."""

    def __init__(self, name: str, llvm: Any) -> None:
        super().__init__(name=f"msvd_{name}")
        self.llvm = llvm


register_model(_Machine)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


class Width(NamedTuple):
    """The types for so many lanes. A strip's vectors lie eight numbers apart in any width."""

    lanes: int
    vector: Any
    mask: Any
    strip: Any

    @classmethod
    def of(cls, lanes: int, number: Any = DOUBLE) -> Width:
        vector = _Machine(f"vector{lanes}_{number}", ir.VectorType(number, lanes))
        mask = _Machine(f"mask{lanes}", ir.VectorType(ir.IntType(1), lanes))
        return cls(lanes, vector, mask, _Machine(f"strip{lanes}_{number}", VECTOR.as_pointer()))

    def spread(self, builder: Any, value: Any) -> Any:
        """A number in every lane. A vector stays as it is."""
        if isinstance(value.type, ir.VectorType):
            return value
        blank = ir.VectorType(value.type, self.lanes)(ir.Undefined)
        first = builder.insert_element(blank, value, INT32(0))
        return builder.shuffle_vector(first, blank, ir.VectorType(INT32, self.lanes)(None))

    def load(self, builder: Any, strip: Any, index: Any) -> Any:
        return builder.load(self._place(builder, strip, index), align=8)

    def store(self, builder: Any, strip: Any, index: Any, value: Any) -> None:
        builder.store(self.spread(builder, value), self._place(builder, strip, index), align=8)

    def _place(self, builder: Any, strip: Any, index: Any) -> Any:
        return builder.bitcast(builder.gep(strip, [index]), self.vector.llvm.as_pointer())


WHOLE = Width.of(LANES)
# The widest vector of which twelve fit in this processor's registers.
PART = WHOLE if HAS_AVX512 else Width.of(LANES // 2)

_FAMILIES = {types.float64: types.Number, types.int64: types.Integer, PAIR: types.BaseTuple}


def define(function: Any, result: Any, *parameters: Any) -> Callable[[Any], Any]:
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


def primitive(result: Any, *parameters: Any) -> Callable[[Any], Any]:
    """Make the decorated emitter a function that kernels can call."""
    return lambda emit: define(emit, result, *parameters)(emit)


def call(builder: Any, name: str, result: Any, *arguments: Any, flags: Any = ()) -> Any:
    """Emit a call of an LLVM intrinsic."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, fastmath=flags)
