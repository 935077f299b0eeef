"""Arguments that a program reads, and writes, where they lie: transposed, sliced, reversed or broadcast."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from graphc import ops
from graphc.ir import Array, Format, Graph, Kind, Node, Shape, TensorType, dense_strides
from graphc.ir.sizes import Dim, Symbol, proved, symbol, symbols_of

from ..loops.index import next_power_of_two
from ..memory.regions import Buffer, Region, Space

Order: TypeAlias = tuple[int, ...]
"""The axes from the outermost in memory, or none for C order."""

_MAX_FIXED_STRIDE = 4
_TAKE_ANY_HOME = ops.fused, ops.item, ops.scatter, ops.check_index, ops.after


@dataclass(frozen=True)
class Strides:
    """How the arguments lie that are not dense. The pointer to one is to its lowest element."""

    inputs: Mapping[int, Shape] = field(default_factory=dict)
    """By position, in elements. An open stride is a symbol, or the negative of one."""
    homes: Mapping[int, int] = field(default_factory=dict)
    """The outputs that are written over one of those inputs."""
    orders: Mapping[int, Order] = field(default_factory=dict)
    """Of fresh outputs that lie as the inputs do from which they are computed."""
    hints: Mapping[Symbol, int] = field(default_factory=dict, compare=False)

    @staticmethod
    def of(
        graph: Graph, arrays: Mapping[int, Array], written: Mapping[int, int], any_order: Collection[int]
    ) -> "Strides":
        """`written` has the outputs that would go over inputs, if those were dense.

        An array's long strides are left open if its shape is, since they are likely to change with it.
        """
        hints: dict[Symbol, int] = {}

        def stride_of(position: int, axis: int) -> Dim:
            array, type = arrays[position], graph.inputs[position].tensor_type
            stride = array.strides[axis] // array.itemsize if type.shape[axis] != 1 else 0
            if not type.is_open or abs(stride) <= _MAX_FIXED_STRIDE:
                return stride
            size = symbol(f"stride {position} {axis}")
            hints.update(dict.fromkeys(symbols_of(size), next_power_of_two(abs(stride))))
            return size if stride > 0 else -size

        inputs = {at: tuple(stride_of(at, axis) for axis in range(array.ndim)) for at, array in arrays.items()}
        # Loops and handwritten kernels count on dense results.
        is_plain = all(node.op.kind is not Kind.OPAQUE or node.op in _TAKE_ANY_HOME for node in graph.nodes)
        homes = {output: at for output, at in written.items() if is_plain and at in arrays and _is_apart(arrays[at])}
        known = {graph.inputs[at]: _order_of(array) for at, array in arrays.items()}
        inherited = _inherited_orders(graph, known) if is_plain and any_order else []
        orders = {output: order for output, order in enumerate(inherited) if order and output in any_order}
        return Strides(inputs, homes, orders, hints)

    def regions(self, graph: Graph) -> list[Region]:
        """Of the inputs, and then of the outputs."""
        strides = {**self.inputs, **{len(graph.inputs) + output: self.inputs[at] for output, at in self.homes.items()}}
        for output, order in self.orders.items():
            strides[len(graph.inputs) + output] = dense_strides(graph.outputs[output].shape, order)
        types = (node.tensor_type for node in (*graph.inputs, *graph.outputs))
        return [
            _strided(type, strides[number], number) if number in strides else Region.of(type, Space.ARGUMENT, number)
            for number, type in enumerate(types)
        ]


DENSE = Strides()


def _strided(type: TensorType, strides: Shape, number: int) -> Region:
    reaches = [((size - 1) * stride, not proved(stride >= 0)) for size, stride in zip(type.shape, strides)]
    below, above = (sum(reach for reach, is_back in reaches if is_back is side) for side in (True, False))
    buffer = Buffer(Space.ARGUMENT, (above - below + 1) * type.dtype.itemsize, number)
    return Region(buffer, type.dtype, type.shape, strides, -below)


def _order_of(array: Array) -> Order:
    order = tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
    long = [axis for axis in order if array.shape[axis] > 1]
    return () if long == sorted(long) or not all(array.strides[axis] for axis in long) else order


def _inherited_orders(graph: Graph, known: Mapping[Node, Order]) -> list[Order]:
    """For each output. Elementwise work, or a concatenation, keeps an order on which its whole operands agree."""
    orders: dict[Node, Order] = defaultdict(tuple, known)
    groups: dict[Node, list[Order]] = {}
    for node in graph.nodes:
        if node.op is ops.fused:
            body = node.attrs.body
            groups[node] = _inherited_orders(body, {own: orders[x] for own, x in zip(body.inputs, node.operands)})
            orders[node] = groups[node][0]
        elif node.op is ops.item and node.operands[0] in groups:
            orders[node] = groups[node.operands[0]][node.attrs.index]
        elif (node.op.kind is Kind.ELEMENTWISE or node.op is ops.concat) and node.format is Format.DEFAULT:
            found = {orders[x] for x in node.operands if x.shape == node.shape or node.op is ops.concat}
            orders[node] = found.pop() if len(found) == 1 else ()
    return [orders[node] for node in graph.outputs]


def _is_apart(array: Array) -> bool:
    """Whether each stride clears all the shorter ones, so that no two elements share memory."""
    reach = 0
    for stride, size in sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape) if size > 1):
        if stride <= reach:
            return False
        reach += stride * (size - 1)
    return True
