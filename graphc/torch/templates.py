"""What a call returns, or leaves in its arguments and its state, as a recipe that a call plan can follow."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch._subclasses import FakeTensor

from graphc.errors import TraceError
from graphc.execution import Action, CallPlan

from .state import PLAIN, State, is_record


class Output(NamedTuple):
    position: int


class Given(NamedTuple):
    """A tensor, or a container, that the call was given."""

    number: int


class Literal(NamedTuple):
    value: object


class Built(NamedTuple):
    make: Callable[..., object]
    parts: list["Template"]


Template: TypeAlias = Output | Given | Literal | Built


class TemplateMaker:
    def __init__(self, given: Mapping[int, int], lasting: Mapping[int, object]) -> None:
        """Both are by identity: the numbers of what is `Given`, and the objects that were there before the call."""
        self._made: dict[int, Template] = {key: Given(number) for key, number in given.items()}
        self._lasting = lasting
        self._kept: list[object] = []
        """While they live, nothing else can get their identities."""
        self.outputs: list[object] = []

    def of(self, value: Any) -> Template:
        if id(value) not in self._made:
            self._kept.append(value)
            self._made[id(value)] = self._new(value)
        return self._made[id(value)]

    def _new(self, value: Any) -> Template:
        if isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
            self.outputs.append(value)
            return Output(len(self.outputs) - 1)
        if isinstance(value, PLAIN) or id(value) in self._lasting:
            return Literal(value)
        if callable(value) and not self._holds_stand_ins(value):
            return Literal(value)
        if isinstance(value, tuple | list):
            kind: Any = type(value)
            return Built(partial(_sequence, getattr(kind, "_make", kind)), list(map(self.of, value)))
        if isinstance(value, dict) or is_record(value):
            items, attributes = value if isinstance(value, dict) else {}, getattr(value, "__dict__", {})
            make = partial(_filled, _emptied(value), tuple(items), tuple(attributes))
            return Built(make, [self.of(part) for part in (*items.values(), *attributes.values())])
        raise TraceError(f"a compiled call cannot make a {type(value).__name__}; return tensors, in any containers")

    def _holds_stand_ins(self, function: object) -> bool:
        """Apart from those in what outlasts the call, which gets its own tensors back."""
        return any(isinstance(x, FakeTensor) for x in State(function, skipped=self._lasting).tensors.values())


def _sequence(make: Callable[[Any], object], *items: object) -> object:
    return make(items)


def _emptied(value: Any) -> Callable[[], Any]:
    """What makes an object of its class with nothing in it. No constructor runs."""
    kind: Any = type(value)
    return partial(kind, value.default_factory) if isinstance(value, defaultdict) else partial(kind.__new__, kind)


def _filled(empty: Callable[[], Any], keys: tuple[object, ...], names: tuple[str, ...], *parts: object) -> object:
    result = empty()
    base: Any = OrderedDict if isinstance(result, OrderedDict) else dict
    for key, part in zip(keys, parts):
        base.__setitem__(result, key, part)
    if names:
        vars(result).update(zip(names, parts[len(keys) :]))
    return result


class TemplateFollower:
    def __init__(self, plan: CallPlan, outputs: list[int], given: list[int]) -> None:
        """Takes the registers of the outputs, and of what was given."""
        self._plan, self._outputs, self._given = plan, outputs, given
        self._built: dict[int, int] = {}

    def register_of(self, template: Template) -> int:
        match template:
            case Output(position):
                return self._outputs[position]
            case Given(number):
                return self._given[number]
            case Literal(value):
                return self._plan.add(Action.LITERAL, detail=value)
        if id(template) not in self._built:
            parts = list(map(self.register_of, template.parts))
            is_tuple = getattr(template.make, "args", ()) == (tuple,)
            action = Action.TUPLE if is_tuple else Action.CALL
            self._built[id(template)] = self._plan.add(action, *parts, detail=template.make)
        return self._built[id(template)]
