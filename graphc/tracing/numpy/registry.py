"""The table of NumPy calls that can be traced.

An implementation has those of NumPy's parameters that decide values, and returns nodes. Its annotations say what each
argument becomes: a `Node`, an `Operand`, a `Sequence` of either, a `Nested`, or else a plain Python value.
The others are `out` and those in `WITHOUT_EFFECT`. Any that is left must keep its default, or is refused by name.
"""

import functools
import inspect
import math
from collections.abc import Callable, Container, Sequence
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, TraceError
from graphc.ir import FLOAT64, Array, DType, Node, is_float

from ..recorder import recorder
from ..trees import map_leaves
from .nodes import as_node as as_node
from .nodes import as_operand as as_operand

F = TypeVar("F", bound=Callable[..., Any])

Operand: TypeAlias = Annotated[Any, "a node, or a Python scalar that is still weak"]
Nested: TypeAlias = Annotated[Any, "as it was given, with nodes for arrays"]
Call: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

NO_VALUE = np._NoValue
"""NumPy's mark for an argument that was left out. Code that wraps its functions passes it on."""

_SWITCH = True, False, None
WITHOUT_EFFECT: dict[str, Container[object]] = {
    **dict.fromkeys(["assume_unique", "copy", "overwrite_input", "subok"], _SWITCH),
    "device": (None, "cpu"),
    "kind": (None, "sort", "table"),
    "like": (None,),
    "order": (None, *"CFAKcfak"),
}
"""Arguments that change no element of a result. What `copy` and `order` say about memory is left to the dispatch."""
FORMER_NAMES = {"newshape": "shape", "interpolation": "method"}


class Gives(Enum):
    """How NumPy's result relates to the first argument, unless `copy` asks for an array of its own."""

    NEW = auto()  # an array of its own, or a NumPy scalar if it has no axes
    ARRAY = auto()  # an array of its own, always
    SAME = auto()  # the argument itself, if that needs no conversion
    CHANGED = auto()  # the argument itself, with the result written to it
    VIEW = auto()
    VIEW_OF_EACH = auto()  # one for each argument
    READ_ONLY_VIEW = auto()
    RESHAPED = auto()  # a view if the strides allow one, else a copy
    CONTIGUOUS = auto()  # a view if the argument is contiguous, else a copy
    NOTHING = auto()  # the implementation returns the argument's new value


