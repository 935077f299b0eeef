"""The analysis behind the `autocast` pass: the ops that half precision would break, and why.

The values of inputs are not known. It takes them, and the results of layers, to fit the low precision, and looks for
what would then leave its range.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import ml_dtypes
import numpy as np

from graphc import ops
from graphc.amp.policy import BATCH_NORMS, holds_floats, is_number, precision_of
from graphc.ir import BOOL, FLOAT16, FLOAT32, Array, DType, Graph, Node, Precision, Trait, is_float
from graphc.ops.quantization import BYTES
from graphc.rewrite import scalar_of

from .fold import beneath_layout

_MILD_FACTOR = 16
_SHORT_CHAIN = 16


def reasons_to_stay_wide(graph: Graph, low: DType) -> dict[Node, str]:
    """The nodes that must not run in `low`, each with its reason."""
    reasons = dict(_phases_and_indices(graph)) | _long_sums(graph)
    if low == FLOAT16:  # bfloat16 has the range of float32
        reasons |= _gradients(graph) | _unscaled_products(graph)
        reasons |= {node: why for node in graph.nodes if (why := _leaves_the_range(node))}
    reasons |= {node: why for node in graph.nodes if (why := _broken_constant(node, low))}
    for node in reversed(graph.nodes):
        # Rounding on the way to a float32 op would undo it: log(1 - sigmoid(x)) is -inf from x = 8 on.
        if node in reasons or precision_of(node) is Precision.FLOAT32:
            for operand in node.operands:
                if not _is_layer(operand) and operand.op is not ops.cast:
                    reasons.setdefault(operand, f"its result goes to {node.op.name}, which runs in float32")
    return reasons


def _unscaled_products(graph: Graph) -> dict[Node, str]:
    widened = {node for node in graph.nodes if node.op is ops.cast and node.operands[0].dtype in BYTES}
    products = [x for x in graph.nodes if x.op.precision is Precision.LOW and x.operands[-1] in widened]
    return dict.fromkeys(products, "its weights are bytes, whose scale is applied only to the sums")


def _is_layer(node: Node) -> bool:
    return node.op.precision is Precision.LOW or node.op in (ops.bias_add, *BATCH_NORMS)


def _whole(node: Node) -> Node:
    """The value that `node` rearranges. A slice is a value of its own: queries and keys are cut from one array."""
    while node.op in (ops.reshape, ops.transpose, ops.broadcast, ops.reformat):
        node = node.operands[0]
    return node


def _broken_constant(node: Node, low: DType) -> str | None:
    """An array is judged by its greatest element, beside which the loss of tiny ones does not show."""
    info = ml_dtypes.finfo(low)
    for values in _constants(node):
        greatest = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
        if greatest > float(info.max):
            return f"the constant {greatest:g} overflows {low.name}"
        if 0 < greatest < float(info.smallest_normal):
            return f"the constant {greatest:g} underflows {low.name}"
    if any(holds_floats(x) and is_number(x) and x.op is not ops.constant for x in node.operands):
        return f"it reads a number that is known only at run time, which may not fit {low.name}"
    return None


def _constants(node: Node) -> Iterator[Array]:
    if node.op is ops.pad:
        yield np.array(float(node.attrs.value))
    for operand in node.operands:
        if (values := ops.value_of(beneath_layout(operand))) is not None and values.dtype == FLOAT32:
            yield values


def _is_square(node: Node) -> bool:
    multiplies = node.op is ops.mul or node.op.precision is Precision.LOW
    return multiplies and _whole(node.operands[0]) is _whole(node.operands[1])


def _is_mild(factor: Node) -> bool:
    value = scalar_of(factor)
    return value is not None and 1 / _MILD_FACTOR <= abs(value) <= _MILD_FACTOR


def _leaves_the_range(node: Node) -> str | None:
    if _is_square(node):
        return "a square overflows float16 from 256 on"
    if node.op in (ops.mul, ops.fma) and not any(map(_is_mild, node.operands[:2])):
        return "the product may leave the range of float16"
    if node.op in (ops.div, ops.floor_div) and not _is_mild(node.operands[1]):
        return "the quotient may leave the range of float16"
    if Trait.UNBOUNDED in node.op.traits:
        return "its result may overflow float16"
    if node.op.precision is Precision.LOW:
        for source in map(beneath_layout, node.operands):
            if Trait.UNBOUNDED in source.op.traits or _is_square(source):
                return f"it reads {'a square' if _is_square(source) else source.op.name}, which may overflow float16"
    return None


def _phases_and_indices(graph: Graph) -> Iterator[tuple[Node, str]]:
    """What is reduced modulo a period, or made an integer, needs its low digits, back to the layer that made it."""
    needed_by: dict[Node, str] = {}
    for node in reversed(graph.nodes):
        if node in needed_by:
            yield node, f"{needed_by[node]} needs all the digits of its result"
            user = None if node.op.precision is Precision.LOW else needed_by[node]
        elif node.op is ops.cast and not is_float(node.dtype) and node.dtype != BOOL:
            user = f"a cast to {node.dtype.name}"
        else:
            user = node.op.name if Trait.PERIODIC in node.op.traits else None
        if user:
            needed_by |= dict.fromkeys(filter(holds_floats, node.operands), user)


def _long_sums(graph: Graph) -> dict[Node, str]:
    """A Python loop, or the gradient of a value with many uses, spells a sum as a chain of additions."""
    length: dict[Node, int] = defaultdict(int)
    for node in graph.nodes:
        if node.op.precision is not Precision.LOW:
            length[node] = max((length[x] for x in node.operands), default=0) + (Trait.ADDS in node.op.traits)
    found = [node for node in graph.nodes if Trait.ADDS in node.op.traits and length[node] > _SHORT_CHAIN]
    return dict.fromkeys(found, f"it ends a chain of more than {_SHORT_CHAIN} additions, which would lose small terms")


def _gradients(graph: Graph) -> dict[Node, str]:
    """The gradient of a product reads an operand of that product, and sums it along another axis."""
    readers: dict[Node, dict[Hashable, set[Node]]] = defaultdict(lambda: defaultdict(set))
    for node in graph.nodes:
        if node.op.precision is Precision.LOW:
            for position, operand in enumerate(node.operands):
                readers[_whole(operand)][_summed_axis(node, position)].add(node)
    found = [node for ways in readers.values() if len(ways) > 1 for nodes in ways.values() for node in nodes]
    found += [node for node in graph.nodes if node.op is ops.conv_weight_grad]
    return dict.fromkeys(found, "it is a gradient or has one, and gradients underflow float16 unless they are scaled")


def _summed_axis(product: Node, position: int) -> Hashable:
    """For a matmul, whether it sums the last axis of the stored operand. Each kind of convolution has its own way."""
    if product.op is not ops.matmul:
        return product.op
    operand, last = product.operands[position], position == 0
    while operand is not _whole(operand):
        last ^= operand.op is ops.transpose and operand.attrs.axes[-1] != operand.ndim - 1
        operand = operand.operands[0]
    return last
