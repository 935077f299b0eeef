"""What is drawn of one graph: a box for each node, with the members of fused groups set out in frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphc import ops
from graphc.ir import Attrs, Format, Graph, Node, TensorType, node_names

from ..diffs import node_texts

_MAX_TITLE = 40


@dataclass(eq=False)
class Box:
    title: str
    type: str
    text: str
    """Its line of `.gir`."""
    source: str
    owner: Node
    """The node of the graph that it is, or the fused group that it is in."""
    role: str
    """One of "input", "constant", "op" and "output"."""
    format: Format = Format.DEFAULT
    dtype: str = ""
    operands: list["Box"] = field(default_factory=list)

    @property
    def is_fused(self) -> bool:
        return self.owner.op is ops.fused and self.role != "output"


class Scene:
    def __init__(self, graph: Graph) -> None:
        self.texts = texts = node_texts(graph)
        self.box_of: dict[Node, Box] = {}
        """By node of `flat`. A scalar constant has no box, and is written into its users' titles."""
        self._scalars: dict[Attrs, Node] = {}
        self._built: dict[Node, list[Node]] = {}
        for node, name in zip(graph.inputs, graph.input_names):
            self._built[node] = [self._add(node, node, texts[node], name)]
        for node in graph.nodes:
            self._built[node] = self._flattened(node, texts[node])
        self.flat = graph.with_outputs(self._built[node][0] for node in graph.outputs)
        """The graph with its fused groups opened."""
        self.boxes = list(self.box_of.values())
        names = node_names(graph)
        for name, node, result in zip(graph.output_names, graph.outputs, self.flat.outputs):
            text = f"return {name} = %{names[node]}"
            box = Box(_title(name, [result]), str(node.type), text, "", node, "output", node.format, node.dtype.name)
            box.operands = self._boxes([result])
            self.boxes.append(box)

    def _flattened(self, node: Node, text: str) -> list[Node]:
        if node.op is ops.item and node.operands[0].op is ops.fused:
            return [self._built[node.operands[0]][node.attrs.index]]
        operands = [self._built[operand][0] for operand in node.operands]
        if node.op is not ops.fused:
            return [self._add(node.with_operands(operands), node, text)]
        body = node.attrs.body
        built, texts = dict(zip(body.inputs, operands)), node_texts(body)
        for member in body.nodes:
            copy = member.with_operands([built[operand] for operand in member.operands])
            built[member] = self._add(copy, node, texts[member])
        return [built[output] for output in body.outputs]

    def _add(self, node: Node, owner: Node, text: str, name: str = "") -> Node:
        if _scalar_text(node) is not None:  # each fused group has its own copy, which is no change to show
            return self._scalars.setdefault(node.attrs, node)
        role = node.op.name if node.op in (ops.input, ops.constant) else "op"
        source = node.origin.with_source() if node.origin else ""
        name = f"size {node.attrs.value}" if node.op is ops.size else name
        box = Box(_title(name or node.op.name, node.operands), str(node.type), text, source, owner, role)
        if isinstance(node.type, TensorType):
            box.format, box.dtype = node.format, node.dtype.name
        box.operands = self._boxes(node.operands)
        self.box_of[node] = box
        return node

    def _boxes(self, nodes: Sequence[Node]) -> list[Box]:
        return [self.box_of[node] for node in dict.fromkeys(nodes) if node in self.box_of]


def _scalar_text(node: Node) -> str | None:
    value = ops.value_of(node)
    return None if value is None or value.size != 1 else f"{value.item():.4g}"


def _title(name: str, operands: Sequence[Node]) -> str:
    scalars = [_scalar_text(operand) for operand in operands]
    title = f"{name}({', '.join(scalar or '·' for scalar in scalars)})" if any(scalars) else name
    title = "".join(character if character.isprintable() else "?" for character in title)
    return title if len(title) <= _MAX_TITLE else f"{title[: _MAX_TITLE - 1]}…"
