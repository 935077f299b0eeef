"""PyTorch's symbolic sizes, and what it has assumed of them, in graphc's terms."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from graphc import ops
from graphc.errors import OpenSizeError
from graphc.ir import Node
from graphc.ir.sizes import Dim, larger, require, smaller

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Max": lambda *sizes: functools.reduce(larger, sizes),
    "Min": lambda *sizes: functools.reduce(smaller, sizes),
    "CeilDiv": lambda a, b: (a + b - 1) // b,
    **dict.fromkeys(["Pow", "PowByNatural"], lambda size, power: math.prod([size] * _natural(power))),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **{"Equality": operator.eq, "Unequality": operator.ne, "LessThan": operator.le, "StrictLessThan": operator.lt},
    **{"GreaterThan": operator.ge, "StrictGreaterThan": operator.gt, "Not": operator.not_},
    **{"BooleanTrue": lambda: True, "BooleanFalse": lambda: False},
}


def _natural(power: Dim) -> int:
    if power < 0:
        raise OpenSizeError("PyTorch computes with the reciprocal of an open size")
    return int(power)


class Sizes:
    def __init__(self, pairs: Iterable[tuple[Any, Dim]]) -> None:
        """Takes each size of the inputs, as PyTorch has it and as the graph has it."""
        self._symbols: dict[Any, Dim] = {}
        self._found: dict[Any, Dim] = {}
        """The sizes that depend on values."""
        self._counts: dict[Any, Node] = {}
        """The ints that were read from tensors. One becomes a size when it is first used as one."""
        self._environment: Any = None
        pairs = list(pairs)
        for theirs, ours in pairs:
            if isinstance(theirs, torch.SymInt):
                self._environment = theirs.node.shape_env
                for expression in (theirs.node._expr, theirs.node.expr):
                    if expression.is_Symbol:
                        self._symbols.setdefault(expression, ours)
        for theirs, ours in pairs:
            self._require(self.of(theirs) == ours)

    def of(self, size: Any) -> Any:
        """A size, or a condition on sizes."""
        return self._converted(size.node.expr) if isinstance(size, torch.SymInt | torch.SymBool) else size

    def knows(self, value: object) -> bool:
        """Whether it is a size, or a condition, that follows from the sizes of the inputs."""
        return isinstance(value, torch.SymInt | torch.SymBool) and value.node.expr.free_symbols <= self._symbols.keys()

    def note(self, example: object, value: Any) -> None:
        """Learns the sizes that depend on values from the node that has them first."""
        if isinstance(example, torch.SymInt) and example.node.expr.is_Symbol and isinstance(value, Node):
            self._counts.setdefault(example.node.expr, value)
        for theirs, ours in zip(example.shape, value.shape) if isinstance(example, torch.Tensor) else ():
            if isinstance(theirs, torch.SymInt) and theirs.node.expr.is_Symbol and theirs.node.expr not in self._counts:
                self._found.setdefault(theirs.node.expr, ours)

    def require_guards(self) -> None:
        """All that the trace took for granted. That includes that no open size is 0 or 1."""
        for symbol, size in self._symbols.items():
            bounds = self._environment.var_to_range[symbol]
            self._require(size >= max(int(bounds.lower), 2))
            self._require(not bounds.upper.is_Integer or size <= int(bounds.upper))
        for guard in self._environment.guards if self._environment else ():
            self._require(self._converted(guard.expr))

    @staticmethod
    def _require(condition: Any) -> None:
        if not require(condition):
            raise OpenSizeError(f"PyTorch's trace needs {condition}")

    def _converted(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression in self._symbols:
            return self._symbols[expression]
        if expression in self._counts and expression not in self._found:
            self._found[expression] = ops.size_from(self._counts[expression])
        if expression in self._found:
            return self._found[expression]
        if (name := type(expression).__name__) in ("And", "Or"):  # the parts that decide the example become guards
            return (all if name == "And" else any)(map(self._converted, expression.args))
        if name not in _FUNCTIONS:
            raise OpenSizeError(f"PyTorch computes {expression} from open sizes, which is no polynomial of them")
        return _FUNCTIONS[name](*map(self._converted, expression.args))
