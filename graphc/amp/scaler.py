"""Loss scaling, which lifts small gradients into the range of float16."""

import functools
import operator
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Self

from numpy.typing import ArrayLike

from graphc import functional as F
from graphc.autodiff import GradManager
from graphc.checkpoint import fitted_state
from graphc.errors import GraphcError
from graphc.ir import FLOAT32, INT64, Array
from graphc.optimizer import skip_step_if
from graphc.tracing.capture.places import Stateful
from graphc.tracing.recorder import without_autocast
from graphc.tracing.tensor import Tensor

_LEAST_SCALE = 2.0**-14
_GREATEST_SCALE = 2.0**127


class GradScaler(Stateful):
    """Multiplies the scale by `backoff_factor` after an overflow, and by `growth_factor` after `growth_interval` steps
    without one. An interval of 0 fixes the scale. All its state is Tensors, so a traced step never leaves native code.
    """

    growth_interval: int
    _scale: Tensor
    _clean_steps: Tensor
    _overflowed: Tensor
    _gradients_are_scaled: Tensor

    def __init__(
        self,
        init_scale: float = 16.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
    ) -> None:
        self.growth_factor = _within("growth_factor", growth_factor, 1, _GREATEST_SCALE)
        self.backoff_factor = _within("backoff_factor", backoff_factor, _LEAST_SCALE, 1)
        if not isinstance(growth_interval, Integral) or growth_interval < 0:
            raise GraphcError(f"growth_interval must be a whole number of steps, not {growth_interval!r}")
        self.growth_interval = int(growth_interval)
        self._scale = Tensor(_within("init_scale", init_scale, _LEAST_SCALE, _GREATEST_SCALE), FLOAT32)
        self._clean_steps = Tensor(0, INT64)
        self._overflowed = Tensor(False)
        self._gradients_are_scaled = Tensor(False)

    @property
    def scale_factor(self) -> float:
        return self._scale.item()

    @scale_factor.setter
    def scale_factor(self, scale: float) -> None:
        self._scale[...] = _within("the scale", scale, _LEAST_SCALE, _GREATEST_SCALE)

    def backward(
        self, gm: GradManager, y: Any, dy: Any = None, unscale_grad: bool = True, update_scale: bool = True
    ) -> None:
        """`gm.backward(y, dy)` with `dy` scaled; then `unscale` if `unscale_grad`, and after it `update` if asked."""
        tensors = gm.attached_tensors()
        with without_autocast():
            earlier = [(tensor, gradient) for tensor in tensors if (gradient := tensor.grad) is not None]
            for tensor, gradient in earlier:  # the new gradients are added to these, so both need one scale
                tensor.grad = gradient * F.where(self._gradients_are_scaled, 1, self._scale)
            try:
                gm.backward(y, self._scaled(y, dy))
            except BaseException:
                for tensor, gradient in earlier:
                    tensor.grad = gradient
                raise
        self._gradients_are_scaled[...] = True
        if unscale_grad:
            self.unscale(tensors)
            if update_scale:
                self.update()

    def _scaled(self, y: Any, dy: Any) -> Any:
        if isinstance(y, list | tuple):
            return [self._scaled(None, seed) for seed in ([None] * len(y) if dy is None else dy)]
        return self._scale if dy is None else self._scale * dy

    def unscale(self, tensors: Iterable[Tensor]) -> Self:
        """Divides the tensors' gradients by the scale. If one is not finite, a `step()` with them changes nothing."""
        tensors = [tensor for tensor in tensors if tensor.grad is not None]
        with without_autocast():
            inverse = 1 / self._scale
            for tensor in tensors:
                tensor.grad = inverse * tensor.grad
            finite = functools.reduce(operator.and_, (F.isfinite(t.grad).all() for t in tensors), Tensor(True))
            skip_step_if(~finite, tensors)
            self._overflowed |= ~finite
            self._gradients_are_scaled[...] = False
        return self

    def update(self, new_scale: float | None = None) -> None:
        """Adjusts the scale by what `unscale` has found since the last update, or sets it to `new_scale`."""
        if new_scale is not None:
            self.scale_factor = new_scale
        elif self.growth_interval:
            clean_steps = F.where(self._overflowed, 0, self._clean_steps + 1)
            grows = clean_steps >= self.growth_interval
            factor = F.where(self._overflowed, self.backoff_factor, F.where(grows, self.growth_factor, 1.0))
            self._scale[...] = F.clip(self._scale * factor, _LEAST_SCALE, _GREATEST_SCALE)
            self._clean_steps[...] = F.where(grows, 0, clean_steps)
        self._overflowed[...] = False

    def _state(self) -> dict[str, Tensor]:
        return {"scale_factor": self._scale, "clean_steps": self._clean_steps}

    def state_dict(self) -> dict[str, Array]:
        return {name: tensor.numpy() for name, tensor in self._state().items()}

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """If anything does not fit, the scaler is left as it was."""
        values = fitted_state(self._state(), state)
        self.scale_factor = values["scale_factor"].item()
        self._clean_steps[...] = values["clean_steps"]


def _within(name: str, value: object, least: float, greatest: float) -> float:
    if not isinstance(value, Real) or not least <= float(value) <= greatest:
        raise GraphcError(f"{name} must be a number from {least:g} to {greatest:g}, not {value!r}")
    return float(value)
