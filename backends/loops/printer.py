"""The text of the loop IR."""

from collections.abc import Hashable, Iterator
from functools import cache

from graphc.ir import DType

from .ir import POINTER, VOID, Block, Forever, Function, If, Loop, Switch, Value


def format_function(function: Function) -> str:
    return "\n".join(_Printer().function(function))


def identity_of(function: Function) -> Hashable:
    """Equal for functions that do the same. The text alone does not say of what type a number is."""
    printer = _Printer()
    text = "\n".join(printer.function(function))
    return text, tuple((value.dtype, value.lanes, value.detail.tobytes()) for value in printer.numbers)


class _Printer:
    def __init__(self) -> None:
        self.numbers: list[Value] = []
        self._names: dict[Value, str] = {}

    def function(self, function: Function) -> Iterator[str]:
        params = ", ".join(f"{self._name(param)}: {_type(param)}" for param in function.params)
        yield f"def {function.name}({params}):"
        yield from self._block(function.body, 1)

    def _name(self, value: Value) -> str:
        if value.op == "const":
            self.numbers.append(value)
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
