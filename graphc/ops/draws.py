"""Draws from NumPy's generators. Each takes a state and gives the next, so no pass can change the stream."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.errors import DTypeError, ShapeError, UnsupportedError
from graphc.ir import FLOAT32, FLOAT64, INT64, Array, DType, Node, Op, Shape, TensorType, TupleType
from graphc.ir.sizes import Dim, require, require_same

from .bit_generators import SPARE, STATE_LAYOUTS, WORD, generator_at, state_words
from .failures import DomainError
from .nested import unpack
from .sources import const
from .views import broadcast

_SIGNATURES = {
    ">x": "random standard_normal standard_exponential inverse_exponential",
    "x>x": "standard_gamma",
    "ii>i": "integers",
    ">d": "standard_cauchy",
    "d>d": "chisquare exponential pareto power rayleigh standard_t weibull",
    "dd>d": "beta f gamma gumbel laplace logistic lognormal noncentral_chisquare normal uniform vonmises wald",
    "ddd>d": "noncentral_f triangular",
    "d>q": "geometric logseries poisson zipf",
    "qd>q": "binomial",
    "dd>q": "negative_binomial",
    "qqq>q": "hypergeometric",
    ">q": "permutation sample",
    "v>q": "weighted weighted_sample",
    "v>d": "dirichlet",
    "qv>q": "multinomial",
}
SIGNATURES = {method: signature for signature, methods in _SIGNATURES.items() for method in methods.split()}
"""The parameters and the values: `d` is float64, `q` int64, `x` either float, `i` any integer, `v` a float64 vector."""
NOT_LEGACY = {"hypergeometric", "inverse_exponential", "logseries", "sample", "vonmises", "zipf"}
"""What cannot be drawn from a `RandomState`."""

_BY_ROWS = "dirichlet", "multinomial"
_SCALED = {"exponential": (1,), "rayleigh": (1,), "uniform": (0, 1), "lognormal": (0, 1)}
_SCALED |= dict.fromkeys(["normal", "gumbel", "laplace", "logistic"], (0, 1))
"""The families that shift and scale one distribution, with its parameters."""


def _check_states(bits: str, states: Sequence[TensorType], legacy: bool) -> None:
    if bits not in STATE_LAYOUTS:
        raise UnsupportedError(f"{bits!r} is not one of NumPy's bit generators: {', '.join(STATE_LAYOUTS)}")
    if list(states) != (expected := [STATE_LAYOUTS[bits].type, *[SPARE] * legacy]):
        raise DTypeError(f"this generator's state is {' and '.join(map(str, expected))}")


def _draw_type(
    *operands: TensorType,
    bits: str,
    method: str,
    shape: Shape,
    dtype: DType,
    legacy: bool = False,
    population: Dim = 0,
) -> TupleType:
    states, parameters = operands[: 1 + legacy], operands[1 + legacy :]
    _check_states(bits, states, legacy)
    if method not in SIGNATURES or (legacy and method in NOT_LEGACY):
        raise UnsupportedError(f"there is no {'legacy ' * legacy}draw named {method!r}")
    letters, result = SIGNATURES[method].split(">")
    dtypes = {"d": FLOAT64, "v": FLOAT64, "q": INT64}
    dtypes |= {"x": dtype if dtype == FLOAT32 and not legacy else FLOAT64, "i": dtype if dtype.kind in "biu" else INT64}
    if [*(x.dtype for x in parameters), dtype] != [dtypes[letter] for letter in (*letters, result)]:
        raise DTypeError(f"{method} cannot draw {dtype.name} values from [{', '.join(map(str, parameters))}]")
    if not shape and method in ("permutation", *_BY_ROWS):
        raise ShapeError(f"the values of {method} need an axis")
    for letter, x in zip(letters, parameters):
        if letter != "v":
            broadcast.infer(x, shape=() if method in _BY_ROWS else shape)
        elif x.ndim != 1 or not (require_same(x.shape, shape[-1:]) if method in _BY_ROWS else require(x.size > 0)):
            raise ShapeError(f"{method} cannot draw {list(shape)} values with the weights {x}")
    if method.endswith("sample") and not require(
        math.prod(shape) <= (parameters[0].size if parameters else population)
    ):
        raise ShapeError("Cannot take a larger sample than population when replace is False")
    return TupleType((*states, TensorType(dtype, shape)))


def _values(generator: Any, method: str, parameters: Sequence[Array], shape: Shape, dtype: DType, count: int) -> Any:
    legacy = type(generator) is np.random.RandomState
    match method:
        case "integers" if legacy:
            low, last = parameters
            is_greatest = dtype.itemsize == 8 and (last == np.iinfo(dtype).max).any()
            end = last.astype(object if is_greatest else dtype if dtype.itemsize == 8 else INT64) + 1
            return generator.randint(low, end, shape, dtype)
        case "integers":
            return generator.integers(*parameters, shape, dtype, endpoint=True)
        case "inverse_exponential":
            return generator.standard_exponential(shape, dtype, method="inv")
        case "permutation":
            return np.array([generator.permutation(shape[-1]) for _ in np.ndindex(shape[:-1])], dtype).reshape(shape)
        case "sample":
            return generator.choice(count, shape, replace=False)
        case "weighted" | "weighted_sample":
            # NumPy allows the sum of float32 weights more error, and they have been widened.
            (weights,) = parameters
            return generator.choice(weights.size, shape, method == "weighted", weights / weights.sum())
    options = {"dtype": dtype} if dtype == FLOAT32 else {}
    return getattr(generator, method)(*parameters, size=shape[:-1] if method in _BY_ROWS else shape, **options)


def _draw(
    *operands: Array, bits: str, method: str, shape: Shape, dtype: DType, legacy: bool, population: int
) -> list[Array]:
    generator, states = generator_at(bits, *operands[: 1 + legacy])
    try:
        values = _values(generator, method, operands[1 + legacy :], shape, dtype, population)
    except (ValueError, OverflowError) as error:
        raise DomainError(str(error)) from None
    return [*map(np.array, states), np.asarray(values, dtype)]


def _draw_vjp(gradients: Sequence[Node | None], node: Node) -> list[Node | None]:
    """The same state gives the same draw from the standard distribution."""
    method, states, dy = node.attrs.method, node.operands[: 1 + node.attrs.legacy], gradients[-1]
    if dy is None:
        return [None] * len(node.operands)
    if method not in _SCALED:
        raise UnsupportedError(f"a draw from {method} has no gradient with respect to its parameters")
    if method == "lognormal":
        method, dy = "normal", dy * unpack(node)[-1]
    standard = (const(number, FLOAT64) for number in _SCALED[method])
    scaled = dy * unpack(draw(*states, *standard, **dict(node.attrs) | {"method": method}))[-1]
    found = [dy - scaled, scaled] if method == "uniform" else [dy, scaled][-len(_SCALED[method]) :]
    return [*[None] * len(states), *found]


draw = Op("draw", _draw_type, _draw, vjp=_draw_vjp)
"""`(state, *parameters) -> (state, values)`. A `legacy` draw is a `RandomState`'s, and has its spare after the state.

Most methods are NumPy's, and their parameters must be ones that NumPy accepts. `integers` takes its least and its
greatest value. `permutation` fills each row with one. `sample` picks distinct numbers below `population`. `weighted`
picks positions by their probabilities, and `weighted_sample` distinct ones.
"""

SEEDABLE = "PCG64", "PCG64DXSM", "MT19937"


def _seeded_type(seed: TensorType, *, bits: str) -> TensorType:
    if bits not in SEEDABLE or seed != TensorType(WORD, ()):
        raise DTypeError(f"one uint64 seeds a {' or a '.join(SEEDABLE)}; {seed} cannot seed a {bits}")
    return STATE_LAYOUTS[bits].type


def _seeded(seed: Array, *, bits: str) -> Array:
    if bits == "MT19937":
        source = np.random.RandomState(int(seed) & 0xFFFF_FFFF)._bit_generator
    else:
        source = getattr(np.random, bits)(int(seed))
    return state_words(bits).of(source).copy()


seeded_state = Op("seeded_state", _seeded_type, _seeded)
"""The state of a new generator. An MT19937 is seeded as by `RandomState`, from the low 32 bits."""
