"""Writes a graph in the `.gir` text form."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from graphc.errors import Origin, UnsupportedError

from .attrs import Literal
from .dtypes import is_complex
from .elements import format_elements, real_elements
from .graph import Graph
from .node import Node
from .scanner import WORD
from .signature import has_counters
from .sizes import Size
from .types import TensorType

VERSION = 3
"""2 adds open sizes; 3 complex dtypes, counters, quantization and optional casts. The oldest that fits is written."""
LARGE_CONSTANT = 256
"""A constant with more elements is left out of a saved or an abridged text."""

Stash: TypeAlias = Callable[[Literal], str]
"""Given each large constant, returns the key under which it is kept outside the text."""


def format_graph(graph: Graph, *, origins: bool = True, stash: Stash | None = None, weights: str = "") -> str:
    """The text of a graph. `weights` names the file that holds what `stash` has taken."""
    files = _short_names(graph) if origins else {}
    header = [f"gir {_version(graph)}", *[f"weights {_string(weights)}"] * bool(weights)]
    header += [f"source {_word(short)} = {_string(file)}" for file, short in files.items() if short != file]
    return "\n".join([*header, *_Printer(stash, files if origins else None).lines(graph)]) + "\n"


def abridged(graph: Graph) -> str:
    """The text of a graph for people to read: without the elements of large constants."""
    return format_graph(graph, stash=lambda literal: "...")


def node_names(graph: Graph) -> dict[Node, str]:
    """The name that each node has in the text, without its percent sign."""
    inputs = {node: _word(name) for node, name in zip(graph.inputs, graph.input_names)}
    return inputs | {node: str(number) for number, node in enumerate(graph.nodes)}


_SINCE_3 = (
    *("quantize", "dequantize", "dynamic_quantize", "matmul_integer", "conv_integer", "matmul_blocks"),
    *("sorted_values", "order_statistics", "walk_forests"),
)


def _version(graph: Graph) -> int:
    types = (node.type for node in (*graph.inputs, *graph.walk()))
    is_new = has_counters(graph) or any("optional" in node.attrs or node.op.name in _SINCE_3 for node in graph.walk())
    if is_new or any(is_complex(type.dtype) for type in types if isinstance(type, TensorType)):
        return 3
    return 2 if graph.symbols else 1


def _short_names(graph: Graph) -> dict[str, str]:
    """Each file that an origin names, and its base name if no other file has the same."""
    bases = {node.origin.file: os.path.basename(node.origin.file) for node in graph.walk() if node.origin}
    shared = Counter(bases.values())
    return {file: base if shared[base] == 1 else file for file, base in sorted(bases.items())}


class _Printer:
    def __init__(self, stash: Stash | None, files: dict[str, str] | None) -> None:
        self._stash = stash
        self._files = files

    def lines(self, graph: Graph) -> Iterator[str]:
        names = node_names(graph)
        inputs = (f"%{names[node]}: {node.type}{' stable' * node.attrs.stable}" for node in graph.inputs)
        conditions = f" where {', '.join(map(str, graph.conditions))}" if graph.conditions else ""
        yield f"graph {_word(graph.name)}({', '.join(inputs)}){conditions} {{"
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
        arguments += [f"{_word(name)}={self._value(value)}" for name, value in node.attrs.items()]
        call = f"{_word(node.op.name)}({', '.join(arguments)})"
        return f"%{names[node]} = {call} : {node.type}{self._origin(node.origin)}"

    def _origin(self, origin: Origin | None) -> str:
        if origin is None or self._files is None:
            return ""
        name = f" ({_word(origin.name)})"
        if not (origin.file or origin.line or origin.function):
            return f" @{name}"
        function = f" in {_word(origin.function)}" if origin.function else ""
        return f" @ {_word(self._files[origin.file])}:{origin.line}{function}{name * bool(origin.name)}"

    def _value(self, value: object) -> str:
        match value:
            case Graph():
                return "\n".join(self.lines(value))
            case Literal(array=array) if self._stash and array.size > LARGE_CONSTANT:
                return f"{TensorType.of(array)}({_string(self._stash(value))})"
            case Literal(array=array):
                return f"{TensorType.of(array)}({', '.join(format_elements(real_elements(array)))})"
            case tuple():
                return f"[{', '.join(map(self._value, value))}]"
            case bool() | None:
                return str(value).lower()
            case str():
                return _string(value)
            case Size():
                return f"({value})"
            case int():
                return str(int(value))
            case float():
                return format_elements(np.array(value))[0]
            case np.dtype() | TensorType():
                return str(value)
        raise UnsupportedError(f"an attribute of type {type(value).__name__} has no text form")


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _word(name: str) -> str:
    return name if re.fullmatch(WORD, name) else _string(name)


Graph.printer = format_graph
