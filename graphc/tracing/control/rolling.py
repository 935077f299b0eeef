"""Records the body of a Python loop once, as a `scan` or a `while_loop`.

The body is run, and what it changed is taken back. It is then run again with a new input in the place of each of those
things, until it changes nothing else and their types have settled. In `for v in x: total += v; k += 2`:

    run 1    total: 0.0 -> float32      k: 0 -> 2              total becomes a carry; k may be a count
    run 2    total: input -> float32    k: 2*i -> 2*i + 2      nothing new, so this is the body
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from graphc import ops
from graphc.ir import BOOL, INT64, Graph, Node, TensorType
from graphc.ir.graph import symbols_in
from graphc.ir.limits import check_nesting
from graphc.ir.sizes import Dim, Size, is_open, proved, same, substitute, symbols_of

from ..arrays.array import Form, as_size, is_traced, new_array, user_size
from ..arrays.views import Storage
from ..capture.comparing import ATOMS
from ..capture.places import MISSING, Place
from ..recorder import is_tensor
from ..trees import leaves
from .bodies import OpenGraph, can_fail, is_constant
from .branches import closed, name_of, put, ways_of
from .checkpoint import Checkpoint
from .flow import Buffer, Carried, UnmergeableError
from .merging import (
    ABSENT,
    Column,
    Maybe,
    Merger,
    Parts,
    Promotion,
    Read,
    UnsettledError,
    built,
    columns_of,
    has_shape_of,
    link_aliases,
    possible_aliases,
    reading,
)
from .paths import constant_results
from .peeling import check_no_edges
from .syntax.exits import RESULT

if TYPE_CHECKING:
    from ..trace import Trace

_MAX_RUNS = 12
_COPIED_STEPS = 150
_FOLDED_STEPS, _FOLDED_ELEMENTS = 5000, 2**22
_FIRST, _NEXT, _GIVEN = range(3)
"""The ways of a carry: its value before the loop, after a step, and as that step got it."""


class SwapError(UnsettledError):
    """Two variables trade their arrays, and so are as they were after every second step."""


class _Count(NamedTuple):
    """An int that each step adds the same to."""

    first: Dim
    stride: int


@dataclass
class _Guess:
    """What is carried from step to step."""

    templates: dict[Place, Any] = field(default_factory=dict)
    buffers: dict[Buffer, None] = field(default_factory=dict)
    clobbered: set[Storage] = field(default_factory=set)
    aliases: set[tuple[int, int | Buffer]] = field(default_factory=set)

    @property
    def columns(self) -> list[Column]:
        return [column for template in self.templates.values() for column in columns_of(template)]


@dataclass
class _Run:
    """One recording of the body."""

    body: OpenGraph
    counter: Any
    position: Node | None = None
    """The input that numbers the steps of a while loop."""
    going: Any = True
    given: dict[Place, Any] = field(default_factory=dict)
    inputs: dict[Column | Buffer, Node] = field(default_factory=dict)
    values: dict[Place, Any] = field(default_factory=dict)
    nodes: dict[Buffer, Node] = field(default_factory=dict)
    clobbered: set[Storage] = field(default_factory=set)
    writes: bool = False
    steps: int = 0


class Rolling:
    """`step(position)` runs the body, and says whether to go on. With a `count` it is a scan."""

    def __init__(
        self,
        trace: Trace,
        checkpoint: Checkpoint,
        key: object,
        step: Callable[[Any], Any],
        count: Dim | None,
        going: Any,
        promotion: Promotion,
    ) -> None:
        self._trace, self._flow, self._checkpoint, self._key = trace, trace.flow, checkpoint, key
        self._step, self._count, self._going, self._promotion = step, count, going, promotion
        self._surely_runs = going is True and (count is None or proved(count > 0))
        self._last_only: dict[Place, Any] = {}
        """Templates of the variables that a step sets without having read them."""

    def roll(self, minds_swaps: bool, minds_edges: bool) -> None:
        check_nesting(self._flow.depth + 1)
        guess = self._first_guess()
        is_seeded = bool(guess.templates or guess.buffers)
        for _ in range(_MAX_RUNS):
            run = self._recorded(guess)
            with self._trace.step(is_tentative=True):
                if minds_edges and self._count is not None and run.steps <= _COPIED_STEPS:
                    check_no_edges(self._flow.undecided, run.counter, self._count)
                if is_seeded and self._is_idle(guess, run):
                    guess, is_seeded = _Guess(), False
                    continue
                if minds_swaps and _swaps(run):
                    raise SwapError("two arrays change places")
                is_seeded, widened = False, self._widened(guess, run)
                if _is_settled(guess, widened, run):
                    self._finish(guess, widened, run)
                    return
            guess = widened
        raise UnmergeableError("the types of this loop's variables do not settle")

    def _first_guess(self) -> _Guess:
        known, guess = self._flow.carried.get(self._key), _Guess()
        if known is None:
            return guess
        merger = Merger(self._checkpoint, self._promotion)
        with self._trace.step(is_tentative=True):
            for place in self._checkpoint.variables:
                if place.name in known.variables and place not in self._checkpoint.dead and _is_number(place.value):
                    guess.templates[place] = merger.column(place.name, [reading(self._trace, place.value)] * 3)
        guess.buffers = {buffer: None for buffer, name in self._buffer_names().items() if name in known.buffers}
        guess.aliases = possible_aliases(guess.columns, [_FIRST], self._checkpoint)
        return guess

    def _buffer_names(self) -> dict[Buffer, object]:
        values = ((place.value, place.name) for place in self._checkpoint.places)
        names: dict[Any, object] = {
            value._view.storage if is_traced(value) else value: name
            for value, name in values
            if is_tensor(value) or (is_traced(value) and value._form is Form.ARRAY)
        }
        known = self._flow.carried.get(self._key, Carried(frozenset(), frozenset())).buffers
        return names | {x: x for x in known if isinstance(x, Storage) and self._checkpoint.journal.is_older(x)}

    def _is_idle(self, guess: _Guess, run: _Run) -> bool:
        """Whether something that was carried the last time needs not be now."""
        places = (_value_of(run.values[place]) is _value_of(run.given[place]) for place in guess.templates)
        return any(places) or any(run.nodes[buffer] is run.inputs[buffer] for buffer in guess.buffers)

    def _recorded(self, guess: _Guess) -> _Run:
        trace, checkpoint, flow = self._trace, self._checkpoint, self._flow
        counter = None if self._count is None else trace.assumptions.new_counter(self._count)
        body = OpenGraph("loop", [], None, [], ops.const(0).order[1], len(trace.assumptions.bindings), counter)
        run, start = _Run(body, counter), flow.steps
        with checkpoint.attempt():
            with trace.step():
                position = self._begin(guess, run)
            contents = [leaves(place.current()) for place in guess.templates]
            containers = [place.current() for place in guess.templates]
            flow.rolled_depth += 1
            try:
                run.going = self._step(position)
            finally:
                flow.rolled_depth -= 1
            if any(list(map(id, leaves(now))) != list(map(id, old)) for now, old in zip(containers, contents)):
                raise UnmergeableError("a list or a dict that this loop replaces is also changed in it")
            with trace.step():
                effects = checkpoint.effects()
                places = [p for p in dict.fromkeys([*guess.templates, *effects.values]) if p not in checkpoint.dead]
                run.values = {place: reading(trace, place.current()) for place in places}
                run.nodes = {buffer: checkpoint.node_of(buffer) for buffer in (*guess.buffers, *effects.nodes)}
            run.clobbered, run.steps = effects.clobbered, flow.steps - start
            run.writes = any(flow.rivals.get(buffer) for buffer in run.nodes) or self._writes_carry(run)
        return run

    def _writes_carry(self, run: _Run) -> bool:
        reads = (read for given in run.given.values() for read in _reads_in(given) if read.buffer is not None)
        return any(self._checkpoint.node_of(read.buffer) is not read.node for read in reads)  # type: ignore[arg-type]

    def _begin(self, guess: _Guess, run: _Run) -> object:
        """Puts inputs in the places of what is carried, and gives the position."""
        trace, checkpoint = self._trace, self._checkpoint
        self._flow.has_new_ints = True
        run.inputs = {column: ops.input(type=column.type) for column in guess.columns}
        values = {column: column.value(trace, run.inputs[column]) for column in guess.columns}
        link_aliases(trace, list(values.values()), guess.aliases)
        for place, template in guess.templates.items():
            is_count = type(template) is _Count
            value = (
                user_size(trace, template.first + template.stride * run.counter)
                if is_count
                else built(template, values.__getitem__)
            )
            put(place, value)
            run.given[place] = reading(trace, value)
        for buffer in guess.buffers:
            run.inputs[buffer] = ops.input(type=checkpoint.node_of(buffer).type)
            checkpoint.substitute(buffer, run.inputs[buffer])
        checkpoint.clobber(guess.clobbered)
        if run.counter is not None:
            return user_size(trace, run.counter)
        run.position = ops.input(type=TensorType(INT64, ()))
        return new_array(trace, run.position, Form.PYTHON_SCALAR)

    def _widened(self, guess: _Guess, run: _Run) -> _Guess:
        checkpoint = self._checkpoint
        merger = Merger(checkpoint, self._promotion, inherited=int(self._surely_runs))
        widened, self._last_only = _Guess({}, dict.fromkeys(run.nodes), guess.clobbered | run.clobbered), {}
        for place, value in run.values.items():
            first, old = reading(self._trace, place.value), guess.templates.get(place)
            if (count := self._as_count(place, old, _value_of(value), run)) is not None:
                widened.templates[place] = count
                continue
            is_new = (
                first is MISSING and (place.name == RESULT or self._surely_runs) and type(_value_of(value)) is not Maybe
            )
            given = run.given[place] if place in run.given and type(old) is not _Count else first
            ways = [ABSENT, value, ABSENT] if is_new else ways_of(place, [first, value, given], checkpoint)
            (self._last_only if is_new else widened.templates)[place] = merger.template(name_of(place), ways)
        for buffer, node in run.nodes.items():
            if node.dtype != (first := checkpoint.node_of(buffer)).dtype or not has_shape_of(node, first):
                raise UnsettledError("a Tensor gets another type in this loop")
        widened.aliases = possible_aliases(widened.columns, (_FIRST, _NEXT, _GIVEN), checkpoint)
        return widened

    def _as_count(self, place: Place, old: Any, value: object, run: _Run) -> _Count | None:
        first, now = as_size(place.value), as_size(value)
        if (
            self._count is None
            or run.going is not True
            or self._going is not True
            or not {type(first), type(now)} <= {int, Size}
        ):
            return None
        if type(old) is _Count:
            return old if same(now, first + old.stride * (run.counter + 1)) else None
        return (
            _Count(first, now - first)
            if old is None and not is_open(now - first) and abs(now - first) < 2**20
            else None
        )

    def _finish(self, guess: _Guess, widened: _Guess, run: _Run) -> None:
        trace, checkpoint = self._trace, self._checkpoint
        late = [column for template in self._last_only.values() for column in columns_of(template)]
        columns, buffers = [*widened.columns, *late], list(widened.buffers)
        if run.counter is not None and not symbols_of(run.counter).isdisjoint(
            symbols_in(tuple(c.type for c in columns))
        ):
            raise UnmergeableError("an array that is used after this loop changes its shape from step to step")
        firsts = [*(column.nodes[_FIRST] for column in columns), *map(checkpoint.node_of, buffers)]
        run.body.inputs = [
            *(run.inputs[column] for column in guess.columns),
            *(ops.input(type=column.type) for column in late),
            *(run.inputs[buffer] for buffer in buffers),
        ]
        run.body.outputs = [*(column.nodes[_NEXT] for column in columns), *(run.nodes[buffer] for buffer in buffers)]
        nodes = self._while_loop(run, firsts) if self._count is None else self._scan(run, firsts)

        for buffer, node in zip(buffers, nodes[len(columns) :]):
            checkpoint.write(buffer, node)
        checkpoint.clobber(widened.clobbered)
        merged: dict[Column, Any] = {column: column.value(trace, node) for column, node in zip(columns, nodes)}
        ways = [_NEXT] if self._surely_runs else [_FIRST, _NEXT, _GIVEN]
        link_aliases(trace, list(merged.values()), possible_aliases(columns, ways, checkpoint))
        for place, template in (widened.templates | self._last_only).items():
            put(place, self._last_value(template, _value_of(run.values[place]), run, merged))
        checkpoint.forget_dead()

        names = self._buffer_names()
        variables = frozenset(place.name for place, template in widened.templates.items() if type(template) is Column)
        self._flow.carried[self._key] = Carried(variables, frozenset(names.get(buffer, buffer) for buffer in buffers))
        self._flow.has_merged = True
        self._flow.loops_rolled += 1
        self._flow.steps += run.steps
        self._flow.unrolled_steps += run.steps * trace.assumptions.hint(0 if self._count is None else self._count)

    def _last_value(self, template: Any, last: Any, run: _Run, merged: dict[Column, Any]) -> object:
        """What does not depend on values is known after the loop as it would be untraced."""
        if type(template) is _Count:
            assert self._count is not None
            return user_size(self._trace, template.first + template.stride * self._count)
        if self._surely_runs and issubclass(type(last), ATOMS):
            return last
        is_plain = is_open(size := as_size(last)) and symbols_of(size).isdisjoint(self._trace.assumptions.bindings)
        if self._surely_runs and self._count is not None and run.going is True and is_plain:
            return user_size(self._trace, substitute(size, dict.fromkeys(symbols_of(run.counter), self._count - 1)))
        return built(template, merged.__getitem__)

    def _hoists(self, run: _Run) -> Callable[[Node], bool]:
        """What could fail is done ahead of the loop only if the first step would have done it, with no check before."""
        is_certain = self._surely_runs and self._flow.token not in run.nodes
        return lambda node: is_certain or not can_fail(node)

    def _scan(self, run: _Run, firsts: list[Node]) -> list[Node]:
        assert self._count is not None
        stops = run.going is not True or self._going is not True
        if stops:
            firsts = [_flag(self._going), *firsts]
            run.body.inputs.insert(0, ops.input(type=TensorType(BOOL, ())))
            run.body.outputs.insert(0, _flag(run.going))
        if not firsts:
            return []
        (body,), constants = closed([run.body], hoist=self._hoists(run))
        copied = sum(node.size for node in firsts)
        is_short = proved(run.steps * self._count < _FOLDED_STEPS) and proved(copied * self._count < _FOLDED_ELEMENTS)
        is_short &= not is_open(self._count)
        sections = {"length": self._count, "carries": len(firsts), "sequences": 0, "counter": run.counter}
        scan = ops.scan(*firsts, *constants, body=_while_first_holds(body) if stops else body, **sections)
        if is_short and is_constant([scan]) and not any(node.op.effect for node in body.walk()):
            return constant_results(self._trace, scan)[stops:]
        return ops.unpack(scan)[stops:]

    def _while_loop(self, run: _Run, firsts: list[Node]) -> list[Node]:
        assert run.position is not None
        if run.going is True and self._flow.token not in run.nodes:
            raise UnmergeableError("this loop has no way out")
        run.body.inputs[:0] = ops.input(type=TensorType(BOOL, ())), run.position
        run.body.outputs[:0] = _flag(run.going), run.position + 1
        (body,), constants = closed([run.body], hoist=self._hoists(run))
        inputs = [ops.input(type=node.type) for node in body.inputs]
        condition = Graph(inputs, inputs[:1], name="going")
        operands = _flag(self._going), ops.const(0, INT64), *firsts, *constants
        return ops.unpack(ops.while_loop(*operands, condition=condition, body=body))[2:]


def _flag(going: Any) -> Node:
    return going._view.read() if is_traced(going) else ops.const(going)


def _while_first_holds(body: Graph) -> Graph:
    """A step that does nothing once the first carry is false. A back end then leaves the loop."""
    inputs, idle = ([ops.input(type=node.type) for node in body.inputs] for _ in range(2))
    otherwise = Graph(idle, idle[: len(body.outputs)], name="stopped")
    return Graph(inputs, ops.unpack(ops.cond(inputs[0], *inputs, then=body, otherwise=otherwise)), name=body.name)


def _is_number(value: object) -> bool:
    return is_traced(value) or is_tensor(value) or type(value) in (bool, int, float, complex)


def _value_of(read: Any) -> Any:
    return read.value if type(read) in (Read, Parts) else read


def _reads_in(read: Any) -> list[Read]:
    if type(read) is Parts:
        return [each for child in read.children.values() for each in _reads_in(child)]
    return [read] * (type(read) is Read)


def _swaps(run: _Run) -> bool:
    before = {place: _value_of(run.given.get(place, place.value)) for place in run.values}
    moves = {
        (id(before[place]), id(new.value))
        for place, new in run.values.items()
        if type(new) is Read and new.buffer is not None
    }
    return any(a != b and (b, a) in moves for a, b in moves)


def _outline(template: Any) -> object:
    """All of a template that a recording depends on."""
    if type(template) is Parts:
        return [_outline(child) for child in template.children.values()]
    if type(template) is Column:
        return str(template.type), template.form, template.ordered, template.was_python
    return str(template) if type(template) is _Count else None


def _is_settled(guess: _Guess, widened: _Guess, run: _Run) -> bool:
    before, after = ([(place, _outline(t)) for place, t in each.templates.items()] for each in (guess, widened))
    is_alike = before == after and list(guess.buffers) == list(widened.buffers) and guess.clobbered == widened.clobbered
    writes = run.writes or any(other in run.nodes for _, other in widened.aliases)
    return is_alike and (guess.aliases == widened.aliases or not writes)
