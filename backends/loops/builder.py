"""Builds the loop IR. A pure instruction is computed once, outside every loop that it does not depend on."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphc.ir import BOOL, INT32, INT64, DType

from .ir import POINTER, VOID, Block, Forever, Function, If, Loop, Statement, Switch, Value

ValueLike: TypeAlias = Value | float

_COMPARISONS = "equal", "not_equal", "less", "less_equal"
_FOLDS: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "less": np.less}


class Variable:
    """A mutable local. It ends up in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder: Builder = initial.builder
        self._slot = self._builder.reserve("variable", initial.dtype, initial.lanes)
        self.set(initial)

    def get(self) -> Value:
        return self._builder.effect("get", (self._slot,), self._slot.dtype, self._slot.lanes)

    def set(self, value: ValueLike) -> None:
        self._builder.effect("set", (self._slot, self._builder.like(value, self._slot)))


class Builder:
    def __init__(self, name: str, result: DType = VOID, *, exported: bool = False, inline: bool = False) -> None:
        self.function = Function(name, result=result, exported=exported, inline=inline)
        self._block = self.function.body

    def param(self, dtype: DType, lanes: int = 1, position: int | None = None) -> Value:
        value = Value(self, self.function.body, "param", (), dtype, lanes, None)
        self.function.params.insert(len(self.function.params) if position is None else position, value)
        return value

    def const(self, value: ArrayLike, dtype: DTypeLike = INT64, lanes: int = 1) -> Value:
        """One value for all lanes, or a sequence with one for each. The only pointer constant is 0."""
        dtype = np.dtype(dtype)
        array = np.array(value, INT64 if dtype == POINTER else dtype, ndmin=1)
        lanes = max(lanes, len(array))
        key, known = (dtype, lanes, array.tobytes()), self.function.body.known
        if key not in known:
            known[key] = Value(self, self.function.body, "const", (), dtype, lanes, array)
        return known[key]

    def symbol(self, name: str) -> Value:
        """The address of a function of the module, or of an imported name."""
        return Value(self, self.function.body, "symbol", (), POINTER, 1, name)

    def like(self, value: ValueLike, model: Value) -> Value:
        """A Python number in the dtype of `model`; anything with its lanes."""
        return (
            self.splat(value, model.lanes) if isinstance(value, Value) else self.const(value, model.dtype, model.lanes)
        )

    def pure(self, op: str, args: tuple[Value, ...], dtype: DType, lanes: int, detail: Hashable = None) -> Value:
        key = op, args, dtype, lanes, detail
        depth = max([arg.block.depth for arg in args])
        block, home = self._block, None
        while True:
            if key in block.known:
                return block.known[key]
            if home is None and (block.conditional or block.depth == depth):
                home = block
            if block.parent is None or block.depth <= depth:
                break
            block = block.parent
        assert home is not None, "a value is used outside the block that made it"
        value = home.known[key] = Value(self, home, op, args, dtype, lanes, detail)
        home.statements.append(value)
        return value

    def effect(
        self, op: str, args: Sequence[Value] = (), dtype: DType = VOID, lanes: int = 1, detail: Hashable = None
    ) -> Value:
        value = Value(self, self._block, op, tuple(args), dtype, lanes, detail)
        self._block.statements.append(value)
        return value

    def reserve(self, op: str, dtype: DType, lanes: int = 1, detail: Hashable = None) -> Value:
        value = Value(self, self.function.body, op, (), dtype, lanes, detail)
        self.function.body.statements.insert(0, value)
        return value

    def scratch(self, nbytes: int) -> Value:
        return self.reserve("scratch", POINTER, detail=nbytes)

    # Arithmetic.

    def op(self, name: str, *operands: ValueLike) -> Value:
        """An elementwise instruction. Python numbers take the others' dtype, and scalars are spread over the lanes."""
        args = self._matched(operands)
        if name in _FOLDS and all(arg.op == "const" and arg.dtype == INT64 and arg.lanes == 1 for arg in args):
            return self.const(_FOLDS[name](*(arg.detail for arg in args)), BOOL if name == "less" else INT64)
        return self.pure(name, args, BOOL if name in _COMPARISONS else args[0].dtype, args[0].lanes)

    def libm(self, name: str, *operands: ValueLike) -> Value:
        """The C library's function on doubles, or its twin on floats, for each lane."""
        args = self._matched(operands)
        return self.pure("libm", args, args[0].dtype, args[0].lanes, name)

    def fma(self, a: ValueLike, b: ValueLike, c: ValueLike) -> Value:
        """a * b + c, rounded once where the machine can do that fast."""
        return self.op("fma", a, b, c)

    def where(self, condition: Value, x: ValueLike, y: ValueLike) -> Value:
        x, y = self._matched((x, y), condition.lanes)
        if condition.op == "const" and len(condition.detail) == 1:
            return x if condition.detail[0] else y
        return self.pure("where", (self.splat(condition, x.lanes), x, y), x.dtype, x.lanes)

    def least(self, a: ValueLike, b: ValueLike) -> Value:
        """`a if a < b else b`, so b if either is NaN."""
        return self.where(self.op("less", a, b), a, b)

    def greatest(self, a: ValueLike, b: ValueLike) -> Value:
        """`a if a > b else b`, so b if either is NaN."""
        return self.where(self.op("less", b, a), a, b)

    def _matched(self, operands: Sequence[ValueLike], lanes: int = 1) -> tuple[Value, ...]:
        dtype = INT64
        for operand in operands:
            if type(operand) is Value:
                dtype, lanes = operand.dtype, max(lanes, operand.lanes)
        return tuple([self.splat(o, lanes) if isinstance(o, Value) else self.const(o, dtype, lanes) for o in operands])

    # Vectors.

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        assert value.lanes == 1, f"{value.lanes} lanes meet {lanes}"
        if value.op == "const":
            return self.const(value.detail, value.dtype, lanes)
        return self.pure("splat", (value,), value.dtype, lanes)

    def extract(self, vector: Value, lane: int | Value) -> Value:
        return vector if vector.lanes == 1 else self.pure("extract", (vector, self._index(lane)), vector.dtype, 1)

    def insert(self, vector: Value, lane: int | Value, scalar: Value) -> Value:
        if vector.lanes == 1:
            return scalar
        return self.pure("insert", (vector, scalar, self._index(lane)), vector.dtype, vector.lanes)

    def pack(self, scalars: Sequence[Value], lanes: int) -> Value:
        """A vector that starts with `scalars`, and goes on with zeros."""
        vector = self.const(0, scalars[0].dtype, lanes)
        for lane, scalar in enumerate(scalars):
            vector = self.insert(vector, lane, scalar)
        return vector

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        """Picks from the lanes of `a` followed by those of `b`."""
        if len(lanes) == 1 or a.lanes == 1:
            return self.pack([self.extract((a, b)[lane // a.lanes], lane % a.lanes) for lane in lanes], len(lanes))
        return self.pure("shuffle", (a, b), a.dtype, len(lanes), tuple(lanes))

    def any(self, mask: Value) -> Value:
        return mask if mask.lanes == 1 else self.pure("any", (mask,), BOOL, 1)

    # Memory.

    def offset(self, pointer: Value, elements: int | Value, dtype: DType) -> Value:
        if isinstance(elements, int) and elements == 0:
            return pointer
        return self.pure("offset", (pointer, self._index(elements)), POINTER, 1, dtype.itemsize)

    def load(self, pointer: Value, dtype: DType, lanes: int = 1, count: int = 0, *, constant: bool = False) -> Value:
        """Reads `count` elements, or one for each lane. Memory is `constant` if this function never sees it change."""
        return (self.pure if constant else self.effect)("load", (pointer,), dtype, lanes, count or lanes)

    def store(self, pointer: Value, value: Value, count: int = 0) -> None:
        self.effect("store", (pointer, value), detail=count or value.lanes)

    def call(self, function: str | Value, *args: Value | int, result: DType = VOID, lanes: int = 1) -> Value:
        """Calls a name or an address. A Python int is passed as int64."""
        target = self.symbol(function) if isinstance(function, str) else function
        return self.effect("call", (target, *map(self._index, args)), result, lanes)

    def _index(self, value: int | Value) -> Value:
        return value if isinstance(value, Value) else self.const(value)

    # Control flow.

    @contextmanager
    def _inside(self, block: Block, statement: Statement | None) -> Iterator[None]:
        outer, self._block = self._block, block
        yield
        self._block = outer
        if statement is not None:
            outer.statements.append(statement)  # last, so that what was hoisted stands before it

    @contextmanager
    def loop(self, start: int | Value, stop: int | Value) -> Iterator[Value]:
        body = Block(self._block)
        index = Value(self, body, "index", (), INT64, 1, None)
        with self._inside(body, Loop(index, self._index(start), self._index(stop), body)):
            yield index

    @contextmanager
    def when(self, condition: Value, *, unlikely: bool = False) -> Iterator[None]:
        then = Block(self._block, conditional=True)
        with self._inside(then, If(condition, then, unlikely=unlikely)):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Follows a `when` directly."""
        branch = self._block.statements[-1]
        assert isinstance(branch, If)
        branch.otherwise = Block(self._block, conditional=True)
        with self._inside(branch.otherwise, None):
            yield

    @contextmanager
    def forever(self) -> Iterator[None]:
        body = Block(self._block, conditional=True)
        with self._inside(body, Forever(body)):
            yield

    def leave_if(self, condition: Value) -> None:
        """Leaves the innermost `forever`."""
        with self.when(condition):
            self.effect("break")

    def switch(self, selector: Value) -> Switch:
        self._block.statements.append(statement := Switch(selector))
        return statement

    @contextmanager
    def case(self, switch: Switch, number: int) -> Iterator[None]:
        switch.cases[number] = Block(self._block, conditional=True)
        with self._inside(switch.cases[number], None):
            yield

    def finish(self, result: ValueLike | None = None) -> Function:
        """Returns from the function."""
        if result is not None and not isinstance(result, Value):
            result = self.const(result, self.function.result)
        self.effect("return", () if result is None else (result,))
        return self.function

    def int32(self, value: int) -> Value:
        return self.const(value, INT32)
