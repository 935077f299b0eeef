"""Writes elementwise ops."""

import numpy as np

from graphc import ops
from graphc.ir import BOOL, Node, is_float
from graphc.rewrite import scalar_of

from ..operators.elementwise import BIT_OPS, SAME_MEANING
from .layers import write_layer
from .writer import Writer, fits_attribute, takes, writes

_BITCAST_OPSET = 26

_NAMES = {op: name for name, op in SAME_MEANING.items()} | {
    ops.div: "Div",
    ops.pow: "Pow",
    ops.maximum: "Max",
    ops.minimum: "Min",
}
_BIT_NAMES = {op: name for name, op in BIT_OPS.items()}


@writes(*_NAMES, when=lambda node, opset: takes(_NAMES[node.op], opset, node.operands[0].dtype))
def _same_meaning(writer: Writer, node: Node) -> None:
    if not write_layer(writer, node) and not _write_clip(writer, node):
        writer.emit(_NAMES[node.op], *node.operands, to=node)


def _write_clip(writer: Writer, node: Node) -> bool:
    match node:
        case Node(ops.minimum, (Node(ops.maximum, (x, low)) as inner, high)):
            if writer.graph.uses[inner] == 1 and low.ndim == high.ndim == 0 and is_float(x.dtype):
                return bool(writer.emit("Clip", x, low, high, to=node))
    return False


@writes(*_BIT_NAMES)
def _bit_op(writer: Writer, node: Node) -> None:
    writer.emit(("" if node.dtype == BOOL else "Bitwise") + _BIT_NAMES[node.op], *node.operands, to=node)


@writes(ops.not_equal)
def _not_equal(writer: Writer, node: Node) -> None:
    a, b = node.operands
    if a is b and is_float(a.dtype):
        writer.emit("IsNaN", a, to=node)
    else:
        writer.emit("Not", writer.emit("Equal", a, b), to=node)


def _safe_divisor(writer: Writer, divisor: Node) -> Node | str:
    """An integer divisor with 1 in place of 0, on which a runtime may trap."""
    value = ops.value_of(divisor)
    if is_float(divisor.dtype) or (value is not None and value.all()):
        return divisor
    return writer.emit("Add", divisor, writer.cast(_is_zero(writer, divisor), divisor.dtype))


def _is_zero(writer: Writer, x: Node) -> str:
    return writer.emit("Equal", x, np.zeros((), x.dtype))


@writes(ops.mod, ops.fmod)
def _remainder(writer: Writer, node: Node) -> None:
    a, b = node.operands
    writer.emit("Mod", a, _safe_divisor(writer, b), fmod=int(node.op is ops.fmod), to=node)


@writes(ops.floor_div)
def _floor_div(writer: Writer, node: Node) -> None:
    """Div rounds towards zero, which is one too high where its remainder is not Mod's."""
    a, b = node.operands
    divisor = _safe_divisor(writer, b)
    quotient = writer.emit("Div", a, divisor)
    remainder = writer.emit("Sub", a, writer.emit("Mul", quotient, divisor))
    too_high = writer.emit("Not", writer.emit("Equal", remainder, writer.emit("Mod", a, divisor)))
    floor = writer.emit("Sub", quotient, writer.cast(too_high, a.dtype))
    writer.emit("Mul", floor, writer.cast(writer.emit("Not", _is_zero(writer, b)), a.dtype), to=node)


@writes(ops.shift_left, ops.shift_right)
def _shift(writer: Writer, node: Node) -> None:
    (x, amount), width = node.operands, 8 * node.dtype.itemsize
    direction = "LEFT" if node.op is ops.shift_left else "RIGHT"
    if scalar_of(amount) in range(width):
        writer.emit("BitShift", x, amount, direction=direction, to=node)
    else:
        fits = writer.cast(writer.emit("Less", amount, np.array(width, node.dtype)), node.dtype)
        writer.emit("Mul", writer.emit("BitShift", x, amount, direction=direction), fits, to=node)


def opset_needed_by_bitcast(node: Node) -> int:
    """Between integers, a Cast keeps the bits."""
    return _BITCAST_OPSET if is_float(node.dtype) or is_float(node.operands[0].dtype) else 0


@writes(ops.cast, ops.bitcast)
def _cast(writer: Writer, node: Node) -> None:
    reinterprets = node.op is ops.bitcast and opset_needed_by_bitcast(node)
    writer.cast(node.operands[0], node.dtype, node, "BitCast" if reinterprets else "Cast")


@writes(ops.gelu)
def _gelu(writer: Writer, node: Node) -> None:
    writer.emit("Gelu", *node.operands, approximate="tanh" if node.attrs.approximate else "none", to=node)


@writes(ops.elu, when=lambda node, opset: fits_attribute(node.attrs.alpha, node))
def _elu(writer: Writer, node: Node) -> None:
    writer.emit("Elu", *node.operands, alpha=float(node.attrs.alpha), to=node)
