"""What a function's code mentions, read from its instructions."""

import builtins
import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

import numpy as np

_LOOKS_UP_STRINGS = {"getattr", "setattr", "hasattr", "vars", "globals", "attrgetter", "__dict__"}
_ASSIGNS_BY_NAME = {"STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"}
ANY_NAME, ANY_KEY = "<any name>", "<any key>"
_ASSIGNS_BLINDLY = {
    ANY_NAME: {"setattr", "__setattr__", "vars", "globals", "__dict__"},
    ANY_KEY: {"STORE_SUBSCR", "STORE_SLICE", "__setitem__", "update", "append", "appendleft", "extend", "insert"},
}


class Mentions(NamedTuple):
    names: frozenset[str]
    """Of globals and attributes."""
    assigned: frozenset[str]
    """The globals, attributes and closure variables that it assigns to, with `ANY_NAME` and `ANY_KEY` for the rest."""
    imports: frozenset[str]
    near_is: frozenset[str]
    """The names on lines that use `is`."""
    compares_objects: bool
    """Whether an `is` may have an array on either side."""


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    names, imports, near_is, compares_objects = set[str](), set[str](), set[str](), False
    assigned = set[str]()
    for part in _with_nested(code):
        names.update(part.co_names)
        if not _LOOKS_UP_STRINGS.isdisjoint(part.co_names):
            names.update(constant for constant in part.co_consts if isinstance(constant, str))
        instructions = list(dis.get_instructions(part))
        assigned.update(step.argval for step in instructions if step.opname in _ASSIGNS_BY_NAME)
        words = {*part.co_names, *(step.opname for step in instructions)}
        assigned.update(wildcard for wildcard, signs in _ASSIGNS_BLINDLY.items() if signs & words)
        imports.update(step.argval for step in instructions if step.opname == "IMPORT_NAME")
        tests = [right for right, step in itertools.pairwise(instructions) if step.opname == "IS_OP"]
        lines = {_line(right) for right in tests if right.opname != "LOAD_CONST"}
        near_is.update(step.argval for step in instructions if isinstance(step.argval, str) and _line(step) in lines)
        compares_objects |= any(map(_may_load_an_array, tests))
    return Mentions(frozenset(names), frozenset(assigned), frozenset(imports), frozenset(near_is), compares_objects)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _line(step: dis.Instruction) -> int | None:
    return step.positions.lineno if step.positions else None


def _may_load_an_array(step: dis.Instruction) -> bool:
    name = str(step.argval)
    is_class_or_sentinel = hasattr(builtins, name) or hasattr(np, name) or (len(name) > 2 and name[0].isupper())
    return step.opname != "LOAD_CONST" and not (is_class_or_sentinel and step.opname in ("LOAD_GLOBAL", "LOAD_ATTR"))
