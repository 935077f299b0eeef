"""RNN, GRU and LSTM. Each direction of each layer is one product with all its inputs, and then a scan."""

from collections.abc import Sequence
from typing import Any

from graphc import ops
from graphc.errors import UnsupportedError
from graphc.ir import Node
from graphc.ops.recurrent import CELLS, Cell, scan_rows

from ..registry import converts


def _direction(
    cell: Cell, x: Node, states: Sequence[Node], weights: Sequence[Node], has_biases: bool, reverse: bool
) -> list[Node]:
    """The last states, and then every hidden state."""
    of_input, of_hidden, *rest = weights
    biases, projection = (rest[:2], rest[2:]) if has_biases else ([], rest)
    projected = x @ ops.matrix_transpose(of_input)
    if biases:
        projected = ops.bias_add(projected, biases[0] + biases[1] if cell.adds_projections else biases[0])
    own_bias = [] if cell.adds_projections else biases[1:]

    def step(*values: Node) -> list[Node]:
        carried, (row, weight, *others) = values[: len(states)], values[len(states) :]
        recalled = carried[0] @ ops.matrix_transpose(weight)
        hidden, *memory = cell.step(row, ops.bias_add(recalled, others[0]) if own_bias else recalled, *carried)
        hidden = hidden @ ops.matrix_transpose(others[-1]) if projection else hidden
        return [hidden, *memory, hidden]

    return scan_rows(step, states, [projected], [of_hidden, *own_bias, *projection], reverse)


def _layers(name: str, cell: Cell) -> None:
    @converts(f"{name}.input")
    def convert(
        x: Node,
        initial: Any,
        weights: Sequence[Node],
        has_biases: bool,
        layers: int,
        dropout: float,
        is_training: bool,
        is_bidirectional: bool,
        is_batch_first: bool,
    ) -> list[Node]:
        if dropout and is_training and layers > 1:
            raise UnsupportedError("graphc.trace cannot compile dropout between recurrent layers; call eval()")
        x, directions = ops.move_axis(x, 0, 1) if is_batch_first else x, 1 + is_bidirectional
        each, last = len(weights) // (layers * directions), []
        for layer in range(layers):
            outputs = []
            for number in range(layer * directions, (layer + 1) * directions):
                given = [initial] if isinstance(initial, Node) else initial
                states = [ops.squeeze(ops.slice_axis(state, 0, number, number + 1), 0) for state in given]
                own = weights[number * each : (number + 1) * each]
                *states, y = _direction(cell, x, states, own, has_biases, reverse=number % directions == 1)
                outputs.append(y)
                last.append(states)
            x = ops.concat(*outputs, axis=-1) if is_bidirectional else outputs[0]
        return [ops.move_axis(x, 0, 1) if is_batch_first else x, *map(ops.stack, zip(*last))]


for _name, _kind in {"rnn_tanh": "tanh", "rnn_relu": "relu", "gru": "gru", "lstm": "lstm"}.items():
    _layers(_name, CELLS[_kind])
