"""Random generators other than graphc's. NumPy's get stand-ins. Any is watched, since a real draw would be frozen."""

import functools
import pickle
import random
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.errors import TraceError
from graphc.execution import Action
from graphc.ir.origins import is_called_by_package
from graphc.ops.bit_generators import STATE_LAYOUTS, Words, spare_words, state_words

from ..arrays.array import Form, is_traced, untraced
from ..arrays.generators import State, TracedBits, TracedGenerator, first_state, is_stand_in, no_spare, real_seeds
from ..recorder import current_recorder
from ..trees import leaves, map_leaves
from .places import Place, literal

if TYPE_CHECKING:
    from .walk import Captures

BIT_GENERATORS = tuple(getattr(np.random, name) for name in STATE_LAYOUTS)
NUMPY_GENERATORS = np.random.Generator, np.random.RandomState
SAME_NUMBERS = "would give the same numbers at every call"
DRAW_ADVICE = f"{SAME_NUMBERS}; use np.random or graphc.random, or pass the numbers in as an argument"

_GLOBAL: Any = np.random.random.__self__  # type: ignore[attr-defined]


class Watched:
    """A generator, and its state when tracing began."""

    def __init__(self, place: Place) -> None:
        self.place, self._state = place, _state_of(place.value)

    @property
    def drawn_from(self) -> bool:
        return _state_of(self.place.value) != self._state

    @property
    def has_stand_in(self) -> bool:
        return is_stand_in(self.place.stand_in)

    @property
    def serves_one_call(self) -> bool:
        """Whether a real draw is a package's own affair: it is, unless traced ones should have come before it."""
        stand_in = self.place.stand_in
        bits = stand_in._bits if type(stand_in) is TracedGenerator else stand_in
        is_traced_too = type(bits) is TracedBits and bits._state.array is not None
        return (self.place.pinned or self.place.in_library) and not is_traced_too

    @property
    def error(self) -> TraceError:
        name = self.place.name
        if not isinstance(self.place.value, (*NUMPY_GENERATORS, np.random.BitGenerator, np.random.SeedSequence)):
            return TraceError(f"drawing from {name} inside a traced function {DRAW_ADVICE}")
        return TraceError(
            f"this use of {name} {SAME_NUMBERS}: a trace cannot follow a compiled package, another thread, a subclass, "
            "`spawn`, or NumPy imported inside the function. Pass the numbers in as an argument"
        )


class Generators:
    """Those that one walk has found."""

    def __init__(self, walk: "Captures", lift: Callable[[Place, Form], Any] | None) -> None:
        self.watched: list[Watched] = []
        self.shared = _shared() if lift else []
        """A draw from one may be a library's, on the function's behalf, or just another thread's."""
        self._walk, self._lift = walk, lift
        self._fixed: dict[int, Any] = {}
        self._entropy: TracedGenerator | None = None

    def stand_in(self, place: Place) -> Any:
        """For one of NumPy's own, if it can have one; else None. Any other of the same classes will pass the guards."""
        value, trace = place.value, current_recorder.get()
        if not self._lift or not trace or place.pinned or (place.in_library and self._walk.code.pins_packages):
            return None
        if type(value) in BIT_GENERATORS:
            found: Any = TracedBits(trace, type(value), self._state(place, state_words, type(value).__name__), value)
        elif type(value) in NUMPY_GENERATORS and type(value._bit_generator) in BIT_GENERATORS:
            bits = self._walk.visit(place.child(Action.ATTRIBUTE, "_bit_generator", value._bit_generator, place.name))
            if type(bits) is not TracedBits:
                return None
            spare = self._state(place, spare_words) if type(value) is np.random.RandomState else None
            found = TracedGenerator(bits, spare, value)
        else:
            return None
        self.watched.append(Watched(place))
        return found

    def _state(self, owner: Place, find: Callable[..., Words], *kind: str) -> State:
        def lifted() -> Any:
            assert self._lift
            words = find(*kind)
            place = owner.child(
                Action.WORDS, words, words.of(owner.value), f"{owner.name}.{'state' if kind else 'spare'}"
            )
            place.argument = True  # it is new at every call, so no guard may fix it
            self._walk.places.append(place)
            return self._lift(place, Form.ARRAY)

        return State(lifted)

    def fixed(self, generator: Any) -> Any:
        """The stand-in for one that every call uses, such as the one behind `np.random.rand`."""
        if id(generator) not in self._fixed:
            place = literal(generator, "np.random" if generator is _GLOBAL else "a generator")
            if (first := self._walk.by_identity.get(id(generator))) and is_stand_in(first.stand_in):
                first.guard(Action.IS, generator)
            elif first:  # a compiled package holds it too
                del self._walk.by_identity[id(generator)]
            self._fixed[id(generator)] = self._walk.visit(place)
        if not is_stand_in(found := self._fixed[id(generator)]):
            raise TraceError(f"a draw from this {type(generator).__name__} {DRAW_ADVICE}")
        return found

    def entropy(self) -> TracedGenerator:
        """A generator that each call makes anew. It seeds those that are given no seed."""
        if self._entropy is None:
            place = Place(None, Action.CALL, np.random.SFC64, np.random.SFC64(), "entropy")
            self._entropy = TracedGenerator(self._walk.visit(place))
        return self._entropy


