"""Finds the Target for this machine's CPU, or for a named one, by asking LLVM."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any

from graphc.errors import GraphcError
from graphc.locks import innermost

from .description import Target, Tuning

_BASELINE_CPUS = {"x86_64": "x86-64", "aarch64": "generic", "arm64": "generic"}
_OTHER_CONVENTIONS = re.compile("win32|windows|mingw|cygwin|msys|msvc|uefi|x32|ilp32")
_PROBE = """
define void @probe(ptr %p, ptr %q) "min-legal-vector-width"="512" {
  %x = load <16 x float>, ptr %p
  %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  store <16 x float> %y, ptr %p
  %h = load <8 x half>, ptr %q
  %w = fpext <8 x half> %h to <8 x float>
  store <8 x float> %w, ptr %q
  %b = fptrunc <16 x float> %y to <16 x bfloat>
  store volatile <16 x bfloat> %b, ptr %q
  %u = load volatile <64 x i8>, ptr %p
  %v = add <64 x i8> %u, %u
  store volatile <64 x i8> %v, ptr %p
  %l = load volatile <16 x i8>, ptr %p
  %r = load volatile <16 x i8>, ptr %q
  %left = EXTEND <16 x i8> %l to <16 x i32>
  %right = sext <16 x i8> %r to <16 x i32>
  %terms = mul <16 x i32> %left, %right
  %total = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %terms)
  store volatile i32 %total, ptr %p
  ret void
}
"""

_chosen: ContextVar[Target | None] = ContextVar("target", default=None)


def current_target() -> Target:
    """The one that `targeting` has set, or else the CPU that GRAPHC_CPU names, or else the host."""
    return _chosen.get() or select_target(cpu=os.environ.get("GRAPHC_CPU", "").strip() or "native")


def current_tuning() -> Tuning:
    return _chosen.get() or Tuning()


@contextmanager
def targeting(target: Target) -> Iterator[None]:
    """Passes and back ends that run inside this context work for `target`."""
    token = _chosen.set(target)
    try:
        yield
    finally:
        _chosen.reset(token)


def select_target(triple: str | None = None, cpu: str | None = None) -> Target:
    """What a user means by these. A triple alone stands for the least CPU of its architecture."""
    if triple is None:
        return current_target() if cpu is None else host_target() if cpu == "native" else named_target(cpu)
    architecture = triple.partition("-")[0]
    if architecture not in _BASELINE_CPUS or not all(c.isascii() and (c.isalnum() or c in "_.-") for c in triple):
        raise GraphcError(f"cannot build for {triple!r}; name an x86_64 or aarch64 target, as in aarch64-linux-gnu")
    if _OTHER_CONVENTIONS.search(triple):
        raise GraphcError(f"cannot build for {triple!r}: Windows and 32-bit pointers are not supported")
    return named_target(cpu or _BASELINE_CPUS[architecture], triple)


@cache
def host_target() -> Target:
    llvm = _llvm()
    return _described(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@cache
def named_target(cpu: str, triple: str | None = None) -> Target:
    triple = triple or host_target().triple
    if not _is_known(triple, cpu):
        known = "x86-64, haswell or skylake-avx512" if triple.startswith("x86_64") else "generic or neoverse-n1"
        raise GraphcError(f"LLVM knows no 64-bit CPU named {cpu!r} for {triple}; try {known}")
    return _described(triple, cpu, "")


def runs_here(target: Target) -> bool:
    host = host_target()
    fits = target.vector_bytes <= host.vector_bytes or target.cpu == host.cpu
    return target.triple == host.triple and fits and target.has_fma <= host.has_fma


def within_host(target: Target) -> Target:
    """A named CPU that can run here, without those of its instructions that this one lacks."""
    host = host_target()
    if target.features == host.features or not runs_here(target):
        return target
    # LLVM does not list what an Arm CPU lacks, but they all get the same schedules.
    lacking = ",".join(feature for feature in host.features.split(",") if feature.startswith("-") and host.is_x86)
    converts = target.converts_float16 and host.converts_float16
    dots = tuple(name for name in target.dots if name in host.dots and host.is_x86)
    cpu = target.cpu if host.is_x86 else "generic"
    return replace(target, cpu=cpu, features=lacking, converts_float16=converts, dots=dots)


def llvm_machine(triple: str, cpu: str, features: str) -> Any:
    llvm = _llvm()
    if triple != llvm.get_process_triple():  # the other architectures take 10 MB
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm  # slow to load

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    innermost(llvm.ffi.lib._lock)  # held around every call into LLVM
    return llvm


def _described(triple: str, cpu: str, features: str) -> Target:
    """LLVM does not list a named CPU's features, so they are read off the code that it generates."""
    is_x86 = triple.startswith("x86_64")
    probe = _PROBE.replace("EXTEND", "zext" if is_x86 else "sext")
    with _llvm().create_context() as context, _llvm().parse_assembly(probe, context) as module:
        code = llvm_machine(triple, cpu, features).emit_assembly(module)
    if not is_x86:
        dots = ("sdot",) * ("sdot" in code) + ("bfdot",) * ("bfcvt" in code)
        return Target(triple, cpu, features, 16, 32, False, "fmla" in code, "fcvtl" in code, dots)
    width, registers = (64, 32) if "zmm" in code else (32 if "ymm" in code else 16, 16)
    has_bytes = bool(re.search(rf"paddb.*%{'xyz'[width // 32]}mm", code))
    present = {
        **dict.fromkeys(["vpdpbusd", "vpdpwssd"], "vpdpbusd" in code),
        "vpmaddubsw": has_bytes and width > 16,
        "pmaddwd": has_bytes,
        "vdpbf16ps": "vcvtneps2bf16" in code and width == 64,
    }
    dots = tuple(name for name, is_there in present.items() if is_there)
    return Target(triple, cpu, features, width, registers, "zmm" in code, "vfmadd" in code, "vcvtph2ps" in code, dots)


def _is_known(triple: str, cpu: str) -> bool:
    """Asked in another process, since LLVM ends the one in which it meets an unknown x86 CPU."""
    program = (
        "import sys, llvmlite.binding as llvm; llvm.initialize_all_targets(); llvm.initialize_all_asmprinters();"
        "machine = llvm.Target.from_triple(sys.argv[1]).create_target_machine(sys.argv[2]);"
        "machine.emit_object(llvm.parse_assembly('define void @f() { ret void }'))"
    )
    result = subprocess.run([sys.executable, "-c", program, triple, cpu], capture_output=True, check=False)
    return result.returncode == 0 and b"not a recognized" not in result.stderr
