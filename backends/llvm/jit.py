"""From LLVM text to machine code, and from machine code to addresses in this process."""

import ctypes
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import llvmlite.binding as llvm

from graphc.target import Target
from graphc.target.cpus import llvm_machine

_idle_machines: defaultdict[Target, list[llvm.TargetMachine]] = defaultdict(list)
"""A new one takes milliseconds over its first function. Each serves one thread at a time."""


@contextmanager
def _machine(target: Target) -> Iterator[llvm.TargetMachine]:
    try:
        machine = _idle_machines[target].pop()
    except IndexError:
        machine = llvm_machine(target.triple, target.cpu, target.features)
    yield machine
    _idle_machines[target].append(machine)


@contextmanager
def _optimized(text: str, target: Target) -> Iterator[tuple[llvm.TargetMachine, llvm.ModuleRef]]:
    """The loops arrive vectorized and hoisted, so LLVM has only to inline and to put variables in registers."""
    with _machine(target) as machine, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.data_layout = str(machine.target_data)
        with llvm.create_new_module_pass_manager() as passes:
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)) as builder:
                passes.run(module, builder)
        yield machine, module


def compile_object(text: str, target: Target) -> bytes:
    with _optimized(text, target) as (machine, module):
        return machine.emit_object(module)


def compile_concurrently(text: str, target: Target) -> bytes:
    """The same, with the long last step outside llvmlite's lock. The caller has to keep `fork` waiting.

    LLVM generates code on any number of threads, if each has a context and a machine of its own.
    """
    library = llvm.ffi.lib
    with _optimized(text, target) as (machine, module), llvm.ffi.OutputString() as error:
        if not (buffer := library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def compile_assembly(text: str, target: Target) -> str:
    with _optimized(text, target) as (machine, module):
        return machine.emit_assembly(module)


class Library:
    """Linked code. It is unloaded when this object is dropped."""

    def __init__(
        self, code: bytes | Sequence[bytes], exports: Sequence[str], imports: Mapping[str, int] | None = None
    ) -> None:
        """Takes one object, or several."""
        builder = llvm.JITLibraryBuilder().add_current_process()
        for each in [code] if isinstance(code, bytes) else code:
            builder.add_object_img(each)
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        # A JIT of its own, since a shared one keeps memory for all that it has linked. JITLink maps an object in one
        # piece; the older linker may put its constants out of the code's reach, and then ends the process.
        self._jit = llvm.create_lljit_compiler(use_jit_link=True)
        self._tracker = builder.link(self._jit, "graphc")

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if hasattr(self, "_tracker") and not is_finalizing():
            self._tracker.close()  # before the JIT that it lives in
