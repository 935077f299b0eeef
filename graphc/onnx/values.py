"""What flows between ONNX nodes, and the values that must be known while a graph is built."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from graphc import ops
from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import Array, Dim, Graph, Node, ancestors, evaluate, specialize
from graphc.ir.graph import symbols_in
from graphc.ir.sizes import current_assumptions, require
from graphc.ir.sizes.polynomial import of_atom
from graphc.ops.slicing import span_of

from .shape_values import Ratio, shape_value

T = TypeVar("T")


class TensorSequence(tuple[Node, ...]):
    """An ONNX sequence. Its length is known, so it leaves no trace in the graph."""


Value: TypeAlias = Node | TensorSequence | None
Integers: TypeAlias = Node | Sequence[int] | None
"""An input, or in older opsets an attribute."""
Subgraph: TypeAlias = Callable[..., list[Any]]
"""A graph attribute: calling it on values builds its nodes, and gives its outputs."""


can_be_constants: ContextVar[Callable[[Sequence[Node]], bool]] = ContextVar("can_be_constants", default=bool)
"""Whether `ValueNeeded` for these inputs will be answered."""


class ValueNeeded(UnsupportedError):
    """A shape, or the structure of the graph, depends on the values of `inputs`."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        names = ", ".join(repr(node.attrs.name) for node in inputs if node.attrs.name)
        super().__init__(f"a shape depends on the values of {names or 'variables of a loop'}")
        self.inputs = inputs


def known(node: Node) -> Array:
    """The node's value. The importer answers `ValueNeeded` by starting again with those inputs as constants.

    Open sizes that it follows from are fixed, under a guard.
    """
    if (value := ops.value_of(node)) is not None:
        return value
    if (value := shape_value(node)) is not None and value.dtype != object:
        return value
    sources = ancestors([node])
    if inputs := [source for source in sources if source.op is ops.input]:
        raise ValueNeeded(inputs)
    fixed = {name: int(of_atom(name)) for source in sources for name in symbols_in(source.attrs)}
    return evaluate(specialize(Graph([], [node]), fixed).outputs)[0]


def sizes(values: Integers, *, signed: bool = False) -> list[Dim]:
    """As `numbers`, for integers that may be open sizes, or depend on values.

    Those that depend on values must not be negative, and are used only where the inputs that they follow from cannot be
    made constants. If `signed`, that is left to the caller, by `ValueNeeded`.
    """
    if not isinstance(values, Node):
        return list(values or ())
    if (found := shape_value(values)) is not None and not any(type(x) is Ratio for x in found.flat):
        return found.ravel().tolist()
    inputs = [source for source in ancestors([values]) if source.op is ops.input]
    if signed or can_be_constants.get()(inputs) or values.tensor_type.is_open:
        return numbers(values)
    return [_element(values, position) for position in range(values.size)]


def _element(values: Node, position: int) -> Dim:
    """Most of a shape that depends on values is usually fixed, or follows from other sizes."""
    while values.op in (ops.reshape, ops.concat, ops.item) and values.size > 1:
        if values.op is ops.item and (call := values.operands[0]).op is ops.call:
            values = call.attrs.body.inline(call.operands)[values.attrs.index]
        elif values.op is ops.reshape:
            (values,) = values.operands
        elif values.op is ops.concat and values.ndim == 1:
            for values in values.operands:  # noqa: B020
                if position < values.size:
                    break
                position -= values.size
        else:
            break
    if (found := shape_value(values)) is not None:
        return found.flat[position]
    while values.op is ops.reshape or (values.op is ops.cast and values.operands[0].dtype.kind == "i"):
        (values,) = values.operands
    return _bound_size(values, position)


def _bound_size(values: Node, position: int) -> Dim:
    """One symbol for all the shapes that use an element, so that they are seen to agree."""
    made = current_assumptions().sizes_from
    if (values, position) not in made:
        made[values, position] = ops.size_from(span_of(ops.reshape_to(values, (values.size,)), 0, position, 1))
    return made[values, position]


def size(value: Node | int) -> Dim:
    return sizes(scalar(value))[0] if isinstance(value, Node) else value


def numbers(values: Node | Sequence[float] | None) -> list[Any]:
    """A list that older opsets give as an attribute, and newer ones as an input. It is empty if it was left out."""
    return known(values).ravel().tolist() if isinstance(values, Node) else list(values or ())


def number(value: Node | float) -> Any:
    return known(scalar(value)).item() if isinstance(value, Node) else value


def scalar(node: Node) -> Node:
    """Exporters write a scalar with any number of axes."""
    if not require(node.size == 1):
        raise ShapeError(f"one element is needed here, not {node.type}")
    return ops.reshape_to(node, ())


def one_of(name: str, value: str, choices: Mapping[str, T]) -> T:
    """What `choices` holds for the value of the attribute `name`."""
    if value not in choices:
        raise UnsupportedError(f"{name} is {value!r}, which is none of {', '.join(map(repr, choices))}")
    return choices[value]
