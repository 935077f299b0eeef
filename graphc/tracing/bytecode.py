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


class Mentions(NamedTuple):
    names: frozenset[str]
    """Of globals and attributes."""
    imports: frozenset[str]
    near_is: frozenset[str]
    """The names on lines that use `is`."""
    compares_objects: bool
    """Whether an `is` may have an array on either side."""


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    names, imports, near_is, compares_objects = set[str](), set[str](), set[str](), False
    for part in _with_nested(code):
        names.update(part.co_names)
        if not _LOOKS_UP_STRINGS.isdisjoint(part.co_names):
            names.update(constant for constant in part.co_consts if isinstance(constant, str))
        instructions = list(dis.get_instructions(part))
        imports.update(step.argval for step in instructions if step.opname == "IMPORT_NAME")
        tests = [right for right, step in itertools.pairwise(instructions) if step.opname == "IS_OP"]
        lines = {_line(right) for right in tests if right.opname != "LOAD_CONST"}
        near_is.update(step.argval for step in instructions if isinstance(step.argval, str) and _line(step) in lines)
        compares_objects |= any(map(_may_load_an_array, tests))
    return Mentions(frozenset(names), frozenset(imports), frozenset(near_is), compares_objects)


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
