"""One run of a function on traced values."""

import functools
import itertools
import math
import operator
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from types import CodeType, ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, GraphcError, Origin, TraceError, UnsupportedError
from graphc.execution import Action
from graphc.execution.opening import Opening, OpeningPolicy
from graphc.execution.overlap import overlapping_pairs
from graphc.ir import (
    BOOL,
    Array,
    Graph,
    Node,
    TensorType,
    ancestors,
    building_at,
    evaluate,
    evaluate_graph,
    same_bits,
    specialize,
)
from graphc.ir.graph import symbols_in
from graphc.ir.limits import check_nesting, check_node_count
from graphc.ir.origins import current_site, user_origin
from graphc.ir.sizes import Condition, Symbol, assuming, is_open, structurally
from graphc.ir.sizes.polynomial import of_atom
from graphc.locks import cached_property

from .arrays.array import CALLBACK_ADVICE, Form, TracedArray, constant_node, untraced, user_size
from .arrays.views import Storage, View, ages, uncertain_sharing
from .capture.changes import Changes, take_changes
from .capture.generators import SAME_NUMBERS
from .capture.libraries import Owner, is_foreign_tensor, owner_of, package_of, shares_memory
from .capture.monitor import Monitor
from .capture.places import Place, literal
from .capture.pruning import used_places
from .capture.walk import Captures
from .control import statements
from .control.branches import REFUSALS
from .control.conditions import decided, truth
from .control.flow import Caution, Flow, UnmergeableError, blaming
from .control.raising import true_error
from .control.syntax.source import rewritten_code
from .recorder import Recorder, TensorState, current_recorder
from .trace_lock import tracing


class _Region(NamedTuple):
    """The loop or branch that is being recorded."""

    name: str
    first_age: int
    """Storages from this age on were made inside it."""
    tensors: set[int]
    """The ids of the Tensors that were."""
    depth: int


