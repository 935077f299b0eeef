"""A model that is compiled for each new kind of input."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from graphc import ops
from graphc._collector import collector_paused
from graphc.errors import DTypeError, GraphcError, ShapeError
from graphc.execution import Action, CallPlan, Executable, Miss, build
from graphc.execution.compiled import as_input, bind_inputs
from graphc.execution.dispatch import Dispatcher, Variant
from graphc.execution.opening import Dynamic, Opening, OpeningPolicy
from graphc.execution.per_shape import PerShape, takes_open_sizes
from graphc.execution.threads import compiling_for_threads
from graphc.ir import BOOL, Array, Attrs, Graph, Node, Shape, TensorType, same_bits
from graphc.ir.signature import admits, binding_axes, signature_of
from graphc.ir.sizes import is_open
from graphc.rewrite import Pipeline, rebuild

from .kept import Kept, KeptGraphs
from .model import Input, Model
from .randomness import StateFeeder
from .specialisation import specialise

_VARIED = "varied"
_LARGE_BYTES = 64 * 2**20


class _Specialisation(Variant):
    """The model for some shapes, and for the values of the inputs that decide shapes, under one way of calling it."""

    def __init__(
        self,
        executable: Executable,
        arrays: Mapping[str, Array],
        deciding: Mapping[str, Array],
        keywords: Sequence[str],
    ) -> None:
        self.executable, self.deciding = executable, deciding
        self.plan = plan = CallPlan(len(arrays) - len(keywords), keywords)
        self._fed = fed = [name for name in arrays if name not in deciding]
        self._signature = signature_of(executable.graph)
        plan.signature = self._signature if executable.graph.symbols else None
        for position, name in enumerate([*list(arrays)[: plan.positional], *keywords]):
            argument = plan.add(Action.ARGUMENT, detail=position)
            if name in deciding:
                plan.add(Action.ARRAY, argument, detail=TensorType.of(deciding[name]))
                plan.add(Action.TEST, argument, detail=partial(same_bits, deciding[name]))
            else:
                plan.add(Action.ARRAY, argument, detail=executable.graph.inputs[fed.index(name)].type)
                plan.add(Action.FEED, argument, detail=fed.index(name))
        plan.returning(len(executable.graph.outputs))

    def serves(self, arrays: Mapping[str, Array]) -> bool:
        return (
            arrays.keys() == {*self._fed, *self.deciding}
            and admits(self._signature, [arrays[name].shape for name in self._fed])
            and all(same_bits(x, arrays[name]) for name, x in self.deciding.items())
        )


class CompiledModel(Dispatcher[_Specialisation]):
    """Call it with arrays, by position or by name. One result comes bare, and several as a tuple."""

    def __init__(
        self,
        model: Model,
        opt_level: int,
        backend: str,
        passes: Pipeline | None,
        dynamic: Dynamic = None,
        threads: int | None = None,
    ) -> None:
        can_open = takes_open_sizes(opt_level, backend, passes)
        self._policy = OpeningPolicy(dynamic, can_open)
        for name in self._policy.named.keys() - model.inputs.keys():
            raise GraphcError(f"dynamic names {name!r}, which is unknown; the inputs are: {', '.join(model.inputs)}")
        self._model, self._threads = model, threads
        self._feeder = StateFeeder() if model.draws else None
        self._exact: CompiledModel | None = None
        """For the calls that fail on a size found at run time. As a constant, it might have been broadcast."""
        self._varying = None if dynamic is False or not can_open else set(model.inputs if dynamic is True else ())
        """The inputs whose values are not worth compiling for. None if all are."""
        self._first_shapes: dict[str, Shape] = {}
        self._kept: KeptGraphs | None = None
        super().__init__()
        self._options = opt_level, backend, passes
        self._weights: WeakValueDictionary[Attrs, Node] = WeakValueDictionary()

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
        return list(dict.fromkeys(variant.executable for variant in self._variants))

    def __repr__(self) -> str:
        return f"<compiled ONNX model ({', '.join(self.input_names)}) -> ({', '.join(self.output_names)})>"

    def __reduce__(self) -> tuple[object, ...]:
        return CompiledModel, (self._model, *self._options, self._policy.dynamic, self._threads)

    def forward_to(self, target: Callable[..., object]) -> None:
        if self._exact:
            target = partial(_or_else, target, self._exact)
        super().forward_to(partial(self._feeder, target) if self._feeder else target)

    def _arrays(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, Array]:
        """In the order in which the model declares them."""
        declared, count = self._model.inputs, max(len(args), len(self.input_names))
        count = min(count, len(declared) - self._model.draws)
        names = tuple(name for position, name in enumerate(declared) if position < count or name in kwargs)
        given = bind_inputs(names, args, kwargs)
        return {name: as_argument(declared[name], given[name]) for name in names}

    def _call(self, /, *args: object, **kwargs: object) -> object:
        arrays = self._arrays(args, kwargs)
        return super()._call(*list(arrays.values())[: len(args)], **{name: arrays[name] for name in kwargs})

    def _first_call(self, args: tuple[object, ...], kwargs: dict[str, object], miss: Miss) -> object:
        arrays = self._arrays(args, kwargs)
        if known := next((variant for variant in self._variants if variant.serves(arrays)), None):
            executable, deciding = known.executable, known.deciding
        else:
            with compiling_for_threads(self._threads):
                executable, deciding = self._new_specialisation(arrays)
        self._prefer(variant := _Specialisation(executable, arrays, deciding, tuple(kwargs)))

        def run(*args: object, **kwargs: object) -> object:
            return variant.plan.follow((*args, *kwargs.values()), variant.run)

        return _or_else(run, self._exact, *args, **kwargs) if self._exact else run(*args, **kwargs)

    @collector_paused()
    def _new_specialisation(self, arrays: Mapping[str, Array]) -> tuple[Executable, Mapping[str, Array]]:
        if self._varying is not None:
            earlier = (pair for variant in self._variants for pair in variant.deciding.items())
            changed = {name for name, x in earlier if name in arrays and not same_bits(x, arrays[name])}
            self._varying |= {name for name in changed if (arrays[name].dtype, arrays[name].size) != (BOOL, 1)}
        try:
            executable, deciding = self._policy.first_success(partial(self._compiled, arrays))
        except ShapeError as error:
            if not (message := _disagreement(self._model, arrays)):
                raise
            raise ShapeError(f"{message}: {error}") from None
        self._first_shapes = {name: x.shape for name, x in arrays.items()} | self._first_shapes
        graph = executable.graph
        if self._varying is not None and not self._exact and graph.symbols - binding_axes(graph).keys():
            self._exact = CompiledModel(self._model, *self._options, dynamic=False, threads=self._threads)
        return executable, deciding

    def _compiled(self, arrays: Mapping[str, Array], opening: Opening) -> tuple[Executable, Mapping[str, Array]]:
        """Once one size has changed, all that the model declares open are opened, so that no other brings a third."""
        declared = self._model.inputs
        has_changed = any(x.shape != self._first_shapes.get(name, x.shape) for name, x in arrays.items())
        types = {
            name: opening.type_of(name, TensorType.of(x), declared[name].open_axes(x.ndim), has_changed)
            for name, x in arrays.items()
        }
        varying = None if self._varying is None else sorted(self._varying)
        is_observed, is_first = self._policy.dynamic is None and varying is not None, not self._variants
        if is_observed and opening.is_open:
            occasion: object = _VARIED
        else:
            occasion = types, varying, opening.assumptions.hints, opening.assumptions.examples
        self._kept = KeptGraphs.of(self._model, *self._options, last=self._kept)
        # A model whose sizes have varied in an earlier process starts open.
        for each in [_VARIED, occasion] if is_observed and is_first else [occasion]:
            if self._kept and (kept := self._kept.read(arrays, each)) and self._is_as_open(kept, types):
                return build(kept.graph, 0, self._options[1], then=self._sharing_weights), kept.deciding
        if opening.is_open:
            self._drop_large_variants()
        graph, deciding = specialise(self._model, types, arrays, opening.assumptions, self._varying)
        executable = build(graph, *self._options, then=self._sharing_weights, keeps_graph=not self._kept)
        if self._kept and not isinstance(executable, PerShape):
            self._kept.write(arrays, occasion, Kept(executable.graph, signature_of(executable.graph), deciding))
        return executable, deciding

    def _is_as_open(self, kept: Kept, types: Mapping[str, TensorType]) -> bool:
        """Whether it fixes no size, and no value, that has been seen to vary."""
        sizes = (pair for x in kept.graph.inputs for pair in zip(types[x.attrs.name].shape, x.shape))
        return all(is_open(own) or not is_open(wanted) for wanted, own in sizes) and not (
            self._varying and self._policy.dynamic is None and not self._varying.isdisjoint(kept.deciding)
        )

    def _drop_large_variants(self) -> None:
        """Open code serves their shapes too. It would not share weights that are transformed for one size of image."""

        def is_large(executable: Executable) -> bool:
            is_transformed = any(node.op is ops.conv_winograd for node in executable.graph.walk())
            return is_transformed and executable.constant_bytes > _LARGE_BYTES and not executable.graph.symbols

        self._forget([each for each in self._variants if is_large(each.executable) and not each.deciding])

    def _sharing_weights(self, graph: Graph) -> Graph:
        """Weights that the passes derive, by folding or merging, are shared with the variants that have them too."""

        def share(node: Node, original: Node) -> Node:
            if node.op is not ops.constant:
                return node
            # A copy takes this node's place in the order, which is part of the cache's key.
            copy = self._weights.get(node.attrs, node).copy_onto([])
            self._weights.setdefault(copy.attrs, copy)
            return copy

        return rebuild(graph, share)


def _or_else(function: Callable[..., object], exact: CompiledModel, /, *args: object, **kwargs: object) -> object:
    with suppress(ShapeError, MemoryError):  # room is kept for the most that each size has been, all at once
        return function(*args, **kwargs)
    return exact(*args, **kwargs)


def _disagreement(model: Model, arrays: Mapping[str, Array]) -> str | None:
    """Axes of one name may differ, as in ONNX Runtime. But if the model then fails, that is the likely cause."""
    firsts: dict[str, tuple[str, int, int]] = {}
    for name, x in arrays.items():
        for axis, label in model.inputs[name].open_axes(x.ndim).items():
            other, other_axis, size = firsts.setdefault(label, (name, axis, x.shape[axis]))
            if label and size != x.shape[axis]:
                return (
                    f"axis {axis} of {name!r} has the size {x.shape[axis]}, but must have {label} = {size}, "
                    f"as axis {other_axis} of {other!r} has"
                )
    return None


def as_argument(declared: Input, value: Any) -> Array:
    """`value` as an array that fits the input."""
    try:
        shape = np.shape(value)
    except ValueError as error:
        raise DTypeError(f"the input {declared.name!r} must be {declared}: {error}") from None
    return as_input(declared.name, value, declared.type_with(tuple(shape)))
