"""The optimizers, with PyTorch's update rules."""

from collections.abc import Mapping, Sequence

from graphc import ops
from graphc.errors import GraphcError
from graphc.ir import FLOAT64, Node

from .base import Optimizer, ParamGroup, Params, Slot, check_range


def _decayed(slot: Slot, weight_decay: float) -> Node:
    return slot.gradient + slot.value * weight_decay if weight_decay else slot.gradient


class SGD(Optimizer):
    def __init__(
        self, params: Params, lr: float, momentum: float = 0, nesterov: bool = False, weight_decay: float = 0
    ) -> None:
        if not isinstance(nesterov, bool):
            raise GraphcError(f"nesterov must be a bool, not {nesterov!r}; give weight_decay by name")
        super().__init__(params, {"lr": lr, "momentum": momentum, "nesterov": nesterov, "weight_decay": weight_decay})

    def _state_names(self, group: ParamGroup) -> Sequence[str]:
        check_range("momentum", group["momentum"])
        check_range("weight_decay", group["weight_decay"])
        if group["nesterov"] and not group["momentum"]:
            raise GraphcError("nesterov needs a momentum")
        return ["momentum_buffer"] if group["momentum"] else []

    def _update(self, group: ParamGroup, lr: Node, slots: Sequence[Slot], steps: Node | None) -> list[Sequence[Node]]:
        def update(slot: Slot) -> list[Node]:
            direction, state = _decayed(slot, group["weight_decay"]), []
            if momentum := group["momentum"]:
                state = [velocity := slot.state[0] * momentum + direction]
                direction = direction + velocity * momentum if group["nesterov"] else velocity
            return [slot.value - ops.astype(lr, direction.dtype) * direction, *state]

        return [update(slot) for slot in slots]


