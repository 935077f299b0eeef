"""Runs a graph in mixed precision, by the policy that `amp.autocast` follows."""

from collections.abc import Iterable, Sequence

from graphc import ops
from graphc.amp.policy import Casts, holds_floats, own_dtypes, policy_of, precision_of
from graphc.errors import DTypeError, PassError
from graphc.ir import FLOAT32, DType, Graph, Node, Precision, is_half
from graphc.rewrite import PRECISION, expand_composites, explain, fire, graph_pass

from .half_safety import reasons_to_stay_wide
from .keeping import kept_by, kept_names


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

    built, casts = {node: node for node in graph.inputs}, Casts()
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
        built[node] = casts.retyped(node, operands, dtypes)

    outputs = []
    for node in graph.outputs:
        with node.site():
            outputs.append(ops.in_format(casts.to(built[node], node.dtype), node.format))
    return graph if tuple(outputs) == graph.outputs else graph.with_outputs(outputs)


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
