"""RNN, GRU and LSTM. Each direction is one product with all the inputs, and then a scan."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from graphc import ops
from graphc.ir import INT64, Node

from ..closures import scan_leading_axis
from ..registry import converter
from ..values import one_of
from . import activations

_Activation = Callable[[Node], Node]

_ACTIVATIONS: dict[str, tuple[Callable[..., Node], dict[str, float]]] = {
    "relu": (ops.relu, {}),
    "tanh": (ops.tanh, {}),
    "sigmoid": (ops.sigmoid, {}),
    "softsign": (activations.softsign, {}),
    "softplus": (ops.softplus, {}),
    "elu": (ops.elu, {"alpha": 1.0}),
    "leakyrelu": (activations.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (activations.thresholded_relu, {"alpha": 1.0}),
    "hardsigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda x, alpha, beta: ops.tanh(x * beta) * alpha, {"alpha": 1.0, "beta": 1.0}),
}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Inputs(NamedTuple):
    """In ONNX's order. Only an LSTM has the last two."""

    x: Node
    weights: Node
    recurrences: Node
    biases: Node | None = None
    lengths: Node | None = None
    hidden: Node | None = None
    memory: Node | None = None
    peepholes: Node | None = None


class _Cell(NamedTuple):
    """What one direction's step works with."""

    direction: int
    recurrences: Node
    bias: Node | None
    """The recurrence's own, where it could not join the input's."""
    functions: Sequence[_Activation]
    clip: float | None

    @property
    def recurrence(self) -> Node:
        """(hidden, gates * hidden). Built inside the loop's body, where passes then see a constant weight."""
        return ops.matrix_transpose(_row(self.recurrences, self.direction))

    def gate(self, function: int, x: Node) -> Node:
        return self.functions[function](x if self.clip is None else ops.clip(x, -self.clip, self.clip))


