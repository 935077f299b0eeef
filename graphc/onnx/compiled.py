"""A model that is compiled for each new kind of input."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from graphc import ops
from graphc.errors import DTypeError, GraphcError
from graphc.execution import Action, CallPlan, Executable, Miss, build
from graphc.execution.compiled import as_input, bind_inputs
from graphc.execution.dispatch import Dispatcher, Variant
from graphc.execution.opening import Dynamic, Opening, OpeningPolicy
from graphc.execution.per_shape import takes_open_sizes
from graphc.ir import Array, Attrs, Graph, Node, TensorType, same_bits
from graphc.ir.signature import admits, signature_of
from graphc.rewrite import Pipeline, rebuild

from .model import Input, Model
from .specialisation import specialise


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
        self, model: Model, opt_level: int, backend: str, passes: Pipeline | None, dynamic: Dynamic = None
    ) -> None:
        self._policy = OpeningPolicy(dynamic, takes_open_sizes(opt_level, backend, passes))
        for name in self._policy.named.keys() - model.inputs.keys():
            raise GraphcError(f"dynamic names {name!r}, which is unknown; the inputs are: {', '.join(model.inputs)}")
        super().__init__()
        self._model = model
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
        return CompiledModel, (self._model, *self._options, self._policy.dynamic)

    def _arrays(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, Array]:
        """In the order in which the model declares them."""
        declared, count = self._model.inputs, max(len(args), len(self.input_names))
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
            executable, deciding = self._policy.first_success(partial(self._compiled, arrays))
        self._prefer(variant := _Specialisation(executable, arrays, deciding, tuple(kwargs)))
        return variant.plan.follow((*args, *kwargs.values()), variant.run)

    def _compiled(self, arrays: Mapping[str, Array], opening: Opening) -> tuple[Executable, Mapping[str, Array]]:
        declared = self._model.inputs
        types = {
            name: opening.type_of(name, TensorType.of(x), declared[name].open_axes(x.ndim))
            for name, x in arrays.items()
        }
        graph, deciding = specialise(self._model, types, arrays, opening.assumptions)
        return build(graph, *self._options, then=self._sharing_weights), deciding

    def _sharing_weights(self, graph: Graph) -> Graph:
        """Weights that the passes derive, by folding or merging, are shared with the variants that have them too."""

        def share(node: Node, original: Node) -> Node:
            return self._weights.setdefault(node.attrs, node) if node.op is ops.constant else node

        return rebuild(graph, share)


def as_argument(declared: Input, value: Any) -> Array:
    """`value` as an array that fits the input."""
    try:
        shape = np.shape(value)
    except ValueError as error:
        raise DTypeError(f"the input {declared.name!r} must be {declared}: {error}") from None
    return as_input(declared.name, value, declared.type_with(tuple(shape)))
