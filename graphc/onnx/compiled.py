"""A model that is compiled for each new kind of input."""

import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from graphc import ops
from graphc.errors import DTypeError
from graphc.execution import Action, CallPlan, Executable, Forwarder, build
from graphc.execution.compiled import as_input, bind_inputs
from graphc.ir import Array, Attrs, Graph, Node, TensorType, same_bits
from graphc.rewrite import Pipeline, find_backend, rebuild, resolve_pipeline

from .model import Input, Model
from .specialisation import specialise

_NATIVE_ENTRIES = 16
_MAX_VARIANTS = 256


class _Variant(NamedTuple):
    executable: Executable
    deciding: Mapping[str, Array]


class CompiledModel(Forwarder):
    """Call it with arrays, by position or by name. One result comes bare, and several as a tuple."""

    def __init__(self, model: Model, opt_level: int, backend: str, passes: Pipeline | None) -> None:
        resolve_pipeline(opt_level, passes)
        find_backend(backend)
        self._model = model
        self._options = opt_level, backend, passes
        self._weights: WeakValueDictionary[Attrs, Node] = WeakValueDictionary()
        self._locks: dict[int, threading.Lock] = {}
        self._deciding_names: dict[tuple[str, ...], None] = {}
        self._variants: dict[Hashable, _Variant] = {}
        self._native: set[Hashable] = set()
        self._target: Callable[..., Any] = self._call
        self.forward_to(self._target)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs that need a value. Those with a default may be given too, after them or by name."""
        return self._model.main.required_inputs

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._model.main.outputs

    @property
    def executables(self) -> list[Executable]:
        """One for each specialisation so far, the latest last. Each has the optimized `graph`."""
        return [variant.executable for variant in list(self._variants.values())]

    @property
    def _lock(self) -> threading.Lock:
        """One for each process, since a fork would inherit a lock that its owner no longer releases."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def __repr__(self) -> str:
        return f"<compiled ONNX model ({', '.join(self.input_names)}) -> ({', '.join(self.output_names)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledModel, (self._model, *self._options)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Serves the calls that the native entry does not."""
        declared, count = self._model.inputs, max(len(args), len(self.input_names))
        names = tuple(name for position, name in enumerate(declared) if position < count or name in kwargs)
        given = bind_inputs(names, args, kwargs)
        arrays = {name: as_argument(declared[name], given[name]) for name in names}
        with self._lock:
            key, variant = self._variant_for(arrays)
        outputs = variant.executable(*(array for name, array in arrays.items() if name not in variant.deciding))
        with self._lock:
            if (entry := (key, len(args), *kwargs)) not in self._native:
                self._add_entry(entry, variant, _plan(variant, arrays, names[: len(args)], tuple(kwargs)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _variant_for(self, arrays: Mapping[str, Array]) -> tuple[Hashable, _Variant]:
        def key_with(deciding: Sequence[str]) -> Hashable:
            return tuple((name, x.shape, x.tobytes() if name in deciding else None) for name, x in arrays.items())

        for key in map(key_with, self._deciding_names):
            if key in self._variants:
                self._variants[key] = self._variants.pop(key)
                return key, self._variants[key]
        graph, deciding = specialise(self._model, {name: TensorType.of(x) for name, x in arrays.items()}, arrays)
        executable = build(graph, *self._options, then=self._sharing_weights)
        key, variant = key_with(tuple(deciding)), _Variant(executable, deciding)
        self._deciding_names[tuple(deciding)], self._variants[key] = None, variant
        if len(self._variants) > _MAX_VARIANTS:
            del self._variants[next(iter(self._variants))]
        return key, variant

    def _sharing_weights(self, graph: Graph) -> Graph:
        """Weights that the passes derive, by folding or merging, are shared with the variants that have them too."""

        def share(node: Node, original: Node) -> Node:
            return self._weights.setdefault(node.attrs, node) if node.op is ops.constant else node

        return rebuild(graph, share)

    def _add_entry(self, entry: Hashable, variant: _Variant, plan: CallPlan) -> None:
        """Puts one more kind of call at the front of the chain of native entries. A full chain starts again."""
        if len(self._native) == _NATIVE_ENTRIES:
            self._native, self._target = set(), self._call
        self._native.add(entry)
        self._target = variant.executable.entry(plan, self._target)
        self.forward_to(self._target)


def as_argument(declared: Input, value: Any) -> Array:
    """`value` as an array that fits the input."""
    try:
        shape = np.shape(value)
    except ValueError as error:
        raise DTypeError(f"the input {declared.name!r} must be {declared}: {error}") from None
    return as_input(declared.name, value, declared.type_with(tuple(shape)))


def _plan(
    variant: _Variant, arrays: Mapping[str, Array], positional: Sequence[str], keywords: Sequence[str]
) -> CallPlan:
    plan, graph = CallPlan(len(positional), keywords), variant.executable.graph
    fed = [name for name in arrays if name not in variant.deciding]
    for position, name in enumerate([*positional, *keywords]):
        argument = plan.add(Action.ARGUMENT, detail=position)
        plan.add(Action.ARRAY, argument, detail=TensorType.of(arrays[name]))
        if name in variant.deciding:
            plan.add(Action.TEST, argument, detail=partial(same_bits, variant.deciding[name]))
        else:
            plan.add(Action.FEED, argument, detail=fed.index(name))
    plan.add(Action.RUN)
    outputs = [plan.add(Action.OUTPUT, detail=position) for position in range(len(graph.outputs))]
    plan.result = outputs[0] if len(outputs) == 1 else plan.add(Action.TUPLE, *outputs)
    return plan
