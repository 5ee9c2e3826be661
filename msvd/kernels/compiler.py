"""Numba's compiler, less the work that kernels do not need.

Everything here is a subclass or a copy, so other code that uses numba is not affected.
"""

from __future__ import annotations

import copy
import gc
from collections import Counter
from functools import cache, partial
from operator import getitem, setitem
from typing import Any

from numba import config, types
from numba.core import cgutils, compiler, ir, lowering, typed_passes, typing, untyped_passes
from numba.core.compiler_machinery import register_pass
from numba.core.cpu import CPUContext
from numba.core.registry import CPUDispatcher, cpu_target
from numba.extending import models, register_model
from numba.np.arrayobj import fix_integer_index, load_item, store_item

from msvd.kernels.codegen import Codegen

# Kernels have no closures, array expressions or reference counts.
_NEEDLESS_PASSES = {
    untyped_passes.IRProcessing,
    untyped_passes.InlineClosureLikes,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
}


class _Function(types.Function):
    """Remembers its signatures. Numba would try all of `+`'s templates anew at each use."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        key = tuple(args), tuple(dict(kws).items())
        if key not in self._signatures:
            self._signatures[key] = super().get_call_type(context, args, kws)
        return self._signatures[key]


register_model(_Function)(models.OpaqueModel)
_remembering = cache(lambda function: _Function(function.templates))


class _Typing(typing.Context):
    def _lookup_global(self, value: Any) -> Any:
        kind = super()._lookup_global(value)
        return _remembering(kind) if type(kind) is types.Function else kind

    def refresh(self) -> None:
        cpu_target.typing_context.refresh()


class _Context(CPUContext):
    def refresh(self) -> None:
        cpu_target.target_context.refresh()

    def get_function(self, fn: Any, sig: Any, _firstcall: bool = True) -> Any:
        # Each use of an array asks for this in vain, and would reload all registries to be sure.
        if fn == "__array__":
            raise NotImplementedError
        if getattr(fn, "typing_key", None) in (getitem, setitem) and _names_one_number(sig):
            return partial(self._access, sig)
        return super().get_function(fn, sig, _firstcall)

    def _access(self, sig: Any, builder: Any, arguments: Any, loc: Any = None) -> Any:
        """`array[i, j]`, or an assignment to it, in a third of numba's instructions."""
        (kind, index_kind, *stored), (array, index, *value) = sig.args, arguments
        several = isinstance(index_kind, types.BaseTuple)
        indices = cgutils.unpack_tuple(builder, index) if several else [index]
        model = self.data_model_manager[kind]
        data, shape, strides = (model.get(builder, array, f) for f in ("data", "shape", "strides"))
        shape, strides = (cgutils.unpack_tuple(builder, each) for each in (shape, strides))
        for i, integer in enumerate(index_kind if several else [index_kind]):
            indices[i] = fix_integer_index(self, builder, integer, indices[i], shape[i])
        place = cgutils.get_item_pointer2(self, builder, data, shape, strides, kind.layout, indices)
        if not stored:
            return load_item(self, builder, kind, place)
        store_item(self, builder, kind, self.cast(builder, value[0], stored[0], kind.dtype), place)
        return self.get_dummy_value()


def _names_one_number(sig: Any) -> bool:
    array, index = sig.args[:2]
    indices = getattr(index, "types", [index])
    return (
        isinstance(array, types.Array)
        and len(indices) == array.ndim
        and all(isinstance(each, types.Integer) for each in indices)
        and not config.BOUNDSCHECK  # type: ignore[attr-defined]
    )


class _Lower(lowering.Lower):
    def _find_singly_assigned_variable(self) -> None:
        """Keep arguments off the stack too, where LLVM would take them apart at each use."""
        super()._find_singly_assigned_variable()
        assigned = {
            label: [statement.target.name for statement in block.find_insts(ir.Assign)]
            for label, block in self.blocks.items()
        }
        times = Counter(name for names in assigned.values() for name in names)
        self._singly_assigned_vars |= {name for name in assigned[self.firstblk] if times[name] == 1}

    def setup_function(self, fndesc: Any) -> None:
        """Align the stack, or vectors that are set aside there would straddle cache lines."""
        super().setup_function(fndesc)
        self.function.attributes.alignstack = 64
        self.function.attributes.add("nounwind")  # llvmlite prints no alignment in an empty set

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        """Make room for a variable, without measuring it for a debugger."""
        return cgutils.alloca_once(self.builder, lltype, name=name)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "msvd_lowering"
    lowering_class = _Lower


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
            if step not in _NEEDLESS_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


def _copy_as(kind: type, context: Any) -> Any:
    """A context that shares its registries with one of numba's own."""
    context = copy.copy(context)
    context.__class__ = kind
    return context


class _Target:
    options = cpu_target.options
    typing_context = _copy_as(_Typing, cpu_target.typing_context)
    target_context = _copy_as(_Context, cpu_target.target_context).subtarget(
        _internal_codegen=Codegen("msvd"), typing_context=typing_context
    )


class Dispatcher(CPUDispatcher):
    """A function that is compiled for each combination of argument types, on first use."""

    targetdescr: Any = _Target

    def __init__(self, function: Any, **options: Any) -> None:
        super().__init__(function, {}, options | {"nopython": True}, _Compiler)

    def __reduce__(self) -> Any:
        return str(self.py_func.__qualname__)

    def compile(self, sig: Any) -> Any:
        # The compiler makes millions of objects, and collecting among them frees few.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(sig)
        finally:
            if collecting:
                gc.enable()
