"""Finds every op of a model that cannot be imported, before any work is done."""

from collections import defaultdict
from collections.abc import Iterator

from onnx import defs

from graphc.errors import UnsupportedError

from .model import Block, Model, Operation, Opsets
from .registry import NEWEST_OPSET, OLDEST_OPSET, find_converter, find_foreign_converter, find_schema
from .schemas import has_body

_NODES_LISTED = 5
_WITH_UNSUPPORTED_BODIES = {"SequenceMap"}


def check_support(model: Model) -> None:
    opset, newest = model.opsets.get("", OLDEST_OPSET), defs.onnx_opset_version()
    if opset > newest:
        raise UnsupportedError(f"the model uses opset {opset}, but the installed onnx package ends at {newest}")
    nodes: dict[str, list[str]] = defaultdict(list)
    for operation, opsets in _standard_operations(model):
        if problem := _problem_with(operation, opsets):
            nodes[problem].append(repr(operation.origin.name))
    if nodes:
        lines = (f"\n  {problem}: at {_listed(names)}" for problem, names in nodes.items())
        raise UnsupportedError(f"the model has ops that graphc cannot import:{''.join(lines)}")


def _listed(names: list[str]) -> str:
    more = len(names) - _NODES_LISTED
    return ", ".join(names[:_NODES_LISTED]) + (f" and {more} more" if more > 0 else "")


def _standard_operations(model: Model) -> Iterator[tuple[Operation, Opsets]]:
    """Every operation but the calls of local functions, with those of subgraphs and of the functions called."""
    blocks: list[tuple[Block, Opsets]] = [(model.main, model.opsets)]
    uncalled = dict(model.functions)
    for block, opsets in blocks:
        for operation in block.operations:
            blocks += [(inner, opsets) for inner in operation.blocks]
            if function := uncalled.pop(operation.function_key, None):
                blocks.append((function.body, function.opsets))
            if operation.function_key not in model.functions:
                yield operation, opsets


def _problem_with(operation: Operation, opsets: Opsets) -> str | None:
    name, opset = operation.qualified_type, opsets.get("", 0)
    if foreign := find_foreign_converter(operation.domain, operation.op_type, opset):
        return next((f"{name} with the attribute {key!r}" for key in operation.attrs if not foreign.takes(key)), None)
    if operation.domain:
        return name
    if (schema := find_schema(name, opset)) is None:
        return f"{name} (opset {opset} has no such op)"
    if find_converter(name, opset) or (has_body(schema) and name not in _WITH_UNSUPPORTED_BODIES):
        return None
    if find_converter(name, min(max(opset, OLDEST_OPSET), NEWEST_OPSET)):
        return f"{name} of opset {opset} (graphc reads opsets {OLDEST_OPSET} to {NEWEST_OPSET})"
    return name
