"""GradManager: records what is done to attached Tensors, and fills in their `.grad`."""

import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import compress
from types import FunctionType
from typing import Any, Self

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, GraphcError, ShapeError
from graphc.ir import Node, is_float
from graphc.ir.sizes import require_same, same
from graphc.tracing.capture.places import Stateful
from graphc.tracing.numpy.nodes import as_node
from graphc.tracing.recorder import Recorder, current_recorder, recorder, without_autocast
from graphc.tracing.tensor import Tensor, as_gradient, wrap
from graphc.transforms.vjp import backpropagate

from .recording import hold_recording, release_recording

Callback = Callable[[Tensor, Tensor], Tensor]
Attachment = tuple[Tensor, str, tuple[Callback, ...]]

_GRAD_REQS = "add", "write", "null"


@dataclass
class _Session:
    """One manager's part in a recording."""

    recording: bool = False
    attached: dict[int, Attachment] = field(default_factory=dict)
    watched: dict[int, Node] = field(default_factory=dict)
    peers: list["_Session"] = field(default_factory=list)
    """The others of its group."""
    constants: list[Node] = field(default_factory=list)
    """The gradients that its peers have found."""


class GradManager(Stateful):
    """`with manager:` records, and `manager.backward(y)` ends the recording."""

    def __init__(self) -> None:
        self._attached: list[Attachment] = []

    def attach(
        self,
        tensors: Tensor | Iterable[Tensor],
        callbacks: Callback | Sequence[Callback] | None = None,
        grad_req: str | Sequence[str] = "add",
    ) -> Self:
        """`grad_req` is "add", "write" or "null", for all or for each. `callback(tensor, grad)` returns a gradient."""
        tensors = [tensors] if isinstance(tensors, Tensor) else list(tensors)
        requests = [grad_req] * len(tensors) if isinstance(grad_req, str) else list(grad_req)
        if len(requests) != len(tensors) or not set(requests) <= set(_GRAD_REQS):
            raise GraphcError(
                f"grad_req must be one of {', '.join(_GRAD_REQS)}, or one for each tensor, not {grad_req!r}"
            )
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise DTypeError(f"only Tensors can be attached, not {type(tensor).__name__}; wrap it in graphc.tensor")
            if not is_float(tensor.dtype):
                raise DTypeError(f"a {tensor.dtype.name} tensor has no gradient")
        hooks = (callbacks,) if callable(callbacks) else tuple(callbacks or ())
        new = {id(tensor): (tensor, request, hooks) for tensor, request in zip(tensors, requests)}
        active = current_recorder.get()
        if active is None or not active.symbolic:
            # What a trace attaches is attached for that call alone: the next one brings its own tensors.
            self._forget_unreachable()
            self._attached = list(({id(entry[0]): entry for entry in self._attached} | new).values())
        if active is not None:
            session = self._session(active)
            session.attached |= new
            if session.recording:
                _watch(active, session)
        return self

    def _forget_unreachable(self) -> None:
        """Attaching each step's input must not keep them all alive. A trace's guards need strong references."""
        weak = [(weakref.ref(tensor), request, hooks) for tensor, request, hooks in self._attached]
        self._attached = []
        self._attached = [(tensor, request, hooks) for ref, request, hooks in weak if (tensor := ref()) is not None]

    def attached_tensors(self) -> list[Tensor]:
        active = current_recorder.get()
        return [tensor for tensor, _, _ in (self._session(active).attached.values() if active else self._attached)]

    def record(self) -> None:
        active = hold_recording(self)
        session = self._session(active)
        if session.recording:
            raise GraphcError("this GradManager is already recording")
        session.recording = True
        try:
            _watch(active, session)
        except GraphcError:
            self.release()
            raise

    def release(self) -> None:
        """Ends the recording without computing gradients."""
        if (active := current_recorder.get()) is not None:
            session = self._session(active)
            session.recording, session.watched, session.peers, session.constants = False, {}, [], []
            release_recording(self)

    def __enter__(self) -> Self:
        self.record()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __or__(self, other: "GradManager | GradManagerGroup") -> "GradManagerGroup":
        return GradManagerGroup([self]) | other

    def backward(self, y: Tensor | Sequence[Tensor], dy: Any = None) -> None:
        """Differentiates `sum(y * dy)`. Each may be a sequence, and `dy` defaults to ones."""
        active = current_recorder.get()
        if active is None or not self._session(active).recording:
            raise GraphcError("backward needs a recording: call it once, inside `with manager:`")
        session = self._session(active)
        peers = [peer for peer in session.peers if peer.recording]
        ys = list(y) if isinstance(y, list | tuple) else [y]
        dys = [None] * len(ys) if dy is None else list(dy) if isinstance(y, list | tuple) else [dy]
        try:
            with active.step():
                if len(dys) != len(ys):
                    raise ShapeError(f"dy must hold one value for each of the {len(ys)} results, not {len(dys)}")
                outputs = [_output(active, value) for value in ys]
                seeds = [_seed(output, active.operand(value)) for output, value in zip(outputs, dys)]
                watched = session.watched
                found = backpropagate(outputs, seeds, list(watched.values()), session.constants)
                gradients = {
                    key: wrap(active, ops.in_format(gradient, watched[key].format))
                    for key, gradient in zip(watched, found)
                    if gradient is not None
                }
        finally:
            self.release()
        with without_autocast():
            wanted = _wanted_by_callbacks({key: session.attached[key] for key in watched}, gradients)
            for key in watched:
                tensor, request, callbacks = session.attached[key]
                if peers:
                    callbacks += (functools.partial(_hidden_from, peers),)
                if key in gradients:
                    _store(gradients[key], tensor, request, callbacks)
                elif key in wanted:
                    _store(as_gradient(np.zeros(tensor.shape), tensor), tensor, request, callbacks)

    def _session(self, active: Recorder) -> _Session:
        active.note_lasting("the work of a GradManager")
        if self not in active.notes:
            active.notes[self] = _Session(attached={id(entry[0]): entry for entry in self._attached})
        return active.notes[self]


