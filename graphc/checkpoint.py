"""Checkpoints: the state of modules, optimizers and random generators, in one safetensors file."""

import os
from collections.abc import Callable, Mapping
from typing import Protocol

from numpy.typing import ArrayLike

from graphc.array_files import read_arrays, write_arrays
from graphc.dlpack import as_array
from graphc.errors import DTypeError, GraphcError, ShapeError
from graphc.ir import Array, Shape, kind_of
from graphc.tracing.tensor import Tensor

__all__ = ["HasState", "load", "read", "save"]

_SEPARATOR = "/"
_NAMES_SHOWN = 8


class HasState(Protocol):
    def state_dict(self) -> Mapping[str, ArrayLike]: ...

    def load_state_dict(self, state: Mapping[str, ArrayLike], /) -> object: ...


def save(path: str | os.PathLike[str], module: HasState | None = None, /, **parts: HasState | Tensor) -> None:
    """Replaces the file in one step. The keys of `module` are stored as they are, the others' as `name/key`."""
    state = {
        _stored_key(name, key): as_array(value)
        for name, part in _parts(module, parts).items()
        for key, value in part.state_dict().items()
    }
    write_arrays(state, path)


def load(path: str | os.PathLike[str], module: HasState | None = None, /, **parts: HasState | Tensor) -> None:
    """Restores what `save` stored. If any part does not fit, all are left as they were."""
    stored, holders = read(path), _parts(module, parts)
    before = {name: part.state_dict() for name, part in holders.items()}
    try:
        for name, part in holders.items():
            part.load_state_dict(_state_of(name, stored, path))
    except BaseException:
        for name, part in holders.items():
            part.load_state_dict(before[name])
        raise


def read(path: str | os.PathLike[str]) -> dict[str, Array]:
    """Every array of a safetensors file, by name."""
    return read_arrays(path)


def fitted_state(
    present: Mapping[str, Tensor | Array],
    state: Mapping[str, ArrayLike],
    strict: bool = True,
    same_layout: Callable[[Shape, Shape], bool] = tuple.__eq__,
) -> dict[str, Array]:
    """The values of `state` in the shapes and dtypes of `present`. Checking them all first keeps a load whole."""
    if not isinstance(state, Mapping):
        raise DTypeError(f"a state is a mapping from names to arrays, not a {type(state).__name__}")
    faults = {"missing": [k for k in present if k not in state], "unexpected": [k for k in state if k not in present]}
    if strict and any(faults.values()):
        listed = "; ".join(f"{fault} {_listed(keys)}" for fault, keys in faults.items() if keys)
        raise GraphcError(f"the state does not fit: {listed}")
    values = {key: as_array(state[key]) for key in present if key in state}
    for key, value in values.items():
        wanted = present[key]
        if not same_layout(wanted.shape, value.shape):
            raise ShapeError(f"{key!r} must have the shape {list(wanted.shape)}, not {list(value.shape)}")
        if kind_of(value.dtype) not in ("biuf" if kind_of(wanted.dtype) == "f" else "biu"):
            raise DTypeError(f"{key!r} must be {wanted.dtype.name}, not {value.dtype.name}")
    return {key: value.reshape(present[key].shape).astype(present[key].dtype) for key, value in values.items()}


def _listed(keys: list[str]) -> str:
    rest = f" and {len(keys) - _NAMES_SHOWN} more" if len(keys) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, keys[:_NAMES_SHOWN])) + rest


class _TensorState:
    def __init__(self, name: str, tensor: Tensor) -> None:
        self._name, self._tensor = name, tensor

    def state_dict(self) -> dict[str, Array]:
        return {self._name: self._tensor.numpy()}

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        self._tensor[...] = fitted_state({self._name: self._tensor}, state)[self._name]


def _parts(module: HasState | None, named: Mapping[str, HasState | Tensor]) -> dict[str, HasState]:
    parts = {} if module is None else {"": module}
    parts |= {name: _TensorState(name, part) if isinstance(part, Tensor) else part for name, part in named.items()}
    if not parts:
        raise GraphcError("a checkpoint needs a module, or parts given by name")
    for name, part in parts.items():
        if not hasattr(part, "state_dict"):
            raise DTypeError(
                f"a checkpoint takes Tensors and objects with a state_dict, but {name or 'the module'} is of type "
                f"{type(part).__name__}; graphc.tensor wraps a number or an array"
            )
    return parts


def _stored_key(name: str, key: str) -> str:
    """A bare key that holds the separator gets an empty name in front, so that it reads back the same."""
    return f"{name}{_SEPARATOR}{key}" if name or _SEPARATOR in key else key


def _state_of(name: str, stored: Mapping[str, Array], path: str | os.PathLike[str]) -> dict[str, Array]:
    by_part: dict[str, dict[str, Array]] = {}
    for key, value in stored.items():
        part, key = key.split(_SEPARATOR, 1) if _SEPARATOR in key else ("", key)
        by_part.setdefault(part, {})[key] = value
    if name and name not in by_part:
        raise GraphcError(f"{path} has no part {name!r}; it has: {_listed(list(filter(None, by_part))) or 'none'}")
    return by_part.get(name, {})
