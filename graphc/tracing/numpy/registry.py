"""The table of NumPy calls that can be traced.

An implementation has those of NumPy's parameters that decide values, and returns nodes. Its annotations say what each
argument becomes: a `Node`, an `Operand`, a `Sequence` of either, a `Nested`, or else a plain Python value.
The others are `out` and those in `WITHOUT_EFFECT`. Any that is left must keep its default, or is refused by name.
"""

import functools
import inspect
from collections.abc import Callable, Container, Sequence
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from graphc import ops
from graphc.analysis.shape_values import shape_value
from graphc.errors import TraceError
from graphc.ir import Array, Node
from graphc.ir.sizes import Dim, current_assumptions
from graphc.ops.sources import size_in

from ..recorder import Recorder, recorder
from ..trees import map_leaves
from .nodes import Operand, Sizes, as_node, as_operand, unstacked

F = TypeVar("F", bound=Callable[..., object])

Nested: TypeAlias = Annotated[object, "as it was given, with nodes for arrays"]
NumPyFunction: TypeAlias = Callable[..., Any]
Args: TypeAlias = tuple[object, ...]
Keywords: TypeAlias = dict[str, object]
Call: TypeAlias = tuple[Args, Keywords]
_Conversion: TypeAlias = Callable[[object], object]

NO_VALUE: Any = np._NoValue
"""NumPy's mark for an argument that was left out. Code that wraps its functions passes it on."""

_SWITCH = True, False, None
WITHOUT_EFFECT: dict[str, Container[object]] = {
    **dict.fromkeys(["assume_unique", "copy", "overwrite_a", "overwrite_b", "overwrite_input", "subok"], _SWITCH),
    "device": (None, "cpu"),
    "kind": (None, "sort", "table"),
    "like": (None,),
    "order": (None, *"CFAKcfak"),
}
"""Arguments that change no element of a result. What `copy` and `order` say about memory is left to the dispatch."""
FORMER_NAMES = {"newshape": "shape", "interpolation": "method"}


class Aliasing(Enum):
    """How NumPy's result relates to the first argument, unless `copy` asks for an array of its own."""

    NEW = auto()  # an array of its own, or a NumPy scalar if it has no axes
    NEW_ARRAY = auto()  # an array of its own, always
    SAME = auto()  # the argument itself, if that needs no conversion
    SAME_IN_PLACE = auto()  # the argument itself, with the result written to it
    VIEW = auto()
    VIEW_OF_EACH = auto()  # one for each argument
    READ_ONLY_VIEW = auto()
    RESHAPED = auto()  # a view if the strides allow one, else a copy
    CONTIGUOUS = auto()  # a view if the argument is contiguous, else a copy
    IN_PLACE = auto()  # the implementation returns the argument's new value, and NumPy returns None


ALLOCATING = Aliasing.NEW, Aliasing.NEW_ARRAY
WRITING = Aliasing.IN_PLACE, Aliasing.SAME_IN_PLACE


class Implementation(NamedTuple):
    function: Callable[..., Any]
    aliasing: Aliasing
    keeps_order: bool
    """Whether NumPy's result is sure to be in C order when the axes of all arguments are."""
    parameters: dict[str, inspect.Parameter]
    """Its own."""
    positional: list[str]
    """The names of what NumPy takes by position."""
    defaults: dict[str, object]
    """NumPy's."""
    prefers_values: bool = False
    """Whether NumPy itself is to compute it where the arguments can be known, so that the result's shape is fixed."""
    settles: bool = False
    """Whether it is costly enough to be computed once, where it follows from captured state that does not change."""

    def named(self, args: Args, kwargs: Keywords) -> Call:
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

    def options(self, args: Args, kwargs: Keywords) -> dict[str, Any]:
        """Every argument of a call, by its name."""
        return self.defaults | dict(zip(self.positional, args)) | kwargs

    def aliasing_of(self, args: Args, kwargs: Keywords) -> Aliasing:
        if not self.options(args, kwargs).get("copy"):
            return self.aliasing
        return Aliasing.NEW if self.aliasing is Aliasing.SAME_IN_PLACE else Aliasing.NEW_ARRAY


