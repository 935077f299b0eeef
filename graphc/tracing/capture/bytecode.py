"""What a function's code mentions, read from its instructions."""

import builtins
import dis
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

import numpy as np

_LOOKS_UP_STRINGS = {"getattr", "setattr", "hasattr", "vars", "globals", "attrgetter", "__dict__"}
_ASSIGNS_BY_NAME = {"STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"}
_READS_CELL = {"LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_KEEPS = "STORE_", "RETURN_VALUE", "BUILD_LIST"
_LOADS_CONSTANT = {"LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_SMALL_INT"}
ANY_NAME, ANY_KEY = "<any name>", "<any key>"
_ASSIGNS_BLINDLY = {
    ANY_NAME: {"setattr", "__setattr__", "vars", "globals", "__dict__"},
    ANY_KEY: {"STORE_SUBSCR", "STORE_SLICE", "__setitem__", "update", "append", "appendleft", "extend", "insert"},
}


class Line(NamedTuple):
    names: set[str]
    """Of globals, attributes and closure variables. A class pattern reads attributes, and counts as `getattr`."""
    variables: set[str]
    """Those that are not attributes."""
    compared: set[str | None]
    """For each `is` that may have arrays on both sides: the global on its right, or else None."""


class Mentions(NamedTuple):
    names: frozenset[str]
    """Of globals and attributes."""
    assigned: frozenset[str]
    """The globals, attributes and closure variables that it assigns to, with `ANY_NAME` and `ANY_KEY` for the rest."""
    imports: frozenset[str]
    near_is: frozenset[str]
    """The names on lines that use `is`."""
    stored: frozenset[str]
    """Those whose values go straight into a variable, a list or a result; and `ndarray` unless it is called."""
    lines: dict[int | None, Line]
    """By number. Nested code adds to the lines that it stands on."""


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    imports, near_is, stored, assigned = set[str](), set[str](), set[str](), set[str]()
    lines: dict[int | None, Line] = defaultdict(lambda: Line(set(), set(), set()))
    for part in _with_nested(code):
        instructions, strings = list(dis.get_instructions(part)), names_in(part).difference(part.co_names)
        for step in instructions:
            if step.opcode in dis.hasname or step.opname in _READS_CELL:
                lines[_line(step)].names.update([step.argval], strings)
                lines[_line(step)].variables.update([step.argval] * (step.opname not in ("LOAD_ATTR", "LOAD_METHOD")))
            elif step.opname == "MATCH_CLASS":
                lines[_line(step)].names.add("getattr")
        assigned.update(step.argval for step in instructions if step.opname in _ASSIGNS_BY_NAME)
        words = {*part.co_names, *(step.opname for step in instructions)}
        assigned.update(wildcard for wildcard, signs in _ASSIGNS_BLINDLY.items() if signs & words)
        imports.update(step.argval for step in instructions if step.opname == "IMPORT_NAME")
        pairs = list(itertools.pairwise(instructions))
        stored.update(a.argval for a, b in pairs if a.opcode in dis.hasname and b.opname.startswith(_KEEPS))
        called = {_start(step) for step in instructions if step.opname.startswith("CALL")}
        stored.update(s.argval for s in instructions if s.argval == "ndarray" and _start(s) not in called)
        tests = [right for right, step in pairs if step.opname == "IS_OP" and right.opname not in _LOADS_CONSTANT]
        tested = set(map(_line, tests))
        near_is.update(step.argval for step in instructions if isinstance(step.argval, str) and _line(step) in tested)
        for right in filter(_may_load_an_array, tests):
            lines[_line(right)].compared.add(right.argval if right.opname == "LOAD_GLOBAL" else None)
    names = frozenset[str]().union(*map(names_in, _with_nested(code)))
    return Mentions(names, frozenset(assigned), frozenset(imports), frozenset(near_is), frozenset(stored), dict(lines))


def names_in(code: CodeType) -> set[str]:
    """With its strings, if it looks names up by string."""
    strings = () if _LOOKS_UP_STRINGS.isdisjoint(code.co_names) else code.co_consts
    flat = (item for constant in strings for item in (constant if isinstance(constant, tuple) else [constant]))
    return {*code.co_names, *(item for item in flat if isinstance(item, str))}


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _line(step: dis.Instruction) -> int | None:
    return step.positions.lineno if step.positions else None


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _may_load_an_array(step: dis.Instruction) -> bool:
    name = str(step.argval)
    is_class_or_sentinel = hasattr(builtins, name) or hasattr(np, name) or (len(name) > 2 and name[0].isupper())
    return not (is_class_or_sentinel and step.opname == "LOAD_ATTR")
