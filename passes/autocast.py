"""Runs a graph in mixed precision, by the policy that `amp.autocast` follows."""

from collections.abc import Iterable, Sequence

from graphc import ops
from graphc.amp.policy import Casts, holds_floats, own_dtypes, policy_of, precision_of
from graphc.errors import DTypeError, PassError
from graphc.ir import FLOAT32, DType, Graph, Node, Precision, is_half, nested_graphs
from graphc.ops.casts import is_optional_cast
from graphc.rewrite import PRECISION, expand_composites, explain, fire, graph_pass
from graphc.rewrite.keeping import kept_by, kept_names

from .dependences import substituting
from .half_safety import reasons_to_stay_wide


@graph_pass(numerics=PRECISION)
def autocast(graph: Graph, *, dtype: str = "float16", keep: str | Iterable[str] = (), safe: bool = True) -> Graph:
    """Runs convolutions, matmuls and what follows them in half precision. Inputs and outputs keep their dtypes."""
    try:
        policy = policy_of(dtype, narrows_batch_norm=not safe)
    except DTypeError:
        raise PassError(f"autocast takes dtype=float16 or dtype=bfloat16, not {dtype!r}") from None
    if not isinstance(safe, bool):
        raise PassError(f"autocast takes safe=true or safe=false, not {safe!r}")
    names = kept_names(keep)
    graph = expand_composites(graph, lambda node, result: _opens(node, result, names))
    reasons = reasons_to_stay_wide(graph, policy.low) if safe else {}

    built, casts = {node: node for node in graph.inputs}, Casts(optional=safe)
    spared: set[Node] = set()
    for node in graph.nodes:
        operands = [built[operand] for operand in node.operands]
        dtypes = policy.dtypes(node, operands)
        if safe and any(x.dtype != FLOAT32 for x in node.operands if holds_floats(x)):
            dtypes = own_dtypes(node)  # its author has chosen a precision already
        narrows = _narrows(node, operands, dtypes)
        reason = kept_by(node, names) or reasons.get(node)
        if reason and (
            narrows or (not spared.isdisjoint(node.operands) and precision_of(node) is not Precision.FLOAT32)
        ):
            explain("autocast", node, reason)
            spared.add(node)
        if narrows and (reason or not fire("autocast", node, casts.retyped(node, operands, dtypes), PRECISION)):
            dtypes = own_dtypes(node)
        built[node] = _with_casts_ahead(casts.retyped(node, operands, dtypes), casts)

    outputs = []
    for node in graph.outputs:
        with node.site():
            outputs.append(ops.in_format(casts.to(built[node], node.dtype), node.format))
    return graph if tuple(outputs) == graph.outputs else graph.with_outputs(outputs)


def _with_casts_ahead(loop: Node, casts: Casts) -> Node:
    """What a loop does not change is narrowed once, before it. The pass has been in its body already."""
    if loop.op not in (ops.scan, ops.while_loop):
        return loop
    body = loop.attrs.body
    changing = loop.attrs.carries + loop.attrs.sequences if loop.op is ops.scan else len(body.outputs)
    constants = dict(zip(body.inputs[changing:], loop.operands[changing:]))
    moved = [node for node in body.nodes if is_optional_cast(node) and node.operands[0] in constants]
    if not moved:
        return loop
    with loop.site():
        narrow = {node: ops.input(type=node.type) for node in moved}
        graphs = {
            name: graph.with_outputs(substituting(graph.outputs, narrow), [*graph.inputs, *narrow.values()])
            for name, graph in nested_graphs(loop).items()
        }
        ahead = (casts.to(constants[node.operands[0]], node.dtype) for node in moved)
        return loop.with_operands([*loop.operands, *ahead], graphs)


def _opens(node: Node, result: Node, names: Sequence[str]) -> bool:
    """These hold ops of several precisions, which have to be seen one by one."""
    return (
        node.op in (ops.call, ops.remat, ops.custom_jvp, ops.attention)
        and not kept_by(node, names)
        and fire("inline", node, result)
    )


def _narrows(node: Node, operands: Sequence[Node], dtypes: Sequence[DType | None]) -> bool:
    """Whether the node would compute in half precision what it did not before."""
    return node.op is not ops.cast and any(
        holds_floats(old) and not is_half(old.dtype) and is_half(new.dtype if dtype is None else dtype)
        for old, new, dtype in zip(node.operands, operands, dtypes)
    )
