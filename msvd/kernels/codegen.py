"""From LLVM's code to machine code, once for a kernel and all that it calls.

Numba would optimise each helper and emit its machine code, then do both again in every caller.
"""

from __future__ import annotations

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen

from msvd.kernels.processors import FAMILY

# How numba's names begin for the functions that unpack Python's arguments.
_WRAPPER = "_ZN7cpython"


def _defined(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


class _Library(JITCodeLibrary):
    """The code of one function. Only that of a kernel, which has a wrapper, is ever finished."""

    _has_machine_code = False

    def add_llvm_module(self, ll_module: Any) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(ll_module, self.codegen._pass_builder())
        self._final_module.link_in(ll_module)

    def finalize(self) -> None:
        module = self._final_module
        own = {function.name for function in _defined(module)}
        wrappers = [name for name in own if name.startswith(_WRAPPER)]
        if not wrappers:
            self._finalized = True
            return
        self.codegen._check_llvm_bugs()
        for callee in self._callees({}).values():
            module.link_in(callee, preserve=True)
        for function in _defined(module):
            if function.name not in own:
                function.linkage = "internal"
            elif function.name in wrappers:  # long, and run once a call
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
        builder = self.codegen._pass_builder()
        builder.getModulePassManager().run(module, builder)
        self._finalize_final_module()

    def _callees(self, found: dict[Any, Any]) -> dict[Any, Any]:
        """Add the module of each library that this one calls into, however indirectly."""
        for library in self._linking_libraries:
            if library in found:
                continue
            if isinstance(library, _Library) and not library._has_machine_code:
                found[library] = library._final_module
                library._callees(found)
            else:
                found[library] = library._get_module_for_linking()
        return found

    def _finalize_specific(self) -> None:
        self._has_machine_code = True
        super()._finalize_specific()


class Codegen(JITCPUCodegen):
    """Emits code for the family of this processor."""

    _library_class = _Library

    def _get_host_cpu_name(self) -> str:
        return FAMILY.cpu

    def _get_host_cpu_features(self) -> str:
        return ""

    def set_env(self, env_name: str, env: Any) -> None:
        if self._engine.is_symbol_defined(env_name):
            super().set_env(env_name, env)
