"""What rewritten code calls. On plain values, and outside a trace, each does just what Python would have done."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from ..arrays.array import Form, TracedArray
from ..capture.stand_ins import original_of
from . import iterables
from .checkpoint import Variables
from .conditions import active_trace, choice, negation, truth
from .loops import Loop
from .raising import run_raise, showing

__all__ = ["choice", "negation", "truth"]

Later = Callable[[], Any]


def _nothing() -> None:
    pass


def branch(flag: Any, then: Later, otherwise: Later | None, variables: tuple[Any, ...]) -> Later:
    """Gives what is to be run, so that a plain branch adds only one frame to a recursion."""
    if type(flag) is not TracedArray:
        return then if flag else otherwise or _nothing
    roots = [then, otherwise] if otherwise else [then]
    return functools.partial(choice, flag, then, otherwise or _nothing, roots, Variables(*variables))


def both(first: Any, second: Later) -> Any:
    flag = truth(first)
    return choice(flag, second, lambda: False if flag is first else first, [second])


def either(first: Any, second: Later) -> Any:
    flag = truth(first)
    return choice(flag, lambda: True if flag is first else first, second, [second])


def is_flag(value: Any, flag: bool) -> Any:
    """`value is flag`."""
    if type(value) is TracedArray and value._form is Form.PYTHON_SCALAR and value.dtype.kind == "b":
        return truth(value) if flag else negation(truth(value))
    return value is flag


def is_among(value: Any, choices: Iterable[Any]) -> Any:
    """`value in choices`."""
    is_number = type(value) is TracedArray and value._form is not Form.ARRAY
    if not (is_number and all(type(each) in (bool, int, float, complex) for each in choices)):
        return value in choices
    return truth(functools.reduce(operator.or_, (value == each for each in choices), False))


def iterable(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> object:
    if trace := active_trace():
        return iterables.called(trace, original_of(function), args, kwargs)
    return function(*args, **kwargs)


def for_loop(source: Any, body: Callable[[Any], None], stopped: Later | None, variables: tuple[Any, ...]) -> None:
    if (trace := active_trace()) is None:
        for item in source:
            body(item)
            if stopped and stopped():
                break
    elif items := iterables.items_of(trace, source):
        Loop(trace, body, None, stopped, Variables(*variables)).over(items)
    else:
        Loop(trace, body, None, stopped, Variables(*variables)).unrolled_over(source)


def while_loop(test: Later, body: Later, stopped: Later | None, variables: tuple[Any, ...]) -> None:
    if trace := active_trace():
        Loop(trace, body, test, stopped, Variables(*variables)).over(None)
        return
    while test():
        body()
        if stopped and stopped():
            break


def fail(statement: Callable[..., None], *parts: object) -> None:
    """Runs a `raise` statement."""
    if trace := active_trace():
        run_raise(trace, statement, parts)
    statement(*parts)


def show(message: Later) -> None:
    """Runs a call that prints or logs."""
    if trace := active_trace():
        with showing(trace):
            message()
    else:
        message()
