"""Finds what a function can read, notes a guard for each thing, and swaps arrays for traced ones until `restore`.

The walk starts at the arguments and the function, and follows globals, closures, containers and attributes. It enters
only the attributes that some code names, which `code` finds out.
"""

import array
import contextlib
import dataclasses
import enum
import functools
import io
import operator
import pickle
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from graphc.errors import TraceError
from graphc.execution import Action
from graphc.ir import ALL_DTYPE_NAMES, same_bits
from graphc.ir.limits import LimitError

from ..arrays.array import Form, TracedArray
from ..arrays.generators import is_stand_in
from ..recorder import TensorState
from .code import CodeWalk
from .comparing import ATOMS, same_contents, same_pickle
from .generators import Generators, Watched, is_generator
from .libraries import Owner, is_foreign_tensor, package_of
from .places import MISSING, Namespace, Place, Reach, Stateful, literal
from .stand_ins import Lookalike, stand_in

_REFLECTION = {"getattr", "setattr", "hasattr", "vars", "__dict__", "attrgetter", "copy", "deepcopy"}
_STATELESS_BASES = {"abc", "typing", "collections.abc"}
_BULK_LENGTH = 32


class Captures:
    def __init__(self, lift: Callable[[Place, Form], object] | None, runtime_floats: Container[str] = ()) -> None:
        """`lift` makes the traced value for a place; without it nothing is swapped. It may leave an int as it is.

        Floats at `runtime_floats` are inputs, not constants.
        """
        self.places: list[Place] = []
        self.by_identity: dict[int, Place] = {}
        """The first place of each object, under its own id and that of its stand-in."""
        self.mutable: list[Place] = []
        """The places that the function could assign to."""
        self.containers: list[tuple[Place, Any]] = []
        """Each with a shallow copy, to see what was added or removed."""
        self.generators = Generators(weakref.proxy(self), lift)
        self.iterators: list[Place] = []
        """Whether the function drew from one cannot be seen."""
        self.snapshots: list[tuple[Place, Callable[[object], bool]]] = []
        """What is guarded by its contents, each with the test of that."""
        self.borrowed: set[Place] = set()
        """The attributes of objects whose code is not followed. It may keep those that nothing names as it likes."""
        self.namespaces: list[Namespace] = []
        self.code = CodeWalk(weakref.proxy(self))
        self._swaps = lift is not None
        self._lift = lift or (lambda place, form: place.value)
        self._runtime_floats = runtime_floats

    def capture(self, function: Any, arguments: Iterable[Place]) -> tuple[Any, list[Any]]:
        """The function and its arguments as the trace should use them."""
        self.code.own_package = package_of(function)
        with self._walking():
            values = [self.visit(place) for place in arguments]
            return self.visit(literal(function, getattr(function, "__name__", "function"))), values

    def follow(self, code: types.CodeType, scope: dict[str, object]) -> None:
        """Extends the walk to code that is about to run."""
        if (id(code), id(scope)) not in self.code.read:
            with self._walking():
                self.code.follow(code, scope)

    @contextlib.contextmanager
    def _walking(self) -> Iterator[None]:
        try:
            yield
            count = -1
            while count != len(self.places):
                count = len(self.places)
                for namespace in self.namespaces:
                    self._enter_named(namespace)
        except RecursionError:
            raise LimitError("the objects that the function can reach are nested too deeply to follow") from None
        if self._swaps:
            self.code.swap_builtins(True)

    def _enter_named(self, namespace: Namespace) -> None:
        unseen, place_of, named_only, pins = namespace
        everything = not named_only and not _REFLECTION.isdisjoint(self.code.names)
        for name in [
            name for name in unseen if everything or name in self.code.names or name in self.code.library_names
        ]:
            before = unseen.pop(name)
            # What the function has changed already is no longer captured state.
            if (place := place_of(name)) and place.value is before:
                place.pinned |= pins and name not in self.code.names
                self.swap(place)

    def open_questions(self) -> set[object] | None:
        """The names whose guards may prove needless. None if the run has more to show: packages' code, or an `is`."""
        if self.code.compares_objects or self.code.meets_packages:
            return None
        return {place.spelling for place in self.places if place.reach in (Reach.ATTRIBUTE, Reach.VARIABLE)}

    def original(self, value: object) -> object:
        place = self.by_identity.get(id(value))
        return place.value if place and place.stand_in is value else value

    def restore(self) -> None:
        self.code.swap_builtins(False)
        self.code.restore_code()
        for place in self.mutable:
            if place.stand_in is not place.value and place.current() is place.stand_in:
                place.put(place.value)

    def visit(self, place: Place) -> Any:
        self.places.append(place)
        value = place.stand_in = place.value
        if type(value) in (TracedArray, Lookalike) or is_stand_in(value):
            place.guard(Action.IS, value)
        elif issubclass(type(value), (np.ndarray, *ATOMS)):
            place.stand_in = self._leaf(place)
            self.link_classes(place, [type(value)] * isinstance(value, enum.Enum))
        elif (first := self.by_identity.setdefault(id(value), place)) is not place and not isinstance(value, tuple):
            place.same_as, place.stand_in = first, first.stand_in
        else:
            place.stand_in = self._enter(place)
        if place.stand_in is not value:
            self.by_identity.setdefault(id(place.stand_in), place)
        return place.stand_in

    def swap(self, place: Place) -> None:
        self.mutable.append(place)
        if self.visit(place) is not place.value:
            place.put(place.stand_in)

    def _leaf(self, place: Place) -> object:
        value = place.value
        numeric = (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.name in ALL_DTYPE_NAMES
        if place.argument and not numeric:
            _refuse_unusable_numbers(place)
        if place.pinned and numeric and isinstance(value, np.ndarray):
            place.guard(Action.TYPE, np.ndarray)
            self._snapshot(place, functools.partial(same_bits, value.copy()))
            return value
        if numeric and isinstance(value, np.ndarray):
            return self._lift(place, Form.ARRAY)
        live = place.argument or place.name in self._runtime_floats or place.key in _runtime_keys(place.parent)
        if not place.pinned and (numeric or (type(value) in (float, complex) and live)):
            place.guard(Action.TYPE, type(value))
            return self._lift(place, Form.NUMPY_SCALAR if numeric else Form.PYTHON_SCALAR)
        if isinstance(value, np.ndarray):
            self._snapshot(place, functools.partial(same_pickle, pickle.dumps(value)))
        elif (
            type(value) is int
            and not (place.pinned or place.in_library)
            and (size := self._lift(place, Form.PYTHON_SCALAR)) is not value
        ):
            place.guard(Action.TYPE, int)
            return size
        else:
            place.guard(Action.EQUALS, value)
        return value

    def _snapshot(self, place: Place, holds: Callable[[object], bool]) -> None:
        place.guard(Action.TEST, holds)
        self.snapshots.append((place, holds))

    def _enter(self, place: Place) -> object:
        value = place.value
        is_compared = isinstance(value, type | np.ufunc) and self.code.near_is
        is_packages_clock = place.in_library and package_of(value) == "time"  # as for a progress bar
        replaceable = self._swaps and not (place.pinned or is_compared or is_packages_clock)
        if replaceable and (replacement := stand_in(value, self.code.near_is)) is not value:
            place.guard(Action.IS, value)
            self.code.meets_packages |= package_of(value) == "scipy"
            return replacement
        if isinstance(value, types.FunctionType | types.ModuleType | type):
            place.guard(Action.IS, value)
            self.code.enter(place)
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
        elif isinstance(value, types.BuiltinMethodType) and _has_contents(value.__self__):
            place.guard(Action.EQUALS, value)
            self.visit(place.child(Action.ATTRIBUTE, "__self__", value.__self__, place.name))
        elif (generator := self.generators.stand_in(place)) is not None:
            return generator
        elif is_foreign_tensor(value):
            self._foreign_tensor(place)
        elif is_generator(value) or (hasattr(type(value), "__array__") and self._is_packages(type(value))):
            self._opaque(place)
        elif isinstance(value, Stateful | types.SimpleNamespace) or self.code.is_transparent(type(value)):
            self._instance(place)
        else:
            self._opaque(place)
        return value

    def _is_packages(self, cls: type) -> bool:
        return self.code.owner(cls) is Owner.PACKAGE

    def _foreign_tensor(self, place: Place) -> None:
        """Its own library computes with it, so the trace holds for as long as its contents do."""
        try:
            self._snapshot(place, functools.partial(same_pickle, pickle.dumps(place.value)))
        except Exception as error:
            raise TraceError(f"{place.name} is a tensor that a trace cannot follow ({error}); pass an array") from None
        if getattr(place.value, "is_leaf", False):  # PyTorch leaves the gradient out of a pickle
            gradient = place.child(Action.ATTRIBUTE, "grad", place.value.grad)
            gradient.reach = Reach.VARIABLE
            self.namespaces.append(Namespace({"grad": gradient.value}, lambda _: gradient, named_only=True))

    def _opaque(self, place: Place) -> None:
        value = place.value
        place.guard(Action.IS, value)
        if is_generator(value):
            self.generators.watched.append(Watched(place))
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(place)
        elif isinstance(value, bytearray | array.array) or hasattr(type(value), "__array__"):
            with contextlib.suppress(TypeError, pickle.PicklingError):
                self._snapshot(place, functools.partial(same_pickle, pickle.dumps(value)))
        elif isinstance(value, Mapping):
            self._snapshot(place, functools.partial(same_contents, dict(value)))
        elif package_of(type(value)) != "graphc":
            place.argument, place.in_library = False, self.code.owner(type(value)) is Owner.EXTENSION
            self._slots(place, named_only=True, pins=True)
            if type(getattr(value, "__dict__", None)) is dict:
                self.borrowed.add(self.enter_attributes(place, named_only=True, pins=True))
        for part in (
            "fget",
            "fset",
            "__func__",
            "func",
            "pyfunc",
            "__wrapped__",
        ):  # properties, static methods, decorators
            with contextlib.suppress(AttributeError):
                self._link(place, object.__getattribute__(value, part), place.name)

    def _container(self, place: Place) -> object:
        value = place.value
        if not isinstance(value, tuple):
            self.containers.append((place, value.copy()))
        if getattr(value, "__dict__", None) and vars(value) is not value:
            self.enter_attributes(place)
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
                self.swap(place.child(Action.ENTRY, key, item))
        else:
            place.guard(Action.LENGTH, len(value))
            children = [place.child(Action.ELEMENT, position, item) for position, item in enumerate(value)]
            if isinstance(value, tuple):
                items = [self.visit(child) for child in children]
                self.link_classes(place, [type(value)])
                return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)
            for child in children:
                self.swap(child)
        self.link_classes(place, [type(value)])
        return value

    def _bound(self, place: Place) -> object:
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
        owners = {cls: self.code.owner(cls) for cls in type(value).__mro__}
        place.in_library |= owners[type(value)] is Owner.PACKAGE
        place.pinned &= owners[type(value)] is not Owner.USER
        if not place.pinned:
            self.code.followed_packages.update(
                package_of(cls) for cls, owner in owners.items() if owner is Owner.PACKAGE
            )
        # No monitor sees what a base from Python's own library reads.
        bases = {cls.__module__ for cls, owner in owners.items() if owner is Owner.SYSTEM and cls is not object}
        everything = is_data or isinstance(value, Stateful) or "collections" in bases
        place.read_unseen, pins = bool(bases - _STATELESS_BASES), Owner.EXTENSION in owners.values()
        self._slots(place, everything, pins=pins)
        if hasattr(value, "__dict__"):
            fields = self.enter_attributes(place, everything, pins=pins)
            fields.read_unseen = place.read_unseen
            fields.guard(Action.LENGTH, len(fields.value))
        self.link_classes(place, [type(value)])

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
        self._add(Namespace(filled, place_of, named_only, pins), everything)

    def _add(self, namespace: Namespace, everything: bool) -> None:
        if not everything:
            self.namespaces.append(namespace)
        for place in filter(None, map(namespace.place_of, namespace.unseen)) if everything else ():
            self.swap(place)

    def link_classes(self, place: Place, classes: Iterable[type]) -> None:
        for cls in filter(self.code.is_transparent, classes):
            self._link(place, cls, cls.__name__)

    def _link(self, place: Place, value: object, name: str) -> None:
        if (root := self.by_identity.get(id(value))) is None:
            (root := literal(value, name)).reach = Reach.LINK
            self.visit(root)
        place.links.append(root)

    def enter_attributes(
        self, owner: Place, everything: bool = False, named_only: bool = False, pins: bool = False
    ) -> Place:
        fields = owner.child(Action.ATTRIBUTE, "__dict__", vars(owner.value), owner.name)
        if isinstance(owner.value, threading.local):  # a plan cannot fetch these, and each thread has its own
            fields.parent, fields.action, fields.key, fields.reach = None, Action.LITERAL, fields.value, Reach.LINK
            owner.guard(Action.TEST, lambda local, own=fields.value: vars(local) is own)
            owner.links.append(fields)
        self.places.append(fields)
        self.containers.append((fields, fields.value.copy()))

        def place_of(name: str) -> Place:
            place = fields.child(Action.ENTRY, name, fields.value.get(name, MISSING), f"{fields.name}.{name}")
            place.reach = Reach.ALWAYS if everything else Reach.ATTRIBUTE
            return place

        self._add(Namespace(dict(fields.value), place_of, named_only, pins), everything)
        return fields


def _has_contents(value: object) -> bool:
    return isinstance(value, list | deque | dict | set) or is_foreign_tensor(value)


def _refuse_unusable_numbers(place: Place) -> None:
    value = place.value
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        raise TraceError(f"{place.name} is a {type(value).__name__}, which cannot be traced; pass np.asarray of it")
    if isinstance(value, np.ndarray | np.number) and value.dtype.kind not in "SU":
        raise TraceError(f"{place.name} is {value.dtype.name}, which cannot be traced; convert it with .astype()")


def _runtime_keys(holder: Place | None) -> Container[str]:
    """A dict subclass can declare keys whose floats change often, as a learning rate does."""
    return getattr(type(holder.value), "runtime_keys", ()) if holder else ()
