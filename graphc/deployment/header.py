"""The C header of a built graph."""

import re
from collections.abc import Iterator

from graphc.execution.standalone import ObjectFile
from graphc.ir import Graph, Node
from graphc.ops.failures import failure_error

_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double", "float16": "uint16_t", "bfloat16": "uint16_t"}

_TEMPLATE = """\
/* Written by graphc, for {target}. */
#ifndef GRAPHC_{name}_H
#define GRAPHC_{name}_H

#include <stdbool.h>
#include <stdint.h>

#define {macro}_WORKSPACE_BYTES {workspace_bytes}
#define {macro}_WORKSPACE_ALIGNMENT 64
{shapes}
#ifdef __cplusplus
extern "C" {{
#endif

/* Arrays are dense and row-major, and no output may overlap another argument.
 * Calls that run at the same time need a workspace each. Returns:
 *   0  success{statuses}
 */
int {name}_run({parameters}
    void *workspace);

#ifdef __cplusplus
}}
#endif

#endif
"""


def c_name(text: str) -> str:
    """An identifier that neither C nor C++ reserves, once a suffix is added."""
    words = _words(text)
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def _words(text: str) -> list[str]:
    spelled = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in text)
    return re.findall("[A-Za-z0-9]+", spelled)


def header(name: str, graph: Graph, built: ObjectFile) -> str:
    arguments = list(_arguments(graph))
    return _TEMPLATE.format(
        name=name,
        macro=name.upper(),
        target=built.target,
        workspace_bytes=built.workspace_bytes,
        shapes="".join(_shape_macros(f"{name}_{argument}".upper(), node) for argument, node in arguments),
        statuses="".join(f"\n *   {status}  {_failure(check)}" for status, check in enumerate(built.checks, 1)),
        parameters="".join(
            f"\n    {'const ' * (i < len(graph.inputs))}{_c_type(node)} *{argument}, /* {node.type} */"
            for i, (argument, node) in enumerate(arguments)
        ),
    )


def _arguments(graph: Graph) -> Iterator[tuple[str, Node]]:
    """Each input and output, under a name that stays distinct in capitals."""
    taken: set[str] = set()
    for prefix, names, nodes in ("in", graph.input_names, graph.inputs), ("out", graph.output_names, graph.outputs):
        for given, node in zip(names, nodes):
            name = "_".join([prefix, *(_words(given) or ["value"])])
            while name.upper() in taken:
                name += f"_{len(taken)}"
            taken.add(name.upper())
            yield name, node


def _c_type(node: Node) -> str:
    return _C_TYPES.get(node.dtype.name, f"{node.dtype.name}_t")


def _shape_macros(prefix: str, node: Node) -> str:
    shape = f"#define {prefix}_SHAPE {{{', '.join(map(str, node.shape))}}}\n" if node.shape else ""
    return f"\n#define {prefix}_SIZE {node.size}\n#define {prefix}_RANK {node.ndim}\n{shape}"


def _failure(check: Node) -> str:
    failure, size = check.attrs.failure, check.attrs.size
    text = str(failure_error(failure)) if failure else f"an index is out of bounds for an axis of size {size}"
    return re.sub(r"[^\w .,:()'-]", "_", f"{text} ({check.origin})" if check.origin else text, flags=re.ASCII)
