"""`graphc.trace` on PyTorch code."""

import functools
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from graphc import ops
from graphc.errors import TraceError, TraceWarning, UnsupportedError
from graphc.execution import Action, CallPlan, Executable, Miss, build
from graphc.execution.dispatch import Dispatcher, Variant
from graphc.execution.opening import Dynamic, OpeningPolicy
from graphc.execution.per_shape import takes_open_sizes
from graphc.ir import Graph
from graphc.rewrite import Pipeline
from graphc.tracing.function import check_names, parameter_names
from graphc.tracing.pytorch import holds_tensors

from . import tensors
from .arguments import Arguments
from .exporting import EXPORTING, Export, export, is_exporting
from .state import HOOKS_OF_ALL_MODULES, Holder, State
from .templates import TemplateFollower
from .weights import Weights

_STORM, _MAX_EXPORTS = 8, 64


class _Compiled:
    """An export, with its code for the present weights."""

    def __init__(self, exported: Export, key: object, state: State, compile: Callable[[Graph], Executable]) -> None:
        self.export, self.key, self.weights = exported, key, Weights(exported.written)
        self._kept = [x for x in state.objects.values() if not isinstance(x, torch.Tensor)]  # the key has their ids
        self._compile, self._executables = compile, dict[frozenset[int], Executable]()

    def executable(self, weights: Sequence[int]) -> Executable:
        graph, stable = self.export.program.graph, frozenset(weights) - self.weights.live
        if stable not in self._executables:
            inputs = [x.with_operands([], {"stable": at in stable}) for at, x in enumerate(graph.inputs)]
            self._executables = {stable: self._compile(graph.with_outputs(graph.inline(inputs), inputs))}
        return self._executables[stable]


class _Binding(Variant):
    def __init__(self, plan: CallPlan, compiled: _Compiled, executable: Executable, state: State) -> None:
        self.plan, self.compiled, self.executable, self.state = plan, compiled, executable, state