def is_generator(value: object) -> bool:
    kinds = *NUMPY_GENERATORS, np.random.BitGenerator, np.random.SeedSequence, random.Random
    return isinstance(value, kinds) or hasattr(type(value), "manual_seed")


def _shared() -> list[Watched]:
    generators = filter(None, [random.random.__self__, _GLOBAL, _torch_generator()])  # type: ignore[attr-defined]
    return [Watched(literal(generator, "a global random generator")) for generator in generators]


def _torch_generator() -> object:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _state_of(generator: Any) -> bytes:
    """A generator without a state, such as the system's, counts as one that never has the same twice."""
    if isinstance(generator, random.SystemRandom):
        return generator.randbytes(16)
    return generator.get_state().numpy().tobytes() if hasattr(generator, "manual_seed") else pickle.dumps(generator)


# What the names in `np.random` mean inside a traced function.


def _active_trace() -> Any:
    return trace if (trace := current_recorder.get()) and trace.symbolic else None


def _outside(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = map_leaves(lambda value: value._real() if is_stand_in(value) else untraced(value), (args, kwargs))
    return function(*args, **kwargs)


def drawing(function: Any) -> Callable[..., Any]:
    """The stand-in for a method of a real generator, or for a function of `np.random`."""
    owner = getattr(function, "__self__", None)
    owner = owner if isinstance(owner, NUMPY_GENERATORS) else _GLOBAL
    name = {"ranf": "random", "sample": "random"}.get(function.__name__, function.__name__)

    @functools.wraps(function, updated=())
    def draw(*args: Any, **kwargs: Any) -> Any:
        if not (trace := _active_trace()):
            return _outside(function, args, kwargs)
        with trace.step():
            generator = trace.captures.generators.fixed(owner)
        return generator._call(name, *args, **kwargs)

    return draw


def construct(kind: Any, *args: Any, **kwargs: Any) -> Any:
    """`kind` is `default_rng` or one of the classes. What a package makes from a real seed is a constant."""
    given = [value for value in leaves((args, kwargs)) if value is not None]
    is_constant = bool(given) and not any(is_traced(value) or is_stand_in(value) for value in given)
    if not (trace := _active_trace()) or (is_constant and is_called_by_package()):
        return _outside(kind, args, kwargs)
    with trace.step():
        if kind is np.random.SeedSequence:
            if (args[0] if args else kwargs.get("entropy")) is None:
                raise TraceError("SeedSequence() with no entropy cannot be traced; give it some, or use default_rng()")
            return kind(*real_seeds(args), **real_seeds(kwargs))
        if kind in BIT_GENERATORS:
            return TracedBits(trace, kind, State.of(trace, first_state(trace, kind, *args, **kwargs)))
        return _generator(trace, kind, *args, **kwargs)


def _generator(trace: Any, kind: Any, seed: Any = None, *, bit_generator: Any = None) -> TracedGenerator:
    legacy, source = kind is np.random.RandomState, seed if bit_generator is None else bit_generator
    if type(source) is TracedGenerator and kind is np.random.default_rng:
        return TracedGenerator(source._bits) if source._spare else source
    if type(source) is not TracedBits:
        if kind is np.random.Generator or isinstance(source, (*NUMPY_GENERATORS, np.random.BitGenerator)):
            raise TraceError(f"{kind.__name__}() of this {source.__class__.__name__} cannot be traced; make it outside")
        state = State.of(trace, first_state(trace, kind if legacy else np.random.PCG64, source))
        source = TracedBits(trace, np.random.MT19937 if legacy else np.random.PCG64, state)
    return TracedGenerator(source, State.of(trace, no_spare()) if legacy else None)
