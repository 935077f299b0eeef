"""Ufuncs.

NumPy itself picks the dtypes, and the table says what is computed in them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, ShapeError
from graphc.ir import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    DType,
    Graph,
    Node,
    as_dtype,
    is_complex,
    is_float,
    is_half,
    is_inexact,
)
from graphc.ops.checks import require

from .nodes import Casting, DTypeLike, Ints, Operand, as_operand, check_cast
from .registry import implements
from .shapes import as_shape, moveaxis

Signature: TypeAlias = tuple[DType | None, ...] | None


def _on_floats(op: Callable[[Node], Node], otherwise: Callable[[Node], Node] = lambda x: x) -> Callable[[Node], Node]:
    return lambda x: op(x) if is_inexact(x.dtype) else otherwise(x)


def _logical(op: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *operands: op(*(ops.astype(operand, BOOL) for operand in operands))


def _power(base: Node, exponent: Node) -> Node:
    value = ops.value_of(exponent)
    if is_complex(base.dtype) and value is not None and value.shape == () and value == 2:
        return base * base
    if is_inexact(base.dtype):
        return ops.sqrt(base) if value is not None and value.shape == () and value == 0.5 else base**exponent
    if base.dtype.kind == "u" or (value is not None and (value >= 0).all()):
        return base**exponent
    return base ** require(exponent, exponent >= 0, "negative_power")


def _log_of_sum(exp: Callable[[Node], Node], scale: float) -> Callable[[Node, Node], Node]:
    def apply(a: Node, b: Node) -> Node:
        first = a >= b  # with `maximum` and `abs`, the second derivative would be lost at a tie
        high, low = ops.where(first, a, b), ops.where(first, b, a)
        same_infinity = ops.equal(a, b) & ops.equal(ops.abs(a), np.inf)
        return high + ops.log1p(exp(ops.where(same_infinity, 0, low - high))) * scale

    return apply


def _ignoring_nan(op: Callable[[Node, Node], Node]) -> Callable[[Node, Node], Node]:
    return lambda a, b: ops.where(ops.isnan(a), b, ops.where(ops.isnan(b), a, op(a, b)))


def _isinf(x: Node) -> Node:
    return _isinf(ops.real(x)) | _isinf(ops.imag(x)) if is_complex(x.dtype) else ops.equal(ops.abs(x), math.inf)


def _isfinite(x: Node) -> Node:
    return _isfinite(ops.real(x)) & _isfinite(ops.imag(x)) if is_complex(x.dtype) else ops.abs(x) < math.inf


def _modf(x: Node) -> tuple[Node, Node]:
    whole = ops.trunc(x)
    return ops.copysign(ops.where(ops.equal(x, whole), 0, x - whole), x), whole


def _ldexp(x: Node, exponent: Node) -> Node:
    """In three factors, since one power of two that large would overflow where the product does not."""
    total = ops.minimum(ops.maximum(ops.astype(exponent, INT64), -2200), 2200)
    scaled, third = ops.astype(x, FLOAT64), total // 3
    for part in (total - 2 * third, third, third):
        scaled *= ops.bitcast((part + 1023) << 52, dtype=FLOAT64)
    return ops.astype(scaled, x.dtype)


def _frexp(x: Node) -> tuple[Node, Node]:
    wide = ops.astype(x, FLOAT64)
    subnormal = ops.abs(wide) < 2.0**-1022
    bits = ops.bitcast(ops.where(subnormal, wide * 2.0**54, wide), dtype=INT64)
    exponent = ((bits >> 52) & 2047) - 1022 - 54 * ops.astype(subnormal, INT64)
    exponent = ops.where(ops.not_equal(wide, 0) & (ops.abs(wide) < math.inf), exponent, 0)
    return _ldexp(x, -exponent), ops.astype(exponent, np.intc)


def _spacing(x: Node) -> Node:
    up = ops.const(math.inf, x.dtype)
    return ops.nextafter(x, up if is_half(x.dtype) else ops.where(x < 0, -up, up)) - x


def _gcd(a: Node, b: Node) -> Node:
    """Euclid's algorithm, until every element is done."""
    start = [ops.broadcast_to(ops.abs(x), (a + b).shape) for x in (a, b)]
    x, y = inputs = [ops.input(type=node.type) for node in start]
    goes_on = Graph(inputs, [ops.sum(ops.astype(ops.not_equal(y, 0), INT64)) > 0])
    step = Graph(inputs, [ops.where(ops.equal(y, 0), x, y), ops.fmod(x, y)])
    found = ops.while_loop(*start, condition=goes_on, body=step)
    return ops.abs(ops.item(found, index=0))


