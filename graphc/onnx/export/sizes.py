"""Writes open sizes, as arithmetic on int64 vectors of one element."""

import functools
import itertools
from collections.abc import Callable, Sequence

from graphc.ir.sizes import Dim, Symbol, is_open
from graphc.ir.sizes.polynomial import Atom, PositivePart, terms_of


class SizeArithmetic:
    """Each size is computed once. `emit` adds an ONNX node, and `read` gives the name of a symbol's value."""

    def __init__(self, emit: Callable[..., str], read: Callable[[Symbol], str]) -> None:
        self._emit, self._read = emit, read
        self._written: dict[str, str] = {}

    def vector(self, sizes: Sequence[Dim]) -> str:
        """At least one of them must be open."""

        def write() -> str:
            parts: list[object] = []
            for run in (list(run) for _, run in itertools.groupby(sizes, is_open)):
                parts += map(self._size, run) if is_open(*run) else [run]
            return str(parts[0]) if len(parts) == 1 else self._emit("Concat", *parts, axis=0)

        return self._once(repr(list(sizes)), write)

    def _once(self, key: str, write: Callable[[], str]) -> str:
        if key not in self._written:
            self._written[key] = write()
        return self._written[key]

    def _size(self, size: Dim) -> str | list[int]:
        def write() -> str:
            terms = [
                self._combined("Mul", [*map(self._atom, monomial), *[[factor]] * (factor != 1 or not monomial)])
                for monomial, factor in sorted(terms_of(size).items(), reverse=True)
            ]
            return str(self._combined("Add", terms))

        return self._once(f"= {size}", write) if is_open(size) else [size]

    def _combined(self, op_type: str, operands: Sequence[str | list[int]]) -> str | list[int]:
        return functools.reduce(functools.partial(self._emit, op_type), operands)

    def _at_least(self, size: Dim, least: int) -> str | list[int]:
        return self._emit("Max", self._size(size), [least]) if is_open(size) else [max(size, least)]

    def _atom(self, atom: Atom) -> str:
        def write() -> str:
            if type(atom) is Symbol:
                return self._read(atom)
            if type(atom) is PositivePart:
                return self._emit("Max", self._size(atom.parts[0]), [0])
            dividend, divisor = atom.parts
            if is_open(divisor):
                return self._emit("Div", self._at_least(dividend, 0), self._at_least(divisor, 1))
            return self._emit("Div", self._size(dividend), [divisor])  # that dividend has no negative term

        return self._once(atom, write)
