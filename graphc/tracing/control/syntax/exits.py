"""Turns `break`, `continue` and `return` into flags, which a branch can merge like any other variable.

    for x in xs:                      for x in xs:              until <broke 0>
        if x < 0:                         <skips 0> = <broke 0> = False
            if x < -9:                    if x < 0:
                break                         if x < -9:
            x = 0                                 <skips 0> = <broke 0> = True
        total += x                            else:
                                                  x = 0
                                          if not <skips 0>:
                                              total += x

What follows an `if` moves into one side if the other always leaves, and then needs no flag.
"""

import ast
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from .names import assignment, load, own_nodes

RESULT, _RETURNED = "<result>", "<returned>"
_EXITS = ast.Return, ast.Break, ast.Continue


class _Flags(NamedTuple):
    """Those that each kind of exit sets, at one place in a function."""

    skips: str = _RETURNED
    broke: str = _RETURNED
    returned: tuple[str, ...] = (_RETURNED,)


def can_be_lowered(body: Sequence[ast.stmt]) -> bool:
    """A `finally` runs while an exit is under way, and could cancel it."""
    cleanups = [line for node in own_nodes(body) for line in getattr(node, "finalbody", ())]
    return not any(isinstance(node, (*_EXITS, ast.Try, ast.TryStar)) for node in own_nodes(cleanups))


class ExitLowering:
    def __init__(self) -> None:
        self.stops: dict[ast.stmt, str] = {}
        """The flag that ends each loop which has an exit."""
        self._numbers = itertools.count()

    def function(self, body: list[ast.stmt]) -> list[ast.stmt]:
        last = body[-1]
        if not _holds(body[:-1] if isinstance(last, ast.Return) else body, ast.Return):
            return [
                *self._block(body[:-1], _Flags()),
                *([last] if _always_leaves([last]) else self._block([last], _Flags())),
            ]
        whole = body if _always_leaves(body) else [*body, ast.copy_location(ast.Return(None), last)]
        start = assignment([_RETURNED], ast.Constant(False), body[0])
        return [start, *self._block(whole, _Flags()), ast.copy_location(ast.Return(load(RESULT)), last)]

    def _block(self, lines: Sequence[ast.stmt], flags: _Flags) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for position, line in enumerate(lines):
            if not _may_leave([line]):
                lowered += self._statement(line, flags)
                continue
            rest = [] if _always_leaves([line]) else list(lines[position + 1 :])
            if isinstance(line, ast.If) and (_always_leaves(line.body) or _always_leaves(line.orelse)):
                (line.orelse if _always_leaves(line.body) else line.body).extend(rest)
                rest = []
            return [*lowered, *self._statement(line, flags), *_unless(flags.skips, self._block(rest, flags))]
        return lowered

    def _statement(self, line: ast.stmt, flags: _Flags) -> list[ast.stmt]:
        match line:
            case ast.Return(value):
                result = assignment([RESULT], value or ast.Constant(None), line)
                return [result, assignment(flags.returned, ast.Constant(True), line)]
            case ast.Break() | ast.Continue():
                names = [flags.skips, flags.broke] if isinstance(line, ast.Break) else [flags.skips]
                return [assignment(names, ast.Constant(True), line)]
            case ast.For() | ast.While():
                return self._loop(line, flags)
            case ast.If():
                line.body, line.orelse = self._block(line.body, flags), self._block(line.orelse, flags)
            case ast.With():
                line.body = self._block(line.body, flags)
            case ast.Match():
                for case in line.cases:
                    case.body = self._block(case.body, flags)
            case ast.Try() | ast.TryStar():
                self._try(line, flags)
        return [line]

    def _try(self, line: ast.Try | ast.TryStar, flags: _Flags) -> None:
        leaves, cancelled = _may_leave(line.body), _set_by(line.body, flags)
        line.body, line.orelse = self._block(line.body, flags), self._block(line.orelse, flags)
        line.orelse = _unless(flags.skips, line.orelse) if leaves else line.orelse
        line.finalbody = self._block(line.finalbody, flags)
        for handler in line.handlers:
            handler.body = [*_cleared(cancelled, handler), *self._block(handler.body, flags)]

    def _loop(self, loop: ast.For | ast.While, outer: _Flags) -> list[ast.stmt]:
        number = next(self._numbers)
        skips, broke = f"<skips {number}>", f"<broke {number}>"
        flags = _Flags(skips, broke, (*outer.returned, skips, broke))
        names, otherwise, loop.orelse = _set_by(loop.body, flags), self._block(loop.orelse, outer), []
        loop.body = [*_cleared(names, loop), *self._block(loop.body, flags)]
        if broke not in names:
            return [loop, *otherwise]
        self.stops[loop] = broke
        return [*_cleared([broke], loop), loop, *_unless(broke, otherwise)]


def _cleared(names: Sequence[str], at: ast.AST) -> list[ast.stmt]:
    return [assignment(names, ast.Constant(False), at)] if names else []


def _set_by(lines: Sequence[ast.stmt], flags: _Flags) -> list[str]:
    if _holds(lines, ast.Return):
        return list(flags.returned)
    exits = set(map(type, _jumps(lines)))
    return [flags.skips] * bool(exits) + [flags.broke] * (ast.Break in exits)


def _unless(flag: str, lines: list[ast.stmt]) -> list[ast.stmt]:
    return [ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), load(flag)), lines, []), lines[0])] if lines else []


def _holds(lines: Sequence[ast.stmt], kind: type[ast.stmt]) -> bool:
    return any(isinstance(node, kind) for node in own_nodes(lines))


def _jumps(lines: Sequence[ast.stmt]) -> set[ast.Break | ast.Continue]:
    """The `break` and `continue` statements that belong to a loop around the lines."""
    nodes = list(own_nodes(lines))
    inner = own_nodes(line for node in nodes if isinstance(node, ast.For | ast.While) for line in node.body)
    return {node for node in nodes if isinstance(node, ast.Break | ast.Continue)}.difference(inner)


def _may_leave(lines: Sequence[ast.stmt]) -> bool:
    return _holds(lines, ast.Return) or bool(_jumps(lines))


def _always_leaves(lines: Sequence[ast.stmt]) -> bool:
    return any(
        _always_leaves(line.body) and _always_leaves(line.orelse)
        if isinstance(line, ast.If)
        else isinstance(line, _EXITS)
        for line in lines
    )
