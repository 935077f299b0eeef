"""The driver for a pass over the loop IR."""

from collections.abc import Callable

from .ir import Block, Function, If, Loop, Switch, Value
from .statements import blocks_of, operands_of, walk

_WITH_EFFECTS = "call", "fetch_add", "compare_swap"


def rewrite(function: Function, rule: Callable[[Value], Value | None]) -> int:
    """Offers each instruction to `rule`, in order, and returns how many it replaced.

    The rule gives None, or the value to use from there on. What it builds stands right after the instruction.
    """
    replaced: dict[Value, Value] = {}

    def current(value: Value) -> Value:
        return replaced.get(value, value)

    def visit(block: Block) -> None:
        statements, block.statements = block.statements, []
        block.known = {key: x for key, x in block.known.items() if isinstance(x, Value) and x.op == "const"}
        for statement in statements:
            match statement:
                case Value():
                    statement.args = tuple(map(current, statement.args))
                    block.statements.append(statement)
                    with statement.builder.at_end_of(block):
                        if (new := rule(statement)) is not None and new is not statement:
                            replaced[statement] = statement.builder.like(new, statement)
                    continue
                case Loop():
                    statement.start, statement.stop = current(statement.start), current(statement.stop)
                case If():
                    statement.condition = current(statement.condition)
                case Switch():
                    statement.selector = current(statement.selector)
            for inner in blocks_of(statement):
                visit(inner)
            block.statements.append(statement)

    visit(function.body)
    used = {operand for statement in walk(function.body) for operand in operands_of(statement)}
    for value in replaced.keys() - used:
        if value.op not in _WITH_EFFECTS:
            value.block.statements.remove(value)
    return len(replaced)


def constant_of(value: Value) -> float | None:
    """The number that all its lanes hold, if it is a constant."""
    return value.detail[0].item() if value.op == "const" and (value.detail == value.detail[0]).all() else None
