"""What one trace knows of its own control flow: where it is, what it checks at run time, and what it must not try."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from graphc import ops
from graphc.errors import Origin, TraceError
from graphc.ir import INT64, Node, ancestors, nested_graphs
from graphc.ir.sizes import Condition

from ..arrays.views import Storage, ages
from ..recorder import TensorState

if TYPE_CHECKING:
    from ..trace import Trace
    from .raising import Raised

Buffer: TypeAlias = Storage | TensorState
"""What a write changes."""


class UnmergeableError(TraceError):
    """A branch or a loop that cannot be kept in the graph."""


@dataclass(frozen=True)
class Caution:
    """What earlier attempts at a trace have shown not to work."""

    sites: frozenset[Origin] = frozenset()
    """The loops to unroll, and the branches to follow."""
    unrolls: bool = False
    follows: bool = False
    """Likewise for all."""
    avoids_paths: bool = False
    """Whether a Python number gives way to a NumPy one even outside loops, where a branch could be followed."""


@dataclass
class Journal:
    """What the buffers from before some point held when they were first written after it."""

    first_age: int = field(default_factory=ages.__next__)
    storages: dict[Storage, tuple[Node, bool, bool]] = field(default_factory=dict)
    tensors: dict[TensorState, tuple[Node, bool]] = field(default_factory=dict)
    new_tensors: dict[int, TensorState] = field(default_factory=dict)
    is_complete: bool = True
    """Not after a change that cannot be taken back."""

    def note(self, storage: Storage) -> None:
        if storage.age < self.first_age:
            self.storages.setdefault(storage, (storage.node, storage.written, storage.clobbered))

    def is_older(self, buffer: Buffer) -> bool:
        return buffer.age < self.first_age if isinstance(buffer, Storage) else id(buffer) not in self.new_tensors


class Carried(NamedTuple):
    """What a loop carried when it was last rolled, by name: a first guess that spares recording it twice."""

    variables: frozenset[str]
    buffers: frozenset[object]


class Flow:
    def __init__(self, trace: Trace, caution: Caution) -> None:
        self._trace, self.caution = trace, caution
        self.steps = self.tensors_made = self.loops_rolled = 0
        """The steps are those of the recordings that have been kept."""
        self.depth = self.rolled_depth = self.loop_depth = 0
        """How many merged branches and rolled loops are being recorded, how many are loops, and all loops under way."""
        self.journals: list[Journal] = []
        self.rivals: dict[Buffer, frozenset[Buffer]] = {}
        """Those that a merge may have made the same as each. Which it is, only a call can tell."""
        self.token = Storage(ops.const(0, INT64), age=-1)
        """The result of the latest check. Each takes in the one before, so none is dropped or out of order."""
        self.raisers: dict[str, Callable[[], object]] = {}
        """What raises the user's own exception, by the name of the failure."""
        self.raised: Raised | None = None
        self.has_merged = self.has_followed = self.has_new_ints = self.speculates = False
        """`has_merged` counts loops too. New ints are those that Python would compute exactly, but a call now does."""
        self.is_showing = False
        """Whether text that is made now is only for people to read."""
        self.wrapped: dict[Node, Node] = {}
        """For an int that has been checked not to wrap, the same without the checks."""
        self.unrolled_because = ""
        self.undecided: set[Condition] = set()
        """The comparisons of loops' counters that have been left to the call."""
        self.unrolled_steps = 0
        """Roughly, how many steps unrolling the rolled loops would add."""
        self.step_costs: dict[object, float] = {}
        self.carried: dict[object, Carried] = {}
        self.unrollable: set[object] = set()
        """These three are by loop."""

    @property
    def can_follow(self) -> bool:
        """Whether what is recorded now runs exactly once in a call, so that this call's values can decide a branch."""
        return not self.depth and not self._trace.is_in_body

    @property
    def has_checks(self) -> bool:
        return self.token.node.op is not ops.constant

    def expect(self, condition: Node, failure: str) -> None:
        """From here on a call goes on only if the condition holds."""
        violated = self.token.node + ops.astype(~condition, INT64)
        self.set_token(ops.check_index(violated, size=1, negative=False, failure=failure))

    def set_token(self, node: Node) -> None:
        self.note_write(self.token)
        self.token.node = node

    @contextmanager
    def own_checks(self) -> Iterator[Callable[[Node], Node]]:
        """For a function whose results alone leave it. Gives what makes one of those wait for the checks in it."""
        outer, self.token = self.token, (own := Storage(ops.const(0, INT64)))
        try:
            yield lambda result: result if own.node.op is ops.constant else ops.after(result, own.node)
        finally:
            self.token = outer

    def note_write(self, storage: Storage) -> None:
        if not (self.journals or self.rivals):
            return
        same = storage, *storage.must_alias
        rivals = [other for each in same for other in self.rivals.get(each, ()) if isinstance(other, Storage)]
        if rivals and not set(rivals).isdisjoint(self._trace.arrays.values()):
            raise uncertain_alias()
        for journal in self.journals:
            for each in (*same, *rivals, *(other for one in same for other in one.may_alias)):
                journal.note(each)
        for other in rivals:
            other.clobbered = other not in same

    def note_assignment(self, tensor: TensorState, old: Node | None, was_assigned: bool) -> None:
        """A new Tensor has no `old` value."""
        if self.rivals.get(tensor):
            raise uncertain_alias()
        self.note_value(tensor, old, was_assigned)

    def note_value(self, tensor: TensorState, old: Node | None, was_assigned: bool) -> None:
        self.tensors_made += old is None
        for journal in self.journals:
            if old is None:
                journal.new_tensors[id(tensor)] = tensor
            elif journal.is_older(tensor):
                journal.tensors.setdefault(tensor, (old, was_assigned))

    def note_lasting(self, what: str) -> None:
        """Called before a change that no journal can take back."""
        if self.depth:
            raise UnmergeableError(f"{what} cannot happen in a branch or a loop that stays one")
        for journal in self.journals:
            journal.is_complete = False

    def shared_with(self, buffer: Buffer) -> frozenset[Buffer]:
        """Itself, and all that it may be the same as."""
        known = (*buffer.must_alias, *buffer.may_alias) if isinstance(buffer, Storage) else ()
        return self.rivals.get(buffer, frozenset()).union([buffer], known)

    def add_rivals(self, a: Buffer, b: Buffer) -> None:
        for one, other in ((a, b), (b, a)):
            self.rivals[one] = self.rivals.get(one, frozenset()) | {other}


def uncertain_alias() -> TraceError:
    return TraceError(
        "whether this array is the same as another, of which one is written, depends on a branch or a loop; "
        "take a .copy() where it is assigned"
    )


def blaming(error: TraceError, node: Node | None) -> TraceError:
    """Notes on the error the loops and branches but for which the node's value might have been known."""
    sources = ancestors([node]) if node is not None else []
    error.sites = {x.origin._replace(name="") for x in sources if x.origin and nested_graphs(x)}  # type: ignore[attr-defined]
    return error
