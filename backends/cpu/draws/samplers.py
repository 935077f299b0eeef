"""One value from a distribution."""

from collections.abc import Callable

import numpy as np

from graphc.ir import BOOL, FLOAT32, INT64, DType
from graphc.ops.bit_generators import WORD

from ...loops.ir import Value
from . import legacy
from .stream import UINT32, Array, Stream

_BINOMIAL_BYTES = 17 * 8
"""Of a `binomial_t`, in which NumPy keeps what follows from the last parameters."""


def sampler(stream: Stream, method: str, dtype: DType) -> Callable[..., Value]:
    """`(*parameters) -> value`. It is asked for ahead of the loop that it draws in."""
    builder, suffix = stream.builder, "_f" * (dtype == FLOAT32)
    if stream.legacy and method in legacy.SAMPLERS:
        return lambda *parameters: legacy.SAMPLERS[method](stream, *parameters)
    match method:
        case "random":
            return (lambda: stream.numpy("standard_uniform_f", result=dtype)) if suffix else stream.double
        case "uniform":
            return lambda low, high: stream.numpy("uniform", low, high - low, result=dtype)
        case "inverse_exponential":
            value = Array(builder.scratch(dtype.itemsize), dtype)
            return lambda: (stream.numpy(f"standard_exponential_inv_fill{suffix}", 1, value.start), value[0])[1]
        case "binomial":
            (known := Array(builder.scratch(_BINOMIAL_BYTES), INT64))[0] = 0
            return lambda n, p: stream.numpy("binomial", p, n, known.start, result=dtype)
        case "integers":
            return _integers(stream, dtype)
    return lambda *parameters: stream.numpy(f"{method}{suffix}", *parameters, result=dtype)


def _integers(stream: Stream, dtype: DType) -> Callable[[Value, Value], Value]:
    """Narrow ones share a draw of 32 bits, whose rest is dropped when the array is full."""
    builder = stream.builder
    is_masked = builder.int32(stream.legacy)
    if dtype.itemsize < UINT32.itemsize:
        (rest := Array(builder.scratch(2 * UINT32.itemsize), UINT32))[0] = 0

    def drawn(low: Value, last: Value) -> Value:
        mask = span = last.to(WORD) - low.to(WORD)
        for step in range(6 * stream.legacy):
            mask |= mask >> 2**step
        if dtype.itemsize >= UINT32.itemsize:
            return stream.numpy("bounded_uint64", low.to(WORD), span, mask, is_masked, result=WORD).to(dtype)
        narrow = np.dtype(f"u{dtype.itemsize}")
        arguments = *(x.to(narrow).to(UINT32) for x in (low, span, mask)), is_masked, rest.start, rest.after(1).start
        value = stream.numpy(f"buffered_bounded_{BOOL if dtype == BOOL else narrow}", *arguments, result=narrow)
        return value.differs(0) if dtype == BOOL else value.to(dtype)

    return drawn
