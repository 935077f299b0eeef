"""Finds what a module or a function can read besides its arguments: its tensors, and the Python values around them.

Whatever can be changed in place is a *holder*: a dict, a list or deque, an object's attributes, a closure's cell, or
the globals that a function names. The description of the state says what a trace of it depends on, which leaves out the
values of the tensors. The holders say whether that may have changed.
"""

import argparse
import functools
import inspect
import itertools
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution, Transform

from graphc.execution import Action, CallPlan
from graphc.execution.plan import contents_of
from graphc.ir.origins import is_library_file

PLAIN = bool, int, float, complex, str, bytes, type(None), np.generic, torch.dtype, torch.device, range, Enum
_MAX_ITEMS, _MAX_OBJECTS_DEEP = 4096, 4
_MEMOIZED = type(functools.cache(print))
HOOKS_OF_ALL_MODULES = torch.nn.modules.module._global_forward_pre_hooks, torch.nn.modules.module._global_forward_hooks
_IDLE_IN_A_CALL = frozenset(
    name for name in vars(torch.nn.Module()) if "hook" in name and name not in ("_forward_hooks", "_forward_pre_hooks")
)


class Holder:
    def __init__(self, container: Any, path: str, names: tuple[str, ...] | None = None) -> None:
        """With `names`, only those entries of a dict, or those attributes of anything else, are of interest."""
        self.container, self.path, self._names = container, path, names
        self.contents = self.read()

    def read(self) -> dict[Any, Any]:
        if self._names is None:
            return dict(self.container.items() if isinstance(self.container, dict) else enumerate(self.container))
        if isinstance(self.container, dict):
            return {name: self.container[name] for name in self._names if name in self.container}
        fetch: Callable[..., object] = inspect.getattr_static if isinstance(self.container, type) else getattr
        return {name: fetch(self.container, name) for name in self._names}

    def write(self, contents: Mapping[Any, Any]) -> None:
        if is_same(present := self.read(), contents):
            return
        if isinstance(self.container, list | deque):
            self.container.clear()
            self.container.extend(contents.values())
        elif isinstance(self.container, dict):
            for key in present.keys() - contents.keys():
                del self.container[key]
            for key, value in contents.items():
                self.container[key] = value
        else:
            store: Callable[..., None] = setattr if isinstance(self.container, type) else object.__setattr__
            for name, value in contents.items():
                if value is not present[name]:
                    store(self.container, name, value)  # a frozen dataclass takes its stand-ins too

    @property
    def is_whole_dict(self) -> bool:
        return self._names is None and isinstance(self.container, dict)

    def guard(self, plan: CallPlan) -> None:
        container = plan.add(Action.LITERAL, detail=self.container)
        fetch = Action.ENTRY if isinstance(self.container, dict) else Action.ATTRIBUTE
        if self._names is None:
            fetch = Action.ELEMENT
            plan.add(Action.LENGTH, container, detail=len(self.contents), subject=self.path)
        for key, value in self.contents.items():
            plan.add(Action.IS, plan.add(fetch, container, detail=key), detail=value, subject=joined(self.path, key))