class GradManagerGroup(Stateful):
    """`with a | b:` records for both, side by side: to each, the other's gradients are constants."""

    def __init__(self, managers: Iterable[GradManager]) -> None:
        self._managers = tuple(managers)

    def __or__(self, other: "GradManager | GradManagerGroup") -> "GradManagerGroup":
        if not isinstance(other, GradManager | GradManagerGroup):
            return NotImplemented
        return GradManagerGroup(self._managers + ((other,) if isinstance(other, GradManager) else other._managers))

    def __enter__(self) -> Self:
        with ExitStack() as entered:
            sessions = [entered.enter_context(manager)._session(recorder()) for manager in self._managers]
            entered.pop_all()
        for session in sessions:
            session.peers = [other for other in sessions if other is not session]
        return self

    def __exit__(self, *exception: object) -> None:
        for manager in self._managers:
            manager.release()


def _hidden_from(peers: Sequence[_Session], tensor: Tensor, gradient: Tensor) -> Tensor:
    """Unlike `detach`, this leaves the gradient differentiable to managers outside the group."""
    active = recorder()
    with active.step():
        node = ops.identity(active.node_of(gradient))
        for peer in peers:
            peer.constants.append(node)
        return wrap(active, node)


def _watch(active: Recorder, session: _Session) -> None:
    for key, (tensor, request, _) in session.attached.items():
        if request == "null":
            session.watched.pop(key, None)
        elif key not in session.watched:
            # A node of its own, so that uses of the tensor from before the recording do not count.
            session.watched[key] = ops.identity(active.node_of(tensor))
            active.rename(tensor, session.watched[key])


def _wanted_by_callbacks(attached: Mapping[int, Attachment], reached: Container[int]) -> set[int]:
    """A callback's `wanted_gradients(which have one)` may ask for zeros in place of those that are missing."""
    keys_of: dict[Callable[[list[bool]], Sequence[bool]], list[int]] = defaultdict(list)
    for key, (_, _, callbacks) in attached.items():
        for callback in callbacks:
            if isinstance(callback, FunctionType) and (ask := vars(callback).get("wanted_gradients")):
                keys_of[ask].append(key)
    return {key for ask, keys in keys_of.items() for key in compress(keys, ask([key in reached for key in keys]))}


def _output(active: Recorder, y: object) -> Node:
    if not isinstance(y, Tensor):
        raise DTypeError("backward needs a Tensor; .numpy(), .item() and NumPy's functions end the gradient")
    if not is_float(y.dtype):
        raise DTypeError(f"a {y.dtype.name} result has no gradient")
    return active.node_of(y)


def _seed(output: Node, dy: Any) -> Node:
    seed = ops.astype(as_node(1 if dy is None else dy), output.dtype)
    if not same(seed.size, 1) and not require_same(seed.shape, output.shape):
        raise ShapeError(f"dy must have the shape of y, {list(output.shape)}, not {list(seed.shape)}")
    return (
        seed
        if not same(seed.size, 1) or same(seed.shape, output.shape)
        else ops.broadcast_to(ops.reshape_to(seed, ()), output.shape)
    )


def _store(gradient: Tensor, tensor: Tensor, request: str, callbacks: Sequence[Callback]) -> None:
    for callback in callbacks:
        gradient = callback(tensor, gradient)
        if not isinstance(gradient, Tensor):
            raise DTypeError(f"a gradient callback must return the gradient, not {type(gradient).__name__}")
    if request == "add" and tensor.grad is not None:
        tensor.grad = tensor.grad + gradient
    else:
        recorder().set_gradient(tensor, as_gradient(gradient, tensor))
