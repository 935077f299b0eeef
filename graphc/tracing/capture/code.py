"""The half of the walk that reads code: functions, classes and modules, and the names that they mention.

The user's code is read beforehand, and an installed package's when it runs. A pure Python package, an object of which
has been reached, is then followed like the user's code. What only other packages name is pinned: it stays real, and is
guarded by its contents.
"""

import contextlib
import functools
import importlib
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING

from graphc.execution import Action

from ..numpy.scipy import SCIPY_MODULES, is_implemented
from .bytecode import mentions, names_in
from .comparing import ATOMS
from .libraries import Definition, Owner, owner_of, owner_of_code, package_of, package_of_scope
from .places import MISSING, Namespace, Place, Reach, Stateful, literal
from .stand_ins import BUILTINS, stand_in

if TYPE_CHECKING:
    from .walk import Captures


class CodeWalk:
    def __init__(self, walk: "Captures") -> None:
        self.own_package = ""
        self.followed_packages: set[str] = set()
        self.meets_packages = self.compares_objects = False
        self.pins_packages = False
        """Whether pure Python packages are treated as compiled ones are."""
        self.names: set[str] = set()
        """Of the globals and attributes that followed code mentions."""
        self.assigned: set[str] = set()
        """Those among them, and the closure variables, that it assigns to."""
        self.near_is: set[str] = set()
        """Those that an `is` may be about. Classes of these names get no stand-ins."""
        self.library_names: set[str] = set()
        """The names that other packages' code mentions."""
        self.files: set[str] = set()
        """Those that hold the user's functions."""
        self.read: set[tuple[int, int]] = set()
        self.rewrite: Callable[[types.FunctionType], types.CodeType | None] | None = None
        """Gives the code that a function is to have while it is traced."""
        self._rewritten: list[tuple[types.FunctionType, types.CodeType]] = []
        self._walk = walk
        self._stored: set[str] = set()
        self._builtins: dict[tuple[int, str], dict[str, object]] = {}
        self._globals: dict[int, tuple[Place, dict[str, object]]] = {}

    def swap_builtins(self, installed: bool) -> None:
        for (_, name), scope in self._builtins.items():
            if installed and (name not in ("bool", "int", "float", "complex") or name not in self.near_is):
                scope.setdefault(name, BUILTINS[name])
            elif scope.get(name) is BUILTINS[name]:
                del scope[name]

    def enter(self, place: Place) -> None:
        value = place.value
        place.argument = False
        if isinstance(value, types.FunctionType):
            self._function(place)
        elif isinstance(value, type) and self.is_transparent(value):
            self._class(place)
        elif isinstance(value, types.ModuleType) and self.is_transparent(value):
            is_users = self.owner(value) is Owner.USER
            entry = functools.partial(self._global, vars(value), is_users)
            self._walk.namespaces.append(Namespace(dict(vars(value)), entry, named_only=True, pins=not is_users))

    def _class(self, place: Place) -> None:
        cls, is_users = place.value, self.owner(place.value) is Owner.USER
        members = {n: v for n, v in vars(cls).items() if callable(v) or not n.startswith(("__", "_abc"))}
        special = {n for n, member in members.items() if n.startswith("__") and (is_users or _has_state(member))}
        implicit = set(members) if is_users and issubclass(cls, Stateful) else special
        self.names |= implicit
        place.in_library = not is_users

        def place_of(name: str) -> Place:
            member = place.child(Action.ATTRIBUTE, name, vars(cls).get(name, MISSING))
            member.reach = Reach.ALWAYS if name in implicit else Reach.ATTRIBUTE
            return member

        self._walk.namespaces.append(Namespace(members, place_of, named_only=not is_users, pins=not is_users))
        if any(map(self.is_transparent, cls.__bases__)):  # a new member would hide an inherited one
            self._walk.places.append(own := literal(vars(cls), f"the members of {place.name}"))
            own.guard(Action.LENGTH, len(own.value))
            own.reach = Reach.LINK
            place.links.append(own)
        self._walk.link_classes(place, cls.__bases__)

    def _function(self, place: Place) -> None:
        function = place.value
        owner = self.owner(function)
        place.pinned = owner is Owner.PACKAGE and package_of(function) not in self.followed_packages
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if id(cell) not in self._walk.by_identity and name != "__class__":
                self._walk.places.append(self._walk.by_identity.setdefault(id(cell), root := literal(cell, name)))
                root.in_library, root.pinned = owner is Owner.PACKAGE, place.pinned
                child = root.child(Action.ATTRIBUTE, "cell_contents", MISSING, name)
                child.value, child.reach = child.current(), Reach.VARIABLE if owner is Owner.USER else Reach.ALWAYS
                if self.is_transparent(function):
                    self._walk.mutable.append(child) if child.value is MISSING else self._walk.swap(child)
                elif callable(child.value) and stand_in(child.value) is child.value:
                    self._walk.swap(child)  # a library's wrapper may hold the user's function
        if not self.is_transparent(function):
            return
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._walk.swap(place.child(Action.ATTRIBUTE, name, getattr(function, name)))
        if vars(function):
            self._walk.enter_attributes(place)
        if owner is Owner.USER:
            self._followed_code(function.__code__, function.__globals__, is_users=True)
        if self.rewrite and (code := self.rewrite(function)):
            self._rewritten.append((function, function.__code__))
            function.__code__ = code

    def restore_code(self) -> None:
        while self._rewritten:
            function, code = self._rewritten.pop()
            function.__code__ = code

    def follow(self, code: types.CodeType, scope: dict[str, object]) -> None:
        """Takes in code that is about to run."""
        owner = owner_of_code(code, scope, self.own_package)
        if owner is Owner.PACKAGE and package_of_scope(scope) in self.followed_packages:
            self._followed_code(code, scope, is_users=False)
            return
        self.library_names |= names_in(code)
        for name in code.co_names if owner is not Owner.EXTENSION else ():
            is_data = name in scope and not callable(scope[name]) and stand_in(scope[name]) is scope[name]
            if is_data and (entry := self._global(scope, False, name)):
                entry.pinned = True
                self._walk.swap(entry)

    def _followed_code(self, code: types.CodeType, scope: dict[str, object], is_users: bool) -> None:
        self.read.add((id(code), id(scope)))
        found = mentions(code)
        self.names |= found.names
        self.assigned |= found.assigned
        self.files.update([code.co_filename] * is_users)
        self.near_is |= found.near_is
        self._stored |= found.stored
        self.compares_objects |= any(line.compared for line in found.lines.values())
        if self.compares_objects:  # after `kind = np.float64`, a later `is` may be about that class
            self.near_is |= self._stored
        for name in sorted(found.names):
            if name in scope and (entry := self._global(scope, is_users, name)):
                self._walk.swap(entry)
            elif name in BUILTINS and name not in scope:
                self._builtins[id(scope), name] = scope
        for name in sorted(found.imports):
            self._imported(name, str(scope.get("__package__")))
            self._imported_scipy(name, found.names)

    def _imported(self, name: str, package: str) -> None:
        """An import inside a function gives the real module, so NumPy's cannot be followed."""
        for full_name in (name, f"{package}.{name}".rstrip(".")):
            module = sys.modules.get(full_name)
            self.meets_packages |= module is None and full_name == name
            if module and id(module) not in self._walk.by_identity and self.is_transparent(module):
                self._walk.visit(literal(module, full_name))
        if name.split(".")[0] in ("numpy", "random"):
            self._walk.generators.watched += self._walk.generators.shared

    def _imported_scipy(self, name: str, mentioned: frozenset[str]) -> None:
        """An import inside a function takes SciPy's functions from its module, so they get their stand-ins there."""
        for full_name in SCIPY_MODULES if name.partition(".")[0] == "scipy" else ():
            if name == full_name or full_name.partition(".")[2] in mentioned:
                with contextlib.suppress(ImportError):
                    scope = vars(importlib.import_module(full_name))
                    for function in sorted(mentioned):
                        if is_implemented(scope.get(function)) and (entry := self._global(scope, False, function)):
                            self._walk.swap(entry)

    def _global(self, scope: dict[str, object], is_users: bool, name: str) -> Place | None:
        """None for an entry that has its place already, or that was set during the trace."""
        if id(scope) not in self._globals:
            self._walk.places.append(root := literal(scope, "globals"))
            root.in_library = not is_users
            own = {key: value for key, value in scope.items() if value is not BUILTINS.get(key, MISSING)}
            self._walk.containers.append((root, own))
            self._globals[id(scope)] = root, own.copy()
        root, unseen = self._globals[id(scope)]
        if unseen.pop(name, MISSING) is not scope.get(name, unseen):
            return None
        place = root.child(Action.ENTRY, name, scope[name], name)
        place.reach = Reach.VARIABLE
        return place

    def owner(self, definition: Definition) -> Owner:
        owner = owner_of(definition, self.own_package)
        self.meets_packages |= owner in (Owner.PACKAGE, Owner.EXTENSION)
        return Owner.EXTENSION if owner is Owner.PACKAGE and self.pins_packages else owner

    def is_transparent(self, definition: Definition) -> bool:
        """Whether it is the user's, or a pure Python package's."""
        return self.owner(definition) in (Owner.USER, Owner.PACKAGE)


def _has_state(member: object) -> bool:
    """Of a function: whether it has a closure, or defaults that can change."""
    if not isinstance(member, types.FunctionType):
        return False
    defaults = (*(member.__defaults__ or ()), *(member.__kwdefaults__ or {}).values())
    return bool(set(member.__code__.co_freevars) - {"__class__"}) or not all(isinstance(x, ATOMS) for x in defaults)
