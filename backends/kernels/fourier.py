"""Stockham's FFT: a pass for each radix, from one buffer to the other, which leaves the result in order.

A pass of radix r does `spread` interleaved transforms of length r * m, and leaves `spread * r` of length m:

    y[q + spread * (r * p + k)] = w**(p * k) * sum(x[q + spread * (p + m * j)] * w**(m * j * k) for j)

The first pass has vectors along p, and the others along q. Between passes, real and imaginary parts lie apart.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from graphc import ops
from graphc.ir import DType, Node, TensorType
from graphc.ops.fourier import prime_factors, roots_of_unity
from graphc.target import Target

from ..loops.index import Index, Var, indices, variables
from ..memory.regions import Region, Space
from .butterflies import Complex, butterfly
from .formulas import Load, load
from .nest import Assignment, LoopBody, LoopNest

if TYPE_CHECKING:
    from .lowering import Lowering, Operand

_Signal: TypeAlias = Callable[[Sequence[Index], Index], tuple[Load, Load]]
"""The parts of an element, from the place of its row and its position in that."""

_MAX_RADIX = 10
_STAGGER_BYTES = 320
"""Between the parts. A power of two apart, they would compete for the same sets of the cache."""


def stockham(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    axis, inverse, dtype = node.attrs.axis, node.attrs.inverse, node.dtype
    length, batch = node.shape[axis], node.shape[:axis] + node.shape[axis + 1 : -1]
    radices = _radices(length, dtype, lowering.target)
    # A row that fits the stack goes through all passes while it is in cache.
    by_rows = 4 * length * dtype.itemsize <= lowering.target.caches.stack // 2
    spare = [_temporary(dtype, None if by_rows else batch, length) for _ in range(2)]
    source, result = (_interleaved(x, axis, inverse) for x in (lowering.region(operands[0]), results[0]))
    signals = [source, *(spare[number % 2] for number in range(len(radices) - 1)), result]

    def one_pass(number: int, rows: list[Var]) -> LoopBody:
        radix, spread = radices[number], math.prod(radices[:number])
        count, row = length // (radix * spread), indices(rows)
        p, q = indices(loops := variables((count, spread)))
        values = butterfly([Complex(*signals[number](row, q + (p + count * j) * spread)) for j in range(radix)])
        if count > 1:
            table = lowering.region(_twiddles(radix, count, dtype))
            for k in range(1, radix):
                values[k] *= Complex(*(load(table, [Index(k - 1), Index(part), p]) for part in range(2)))
        else:
            values = [value.scaled(node.attrs.scale) for value in values]
        places = (signals[number + 1](row, q + (p * radix + k) * spread) for k in range(radix))
        stores = [Assignment(*pair) for place, z in zip(places, values) for pair in zip(place, (z.re, z.im))]
        return LoopBody(stores, kept=loops)

    if by_rows:
        rows = variables(batch)
        lowering.run(LoopNest(rows, [one_pass(number, rows) for number in range(len(radices))]))
        return
    for number in range(len(radices)):
        body = one_pass(number, rows := variables(batch))
        lowering.run(LoopNest([*rows, *body.kept], [LoopBody(body.assignments)]))


def _radices(length: int, dtype: DType, target: Target) -> list[int]:
    """Butterflies that fit the registers. The first makes `spread` a whole vector if it can."""
    factors = prime_factors(length) or []
    twos, bits = factors.count(2), 3 if target.vector_registers > 16 else 2
    first = min(twos, 3 if target.lanes(dtype) > 4 else 2)
    whole, rest = divmod(twos - first, bits)
    radices = [2**bits] * whole
    for factor in sorted([2**rest, *factors[twos:]], reverse=True):
        if radices and min(radices) * factor <= _MAX_RADIX:
            radices[radices.index(min(radices))] *= factor
        else:
            radices.append(factor)
    # The last pass has no twiddles, and so most room.
    return [radix for radix in (2**first, *sorted(radices)) if radix > 1] or [1]


def _interleaved(region: Region, axis: int, swapped: bool) -> _Signal:
    """With the parts swapped at both ends, a transform turns the other way."""

    def element(row: Sequence[Index], position: Index) -> tuple[Load, Load]:
        re, im = (load(region, [*row[:axis], position, *row[axis:], Index(part)]) for part in range(2))
        return (im, re) if swapped else (re, im)

    return element


def _temporary(dtype: DType, batch: Sequence[int] | None, length: int) -> _Signal:
    """Without a `batch`, it holds the one row that a thread is at."""
    length += _STAGGER_BYTES // dtype.itemsize * (length * dtype.itemsize > 4 * _STAGGER_BYTES)
    region = Region.of(TensorType(dtype, (*(batch or ()), 2, length)), Space.LOCAL if batch is None else Space.ARENA)

    def element(row: Sequence[Index], position: Index) -> tuple[Load, Load]:
        re, im = (load(region, [*row[: len(batch or ())], Index(part), position]) for part in range(2))
        return re, im

    return element


@functools.lru_cache(maxsize=32)
def _twiddles(radix: int, count: int, dtype: DType) -> Node:
    factors = roots_of_unity(np.outer(np.arange(1, radix), np.arange(count)), radix * count)
    return ops.const(np.stack([factors.real, factors.imag], 1), dtype)
