"""Pipelines: from a level or a description to a list of passes, and running them."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from graphc.errors import PassError, VerifyError
from graphc.ir import Graph, verify
from graphc.ir.limits import check_limits
from graphc.ir.signature import assumptions_of
from graphc.ir.sizes import assuming
from graphc.ir.specialize import with_distinct_bindings
from graphc.ir.verify import verify_structure
from graphc.transforms.complex import split_complex
from graphc.transforms.counters import without_counters

from .log import EXACT, Log, PassRun, current_log
from .plugins import raised_at
from .rebuild import within_control_flow
from .registry import Pass, find_pass, registered_levels
from .rules import Rule

Pipeline: TypeAlias = str | Sequence[str | Rule | Pass | Callable[[Graph], Graph]]

DEFAULT_LEVEL = 2
_STEP = re.compile(r"\s*(-?)(\w+)\s*(?:\{([^{}]*)\})?\s*(?:,|\Z)")


def optimize(
    graph: Graph, level: int = DEFAULT_LEVEL, *, passes: Pipeline | None = None, log: Log | None = None
) -> Graph:
    """Runs a level's pipeline, or `passes`: text such as "fold,cse,layout{format=nhwc}" or a list.

    "O2,-fuse" leaves a pass or a rule out of a level, and "O2,mine{before=fuse}" or {after=...} puts one in.
    """
    if not isinstance(graph, Graph):
        raise PassError(f"optimize takes a graph, not {type(graph).__name__}; get one from f.graph(...) or graphc.load")
    steps = resolve_pipeline(level, passes)
    check_limits(graph)
    verify(graph)
    graph = with_distinct_bindings(split_complex(graph) if steps else graph)
    token = current_log.set(log)
    try:
        for step in steps:
            graph = graph if step.takes_open_sizes else without_counters(graph)
            with assuming(assumptions_of(graph) if graph.symbols else None):
                graph = _run(step, graph, log)
    finally:
        current_log.reset(token)
    return with_distinct_bindings(graph)  # a pass may have copied a node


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
                steps.append(Pass.of_rule(entry))
            case _ if callable(entry):
                steps.append(Pass.of_function(entry))
            case _:
                raise PassError(f"a pipeline holds names, rules and passes, not {entry!r}")
    return steps


def _extended(steps: list[Pass], text: str) -> list[Pass]:
    for remove, name, options in _parse(text):
        if remove:
            steps = _without(steps, name)
        elif re.fullmatch(r"O[0-9]", name):
            if options:
                raise PassError(f"the level {name} takes no options")
            steps = steps + resolve_pipeline(int(name[1]))
        else:
            position = _position(steps, options.pop("before", None), options.pop("after", None))
            steps = [*steps[:position], find_pass(name).with_options(**options), *steps[position:]]
    return steps


def _without(steps: list[Pass], name: str) -> list[Pass]:
    def pruned(step: Pass) -> Pass:
        kept = [rule for rule in step.rules if rule.name != name]
        return step if len(kept) == len(step.rules) else Pass.of_rules(step.name, step.description, kept)

    if all(step.name != name for step in steps):
        find_pass(name)  # a misspelt name is an error
    return [pruned(step) for step in steps if step.name != name]


def _position(steps: list[Pass], before: str | None, after: str | None) -> int:
    """Before the first run of one pass, after the last run of another, or else at the end."""
    if before is not None and after is not None:
        raise PassError("place a pass with before= or with after=, not with both")
    if (anchor := after if before is None else before) is None:
        return len(steps)
    runs = [position for position, step in enumerate(steps) if step.name == anchor]
    if not runs:
        names = ", ".join(dict.fromkeys(step.name for step in steps)) or "nothing"
        raise PassError(f"cannot place a pass next to {anchor!r}: so far the pipeline runs {names}")
    return runs[-1] + 1 if before is None else runs[0]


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
    if re.fullmatch(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", value):
        return name, float(value)
    return name, {"true": True, "false": False}.get(value.lower(), value)


def _run(step: Pass, graph: Graph, log: Log | None) -> Graph:
    run, start = PassRun(step.name, graph, declared=EXACT if step.rules else step.numerics), time.perf_counter()
    if log:
        run.declared_tolerance = step.stated_tolerance
        log.runs.append(run)
    if graph.symbols and not step.takes_open_sizes:
        raise PassError(
            f"the pass {step.name} is written for fixed sizes, and {graph.name} has open ones; "
            "give it open_sizes=True, or fix the sizes with graphc.ir.specialize"
        )

    def applied(body: Graph) -> Graph:
        """In a loop, the counter is an open size."""
        return body if body.symbols and not step.takes_open_sizes else _checked(step, body, _applied(step, body))

    result = applied(graph) if step.whole else within_control_flow(graph, applied)
    run.after, run.seconds = result, time.perf_counter() - start
    return result


def _applied(step: Pass, graph: Graph) -> Graph:
    try:
        return step(graph)
    except (PassError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        failure = PassError(f"the pass {step.name} raised {type(error).__name__}: {error}")
        failure.origin = raised_at(error)
        raise failure from error


def _checked(step: Pass, before: Graph, after: object) -> Graph:
    if not isinstance(after, Graph):
        raise PassError(f"the pass {step.name} returned {after!r}, not a graph")
    if after is not before:
        try:
            verify_structure(after)
        except VerifyError as error:
            raise PassError(f"the pass {step.name} broke the graph: {error}") from None
        if _signature(after) != _signature(before):
            raise PassError(f"the pass {step.name} changed the types of the graph's inputs or outputs")
        if (after.conditions, after.hints) != (before.conditions, before.hints):
            return after.with_conditions(dict.fromkeys([*before.conditions, *after.conditions]), before.hints)
    return after


def _signature(graph: Graph) -> object:
    return [node.type for node in graph.inputs], [node.type for node in graph.outputs]
