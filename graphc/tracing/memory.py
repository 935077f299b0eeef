"""Views and in-place writes on top of immutable nodes: a view is a recipe from a buffer that a write replaces."""

from dataclasses import dataclass, field

from graphc import ops
from graphc.errors import TraceError
from graphc.ir import Node
from graphc.ops.views import inverse_permutation


@dataclass(eq=False)
class Buffer:
    """The memory of one array, and of all views of it."""

    node: Node
    ordered: bool = True
    """Whether NumPy would surely have laid it out in C order."""
    written: bool = False
    reshaped: bool = False
    """Whether a reshape was taken to be a view of it, which only holds in C order."""
    frozen: str = ""
    """Why a write cannot be carried out, if it cannot."""
    twins: list["Buffer"] = field(default_factory=list)
    """The same array, passed under other names."""


class View:
    def __init__(self, buffer: Buffer, recipe: tuple[Node, ...] = ()) -> None:
        self.buffer = buffer
        self.recipe = recipe
        """View ops, from the buffer outwards. Their operands do not matter."""
        self._cached: tuple[Node, Node] | None = None

    def read(self) -> Node:
        if self._cached is None or self._cached[0] is not self.buffer.node:
            self._cached = self.buffer.node, self._stages()[-1]
        return self._cached[1]

    def write(self, value: Node) -> None:
        if self.buffer.frozen:
            raise TraceError(self.buffer.frozen)
        for step, outer in zip(self.recipe[::-1], self._stages()[-2::-1]):
            if step.op is ops.reshape:
                value = ops.reshape(value, shape=outer.shape)
            elif step.op is ops.transpose:
                value = ops.transpose(value, axes=inverse_permutation(step.attrs.axes))
            elif step.op is ops.slice:
                value = ops.update_slice(outer, value, starts=step.attrs.starts, steps=step.attrs.steps)
            else:
                raise ValueError("assignment destination is read-only")
        for buffer in (self.buffer, *self.buffer.twins):
            buffer.node, buffer.written = value, True

    def through(self, result: Node) -> "View":
        """The view that gives `result`, which view ops made from this view's present value."""
        steps: list[Node] = []
        node, source = result, self.read()
        while node is not source:
            if node.op not in (ops.reshape, ops.transpose, ops.slice, ops.broadcast):
                return View(Buffer(result, self.ordered))
            steps.insert(0, node)
            node = node.operands[0]
        view = self
        for step in steps:
            if step.op is ops.reshape and _without_ones(step.shape) != _without_ones(step.operands[0].shape):
                if not view.contiguous:
                    return self._doubtful_copy(result)
                self.buffer.reshaped = True
            view = View(self.buffer, (*view.recipe, step))
        return view

    @property
    def ordered(self) -> bool:
        """Whether its axes lie in memory in their own order. NumPy's results inherit that order."""
        return self.buffer.ordered and not any(
            step.op is ops.transpose
            and (moved := [a for a, n in zip(step.attrs.axes, step.shape) if n > 1]) != sorted(moved)
            for step in self.recipe
        )

    @property
    def contiguous(self) -> bool:
        return self.ordered and all(step.op is not ops.broadcast and _leaves_no_gaps(step) for step in self.recipe)

    def _stages(self) -> list[Node]:
        stages = [self.buffer.node]
        for step in self.recipe:
            stages.append(step.copy_onto([stages[-1]]))
        return stages

    def _doubtful_copy(self, result: Node) -> "View":
        self.buffer.frozen = (
            "this write may or may not be seen through a reshape of a non-contiguous array, depending on its strides; "
            "reshape a .copy() instead"
        )
        return View(Buffer(result, ordered=False, frozen=self.buffer.frozen))


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _leaves_no_gaps(step: Node) -> bool:
    if step.op is not ops.slice:
        return True
    first = next((axis for axis, size in enumerate(step.shape) if size != 1), step.ndim)
    return step.shape[first + 1 :] == step.operands[0].shape[first + 1 :] and set(step.attrs.steps) <= {1}
