"""The loop IR's interpreter. It defines each instruction in NumPy, and reports undefined behaviour.

Kernels read unwritten memory on purpose where they drop the lanes later, as between the elements of a strided load.
So such lanes are *poison*: they spread through arithmetic, `where` and `shuffle` can discard them, and any other use
is an error. A float that is cast to an integer that cannot hold it is poison too.
"""

import ctypes
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, NoReturn, TypeAlias, cast

import numpy as np

from graphc.errors import GraphcError
from graphc.ir import BOOL, FLOAT32, Array

from .foreign import calls_foreign, foreign_address
from .ir import POINTER, VOID, Block, Forever, Function, If, Loop, Statement, Switch, Value
from .pointers import NULL, Fault, Pointer, allocate
from .statements import locate, operands_of, walk


class ExecutionError(GraphcError):
    """A function of the loop IR did what is undefined."""


class Poisoned(NamedTuple):
    """A value with poison in the lanes of `mask`, which the instruction `source` made."""

    lanes: Array
    mask: Array
    source: Value
    reason: str


@dataclass
class _Cell:
    """A variable."""

    content: "Datum"


Datum: TypeAlias = Array | np.generic | Poisoned | Pointer | _Cell | str | None
"""What a value is at run time. A scalar is a NumPy scalar, and a symbol is its name."""

Definition: TypeAlias = Callable[..., Datum]
_Frame: TypeAlias = dict[Statement, Datum]


class _Break(Exception):
    pass


class _Return(Exception):
    pass


def _leave(signal: type[Exception], *result: Datum) -> NoReturn:
    raise signal(*result)


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _divide(a: Array, b: Array) -> Array:
    """As C does: it rounds towards zero."""
    if not b.all():
        raise Fault("integer division by zero")
    if a.dtype.kind == "i" and ((a == np.iinfo(a.dtype).min) & (b == -1)).any():
        raise Fault("the quotient overflows")
    return (a - np.fmod(a, b)) // b


def _mul_high(a: Array, b: Array) -> Array:
    """The upper half of the product of unsigned numbers."""
    x, y = (np.asarray(_unsigned(factor)).astype(object) for factor in (a, b))
    return np.array(x * y >> 8 * a.itemsize, f"u{a.itemsize}").view(a.dtype)[()]


def _quot(a: Array, b: Array) -> Array:
    if not a.ndim and a >= 0 and b > 0:  # a quick path for indices
        return a // b
    return _divide(_unsigned(a), _unsigned(b)).view(a.dtype)


def _places(places: Array) -> Array:
    if (_unsigned(places) >= 8 * places.itemsize).any():
        raise Fault(f"a shift of {8 * places.itemsize} bits by {places} places")
    return places


def _where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y) if condition.ndim else x if condition else y


def _libm(value: Value, *operands: Array) -> Datum:
    number = np.ctypeslib.as_ctypes_type(value.dtype)
    name = value.detail + "f" * (value.dtype == FLOAT32)
    function = ctypes.CFUNCTYPE(number, *[number] * len(operands))((name, ctypes.CDLL(None)))
    return np.vectorize(function, [value.dtype])(*operands)[()]


def _foreign_call(value: Value, symbol: str, *arguments: Array | Pointer | str) -> Datum:
    """The function really runs, so nothing checks what it reads and writes. An exception that it sets is raised."""

    def c_type(of: Value) -> type:
        return ctypes.c_ssize_t if of.dtype == POINTER else np.ctypeslib.as_ctypes_type(of.dtype)

    prototype = ctypes.PYFUNCTYPE(None if value.dtype == VOID else c_type(value), *map(c_type, value.args[1:]))
    numbers = (
        x.bits() if isinstance(x, Pointer) else foreign_address(x) if isinstance(x, str) else x.item()
        for x in arguments
    )
    result = prototype(foreign_address(symbol))(*numbers)
    for x in arguments:
        if isinstance(x, Pointer):
            x.count_as_written()
    if value.dtype == VOID:
        return None
    return NULL.plus(result) if value.dtype == POINTER else value.dtype.type(result)


