"""Judges results against a float64 run, with a tolerance measured on the graph itself.

A worst-case bound such as `Expected`'s says nothing after a few layers. So the graph is also run with every rounding
made many times worse, and each element may be off by a multiple of what that did to it. Where the graph is
ill-conditioned, the tolerance is wide by the same measure. Where it is chaotic, nothing is demanded.
"""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

import ml_dtypes
import numpy as np

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import (
    FLOAT16,
    FLOAT64,
    Array,
    DType,
    Graph,
    Kind,
    Node,
    TensorType,
    evaluate_graph,
    is_float,
    is_half,
    working_dtype,
)
from graphc.ir.sizes import hint, is_open
from graphc.rewrite import (
    EXACT,
    FINITE,
    PRECISION,
    ROUNDING,
    Numerics,
    expand_composites,
    scalar_of,
    within_control_flow,
)
from graphc.transforms.complex import as_reals, with_real_signature

from .chaos import Growth, growth
from .compare import Expected
from .sizing import for_inputs
from .surgery import evaluations_of, mapped, work_of

SMALL_WORK = 300_000
"""A graph that touches no more elements than this can afford a worst-case bound as well."""
FEW_EVALUATIONS = 3000

_NOISE_ULPS = 8
_HALF_NOISE_ULPS = 2
_MARGIN = 4
_NOISE_SEEDS, _NOISE_SEEDS_IF_AMPLIFIED = 2, 12
_AMPLIFIED = 100
_UNSETTLED = 0.02
_SPARE_NOISE = 1024
_SMALL_INTEGERS = frozenset(range(-16, 17))
_NEVER_ROUND = {
    *(ops.where, ops.maximum, ops.minimum, ops.abs, ops.neg, ops.sign, ops.copysign, ops.reformat, ops.bitcast),
    *(ops.floor, ops.ceil, ops.trunc, ops.rint, ops.max, ops.min, ops.max_pool, ops.cummax, ops.cummin, ops.item),
}


