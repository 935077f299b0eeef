"""Judges a rewrite that loses precision on purpose, by the tolerance that it states."""

import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import Array, Graph, Node, TensorType, ancestors, evaluate_graph, is_float
from graphc.rewrite import Firing, Log
from graphc.transforms.complex import as_reals

from .inputs import random_array


class StatedLoss:
    """Each value that a firing replaces may be off by its tolerance, as a share of that value's norm.

    What the rest of the graph makes of such errors is not the rewrite's doing. But whatever it changes without a
    firing, which `unfired` shows, can be judged only at the graph's results.
    """

    is_chaotic = False
    decided = 1.0

    def __init__(self, graph: Graph, inputs: Sequence[Array], log: Log, unfired: Graph) -> None:
        start = time.monotonic()
        self._graph, self._inputs, self._log, self._unfired = graph, inputs, log, unfired
        self._wanted = evaluate_graph(graph, inputs)
        self.seconds = 10 * (time.monotonic() - start)
        """Ample for another run of the graph."""

    def mismatch(self, results: Sequence[Array]) -> str | None:
        """A description of the first value that is too far off, if one is."""
        if not (excess := self._excess(results)) or not self._log.count:
            return excess
        if self._excess(evaluate_graph(self._unfired, self._inputs)):
            return excess
        return next(filter(None, map(self._excess_at, self._log.firings)), None)

    def _excess(self, results: Sequence[Array]) -> str | None:
        """An integer, such as the best class, may follow from a float that is a little off."""
        for name, result, wanted in zip(self._graph.output_names, results, self._wanted, strict=True):
            if excess := _beyond(self._log.tolerance, result, wanted):
                return f"{name} {excess}"
        return None

    def _excess_at(self, firing: Firing) -> str | None:
        """In a loop's body, it is given random values."""
        old, new = ops.unpack(firing.node), ops.unpack(firing.replacement)
        known: dict[Node, Array] = dict(zip(self._graph.inputs, self._inputs))
        rng = np.random.default_rng(0)
        with suppress(GraphcError):  # a size or an index in it has no value outside its loop
            for node in ancestors([*old, *new], stop=known):
                if node.op is ops.input:
                    if node.tensor_type.is_open:
                        return None
                    known[node] = random_array(node.tensor_type, rng)
            values = evaluate_graph(Graph(known, [*old, *new]), list(known.values()))
            for wanted, result in zip(values, values[len(old) :]):
                if excess := _beyond(firing.tolerance or self._log.tolerance, result, wanted):
                    return f"what replaces {firing.node.op.name} of {TensorType.of(wanted)} {excess}"
        return None


def _beyond(tolerance: float, result: Array, wanted: Array) -> str | None:
    result, wanted = as_reals([result, wanted])
    if not is_float(wanted.dtype):
        return None
    finite = np.isfinite(wanted := wanted.astype(np.float64))
    with np.errstate(all="ignore"):
        error, norm = np.linalg.norm((result.astype(np.float64) - wanted)[finite]), np.linalg.norm(wanted[finite])
        if error <= tolerance * norm:
            return None
        return f"is off by {error / norm:.3g} of its norm, and the stated tolerance is {tolerance:.3g}"
