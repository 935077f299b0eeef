"""A graph that was made from PyTorch's, with what a call plan needs to run it on tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from graphc import ops
from graphc.errors import OpenSizeError
from graphc.execution import Action, CallPlan
from graphc.ir import Format, Graph, Node, Shape
from graphc.ir.signature import admits, signature_of
from graphc.ir.sizes import Condition, Size, current_assumptions
from graphc.ir.specialize import under_assumptions
from graphc.ops.open_sizes import with_bound_sizes
from graphc.ops.views import inverse_permutation

from . import tensors
from .importer import Draw


class _Result(NamedTuple):
    position: int | None
    """Among the graph's outputs."""
    axes: tuple[int, ...] | None = None
    """For a tensor: how that output is transposed. Without them it is a number."""
    constant: object = None


def _order_in_memory(example: object) -> list[int] | None:
    """Of a tensor's axes, if it is not the plain one. Code after the call may rely on PyTorch's strides."""
    if not isinstance(example, torch.Tensor):
        return None
    strides = [stride if type(stride) is int else stride.node.hint for stride in example.stride()]
    sizes = [size if type(size) is int else size.node.hint for size in example.shape]
    if None in strides or None in sizes:
        return None
    long = [axis for axis, size in enumerate(sizes) if size > 1 and strides[axis]]
    moved = iter(sorted(long, key=lambda axis: -strides[axis]))
    order = [next(moved) if axis in long else axis for axis in range(example.ndim)]
    return None if order == sorted(order) else order


class Program:
    def __init__(
        self, name: str, inputs: Sequence[Node], draws: Sequence[Draw], results: Sequence[tuple[Any, object]]
    ) -> None:
        """Each result comes with PyTorch's example of it, whose strides it gets. A node without one keeps its format.

        Call it under the assumptions that the nodes were made under.
        """
        outputs, self.draws, self._results = list[Node](), draws, list[_Result]()
        for value, example in results:
            is_number = isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool)
            if type(value) is Size or (is_number and isinstance(value, Node)):
                self._results.append(_Result(len(outputs)))
                outputs.append(value if isinstance(value, Node) else ops.size(value=value))
            elif isinstance(value, Node):
                order = _order_in_memory(example)
                self._results.append(_Result(len(outputs), inverse_permutation(order or range(value.ndim))))
                value = ops.transpose(value, axes=order) if order else value
                outputs.append(value if example is None else ops.in_format(value, Format.DEFAULT))
            else:
                self._results.append(_Result(None, constant=bool(value) if type(value) is Condition else value))
        if draws and any(node.tensor_type.is_open for node in inputs):  # a call that misses must not have drawn
            raise OpenSizeError("PyTorch's random numbers are drawn before open sizes are checked")
        graph = Graph([*inputs, *(draw.input for draw in draws)], with_bound_sizes(outputs), name=name)
        self.graph = under_assumptions(graph, current_assumptions())
        self.signature = signature_of(self.graph)

    def admits(self, shapes: Sequence[Shape]) -> bool:
        return admits(self.signature, [*shapes, *(draw.input.shape for draw in self.draws)])

    def in_pytorchs_order(self, outputs: Sequence[Node]) -> list[Node]:
        """The results that are no constants, from the graph's outputs."""
        pairs = ((outputs[each.position], each.axes or ()) for each in self._results if each.position is not None)
        return [x if list(axes) == sorted(axes) else ops.transpose(x, axes=axes) for x, axes in pairs]

    def run(self, plan: CallPlan) -> list[int]:
        """Ends a plan that has fed the inputs. It gives the register of each result."""
        plan.signature = self.signature if self.graph.symbols else None
        for position, draw in enumerate(self.draws, len(self.graph.inputs) - len(self.draws)):
            drawn = plan.add(Action.CALL, detail=draw.make)
            tensors.feed(plan, drawn, draw.example, draw.input.tensor_type, position, "a random tensor")
        plan.add(Action.RUN, subject="a size")
        return [self._register_of(plan, result) for result in self._results]

    def _register_of(self, plan: CallPlan, result: _Result) -> int:
        if result.position is None:
            return plan.add(Action.LITERAL, detail=result.constant)
        if result.axes is None:
            return plan.add(Action.CALL, plan.add(Action.OUTPUT, detail=result.position), detail=np.ndarray.item)
        return tensors.output(plan, result.position, self.graph.outputs[result.position].dtype, result.axes)
