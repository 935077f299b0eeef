"""Elementwise ops. Half precision is computed in float32 and rounded once, as PyTorch does."""

import math
from collections.abc import Callable
from typing import Any

import torch

from graphc import ops
from graphc.ir import BOOL, DType, Node, is_float, kind_of, working_dtype
from graphc.ops.special import gammas, gaussian

from ..registry import converts
from ..tensors import dtype_of
from .operands import as_node

_NAMESAKES = """
    cos cosh erf exp exp2 expm1 hypot log log10 log1p log2 maximum minimum neg reciprocal relu rsqrt sigmoid sin sinh
    sqrt tan tanh
"""


def _arithmetic(names: str, function: Callable[..., Node]) -> None:
    @converts(names)
    def convert(*operands: Any, dtype: DType) -> Node:
        return function(*(x if x is None else as_node(x, working_dtype(dtype)) for x in operands))


def _logical(names: str, function: Callable[..., Node]) -> None:
    converts(names)(lambda *operands: function(*(as_node(x, BOOL) for x in operands)))


def _comparison(name: str, function: Callable[[Node, Node], Node]) -> None:
    @converts(f"{name}.Tensor {name}.Scalar")
    def convert(a: Any, b: Any, *, call: Any) -> Node:
        examples = (x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in call.args)
        dtype = dtype_of(torch.result_type(*(_plain(x) for x in examples)))
        return function(as_node(a, dtype), as_node(b, dtype))


def _plain(example: Any) -> Any:
    return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(example), example)


def _on_floats(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    return lambda x: function(x) if is_float(x.dtype) else x


def _scaled(x: Node, factor: Node) -> Node:
    value = ops.value_of(factor)
    return x if value is not None and value == 1 else x * factor


def _truncated_quotient(a: Node, b: Node) -> Node:
    return ops.trunc(a / b) if is_float(a.dtype) else (a - ops.fmod(a, b)) // b


for _name in ("ceil", "floor", "trunc"):
    _arithmetic(_name, _on_floats(getattr(ops, _name)))
for _name in _NAMESAKES.split():
    _arithmetic(_name, getattr(ops, _name))
for _name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2"):
    _arithmetic(f"a{_name}", getattr(ops, f"arc{_name}"))
_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "add.Tensor add.Scalar": lambda a, b, alpha: a + _scaled(b, alpha),
    "sub.Tensor sub.Scalar": lambda a, b, alpha: a - _scaled(b, alpha),
    "mul.Tensor mul.Scalar": ops.mul,
    "div.Tensor div.Scalar true_divide.Tensor": ops.div,
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": ops.mod,
    "fmod.Tensor fmod.Scalar": ops.fmod,
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": lambda a, b: _power(a, b),
    "copysign.Tensor copysign.Scalar": ops.copysign,
    "round": _on_floats(ops.rint),
    "sign": lambda x: (
        x if x.dtype == BOOL else ops.where(ops.isnan(x), 0, ops.sign(x)) if is_float(x.dtype) else ops.sign(x)
    ),
    "fmax": lambda a, b: ops.where(ops.not_equal(b, b) | (a > b), a, b),
    "fmin": lambda a, b: ops.where(ops.not_equal(b, b) | (a < b), a, b),
    "clamp clamp.Tensor hardtanh": ops.clip,
    "leaky_relu": lambda x, slope: ops.leaky_relu(x, slope, scale_zero=True),
    "silu": lambda x: x * ops.sigmoid(x),
    "bitwise_not": ops.invert,
    "bitwise_and.Tensor bitwise_and.Scalar": ops.bit_and,
    "bitwise_or.Tensor bitwise_or.Scalar": ops.bit_or,
    "bitwise_xor.Tensor bitwise_xor.Scalar": ops.bit_xor,
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar": ops.shift_left,
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar": ops.shift_right,
    "erfc": gaussian.erfc,
    "erfinv": gaussian.erfinv,
    "lgamma": gammas.log_gamma,
    "digamma": gammas.digamma,
}
for _names, _function in _FUNCTIONS.items():
    _arithmetic(_names, _function)

_logical("logical_not", ops.invert)
_logical("logical_and", ops.bit_and)
_logical("logical_or", ops.bit_or)
_logical("logical_xor", ops.bit_xor)

_comparison("eq", ops.equal)
_comparison("ne", ops.not_equal)
_comparison("lt", ops.less)
_comparison("le", ops.less_equal)
_comparison("gt", lambda a, b: b < a)
_comparison("ge", lambda a, b: b <= a)

converts("abs")(lambda x: x if kind_of(x.dtype) in "bu" else ops.abs(x))
converts("isnan")(lambda x: ops.not_equal(x, x))
converts("view_as_real")(lambda x: ops.stack([ops.real(x), ops.imag(x)], -1))
converts("view_as_complex")(lambda x: ops.make_complex(*(ops.squeeze(y, -1) for y in ops.split(x, [1, 1], -1))))
converts("complex")(lambda real, imaginary: ops.make_complex(real, imaginary))
converts("polar")(lambda length, angle: ops.make_complex(length * ops.cos(angle), length * ops.sin(angle)))
converts("_conj conj_physical _conj_physical")(lambda x: ops.conjugate(x))


def _power(base: Node, exponent: Node) -> Node:
    if base.dtype.kind != "i":
        return base**exponent
    fraction = ops.where(ops.equal(ops.abs(base), 1), base ** (exponent & 1), 0)
    return ops.where(exponent < 0, fraction, base ** ops.maximum(exponent, 0))


@converts("isinf")
def _isinf(x: Node) -> Node:
    return ops.equal(ops.abs(x), math.inf) if is_float(x.dtype) else ops.full(x.shape, False, BOOL)


@converts("div.Tensor_mode div.Scalar_mode")
def _divide(a: Any, b: Any, mode: str | None, *, dtype: DType) -> Node:
    function = {None: ops.div, "floor": ops.floor_div, "trunc": _truncated_quotient}[mode]
    return function(as_node(a, working_dtype(dtype)), as_node(b, working_dtype(dtype)))  # type: ignore[operator]


@converts("where.self")
def _where(condition: Node, a: Any, b: Any, *, dtype: DType) -> Node:
    return ops.where(as_node(condition, BOOL), as_node(a, dtype), as_node(b, dtype))


@converts("gelu")
def _gelu(x: Node, approximate: str) -> Node:
    return ops.gelu(x, approximate=approximate == "tanh")


@converts("elu")
def _elu(x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    if input_scale == 1:
        return ops.elu(x, alpha=float(alpha)) if scale == 1 else ops.elu(x, alpha=float(alpha)) * scale
    return ops.where(x > 0, x, ops.expm1(x * input_scale) * alpha) * scale
