"""`graphc.build`."""

import os
from pathlib import Path

from graphc import ops
from graphc.api import PathLike, load
from graphc.errors import GraphcError, UnsupportedError
from graphc.execution.standalone import WritesObjects
from graphc.files import flush_to_disk, replacing
from graphc.ir import Format, Graph
from graphc.rewrite import Pipeline, find_backend, optimize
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
) -> tuple[Path, Path]:
    """Writes `output.o` and `output.h`, and returns their paths. The last part of `output` names the C function.

    `target` is an LLVM triple, and `cpu` an LLVM CPU name. With neither, the code is for this machine's CPU.
    """
    stem = _stem(output)
    compiler = find_backend(backend)
    if not isinstance(compiler, WritesObjects):
        raise UnsupportedError(f"the {backend} back end cannot write an object file")
    graph = _in_row_major(source if isinstance(source, Graph) else load(source))
    for node in graph.walk():
        if node.op.effect:
            raise UnsupportedError(f"an object file runs in one process, so it cannot hold {node.op.name}")
    name = c_name(stem.name)
    with targeting(select_target(target, cpu)):
        built = compiler.object_file(optimize(graph, opt_level, passes=passes), f"{name}_run", target, cpu)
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
