"""Pad, which also crops."""

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import BOOL, Node
from graphc.ir.sizes import Dim, require, same
from graphc.ops.slicing import Padding

from ..registry import converter
from ..values import Integer, Integers, integers, numbers, one_of, positive_size, scalar


@converter("Pad")
def _pad(x: Node, pads: Integers, value: Node | float | None = None, axes: Integers = None, *, mode: str) -> Node:
    one_of("mode", mode, dict.fromkeys(["constant", "reflect", "edge", "wrap"]))
    amounts, padded = integers(pads), ops.axes_in(numbers(axes) or None, x.ndim)
    changes = dict(zip(padded, zip(amounts[: len(padded)], amounts[len(padded) :], strict=True), strict=True))
    pairs = [changes.get(axis, (0, 0)) for axis in range(x.ndim)]
    padding = tuple((positive_size(before), positive_size(after)) for before, after in pairs)
    cuts = tuple((_cut(a, more[0]), _cut(b, more[1])) for (a, b), more in zip(pairs, padding))
    added = [sum(more) if mode == "constant" else 0 for more in padding]
    if not all(require(size + more >= sum(less)) for size, more, less in zip(x.shape, added, cuts)):
        raise ShapeError(f"the pads {amounts} take more from {x.type} than there is")
    if mode == "constant":
        return _cropped(x if _is_none(padding) else _pad_with(x, padding, value), cuts)
    return ops.pad_by_copying(_cropped(x, cuts), padding, mode)


def _cut(amount: Integer, added: Dim) -> Dim:
    """Negative pads take elements away."""
    return positive_size(-amount) if isinstance(amount, Node) else added - amount


def _is_none(padding: Padding) -> bool:
    return same(padding, [(0, 0)] * len(padding))


def _cropped(x: Node, cuts: Padding) -> Node:
    if _is_none(cuts):
        return x
    sizes = [size - sum(pair) for size, pair in zip(x.shape, cuts)]
    starts = [0 if same(size, 0) else before for size, (before, _) in zip(sizes, cuts)]
    return ops.slice(x, starts=starts, sizes=sizes, steps=(1,) * x.ndim)


def _pad_with(x: Node, padding: Padding, value: Node | float | None) -> Node:
    if not isinstance(value, Node):
        return ops.pad(x, padding=padding, value=value or 0)
    if (fixed := ops.value_of(value)) is not None:
        return ops.pad(x, padding=padding, value=fixed.item() if fixed.size else 0)
    inside = ops.pad(ops.full(x.shape, True, BOOL), padding=padding)
    return ops.where(inside, ops.pad(x, padding=padding), scalar(value))
