"""The methods of NumPy's generators, written on nodes."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, ShapeError
from graphc.ir import BOOL, FLOAT32, FLOAT64, INT64, DType, Node, Shape, evaluate, is_float
from graphc.ir.sizes import Dim, require, require_same
from graphc.ops import checks
from graphc.ops.bit_generators import WORD
from graphc.ops.draws import SIGNATURES
from graphc.ops.elementwise import broadcast_shapes
from graphc.ops.failures import DomainError

from .nodes import as_node, flat
from .registry import sized, static, unsupported
from .shapes import as_shape

_LARGEST_RATE = np.iinfo(INT64).max - 10 * math.sqrt(np.iinfo(INT64).max)
_LARGEST_URN = 10**9
_CONSTANT_DEPTH = 8


class Source(Protocol):
    """A generator."""

    legacy: bool

    def draw(self, method: str, *parameters: Node, shape: Shape, dtype: DType, population: Dim = 0) -> Node:
        """Advances it."""


class Scalar(NamedTuple):
    """A result that is a NumPy scalar."""

    node: Node


Drawn: TypeAlias = Node | Scalar | ops.Weak
_Rule: TypeAlias = tuple[Callable[..., Node], str]
"""What must hold of parameters, and NumPy's message where it does not."""

METHODS: dict[str, Callable[..., Drawn]] = {}


def _method(function: Callable[..., Drawn]) -> Callable[..., Drawn]:
    return METHODS.setdefault(function.__name__, function)


def checked(value: Node, condition: Node, message: str) -> Node:
    """`value`, in a call that raises unless the condition holds. One on constants is decided now."""
    if (known := _constant(condition)) is None:
        return checks.require(value, condition, message)
    if not known.all():
        raise DomainError(message)
    return value


def _constant(
    node: Node,
) -> Any:
    def is_plain(node: Node, depth: int) -> bool:
        if not node.operands:
            return node.op is ops.constant
        is_fixed = node.op is not ops.item and not node.tensor_type.is_open
        return depth > 0 and is_fixed and all(is_plain(x, depth - 1) for x in node.operands)

    return evaluate([node])[0] if is_plain(node, _CONSTANT_DEPTH) else None


def _shape(size: object, parameters: Sequence[Node] = ()) -> Shape:
    return broadcast_shapes("a draw", (), *(x.shape for x in parameters)) if size is None else as_shape(size)


def _drawn(source: Source, method: str, parameters: Sequence[Node], size: object, dtype: DType) -> Drawn:
    values = source.draw(method, *parameters, shape=_shape(size, parameters), dtype=dtype)
    if size is not None or values.ndim:
        return values
    return ops.Weak(ops.astype(values, FLOAT64) if is_float(dtype) else values)


def _parameter(value: object, dtype: DType) -> Node:
    node = as_node(value)
    if node.ndim and dtype == INT64 and is_float(node.dtype):
        raise DTypeError(f"Cannot cast array data from {node.dtype!r} to {dtype!r} according to the rule 'safe'")
    return ops.astype(node, dtype)


# The distributions that differ only in their parameters.


def _not_negative(x: Node) -> Node:
    return (ops.copysign(ops.const(1.0, x.dtype), x) > 0) | ops.isnan(x) if is_float(x.dtype) else x >= 0


def _is_finite(x: Node) -> Node:
    return ops.abs(x) < math.inf


