"""The loop IR: structured control flow over scalars and explicit vectors.

`verifier.py` lists the instructions with their types, and `interpreter.py` says what each one does.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphc.ir import DType

if TYPE_CHECKING:
    from .builder import Builder

POINTER: DType = np.dtype(object)
VOID: DType = np.dtype("V0")

PARTITIONED_LANES = 8
"""The most that `partition` takes, since it looks its mask up in a table."""


def _operator(name: str, *, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    return (lambda a, b: a.builder.op(name, b, a)) if reflected else (lambda a, b: a.builder.op(name, a, b))


class Value:
    """An instruction, and its result. `==` is identity; compare values with `equals`."""

    __slots__ = ("args", "block", "builder", "detail", "dtype", "lanes", "op")

    def __init__(
        self, builder: Builder, block: Block, op: str, args: tuple[Value, ...], dtype: DType, lanes: int, detail: Any
    ) -> None:
        self.builder, self.block = builder, block
        self.op, self.args, self.detail = op, args, detail
        self.dtype, self.lanes = dtype, lanes

    def equals(self, other: Value | float) -> Value:
        return self.builder.op("equal", self, other)

    def differs(self, other: Value | float) -> Value:
        return self.builder.op("not_equal", self, other)

    def to(self, dtype: DTypeLike) -> Value:
        """A cast. A float that does not fit the integer dtype gives an arbitrary value."""
        return self if self.dtype == dtype else self.builder.pure("cast", (self,), np.dtype(dtype), self.lanes)

    def bits_as(self, dtype: DTypeLike) -> Value:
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
    quot, rem = _operator("quot"), _operator("rem")  # of unsigned numbers, so they are not `//` and `%`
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
    is_cold: bool = False
    """Whether it takes so little of a call's time that it is better compiled quickly than well."""
    instructions: int = 0
    """How many have been built."""
