"""Finds what a function can read, notes a guard for each thing, and swaps arrays for traced ones until `restore`.

The walk starts at the arguments and the function, and follows globals, closures, containers and attributes. It enters
only the user's code, and only the attributes whose names occur in that code.
"""

import array
import contextlib
import dataclasses
import functools
import io
import operator
import pickle
import sys
import types
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from graphc.errors import TraceError
from graphc.execution import Action
from graphc.ir import DTYPE_NAMES
from graphc.ir.limits import LimitError

from .arrays import Form, TracedArray
from .bytecode import mentions
from .comparing import ATOMS, same_contents, same_pickle
from .generators import GENERATORS, Watched, shared_generators
from .libraries import is_users, package_of
from .places import MISSING, Place, literal
from .recorder import TensorState
from .stand_ins import BUILTINS, Lookalike, stand_in

_REFLECTION = {"getattr", "setattr", "hasattr", "vars", "__dict__", "attrgetter", "copy", "deepcopy"}
_BULK_LENGTH = 32


class Stateful:
    """The base of graphc's own objects, such as modules, all of whose attributes a trace depends on."""


class Captures:
    def __init__(self, lift: Callable[[Place, Form], Any] | None, runtime_floats: Container[str] = ()) -> None:
        """`lift` makes the traced value for a place; without it nothing is swapped.

        Floats at `runtime_floats` are inputs, not constants.
        """
        self.places: list[Place] = []
        self.by_identity: dict[int, Place] = {}
        """The first place of each object, under its own id and that of its stand-in."""
        self.mutable: list[Place] = []
        """The places that the function could assign to."""
        self.containers: list[tuple[Place, Any]] = []
        """Each with a shallow copy, to see what was added or removed."""
        self.generators: list[Watched] = []
        self.shared_generators = shared_generators() if lift else []
        """A draw from one may be a library's, on the function's behalf, or just another thread's."""
        self.iterators: list[Place] = []
        """Whether the function drew from one cannot be seen."""
        self.names: set[str] = set()
        """Of the globals and attributes that the user's code mentions."""
        self.assigned: set[str] = set()
        """Those among them, and the closure variables, that it assigns to."""
        self.borrowed: set[Place] = set()
        """The attributes of a library's objects. That library may keep them as it likes."""
        self.compares_objects = False
        self.files: set[str] = set()
        """Those that hold the user's functions."""
        self._swaps = lift is not None
        self._lift = lift or (lambda place, form: place.value)
        self._near_is: set[str] = set()
        self._builtins: dict[tuple[int, str], dict[str, Any]] = {}
        self._runtime_floats = runtime_floats
        self._package = ""
        self._namespaces: list[tuple[Place, dict[str, Any], Callable[[str], Place | None]]] = []
        self._globals: dict[int, tuple[Place, set[str]]] = {}

    def capture(self, function: Any, arguments: Iterable[Place]) -> tuple[Any, list[Any]]:
        """The function and its arguments as the trace should use them."""
        self._package = package_of(function)
        try:
            return self._walk(function, arguments)
        except RecursionError:
            raise LimitError("the objects that the function can reach are nested too deeply to follow") from None

    def _walk(self, function: Any, arguments: Iterable[Place]) -> tuple[Any, list[Any]]:
        values = [self.visit(place) for place in arguments]
        function = self.visit(literal(function, getattr(function, "__name__", "function")))
        count = -1
        while count != len(self.places):
            count = len(self.places)
            for owner, unseen, place_of in self._namespaces:
                named_only = isinstance(owner.value, types.ModuleType) or owner in self.borrowed
                everything = not named_only and not _REFLECTION.isdisjoint(self.names)
                for name in [name for name in unseen if everything or name in self.names]:
                    del unseen[name]
                    if place := place_of(name):
                        self._swap(place)
        for (_, name), scope in self._builtins.items():
            if self._swaps and (name not in ("bool", "int", "float") or name not in self._near_is):
                scope[name] = BUILTINS[name]
        return function, values

    def restore_builtins(self) -> None:
        for (_, name), scope in self._builtins.items():
            if scope.get(name) is BUILTINS[name]:
                del scope[name]

    def restore(self) -> None:
        for place in self.mutable:
            if place.stand_in is not place.value and place.current() is place.stand_in:
                place.put(place.value)

    def visit(self, place: Place) -> Any:
        self.places.append(place)
        value = place.stand_in = place.value
        if type(value) in (TracedArray, Lookalike):
            place.guard(Action.IS, value)
        elif issubclass(type(value), (np.ndarray, *ATOMS)):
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
        numeric = (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.name in DTYPE_NAMES
        if place.argument and not numeric:
            _refuse_unusable_numbers(place)
        if numeric and isinstance(value, np.ndarray):
            return self._lift(place, Form.ARRAY)
        live = place.argument or place.name in self._runtime_floats or place.key in _runtime_keys(place.parent)
        if numeric or (type(value) is float and live):
            place.guard(Action.TYPE, type(value))
            return self._lift(place, Form.NUMPY_SCALAR if numeric else Form.PYTHON_SCALAR)
        if isinstance(value, np.ndarray):
            place.guard(Action.TEST, functools.partial(same_pickle, pickle.dumps(value)))
        else:
            place.guard(Action.EQUALS, value)
        return value

    def _enter(self, place: Place) -> Any:
        value = place.value
        replaceable = self._swaps and not (isinstance(value, type | np.ufunc) and self._near_is)
        if replaceable and (replacement := stand_in(value, self._near_is)) is not value:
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
        elif isinstance(value, Stateful | types.SimpleNamespace) or self.is_users(type(value)):
            self._instance(place)
        else:
            self._opaque(place)
        return value

    def _opaque(self, place: Place) -> None:
        value = place.value
        place.guard(Action.IS, value)
        if isinstance(value, GENERATORS):
            self.generators.append(Watched(place))
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(place)
        elif isinstance(value, bytearray | array.array) or hasattr(type(value), "__array__"):
            with contextlib.suppress(TypeError, pickle.PicklingError):
                place.guard(Action.TEST, functools.partial(same_pickle, pickle.dumps(value)))
        elif isinstance(value, Mapping):
            place.guard(Action.TEST, functools.partial(same_contents, dict(value)))
        elif type(getattr(value, "__dict__", None)) is dict and not type(value).__module__.startswith("graphc."):
            place.argument = False
            self.borrowed.add(self._namespace(place, everything=False))
        for part in ("fget", "fset", "__func__", "func", "__wrapped__"):  # properties, static methods, decorators
            with contextlib.suppress(AttributeError):
                self.visit(literal(object.__getattribute__(value, part), place.name))

    def _container(self, place: Place) -> Any:
        value = place.value
        if not isinstance(value, tuple):
            self.containers.append((place, value.copy()))
        items = value.values() if isinstance(value, dict) else value
        bulk = len(value) > _BULK_LENGTH and not place.argument and all(type(item) in ATOMS for item in items)
        if bulk or isinstance(value, set):
            place.guard(
                Action.TEST, functools.partial(same_contents, value if isinstance(value, tuple) else value.copy())
            )
        elif isinstance(value, dict):
            place.guard(Action.LENGTH, len(value))
            if len(value) > 1 and not _runtime_keys(place):
                place.guard(Action.KEYS, tuple(value))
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
            return value if parts[0] is value.__func__ and parts[1] is value.__self__ else types.MethodType(*parts)
        return functools.partial(parts[0], *parts[1], **parts[2]) if self._swaps else value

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
            fields = self._namespace(place, everything=is_data or isinstance(value, Stateful))
            fields.guard(Action.LENGTH, len(fields.value))
        self._class_of(value)

    def _class_of(self, value: Any) -> None:
        if id(type(value)) not in self.by_identity and self.is_users(type(value)):
            self.visit(literal(type(value), type(value).__name__))

    def _namespace(self, owner: Place, everything: bool) -> Place:
        fields = owner.child(Action.ATTRIBUTE, "__dict__", vars(owner.value), owner.name)
        self.places.append(fields)
        self.containers.append((fields, fields.value.copy()))

        def place_of(name: str) -> Place:
            return fields.child(Action.ENTRY, name, fields.value[name], f"{fields.name}.{name}")

        for name in list(fields.value) if everything else ():
            self._swap(place_of(name))
        if not everything:
            self._namespaces.append((fields, dict(fields.value), place_of))
        return fields

    def _definition(self, place: Place) -> None:
        value = place.value
        place.argument = False
        if isinstance(value, types.FunctionType):
            self._function(place)
        elif isinstance(value, types.ModuleType) and self.is_users(value):
            self._namespaces.append((place, dict(vars(value)), functools.partial(self._module_entry, vars(value))))
        elif isinstance(value, type) and self.is_users(value):
            members = {n: v for n, v in vars(value).items() if callable(v) or not n.startswith(("__", "_abc"))}
            self.names.update(n for n in members if n.startswith("__") or issubclass(value, Stateful))
            self._namespaces.append((place, members, lambda n: place.child(Action.ATTRIBUTE, n, vars(value)[n])))
            if any(map(self.is_users, value.__bases__)):  # a new member would hide an inherited one
                self.places.append(own := literal(vars(value), f"the members of {place.name}"))
                own.guard(Action.LENGTH, len(own.value))
            for base in value.__bases__:
                if id(base) not in self.by_identity and self.is_users(base):
                    self.visit(literal(base, base.__name__))

    def _function(self, place: Place) -> None:
        function = place.value
        users = self.is_users(function)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if id(cell) not in self.by_identity and name != "__class__":
                self.places.append(self.by_identity.setdefault(id(cell), root := literal(cell, name)))
                child = root.child(Action.ATTRIBUTE, "cell_contents", MISSING, name)
                child.value = child.current()
                if users:
                    self.mutable.append(child) if child.value is MISSING else self._swap(child)
                elif callable(child.value) and stand_in(child.value) is child.value:
                    self._swap(child)  # a library's wrapper may hold the user's function
        if not users:
            return
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._swap(place.child(Action.ATTRIBUTE, name, getattr(function, name)))
        if vars(function):
            self._namespace(place, everything=False)
        found, scope = mentions(function.__code__), function.__globals__
        self.names |= found.names
        self.assigned |= found.assigned
        self.files.add(function.__code__.co_filename)
        self._near_is |= found.near_is
        self.compares_objects |= found.compares_objects
        for name in sorted(found.names):
            if name in scope and (entry := self._module_entry(scope, name)):
                self._swap(entry)
            elif name in BUILTINS and name not in scope:
                self._builtins[id(scope), name] = scope
        for name in sorted(found.imports):
            self._imported(name, scope.get("__package__"))

    def _imported(self, name: str, package: str | None) -> None:
        """An import inside a function gives the real module, so only the user's own can be followed."""
        for full_name in (name, f"{package}.{name}".rstrip(".")):
            if (module := sys.modules.get(full_name)) and id(module) not in self.by_identity and self.is_users(module):
                self.visit(literal(module, full_name))
        if name.split(".")[0] in ("numpy", "random"):
            self.generators += self.shared_generators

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

    def is_users(self, definition: Any) -> bool:
        return is_users(definition, self._package)


def _refuse_unusable_numbers(place: Place) -> None:
    value = place.value
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        raise TraceError(f"{place.name} is a {type(value).__name__}, which cannot be traced; pass np.asarray of it")
    if isinstance(value, np.ndarray | np.number) and value.dtype.kind not in "SU":
        raise TraceError(
            f"{place.name} is {value.dtype.name}, which cannot be traced; pass real numbers, an array for each part"
        )


def _runtime_keys(holder: Place | None) -> Container[str]:
    """A dict subclass can declare keys whose floats change often, as a learning rate does."""
    return getattr(type(holder.value), "runtime_keys", ()) if holder else ()
