"""A graph, ready to be called."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphc import ops
from graphc.dlpack import as_array
from graphc.errors import DTypeError, GraphcError, ShapeError
from graphc.ir import Array, Graph, TensorType, kind_of
from graphc.locks import fork_proof_lock
from graphc.rewrite import Pipeline, find_backend

from .dispatch import Forwarder
from .executable import Executable
from .optimizing import optimized
from .phases import showing_progress
from .plan import Action, CallPlan

_COMPILING = fork_proof_lock()


def build(
    graph: Graph,
    opt_level: int = 2,
    backend: str = "llvm",
    passes: Pipeline | None = None,
    then: Callable[[Graph], Graph] = lambda graph: graph,
) -> Executable:
    """`then` gets the optimized graph, and gives the one to compile."""
    compile_graph = find_backend(backend)
    with _COMPILING, showing_progress(graph.name):
        return compile_graph(then(optimized(graph, opt_level, passes)))


class Compiled(Forwarder):
    """Call it with arrays, by position or by name. One result comes bare, and several as a tuple."""

    def __init__(self, graph: Graph, opt_level: int = 2, backend: str = "llvm", passes: Pipeline | None = None) -> None:
        self._backend = backend
        self.executable = build(_without_stable_inputs(graph), opt_level, backend, passes)
        self.forward_to(self.executable.entry(plain_plan(graph), partial(_checked_call, self.executable)))

    @property
    def graph(self) -> Graph:
        """The graph as optimized."""
        return self.executable.graph

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.graph.input_names

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.graph.output_names

    def __reduce__(self) -> tuple[object, ...]:
        return Compiled, (self.graph, 0, self._backend)

    def __repr__(self) -> str:
        return f"<compiled {self.graph!r}>"


def _without_stable_inputs(graph: Graph) -> Graph:
    """A caller's array can change in place, unseen, so nothing may be kept from one call to the next."""
    if not any(node.attrs.stable for node in graph.inputs):
        return graph
    inputs = [ops.input(type=node.type, name=node.attrs.name) for node in graph.inputs]
    return graph.with_outputs(graph.inline(inputs), inputs)


def plain_plan(graph: Graph, bare: bool = True) -> CallPlan:
    """Takes the inputs by position, and returns a tuple of the outputs; or, if `bare`, a lone one by itself."""
    plan = CallPlan(len(graph.inputs))
    for position, node in enumerate(graph.inputs):
        argument = plan.add(Action.ARGUMENT, detail=position)
        plan.add(Action.ARRAY, argument, detail=node.type)
        plan.add(Action.FEED, argument, detail=position)
    return plan.returning(len(graph.outputs), bare)


def _checked_call(executable: Executable, /, *args: object, **kwargs: object) -> object:
    graph = executable.graph
    values = bind_inputs(graph.input_names, args, kwargs)
    outputs = executable(
        *(as_input(name, values[name], node.tensor_type) for name, node in zip(graph.input_names, graph.inputs))
    )
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def bind_inputs(names: tuple[str, ...], args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, Any]:
    listed = f"the inputs are: {', '.join(names) or 'none'}"
    if any(isinstance(argument, dict) for argument in args):
        raise DTypeError(f"inputs go by position or by name, so write f(**feeds), not f(feeds); {listed}")
    if len(args) > len(names):
        raise GraphcError(f"{len(args)} inputs were given, but {listed}")
    values = dict(zip(names, args))
    for name in kwargs:
        if name not in names or name in values:
            raise GraphcError(f"the input {name!r} {'was given twice' if name in values else 'is unknown'}; {listed}")
    values |= kwargs
    if missing := [name for name in names if name not in values]:
        raise GraphcError(f"no value was given for {', '.join(map(repr, missing))}; {listed}")
    return values


def as_input(name: str, value: Any, type: TensorType) -> Array:
    """An array must have the input's dtype. Python numbers, and lists of them, are converted within their kind."""
    try:
        array = as_array(value)
        if not hasattr(value, "dtype") and array.dtype.kind in {"f": "iuf", "b": "b"}.get(kind_of(type.dtype), "iu"):
            array = np.asarray(value, type.dtype)
    except (ValueError, OverflowError) as error:
        raise DTypeError(f"the input {name!r} must be {type}: {error}") from None
    given = f"{array.dtype.name}[{','.join(map(str, array.shape))}]"
    if array.dtype.name != type.dtype.name:
        raise DTypeError(
            f"the input {name!r} must be {type}, not {given}; convert it with .astype({type.dtype.name!r})"
        )
    if array.shape != type.shape:
        raise ShapeError(f"the input {name!r} must be {type}, not {given}")
    return array.astype(type.dtype, copy=False)
