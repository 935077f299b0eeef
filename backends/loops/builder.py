"""Builds the loop IR. A pure instruction is computed once, outside every loop that it does not depend on."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphc.ir import BOOL, FLOAT64, INT32, INT64, DType
from graphc.ir.sizes import Dim, Size, Symbol, symbols_of
from graphc.ir.sizes.polynomial import Atom, PositivePart, terms_of

from .ir import POINTER, VOID, Block, Forever, Function, If, Loop, Statement, Switch, Value

ValueLike: TypeAlias = Value | float
_Built = TypeVar("_Built")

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


def _unknown_symbol(name: Symbol) -> Value:
    raise AssertionError(f"the size {name} has no value in this function")


class Builder:
    def __init__(self, name: str, result: DType = VOID, *, exported: bool = False, inline: bool = False) -> None:
        self.function = Function(name, result=result, exported=exported, inline=inline)
        self._block = self.function.body
        self.read_symbol: Callable[[Symbol], Value] = _unknown_symbol
        """Gives the value that an open size has throughout the function."""
        self.local_symbols: dict[Symbol, Value] = {}
        """Those that get their values on the way."""
        self._sizes: dict[Dim, Value] = {}
        self._integers: dict[Hashable, Value] = {}
        self._prelude = Block()
        self._front = 0
        """How many statements stand before any control flow."""

    def param(self, dtype: DType, lanes: int = 1, position: int | None = None) -> Value:
        value = Value(self, self.function.body, "param", (), dtype, lanes, None)
        self.function.params.insert(len(self.function.params) if position is None else position, value)
        return value

    def const(self, value: ArrayLike, dtype: DTypeLike = INT64, lanes: int = 1) -> Value:
        """One value for all lanes, which may be an open size, or a sequence with one for each. A pointer is 0."""
        if type(value) is not int:
            return self._constant(value, np.dtype(dtype), lanes)
        if (found := self._integers.get(key := (value, dtype, lanes))) is None:
            found = self._integers[key] = self._constant(value, np.dtype(dtype), lanes)
        return found

    def _constant(self, value: ArrayLike, dtype: DType, lanes: int) -> Value:
        if type(value) is Size:
            return self.splat(self._size(value).to(dtype), lanes)
        array = np.array(value, INT64 if dtype == POINTER else dtype, ndmin=1)
        lanes = max(lanes, len(array))
        key, known = (dtype, lanes, array.tobytes()), self.function.body.known
        if key not in known:
            known[key] = Value(self, self.function.body, "const", (), dtype, lanes, array)
        return known[key]

    def _size(self, size: Dim) -> Value:
        if not symbols_of(size).isdisjoint(self.local_symbols):
            return self._polynomial(size)
        if size not in self._sizes:
            with self.at_entry():
                self._sizes[size] = self._polynomial(size)
        return self._sizes[size]

    def _polynomial(self, size: Dim) -> Value:
        terms = []
        for monomial, factor in sorted(terms_of(size).items(), reverse=True):
            factors = [*map(self._atom, monomial), *[self.const(factor)] * (factor != 1 or not monomial)]
            terms.append(functools.reduce(Value.__mul__, factors))
        return functools.reduce(Value.__add__, terms)

    def _atom(self, atom: Atom) -> Value:
        if type(atom) is Symbol:
            return self.local_symbols[atom] if atom in self.local_symbols else self.read_symbol(atom)
        dividend, *divisor = map(self.const, atom.parts)
        if type(atom) is PositivePart:
            return self.greatest(dividend, 0)
        if divisor[0].op == "const":
            return dividend.quot(divisor[0])
        return self.greatest(dividend, 0).quot(self.greatest(divisor[0], 1))

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is built inside it runs first, whatever branch is being written. It may read only what was, too."""
        body = self.function.body
        if body.known is self._prelude.known:
            yield
            return
        saved = self._block, body.statements, body.known
        self._block, body.statements, body.known = body, [], self._prelude.known
        yield
        built, (self._block, body.statements, body.known) = body.statements, saved
        body.statements[self._front : self._front] = built
        self._front += len(built)

    def divided(self, dividend: Value, divisor: Dim) -> Value:
        """For a dividend from 0 to 2**50. A reciprocal is far quicker than a division by an open size."""
        if type(divisor) is not Size:
            return dividend.quot(divisor)
        with self.at_entry():
            reciprocal = 1.0 / self.greatest(divisor, 1).to(FLOAT64)
        return ((dividend.to(FLOAT64) + 0.5) * reciprocal).to(INT64)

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
        self.function.instructions += 1
        return value

    def once(self, key: Hashable, build: Callable[[], _Built]) -> _Built:
        """Spares building the same pure instructions again in this block."""
        known: dict[Hashable, Any] = self._block.known
        if (value := known.get(key)) is None:
            value = known[key] = build()
        return value

    def effect(
        self, op: str, args: Sequence[Value] = (), dtype: DType = VOID, lanes: int = 1, detail: Hashable = None
    ) -> Value:
        value = Value(self, self._block, op, tuple(args), dtype, lanes, detail)
        self._block.statements.append(value)
        self.function.instructions += 1
        return value

    def reserve(self, op: str, dtype: DType, lanes: int = 1, detail: Hashable = None) -> Value:
        value = Value(self, self.function.body, op, (), dtype, lanes, detail)
        self.function.body.statements.insert(0, value)
        self._front += self.function.body.known is not self._prelude.known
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
        return tuple(
            [
                (o if o.lanes == lanes else self.splat(o, lanes))
                if isinstance(o, Value)
                else self.const(o, dtype, lanes)
                for o in operands
            ]
        )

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

    def lane_numbers(self, lanes: int, dtype: DType = INT64) -> Value:
        return self.const(range(lanes), dtype)

    def any(self, mask: Value) -> Value:
        return mask if mask.lanes == 1 else self.pure("any", (mask,), BOOL, 1)

    def count(self, mask: Value) -> Value:
        return mask.to(INT64) if mask.lanes == 1 else self.pure("count", (mask,), INT64, 1)

    def partition(self, vector: Value, mask: Value) -> Value:
        """The lanes where `mask` is false and then the others, each in their order."""
        return vector if vector.lanes == 1 else self.pure("partition", (vector, mask), vector.dtype, vector.lanes)

    # Memory.

    def offset(self, pointer: Value, elements: int | Value, dtype: DType) -> Value:
        if isinstance(elements, int) and elements == 0:
            return pointer
        return self.pure("offset", (pointer, self._index(elements)), POINTER, 1, dtype.itemsize)

    def load(self, pointer: Value, dtype: DType, lanes: int = 1, count: int = 0, *, constant: bool = False) -> Value:
        """Reads `count` elements, or one for each lane. Memory is `constant` if this function never sees it change."""
        read = self.pure if constant else self.effect
        if type(count) is Size:
            return read("load_first", (pointer, self.const(count)), dtype, lanes)
        return read("load", (pointer,), dtype, lanes, count or lanes)

    def store(self, pointer: Value, value: Value, count: int = 0) -> None:
        if type(count) is Size:
            self.effect("store_first", (pointer, value, self.const(count)))
        else:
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

    def at_end_of(self, block: Block) -> AbstractContextManager[None]:
        return self._inside(block, None)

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
