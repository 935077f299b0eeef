"""Module: a tree of parameters, buffers and other modules, with hooks and a state dict."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike

from graphc.checkpoint import fitted_state
from graphc.errors import DTypeError, UnsupportedError
from graphc.ir import Array, Shape
from graphc.tracing.capture.places import Stateful
from graphc.tracing.recorder import module_path
from graphc.tracing.tensor import Parameter, Tensor

T = TypeVar("T")

_paths: ContextVar[Mapping[int, tuple[str, ...]]] = ContextVar("module_paths")
"""The path of each module, by its id, below those that are being called."""


class HookHandle(Stateful):
    def __init__(self, module: "Module", hook: Callable[..., object], before: bool) -> None:
        if not callable(hook):
            raise DTypeError(f"a hook must be a function, not {hook!r}")
        self.module, self.hook, self.before = module, hook, before
        module._hooks = (*module._hooks, self)

    def remove(self) -> None:
        self.module._hooks = tuple(handle for handle in self.module._hooks if handle is not self)
        if not self.module._hooks:
            del self.module._hooks  # as it was before any hook, so the traces from then serve again


class Module(Stateful):
    """A Parameter attribute is a parameter, and any other Tensor a buffer. Lists, tuples and dicts are searched."""

    # A traced call checks every attribute of the instance, so what most modules never use stays on the class.
    _hooks: tuple[HookHandle, ...] = ()

    training: bool

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        module = super().__new__(cls)
        module.training = True
        return module

    def __init__(self) -> None:
        pass

    def _no_forward(self, *inputs: object, **kwargs: object) -> object:
        raise UnsupportedError(f"{type(self).__name__} defines no forward method")

    forward: Callable[..., Any] = _no_forward

    def __call__(self, *inputs: object, **kwargs: object) -> Any:
        paths = _paths.get({})
        if id(self) not in paths:
            root = (*module_path.get(), type(self).__name__) if paths else ()
            paths = {id(m): (*root, *filter(None, name.split("."))) for name, m in self.named_modules()} | {**paths}
        outer_paths, outer_path = _paths.set(paths), module_path.set(paths[id(self)])
        try:
            return self._forward_with_hooks(inputs, kwargs)
        finally:
            _paths.reset(outer_paths)
            module_path.reset(outer_path)

    def _forward_with_hooks(self, inputs: tuple[object, ...], kwargs: dict[str, object]) -> object:
        for handle in self._hooks:
            if handle.before and (changed := handle.hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        outputs = self.forward(*inputs, **kwargs)
        for handle in self._hooks:
            if not handle.before and (changed := handle.hook(self, inputs, outputs)) is not None:
                outputs = changed
        return outputs

    def register_forward_pre_hook(self, hook: Callable[..., object]) -> HookHandle:
        """`hook(module, inputs)` may return new inputs."""
        return HookHandle(self, hook, before=True)

    def register_forward_hook(self, hook: Callable[..., object]) -> HookHandle:
        """`hook(module, inputs, outputs)` may return new outputs."""
        return HookHandle(self, hook, before=False)

    def _members(self) -> Iterator[tuple[str, "Tensor | Module"]]:
        """The Tensors and the modules that this module holds itself."""
        for name, value in vars(self).items():
            yield from _found_in(value, name, set())

    def _walk(self, prefix: str, recursive: bool, inside: frozenset[int]) -> Iterator[tuple[str, "Tensor | Module"]]:
        """Every name of every member. A module's reference to one above it is not followed."""
        inside |= {id(self)}
        for name, member in self._members():
            if id(member) not in inside:
                yield prefix + name, member
                if recursive and isinstance(member, Module):
                    yield from member._walk(f"{prefix}{name}.", recursive, inside)

    def _named(self, kind: type[T], prefix: str, recursive: bool) -> Iterator[tuple[str, T]]:
        """What is shared comes once, under its first name."""
        seen = set()
        for name, member in self._walk(prefix and f"{prefix}.", recursive, frozenset()):
            if isinstance(member, kind) and id(member) not in seen:
                seen.add(id(member))
                yield name, member

    def named_tensors(self, prefix: str = "", recursive: bool = True) -> Iterator[tuple[str, Tensor]]:
        return self._named(Tensor, prefix, recursive)

    def named_parameters(self, prefix: str = "", recursive: bool = True) -> Iterator[tuple[str, Parameter]]:
        return self._named(Parameter, prefix, recursive)

    def named_buffers(self, prefix: str = "", recursive: bool = True) -> Iterator[tuple[str, Tensor]]:
        return (entry for entry in self.named_tensors(prefix, recursive) if not isinstance(entry[1], Parameter))

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        return self._named(Module, "", recursive=False)

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """This module, then all below it."""
        yield prefix, self
        yield from self._named(Module, prefix, recursive=True)

    def tensors(self, recursive: bool = True) -> Iterator[Tensor]:
        return _values(self.named_tensors(recursive=recursive))

    def parameters(self, recursive: bool = True) -> Iterator[Parameter]:
        return _values(self.named_parameters(recursive=recursive))

    def buffers(self, recursive: bool = True) -> Iterator[Tensor]:
        return _values(self.named_buffers(recursive=recursive))

    def children(self) -> Iterator["Module"]:
        return _values(self.named_children())

    def modules(self) -> Iterator["Module"]:
        return _values(self.named_modules())

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        for module in list(self.modules()):
            fn(module)
        return self

    def train(self, mode: bool = True, recursive: bool = True) -> Self:
        for module in self.modules() if recursive else [self]:
            module.training = bool(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def _state(self) -> dict[str, Tensor]:
        return {name: member for name, member in self._walk("", True, frozenset()) if isinstance(member, Tensor)}

    def state_dict(self) -> dict[str, Array]:
        """A copy of each parameter and buffer, under each of its dotted names."""
        return {name: tensor.numpy() for name, tensor in self._state().items()}

    def load_state_dict(self, state: Mapping[str, ArrayLike], strict: bool = True) -> None:
        """Takes PyTorch's shapes too. If anything does not fit, the module is left as it was."""
        tensors = self._state()
        if isinstance(state, Mapping):
            state = {k: v for k, v in state.items() if k in tensors or not str(k).endswith("num_batches_tracked")}
        for name, value in fitted_state(tensors, state, strict, _same_layout).items():
            tensors[name][...] = value

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        simple = bool, int, float, str, tuple
        members = dict(self._members())
        settings = [
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, simple) and name != "training" and name[0] != "_" and f"{name}.0" not in members
        ]
        settings += [f"{name}={list(value.shape)}" for name, value in self.named_parameters(recursive=False)]
        children = [f"({name}): {child!r}".replace("\n", "\n  ") for name, child in self.named_children()]
        lines = "".join(f"\n  {line}" for line in [*settings, *children])
        return f"{type(self).__name__}({lines}\n)" if children else f"{type(self).__name__}({', '.join(settings)})"


def _values(named: Iterator[tuple[str, T]]) -> Iterator[T]:
    return (value for _, value in named)


def _found_in(value: object, name: str, entered: set[int]) -> Iterator[tuple[str, "Tensor | Module"]]:
    if isinstance(value, Tensor | Module):
        yield name, value
    elif isinstance(value, list | tuple | dict) and id(value) not in entered:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _found_in(item, f"{name}.{key}", entered | {id(value)})


def _same_layout(own: Shape, given: Shape) -> bool:
    """PyTorch keeps a (1, C, 1, 1) vector as (C,), and a grouped weight without its axis of groups."""
    if len(own) > 2 and own[0] == 1 and set(own[2:]) == {1} and given == own[1:2]:
        return True
    return given == own or (len(own) > 3 and given == (own[0] * own[1], *own[2:]))
