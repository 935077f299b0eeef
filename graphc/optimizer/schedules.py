"""Learning-rate schedules, with PyTorch's rules: each rate follows from the one before, so schedules can be chained.

The rules use NumPy and never branch, and all that changes is a NumPy scalar or a group's "lr". A trace takes both for
run-time values, so one compiled call serves every step.
"""

import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphc.checkpoint import fitted_state
from graphc.errors import DTypeError, GraphcError
from graphc.ir import Array
from graphc.tracing.capture.places import Stateful

from .base import Optimizer, check_range

_initial_rates: weakref.WeakKeyDictionary[Optimizer, list[float]] = weakref.WeakKeyDictionary()
"""Each group's rate before its first schedule. Kept on the optimizer, it would outdate the steps already traced."""


class LRScheduler(Stateful, ABC):
    """Sets the "lr" of each of the optimizer's groups: when it is made, and then at each `step()`."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise DTypeError(f"a schedule takes an optimizer, not {type(optimizer).__name__}")
        self.optimizer = optimizer
        self.last_epoch = np.int64(0)
        """How many steps have been taken."""
        rates = [float(rate) for rate in self.get_last_lr()]
        initial = _initial_rates.setdefault(optimizer, [])
        initial += rates[len(initial) :]
        self._initial = tuple(map(np.float64, initial))
        self._set(map(self._first, rates, self._initial))

    def _first(self, rate: Any, initial: Any) -> Any:
        """The rate before any step, given the one that the schedule finds."""
        return rate

    @abstractmethod
    def _next(self, rate: Any, initial: Any, step: Any) -> Any:
        """The rate after step number `step`, which is at least 1, given the one before."""

    def step(self) -> None:
        rates = self.get_last_lr()
        if len(rates) != len(self._initial):
            raise GraphcError("the optimizer has gained a group since this schedule was made; make a new schedule")
        self.last_epoch = self.last_epoch + 1
        self._set(self._next(rate, initial, self.last_epoch) for rate, initial in zip(rates, self._initial))

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set(self, rates: Iterable[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            group["lr"] = rate.item() if hasattr(rate, "item") else rate

    def state_dict(self) -> dict[str, Array]:
        """Where the schedule stands. Its settings are not stored."""
        return {
            "last_epoch": np.array(self.last_epoch),
            "initial_lr": np.array(self._initial),
            "lr": np.array(self.get_last_lr(), float),
        }

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """If anything does not fit, the schedule is left as it was."""
        values = fitted_state(self.state_dict(), state)
        self.last_epoch, self._initial = np.int64(values["last_epoch"].item()), tuple(values["initial_lr"])
        self._set(values["lr"])


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _count("step_size", step_size), _number("gamma", gamma)
        super().__init__(optimizer)

    def _next(self, rate: Any, initial: Any, step: Any) -> Any:
        return np.where(step % self.step_size == 0, rate * self.gamma, rate)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the steps in `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = _milestones(milestones, least=0), _number("gamma", gamma)
        super().__init__(optimizer)

    def _first(self, rate: Any, initial: Any) -> Any:
        return rate * self.gamma ** self.milestones.count(0)

    def _next(self, rate: Any, initial: Any, step: Any) -> Any:
        for milestone in self.milestones:
            rate = np.where(step == milestone, rate * self.gamma, rate)
        return rate


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        self.gamma = _number("gamma", gamma)
        super().__init__(optimizer)

    def _next(self, rate: Any, initial: Any, step: Any) -> Any:
        return rate * self.gamma


class CosineAnnealingLR(LRScheduler):
    """Half a cosine, down to `eta_min` after `T_max` steps. Beyond them the cosine rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0) -> None:
        self.T_max, self.eta_min = _count("T_max", T_max), _number("eta_min", eta_min)
        super().__init__(optimizer)

    def _next(self, rate: Any, initial: Any, step: Any) -> Any:
        def height(step: Any) -> Any:
            return (1 + np.cos(np.pi * step / self.T_max)) / 2

        from_bottom = (step - 1) % (2 * self.T_max) == self.T_max  # where the height is 0, and so no ratio can follow
        ratio = height(step) / np.where(from_bottom, 1.0, height(step - 1))
        rising = rate + (initial - self.eta_min) * height(step)
        return np.where(from_bottom, rising, self.eta_min + (rate - self.eta_min) * ratio)


class LinearLR(LRScheduler):
    """A warm-up, or a decay: the rate's factor goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1, total_iters: int = 5
    ) -> None:
        self.start_factor, self.end_factor = _number("start_factor", start_factor), _number("end_factor", end_factor)
        if not self.start_factor:
            raise GraphcError("start_factor must be above 0, since each rate is a multiple of the one before")
        self.total_iters = _count("total_iters", total_iters)
        super().__init__(optimizer)

    def _first(self, rate: Any, initial: Any) -> Any:
        return rate * self.start_factor

    def _next(self, rate: Any, initial: Any, step: Any) -> Any:
        def factor(step: Any) -> Any:
            return self.start_factor * (self.total_iters - step) + self.end_factor * step

        last = np.minimum(step, self.total_iters)
        return np.where(step > last, rate, rate * factor(last) / factor(last - 1))


class SequentialLR(LRScheduler):
    """Follows each of `schedulers` in turn. At each milestone the next one starts, from the initial rate."""

    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Iterable[int]) -> None:
        self.schedulers, self.milestones = tuple(schedulers), _milestones(milestones, least=1)
        if not all(isinstance(part, LRScheduler) and part.optimizer is optimizer for part in self.schedulers):
            raise GraphcError("SequentialLR takes schedules of the optimizer that it is given")
        if len(self.milestones) != len(self.schedulers) - 1 or any(
            a >= b for a, b in itertools.pairwise(self.milestones)
        ):
            raise GraphcError(
                f"{len(self.schedulers)} schedules need a milestone between each two, in rising order, "
                f"not {list(self.milestones)}"
            )
        super().__init__(optimizer)

    def _first(self, rate: Any, initial: Any) -> Any:
        return self.schedulers[0]._first(initial, initial)

    def _next(self, rate: Any, initial: Any, step: Any) -> Any:
        chosen = self.schedulers[0]._next(rate, initial, step)
        for start, part in zip(self.milestones, self.schedulers[1:]):
            later = part._next(rate, initial, np.maximum(step - start, 1))
            chosen = np.where(step < start, chosen, np.where(step == start, part._first(initial, initial), later))
        return chosen


def _number(name: str, value: float) -> float:
    check_range(name, value)
    return float(value) or 0  # a float zero has a sign, and so needs a slower guard


def _count(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise GraphcError(f"{name} must be a whole number of steps, at least {least}, not {value!r}")
    return int(value)


def _milestones(steps: Iterable[int], least: int) -> tuple[int, ...]:
    if not isinstance(steps, Iterable):
        raise GraphcError(f"milestones must be a list of steps, not {steps!r}")
    return tuple(_count("a milestone", step, least) for step in steps)