class TracedModule(Dispatcher[_Binding]):
    """A module, or a function of tensors, that is exported and compiled for each new kind of call."""

    def __init__(
        self,
        function: Callable[..., Any],
        opt_level: int = 2,
        backend: str = "llvm",
        passes: Pipeline | None = None,
        dynamic: Dynamic = None,
        otherwise: Callable[..., object] | None = None,
    ) -> None:
        """`otherwise` gets the calls that hold no tensor. Without it, their arrays are taken as tensors."""
        super().__init__()
        self._otherwise = otherwise
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, (opt_level, backend, passes, dynamic)
        self._signature = function.forward if isinstance(function, torch.nn.Module) else function
        self._policy = OpeningPolicy(dynamic, takes_open_sizes(opt_level, backend, passes))
        check_names(self._signature, self._policy.named)
        self._compile = functools.partial(build, opt_level=opt_level, backend=backend, passes=passes)
        self._compiled: list[_Compiled] = []
        self._exports = 0

    def __repr__(self) -> str:
        return f"<traced {getattr(self._function, '__name__', type(self._function).__name__)}>"

    def __reduce__(self) -> tuple[object, ...]:
        return TracedModule, (self._function, *self._options)

    def refresh(self) -> None:
        """Has the next call read all weights again, after a write that cannot be seen, such as one to `.data`."""
        for compiled in self._compiled:
            compiled.weights.suspect()

    def graph(self, /, *args: object, **kwargs: object) -> Graph:
        """The graph for these arguments, with the state's tensors as constants. Its outputs are the results alone."""
        args, kwargs = tensors.with_tensors((args, kwargs))
        with EXPORTING:
            _, arguments, state = self._examined(args, kwargs)
            attempt = functools.partial(export, self._function, tuple(kwargs), arguments, state)
            exported = OpeningPolicy(self._policy.dynamic).first_success(attempt)
        if (program := exported.program).draws:
            raise UnsupportedError(
                "the code draws PyTorch's random numbers, which no graph can hold; call eval() first"
            )
        inputs = program.graph.inputs[: len(arguments.tensors)]
        outputs = program.graph.inline([*inputs, *(ops.const(tensors.as_array(x)) for x in state.tensors.values())])
        graph, results = program.graph, program.in_pytorchs_order(outputs)[exported.first_output :]
        return Graph(inputs, results, name=graph.name, conditions=graph.conditions, hints=graph.hints)

    def _call(self, /, *args: object, **kwargs: object) -> object:
        if _is_in_a_trace():  # it becomes part of the outer graph
            return self._function(*args, **kwargs)
        if self._otherwise and not holds_tensors((args, kwargs)):
            return self._otherwise(*args, **kwargs)
        if any(isinstance(value, np.ndarray) for value in pytree.tree_leaves((args, kwargs))):
            args, kwargs = tensors.with_tensors((args, kwargs))
            return self(*args, **kwargs)
        return super()._call(*args, **kwargs)

    def _examined(self, args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[CallPlan, Arguments, State]:
        plan, names = CallPlan(len(args), tuple(kwargs)), [*parameter_names(self._signature, len(args)), *kwargs]
        arguments = Arguments(plan, list(zip(names, [*args, *kwargs.values()])))
        state = State(self._function, *arguments.callables, HOOKS_OF_ALL_MODULES)
        for path, tensor in state.tensors.items():
            tensors.check_tensor(tensor, path)
        return plan, arguments, state

    def _first_call(self, args: tuple[object, ...], kwargs: dict[str, object], miss: Miss) -> object:
        with EXPORTING:
            plan, arguments, state = self._examined(args, kwargs)
            _guard_modes(plan)
            compiled = self._compiled_for(tuple(kwargs), arguments, state, miss)
            weights = dict(enumerate(state.tensors.values(), len(arguments.tensors)))
            has_changed = compiled.weights.update(weights)
            _complete(plan, compiled, arguments, state)
            outdated = [
                x for x in self._variants if x.compiled is compiled and (has_changed or not x.state.is_current())
            ]
        self._forget([*outdated, *(each for each in self._variants if each.compiled not in self._compiled)])
        binding = _Binding(plan, compiled, compiled.executable(list(weights)), state)
        try:
            with EXPORTING:  # another thread's stand-ins would fail the guards
                result = self._follow(binding, (*args, *kwargs.values()))
        finally:
            self._prefer(binding)
        if type(result) is not Miss:
            return result
        if result.step.action is Action.APART:
            raise TraceError(
                f"the code writes to {result.step.subject}, so that may share no memory with another tensor"
            )
        raise TraceError(f"{result.step.subject} changed while the call was being compiled")

    def _compiled_for(self, keywords: tuple[str, ...], arguments: Arguments, state: State, miss: Miss) -> _Compiled:
        """An earlier export serves if only the tensors have changed, to ones that it admits."""
        key = keywords, arguments.description, state.description, torch.get_default_dtype()
        inputs = [*(found.value for found in arguments.tensors), *state.tensors.values()]
        for compiled in self._compiled:
            if compiled.key == key and compiled.export.admits(inputs):
                return compiled
        exported = self._policy.first_success(functools.partial(export, self._function, keywords, arguments, state))
        compiled = _Compiled(exported, key, state, self._compile)
        self._compiled = [compiled, *self._compiled[: _MAX_EXPORTS - 1]]
        self._note_export(miss)
        return compiled

    def _note_export(self, miss: Miss) -> None:
        self._exports += 1
        if self._exports == _STORM:
            message = f"{self!r} has been exported {_STORM} times, this time because {miss.step.subject} changed"
            warnings.warn(f"{message}; keep what changes often in a tensor", TraceWarning, stacklevel=6)


def _is_in_a_trace() -> bool:
    """Of this thread. PyTorch's `is_compiling` is also true while another thread exports."""
    if torch.compiler.is_dynamo_compiling() or is_exporting.get():
        return True
    return bool(torch.compiler.is_compiling()) and torch._guards.active_fake_mode() is not None


def _guard_modes(plan: CallPlan) -> None:
    """PyTorch's settings that change what code computes."""
    if torch.is_autocast_enabled("cpu"):
        raise UnsupportedError("graphc.trace does not follow torch.autocast; trace with opt_level=3 for graphc's own")
    autocast = plan.add(Action.CALL, plan.add(Action.LITERAL, detail="cpu"), detail=torch.is_autocast_enabled)
    plan.add(Action.IS, autocast, detail=False, subject="autocast")
    dtype = plan.add(Action.CALL, detail=torch.get_default_dtype)
    plan.add(Action.IS, dtype, detail=torch.get_default_dtype(), subject="the default dtype")


def _complete(plan: CallPlan, compiled: _Compiled, arguments: Arguments, state: State) -> None:
    """Adds the rest to a plan that has taken the arguments apart."""
    exported, inputs = compiled.export, compiled.export.program.graph.inputs
    state.guard(plan)
    compiled.weights.guard(plan)
    given, arrays = [found.register for found in arguments.tensors], {}
    for position, (tensor, register, path) in enumerate(arguments.tensors):
        arrays[position] = tensors.feed(plan, register, tensor, inputs[position].tensor_type, position, path)
    for position, (path, tensor) in enumerate(state.tensors.items(), len(given)):
        given.append(plan.add(Action.LITERAL, detail=tensor))
        arrays[position] = compiled.weights.feed(plan, position, given[-1], tensor, inputs[position].tensor_type, path)
    for position, strides in exported.strides.items():
        tensors.require_strides(plan, given[position], strides, f"the layout of {inputs[position].attrs.name}")
    if written := list(exported.written):
        others = [array for position, array in arrays.items() if position not in written]
        subject = " or ".join(inputs[position].attrs.name for position in written[:3])
        plan.add(
            Action.APART, *(arrays[position] for position in written), *others, detail=len(written), subject=subject
        )
    results = exported.program.run(plan)
    for position, place in exported.written.items():
        plan.add(Action.CALL, given[position], results[place], detail=_overwrite)
    given += (found.register for found in arguments.containers)
    follower = TemplateFollower(plan, results[exported.first_output :], given)
    for number, changes in exported.stores.items():
        holder, container = [*arguments.holders, *((each, None) for each in state.holders)][number]
        container = plan.add(Action.LITERAL, detail=holder.container) if container is None else container
        stored = {key: follower.register_of(new) for key, new in changes.items() if new is not None}
        store = functools.partial(_store, tuple(stored), changes.keys() - stored.keys())
        plan.add(Action.CALL, container, *stored.values(), detail=store)
    plan.result = follower.register_of(exported.result)


def _overwrite(tensor: torch.Tensor, value: torch.Tensor) -> None:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(value)


def _store(keys: Sequence[Any], removed: set[Any], container: Any, *values: object) -> None:
    holder = Holder(container, "", None if isinstance(container, dict | list | deque) else tuple(keys))
    holder.write({key: x for key, x in holder.contents.items() if key not in removed} | dict(zip(keys, values)))
