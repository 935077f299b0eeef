"""Finds what a function can read, notes a guard for each thing, and swaps arrays for traced ones until `restore`.

The walk starts at the arguments and the function, and follows globals, closures, containers and attributes. It reads
the user's code beforehand, and an installed package's when that runs, and enters only the attributes that they name.

A pure Python package, an object of which is reached, is then followed like the user's code. What only other packages
name is pinned: it stays real, and is guarded by its contents.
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
from typing import Any, NamedTuple

import numpy as np

from graphc.errors import TraceError
from graphc.execution import Action
from graphc.ir import DTYPE_NAMES, same_bits
from graphc.ir.limits import LimitError

from ..arrays.array import Form, TracedArray
from ..recorder import TensorState
from .bytecode import mentions, names_in
from .comparing import ATOMS, same_contents, same_pickle
from .generators import Watched, is_generator, shared_generators
from .libraries import Owner, is_foreign_tensor, owner_of, owner_of_code, package_of, package_of_scope
from .places import MISSING, Place, Reach, literal
from .stand_ins import BUILTINS, Lookalike, stand_in

_REFLECTION = {"getattr", "setattr", "hasattr", "vars", "__dict__", "attrgetter", "copy", "deepcopy"}
_BULK_LENGTH = 32


class Stateful:
    """The base of graphc's own objects, such as modules, all of whose attributes a trace depends on."""