class Reference:
    """What a graph should give for some inputs, after rewrites of the class `numerics`.

    Under PRECISION, `narrowest` is the dtype that the rewritten graph may compute in.
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[Array], numerics: Numerics = EXACT, narrowest: DType = FLOAT16
    ) -> None:
        start = time.monotonic()
        self._names, self._numerics, graph = graph.output_names, numerics, for_inputs(graph, inputs)
        graph, inputs = with_real_signature(graph), as_reals(inputs)
        self._narrowest = narrowest if numerics is PRECISION else FLOAT64
        self._bound = Expected(graph, inputs) if numerics is EXACT and affords_a_bound(graph) else None
        # Noise cannot show that a multiply-add may remove an overflow, but the bound knows.
        self._sole_judge = self._bound if any(map(_is_near_overflow, inputs)) else None
        graph = within_control_flow(graph, expand_composites)
        self._contracts = any(node.op.kind is Kind.CONTRACTION for node in graph.walk())
        self._plain = evaluate_graph(graph, inputs)
        runs = [self._plain]
        with suppress(GraphcError):  # here and below: an index that was computed from floats may leave its axis
            wide = mapped(graph, _in_float64, lambda type: type.with_dtype(_widened(type.dtype)))
            runs.append(evaluate_graph(wide, [array.astype(_widened(array.dtype)) for array in inputs]))
        self._wanted = runs[-1]
        self._graph, self._inputs = graph, inputs
        # Further runs only widen the tolerance, so they can wait for a mismatch, unless they may change a shape.
        at_once = _NOISE_SEEDS if any(node.op.binds_sizes for node in graph.walk()) else 1
        runs += self._noisy_runs(range(at_once))
        if any(x.shape != y.shape for run in runs for x, y in zip(run, self._plain)):  # rounding decides a size
            self._sole_judge, runs = Expected(graph, inputs, max(numerics, ROUNDING), narrowest), [self._wanted]
        with np.errstate(all="ignore"):
            self._tolerances = [self._tolerance(*outputs) for outputs in zip(self._wanted, *runs)]
        self.seconds = time.monotonic() - start
        """Ample for another run of the graph."""
        self._runs, self._seeds, self.is_chaotic = runs, at_once, False
        self._noise = _NOISE_ULPS * max(map(_epsilon, {self._narrowest, *(x.dtype for x in _floats_of(graph))}))
        if not self._sole_judge and any(map(_is_unsettled, self._wanted, self._tolerances)):
            self._measure()

    def _noisy_runs(self, seeds: Iterable[int]) -> list[list[Array]]:
        runs = []
        for seed in seeds:
            for sign in (1, -1):  # so a comparison that is nearly tied goes each way at least once
                with suppress(GraphcError):
                    noise = _Noise(self._graph, seed, sign, self._narrowest)
                    runs.append(evaluate_graph(mapped(self._graph, noise), self._inputs))
        return runs

    @cached_property
    def _growth(self) -> list[Growth]:
        """For each output. It costs two more runs, which keep every value."""
        graph, floats = self._graph, _floats_of(self._graph)
        whole = Graph(graph.inputs, floats, conditions=graph.conditions, hints=graph.hints)
        try:
            plain, noisy = (
                dict(zip(floats, evaluate_graph(version, self._inputs)))
                for version in (whole, mapped(whole, _Noise(whole, 0, 1, self._narrowest)))
            )
        except GraphcError:
            return [Growth(self._noise)] * len(graph.outputs)
        return growth(graph, plain, noisy, self._noise)

    def _seeds_needed(self) -> int:
        """Where errors grow from step to step, a few runs can all stay near the true one by chance."""
        is_amplified = any(x.is_lost or x.error > _AMPLIFIED * self._noise for x in self._growth)
        return _NOISE_SEEDS_IF_AMPLIFIED if is_amplified else _NOISE_SEEDS

    def _measure(self) -> None:
        """Sets the tolerances anew. Of a chaotic result, only the elements that have not yet moved are judged."""
        self.is_chaotic = any(x.is_lost for x in self._growth)
        with np.errstate(all="ignore"):
            for position, (x, wanted, *outputs) in enumerate(zip(self._growth, self._wanted, *self._runs)):
                tolerance = self._tolerance(wanted, *outputs)
                has_moved = tolerance > _AMPLIFIED * self._noise * np.abs(wanted.astype(np.float64))
                self._tolerances[position] = np.where(x.is_erased | (x.is_lost & has_moved), np.inf, tolerance)

    @property
    def decided(self) -> float:
        """The share of the elements of which something is demanded."""
        if self._sole_judge:
            return self._sole_judge.decided
        sizes = sum(tolerance.size for tolerance in self._tolerances)
        return sum(int(np.isfinite(tolerance).sum()) for tolerance in self._tolerances) / sizes if sizes else 1.0

    def mismatch(self, results: Sequence[Array]) -> str | None:
        """A description of the first result that is wrong, if one is."""
        results = as_reals(results)
        if self._sole_judge:
            return self._sole_judge.mismatch(results)
        while (mismatch := self._mismatch(results)) and self._seeds < self._seeds_needed():
            more = self._noisy_runs([self._seeds])
            self._runs += [run for run in more if all(x.shape == y.shape for x, y in zip(run, self._plain))]
            self._seeds += 1
            self._measure()
        return mismatch

    def _mismatch(self, results: Sequence[Array]) -> str | None:
        if len(results) != len(self._plain):
            return f"there are {len(results)} results, not {len(self._plain)}"
        for name, result, plain, wanted, tolerance in zip(
            self._names, results, self._plain, self._wanted, self._tolerances
        ):
            if TensorType.of(result) != TensorType.of(plain):
                return f"{name} is {TensorType.of(result)}, not {TensorType.of(plain)}"
            if len(wrong := np.argwhere(~self._within(result, wanted, tolerance))):
                at = tuple(wrong[0].tolist())
                within = f" within {tolerance[at]:.2g}" * bool(tolerance[at])
                count = f"{len(wrong)} of {result.size} elements are wrong"
                return f"{name}{list(at)} is {result[at]!s}, not {plain[at]!s}{within}; {count}"
        return None if self._bound is None else self._bound.mismatch(results)

    def _tolerance(self, wanted: Array, *runs: Array) -> Array:
        """Infinite where the runs disagree on an integer, or on whether a float is finite."""
        if not is_float(wanted.dtype):
            return np.where(np.all([run == wanted for run in runs], axis=0), 0.0, np.inf)
        wanted, spread = wanted.astype(np.float64), np.zeros(wanted.shape)
        for run in runs:
            spread = np.maximum(spread, _distance(run.astype(np.float64), wanted))
        # A few runs leave some elements almost still by chance, and miss those that a relu has only just cut off.
        moved = spread[(spread > 0) & np.isfinite(spread)]
        least = max(float(ml_dtypes.finfo(dtype).smallest_normal) for dtype in (runs[0].dtype, self._narrowest))
        tolerance = _MARGIN * np.maximum(spread, np.median(moved) if moved.size else 0) + least
        return np.where(np.isfinite(wanted), tolerance, np.inf if self._numerics >= FINITE else spread)

    def _within(self, result: Array, wanted: Array, tolerance: Array) -> Array:
        if not is_float(result.dtype):
            return np.asarray((result == wanted) | (tolerance > 0))
        with np.errstate(all="ignore"):
            result, wanted = result.astype(np.float64), wanted.astype(np.float64)
            within = _distance(result, wanted) <= tolerance
        # The order of a sum of products decides between an infinity and NaN.
        return np.asarray(within | (self._contracts & ~np.isfinite(result) & ~np.isfinite(wanted)))


def affords_a_bound(graph: Graph) -> bool:
    return work_of(graph) <= SMALL_WORK and evaluations_of(graph) <= FEW_EVALUATIONS


def narrowest_float(graph: Graph) -> DType:
    """The float dtype with the fewest digits among a graph's values; float16 if it holds nothing as coarse."""
    dtypes = {node.dtype for node in graph.walk() if isinstance(node.type, TensorType) and is_float(node.dtype)}
    return max({FLOAT16, *dtypes}, key=_epsilon)