def _dot(value: Value, total: Array, *words: Array) -> Array:
    dot = value.detail
    left, right = (np.ravel(x).view(dtype).reshape(-1, dot.terms) for x, dtype in zip(words, (dot.left, dot.right)))
    left, right = left.astype(dot.total), right.astype(dot.total)
    if dot.limit and np.abs(right).max() > dot.limit:
        raise Fault(f"{dot.name} may saturate on a term of {np.abs(right).max()}")
    return total + (left * right).sum(axis=1, dtype=dot.total).reshape(total.shape)


def _cast(value: Value, x: Array) -> Datum:
    if x.dtype.kind != "f" or value.dtype.kind not in "iu":
        return x.astype(value.dtype)
    limits, whole = np.iinfo(value.dtype), np.trunc(x)
    fits = (whole >= float(limits.min)) & (whole < float(limits.max + 1))
    return _poison(x.astype(value.dtype), ~fits, value, "a float does not fit the integer")


def _bitcast(value: Value, x: Array | Pointer) -> Datum:
    """A pointer that is made from an integer reaches nothing."""
    if isinstance(x, Pointer):
        return np.int64(x.bits())
    return NULL.plus(int(x)) if value.dtype == POINTER else x.view(value.dtype)


def _lane(vector: Array, lane: np.int64) -> np.int64:
    if not 0 <= lane < len(vector):
        raise Fault(f"a vector of {len(vector)} has no lane {lane}")
    return lane


def _count(count: np.int64, lanes: int) -> int:
    if not 0 < count <= lanes:
        raise Fault(f"a vector of {lanes} has no first {count} lanes")
    return int(count)


def _insert(value: Value, vector: Array, x: np.generic, lane: np.int64) -> Array:
    result = vector.copy()
    result[_lane(vector, lane)] = x
    return result


def _load(value: Value, pointer: Pointer, count: int) -> Datum:
    """The lanes after the first `count` are zero."""
    if value.dtype == POINTER:
        return pointer.read_pointer()
    size = value.dtype.itemsize
    data, written = pointer.read(count * size)
    data = data.ljust(value.lanes * size, b"\0")
    lanes = np.frombuffer(data, np.uint8) != 0 if value.dtype == BOOL else np.frombuffer(data, value.dtype)
    own = slice(None) if value.lanes > 1 else 0
    if 0 not in written:
        return lanes[own]
    mask = np.array([0 in written[start : start + size] for start in range(0, len(data), size)])
    return Poisoned(lanes[own], mask[own], value, f"it reads unwritten memory in {pointer.describe(count * size)}")


def _store(pointer: Pointer, x: Array | np.generic | Pointer | str, count: int = 1) -> None:
    if isinstance(x, Pointer | str):
        pointer.write_pointer(x if isinstance(x, Pointer) else NULL.plus(foreign_address(x)))
    else:
        pointer.write(np.asarray(x).tobytes()[: count * x.itemsize])


def _update(pointer: Pointer, new: Callable[[np.int64], np.int64]) -> np.int64:
    """An atomic read, change and write. It returns what it read."""
    data, written = pointer.read(8)
    if 0 in written:
        raise Fault(f"it reads unwritten memory in {pointer.describe(8)}")
    _store(pointer, new(old := np.frombuffer(data, np.int64)[0]))
    return old


ARITHMETIC: dict[str, Definition] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "fma": lambda a, b, c: a * b + c,  # a machine may also round only once
    "mul_high": _mul_high,
    "quot": _quot,
    "rem": lambda a, b: a - _quot(a, b) * b,
    "divide": _divide,
    "remainder": lambda a, b: a - _divide(a, b) * b,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "invert": operator.invert,
    "shift_left": lambda x, places: x << _places(places),
    "shift_right": lambda x, places: x >> _places(places),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": _where,
    "erf": lambda x: np.vectorize(math.erf, [x.dtype])(x)[()],
    **{name: getattr(np, name) for name in ("abs", "copysign", "sqrt", "floor", "ceil", "trunc", "rint", "pow")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "arctan", "arctan2", "tanh", "fmod")},
}
"""Functions of the operands, lane by lane."""

