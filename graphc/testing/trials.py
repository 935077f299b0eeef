"""The inputs that a rewritten graph is tried on."""

from collections.abc import Iterator

import numpy as np

from graphc import ops
from graphc.ir import Array, Graph, TensorType, is_float
from graphc.rewrite import EXACT, FINITE, PRECISION, Numerics

from .inputs import edge_values, random_array
from .reference import FEW_EVALUATIONS, SMALL_WORK, affords_a_bound
from .sizing import fitting_sizes, type_at
from .surgery import evaluations_of, work_of

_TINY = 1e-3
_SPECIAL_SHARE = 0.15
_MILD = 0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 20.0, -20.0


def may_run_for_ever(graph: Graph) -> bool:
    return any(node.op is ops.while_loop for node in graph.walk())


def trials(graph: Graph, numerics: Numerics, seed: int = 0) -> Iterator[tuple[str, list[Array]]]:
    """Named sets of inputs, as harsh as rewrites of the class `numerics` have to bear."""
    rng = np.random.default_rng(seed)
    sizes = fitting_sizes(graph, seed)
    types = [type_at(node.tensor_type, sizes) for node in graph.inputs]
    indexes = any(node.op.index_operands or node.op.expand for node in graph.walk())

    def ordinary(type: TensorType, scale: float = 1) -> Array:
        if is_float(type.dtype):
            return type.store(rng.standard_normal(type.shape) * scale)
        return type.store(rng.integers(2, size=type.shape) if indexes else random_array(type, rng))

    def sprinkled(type: TensorType, floats: tuple[float, ...] | None, share: float = _SPECIAL_SHARE) -> Array:
        """With no `floats`, every edge value of the dtype."""
        array = ordinary(type)
        if array.size and (is_float(type.dtype) or not indexes):
            chosen = np.array(rng.random(type.shape) < share)
            chosen.flat[rng.integers(array.size)] |= array.size > 1 or rng.random() < 0.5
            special = np.array(floats) if floats and is_float(type.dtype) else edge_values(type.dtype)
            array[chosen] = rng.choice(special, int(chosen.sum())).astype(type.dtype)
        return array

    yield "random", [ordinary(type) for type in types]
    if numerics is PRECISION or may_run_for_ever(graph):
        return
    yield "tiny", [ordinary(type, _TINY) for type in types]
    if work_of(graph) > 10 * SMALL_WORK or evaluations_of(graph) > 2 * FEW_EVALUATIONS:
        return
    yield "zero and whole", [sprinkled(type, _MILD, 0.5) for type in types]
    if numerics < FINITE:
        yield "NaN", [sprinkled(type, (np.nan,), 0.02) for type in types]
        yield "infinite", [sprinkled(type, (np.inf, -np.inf, 0.0)) for type in types]
    if numerics is EXACT and affords_a_bound(graph):
        yield "extreme", [sprinkled(type, None) for type in types]