_CONSTRAINTS: dict[str, list[_Rule]] = {
    "": [],
    ">=0": [(_not_negative, "{0} < 0")],
    ">0": [(lambda x: ~(x <= 0), "{0} <= 0")],
    ">1": [(lambda x: x > 1, "{0} <= 1 or {0} {nan}")],
    "[0,1]": [(lambda x: (x >= 0) & (x <= 1), "{0} < 0, {0} > 1 or {0} {nan}")],
    "(0,1]": [(lambda x: (x > 0) & (x <= 1), "{0} <= 0, {0} > 1 or {0} contains NaNs")],
    "[0,1)": [(lambda x: (x >= 0) & (x < 1), "{0} < 0, {0} >= 1 or {0} {nan}")],
    "rate": [(lambda x: x >= 0, "{0} < 0 or {0} {nan}"), (lambda x: x <= _LARGEST_RATE, "{0} value too large")],
}
_PARAMETERS = {
    "beta": "a:>0 b:>0",
    "binomial": "n:>=0 p:[0,1]",
    "chisquare": "df:>0",
    "exponential": "scale=1:>=0",
    "f": "dfnum:>0 dfden:>0",
    "gamma": "shape:>=0 scale=1:>=0",
    "geometric": "p:(0,1]",
    "hypergeometric": "ngood:>=0 nbad:>=0 nsample:>=0",
    "lognormal": "mean=0 sigma=1:>=0",
    "logseries": "p:[0,1)",
    "negative_binomial": "n:>0 p:[0,1]",
    "noncentral_chisquare": "df:>0 nonc:>=0",
    "noncentral_f": "dfnum:>0 dfden:>0 nonc:>=0",
    "poisson": "lam=1:rate",
    "rayleigh": "scale=1:>=0",
    "standard_cauchy": "",
    "standard_t": "df:>0",
    "triangular": "left mode right",
    "uniform": "low=0 high=1",
    "vonmises": "mu kappa:>=0",
    "wald": "mean:>0 scale:>0",
    "weibull": "a:>=0",
    "zipf": "a:>1",
    **dict.fromkeys(["gumbel", "laplace", "logistic", "normal"], "loc=0 scale=1:>=0"),
    **dict.fromkeys(["pareto", "power"], "a:>0"),
}
"""Each is a name, any default, and any constraint."""


def _joint_rules(method: str, legacy: bool) -> list[_Rule]:
    match method:
        case "uniform":
            ordered: _Rule = lambda low, high: _not_negative(high - low), "high - low < 0"
            return [(lambda low, high: _is_finite(high - low), "Range exceeds valid bounds"), *[ordered] * (not legacy)]
        case "triangular":
            return [
                (lambda left, mode, right: ~(left > mode), "left > mode"),
                (lambda left, mode, right: ~(mode > right), "mode > right"),
                (lambda left, mode, right: ops.not_equal(left, right), "left == right"),
            ]
        case "hypergeometric":
            too_many = f"both ngood and nbad must be less than {_LARGEST_URN}"
            return [
                (lambda good, bad, taken: ops.maximum(good, bad) < _LARGEST_URN, too_many),
                (lambda good, bad, taken: good + bad >= taken, "ngood + nbad < nsample"),
            ]
        case "negative_binomial" if not legacy:
            too_large = "n too large or p too small, see Generator.negative_binomial Notes"
            return [
                (lambda n, p: ~ops.isnan(n), "n must not be NaN"),
                (lambda n, p: p > 0, "p <= 0, p > 1 or p contains NaNs"),
                (lambda n, p: ~((1 - p) / p * (n + 10 * ops.sqrt(n)) > _LARGEST_RATE), too_large),
            ]
    return []


def _constrained(x: Node, name: str, constraint: str) -> Node:
    for holds, message in _CONSTRAINTS[constraint]:
        x = checked(x, holds(x), message.format(name, nan="contains NaNs" if x.ndim else "is NaN"))
    return x


def _distribution(method: str, description: str) -> Callable[..., Drawn]:
    def drawn(source: Source, *args: object, **kwargs: object) -> Drawn:
        declared, constraints, kind = [], [], inspect.Parameter.POSITIONAL_OR_KEYWORD
        for head, _, constraint in (text.partition(":") for text in description.split()):
            name, _, default = head.partition("=")
            declared.append(
                inspect.Parameter(name, kind, default=float(default) if default else inspect.Parameter.empty)
            )
            constraints.append(constraint)
        call = inspect.Signature([*declared, inspect.Parameter("size", kind, default=None)]).bind(*args, **kwargs)
        call.apply_defaults()
        *dtypes, result = (INT64 if letter == "q" else FLOAT64 for letter in SIGNATURES[method].replace(">", ""))
        given = list(map(_parameter, call.args, dtypes))
        parameters = list(map(_constrained, given, call.arguments, constraints))
        for holds, message in _joint_rules(method, source.legacy):
            parameters[0] = checked(parameters[0], holds(*given), message)
        return _drawn(source, method, parameters, call.args[-1], result)

    return drawn


METHODS |= {method: _distribution(method, description) for method, description in _PARAMETERS.items()}


# Those that have a dtype.


