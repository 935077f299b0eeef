"""Conditions on values that a call checks while it runs."""

from graphc.ir import INT64, Node
from graphc.ir.sizes import same

from . import reductions
from .arithmetic import minimum
from .casts import astype
from .indexing import check_index
from .logic import equal, where
from .views import zeros_like


def require(value: Node, condition: Node, failure: str) -> Node:
    """`value`, in a call that raises `failure` unless `condition` holds everywhere."""
    if same(condition.size, 0):
        return value
    if condition.tensor_type.is_open:  # it may be empty
        violated = minimum(reductions.sum(astype(~condition, INT64)), 1)
    else:
        violated = astype(reductions.max(~condition) if condition.ndim else ~condition, INT64)
    # The result depends on the check, so that no pass can drop it.
    return where(equal(check_index(violated, size=1, negative=False, failure=failure), 0), value, zeros_like(value))
