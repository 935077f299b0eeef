"""`graphc.build`."""

import os
from pathlib import Path

from graphc import ops
from graphc.api import PathLike, load
from graphc.errors import GraphcError, OpenSizeError, ShapeError, UnsupportedError
from graphc.execution.compiled import check_open_axes
from graphc.execution.opening import Dynamic
from graphc.execution.per_shape import as_plugins_take, ops_take_open_sizes
from graphc.execution.schedules import SchedulesLike, options_of, with_schedules
from graphc.execution.standalone import WritesObjects
from graphc.files import flush_to_disk, replacing
from graphc.ir import Format, Graph
from graphc.ir.signature import binding_axes, bound_by, with_requirements
from graphc.ir.sizes import symbols_of
from graphc.rewrite import Pipeline, find_backend, optimize
from graphc.rewrite.registry import backend_takes_open_sizes
from graphc.target import select_target, targeting

from .header import c_name, header


def build(
    source: Graph | PathLike,
    output: PathLike,
    opt_level: int = 2,
    backend: str = "llvm",
    *,
    passes: Pipeline | None = None,
    target: str | None = None,
    cpu: str | None = None,
    dynamic: Dynamic = None,
    schedules: SchedulesLike = None,
) -> tuple[Path, Path]:
    """Writes `output.o` and `output.h`, and returns their paths. The last part of `output` names the C function.

    `target` is an LLVM triple, and `cpu` an LLVM CPU name. With neither, the code is for this machine's CPU.
    The sizes that the source leaves open are arguments of the function. `dynamic` is as for `graphc.load`.
    """
    stem = _stem(output)
    compiler, options = find_backend(backend), options_of(with_schedules(backend, schedules))
    if not isinstance(compiler, WritesObjects):
        raise UnsupportedError(f"the {backend} back end cannot write an object file")
    graph = _in_row_major(source if isinstance(source, Graph) else load(source, dynamic=dynamic))
    check_open_axes(graph, dynamic)
    if dynamic is False and binding_axes(graph):
        raise ShapeError(f"dynamic is False, but {graph.name} leaves {', '.join(binding_axes(graph))} open")
    if graph.symbols:
        if not (backend_takes_open_sizes(backend) and ops_take_open_sizes(graph)):
            names = ", ".join(sorted(graph.symbols))
            raise OpenSizeError(f"{graph.name} leaves {names} open, but a plug-in's op or back end needs fixed sizes")
        graph = with_requirements(graph)
    for node in graph.walk():
        if node.op.effect:
            error = UnsupportedError(f"an object file runs alone, without Python, so it cannot hold {node.op.name}")
            error.origin = node.origin
            raise error
    name = c_name(stem.name)
    with targeting(select_target(target, cpu)):
        graph = optimize(as_plugins_take(graph, backend), opt_level, passes=passes)
        _refuse_unbounded(graph)
        built = compiler.object_file(graph, f"{name}_run", target, cpu, **options)
    paths = stem.with_name(f"{stem.name}.o"), stem.with_name(f"{stem.name}.h")
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GraphcError(f"cannot make the folder {stem.parent}: {error.strerror}") from None
    with replacing(paths[0]) as code:
        code.write_bytes(built.code)
        flush_to_disk(code)  # so that nothing slow, or likely to fail, comes between the two renames
        with replacing(paths[1]) as declarations:
            declarations.write_bytes(header(name, graph, built).encode())
    return paths


def _refuse_unbounded(graph: Graph) -> None:
    """The caller allocates all memory before the call."""
    for node in graph.walk():
        for size, bound in zip(bound_by(node), node.attrs.get("bounds", ())):
            if bound is None:
                users = [name for name, y in zip(graph.output_names, graph.outputs) if size in symbols_of(*y.shape)]
                error = UnsupportedError(
                    f"the size {size}{f' of the output {users[0]!r}' if users else ''} depends on values and has no "
                    "bound, so the caller of an object file could not allocate for it"
                )
                error.origin = node.origin
                raise error


def _stem(output: PathLike) -> Path:
    text = os.fsdecode(output)
    if os.path.basename(text) in ("", ".", "..") or "\0" in text:
        raise GraphcError(f"{text!r} does not name the model; write it as in out/net, for out/net.o and out/net.h")
    return Path(text).with_suffix("") if Path(text).suffix in (".o", ".h") else Path(text)


def _in_row_major(graph: Graph) -> Graph:
    """C passes plain arrays, and passes every one of them at each call."""
    inputs = [ops.input(type=n.tensor_type.with_format(Format.DEFAULT), name=n.attrs.name) for n in graph.inputs]
    outputs = graph.inline([ops.in_format(new, old.format) for new, old in zip(inputs, graph.inputs)])
    return graph.with_outputs([ops.in_format(node, Format.DEFAULT) for node in outputs], inputs)
