"""What flows between ONNX nodes, and the values that must be known while a graph is built."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

from graphc import ops
from graphc.analysis.shape_values import Ratio, guarded_value, shape_value
from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import INT64, Array, Dim, Graph, Node, TensorType, ancestors, evaluate, specialize
from graphc.ir.graph import symbols_in
from graphc.ir.sizes import Assumptions, as_dim, current_assumptions, larger, require, structurally
from graphc.ir.sizes.polynomial import of_atom
from graphc.ops.slicing import span_of

T = TypeVar("T")


class TensorSequence(tuple[Node, ...]):
    """An ONNX sequence. Its length is known, so it leaves no trace in the graph."""


Value: TypeAlias = Node | TensorSequence | None
Integers: TypeAlias = Node | Sequence[int] | None
"""An input, or in older opsets an attribute."""
Subgraph: TypeAlias = Callable[..., list[Any]]
"""A graph attribute: calling it on values builds its nodes, and gives its outputs."""
Integer: TypeAlias = Dim | Node
"""A number that follows from sizes alone, or else an int64 scalar."""

MAX_DECIDING_ELEMENTS = 256


class Constants(NamedTuple):
    """Which inputs become constants where they decide a size that could also be found at run time."""

    names: Container[str | None] = ()
    exact: bool = False
    """Whether they do so wherever they can, and not only where they look like a shape."""
    loop_variables: bool = True
    """Unrolling makes those known."""


constants: ContextVar[Constants] = ContextVar("constants")


class ValueNeeded(UnsupportedError):
    """A shape, or the structure of the graph, depends on the values of `inputs`."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        names = ", ".join(repr(node.attrs.name) for node in inputs if node.attrs.name)
        super().__init__(f"a shape depends on the values of {names or 'variables of a loop'}")
        self.inputs = inputs


def inputs_behind(nodes: Sequence[Node], assumptions: Assumptions | None = None) -> list[Node]:
    """The inputs on whose values these depend, also through the sizes that depend on values."""
    return [node for node in _sources(nodes, assumptions) if node.op is ops.input]


def _sources(nodes: Sequence[Node], assumptions: Assumptions | None = None) -> dict[Node, None]:
    bindings, found = (assumptions or current_assumptions()).bindings, dict[Node, None]()
    while nodes:
        found |= dict.fromkeys(new := ancestors(nodes, stop=found))
        names = {name for node in new for name in symbols_in(node.attrs)} if bindings else set()
        nodes = [binding.value for name, binding in bindings.items() if name in names and binding.value not in found]
    return found


def prefer_constants(nodes: Sequence[Node], *, only_if_exact: bool = False) -> None:
    """Raises `ValueNeeded` if the inputs that these follow from are to be constants."""
    policy = constants.get()
    if only_if_exact and not policy.exact:
        return
    sources = _sources(nodes)
    inputs = [node for node in sources if node.op is ops.input]
    if not all(node.attrs.name for node in inputs):
        is_wanted = policy.loop_variables
    else:
        is_wanted = all(node.attrs.name in policy.names for node in inputs) and (
            policy.exact or all(map(_is_small, sources))
        )
    if inputs and is_wanted:
        raise ValueNeeded(inputs)


def _is_small(node: Node) -> bool:
    type = node.type
    return not isinstance(type, TensorType) or (not type.is_open and type.size <= MAX_DECIDING_ELEMENTS)


@contextmanager
def loop_variables_stay(stay: bool) -> Iterator[None]:
    """Whether a size that depends on one is found at run time, in place of asking for the loop to be unrolled."""
    policy = constants.get()
    token = constants.set(policy._replace(loop_variables=policy.loop_variables and not stay))
    try:
        yield
    finally:
        constants.reset(token)


def settled(node: Node) -> Array | None:
    """The node's value, if it is the same in every call."""
    if (value := ops.value_of(node)) is not None:
        return value
    if (value := shape_value(node)) is not None:
        return None if value.dtype == object else value
    varies = any(source.op is ops.input or symbols_in(source.attrs) for source in ancestors([node]))
    return None if varies else evaluate([node])[0]


def folded(node: Node) -> Node:
    """A constant, if the value is the same in every call."""
    return node if (value := settled(node)) is None else ops.constant(value=value)


