"""`scan`, `cond` and `while_loop`: native loops and branches in a trace, and plain Python outside one.

Either way a body works on copies of what it is given, so it may write to those, and to nothing else.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from graphc import ops
from graphc.errors import ShapeError, TraceError
from graphc.ir import BOOL, Node, Shape
from graphc.ir.sizes import as_dim, current_assumptions, hint, is_open, require

from ..arrays.array import as_size, untraced
from ..tensor import Tensor, on_tensors
from ..trees import leaves, map_leaves, with_leaves
from .bodies import Leaf, as_leaf, closure_convert, map_traced, nodes_of, record, record_to_fixed_point, wrapped
from .conditions import active_trace

Tree = TypeVar("Tree")


def scan(
    f: Callable[[Tree, Any], tuple[Tree, object]],
    init: Tree,
    xs: object = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Tree, Any]:
    """Runs `carry, y = f(carry, x)` for each x along the first axis of `xs`. Gives the last carry, and the ys stacked.

    `init`, `xs` and y may be nested, or None. `unroll` is accepted as in JAX, and changes nothing.
    """
    if (trace := active_trace()) is None:
        return _scan_in_python(f, init, xs, _length(xs, length), reverse)
    with trace.step():
        count, stacked = _length(xs, length), map_leaves(functools.partial(as_leaf, trace), xs)
        x = map_traced(Leaf.row, stacked)
        carry, body = record_to_fixed_point(trace, "scan", f, init, lambda result: _pair(result)[0], x)
        # A loop that never runs must not fail, so nothing is moved out of it.
        (graph,), constants = closure_convert(
            [body], hoist=(not is_open(count) or current_assumptions().can_guess(count)) and bool(count > 0)
        )
        sections = {"carries": len(nodes_of(carry)), "sequences": len(nodes_of(stacked))}
        node = ops.scan(
            *nodes_of((carry, stacked)), *constants, body=graph, length=count, reverse=bool(reverse), **sections
        )
        ys = map_traced(Leaf.stacked, body.result[1])
        return wrapped(trace, (body.result[0], ys), ops.unpack(node))


def while_loop(cond_fun: Callable[[Tree], object], body_fun: Callable[[Tree], Tree], init_val: Tree) -> Tree:
    """Runs `value = body_fun(value)` for as long as `cond_fun(value)` holds. It has no gradient when it is traced."""
    if (trace := active_trace()) is None:
        value = init_val
        while cond_fun(_copied(value)):
            value = body_fun(_copied(value))
        return _copied(value)
    with trace.step():
        carry, body = record_to_fixed_point(trace, "while_loop", body_fun, init_val, lambda result: result)
        test = record(trace, "while_loop", cond_fun, carry)
        test.outputs = [_predicate(test.result)]
        (condition, step), constants = closure_convert([test, body], hoist=False)
        node = ops.while_loop(*nodes_of(carry), *constants, condition=condition, body=step)
        return wrapped(trace, body.result, ops.unpack(node))


def cond(pred: object, true_fun: Callable[..., Tree], false_fun: Callable[..., Tree], *operands: object) -> Tree:
    """`true_fun(*operands)` if `pred` holds, and otherwise `false_fun(*operands)`. Only that one runs."""
    if (trace := active_trace()) is None:
        return _copied((true_fun if pred else false_fun)(*_copied(operands)))
    with trace.step():
        predicate = _predicate(as_leaf(trace, pred))
        given = map_leaves(lambda leaf: leaf if ops.is_weak(leaf) else as_leaf(trace, leaf), operands)
        first, second = (record(trace, "cond", branch, *given) for branch in (true_fun, false_fun))
        result = first.unify(second, "the two branches of cond must give results")
        (then, otherwise), constants = closure_convert([first, second], hoist=False)
        node = ops.cond(predicate, *nodes_of(given), *constants, then=then, otherwise=otherwise)
        return wrapped(trace, result, ops.unpack(node))


def _predicate(value: object) -> Node:
    if type(value) is not Leaf or not require(value.node.size == 1):
        found = value.node.type if type(value) is Leaf else type(value).__name__
        raise TraceError(f"a condition must be one number, not {found}; use .any(), .all() or np.where")
    return ops.astype(ops.reshape_to(value.node, ()), BOOL)


def _pair(result: object) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TraceError("the body of a scan must return a pair: (carry, y), where y may be None")
    return result


def _length(xs: object, length: int | None) -> int:
    shapes: list[Shape] = [getattr(leaf, "shape", ()) for leaf in leaves(xs) if leaf is not None]
    if () in shapes:
        raise ShapeError("scan runs over arrays that have a first axis; convert a list of numbers with np.array")
    given = [*(shape[0] for shape in shapes), *([] if length is None else [length])]
    lengths = sorted({as_dim(as_size(each)) for each in given}, key=hint)
    if not lengths or not all(require(each == lengths[0]) and require(each >= 0) for each in lengths):
        raise ShapeError(f"scan needs one length, from xs or from `length`, but has {lengths or 'none'}")
    return lengths[0]


def _copied(tree: Tree) -> Tree:
    def copy(leaf: object) -> object:
        if isinstance(leaf := untraced(leaf), Tensor):
            return on_tensors(ops.identity)(leaf)
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return map_leaves(copy, tree)


def _scan_in_python(
    f: Callable[..., object], carry: Tree, xs: object, length: int, reverse: bool
) -> tuple[Tree, object]:
    def step(carry: Tree, x: object) -> tuple[Tree, object]:
        carry, y = _pair(f(*_copied((carry, x))))
        return carry, _copied(y)

    def row(leaf: Any, position: int) -> object:
        if length == 0 and leaf is not None:
            zeros = np.zeros(leaf.shape[1:], leaf.dtype)
            return Tensor(zeros) if isinstance(leaf, Tensor) else zeros[()]
        return None if leaf is None else leaf[position]

    ys = []
    for position in range(length)[:: -1 if reverse else 1]:
        carry, y = step(carry, map_leaves(functools.partial(row, position=position), xs))
        ys.append(y)
    if length == 0:  # one trial step shows what there is none of
        with np.errstate(all="ignore"):
            ys.append(step(carry, map_leaves(functools.partial(row, position=0), xs))[1])
    columns = zip(*map(leaves, ys[:: -1 if reverse else 1]), strict=True)
    return _copied(carry), with_leaves(ys[0], (_stacked(column, length) for column in columns))


def _stacked(column: Sequence[Any], length: int) -> object:
    if any(isinstance(item, Tensor) for item in column):
        return on_tensors(lambda *parts: ops.stack(ops.promote(*parts)))(*column)[:length]
    if not isinstance(column[0], np.ndarray | np.generic | int | float | complex):
        return column[0]
    return np.array(column, np.result_type(*column[:2], column[-1]))[:length]
