"""Names a kernel by what its best schedule depends on: its loops, its arithmetic and its strides."""

import hashlib
from collections.abc import Iterable, Sequence

from graphc.ir import Node

from ...kernels.formulas import Apply, Formula, walk
from ...kernels.products import Product
from ...loops.index import Var
from .canonical import CanonicalNest

_OPS_SHOWN = 6


def kernel_name(kernel: CanonicalNest | Product) -> str:
    """As in `product float32 rows 37 columns 250 depth 100 add+maximum #5d0c81`. Equal layers share one."""
    details: list[object]
    if isinstance(kernel, Product):
        loops, formulas = kernel.loops, list(walk(kernel.finished.roots))
        groups = [("batch", loops.batch), ("rows", loops.rows), ("columns", [loops.column]), ("depth", loops.depth)]
        head = f"product {kernel.total.dtype.name}"
        right = None if isinstance(kernel.right, Node) else kernel.right.strides
        details = [right, kernel.right.dtype.name, kernel.is_partial, kernel.is_plain, bool(kernel.decoding)]
        details += (kernel.left.offset.stride(var) for _, group in groups for var in group)
    else:
        formulas = [formula for body in kernel.bodies for formula in body.formulas]
        inner = (pair for body in kernel.bodies for pair in (("each", body.kept), ("reduce", body.reduced)))
        groups, head = [("rows", kernel.rows), *inner], f"loops {kernel.bodies[-1].stores[0].dtype.name}"
        source = kernel.source
        details = [source.chunks and source.chunks.extent, source.in_order, source.is_split, kernel.local_bytes]
        details += (b.stride(access, var) for b in kernel.bodies for access in b.accesses for var in kernel.loops)
    names = _op_names(formulas)
    digest = hashlib.sha256(" ".join(map(str, [*names, *details])).encode()).hexdigest()[:6]
    shown = "+".join(list(dict.fromkeys(names))[:_OPS_SHOWN])
    return " ".join(filter(None, [head, *(_extents(*group) for group in groups), shown, f"#{digest}"]))


def _op_names(formulas: Iterable[Formula]) -> list[str]:
    return [formula.op.name for formula in formulas if isinstance(formula, Apply)]


def _extents(label: str, loops: Sequence[Var]) -> str:
    return f"{label} {','.join(str(var.extent) for var in loops)}" if loops else ""
