"""From a wrong result to its cause: one firing of a rule, one pass or one kernel."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from graphc import ops
from graphc.errors import GraphcError, PassError, ShapeError
from graphc.ir import Array, Graph, Node, TensorType, evaluate_graph
from graphc.rewrite import Firing, Log, Pass, RuleError, find_pass
from graphc.testing.reduce import reduced
from graphc.testing.reference import Reference
from graphc.testing.shrink import Case
from graphc.testing.subject import Subject, judged
from graphc.testing.surgery import depends_only_on_inputs, kernels, pieces
from graphc.testing.trials import may_run_for_ever

from .faults import Fault
from .sizes import case_of, standing_alone

_SHRINKING_TIMEOUT = 1.0


def blame_pass(subject: Subject, log: Log, inputs: list[Array], reference: Reference) -> Fault:
    """For an optimized graph that is wrong even when interpreted. `log` holds a run of each of the subject's steps."""
    interpreted = replace(subject, backend=None)

    def wrong(graph: Graph | None) -> str | None:
        return None if graph is None else judged(reference, interpreted.runner(graph), inputs)

    position = _first(len(log.runs), lambda position: wrong(log.runs[position].after))
    run, alone = log.runs[position], replace(interpreted, steps=(subject.steps[position],))
    # A pass may also change the graph without a firing, so the search starts at none.
    count = _first(len(run.firings) + 1, lambda limit: wrong(alone.optimize(run.before, Log(limit))))
    symptom = wrong(run.after) or ""
    if count == 0:
        summary = f"the pass {run.name} is wrong: {symptom}"
        return _shrunk("pass", run.name, summary, alone, (run.before, inputs))
    firing = run.firings[count - 1]
    if (rule_alone := _only(alone, firing.rule)).mismatch(run.before, inputs):
        alone = rule_alone
    case = _around(firing.node, alone, run.before, inputs) or (run.before, inputs)
    return blame_firing(firing, alone, case, symptom)


def blame_firing(firing: Firing, subject: Subject, case: Case, symptom: str) -> Fault:
    """`subject` is the pass that it belongs to."""
    what = f"firing {firing.number}, of class {firing.numerics.name}, replaced {_described(firing.node)}"
    summary = f"the rule {firing.rule} is wrong: {symptom}\n{what}"
    return _shrunk("rule", firing.rule, summary, subject, case)


def blame_backend(subject: Subject, optimized: Graph, inputs: list[Array], symptom: str) -> Fault:
    """For a graph that is right when interpreted. Each node is compiled alone, and given its operands' values."""
    bare = replace(subject, steps=())
    tensors = [node for node in (*optimized.inputs, *optimized.nodes) if isinstance(node.type, TensorType)]
    values = dict(zip(tensors, _values(tensors, optimized, inputs)))
    for node, graph, cut in kernels(optimized):
        with suppress(ShapeError):
            if bare.mismatch(*(case := case_of(graph, [values[x].copy() for x in cut], optimized, inputs))):
                return blame_kernel(node, bare, case, symptom)
    summary = f"the back end {subject.backend} is wrong, though each kernel is right alone: {symptom}"
    return _shrunk("backend", str(subject.backend), summary, bare, (optimized, inputs))


def blame_kernel(node: Node, subject: Subject, case: Case, symptom: str) -> Fault:
    """The ops of a fused group can be taken away one by one only if the fault survives without the group."""
    summary = f"a kernel of the back end {subject.backend} is wrong: {symptom}\nit computes {_described(node)}"
    graph, inputs = case
    if node.op is ops.fused:
        group = next(member for member in graph.nodes if member.op is ops.fused)
        opened = graph.with_outputs(group.attrs.body.inline(group.operands))
        for candidate in (subject, replace(subject, steps=(find_pass("fuse"),))):
            if candidate.mismatch(opened, inputs):
                return _shrunk("kernel", str(subject.backend), summary, candidate, (opened, inputs))
    return _shrunk("kernel", str(subject.backend), summary, subject, case)


def blame_error(subject: Subject, log: Log, inputs: list[Array], error: PassError) -> Fault:
    """For a pass that raised, broke the graph or did not end: the last in `log`."""
    alone = Subject((subject.steps[len(log.runs) - 1],), timeout=subject.timeout)
    hurried = replace(alone, timeout=min(alone.timeout, _SHRINKING_TIMEOUT))
    symptoms = [str(error)]

    def fails(graph: Graph, inputs: list[Array]) -> bool:
        try:
            hurried.optimize(graph, Log())
        except PassError as again:
            if same := _cause(again) == _cause(error):
                symptoms.append(str(again))
            return same
        return False

    case = reduced((log.runs[-1].before, inputs), fails)
    kind, culprit = ("rule", error.rule) if isinstance(error, RuleError) else ("pass", log.runs[-1].name)
    return Fault(kind, culprit, str(error), symptoms[-1].partition("\n")[0], *case, alone)


def _cause(error: PassError) -> object:
    return type(error), type(error.__cause__), getattr(error, "rule", None)


def _first(count: int, holds: Callable[[int], object]) -> int:
    """A position at which `holds` begins to, given that it does at the last."""
    right, wrong = -1, count - 1
    while wrong - right > 1:
        middle = (right + wrong) // 2
        right, wrong = (right, middle) if holds(middle) else (middle, wrong)
    return wrong


def _only(subject: Subject, name: str) -> Subject:
    """Of a pass of several rules, the one of that name."""
    rules = [rule for step in subject.steps for rule in step.rules if rule.name == name]
    return replace(subject, steps=(Pass.of_rule(rules[0]),)) if rules else subject


def _around(node: Node, subject: Subject, graph: Graph, inputs: list[Array]) -> Case | None:
    """A short cut for the shrinker: a failing piece that ends in the node that was rewritten."""
    for part, cut in pieces(node):
        with suppress(GraphcError):
            if known := depends_only_on_inputs(graph, cut):
                alone, arrays = case_of(part, [value.copy() for value in _values(cut, graph, inputs)], graph, inputs)
            else:
                alone, arrays = standing_alone(part, graph), None
            if (known or not may_run_for_ever(part)) and (failure := subject.first_failure(alone, arrays)):
                return failure[0]
    return None


def _values(nodes: list[Node], graph: Graph, inputs: list[Array]) -> list[Array]:
    return evaluate_graph(Graph(graph.inputs, nodes), inputs)


def _shrunk(kind: str, culprit: str, summary: str, subject: Subject, case: Case) -> Fault:
    graph, inputs = reduced(case, subject.mismatch)
    symptom = subject.mismatch(graph, inputs) or "alone it stays within tolerance, so earlier rewrites play a part"
    return Fault(kind, culprit, summary, symptom, graph, inputs, subject)


def _described(node: Node) -> str:
    members = node.attrs.body.nodes if node.op is ops.fused else [node]
    names = ", ".join(dict.fromkeys(member.op.name for member in members if member.operands or member is node))
    return f"{names} of {node.type}" + (f"\n  {node.origin.with_source()}" if node.origin else "")
