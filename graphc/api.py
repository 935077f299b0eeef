"""Reading, writing and compiling graphs. A file's suffix says whether it is ONNX or `.gir`."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import graphc  # `graphc.onnx` is slow to load, and loads on first use
from graphc.errors import GraphcError, ShapeError
from graphc.execution import Compiled
from graphc.execution.compiled import check_open_axes
from graphc.execution.opening import Dynamic, given_shape
from graphc.execution.schedules import SchedulesLike, with_schedules
from graphc.ir import Graph, parse_graph, specialize
from graphc.ir.signature import binding_axes
from graphc.ir.sizes import Dim, Symbol, same, substitute
from graphc.ir.sizes.polynomial import lone_atom
from graphc.ir.storage import read_gir, write_gir
from graphc.rewrite import Pipeline

if TYPE_CHECKING:
    from onnx import ModelProto
    from typing_extensions import TypeIs

__all__ = ["compile", "is_onnx", "load", "parse", "save"]

PathLike: TypeAlias = str | os.PathLike[str]
_InMemory: TypeAlias = "bytes | bytearray | memoryview | ModelProto"


def parse(text: str) -> Graph:
    """The graph that `.gir` text describes: the inverse of `str(graph)`."""
    if not isinstance(text, str):
        raise GraphcError(f"parse takes text, not {type(text).__name__}; graphc.load reads a file")
    return parse_graph(text)


def load(
    path: "PathLike | _InMemory", shapes: Mapping[str, Sequence[int | str]] | None = None, *, dynamic: Dynamic = None
) -> Graph:
    """Reads a `.gir` or `.onnx` file, or an ONNX model as bytes or a ModelProto.

    `shapes` fixes inputs by name, and the sizes that it does not fix stay open. A name in a shape leaves that size
    open. With `dynamic=False` a size that is left open is an error.
    """
    if not isinstance(shapes, Mapping | None):
        raise GraphcError(f"shapes maps each input's name to its shape, as in {{'x': (32, 24)}}, not {shapes!r}")
    if _is_in_memory(path) or is_onnx(path):
        return graphc.onnx.load(path, shapes=shapes, dynamic=dynamic)
    graph = _with_shapes(read_gir(_as_path(path)), path, shapes or {}, dynamic)
    check_open_axes(graph, dynamic)
    if dynamic is False and binding_axes(graph):
        raise ShapeError(
            f"{path} leaves {', '.join(binding_axes(graph))} open; give shapes=, or -i on the command line"
        )
    return graph


def _with_shapes(graph: Graph, path: PathLike, shapes: Mapping[str, Sequence[int | str]], dynamic: Dynamic) -> Graph:
    inputs, values = dict(zip(graph.input_names, graph.inputs)), dict[Symbol, Dim]()
    for name in shapes.keys() - inputs.keys():
        raise GraphcError(f"{path} has no input {name!r}; the inputs are: {', '.join(inputs) or 'none'}")
    wanted = {name: given_shape(name, shape, dynamic) for name, shape in shapes.items()}
    for name, shape in wanted.items():
        for own, size in zip(inputs[name].shape, shape):
            if type(atom := lone_atom(own)) is Symbol:
                values.setdefault(atom, size)
    for name, shape in wanted.items():
        if not same(fixed := [substitute(size, values) for size in inputs[name].shape], shape):
            known = inputs[name].tensor_type.with_shape(fixed)
            raise ShapeError(f"{path} fixes the input {name!r} as {known}, not {list(shape)}")
    return specialize(graph, values)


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
    source: "Graph | PathLike | _InMemory",
    opt_level: int = 2,
    backend: str = "llvm",
    *,
    passes: Pipeline | None = None,
    dynamic: Dynamic = None,
    schedules: SchedulesLike = None,
) -> Any:
    """A function of the inputs of a graph, a file, or an ONNX model in memory, by position or by name.

    One result comes bare, and several as a tuple. `dynamic` says which of the sizes that the source leaves open stay
    open in the code: with False none, with True all, with None those that are seen to vary, or those of a mapping
    such as {"x": {0: "batch"}}. `schedules` is a file that `graphc tune` wrote.
    """
    backend = with_schedules(backend, schedules)
    if isinstance(source, Graph):
        return Compiled(source, opt_level, backend, passes, dynamic)
    if _is_in_memory(source) or is_onnx(source):
        return graphc.onnx.compile(source, opt_level=opt_level, backend=backend, passes=passes, dynamic=dynamic)
    return Compiled(load(source), opt_level, backend, passes, dynamic)


def is_onnx(path: PathLike) -> bool:
    return _as_path(path).suffix.lower() == ".onnx"


def _is_in_memory(source: object) -> "TypeIs[_InMemory]":
    onnx = sys.modules.get("onnx")  # nobody has a ModelProto until that is loaded
    return isinstance(source, bytes | bytearray | memoryview) or bool(onnx and isinstance(source, onnx.ModelProto))


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        advice = "; graphc.trace compiles a function, and f.graph(...) gives its Graph" if callable(path) else ""
        raise GraphcError(f"expected the path of a .gir or .onnx file, not {type(path).__name__}{advice}")
    if "\0" in (text := os.fsdecode(path)):
        raise GraphcError(f"{text!r} is not a file name")
    return Path(text)
