"""A scene in Graphviz's language."""

from graphc.ir import Format, TensorType

from .placement import Item, cluster_lines, contents_of
from .scene import Role, Scene

_SHAPES = {Role.INPUT: "ellipse", Role.OUTPUT: "ellipse", Role.CONSTANT: "note", Role.OP: "box", Role.HEADING: "plain"}


def to_dot(scene: Scene) -> str:
    ids: dict[Item, str] = {box: f"n{number}" for number, box in enumerate(scene.boxes)}
    lines = ['node [fontname="monospace", fontsize=10, style=filled, fillcolor=white]']
    for box in scene.boxes:
        label, type = "\\n".join(map(_escaped, filter(None, [box.title, box.type]))), box.node.type
        fill = ', fillcolor="#d9f0f5"' * (isinstance(type, TensorType) and type.format is Format.NHWC)
        lines.append(f'{ids[box]} [label="{label}", shape={_SHAPES[box.role]}{fill}]')
    lines += cluster_lines(contents_of(scene), ids, "style=rounded; ")
    lines += [f"{ids[operand]} -> {ids[box]}" for box in scene.boxes for operand in box.operands]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
