"""The stand-ins for NumPy's generators. Their states are traced arrays, and a draw changes nothing but those."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from graphc import ops
from graphc.errors import ShapeError, TraceError
from graphc.ir import DType, Node, Shape
from graphc.ir.sizes import Dim
from graphc.ops.bit_generators import SPARE, STATE_LAYOUTS, WORD, state_words
from graphc.ops.draws import NOT_LEGACY

from ..numpy import draws
from ..numpy.registry import unsupported
from ..recorder import Recorder, current_recorder, escaped, is_tensor
from ..trees import map_leaves
from .array import Form, TracedArray, is_constant, is_traced, new_array, untraced
from .dispatch import call_numpy

_OUT_POSITIONS = {"random": 2, "standard_normal": 2, "standard_exponential": 3, "standard_gamma": 3}


class State:
    """The words of a generator. Captured ones become an input of the graph only when a draw asks for them."""

    def __init__(self, make: Callable[[], TracedArray]) -> None:
        self._make = make
        self.array: TracedArray | None = None

    @staticmethod
    def of(trace: Recorder, node: Node) -> "State":
        (state := State(lambda: new_array(trace, node))).read()  # now, so that it is as old as its generator
        return state

    def read(self) -> Node:
        return self._made()._view.read()

    def write(self, node: Node) -> None:
        self._made()._write(node)

    def _made(self) -> TracedArray:
        if self.array is None:
            self.array = self._make()
        return self.array


class StandIn:
    __slots__ = ("_class", "_original", "_trace")

    def __init__(self, trace: Recorder, kind: type, original: object) -> None:
        self._trace, self._class = trace, kind
        self._original: Any = original
        """The captured one, which other threads go on using. None for one that the function made."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._class

    def __repr__(self) -> str:
        return f"<traced {self._class.__name__}>" if self._original is None else repr(self._original)

    @property
    def _foreign(self) -> bool:
        return current_recorder.get() is not self._trace

    def _real(self) -> Any:
        if self._original is None:
            raise escaped()
        return self._original

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self._foreign:
            self._refuse(f"pickling a {self._class.__name__}, or a shallow copy of it,")
        return self._real().__reduce_ex__(protocol)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        elif self._foreign:
            setattr(self._real(), name, value)
        else:
            self._refuse(f"setting {self._class.__name__}.{name}")

    def __getattr__(self, name: str) -> Any:
        if self._foreign:
            return getattr(self._real(), name)
        if name.startswith("__") or not hasattr(self._class, name):
            raise AttributeError(f"{self._class.__name__!r} object has no attribute {name!r}")
        if not callable(getattr(self._class, name)):
            self._refuse(f"{self._class.__name__}.{name}")
        return functools.partial(self._call, name)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(untraced, (args, kwargs))
        if self._foreign:
            return getattr(self._real(), name)(*args, **kwargs)
        with self._trace.step():
            return self._record(name, args, kwargs)

    def _record(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._refuse(f"{self._class.__name__}.{name}()")

    def _refuse(self, what: str) -> NoReturn:
        with self._trace.step():
            raise unsupported(what, "do that outside the function, and pass the result in")


class TracedBits(StandIn):
    """A bit generator."""

    __slots__ = ("_state",)

    def __init__(self, trace: Recorder, kind: type, state: State, original: object = None) -> None:
        super().__init__(trace, kind, original)
        self._state = state

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if self._foreign:
            return copy.deepcopy(self._real(), memo)
        return TracedBits(self._trace, self._class, State.of(self._trace, self._state.read()))


class TracedGenerator(StandIn):
    """A `Generator`; or, with a `spare`, a `RandomState`."""

    __slots__ = ("_bits", "_spare")

    def __init__(self, bits: TracedBits, spare: State | None = None, original: object = None) -> None:
        super().__init__(bits._trace, np.random.RandomState if spare else np.random.Generator, original)
        self._bits, self._spare = bits, spare

    def __getattr__(self, name: str) -> Any:
        is_bits = name in ("bit_generator", "_bit_generator") and hasattr(self._class, name)
        return self._bits if is_bits and not self._foreign else super().__getattr__(name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if self._foreign:
            return copy.deepcopy(self._real(), memo)
        return TracedGenerator(
            copy.deepcopy(self._bits, memo), self._spare and State.of(self._trace, self._spare.read())
        )

    def _record(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name == "seed":
            return self._seed(*args, **kwargs)
        if name in _ON_ARRAYS:
            return _ON_ARRAYS[name](self, *args, **kwargs)
        if name not in draws.METHODS or (self._spare and name in NOT_LEGACY):
            return super()._record(name, args, kwargs)
        trace, out = self._trace, kwargs.get("out")
        if len(args) > _OUT_POSITIONS.get(name, len(args)):
            out = args[-1]
        if out is not None and not is_traced(out):
            raise TraceError(f"{name}() cannot write into an array that the trace does not follow; leave out `out`")
        if name != "permuted":
            _require_c_order(out, name)
        elif kwargs.get("axis") is None:
            _require_c_order(next(iter(args), kwargs.get("x")) if out is None else out, name)
        args, kwargs = map_leaves(self._operand, (args, kwargs))
        drawn = draws.METHODS[name](_Source(self), *args, **kwargs)
        if isinstance(drawn, draws.Scalar | ops.Weak):
            return new_array(trace, drawn.node, Form.PYTHON_SCALAR if ops.is_weak(drawn) else Form.NUMPY_SCALAR)
        result = new_array(trace, drawn, ordered=name not in ("permutation", "permuted"))
        if out is None:
            return result
        out[...] = result
        return out

    def _seed(self, seed: object = None) -> None:
        if self._spare is None or self._bits._class is not np.random.MT19937:
            self._refuse(f"seeding a {self._bits._class.__name__} again")
        self._bits._state.write(first_state(self._trace, np.random.RandomState, seed))
        self._spare.write(no_spare())

    def _operand(self, value: object) -> object:
        node = self._trace.operand(value)
        return ops.stop_gradient(node) if is_tensor(value) else node


class _Source:
    def __init__(self, generator: TracedGenerator) -> None:
        self.legacy = generator._spare is not None
        self._bits = generator._bits._class.__name__
        self._states = list(filter(None, [generator._bits._state, generator._spare]))

    def draw(self, method: str, *parameters: Node, shape: Shape, dtype: DType, population: Dim = 0) -> Node:
        operands = *(state.read() for state in self._states), *parameters
        attrs = {"bits": self._bits, "legacy": self.legacy, "population": population}
        *advanced, values = ops.unpack(ops.draw(*operands, method=method, shape=shape, dtype=dtype, **attrs))
        for state, node in zip(self._states, advanced):
            state.write(node)
        return values


def is_stand_in(value: object) -> bool:
    return type(value) in (TracedBits, TracedGenerator)


def no_spare() -> Node:
    return ops.const(np.zeros(SPARE.shape, SPARE.dtype))


def first_state(trace: Any, kind: type, seed: Any = None, *args: Any, **kwargs: Any) -> Node:
    """That of a new bit generator, or of a new `RandomState`'s."""
    legacy = kind is np.random.RandomState
    bits = "MT19937" if legacy else kind.__name__
    is_number = is_traced(seed) and not seed.ndim and seed.dtype.kind in "iu" and not is_constant(seed)
    if is_number and (legacy or bits in ("PCG64", "PCG64DXSM")):
        number = seed._view.read()
        fits = (number >= 0) & (ops.astype(number, WORD) < 2**32) if legacy else number >= 0
        message = "Seed must be between 0 and 2**32 - 1" if legacy else "expected non-negative integer"
        return ops.seeded_state(ops.astype(draws.checked(number, fits, message), WORD), bits=bits)
    seed, args, kwargs = real_seeds((seed, args, kwargs))
    made = kind(seed, *args, **kwargs)
    state = state_words(bits).of(made._bit_generator if legacy else made).copy()
    if seed is not None or dict(zip(("counter", "key"), args), **kwargs).get("key") is not None:
        return ops.const(state)
    part = STATE_LAYOUTS[bits].seeded
    fresh = _Source(trace.captures.generators.entropy()).draw(
        "integers", ops.const(0, WORD), ops.const(2**64 - 1, WORD), shape=state[part].shape, dtype=WORD
    )
    return ops.update_slice(ops.const(state), fresh, starts=(part.start,), steps=(1,))


def real_seeds(seeds: object) -> Any:
    purpose = "be this kind of seed; give default_rng() or RandomState() one integer, or pass the generator in"
    return map_leaves(lambda value: value._value(purpose) if is_traced(value) else value, seeds)


def _require_c_order(array: object, method: str) -> None:
    """NumPy goes through such an array in the order of its memory."""
    if not isinstance(array, np.ndarray) or array.ndim < 2:
        return
    if not (array._view.ordered if is_traced(array) else array.flags.c_contiguous):
        raise unsupported(f"{method}() on an array that may not be in C order", "pass np.ascontiguousarray of it")
    if is_traced(array):
        array._trace.needs_c_order = True  # type: ignore[attr-defined]


def _shuffle(generator: TracedGenerator, x: Any, axis: int = 0) -> None:
    if not is_traced(x):
        raise unsupported(f"shuffling a {type(x).__name__} in place", "shuffle an array, or use permutation()")
    if not x.ndim:
        raise TypeError("len() of unsized object")
    axis = ops.axis_in(axis, x.ndim)
    if all(size != 0 for size in x.shape[:axis] + x.shape[axis + 1 :]):  # NumPy draws nothing for empty rows
        x[...] = generator.permutation(x, axis)


def _multivariate_normal(
    generator: TracedGenerator,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    *,
    method: str = "svd",
) -> Any:
    def numpy(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return call_numpy(function, args, kwargs)

    if method not in ("svd", "eigh", "cholesky") or check_valid not in ("warn", "raise", "ignore"):
        raise ValueError(f"multivariate_normal has no method {method!r} with check_valid={check_valid!r}")
    mean, cov = numpy(np.asarray, mean), numpy(np.asarray, cov, np.float64)
    if mean.ndim != 1 or cov.shape != mean.shape * 2:
        raise ShapeError("mean must be 1 dimensional, and cov square and of the same length")
    leading = () if size is None else tuple(size) if np.ndim(size) else (size,)
    normal = generator.standard_normal((*leading, mean.shape[0]))
    if method == "cholesky":
        return mean + normal @ numpy(np.linalg.cholesky, cov).T
    if method == "eigh":
        scales, axes = numpy(np.linalg.eigh, cov)
        is_valid = ~(scales < -tol)
    else:
        left, scales, right = numpy(np.linalg.svd, cov)
        axes = right.T if generator._spare else left
        is_valid = numpy(np.isclose, (right.T * scales) @ right, cov, rtol=tol, atol=tol)
    if check_valid == "raise":
        message = "covariance is not symmetric positive-semidefinite."
        scales = new_array(generator._trace, draws.checked(scales._view.read(), is_valid._view.read(), message))
    return mean + normal @ (axes * np.sqrt(abs(scales))).T


_ON_ARRAYS: dict[str, Callable[..., Any]] = {"shuffle": _shuffle, "multivariate_normal": _multivariate_normal}
