"""A call plan and its program, encoded as the words that the native entry reads."""

from collections.abc import Collection, Container, Mapping, Sequence
from enum import IntEnum, auto

import numpy as np

from graphc.dlpack import type_code
from graphc.execution import Action, CallPlan, Step
from graphc.ir import Array, Graph, TensorType, dense_strides
from graphc.ir.limits import MAX_BYTES
from graphc.ir.sizes import Symbol, is_open, substitute, symbols_of
from graphc.ir.sizes.polynomial import of_atom, terms_of

from ..measure import SizeTable
from ..strides import Strides
from .intervals import INTERVAL_WORDS
from .memory import address_of

NO_WORKSPACE = 0
"""The status that reports a workspace, by its bytes, that could not be allocated."""
CYCLES_WITH_THE_GIL = 100_000
ANY_SIZE = NO_VERSION = -1
_FIRST_CAPACITY = 1024
_FIRST_ELEMENTS = 2**20


class Ring(IntEnum):
    """The words of an entry. The addresses of its tables follow, oldest first.

    A call starts at the table that served the last one and goes round, so a cycle of shapes takes two tries a call.
    """

    TABLES = 0
    LAST_HIT = auto()
    FRAME_WORDS = auto()


class Header(IntEnum):
    """The words that a table starts with. The steps follow."""

    POSITIONAL = 0
    KEYWORDS = auto()  # a tuple, or 0 for none
    STEPS = auto()
    RESULT = auto()
    INPUTS = auto()
    OUTPUTS = auto()
    OUTPUT_LAYOUTS = auto()
    OUTPUT_HOMES = auto()  # for each output, the input whose array it is written to, or -1
    RUN = auto()
    MEASURE = auto()  # 0 without open sizes
    SIZE_WORDS = auto()
    CAPACITIES = auto()  # those that the last call ended with
    CAPACITY_COUNT = auto()
    CONSTANTS = auto()
    SPARE_WORKSPACE = auto()
    WORKSPACE_BYTES = auto()
    POOL = auto()
    CYCLES = auto()  # an estimate, if there are no open sizes
    ON_FAILURE = auto()  # called with the status and two numbers; it raises
    FEEDS = auto()  # a record for each array that is fed
    FEED_COUNT = auto()
    STRIDED = auto()  # the chain of tables for other strides, or 0; in one of those, the next of them


class Feed(IntEnum):
    """The words of an array that is fed."""

    INPUT = 0
    LAYOUT = auto()
    STRIDES = auto()  # 0 if it is dense. For each axis: a stride in bytes and 0; or a unit of it, and its size word
    IS_WRITTEN = auto()


class Chain(IntEnum):
    """The words that lead to the tables for other strides."""

    FIRST = 0
    EXTEND = auto()  # called for strides that have no table; 0 once no more are made


class Word(IntEnum):
    """The words of a step. One with a list of registers has its address in A, and its length in B."""

    ACTION = 0
    A = auto()
    B = auto()
    DETAIL = auto()


class Layout(IntEnum):
    """The words that describe an array. Its sizes follow, and then its strides in bytes.

    An open shape has ANY_SIZE among its sizes, and in place of strides its axes, from the innermost in memory.
    """

    DTYPE = 0
    RANK = auto()
    C_ORDER = auto()
    ITEMSIZE = auto()
    SHAPE_WORD = auto()  # where the size table has an open shape; else 0
    DEPENDS_ON_VALUES = auto()


_FAILURE_WORDS, _STRIDED_WORDS = 4, 1
_OF_INTERVALS = Action.OTHER, Action.APART
NUMBERED = Action.ARGUMENT, Action.ELEMENT, Action.LENGTH, Action.FEED_SCALAR, Action.OUTPUT, *_OF_INTERVALS
VARIADIC = Action.TEST, Action.TUPLE, Action.CALL, *_OF_INTERVALS


def _first_capacity(graph: Graph, bound: Collection[Symbol]) -> int:
    """Less where such sizes multiply, since an array gets room for the product of their capacities."""
    sizes = {node.type.size for node in graph.walk() if isinstance(node.type, TensorType)} if bound else set()
    monomials = {monomial for size in sizes for monomial in terms_of(size)}
    degrees = (sum(not symbols_of(of_atom(atom)).isdisjoint(bound) for atom in monomial) for monomial in monomials)
    return min(_FIRST_CAPACITY, round(_FIRST_ELEMENTS ** (1 / max([1, *degrees]))))


def _frame_words(plan: CallPlan, graph: Graph) -> int:
    """A register and a reference for each step, what the graph is given and gives, and one step's scratch."""
    scratch = INTERVAL_WORDS * max((len(step.registers) for step in plan.steps), default=0)
    arguments = 2 * len(graph.inputs) + 4 * len(graph.outputs)
    return 2 * len(plan.steps) + arguments + _FAILURE_WORDS + _STRIDED_WORDS + scratch


def fed_inputs(plan: CallPlan, stable: Container[int]) -> list[int]:
    """The positions of those that the program reads from the caller's arrays."""
    return [step.detail for step in plan.steps if step.action is Action.FEED and step.detail not in stable]


