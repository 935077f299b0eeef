"""NumPy's ufuncs. NumPy itself picks the dtypes; the table says what is computed in them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import DTypeError
from graphc.ir import BOOL, DType, Node, as_dtype, is_float

from .registry import as_operand, implements


def _on_floats(op: Callable[[Node], Node], otherwise: Callable[[Node], Node] = lambda x: x) -> Callable[[Node], Node]:
    return lambda x: op(x) if is_float(x.dtype) else otherwise(x)


def _logical(op: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *operands: op(*(ops.astype(operand, BOOL) for operand in operands))


def _power(base: Node, exponent: Node) -> Node:
    value = ops.value_of(exponent)
    if is_float(base.dtype):
        return ops.sqrt(base) if value is not None and value.shape == () and value == 0.5 else base**exponent
    if value is not None and (value < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")
    return base**exponent


UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: ops.add,
    np.subtract: ops.sub,
    np.multiply: ops.mul,
    np.divide: ops.div,
    np.floor_divide: ops.floor_div,
    np.remainder: ops.mod,
    np.fmod: ops.fmod,
    np.divmod: lambda a, b: (a // b, a % b),
    np.power: _power,
    np.negative: ops.neg,
    np.positive: lambda x: x,
    np.absolute: lambda x: x if x.dtype == BOOL else ops.abs(x),
    np.fabs: ops.abs,
    np.square: lambda x: x * x,
    np.reciprocal: _on_floats(ops.reciprocal, lambda x: ops.astype(1 / ops.astype(x, np.float64), x.dtype)),
    np.matmul: ops.matmul_any_rank,
    np.equal: ops.equal,
    np.not_equal: ops.not_equal,
    np.less: ops.less,
    np.less_equal: ops.less_equal,
    np.greater: lambda a, b: b < a,
    np.greater_equal: lambda a, b: b <= a,
    np.logical_and: _logical(ops.bit_and),
    np.logical_or: _logical(ops.bit_or),
    np.logical_xor: _logical(ops.bit_xor),
    np.logical_not: _logical(ops.invert),
    np.bitwise_and: ops.bit_and,
    np.bitwise_or: ops.bit_or,
    np.bitwise_xor: ops.bit_xor,
    np.invert: ops.invert,
    np.left_shift: ops.shift_left,
    np.right_shift: ops.shift_right,
    np.isnan: ops.isnan,
    np.isinf: _on_floats(lambda x: ops.equal(ops.abs(x), math.inf), lambda x: ops.full(x.shape, False, BOOL)),
    np.isfinite: _on_floats(lambda x: ops.abs(x) < math.inf, lambda x: ops.full(x.shape, True, BOOL)),
    **{getattr(np, op.name): _on_floats(op) for op in (ops.floor, ops.ceil, ops.trunc, ops.rint)},
    **{
        getattr(np, name): getattr(ops, name)
        for name in (
            *("sign", "copysign", "sqrt", "cbrt", "maximum", "minimum", "hypot", "nextafter"),
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"),
        )
    },
}

_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal


def _dtype_or_weak_type(operand: Any) -> Any:
    if isinstance(operand, Node):
        return operand.dtype
    python_type = type(operand.node.dtype.type(0).item() if isinstance(operand, ops.Weak) else operand)
    return BOOL if python_type is bool else python_type


def apply_ufunc(ufunc: np.ufunc, *inputs: Any, dtype: Any = None) -> Any:
    operands = [as_operand(value) for value in inputs]
    signature = (None,) * ufunc.nin + (None if dtype is None else as_dtype(dtype),) * ufunc.nout
    try:
        given = (*map(_dtype_or_weak_type, operands), *[None] * ufunc.nout)
        dtypes = ufunc.resolve_dtypes(given, signature=signature)[: ufunc.nin]
    except TypeError as error:
        raise DTypeError(str(error)) from None
    if ufunc in _COMPARISONS and (decided := _mixed_comparison(ufunc, operands, dtypes)) is not None:
        return decided
    return UFUNCS[ufunc](*(_converted(operand, dtype) for operand, dtype in zip(operands, dtypes)))


def _converted(operand: Any, dtype: DType) -> Node:
    return ops.astype(operand, dtype) if isinstance(operand, Node) else ops.weak_as(operand, as_dtype(dtype))


def _mixed_comparison(ufunc: np.ufunc, operands: list[Any], dtypes: tuple[DType, ...]) -> Node | None:
    """NumPy compares integers exactly, even where no one dtype holds both."""
    for position, (operand, other) in enumerate([operands, operands[::-1]]):
        if type(operand) is int and isinstance(other, Node) and other.dtype.kind in "iu":
            if not np.iinfo(other.dtype).min <= operand <= np.iinfo(other.dtype).max:
                pair = (operand, np.zeros((), other.dtype))
                return ops.full(other.shape, ufunc(*(pair[::-1] if position else pair)), BOOL)
        elif dtypes[position].kind == "i" and dtypes[1 - position].kind == "u":
            unsigned = UFUNCS[ufunc](*(_converted(value, np.dtype(np.uint64)) for value in operands))
            return ops.where(operand < 0, bool(ufunc(*((0, -1) if position else (-1, 0)))), unsigned)
    return None


def _register(ufunc: np.ufunc) -> None:
    implements(ufunc)(lambda *inputs, dtype=None: apply_ufunc(ufunc, *inputs, dtype=dtype))


for _ufunc in UFUNCS:
    _register(_ufunc)
