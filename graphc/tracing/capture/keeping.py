"""Makes a function that the traced code has in hand fit to be called after the trace has ended."""

import functools
import gc
from collections.abc import Container
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, cast

from graphc.errors import TraceError
from graphc.execution import Action

from ..arrays.array import concretized, is_traced
from .bytecode import mentions
from .places import MISSING, Place, Reach
from .stand_ins import original_of
from .walk import Captures

_WRAPPERS = {
    functools.partial: "func",
    property: "fget",
    **dict.fromkeys([MethodType, staticmethod, classmethod], "__func__"),
}


class Keeper:
    def __init__(self, captures: Captures, assigned: Container[int]) -> None:
        """`assigned` has the ids of the Tensors that the trace has given new values."""
        self._captures, self._assigned = captures, assigned
        self._kept: dict[int, object] = {}
        self._names: set[object] = set()
        """Those that the kept code mentions."""

    def check_state(self) -> None:
        """A call stores its changes when it ends, so kept code must not name what the trace has changed so far."""
        places, count = self._captures.mutable, -1
        while count != len(self._names):
            count = len(self._names)
            for place in filter(self._is_named, places):
                self._note_names(place.value)
        for place in filter(self._is_named, places):
            before = place.value if place.stand_in is MISSING else place.stand_in
            is_written = is_traced(before) and before._view.storage.written
            if is_written or place.current() is not before or id(before) in self._assigned:
                raise TraceError(
                    f"the function of a pure_callback may read {place.name}, and would not see the change that this "
                    "call has made to it; pass it as an argument instead"
                )

    def _is_named(self, place: Place) -> bool:
        """An item of a container counts if the container does."""
        is_item = place.parent is not None and place.reach is Reach.ALWAYS
        is_named = type(place.spelling) is str and place.spelling in self._names
        return is_named or (is_item and self._is_named(cast(Place, place.parent)))

    def _note_names(self, value: Any) -> None:
        if type(value) is FunctionType:
            self._names |= {*mentions(value.__code__).names, *value.__code__.co_freevars}
        elif type(value) in _WRAPPERS:
            self._note_names(getattr(value, _WRAPPERS[type(value)]))
        elif callable(value) and type(call := type(value).__call__) is FunctionType:
            self._note_names(call)

    def kept(self, value: Any) -> Any:
        """Without stand-ins, and with the variables of a closure as they are now.

        A trace otherwise serves any object of the same class, so each captured one is guarded by its identity.
        """
        self._note_names(self._captures.original(value))
        if (place := self._captures.by_identity.get(id(value))) and not isinstance(value, MethodType | tuple):
            if is_traced(value) and (place.argument or value._view.storage.written):
                raise _holds_traced()
            place.guard(Action.IS, place.value)
            return place.value
        if is_traced(value):
            if is_traced(known := concretized(value)):
                raise _holds_traced()
            return known
        if id(value) not in self._kept:
            self._kept[id(value)] = value
            self._kept[id(value)] = self._rebuilt(original_of(value))
        return self._kept[id(value)]

    def _rebuilt(self, value: Any) -> object:
        if isinstance(value, MethodType):
            return MethodType(self.kept(value.__func__), self.kept(value.__self__))
        if type(value) is functools.partial:
            return functools.partial(self.kept(value.func), *self.kept(value.args), **self.kept(value.keywords))
        if type(value) is FunctionType:
            return self._function(value)
        if type(value) in (tuple, list):
            return type(value)(map(self.kept, value))
        if type(value) is dict:
            return {key: self.kept(item) for key, item in value.items()}
        self._check_parts(value)
        return value

    def _function(self, function: FunctionType) -> FunctionType:
        def frozen(cell: CellType) -> CellType:
            try:
                return cell if id(cell) in self._captures.by_identity else CellType(self.kept(cell.cell_contents))
            except ValueError:  # it has no value yet
                return cell

        cells = tuple(map(frozen, function.__closure__ or ()))
        copy = FunctionType(function.__code__, function.__globals__, None, self.kept(function.__defaults__), cells)
        copy.__kwdefaults__ = self.kept(function.__kwdefaults__)
        vars(copy).update(vars(function))
        return copy

    def _check_parts(self, value: object) -> None:
        """Of an object that cannot be copied."""
        pending, seen = [value], set[int]()
        while pending:
            if id(item := pending.pop()) in seen or isinstance(item, type | ModuleType):
                continue
            seen.add(id(item))
            if is_traced(item) or id(item) in self._captures.by_identity:
                self.kept(item)
            elif type(item) is FunctionType:
                pending += item.__closure__ or ()
            else:
                pending += gc.get_referents(item)


def _holds_traced() -> TraceError:
    return TraceError("the function of a pure_callback holds a traced value; pass that value as an argument instead")
