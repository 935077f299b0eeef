"""Loading and compiling ONNX models."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphc._collector import collector_paused
from graphc.errors import GraphcError, ShapeError
from graphc.execution.opening import Dynamic, axes_of, default_label, given_shape, named_axes
from graphc.ir import Graph, Shape
from graphc.ir.sizes import Dim, is_open, symbol
from graphc.rewrite import Pipeline

from .compiled import CompiledModel, as_argument
from .model import Input, Model
from .randomness import STATE, with_state
from .reading import Source, read_model
from .specialisation import specialise
from .support import check_support


def compile(
    path: Source, opt_level: int = 2, backend: str = "llvm", passes: Pipeline | None = None, *, dynamic: Dynamic = None
) -> CompiledModel:
    """A function of the model's inputs. It is compiled at the first call, and with open sizes once those vary."""
    return CompiledModel(_supported_model(path), opt_level, backend, passes, dynamic)


def load(
    path: Source,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    *,
    dynamic: Dynamic = None,
) -> Graph:
    """The model as a graph. Its open dimensions stay open, but for those that `shapes`, or an example in `values`, fix.

    An input that decides a shape becomes a constant if it has a value. One with a default does too, unless given.
    A model that draws random numbers gets one more input, `random_state`.
    """
    model, shapes, values = _supported_model(path), shapes or {}, values or {}
    required = (*model.main.required_inputs, *[STATE] * model.draws)
    if unknown := [name for name in (*shapes, *values, *named_axes(dynamic)) if name not in model.inputs]:
        raise GraphcError(f"the input {unknown[0]!r} is unknown; the inputs are: {', '.join(required)}")
    arrays = {name: as_argument(model.inputs[name], value) for name, value in values.items()}
    shapes = {**shapes, **{name: array.shape for name, array in arrays.items()}}
    wanted = [declared for name, declared in model.inputs.items() if name in shapes or name in required]
    given = {name: given_shape(name, shape, dynamic) for name, shape in shapes.items()}
    named = _named_sizes(model, given, dynamic)
    known = {x.name: given[x.name] if x.name in given else _declared_shape(x, named, dynamic) for x in wanted}
    if unsized := [x for x in wanted if known[x.name] is None or (dynamic is False and is_open(*known[x.name] or ()))]:
        listed = ", ".join(f"{declared.name!r} ({declared})" for declared in unsized)
        reason = "dynamic is False" if dynamic is False else "the number of axes cannot stay open"
        raise ShapeError(f"{reason}, so give a shape for {listed}; use shapes= in Python, or -i on the command line")
    return specialise(model, {x.name: x.type_with(known[x.name] or ()) for x in wanted}, arrays).graph


def _named_sizes(model: Model, given: Mapping[str, Shape], dynamic: Dynamic) -> dict[str, Dim]:
    """What the caller has said of a dimension holds for all that the model gives the same name."""
    said = {name: dict(enumerate(shape)) for name, shape in given.items()}
    for name, axes in named_axes(dynamic).items():
        if name not in given and (sizes := model.inputs[name].sizes) is not None:
            said[name] = {axis: symbol(label) for axis, label in axes_of(name, axes, len(sizes)).items()}
    return {
        label: sizes[axis]
        for name, sizes in reversed(said.items())
        for axis, label in model.inputs[name].open_axes(len(sizes)).items()
        if label and axis in sizes
    }


def _declared_shape(declared: Input, named: Mapping[str, Dim], dynamic: Dynamic) -> Shape | None:
    if declared.sizes is None:
        return None
    labels = declared.open_axes(len(declared.sizes))
    sizes = [
        named.get(labels[axis], labels[axis] or default_label(declared.name, axis)) if axis in labels else size
        for axis, size in enumerate(declared.sizes)
    ]
    return given_shape(declared.name, sizes, dynamic)


def inputs_of(path: Source) -> tuple[str, ...]:
    """The names of the inputs that need a value, in order."""
    return read_model(path).main.required_inputs


@collector_paused()
def _supported_model(source: Source) -> Model:
    model = read_model(source)
    check_support(model)
    return with_state(model)
