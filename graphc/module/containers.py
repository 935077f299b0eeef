"""Modules that only pass values on."""

from collections.abc import Iterator, Mapping
from typing import Any

from graphc.errors import DTypeError

from .base import Module, T


class Identity(Module):
    def forward(self, inp: T) -> T:
        return inp


class Sequential(Module):
    """Calls its modules in turn. They are named 0, 1, ..., or by the keys of a single mapping."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        named = modules[0].items() if len(modules) == 1 and isinstance(modules[0], Mapping) else enumerate(modules)
        for name, module in named:
            self[str(name)] = module

    def _layers(self) -> dict[str, Module]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Module)}

    def forward(self, inp: object) -> Any:
        for module in self:
            inp = module(inp)
        return inp

    def __iter__(self) -> Iterator[Module]:
        return iter(self._layers().values())

    def __len__(self) -> int:
        return len(self._layers())

    def __getitem__(self, key: int | slice | str) -> Any:
        layers = self._layers()
        if isinstance(key, slice):
            return Sequential(dict(list(layers.items())[key]))
        return layers[key] if isinstance(key, str) else list(layers.values())[key]

    def __setitem__(self, key: int | str, module: object) -> None:
        if isinstance(module, type):
            raise DTypeError(f"Sequential takes modules, not their classes; write {module.__name__}(...)")
        if not isinstance(module, Module):
            raise DTypeError(f"Sequential takes modules as separate arguments, not a {type(module).__name__}")
        setattr(self, key if isinstance(key, str) else list(self._layers())[key], module)
