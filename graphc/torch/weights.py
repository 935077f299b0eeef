"""Watches the tensors of a module's state, so that work on them is kept for just as long as they stay as they are."""

import weakref
from collections.abc import Collection
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from graphc.execution import Action, CallPlan
from graphc.ir import TensorType

from . import tensors

_VOLATILE_CHANGES = 4


class _Weight:
    def __init__(self, tensor: torch.Tensor, changes: int = 0) -> None:
        self.tensor, self.changes = tensor, changes
        self.array = tensors.as_array(tensor)  # it holds the memory, so no other can get its address
        self.address, self.version = tensor.data_ptr(), tensor._version

    def is_current(self, tensor: torch.Tensor) -> bool:
        return tensor is self.tensor and (tensor.data_ptr(), tensor._version) == (self.address, self.version)


class Weights:
    """A tensor that keeps changing, or whose changes cannot be seen, is *live*: each call reads it as it is then."""

    def __init__(self, written: Collection[int]) -> None:
        self.live = set(written)
        self.is_stale = False
        self._weights: dict[int, _Weight] = {}
        self._suspects: set[int] = set()
        _watched.add(self)

    def suspect(self, identities: Collection[int] | None = None) -> None:
        """Those tensors, or all, may have changed unseen."""
        found = {at for at, weight in self._weights.items() if identities is None or id(weight.tensor) in identities}
        self._suspects |= found
        self.is_stale = self.is_stale or bool(found)

    def update(self, current: dict[int, torch.Tensor]) -> bool:
        """Takes the tensors by their positions among the graph's inputs. It says whether any has changed."""
        self.live |= {at for at, tensor in current.items() if tensor.is_inference() or not tensor.numel()}
        old, suspects, self._suspects, self.is_stale = self._weights, self._suspects, set(), False
        changed = {at for at, weight in old.items() if at in suspects or not weight.is_current(current[at])}
        if changed:  # batch norm updates its statistics without a new version, but counts its batches with one
            changed |= {at for at in old if not isinstance(current[at], torch.nn.Parameter)}
        self.live |= {at for at in changed if old[at].changes + 1 >= _VOLATILE_CHANGES}
        self._weights = {
            at: old[at] if at in old and at not in changed else _Weight(tensor, old[at].changes + 1 if at in old else 0)
            for at, tensor in current.items()
            if at not in self.live
        }
        return bool(changed)

    def feed(
        self, plan: CallPlan, position: int, tensor: int, example: torch.Tensor, type: TensorType, path: str
    ) -> int:
        """As `tensors.feed`."""
        if position in self.live:
            return tensors.feed(plan, tensor, example, type, position, path)
        weight = self._weights[position]
        tensors.require(plan, plan.add(Action.ATTRIBUTE, tensor, detail="_version"), weight.version, path)
        tensors.require(plan, plan.add(Action.CALL, tensor, detail=torch.Tensor.data_ptr), weight.address, path)
        plan.add(Action.FEED, array := plan.add(Action.LITERAL, detail=weight.array), detail=position)
        return array

    def guard(self, plan: CallPlan) -> None:
        is_stale = plan.add(Action.ATTRIBUTE, plan.add(Action.LITERAL, detail=self), detail="is_stale")
        plan.add(Action.IS, is_stale, detail=False, subject="a parameter")


_watched = weakref.WeakSet[Weights]()


def _after_a_step(optimizer: Any, *_: object) -> None:
    """A fused optimizer, like one that writes to `.data`, leaves the versions as they were."""
    if _watched:
        stepped = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
        for weights in list(_watched):
            weights.suspect(stepped)


register_optimizer_step_post_hook(_after_a_step)
