"""The LLVM text of each instruction of the loop IR."""

import struct
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from graphc.ir import BOOL, DType, is_half, kind_of
from graphc.target import Target

from ..loops.ir import POINTER, VOID, Value
from ..loops.vector_math import FUNCTIONS
from .dots import write_dot
from .partition import write_partition

_FEWEST_LANES = 8  # in a register that has masks

# By the kind of the operands: float, signed, and unsigned or bool.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quot": ("", "udiv", "udiv"),
    "rem": ("", "urem", "urem"),
    "divide": ("", "sdiv", "udiv"),
    "remainder": ("", "srem", "urem"),
    "bit_and": ("", "and", "and"),
    "bit_or": ("", "or", "or"),
    "bit_xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
}
_FLOAT_INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
    **{"abs": "fabs", "rint": "rint", "fma": "fmuladd"},
}
_LIBRARY = {*FUNCTIONS, "libm"}


@cache
def scalar_type(dtype: DType) -> str:
    """Half-precision floats are held as their bits."""
    if dtype in (POINTER, VOID, BOOL):
        return "ptr" if dtype == POINTER else "void" if dtype == VOID else "i1"
    if kind_of(dtype) == "f" and dtype.itemsize > 2:
        return "float" if dtype.itemsize == 4 else "double"
    return f"i{8 * dtype.itemsize}"


