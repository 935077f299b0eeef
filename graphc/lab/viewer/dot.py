"""A scene in Graphviz's language."""

from graphc.ir import Format

from .placement import groups_of
from .scene import Scene

_SHAPES = {"input": "ellipse", "output": "ellipse", "constant": "note", "op": "box"}


def to_dot(scene: Scene) -> str:
    ids = {box: f"n{number}" for number, box in enumerate(scene.boxes)}
    lines = ['node [fontname="monospace", fontsize=10, style=filled, fillcolor=white]']
    for box, id in ids.items():
        fill = ', fillcolor="#d9f0f5"' * (box.format is Format.NHWC)
        lines.append(f'{id} [label="{_escaped(box.title)}\\n{_escaped(box.type)}", shape={_SHAPES[box.role]}{fill}]')
    for number, members in enumerate(groups_of(scene).values()):
        lines.append(f"subgraph cluster{number} {{ style=rounded; {' '.join(ids[box] for box in members)} }}")
    lines += [f"{ids[operand]} -> {id}" for box, id in ids.items() for operand in box.operands]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
