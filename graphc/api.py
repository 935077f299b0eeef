"""Reading, writing and compiling graphs. A file's suffix says whether it is ONNX or `.gir`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import graphc  # `graphc.onnx` is slow to load, and loads on first use
from graphc.errors import GraphcError, ShapeError
from graphc.execution import Compiled
from graphc.ir import Graph, parse_graph
from graphc.ir.storage import read_gir, write_gir
from graphc.rewrite import Pipeline

__all__ = ["compile", "is_onnx", "load", "parse", "save"]

PathLike: TypeAlias = str | os.PathLike[str]


def parse(text: str) -> Graph:
    """The graph that `.gir` text describes: the inverse of `str(graph)`."""
    if not isinstance(text, str):
        raise GraphcError(f"parse takes text, not {type(text).__name__}; graphc.load reads a file")
    return parse_graph(text)


def load(path: PathLike, shapes: Mapping[str, Sequence[int]] | None = None) -> Graph:
    """Reads a `.gir` or `.onnx` file. `shapes` fixes, by name, the inputs whose shapes an ONNX model leaves open."""
    if not isinstance(shapes, Mapping | None):
        raise GraphcError(f"shapes maps each input's name to its shape, as in {{'x': (32, 24)}}, not {shapes!r}")
    if is_onnx(path):
        return graphc.onnx.load(path, shapes=shapes)
    graph = read_gir(_as_path(path))
    inputs = dict(zip(graph.input_names, graph.inputs))
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            raise GraphcError(f"{path} has no input {name!r}; the inputs are: {', '.join(inputs) or 'none'}")
        if tuple(shape) != inputs[name].shape:
            raise ShapeError(f"{path} fixes the input {name!r} as {inputs[name].type}, not {list(shape)}")
    return graph


def save(graph: Graph, path: PathLike) -> None:
    """Writes a `.gir` or `.onnx` file. If that fails, what was there before is left as it was."""
    if not isinstance(graph, Graph):
        raise GraphcError(f"save takes a Graph, not {type(graph).__name__}; f.graph(...) gives a traced function's")
    if is_onnx(path):
        graphc.onnx.save(graph, path)
    elif _as_path(path).suffix.lower() == ".gir":
        write_gir(graph, Path(path))
    else:
        raise GraphcError(f"cannot tell what to write to {path}: the name must end in .gir or .onnx")


def compile(
    source: Graph | PathLike, opt_level: int = 2, backend: str = "llvm", *, passes: Pipeline | None = None
) -> Any:
    """A function of the inputs of a graph, or of the file that holds one, by position or by name.

    One result comes bare, and several as a tuple.
    """
    if isinstance(source, Graph):
        return Compiled(source, opt_level, backend, passes)
    if is_onnx(source):
        return graphc.onnx.compile(source, opt_level=opt_level, backend=backend, passes=passes)
    return Compiled(load(source), opt_level, backend, passes)


def is_onnx(path: PathLike) -> bool:
    return _as_path(path).suffix.lower() == ".onnx"


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        advice = "; graphc.trace compiles a function, and f.graph(...) gives its Graph" if callable(path) else ""
        raise GraphcError(f"expected the path of a .gir or .onnx file, not {type(path).__name__}{advice}")
    if "\0" in (text := os.fsdecode(path)):
        raise GraphcError(f"{text!r} is not a file name")
    return Path(text)
