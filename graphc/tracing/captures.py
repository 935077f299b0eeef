"""Finds what a function can read, notes a guard for each thing, and swaps arrays for traced ones until `restore`.

The walk starts at the arguments and the function, and follows globals, closures, containers and attributes. It enters
only the user's code, and only the attributes whose names occur in that code.
"""

import contextlib
import dataclasses
import enum
import functools
import math
import operator
import pickle
import sys
import types
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import numpy as np

from graphc.execution import Action
from graphc.ir import DTYPE_NAMES, same_bits
from graphc.ir.origins import is_library_file

from .arrays import Form
from .places import MISSING, Place, literal
from .recorder import TensorState
from .stand_ins import GENERATORS, stand_in

_ATOMS = (
    types.NoneType,
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    frozenset,
    np.dtype,
    np.generic,
    enum.Enum,
)
_REFLECTION = {"getattr", "setattr", "hasattr", "vars", "__dict__", "attrgetter", "copy", "deepcopy"}
_BULK_LENGTH = 32


class Stateful:
    """The base of graphc's own objects, such as modules, all of whose attributes a trace depends on."""


class Captures:
    def __init__(self, lift: Callable[[Place, Form], Any], runtime_floats: Container[str]) -> None:
        """`lift` makes the traced value for a place. Floats at `runtime_floats` are inputs, not constants."""
        self.places: list[Place] = []
        self.by_identity: dict[int, Place] = {}
        """The first place of each object, under its own id and that of its stand-in."""
        self.mutable: list[Place] = []
        """The places that the function could assign to."""
        self.containers: list[tuple[Place, Any]] = []
        """Each with a shallow copy, to see what was added or removed."""
        self.generators: list[tuple[Place, bytes]] = []
        self._lift = lift
        self._runtime_floats = runtime_floats
        self._user_packages: set[str] = set()
        self._names: set[str] = set()
        self._namespaces: list[tuple[Place, dict[str, Any], Callable[[str], Place | None]]] = []
        self._globals: dict[int, tuple[Place, set[str]]] = {}

    def capture(self, function: Any, arguments: Iterable[Place]) -> tuple[Any, list[Any]]:
        """The function and its arguments as the trace should use them."""
        self._user_packages.add((getattr(function, "__module__", None) or "").split(".")[0])
        values = [self.visit(place) for place in arguments]
        function = self.visit(literal(function, getattr(function, "__name__", "function")))
        count = -1
        while count != len(self.places):
            count = len(self.places)
            for owner, unseen, place_of in self._namespaces:
                everything = not isinstance(owner.value, types.ModuleType) and not _REFLECTION.isdisjoint(self._names)
                for name in [name for name in unseen if everything or name in self._names]:
                    del unseen[name]
                    if place := place_of(name):
                        self._swap(place)
        return function, values

    def restore(self) -> None:
        for place in self.mutable:
            if place.stand_in is not place.value and place.current() is place.stand_in:
                place.put(place.value)

    def visit(self, place: Place) -> Any:
        self.places.append(place)
        value = place.stand_in = place.value
        if type(value) is np.ndarray or issubclass(type(value), _ATOMS):
            place.stand_in = self._leaf(place)
        elif (first := self.by_identity.setdefault(id(value), place)) is not place and not isinstance(value, tuple):
            place.same_as, place.stand_in = first, first.stand_in
        else:
            place.stand_in = self._enter(place)
        if place.stand_in is not value:
            self.by_identity.setdefault(id(place.stand_in), place)
        return place.stand_in

    def _swap(self, place: Place) -> None:
        self.mutable.append(place)
        if self.visit(place) is not place.value:
            place.put(place.stand_in)

    def _leaf(self, place: Place) -> Any:
        value = place.value
        numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.name in DTYPE_NAMES
        if numeric and isinstance(value, np.ndarray):
            return self._lift(place, Form.ARRAY)
        live = place.argument or place.name in self._runtime_floats or place.key in _runtime_keys(place.parent)
        if numeric or (type(value) is float and live):
            place.guard(Action.TYPE, type(value))
            return self._lift(place, Form.NUMPY_SCALAR if numeric else Form.PYTHON_SCALAR)
        if isinstance(value, np.ndarray):
            place.guard(Action.TEST, functools.partial(_same_pickle, pickle.dumps(value)))
        elif isinstance(value, float) and (value == 0 or math.isnan(value)):
            place.guard(Action.TEST, functools.partial(same_atom, value))
        else:
            place.guard(Action.EQUALS, value)
        return value

    def _enter(self, place: Place) -> Any:
        value = place.value
        if (replacement := stand_in(value)) is not value:
            place.guard(Action.IS, value)
            return replacement
        if isinstance(value, types.FunctionType | types.ModuleType | type):
            place.guard(Action.IS, value)
            self._definition(place)
            return value
        place.guard(Action.TYPE, type(value))
        if isinstance(value, TensorState):
            self._lift(place, Form.ARRAY)
        elif isinstance(value, tuple | list | deque | dict | set):
            return self._container(place)
        elif hasattr(type(value), "_traced_function"):
            place.guard(Action.IS, value)
            self.visit(literal(value._traced_function, place.name))
        elif isinstance(value, types.MethodType | functools.partial):
            return self._bound(place)
        elif isinstance(value, types.BuiltinMethodType) and type(value.__self__) is np.ndarray:
            place.guard(Action.EQUALS, value)
            return getattr(self.visit(place.child(Action.ATTRIBUTE, "__self__", value.__self__)), value.__name__)
        elif isinstance(value, Stateful | types.SimpleNamespace) or self._is_users(type(value)):
            self._instance(place)
        else:
            self._opaque(place)
        return value

    def _opaque(self, place: Place) -> None:
        value = place.value
        place.guard(Action.IS, value)
        if isinstance(value, GENERATORS):
            self.generators.append((place, pickle.dumps(value)))
        for part in ("fget", "fset", "__func__", "func", "__wrapped__"):  # properties, static methods, decorators
            with contextlib.suppress(AttributeError):
                self.visit(literal(object.__getattribute__(value, part), place.name))

    def _container(self, place: Place) -> Any:
        value = place.value
        if not isinstance(value, tuple):
            self.containers.append((place, value.copy()))
        items = value.values() if isinstance(value, dict) else value
        bulk = len(value) > _BULK_LENGTH and not place.argument and all(type(item) in _ATOMS for item in items)
        if bulk or isinstance(value, set):
            place.guard(
                Action.TEST, functools.partial(same_contents, value if isinstance(value, tuple) else value.copy())
            )
        elif isinstance(value, dict):
            place.guard(Action.LENGTH, len(value))
            if len(value) > 1 and not _runtime_keys(place):
                place.guard(Action.TEST, functools.partial(_has_keys, tuple(value)))
            for key, item in list(value.items()):
                self._swap(place.child(Action.ENTRY, key, item))
        else:
            place.guard(Action.LENGTH, len(value))
            children = [place.child(Action.ELEMENT, position, item) for position, item in enumerate(value)]
            if isinstance(value, tuple):
                items = [self.visit(child) for child in children]
                self._class_of(value)
                return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)
            for child in children:
                self._swap(child)
        self._class_of(value)
        return value

    def _bound(self, place: Place) -> Any:
        value = place.value
        names = ("__func__", "__self__") if isinstance(value, types.MethodType) else ("func", "args", "keywords")
        place.argument = False
        parts = [self.visit(place.child(Action.ATTRIBUTE, name, getattr(value, name), place.name)) for name in names]
        if isinstance(value, types.MethodType):
            return types.MethodType(*parts)
        return lambda *args, **kwargs: parts[0](*parts[1], *args, **(parts[2] | kwargs))

    def _instance(self, place: Place) -> None:
        value = place.value
        is_data = dataclasses.is_dataclass(value)
        place.argument &= is_data
        slots = [
            n for c in type(value).__mro__ for n, v in vars(c).items() if isinstance(v, types.MemberDescriptorType)
        ]
        for name in slots:
            if not name.startswith("__"):
                child = place.child(Action.ATTRIBUTE, name, getattr(value, name, MISSING))
                self.mutable.append(child) if child.value is MISSING else self._swap(child)
        if hasattr(value, "__dict__"):
            fields = place.child(Action.ATTRIBUTE, "__dict__", vars(value), place.name)
            self._namespace(fields, everything=is_data or isinstance(value, Stateful))
            fields.guard(Action.LENGTH, len(fields.value))
        self._class_of(value)

    def _class_of(self, value: Any) -> None:
        if id(type(value)) not in self.by_identity and self._is_users(type(value)):
            self.visit(literal(type(value), type(value).__name__))

    def _namespace(self, fields: Place, everything: bool) -> None:
        self.places.append(fields)
        self.containers.append((fields, fields.value.copy()))

        def place_of(name: str) -> Place:
            return fields.child(Action.ENTRY, name, fields.value[name], f"{fields.name}.{name}")

        for name in list(fields.value) if everything else ():
            self._swap(place_of(name))
        if not everything:
            self._namespaces.append((fields, dict(fields.value), place_of))

    def _definition(self, place: Place) -> None:
        value = place.value
        place.argument = False
        if isinstance(value, types.FunctionType):
            self._function(place)
        elif isinstance(value, types.ModuleType) and self._is_users(value):
            self._namespaces.append((place, dict(vars(value)), functools.partial(self._module_entry, vars(value))))
        elif isinstance(value, type) and self._is_users(value):
            members = {n: v for n, v in vars(value).items() if callable(v) or not n.startswith(("__", "_abc"))}
            self._names.update(n for n in members if n.startswith("__") or issubclass(value, Stateful))
            self._namespaces.append((place, members, lambda n: place.child(Action.ATTRIBUTE, n, vars(value)[n])))
            for base in value.__bases__:
                if id(base) not in self.by_identity and self._is_users(base):
                    self.visit(literal(base, base.__name__))

    def _function(self, place: Place) -> None:
        function = place.value
        users = self._is_users(function)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if id(cell) not in self.by_identity and name != "__class__":
                self.places.append(self.by_identity.setdefault(id(cell), root := literal(cell, name)))
                child = root.child(Action.ATTRIBUTE, "cell_contents", MISSING, name)
                child.value = child.current()
                if users:
                    self.mutable.append(child) if child.value is MISSING else self._swap(child)
                elif callable(child.value) and stand_in(child.value) is child.value:
                    self.visit(child)  # a library's wrapper may hold the user's function
        if not users:
            return
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._swap(place.child(Action.ATTRIBUTE, name, getattr(function, name)))
        for name in sorted(set(_names_in(function.__code__))):
            self._names.add(name)
            if name in function.__globals__ and (entry := self._module_entry(function.__globals__, name)):
                self._swap(entry)

    def _module_entry(self, scope: dict[str, Any], name: str) -> Place | None:
        """None for an entry that has its place already."""
        if id(scope) not in self._globals:
            self.places.append(root := literal(scope, "globals"))
            self.containers.append((root, scope.copy()))
            self._globals[id(scope)] = root, set()
        root, seen = self._globals[id(scope)]
        if name in seen:
            return None
        seen.add(name)
        return root.child(Action.ENTRY, name, scope[name], name)

    def _is_users(self, definition: Any) -> bool:
        """Installed packages are libraries, but for the one that the traced function is in."""
        module = definition if isinstance(definition, types.ModuleType) else sys.modules.get(definition.__module__)
        if isinstance(definition, types.FunctionType):
            file = definition.__code__.co_filename
        elif module is None or module.__name__ == "__main__":
            return True
        elif (file := vars(module).get("__file__")) is None:
            return False
        package = module.__name__.split(".")[0] if module else ""
        return not is_library_file(file) and ("-packages" not in file or package in self._user_packages)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _runtime_keys(holder: Place | None) -> Container[str]:
    """A dict subclass can declare keys whose floats change often, as a learning rate does."""
    return getattr(type(holder.value), "runtime_keys", ()) if holder else ()


def _has_keys(keys: tuple[Any, ...], mapping: dict[Any, Any]) -> bool:
    return tuple(mapping) == keys


def _same_pickle(expected: bytes, value: Any) -> bool:
    return pickle.dumps(value) == expected


def same_atom(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b) or not isinstance(a, _ATOMS):
        return a is b
    return same_bits(np.asarray(a), np.asarray(b)) if isinstance(a, float) else bool(a == b)


def same_contents(before: Any, now: Any) -> bool:
    if len(before) != len(now):
        return False
    if isinstance(before, set):
        return before == now
    if isinstance(before, dict):
        return list(before) == list(now) and all(map(same_atom, before.values(), now.values()))
    return all(map(operator.is_, before, now)) or all(map(same_atom, before, now))
