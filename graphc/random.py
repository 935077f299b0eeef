"""Random numbers from a counter-based generator. Its state is a Tensor, so traced and eager code draw the same."""

import math
import operator
import secrets
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphc import ops
from graphc.checkpoint import fitted_state
from graphc.errors import DTypeError, GraphcError, ShapeError
from graphc.ir import FLOAT32, FLOAT64, Array, DType, Node, as_dtype, is_float
from graphc.ops.elementwise import broadcast_shapes
from graphc.ops.multinomial import with_replacement, without_replacement
from graphc.tracing.capture.places import Stateful
from graphc.tracing.numpy.nodes import as_node
from graphc.tracing.numpy.shapes import as_shape
from graphc.tracing.recorder import current_recorder, recorder
from graphc.tracing.tensor import Tensor, on_tensors, wrap

__all__ = ["RNG", "default_rng", "multinomial", "normal", "permutation", "seed", "uniform"]

_Parameter = Tensor | ArrayLike
_Size = SupportsIndex | Iterable[SupportsIndex] | None


class RNG(Stateful):
    """A stream of random numbers. Without a seed it starts from the system's entropy."""

    def __init__(self, seed: int | None = None) -> None:
        self._key, self._offset = Tensor(0, np.uint64), Tensor(0, np.uint64)
        self.seed(secrets.randbits(64) if seed is None else seed)

    def seed(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer) or not 0 <= operator.index(seed) < 2**64:
            raise GraphcError(f"a seed must be an integer from 0 to 2**64 - 1, not {seed!r}")
        self._key[...], self._offset[...] = np.uint64(seed), 0

    def uniform(
        self, low: _Parameter = 0, high: _Parameter = 1, size: _Size = None, dtype: DTypeLike = FLOAT32
    ) -> Tensor:
        """Values in `[low, high)`."""
        dtype = _float_dtype(dtype)

        if type(low) in (int, float) and type(high) in (int, float) and (low, high, dtype) == (0, 1, FLOAT32):
            return self._draw(partial(ops.random.unit_uniform, dtype=dtype), size)
        return self._draw(partial(ops.random.uniform, dtype=dtype), size, low, high)

    def normal(
        self, mean: _Parameter = 0, std: _Parameter = 1, size: _Size = None, dtype: DTypeLike = FLOAT32
    ) -> Tensor:
        return self._draw(partial(ops.random.normal, dtype=_float_dtype(dtype)), size, mean, std)

    def permutation(self, n: int) -> Tensor:
        """The integers below `n`, in random order."""
        return self._draw(lambda a, b: ops.argsort(ops.random.unit_uniform(a, b, FLOAT64), axis=0), operator.index(n))

    def multinomial(self, input: _Parameter, num_samples: int, replacement: bool = False) -> Tensor:
        """Classes, drawn in proportion to their weights in the vector `input`, or in each of its rows."""
        weights, count = Tensor(input, FLOAT64), operator.index(num_samples)
        if weights.ndim not in (1, 2) or not weights.shape[-1]:
            raise ShapeError(f"multinomial needs a vector or a matrix of weights, not the shape {list(weights.shape)}")
        if count < 1 or not (replacement or count <= weights.shape[-1]):
            manner = "with" if replacement else "without"
            raise ShapeError(f"cannot draw {count} of {weights.shape[-1]} classes {manner} replacement")
        if replacement:
            return on_tensors(with_replacement)(weights, self.uniform(size=(*weights.shape[:-1], count), dtype=FLOAT64))
        return on_tensors(without_replacement)(weights, self.uniform(size=weights.shape, dtype=FLOAT64), count)

    def take_counter(self) -> tuple[int, int]:
        """The key, and a counter that no draw from this stream will use, for code that keeps no state of its own."""
        key, offset = int(self._key.numpy()), int(self._offset.numpy())
        following = np.array((offset + 1) % 2**64, np.uint64)
        if current_recorder.get():
            self._offset[...] = following
        else:  # an assignment builds nodes, which takes far longer than a small model's call
            self._offset._hold(following, self._offset._type)
        return key, offset

    def state_dict(self) -> dict[str, Array]:
        return {"key": self._key.numpy(), "offset": self._offset.numpy()}

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        values = fitted_state({"key": self._key, "offset": self._offset}, state)
        self._key[...], self._offset[...] = values["key"], values["offset"]

    def _draw(self, transform: Callable[..., Node], size: _Size, *parameters: _Parameter) -> Tensor:
        """`transform` takes two random words for each element, then the parameters.

        Those are float64, so that back ends, which round and approximate differently, agree on a narrower result.
        """
        active = recorder()
        shape = None if size is None else as_shape(size)
        with active.step():
            nodes = [ops.astype(as_node(active.operand(value)), FLOAT64) for value in parameters]
            if shape is None:
                shape = broadcast_shapes("a draw", (), *(node.shape for node in nodes))
            offset = active.node_of(self._offset)
            words = ops.unpack(ops.random.threefry(active.node_of(self._key), offset, shape=shape))
            result = wrap(active, ops.broadcast_to(transform(*words, *nodes), shape))
            active.assign(self._offset, offset + math.prod(shape))
            return result


def _float_dtype(spec: DTypeLike) -> DType:
    if not is_float(dtype := as_dtype(spec)):
        raise DTypeError(f"random values are floats, not {dtype.name}")
    return dtype


default_rng = RNG()
"""The stream of the functions here, of dropout and of the initializers. Put it in a checkpoint to resume exactly."""

seed, uniform, normal, permutation = default_rng.seed, default_rng.uniform, default_rng.normal, default_rng.permutation
multinomial = default_rng.multinomial