def _float_dtype(dtype: Any, method: str) -> DType:
    if (found := np.dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise DTypeError(f"Unsupported dtype {found!r} for {method}")
    return found


def _filled(source: Source, method: str, parameters: Sequence[Node], size: object, dtype: DType, out: Any) -> Drawn:
    """The caller stores the values in `out`."""
    if out is not None and out.dtype != dtype:
        raise DTypeError(f"Supplied output array has the wrong type. Expected {dtype}, got {out.dtype}")
    if out is not None and size is not None and not require_same(as_shape(size), out.shape):
        raise ShapeError("size must match out.shape when used together")
    return _drawn(source, method, parameters, size if out is None else out.shape, dtype)


@_method
def random(source: Source, size: object = None, dtype: object = FLOAT64, out: Node | None = None) -> Drawn:
    return _filled(source, "random", [], size, _float_dtype(dtype, "random"), out)


@_method
def standard_normal(source: Source, size: object = None, dtype: object = FLOAT64, out: Node | None = None) -> Drawn:
    return _filled(source, "standard_normal", [], size, _float_dtype(dtype, "standard_normal"), out)


@_method
def standard_exponential(
    source: Source, size: object = None, dtype: object = FLOAT64, method: str = "zig", out: Node | None = None
) -> Drawn:
    name = "standard_exponential" if method == "zig" else "inverse_exponential"
    return _filled(source, name, [], size, _float_dtype(dtype, "standard_exponential"), out)


@_method
def standard_gamma(
    source: Source, shape: object, size: object = None, dtype: object = FLOAT64, out: Node | None = None
) -> Drawn:
    found = _float_dtype(dtype, "standard_gamma")
    return _filled(source, "standard_gamma", [_constrained(_parameter(shape, found), "shape", ">=0")], size, found, out)


METHODS |= {
    "random_sample": random,
    "rand": lambda source, *sizes: random(source, sizes or None),
    "randn": lambda source, *sizes: standard_normal(source, sizes or None),
}


def _bound(value: Any, less: int, dtype: DType) -> tuple[Node, Node, Node]:
    """`value - less` in the dtype; whether it is too low for that, and whether it is too high."""
    least, greatest = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if type(value) is int:  # it may be one more than any dtype holds
        number = value - less
        nearest = ops.const(min(max(number, least), greatest), dtype)
        return nearest, ops.const(number < least), ops.const(number > greatest)
    node = as_node(value)
    node = ops.astype(node, WORD if node.dtype == WORD else INT64)
    own = np.iinfo(node.dtype)
    below = node < max(least + less, own.min)
    return ops.astype(node - less, dtype), below, node > min(greatest + less, own.max)


@_method
def integers(
    source: Source, low: Any, high: Any = None, size: object = None, dtype: Any = INT64, endpoint: bool = False
) -> Drawn:
    low, high = (0, low) if high is None else (low, high)
    if (found := np.dtype(dtype)).kind not in "biu":
        raise DTypeError(f"Unsupported dtype {found!r} for {'randint' if source.legacy else 'integers'}")
    closed = static(endpoint)
    (first, too_low, first_above), (last, last_below, too_high) = _bound(low, 0, found), _bound(high, not closed, found)
    shape = _shape(size, [first, last])
    sign = "=" * (not closed)
    disordered = f"high <{sign} 0" if type(low) is int and not low else f"low >{sign} high"
    rules = {
        f"low is out of bounds for {found.name}": too_low,
        f"high is out of bounds for {found.name}": too_high,
        disordered: first_above | last_below | (first > last),
    }
    is_empty = ops.equal(as_node(math.prod(shape)), 0)
    for message, broken in rules.items():
        if (known := _constant(broken)) is None or known.any():
            first = checked(first, ~broken | is_empty, message)
    values = source.draw("integers", first, last, shape=shape, dtype=found)
    if size is not None or shape:
        return values
    return ops.Weak(values) if dtype in (int, bool) and isinstance(dtype, type) else Scalar(values)


@_method
def randint(source: Source, low: Any, high: Any = None, size: object = None, dtype: Any = int) -> Drawn:
    return integers(source, low, high, size, dtype)


# Orders and choices.


def _is_count(x: Node) -> bool:
    return not x.ndim and x.dtype.kind in "iu"


def _order(source: Source, *shape: Dim) -> Node:
    return source.draw("permutation", shape=shape, dtype=INT64)


@_method
def permutation(source: Source, x: object, axis: int = 0) -> Drawn:
    if _is_count(node := as_node(x)):
        count = sized(x)
        return _order(source, max(count, 0) if type(count) is int else count)
    axis = ops.axis_in(static(axis), node.ndim)
    return ops.gather(node, _order(source, node.shape[axis]), axis=axis)


@_method
def permuted(source: Source, x: object, *, axis: int | None = None, out: Node | None = None) -> Drawn:
    node = as_node(x)
    if out is not None and not require_same(out.shape, node.shape):
        raise ShapeError("out must have the same shape as x")
    if axis is None:
        return ops.reshape_to(ops.gather(flat(node), _order(source, node.size), axis=0), node.shape)
    rows = ops.move_axis(node, axis := ops.axis_in(static(axis), node.ndim), -1)
    return ops.move_axis(ops.take_along_axis(rows, _order(source, *rows.shape), rows.ndim - 1), -1, axis)


def _probabilities(p: object, count: Dim, legacy: bool) -> Node:
    given = as_node(p)
    if given.ndim != 1 or not require_same(given.shape, (count,)):
        raise ShapeError("p must be 1-dimensional" if given.ndim != 1 else "a and p must have same size")
    weights, subject = ops.astype(given, FLOAT64), "probabilities" if legacy else "Probabilities"
    total, slack = ops.sum(weights), math.sqrt(np.finfo(given.dtype if given.dtype.kind == "f" else FLOAT64).eps)
    rules = {
        "contain NaN": ~ops.isnan(total),
        "are not non-negative": ~(weights < 0),
        "do not sum to 1": ops.abs(total - 1) <= slack,
    }
    for complaint, holds in rules.items():
        weights = checked(weights, holds, f"{subject} {complaint}")
    return weights


def _positions(source: Source, count: Any, shape: Shape, replace: bool, p: object) -> Node:
    if p is None and replace:
        return as_node(integers(source, 0, count, shape))
    count, taken = sized(count), math.prod(shape)
    if p is None and source.legacy:
        return ops.reshape_to(_first(_order(source, count), taken), shape)
    if p is None:
        return source.draw("sample", shape=shape, dtype=INT64, population=count)
    weights = _probabilities(p, count, source.legacy)
    if not replace:
        is_enough = ops.sum(ops.astype(weights > 0, INT64)) >= as_node(taken)
        weights = checked(weights, is_enough, "Fewer non-zero entries in p than size")
    return source.draw("weighted" if replace else "weighted_sample", weights, shape=shape, dtype=INT64)


def _first(order: Node, count: Dim) -> Node:
    if not require(count <= order.size):
        raise ShapeError("Cannot take a larger sample than population when 'replace=False'")
    return ops.slice(order, starts=(0,), sizes=(count,), steps=(1,))


@_method
def choice(
    source: Source,
    a: object,
    size: object = None,
    replace: bool = True,
    p: object = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Drawn:
    node, replace = as_node(a), static(replace)
    if not (_is_count(node) or node.ndim == 1 or (node.ndim and not source.legacy)):
        raise ShapeError(f"a must be {'1-dimensional' if source.legacy else 'a sequence'} or an integer")
    if not (replace or p is not None or static(shuffle)):
        raise unsupported("choice() with shuffle=False", "leave that out")
    axis = ops.axis_in(static(axis), node.ndim) if node.ndim else 0
    positions = _positions(source, node.shape[axis] if node.ndim else a, _shape(size), replace, p)
    if not node.ndim:
        return ops.Weak(positions) if size is None else positions
    picked = ops.gather(node, positions, axis=axis)
    return Scalar(picked) if size is None and not picked.ndim else picked


# Those whose values are rows.


def _vector(value: object, method: str) -> Node:
    if (node := as_node(value)).ndim != 1:
        raise unsupported(f"{method}() with {node.type} for its vector", "give it one axis")
    return ops.astype(node, FLOAT64)


@_method
def dirichlet(source: Source, alpha: object, size: object = None) -> Drawn:
    x = _vector(alpha, "dirichlet")
    x = checked(x, ~(x <= 0), "alpha <= 0") if source.legacy else checked(x, ~(x < 0), "alpha < 0")
    return source.draw("dirichlet", x, shape=(*_shape(size), x.size), dtype=FLOAT64)


@_method
def multinomial(source: Source, n: object, pvals: object, size: object = None) -> Drawn:
    if (count := _parameter(n, INT64)).ndim:
        raise unsupported("multinomial() with an array of counts", "draw for each count in a loop")
    p = _constrained(_vector(pvals, "multinomial"), "pvals", "[0,1]")
    leading = ops.where(ops.iota(size=p.size) < as_node(p.size - 1), p, 0.0)
    p = checked(p, ops.sum(leading) <= 1 + 1e-12, "sum(pvals[:-1]) > 1.0")
    return source.draw("multinomial", _constrained(count, "n", ">=0"), p, shape=(*_shape(size), p.size), dtype=INT64)
