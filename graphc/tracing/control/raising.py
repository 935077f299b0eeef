"""`raise` in traced code. On one side of a traced branch it becomes a check, and a call that fails it raises."""

from __future__ import annotations

import dis
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import Array, Node, is_complex
from graphc.ir.origins import is_library_file
from graphc.ops.callbacks import Callback, pure_callback

from ..arrays.array import in_form
from ..capture.stand_ins import original_of
from ..tensor import Tensor
from .merging import Parts, Read, built, reading
from .paths import present_values

if TYPE_CHECKING:
    from ..trace import Trace


class Raised(NamedTuple):
    """A `raise` statement that has run."""

    error: BaseException
    statement: Callable[..., object]
    parts: Parts
    may_be_caught: bool

    @property
    def nodes(self) -> list[Node]:
        return [read.node for read in _reads(self.parts)]

    @property
    def raiser(self) -> Callable[..., object]:
        """Runs the statement, given the values of the `nodes`. It keeps none of them."""
        return functools.partial(_raise_with, self.statement, _without_nodes(self.parts))


def _reads(parts: Any) -> Iterator[Read]:
    if type(parts) is Read:
        yield parts
    for child in parts.children.values() if type(parts) is Parts else ():
        yield from _reads(child)


class _Slot(NamedTuple):
    form: Any


def _without_nodes(parts: Any) -> Any:
    if type(parts) is Parts:
        children = {key: _without_nodes(child) for key, child in parts.children.items()}
        return Parts(built(Parts(parts.value, dict.fromkeys(children)), lambda _: None), children)
    return _Slot(parts.form) if type(parts) is Read else original_of(parts)


def _raise_with(statement: Callable[..., object], parts: Parts, *arrays: Array) -> None:
    remaining = iter(arrays)

    def filled(part: Any) -> Any:
        if type(part) is Parts:
            return built(
                Parts(part.value, {key: filled(child) for key, child in part.children.items()}), lambda _: None
            )
        if type(part) is _Slot:
            return Tensor(next(remaining)) if part.form is None else in_form(next(remaining), part.form)
        return part

    statement(*filled(parts))


def run_raise(trace: Trace, statement: Callable[..., object], parts: Sequence[object]) -> None:
    """If nothing can catch it, what is raised now only carries the news, so its text may fail to come about."""
    before, may_be_caught = trace.error, is_guarded(trace)
    try:
        with showing(trace):
            statement(*parts)
    except BaseException as error:
        trace.error = trace.error if may_be_caught else before
        with trace.step():
            trace.flow.raised = Raised(error, statement, reading(trace, tuple(parts)), may_be_caught)
        raise


@contextmanager
def showing(trace: Trace) -> Iterator[None]:
    outer, trace.flow.is_showing = trace.flow.is_showing, True
    try:
        yield
    finally:
        trace.flow.is_showing = outer


def is_guarded(trace: Trace) -> bool:
    """Whether the traced code is inside a `try` or a `with` of its own."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is type(trace).run.__code__:
            break
        entries = () if is_library_file(frame.f_code.co_filename) else dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
        if any(entry.start <= frame.f_lasti < entry.end for entry in entries):
            return True
    return False


def failure_for(trace: Trace, raised: Raised) -> str:
    """A name for the check that stands for a `raise` with no traced parts. A saved graph raises it as its message."""
    name = f"{type(raised.error).__name__}: {raised.error}".removesuffix(": ")
    while name in trace.flow.raisers and trace.flow.raisers[name].args[0].__code__ is not raised.statement.__code__:  # type: ignore[attr-defined]
        name += " "
    trace.flow.raisers[name] = raised.raiser
    return name


def raising_call(trace: Trace, raised: Raised) -> None:
    """Records a call of the statement, for one whose message shows traced values."""
    token, raiser = trace.flow.token.node, raised.raiser
    is_pair = [is_complex(node.dtype) for node in raised.nodes]
    operands = (ops.stack([ops.real(x), ops.imag(x)]) if pair else x for x, pair in zip(raised.nodes, is_pair))

    def answer(arrays: list[Array], types: object) -> Any:
        raiser(*(np.asarray(x[0] + 1j * x[1]) if pair else x for x, pair in zip(arrays[1:], is_pair)))

    call = pure_callback(
        token,
        *map(ops.stop_gradient, operands),
        function=Callback("raise", answer),
        results=(token.type,),
        vmap_method="sequential",
    )
    trace.flow.set_token(ops.unpack(call)[0])


def true_error(trace: Trace, error: Exception) -> BaseException:
    """What the untraced function would have raised, given the exception that has ended the trace."""
    raised = trace.flow.raised if trace.flow.raised and trace.flow.raised.error is error else None
    if not (trace.flow.has_checks or (raised and raised.nodes)):
        return error
    try:
        values = present_values(trace, raised.nodes if raised else [])
        if raised and values:
            raised.raiser(*values)
    except GraphcError as failed:
        return users_error(trace.flow.raisers, failed) if failed.failure else error
    except Exception as own:
        return own.with_traceback(error.__traceback__) if raised else own
    return error


def users_error(raisers: dict[str, Callable[[], object]], error: GraphcError) -> BaseException:
    """The exception that a failed check stands for."""
    try:
        raisers.get(error.failure, lambda: None)()
    except BaseException as own:
        own.__context__ = None
        return own
    return error