class Trace(Recorder):
    symbolic = True

    def __init__(
        self,
        runtime_floats: Container[str] = (),
        pins_packages: bool = False,
        opening: Opening | None = None,
        caution: Caution | None = None,
    ) -> None:
        super().__init__()
        self._opening = opening or Opening(OpeningPolicy(False), math.inf)
        self.assumptions = self._opening.assumptions
        self.captures = Captures(self._lift, runtime_floats)
        self.captures.code.pins_packages = pins_packages
        self.captures.code.rewrite = functools.partial(rewritten_code, statements=statements)
        self.flow = Flow(self, caution or Caution())
        self.present_values: dict[Node, Any] = {}
        """What some nodes are in the call that is being traced."""
        self.inputs: dict[Node, Place] = {}
        self.arrays: dict[Place, Storage] = {}
        self.assigned: dict[int, TensorState] = {}
        """Tensors from outside that have a new value."""
        self.gradients: dict[int, tuple[TensorState, Any]] = {}
        """Tensors from outside that have a new `.grad`."""
        self.needs_c_order = False
        self.state_varies = False
        """Whether an earlier trace of the function was undone by a change in the contents of captured state."""
        self.compares_objects: Origin | None = None
        """The first line to run an `is` that may have arrays on both sides."""
        self.result: object = None
        self.changes = Changes()
        self.steps_by_line: Counter[Origin | None] = Counter()
        self._outer_context = copy_context()
        self.error: Exception | None = None
        """The first refusal, which stands even if the function goes on."""
        self._steps = 0
        self._region: _Region | None = None
        self._lifted: dict[Place, Storage] = {}
        self._array_places: dict[Storage, Place] = {}
        self._values: dict[Node, Array] = {}
        self._pinned: set[object] = set()
        self._strays: list[tuple[weakref.ref[Array], Array]] = []

    def run(self, function: Callable[..., Any], arguments: Sequence[Place], keywords: Sequence[str]) -> None:
        self.monitor = Monitor(package_of(function), self._note_identity_test)
        captures = self.captures
        # A thread may ask for the steps after `release`.
        with tracing(lambda: getattr(self, "_steps", 0), self._original), assuming(self.assumptions):
            token = current_recorder.set(self)
            try:
                function, values = captures.capture(function, arguments)
                positional = len(values) - len(keywords)
                with self.monitor.telling(self._follow), self.monitor.running(captures.open_questions()):
                    self.result = function(*values[:positional], **dict(zip(keywords, values[positional:])))
            except Exception as error:
                if isinstance(error, TypeError) and TracedArray.__name__ in str(error):
                    self.error = self.error or _refused_by_library(error, captures.code.files)
                if self.error is None or self.error is error:
                    self._raise_truly(error)
            finally:
                current_recorder.reset(token)
                try:
                    self.changes = take_changes(captures)
                finally:  # Ctrl-C may cut that short, and the user's modules must not keep stand-ins
                    captures.restore()
        if captures.code.compares_objects and not self.monitor.saw_everything:
            self._note_identity_test()
        if self.compares_objects:
            self._check_identities()
        if error_found := self.error or self.changes.error:
            raise error_found
        self._check_foreign_tensors()
        self._guard_strays()
        for place, storage in self._lifted.items():
            if storage.seen_elsewhere:  # perhaps by a worker of this very function, whose result is now a constant
                self._pin(place)
        self._prune()

    def _raise_truly(self, error: Exception) -> NoReturn:
        """An earlier check may fail in this call, and a message may show traced values."""
        try:
            if isinstance(error, REFUSALS) and not (self.flow.raised and self.flow.raised.error is error):
                raise error
            with assuming(self.assumptions), structurally():
                raise true_error(self, error) from error.__cause__
        finally:
            del error

    def _follow(self, code: CodeType, scope: dict[str, object]) -> None:
        """An error cannot pass through Python's hook without ending it, so it waits for the function to end."""
        try:
            with building_at(None):
                self.captures.follow(code, scope)
        except GraphcError as error:
            self.error = self.error or error

    def _original(self, value: object) -> object:
        with suppress(AttributeError):  # the trace has just been released
            return untraced(value) if type(value) is TracedArray else self.captures.original(value)
        return value

    def _prune(self) -> None:
        stored = [place.parent for place, _ in self.changes.stores if place.parent]
        touched = [p for p, storage in self._lifted.items() if storage.written or p in self._pinned]
        self.captures.places = list(used_places(self.captures.places, self.monitor, [*stored, *touched]))
        used = set(self.captures.places)
        self.arrays = {place: storage for place, storage in self.arrays.items() if place in used}
        self.changes.python += [place for place in self.captures.iterators if place in used]

    def can_be_run_again(self, error: Exception) -> bool:
        """After a refusal: whether packages' arrays had stand-ins, and nothing was done that would be done twice."""
        is_clean = not (self.changes.python or self.captures.iterators or SAME_NUMBERS in str(error))
        replaced = *self.arrays, *(w.place for w in self.captures.generators.watched if w.has_stand_in)
        return is_clean and any(place.in_library for place in replaced)

    def undo(self) -> bool:
        """Takes back what the function did to Python's state, if all of it can be."""
        return not self.captures.iterators and self.changes.undo()

    def release(self) -> None:
        """Lets go of all that the call brought, without waiting for the collector to find the cycles."""
        vars(self.captures).clear()
        vars(self).clear()

    def _note_identity_test(self) -> None:
        if not self.compares_objects:
            self.compares_objects = user_origin() or Origin()

    def _check_identities(self) -> None:
        first: dict[int, Place] = {}
        for b in used_places(self.captures.places, self.monitor):
            if b in self.arrays and (a := first.setdefault(id(b.value), b)) is not b:
                error = TraceError(
                    f"{a.name} and {b.name} are one array, which `is` cannot tell while tracing; copy one"
                )
                error.origin = self.compares_objects
                raise error

    def _check_foreign_tensors(self) -> None:
        tensors = (place for place, _ in self.captures.snapshots if is_foreign_tensor(place.value))
        for tensor, place in itertools.product(tensors, (p for p, storage in self.arrays.items() if storage.written)):
            if not isinstance(tensor.value, np.ndarray) and shares_memory(tensor.value, place.value):
                raise TraceError(f"{tensor.name} would not see the write to {place.name}, whose memory it has")

    @contextmanager
    def inside(self, name: str) -> Iterator[None]:
        """The context of the body of a loop or a branch, which may write only to what it has made."""
        check_nesting(depth := self._region.depth + 1 if self._region else 1)
        outer, self._region = self._region, _Region(name, next(ages), set(), depth)
        try:
            yield
        finally:
            self._region = outer

    @property
    def is_in_body(self) -> bool:
        return self._region is not None

    def _outer_write(self) -> TraceError:
        assert self._region
        return TraceError(
            f"the body of a {self._region.name} cannot write to something from outside it; "
            "pass that in, and return its new value. Random numbers, whose generator is such a thing, are drawn outside"
        )

    @contextmanager
    def step(self, is_tentative: bool = False) -> Iterator[None]:
        """An error that the user's code, or NumPy, swallows is raised again when the function ends.

        That does not hold for a tentative step, which is the tracer's own, and whose errors the tracer handles.
        """
        if is_tentative:
            before = self.error
            try:
                with super().step():
                    yield
            finally:
                self.error = before
            return
        try:
            with super().step():
                self._steps, self.flow.steps = self._steps + 1, self.flow.steps + 1
                check_node_count(self.flow.steps)
                self.steps_by_line[current_site.get()[0]] += 1
                yield
        except (TraceError, DTypeError, UnsupportedError) as error:
            self.error = self.error or error
            if error.origin and error.origin.file not in self.captures.code.files:
                error.origin = self._users_line() or error.origin
            raise
        except Exception as error:
            if self.assumptions.examples:  # no guard says for which sizes it comes, so they must be fixed
                self.error = self.error or error
            raise

    def _users_line(self) -> Origin | None:
        """The line that called into a library, such as SciPy."""
        for frame, line in traceback.walk_stack(None):
            if frame.f_code is Trace.run.__code__:
                break
            if frame.f_code.co_filename in self.captures.code.files:
                return Origin(frame.f_code.co_filename, line, frame.f_code.co_name)
        return None

    def _new_input(self, place: Place, type: TensorType) -> Node:
        place.input = ops.input(type=type, name=place.name)
        self.inputs[place.input] = place
        return place.input

    def _opened(self, place: Place, type: TensorType) -> TensorType:
        if place.action is Action.WORDS:
            return type
        return self._opening.type_of(place.name, type, dict.fromkeys(range(type.ndim * place.argument), ""))

    def _lift(self, place: Place, form: Form) -> Any:
        value = place.value
        if type(value) is int:
            if not is_open(size := self._opening.int_of(place.name, value, place.argument)):
                return value
            self._new_input(place, TensorType(BOOL, (0, size)))
            return user_size(self, size)
        if isinstance(value, TensorState):
            if value._array is None:
                self.node_of(value)
            self.rename(value, self._new_input(place, self._opened(place, value._type)))
            return value
        node = self._new_input(place, self._opened(place, TensorType.of(np.asarray(value))))
        storage = self._lifted[place] = Storage(node, age=-1)  # older than any loop that it is first met in
        if form is Form.ARRAY:
            if not value.dtype.isnative:
                raise TraceError(f"{place.name} is not in this machine's byte order; convert it with .astype()")
            place.guard(Action.ARRAY, node.type)
            storage.ordered = value.flags.c_contiguous
            self.arrays[place], self._array_places[storage] = storage, place
            vars(self).pop("_overlaps", None)
        return TracedArray(self, View(storage), form, value if place.parent else None)

    def _admit(self, tensor: TensorState) -> Node:
        self.captures.visit(literal(tensor, "tensor"))
        return self.node_of(tensor)

    def node_of_array(self, array: Array) -> Node:
        if type(array) is not np.ndarray:
            raise TraceError(f"a {type(array).__name__} cannot be traced; convert it with np.asarray first")
        self._strays.append((weakref.ref(array), array.copy()))
        return constant_node(array)

    def _guard_strays(self) -> None:
        """An array that the walk did not find became a constant. If it still exists, someone may change it."""
        for reference, contents in self._strays:
            if (array := reference()) is not None and id(array) not in self._pinned and same_bits(array, contents):
                self._pinned.add(id(array))
                self.captures.places.append(place := literal(array, "an array"))
                place.guard(Action.TEST, functools.partial(same_bits, contents))

    def place_of(self, tensor: TensorState) -> Place:
        self.node_of(tensor)
        return self.captures.by_identity[id(tensor)]

    def assign(self, tensor: TensorState, node: Node) -> None:
        if self._region and id(tensor) not in self._region.tensors:
            if tensor._array is not None or id(tensor) in self._nodes:
                raise self._outer_write()
            self._region.tensors.add(id(tensor))
        is_new = tensor._array is None and id(tensor) not in self._nodes
        self.flow.note_assignment(tensor, None if is_new else self.node_of(tensor), id(tensor) in self.assigned)
        if tensor._array is not None:
            self.assigned[id(tensor)] = tensor
        self.rename(tensor, node)

    def gradient_of(self, tensor: TensorState) -> Any:
        if id(tensor) in self.gradients:
            return self.gradients[id(tensor)][1]
        if tensor._array is not None and ("grad", id(tensor)) not in self._pinned:
            self._pinned.add(("grad", id(tensor)))
            place = self.place_of(tensor)
            gradient = place.child(Action.ATTRIBUTE, "_grad", tensor._grad, f"{place.name}.grad")
            gradient.argument = False
            self.captures.visit(gradient)
        return tensor._grad

    def set_gradient(self, tensor: TensorState, gradient: Any) -> None:
        if self._region and id(tensor) not in self._region.tensors:
            raise self._outer_write()
        self.note_lasting("a change to a Tensor's .grad")
        if tensor._array is None:
            tensor._grad = gradient
        else:
            self.node_of(tensor)
            self.gradients[id(tensor)] = tensor, gradient

    def gradient_was_read(self, tensor: TensorState) -> bool:
        return ("grad", id(tensor)) in self._pinned

    def decide(self, value: Any) -> bool:
        return decided(self, truth(value))

    def note_lasting(self, what: str) -> None:
        with self.step():
            self.flow.note_lasting(what)

    def note_text(self, node: Node) -> None:
        """Unrolled, the number might be known; and its text may go anywhere, such as into a key."""
        flow = self.flow
        if (flow.has_merged or flow.depth) and not (flow.is_showing or flow.caution.follows or node.shape):
            with self.step():
                raise blaming(
                    UnmergeableError("a number that a loop or a branch computes cannot be put into text"), node
                )

    def note_absent(self, holder: ModuleType | type, name: str) -> None:
        if owner_of(holder, self.captures.code.own_package) is Owner.USER and (holder, name) not in self._pinned:
            self._pinned.add((holder, name))
            self.captures.places.append(place := literal(holder, f"{holder.__name__}.{name}"))
            place.guard(Action.TEST, lambda holder: not hasattr(holder, name))

    def consult(self, variable: ContextVar[Any]) -> Any:
        """What matters to a later call is the setting around the function, not one made inside it."""
        if variable not in self._pinned:
            self._pinned.add(variable)
            self.captures.places.append(place := Place(None, Action.CONTEXT, variable, None, variable.name))
            place.value = self._outer_context.run(variable.get)
            place.guard(Action.EQUALS, place.value)
        return variable.get()

    def speculated(self, value: Node, condition: Node) -> Node:
        self.flow.speculates = self.flow.has_merged = True
        return super().speculated(value, condition)

    def note_undecided(self, condition: Condition) -> None:
        self.flow.undecided.add(condition)

    def note_write(self, storage: Storage) -> None:
        if self._region and storage.age < self._region.first_age:
            raise self._outer_write()
        if storage.may_alias and any(b is not storage and b in storage.may_alias for b in self.arrays.values()):
            raise uncertain_sharing()
        self.needs_c_order |= storage.relies_on_order
        if not storage.written and (place := self._array_places.get(storage)):
            self._note_first_write(place)
        self.flow.note_write(storage)

    def _note_first_write(self, place: Place) -> None:
        if not place.value.flags.writeable:
            raise ValueError("assignment destination is read-only")
        sharing = [place, *self._overlaps[place]]
        for other in sharing:
            if other.value is not place.value:
                raise TraceError(f"{place.name} is written, but overlaps {other.name}; pass a copy of one of them")
            theirs = self.arrays[other]
            theirs.must_alias = [self.arrays[alias] for alias in sharing if alias is not other]
            self.needs_c_order |= theirs.relies_on_order or bool(theirs.must_alias)

    @cached_property
    def _overlaps(self) -> dict[Place, list[Place]]:
        places = list(self.arrays)
        found: dict[Place, list[Place]] = {place: [] for place in places}
        for a, b in overlapping_pairs([place.value for place in places]):
            found[places[a]].append(places[b])
            found[places[b]].append(places[a])
        return found

    def concrete(self, node: Node, purpose: str) -> Array:
        """What follows from captured state alone can be used, under a guard on that state's contents.

        So can what follows from open sizes, which are then fixed; but not for no `purpose`.
        """
        if node not in self._values:
            sources = ancestors([node], stop=() if self.assumptions.examples else self._values)
            places = [self.inputs.get(source) for source in sources if source.op is ops.input]
            for op in (source.op for source in sources if source.op.effect):  # no guard can tell what it will bring
                what = "a pure_callback" if op.name == "pure_callback" else "a collective"
                raise TraceError(f"Python cannot use {what}'s result while tracing; make that call outside")
            sizes = list(map(of_atom, frozenset[Symbol]().union(*(symbols_in(source.attrs) for source in sources))))
            is_free = bool(purpose) and self.assumptions.can_guess(*sizes)
            if any(place is None or place.argument for place in places) or (sizes and not is_free):
                raise blaming(TraceError(f"a traced value cannot {purpose}"), node if purpose else None)
            for place in filter(None, places):
                self._pin(place)
            if sizes:
                for size in sorted(sizes, key=str):
                    operator.index(size)
                known = [source for source in ancestors([node]) if source.op is ops.input]
                graph = specialize(Graph(known, [node]), self.assumptions.examples)
                self._values[node] = evaluate_graph(graph, [self._values[source] for source in known])[0]
            else:
                self._values[node] = evaluate([node], self._values)[0]
        result = self._values[node].view()
        result.flags.writeable = False
        return result

    def is_settled(self, nodes: Sequence[Node]) -> bool:
        def changes(source: Node) -> bool:
            if source.op is not ops.input:
                return source.op.effect or bool(symbols_in(source.attrs))
            if (place := self.inputs.get(source)) is None or place.argument or self.state_varies:
                return True
            is_written = place in self._lifted and self._lifted[place].written
            return is_written or place.spelling in self.captures.code.assigned or bool(symbols_in(source.attrs))

        return not any(map(changes, ancestors(nodes)))

    def _pin(self, place: Place) -> None:
        if place not in self._pinned:
            assert place.input is not None
            contents: Any = place.value._array if isinstance(place.value, TensorState) else np.array(place.value)
            self._pinned.add(place)
            place.guard(Action.TEST, functools.partial(_still_holds, contents))
            if not place.argument:
                self._values[place.input] = contents


def _refused_by_library(cause: TypeError, files: Container[str]) -> TraceError:
    error = TraceError(f"a library other than NumPy cannot take a traced value ({cause}); {CALLBACK_ADVICE}")
    lines = [line for line in traceback.extract_tb(cause.__traceback__) if line.filename in files]
    error.origin = Origin(lines[-1].filename, lines[-1].lineno or 0, lines[-1].name) if lines else None
    return error


def _still_holds(contents: Array, value: object) -> bool:
    return same_bits(contents, np.asarray(value._array if isinstance(value, TensorState) else value))
