"""The loop IR's verifier. `SIGNATURES` specifies the instructions' types, and the interpreter their values."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from graphc.errors import VerifyError
from graphc.ir import BOOL, FLOAT32, FLOAT64, INT64, DType, is_half

from .dots import word_of
from .ir import PARTITIONED_LANES, POINTER, VOID, Block, Forever, Function, If, Loop, Statement, Switch, Value
from .statements import blocks_of, locate, operands_of

_Type: TypeAlias = tuple[DType, int]
"""A dtype and a number of lanes."""

_CLASSES: dict[str, Callable[[DType], bool]] = {
    "void": lambda dtype: dtype == VOID,
    "ptr": lambda dtype: dtype == POINTER,
    "bool": lambda dtype: dtype == BOOL,
    "int64": lambda dtype: dtype == INT64,
    "int": lambda dtype: dtype.kind in "iu",
    "float": lambda dtype: dtype in (FLOAT32, FLOAT64),  # half precision is only moved and cast
    "number": lambda dtype: dtype.kind in "iu" or dtype in (FLOAT32, FLOAT64),
    "bits": lambda dtype: dtype.kind in "biu",
    "ordered": lambda dtype: dtype.kind in "biu" or dtype in (FLOAT32, FLOAT64),
    "data": lambda dtype: dtype not in (VOID, POINTER),
    "any": lambda dtype: dtype != VOID,
}


class Signature(NamedTuple):
    """`types` names classes of dtypes. A class stands for one dtype throughout, and with a prime for a second one.

    In brackets are the lanes: `n` is any number, and `v` and `w` are at least 2. The rest are scalars.
    """

    types: str
    demand: str = ""
    """What else must hold, in words."""
    holds: Callable[[Value], bool] = lambda value: True


def _converts(cast: Value) -> bool:
    source, result = cast.args[0].dtype, cast.dtype
    if is_half(source) or is_half(result):
        return result == FLOAT32 or source in (FLOAT32, FLOAT64)
    return result not in (source, BOOL)


def _keeps_width(bitcast: Value) -> bool:
    source, result = bitcast.args[0].dtype, bitcast.dtype
    if POINTER in (source, result):
        return INT64 in (source, result)
    return source.itemsize == result.itemsize and BOOL not in (source, result)


def _names_a_lane(value: Value) -> bool:
    vector, lane = value.args[0], value.args[-1]
    return lane.op != "const" or 0 <= lane.detail[0] < vector.lanes


def _picks_lanes(shuffle: Value) -> bool:
    picks, lanes = shuffle.detail, shuffle.args[0].lanes
    return len(picks) == shuffle.lanes and all(0 <= pick < 2 * lanes for pick in picks)


def _has_a_table(partition: Value) -> bool:
    return partition.lanes in (2, 4, PARTITIONED_LANES)


def _holds_terms(value: Value) -> bool:
    dot = value.detail
    return [arg.dtype for arg in value.args] == [dot.total, word_of(dot, dot.left), word_of(dot, dot.right)]


def _each(names: str, types: str) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), Signature(types))


_IN_VECTOR = "the lane must be in the vector"
_IN_LANES = "the count must be from 1 to the number of lanes"

SIGNATURES: dict[str, Signature] = {
    **_each("add sub mul", "number[n] number[n] -> number[n]"),
    **_each("neg", "number[n] -> number[n]"),
    **_each("mul_high quot rem divide remainder shift_left shift_right", "int[n] int[n] -> int[n]"),
    **_each("bit_and bit_or bit_xor", "bits[n] bits[n] -> bits[n]"),
    **_each("invert", "bits[n] -> bits[n]"),
    **_each("equal not_equal less less_equal", "ordered[n] ordered[n] -> bool[n]"),
    **_each("abs sqrt floor ceil trunc rint", "float[n] -> float[n]"),
    **_each("exp exp2 expm1 log log2 log10 log1p sin cos tan arctan tanh erf", "float[n] -> float[n]"),
    **_each("div copysign pow arctan2 fmod", "float[n] float[n] -> float[n]"),
    "fma": Signature("float[n] float[n] float[n] -> float[n]"),
    "dot": Signature("number[n] int[n] int'[n] -> number[n]", "the words must be those of its `Dot`", _holds_terms),
    "where": Signature("bool[n] any[n] any[n] -> any[n]"),
    "cast": Signature(
        "data[n] -> data'[n]",
        "the result must be a new dtype other than bool; half precision goes to float32, and comes from wider floats",
        _converts,
    ),
    "bitcast": Signature("any[n] -> any'[n]", "the widths must agree, and a pointer's bits are an int64", _keeps_width),
    # Vectors.
    "splat": Signature("data -> data[v]"),
    "extract": Signature("data[v] int64 -> data", _IN_VECTOR, _names_a_lane),
    "insert": Signature("data[v] data int64 -> data[v]", _IN_VECTOR, _names_a_lane),
    "shuffle": Signature("data[v] data[v] -> data[w]", "each lane must pick one of the operands'", _picks_lanes),
    "any": Signature("bool[v] -> bool"),
    "count": Signature("bool[v] -> int64"),
    "partition": Signature("int[v] bool[v] -> int[v]", f"the lanes must be 2, 4 or {PARTITIONED_LANES}", _has_a_table),
    # Memory.
    "variable": Signature("-> any[n]"),
    "get": Signature("any[n] -> any[n]"),
    "set": Signature("any[n] any[n] -> void"),
    "scratch": Signature("-> ptr", "the size must not be negative", lambda value: value.detail >= 0),
    "offset": Signature("ptr int64 -> ptr", "an element must have a size", lambda value: value.detail > 0),
    "load": Signature("ptr -> any[n]", _IN_LANES, lambda value: 0 < value.detail <= value.lanes),
    "store": Signature("ptr any[n] -> void", _IN_LANES, lambda value: 0 < value.detail <= value.args[1].lanes),
    "load_first": Signature("ptr int64 -> data[v]"),
    "store_first": Signature("ptr data[v] int64 -> void"),
    "prefetch": Signature("ptr -> void"),
    # Threads.
    "atomic_load": Signature("ptr -> int64"),
    "atomic_store": Signature("ptr int64 -> void"),
    "compare_swap": Signature("ptr int64 int64 -> bool"),
    "fetch_add": Signature("ptr int64 -> int64"),
    "pause": Signature("-> void"),
    "break": Signature("-> void"),
}
"""By instruction. `call` and `return` have the signature of their function, and `libm` takes any number of floats."""


def verify(functions: Iterable[Function]) -> None:
    """Raises VerifyError at the first fault. A name that none of the functions has is taken to be imported."""
    module: dict[str, Function] = {}
    for function in functions:
        if module.setdefault(function.name, function) is not function:
            raise VerifyError(f"two functions are named {function.name}")
    for function in module.values():
        if function.result != VOID and _final_return(function) is None:
            raise VerifyError(f"{function.name} has a result, so it must end with a return")
        _verify_block(function.body, set(function.params), function, module, breakable=False)


def _verify_block(
    block: Block, outer: set[Value], function: Function, module: Mapping[str, Function], *, breakable: bool
) -> None:
    defined = set(outer)
    for statement in block.statements:
        for fault in _faults(statement, defined, function, module, breakable):
            raise VerifyError(f"{locate(function, statement)}: {fault}")
        if isinstance(statement, Value):
            defined.add(statement)
            continue
        visible = defined | {statement.index} if isinstance(statement, Loop) else defined
        for inner in blocks_of(statement):
            _verify_block(inner, visible, function, module, breakable=breakable or isinstance(statement, Forever))


def _faults(
    statement: Statement, defined: set[Value], function: Function, module: Mapping[str, Function], breakable: bool
) -> Iterator[str]:
    operands = operands_of(statement)
    accesses_variable = isinstance(statement, Value) and statement.op in ("get", "set")
    for position, operand in enumerate(operands):
        if operand.op == "const" and len(operand.detail) not in (1, operand.lanes):
            yield f"operand {position} must have one number, or one for each lane"
        if operand not in defined and operand.op not in ("const", "symbol"):
            yield f"operand {position} is not defined before this, in an enclosing block"
        if (operand.op == "variable") != (accesses_variable and position == 0):
            yield "a variable is the first operand of get and set, and of nothing else"
    match statement:
        case Value() if statement in defined:
            yield "it is defined twice"
        case Value(op="break") if not breakable:
            yield "it is outside any forever"
        case Value(op="return"):
            expected = [] if function.result == VOID else [_result_type(function)]
            yield from _unless_equal("the result", _types(operands), expected)
        case Value(op="call"):
            yield from _call_faults(statement, module)
        case Value():
            yield from _instruction_faults(statement)
        case If():
            yield from _unless_equal("the condition", _types(operands), [(BOOL, 1)])
        case Loop():
            yield from _unless_equal("the index and bounds", _types([statement.index, *operands]), [(INT64, 1)] * 3)
        case Switch():
            yield from _unless_equal("the selector", _types(operands), [(INT64, 1)])


def _instruction_faults(value: Value) -> Iterator[str]:
    signature = Signature("float[n] " * (len(value.args) + 1)) if value.op == "libm" else SIGNATURES.get(value.op)
    if signature is None:
        yield "there is no such instruction"
    elif not _matches(signature.types, *_types([*value.args, value])):
        yield f"the types must be {signature.types}, not {_text(_types(value.args))} -> {_text(_types([value]))}"
    elif not signature.holds(value):
        yield signature.demand


def _call_faults(call: Value, module: Mapping[str, Function]) -> Iterator[str]:
    yield from _unless_equal("the callee", _types(call.args[:1]), [(POINTER, 1)])
    if any(arg.dtype == VOID for arg in call.args):
        yield "an argument is void"
    if call.args[0].op == "symbol" and (callee := module.get(call.args[0].detail)):
        yield from _unless_equal("the arguments", _types(call.args[1:]), _types(callee.params))
        yield from _unless_equal("the result", _types([call]), [_result_type(callee)])


@cache
def _matches(signature: str, *types: _Type) -> bool:
    patterns = signature.replace("->", "").split()
    dtypes: dict[str, DType] = {}
    widths = {"": 1}
    for pattern, (dtype, lanes) in zip(patterns, types):
        name, _, width = pattern.rstrip("]").partition("[")
        if not _CLASSES[name.rstrip("'")](dtype) or dtypes.setdefault(name, dtype) != dtype:
            return False
        if widths.setdefault(width, lanes) != lanes or lanes < (2 if width in ("v", "w") else 1):
            return False
        if dtype == POINTER and lanes > 1:
            return False
    return len(patterns) == len(types)


def _final_return(function: Function) -> Value | None:
    last = function.body.statements[-1] if function.body.statements else None
    return last if isinstance(last, Value) and last.op == "return" else None


def _result_type(function: Function) -> _Type:
    """A function declares only the dtype. Its last statement gives the lanes."""
    last = _final_return(function)
    return function.result, last.args[0].lanes if last is not None and last.args else 1


def _unless_equal(subject: str, found: list[_Type], expected: list[_Type]) -> Iterator[str]:
    if found != expected:
        yield f"{subject} must be {_text(expected)}, not {_text(found)}"


def _types(values: Iterable[Value]) -> list[_Type]:
    return [(value.dtype, value.lanes) for value in values]


def _text(types: Iterable[_Type]) -> str:
    names = {POINTER: "ptr", VOID: "void"}
    return " ".join(names.get(dtype, dtype.name) + f"[{lanes}]" * (lanes != 1) for dtype, lanes in types) or "nothing"