class Table:
    """It keeps alive every object and array whose address it holds."""

    def __init__(
        self,
        plan: CallPlan,
        graph: Graph,
        stable: Mapping[int, Array],
        homes: Mapping[int, int],
        program: Mapping[Header, int],
        strides: Strides,
        *kept: object,
    ) -> None:
        """`stable` has the arrays that the program's constants were made from, by input position.

        `homes` has the outputs that are written over inputs.
        """
        self._kept: list[object] = [plan, stable, *kept]
        self._graph, self._stable = graph, stable
        self._sizes = sizes = SizeTable(graph, strides.hints) if graph.symbols else None
        shape_words, bound = (sizes.outputs, sizes.capacities) if sizes else ({}, {})
        layouts = [
            self._layout(node.tensor_type, shape_words.get(i, 0), strides.orders.get(i))
            for i, node in enumerate(graph.outputs)
        ]
        # A call that has outgrown a capacity starts again, which one with a collective must not.
        capacity = (
            MAX_BYTES if bound and any(node.op.effect for node in graph.walk()) else _first_capacity(graph, bound)
        )
        feeds = [self._feed(position, strides) for position in fed_inputs(plan, stable)]
        header = {
            Header.POSITIONAL: plan.positional,
            Header.KEYWORDS: id(plan.keywords) if plan.keywords else 0,
            Header.STEPS: len(plan.steps),
            Header.RESULT: plan.result,
            Header.INPUTS: len(graph.inputs),
            Header.OUTPUTS: len(graph.outputs),
            Header.OUTPUT_LAYOUTS: self._words(layouts),
            Header.CAPACITIES: self._words([capacity] * len(bound)),
            Header.CAPACITY_COUNT: len(bound),
            Header.OUTPUT_HOMES: self._words([homes.get(output, -1) for output in range(len(graph.outputs))]),
            Header.FEEDS: self._words([word for feed in feeds for word in feed]),
            Header.FEED_COUNT: len(feeds),
            **program,
        }
        steps = [word for step in plan.steps for word in self._step(step)]
        self.address = self._words([*(header[name] for name in Header), *steps])
        self.frame_words = _frame_words(plan, graph) + program[Header.SIZE_WORDS]

    def added_to(self, ring: Array | None) -> Array:
        """A new ring, which tries this table first."""
        count, _, frame_words, *others = [0, 0, 0] if ring is None else ring.tolist()
        return np.array([count + 1, count, max(frame_words, self.frame_words), *others, self.address], np.int64)

    def _words(self, words: Sequence[int]) -> int:
        self._kept.append(array := np.array(words, np.int64))
        return address_of(array)

    def _layout(self, type: TensorType, shape_word: int = 0, order: Sequence[int] | None = None) -> int:
        self._kept.append(type)
        order = order or type.order
        sizes = (ANY_SIZE if is_open(size) else size for size in type.shape)
        strides = order[::-1] if type.is_open else [n * type.dtype.itemsize for n in dense_strides(type.shape, order)]
        head = id(type.dtype), type.ndim, list(order) == sorted(order), type.dtype.itemsize, shape_word
        return self._words([*head, bool(self._sizes and self._sizes.depends_on_values(type)), *sizes, *strides])

    def _input_layout(self, position: int) -> int:
        shape_word = self._sizes.inputs.get(position, 0) if self._sizes else 0
        return self._layout(self._graph.inputs[position].tensor_type, shape_word)

    def _feed(self, position: int, strides: Strides) -> tuple[int, int, int, int]:
        words, itemsize = [], self._graph.inputs[position].dtype.itemsize
        for stride in strides.inputs.get(position, ()):
            names = symbols_of(stride)
            word = self._sizes.symbols[min(names)] if self._sizes and names else 0
            words += [substitute(stride, dict.fromkeys(names, 1)) * itemsize, word]
        is_written = position in strides.homes.values()
        return position, self._input_layout(position), self._words(words) if words else 0, is_written

    def _step(self, step: Step) -> tuple[int, int, int, int]:
        action, detail, (a, b, *_) = step.action, step.detail, (*step.registers, 0, 0)
        if action is Action.FEED and detail in self._stable:
            return Action.IS, a, 0, id(self._stable[detail])
        if action in (Action.FEED, Action.FEED_SIZE):
            return action, a, detail, self._input_layout(detail)
        if action is Action.WORDS:
            return action, a, self._words([id(detail.holder), detail.offset]), self._layout(detail.type)
        if action is Action.TENSOR:
            return (
                action,
                a,
                self._words([detail.address, type_code(detail.dtype)]),
                self._layout(TensorType(detail.dtype, ())),
            )
        if action is Action.HOLDS:
            return (
                action,
                self._words([word for pair in detail for word in (*map(id, pair), NO_VERSION)]),
                len(detail),
                0,
            )
        if action is Action.ARRAY:
            return action, a, 0, self._layout(detail)
        if action in VARIADIC:
            a, b = self._words(step.registers), len(step.registers)
        return action, a, b, detail if action in NUMBERED else id(detail)
