"""`check`: whether passes and a back end keep a graph's results, and if not, whose fault that is."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import GraphcError, PassError
from graphc.execution.compiled import as_input, bind_inputs
from graphc.execution.per_shape import ops_take_open_sizes, takes_open_sizes
from graphc.ir import FLOAT32, Array, Graph, Node, TensorType, specialize, verify
from graphc.ir.signature import binding_axes, sizes_of_call, with_requirements
from graphc.ir.sizes import hint
from graphc.rewrite import EXACT, Firing, Log, Numerics, Pipeline, find_backend, resolve_pipeline, scalar_of
from graphc.testing.reference import SMALL_WORK, Reference, narrowest_float
from graphc.testing.subject import DEFAULT_TIMEOUT, Subject, judged
from graphc.testing.surgery import kernels, pieces, work_of
from graphc.testing.trials import may_run_for_ever, trials

from .blame import blame_backend, blame_error, blame_firing, blame_kernel, blame_pass
from .faults import Fault
from .sizes import Sizes, describe_sizes, sizes_to_try, standing_alone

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
    sizes: list[dict[str, int]] = field(default_factory=list)
    """The values of the open sizes that were tried. A fault showed at the last."""

    def as_json(self) -> str:
        fault = self.fault and {name: getattr(self.fault, name) for name in ("kind", "culprit", "summary", "symptom")}
        return json.dumps({**vars(self), "numerics": self.numerics.name, "fault": fault}, indent=1)

    def __str__(self) -> str:
        if self.fault:
            return str(self.fault) + "".join(f"\nfound with {describe_sizes(sizes)}" for sizes in self.sizes[-1:])
        tried = ", ".join(name + f" ({share:.0%} judged)" * (share < 0.995) for name, share in self.trials.items())
        alone = f"\nfirings and kernels that were also right by themselves: {self.pieces}" * bool(self.pieces)
        firings = f"{self.firings} firing{'s' * (self.firings != 1)}"
        sizes = f"\nsizes: {'; '.join(map(describe_sizes, self.sizes))}" * bool(self.sizes)
        return f"ok: {firings}, held to the class {self.numerics.name}\ninputs: {tried}{sizes}{alone}"


def check(
    graph: Graph,
    inputs: Sequence[Array] | None = None,
    *,
    opt_level: int = 2,
    passes: Pipeline | None = None,
    backend: str = "llvm",
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    sizes: Mapping[Any, int] | None = None,
) -> Verdict:
    """Compares the optimized, compiled graph with the original, and names and shrinks the cause of a mismatch.

    Without `inputs` it tries random and edge values: on the whole graph, and then on the piece around each kind of
    firing and on each kernel, since a deep graph can hide a fault. A pass may take `timeout` seconds.
    Open sizes get several values, which begin with those that `sizes` gives by name.
    """
    verify(graph)
    find_backend(backend)
    if not 0 < timeout < math.inf:
        raise GraphcError(f"the timeout must be a positive number of seconds, not {timeout}")
    subject = Subject(tuple(resolve_pipeline(opt_level, passes)), backend, timeout)
    _refuse_bad_settings(subject)
    given = None if inputs is None else _as_inputs(graph, inputs)
    if not binding_axes(graph):
        return _checked(graph, subject, given, seed, [{}])
    if given is None:
        tried = sizes_to_try(graph, sizes or {})
    else:
        tried = [sizes_of_call(graph, [array.shape for array in given])]
    graph = with_requirements(graph)  # as for compiling
    if takes_open_sizes(opt_level, backend, passes) and ops_take_open_sizes(graph):
        return _checked(graph, subject, given, seed, tried)
    for count, values in enumerate(tried, 1):  # such a plug-in gets each shape by itself
        verdict = _checked(specialize(graph, values), subject, given, seed, [{}])
        verdict.sizes = list(map(_by_name, tried[:count]))
        if verdict.fault:
            break
    return verdict


def _checked(graph: Graph, subject: Subject, given: list[Array] | None, seed: int, tried: list[Sizes]) -> Verdict:
    bears_edges = not _has_unbounded_size(graph)

    def cases(numerics: Numerics) -> Iterator[tuple[Sizes, str, list[Array]]]:
        """Edge values are tried at the first sizes only."""
        for sizes in tried:
            named = trials(specialize(graph, sizes), numerics, seed) if given is None else [("given", given)]
            yield from (
                (sizes, *trial) for trial in itertools.islice(named, None if sizes is tried[0] and bears_edges else 1)
            )

    try:
        optimized = subject.optimize(graph, log := Log())
    except PassError as error:
        return Verdict(blame_error(subject, log, next(cases(EXACT))[2], error))

    verdict, run = Verdict(None, log.numerics, log.count), subject.runner(optimized)
    for sizes, name, arrays in cases(log.numerics):
        try:
            reference = Reference(graph, arrays, log.numerics, narrowest_float(optimized))
        except GraphcError:
            if not verdict.trials:  # the graph rejects even ordinary values, so the user has to give some
                raise
            continue
        verdict.trials.setdefault(name, reference.decided)
        if sizes and _by_name(sizes) not in verdict.sizes:
            verdict.sizes.append(_by_name(sizes))
        if symptom := judged(reference, run, arrays):
            if sizes and (fault := _checked(specialize(graph, sizes), subject, arrays, seed, [{}]).fault):
                return replace(verdict, fault=fault)  # one that needs no open size is the simpler case
            if log.runs and judged(reference, replace(subject, backend=None).runner(optimized), arrays):
                return replace(verdict, fault=blame_pass(subject, log, arrays, reference))
            return replace(verdict, fault=blame_backend(subject, optimized, arrays, symptom))
    if given is None:
        for fault in (*_try_firings(subject, log, seed), *_try_kernels(subject, optimized, seed)):
            if fault:
                return replace(verdict, fault=fault, sizes=[])
            verdict.pieces += 1
    return verdict


def _has_unbounded_size(graph: Graph) -> bool:
    """An edge value could make it ask for any amount of memory."""
    return any(bound is None for node in graph.walk() if node.op.binds_sizes for bound in node.attrs.bounds)


def _by_name(sizes: Sizes) -> dict[str, int]:
    return {name.name: value for name, value in sizes.items()}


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
            if (graph := _smallest_that_fires(firing, alone, run.before)) is None:
                continue
            if failure := alone.first_failure(graph, seed=seed):
                yield blame_firing(firing, alone, failure[0], _HIDDEN)
                return
            yield None


def _unlike(firings: Sequence[Firing]) -> list[Firing]:
    """For each rule, the smallest few firings that differ in the nodes around them."""
    by_rule: dict[str, dict[Hashable, Firing]] = defaultdict(dict)
    tensors = [firing for firing in firings if isinstance(firing.node.type, TensorType)]
    for firing in sorted(tensors, key=lambda firing: hint(firing.node.size)):
        by_rule[firing.rule].setdefault(_likeness(firing.node, 2), firing)
    return [firing for unlike in by_rule.values() for firing in list(unlike.values())[:_FIRINGS_PER_RULE]]


def _likeness(node: Node, depth: int) -> Hashable:
    if not node.operands or depth == 0:
        return node.op is ops.constant, scalar_of(node)
    format = node.format if isinstance(node.type, TensorType) else None
    return node.op, node.attrs, format, tuple(_likeness(operand, depth - 1) for operand in node.operands)


def _smallest_that_fires(firing: Firing, subject: Subject, whole: Graph) -> Graph | None:
    for graph in (standing_alone(part, whole) for part, _ in pieces(firing.node)):
        if may_run_for_ever(graph) or _has_unbounded_size(graph) or work_of(graph) > 10 * SMALL_WORK:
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
        if _has_unbounded_size(graph):
            continue
        seen.add(likeness)
        if failure := bare.first_failure(standing_alone(graph, optimized), seed=seed):
            yield blame_kernel(node, bare, failure[0], _HIDDEN)
            return
        yield None
