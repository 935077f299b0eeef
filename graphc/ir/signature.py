"""A graph with open sizes as its caller sees it: where each symbol gets its value, and what must hold of them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from graphc.errors import ShapeError

from .graph import Graph
from .node import Node
from .sizes import Assumptions, Condition, Size, Symbol, assuming, current_assumptions, is_open, substitute, symbols_of
from .sizes.polynomial import lone_atom
from .types import Shape

_LEADING_HINT, _IMAGE_HINT, _INNER_HINT, _VECTOR_HINT = 8, 160, 64, 4096


def binding_axes(graph: Graph) -> dict[Symbol, tuple[int, int]]:
    """For each symbol, the first input, and its axis, whose size is just that symbol."""
    found: dict[Symbol, tuple[int, int]] = {}
    for position, node in enumerate(graph.inputs):
        for axis, size in enumerate(node.shape):
            if type(name := lone_atom(size)) is Symbol:
                found.setdefault(name, (position, axis))
    return found


def bound_by(node: Node) -> list[Symbol]:
    """The symbols that get their values from the node's first operands."""
    return [name for size in node.attrs.binds for name in symbols_of(size)] if node.op.binds_sizes else []


def counter_of(node: Node) -> Size | None:
    """The size that is the number of the step, in the body of a loop that has one."""
    return counter if type(counter := node.attrs.get("counter")) is Size else None


def has_counters(graph: Graph) -> bool:
    return any(counter_of(node) is not None for node in graph.walk())


def in_body_of(node: Node) -> AbstractContextManager[object]:
    """What is assumed in the node's graphs."""
    if (counter := counter_of(node)) is None:
        return nullcontext()
    return assuming(current_assumptions().in_loop(counter, node.attrs.length))


def step_requirements(loop: Node) -> list[Condition]:
    """What the body of a loop requires of its counter, and the loop's length does not prove."""
    counter = counter_of(loop)
    assert counter is not None
    inner = current_assumptions().in_loop(counter, loop.attrs.length)
    inner.records, known = True, len(inner.conditions)
    with assuming(inner):
        require_again(loop.attrs.body, inner)
    return inner.conditions[known:]


def requirements(graph: Graph) -> list[Condition]:
    """All that must hold of the sizes: the graph's own conditions, and what its ops require."""
    if graph._requirements is None:
        with assuming(Assumptions(records=True)) as assumptions:
            require_again(graph, assumptions)
        graph._requirements = tuple(assumptions.conditions)
    return list(graph._requirements)


def bound_within(graph: Graph) -> list[Symbol]:
    """The symbols that depend on values, once for each node that binds them."""
    return [name for node in graph.walk() for name in bound_by(node)] if graph.symbols else []


def with_requirements(graph: Graph) -> Graph:
    """With what its ops require of the caller's sizes as its own conditions, since a pass may drop such an op."""
    bound = set(bound_within(graph))
    return graph.with_conditions(
        [c for c in requirements(graph) if c.symbols.isdisjoint(bound) or c in graph.conditions]
    )


def require_again(graph: Graph, assumptions: Assumptions) -> None:
    """Infers each type again, for the sake of what that requires."""
    if graph.symbols:
        for condition in graph.conditions:
            assumptions.add(condition)
        for node in (*graph.inputs, *graph.nodes):
            if not (names := bound_by(node)):
                _require_for(node, assumptions)
                continue
            # An earlier node may have bound the same name, and what was required then does not hold here.
            others = [condition for condition in assumptions.conditions if condition.symbols.isdisjoint(names)]
            with assuming(Assumptions(others, examples=assumptions.examples, records=True)) as own:
                _require_for(node, own)
            for condition in own.conditions:
                assumptions.add(condition)


def _require_for(node: Node, assumptions: Assumptions) -> None:
    with node.site():
        node.op.infer(*[operand.type for operand in node.operands], **vars(node.attrs))
    if (counter := counter_of(node)) is not None:
        for condition in step_requirements(node):
            if condition.symbols.isdisjoint(symbols_of(counter)):
                assumptions.add(condition)
        return
    for body in node.attrs.values():
        if isinstance(body, Graph):
            require_again(body, assumptions)


def typical_sizes(shapes: Iterable[Shape]) -> dict[Symbol, int]:
    """Hints for symbols that have none, from their places in the inputs."""
    hints: dict[Symbol, int] = {}
    for shape in shapes:
        for axis, size in enumerate(shape):
            if type(name := lone_atom(size)) is Symbol:
                hints.setdefault(name, _typical_size(shape, axis))
    return hints


def _typical_size(shape: Shape, axis: int) -> int:
    if axis == 0:
        return (
            _VECTOR_HINT
            if len(shape) == 1
            else _INNER_HINT
            if len(shape) == 2 and not is_open(shape[1])
            else _LEADING_HINT
        )
    return _IMAGE_HINT if len(shape) == 4 and axis > 1 and not is_open(shape[1]) and shape[1] <= 4 else _INNER_HINT


def assumptions_of(graph: Graph) -> Assumptions:
    """For passes and back ends."""
    return Assumptions(graph.conditions, typical_sizes(node.shape for node in graph.inputs) | graph.hints)


def sizes_of_call(graph: Graph, shapes: Sequence[Shape]) -> dict[Symbol, int]:
    """The value of each symbol, given the shapes of the inputs. Raises if those do not fit the graph's."""
    for name, node, shape in zip(graph.input_names, graph.inputs, shapes, strict=True):
        if len(shape) != node.ndim or any(not is_open(a) and a != b for a, b in zip(node.shape, shape)):
            raise ShapeError(f"the input {name!r} must be {node.type}, not {node.tensor_type.with_shape(shape)}")
    values = {name: shapes[position][axis] for name, (position, axis) in binding_axes(graph).items()}
    for name, node, shape in zip(graph.input_names, graph.inputs, shapes):
        for axis, (size, given) in enumerate(zip(node.shape, shape)):
            if (wanted := substitute(size, values)) != given:
                raise ShapeError(
                    f"axis {axis} of the input {name!r} has the size {given}, but must have {size} = {wanted}: "
                    f"{describe_sizes(graph, symbols_of(size), values)}"
                )
    return values


def check_conditions(graph: Graph, conditions: Iterable[Condition], values: Mapping[Symbol, int]) -> None:
    """Those that mention a symbol with no value yet are left for later."""
    for condition in conditions:
        if condition.substituted(values) is False:
            raise ShapeError(f"{graph.name} needs {condition}, but {describe_sizes(graph, condition.symbols, values)}")


def signature_of(graph: Graph) -> Graph:
    """Its inputs and all its requirements, without its nodes."""
    return Graph(graph.inputs, [], name=graph.name, conditions=requirements(graph))


def admits(signature: Graph, shapes: Sequence[Shape]) -> bool:
    try:
        check_conditions(signature, signature.conditions, sizes_of_call(signature, shapes))
    except ShapeError:
        return False
    return True


def describe_sizes(graph: Graph, symbols: Iterable[Symbol], values: Mapping[Symbol, int]) -> str:
    axes = binding_axes(graph)

    def source(name: Symbol) -> str:
        return f" (axis {axes[name][1]} of the input {graph.input_names[axes[name][0]]!r})" if name in axes else ""

    return " and ".join(f"{name} is {values[name]}{source(name)}" for name in sorted(symbols) if name in values)
