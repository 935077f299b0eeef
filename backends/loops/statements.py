"""Walks the statements of a function, and names one of them in an error."""

from collections.abc import Iterator

from .ir import Block, Forever, Function, If, Loop, Statement, Switch, Value
from .printer import format_function


def operands_of(statement: Statement) -> tuple[Value, ...]:
    match statement:
        case Value():
            return statement.args
        case Loop():
            return statement.start, statement.stop
        case If():
            return (statement.condition,)
        case Switch():
            return (statement.selector,)
    return ()


def blocks_of(statement: Statement) -> list[Block]:
    match statement:
        case Loop() | Forever():
            return [statement.body]
        case If():
            return [statement.then, statement.otherwise] if statement.otherwise else [statement.then]
        case Switch():
            return list(statement.cases.values())
    return []


def walk(block: Block) -> Iterator[Statement]:
    """In the order in which they are printed."""
    for statement in block.statements:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def locate(function: Function, statement: Statement) -> str:
    """Such as "kernel0, line 3, `store(p0, v1, 8)`". The line is that of its listing."""
    if isinstance(statement, Switch):  # only its cases are printed
        return f"{function.name}, a switch"
    lines = enumerate(map(str.strip, format_function(function).splitlines()), 1)
    own = [(number, line) for number, line in lines if not line.startswith(("def ", "else:", "case "))]
    number, line = own[[each for each in walk(function.body) if not isinstance(each, Switch)].index(statement)]
    return f"{function.name}, line {number}, `{line}`"
