"""Tests of one rule or pass: a graph before and after it, and random graphs on which it fires."""

import dis
import os
from types import CodeType
from typing import TypeAlias

from graphc import api
from graphc.ir import OPS, Graph, Op, abridged
from graphc.rewrite import Log, Pass, Pipeline, Rule, resolve_pipeline

from .generate import graph_of_few
from .matching import changes
from .reduce import reduced
from .subject import Subject

GraphLike: TypeAlias = Graph | str | os.PathLike[str]

_MAX_SIZE = 8


def assert_rewrites(before: GraphLike, after: GraphLike, *, passes: Pipeline) -> None:
    """Asserts that `passes` turn one graph into the other, numbering aside, and that they keep its values."""
    graph, expected, subject = _as_graph(before), _as_graph(after), Subject(tuple(resolve_pipeline(passes=passes)))
    result = subject.optimize(graph, Log())
    if changes(expected, result):
        raise AssertionError(f"the passes give\n{abridged(result)}and not\n{abridged(expected)}")
    if failure := subject.first_failure(graph):
        raise AssertionError(failure[1])


def fuzz_rule(rule: Rule, *, firings: int = 30, attempts: int = 3000, seed: int = 0) -> int:
    """Asserts that `rule` keeps the values of up to `firings` random graphs on which it fires, and counts them.

    The graphs are built from the ops and the numbers that the rule's code names.
    """
    subject, fired = Subject((Pass.of_rule(rule),)), 0
    vocabulary, numbers = _mentioned(rule)
    for attempt in range(seed * attempts, (seed + 1) * attempts):
        graph = graph_of_few(attempt, 1 + attempt % _MAX_SIZE, vocabulary, numbers)
        subject.optimize(graph, log := Log())
        if log.count and (failure := subject.first_failure(graph, seed=attempt)):
            small, inputs = reduced(failure[0], subject.mismatch)
            values = "".join(f"%{name} = {array!s}\n" for name, array in zip(small.input_names, inputs))
            symptom = subject.mismatch(small, inputs)
            raise AssertionError(f"the rule {rule.name} is wrong: {symptom}\n{abridged(small)}{values}")
        fired += bool(log.count)
        if fired == firings:
            break
    if not fired:
        raise AssertionError(f"the rule {rule.name} fired on none of {attempts} random graphs; try assert_rewrites")
    return fired


def _as_graph(graph: GraphLike) -> Graph:
    if isinstance(graph, Graph):
        return graph
    return api.parse(graph) if isinstance(graph, str) and "{" in graph else api.load(graph)


def _mentioned(rule: Rule) -> tuple[list[Op], list[float]]:
    vocabulary = [op for op in OPS.values() if rule.targets and rule.applies_to(op)]
    numbers: list[float] = []
    pending: list[object] = [getattr(rule.function, "__code__", None)]
    while pending:
        match pending.pop():
            case CodeType() as code:
                vocabulary += [OPS[name] for name in code.co_names if name in OPS]
                pending += code.co_consts
                pending += [i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_SMALL_INT"]  # from 3.14
            case tuple(items):
                pending += items
            case int(number) | float(number):
                numbers.append(float(number))
    return vocabulary, numbers
