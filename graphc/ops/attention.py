"""Scaled dot-product attention, as a composite."""

from graphc.ir import Node, is_half

from .activations import softmax
from .composite import composite
from .products import matrix_transpose
from .views import transpose


def _transposed(x: Node) -> Node:
    """Keys mostly come from a transpose, and the two make one."""
    if x.op is not transpose:
        return matrix_transpose(x)
    *leading, rows, columns = x.attrs.axes
    axes = [*leading, columns, rows]
    return x.operands[0] if axes == sorted(axes) else transpose(*x.operands, axes=axes)


def attention_weights(query: Node, key: Node, bias: Node | None = None, *, scale: float) -> Node:
    if scale == 1:
        scores = query @ _transposed(key)
    elif is_half(query.dtype):  # unscaled scores could overflow
        scores = (query * scale) @ _transposed(key)
    else:
        scores = (query @ _transposed(key)) * scale
    return softmax(scores if bias is None else scores + bias, axis=-1)


@composite()
def attention(query: Node, key: Node, value: Node, bias: Node | None = None, *, scale: float = 1.0) -> Node:
    """softmax(query @ key.mT * scale + bias) @ value. The axes in front of the last two broadcast."""
    return attention_weights(query, key, bias, scale=scale) @ value
