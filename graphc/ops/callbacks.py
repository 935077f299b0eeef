"""The op that calls back into Python.

`graphc.ops` does not import it, so it counts as a plug-in's op: no graph that holds it is pickled into the disk cache.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import ClassVar, NoReturn, Self, TypeAlias

from graphc.errors import DTypeError, ShapeError, UnsupportedError
from graphc.ir import Array, Node, Op, Precision, TensorType, TupleType, is_complex

Answer: TypeAlias = Callable[[list[Array], Sequence[TensorType]], Sequence[Array]]
"""Is given arrays of its own and the types of the results, and gives those or raises."""

VMAP_METHODS = None, "sequential", "sequential_unrolled", "expand_dims", "broadcast_all", "legacy_vectorized"
_numbers = itertools.count()


class Callback(str):
    """A function as an attribute. Its text, and so its part of a cache's key, has a number that no other has here."""

    living: ClassVar["weakref.WeakValueDictionary[int, Callback]"] = weakref.WeakValueDictionary()
    number: int
    answer: Answer

    def __new__(cls, name: str, answer: Answer) -> Self:
        self = super().__new__(cls, f"{name} #{(number := next(_numbers))}")
        self.number, self.answer, cls.living[number] = number, answer, self
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return Callback, (self.rpartition(" #")[0], self.answer)


def _callback_type(
    *operands: TensorType, function: str, results: tuple[TensorType, ...], vmap_method: str | None = None
) -> TupleType:
    if not isinstance(function, Callback):
        raise UnsupportedError("a pure_callback cannot be read from text, since its function lives in one process")
    if vmap_method not in VMAP_METHODS:
        raise ShapeError(f"vmap_method must be one of {', '.join(map(repr, VMAP_METHODS))}, not {vmap_method!r}")
    if any(is_complex(type.dtype) for type in (*operands, *results)):
        raise DTypeError("the op pure_callback takes and gives complex numbers as pairs")
    return TupleType(results)


def _run(*operands: Array, function: Callback, results: tuple[TensorType, ...], vmap_method: object) -> Sequence[Array]:
    return [y.copy() for y in function.answer([x.copy() for x in operands], results)]


def _no_gradient(gradients: object, node: Node) -> NoReturn:
    error = UnsupportedError("pure_callback has no gradient; give it one with graphc.custom_vjp or graphc.custom_jvp")
    error.origin = node.origin
    raise error


pure_callback = Op(
    "pure_callback",
    _callback_type,
    _run,
    vjp=_no_gradient,
    precision=Precision.FLOAT32,
    effect=True,  # so that it runs only where the program says: never while compiling, nor ahead of a branch
    open_sizes=True,
)
"""The results of a Python function that has no side effect."""
