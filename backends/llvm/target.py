"""The CPU that code is generated for."""

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from graphc.errors import GraphcError

from ..loops.machine import Machine

_PROBE = """
define void @probe(ptr %p, ptr %q) "min-legal-vector-width"="512" {
  %x = load <16 x float>, ptr %p
  %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  store <16 x float> %y, ptr %p
  %h = load <8 x half>, ptr %q
  %w = fpext <8 x half> %h to <8 x float>
  store <8 x float> %w, ptr %q
  ret void
}
"""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    machine: Machine
    has_masks: bool
    """Whether loads and stores of some lanes are as fast as those of all."""
    has_fma: bool
    converts_float16: bool

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def create_machine(self) -> Any:
        return _create_machine(self.triple, self.cpu, self.features)


def _create_machine(triple: str, cpu: str, features: str) -> Any:
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@cache
def host_target() -> Target:
    _initialize()
    return _described(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@cache
def named_target(cpu: str, triple: str | None = None) -> Target:
    triple = triple or host_target().triple
    _initialize()
    if not _is_known(triple, cpu):
        known = "x86-64, haswell or skylake-avx512" if triple.startswith("x86_64") else "generic or neoverse-n1"
        raise GraphcError(f"LLVM knows no 64-bit CPU named {cpu!r} for {triple}; try {known}")
    return _described(triple, cpu, "")


def current_target() -> Target:
    cpu = os.environ.get("GRAPHC_CPU", "").strip()
    return named_target(cpu) if cpu not in ("", "native") else host_target()


def runs_here(target: Target) -> bool:
    host = host_target()
    fits = target.machine.vector_bytes <= host.machine.vector_bytes or target.cpu == host.cpu
    return target.triple == host.triple and fits and target.has_fma <= host.has_fma


@cache
def within_host(target: Target) -> Target:
    """A named CPU that can run here, without those of its instructions that this one lacks."""
    host = host_target()
    if target is host or not runs_here(target):
        return target
    if not host.is_x86:  # LLVM does not list what an Arm CPU lacks, and they all get the same schedules
        return _described(host.triple, "generic", "")
    return _described(host.triple, target.cpu, ",".join(f for f in host.features.split(",") if f.startswith("-")))


def _described(triple: str, cpu: str, features: str) -> Target:
    """LLVM does not list a named CPU's features, so they are read off the code that it generates."""
    with llvm.create_context() as context, llvm.parse_assembly(_PROBE, context) as module:
        code = _create_machine(triple, cpu, features).emit_assembly(module)
    if not triple.startswith("x86_64"):
        return Target(triple, cpu, features, Machine(16, 32), False, "fmla" in code, "fcvtl" in code)
    machine = Machine(64, 32) if "zmm" in code else Machine(32 if "ymm" in code else 16, 16)
    return Target(triple, cpu, features, machine, "zmm" in code, "vfmadd" in code, "vcvtph2ps" in code)


def _is_known(triple: str, cpu: str) -> bool:
    """Asked in another process, since LLVM ends the one in which it meets an unknown x86 CPU."""
    program = (
        "import sys, llvmlite.binding as llvm; llvm.initialize_all_targets(); llvm.initialize_all_asmprinters();"
        "machine = llvm.Target.from_triple(sys.argv[1]).create_target_machine(sys.argv[2]);"
        "machine.emit_object(llvm.parse_assembly('define void @f() { ret void }'))"
    )
    result = subprocess.run([sys.executable, "-c", program, triple, cpu], capture_output=True, check=False)
    return result.returncode == 0 and b"not a recognized" not in result.stderr
