"""The ways to switch autocast on and off. The setting belongs to the thread that made it."""

import dataclasses
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, Self, TypeVar

from numpy.typing import DTypeLike

from graphc.errors import DTypeError
from graphc.ir import FLOAT16, FLOAT32, DType, as_dtype
from graphc.tracing.recorder import PrecisionPolicy, precision_policy, recorder

from .policy import Policy, policy_of

P = ParamSpec("P")
R = TypeVar("R")

_outer_policies: ContextVar[tuple[PrecisionPolicy | None, ...]] = ContextVar("outer_policies", default=())
_chosen_low: ContextVar[DType] = ContextVar("low_prec_dtype", default=FLOAT16)
"""What `amp.enabled = True` switches to."""


def present_policy() -> Policy | None:
    """A trace that asks is guarded by the answer."""
    return recorder().consult(precision_policy)


def set_enabled(enabled: bool) -> None:
    on = _checked("amp.enabled", enabled)
    precision_policy.set((present_policy() or policy_of(low_dtype(), narrows_batch_norm=True)) if on else None)


def low_dtype() -> DType:
    return policy.low if (policy := present_policy()) else recorder().consult(_chosen_low)


def set_low_dtype(dtype: DTypeLike) -> None:
    _chosen_low.set(policy_of(dtype).low)
    if policy := present_policy():
        precision_policy.set(policy_of(**{**dataclasses.asdict(policy), "low": dtype}))


def check_high_dtype(dtype: DTypeLike) -> None:
    if (high := as_dtype(dtype)) != FLOAT32:
        raise DTypeError(f"the high precision must be float32, not {high.name}")


def _checked(name: str, flag: object) -> bool:
    if flag not in (True, False):
        advice = "; as a decorator, write @amp.autocast()" if callable(flag) else ""
        raise DTypeError(f"{name} must be True or False, not {flag!r}{advice}")
    return bool(flag)


class autocast:
    """A context manager or a decorator, inside which Tensor ops follow the cast policy. `enabled=False` stops that."""

    def __init__(
        self, enabled: bool = True, low_prec_dtype: DTypeLike = "float16", high_prec_dtype: DTypeLike = "float32"
    ) -> None:
        check_high_dtype(high_prec_dtype)
        policy = policy_of(low_prec_dtype, narrows_batch_norm=True)
        self._policy = policy if _checked("enabled", enabled) else None

    def __enter__(self) -> Self:
        # Nothing is kept on the object, so threads and nested blocks can share it.
        _outer_policies.set((*_outer_policies.get(), precision_policy.get()))
        precision_policy.set(self._policy)
        return self

    def __exit__(self, *exception: object) -> None:
        *rest, outer = _outer_policies.get()
        _outer_policies.set(tuple(rest))
        precision_policy.set(outer)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def under_autocast(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                return function(*args, **kwargs)

        return under_autocast


class Handle:
    """What `init` returns. Leaving it as a context manager deactivates it."""

    def __init__(self, policy: Policy | None) -> None:
        self._outer, self._active = precision_policy.get(), True
        precision_policy.set(policy)

    def deactivate(self) -> None:
        """Brings back the setting from before `init`."""
        if self._active:
            self._active = False
            precision_policy.set(self._outer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.deactivate()


def init(enabled: bool = True, allow_banned: bool = False, low_prec_dtype: DTypeLike = "float16") -> Handle:
    """Switches autocast on, as apex does: batch norm follows its input, and `.cpu()` gives float32."""
    policy = policy_of(low_prec_dtype, widens_on_cpu=True, allow_banned=_checked("allow_banned", allow_banned))
    return Handle(policy if _checked("enabled", enabled) else None)
