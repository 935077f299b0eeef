"""A call plan: all that happens around one run of a graph, as data.

It fetches values from the arguments and from captured state, guards them, feeds them to the graph, and builds the
results. Python can follow a plan (`follow`), and so can a back end's native entry, which is the point of the form.
"""

import itertools
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple, Self

import numpy as np

from graphc.ir import Array, DType, Graph, TensorType
from graphc.ir.limits import MAX_BYTES
from graphc.ir.signature import admits
from graphc.ir.sizes import is_open

from .overlap import overlapping_pairs


class Action(IntEnum):
    """Each step may read earlier registers (a, b, ...) and its `detail`, and fills the register of its own number."""

    # Fetches. One that finds nothing is a failed guard.
    ARGUMENT = 0  # arguments[detail], where keyword arguments follow the positional ones
    LITERAL = auto()  # detail
    CONTEXT = auto()  # the value of the context variable `detail`
    ENTRY = auto()  # a[detail], of a dict
    ELEMENT = auto()  # a[detail], of a sequence
    ATTRIBUTE = auto()  # a.detail, without `__getattr__`
    WORDS = auto()  # an array over the memory of a in which a generator keeps its state, as the Words `detail` say
    TENSOR = auto()  # an array over the memory of a, which is another library's, by the Exchange `detail`
    # Guards.
    IS = auto()  # a is detail
    EQUALS = auto()  # a has the type and the value of detail; floats compare by their bits
    TYPE = auto()  # type(a) is detail
    LENGTH = auto()  # len(a) == detail
    KEYS = auto()  # tuple(a) == detail
    HOLDS = auto()  # for each pair in detail: the dict has just those very keys and values, in turns
    SAME = auto()  # a is b
    OTHER = auto()  # none of the first `detail` of a, b, ... is any other of them
    ARRAY = auto()  # a is an ndarray with the dtype and the fixed sizes of the TensorType `detail`
    APART = auto()  # none of the first `detail` of the arrays a, b, ... shares memory with another
    TEST = auto()  # detail(a, ...) is True
    # The graph's inputs, by position in `detail`.
    FEED = auto()  # the array a, which has passed ARRAY
    FEED_SCALAR = auto()  # the Python float or NumPy scalar a, which has passed TYPE
    FEED_SIZE = auto()  # the Python int a, as the last size of an empty array of shape (0, a); a guard too
    RUN = auto()  # a guard too, if there are open sizes
    # Results. An error from here on is raised.
    OUTPUT = auto()  # the graph's output number `detail`
    TUPLE = auto()  # (a, b, ...)
    CALL = auto()  # detail(a, b, ...)


class Step(NamedTuple):
    action: Action
    registers: tuple[int, ...]
    detail: Any
    subject: str
    """What the step is about, in the user's words."""


class Miss(NamedTuple):
    """A guard failed."""

    step: Step


class Exchange(NamedTuple):
    """How to see a tensor of one dtype as an array, for the length of a call."""

    address: int
    """Of the library's `dltensor_from_py_object_no_sync`, from DLPack's C exchange API."""
    dtype: DType
    in_python: Callable[[Any], Array]

    def of(self, tensor: object) -> Array:
        if (array := self.in_python(tensor)).dtype != self.dtype:
            raise TypeError(f"the tensor is no {self.dtype}")
        return array


def contents_of(mapping: dict[Any, Any]) -> tuple[object, ...]:
    """As HOLDS takes them."""
    return tuple(itertools.chain(*dict.items(mapping)))


