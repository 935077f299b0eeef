"""Functions that say how they are differentiated: `custom_vjp`, `custom_jvp` and `remat`, with JAX's signatures."""

import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from graphc import ops
from graphc.errors import GraphcError, ShapeError
from graphc.ir import Graph, Node, TensorType, is_inexact
from graphc.ir.sizes import require_same
from graphc.ops.views import or_zeros
from graphc.tracing.capture.places import Stateful
from graphc.tracing.capture.stand_ins import stand_in
from graphc.tracing.control.bodies import (
    Leaf,
    OpenGraph,
    as_leaf,
    closure_convert,
    map_traced,
    nodes_of,
    record,
    wrapped,
)
from graphc.tracing.recorder import current_recorder
from graphc.tracing.trace import Trace
from graphc.tracing.trees import leaves, map_leaves, with_leaves
from graphc.transforms.vjp import derived_or_failing, failing, floats_of

from .lifting import Function, matching, node_of, positions_of, values_of, wraps
from .staging import realized, staged

_MAX_ORDER = 3
_inside_rules: ContextVar[tuple[object, ...]] = ContextVar("inside_rules", default=())
"""A rule often calls its own function, whose rule is then recorded in turn, for derivatives of a higher order."""


class _Custom(Stateful):
    def __init__(
        self, fun: Function, nondiff_argnums: Sequence[int] = (), nondiff_argnames: Sequence[str] = ()
    ) -> None:
        wraps(fun)(self)
        names = list(inspect.signature(fun).parameters) if nondiff_argnames else []
        self.fun, self.nondiff_argnums = fun, tuple(sorted({*nondiff_argnums, *map(names.index, nondiff_argnames)}))

    def __call__(self, *args: object, **kwargs: object) -> Any:
        if (active := current_recorder.get()) is None:
            return self.fun(*args, **kwargs)
        if not isinstance(active, Trace):
            return realized(active, staged(active, self, args, kwargs))
        if kwargs or getattr(self.fun, "__defaults__", None):
            (bound := inspect.signature(self.fun).bind(*args, **kwargs)).apply_defaults()
            if bound.kwargs:
                raise GraphcError(f"{self._name} has a rule of its own, and so takes no argument by keyword only")
            args = bound.args
        with active.step():
            call = _Call(active, args, self.nondiff_argnums)
            body = record(active, self._name, lambda *given: stand_in(self.fun)(*call.arguments(given)), *call.varying)
            token = _inside_rules.set(inside := (*_inside_rules.get(), self))
            try:
                node = self._applied(call, body, has_rule=inside.count(self) <= _MAX_ORDER)
            finally:
                _inside_rules.reset(token)
            return wrapped(active, body.result, ops.unpack(node))

    @property
    def _name(self) -> str:
        return getattr(self.fun, "__name__", type(self).__name__).strip("<>")

    def _applied(self, call: "_Call", body: OpenGraph, has_rule: bool) -> Node:
        raise NotImplementedError

    def _recorded_rule(
        self, call: "_Call", seeds: object, models: Sequence[Node], has_rule: bool, rule: Function
    ) -> OpenGraph:
        """`rule(arguments, seeds)` gives a value or None for each of `models`. Those of floats are the outputs."""
        trace = call.trace

        def fitted(value: object, model: Node) -> Node:
            node = or_zeros(None if value is None else node_of(trace, value, "a rule's results"), model)
            if not require_same(node.shape, model.shape):
                raise ShapeError(f"the rule of {self._name} gives the shape {list(node.shape)} for {model.type}")
            return ops.astype(node, model.dtype)

        outputs: list[Node] = []

        def run(given: Sequence[object], seeds: object) -> None:
            if has_rule:
                pairs = zip(rule(given, seeds), models, strict=True)
                outputs.extend(fitted(value, model) for value, model in pairs if is_inexact(model.dtype))

        graph = record(trace, self._name, run, call.varying, seeds)
        if not has_rule:
            message = f"{self._name} has its own derivatives only up to order {_MAX_ORDER}"
            outputs += [failing(model, graph.inputs[len(call.nodes) :], message) for model in floats_of(models)]
        graph.outputs = outputs
        return graph


class _Call:
    """The arguments of one call. Those that are not differentiated stay as they are."""

    def __init__(self, trace: Trace, args: Sequence[object], fixed: Sequence[int]) -> None:
        self.trace, self._args, self._fixed = trace, args, set(positions_of(fixed, len(args), "nondiff_argnums"))
        self.fixed = [x for position, x in enumerate(args) if position in self._fixed]
        given = tuple(x for position, x in enumerate(args) if position not in self._fixed)
        self.varying = map_leaves(lambda leaf: as_leaf(trace, leaf), given)
        if stranger := next((leaf for leaf in values_of(self.varying) if type(leaf) is not Leaf), None):
            raise GraphcError(
                f"an argument of type {type(stranger).__name__} has no derivative; list it in nondiff_argnums"
            )
        self.nodes = nodes_of(self.varying)

    def arguments(self, varying: Sequence[object]) -> list[object]:
        remaining = iter(varying)
        return [x if position in self._fixed else next(remaining) for position, x in enumerate(self._args)]


