"""One step, and one direction of one layer, of a recurrent network. The modules check the shapes."""

from collections.abc import Mapping, Sequence

from graphc import ops
from graphc.ir import Node
from graphc.ops.recurrent import CELLS, Cell, scan_rows
from graphc.tracing.tensor import on_tensors

from .operands import TensorLike, floats

Weights = Mapping[str, TensorLike]
"""`weight_ih` and `weight_hh`; perhaps `bias_ih` and `bias_hh`; and `weight_hr` if an LSTM projects its output."""


def _prepared(
    cell: Cell, inp: TensorLike, states: Sequence[TensorLike], weights: Weights
) -> tuple[Node, list[Node], dict[str, Node]]:
    """The input's projection, the states, and the weights that are left for each step, laid out for its products."""
    x, *nodes = floats(inp, *states, *weights.values())
    own = {n: ops.matrix_transpose(w) if w.ndim == 2 else w for n, w in zip(weights, nodes[len(states) :])}
    projected = x @ own.pop("weight_ih")
    if (bias := own.pop("bias_ih", None)) is not None:
        projected = ops.bias_add(projected, bias)
        if cell.adds_projections:
            projected = ops.bias_add(projected, own.pop("bias_hh"))
    return projected, nodes[: len(states)], own


def _advanced(cell: Cell, projected: Node, states: Sequence[Node], weights: Mapping[str, Node]) -> list[Node]:
    recalled = states[0] @ weights["weight_hh"]
    if "bias_hh" in weights:
        recalled = ops.bias_add(recalled, weights["bias_hh"])
    hidden, *others = cell.step(projected, recalled, *states)
    return [hidden @ weights["weight_hr"] if "weight_hr" in weights else hidden, *others]


@on_tensors
def cell_step(kind: str, inp: TensorLike, states: Sequence[TensorLike], weights: Weights) -> list[Node]:
    """The next states, for an input of (N, features)."""
    return _advanced(CELLS[kind], *_prepared(CELLS[kind], inp, states, weights))


@on_tensors
def cell_scan(kind: str, inp: TensorLike, states: Sequence[TensorLike], weights: Weights, reverse: bool) -> list[Node]:
    """The last states and then every step's output, for an input of (L, N, features)."""
    cell = CELLS[kind]
    projected, first, own = _prepared(cell, inp, states, weights)

    def step(*values: Node) -> list[Node]:
        row, *constants = values[cell.states :]
        updated = _advanced(cell, row, values[: cell.states], dict(zip(own, constants)))
        return [*updated, updated[0]]

    return scan_rows(step, first, [projected], list(own.values()), reverse)