def _floats_of(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.type, TensorType) and is_float(node.dtype)]


def _is_unsettled(wanted: Array, tolerance: Array) -> bool:
    if not is_float(wanted.dtype):
        return bool(tolerance.any())
    magnitudes = np.abs(wanted.astype(np.float64))
    finite = np.isfinite(magnitudes) & np.isfinite(tolerance)
    return bool(tolerance.max(initial=0, where=finite) > _UNSETTLED * magnitudes.max(initial=0, where=finite) > 0)


def _is_near_overflow(array: Array) -> bool:
    if not is_float(array.dtype):
        return False
    magnitudes = np.abs(array.astype(np.float64))
    return bool((np.isfinite(magnitudes) & (magnitudes > math.sqrt(ml_dtypes.finfo(array.dtype).max))).any())


def _distance(a: Array, b: Array) -> Array:
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isfinite(a) & np.isfinite(b), np.abs(a - b), np.inf))


def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def _widened(dtype: DType) -> DType:
    return FLOAT64 if is_float(dtype) else dtype


def _in_float64(node: Node, operands: list[Node], bodies: dict[str, Graph]) -> Node:
    """The user's casts still round, and ops that are about a dtype's bits still see that dtype."""
    if node.op in (ops.bitcast, ops.nextafter):
        operands = [ops.astype(new, old.dtype) for new, old in zip(operands, node.operands)]
    result = node.with_operands(operands, bodies)
    return ops.astype(result, _widened(result.dtype)) if isinstance(result.type, TensorType) else result


