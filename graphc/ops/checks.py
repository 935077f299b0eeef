"""Conditions on values that a call checks while it runs."""

from graphc.ir import INT64, Node
from graphc.ir.sizes import same

from . import reductions
from .arithmetic import minimum
from .casts import astype
from .indexing import check_index
from .logic import equal, where


def require(value: Node, condition: Node, failure: str) -> Node:
    """`value`, in a call that raises `failure` unless `condition` holds everywhere."""
    if same(condition.size, 0):
        return value
    if condition.tensor_type.is_open:  # it may be empty
        violated = minimum(reductions.sum(astype(~condition, INT64)), 1)
    else:
        violated = astype(reductions.max(~condition) if condition.ndim else ~condition, INT64)
    # The result depends on the check, so that no pass can drop it; a plain zero might equal the value.
    zero = check_index(violated, size=1, negative=False, failure=failure)
    return where(equal(zero, 0), value, astype(zero, value.dtype))
