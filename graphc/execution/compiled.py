"""A graph, ready to be called."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from graphc import ops
from graphc._collector import collector_paused
from graphc.dlpack import as_array
from graphc.errors import DTypeError, GraphcError, OpenSizeError, ShapeError
from graphc.ir import Array, Graph, TensorType, kind_of
from graphc.ir.limits import check_limits
from graphc.ir.signature import admits, binding_axes, signature_of, with_requirements
from graphc.ir.sizes import assuming, is_open
from graphc.locks import fork_proof_lock
from graphc.rewrite import Pipeline, find_backend
from graphc.rewrite.registry import backend_takes_open_sizes

from .dispatch import Forwarder
from .executable import Executable
from .lapack import with_lapack
from .opening import Dynamic, axes_of, named_axes
from .optimizing import optimized
from .per_shape import PerShape, as_plugins_take, ops_take_open_sizes, takes_open_sizes
from .phases import showing_progress
from .plan import Action, CallPlan
from .schedules import options_of

_COMPILING = fork_proof_lock()
_SWITCH_SECONDS = 2e-4


@contextmanager
def compiling(name: str) -> Iterator[None]:
    with _COMPILING, assuming(None), showing_progress(name), collector_paused(), _switching_often():
        yield


@contextmanager
def _switching_often() -> Iterator[None]:
    """A compile's other threads need the interpreter only between calls into LLVM or NumPy, and must not wait long."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
    try:
        yield
    finally:
        sys.setswitchinterval(interval + 1e-7)  # it is rounded down to a microsecond


def build(
    graph: Graph,
    opt_level: int = 2,
    backend: str = "llvm",
    passes: Pipeline | None = None,
    then: Callable[[Graph], Graph] = lambda graph: graph,
    keeps_graph: bool = True,
) -> Executable:
    """`then` gets the optimized graph, and gives the one to compile. `keeps_graph` puts it in the disk cache."""
    compile_graph = find_backend(backend)
    check_limits(graph)  # before anything recurses into it
    if graph.symbols:
        if binding_axes(graph) and not (takes_open_sizes(opt_level, backend, passes) and ops_take_open_sizes(graph)):
            return PerShape(graph, partial(build, opt_level=opt_level, backend=backend, passes=passes, then=then))
        if not backend_takes_open_sizes(backend):
            raise OpenSizeError(
                f"{graph.name} has sizes that depend on values, which the {backend} back end does not take"
            )
        graph = with_requirements(graph)
    with compiling(graph.name):
        if getattr(compile_graph, "calls_lapack", False):
            graph = with_lapack(graph)
        graph = then(optimized(as_plugins_take(graph, backend), opt_level, passes, keeps_graph))
        return compile_graph(graph, **options_of(backend))


class Compiled(Forwarder):
    """Call it with arrays, by position or by name. One result comes bare, and several as a tuple."""

    def __init__(
        self,
        graph: Graph,
        opt_level: int = 2,
        backend: str = "llvm",
        passes: Pipeline | None = None,
        dynamic: Dynamic = None,
    ) -> None:
        check_open_axes(graph, dynamic)
        graph, compile = (
            _without_stable_inputs(graph),
            partial(build, opt_level=opt_level, backend=backend, passes=passes),
        )
        exact = PerShape(graph, compile) if binding_axes(graph) else None
        self.executable = exact if exact and dynamic is False else compile(graph)
        self._recipe = (graph, opt_level, backend, passes, dynamic) if exact else (self.graph, 0, backend)
        run = partial(_run_fitting, self.executable, signature_of(graph), exact) if exact else self.executable
        self.forward_to(self.executable.entry(plain_plan(graph), partial(_checked_call, self.graph, run)))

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
        return Compiled, self._recipe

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


def check_open_axes(graph: Graph, dynamic: Dynamic) -> None:
    """A graph's types say which axes are open. One that was built for a fixed size cannot be opened afterwards."""
    inputs = dict(zip(graph.input_names, graph.inputs))
    for name, axes in named_axes(dynamic).items():
        if name not in inputs:
            raise GraphcError(
                f"dynamic names {name!r}, which is unknown; the inputs are: {', '.join(inputs) or 'none'}"
            )
        for axis in axes_of(name, axes, inputs[name].ndim):
            if not is_open(inputs[name].shape[axis]):
                raise ShapeError(
                    f"dynamic cannot open axis {axis} of {name!r}, which the graph fixes: {inputs[name].type}"
                )


def _run_fitting(executable: Executable, signature: Graph, exact: Executable, *inputs: Array) -> list[Array]:
    """Shapes that the open code refuses may be right, if a size of 1 broadcasts. If not, `exact` says why."""
    return (executable if admits(signature, [array.shape for array in inputs]) else exact)(*inputs)


def _checked_call(graph: Graph, executable: Callable[..., list[Array]], /, *args: object, **kwargs: object) -> object:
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
        kinds = {"c": "iufc", "f": "iuf", "b": "b"}.get(kind_of(type.dtype), "iu")
        if not hasattr(value, "dtype") and array.dtype.kind in kinds:
            array = np.asarray(value, type.dtype)
    except (ValueError, OverflowError) as error:
        raise DTypeError(f"the input {name!r} must be {type}: {error}") from None
    given = f"{array.dtype.name}[{','.join(map(str, array.shape))}]"
    if array.dtype.name != type.dtype.name:
        raise DTypeError(
            f"the input {name!r} must be {type}, not {given}; convert it with .astype({type.dtype.name!r})"
        )
    if array.ndim != type.ndim or any(not is_open(size) and size != own for size, own in zip(type.shape, array.shape)):
        raise ShapeError(f"the input {name!r} must be {type}, not {given}")
    return array.astype(type.dtype, copy=False)