class Implementation(NamedTuple):
    function: Callable[..., Any]
    gives: Gives
    keeps_order: bool
    """Whether NumPy's result is sure to be in C order when the axes of all arguments are."""
    parameters: dict[str, inspect.Parameter]
    """Its own."""
    positional: list[str]
    """The names of what NumPy takes by position."""
    defaults: dict[str, object]
    """NumPy's."""

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """The same call of NumPy's, with names for what only it takes by position, and no keyword at its default."""
        names, own = self.positional, self.parameters
        if len(args) <= len(names):
            shared = [name in own and value is not NO_VALUE for name, value in zip(names, args)]
            cut = [*shared, False].index(False)
            if twice := kwargs.keys() & names[cut : len(args)]:
                raise TypeError(f"got multiple values for argument {twice.pop()!r}")
            args, kwargs = args[:cut], dict(zip(names[cut:], args[cut:])) | kwargs
        return args, {name: value for name, value in kwargs.items() if not self._is_default(name, value)}

    def _is_default(self, name: str, value: object) -> bool:
        default = self.defaults.get(name, NO_VALUE)
        return value is NO_VALUE or (type(value) is type(default) and value == default)

    def options(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Every argument of a call, by its name."""
        return self.defaults | dict(zip(self.positional, args)) | kwargs

    def giving(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Gives:
        if not self.options(args, kwargs).get("copy"):
            return self.gives
        return Gives.NEW if self.gives is Gives.CHANGED else Gives.ARRAY


IMPLEMENTATIONS: dict[Any, Implementation] = {}


def implements(
    *functions: Any, gives: Gives = Gives.NEW, keeps_order: bool = False, signature: Callable[..., None] | None = None
) -> Callable[[F], F]:
    """`signature` has NumPy's parameters, for a function in C that some versions of NumPy do not describe."""

    def register(function: F) -> F:
        own = dict(inspect.signature(function).parameters)
        try:
            theirs = inspect.signature(signature or functions[0]).parameters.values()
        except ValueError:
            theirs = inspect.signature(function).parameters.values()
        positional = [p.name for p in theirs if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        defaults = {p.name: p.default for p in theirs if p.default is not p.empty}
        converting = _converting(function, own)
        entry = Implementation(converting, gives, keeps_order, own, positional, defaults)
        IMPLEMENTATIONS.update(dict.fromkeys(functions, entry))
        return cast(F, converting)

    return register


def _converting(function: Callable[..., Any], own: dict[str, inspect.Parameter]) -> Callable[..., Any]:
    named = {name: _CONVERSIONS.get(p.annotation, static) for name, p in own.items()}
    positional = [named[name] for name, p in own.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((named[name] for name, p in own.items() if p.kind is p.VAR_POSITIONAL), _as_given)

    @functools.wraps(function)
    def converted(*args: Any, **kwargs: Any) -> Any:
        options = {}
        for given, value in kwargs.items():
            if (name := FORMER_NAMES.get(given, given)) in named:
                options[name] = named[name](value)
            elif name not in WITHOUT_EFFECT or static(value) not in WITHOUT_EFFECT[name]:
                raise unsupported(f"this value of the argument `{given}`", "leave it out")
        return function(*((positional[i] if i < len(positional) else rest)(v) for i, v in enumerate(args)), **options)

    return converted


def _as_given(value: Any) -> Any:
    return value


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda values: unstacked(values) if isinstance(values, Node) else list(map(convert, values))


def known_value(node: Node) -> Array | None:
    """The value, if it follows from constants and captured state. The trace then depends on it."""
    try:
        return recorder().concrete(node, "")
    except TraceError:
        return None


def static(value: Any) -> Any:
    """The Python value of an argument that decides the shape of the graph."""

    def leaf(item: Any) -> Any:
        if not isinstance(item, Node | ops.Weak):
            return item
        return recorder().concrete(as_node(item), "be a shape, an axis or an option; pass a Python value").tolist()

    return map_leaves(leaf, value)


_CONVERSIONS: dict[Any, Callable[[Any], Any]] = {
    Node: as_node,
    Node | None: lambda value: None if value is None else as_node(value),
    Sequence[Node]: _each(as_node),
    Sequence[Operand]: _each(as_operand),
    Operand: lambda value: None if value is None else as_operand(value),
    Nested: _as_given,
}


def inexact(x: Node) -> Node:
    return x if is_float(x.dtype) else ops.astype(x, FLOAT64)


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise DTypeError(f"cannot cast {source.name} to {target.name} by the rule {casting!r}")


def flat(x: Node) -> Node:
    return ops.reshape_to(x, (x.size,))


def along(x: Node, axis: int | None) -> tuple[Node, int]:
    """The array and the axis to work along. No axis means the flattened array."""
    x = flat(x) if axis is None or x.ndim == 0 else x
    return x, ops.axis_in(axis or 0, x.ndim)


def unstacked(x: Node, axis: int = 0) -> list[Node]:
    axis = ops.axis_in(axis, x.ndim)
    return [ops.squeeze(part, axis) for part in ops.split(x, [1] * x.shape[axis], axis)]


def merged_in_front(x: Node, axes: Sequence[int]) -> Node:
    """`x` with those axes as one, which comes first."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [math.prod(x.shape[axis] for axis in axes), *(x.shape[axis] for axis in kept)]
    return ops.reshape_to(ops.transpose(x, axes=[*axes, *kept]), shape)


def unsupported(what: str, advice: str) -> TraceError:
    return TraceError(f"{what} cannot be traced; {advice}")
