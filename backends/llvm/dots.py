"""The LLVM text of the dot instructions, on vectors of the machine's full width."""

from collections.abc import Callable

from graphc.target.dots import Dot

_PMADD = {
    4: "llvm.x86.sse2.pmadd.wd",
    8: "llvm.x86.avx2.pmadd.wd",
    16: "llvm.x86.avx512.pmaddw.d.512",
}
_PMADDUBS = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}
_ACCUMULATING = {
    "vpdpbusd": "llvm.x86.avx512.vpdpbusd.{bits}",
    "vpdpwssd": "llvm.x86.avx512.vpdpwssd.{bits}",
    "vdpbf16ps": "llvm.x86.avx512bf16.dpbf16ps.{bits}",
    "sdot": "llvm.aarch64.neon.sdot.v4i32.v16i8",
    "bfdot": "llvm.aarch64.neon.bfdot.v4f32.v8bf16",
}


def write_dot(line: Callable[[str], str], dot: Dot, lanes: int, total: str, left: str, right: str) -> str:
    """The operands come with their types. `line` adds an instruction, and gives the name of its result."""
    totals, count = total[: total.index(">") + 1], lanes * dot.terms
    sides = dot.left, dot.right
    terms, stored = (f"<{count} x {'bfloat' if dot.total.kind == 'f' else f'i{8 * x.itemsize}'}>" for x in sides)
    a, b = line(f"bitcast {left} to {terms}"), line(f"bitcast {right} to {stored}")
    factors = f"{terms} {a}, {terms} {b if stored == terms else line(f'sext {stored} {b} to {terms}')}"
    if dot.name in _ACCUMULATING:
        return line(f"call {totals} @{_ACCUMULATING[dot.name].format(bits=32 * lanes)}({total}, {factors})")
    if dot.name == "vpmaddubsw":
        pairs = f"<{2 * lanes} x i16>"
        factors = f"{pairs} {line(f'call {pairs} @{_PMADDUBS[lanes]}({factors})')}, {pairs} splat (i16 1)"
    return line(f"add {total}, {line(f'call {totals} @{_PMADD[lanes]}({factors})')}")