def known(node: Node) -> Array:
    """The node's value. The importer answers `ValueNeeded` by starting again with those inputs as constants.

    Open sizes that it follows from are fixed, under a guard.
    """
    if (value := settled(node)) is not None:
        return value
    if inputs := inputs_behind([node]):
        raise ValueNeeded(inputs)
    sources, bindings = ancestors([node]), current_assumptions().bindings
    fixed = {
        name: int(known(bindings[name].value)) if name in bindings else int(of_atom(name))
        for name in sorted({name for source in sources for name in symbols_in(source.attrs)})
    }
    return evaluate(specialize(Graph([], [node]), fixed).outputs)[0]


def truth(predicate: Node) -> bool:
    """As `known`, but a comparison of sizes is guarded as that, and the sizes stay open."""
    predicate = scalar(predicate)
    value = None if inputs_behind([predicate]) else guarded_value(predicate)
    return bool(known(predicate) if value is None else value)


def integers(values: Integers) -> list[Integer]:
    """As `numbers`, for those that may be open sizes, or depend on values."""
    if not isinstance(values, Node):
        return list(values or ())
    if (found := shape_value(values)) is None:
        found = settled(values)
    if found is not None and not any(type(x) is Ratio for x in found.flat):
        return found.ravel().tolist()
    prefer_constants([values])
    if values.tensor_type.is_open:
        values = ops.reshape_to(values, (int(values.size),))
    return [_element(values, position) for position in range(values.size)]


def integer(value: Node | int) -> Integer:
    return integers(scalar(value))[0] if isinstance(value, Node) else value


def _element(values: Node, position: int) -> Integer:
    """Most of a shape that depends on values is usually fixed, or follows from other sizes."""
    while (found := shape_value(values)) is None and (part := _origin_of(values, position)):
        values, position = part
    if found is not None and type(found.flat[position]) is not Ratio:
        return as_dim(found.flat[position])
    made = current_assumptions().sizes_from
    if (values, position) not in made:  # one node for all its readers, so that their sizes are seen to agree
        made[values, position] = ops.astype(element_of(values, position), INT64)
    return made[values, position]


def element_of(values: Node, position: int) -> Node:
    """A scalar that depends on no more than that element does, as far as copies go."""
    while part := _origin_of(values, position):
        if part[0].dtype != values.dtype:
            break
        values, position = part
    return scalar(span_of(ops.reshape_to(values, (values.size,)), 0, position, 1))


def _origin_of(values: Node, position: int) -> tuple[Node, int] | None:
    """Where an element was copied from."""
    op, operands, made = values.op, values.operands, current_assumptions().sizes_from
    if op is ops.item and (call := operands[0]).op is ops.call:
        if call not in made:
            made[call] = call.attrs.body.inline(call.operands)
        return made[call][values.attrs.index], position
    if any(isinstance(x.type, TensorType) and x.type.is_open for x in operands):
        return None
    if op is ops.reshape or (op is ops.cast and operands[0].dtype.kind == "i" and values.dtype == INT64):
        return operands[0], position
    if op is ops.concat and values.ndim == 1:
        for part in operands:
            if position < part.size:
                return part, position
            position -= part.size
    return None


def as_size(value: Integer, bound: Dim | None = None) -> Dim:
    """A call fails if the value is negative."""
    if not isinstance(value, Node):
        return value
    made = current_assumptions().sizes_from
    if value not in made:
        made[value] = ops.size_from(value, bound)
    return made[value]


def is_size(value: Node) -> bool:
    """Whether a size has been made of it. Taking that one keeps shapes that use the value alike."""
    return value in current_assumptions().sizes_from


def positive_size(value: Integer) -> Dim:
    """The value, or 0 if that is negative."""
    if not isinstance(value, Node):
        with structurally():  # a guard would cost a variant for each sign
            return larger(value, 0)
    made = current_assumptions().sizes_from
    if value not in made and (value, "positive") not in made:
        made[value, "positive"] = ops.size_from(ops.maximum(value, 0))
    return made[value] if value in made else made[value, "positive"]


def as_node(value: Integer) -> Node:
    return value if isinstance(value, Node) else ops.weak_as(value, INT64)


def sizes(values: Integers) -> list[Dim]:
    return [as_size(value) for value in integers(values)]


def size(value: Node | int) -> Dim:
    return as_size(integer(value))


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
