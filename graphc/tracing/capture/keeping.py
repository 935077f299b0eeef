"""Makes a function that the traced code has in hand fit to be called after the trace has ended."""

import functools
import gc
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from graphc.errors import TraceError
from graphc.execution import Action

from ..arrays.array import concretized, is_traced
from .stand_ins import original_of
from .walk import Captures


class Keeper:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._kept: dict[int, object] = {}

    def kept(self, value: Any) -> Any:
        """Without stand-ins, and with the variables of a closure as they are now.

        A trace otherwise serves any object of the same class, so each captured one is guarded by its identity.
        """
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
