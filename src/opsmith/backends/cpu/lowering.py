"""Turns a Python function into LLVM IR with only the parts of Numba that kernels need.

Numba's own route takes twice as long: it loads its support for arrays and containers, and it
optimises and assembles each function as it goes.
"""

import copy
import functools
import importlib
from collections.abc import Callable
from typing import Any

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.cpu import CPUContext
from numba.core.typing.context import BaseContext

PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.DeadBranchPrune,
    untyped_passes.ReconstructSSA,
    untyped_passes.DeadBranchPrune,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)

definitions: dict[str, str] = {}  # the IR of each function lowered so far, by its symbol


@functools.cache
def without_attributes(registry: Any) -> Any:
    """Kernels use none, and the first one would make Numba load all that it has, and SciPy."""
    own = copy.copy(registry)
    own.attributes = []
    return own


class Typing(BaseContext):
    def install_registry(self, registry: Any) -> None:
        super().install_registry(without_attributes(registry))


class Context(CPUContext):
    def load_additional_registries(self) -> None:
        for name in ("builtins", "iterators", "numbers", "rangeobj", "tupleobj"):
            importlib.import_module(f"numba.cpython.{name}")

    def post_lowering(self, module: Any, library: Any) -> None:
        """Kernels allocate nothing, so Numba's runtime is not linked in."""


class Library(CPUCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        defined = (function.name for function in module.functions if function.blocks)
        definitions.update(dict.fromkeys(defined, str(module)))


class Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = PassManager("opsmith")
        for step in PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]


@functools.cache
def context() -> Any:
    return Context(Typing())


@functools.cache
def lower(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    """Add `function`, for arguments of these Numba types, to the definitions, and describe it."""
    flags, target = compiler.Flags(), context()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline, flags.error_model = True, "numpy"
    library = Library(target.codegen(), function.__name__)
    with global_compiler_lock:
        pipeline = Pipeline(target.typing_context, target, library, kinds, None, flags, {})
        return pipeline.compile_extra(function).fndesc