class _Noise:
    """Builds each op that rounds with its operands and its result a few units in the last place off."""

    def __init__(self, graph: Graph, seed: int, sign: int, narrowest: DType) -> None:
        self._narrowest = narrowest
        self._rng = np.random.default_rng(seed)
        tensors = [node for node in (*graph.inputs, *graph.walk()) if isinstance(node.type, TensorType)]
        draws = self._rng.random(max((hint(node.size) for node in tensors), default=0) + _SPARE_NOISE, np.float32) - 0.5
        self._draws = sign * (draws + np.copysign(0.5, draws))
        self._factors: dict[tuple[DType, int], Array] = {}
        self._whole: set[Node] = set()

    def __call__(self, node: Node, operands: list[Node], bodies: dict[str, Graph]) -> Node:
        if self._stays_whole(node, operands):
            self._whole.add(result := node.with_operands(operands))
            return result
        if node.op is ops.lapack.lapack:  # its results are those of operands that are a little off
            error = _epsilon(operands[0].dtype) * _NOISE_ULPS * math.sqrt(max(hint(operands[0].shape[-2]), 1))
            return node.with_operands([self._shaken(x, error) for x in operands])
        exact = node.op in _NEVER_ROUND or node.op.kind in (Kind.SOURCE, Kind.VIEW, Kind.ASSEMBLY)
        if exact or bodies or not isinstance(node.type, TensorType) or not is_float(node.dtype):
            return node.with_operands(operands, bodies)
        error = self._error(node)
        # Operands too, since a rewrite may add them in another order, in which other terms cancel.
        result = node.with_operands([x if scalar_of(x) is not None else self._shaken(x, error) for x in operands])
        if node.op.kind is Kind.CONTRACTION:  # a value that is not finite may spread within its tile
            result = sum((ops.sum(x * 0) for x in operands[:2] if x.dtype == result.dtype), result)
        return self._shaken(result, error)

    def _stays_whole(self, node: Node, operands: list[Node]) -> bool:
        """A mask made of integers has to stay exact, since `1 - mask` is then multiplied by a huge number.

        So has the exponent `2 - 1` in a gradient, or a negative base would have no power.
        """
        if node.op is ops.constant:
            return node.size == 1 and scalar_of(node) in _SMALL_INTEGERS
        if node.op is ops.cast and not is_float(operands[0].dtype):
            return True
        if node.op is ops.where:
            return self._whole.issuperset(operands[1:])
        keeps = node.op in (ops.add, ops.sub, ops.cast) or node.op.kind is Kind.VIEW
        return keeps and self._whole.issuperset(operands)

    def _error(self, node: Node) -> float:
        """Relative. That of a long sum grows like a random walk."""
        terms = 1.0
        if node.op.kind is Kind.CONTRACTION:
            terms = math.sqrt(math.prod(hint(operand.size) for operand in node.operands) / max(hint(node.size), 1))
        elif node.op.kind is not Kind.ELEMENTWISE and node.dtype == FLOAT64:
            terms = max(hint(operand.size) for operand in node.operands) / max(hint(node.size), 1)
        accumulated = _epsilon(working_dtype(node.dtype)) * max(_NOISE_ULPS, math.sqrt(terms))
        halves = [dtype for dtype in (node.dtype, self._narrowest) if is_half(dtype)]
        return max([accumulated, *(_HALF_NOISE_ULPS * _epsilon(dtype) for dtype in halves)])

    def _shaken(self, x: Node, error: float) -> Node:
        if x in self._whole or not is_float(x.dtype) or hint(x.size) > self._draws.size - _SPARE_NOISE:
            return x
        key = x.dtype, round(math.log2(error))
        if key not in self._factors:  # the factors of all nodes are views of a few arrays
            self._factors[key] = (1 + self._draws.astype(np.float64) * 2.0 ** key[1]).astype(x.dtype)
        start = int(self._rng.integers(_SPARE_NOISE))
        factors = self._factors[key][start : start + hint(x.size)]
        if is_open(x.size):
            places = ops.reshape_to(ops.iota(size=x.size), x.shape) % factors.size
            return x * ops.gather(ops.constant(value=factors), places, axis=0)
        return x * ops.constant(value=factors.reshape(x.shape))
