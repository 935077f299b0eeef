"""A place is one step on the way from the arguments, or from a function, to something that the function can read."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from graphc.execution import Action
from graphc.ir import Node

MISSING: Any = object()


class Reach(Enum):
    """What it takes for code to get from a place's parent to the place."""

    ALWAYS = auto()
    ATTRIBUTE = auto()  # its name, or reflection
    VARIABLE = auto()  # its name
    LINK = auto()  # a place that links to it


@dataclass(eq=False)
class Place:
    parent: "Place | None"
    action: Action
    key: Any
    value: Any
    """What was here when tracing began."""
    name: str
    argument: bool = False
    """Whether it is part of an argument's plain data, rather than state of an object."""
    in_library: bool = False
    """Whether the way here leads through an installed package."""
    pinned: bool = False
    """Whether what is here stays real, for code that cannot take stand-ins. An array's contents are then guarded."""
    read_unseen: bool = False
    """Whether code that is not monitored may read the attributes of what is here."""
    reach: Reach = Reach.ALWAYS
    stand_in: Any = MISSING
    """What is here while tracing."""
    guards: list[tuple[Action, object]] = field(default_factory=list)
    same_as: "Place | None" = None
    links: list["Place"] = field(default_factory=list)
    """What is reached from here with no step of a plan: a class, a base, a closure's cell, a property's getter."""
    input: Node | None = None

    def child(self, action: Action, key: object, value: object, name: str | None = None) -> "Place":
        if name is None:
            name = f"{self.name}.{key}" if action is Action.ATTRIBUTE else f"{self.name}[{key!r}]"
        return Place(self, action, key, value, name, self.argument, self.in_library, self.pinned)

    @property
    def spelling(self) -> object:
        """How code names it."""
        return self.name if self.key == "cell_contents" else self.key

    def guard(self, action: Action, detail: object) -> None:
        self.guards.append((action, detail))

    @property
    def setter(self) -> Callable[..., None]:
        """`(holder, key, value)`, past any hook of the holder's."""
        assert self.parent
        if self.action is not Action.ATTRIBUTE:
            return operator.setitem
        return setattr if isinstance(self.parent.value, type) else object.__setattr__

    def current(self) -> Any:
        assert self.parent
        holder = self.parent.value
        try:
            if self.action is Action.ATTRIBUTE:
                return object.__getattribute__(holder, self.key)
            return dict.get(holder, self.key, MISSING) if self.action is Action.ENTRY else holder[self.key]
        except (AttributeError, IndexError, ValueError):
            return MISSING

    def put(self, value: object) -> None:
        assert self.parent
        if value is not MISSING:
            self.setter(self.parent.value, self.key, value)
        elif self.action is Action.ENTRY:
            del self.parent.value[self.key]
        else:
            object.__delattr__(self.parent.value, self.key)


class Stateful:
    """The base of graphc's own objects, such as modules, all of whose attributes a trace depends on."""


class Namespace(NamedTuple):
    """Attributes that are entered as their names turn up."""

    unseen: dict[str, object]
    place_of: Callable[[str], Place | None]
    named_only: bool = False
    """Whether even reflection does not enter them all."""
    pins: bool = False
    """Whether those that only an unfollowed package names are pinned."""


def literal(value: object, name: str) -> Place:
    return Place(None, Action.LITERAL, value, value, name)
