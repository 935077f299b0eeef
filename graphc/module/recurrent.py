"""RNN, LSTM and GRU, and their cells. The arguments, the parameters and their first values are PyTorch's."""

from collections.abc import Sequence
from typing import Any, ClassVar

from graphc import functional as F
from graphc import random
from graphc.errors import GraphcError, ShapeError
from graphc.functional.operands import TensorLike, as_tensor, check_choice, check_probability, has_shape
from graphc.functional.recurrent import cell_scan, cell_step
from graphc.ir import Shape
from graphc.ops.recurrent import CELLS
from graphc.tracing.tensor import Parameter, Tensor

from .base import Module

_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"


class _Recurrent(Module):
    _kind: Any
    """The name of the cell."""
    proj_size = 0

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        if min(input_size, hidden_size) < 1:
            raise ShapeError(f"input_size and hidden_size must be positive, not {input_size} and {hidden_size}")
        self.input_size, self.hidden_size, self.bias = int(input_size), int(hidden_size), bool(bias)

    def _add_weights(self, suffix: str, inputs: int) -> None:
        rows, bound = CELLS[self._kind].gates * self.hidden_size, self.hidden_size**-0.5
        shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, self._state_sizes()[0])}
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = self.proj_size, self.hidden_size
        for name, shape in shapes.items():
            setattr(self, name + suffix, Parameter(random.uniform(-bound, bound, shape)))

    def _weights(self, suffix: str) -> dict[str, Tensor]:
        present = True, True, self.bias, self.bias, self.proj_size
        return {name: getattr(self, name + suffix) for name, is_present in zip(_WEIGHTS, present) if is_present}

    def _state_sizes(self) -> list[int]:
        return [self.proj_size or self.hidden_size, self.hidden_size][: CELLS[self._kind].states]

    def _input(self, inp: TensorLike, *axes: str) -> Tensor:
        x = as_tensor(inp)
        if x.ndim not in (len(axes), len(axes) + 1) or x.shape[-1] != self.input_size:
            wanted = f"({', '.join(axes)}, {self.input_size}), with or without N"
            raise ShapeError(f"{type(self).__name__} needs an input of {wanted}, not {list(x.shape)}")
        return x

    def _states(self, hx: TensorLike, leading: Shape, like: Tensor) -> list[Tensor]:
        shapes = [(*leading, size) for size in self._state_sizes()]
        if hx is None:
            return [F.zeros(shape, like.dtype) for shape in shapes]
        if len(shapes) == 2 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise ShapeError(f"the state of an {type(self).__name__} is a pair, (h, c)")
        states = [as_tensor(state) for state in (hx if len(shapes) == 2 else [hx])]
        for state, shape in zip(states, shapes):
            if not has_shape(state, shape):
                name = type(self).__name__
                raise ShapeError(f"{name} needs a state of {list(shape)} for this input, not {list(state.shape)}")
        return states


def _one_or_pair(states: Sequence[Tensor]) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


class _Cell(_Recurrent):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", self.input_size)

    def forward(self, input: TensorLike, hx: TensorLike = None) -> Any:
        """The next state, which starts as zeros."""
        x = self._input(input, "N")
        states = self._states(hx, x.shape[:-1], x)
        if x.ndim == 2:
            return _one_or_pair(cell_step(self._kind, x, states, self._weights("")))
        states = cell_step(self._kind, x[None], [state[None] for state in states], self._weights(""))
        return _one_or_pair([state[0] for state in states])


class RNNCell(_Cell):
    _kind = property(lambda self: self.nonlinearity)

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh") -> None:
        check_choice("nonlinearity", nonlinearity, ("tanh", "relu"))
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias)


class LSTMCell(_Cell):
    _kind = "lstm"


class GRUCell(_Cell):
    _kind = "gru"


class _Layers(_Recurrent):
    _projects: ClassVar[bool] = False

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        check_probability("dropout", dropout)
        if num_layers < 1:
            raise ShapeError(f"num_layers must be positive, not {num_layers}")
        if proj_size and not self._projects:
            raise GraphcError(f"only an LSTM takes a proj_size, not {type(self).__name__}")
        if not 0 <= proj_size < hidden_size:
            raise ShapeError(f"proj_size must be 0, or less than the hidden_size of {hidden_size}, not {proj_size}")
        self.num_layers, self.batch_first, self.dropout = int(num_layers), bool(batch_first), float(dropout)
        self.bidirectional, self.proj_size = bool(bidirectional), int(proj_size)
        outputs = len(self._directions()) * self._state_sizes()[0]
        for layer in range(self.num_layers):
            for direction in self._directions():
                self._add_weights(f"_l{layer}{direction}", outputs if layer else self.input_size)

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def forward(self, input: TensorLike, hx: TensorLike = None) -> tuple[Tensor, Any]:
        """The last layer's output at every step, and the last state, which is (layers * directions, N, size)."""
        x = self._input(input, *("NL" if self.batch_first else "LN"))
        batched = x.ndim == 3
        if batched and self.batch_first:
            x = F.swapaxes(x, 0, 1)
        first = self._states(hx, (self.num_layers * len(self._directions()), *x.shape[1:-1]), x)
        if not batched:
            x, first = x[:, None], [state[:, None] for state in first]
        x, last = self._through_layers(x, first)
        if not batched:
            return x[:, 0], _one_or_pair([state[:, 0] for state in last])
        return F.swapaxes(x, 0, 1) if self.batch_first else x, _one_or_pair(last)

    def _through_layers(self, x: Tensor, first: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        last: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = F.dropout(x, self.dropout, self.training)
            outputs = []
            for direction in self._directions():
                states, weights = [state[len(last)] for state in first], self._weights(f"_l{layer}{direction}")
                *states, output = cell_scan(self._kind, x, states, weights, reverse=bool(direction))
                last.append(states)
                outputs.append(output)
            x = F.concat(outputs, -1) if self.bidirectional else outputs[0]
        return x, [F.stack(parts) for parts in zip(*last)]


class RNN(_Layers):
    """After `num_layers` come `nonlinearity`, which is "tanh" or "relu", and then the arguments of GRU."""

    _kind = property(lambda self: self.nonlinearity)

    def __init__(self, input_size: int, hidden_size: int, num_layers: int = 1, *args: Any, **kwargs: Any) -> None:
        if args and isinstance(args[0], str):  # MegEngine takes it only by name, and has `bias` here
            self.nonlinearity, args = args[0], args[1:]
        else:
            self.nonlinearity = kwargs.pop("nonlinearity", "tanh")
        check_choice("nonlinearity", self.nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class LSTM(_Layers):
    """Its state is a pair, (h, c). With `proj_size`, h is projected to that size."""

    _kind, _projects = "lstm", True


class GRU(_Layers):
    _kind = "gru"
