"""Compares results with the interpreter's, allowing each element the error that rounding could have brought it."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from graphc import ops
from graphc.ir import (
    FLOAT16,
    Array,
    DType,
    Graph,
    Kind,
    Node,
    TensorType,
    evaluate_graph,
    evaluate_node,
    is_float,
    verify,
)
from graphc.ir.sizes import Size
from graphc.ops import callbacks
from graphc.ops.control import body_at, stops_early
from graphc.ops.open_sizes import body_for_counts
from graphc.rewrite import EXACT, FINITE, PRECISION, Numerics, expand_composites
from graphc.transforms.complex import as_reals, with_real_signature

from .inputs import random_inputs
from .sizing import for_inputs
from .tolerance import Estimate, assuming_finite, estimate_node, narrowed


class Expected:
    """What a graph gives for some inputs, with a tolerance for each element.

    The tolerance comes from following the worst case of each op's rounding through the graph. So it is zero for
    arithmetic that IEEE 754 fixes, a few ulp after `exp`, and wide only where the graph is ill-conditioned.
    `numerics` says what rewrites may have done: EXACT for O0 and O1, ROUNDING for O2, and PRECISION for O3, under
    which any float32 value may have been rounded to `narrowest`.
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[Array], numerics: Numerics = EXACT, narrowest: DType = FLOAT16
    ) -> None:
        self._names, estimator = graph.output_names, _Estimator(numerics, narrowest)
        graph, inputs = with_real_signature(for_inputs(graph, inputs)), as_reals(inputs)
        self._estimates = estimator.run(graph, [estimator.stored(Estimate.exact(np.asarray(x))) for x in inputs])
        self.has_sure_sizes = estimator.has_sure_sizes
        """False if rounding decides a size that depends on values. Then no result of an open shape is judged."""
        self._judged = [self.has_sure_sizes or not node.tensor_type.is_open for node in graph.outputs]

    @property
    def decided(self) -> float:
        """The share of the elements of which something is demanded."""
        sizes = sum(estimate.value.size for estimate in self._estimates)
        return sum(int(np.isfinite(e.tolerance).sum()) for e in self._estimates) / sizes if sizes else 1.0

    def mismatch(self, results: Array | Sequence[Array]) -> str | None:
        """A description of the first result that is wrong, if one is."""
        results = as_reals([results] if isinstance(results, np.ndarray) else results)
        if len(results) != len(self._estimates):
            return f"there are {len(results)} results, not {len(self._estimates)}"
        for name, result, estimate in compress(zip(self._names, results, self._estimates), self._judged):
            if TensorType.of(result) != TensorType.of(estimate.value):
                return f"{name} is {TensorType.of(result)}, not {TensorType.of(estimate.value)}"
            if len(wrong := np.argwhere(~_within(result, estimate))):
                at = tuple(wrong[0].tolist())
                return (
                    f"{name}{list(at)} is {result[at]!s}, not {estimate.value[at]!s} "
                    f"within {estimate.tolerance[at]:.2g}; {len(wrong)} of {result.size} elements are wrong"
                )
        return None


def assert_equivalent(
    graph: Graph,
    candidate: Graph | Callable[..., Any],
    inputs: Sequence[Array] | None = None,
    *,
    numerics: Numerics = EXACT,
) -> None:
    """Asserts that `candidate`, another graph or a compiled function, computes what `graph` does.

    Without `inputs` it is tried on random values, and then on some mixed with edge values.
    """
    verify(graph)
    trials = [inputs] if inputs is not None else [random_inputs(graph), random_inputs(graph, 1, edges=True)]
    for arrays in trials:
        results = evaluate_graph(candidate, arrays) if isinstance(candidate, Graph) else candidate(*arrays)
        if mismatch := Expected(graph, arrays, numerics).mismatch(results):
            raise AssertionError(mismatch)


def _within(result: Array, estimate: Estimate) -> Array:
    value, tolerance = estimate
    if not is_float(value.dtype):
        return np.asarray((result == value) | (tolerance > 0))
    with np.errstate(all="ignore"):
        found, wanted = result.astype(np.float64), estimate.wide
        same = ((found == wanted) & (np.signbit(found) == np.signbit(wanted))) | (np.isnan(found) & np.isnan(wanted))
        return np.asarray(same | np.isinf(tolerance) | ((tolerance > 0) & (np.abs(found - wanted) <= tolerance)))


