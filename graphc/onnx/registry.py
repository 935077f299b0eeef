"""Which function converts which ONNX op, at which opset."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from onnx import defs

OLDEST_OPSET, NEWEST_OPSET = 7, 29

_Function = TypeVar("_Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    since: int
    whole: bool | None
    counts_outputs: bool

    def takes(self, attribute: str) -> bool:
        parameters = inspect.signature(self.function).parameters.values()
        return any(each.name == attribute or each.kind is each.VAR_KEYWORD for each in parameters)


_converters: dict[str, list[Converter]] = defaultdict(list)
_foreign: dict[tuple[str, str], Converter] = {}


def converter(*op_types: str, since: int = 1, whole: bool | None = None) -> Callable[[_Function], _Function]:
    """Registers the meaning that ops have from opset `since` on, until a later converter takes over.

    The function gets a node's inputs by position, with None for those left out, and its attributes by name, with the
    defaults of the model's opset. A parameter `outputs` gets the number of outputs. It returns one value or several.

    Where it builds several nodes, they are kept in one `call` until `decompose`, so that an export can write the op
    as it came. `whole` overrides that: False leaves them in the open, for passes to see, and True keeps even one.
    """

    def register(function: _Function) -> _Function:
        counts_outputs = "outputs" in inspect.signature(function).parameters
        for op_type in op_types:
            _converters[op_type].append(Converter(function, since, whole, counts_outputs))
        return function

    return register


def foreign_converter(domain: str, op_type: str) -> Callable[[_Function], _Function]:
    """Registers an op that is not ONNX's own. It has no schema, so the function's own parameters give the defaults.

    It may return several values, and take `outputs`, as a `converter` does.
    """

    def register(function: _Function) -> _Function:
        _foreign[domain, op_type] = Converter(function, 1, False, "outputs" in inspect.signature(function).parameters)
        return function

    return register


def find_foreign_converter(domain: str, op_type: str, opset: int) -> Converter | None:
    """In the default domain, it serves only the opsets at which ONNX has no op of that name."""
    found = _foreign.get((domain, op_type))
    return found if found and (domain or not find_schema(op_type, opset)) else None


@cache
def find_schema(op_type: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(op_type, opset, "") if defs.has(op_type, opset, "") else None


def find_converter(op_type: str, opset: int) -> Converter | None:
    """None for a version of the op that is older or newer than the converters know."""
    schema, oldest = find_schema(op_type, opset), find_schema(op_type, OLDEST_OPSET)
    if schema is None or not (oldest.since_version if oldest else 0) <= schema.since_version <= NEWEST_OPSET:
        return None
    candidates = [found for found in _converters.get(op_type, ()) if found.since <= opset]
    return max(candidates, key=lambda found: found.since, default=None)
