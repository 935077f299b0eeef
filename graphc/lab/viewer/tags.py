"""Copies of a graph with other origins. Origins outlast every rewrite, and so tell what came of each node."""

from collections.abc import Callable
from functools import cache

from graphc import ops
from graphc.errors import Origin
from graphc.ir import Attrs, Graph, Node, building_at, nested_graphs

from .scene import Path


def with_blank_origins(graph: Graph) -> Graph:
    """For the nodes that have none, which could not tell their pieces what composite they are of."""

    @cache  # nodes that share a body go on sharing it, since passes look for that
    def filled(own: Graph) -> Graph:
        return _copied(own, lambda node: node.origin or Origin(), lambda node, name, body: filled(body))

    return graph if all(node.origin for node in graph.walk()) else filled(graph)


def with_tags(graph: Graph) -> tuple[Graph, dict[Origin | None, Path]]:
    """Gives each node an origin of its own, which leads back to it. A fused group counts as one node."""
    paths: dict[Origin | None, Path] = {}

    def tagged(own: Graph, path: Path) -> Graph:
        def tag_of(node: Node) -> Origin:
            tag = (node.origin or Origin())._replace(name=f"node {len(paths)}")
            paths[tag] = (*path, node)
            return tag

        return _copied(
            own, tag_of, lambda node, name, body: body if node.op is ops.fused else tagged(body, (*path, node, name))
        )

    return tagged(graph, ()), paths


def _copied(graph: Graph, origin_of: Callable[[Node], Origin], body_of: Callable[[Node, str, Graph], Graph]) -> Graph:
    built = {node: node for node in graph.inputs}
    for node in graph.nodes:
        bodies = {name: body_of(node, name, body) for name, body in nested_graphs(node).items()}
        attrs = Attrs({**node.attrs, **bodies}) if bodies else node.attrs
        with building_at(origin_of(node), node.order[0]):
            built[node] = Node(node.op, tuple(built[operand] for operand in node.operands), attrs, node.type)
    return graph.with_outputs(built[node] for node in graph.outputs)
