"""Works out a program's constants: its weights, folded, cast and packed."""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from graphc import ops
from graphc.execution import derived, disk_cache, weight_cache
from graphc.execution.optimizing import describe, digest, literals_in
from graphc.ir import Array, Graph, Node, ancestors, evaluate
from graphc.ir.node import BUILT_IN_OPS

from .memory import Slab, address_of

_WORTH_A_FILE, _WORTH_A_THREAD, _HUGE = 4 * 2**20, 8 * 2**20, 32 * 2**20
_TELLING_BYTES = 2**16


class _Constant:
    def __init__(self, node: Node, array: Array) -> None:
        self.array = array
        self._node = node  # keeps alive the weights whose ids are in its key


_shared: weakref.WeakValueDictionary[Hashable, _Constant] = weakref.WeakValueDictionary()
"""A model that is compiled for several shapes packs each weight once."""


def _identity(node: Node, known: Mapping[Node, Array]) -> Hashable:
    """None for what follows from a stable input."""
    recipe = ancestors([node])
    if any(step in known for step in recipe):
        return None
    numbers = {step: number for number, step in enumerate(recipe)}
    return tuple(
        (
            step.op,
            step.attrs if step.op is not ops.constant or step.size < 1024 else id(step.attrs.value),
            *map(numbers.get, step.operands),
        )
        for step in recipe
    )


def _packed(nodes: Sequence[Node], known: Mapping[Node, Array]) -> list[Array]:
    slab = Slab(node.tensor_type for node in nodes)
    # Packing may take a temporary copy, which adds least to the peak while little else is stored.
    huge_first = sorted(nodes, key=lambda node: node.tensor_type.nbytes < _HUGE)
    made = {node: slab.stored(evaluate([node], known)[0], node.tensor_type) for node in huge_first}
    return [made[node] for node in nodes]


def _packed_or_mapped(nodes: Sequence[Node], ready: Mapping[Node, Array]) -> dict[Node, Array]:
    """Gives those that are not `ready`. An entry of the cache holds them all, and is known by its large ones."""
    missing = [node for node in nodes if node not in ready]
    steps = list(Graph([], nodes).walk())
    is_large = sum(node.tensor_type.nbytes for node in nodes) >= _WORTH_A_FILE
    if not (is_large and BUILT_IN_OPS.issuperset(step.op for step in steps) and disk_cache.folder()):
        return dict(zip(missing, _packed(missing, {})))
    names = {node: repr(list(describe(Graph([], [node]), digest, lambda node: None))) for node in nodes}
    telling = sorted(names[node] for node in nodes if node.tensor_type.nbytes >= _TELLING_BYTES) or names.values()
    key, sources = disk_cache.key_of("packed", *telling), literals_in(steps)
    has_large = all(node.tensor_type.nbytes < _TELLING_BYTES for node in missing) and bool(ready)
    stored = {} if has_large and weight_cache.has(key) else derived.read(key, sources)
    found = {node: stored[names[node]] for node in missing if stored and names[node] in stored}
    rest = [node for node in missing if node not in found]
    found |= zip(rest, _packed(rest, {}))
    if stored is None:
        derived.write(key, {names[node]: array for node, array in {**ready, **found}.items()}, sources)
    return found


class Constants:
    """The table of a program's constants, for one set of stable inputs."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], stable: Mapping[int, Array]) -> None:
        self.stable = stable
        known = {graph.inputs[position]: array for position, array in stable.items()}
        identities = {node: _identity(node, known) for node in nodes}
        found = {identity: _shared.get(identity) for identity in identities.values() if identity}
        distinct = {identity: node for node, identity in identities.items() if identity}
        ready = {distinct[identity]: constant.array for identity, constant in found.items() if constant}
        for node, array in _packed_or_mapped(list(distinct.values()), ready).items():
            found[identities[node]] = _shared.setdefault(identities[node], _Constant(node, array))
        own = [node for node, identity in identities.items() if not identity]
        made = {node: _Constant(node, array) for node, array in zip(own, _packed(own, known))}
        self._entries = [found.get(identities[node]) or made[node] for node in nodes]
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
