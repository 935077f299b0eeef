"""The loop IR: structured control flow over scalars and explicit vectors.

Arithmetic instructions are named after the graph's elementwise ops. The others are:

    const, param, index      values that need no computing
    quot, rem                division of integers that are not negative; divide, remainder: C's signed division
    splat, shuffle           vectors from a scalar, and from the lanes of two vectors
    extract, insert, any     one lane; whether any lane is true
    offset                   a pointer, some elements further on
    load, store              the first `detail` lanes, at consecutive addresses
    variable, get, set       a mutable local;  scratch: memory on the stack
    symbol, call, return     the address of a name, and functions
    atomic_load, atomic_store, compare_swap, fetch_add, pause, prefetch
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from graphc.ir import DType

POINTER: DType = np.dtype(object)
VOID: DType = np.dtype("V0")


def _operator(name: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    return (lambda a, b: a.builder.op(name, b, a)) if reflected else (lambda a, b: a.builder.op(name, a, b))


class Value:
    """An instruction, and its result. `==` is identity; compare values with `equals`."""

    __slots__ = ("args", "block", "builder", "detail", "dtype", "lanes", "op")

    def __init__(
        self, builder: Any, block: Block, op: str, args: tuple[Value, ...], dtype: DType, lanes: int, detail: Any
    ) -> None:
        self.builder, self.block = builder, block
        self.op, self.args, self.detail = op, args, detail
        self.dtype, self.lanes = dtype, lanes

    def equals(self, other: Any) -> Value:
        return self.builder.op("equal", self, other)

    def differs(self, other: Any) -> Value:
        return self.builder.op("not_equal", self, other)

    def to(self, dtype: Any) -> Value:
        """A cast. A float that does not fit the integer dtype gives an arbitrary value."""
        return self if self.dtype == dtype else self.builder.pure("cast", (self,), np.dtype(dtype), self.lanes)

    def bits_as(self, dtype: Any) -> Value:
        return self if self.dtype == dtype else self.builder.pure("bitcast", (self,), np.dtype(dtype), self.lanes)

    def __bool__(self) -> bool:
        raise TypeError("a value is only known at run time; use builder.when or builder.where")

    def __neg__(self) -> Value:
        return self.builder.op("neg", self)

    def __invert__(self) -> Value:
        return self.builder.op("invert", self)

    def __abs__(self) -> Value:
        return self.builder.op("abs", self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __mod__ = _operator("quot"), _operator("rem")
    __and__, __or__, __xor__ = _operator("bit_and"), _operator("bit_or"), _operator("bit_xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)


@dataclass(eq=False)
class Block:
    parent: Block | None = None
    conditional: bool = False
    """Nothing is hoisted out of a block that may not run."""
    statements: list[Statement] = field(default_factory=list)
    known: dict[Hashable, Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.depth: int = self.parent.depth + 1 if self.parent else 0


@dataclass(eq=False)
class Loop:
    index: Value
    start: Value
    stop: Value
    body: Block


@dataclass(eq=False)
class If:
    condition: Value
    then: Block
    otherwise: Block | None = None
    unlikely: bool = False


@dataclass(eq=False)
class Forever:
    """Repeats until a `break` or a `return`."""

    body: Block


@dataclass(eq=False)
class Switch:
    selector: Value
    cases: dict[int, Block] = field(default_factory=dict)


Statement: TypeAlias = Value | Loop | If | Forever | Switch


@dataclass(eq=False)
class Function:
    name: str
    params: list[Value] = field(default_factory=list)
    result: DType = VOID
    body: Block = field(default_factory=Block)
    exported: bool = False
    inline: bool = False

    def __str__(self) -> str:
        return "\n".join(_Printer().function(self))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}

    def function(self, function: Function) -> Iterator[str]:
        params = ", ".join(f"{self._name(param)}: {_type(param)}" for param in function.params)
        yield f"def {function.name}({params}):"
        yield from self._block(function.body, 1)

    def _name(self, value: Value) -> str:
        if value.op == "const":
            return str(value.detail[0] if len(value.detail) == 1 else [str(v) for v in value.detail]).replace("'", "")
        if value.op == "symbol":
            return value.detail
        if value not in self._names:
            self._names[value] = f"{value.op[0] if value.op in ('param', 'index') else 'v'}{len(self._names)}"
        return self._names[value]

    def _block(self, block: Block, depth: int) -> Iterator[str]:
        indent = "  " * depth
        for statement in block.statements:
            match statement:
                case Loop(index, start, stop, body):
                    yield f"{indent}for {self._name(index)} in {self._name(start)}..{self._name(stop)}:"
                    yield from self._block(body, depth + 1)
                case If(condition, then, otherwise):
                    yield f"{indent}if {self._name(condition)}:"
                    yield from self._block(then, depth + 1)
                    if otherwise:
                        yield f"{indent}else:"
                        yield from self._block(otherwise, depth + 1)
                case Forever(body):
                    yield f"{indent}forever:"
                    yield from self._block(body, depth + 1)
                case Switch(selector, cases):
                    for number, body in cases.items():
                        yield f"{indent}case {self._name(selector)} == {number}:"
                        yield from self._block(body, depth + 1)
                case Value():
                    yield indent + self._instruction(statement)

    def _instruction(self, value: Value) -> str:
        parts = [*map(self._name, value.args), *([str(value.detail)] if value.detail is not None else [])]
        call = f"{value.op}({', '.join(parts)})"
        return call if value.dtype == VOID else f"{self._name(value)}: {_type(value)} = {call}"


def _type(value: Value) -> str:
    return _type_name(value.dtype, value.lanes)


@cache
def _type_name(dtype: DType, lanes: int) -> str:
    name = "ptr" if dtype == POINTER else dtype.name
    return name if lanes == 1 else f"{name}x{lanes}"
