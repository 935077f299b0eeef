"""Works out a program's constants: its weights, folded, cast and packed."""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from graphc import ops
from graphc.ir import Array, Graph, Node, ancestors, evaluate

from .memory import Slab, address_of

_WORTH_A_THREAD, _HUGE = 8 * 2**20, 32 * 2**20


class _Constant:
    def __init__(self, node: Node, known: Mapping[Node, Array], slab: Slab) -> None:
        self.array = slab.stored(evaluate([node], known)[0], node.tensor_type)
        self._node = node  # keeps alive the weights whose ids are in its key


_shared: weakref.WeakValueDictionary[Hashable, _Constant] = weakref.WeakValueDictionary()
"""A model that is compiled for several shapes packs each weight once."""


def _constant(node: Node, known: Mapping[Node, Array], slab: Slab) -> _Constant:
    recipe = ancestors([node])
    if any(step in known for step in recipe):
        return _Constant(node, known, slab)
    numbers = {step: number for number, step in enumerate(recipe)}
    key = tuple(
        (
            step.op,
            step.attrs if step.op is not ops.constant or step.size < 1024 else id(step.attrs.value),
            *map(numbers.get, step.operands),
        )
        for step in recipe
    )
    return _shared.get(key) or _shared.setdefault(key, _Constant(node, known, slab))


class Constants:
    """The table of a program's constants, for one set of stable inputs."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], stable: Mapping[int, Array]) -> None:
        self.stable = stable
        known = {graph.inputs[position]: array for position, array in stable.items()}
        slab = Slab(node.tensor_type for node in nodes)
        # Packing may take a temporary copy, which adds least to the peak while little else is stored.
        huge_first = sorted(nodes, key=lambda node: node.tensor_type.nbytes < _HUGE)
        made = {node: _constant(node, known, slab) for node in huge_first}
        self._entries = [made[node] for node in nodes]
        self._pointers = np.array([address_of(entry.array) for entry in self._entries], np.int64)
        self.address = address_of(self._pointers)


class BackgroundPacker(ThreadPoolExecutor):
    """Packs large weights on another core while LLVM works. While it lives, a table finds them among the shared."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(max_workers=1)
        self._graph = graph

    def begin(self, nodes: Sequence[Node]) -> None:
        frozen = not any(node.attrs.stable for node in self._graph.inputs)
        if frozen and sum(node.tensor_type.nbytes for node in nodes) > _WORTH_A_THREAD:
            with suppress(RuntimeError):  # no thread could be started
                self._table = self.submit(Constants, self._graph, nodes, {})