INSTRUCTIONS: dict[str, Definition] = {
    "libm": _libm,
    "cast": _cast,
    "dot": _dot,
    "bitcast": _bitcast,
    "splat": lambda value, x: x.repeat(value.lanes),
    "extract": lambda value, vector, lane: vector[_lane(vector, lane)],
    "insert": _insert,
    "shuffle": lambda value, a, b: np.concatenate((a, b)).take(value.detail),
    "any": lambda value, mask: mask.any(),
    "count": lambda value, mask: mask.sum(dtype=np.int64),
    "partition": lambda value, x, mask: np.concatenate((x[~mask], x[mask])),
    "variable": lambda value: _Cell(_unset(value)),
    "get": lambda value, cell: cell.content,
    "set": lambda value, cell, x: setattr(cell, "content", x),
    "scratch": lambda value: allocate("scratch memory", value.detail),
    "offset": lambda value, pointer, elements: pointer.plus(int(elements) * value.detail),
    "load": lambda value, pointer: _load(value, pointer, value.detail),
    "store": lambda value, pointer, x: _store(pointer, x, value.detail),
    "load_first": lambda value, pointer, count: _load(value, pointer, _count(count, value.lanes)),
    "store_first": lambda value, pointer, x, count: _store(pointer, x, _count(count, len(x))),
    "prefetch": lambda value, pointer: None,
    "atomic_load": lambda value, pointer: _load(value, pointer, 1),
    "atomic_store": lambda value, pointer, x: _store(pointer, x),
    "compare_swap": lambda value, pointer, old, new: _update(pointer, lambda x: new if x == old else x) == old,
    "fetch_add": lambda value, pointer, amount: _update(pointer, lambda x: x + amount),
    "pause": lambda value: None,
    "break": lambda value: _leave(_Break),
    "return": lambda value, result=None: _leave(_Return, result),
}
"""The others, as functions of the instruction and its operands. `call` belongs to the Interpreter."""


def _poison(lanes: Array, mask: Array, source: Value, reason: str) -> Datum:
    return Poisoned(lanes, mask, source, reason) if mask.any() else lanes


def _unset(variable: Value) -> Datum:
    if variable.dtype == POINTER:
        return NULL
    shape = (variable.lanes,) if variable.lanes > 1 else ()
    return Poisoned(np.zeros(shape, variable.dtype)[()], np.ones(shape, BOOL)[()], variable, "it was never set")


def _with_poison(function: Function, statement: Statement, define: Definition, operands: list[Datum]) -> Datum:
    """Runs a statement that has poison in an operand. What moves lanes moves their masks in the same way."""
    compute = cast(Callable[..., Array], define)
    first = next(x for x in operands if isinstance(x, Poisoned))
    lanes = [x.lanes if isinstance(x, Poisoned) else x for x in operands]
    masks = [x.mask if isinstance(x, Poisoned) else np.zeros(getattr(x, "shape", ()), BOOL)[()] for x in operands]
    match statement:
        case Value(op="set"):
            return define(*operands)
        case Value(op="store") if not np.ravel(masks[1])[: statement.detail].any():
            return define(*lanes)
        case Value(op="store_first") if not masks[2] and not masks[1][: lanes[2]].any():
            return define(*lanes)
        case Value(op="splat" | "shuffle" | "any"):
            mask = compute(*masks)
        case Value(op="extract" | "insert") if not masks[-1]:
            mask = compute(*masks[:-1], lanes[-1])
        case Value(op="where") if statement.dtype != POINTER:
            mask = masks[0] | compute(lanes[0], *masks[1:])
        case Value(op=op) if op in (*ARITHMETIC, "libm", "cast", "bitcast", "dot") and statement.dtype != POINTER:
            mask = reduce(operator.or_, masks)
        case _:
            raise Fault(f"it uses poison from {locate(function, first.source)}: {first.reason}")
    result: Array | Poisoned = compute(*lanes)
    if isinstance(result, Poisoned):
        return result._replace(mask=result.mask | mask)
    return _poison(result, mask, first.source, first.reason)


