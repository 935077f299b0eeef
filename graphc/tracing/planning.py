"""Turns a finished trace into a graph, and the plan that every later call follows around it."""

import copy
import operator
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Coroutine, Iterator, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import OpenSizeError, TraceError
from graphc.execution import Action, CallPlan
from graphc.ir import ALL_DTYPE_NAMES, Array, Attrs, Format, Graph, Node, Op, TensorType, ancestors, interchangeable
from graphc.ir.graph import symbols_in
from graphc.ir.signature import signature_of
from graphc.ir.sizes import current_assumptions, hint, is_open
from graphc.ir.specialize import under_assumptions
from graphc.ops.open_sizes import size_vector, with_bound_sizes

from .arrays.array import TEXT_MARK, Form, TracedArray, constant_node, untraced
from .arrays.generators import is_stand_in
from .capture.changes import attributes_of, holds_traced
from .capture.comparing import ATOMS
from .capture.guards import GuardWriter
from .capture.libraries import is_foreign_tensor, package_of
from .capture.places import Place
from .capture.stand_ins import original_of
from .recorder import TensorState, shared_type
from .trace import Trace


class Recording:
    """The graph and the plan of one trace. It keeps none of the values that the trace saw."""

    def __init__(self, plan: CallPlan, graph: Graph, weights: Sequence[int]) -> None:
        self.plan = plan
        self.graph = graph
        self.weights = tuple(weights)
        """The positions of the inputs that are captured Tensors which the graph does not write."""

    def with_stable(self, stable: Container[int]) -> Graph:
        old = self.graph.inputs
        inputs = [ops.input(type=n.type, name=n.attrs.name, stable=i in stable) for i, n in enumerate(old)]
        return self.graph.with_outputs(self.graph.inline(inputs), inputs) if self.weights else self.graph


