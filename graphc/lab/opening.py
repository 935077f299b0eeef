"""`--dynamic`, and the shapes that it and `-i` together give a source's inputs."""

import re
from collections.abc import Mapping, Sequence

from graphc.errors import GraphcError, ParseError, ShapeError
from graphc.execution.opening import Dynamic, axes_of, named_axes
from graphc.ir import Shape, TensorType
from graphc.ir.sizes import Dim, Symbol, is_open, substitute, symbol
from graphc.ir.sizes.polynomial import lone_atom

_AXIS = r"(-?[0-9]+)(?:=([^,=:]+))?"


def parse_dynamic(texts: Sequence[str]) -> Dynamic:
    """Takes `true`, `false`, or any number of texts such as `x:0=batch,1`."""
    if len(texts) == 1 and texts[0].lower() in ("true", "false"):
        return texts[0].lower() == "true"
    found: dict[str, dict[int, str]] = {}
    for text in texts:
        if not (match := re.fullmatch(rf"(.+):({_AXIS}(?:,{_AXIS})*)", text)):
            raise ParseError(f"--dynamic takes true or false alone, or an input's axes as in x:0=batch,1, not {text!r}")
        found.setdefault(match[1], {}).update((int(axis), label) for axis, label in re.findall(_AXIS, match[2]))
    return found or None


def chosen_shapes(declared: Mapping[str, TensorType], given: Mapping[str, Shape], dynamic: Dynamic) -> dict[str, Shape]:
    """For the inputs that are given or that `dynamic` names. A size that it opens stays so wherever it is declared."""
    values: dict[Symbol, Dim] = {}
    for name, axes in named_axes(dynamic).items():
        if name not in declared:
            raise GraphcError(f"--dynamic names {name!r}, which is unknown; the inputs are: {', '.join(declared)}")
        for axis, label in axes.items():
            (place,) = axes_of(name, {axis: label}, declared[name].ndim)
            if not is_open(size := declared[name].shape[place]):
                raise ShapeError(f"--dynamic cannot open axis {axis} of {name!r}, which is fixed: {declared[name]}")
            if type(atom := lone_atom(size)) is Symbol:
                values[atom] = symbol(label) if label else size
    pairs = {name: list(zip(declared[name].shape, shape)) for name, shape in given.items()}
    for own, size in sorted((pair for each in pairs.values() for pair in each), key=lambda pair: not is_open(pair[1])):
        if type(atom := lone_atom(own)) is Symbol and (is_open(size) or dynamic is not True):
            values.setdefault(atom, size)

    def chosen(own: Dim, size: Dim) -> Dim:
        return left if is_open(left := substitute(own, values)) and not is_open(size) else size

    shapes = {name: tuple(substitute(size, values) for size in declared[name].shape) for name in named_axes(dynamic)}
    for name, shape in given.items():
        shapes[name] = tuple(chosen(*pair) for pair in pairs[name]) if len(shape) == declared[name].ndim else shape
    return shapes