def _equal_parts(x: Node, count: int) -> list[Node]:
    return ops.split(x, [x.shape[-1] // count] * count, -1)


def _row(x: Node, index: int) -> Node:
    return ops.squeeze(ops.slice_axis(x, 0, index, index + 1), 0)


def _activations(names: Sequence[str], **given: Sequence[float]) -> Iterator[_Activation]:
    """Each function takes the next alpha and the next beta, if it has one."""
    remaining = {name: iter(values) for name, values in given.items()}
    for name in names:
        function, defaults = one_of("an activation", name.lower(), _ACTIVATIONS)
        yield functools.partial(function, **{key: next(remaining[key], value) for key, value in defaults.items()})


def _recur(
    step: Callable[..., list[Node]],
    state_count: int,
    default_activations: list[str],
    inputs: _Inputs,
    *,
    direction: str,
    separate_biases: bool = False,
    activations: list[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Node]:
    """Every step's hidden state, and then the last of each state. `step(cell, projected input, *states)` is a cell."""
    x, weights, recurrences, biases, lengths = inputs[:5]
    initial = [inputs.hidden, inputs.memory][:state_count]
    if layout:
        x, initial = ops.move_axis(x, 0, 1), [None if s is None else ops.move_axis(s, 0, 1) for s in initial]
    reversals, each = one_of("direction", direction, _REVERSED), len(default_activations)
    names = activations or default_activations * len(reversals)
    functions = list(_activations(names, alpha=activation_alpha, beta=activation_beta))
    zeros = ops.full((x.shape[1], hidden_size or recurrences.shape[-1]), 0, x.dtype)
    results = []
    for index, reverse in enumerate(reversals):
        projected, own_bias = x @ ops.matrix_transpose(_row(weights, index)), None
        if biases is not None:
            of_input, of_state = _equal_parts(_row(biases, index), 2)
            projected = ops.bias_add(projected, of_input if separate_biases else of_input + of_state)
            own_bias = of_state if separate_biases else None
        states = [zeros if state is None else _row(state, index) for state in initial]
        cell = _Cell(index, recurrences, own_bias, functions[index * each : (index + 1) * each], clip)
        results.append(_scanned(functools.partial(step, cell), projected, states, lengths, reverse))
    y, *last = (ops.stack(parts, 1 if position == 0 else 0) for position, parts in enumerate(zip(*results)))
    return [ops.move_axis(y, 2, 0), *(ops.move_axis(state, 1, 0) for state in last)] if layout else [y, *last]


def _scanned(
    step: Callable[..., list[Node]], projected: Node, states: list[Node], lengths: Node | None, reverse: bool
) -> list[Node]:
    sequences = [projected]
    if lengths is not None:
        shape = *projected.shape[:2], 1
        sequences.append(ops.positions(shape, 0) < ops.along_axis(ops.astype(lengths, INT64), 1, 3))

    def body(*values: Node) -> list[Node]:
        carried, (x, *running) = values[: len(states)], values[len(states) :]
        updated = step(x, *carried)
        if not running:
            return [*updated, updated[0]]
        # Past the end of its sequence, a sample keeps its state and emits zeros.
        return [ops.where(running[0], new, old) for new, old in (*zip(updated, carried), (updated[0], 0))]

    *last, y = scan_leading_axis(body, states, sequences, reverse)
    return [y, *last]


@converter("RNN")
def _rnn(*inputs: Any, **attrs: Any) -> list[Node]:
    def step(cell: _Cell, projected: Node, hidden: Node) -> list[Node]:
        return [cell.gate(0, hidden @ cell.recurrence + projected)]

    return _recur(step, 1, ["Tanh"], _Inputs(*inputs), **attrs)


@converter("GRU")
def _gru(*inputs: Any, linear_before_reset: int, **attrs: Any) -> list[Node]:
    def step(cell: _Cell, projected: Node, hidden: Node) -> list[Node]:
        x_update, x_reset, x_new = _equal_parts(projected, 3)
        if linear_before_reset:
            product = hidden @ cell.recurrence
            h_update, h_reset, h_new = _equal_parts(product if cell.bias is None else product + cell.bias, 3)
            recalled = cell.gate(0, x_reset + h_reset) * h_new
        else:
            of_gates, of_new = ops.split(cell.recurrence, [2 * hidden.shape[1], hidden.shape[1]], 1)
            h_update, h_reset = _equal_parts(hidden @ of_gates, 2)
            recalled = (cell.gate(0, x_reset + h_reset) * hidden) @ of_new
        update = cell.gate(0, x_update + h_update)
        return [(1 - update) * cell.gate(1, x_new + recalled) + update * hidden]

    return _recur(step, 1, ["Sigmoid", "Tanh"], _Inputs(*inputs), separate_biases=bool(linear_before_reset), **attrs)


@converter("LSTM")
def lstm(*inputs: Any, input_forget: int, rounding: _Activation = lambda x: x, **attrs: Any) -> list[Node]:
    """`rounding` is what a quantized LSTM does to its state before the product."""
    peepholes = _Inputs(*inputs).peepholes

    def step(cell: _Cell, projected: Node, hidden: Node, memory: Node) -> list[Node]:
        parts = _equal_parts(rounding(hidden) @ cell.recurrence + projected, 4)

        def gate(number: int, seen: Node) -> Node:
            if peepholes is None:
                return cell.gate(0, parts[number])
            return cell.gate(0, parts[number] + _equal_parts(_row(peepholes, cell.direction), 3)[number] * seen)

        # ONNX orders the gates as input, output, forget, and then the candidate.
        admitted = gate(0, memory)
        kept = 1 - admitted if input_forget else gate(2, memory)
        memory = kept * memory + admitted * cell.gate(1, parts[3])
        return [gate(1, memory) * cell.functions[2](memory), memory]

    return _recur(step, 2, ["Sigmoid", "Tanh", "Tanh"], _Inputs(*inputs), **attrs)