class CallPlan:
    def __init__(self, positional: int, keywords: Sequence[str] = ()) -> None:
        self.positional = positional
        self.keywords = tuple(keywords)
        self.steps: list[Step] = []
        self.result = 0
        """The register that the call returns."""
        self.writes_state = False
        """Whether it changes anything but its arguments' arrays."""
        self.copied_back: dict[int, int] = {}
        """Outputs that are only copied over the array of an input, which overlaps no other; each with that input."""
        self.any_order: set[int] = set()
        """Outputs whose axes may lie in memory as those of the inputs do, like the result of a NumPy ufunc."""
        self.signature: Graph | None = None
        """A graph with the inputs and the conditions that a call must meet, if any depend on open sizes."""

    def add(self, action: Action, *registers: int, detail: object = None, subject: str = "") -> int:
        self.steps.append(Step(action, registers, detail, subject))
        return len(self.steps) - 1

    def returning(self, count: int, bare: bool = True) -> Self:
        """Ends the plan: it runs the graph, and gives a tuple of the outputs; or, if `bare`, a lone one by itself."""
        self.add(Action.RUN)
        outputs = [self.add(Action.OUTPUT, detail=position) for position in range(count)]
        self.result = outputs[0] if bare and count == 1 else self.add(Action.TUPLE, *outputs)
        return self

    def follow(
        self,
        arguments: Sequence[object],
        run: Callable[..., Sequence[Array]],
        fetched: Mapping[int, object] | None = None,
        original: Callable[[object], object] = lambda value: value,
    ) -> Any:
        """The call's result, or a Miss. `run` takes the graph's inputs and gives its outputs.

        The call that made the plan passes what it `fetched`, by register, and needs no guards. `original` undoes
        what a trace in another thread has swapped.
        """
        registers: list[Any] = []
        feeds: dict[int, Array] = {}
        outputs: Sequence[Array] = ()
        for step in self.steps:
            action, detail, value = step.action, step.detail, None
            values = [registers[register] for register in step.registers]
            if fetched is not None and len(registers) in fetched:
                value = fetched[len(registers)]
            elif action in _FETCHES:
                try:
                    value = original(_FETCHES[action](values[0] if values else arguments, detail))
                except (LookupError, AttributeError, TypeError, ValueError):
                    return Miss(step)
            elif action in _GUARDS:
                if fetched is None and not _GUARDS[action](*values, detail=detail):
                    return Miss(step)
            elif action in (Action.FEED, Action.FEED_SCALAR):
                feeds[detail] = np.asarray(values[0])
            elif action is Action.FEED_SIZE:
                if not 0 <= values[0] <= MAX_BYTES:
                    return Miss(step)
                feeds[detail] = np.empty((0, values[0]), bool)
            elif action is Action.RUN:
                inputs = [feeds[position] for position in range(len(feeds))]
                if self.signature and not admits(self.signature, [array.shape for array in inputs]):
                    return Miss(step)
                outputs = run(*inputs)
            elif action is Action.OUTPUT:
                value = outputs[detail]
            else:
                value = tuple(values) if action is Action.TUPLE else detail(*values)
            registers.append(value)
        return registers[self.result]


def _entry(mapping: dict[object, object], key: object) -> object:
    if not dict.__contains__(mapping, key):  # a defaultdict would make the entry
        raise KeyError(key)
    return dict.__getitem__(mapping, key)


def _equals(a: Any, detail: Any) -> bool:
    if a is detail or type(a) is not type(detail):
        return a is detail
    if type(a) is complex:
        return _equals(a.real, detail.real) and _equals(a.imag, detail.imag)
    return struct.pack("d", a) == struct.pack("d", detail) if type(a) is float else bool(a == detail)


def _is_array_of(a: object, detail: TensorType) -> bool:
    if type(a) is not np.ndarray or a.dtype != detail.dtype or a.ndim != detail.ndim:
        return False
    return all(is_open(size) or size == own for size, own in zip(detail.shape, a.shape))


def _hold(*, detail: Sequence[tuple[dict[Any, Any], tuple[object, ...]]]) -> bool:
    pairs = ((contents_of(mapping), held) for mapping, held in detail)
    return all(len(found) == len(held) and all(map(operator.is_, found, held)) for found, held in pairs)


def _are_distinct(*values: object, detail: int) -> bool:
    marked = set(map(id, values[:detail]))
    return len(marked) == detail and marked.isdisjoint(map(id, values[detail:]))


_FETCHES: dict[Action, Callable[[Any, Any], Any]] = {
    Action.ARGUMENT: lambda arguments, position: arguments[position],
    Action.LITERAL: lambda _, value: value,
    Action.CONTEXT: lambda _, variable: variable.get(),
    Action.ENTRY: _entry,
    Action.ELEMENT: lambda sequence, position: sequence[position],
    Action.ATTRIBUTE: object.__getattribute__,
    Action.WORDS: lambda holder, words: words.of(holder),
    Action.TENSOR: lambda tensor, exchange: exchange.of(tensor),
}

_GUARDS: dict[Action, Callable[..., bool]] = {
    Action.IS: lambda a, detail: a is detail,
    Action.EQUALS: _equals,
    Action.TYPE: lambda a, detail: type(a) is detail,
    Action.LENGTH: lambda a, detail: len(a) == detail,
    Action.KEYS: lambda a, detail: tuple(a) == detail,
    Action.HOLDS: _hold,
    Action.SAME: lambda a, b, detail: a is b,
    Action.OTHER: _are_distinct,
    Action.ARRAY: _is_array_of,
    Action.APART: lambda *arrays, detail: all(first >= detail for first, _ in overlapping_pairs(arrays)),
    Action.TEST: lambda *values, detail: detail(*values),
}
