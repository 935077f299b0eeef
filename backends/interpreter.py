"""The NumPy interpreter: the reference for every other back end."""

from graphc.execution import Executable
from graphc.ir import Array, evaluate_graph
from graphc.rewrite import register_backend

__all__ = ["Interpreter"]


class Interpreter(Executable):
    def __call__(self, *inputs: Array) -> list[Array]:
        values = evaluate_graph(self.graph, inputs)
        return [node.tensor_type.store(value, copy=True) for node, value in zip(self.graph.outputs, values)]


register_backend("interpreter", Interpreter, open_sizes=True)
