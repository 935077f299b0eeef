"""What flows between ONNX nodes, and the values that must be known while a graph is built."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from graphc import ops
from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import Array, Node, ancestors, evaluate

T = TypeVar("T")


class TensorSequence(tuple[Node, ...]):
    """An ONNX sequence. Its length is known, so it leaves no trace in the graph."""


Value: TypeAlias = Node | TensorSequence | None
Integers: TypeAlias = Node | Sequence[int] | None
"""An input, or in older opsets an attribute."""
Subgraph: TypeAlias = Callable[..., list[Any]]
"""A graph attribute: calling it on values builds its nodes, and gives its outputs."""


class ValueNeeded(UnsupportedError):
    """A shape, or the structure of the graph, depends on the values of `inputs`."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        names = ", ".join(repr(node.attrs.name) for node in inputs if node.attrs.name)
        super().__init__(f"a shape depends on the values of {names or 'variables of a loop'}")
        self.inputs = inputs


def known(node: Node) -> Array:
    """The node's value. The importer answers `ValueNeeded` by starting again with those inputs as constants."""
    if (value := ops.value_of(node)) is not None:
        return value
    if inputs := [source for source in ancestors([node]) if source.op is ops.input]:
        raise ValueNeeded(inputs)
    return evaluate([node])[0]


def numbers(values: Node | Sequence[float] | None) -> list[Any]:
    """A list that older opsets give as an attribute, and newer ones as an input. It is empty if it was left out."""
    return known(values).ravel().tolist() if isinstance(values, Node) else list(values or ())


def number(value: Node | float) -> Any:
    return known(scalar(value)).item() if isinstance(value, Node) else value


def scalar(node: Node) -> Node:
    """Exporters write a scalar with any number of axes."""
    if node.size != 1:
        raise ShapeError(f"one element is needed here, not {node.type}")
    return ops.reshape_to(node, ())


def one_of(name: str, value: str, choices: Mapping[str, T]) -> T:
    """What `choices` holds for the value of the attribute `name`."""
    if value not in choices:
        raise UnsupportedError(f"{name} is {value!r}, which is none of {', '.join(map(repr, choices))}")
    return choices[value]
