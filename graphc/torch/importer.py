"""Turns an FX graph of ATen ops into nodes."""

import math
import operator
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphc import ops
from graphc.errors import Origin, ShapeError, UnsupportedError
from graphc.ir import FLOAT64, Format, Graph, Node, building_at
from graphc.ir.origins import is_library_file
from graphc.ir.sizes import require_same
from graphc.ops import checks

from . import operators  # noqa: F401  (registers the converters)
from .registry import CONVERTERS, arguments_of
from .sizes import Sizes
from .tensors import as_array, dtype_of, stored_type

_FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)')
_PYTORCH = os.path.dirname(torch.__file__) + os.sep


def _real(x: Any) -> Node:
    return ops.astype(x, FLOAT64) if isinstance(x, Node) else ops.weak_as(x, FLOAT64)


_ON_NUMBERS: dict[object, Callable[..., Any]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg)},
    **{f: f for f in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)},
    operator.truediv: lambda a, b: _real(a) / _real(b),
    operator.pow: lambda a, b: _real(a) ** _real(b),
    torch.sym_float: _real,
    **dict.fromkeys([torch._sym_sqrt, math.sqrt], lambda x: ops.sqrt(_real(x))),
}
_COMPARISONS = {operator.eq: ops.equal, operator.ne: ops.not_equal}


class Draw(NamedTuple):
    """An input of the graph that PyTorch's generator fills before each call, so that a seed gives PyTorch's numbers."""

    input: Node
    make: Callable[[], torch.Tensor]
    example: torch.Tensor


class Importer:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.draws = sizes, list[Draw]()
        self.assertions: list[tuple[Node, str]] = []
        """Of the graph or the body that is being converted."""
        self._depth = 0

    def convert(self, module: Any, arguments: Sequence[Any]) -> list[Any]:
        """The values of its outputs: nodes, sizes and constants."""
        refuse_unknown_ops(module)
        outer, self.assertions = self.assertions, []
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for call in module.graph.nodes:
            with building_at(origin_of(call)):
                if call.op == "get_attr":
                    found = operator.attrgetter(call.target)(module)
                    values[call] = ops.const(as_array(found)) if isinstance(found, torch.Tensor) else found
                elif call.op == "call_function":
                    values[call] = self._value(call, lambda args: torch.fx.map_arg(args, values.__getitem__))
                    self.sizes.note(call.meta.get("val"), values[call])
        own, self.assertions = self.assertions, outer
        returned = module.graph.output_node().args[0]
        results = list(torch.fx.map_arg(returned if isinstance(returned, Sequence) else [returned], values.__getitem__))
        first = next((place for place, x in enumerate(results) if isinstance(x, Node)), None)
        if first is not None:  # a check stays in the graph only if a result depends on it
            for condition, message in own:
                results[first] = checks.require(results[first], condition, message)
        return results

    def body(self, module: Any, arguments: Sequence[Any], name: str) -> Graph:
        """For a branch or a loop. Its inputs stand for those of the arguments that are nodes."""
        inputs = [ops.input(type=x.type) if isinstance(x, Node) else x for x in arguments]
        self._depth += 1
        outputs = self.convert(module, inputs)
        self._depth -= 1
        return Graph([x for x in inputs if isinstance(x, Node)], outputs, name=name)

    def draw(self, empty: Callable[[], torch.Tensor], make: Callable[[], torch.Tensor]) -> Node:
        if self._depth:
            raise UnsupportedError("graphc cannot draw PyTorch's random numbers inside a branch or a loop")
        example = empty()
        self.draws.append(Draw(ops.input(type=stored_type(example), name=f"draw{len(self.draws)}"), make, example))
        return ops.in_format(self.draws[-1].input, Format.DEFAULT)

    def _value(self, call: Any, read: Callable[[Any], Any]) -> Any:
        target, example = call.target, call.meta.get("val")
        if self.sizes.knows(example):
            return self.sizes.of(example)
        if target is operator.getitem:
            results, index = read(call.args)
            return self._fitted(results[index]() if callable(results[index]) else results[index], example, call)
        if target in _ON_NUMBERS:
            return _on_numbers(target, *read(call.args))
        if target not in CONVERTERS:
            raise UnsupportedError(f"graphc cannot compute a size with {target.__name__} from a tensor's values")
        converter, first = CONVERTERS[target], example[0] if isinstance(example, list | tuple) and example else example
        extras: dict[str, Callable[[], object]] = {
            "dtype": lambda: dtype_of(first.dtype),
            "shape": lambda: tuple(map(self.sizes.of, first.shape)),
            "call": lambda: call,
            "importer": lambda: self,
        }
        if _has_schema(call):
            arguments = [self._sizes(x) if is_size else read(x) for x, is_size in arguments_of(call)]
        else:
            arguments = read(call.args)
        return self._fitted(converter.function(*arguments, **{x: extras[x]() for x in converter.extras}), example, call)

    def _sizes(self, argument: Any) -> Any:
        return torch.fx.map_arg(argument, lambda call: self.sizes.of(call.meta["val"]))

    def _fitted(self, value: Any, example: Any, call: Any) -> Any:
        """With PyTorch's dtype. Its shape must be PyTorch's too."""
        if not isinstance(example, torch.Tensor):
            return value
        if example.device.type != "cpu":
            raise UnsupportedError(f"{call.target} gives a tensor on the device {example.device}, not on the CPU")
        if all(type(size) is int or self.sizes.knows(size) for size in example.shape):
            wanted = [self.sizes.of(size) for size in example.shape]
            if not require_same(value.shape, wanted):
                raise ShapeError(f"graphc makes {value.type} of {call.target}, and PyTorch the shape {wanted}")
        return ops.astype(value, dtype_of(example.dtype))


def _on_numbers(function: Any, *numbers: Any) -> Any:
    """Python's arithmetic on sizes, and on numbers that were read from tensors."""
    if any(isinstance(x, float) or (isinstance(x, Node) and x.dtype == FLOAT64) for x in numbers):
        numbers = tuple(map(_real, numbers))
    if any(isinstance(x, Node) for x in numbers):
        return _COMPARISONS.get(function, _ON_NUMBERS[function])(*numbers)
    return _ON_NUMBERS[function](*numbers)


def refuse_unknown_ops(module: Any) -> None:
    def is_known(call: Any) -> bool:
        is_size = isinstance(call.meta.get("val"), torch.SymInt | torch.SymBool) and not _has_schema(call)
        return is_size or call.target in CONVERTERS or call.target in _ON_NUMBERS or call.target is operator.getitem

    if unknown := [call for call in module.graph.nodes if call.op == "call_function" and not is_known(call)]:
        names = dict.fromkeys(str(x.target if _has_schema(x) else getattr(x.target, "__name__", "")) for x in unknown)
        error = UnsupportedError(f"graphc cannot compile PyTorch's {', '.join(names)}")
        error.origin = origin_of(unknown[0])
        raise error


def _has_schema(call: Any) -> bool:
    """ATen's ops have one. Python's operators and the ops of control flow have none."""
    return hasattr(call.target, "_schema")


def origin_of(call: Any) -> Origin | None:
    frames = _FRAME.findall(call.meta.get("stack_trace") or "")
    return innermost_line([Origin(file, int(line), function) for file, line, function in frames])


def innermost_line(stack: Sequence[Origin]) -> Origin | None:
    """One that is not PyTorch's, if there is any."""
    lines = [line for line in stack if not is_library_file(line.file)]
    return next(reversed([line for line in lines if not line.file.startswith(_PYTORCH)] or lines), None)
