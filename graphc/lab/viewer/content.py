"""All that the page's script shows, as plain data: a sheet for each step, and one for the inside of each composite."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from graphc import ops
from graphc.errors import Origin
from graphc.execution import build
from graphc.ir import Graph, Node, TensorType, building_at
from graphc.ir.origins import composites_of, spelling_of
from graphc.rewrite.expansion import expansion

from . import labels
from .comparison import Comparison, counted
from .placement import place, type_label
from .scene import Box, Path, Role, Scene
from .tags import with_tags

Data: TypeAlias = dict[str, Any]


class Step(NamedTuple):
    name: str
    graph: Graph
    rules: Sequence[str] = ()
    """The rule of each firing."""


def content_of(steps: Sequence[Step], backend: str) -> Data:
    sheets, scenes = _Sheets(), [Scene(step.graph) for step in steps]
    shown = []
    for step, before, scene in zip(steps, [None, *scenes], scenes):
        comparison = before and Comparison(before, scene)
        sheet = sheets.sheet(scene) | {"name": step.name, "rules": Counter(step.rules)}
        if before and comparison:
            _add_changes(sheet, before, scene, comparison)
        shown.append(sheet)
    return {"steps": shown, "definitions": sheets.definitions} | _kernels(steps[-1].graph, scenes[-1], backend)


class _Sheets:
    def __init__(self) -> None:
        self.definitions: list[Data] = []
        self._numbers: dict[Hashable, int] = {}
        self._source = cache(Origin.with_source)

    def sheet(self, scene: Scene) -> Data:
        placement, numbers = place(scene), _numbered(scene.boxes)
        frames = _numbered([frame for frame in scene.frames if frame.stands_for])
        groups = sum(frame.is_fused for frame in scene.frames)
        size = [counted(sum(box.role is Role.OP for box in scene.boxes), "op"), counted(groups, "fused group")]
        return {
            "size": ", ".join(size[: 1 + bool(groups)]),
            "boxes": [self._box(box) | {"at": placement.boxes[box], "frame": frames.get(box.frame)} for box in numbers],
            "frames": [
                {
                    "fused": frame.is_fused,
                    "text": frame.text,
                    "box": numbers[frame.stands_for],
                    "parent": frames.get(frame.parent),
                    "parts": placement.frames[frame],
                }
                for frame in frames
            ],
            "edges": [(numbers[tail], numbers[head], route) for (tail, head), route in placement.routes.items()],
        }

    def _box(self, box: Box) -> Data:
        type, origin = box.node.type, None if box.role is Role.INPUT else box.node.origin
        traits = [type.format, type.dtype.name] if isinstance(type, TensorType) else []
        data = {
            "title": box.title,
            "type": type_label(box),
            "text": box.text,
            "source": self._source(origin) if origin else "",
            "role": box.role,
            "traits": " ".join(traits),
            "composites": composites_of(origin) if box.role in (Role.OP, Role.CONSTANT) else (),
        }
        return data | {"definition": self._definition(box.node)} if box.is_composite else data

    def _definition(self, composite: Node) -> int:
        """A composite that a pass has only rewired keeps its sheet. Equal origins may differ in how it was spelled."""
        types = tuple(labels.scalar_text(x) or x.type for x in composite.operands)
        origin = composite.origin
        lineage = origin, composites_of(origin), spelling_of(composite.op.name, origin)
        if (key := (composite.op, composite.attrs, types, lineage)) not in self._numbers:
            sheet = self.sheet(Scene(_definition_of(composite))) | {"name": composite.op.name}
            self._numbers[key] = len(self.definitions)
            self.definitions.append(sheet)
        return self._numbers[key]


def _definition_of(composite: Node) -> Graph:
    operands = [
        x if labels.scalar_text(x) else ops.input(type=x.type, name=name)
        for x, name in zip(composite.operands, labels.operand_names(composite))
    ]
    with building_at(composite.origin):
        results = expansion(Node(composite.op, tuple(operands), composite.attrs, composite.type))
    return Graph([x for x in operands if x.op is ops.input], results)


def _add_changes(sheet: Data, before: Scene, scene: Scene, comparison: Comparison) -> None:
    old_numbers = _numbered(before.boxes)
    for box, data in zip(scene.boxes, sheet["boxes"]):
        data["mark"], data["previous"] = comparison.marks.get(box), old_numbers.get(comparison.previous.get(box))
    sheet["changes"] = comparison.summary()
    sheet["removed"] = [old_numbers[box] for box in comparison.removed]
    sheet["removedScalars"] = comparison.removed_scalars


def _kernels(optimized: Graph, scene: Scene, backend: str) -> Data:
    """The graph is compiled whole. A node that is compiled alone may need a kernel that it never has in a call."""
    tagged, paths = with_tags(optimized)
    if (kernels := build(tagged, backend=backend, passes=[]).kernels()) is None:
        return {"kernels": None, "loops": []}
    boxes: dict[Path | None, list[int]] = defaultdict(list)
    for number, box in enumerate(scene.boxes):
        if box.role is Role.OP:
            boxes[box.path].append(number)
    loops = _numbered(list(dict.fromkeys(kernel.loops for kernel in kernels)))
    listed = [
        {
            "boxes": [] if kernel.node is None else boxes[paths.get(kernel.node.origin)],
            "loops": loops[kernel.loops],
            "schedule": kernel.schedule,
            "parallel": kernel.parallel,
            "purpose": kernel.purpose,
        }
        for kernel in kernels
    ]
    return {"kernels": listed, "loops": list(loops)}


def _numbered(items: Sequence[Any]) -> dict[Any, int]:
    return {item: number for number, item in enumerate(items)}
