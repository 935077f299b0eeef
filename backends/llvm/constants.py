"""Works out a program's constants: its weights, folded, cast and packed."""

import weakref
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from graphc import ops
from graphc.ir import Array, Graph, Node, ancestors, evaluate

from .memory import address_of, stored


class _Constant:
    def __init__(self, node: Node, known: Mapping[Node, Array]) -> None:
        self.array = stored(evaluate([node], known)[0], node.tensor_type)
        self._node = node  # keeps alive the weights whose ids are in its key


_shared: weakref.WeakValueDictionary[Hashable, _Constant] = weakref.WeakValueDictionary()
"""A model that is compiled for several shapes packs each weight once."""


def _constant(node: Node, known: Mapping[Node, Array]) -> _Constant:
    recipe = ancestors([node])
    if any(step in known for step in recipe):
        return _Constant(node, known)
    numbers = {step: number for number, step in enumerate(recipe)}
    key = tuple(
        (
            step.op,
            step.attrs if step.op is not ops.constant or step.size < 1024 else id(step.attrs.value),
            *map(numbers.get, step.operands),
        )
        for step in recipe
    )
    return _shared.get(key) or _shared.setdefault(key, _Constant(node, known))


class Constants:
    """The table of a program's constants, for one set of stable inputs."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], stable: Mapping[int, Array]) -> None:
        self.stable = stable
        known = {graph.inputs[position]: array for position, array in stable.items()}
        self._entries = [_constant(node, known) for node in nodes]
        self._pointers = np.array([address_of(entry.array) for entry in self._entries], np.int64)
        self.address = address_of(self._pointers)