def _literal(value: Value) -> Datum:
    if value.op == "symbol":
        return value.detail
    if value.dtype == POINTER:
        return NULL
    return np.resize(value.detail, value.lanes) if value.lanes > 1 else value.detail[0]


class Interpreter:
    """Runs verified functions, on one thread. `imports` stand in for the names that they call and do not define."""

    def __init__(self, functions: Iterable[Function], imports: Mapping[str, Definition] | None = None) -> None:
        self._callees = {function.name: self._function(function) for function in functions} | dict(imports or {})

    def call(self, name: str, *arguments: Datum) -> Datum:
        with np.errstate(all="ignore"):
            return self._callees[name](*arguments)

    def define(self, value: Value) -> Definition:
        """The function from an instruction's operands to its result."""
        if value.op == "call":
            return partial(_foreign_call, value) if calls_foreign(value) else self._call
        return ARITHMETIC.get(value.op) or partial(INSTRUCTIONS[value.op], value)

    def _call(self, callee: str | Pointer, *arguments: Datum) -> Datum:
        if isinstance(callee, Pointer):
            raise Fault(f"it calls an address in {callee.allocation.name}")
        if callee not in self._callees:
            raise Fault(f"no function is named {callee}")
        return self._callees[callee](*arguments)

    def _function(self, function: Function) -> Definition:
        used = {operand for statement in walk(function.body) for operand in operands_of(statement)}
        literals: _Frame = {value: _literal(value) for value in used if value.op in ("const", "symbol")}
        body = self._block(function, function.body)

        def run(*arguments: Datum) -> Datum:
            try:
                body(literals | dict(zip(function.params, arguments, strict=True)))
            except _Return as signal:
                return signal.args[0]
            return None

        return run

    def _block(self, function: Function, block: Block) -> Callable[[_Frame], None]:
        steps = [
            (each, operands_of(each), self.define(each) if isinstance(each, Value) else self._control(function, each))
            for each in block.statements
        ]

        def run(frame: _Frame) -> None:
            fetch = frame.__getitem__
            for statement, uses, define in steps:
                operands = [*map(fetch, uses)]
                try:
                    if Poisoned in map(type, operands):
                        frame[statement] = _with_poison(function, statement, define, operands)
                    elif type(statement) is Value:
                        frame[statement] = define(*operands)
                    else:
                        define(frame, *operands)
                except Fault as fault:
                    raise ExecutionError(f"{locate(function, statement)}: {fault}") from None

        return run

    def _control(self, function: Function, statement: Loop | If | Forever | Switch) -> Definition:
        """A function of the frame and the statement's operands."""
        match statement:
            case Loop(index=index, body=body):
                return partial(_loop, index, self._block(function, body))
            case Forever(body):
                return partial(_forever, self._block(function, body))
            case If(_, then, otherwise):
                arms = [self._block(function, arm) for arm in (otherwise or Block(), then)]
                return lambda frame, condition: arms[bool(condition)](frame)
            case Switch(_, blocks):
                cases = {number: self._block(function, block) for number, block in blocks.items()}
                return lambda frame, selector: cases[selector](frame) if selector in cases else None


def _loop(index: Value, body: Callable[[_Frame], None], frame: _Frame, start: np.int64, stop: np.int64) -> None:
    for number in range(start, stop):
        frame[index] = np.int64(number)
        body(frame)


def _forever(body: Callable[[_Frame], None], frame: _Frame) -> None:
    with suppress(_Break):
        while True:
            body(frame)
