"""What is drawn of one graph: a box for each node, and frames around fused groups and the bodies of other nodes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple, TypeAlias

from graphc import ops
from graphc.ir import Attrs, Graph, Node, building_at, nested_graphs, node_names

from ..diffs import node_texts, without_bodies
from . import labels

Path: TypeAlias = tuple[Node | str, ...]
"""A node of the graph; then, for one inside it, the name of its body and a node of that; and so on."""


class Role(StrEnum):
    INPUT = auto()
    OUTPUT = auto()
    CONSTANT = auto()
    OP = auto()
    HEADING = auto()


@dataclass(eq=False)
class Frame:
    parent: "Frame | None"
    is_fused: bool
    text: str = ""
    """A fused group's lines of `.gir`."""
    stands_for: "Box | None" = None
    """The box that a click on it selects."""

    def and_outer(self) -> Iterator["Frame"]:
        yield self
        yield from self.parent.and_outer() if self.parent else ()


@dataclass(eq=False)
class Box:
    role: Role
    title: str
    node: Node
    text: str
    """Its line of `.gir`."""
    frame: Frame | None
    path: Path = ()
    """For an op: to its node, or to the fused group that it is in."""
    operands: list["Box"] = field(default_factory=list)

    @property
    def type(self) -> str:
        return "" if self.role is Role.HEADING else str(self.node.type)

    @property
    def is_composite(self) -> bool:
        """One with a body is drawn open instead."""
        return self.role is Role.OP and self.node.op.expand is not None and not nested_graphs(self.node)


class _Value(NamedTuple):
    node: Node
    """Of the flat graph."""
    box: Box | None
    """A scalar constant has none, and is written into its readers' titles."""


class Scene:
    def __init__(self, graph: Graph) -> None:
        self.boxes: list[Box] = []
        """Each comes after its operands."""
        self.frames: list[Frame] = []
        """Each comes after its parent."""
        self.scalars: Counter[str] = Counter()
        self.top = Level(self, graph, (), None, graph.input_names, graph.output_names)

    def add(self, box: Box, operands: Sequence[Box | None] = ()) -> Box:
        box.operands = [operand for operand in dict.fromkeys(operands) if operand]
        self.boxes.append(box)
        return box


class Level:
    """The part of a scene that shows one graph, which may be the body of a node in another."""

    def __init__(
        self,
        scene: Scene,
        graph: Graph,
        path: Path,
        frame: Frame | None,
        input_names: Sequence[str],
        output_names: Sequence[str],
        arguments: Sequence[_Value] = (),
    ) -> None:
        self.boxes: dict[Node, list[Box]] = defaultdict(list)
        """By node of `flat`. A node that several fused groups compute has a box in each."""
        self.bodies: dict[Node, dict[str, Level]] = {}
        self._scene, self._path, self._frame = scene, path, frame
        self._scalars: dict[Attrs, Node] = {}
        self._originals: dict[Hashable, Node] = {}
        texts, names = node_texts(graph), node_names(graph)
        values: dict[Node, list[_Value]] = {}
        for position, (node, name) in enumerate(zip(graph.inputs, input_names)):
            given, source = arguments[position] if arguments else (None, None)
            box = Box(Role.INPUT, labels.name_of(name, given), node, texts[node], frame)
            if graph.uses[node] or not arguments:  # each branch is given what either reads
                self.boxes[node].append(scene.add(box, [source]))
            values[node] = [_Value(node, box)]
        for node in graph.nodes:
            operands = [values[operand][0] for operand in node.operands]
            if node.op is ops.item and node.operands[0].op is ops.fused:
                values[node] = [values[node.operands[0]][node.attrs.index]]
            elif node.op is ops.fused:
                values[node] = self._group(node, operands, texts[node])
            else:
                values[node] = [self._node(node, operands, texts[node], (*path, node), frame)]
        scene.scalars.update(_scalars_of(graph))
        results = [values[node][0] for node in graph.outputs]
        self.outputs = [
            scene.add(Box(Role.OUTPUT, labels.name_of(name, flat), node, f"return %{names[node]}", frame), [source])
            for name, node, (flat, source) in zip(output_names, graph.outputs, results)
        ]
        self.flat = graph.with_outputs(result.node for result in results)
        """The graph with its fused groups opened, and with one node for equal scalars."""

    def _group(self, group: Node, operands: Sequence[_Value], text: str) -> list[_Value]:
        self._scene.frames.append(frame := Frame(self._frame, True, text))
        body = group.attrs.body
        values, texts = dict(zip(body.inputs, operands)), node_texts(body)
        for member in body.nodes:
            read = [values[operand] for operand in member.operands]
            values[member] = self._node(member, read, texts[member], (*self._path, group), frame)
            frame.stands_for = frame.stands_for or values[member].box
        return [values[output] for output in body.outputs]

    def _node(self, node: Node, operands: Sequence[_Value], text: str, path: Path, frame: Frame | None) -> _Value:
        if labels.scalar_text(node) is not None:
            return _Value(self._scalars.setdefault(node.attrs, node), None)
        flat = self._flat(node, tuple(operand.node for operand in operands), frame)
        bodies, read = self._bodies(node, operands, path, frame)
        results = [box for level in bodies.values() for box in level.outputs]
        role = Role.CONSTANT if node.op is ops.constant else Role.OP
        box = Box(role, labels.title_of(node, [x.node for x in read]), node, without_bodies(text), frame, path)
        self.boxes[flat].append(self._scene.add(box, [*(x.box for x in read), *results]))
        self.bodies[flat] = bodies
        for level in bodies.values():
            assert level._frame
            level._frame.stands_for = box
        return _Value(flat, box)

    def _flat(self, node: Node, operands: tuple[Node, ...], frame: Frame | None) -> Node:
        key = node.op, operands, id(node.attrs), id(node.origin)
        original = self._originals.get(key)
        if original is None or any(box.frame is frame for box in self.boxes[original]):
            with building_at(node.origin, node.order[0]):
                original = self._originals[key] = Node(node.op, operands, node.attrs, node.type)
        return original

    def _bodies(
        self, holder: Node, operands: Sequence[_Value], path: Path, outer: Frame | None
    ) -> tuple[dict[str, "Level"], Sequence[_Value]]:
        """Also gives the operands that the node reads itself, such as a branch's predicate."""
        levels, own = {}, operands
        for name, body in nested_graphs(holder).items():
            if holder.op.expand and name != "body":  # a derivative's rule, which never runs
                continue
            self._scene.frames.append(frame := Frame(outer, False))
            self._scene.add(Box(Role.HEADING, labels.heading_of(holder, name, body), holder, "", frame))
            passed = len(body.inputs) if len(body.inputs) <= len(operands) else 0
            own, arguments = operands[: len(operands) - passed], operands[len(operands) - passed :]
            names = labels.parameter_names(holder, body), labels.result_names(holder, name, body)
            levels[name] = Level(self._scene, body, (*path, name), frame, *names, arguments)
        return levels, own


def _scalars_of(graph: Graph) -> list[str]:
    """A fused group has a copy of each that it reads, which shares the original's attributes and is not counted."""
    members = (member for node in graph.nodes if node.op is ops.fused for member in node.attrs.body.nodes)
    copies = {id(member.attrs): member for member in members}
    for node in graph.nodes:
        copies.pop(id(node.attrs), None)
    return [f"{node.type}({text})" for node in (*graph.nodes, *copies.values()) if (text := labels.scalar_text(node))]
