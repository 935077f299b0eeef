"""From a function's code to its source, and back to code with the control flow rewritten."""

import __future__

import ast
import dis
import functools
import linecache
import re
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType

from .outlining import OUTLINED, OUTLINED_NAMES, STATEMENTS, rewrite

_CONTROL = re.compile("JUMP|FOR_ITER|UNARY_NOT|RAISE_VARARGS|IS_OP|CONTAINS_OP")
_CONTROL_OPCODES = frozenset(opcode for name, opcode in dis.opmap.items() if _CONTROL.search(name))
_SIGNIFICANT = re.compile("(LOAD|STORE|DELETE|UNARY|BINARY|COMPARE|IS|CONTAINS|IMPORT)_|.*IF_")
_OUTLINED_SCOPES = re.compile("|".join(rf"{name}\.<locals>\." for name in OUTLINED_NAMES))


def rewritten_code(function: FunctionType, statements: object) -> CodeType | None:
    """None if it has no control flow, has been rewritten, or has no source that is still its own."""
    code = function.__code__
    parts = list(_with_nested(code))
    if all(_CONTROL_OPCODES.isdisjoint(part.co_code[::2]) for part in parts):
        return None
    if any(constant is statements for part in parts for constant in part.co_consts):
        return None
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    return _rewritten(code, code.co_filename, "".join(lines), statements) if lines else None


@functools.lru_cache(maxsize=4096)
def _rewritten(code: CodeType, file: str, source: str, statements: object) -> CodeType | None:
    """Only the statement of the module that holds the function is compiled, which gives it its scopes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            holder = _statement_at(source, code.co_firstlineno)
            plain = _counterpart(code, holder)
            if plain is None or _fingerprint(plain, holder, code) != _fingerprint(code, holder, code):
                return None
            rewrite(holder)
            found = _counterpart(code, holder)
    except (SyntaxError, RecursionError):  # the file has been edited, or it nests too deeply
        return None
    return found and _finished(found, statements, code.co_name)


def _statement_at(source: str, line: int) -> ast.Module:
    """A tree of its own, since it will be changed."""
    first, last = next((span for span in _spans(source) if span[0] <= line <= span[1]), (1, 0))
    return ast.parse("\n" * (first - 1) + "\n".join(source.split("\n")[first - 1 : last]))


@functools.lru_cache(maxsize=64)
def _spans(source: str) -> list[tuple[int, int]]:
    """The first and the last line of each of a module's statements."""
    return [
        (min(part.lineno for part in (line, *getattr(line, "decorator_list", ()))), line.end_lineno or 0)
        for line in ast.parse(source).body
    ]


def _counterpart(code: CodeType, module: ast.Module) -> CodeType | None:
    flags = code.co_flags & __future__.annotations.compiler_flag
    parts = _with_nested(compile(module, code.co_filename, "exec", flags, dont_inherit=True))
    return next(
        (part for part in parts if OUTLINED not in part.co_varnames and _identity(part) == _identity(code)), None
    )


def _identity(code: CodeType) -> object:
    """Several lambdas may stand on one line, and then their first columns tell them apart."""
    starts = ((line, column) for line, _, column, end in code.co_positions() if line and column and column != end)
    return code.co_name, code.co_firstlineno, code.co_freevars, code.co_name == "<lambda>" and min(starts, default=None)


def _fingerprint(code: CodeType, module: ast.Module, running: CodeType) -> set[object]:
    """What its instructions do, and where. A test runner may have rewritten the assertions of the `running` code."""
    is_instrumented = any(name.startswith("@") for part in _with_nested(running) for name in part.co_varnames)
    assertions = (node for node in ast.walk(module) if isinstance(node, ast.Assert)) if is_instrumented else ()
    skipped = {line for node in assertions for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    return {
        (_kind_of(step), step.positions.end_lineno, step.positions.end_col_offset)
        for part in _with_nested(code)
        for step in dis.get_instructions(part)
        if step.positions and step.positions.lineno not in skipped and _SIGNIFICANT.match(step.opname)
        if not isinstance(step.argval, CodeType) and not (is_instrumented and step.argval is None)
    }


def _kind_of(step: dis.Instruction) -> object:
    """The compiler calls a method in one way if its module was imported nearby, and in another if not."""
    if step.opcode in dis.hasjrel:
        return None
    return step.opname.partition("_")[0], step.argval if step.opcode in dis.hasconst else str(step.argval)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _finished(code: CodeType, statements: object, enclosing: str) -> CodeType:
    """With the module in place of its name, and with outlined functions named as the one that they came from."""
    name = enclosing if OUTLINED in code.co_varnames else code.co_name

    def finished(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _finished(constant, statements, name)
        return statements if type(constant) is str and constant == STATEMENTS else constant

    qualified = _OUTLINED_SCOPES.sub("", code.co_qualname)
    return code.replace(co_consts=tuple(map(finished, code.co_consts)), co_name=name, co_qualname=qualified)
