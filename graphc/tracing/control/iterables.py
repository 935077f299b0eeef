"""What a loop can run over without being unrolled: things that give their item at any position, traced or not."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphc import ops
from graphc.ir import INT64, Node
from graphc.ir.sizes import Dim, Size, is_open, larger, smaller

from ..arrays.array import Form, TracedArray, as_size, concretized, is_traced, new_array, user_size
from ..numpy.registry import try_concrete
from ..recorder import is_tensor

if TYPE_CHECKING:
    from ..trace import Trace


@dataclass
class Items:
    count: Dim | TracedArray | None
    """Traced if it depends on values, and None if there is no end."""
    at: Callable[[Any], object]
    plain: Callable[[], Iterable[object]]
    """The iterable that it stands for, which needs its length now."""
    sources: tuple[object, ...] = ()

    def __iter__(self) -> Iterator[object]:
        return iter(self.plain())

    def __reversed__(self) -> Iterator[object]:
        return reversed(self.plain())  # type: ignore[call-overload]


def items_of(trace: Trace, value: Any) -> Items | None:
    if type(value) is Items:
        return value
    if type(value) is range:
        return _range(trace, value.start, value.stop, value.step)
    is_ours = is_tensor(value) or (is_traced(value) and not value._foreign and value._form is Form.ARRAY)
    return (
        Items(as_size(value.shape[0]), value.__getitem__, lambda: value, (value,)) if is_ours and value.ndim else None
    )


def called(trace: Trace, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """`function(*args, **kwargs)` in the header of a loop."""
    if function is range and not kwargs and 0 < len(args) < 4 and all(map(_is_integer, args)):
        return _range(trace, *((0, *args) if len(args) == 1 else args))
    plain = functools.partial(function, *args, **kwargs)
    if function is itertools.count and not kwargs and len(args) < 3 and all(type(arg) is int for arg in args):
        start, step = [*args, *[0, 1][len(args) :]][:2]
        return Items(None, lambda position: start + position * step, plain)
    inner = [items_of(trace, arg) for arg in args[: 1 if function is enumerate else None]]
    parts = [part for part in inner if part]
    if not parts or len(parts) < len(inner) or function not in (enumerate, zip, reversed):
        return function(*(arg.plain() if type(arg) is Items else arg for arg in args), **kwargs)
    first, sources = parts[0], tuple(source for part in parts for source in part.sources)
    if function is enumerate and type(start := as_size([*args[1:], *kwargs.values(), 0][0])) in (int, Size):
        return Items(first.count, lambda at: (user_size(trace, start) + at, first.at(at)), plain, sources)
    counts: list[Any] = [part.count for part in parts]
    if function is reversed and len(args) == 1 and counts[0] is not None:
        last = user_size(trace, counts[0]) - 1
        return Items(first.count, lambda at: first.at(last - at), plain, sources)
    is_zip = function is zip and all(type(count) in (int, Size) for count in counts)
    if is_zip and (not kwargs.get("strict") or all(count == counts[0] for count in counts)):
        return Items(functools.reduce(smaller, counts), lambda at: tuple(x.at(at) for x in parts), plain, sources)
    return plain()


def _is_integer(value: Any) -> bool:
    if bool(is_traced(value) or is_tensor(value)):
        return not value.ndim and value.dtype.kind in "iu"
    return hasattr(type(value), "__index__")


def _range(trace: Trace, start: Any, stop: Any, step: Any = 1) -> Items:
    def plain() -> range:
        return range(start, stop, step)

    first, last, stride = bounds = [_bound(trace, bound) for bound in (start, stop, step)]
    if type(stride) is not int or Node in map(type, bounds):
        return _range_of_values(trace, plain, *(x if type(x) is Node else ops.weak_as(x, INT64) for x in bounds))
    sign = range(0, 0, stride).step // abs(stride or 1)
    count = (larger((last - first) * sign, 0) + abs(stride) - 1) // abs(stride)
    if is_open(first):
        return Items(count, lambda at: user_size(trace, first) + at * stride, plain)
    return Items(count, lambda at: first + at * stride if first or stride != 1 else at, plain)


def _bound(trace: Trace, value: Any) -> Any:
    """An int, a Size or a node. What follows from captured state is taken as it is now, under a guard."""
    value = as_size(concretized(value))
    if not (is_traced(value) or is_tensor(value)):
        return value if type(value) is Size else operator.index(value)
    with trace.step():
        node = trace.operand(value)
        node = ops.astype(node.node if type(node) is ops.Weak else node, INT64)
        return node if (known := try_concrete(node)) is None else int(known)


def _range_of_values(trace: Trace, plain: Callable[[], range], start: Node, stop: Node, step: Node) -> Items:
    def at(position: Any) -> object:
        with trace.step():
            node = start + step * (position._view.read() if is_traced(position) else position)
        return new_array(trace, node, Form.PYTHON_SCALAR)

    with trace.step():
        if ops.value_of(step) is None or not ops.value_of(step):
            step = ops.checks.require(step, ops.not_equal(step, 0), "range() arg 3 must not be zero")
        count = stop - start if ops.value_of(step) == 1 else (stop - start + step - ops.sign(step)) // step
        trace.flow.has_new_ints = True
        return Items(new_array(trace, ops.maximum(count, 0), Form.PYTHON_SCALAR), at, plain)
