"""Turns a model's operations into nodes, through their converters or the functions that define them."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from graphc import ops
from graphc.analysis.shape_values import shape_value
from graphc.errors import BoundsError, GraphcError, ParseError, UnsupportedError
from graphc.ir import Node, Origin, ancestors, building_at, evaluate, is_float
from graphc.ir.graph import symbols_in
from graphc.ir.limits import LimitError, check_node_count, check_type
from graphc.ir.sizes import current_assumptions
from graphc.ops.open_sizes import size_vector

from . import operators  # noqa: F401  (registers the converters)
from .definitions import as_one_call, takes_several_nodes
from .model import Block, Function, Model, Operation, Opsets, Reference
from .randomness import within
from .registry import Converter, find_converter, find_foreign_converter, find_schema
from .schemas import body_of, completed_attributes, output_count
from .values import TensorSequence, Value

_SMALL_ELEMENTS = 1024
_MAX_CALL_DEPTH = 50


@dataclass(frozen=True)
class Importer:
    """Converts the operations of the main graph, or of one call of a function."""

    model: Model
    opsets: Opsets
    attributes: Mapping[str, object]
    """What the caller gave for the function's attributes."""
    depth: int = 0
    origin: Origin | None = None
    """Inside the function that defines a standard op, the node of the model that uses the op."""
    converted: Iterator[int] = field(default_factory=itertools.count)
    """Counts the operations of all calls together, since functions may double them at each depth."""

    def build(self, block: Block, inputs: Mapping[str, Value], outer: Mapping[str, Value]) -> list[Value]:
        scope: ChainMap[str, Value] = ChainMap({**block.initializers, **inputs}, outer)  # type: ignore[arg-type]

        def read(name: str) -> Value:
            if name and name not in scope:
                raise ParseError(f"{name!r} is read before anything defines it")
            return scope[name] if name else None

        for operation in block.operations:
            with building_at(self.origin or operation.origin), within("\n".join(operation.outputs)):
                check_node_count(next(self.converted))
                operands = list(map(read, operation.inputs))
                for operand in operands:
                    if isinstance(operand, Node):
                        check_type(operand.type)
                scope.update(zip(operation.outputs, self._results(operation, operands, scope)))
        return list(map(read, block.outputs))

    def _results(self, operation: Operation, inputs: list[Value], scope: Mapping[str, Value]) -> list[Value]:
        attrs = {
            name: self.attributes.get(value.name) if isinstance(value, Reference) else value
            for name, value in operation.attrs.items()
        }
        given = {name: value for name, value in attrs.items() if value is not None}
        if function := self.model.functions.get(operation.function_key):
            return self._call(function, inputs, given)
        while inputs and inputs[-1] is None:
            inputs.pop()
        try:
            if foreign := find_foreign_converter(operation.domain, operation.op_type, self.opsets.get("", 0)):
                count = max(position for position, name in enumerate(operation.outputs, 1) if name)
                return _enough(operation, _converted(foreign, count, inputs, given))
            return self._standard_results(operation, inputs, given, scope)
        except GraphcError:
            raise
        except MemoryError as error:
            raise LimitError(f"{operation.op_type} needs more memory than there is: {error}") from None
        except (AttributeError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            # A schema does not say which ranks, lengths and attribute values fit together.
            types = ", ".join(str(value.type) for value in inputs if isinstance(value, Node))
            raise ParseError(f"{operation.op_type} does not fit its inputs ({types}) or attributes: {error}") from error

    def _call(
        self, function: Function, inputs: Sequence[Value], attrs: Mapping[str, object], origin: Origin | None = None
    ) -> list[Value]:
        if self.depth >= _MAX_CALL_DEPTH:
            raise ParseError(f"the function {function.body.name} calls itself, or lies {_MAX_CALL_DEPTH} calls deep")
        callee = replace(
            self, opsets=function.opsets, attributes={**function.defaults, **attrs}, depth=self.depth + 1, origin=origin
        )
        arguments: dict[str, Value] = dict.fromkeys(function.body.inputs) | dict(zip(function.body.inputs, inputs))
        return callee.build(function.body, arguments, {})

    def _standard_results(
        self, operation: Operation, inputs: list[Value], given: Mapping[str, object], scope: Mapping[str, Value]
    ) -> list[Any]:
        op_type, opset = operation.op_type, self.opsets.get("", 0)
        schema, converter = find_schema(op_type, opset), find_converter(op_type, opset)
        if schema is None or operation.domain:
            raise UnsupportedError(f"graphc cannot import {operation.qualified_type}")
        attrs = completed_attributes(schema, inputs, given)
        constant = not operation.blocks and all(
            isinstance(v, Node) and v.op is ops.constant for v in inputs if v is not None
        )
        key = (operation, *(v.attrs for v in inputs if isinstance(v, Node))) if constant and not self.depth else None
        if key in self.model.derived_weights:
            return self.model.derived_weights[key]

        bindings = len(current_assumptions().bindings)
        if converter:
            subgraphs = {name: partial(self._enter, v, scope) for name, v in attrs.items() if isinstance(v, Block)}
            results = _converted(converter, output_count(schema, operation.outputs), inputs, attrs | subgraphs)
        else:
            body = body_of(schema, opset, operation, inputs, attrs)
            wanted = tuple(formal if name else "" for formal, name in zip(body.body.outputs, operation.outputs))
            body = body._replace(body=replace(body.body, outputs=wanted))
            results = self._call(body, inputs, attrs, self.origin or operation.origin)
        results = _enough(operation, results)

        if any(isinstance(value, TensorSequence) for value in (*inputs, *results)):
            return results
        if constant and (folded := _folded(inputs, results)):
            if key and any(node is not None and node.size > _SMALL_ELEMENTS for node in folded):
                self.model.derived_weights[key] = folded
            return folded
        if len(results) == 1 and (value := _from_sizes(inputs, results[0])) is not None:
            return [value]
        whole = converter.whole if converter else None
        if len(current_assumptions().bindings) > bindings:
            whole = False  # the node that binds a size has to reach its count
        if self.origin or not (takes_several_nodes(inputs, results) if whole is None else whole):
            return results
        return as_one_call(op_type, opset, given, inputs, results)

    def _enter(self, block: Block, outer: Mapping[str, Value], *inputs: Value) -> list[Value]:
        # Old files list a graph's initializers among its inputs.
        names = block.inputs if len(inputs) == len(block.inputs) else block.required_inputs
        if len(inputs) != len(names):
            raise ParseError(f"the subgraph {block.name!r} has {len(names)} inputs, not {len(inputs)}")
        arguments = dict(zip(names, inputs))
        for name, value in arguments.items():  # a Loop's body may take its counter and its condition as vectors
            if name in block.vector_inputs and isinstance(value, Node) and not value.ndim:
                arguments[name] = ops.reshape_to(value, (1,))
        return self.build(block, arguments, outer)


def _converted(converter: Converter, outputs: int, inputs: list[Value], attrs: dict[str, object]) -> list[Any]:
    count = {"outputs": outputs} if converter.counts_outputs else {}
    results = converter.function(*inputs, **attrs, **count)
    return [results] if isinstance(results, Node | TensorSequence) else list(results)


def _enough(operation: Operation, results: Sequence[Any]) -> list[Any]:
    """With None for the outputs that have no name."""
    if any(operation.outputs[len(results) :]):
        raise UnsupportedError(f"{operation.op_type} gives {len(results)} outputs here, not {len(operation.outputs)}")
    return [value if name else None for name, value in zip(operation.outputs, results)]


def _from_sizes(inputs: Sequence[Value], result: Node | None) -> Node | None:
    """Arithmetic on open sizes, as one node for each element; a constant if the open sizes have dropped out."""
    nodes = [node for node in inputs if isinstance(node, Node)]
    if result is None or not nodes or not all(map(_holds_sizes, nodes)) or (value := shape_value(result)) is None:
        return None
    if value.dtype != object:
        return ops.constant(value=value)
    return None if is_float(result.dtype) else ops.reshape_to(size_vector(list(value.flat), result.dtype), value.shape)


def _holds_sizes(node: Node) -> bool:
    """A quick test, which spares a walk through the whole model."""
    return not node.tensor_type.is_open and node.size <= _SMALL_ELEMENTS and shape_value(node) is not None


def _folded(inputs: Sequence[Value], results: Sequence[Node | None]) -> list[Node | None] | None:
    """The results of an operation on constants as constants, unless they are large and it made them larger."""
    nodes = [node for node in results if node is not None]
    if any(part.op.effect or part.op is ops.input or symbols_in(part.attrs) for part in ancestors(nodes)):
        return None
    if any(node.op is ops.dequantize and node.ndim > 1 for node in nodes):  # a weight, which is to stay quantized
        return None
    stored = sum(node.tensor_type.nbytes for node in inputs if isinstance(node, Node))
    small = all(node.size <= _SMALL_ELEMENTS for node in nodes)
    if all(node.op is ops.constant for node in nodes):
        return list(results)
    if not small and sum(node.tensor_type.nbytes for node in nodes) > stored:
        return None
    try:
        values = iter(evaluate(nodes))
    except (BoundsError, MemoryError):  # for a call to report, since it may lie in a branch that is never taken
        return None
    return [None if node is None else ops.constant(value=next(values)) for node in results]
