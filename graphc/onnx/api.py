"""Loading and compiling ONNX models."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from graphc.errors import GraphcError, ShapeError
from graphc.ir import Graph, Shape
from graphc.rewrite import Pipeline

from .compiled import CompiledModel, as_argument
from .model import Input, Model
from .reading import Source, read_model
from .specialisation import specialise
from .support import check_support


def compile(path: Source, opt_level: int = 2, backend: str = "llvm", passes: Pipeline | None = None) -> CompiledModel:
    """A function of the model's inputs, compiled at the first call with each new set of shapes."""
    return CompiledModel(_supported_model(path), opt_level, backend, passes)


def load(
    path: Source, shapes: Mapping[str, Sequence[int]] | None = None, values: Mapping[str, Any] | None = None
) -> Graph:
    """The model as a graph. An input with open dimensions needs an entry in `shapes`, or an example in `values`.

    An input that decides a shape needs its value, and becomes a constant. One with a default does too, unless given.
    """
    model, shapes, values = _supported_model(path), shapes or {}, values or {}
    required = model.main.required_inputs
    if unknown := [name for name in (*shapes, *values) if name not in model.inputs]:
        raise GraphcError(f"the input {unknown[0]!r} is unknown; the inputs are: {', '.join(required)}")
    arrays = {name: as_argument(model.inputs[name], value) for name, value in values.items()}
    shapes = {**shapes, **{name: array.shape for name, array in arrays.items()}}
    wanted = [declared for name, declared in model.inputs.items() if name in shapes or name in required]
    if unsized := [declared for declared in wanted if declared.name not in shapes and declared.fixed_shape is None]:
        listed = ", ".join(f"{declared.name!r} ({declared})" for declared in unsized)
        raise ShapeError(
            f"a graph has static shapes, so give a shape for each input with open dimensions: {listed}; "
            "use shapes= in Python, or -i on the command line"
        )
    types = {x.name: x.type_with(_as_shape(x, shapes.get(x.name, x.fixed_shape))) for x in wanted}
    return specialise(model, types, arrays).graph


def inputs_of(path: Source) -> tuple[str, ...]:
    """The names of the inputs that need a value, in order."""
    return read_model(path).main.required_inputs


def _supported_model(source: Source) -> Model:
    model = read_model(source)
    check_support(model)
    return model


def _as_shape(declared: Input, sizes: Any) -> Shape:
    try:
        return tuple(map(operator.index, sizes))
    except TypeError:
        raise ShapeError(f"the shape of {declared.name!r} must be a sequence of integers, not {sizes!r}") from None