class Adam(Optimizer):
    """`weight_decay` is added to the gradient."""

    _counts_steps = True

    def __init__(
        self,
        params: Params,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def _state_names(self, group: ParamGroup) -> Sequence[str]:
        if not isinstance(group["betas"], Sequence) or len(group["betas"]) != 2:
            raise GraphcError(f"betas must be two numbers, not {group['betas']!r}")
        for beta in group["betas"]:
            check_range("each of betas", beta, below=1)
        check_range("eps", group["eps"])
        check_range("weight_decay", group["weight_decay"])
        return "exp_avg", "exp_avg_sq"

    def _with_decay(self, slot: Slot, lr: Node, weight_decay: float) -> tuple[Node, Node]:
        """The value and the gradient that the step starts from."""
        return slot.value, _decayed(slot, weight_decay)

    def _update(self, group: ParamGroup, lr: Node, slots: Sequence[Slot], steps: Node | None) -> list[Sequence[Node]]:
        assert steps is not None
        # The bias corrections of the whole group are two vectors, so their powers are taken once.
        first, second = map(float, group["betas"])
        count = ops.astype(steps, FLOAT64)
        corrections = lr / (1 - ops.pow(first, count)), ops.rsqrt(1 - ops.pow(second, count))

        def update(slot: Slot) -> list[Node]:
            value, gradient = self._with_decay(slot, lr, group["weight_decay"])
            step_size, unbias = (_element(ops.astype(vector, value.dtype), slot.position) for vector in corrections)
            mean = _averaged(slot.state[0], gradient, first)
            square = _averaged(slot.state[1], gradient * gradient, second)
            return [value - step_size * mean / (ops.sqrt(square) * unbias + group["eps"]), mean, square]

        return [update(slot) for slot in slots]


class AdamW(Adam):
    """Adam whose `weight_decay` shrinks the parameters directly."""

    def __init__(
        self,
        params: Params,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _with_decay(self, slot: Slot, lr: Node, weight_decay: float) -> tuple[Node, Node]:
        return slot.value * ops.astype(1 - lr * weight_decay, slot.value.dtype), slot.gradient


class Adagrad(Optimizer):
    """PyTorch and MegEngine order the later settings differently, so those are given by name."""

    _counts_steps = True

    def __init__(
        self,
        params: Params,
        lr: float = 0.01,
        lr_decay: float = 0,
        *,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        super().__init__(params, settings | {"initial_accumulator_value": initial_accumulator_value})

    def add_param_group(self, param_group: Mapping[str, object]) -> None:
        super().add_param_group(param_group)
        for total in self._states[-1].tensors:
            total[...] = self.param_groups[-1]["initial_accumulator_value"]

    def _state_names(self, group: ParamGroup) -> Sequence[str]:
        for name in "lr_decay", "weight_decay", "initial_accumulator_value", "eps":
            check_range(name, group[name])
        return ("sum",)

    def _update(self, group: ParamGroup, lr: Node, slots: Sequence[Slot], steps: Node | None) -> list[Sequence[Node]]:
        assert steps is not None
        rates = lr / (1 + ops.astype(steps - 1, FLOAT64) * group["lr_decay"])

        def update(slot: Slot) -> list[Node]:
            gradient = _decayed(slot, group["weight_decay"])
            rate = _element(ops.astype(rates, gradient.dtype), slot.position)
            total = slot.state[0] + gradient * gradient
            return [slot.value - rate * gradient / (ops.sqrt(total) + group["eps"]), total]

        return [update(slot) for slot in slots]


class Adadelta(Optimizer):
    def __init__(
        self, params: Params, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0
    ) -> None:
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay})

    def _state_names(self, group: ParamGroup) -> Sequence[str]:
        check_range("rho", group["rho"], below=1)
        check_range("eps", group["eps"])
        check_range("weight_decay", group["weight_decay"])
        return "square_avg", "acc_delta"

    def _update(self, group: ParamGroup, lr: Node, slots: Sequence[Slot], steps: Node | None) -> list[Sequence[Node]]:
        rho, eps = group["rho"], group["eps"]

        def update(slot: Slot) -> list[Node]:
            gradient = _decayed(slot, group["weight_decay"])
            square = _averaged(slot.state[0], gradient * gradient, rho)
            delta = ops.sqrt(slot.state[1] + eps) / ops.sqrt(square + eps) * gradient
            value = slot.value - ops.astype(lr, delta.dtype) * delta
            return [value, square, _averaged(slot.state[1], delta * delta, rho)]

        return [update(slot) for slot in slots]


class RMSprop(Optimizer):
    """With `centered`, the gradient is divided by its standard deviation, not by its root mean square."""

    def __init__(
        self,
        params: Params,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, settings | {"centered": bool(centered)})

    def _state_names(self, group: ParamGroup) -> Sequence[str]:
        check_range("alpha", group["alpha"], below=1)
        for name in "eps", "weight_decay", "momentum":
            check_range(name, group[name])
        return ["square_avg", *["grad_avg"] * bool(group["centered"]), *["momentum_buffer"] * bool(group["momentum"])]

    def _update(self, group: ParamGroup, lr: Node, slots: Sequence[Slot], steps: Node | None) -> list[Sequence[Node]]:
        def update(slot: Slot) -> list[Node]:
            gradient = _decayed(slot, group["weight_decay"])
            state = [square := _averaged(slot.state[0], gradient * gradient, group["alpha"])]
            if group["centered"]:
                state.append(mean := _averaged(slot.state[1], gradient, group["alpha"]))
                square = square - mean * mean
            direction = gradient / (ops.sqrt(square) + group["eps"])
            if group["momentum"]:
                state.append(direction := slot.state[-1] * group["momentum"] + direction)
            return [slot.value - ops.astype(lr, direction.dtype) * direction, *state]

        return [update(slot) for slot in slots]


def _averaged(average: Node, new: Node, kept: float) -> Node:
    return average * kept + new * (1 - kept)


def _element(vector: Node, position: int) -> Node:
    return ops.squeeze(ops.slice_axis(vector, 0, position, position + 1))