IMPLEMENTATIONS: dict[NumPyFunction, Implementation] = {}


def implements(
    *functions: NumPyFunction,
    aliasing: Aliasing = Aliasing.NEW,
    keeps_order: bool = False,
    signature: Callable[..., None] | None = None,
    prefers_values: bool = False,
    settles: bool = False,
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
        entry = Implementation(converting, aliasing, keeps_order, own, positional, defaults, prefers_values, settles)
        IMPLEMENTATIONS.update(dict.fromkeys(functions, entry))
        return cast(F, converting)

    return register


def _converting(function: Callable[..., object], own: dict[str, inspect.Parameter]) -> Callable[..., object]:
    named: dict[str, _Conversion] = {name: _CONVERSIONS.get(p.annotation, static) for name, p in own.items()}
    positional = [named[name] for name, p in own.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((named[name] for name, p in own.items() if p.kind is p.VAR_POSITIONAL), _CONVERSIONS[Nested])

    @functools.wraps(function)
    def converted(*args: object, **kwargs: object) -> object:
        options = {}
        for given, value in kwargs.items():
            if (name := FORMER_NAMES.get(given, given)) in named:
                options[name] = named[name](value)
            elif name not in WITHOUT_EFFECT or static(value) not in WITHOUT_EFFECT[name]:
                raise unsupported(f"this value of the argument `{given}`", "leave it out")
        return function(*((positional[i] if i < len(positional) else rest)(v) for i, v in enumerate(args)), **options)

    return converted


def _optional(convert: _Conversion) -> _Conversion:
    return lambda value: None if value is None else convert(value)


def _each(convert: _Conversion) -> Callable[[Any], Sequence[object]]:
    return lambda values: unstacked(values) if isinstance(values, Node) else list(map(convert, values))


def try_concrete(node: Node, trace: Recorder | None = None) -> Array | None:
    """The value, if it follows from constants and captured state. The trace then depends on it."""
    try:
        return (trace or recorder()).concrete(node, "")
    except TraceError:
        return None


def static(value: object) -> Any:
    """The Python value of an argument that decides the shape of the graph."""

    def leaf(item: object) -> object:
        if not isinstance(item, Node | ops.Weak):
            return item
        return recorder().concrete(as_node(item), "be a shape, an axis or an option; pass a Python value").tolist()

    return map_leaves(leaf, value)


def sized(value: object) -> Any:
    """As `static`, for sizes. Those may stay open, or depend on values."""

    def leaf(item: object) -> object:
        if (size := size_in(item)) is not None or not isinstance(item, Node | ops.Weak):
            return item if size is None else size
        if (known := try_concrete(node := as_node(item))) is not None:
            return known.tolist()
        if node.dtype.kind not in "iu" or node.ndim > 1:
            return static(item)
        return list(map(size_of_value, unstacked(node))) if node.ndim else size_of_value(node)

    return map_leaves(leaf, value)


def size_of_value(node: Node) -> Dim:
    """An integer scalar as a size: a polynomial if it follows from sizes, and else one that is bound at run time."""
    if (found := shape_value(node)) is not None:
        return found.item()
    made = current_assumptions().sizes_from
    return made[node] if node in made else made.setdefault(node, ops.size_from(node))


_CONVERSIONS: dict[object, Callable[[Any], object]] = {
    Node: as_node,
    Node | None: _optional(as_node),
    Sequence[Node]: _each(as_node),
    Sequence[Operand]: _each(as_operand),
    Operand: _optional(as_operand),
    Operand | None: _optional(as_operand),
    Dim: sized,
    Dim | None: sized,
    Sizes: sized,
    Nested: lambda value: value,
}


def unsupported(what: str, advice: str) -> TraceError:
    return TraceError(f"{what} cannot be traced; {advice}")