def _undecided(estimates: Sequence[Estimate]) -> list[Estimate]:
    return [Estimate(value, np.full(value.shape, np.inf)) for value, _ in estimates]


class _Estimator:
    def __init__(self, numerics: Numerics, narrowest: DType) -> None:
        self._numerics, self._narrowest = numerics, narrowest
        self._primitive: dict[Graph, Graph] = {}
        self.has_sure_sizes = True

    def stored(self, estimate: Estimate) -> Estimate:
        return narrowed(estimate, self._narrowest) if self._numerics is PRECISION else estimate

    def run(self, graph: Graph, arguments: Sequence[Estimate]) -> list[Estimate]:
        if graph not in self._primitive:
            self._primitive[graph] = expand_composites(graph, lambda node, _: node.op is not ops.conv_winograd)
        graph = self._primitive[graph]
        known: dict[Node, Any] = dict(zip(graph.inputs, arguments, strict=True))
        for node in graph.nodes:
            known[node] = self._node(node, [known[operand] for operand in node.operands])
        return [known[node] for node in graph.outputs]

    def _node(self, node: Node, operands: list[Any]) -> Any:
        match node.op:
            case ops.item:
                return operands[0][node.attrs.index]
            case ops.fused:
                results = self.run(node.attrs.body, operands)
                return results[0] if len(results) == 1 else results
            case ops.cond:
                results = self.run(node.attrs.then if operands[0].value else node.attrs.otherwise, operands[1:])
                return _undecided(results) if operands[0].tolerance else results
            case ops.while_loop:
                return self._while_loop(operands, **node.attrs)
            case ops.scan:
                return self._scan(operands, **node.attrs)
            case ops.draw | ops.lapack.lapack | callbacks.pure_callback:
                results = list(map(Estimate.exact, evaluate_node(node, [x.value for x in operands])))
                return _undecided(results) if any(x.tolerance.any() for x in operands) else results
            case ops.with_sizes:
                counts = operands[: len(node.attrs.binds)]
                is_sure = not any(count.tolerance for count in counts)
                self.has_sure_sizes &= is_sure
                results = self.run(body_for_counts([x.value for x in counts], **node.attrs), operands[len(counts) :])
                return results if is_sure else _undecided(results)
        estimate = estimate_node(node, operands, self._numerics)
        if self._numerics >= FINITE and node.op.kind is Kind.ELEMENTWISE:
            estimate = assuming_finite(estimate)
        return estimate if node.op.kind is Kind.VIEW else self.stored(estimate)

    def _while_loop(self, operands: list[Estimate], condition: Graph, body: Graph) -> list[Estimate]:
        carry, constants = operands[: len(body.outputs)], operands[len(body.outputs) :]
        while True:
            (again,) = self.run(condition, carry + constants)
            if again.tolerance:
                return _undecided(carry)
            if not again.value:
                return carry
            carry = self.run(body, carry + constants)

    def _scan(
        self,
        operands: list[Estimate],
        body: Graph,
        length: int,
        carries: int,
        sequences: int,
        reverse: bool,
        counter: Size | None = None,
    ) -> list[Estimate]:
        carry, stacked = operands[:carries], operands[carries : carries + sequences]
        collected = [Estimate.exact(np.empty((length, *y.shape), y.dtype)) for y in body.outputs[carries:]]
        stops = stops_early(body, carries)
        for step in range(length)[:: -1 if reverse else 1]:
            if stops and not carry[0].value:
                return _undecided(carry) if carry[0].tolerance else carry
            rows = [Estimate(value[step, ...], tolerance[step, ...]) for value, tolerance in stacked]
            results = self.run(body_at(body, counter, step), [*carry, *rows, *operands[carries + sequences :]])
            carry = results[:carries]
            for ys, y in zip(collected, results[carries:]):
                ys.value[step], ys.tolerance[step] = y
        return carry + collected
