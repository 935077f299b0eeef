"""What a plug-in adds below the graph: schedulers, and passes over the loop IR. Its lowerings are in `kernels`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias, TypeVar

from graphc.errors import GraphcError, PassError
from graphc.execution.extensions import LISTERS, Extension
from graphc.ir import Op
from graphc.ir.node import BUILT_IN_OPS
from graphc.rewrite.plugins import raised_at

from ..kernels.products import Product
from ..kernels.registry import PLUGGED_IN
from ..loops.ir import Function
from .schedules import CanonicalNest, Schedule

Scheduler: TypeAlias = Callable[[CanonicalNest | Product, Schedule], Schedule]
"""Is given a kernel and the schedule that it would have, and returns the one to use."""
LoopPass: TypeAlias = Callable[[Function], object]
"""Changes a kernel's function in place."""

_Hook = TypeVar("_Hook", bound=Callable[..., object])
_Result = TypeVar("_Result")

SCHEDULERS: list[Scheduler] = []
LOOP_PASSES: list[LoopPass] = []


def register_scheduler(scheduler: _Hook) -> _Hook:
    """From now on it is asked about every kernel, after those that were registered before it. Use it as a decorator."""
    SCHEDULERS.append(_checked(scheduler))  # type: ignore[arg-type]
    return scheduler


def register_loop_pass(loop_pass: _Hook) -> _Hook:
    """From now on it runs on the loop IR of every kernel, which is then verified. Use it as a decorator."""
    LOOP_PASSES.append(_checked(loop_pass))
    return loop_pass


def unregister(hook: object) -> None:
    """Takes a scheduler or a loop pass out again."""
    SCHEDULERS[:] = [other for other in SCHEDULERS if other is not hook]
    LOOP_PASSES[:] = [other for other in LOOP_PASSES if other is not hook]


def _checked(hook: _Hook) -> _Hook:
    if not callable(hook):
        raise GraphcError(f"a scheduler or a loop pass is a function, not {hook!r}")
    return hook


def call_hook(role: str, hook: Callable[..., _Result], *arguments: object) -> _Result:
    try:
        return hook(*arguments)
    except GraphcError:
        raise
    except Exception as error:
        failure = PassError(f"the {role} {name_of(hook)} raised {type(error).__name__}: {error}")
        failure.origin = raised_at(error)
        raise failure from error


def name_of(hook: object) -> str:
    return getattr(hook, "__name__", type(hook).__name__)


def has_plugins(ops: Iterable[Op]) -> bool:
    """Whether someone else's code has a say in a program with these ops. No key can tell when that is edited."""
    return bool(SCHEDULERS or LOOP_PASSES) or not PLUGGED_IN.isdisjoint([*BUILT_IN_OPS, *ops])


def _extensions() -> Iterator[Extension]:
    yield from (Extension("lowering", op.name, op) for op in sorted(PLUGGED_IN, key=repr))
    for kind, hooks in (("scheduler", SCHEDULERS), ("loop pass", LOOP_PASSES)):
        yield from (Extension(kind, name_of(hook), left_out=partial(_without, hooks, hook)) for hook in hooks)


@contextmanager
def _without(hooks: list[Any], hook: object) -> Iterator[None]:
    before, hooks[:] = list(hooks), [other for other in hooks if other is not hook]
    try:
        yield
    finally:
        hooks[:] = before


LISTERS.append(_extensions)