class Planner:
    def __init__(self, trace: Trace, name: str, positional: int, keywords: Sequence[str]) -> None:
        self._trace = trace
        self._plan = CallPlan(positional, keywords)
        self.guards = GuardWriter(self._plan)
        self._built: dict[tuple[int, bool], int] = {}
        self._outputs: list[Node] = []
        self._places: list[Place] = []
        self._rebound = {place for place, _ in trace.changes.stores}

        # The guards, the fetches and the inputs all depend on the results, but their steps come first.
        outputs, needed = self._dry_run()
        self.guards.guard(trace)
        for place in needed:
            self.guards.register(place)
        outputs = with_bound_sizes(outputs)
        used, kept = set(ancestors(outputs)), set(trace.captures.places)
        is_open = {node for node, place in trace.inputs.items() if node.tensor_type.is_open and place in kept}
        self._places = [p for node, p in trace.inputs.items() if p.argument or node in used or node in is_open]
        graph = self._graph(name, outputs)
        for position, (place, node) in enumerate(zip(self._places, graph.inputs)):
            self._feed(place, position, node.tensor_type)
        sized = (
            p.name if isinstance(p.value, int) else f"the shape of {p.name}" for p in self._places if p.input in is_open
        )
        self._plan.add(Action.RUN, subject=" or ".join(sized))
        self._plan.signature = signature_of(graph) if is_open else None
        written = any(storage.written and not place.argument for place, storage in trace.arrays.items())
        self._plan.writes_state = bool(written or trace.assigned or trace.gradients or trace.changes.stores)
        self._deliver()

        weights = [i for i, p in enumerate(self._places) if isinstance(p.value, TensorState) and self._is_frozen(p)]
        self.recording = Recording(self._plan, graph, [i for i in weights if not graph.inputs[i].tensor_type.is_open])

    def _graph(self, name: str, outputs: Sequence[Node]) -> Graph:
        inputs = [place.input for place in self._places if place.input is not None]
        named = _named(inputs)
        return under_assumptions(Graph(named, Graph(inputs, outputs).inline(named), name=name), self._trace.assumptions)

    def captured_arrays(self) -> dict[str, Array]:
        """The NumPy arrays that the graph only reads, by its names for them. They may change unseen between calls."""
        named = zip(self.recording.graph.input_names, self._places)
        return {name: p.value for name, p in named if self._is_frozen(p) and isinstance(p.value, np.ndarray)}

    def standalone_graph(self, fed: Container[str] = ()) -> Graph:
        """The graph with the present values of the captures that it does not write as constants, unless `fed`."""
        graph = self.recording.graph
        operands = [
            ops.const(p.value._array if isinstance(p.value, TensorState) else p.value)
            if self._is_frozen(p) and name not in fed
            else node
            for p, name, node in zip(self._places, graph.input_names, graph.inputs)
        ]
        operands = [ops.in_format(operand, node.format) for operand, node in zip(operands, graph.inputs)]
        outputs, inputs = graph.inline(operands), [node for node in operands if node.op is ops.input]
        if self._trace.flow.has_checks and len(outputs) > 1:  # the last output is there only for them
            token, smallest = outputs.pop(), min(outputs, key=lambda node: hint(node.size))
            outputs = [ops.after(node, token) if node is smallest else node for node in outputs]
        return Graph(inputs, outputs, name=graph.name, conditions=graph.conditions, hints=graph.hints)

    def _is_frozen(self, place: Place) -> bool:
        trace = self._trace
        written = id(place.value) in trace.assigned or (place in trace.arrays and trace.arrays[place].written)
        return not (place.argument or written or place in self._rebound or place.key == "_grad")

    def _feed(self, place: Place, position: int, type: TensorType) -> None:
        """`type` may fix sizes that were open when the place was guarded."""
        assert place.input is not None
        is_tensor = isinstance(place.value, TensorState)
        register = self.guards.attribute(place, "_array") if is_tensor else self.guards.register(place)
        is_array = is_tensor or isinstance(place.value, np.ndarray)
        if is_tensor or (is_array and not interchangeable(type, place.input.type)):
            self._plan.add(Action.ARRAY, register, detail=type, subject=place.name)
        action = Action.FEED if is_array else Action.FEED_SIZE if isinstance(place.value, int) else Action.FEED_SCALAR
        self._plan.add(action, register, detail=position, subject=place.name)

    def _dry_run(self) -> tuple[list[Node], list[Place]]:
        """The outputs, and the places that delivering them needs."""
        self._deliver()
        found = self._outputs, list(self.guards.registers)
        self._plan.steps.clear()
        self._plan.any_order.clear()
        self.guards, self._built, self._outputs = GuardWriter(self._plan), {}, []
        return found

    def _deliver(self) -> None:
        trace = self._trace
        self._plan.result = self._build(trace.result, stored=False)
        positions = {place: position for position, place in enumerate(self._places)}
        for place, storage in trace.arrays.items():
            if storage.written:
                self._call(
                    operator.setitem, self.guards.register(place), self._literal(...), self._output(storage.node)
                )
                if place in positions and not storage.must_alias:
                    self._plan.copied_back[len(self._outputs) - 1] = positions[place]
        for tensor in trace.assigned.values():
            self._fill(
                self.guards.register(trace.place_of(tensor)),
                tensor,
                tensor._type != trace.type_of(tensor) or bool(trace.assumptions.examples),
            )
        for tensor, gradient in trace.gradients.values():
            if gradient is not tensor._grad or not trace.gradient_was_read(tensor):
                self._set(self.guards.register(trace.place_of(tensor)), "_grad", self._build(gradient))
        for place, value in trace.changes.stores:
            assert place.parent
            self._call(place.setter, self.guards.register(place.parent), self._literal(place.key), self._build(value))
        if trace.flow.has_checks:
            self._output(trace.flow.token.node)

    def _literal(self, value: object) -> int:
        return self._plan.add(Action.LITERAL, detail=value)

    def _call(self, function: Callable[..., object], *registers: int) -> int:
        return self._plan.add(Action.CALL, *registers, detail=function)

    def _set(self, holder: int, name: str, value: int) -> None:
        self._call(setattr, holder, self._literal(name), value)

    def _output(self, node: Node, format: Format = Format.DEFAULT) -> int:
        self._outputs.append(ops.in_format(node, format))
        return self._plan.add(Action.OUTPUT, detail=len(self._outputs) - 1)

    def _fill(self, register: int, tensor: TensorState, with_type: bool) -> None:
        node = self._trace.node_of(tensor)
        self._set(register, "_array", array := self._output(node, node.format))
        if node.tensor_type.is_open:
            self._set(register, "_type", self._call(partial(_type_in, node.format), array))
        elif with_type:
            self._set(register, "_type", self._literal(shared_type(node.tensor_type)))

    def _build(self, value: Any, stored: bool = True) -> int:
        """The steps that make the real counterpart of a value. A captured array is copied if it is returned."""
        place = self._trace.captures.by_identity.get(id(value))
        copied = not stored and place is not None and (type(value) is TracedArray or isinstance(value, tuple))
        if place and not copied:
            return self.guards.register(place)
        key = id(value), copied
        if key not in self._built:
            self._built[key] = self._build_new(value, stored)
        return self._built[key]

    def _build_new(self, value: Any, stored: bool) -> int:
        kind, build = type(value), partial(self._build, stored=stored)
        if kind is TracedArray and value._trace is self._trace:
            return self._build_array(value, stored)
        if (original := original_of(untraced(value))) is not value:
            return build(original)
        if kind is np.ndarray and value.dtype.name in ALL_DTYPE_NAMES:
            return self._output(constant_node(value))
        if issubclass(kind, np.ndarray | set | bytearray):
            return self._call(copy.copy, self._literal(copy.copy(value)))
        _refuse_unfinished(value)
        if issubclass(kind, TensorState) and value._array is None:
            register = self._call(object.__new__, self._literal(kind))
            self._fill(register, value, with_type=True)
            self._set(register, "_grad", build(value._grad))
            return register
        if issubclass(kind, tuple | list | deque):
            items = self._plan.add(Action.TUPLE, *map(build, value))
            if kind is not tuple and issubclass(kind, tuple):
                return self._call(tuple.__new__, self._literal(kind), items)
            if issubclass(kind, deque):
                return self._call(kind, items, self._literal(value.maxlen))
            return items if kind is tuple else self._call(kind, items)
        if issubclass(kind, dict):
            (empty := copy.copy(value)).clear()
            register = self._call(empty.copy)
            for key, item in value.items():
                self._call(operator.setitem, register, self._literal(key), build(item))
            return register
        captures = self._trace.captures
        if is_foreign_tensor(value) and not issubclass(kind, TensorState):
            raise TraceError(
                f"a traced function cannot give or keep a {_full_name(kind)}; use NumPy's arrays inside it"
            )
        plain = not issubclass(kind, (*ATOMS, type, BaseException)) and captures.code.is_transparent(kind)
        if not holds_traced(value, captures) and not (plain and _is_only_attributes(kind)):
            is_mutable = plain or (kind.__hash__ is None and not callable(value))
            return self._call(copy.deepcopy, self._literal(value)) if is_mutable else self._literal(value)
        if not _is_only_attributes(kind):
            raise TraceError(f"a traced value was left in a {_full_name(kind)}, which later calls cannot make again")
        register = self._call(
            SimpleNamespace.__new__ if issubclass(kind, SimpleNamespace) else object.__new__, self._literal(kind)
        )
        for name, item in attributes_of(value).items():
            self._call(object.__setattr__, register, self._literal(name), build(item))
        return register

    def _build_array(self, value: TracedArray, stored: bool) -> int:
        view = value._view
        view.read()
        if not stored or value._form is not Form.ARRAY:
            if value._form is Form.ARRAY and not view.chain and (id(view.storage), False) not in self._built:
                if not view.storage.ordered:
                    self._plan.any_order.add(len(self._outputs))
                return self._built.setdefault((id(view.storage), False), self._output(view.read()))
            register = self._output(view.read())
            if value._form is Form.NUMPY_SCALAR:
                return self._call(operator.getitem, register, self._literal(()))
            return register if value._form is Form.ARRAY else self._call(np.ndarray.item, register)
        # What is stored keeps its aliasing, since a later call may write through it.
        rivals = self._trace.flow.rivals.get(view.storage, ())
        if any(storage in rivals and place not in self._rebound for place, storage in self._trace.arrays.items()):
            raise TraceError("whether an array that is kept is the same as another depends on a branch; copy it")
        if (
            view.storage in view.storage.may_alias[1:]
            and is_open(*view.shape)
            and current_assumptions().can_guess(*view.shape)
        ):
            raise OpenSizeError("whether an array that is kept is a view or a copy depends on its sizes; copy it")
        owner = next((place for place, storage in self._trace.arrays.items() if storage is view.storage), None)
        if owner:
            register = self.guards.register(owner)
        elif (register := self._built.get((id(view.storage), False), -1)) < 0:
            register = self._built[id(view.storage), False] = self._output(view.storage.node)
        for step in view.chain:
            if names := [name for name, sizes in step.attrs.items() if symbols_in(sizes)]:
                vectors = (self._output(size_vector(step.attrs[name])) for name in names)
                register = self._call(partial(_viewed_at_sizes, step.op, step.attrs, names), register, *vectors)
                continue
            indices = map(self._output, step.operands[1:])
            register = self._call(partial(_viewed, step.op, step.attrs), register, *indices)
        return register


