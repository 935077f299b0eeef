"""From a wrong result to its cause: one firing of a rule, one pass, one kernel, or a plug-in's part in a kernel."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from graphc import ops
from graphc.errors import GraphcError, PassError, ShapeError
from graphc.execution.extensions import Extension, extensions
from graphc.ir import Array, Graph, Node, TensorType, evaluate_graph
from graphc.rewrite import Firing, Log, Pass, RuleError, find_pass
from graphc.testing.isolation import ENDLESS
from graphc.testing.reduce import SHRINKING_SECONDS, reduced
from graphc.testing.shrink import Case
from graphc.testing.subject import Judge, Subject, states_tolerance
from graphc.testing.surgery import depends_only_on_inputs, kernels, pieces
from graphc.testing.trials import may_run_for_ever

from .faults import Fault
from .sizes import case_of, standing_alone
from .untried import primitives_of

_HURRIED_PASS, _HURRIED_COMPILE = 0.5, 1.5
_SHRINKING_THE_ENDLESS = 12.0
_RIGHT_ALONE = "alone it stays within tolerance, so earlier rewrites play a part"


def blame_pass(subject: Subject, log: Log, inputs: list[Array], judge: Judge, symptom: str) -> Fault:
    """For an optimized graph that is wrong even when interpreted. `log` holds a run of each of the subject's steps."""
    interpreted = hurried(replace(subject, backend=None), symptom)

    def wrong(graph: Graph | None) -> str | None:
        return None if graph is None else interpreted.judged(judge, graph, inputs)

    position = _first(len(log.runs), lambda position: wrong(log.runs[position].after))
    run, alone = log.runs[position], Subject((subject.steps[position],), timeout=subject.timeout)
    # A pass may also change the graph without a firing, so the search starts at none.
    count = _first(len(run.firings) + 1, lambda limit: wrong(alone.optimize(run.before, Log(limit))))
    symptom = symptom if ENDLESS in symptom else wrong(run.after) or symptom
    if count == 0:
        return _shrunk("pass", run.name, f"the pass {run.name} is wrong: {symptom}", alone, (run.before, inputs))
    firing = run.firings[count - 1]
    if hurried(rule_alone := _only(alone, firing.rule), symptom).mismatch(run.before, inputs):
        alone = rule_alone
    case = _around(firing.node, hurried(alone, symptom), run.before, inputs) or (run.before, inputs)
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
            case = case_of(graph, [values[x].copy() for x in cut], optimized, inputs)
            if hurried(bare, symptom).mismatch(*case):
                return blame_kernel(node, bare, case, symptom)
    summary = f"the back end {subject.backend} is wrong, though each kernel is right alone: {symptom}"
    return _with_extension(_shrunk("backend", str(subject.backend), summary, bare, (optimized, inputs)), symptom)


def blame_kernel(node: Node, subject: Subject, case: Case, symptom: str) -> Fault:
    """The ops of a fused group can be taken away one by one only if the fault survives without the group."""
    symptom = f"{symptom}\nit computes {_described(node)}"
    summary = f"a kernel of the back end {subject.backend} is wrong: {symptom}"
    graph, inputs = case
    if node.op is ops.fused:
        group = next(member for member in graph.nodes if member.op is ops.fused)
        opened = graph.with_outputs(group.attrs.body.inline(group.operands))
        for candidate in (subject, replace(subject, steps=(find_pass("fuse"),))):
            if hurried(candidate, symptom).mismatch(opened, inputs):
                subject, case = candidate, (opened, inputs)
                break
    return _with_extension(_shrunk("kernel", str(subject.backend), summary, subject, case), symptom)


def blame_error(subject: Subject, log: Log, inputs: list[Array], error: PassError) -> Fault:
    """For a pass that raised, broke the graph, crashed or did not end: the last in `log`."""
    alone = Subject((subject.steps[len(log.runs) - 1],), timeout=subject.timeout)
    hasty, symptoms = hurried(alone, str(error)), [str(error)]

    def fails(graph: Graph, inputs: list[Array]) -> bool:
        try:
            hasty.optimize(graph, Log())
        except PassError as again:
            if same := _cause(again) == _cause(error):
                symptoms.append(str(again))
            return same
        return False

    case = reduced((log.runs[-1].before, inputs), fails, seconds=_patience(str(error)))
    kind, culprit = ("rule", error.rule) if isinstance(error, RuleError) else ("pass", log.runs[-1].name)
    return Fault(kind, culprit, str(error), symptoms[-1].partition("\n")[0], *case, alone)


def _with_extension(fault: Fault, symptom: str) -> Fault:
    """A back end's fault, laid at the door of a plug-in's part of it if that is the cause."""
    if (cause := _extension_behind(fault)) is None:
        return fault
    summary = f"the {cause.kind} {'of ' * bool(cause.op)}{cause.name} is wrong: {symptom}"
    return replace(fault, kind=cause.kind, culprit=cause.name, summary=summary)


def _extension_behind(fault: Fault) -> Extension | None:
    """The hook without which, and those after it, the small case is right; or else a lowering that it still needs."""
    subject = hurried(fault.subject, fault.summary)
    with ExitStack() as left_out:
        for hook in reversed([extension for extension in extensions() if extension.op is None]):
            left_out.enter_context(hook.left_out())
            if not subject.mismatch(fault.graph, fault.inputs):
                return hook if fault.symptom != _RIGHT_ALONE else None
    return next((x for x in extensions() if x.op in primitives_of(fault.graph)), None)


def hurried(subject: Subject, symptom: str) -> Subject:
    """What never ends is met again and again while its cause is sought, and cannot have its full time."""
    limit = _HURRIED_PASS if subject.backend is None else _HURRIED_COMPILE
    return replace(subject, timeout=min(subject.timeout, limit)) if ENDLESS in symptom else subject


def _patience(symptom: str) -> float:
    return _SHRINKING_THE_ENDLESS if ENDLESS in symptom else SHRINKING_SECONDS


def _cause(error: PassError) -> object:
    return type(error), type(error.__cause__), getattr(error, "rule", None), ENDLESS in str(error)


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
    """A stated tolerance is a share of a norm, which a few elements by themselves could exceed."""
    hasty, symptoms = hurried(subject, summary), list[str]()

    def fails(graph: Graph, inputs: list[Array]) -> str | None:
        if symptom := hasty.mismatch(graph, inputs):
            symptoms.append(symptom)
        return symptom

    is_lossy = any(map(states_tolerance, subject.steps))
    graph, inputs = reduced(case, fails, seconds=_patience(summary), keeps_shapes=is_lossy)
    symptom = symptoms[-1] if symptoms else hasty.mismatch(graph, inputs) or _RIGHT_ALONE
    return Fault(kind, culprit, summary, symptom.partition("\n")[0], graph, inputs, subject)


def _described(node: Node) -> str:
    members = node.attrs.body.nodes if node.op is ops.fused else [node]
    names = ", ".join(dict.fromkeys(member.op.name for member in members if member.operands or member is node))
    return f"{names} of {node.type}" + (f"\n  {node.origin.with_source()}" if node.origin else "")
