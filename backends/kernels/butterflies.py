"""Short Fourier transforms, written out as formulas."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphc import ops
from graphc.ir import Op
from graphc.ops.fourier import RADICES, roots_of_unity

from .formulas import Apply, Formula, Number


def _apply(op: Op, *args: Formula) -> Formula:
    return Apply(args[0].dtype, op, args)


@dataclass(frozen=True)
class Complex:
    re: Formula
    im: Formula

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(_apply(ops.add, self.re, other.re), _apply(ops.add, self.im, other.im))

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(_apply(ops.sub, self.re, other.re), _apply(ops.sub, self.im, other.im))

    def __mul__(self, other: "Complex") -> "Complex":
        re = _apply(ops.fma, self.re, other.re, _apply(ops.neg, _apply(ops.mul, self.im, other.im)))
        return Complex(re, _apply(ops.fma, self.re, other.im, _apply(ops.mul, self.im, other.re)))

    def scaled(self, factor: float, plus: "Complex | None" = None) -> "Complex":
        number = Number(self.re.dtype, factor)
        if plus is not None:
            return Complex(_apply(ops.fma, self.re, number, plus.re), _apply(ops.fma, self.im, number, plus.im))
        return self if factor == 1 else Complex(_apply(ops.mul, self.re, number), _apply(ops.mul, self.im, number))

    def turned(self, turns: int, order: int) -> "Complex":
        """Times a root of unity. Instruction selection folds a negation into the sum that follows."""
        if turns == 0:
            return self
        if 4 * turns == order:
            return Complex(self.im, _apply(ops.neg, self.re))
        root = _root(turns, order)
        return self * Complex(Number(self.re.dtype, root.real), Number(self.re.dtype, root.imag))


def _root(turns: int, order: int) -> complex:
    return complex(roots_of_unity(np.array(turns), order))


def butterfly(x: Sequence[Complex]) -> list[Complex]:
    """The transform of `x`. A composite length is cut in two by Cooley and Tukey's rule."""
    length = len(x)
    if length < 3:
        return [x[0] + x[1], x[0] - x[1]] if length == 2 else list(x)
    if length in RADICES:
        return _of_odd_prime(x)
    prime = next(prime for prime in RADICES if length % prime == 0)
    inner = [butterfly(x[j::prime]) for j in range(prime)]
    outer = [butterfly([inner[j][k].turned(j * k, length) for j in range(prime)]) for k in range(length // prime)]
    return [column[j] for j in range(prime) for column in outer]


def _of_odd_prime(x: Sequence[Complex]) -> list[Complex]:
    """Results k and -k share their cosine terms, and differ in the sign of their sine terms."""
    length, halves = len(x), range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in halves], [x[j] - x[-j] for j in halves]
    results = [sum(sums, x[0])] * length
    for k in halves:
        even, odd = x[0], None
        for j, total, difference in zip(halves, sums, differences):
            root = _root(j * k, length)
            even, odd = total.scaled(root.real, even), difference.scaled(-root.imag, odd)
        assert odd
        results[k], results[-k] = even + odd.turned(1, 4), even - odd.turned(1, 4)
    return results
