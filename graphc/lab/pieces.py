"""Trials of one firing or one kernel at a time, since a deep graph can hide a fault, and a model has few shapes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from graphc import ops
from graphc.errors import PassError
from graphc.ir import Graph, Node, TensorType, specialize
from graphc.ir.sizes import hint
from graphc.rewrite import EXACT, Firing, Log, Pass, scalar_of
from graphc.rewrite.rules import is_built_in
from graphc.testing.chaos import with_short_loops
from graphc.testing.reference import FEW_EVALUATIONS, SMALL_WORK, affords_a_bound
from graphc.testing.sizing import fitting_sizes
from graphc.testing.subject import Subject, states_tolerance
from graphc.testing.surgery import evaluations_of, kernels, pieces, work_of
from graphc.testing.trials import may_run_for_ever, trials
from graphc.testing.variants import in_small_sizes, other_dtypes, other_shapes

from .blame import blame_error, blame_firing, blame_kernel, blame_pass
from .faults import Fault
from .sizes import has_unbounded_size, standing_alone

_FIRINGS_PER_RULE = 8
_MAX_KERNELS = 40
_STEPS_OF_A_KERNEL = 11
_VARIANTS_OF_A_PLUGIN, _VARIANTS_OF_A_BUILT_IN = 24, 1
_HIDDEN = "the whole graph hides it on the inputs tried, but a piece of it does not"
_ELSEWHERE = "this shows on shapes or dtypes that the model does not have"


def try_firings(subject: Subject, log: Log, seed: int) -> Iterator[Fault | None]:
    """The pass runs anew on each piece, so a rule that relies on what lies outside the piece is not accused."""
    for step, run in zip(subject.steps, log.runs):
        alone = Subject((step,), timeout=subject.timeout)
        for firing in _unlike(run.firings):
            graph = _smallest_that_fires(firing, alone, run.before, 10 * SMALL_WORK)
            if graph is not None:
                failure = alone.first_failure(graph, seed=seed)
                yield failure and blame_firing(firing, alone, failure[0], _HIDDEN)


def try_variants(subject: Subject, log: Log, seed: int) -> Iterator[Fault | None]:
    """Each rule on its piece in other shapes and dtypes. A plug-in's pass that logs no firing gets the whole graph."""
    seen = set[str]()
    for step, run in zip(subject.steps, log.runs):
        alone = Subject((step,), timeout=subject.timeout)
        for firing in _unlike(run.firings):
            is_own = _is_built_in(step, firing.rule)
            if not (is_own and firing.rule in seen) and (graph := _smallest_that_fires(firing, alone, run.before)):
                seen.add(firing.rule)
                yield from _varied(alone, graph, _VARIANTS_OF_A_BUILT_IN if is_own else _VARIANTS_OF_A_PLUGIN, seed)
        if run.changed and not run.firings and not is_built_in(step.function) and not states_tolerance(step):
            yield from _varied(alone, run.before, _VARIANTS_OF_A_PLUGIN, seed)


def try_kernels(subject: Subject, optimized: Graph, seed: int) -> Iterator[Fault | None]:
    bare, seen = replace(subject, steps=()), set[Hashable]()
    for node, graph, _ in kernels(optimized) if subject.backend not in (None, "interpreter") else ():
        likeness = tuple((member.op, member.type) for member in (*graph.inputs, *graph.walk()))
        if likeness in seen or len(seen) == _MAX_KERNELS or not _is_safe(graph) or work_of(graph) > SMALL_WORK:
            continue
        seen.add(likeness)
        graph = with_short_loops(graph, _STEPS_OF_A_KERNEL) if evaluations_of(graph) > FEW_EVALUATIONS else graph
        failure = bare.first_failure(standing_alone(graph, optimized), seed=seed)
        yield failure and blame_kernel(node, bare, failure[0], failure[1] if failure[1].startswith("it ") else _HIDDEN)


def _is_built_in(step: Pass, name: str) -> bool:
    return is_built_in(next((rule.function for rule in step.rules if rule.name == name), step.function))


def _is_safe(graph: Graph) -> bool:
    """Whether any values may be given to it."""
    return not (may_run_for_ever(graph) or has_unbounded_size(graph))


def _varied(subject: Subject, graph: Graph, count: int, seed: int) -> Iterator[Fault | None]:
    """Up to `count` variants of each kind. The small sizes are kept only if the pass still has work there."""
    if not _is_safe(graph):
        return
    graph = specialize(graph, fitting_sizes(graph, seed))
    graph = next((small for small in in_small_sizes(graph) if _changes(subject, small)), graph)
    for variants in (other_shapes(graph), other_dtypes(graph)) if affords_a_bound(graph) else ():
        yield from itertools.islice(_tried(subject, itertools.islice(variants, 4 * count), seed), count)


def _changes(subject: Subject, graph: Graph) -> bool:
    try:
        subject.optimize(graph, log := Log())
    except PassError:
        return True
    return log.runs[-1].changed


def _tried(subject: Subject, graphs: Iterable[Graph], seed: int) -> Iterator[Fault | None]:
    """An outcome for each graph that the pass changes, or fails on."""
    for graph in graphs:
        try:
            optimized = subject.optimize(graph, log := Log())
        except PassError as error:
            yield _elsewhere(blame_error(subject, log, next(trials(graph, EXACT, seed))[1], error))
            continue
        if not log.runs[-1].changed or log.tolerance:
            continue
        if failure := subject.first_failure(graph, seed=seed):
            (_, inputs), symptom = failure
            yield _elsewhere(blame_pass(subject, log, inputs, subject.judge(graph, inputs, log, optimized), symptom))
        else:
            yield None


def _elsewhere(fault: Fault) -> Fault:
    return replace(fault, summary=f"{fault.summary}\n{_ELSEWHERE}")


def _unlike(firings: Sequence[Firing]) -> list[Firing]:
    """For each rule, the smallest few firings that differ in the nodes around them."""
    by_rule: dict[str, dict[Hashable, Firing]] = defaultdict(dict)
    tensors = [firing for firing in firings if isinstance(firing.node.type, TensorType) and not firing.tolerance]
    for firing in sorted(tensors, key=lambda firing: hint(firing.node.size)):
        by_rule[firing.rule].setdefault(_likeness(firing.node, 2), firing)
    return [firing for unlike in by_rule.values() for firing in list(unlike.values())[:_FIRINGS_PER_RULE]]


def _likeness(node: Node, depth: int) -> Hashable:
    if not node.operands or depth == 0:
        return node.op is ops.constant, scalar_of(node)
    format = node.format if isinstance(node.type, TensorType) else None
    return node.op, node.attrs, format, tuple(_likeness(operand, depth - 1) for operand in node.operands)


def _smallest_that_fires(firing: Firing, subject: Subject, whole: Graph, most_work: float = math.inf) -> Graph | None:
    for graph in (standing_alone(part, whole) for part, _ in pieces(firing.node)):
        if not _is_safe(graph) or work_of(graph) > most_work:
            return None
        log = Log()
        with suppress(PassError):  # a plug-in's pass may insist on a whole model
            subject.optimize(graph, log)
            if any(again.rule == firing.rule and again.node.op is firing.node.op for again in log.firings):
                return graph
    return None
