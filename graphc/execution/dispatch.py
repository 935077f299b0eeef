"""Sends each call to the compiled variant whose guards it passes, and has a new one made when there is none."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Generic, Self, TypeVar, cast

from graphc.ir import Array

from .executable import Executable
from .plan import Action, CallPlan, Miss, Step

_MAX_VARIANTS = 256
_OTHER_ARGUMENTS = Miss(Step(Action.LENGTH, (), None, "the number or the names of its arguments"))


class Forwarder(partial[Any]):
    """A callable object with no Python frame between the caller and its target, which can be changed."""

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        return super().__new__(cls, print)

    def forward_to(self, target: Callable[..., object]) -> None:
        partial.__setstate__(self, (target, (), {}, self.__dict__))  # type: ignore[attr-defined]


class Variant:
    """Compiled code, and the plan whose guards say which calls it serves."""

    plan: CallPlan
    executable: Executable

    def run(self, *inputs: Array) -> list[Array]:
        return self.executable(*inputs)

    def entry(self, otherwise: Callable[..., object]) -> Callable[..., object]:
        return self.executable.entry(self.plan, otherwise)


V = TypeVar("V", bound=Variant)


class Dispatcher(Forwarder, Generic[V]):
    """A call tries the variants' native entries, then their plans in Python, and only then takes a lock to compile."""

    def __init__(self) -> None:
        self._variants: dict[V, Callable[..., object]] = {}
        """The latest last, each with the entry that tries it and all before it. It is replaced, never changed."""
        self._locks: dict[int, threading.RLock] = {}
        # Weak, so that a dropped function is freed at once, and not by the collector.
        self._slow_path = partial(type(self)._call, cast(Self, weakref.proxy(self)))
        self.forward_to(self._slow_path)

    def _first_call(self, args: tuple[object, ...], kwargs: dict[str, object], miss: Miss) -> object:
        """Answers a call that no variant serves, and passes the one that it makes to `_prefer`."""
        raise NotImplementedError

    def _follow(self, variant: V, arguments: Sequence[object]) -> object:
        return variant.plan.follow(arguments, variant.run)

    @property
    def _lock(self) -> threading.RLock:
        """One for each process, since a fork would inherit a lock that its owner no longer releases."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _compiling(self) -> AbstractContextManager[object]:
        return self._lock

    def _call(self, /, *args: object, **kwargs: object) -> object:
        """Serves the calls that the native entries do not."""
        result = self._known_call(args, kwargs)
        if type(result) is not Miss:
            return result
        with self._compiling():
            result = self._known_call(args, kwargs)  # another thread may just have made the variant
            return self._first_call(args, kwargs, result) if type(result) is Miss else result

    def _known_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        """The result, or else the latest variant's reason for not serving the call."""
        arguments, misses = (*args, *kwargs.values()), []
        for variant in reversed(self._variants):
            if (variant.plan.positional, variant.plan.keywords) == (len(args), tuple(kwargs)):
                result = self._follow(variant, arguments)
                if type(result) is not Miss:
                    self._prefer(variant)
                    return result
                misses.append(result)
        return misses[0] if misses else _OTHER_ARGUMENTS

    def _prefer(self, variant: V) -> None:
        """Makes it the latest. Only the entries from its old place on have to be made again."""
        if not self._lock.acquire(blocking=False):
            return  # another thread is compiling, and a known call must not wait for that
        try:
            old, entries = self._variants, {}
            target: Callable[..., object] = self._slow_path
            order = [*(other for other in old if other is not variant), variant][-_MAX_VARIANTS:]
            unmoved = True
            for each, before in zip(order, [*old, None]):
                unmoved = unmoved and each is before and each is not variant
                target = entries[each] = old[each] if unmoved else each.entry(target)
            self._variants = entries
            self.forward_to(target)
        finally:
            self._lock.release()

    def _forget(self, variants: Collection[V]) -> None:
        if variants:
            kept, self._variants = [each for each in self._variants if each not in variants], {}
            self.forward_to(self._slow_path)
            for each in kept:
                self._prefer(each)
