"""The cells of recurrent layers, with PyTorch's order of gates, and the scan that runs one over a sequence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc.ir import Graph, Node, TensorType

from .activations import relu, sigmoid
from .control import scan
from .nested import unpack
from .slicing import split_into
from .sources import input
from .transcendental import tanh


def scan_rows(
    step: Callable[..., Sequence[Node]],
    carry: Sequence[Node],
    sequences: Sequence[Node],
    constants: Sequence[Node] = (),
    reverse: bool = False,
) -> list[Node]:
    """`step(*carry, *rows, *constants)` gives the next carry, then what is stacked. It reads no other node."""
    parameters = [
        input(type=TensorType(x.dtype, x.shape[skipped:]))
        for nodes, skipped in ((carry, 0), (sequences, 1), (constants, 0))
        for x in nodes
    ]
    body = Graph(parameters, step(*parameters), name="scan")
    counts = {"length": sequences[0].shape[0], "carries": len(carry), "sequences": len(sequences)}
    return unpack(scan(*carry, *sequences, *constants, body=body, reverse=reverse, **counts))


class Cell(NamedTuple):
    step: Callable[..., list[Node]]
    """From the input's projection, the hidden state's projection and the states to the next states."""
    gates: int
    states: int = 1
    adds_projections: bool = True
    """Whether it reads only the sum of the two projections, so that one bias serves for both."""


def _lstm(of_input: Node, of_hidden: Node, hidden: Node, memory: Node) -> list[Node]:
    admit, keep, candidate, emit = split_into(of_hidden + of_input, 4, -1)
    memory = sigmoid(keep) * memory + sigmoid(admit) * tanh(candidate)
    return [sigmoid(emit) * tanh(memory), memory]


def _gru(of_input: Node, of_hidden: Node, hidden: Node) -> list[Node]:
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = split_into(of_input, 3, -1), split_into(of_hidden, 3, -1)
    candidate = tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
    return [candidate + sigmoid(x_keep + h_keep) * (hidden - candidate)]


CELLS = {
    "tanh": Cell(lambda of_input, of_hidden, hidden: [tanh(of_hidden + of_input)], gates=1),
    "relu": Cell(lambda of_input, of_hidden, hidden: [relu(of_hidden + of_input)], gates=1),
    "gru": Cell(_gru, gates=3, adds_projections=False),
    "lstm": Cell(_lstm, gates=4, states=2),
}
