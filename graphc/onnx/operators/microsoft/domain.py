"""What the converters of com.microsoft have in common."""

from functools import partial
from typing import Any

from graphc import ops
from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import Node, Shape
from graphc.ir.sizes import require_same

from ...registry import find_converter, find_schema, foreign_converter
from ...schemas import completed_attributes

_OPSET = 21

microsoft = partial(foreign_converter, "com.microsoft")


def standard(op_type: str, *inputs: Node | None, outputs: int = 1, **attrs: Any) -> Any:
    """What the converter of one of ONNX's own ops gives. Attributes that are left out have their defaults."""
    schema, converter = find_schema(op_type, _OPSET), find_converter(op_type, _OPSET)
    assert converter is not None
    count = {"outputs": outputs} if converter.counts_outputs else {}
    return converter.function(*inputs, **completed_attributes(schema, inputs, attrs), **count)


def refuse(op_type: str, **options: object) -> None:
    """Raises for the first option that is in use: an input that is given, or anything else that is true."""
    for name, value in options.items():
        if isinstance(value, Node) or value:
            raise UnsupportedError(f"graphc cannot import com.microsoft.{op_type} with {name}")


def shaped(name: str, x: Node, shape: Shape) -> Node:
    """For an input that would otherwise broadcast, and give a wrong answer in place of an error."""
    if not require_same(x.shape, shape):
        raise ShapeError(f"{name} must have the shape {list(shape)}, and is {x.type}")
    return x


def plus(y: Node, bias: Node | None) -> Node:
    return y if bias is None else ops.bias_add(y, bias)


def real(q: Node, scale: Node, zero: Node | None, axis: int = 0) -> Node:
    return ops.dequantize(q, scale, ops.const(0, q.dtype) if zero is None else zero, axis=axis)
