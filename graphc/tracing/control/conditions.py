"""The truth of a value that may be traced, and the expressions that choose by it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, Node
from graphc.ir.sizes import is_open, proved, require

from ..arrays.array import Form, TracedArray, as_size, new_array
from ..numpy.nodes import as_node
from ..recorder import current_recorder, is_tensor
from .bodies import is_constant
from .branches import branch
from .checkpoint import Variables
from .paths import can_be_followed, follow

if TYPE_CHECKING:
    from ..trace import Trace

_NO_VARIABLES = Variables()


def active_trace() -> Trace | None:
    recorder: Any = current_recorder.get()
    return recorder if recorder is not None and recorder.symbolic else None


def truth(value: Any) -> Any:
    """A bool; or a traced one, if only a call can tell."""
    if not (type(value) is TracedArray or is_tensor(value)) or (trace := active_trace()) is None:
        return bool(value)
    if type(value) is TracedArray and value._foreign:
        return bool(value)
    with trace.step():
        size = as_size(value)
        if is_open(size) and (trace.assumptions.can_guess(size) or proved(size == 0) or proved(size != 0)):
            return bool(size)
        if is_open(size):
            trace.note_undecided(size != 0)
        node = as_node(trace.operand(value))
        if not require(node.size == 1):
            raise ShapeError(
                "the truth value of an array with more than one element is ambiguous; use .any() or .all()"
            )
        node = ops.astype(ops.reshape_to(node, ()), BOOL)
        if is_constant([node]):
            return bool(trace.concrete(node, ""))
        is_flag = type(value) is TracedArray and value._form is Form.PYTHON_SCALAR and value.dtype == BOOL
        return value if is_flag else new_array(trace, node, Form.PYTHON_SCALAR)


def _node_of(flag: TracedArray) -> Node:
    return flag._view.read()


def negation(flag: Any) -> Any:
    """`not` of what `truth` gave."""
    if type(flag) is not TracedArray:
        return not flag
    with flag._trace.step():
        return new_array(flag._trace, ~_node_of(flag), Form.PYTHON_SCALAR)


def decided(trace: Trace, flag: Any) -> bool:
    """What `truth` gave, for code that has to know now."""
    if type(flag) is not TracedArray:
        return bool(flag)
    with trace.step():
        if can_be_followed(trace, _node_of(flag)):
            return follow(trace, _node_of(flag))
        advice = "np.where(condition, a, b), or a plain `if` in a function whose source can be read"
        return bool(trace.concrete(_node_of(flag), f"decide a branch here; use {advice}"))


def choice(
    flag: Any,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    roots: Sequence[Any] = (),
    variables: Variables = _NO_VARIABLES,
) -> Any:
    """`then() if flag else otherwise()`. `roots` are the user's functions behind those, if they are not themselves."""
    if type(flag) is not TracedArray:
        return then() if flag else otherwise()
    return branch(flag._trace, _node_of(flag), (then, otherwise), roots or (then, otherwise), variables)  # type: ignore[arg-type]
