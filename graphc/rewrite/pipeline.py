"""Pipelines: from a level or a description to a list of passes, and running them."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from graphc.errors import PassError, VerifyError
from graphc.ir import Graph, verify

from .log import Log, PassRun, current_log
from .rebuild import within_control_flow
from .registry import Pass, find_pass, registered_levels
from .rules import Rule

Pipeline: TypeAlias = str | Sequence[str | Rule | Pass | Callable[[Graph], Graph]]

DEFAULT_LEVEL = 2
_STEP = re.compile(r"\s*(-?)(\w+)\s*(?:\{([^{}]*)\})?\s*(?:,|\Z)")


def optimize(
    graph: Graph, level: int = DEFAULT_LEVEL, *, passes: Pipeline | None = None, log: Log | None = None
) -> Graph:
    """Runs a level's pipeline, or `passes`: text such as "fold,cse,layout{format=nhwc}" or "O2,-fuse", or a list."""
    steps = resolve_pipeline(level, passes)
    verify(graph)
    token = current_log.set(log)
    try:
        for step in steps:
            graph = _run(step, graph, log)
    finally:
        current_log.reset(token)
    return graph


def resolve_pipeline(level: int = DEFAULT_LEVEL, passes: Pipeline | None = None) -> list[Pass]:
    if passes is None:
        if level not in registered_levels():
            raise PassError(f"there is no level {level!r}; use one of {', '.join(map(str, registered_levels()))}")
        passes = registered_levels()[level]
    steps: list[Pass] = []
    for entry in passes if isinstance(passes, list | tuple) else [passes]:
        match entry:
            case str():
                steps = _extended(steps, entry)
            case Pass():
                steps.append(entry)
            case Rule():
                steps.append(Pass.of_rules(entry.name, entry.description, [entry]))
            case _ if callable(entry):
                steps.append(Pass.of_function(entry))
            case _:
                raise PassError(f"a pipeline holds names, rules and passes, not {entry!r}")
    return steps


def _extended(steps: list[Pass], text: str) -> list[Pass]:
    for remove, name, options in _parse(text):
        if remove:
            steps = [step for step in steps if step.name != find_pass(name).name]
        elif re.fullmatch(r"O[0-9]", name):
            steps = steps + resolve_pipeline(int(name[1]))
        else:
            steps = [*steps, find_pass(name).with_options(**options)]
    return steps


def _parse(text: str) -> Iterator[tuple[bool, str, dict[str, Any]]]:
    position = 0
    while text[position:].strip():
        step = _STEP.match(text, position)
        if step is None:
            raise PassError(
                f"cannot read the pipeline from {text[position:]!r} on; write it like fold,layout{{format=nhwc}}"
            )
        position = step.end()
        yield bool(step[1]), step[2], dict(_option(part) for part in (step[3] or "").split(",") if part.strip())


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise PassError(f"the option {text.strip()!r} needs a value, as in format=nhwc")
    if re.fullmatch(r"-?[0-9]{1,18}", value):
        return name, int(value)
    return name, {"true": True, "false": False}.get(value.lower(), value)


def _run(step: Pass, graph: Graph, log: Log | None) -> Graph:
    run, start = PassRun(step.name, graph), time.perf_counter()
    if log:
        log.runs.append(run)
    result = within_control_flow(graph, lambda body: _checked(step, body, step(body)))
    run.after, run.seconds = result, time.perf_counter() - start
    return result


def _checked(step: Pass, before: Graph, after: object) -> Graph:
    if not isinstance(after, Graph):
        raise PassError(f"the pass {step.name} returned {after!r}, not a graph")
    if after is not before:
        try:
            verify(after)
        except VerifyError as error:
            raise PassError(f"the pass {step.name} broke the graph: {error}") from None
        if _signature(after) != _signature(before):
            raise PassError(f"the pass {step.name} changed the types of the graph's inputs or outputs")
    return after


def _signature(graph: Graph) -> object:
    return [node.type for node in graph.inputs], [node.type for node in graph.outputs]
