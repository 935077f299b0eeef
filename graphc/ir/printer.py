"""Writes a graph in the `.gir` text form."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .attrs import Literal
from .dtypes import Array, is_float
from .graph import Graph
from .node import Node
from .types import TensorType

VERSION = 1

Stash: TypeAlias = Callable[[Array], str | None]
"""Offered each constant; returns the key under which it is kept outside the text, or None to write it out."""


def format_graph(graph: Graph, *, stash: Stash | None = None, origins: bool = True) -> str:
    return "\n".join([f"gir {VERSION}", *_Printer(stash, origins).lines(graph)]) + "\n"


def node_names(graph: Graph) -> dict[Node, str]:
    """The name that each node has in the text, without its percent sign."""
    inputs = {node: _word(name) for node, name in zip(graph.inputs, graph.input_names)}
    return inputs | {node: str(number) for number, node in enumerate(graph.nodes)}


class _Printer:
    def __init__(self, stash: Stash | None, origins: bool) -> None:
        self._stash = stash
        self._origins = origins

    def lines(self, graph: Graph) -> Iterator[str]:
        names = node_names(graph)
        inputs = (f"%{names[node]}: {node.type}{' stable' * node.attrs.stable}" for node in graph.inputs)
        yield f"graph {_word(graph.name)}({', '.join(inputs)}) {{"
        for node in graph.nodes:
            for line in self._node(node, names).split("\n"):
                yield f"  {line}"
        outputs = (
            f"%{names[node]}" if name == f"output{i}" else f"{_word(name)}=%{names[node]}"
            for i, (name, node) in enumerate(zip(graph.output_names, graph.outputs))
        )
        yield f"  return {', '.join(outputs)}".rstrip()
        yield "}"

    def _node(self, node: Node, names: dict[Node, str]) -> str:
        arguments = [f"%{names[operand]}" for operand in node.operands]
        arguments += [f"{name}={self._value(value)}" for name, value in node.attrs.items()]
        text = f"%{names[node]} = {node.op.name}({', '.join(arguments)}) : {node.type}"
        return f"{text} @ {json.dumps(str(node.origin))}" if node.origin and self._origins else text

    def _value(self, value: Any) -> str:
        match value:
            case Graph():
                return "\n".join(self.lines(value))
            case Literal(array=array):
                key = self._stash(array) if self._stash else None
                data = json.dumps(key) if key is not None else ", ".join(_elements(array))
                return f"{TensorType.of(array)}({data})"
            case tuple():
                return f"[{', '.join(map(self._value, value))}]"
            case bool() | None:
                return str(value).lower()
            case str():
                return json.dumps(value)
            case _:
                return str(value)


def _word(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII) else json.dumps(name)


def _elements(array: Array) -> Iterator[str]:
    """The shortest digits that read back to the same bits; the bits themselves for an unusual NaN."""
    if not is_float(array.dtype):
        yield from (str(value).lower() for value in array.ravel().tolist())
        return
    unsigned = f"u{array.itemsize}"
    usual_nan = np.array(np.nan, array.dtype).view(unsigned)
    digits = array.ravel().astype(np.float32) if array.dtype.kind == "V" else array.ravel()
    for value, bits in zip(digits, array.ravel().view(unsigned)):
        yield str(value) if value == value or bits == usual_nan else hex(bits)


Graph.printer = format_graph
