"""The parts of plug-ins that a check says nothing about, because they never ran."""

from collections.abc import Iterator, Sequence

from graphc.execution.extensions import extensions
from graphc.ir import Graph, Op
from graphc.rewrite import Pass, PassRun, expand_composites, registered_passes, within_control_flow
from graphc.rewrite.rules import is_built_in


def untried_passes(steps: Sequence[Pass], runs: Sequence[PassRun]) -> list[str]:
    active = {("rule", firing.rule) for run in runs for firing in run.firings}
    active |= {("pass", run.name) for run in runs if run.changed}
    reasons = {refusal.rule: f"; it refused: {refusal.reason}" for run in runs for refusal in run.refusals}
    listed = dict.fromkeys(_parts(steps))
    idle = {"rule": "never fired", "pass": "changed nothing"}
    notes = [
        f"the {kind} {name} {idle[kind]}{reasons.get(name, '')}" for kind, name in listed if (kind, name) not in active
    ]
    absent = [part for part in dict.fromkeys(_parts(list(registered_passes().values()))) if part not in listed]
    return notes + [
        f"the {kind} {name} is not in the pipeline; add it with --passes {name},O2" for kind, name in absent
    ]


def _parts(steps: Sequence[Pass]) -> Iterator[tuple[str, str]]:
    for step in steps:
        yield from (("rule", rule.name) for rule in step.rules if not is_built_in(rule.function))
        if not step.rules and not is_built_in(step.function):
            yield "pass", step.name


def untried_extensions(backend: str, optimized: Sequence[Graph]) -> list[str]:
    if backend == "interpreter":
        return [f"the {x.kind} {x.name} plays no part in the interpreter" for x in extensions()]
    return [
        f"the {x.kind} {x.name} was not needed: the optimized graph has no such op"
        for x in extensions()
        if x.op and not any(x.op in primitives_of(graph) for graph in optimized)
    ]


def primitives_of(graph: Graph) -> set[Op]:
    return {node.op for version in (graph, within_control_flow(graph, expand_composites)) for node in version.walk()}
