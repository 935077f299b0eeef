"""What all optimizers share: parameter groups, state, and the step around an update rule."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from graphc import functional as F
from graphc import ops
from graphc.checkpoint import fitted_state
from graphc.errors import DTypeError, GraphcError
from graphc.ir import FLOAT64, Array, Format, Node, is_float, working_dtype
from graphc.tracing.capture.places import Stateful
from graphc.tracing.numpy.nodes import as_node
from graphc.tracing.recorder import Recorder, recorder
from graphc.tracing.tensor import Tensor, Vetoed

Params = Iterable[Tensor] | Iterable[Mapping[str, object]]


class ParamGroup(dict[str, Any]):
    """Parameters, under "params", and their settings. Compiled code reads the learning rate at each call."""

    runtime_keys = ("lr",)

    def __setitem__(self, key: str, value: Any) -> None:
        if issubclass(type(value), np.generic):
            value = value.item()
        if key == "lr" and type(value) is int:
            value = float(value)
        elif key != "lr" and type(value) is float and value == 0:
            value = 0  # a float zero has a sign, and so needs a slower guard
        super().__setitem__(key, value)


class Slot(NamedTuple):
    """A parameter that has a gradient, as an update rule sees it: in float32 or wider."""

    position: int
    value: Node
    gradient: Node
    state: Sequence[Node]


class _GroupState(Stateful):
    def __init__(self, params: Sequence[Tensor], names: Sequence[str], counts_steps: bool) -> None:
        self.names = tuple(names)
        self.tensors = tuple(F.zeros_like(p).astype(working_dtype(p.dtype)) for p in params for _ in names)
        self.steps = F.zeros(len(params), np.int64) if counts_steps else None
        """How many steps each parameter has taken."""

    def of(self, position: int, names: Sequence[str]) -> list[Tensor]:
        return [self.tensors[position * len(self.names) + self.names.index(name)] for name in names]


class Optimizer(Stateful, ABC):
    """`params` are Tensors, or dicts that each hold "params" and the settings that differ from `defaults`."""

    _counts_steps = False

    def __init__(self, params: Params, defaults: Mapping[str, object]) -> None:
        self.param_groups: list[ParamGroup] = []
        self._states: list[_GroupState] = []
        self._defaults = ParamGroup(defaults)
        listed: list[Any] = [params] if isinstance(params, Tensor | Mapping) else list(params)
        for group in listed if listed and isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)

    @abstractmethod
    def _state_names(self, group: ParamGroup) -> Sequence[str]:
        """Checks the group's settings, and names the Tensors that each of its parameters needs."""

    @abstractmethod
    def _update(self, group: ParamGroup, lr: Node, slots: Sequence[Slot], steps: Node | None) -> list[Sequence[Node]]:
        """For each slot, the new value and then the new state. `lr` is float64, and `steps` counts this step too."""

    def add_param_group(self, param_group: Mapping[str, object]) -> None:
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise GraphcError('a parameter group is a dict with the key "params"')
        group = ParamGroup()
        for key, value in {**self._defaults, **param_group}.items():
            group[key] = value
        params = group["params"] = _as_parameters(group["params"])
        everything = [*self._parameters(), *params]
        if len(set(map(id, everything))) != len(everything):
            raise GraphcError("a parameter is given to the optimizer twice")
        check_range("lr", group["lr"])
        self._states.append(_GroupState(params, self._state_names(group), self._counts_steps))
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def step(self) -> Self:
        """Updates each parameter that has a gradient."""
        active = recorder()
        with active.step():
            groups = zip(self.param_groups, self._states, strict=True)
            updates = [update for group, state in groups for update in self._group_updates(active, group, state)]
            stored = map(active.gradient_of, self._parameters())
            vetoes = dict.fromkeys(active.node_of(entry.condition) for entry in stored if isinstance(entry, Vetoed))
            skip = functools.reduce(ops.bit_or, vetoes) if vetoes else None
            for tensor, new, format in updates:
                new = ops.stop_gradient(ops.astype(new, tensor.dtype))
                new = new if skip is None else ops.where(skip, active.node_of(tensor), new)
                active.assign(tensor, ops.in_format(new, format))
        return self

    def _group_updates(
        self, active: Recorder, group: ParamGroup, state: _GroupState
    ) -> list[tuple[Tensor, Node, Format]]:
        """Each Tensor that changes, its new value and its format. State follows the format of its parameter."""
        params, names = group["params"], tuple(self._state_names(group))
        if not set(names) <= set(state.names) or len(state.tensors) != len(params) * len(state.names):
            raise GraphcError("this group now needs state that it was not made with; make a new optimizer")

        def widened(tensor: Tensor) -> Node:
            return ops.astype(active.node_of(tensor), working_dtype(tensor.dtype))

        slots = [
            Slot(position, widened(param), widened(param.grad), [*map(widened, state.of(position, names))])
            for position, param in enumerate(params)
            if param.grad is not None
        ]
        if not slots:
            return []
        updates, steps = [], None
        if state.steps is not None:
            steps = active.node_of(state.steps) + ops.const([p.grad is not None for p in params], np.int64)
            updates.append((state.steps, steps, steps.format))
        lr = ops.reshape_to(ops.astype(as_node(active.operand(group["lr"])), FLOAT64), ())
        for slot, values in zip(slots, self._update(group, lr, slots, steps)):
            tensors = params[slot.position], *state.of(slot.position, names)
            updates += [(tensor, value, slot.value.format) for tensor, value in zip(tensors, values)]
        return updates

    def clear_grad(self) -> Self:
        for param in self._parameters():
            param.grad = None
        return self

    zero_grad = clear_grad

    def _tensors(self) -> dict[str, Tensor]:
        found = {}
        for number, state in enumerate(self._states):
            for index, tensor in enumerate(state.tensors):
                position, name = divmod(index, len(state.names))
                found[f"{number}.{position}.{state.names[name]}"] = tensor
            if state.steps is not None:
                found[f"{number}.steps"] = state.steps
        return found

    def _settings(self) -> dict[str, Array]:
        return {
            f"{number}.{key}": np.array(group[key], bool if isinstance(default, bool) else float)
            for number, group in enumerate(self.param_groups)
            for key, default in self._defaults.items()
        }

    def state_dict(self) -> dict[str, Array]:
        """Copies of the settings, as "0.lr", and of the state, as "0.3.exp_avg" for group 0's parameter 3."""
        return self._settings() | {name: tensor.numpy() for name, tensor in self._tensors().items()}

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """If anything does not fit, the optimizer is left as it was."""
        settings, tensors = self._settings(), self._tensors()
        values = fitted_state({**settings, **tensors}, state)
        for name, tensor in tensors.items():
            tensor[...] = values[name]
        for name, present in settings.items():
            if not np.array_equal(values[name], present):
                number, key = name.split(".", 1)
                value = values[name].tolist()
                self.param_groups[int(number)][key] = tuple(value) if isinstance(value, list) else value


def check_range(name: str, value: object, below: float = np.inf) -> None:
    if not isinstance(value, int | float | np.number | Tensor) or not 0 <= value < below:
        raise GraphcError(f"{name} must be a number, at least 0 and below {below}, not {value!r}")


def _as_parameters(given: Tensor | Iterable[Tensor]) -> list[Tensor]:
    params = [given] if isinstance(given, Tensor) else list(given)
    if not params:
        raise GraphcError("there are no parameters to optimize; a generator of them can be used only once")
    for param in params:
        if not isinstance(param, Tensor):
            raise DTypeError(f"an optimizer takes Tensors, not {type(param).__name__}; wrap it in graphc.Parameter")
        if not is_float(param.dtype):
            raise DTypeError(f"a {param.dtype.name} tensor cannot be optimized")
    return params