def _closed(body: OpenGraph, rule: OpenGraph) -> tuple[Graph, Graph, list[Node]]:
    """Both take the arguments and what either closes over. The rule then takes its seeds for floats."""
    (function, derivative), outer = closure_convert([body, rule], hoist=False)
    count = len(body.inputs)
    own, seeds, captured = (
        derivative.inputs[:count],
        derivative.inputs[count : len(rule.inputs)],
        derivative.inputs[len(rule.inputs) :],
    )
    inputs = [ops.input(type=node.type) for node in (*own, *captured, *floats_of(seeds))]
    floats = iter(inputs[len(function.inputs) :])
    given = [next(floats) if is_inexact(seed.dtype) else ops.zeros_like(seed) for seed in seeds]
    outputs = derivative.inline([*inputs[:count], *given, *inputs[count : len(function.inputs)]])
    return function, Graph(inputs, outputs, name=f"{body.name}_rule"), outer


def _seeds_like(tree: object) -> object:
    return map_traced(lambda leaf: Leaf(ops.input(type=TensorType(leaf.node.dtype, leaf.node.shape)), leaf.form), tree)


def _pair(result: Any, what: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise GraphcError(f"{what}, not a {type(result).__name__}")
    return result


class custom_vjp(_Custom):
    """A function whose gradient is given by `defvjp`."""

    fwd: Function | None = None
    bwd: Function | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives `(result, residuals)`, and `bwd(*nondiff_args, residuals, cotangent)` a tuple."""
        self.fwd, self.bwd = fwd, bwd

    def _applied(self, call: _Call, body: OpenGraph, has_rule: bool) -> Node:
        def rule(given: Sequence[object], cotangent: object) -> list[object]:
            if self.fwd is None or self.bwd is None:
                raise GraphcError(f"{self._name} is a custom_vjp with no rule; call its defvjp")
            _, residuals = _pair(self.fwd(*call.arguments(given)), "fwd must return a pair: (result, residuals)")
            return matching(self.bwd(*call.fixed, residuals, cotangent), call.varying, "what bwd returns")

        function, backward, outer = _closed(
            body, self._recorded_rule(call, _seeds_like(body.result), call.nodes, has_rule, rule)
        )
        operands, floats = backward.inputs[: len(function.inputs)], iter(backward.inputs[len(function.inputs) :])
        seeds = [next(floats) if is_inexact(node.dtype) else None for node in function.outputs]
        captured = [
            position for position, x in enumerate(operands) if position >= len(call.nodes) and is_inexact(x.dtype)
        ]
        found = derived_or_failing(function, operands, seeds, captured)
        outputs = [*backward.outputs, *(or_zeros(found[position], operands[position]) for position in captured)]
        return ops.call(
            *call.nodes, *outer, body=function, backward=Graph(backward.inputs, outputs, name=backward.name)
        )


class custom_jvp(_Custom):
    """A function whose forward derivative is given by `defjvp` or `defjvps`. Its gradient follows from that."""

    jvp: Function | None = None

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(*nondiff_args, primals, tangents)` gives `(result, tangent)`, and is linear in the tangents."""
        self.jvp = jvp
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """For each argument, None or `(tangent, result, *primals) -> its part of the result's tangent`."""
        if self.nondiff_argnums:
            raise GraphcError("defjvps cannot be used with nondiff_argnums; use defjvp")
        self.jvps = jvps
        self.defjvp(self._summed)

    def _summed(self, primals: Sequence[object], tangents: Sequence[object]) -> tuple[object, object]:
        result = self(*primals)
        parts = [leaves(part(tangent, result, *primals)) for part, tangent in zip(self.jvps, tangents) if part]
        return result, with_leaves(result, [sum(column[1:], column[0]) for column in zip(*parts)]) if parts else None

    def _applied(self, call: _Call, body: OpenGraph, has_rule: bool) -> Node:
        def rule(given: Sequence[object], tangents: object) -> list[object]:
            if self.jvp is None:
                raise GraphcError(f"{self._name} is a custom_jvp with no rule; call its defjvp")
            _, tangent = _pair(
                self.jvp(*call.fixed, given, tangents), "a jvp rule must return a pair: (result, tangent)"
            )
            return matching(tangent, body.result, "the tangent")

        function, derivative, outer = _closed(
            body, self._recorded_rule(call, _seeds_like(call.varying), body.outputs, has_rule, rule)
        )
        return ops.custom_jvp(*call.nodes, *outer, body=function, rule=derivative)


def remat(fun: Function, *, prevent_cse: bool = True, static_argnums: int | Sequence[int] = ()) -> Function:
    """`fun`, of which a traced gradient keeps only the inputs, and computes the rest again. It is JAX's `checkpoint`.

    The arguments are passed as they are, so none needs to be static. Outside a trace it changes nothing.
    """

    @wraps(fun)
    def rematerialized(*args: object, **kwargs: object) -> object:
        if not isinstance(active := current_recorder.get(), Trace):
            return fun(*args, **kwargs)
        body = OpenGraph(getattr(fun, "__name__", "remat").strip("<>"), [], None, [], ops.const(0).order[1])
        result = stand_in(fun)(*args, **kwargs)
        with active.step():
            body.set_result(map_leaves(lambda leaf: leaf if ops.is_weak(leaf) else as_leaf(active, leaf), result))
            (graph,), outer = closure_convert([body], hoist=False)
            return wrapped(active, body.result, ops.unpack(ops.remat(*outer, body=graph)))

    return rematerialized
