"""Finds the variables that a branch or a loop sets in vain, which need no merging and may be of any type."""

import ast
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet

from .names import bound_in, own_nodes, read_in


class Liveness:
    """For a function whose exits have become flags."""

    def __init__(self, body: Sequence[ast.stmt], always: AbstractSet[str], stops: Mapping[ast.stmt, str]) -> None:
        self.dead: dict[ast.stmt, frozenset[str]] = {}
        """What nothing reads after a branch, or after any step of a loop."""
        self.unread: dict[ast.stmt, frozenset[str]] = {}
        """What it sets that is read only after the outermost loop around it."""
        self._stops = stops
        self._block(body, frozenset(), frozenset(always), None)

    def _block(
        self, lines: Sequence[ast.stmt], live: frozenset[str], always: frozenset[str], looping: frozenset[str] | None
    ) -> frozenset[str]:
        """What is live before the lines, given what is after them. `looping` is what the outermost loop reads."""
        for line in reversed(lines):
            live = self._statement(line, live, always, looping)
        return live

    def _statement(
        self, line: ast.stmt, live: frozenset[str], always: frozenset[str], looping: frozenset[str] | None
    ) -> frozenset[str]:
        match line:
            case ast.If(test, then, otherwise):
                self._note(line, live | always, looping)
                sides = (self._block(side, live, always, looping) for side in (then, otherwise))
                return frozenset(read_in([test])).union(*sides)
            case ast.For() | ast.While():
                return self._loop(line, live, always, looping or always.union(read_in([line])))
            case ast.With(items, body):
                return self._block(body, live, always, looping).difference(bound_in(items)).union(read_in(items))
            case ast.Match(subject, cases):
                tests = read_in([subject, *(part for case in cases for part in (case.pattern, case.guard))])
                return live.union(tests, *(self._block(case.body, live, always, looping) for case in cases))
            case ast.Try() | ast.TryStar():
                # An exception may come at any point.
                live = live.union(read_in([*line.handlers, *line.orelse, *line.finalbody]))
                parts = line.body, line.orelse, line.finalbody, *(handler.body for handler in line.handlers)
                return live.union(*(self._block(part, live, always | live, looping) for part in parts))
        is_certain = not any(isinstance(node, ast.NamedExpr) for node in own_nodes([line]))
        is_certain &= not (isinstance(line, ast.AnnAssign) and line.value is None)
        return live.difference(bound_in([line]) if is_certain else ()).union(read_in([line]))

    def _loop(
        self, loop: ast.For | ast.While, live: frozenset[str], always: frozenset[str], looping: frozenset[str]
    ) -> frozenset[str]:
        head, target = (loop.iter, [loop.target]) if isinstance(loop, ast.For) else (loop.test, [])
        after_step = read_in([head] * (not target)).union([self._stops[loop]] if loop in self._stops else [])
        between = live
        while True:
            before_step = self._block(loop.body, between | after_step, always, looping).difference(bound_in(target))
            if (grown := between.union(before_step, read_in(target))) == between:
                break
            between = grown
        self._note(loop, between.union(always, read_in([head] * (not target))), looping)
        return between.union(read_in([head]))

    def _note(self, line: ast.stmt, live: frozenset[str], looping: frozenset[str] | None) -> None:
        bound = frozenset(bound_in([line]))
        self.dead[line] = bound - live
        self.unread[line] = frozenset() if looping is None else (bound & live) - looping
