"""One value from a distribution."""

from collections.abc import Callable

import numpy as np

from graphc.ir import BOOL, FLOAT32, INT64, DType
from graphc.ops.bit_generators import WORD

from ...loops.builder import Variable
from ...loops.ir import Value
from . import legacy
from .stream import UINT32, Array, Stream, either

INLINED = {
    *("random", "uniform", "standard_normal", "normal", "lognormal", "standard_exponential", "exponential"),
    *("integers", "permutation", "sample", "weighted", "weighted_sample"),
}
"""The methods that seldom call NumPy."""

_BINOMIAL_BYTES = 17 * 8
"""Of a `binomial_t`, in which NumPy keeps what follows from the last parameters."""


def sampler(stream: Stream, method: str, dtype: DType) -> Callable[..., Value]:
    """`(*parameters) -> value`. It is asked for ahead of the loop that it draws in."""
    builder, suffix = stream.builder, "_f" * (dtype == FLOAT32)
    if stream.legacy and method in legacy.SAMPLERS:
        return lambda *parameters: legacy.SAMPLERS[method](stream, *parameters)
    match method:
        case "random":
            return (lambda: (stream.uint32() >> 8).to(dtype) * 2.0**-24) if suffix else stream.double
        case "uniform":
            return lambda low, high: low + (high - low) * stream.double()
        case "standard_normal" | "standard_exponential" if not suffix:
            return lambda: stream.ziggurat(method)
        case "normal":
            return lambda loc, scale: loc + scale * stream.ziggurat("standard_normal")
        case "lognormal":
            return lambda mean, sigma: builder.libm("exp", mean + sigma * stream.ziggurat("standard_normal"))
        case "exponential":
            return lambda scale: scale * stream.ziggurat("standard_exponential")
        case "inverse_exponential":
            value = Array(builder.scratch(dtype.itemsize), dtype)
            return lambda: (stream.numpy(f"standard_exponential_inv_fill{suffix}", 1, value.start), value[0])[1]
        case "binomial":
            (known := Array(builder.scratch(_BINOMIAL_BYTES), INT64))[0] = 0
            return lambda n, p: stream.numpy("binomial", p, n, known.start, result=dtype)
        case "integers":
            return _integers(stream, dtype)
    return lambda *parameters: stream.numpy(f"{method}{suffix}", *parameters, result=dtype)


def mask_over(span: Value) -> Value:
    for step in range(6):
        span |= span >> 2**step
    return span


def up_to(stream: Stream, span: Value) -> Value:
    """By rejection under a mask for a `RandomState`, and by Lemire's multiplication for a `Generator`."""
    builder, mask = stream.builder, mask_over(span) if stream.legacy else span

    def narrow() -> Value:
        result, count = Variable(span), span + 1
        with builder.forever():
            bits = stream.uint32().to(WORD)
            result.set(bits & mask if stream.legacy else bits * count >> 32)
            builder.leave_if(bits & mask <= span if stream.legacy else (bits * count).to(UINT32) > span.to(UINT32))
            if not stream.legacy:
                builder.leave_if((bits * count).to(UINT32) >= (-count).to(UINT32).rem(count.to(UINT32)))
        return result.get()

    is_masked = builder.int32(stream.legacy)
    return either(
        span - 1 < 2**32 - 2, narrow, lambda: stream.numpy("bounded_uint64", 0, span, mask, is_masked, result=WORD)
    )


def _integers(stream: Stream, dtype: DType) -> Callable[[Value, Value], Value]:
    """Narrow ones share a draw of 32 bits, whose rest is dropped when the array is full."""
    if dtype.itemsize >= UINT32.itemsize:
        return lambda low, last: (low.to(WORD) + up_to(stream, last.to(WORD) - low.to(WORD))).to(dtype)
    builder, unsigned = stream.builder, np.dtype(f"u{dtype.itemsize}")
    (rest := Array(builder.scratch(2 * UINT32.itemsize), UINT32))[0] = 0

    def drawn(low: Value, last: Value) -> Value:
        span = last.to(WORD) - low.to(WORD)
        numbers = (x.to(unsigned).to(UINT32) for x in (low, span, mask_over(span)))
        arguments = *numbers, builder.int32(stream.legacy), rest.start, rest.after(1).start
        value = stream.numpy(f"buffered_bounded_{BOOL if dtype == BOOL else unsigned}", *arguments, result=unsigned)
        return value.differs(0) if dtype == BOOL else value.to(dtype)

    return drawn