class _Namespace(NamedTuple):
    """Attributes that are entered as their names turn up."""

    unseen: dict[str, object]
    place_of: Callable[[str], Place | None]
    named_only: bool = False
    """Whether even reflection does not enter them all."""
    pins: bool = False
    """Whether those that only an unfollowed package names are pinned."""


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
        self.snapshots: list[tuple[Place, Callable[[object], bool]]] = []
        """What is guarded by its contents, each with the test of that."""
        self.names: set[str] = set()
        """Of the globals and attributes that followed code mentions."""
        self.library_names: set[str] = set()
        """Those that other packages' code does."""
        self.assigned: set[str] = set()
        """Those among them, and the closure variables, that it assigns to."""
        self.borrowed: set[Place] = set()
        """The attributes of objects whose code is not followed. It may keep those that nothing names as it likes."""
        self.compares_objects = False
        self.own_package = ""
        self.files: set[str] = set()
        """Those that hold the user's functions."""
        self._swaps = lift is not None
        self._lift = lift or (lambda place, form: place.value)
        self._near_is: set[str] = set()
        self._stored: set[str] = set()
        self._builtins: dict[tuple[int, str], dict[str, Any]] = {}
        self._runtime_floats = runtime_floats
        self._followed_packages: set[str] = set()
        self._meets_packages = False
        self._read: set[tuple[int, int]] = set()
        self._namespaces: list[_Namespace] = []
        self._globals: dict[int, tuple[Place, dict[str, object]]] = {}

    def capture(self, function: Any, arguments: Iterable[Place]) -> tuple[Any, list[Any]]:
        """The function and its arguments as the trace should use them."""
        self.own_package = package_of(function)
        with self._walking():
            values = [self.visit(place) for place in arguments]
            return self.visit(literal(function, getattr(function, "__name__", "function"))), values

    def follow(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        """Extends the walk to code that is about to run."""
        if (id(code), id(scope)) not in self._read:
            with self._walking():
                self._code(code, scope)

    @contextlib.contextmanager
    def _walking(self) -> Iterator[None]:
        try:
            yield
            count = -1
            while count != len(self.places):
                count = len(self.places)
                for namespace in self._namespaces:
                    self._enter_named(namespace)
        except RecursionError:
            raise LimitError("the objects that the function can reach are nested too deeply to follow") from None
        for (_, name), scope in self._builtins.items() if self._swaps else ():
            if name not in ("bool", "int", "float") or name not in self._near_is:
                scope.setdefault(name, BUILTINS[name])
            elif scope.get(name) is BUILTINS[name]:
                del scope[name]

    def _enter_named(self, namespace: _Namespace) -> None:
        unseen, place_of, named_only, pins = namespace
        everything = not named_only and not _REFLECTION.isdisjoint(self.names)
        for name in [name for name in unseen if everything or name in self.names or name in self.library_names]:
            before = unseen.pop(name)
            # What the function has changed already is no longer captured state.
            if (place := place_of(name)) and place.value is before:
                place.pinned |= pins and name not in self.names
                self._swap(place)

    def open_questions(self) -> set[object] | None:
        """The names whose guards may prove needless. None if the run has more to show: packages' code, or an `is`."""
        if self.compares_objects or self._meets_packages:
            return None
        return {place.spelling for place in self.places if place.reach in (Reach.ATTRIBUTE, Reach.VARIABLE)}

    def original(self, value: object) -> object:
        place = self.by_identity.get(id(value))
        return place.value if place and place.stand_in is value else value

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
        if place.pinned and numeric and isinstance(value, np.ndarray):
            place.guard(Action.TYPE, np.ndarray)
            self._snapshot(place, functools.partial(same_bits, value.copy()))
            return value
        if numeric and isinstance(value, np.ndarray):
            return self._lift(place, Form.ARRAY)
        live = place.argument or place.name in self._runtime_floats or place.key in _runtime_keys(place.parent)
        if not place.pinned and (numeric or (type(value) is float and live)):
            place.guard(Action.TYPE, type(value))
            return self._lift(place, Form.NUMPY_SCALAR if numeric else Form.PYTHON_SCALAR)
        if isinstance(value, np.ndarray):
            self._snapshot(place, functools.partial(same_pickle, pickle.dumps(value)))
        else:
            place.guard(Action.EQUALS, value)
        return value

    def _snapshot(self, place: Place, holds: Callable[[object], bool]) -> None:
        place.guard(Action.TEST, holds)
        self.snapshots.append((place, holds))

    def _enter(self, place: Place) -> Any:
        value = place.value
        replaceable = self._swaps and not place.pinned and not (isinstance(value, type | np.ufunc) and self._near_is)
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
        elif is_foreign_tensor(value):
            self._foreign_tensor(place)
        elif is_generator(value):
            self._opaque(place)
        elif isinstance(value, Stateful | types.SimpleNamespace) or self.is_transparent(type(value)):
            self._instance(place)
        else:
            self._opaque(place)
        return value

    def _foreign_tensor(self, place: Place) -> None:
        """Its own library computes with it, so the trace holds for as long as its contents do."""
        try:
            self._snapshot(place, functools.partial(same_pickle, pickle.dumps(place.value)))
        except Exception as error:
            raise TraceError(f"{place.name} is a tensor that a trace cannot follow ({error}); pass an array") from None
        if getattr(place.value, "is_leaf", False):  # PyTorch leaves the gradient out of a pickle
            gradient = place.child(Action.ATTRIBUTE, "grad", place.value.grad)
            gradient.reach = Reach.VARIABLE
            self._namespaces.append(_Namespace({"grad": gradient.value}, lambda _: gradient, named_only=True))

    def _opaque(self, place: Place) -> None:
        value = place.value
        place.guard(Action.IS, value)
        if is_generator(value):
            self.generators.append(Watched(place))
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(place)
        elif isinstance(value, bytearray | array.array) or hasattr(type(value), "__array__"):
            with contextlib.suppress(TypeError, pickle.PicklingError):
                self._snapshot(place, functools.partial(same_pickle, pickle.dumps(value)))
        elif isinstance(value, Mapping):
            self._snapshot(place, functools.partial(same_contents, dict(value)))
        elif package_of(type(value)) != "graphc":
            place.argument, place.in_library = False, self._owner(type(value)) is Owner.EXTENSION
            self._slots(place, named_only=True, pins=True)
            if type(getattr(value, "__dict__", None)) is dict:
                self.borrowed.add(self._namespace(place, named_only=True, pins=True))
        for part in ("fget", "fset", "__func__", "func", "__wrapped__"):  # properties, static methods, decorators
            with contextlib.suppress(AttributeError):
                self._link(place, object.__getattribute__(value, part), place.name)

    def _container(self, place: Place) -> Any:
        value = place.value
        if not isinstance(value, tuple):
            self.containers.append((place, value.copy()))
        if getattr(value, "__dict__", None) and vars(value) is not value:
            self._namespace(place)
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
                self._link_classes(place, [type(value)])
                return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)
            for child in children:
                self._swap(child)
        self._link_classes(place, [type(value)])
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
        owners = {cls: self._owner(cls) for cls in type(value).__mro__}
        place.in_library |= owners[type(value)] is Owner.PACKAGE
        place.pinned &= owners[type(value)] is not Owner.USER
        if not place.pinned:
            self._followed_packages.update(package_of(cls) for cls, owner in owners.items() if owner is Owner.PACKAGE)
        everything, pins = is_data or isinstance(value, Stateful), Owner.EXTENSION in owners.values()
        self._slots(place, everything, pins=pins)
        if hasattr(value, "__dict__"):
            fields = self._namespace(place, everything, pins=pins)
            fields.guard(Action.LENGTH, len(fields.value))
        self._link_classes(place, [type(value)])

    def _slots(self, owner: Place, everything: bool = False, named_only: bool = False, pins: bool = False) -> None:
        def place_of(name: str) -> Place:
            place = owner.child(Action.ATTRIBUTE, name, MISSING)
            place.value, place.reach = place.current(), Reach.ALWAYS if everything else Reach.ATTRIBUTE
            return place

        classes = (cls for cls in type(owner.value).__mro__ if "__slots__" in vars(cls))
        members = {n for cls in classes for n, v in vars(cls).items() if isinstance(v, types.MemberDescriptorType)}
        slots = [place_of(name) for name in sorted(members) if not name.startswith("__")]
        self.mutable += [slot for slot in slots if slot.value is MISSING]
        filled = {slot.key: slot.value for slot in slots if slot.value is not MISSING}
        self._add(_Namespace(filled, place_of, named_only, pins), everything)

    def _add(self, namespace: _Namespace, everything: bool) -> None:
        if not everything:
            self._namespaces.append(namespace)
        for place in filter(None, map(namespace.place_of, namespace.unseen)) if everything else ():
            self._swap(place)

    def _link_classes(self, place: Place, classes: Iterable[type]) -> None:
        for cls in filter(self.is_transparent, classes):
            self._link(place, cls, cls.__name__)

    def _link(self, place: Place, value: object, name: str) -> None:
        if (root := self.by_identity.get(id(value))) is None:
            (root := literal(value, name)).reach = Reach.LINK
            self.visit(root)
        place.links.append(root)

    def _namespace(self, owner: Place, everything: bool = False, named_only: bool = False, pins: bool = False) -> Place:
        fields = owner.child(Action.ATTRIBUTE, "__dict__", vars(owner.value), owner.name)
        self.places.append(fields)
        self.containers.append((fields, fields.value.copy()))

        def place_of(name: str) -> Place:
            place = fields.child(Action.ENTRY, name, fields.value.get(name, MISSING), f"{fields.name}.{name}")
            place.reach = Reach.ALWAYS if everything else Reach.ATTRIBUTE
            return place

        self._add(_Namespace(dict(fields.value), place_of, named_only, pins), everything)
        return fields

    def _definition(self, place: Place) -> None:
        value = place.value
        place.argument = False
        if isinstance(value, types.FunctionType):
            self._function(place)
        elif isinstance(value, type) and self.is_transparent(value):
            self._class(place)
        elif isinstance(value, types.ModuleType) and self.is_transparent(value):
            is_users = self._owner(value) is Owner.USER
            entry = functools.partial(self._global, vars(value), is_users)
            self._namespaces.append(_Namespace(dict(vars(value)), entry, named_only=True, pins=not is_users))

    def _class(self, place: Place) -> None:
        cls, is_users = place.value, self._owner(place.value) is Owner.USER
        members = {n: v for n, v in vars(cls).items() if callable(v) or not n.startswith(("__", "_abc"))}
        implicit = {n for n in members if is_users and (n.startswith("__") or issubclass(cls, Stateful))}
        self.names |= implicit
        place.in_library = not is_users

        def place_of(name: str) -> Place:
            member = place.child(Action.ATTRIBUTE, name, vars(cls).get(name, MISSING))
            member.reach = Reach.ALWAYS if name in implicit else Reach.ATTRIBUTE
            return member

        self._namespaces.append(_Namespace(members, place_of, named_only=not is_users, pins=not is_users))
        if is_users and any(map(self.is_transparent, cls.__bases__)):  # a new member would hide an inherited one
            self.places.append(own := literal(vars(cls), f"the members of {place.name}"))
            own.guard(Action.LENGTH, len(own.value))
            own.reach = Reach.LINK
            place.links.append(own)
        self._link_classes(place, cls.__bases__)

    def _function(self, place: Place) -> None:
        function = place.value
        owner = self._owner(function)
        place.pinned = owner is Owner.PACKAGE and package_of(function) not in self._followed_packages
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if id(cell) not in self.by_identity and name != "__class__":
                self.places.append(self.by_identity.setdefault(id(cell), root := literal(cell, name)))
                root.in_library, root.pinned = owner is Owner.PACKAGE, place.pinned
                child = root.child(Action.ATTRIBUTE, "cell_contents", MISSING, name)
                child.value, child.reach = child.current(), Reach.VARIABLE if owner is Owner.USER else Reach.ALWAYS
                if self.is_transparent(function):
                    self.mutable.append(child) if child.value is MISSING else self._swap(child)
                elif callable(child.value) and stand_in(child.value) is child.value:
                    self._swap(child)  # a library's wrapper may hold the user's function
        if not self.is_transparent(function):
            return
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._swap(place.child(Action.ATTRIBUTE, name, getattr(function, name)))
        if vars(function):
            self._namespace(place)
        if owner is Owner.USER:
            self._followed_code(function.__code__, function.__globals__, is_users=True)

    def _code(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        owner = owner_of_code(code, scope, self.own_package)
        if owner is Owner.PACKAGE and package_of_scope(scope) in self._followed_packages:
            self._followed_code(code, scope, is_users=False)
            return
        self.library_names |= names_in(code)
        for name in code.co_names if owner is not Owner.EXTENSION else ():
            is_data = name in scope and not callable(scope[name]) and stand_in(scope[name]) is scope[name]
            if is_data and (entry := self._global(scope, False, name)):
                entry.pinned = True
                self._swap(entry)

    def _followed_code(self, code: types.CodeType, scope: dict[str, Any], is_users: bool) -> None:
        self._read.add((id(code), id(scope)))
        found = mentions(code)
        self.names |= found.names
        self.assigned |= found.assigned
        self.files.update([code.co_filename] * is_users)
        self._near_is |= found.near_is
        self._stored |= found.stored
        self.compares_objects |= any(line.compared for line in found.lines.values())
        if self.compares_objects:  # after `kind = np.float64`, a later `is` may be about that class
            self._near_is |= self._stored
        for name in sorted(found.names):
            if name in scope and (entry := self._global(scope, is_users, name)):
                entry.pinned = not is_users and package_of(entry.value) == "time"  # as for a progress bar
                self._swap(entry)
            elif name in BUILTINS and name not in scope:
                self._builtins[id(scope), name] = scope
        for name in sorted(found.imports):
            self._imported(name, scope.get("__package__"))

    def _imported(self, name: str, package: str | None) -> None:
        """An import inside a function gives the real module, so NumPy's cannot be followed."""
        for full_name in (name, f"{package}.{name}".rstrip(".")):
            module = sys.modules.get(full_name)
            self._meets_packages |= module is None and full_name == name
            if module and id(module) not in self.by_identity and self.is_transparent(module):
                self.visit(literal(module, full_name))
        if name.split(".")[0] in ("numpy", "random"):
            self.generators += self.shared_generators

    def _global(self, scope: dict[str, Any], is_users: bool, name: str) -> Place | None:
        """None for an entry that has its place already, or that was set during the trace."""
        if id(scope) not in self._globals:
            self.places.append(root := literal(scope, "globals"))
            root.in_library = not is_users
            self.containers.append((root, scope.copy()))
            self._globals[id(scope)] = root, scope.copy()
        root, unseen = self._globals[id(scope)]
        if unseen.pop(name, MISSING) is not scope.get(name, unseen):
            return None
        place = root.child(Action.ENTRY, name, scope[name], name)
        place.reach = Reach.VARIABLE
        return place

    def _owner(self, definition: types.FunctionType | types.ModuleType | type) -> Owner:
        owner = owner_of(definition, self.own_package)
        self._meets_packages |= owner in (Owner.PACKAGE, Owner.EXTENSION)
        return owner

    def is_transparent(self, definition: types.FunctionType | types.ModuleType | type) -> bool:
        """Whether it is the user's, or a pure Python package's."""
        return self._owner(definition) in (Owner.USER, Owner.PACKAGE)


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
