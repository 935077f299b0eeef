"""Where a Tensor's ops go. Every op builds nodes; eager code computes them at once, and a trace keeps them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, TypeVar

import numpy as np

from graphc import ops
from graphc.errors import TraceError
from graphc.execution import Executable, build
from graphc.ir import Array, DType, Graph, Node, TensorType, ancestors, building_at, evaluate_node
from graphc.ir.origins import user_origin
from graphc.ops.failures import UNEXPECTED

if TYPE_CHECKING:
    from graphc.ir.sizes import Condition

    from .arrays.views import Storage


class TensorState:
    """A Tensor's fields. Its array is never written: a new value is a new array, so the array is its version."""

    __slots__ = ("__weakref__", "_array", "_grad", "_type")

    _array: Array | None
    """None for a value that exists only inside a trace."""
    _type: TensorType
    _grad: Any

    def _hold(self, array: Array | None, type: TensorType) -> None:
        self._array, self._type = array, shared_type(type)


State = TypeVar("State", bound=TensorState)


def is_tensor(value: object) -> TypeGuard[TensorState]:
    """Unlike `isinstance`, this never asks a traced array for the class that it pretends to have."""
    return issubclass(type(value), TensorState)


@lru_cache(maxsize=4096)
def shared_type(type: TensorType) -> TensorType:
    """One object for equal types, so that a guard can nearly always compare them by identity."""
    return type


def new_tensor(cls: type[State], array: Array | None, type: TensorType) -> State:
    tensor = object.__new__(cls)
    tensor._array, tensor._type, tensor._grad = array, shared_type(type), None
    return tensor


def escaped() -> TraceError:
    return TraceError(
        "this value was made while tracing, and has outlived its trace; return it from the function instead"
    )


class Recorder(ABC):
    symbolic = False
    """Whether values are unknown, as they are in a trace."""

    def __init__(self) -> None:
        self._nodes: dict[int, tuple[TensorState, Node]] = {}
        self.differentiators: set[object] = set()
        """Those who want gradients of what is being recorded."""
        self.notes: dict[object, Any] = {}
        """State of others, such as gradient managers, that lasts as long as this recording."""

    def step(self) -> AbstractContextManager[None]:
        """The context of one of the user's operations."""
        return building_at(user_origin(".".join(module_path.get())))

    def operand(self, value: Any) -> Any:
        """The node for a Tensor or an array, traced or not. Anything else passes through."""
        kind = type(value)
        if issubclass(kind, TensorState):
            return self.node_of(value)
        if hasattr(kind, "_operand"):
            return value._operand() if value._trace is self else self.operand(value._value(""))
        return self.node_of_array(value) if issubclass(kind, np.ndarray) else value

    def note_write(self, storage: "Storage") -> None:  # noqa: B027  (only a trace has something to note)
        """Called before a traced array is written."""

    def node_of(self, tensor: TensorState) -> Node:
        if id(tensor) not in self._nodes:
            if tensor._array is None:
                raise escaped()
            self.rename(tensor, self._admit(tensor))
        return self._nodes[id(tensor)][1]

    def type_of(self, tensor: TensorState) -> TensorType:
        return self._nodes[id(tensor)][1].tensor_type if id(tensor) in self._nodes else tensor._type

    def rename(self, tensor: TensorState, node: Node) -> None:
        """From now on the tensor stands for `node`, which must have the value that it has now."""
        self._nodes[id(tensor)] = tensor, node

    @abstractmethod
    def _admit(self, tensor: TensorState) -> Node:
        """The node for a tensor that was made outside this recording."""

    @abstractmethod
    def node_of_array(self, array: Array) -> Node: ...

    @abstractmethod
    def assign(self, tensor: TensorState, node: Node) -> None:
        """Gives the tensor a new value."""

    @abstractmethod
    def concrete(self, node: Node, purpose: str) -> Array:
        """The value itself, for Python to use. `purpose` completes "a traced value cannot ..."."""

    def is_settled(self, nodes: Sequence[Node]) -> bool:
        """Whether they follow from constants, and from captured state that is not known to change."""
        return False

    def decide(self, value: Any) -> bool:
        """`bool(value)`."""
        return bool(value._value("decide a branch"))

    def speculated(self, value: Node, condition: Node) -> Node:
        """The value, for code that is right only if the condition holds."""
        return ops.checks.require(value, condition, UNEXPECTED)

    def note_undecided(self, condition: "Condition") -> None:  # noqa: B027
        """Called when a comparison of sizes is left to the call."""

    def note_text(self, node: Node) -> None:  # noqa: B027
        """Called when a value that is not known becomes text."""

    def note_lasting(self, what: str) -> None:  # noqa: B027
        """Called before a change to the recording itself, such as the start of a gradient manager's."""

    def gradient_of(self, tensor: TensorState) -> Any:
        return tensor._grad

    def set_gradient(self, tensor: TensorState, gradient: object) -> None:
        tensor._grad = gradient

    def note_absent(self, holder: ModuleType | type, name: str) -> None:  # noqa: B027
        """The code has found that a module or a class lacks an attribute."""

    def consult(self, variable: ContextVar[Any]) -> Any:
        """Reads a setting that the recorded ops depend on."""
        return variable.get()


class Tape(Recorder):
    """Eager execution. One lasts for a single op, or for as long as gradients are being recorded."""

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[Node, Any] = {}

    def _admit(self, tensor: TensorState) -> Node:
        node = ops.input(type=tensor._type)
        self._values[node] = tensor._array
        return node

    def node_of_array(self, array: Array) -> Node:
        return ops.const(array)

    def assign(self, tensor: TensorState, node: Node) -> None:
        self._values[node] = node.tensor_type.store(self.concrete(node, ""))
        tensor._hold(self._values[node], node.tensor_type)
        self.rename(tensor, node)

    def concrete(self, node: Node, purpose: str) -> Array:
        for pending in ancestors([node], stop=self._values):
            operands = [self._values[operand] for operand in pending.operands]
            if pending.op is ops.call and pending.attrs.level is not None:
                self._values[pending] = _compiled(pending.attrs.body, pending.attrs.level)(*operands)
            else:
                self._values[pending] = evaluate_node(pending, operands)
        return self._values[node]


@lru_cache(maxsize=256)
def _compiled(body: Graph, level: int) -> Executable:
    return build(body, level)


current_recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)

module_path: ContextVar[tuple[str, ...]] = ContextVar("module_path", default=())
"""The names of the modules being called, outermost first. It becomes part of each node's origin."""


class PrecisionPolicy(Protocol):
    def __call__(self, results: Sequence[Any], operands: Sequence[Node]) -> list[Any]:
        """Rebuilds one Tensor op in the dtypes that it should run in."""

    def on_cpu(self, dtype: DType) -> DType:
        """The dtype that `.cpu()` gives."""


precision_policy: ContextVar[PrecisionPolicy | None] = ContextVar("precision_policy", default=None)
"""Set under autocast."""


@contextmanager
def without_autocast() -> Iterator[None]:
    token = precision_policy.set(None)
    try:
        yield
    finally:
        precision_policy.reset(token)


def recorder() -> Recorder:
    return current_recorder.get() or Tape()
