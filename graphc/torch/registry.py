"""Which function converts which ATen op."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., object])

_WITHOUT_EFFECT = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad"}
"""Arguments that no converter gets. The result's dtype is known anyway."""


class Converter(NamedTuple):
    function: Callable[..., Any]
    extras: frozenset[str]
    """Its keyword-only parameters."""


CONVERTERS: dict[Any, Converter] = {}


def converts(names: str) -> Callable[[_Function], _Function]:
    """Registers a function for overloads, as in "add.Tensor relu prims::neg". Those that PyTorch lacks are left out.

    It gets all of the schema's arguments, by position. It may also ask by keyword for the `dtype` and the `shape` of
    its first result, for the FX node as `call`, and for the `importer`. It returns a node, which is then cast to that
    dtype, or a sequence of them; one that is costly to build may be a function that does so.
    """

    def register(function: _Function) -> _Function:
        extras = (p.name for p in inspect.signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY)
        converter = Converter(function, frozenset(extras))
        for name in names.split():
            library, _, own = name.rpartition("::")
            packet, _, overload = own.partition(".")
            if op := getattr(getattr(getattr(torch.ops, library or "aten"), packet, None), overload or "default", None):
                CONVERTERS[op] = converter
        return function

    return register


def arguments_of(call: Any) -> Iterator[tuple[Any, bool]]:
    """In the order of the schema, with its defaults; each with whether it holds sizes."""
    for position, formal in enumerate(call.target._schema.arguments):
        if formal.name not in _WITHOUT_EFFECT:
            given = (
                call.args[position] if position < len(call.args) else call.kwargs.get(formal.name, formal.default_value)
            )
            yield given, "int" in re.findall(r"\w+", str(formal.type))
