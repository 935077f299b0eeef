"""`check`: whether passes and a back end keep a graph's results, and if not, whose fault that is."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphc import ops
from graphc.errors import GraphcError, PassError
from graphc.execution.compiled import as_input, bind_inputs
from graphc.ir import FLOAT32, Array, Graph, Node, TensorType, verify
from graphc.rewrite import EXACT, Firing, Log, Numerics, Pipeline, find_backend, resolve_pipeline, scalar_of
from graphc.testing.reference import SMALL_WORK, Reference, narrowest_float
from graphc.testing.subject import DEFAULT_TIMEOUT, Subject, judged
from graphc.testing.surgery import kernels, pieces, work_of
from graphc.testing.trials import may_run_for_ever, trials

from .blame import blame_backend, blame_error, blame_firing, blame_kernel, blame_pass
from .faults import Fault

_FIRINGS_PER_RULE = 8
_MAX_KERNELS = 40
_HIDDEN = "the whole graph hides it on the inputs tried, but a piece of it does not"


@dataclass
class Verdict:
    fault: Fault | None = None
    numerics: Numerics = EXACT
    """The loosest class among the rewrites, which set the tolerance."""
    firings: int = 0
    trials: dict[str, float] = field(default_factory=dict)
    """For each kind of input tried, the share of the results that rounding does not decide, and so were judged."""
    pieces: int = 0
    """How many firings and kernels were also tried by themselves."""

    def as_json(self) -> str:
        fault = self.fault and {name: getattr(self.fault, name) for name in ("kind", "culprit", "summary", "symptom")}
        return json.dumps({**vars(self), "numerics": self.numerics.name, "fault": fault}, indent=1)

    def __str__(self) -> str:
        if self.fault:
            return str(self.fault)
        tried = ", ".join(name + f" ({share:.0%} judged)" * (share < 0.995) for name, share in self.trials.items())
        alone = f"\nfirings and kernels that were also right by themselves: {self.pieces}" * bool(self.pieces)
        firings = f"{self.firings} firing{'s' * (self.firings != 1)}"
        return f"ok: {firings}, held to the class {self.numerics.name}\ninputs: {tried}{alone}"


def check(
    graph: Graph,
    inputs: Sequence[Array] | None = None,
    *,
    opt_level: int = 2,
    passes: Pipeline | None = None,
    backend: str = "llvm",
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
) -> Verdict:
    """Compares the optimized, compiled graph with the original, and names and shrinks the cause of a mismatch.

    Without `inputs` it tries random and edge values: on the whole graph, and then on the piece around each kind of
    firing and on each kernel, since a deep graph can hide a fault. A pass may take `timeout` seconds.
    """
    verify(graph)
    find_backend(backend)
    if not 0 < timeout < math.inf:
        raise GraphcError(f"the timeout must be a positive number of seconds, not {timeout}")
    subject, log = Subject(tuple(resolve_pipeline(opt_level, passes)), backend, timeout), Log()
    _refuse_bad_settings(subject)
    given = None if inputs is None else _as_inputs(graph, inputs)
    try:
        optimized = subject.optimize(graph, log)
    except PassError as error:
        return Verdict(blame_error(subject, log, given or next(trials(graph, EXACT, seed))[1], error))

    verdict, run = Verdict(None, log.numerics, log.count), subject.runner(optimized)
    for name, arrays in trials(graph, log.numerics, seed) if given is None else [("given", given)]:
        try:
            reference = Reference(graph, arrays, log.numerics, narrowest_float(optimized))
        except GraphcError:
            if not verdict.trials:  # the graph rejects even ordinary values, so the user has to give some
                raise
            continue
        verdict.trials[name] = reference.decided
        if symptom := judged(reference, run, arrays):
            if log.runs and judged(reference, replace(subject, backend=None).runner(optimized), arrays):
                return replace(verdict, fault=blame_pass(subject, log, arrays, reference))
            return replace(verdict, fault=blame_backend(subject, optimized, arrays, symptom))
    if given is None:
        for fault in (*_try_firings(subject, log, seed), *_try_kernels(subject, optimized, seed)):
            if fault:
                return replace(verdict, fault=fault)
            verdict.pieces += 1
    return verdict


def _refuse_bad_settings(subject: Subject) -> None:
    """An option or an environment variable that is refused on a graph with no ops is the user's slip, not a fault."""
    bare = Graph([x := ops.input(type=TensorType(FLOAT32, ()))], [x])
    replace(subject, steps=tuple(step for step in subject.steps if step.options)).optimize(bare, Log())
    try:
        subject.runner(bare)([np.zeros((), FLOAT32)])
    except Exception as error:
        if type(error) is GraphcError:  # any other is the back end's own, for the trials to find and shrink
            raise


def _as_inputs(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    named = bind_inputs(graph.input_names, tuple(inputs), {})
    return [as_input(name, value, node.tensor_type) for (name, value), node in zip(named.items(), graph.inputs)]


def _try_firings(subject: Subject, log: Log, seed: int) -> Iterator[Fault | None]:
    """The pass runs anew on each piece, so a rule that relies on what lies outside the piece is not accused."""
    for step, run in zip(subject.steps, log.runs):
        alone = Subject((step,), timeout=subject.timeout)
        for firing in _unlike(run.firings):
            if (graph := _smallest_that_fires(firing, alone)) is None:
                continue
            if failure := alone.first_failure(graph, seed=seed):
                yield blame_firing(firing, alone, failure[0], _HIDDEN)
                return
            yield None


def _unlike(firings: Sequence[Firing]) -> list[Firing]:
    """For each rule, the smallest few firings that differ in the nodes around them."""
    by_rule: dict[str, dict[Hashable, Firing]] = defaultdict(dict)
    tensors = [firing for firing in firings if isinstance(firing.node.type, TensorType)]
    for firing in sorted(tensors, key=lambda firing: firing.node.size):
        by_rule[firing.rule].setdefault(_likeness(firing.node, 2), firing)
    return [firing for unlike in by_rule.values() for firing in list(unlike.values())[:_FIRINGS_PER_RULE]]


def _likeness(node: Node, depth: int) -> Hashable:
    if not node.operands or depth == 0:
        return node.op is ops.constant, scalar_of(node)
    format = node.format if isinstance(node.type, TensorType) else None
    return node.op, node.attrs, format, tuple(_likeness(operand, depth - 1) for operand in node.operands)


def _smallest_that_fires(firing: Firing, subject: Subject) -> Graph | None:
    for graph, _ in pieces(firing.node):
        if may_run_for_ever(graph) or work_of(graph) > 10 * SMALL_WORK:
            return None
        subject.optimize(graph, log := Log())
        if any(again.rule == firing.rule and again.node.op is firing.node.op for again in log.firings):
            return graph
    return None


def _try_kernels(subject: Subject, optimized: Graph, seed: int) -> Iterator[Fault | None]:
    bare, seen = replace(subject, steps=()), set[Hashable]()
    for node, graph, _ in kernels(optimized) if subject.backend != "interpreter" else ():
        likeness = tuple((member.op, member.type) for member in (*graph.inputs, *graph.walk()))
        if likeness in seen or len(seen) == _MAX_KERNELS or may_run_for_ever(graph) or work_of(graph) > SMALL_WORK:
            continue
        seen.add(likeness)
        if failure := bare.first_failure(graph, seed=seed):
            yield blame_kernel(node, bare, failure[0], _HIDDEN)
            return
        yield None
