"""The words on boxes and frames."""

import inspect
from collections.abc import Sequence

from graphc import ops
from graphc.ir import Graph, Node
from graphc.ir.elements import format_elements, real_elements

_LONGEST_NAME = 40
_MOST_OPERANDS = 6


def scalar_text(node: Node) -> str | None:
    """For a constant with one element: the shortest digits that read back to the same bits."""
    if (value := ops.value_of(node)) is None or value.size != 1:
        return None
    real, *imaginary = format_elements(real_elements(value.reshape(1)))
    return real + "".join(f"{'+' * (part[0] != '-')}{part}j" for part in imaginary)


def title_of(node: Node, operands: Sequence[Node]) -> str:
    """Operands are written out if one has no edge of its own: a scalar constant, or one that is read twice."""
    if node.op in (ops.item, ops.size):
        return f"{node.op.name} {node.attrs.index if node.op is ops.item else node.attrs.value}"
    texts = [scalar_text(operand) for operand in operands]
    if not any(texts) and len(set(operands)) == len(operands):
        return shortened(node.op.name)
    shown = [text or "·" for text in texts[:_MOST_OPERANDS]] + ["…"] * (len(texts) > _MOST_OPERANDS)
    return f"{shortened(node.op.name)}({', '.join(shown)})"


def name_of(name: str, value: Node | None) -> str:
    """For an input or an output, which may be given a scalar constant."""
    scalar = None if value is None else scalar_text(value)
    return shortened(name) + (f" = {scalar}" if scalar else "")


def shortened(name: str) -> str:
    name = "".join(character if character.isprintable() else "?" for character in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def heading_of(holder: Node, attribute: str, body: Graph) -> str:
    if holder.op is ops.scan:
        return f"scan: {holder.attrs.length} steps{', last first' * holder.attrs.reverse}"
    return f"{shortened(holder.op.name)}: {shortened(body.name if holder.op.expand else attribute)}"


def parameter_names(holder: Node, body: Graph) -> list[str]:
    kinds = ["carry"] * _carries(holder) + ["element"] * (holder.attrs.sequences if holder.op is ops.scan else 0)
    return _numbered(kinds, "argument", len(body.inputs))


def result_names(holder: Node, attribute: str, body: Graph) -> list[str]:
    if holder.op is ops.while_loop and attribute == "condition":
        return ["go on?"]
    return _numbered(
        ["next carry"] * _carries(holder), "stacked" if holder.op is ops.scan else "result", len(body.outputs)
    )


def operand_names(composite: Node) -> list[str]:
    """As its definition calls them."""
    assert composite.op.expand
    parameters = inspect.signature(composite.op.expand).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    return [names[at] if at < len(names) else f"operand {at}" for at in range(len(composite.operands))]


def _carries(holder: Node) -> int:
    if holder.op is ops.while_loop:
        return len(holder.attrs.body.outputs)
    return holder.attrs.carries if holder.op is ops.scan else 0


def _numbered(kinds: list[str], rest: str, count: int) -> list[str]:
    kinds = kinds + [rest] * (count - len(kinds))
    return [f"{kind} {at - kinds.index(kind)}" for at, kind in enumerate(kinds)]
