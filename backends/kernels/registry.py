"""The forms that an op's lowering can take, and the look-up. An op is found by its identity, never by its name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from graphc import ops
from graphc.errors import GraphcError, UnsupportedError
from graphc.ir import Kind, Node, Op

from ..loops.ir import Value
from ..memory.regions import Padding, Region

if TYPE_CHECKING:
    from .formulas import Formula, Formulas, Place
    from .lowering import Lowering, Operand
    from .products import Epilogue


class Elementwise(NamedTuple):
    """`emit(*values, **attrs)` builds the result in the loop IR, on vectors of any width."""

    emit: Callable[..., Value]
    integers: Callable[..., Value] | None = None
    bools: Callable[..., Value] | None = None
    """These take the place of `emit` for operands of their kind."""
    widens: bool = True
    """Whether half precision comes as float32, and scalars come spread over the lanes."""


class Inline(NamedTuple):
    """One element, as a formula of the operands' elements."""

    formula: Callable[[Formulas, Node, Place], Formula]
    in_place: Standalone | None = None
    """For an op that runs by itself. The result of an update may then have the memory of its first operand."""


class Reduction(NamedTuple):
    """The term that the op's combiner takes in, at a place of the result and a place in the window."""

    term: Callable[[Formulas, Node, Place, Place], Formula]


class Contraction(NamedTuple):
    """Kernels that end in the epilogue that fusion gave the op."""

    lower: Callable[[Lowering, Node, Sequence[Operand], Epilogue], None]
    padding: Callable[[Node], Padding] = lambda node: ()
    """The zeros that it needs around its first operand."""


class Standalone(NamedTuple):
    """Steps that fill the regions of the results."""

    lower: Callable[[Lowering, Node, Sequence[Operand], Sequence[Region]], None]
    symbols: Callable[[], Mapping[str, int]] = dict
    """The addresses of what its code calls, beyond the C library."""


Row: TypeAlias = Elementwise | Inline | Reduction | Contraction | Standalone
R = TypeVar("R", bound=Row)

_FORMS: dict[Kind, tuple[type, ...]] = {
    Kind.ELEMENTWISE: (Elementwise, Inline),
    Kind.REDUCTION: (Reduction,),
    Kind.CONTRACTION: (Contraction,),
    Kind.OPAQUE: (Standalone,),
}

LOWERINGS: dict[Op, Row] = {}
PLUGGED_IN: set[Op] = set()
"""Ops whose rows are not graphc's own. The disk cache cannot tell when those are edited."""


def register_lowering(op: Op, lowering: Row) -> None:
    """Gives the native back end a way to run `op`. An op that has an `expand` takes none."""
    if not isinstance(op, Op):
        raise GraphcError(f"a lowering is registered for an op, such as ops.exp, not for {op!r}")
    if op.expand and not isinstance(lowering, Contraction):
        raise GraphcError(f"{op.name} has an `expand`, so it is replaced by other ops before any lowering is looked up")
    if not isinstance(lowering, forms := _FORMS.get(op.kind, (Inline,))):
        raise GraphcError(f"the lowering of {op.name} must be {forms[0].__name__}(...), not {lowering!r}")
    if isinstance(lowering, Reduction) and op.combiner not in ops.reductions.UFUNCS:
        raise GraphcError(f"the reduction {op.name} needs a `combiner`: ops.add, mul, maximum or minimum")
    LOWERINGS[op] = lowering
    PLUGGED_IN.add(op)


def lowering_of(op: Op, form: type[R]) -> R:
    if not isinstance(row := LOWERINGS.get(op), form):
        raise UnsupportedError(
            f"the native back end cannot run {op.name}; give the op an `expand`, "
            "or a lowering with graphc.backends.kernels.register_lowering"
        )
    return row


def instruction(name: str) -> Callable[..., Value]:
    """One elementwise instruction of the loop IR."""
    return lambda *values: values[0].builder.op(name, *values)


def libm(name: str) -> Callable[..., Value]:
    """The C library's function of this name on doubles, or its twin on floats, called for each lane."""
    return lambda *values: values[0].builder.libm(name, *values)