def matmul(a: Node, b: Node) -> Node:
    if a.dtype == BOOL:
        return ops.astype(ops.matmul_any_rank(ops.astype(a, INT64), ops.astype(b, INT64)), BOOL)
    return ops.matmul_any_rank(a, b)


def _vecdot(a: Node, b: Node) -> Node:
    return ops.squeeze(matmul(ops.expand_dims(ops.conjugate(a), -2), ops.expand_dims(b, -1)), (-2, -1))


def _matvec(a: Node, b: Node) -> Node:
    if a.ndim < 2:
        raise ShapeError(f"{a.type} is not a matrix")
    return ops.squeeze(matmul(a, ops.expand_dims(b, -1)), -1)


def _bitwise_count(x: Node) -> Node:
    """Neighbouring counts are added in fields of 2, 4 and 8 bits, and a product sums the bytes."""
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    bits, ones = ops.astype(ops.abs(x), unsigned), int(np.iinfo(unsigned).max)
    for width in (1, 2, 4):
        lower_halves = ones // (2**width + 1)
        bits = (bits & lower_halves) + ((bits >> width) & lower_halves)
    return ops.astype((bits * (ones // 255)) >> (8 * unsigned.itemsize - 8), np.uint8)


UFUNCS: dict[np.ufunc, Callable[..., Node | tuple[Node, Node]]] = {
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
    np.float_power: ops.pow,
    np.conjugate: ops.conjugate,
    np.matmul: matmul,
    np.vecdot: _vecdot,
    np.fmax: _ignoring_nan(ops.maximum),
    np.fmin: _ignoring_nan(ops.minimum),
    np.logaddexp: _log_of_sum(ops.exp, 1),
    np.logaddexp2: _log_of_sum(ops.exp2, 1 / math.log(2)),
    np.heaviside: lambda x, at_zero: ops.where(ops.equal(x, 0), at_zero, ops.maximum(ops.sign(x), 0)),
    np.signbit: lambda x: ops.copysign(ops.const(1, x.dtype), x) < 0,
    np.modf: _modf,
    np.ldexp: _ldexp,
    np.frexp: _frexp,
    np.nextafter: ops.nextafter,
    np.spacing: _spacing,
    np.gcd: _gcd,
    np.lcm: lambda a, b: ops.abs(a) // _gcd(a, b) * ops.abs(b),
    **dict.fromkeys([np.degrees, np.rad2deg], lambda x: x * (180 / math.pi)),
    **dict.fromkeys([np.radians, np.deg2rad], lambda x: x * (math.pi / 180)),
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
    np.bitwise_count: _bitwise_count,
    np.left_shift: ops.shift_left,
    np.right_shift: ops.shift_right,
    np.isnan: ops.isnan,
    np.isinf: _on_floats(_isinf, lambda x: ops.full(x.shape, False, BOOL)),
    np.isfinite: _on_floats(_isfinite, lambda x: ops.full(x.shape, True, BOOL)),
    **{getattr(np, op.name): _on_floats(op) for op in (ops.floor, ops.ceil, ops.trunc, ops.rint)},
    **{
        getattr(np, name): getattr(ops, name)
        for name in (
            *("sign", "copysign", "sqrt", "cbrt", "maximum", "minimum", "hypot"),
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"),
        )
    },
}
if hasattr(np, "matvec"):  # from NumPy 2.2 on
    UFUNCS |= {np.matvec: _matvec, np.vecmat: lambda a, b: _matvec(ops.matrix_transpose(b), ops.conjugate(a))}

_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal


def _dtype_or_weak_type(operand: Operand) -> DType | type:
    if isinstance(operand, Node):
        return operand.dtype
    python_type = type(operand.node.dtype.type(0).item() if isinstance(operand, ops.Weak) else operand)
    return BOOL if python_type is bool else python_type


def loop_dtypes(
    ufunc: np.ufunc, operands: Sequence[Operand], dtype: DTypeLike, casting: Casting, signature: Signature
) -> tuple[DType, ...]:
    """Those that the ufunc converts its operands to."""
    signature = signature or (None,) * ufunc.nin + (None if dtype is None else as_dtype(dtype),) * ufunc.nout
    try:
        given = (*map(_dtype_or_weak_type, operands), *[None] * ufunc.nout)
        return ufunc.resolve_dtypes(given, signature=signature, casting=casting)[: ufunc.nin]
    except TypeError as error:
        raise DTypeError(str(error)) from None


def apply_ufunc(
    ufunc: np.ufunc,
    *inputs: Operand,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
    signature: Signature = None,
) -> Any:
    """A node, or a pair of them for a ufunc with two results."""
    operands = [as_operand(value) for value in inputs]
    if ufunc in _COMPARISONS and not any(isinstance(v, Node) and is_inexact(v.dtype) for v in operands):
        operands = [v.node if isinstance(v, ops.Weak) else v for v in operands]  # integers are compared exactly
    dtypes = loop_dtypes(ufunc, operands, dtype, casting, signature)
    if ufunc in _COMPARISONS and (decided := _mixed_comparison(ufunc, operands, dtypes)) is not None:
        return decided
    return UFUNCS[ufunc](*(converted(operand, dtype) for operand, dtype in zip(operands, dtypes)))


def converted(operand: Operand, dtype: DTypeLike) -> Node:
    """An array is cast, but a Python scalar has to fit."""
    dtype = as_dtype(dtype)
    if isinstance(operand, Node):
        return ops.astype(operand, dtype)
    if isinstance(operand, ops.Weak) and operand.node.dtype not in (BOOL, COMPLEX128, dtype) and dtype.kind in "iu":
        value, limits = operand.node, np.iinfo(dtype)
        if is_float(value.dtype):
            fits = (ops.trunc(value) >= float(limits.min)) & (value < float(limits.max + 1))
        elif np.can_cast(value.dtype, dtype):
            return ops.astype(value, dtype)
        else:
            own = np.iinfo(value.dtype)
            fits = (value >= max(limits.min, own.min)) & (value <= min(limits.max, own.max))
        operand = ops.Weak(require(value, fits, "overflow"))
    return ops.weak_as(operand, dtype)


def in_one_dtype(operands: Sequence[Operand], dtype: DTypeLike, casting: Casting) -> Sequence[Node]:
    """In `dtype`, or else in the one that they promote to."""
    nodes = ops.promote(*operands) if dtype is None else [converted(operand, dtype) for operand in operands]
    if dtype is not None or casting in ("no", "equiv"):
        for operand in operands:
            if isinstance(operand, Node):
                check_cast(operand.dtype, nodes[0].dtype, casting)
    return nodes


def _mixed_comparison(ufunc: np.ufunc, operands: list[Operand], dtypes: tuple[DType, ...]) -> Node | None:
    """NumPy compares integers exactly, even where no one dtype holds both."""
    for position, (operand, other) in enumerate([operands, operands[::-1]]):
        if type(operand) is int and isinstance(other, Node) and other.dtype.kind in "iu":
            if not np.iinfo(other.dtype).min <= operand <= np.iinfo(other.dtype).max:
                pair = (operand, np.zeros((), other.dtype))
                return ops.full(other.shape, ufunc(*(pair[::-1] if position else pair)), BOOL)
        elif dtypes[position].kind == "i" and dtypes[1 - position].kind == "u" and isinstance(operand, Node):
            unsigned = UFUNCS[ufunc](*(converted(value, np.dtype(np.uint64)) for value in operands))
            return ops.where(operand < 0, bool(ufunc(*((0, -1) if position else (-1, 0)))), unsigned)
    return None


def generalized(
    ufunc: np.ufunc,
    x1: Node,
    x2: Node,
    *,
    axes: Sequence[Ints] | None = None,
    axis: int | None = None,
    keepdims: bool = False,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
    signature: Signature = None,
) -> Node:
    """A product over the last axes, to which `axes` are moved first, and from which the result's are moved back."""
    if (axis is not None or keepdims) and ufunc is not np.vecdot:
        raise DTypeError(f"np.{ufunc.__name__} takes `axes`, but neither `axis` nor `keepdims`")
    if axis is not None:
        axes = [axis] * (2 + bool(keepdims))
    cores = [as_shape(core) for core in axes or [(), ()]]
    x1, x2 = (moveaxis(x, core, range(-len(core), 0)) for x, core in zip((x1, x2), cores))
    result = apply_ufunc(ufunc, x1, x2, dtype=dtype, casting=casting, signature=signature)
    result = ops.expand_dims(result, -1) if keepdims else result
    return moveaxis(result, range(-len(cores[2]), 0), cores[2]) if len(cores) > 2 else result


for _ufunc in UFUNCS:
    _call = functools.partial(generalized if _ufunc.signature else apply_ufunc, _ufunc)
    implements(_ufunc, keeps_order=not _ufunc.signature, signature=lambda *inputs, out=None, where=True: None)(_call)