def is_same(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> bool:
    return list(first) == list(second) and all(value is second[key] for key, value in first.items())


def joined(path: str, key: object) -> str:
    if key in ("_modules", "_parameters", "_buffers", "cell_contents"):
        return path
    return f"{path}.{key}".lstrip(".") if isinstance(key, str) else f"{path}[{key!r}]"


def unused_name(name: str, taken: Container[str]) -> str:
    return next(own for count in itertools.count() if (own := name + "'" * count) not in taken)


class State:
    def __init__(self, *roots: object, skipped: Iterable[int] = ()) -> None:
        """It does not look into the objects whose identities are `skipped`."""
        self.tensors: dict[str, torch.Tensor] = {}
        """By their paths. One that lies in two places is listed once."""
        self.holders: list[Holder] = []
        self.objects: dict[int, object] = {}
        """By identity, all that it has met. While they live, nothing else can get those identities."""
        self.libraries: set[str] = set()
        """The packages that the user's code names."""
        self.memoized: list[Any] = []
        """The functions under `functools.cache` or `lru_cache`."""
        self._numbers = dict.fromkeys(skipped, -1)
        self.description = tuple(self._of(root, "", 0) for root in roots)

    def is_current(self) -> bool:
        return all(is_same(holder.contents, holder.read()) for holder in self.holders)

    def guard(self, plan: CallPlan) -> None:
        dicts = [holder.container for holder in self.holders if holder.is_whole_dict]
        plan.add(Action.HOLDS, detail=[(each, contents_of(each)) for each in dicts], subject="an attribute")
        for holder in self.holders:
            if not holder.is_whole_dict:
                holder.guard(plan)

    def _of(self, value: Any, path: str, depth: int) -> object:
        if isinstance(value, PLAIN):
            return type(value), repr(value)
        if isinstance(value, weakref.ref):  # a recurrent layer renews its own whenever its parameters are swapped
            return weakref.ref
        if isinstance(value, tuple) and len(value) <= _MAX_ITEMS:
            return type(value), *(self._of(item, joined(path, place), depth) for place, item in enumerate(value))
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        self.objects[id(value)], self._numbers[id(value)] = value, len(self._numbers)
        if isinstance(value, torch.Tensor):
            self.tensors[unused_name(path, self.tensors)] = value
            is_ready = not torch.nn.parameter.is_lazy(value)
            return value.dtype, is_ready and tuple(value.shape)
        if isinstance(value, dict | list | deque) and not isinstance(value, torch.nn.Module):
            if len(value) > _MAX_ITEMS:
                return id(value)
            limit = value.maxlen if isinstance(value, deque) else None
            return type(value), limit, self._held(Holder(value, path), depth)
        return id(value), *self._parts(value, path, depth)

    def _parts(self, value: Any, path: str, depth: int) -> Iterator[object]:
        if isinstance(value, types.FunctionType):
            yield from self._of_function(value)
        elif isinstance(value, types.MethodType):
            yield self._of((value.__self__, value.__func__), path, depth)
        elif isinstance(value, staticmethod | classmethod | property):
            yield self._of(value.fget if isinstance(value, property) else value.__func__, path, depth)
        elif isinstance(value, functools.partial):
            yield self._of(getattr(value, "__wrapped__", (value.func, value.args, value.keywords)), path, depth)
        elif isinstance(value, _MEMOIZED):
            self.memoized.append(value)
            yield self._of(value.__wrapped__, path, depth)
        elif isinstance(value, type):
            for kind in value.__mro__:
                if _is_users(sys.modules.get(kind.__module__)):
                    names = tuple(
                        name for name in vars(kind) if name == "__call__" or not name.startswith(("__", "_abc"))
                    )
                    yield self._held(Holder(kind, kind.__name__, names), 0)
        elif isinstance(value, torch.nn.Module):
            yield from self._of_attributes(value, path, 0)
        elif depth < _MAX_OBJECTS_DEEP and _is_just_attributes(type(value)):
            yield from self._of_attributes(value, path, depth + 1)

    def _of_attributes(self, value: object, path: str, depth: int) -> Iterator[object]:
        yield self._of(type(value), path, depth)
        if hasattr(value, "__dict__"):
            yield self._held(Holder(vars(value), path), depth)
        if slots := _slots_of(value):
            yield self._held(Holder(value, path, slots), depth)

    def _held(self, holder: Holder, depth: int) -> object:
        self.holders.append(holder)
        wanted = ((key, value) for key, value in holder.contents.items() if key not in _IDLE_IN_A_CALL)
        return tuple((key, self._of(value, joined(holder.path, key), depth)) for key, value in wanted)

    def _of_function(self, function: types.FunctionType) -> Iterator[object]:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if cell != types.CellType():
                yield self._held(Holder(cell, name, ("cell_contents",)), 0)
        if is_library_file(file := function.__code__.co_filename) or "-packages" in file:
            return
        if function.__defaults__ or function.__kwdefaults__:
            yield self._held(Holder(function, function.__name__, ("__defaults__", "__kwdefaults__")), 0)
        names, spaces = tuple(dict.fromkeys(_names_in(function.__code__))), [function.__globals__]
        self.libraries.update(name for name in names if name in ("torch", "numpy"))  # as in a local import
        for space in spaces:
            yield self._held(holder := Holder(space, "", names), 0)
            for value in holder.contents.values():
                is_module = isinstance(value, types.ModuleType)
                self.libraries.add(str(getattr(value, "__name__" if is_module else "__module__", "")).split(".")[0])
                if is_module and _is_users(value) and not any(vars(value) is other for other in spaces):
                    spaces.append(vars(value))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_users(module: object) -> bool:
    file = getattr(module, "__file__", None)
    return getattr(module, "__name__", "") == "__main__" or bool(
        file and not is_library_file(file) and "-packages" not in file
    )


def _is_just_attributes(kind: type) -> bool:
    """As a configuration is. Few of the classes of Python and of PyTorch are."""
    if issubclass(kind, types.SimpleNamespace | argparse.Namespace | Distribution | Transform):
        return True
    package = kind.__module__.partition(".")[0]
    return package not in sys.stdlib_module_names and package not in ("torch", "graphc", "numpy")


def _slots_of(value: object) -> tuple[str, ...]:
    """The names of those that are set."""
    kinds = (kind for kind in type(value).__mro__ if "__slots__" in vars(kind))
    slots = (name for kind in kinds for name, x in vars(kind).items() if isinstance(x, types.MemberDescriptorType))
    return tuple(name for name in slots if hasattr(value, name))


def is_record(value: object) -> bool:
    """Whether its `__dict__` is all that there is to it."""
    return _is_just_attributes(type(value)) and hasattr(value, "__dict__") and not _slots_of(value)


def is_pytorch_code(function: Callable[..., object]) -> bool:
    """Whether it is a module, or a function that calls one or that names PyTorch and not NumPy."""
    state = State(function)
    has_modules = any(isinstance(value, torch.nn.Module) for value in state.objects.values())
    return has_modules or ("torch" in state.libraries and "numpy" not in state.libraries)
