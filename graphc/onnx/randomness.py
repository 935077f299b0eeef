"""How a model's random ops get their bits. A graph has no state, so its caller passes that as one more input."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Node, Shape
from graphc.locks import fork_proof_lock
from graphc.random import default_rng

from .model import Input, Model

STATE = "random_state"
"""The name of that input. It holds a key and a counter, and then the counter for the ops that have a seed."""
RANDOM_OPS = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}

_UINT64 = np.dtype(np.uint64)
_DRAWING = fork_proof_lock()
_place: ContextVar[tuple[Node | str | None, ...]] = ContextVar("place", default=())
"""The state, and then the way to the op being converted: the names of nodes, and the trips of loops."""


def _draws(model: Model) -> bool:
    blocks, uncalled = [model.main], dict(model.functions)
    for each in blocks:
        for operation in each.operations:
            if operation.op_type in RANDOM_OPS and operation.function_key not in model.functions:
                return True
            function = uncalled.pop(operation.function_key, None)
            blocks += [*operation.blocks, *([function.body] if function else [])]
    return False


def with_state(model: Model) -> Model:
    """The model with that input last, if it draws."""
    if not _draws(model):
        return model
    if STATE in model.inputs:
        raise UnsupportedError(f"the model draws random numbers, so it cannot have an input named {STATE!r}")
    return replace(model, inputs={**model.inputs, STATE: Input(STATE, _UINT64, (3,))}, draws=True)


@contextmanager
def within(step: Node | str | None) -> Iterator[None]:
    """Ops draw other numbers at each step of the way. The first step is the state, if there is one."""
    token = _place.set((*_place.get(), step))
    try:
        yield
    finally:
        _place.reset(token)


def has_state() -> bool:
    return any(isinstance(state, Node) for state in _place.get()[:1])


def random_words(shape: Shape, seed: float | None) -> list[Node]:
    """Two for each element, from a stream of this op's own. They do not depend on how the model was specialised."""
    state, *steps = _place.get()
    assert isinstance(state, Node)
    key, counter, calls = (ops.squeeze(part, 0) for part in ops.split(state, [1, 1, 1], 0))
    if seed is not None:
        key, counter = ops.const(np.float64(seed).view(_UINT64)), calls
    name = zlib.crc32(repr([step for step in steps if isinstance(step, str)]).encode())
    for number in (counter, ops.const(name), *(step for step in steps if isinstance(step, Node))):
        high, low = ops.unpack(ops.random.threefry(key, ops.astype(number, _UINT64), shape=()))
        key = (ops.astype(high, _UINT64) << 32) | ops.astype(low, _UINT64)
    return ops.unpack(ops.random.threefry(key, ops.const(0, _UINT64), shape=shape))


class StateFeeder:
    """Gives each call the next state, unless its caller has given one."""

    def __init__(self) -> None:
        self._calls = 0

    def __call__(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        if STATE not in kwargs:
            with _DRAWING:
                kwargs[STATE] = np.array([*default_rng.take_counter(), self._calls], _UINT64)
                self._calls += 1
        return function(*args, **kwargs)
