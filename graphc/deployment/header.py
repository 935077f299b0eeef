"""The C header of a built graph."""

import re
from collections.abc import Sequence

from graphc.execution import standalone
from graphc.execution.standalone import ObjectFile
from graphc.ir import Graph, Node
from graphc.ir.signature import binding_axes, bound_by, requirements
from graphc.ir.sizes import Dim, substitute, symbol
from graphc.ops.failures import failure_error

_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double", "float16": "uint16_t", "bfloat16": "uint16_t"}
_C_TYPES |= {"complex64": "float _Complex", "complex128": "double _Complex"}

_FRAME = """\
/* Written by graphc, for {target}. */
#ifndef GRAPHC_{name}_H
#define GRAPHC_{name}_H

#include <stdbool.h>
#include <stdint.h>

{macros}
#define {macro}_WORKSPACE_ALIGNMENT 64
{shapes}
#ifdef __cplusplus
extern "C" {{
#endif
{queries}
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

_REFUSALS = """\
/* Each function returns one of these, before it writes anything, for sizes that it cannot take. */

/* An axis of an input is negative{conditions} */
#define {macro}_BAD_SIZES ({bad})
/* The memory that the call needs would pass graphc's limit. */
#define {macro}_TOO_LARGE ({large})
"""

_QUERIES = """
/* The bytes of workspace that a call with these sizes needs, or a status below 0. */
int64_t {workspace}({sizes});

/* Writes the shape to allocate for each output that has an open size. Returns 0, or a status below 0.{bounds} */
int {shapes}({parameters});
"""


def c_name(text: str) -> str:
    """An identifier that neither C nor C++ reserves, once a suffix is added."""
    words = _words(text)
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def _words(text: str) -> list[str]:
    spelled = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in text)
    return re.findall("[A-Za-z0-9]+", spelled)


def header(name: str, graph: Graph, built: ObjectFile) -> str:
    return _Header(name, graph, built).text()


class _Header:
    """Users' names appear only as identifiers, in comments too."""

    def __init__(self, name: str, graph: Graph, built: ObjectFile) -> None:
        self._name, self._graph, self._built = name, graph, built
        self._taken: set[str] = set()
        self._inputs = [self._identifier("in", given) for given in graph.input_names]
        self._outputs = [self._identifier("out", given) for given in graph.output_names]
        self._given = binding_axes(graph)
        every = dict.fromkeys([*self._given, *sorted(graph.symbols)])
        self._sizes = {size: symbol(self._identifier("dim", size.name)) for size in every}

    def _identifier(self, prefix: str, given: str) -> str:
        """It stays distinct in capitals."""
        name = "_".join([prefix, *(_words(given) or ["value"])])
        while name.upper() in self._taken:
            name += f"_{len(self._taken)}"
        self._taken.add(name.upper())
        return name

    def text(self) -> str:
        graph, macro = self._graph, self._name.upper()
        arguments = list(zip([*self._inputs, *self._outputs], [*graph.inputs, *graph.outputs]))
        arrays = [
            f"{'const ' * (i < len(graph.inputs))}{_c_type(node)} *{argument}, /* {self._type(node)} */"
            for i, (argument, node) in enumerate(arguments)
        ]
        sizes = [
            f"int64_t {self._sizes[size]}, /* axis {axis} of {self._inputs[position]} */"
            for size, (position, axis) in self._given.items()
        ]
        reported = [
            f"{shape}, /* receives the shape that the values give */"
            for shape in self._shape_parameters(standalone.reported_outputs(graph))
        ]
        statuses = [f"{status}  {self._failure(status, check)}" for status, check in enumerate(self._built.checks, 1)]
        if graph.symbols:
            statuses.append(f"{macro}_BAD_SIZES or {macro}_TOO_LARGE")
        return _FRAME.format(
            name=self._name,
            macro=macro,
            target=self._built.target,
            macros=self._refusals()
            if graph.symbols
            else f"#define {macro}_WORKSPACE_BYTES {self._built.workspace_bytes}",
            shapes="".join(_shape_macros(f"{macro}_{argument.upper()}", node) for argument, node in arguments),
            queries=self._queries() if graph.symbols else "",
            statuses="".join(f"\n *   {status}" for status in statuses),
            parameters="".join(f"\n    {line}" for line in (*sizes, *arrays, *reported)),
        )

    def _refusals(self) -> str:
        own = [c.substituted(self._sizes) for c in requirements(self._graph) if c.symbols <= self._given.keys()]
        listed = "".join(f"\n *   {condition}" for condition in own)
        conditions = f", or one of these does not hold:{listed}\n" if own else "."
        statuses = {"bad": standalone.BAD_SIZES, "large": standalone.TOO_LARGE}
        return _REFUSALS.format(macro=self._name.upper(), conditions=conditions, **statuses)

    def _queries(self) -> str:
        sizes, run = [f"int64_t {self._sizes[size]}" for size in self._given], f"{self._name}_run"
        bounds = dict.fromkeys(
            f"\n * {self._sizes[size]} depends on values, and counts here as its bound, {self._size(bound)}."
            for node in self._graph.walk()
            for size, bound in zip(bound_by(node), node.attrs.get("bounds", ()))
        )
        return _QUERIES.format(
            workspace=standalone.workspace_symbol(run),
            shapes=standalone.shapes_symbol(run),
            sizes=", ".join(sizes) or "void",
            parameters=", ".join([*sizes, *self._shape_parameters(standalone.open_outputs(self._graph))]) or "void",
            bounds="".join(bounds) + "\n" * bool(bounds),
        )

    def _shape_parameters(self, positions: Sequence[int]) -> list[str]:
        return [f"int64_t shape_{self._outputs[i]}[{self._graph.outputs[i].ndim}]" for i in positions]

    def _size(self, size: Dim) -> Dim:
        return substitute(size, self._sizes)

    def _type(self, node: Node) -> str:
        return str(node.tensor_type.with_shape([self._size(size) for size in node.shape]))

    def _failure(self, status: int, check: Node) -> str:
        if status in self._built.conditions:
            text = f"{self._built.conditions[status].substituted(self._sizes)} does not hold"
        elif check.attrs.failure:
            text = _plain(failure_error(check.attrs.failure))
        else:
            text = f"an index is out of bounds for an axis of size {self._size(check.attrs.size)}"
        return f"{text} ({_plain(check.origin)})" if check.origin else text


def _c_type(node: Node) -> str:
    return _C_TYPES.get(node.dtype.name, f"{node.dtype.name}_t")


def _shape_macros(prefix: str, node: Node) -> str:
    if node.tensor_type.is_open:
        return f"\n#define {prefix}_RANK {node.ndim}\n"
    shape = f"#define {prefix}_SHAPE {{{', '.join(map(str, node.shape))}}}\n" if node.shape else ""
    return f"\n#define {prefix}_SIZE {node.size}\n#define {prefix}_RANK {node.ndim}\n{shape}"


def _plain(text: object) -> str:
    """Safe in a comment."""
    return re.sub(r"[^\w .,:()'-]", "_", str(text), flags=re.ASCII)