def _viewed(op: Op, attrs: Attrs, array: Array, *indices: Array) -> Array:
    if op is ops.gather:
        key: Any = *[slice(None)] * attrs.axis, *map(int, indices), ...
        return array[key]
    return op.evaluate(array, **attrs)


def _viewed_at_sizes(op: Op, attrs: Attrs, names: Sequence[str], array: Array, *vectors: Array) -> Array:
    """The attributes with these names are open, and the call has given their values."""
    return op.evaluate(array, **dict(attrs) | {name: tuple(sizes.tolist()) for name, sizes in zip(names, vectors)})


def _type_in(format: Format, array: Array) -> TensorType:
    return shared_type(TensorType(array.dtype, array.shape, format))


def _full_name(kind: type) -> str:
    return f"{package_of(kind)}.{kind.__name__}"


def _is_only_attributes(kind: type) -> bool:
    """Whether no base that is written in C keeps state of its own."""
    bases = (base for base in kind.__mro__ if base not in (object, SimpleNamespace))
    return not any(isinstance(vars(base).get("__new__"), BuiltinFunctionType) for base in bases)


def _refuse_unfinished(value: object) -> None:
    """Raises for a result that later calls could not make afresh."""
    if isinstance(value, str) and TEXT_MARK in value:
        raise TraceError(
            "a traced value cannot be put into text that is kept; return the number, and format it outside"
        )
    if isinstance(value, Awaitable | AsyncIterator):
        if isinstance(value, Coroutine):
            value.close()
        raise TraceError("an `async def` cannot be traced; trace a plain function for the arithmetic, and call that")
    if is_stand_in(value):
        raise TraceError("a generator that a traced function makes cannot be returned or kept; make it outside")
    if isinstance(value, Iterator):
        raise TraceError("a traced function cannot give an iterator, which would run after the trace; return a list")
    cells = value.__closure__ or () if isinstance(value, FunctionType) else ()
    if any(type(cell.cell_contents) is TracedArray for cell in cells):
        raise TraceError("a traced function cannot give a function that closes over traced values; return the values")


def _named(inputs: Sequence[Node]) -> list[Node]:
    """Inputs with names that are plain and distinct."""
    taken: dict[str, int] = {}
    result = []
    for node in inputs:
        name = base = ".".join(re.findall(r"\w+", node.attrs.name)) or "input"
        while name in taken:
            taken[base] += 1
            name = f"{base}_{taken[base]}"
        taken[name] = 0
        result.append(ops.input(type=node.type, name=name))
    return result