def vector_type(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def type_of(value: Value) -> str:
    return _type(value.dtype, value.lanes)


@cache
def _type(dtype: DType, lanes: int) -> str:
    return vector_type(scalar_type(dtype), lanes)


def _mangled(scalar: str, lanes: int) -> str:
    name = {"float": "f32", "double": "f64"}.get(scalar, scalar)
    return name if lanes == 1 else f"v{lanes}{name}"


def _constant(value: Value) -> str:
    if value.dtype == POINTER:
        return "null"
    scalar = scalar_type(value.dtype)
    if scalar in ("float", "double"):
        items = ["0x" + struct.pack(">d", item).hex() for item in value.detail.tolist()]
    else:
        items = list(map(str, value.detail.view(f"i{value.dtype.itemsize}").tolist()))
    if value.lanes == 1:
        return items[0]
    return f"splat ({scalar} {items[0]})" if len(items) == 1 else f"<{', '.join(f'{scalar} {i}' for i in items)}>"


def _lane_numbers(lanes: Iterable[int]) -> str:
    numbers = [f"i32 {lane}" for lane in lanes]
    return f"<{len(numbers)} x i32> <{', '.join(numbers)}>"


class InstructionWriter:
    """Appends the lines of one function. `library` gives the name of the function for an op that LLVM lacks."""

    def __init__(self, target: Target, library: Callable[[Value], str], symbols: dict[str, str]) -> None:
        self.lines: list[str] = []
        self.allocations: list[str] = []
        """Lines for the entry block."""
        self.names: dict[Value, str] = {}
        self._target = target
        self._library = library
        self._symbols = symbols

    def line(self, text: str) -> str:
        """Adds an instruction that has a result, and returns its name."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {text}")
        return name

    def name(self, value: Value) -> str:
        if value not in self.names:
            if value.op == "symbol":
                self._symbols.setdefault(value.detail, f"@{value.detail} = external global i8")
            self.names[value] = f"@{value.detail}" if value.op == "symbol" else _constant(value)
        return self.names[value]

    def typed(self, *values: Value) -> str:
        return ", ".join([f"{_type(value.dtype, value.lanes)} {self.name(value)}" for value in values])

    def write(self, value: Value) -> None:
        if value.op in _BINARY:
            a, b = value.args
            instruction = _BINARY[value.op][{"f": 0, "i": 1}.get(a.dtype.kind, 2)]
            self.names[value] = self.line(f"{instruction} {self.typed(a)}, {self.name(b)}")
        elif value.op in _FLOAT_INTRINSICS:
            intrinsic = f"llvm.{_FLOAT_INTRINSICS[value.op]}.{_mangled(scalar_type(value.dtype), value.lanes)}"
            self.names[value] = self.line(f"call {type_of(value)} @{intrinsic}({self.typed(*value.args)})")
        else:
            write = self._from_library if value.op in _LIBRARY else getattr(self, f"_{value.op}")
            self.names[value] = write(value, *value.args)

    def _statement(self, text: str) -> str:
        self.lines.append(f"  {text}")
        return ""

    def _from_library(self, value: Value, *args: Value) -> str:
        return self.line(f"call {type_of(value)} @{self._library(value)}({self.typed(*args)})")

    def _neg(self, value: Value, x: Value) -> str:
        return self.line(
            f"fneg {self.typed(x)}" if x.dtype.kind == "f" else f"sub {type_of(x)} zeroinitializer, {self.name(x)}"
        )

    def _invert(self, value: Value, x: Value) -> str:
        ones = "-1" if x.lanes == 1 else f"splat ({scalar_type(x.dtype)} -1)"
        return self.line(f"xor {self.typed(x)}, {ones}")

    def _mul_high(self, value: Value, a: Value, b: Value) -> str:
        bits = 8 * value.dtype.itemsize
        wide, places = vector_type(f"i{2 * bits}", value.lanes), f"splat (i{2 * bits} {bits})" if a.lanes > 1 else bits
        x, y = (self.line(f"zext {self.typed(factor)} to {wide}") for factor in (a, b))
        upper = self.line(f"lshr {wide} {self.line(f'mul {wide} {x}, {y}')}, {places}")
        return self.line(f"trunc {wide} {upper} to {type_of(value)}")

    def _dot(self, value: Value, *args: Value) -> str:
        if value.lanes != self._target.lanes(value.dtype):
            return self._from_library(value, *args)
        return write_dot(self.line, value.detail, value.lanes, *map(self.typed, args))

    def _where(self, value: Value, *args: Value) -> str:
        return self.line(f"select {self.typed(*args)}")

    def _bitcast(self, value: Value, x: Value) -> str:
        instruction = "ptrtoint" if x.dtype == POINTER else "inttoptr" if value.dtype == POINTER else "bitcast"
        return self.line(f"{instruction} {self.typed(x)} to {type_of(value)}")

    def _cast(self, value: Value, x: Value) -> str:
        source, result = x.dtype, value.dtype
        if is_half(source) or is_half(result):
            return self._half_cast(value, x)
        if source.kind == "f" and result.kind == "f":
            instruction = "fpext" if result.itemsize > source.itemsize else "fptrunc"
        elif source.kind == "f":
            # Out of range the result would be poison, which taints even a choice that does not pick it.
            converted = self.line(f"fpto{'s' if result.kind == 'i' else 'u'}i {self.typed(x)} to {type_of(value)}")
            return self.line(f"freeze {type_of(value)} {converted}")
        elif result.kind == "f":
            instruction = "sitofp" if source.kind == "i" else "uitofp"
        elif source == BOOL or result.itemsize > source.itemsize:
            instruction = "sext" if source.kind == "i" else "zext"
        else:
            instruction = "trunc" if result.itemsize < source.itemsize else "bitcast"
        return self.line(f"{instruction} {self.typed(x)} to {type_of(value)}")

    def _half_cast(self, value: Value, x: Value) -> str:
        if not self._target.converts_float16 or {x.dtype, value.dtype} != {np.dtype("f2"), np.dtype("f4")}:
            return self._from_library(value, x)
        half = vector_type("half", x.lanes)
        if is_half(x.dtype):
            return self.line(f"fpext {half} {self.line(f'bitcast {self.typed(x)} to {half}')} to {type_of(value)}")
        return self.line(f"bitcast {half} {self.line(f'fptrunc {self.typed(x)} to {half}')} to {type_of(value)}")

    def _splat(self, value: Value, x: Value) -> str:
        first = self.line(f"insertelement {type_of(value)} poison, {self.typed(x)}, i64 0")
        return self.line(
            f"shufflevector {type_of(value)} {first}, {type_of(value)} poison, <{value.lanes} x i32> zeroinitializer"
        )

    def _extract(self, value: Value, *args: Value) -> str:
        return self.line(f"extractelement {self.typed(*args)}")

    def _insert(self, value: Value, *args: Value) -> str:
        return self.line(f"insertelement {self.typed(*args)}")

    def _shuffle(self, value: Value, *args: Value) -> str:
        return self.line(f"shufflevector {self.typed(*args)}, {_lane_numbers(value.detail)}")

    def _any(self, value: Value, mask: Value) -> str:
        return self.line(f"call i1 @llvm.vector.reduce.or.v{mask.lanes}i1({self.typed(mask)})")

    def _count(self, value: Value, mask: Value) -> str:
        bits = self.line(f"bitcast {self.typed(mask)} to i{mask.lanes}")
        return self.line(f"call i64 @llvm.ctpop.i64(i64 {self.line(f'zext i{mask.lanes} {bits} to i64')})")

    def _partition(self, value: Value, x: Value, mask: Value) -> str:
        bits, operands = 8 * x.dtype.itemsize, (self.typed(x), self.typed(mask))
        parted = write_partition(self.line, self._symbols, x.lanes, bits, *operands, is_x86=self._target.is_x86)
        return self.line(f"bitcast {parted} to {type_of(value)}")

    def _offset(self, value: Value, pointer: Value, elements: Value) -> str:
        return self.line(f"getelementptr i{8 * value.detail}, {self.typed(pointer, elements)}")

    def _mask(self, lanes: int, count: int) -> str:
        return f"<{lanes} x i1> <{', '.join(f'i1 {int(lane < count)}' for lane in range(lanes))}>"

    def _load(self, value: Value, pointer: Value) -> str:
        scalar = "i8" if value.dtype == BOOL else scalar_type(value.dtype)
        lanes, count, whole = value.lanes, value.detail, vector_type(scalar, value.lanes)
        if count == lanes:
            result = self.line(f"load {whole}, {self.typed(pointer)}, align 1")
        elif self._target.has_masks:
            arguments = f"ptr align 1 {self.name(pointer)}, {self._mask(lanes, count)}, {whole} zeroinitializer"
            result = self.line(f"call {whole} @llvm.masked.load.{_mangled(scalar, lanes)}.p0({arguments})")
        else:
            # LLVM makes a load of an odd length from narrower ones, and never reads past it.
            short = f"<{count} x {scalar}>"
            part = self.line(f"load {short}, {self.typed(pointer)}, align 1")
            picks = _lane_numbers(min(lane, count) for lane in range(lanes))
            result = self.line(f"shufflevector {short} {part}, {short} zeroinitializer, {picks}")
        return self.line(f"icmp ne {whole} {result}, zeroinitializer") if value.dtype == BOOL else result

    def _store(self, value: Value, pointer: Value, x: Value) -> str:
        scalar = "i8" if x.dtype == BOOL else scalar_type(x.dtype)
        lanes, count, whole = x.lanes, value.detail, vector_type(scalar, x.lanes)
        data = self.line(f"zext {self.typed(x)} to {whole}") if x.dtype == BOOL else self.name(x)
        # If a register's share of the mask is one lane, LLVM 22 forgets a narrowing cast, and stores too many bytes.
        if count < lanes and self._target.has_masks and count % _FEWEST_LANES != 1:
            arguments = f"{whole} {data}, ptr align 1 {self.name(pointer)}, {self._mask(lanes, count)}"
            return self._statement(f"call void @llvm.masked.store.{_mangled(scalar, lanes)}.p0({arguments})")
        if count < lanes:
            data = self.line(f"shufflevector {whole} {data}, {whole} poison, {_lane_numbers(range(count))}")
            whole = f"<{count} x {scalar}>"
        return self._statement(f"store {whole} {data}, {self.typed(pointer)}, align 1")

    def _load_first(self, value: Value, pointer: Value, count: Value) -> str:
        scalar = "i8" if value.dtype == BOOL else scalar_type(value.dtype)
        whole = vector_type(scalar, value.lanes)
        if self._target.masks(value.dtype):
            arguments = f"ptr align 1 {self.name(pointer)}, {self._first(value.lanes, count)}, {whole} zeroinitializer"
            result = self.line(f"call {whole} @llvm.masked.load.{_mangled(scalar, value.lanes)}.p0({arguments})")
        else:
            staging = self._staged(whole, "zeroinitializer")
            self._copy(staging, self.name(pointer), count, value.dtype)
            result = self.line(f"load {whole}, ptr {staging}")
        return self.line(f"icmp ne {whole} {result}, zeroinitializer") if value.dtype == BOOL else result

    def _store_first(self, value: Value, pointer: Value, x: Value, count: Value) -> str:
        scalar = "i8" if x.dtype == BOOL else scalar_type(x.dtype)
        whole = vector_type(scalar, x.lanes)
        data = self.line(f"zext {self.typed(x)} to {whole}") if x.dtype == BOOL else self.name(x)
        if not self._target.masks(x.dtype):
            return self._copy(self.name(pointer), self._staged(whole, data), count, x.dtype)
        arguments = f"{whole} {data}, ptr align 1 {self.name(pointer)}, {self._first(x.lanes, count)}"
        return self._statement(f"call void @llvm.masked.store.{_mangled(scalar, x.lanes)}.p0({arguments})")

    def _first(self, lanes: int, count: Value) -> str:
        """The mask of that many lanes."""
        whole, narrow = f"<{lanes} x i32>", self.line(f"trunc {self.typed(count)} to i32")
        first = self.line(f"insertelement {whole} poison, i32 {narrow}, i64 0")
        counts = self.line(f"shufflevector {whole} {first}, {whole} poison, {whole} zeroinitializer")
        return f"<{lanes} x i1> {self.line(f'icmp slt {_lane_numbers(range(lanes))}, {counts}')}"

    def _staged(self, whole: str, data: str) -> str:
        """A vector on the stack. Without masks, LLVM would write a branch for each lane."""
        name = f"%staging{len(self.allocations)}"
        self.allocations.append(f"  {name} = alloca {whole}")
        self._statement(f"store {whole} {data}, ptr {name}")
        return name

    def _copy(self, destination: str, source: str, count: Value, dtype: DType) -> str:
        nbytes = self.line(f"mul {self.typed(count)}, {dtype.itemsize}")
        return self._statement(f"call void @llvm.memcpy.p0.p0.i64(ptr {destination}, ptr {source}, i64 {nbytes}, i1 0)")

    def _variable(self, value: Value) -> str:
        return self.line(f"alloca {type_of(value)}")

    def _scratch(self, value: Value) -> str:
        return self.line(f"alloca [{value.detail} x i8], align 64")

    def _get(self, value: Value, slot: Value) -> str:
        return self.line(f"load {type_of(value)}, ptr {self.name(slot)}")

    def _set(self, value: Value, slot: Value, x: Value) -> str:
        return self._statement(f"store {self.typed(x)}, ptr {self.name(slot)}")

    def _call(self, value: Value, callee: Value, *args: Value) -> str:
        if callee.op == "symbol":
            self._symbols[callee.detail] = f"declare {type_of(value)} @{callee.detail}({', '.join(map(type_of, args))})"
        call = f"call {type_of(value)} {self.name(callee)}({self.typed(*args)})"
        return self._statement(call) if value.dtype == VOID else self.line(call)

    def _atomic_load(self, value: Value, pointer: Value) -> str:
        return self.line(f"load atomic {type_of(value)}, {self.typed(pointer)} seq_cst, align 8")

    def _atomic_store(self, value: Value, pointer: Value, x: Value) -> str:
        return self._statement(f"store atomic {self.typed(x, pointer)} {value.detail or 'seq_cst'}, align 8")

    def _compare_swap(self, value: Value, pointer: Value, old: Value, new: Value) -> str:
        pair = self.line(f"cmpxchg {self.typed(pointer, old, new)} seq_cst seq_cst")
        return self.line(f"extractvalue {{{type_of(old)}, i1}} {pair}, 1")

    def _fetch_add(self, value: Value, pointer: Value, amount: Value) -> str:
        return self.line(f"atomicrmw add {self.typed(pointer, amount)} monotonic")

    def _pause(self, value: Value) -> str:
        return self._statement("call void @llvm.x86.sse2.pause()") if self._target.is_x86 else ""

    def _prefetch(self, value: Value, pointer: Value) -> str:
        return self._statement(f"call void @llvm.prefetch.p0({self.typed(pointer)}, i32 0, i32 2, i32 1)")
