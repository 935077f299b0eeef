"""`scipy.special`."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.special

from graphc import ops
from graphc.errors import DTypeError
from graphc.ir import Node, is_complex, is_float
from graphc.ops import special

from .. import reductions
from ..nodes import Axes, Casting, DTypeLike, Operand, inexact
from ..registry import implements
from ..ufuncs import Signature, apply_ufunc, converted, loop_dtypes


def _logit(x: Node) -> Node:
    """Near one half, the logarithm of the odds would lose its digits."""
    return ops.where(x < 0.25, ops.log(x / (1 - x)), ops.log1p((2 * x - 1) / (1 - x)))


def _times_log(log: Callable[[Node], Node], pole: float) -> Callable[[Node, Node], Node]:
    """A factor of zero wins over anything but NaN."""
    return lambda x, y: x * log(ops.where(ops.equal(x, 0) & ((y <= pole) | ops.equal(y, math.inf)), pole + 1, y))


_xlogy = _times_log(ops.log, 0)


def _rel_entr(x: Node, y: Node) -> Node:
    ratio = x / y
    is_normal = (ratio > float(np.finfo(x.dtype).tiny)) & (ratio < math.inf)
    far = ops.where(is_normal, ops.log(ratio), ops.log(x) - ops.log(y))
    inside = x * ops.where((ratio > 0.5) & (ratio < 2), ops.log1p((x - y) / y), far)
    edge = ops.where(ops.equal(x, 0) & (y >= 0), ops.zeros_like(ratio), math.inf)
    return ops.where(((x <= 0) | (y <= 0)) & ~ops.isnan(x) & ~ops.isnan(y), edge, inside)


_UFUNCS: dict[str, Callable[..., Node]] = {
    "expit": ops.sigmoid,
    "logit": _logit,
    "log_expit": lambda x: -ops.softplus(-x),
    "xlogy": _xlogy,
    "xlog1py": _times_log(ops.log1p, -1),
    "entr": lambda x: ops.where(x < 0, -math.inf, -_xlogy(x, x)),
    "rel_entr": _rel_entr,
    "erf": ops.erf,
    "gammaln": lambda x: ops.where(ops.equal(x, -math.inf), x, special.log_gamma(x)),
    **{name: getattr(special, name) for name in ("erfc", "erfcx", "erfinv", "erfcinv", "gamma", "digamma")},
    **{name: getattr(special, name) for name in ("ndtr", "log_ndtr", "ndtri")},
}


def _real(name: str, x: Node) -> Node:
    if is_complex(x.dtype):
        raise DTypeError(f"scipy.special.{name} cannot be traced on complex numbers")
    return x


def _apply(
    name: str,
    *inputs: Operand,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
    signature: Signature = None,
) -> Node:
    dtypes = loop_dtypes(getattr(scipy.special, name), inputs, dtype, casting, signature)
    return _UFUNCS[name](*(_real(name, converted(x, own)) for x, own in zip(inputs, dtypes)))


for _name in _UFUNCS:
    if isinstance(_ufunc := getattr(scipy.special, _name), np.ufunc):
        _register = implements(_ufunc, keeps_order=True, signature=lambda *x, out=None, where=True: None, settles=True)
        _register(functools.partial(_apply, _name))


def _shift(x: Node, axes: Axes, initial: float | None = None) -> Node:
    """The maximum, where it is finite."""
    peak = ops.stop_gradient(reductions.max(x, axes, keepdims=True, initial=initial))
    return ops.where(ops.abs(peak) < math.inf, peak, 0) if is_float(x.dtype) else peak


@implements(scipy.special.logsumexp, settles=True)
def logsumexp(
    a: Operand, axis: Axes = None, b: Operand | None = None, keepdims: bool = False, return_sign: bool = False
) -> Node | tuple[Node, Node]:
    x, *weights = (inexact(_real("logsumexp", each)) for each in ops.promote(a, *([] if b is None else [b])))
    x = ops.where(ops.equal(weights[0], 0), -math.inf, x) if weights else x
    x = x if x.ndim else ops.expand_dims(x, 0)
    axes = ops.axes_in(axis, x.ndim)
    shift = _shift(x, axes, -math.inf)
    powers, total = ops.exp(x - shift), functools.partial(reductions.sum, axis=axes, keepdims=True)
    if weights:
        whole = total(powers * weights[0])
        result = ops.log(ops.abs(whole) if return_sign else whole) + shift
    else:
        # The maximum's own 1 would swallow a small remainder, so it is left to log1p.
        ones = ops.astype(ops.equal(x, shift), x.dtype)
        rest = total(powers - ones) + (total(ones) - 1)
        whole, result = rest + 1, ops.log1p(rest) + shift
    result, sign = (each if keepdims else ops.squeeze(each, axes) for each in (result, ops.sign(whole)))
    return (result, sign) if return_sign else result


@implements(scipy.special.softmax, settles=True)
def softmax(x: Node, axis: Axes = None) -> Node:
    if is_float(_real("softmax", x).dtype) and len(axes := ops.axes_in(axis, x.ndim)) == 1:
        return ops.softmax(x, axis=axes[0])
    powers = apply_ufunc(np.exp, x - ops.stop_gradient(reductions.max(x, axis, keepdims=True)))
    return powers / reductions.sum(powers, axis, keepdims=True)


@implements(scipy.special.log_softmax, settles=True)
def log_softmax(x: Node, axis: Axes = None) -> Node:
    shifted = _real("log_softmax", x) - _shift(x, axis)
    return apply_ufunc(np.subtract, shifted, ops.log(reductions.sum(apply_ufunc(np.exp, shifted), axis, keepdims=True)))
