"""A SOURCE of the command line (`model.gir`, `model.onnx` or `file.py:name`), together with its inputs."""

import importlib.util
import inspect
import itertools
import re
import reprlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import graphc
from graphc import api
from graphc.errors import DTypeError, GraphcError, ShapeError
from graphc.execution.compiled import as_input
from graphc.execution.opening import Dynamic, default_label, given_shape, named_axes
from graphc.ir import ALL_DTYPE_NAMES, Array, DType, Graph, Shape, TensorType, same_bits
from graphc.ir.signature import binding_axes, typical_sizes
from graphc.ir.sizes import Symbol, is_open, substitute
from graphc.ir.sizes.polynomial import lone_atom
from graphc.rewrite import Pipeline
from graphc.rewrite.plugins import raised_at
from graphc.tracing import trace
from graphc.tracing.function import TracedFunction, graph_as_called
from graphc.tracing.pytorch import front_end, is_module
from graphc.tracing.trees import leaves

from .inputs import Input, filled, parse_inputs, restored
from .opening import chosen_shapes
from .sizes import Sizes, typical_sizes_of


class Source(ABC):
    def __init__(self, path: str, inputs: Sequence[str], seed: int, dynamic: Dynamic = None) -> None:
        self._path, self._dynamic = path, dynamic
        self.sizes: Sizes = {}
        """The values that the open sizes had in the last `run` or `arrays`."""
        self._ordered, self._named, self._archives = parse_inputs(inputs)
        self._rng = np.random.default_rng(seed)

    @abstractmethod
    def graph(self) -> Graph:
        """The graph as it was written or traced."""

    @abstractmethod
    def run(self, opt_level: int = 2, backend: str = "llvm", passes: Pipeline | None = None) -> dict[str, Array]:
        """Compiles the source and calls it once. An input that has only a type gets seeded random values."""

    @abstractmethod
    def _given_for(self, graph: Graph) -> Mapping[str, Input]:
        """What was given for the graph's inputs, by name."""

    def as_called(self) -> tuple[Graph, list[Array]] | None:
        """The graph that `graphc.trace` would compile, and its inputs, if that is another than `graph()`."""
        return None

    def arrays(self, graph: Graph, captured: Mapping[str, Array] | None = None) -> list[Array]:
        """A value for each input of this source's graph: the one given, or else a seeded random one."""
        types, self.sizes = _input_types(graph), typical_sizes_of(graph, self.given_sizes(graph))
        given = types | {name: x for name, x in self._given_for(graph).items() if not is_open(*_shape_of(x))}
        given |= captured or {}
        return [as_input(name, filled(_at(given[name], self.sizes), self._rng), type) for name, type in types.items()]

    def given_sizes(self, graph: Graph) -> Sizes:
        """The graph's open sizes that the inputs give an example of."""
        given, sizes = self._given_for(graph), Sizes()
        for name, type in _input_types(graph).items():
            for own, size in zip(type.shape, _shape_of(given.get(name, type))):
                if isinstance(atom := lone_atom(own), Symbol) and not is_open(size):
                    sizes.setdefault(atom, size)
        return sizes

    @property
    def has_values(self) -> bool:
        """Whether an array was given, or numbers alone, and not just types."""
        given = [*self._ordered, *self._named.values()]
        typed = any(isinstance(value, TensorType) for value in given)
        return any(isinstance(value, np.ndarray) or not typed for value in given)

    def untraced(self) -> Callable[[], object] | None:
        """The source's own Python function, bound to its inputs, if it has one."""
        return None


def open_source(source: str, inputs: Sequence[str] = (), seed: int = 0, dynamic: Dynamic = None) -> Source:
    """The sizes that `inputs` give are fixed, but for those that `dynamic` opens, of which they are only examples."""
    if python := re.fullmatch(r"(.*\.py)(?::(.*))?", source, re.IGNORECASE):
        if not python[2]:
            raise GraphcError(f"name the function to trace, as in {python[1]}:forward")
        function = _load_function(Path(python[1]), python[2])
        is_pytorch = "torch" in sys.modules and front_end().is_pytorch_code(function)
        return (_PyTorchSource if is_pytorch else _PythonSource)(python[1], function, inputs, seed, dynamic)
    return (_OnnxSource if api.is_onnx(source) else _GirSource)(source, inputs, seed, dynamic)


class _FileSource(Source):
    def _by_name(self, names: Sequence[str], dtypes: Mapping[str, DType]) -> dict[str, Input]:
        """`names` are the inputs that need a value. `dtypes` also has those with a default."""
        if len(self._ordered) > len(names):
            raise GraphcError(f"{len(self._ordered)} inputs were given, but {self._listed(names)}")
        for name in self._named.keys() & names[: len(self._ordered)]:
            raise GraphcError(f"the input {name!r} was given twice, in order and by name")
        given = dict(zip(names, self._ordered)) | self._named
        held = "".join(f"; {path} holds: {', '.join(keys) or 'none'}" for path, keys in self._archives.items())
        if unknown := [name for name in given if name not in dtypes]:
            advice = "; pick from it with -i INPUT=FILE.npz:NAME" if held else ""
            raise GraphcError(f"the input {unknown[0]!r} is unknown; {self._listed(names)}{held}{advice}")
        # Random values beside a file that seems to hold all the inputs would go unnoticed.
        if held and (missing := [name for name in names if name not in given]):
            raise GraphcError(f"no value was given for {', '.join(map(repr, missing))}; {self._listed(names)}{held}")
        return {name: restored(value, dtypes[name]) for name, value in given.items()}

    def _listed(self, names: Sequence[str]) -> str:
        return f"the inputs of {self._path} are: {', '.join(names) or 'none'}"

    def _checked(self, graph: Graph, given: Mapping[str, Input]) -> Graph:
        for name, type in _input_types(graph).items():
            if not isinstance(value := given.get(name, type), TensorType) or not value.is_open:
                as_input(name, _stand_in(value), type)
            elif value.dtype != type.dtype:
                raise DTypeError(f"the input {name!r} must be {type}, not {value}")
        if binding_axes(graph) and self._dynamic is False:
            raise ShapeError(f"--dynamic is false, so give {', '.join(binding_axes(graph))} a value with -i")
        return graph

    def _run_graph(self, graph: Graph, opt_level: int, backend: str, passes: Pipeline | None) -> dict[str, Array]:
        return _by_output(api.compile(graph, opt_level, backend, passes=passes), *self.arrays(graph))


class _GirSource(_FileSource):
    def _given_for(self, graph: Graph) -> Mapping[str, Input]:
        return self._by_name(graph.input_names, {name: type.dtype for name, type in _input_types(graph).items()})

    def graph(self) -> Graph:
        graph = api.load(self._path)
        given = self._given_for(graph)
        shapes = chosen_shapes(_input_types(graph), {name: _shape_of(x) for name, x in given.items()}, self._dynamic)
        if shapes and (binding_axes(graph) or any(is_open(*shape) for shape in shapes.values())):
            graph = api.load(self._path, shapes)
        return self._checked(graph, given)

    def run(self, opt_level: int = 2, backend: str = "llvm", passes: Pipeline | None = None) -> dict[str, Array]:
        return self._run_graph(self.graph(), opt_level, backend, passes)


class _OnnxSource(_FileSource):
    @cached_property
    def _interface(self) -> tuple[Sequence[str], dict[str, Input], dict[str, Shape]]:
        """The inputs that need a value, what was given, and the shapes to load the model with."""
        from graphc.onnx.reading import read_model  # slow to load

        model = read_model(self._path)
        names = model.main.required_inputs
        given = self._by_name(names, {name: declared.dtype for name, declared in model.inputs.items()})
        shapes, types = {name: _shape_of(value) for name, value in given.items()}, {}
        for name, declared in model.inputs.items():
            rank = len(shapes.get(name, ()) if declared.sizes is None else declared.sizes)
            labels = {axis: label or default_label(name, axis) for axis, label in declared.open_axes(rank).items()}
            sizes = dict(enumerate(declared.sizes or ())) | labels
            types[name] = TensorType(declared.dtype, given_shape(name, sizes.values(), None))
        return names, given, chosen_shapes(types, shapes, self._dynamic)

    def _given_for(self, graph: Graph) -> Mapping[str, Input]:
        return self._interface[1]

    def graph(self) -> Graph:
        _, given, shapes = self._interface
        values = {name: x for name, x in given.items() if not (isinstance(x, TensorType) or is_open(*shapes[name]))}
        return self._checked(graphc.onnx.load(self._path, shapes=shapes, values=values), given)

    def run(self, opt_level: int = 2, backend: str = "llvm", passes: Pipeline | None = None) -> dict[str, Array]:
        names, given, shapes = self._interface
        if not given.keys() >= set(names) or any(is_open(*shape) for shape in shapes.values()):
            if binding_axes(graph := self.graph()):
                return self._run_graph(graph, opt_level, backend, passes)
            given = {name: type for name, type in _input_types(graph).items() if name in names} | given
        function = api.compile(self._path, opt_level, backend, passes=passes)
        return _by_output(function, **{name: filled(value, self._rng) for name, value in given.items()})


def _by_output(function: Any, /, *args: object, **kwargs: object) -> dict[str, Array]:
    results = function(*args, **kwargs)
    return dict(zip(function.output_names, results if isinstance(results, tuple) else [results], strict=True))


def _input_types(graph: Graph) -> dict[str, TensorType]:
    return {name: node.tensor_type for name, node in zip(graph.input_names, graph.inputs)}


def _shape_of(given: Input) -> Shape:
    return given.shape if isinstance(given, TensorType) else np.shape(given)


def _at(given: Input, sizes: Sizes) -> Input:
    return given.with_shape([substitute(n, sizes) for n in given.shape]) if isinstance(given, TensorType) else given


def _stand_in(given: Input) -> object:
    """A type as an array that takes no memory."""
    return np.broadcast_to(np.zeros((), given.dtype), given.shape) if isinstance(given, TensorType) else given


class _PythonSource(Source):
    def __init__(
        self, path: str, function: Callable[..., object], inputs: Sequence[str], seed: int, dynamic: Dynamic
    ) -> None:
        super().__init__(path, inputs, seed, dynamic)
        self._function = function
        self._open_named_sizes()
        self._args = [filled(_at(given, self.sizes), self._rng) for given in self._ordered]
        self._kwargs = {name: filled(_at(given, self.sizes), self._rng) for name, given in self._named.items()}

    @property
    def _callee(self) -> Callable[..., object]:
        """What has the names of the parameters."""
        return self._function.forward if is_module(self._function) else self._function  # type: ignore[attr-defined]

    def _open_named_sizes(self) -> None:
        """A name in an input's type opens that axis. No two get the same example, which the trace might rely on."""
        types = [x for x in (*self._ordered, *self._named.values()) if isinstance(x, TensorType) and x.is_open]
        if not types:
            return
        if isinstance(self._dynamic, bool):
            raise GraphcError(f"--dynamic true or false cannot go with {types[0]}, which names the axes to open")
        with _running_user_code():
            arguments = inspect.signature(self._callee).bind(*self._ordered, **self._named).arguments | self._named
        opened = {name: x for name, x in arguments.items() if isinstance(x, TensorType) and x.is_open}
        if len(opened) < len(types):
            raise GraphcError(f"an input with open sizes needs a parameter of its own in {self._path}, not *args")
        self._dynamic = axes = named_axes(self._dynamic)
        for name, type in opened.items():
            for axis, size in enumerate(type.shape):
                if isinstance(atom := lone_atom(size), Symbol):
                    axes.setdefault(name, {})[axis] = atom.name
                elif is_open(size):
                    raise ShapeError(f"each size of a function's input is a number or a name, not {size}")
        for name, size in typical_sizes(type.shape for type in types).items():
            self.sizes[name] = next(n for n in itertools.count(size, size // 2) if n not in self.sizes.values())

    def _given_for(self, graph: Graph) -> Mapping[str, Input]:
        """Ints and bools are static, and so are not among the graph's inputs."""
        ordered = [value for value in self._args if not isinstance(value, int)]
        return dict(zip(graph.input_names, ordered)) | self._kwargs

    def untraced(self) -> Callable[[], object]:
        return partial(_without_tracing(self._function), *self._args, **self._kwargs)

    def graph(self) -> Graph:
        traced = trace(self._function, backend="interpreter", dynamic=self._dynamic)
        with _running_user_code():
            return traced.graph(*self._args, **self._kwargs)

    def as_called(self) -> tuple[Graph, list[Array]] | None:
        traced = TracedFunction(self._function, 2, "interpreter", None, True, self._dynamic)
        with _running_user_code():
            graph, captured = graph_as_called(traced, *self._args, **self._kwargs)
        return (graph, self.arrays(graph, captured)) if captured else None

    def run(self, opt_level: int = 2, backend: str = "llvm", passes: Pipeline | None = None) -> dict[str, Array]:
        traced = trace(self._function, opt_level, backend, passes=passes, dynamic=self._dynamic)
        before = [(x, x.copy()) for x in (*self._args, *self._kwargs.values()) if isinstance(x, np.ndarray)]
        with _running_user_code():
            returned = [leaf for leaf in leaves(traced(*self._args, **self._kwargs)) if leaf is not None]
            results = list(map(np.asarray, returned))
        for leaf, array in zip(returned, results):
            if array.dtype.name not in ALL_DTYPE_NAMES:
                raise GraphcError(
                    f"{self._path} returns {reprlib.repr(leaf)}, but only numbers and arrays can be shown"
                )
        results += [x for x, old in before if not same_bits(x, old) and not any(x is leaf for leaf in returned)]
        return {f"output{position}": array for position, array in enumerate(results)}


class _PyTorchSource(_PythonSource):
    def _given_for(self, graph: Graph) -> Mapping[str, Input]:
        given = [value for value in (*self._args, *self._kwargs.values()) if isinstance(value, np.ndarray)]
        return dict(zip(graph.input_names, given))

    def untraced(self) -> Callable[[], object]:
        args, kwargs = front_end().tensors.with_tensors((self._args, self._kwargs))
        return partial(sys.modules["torch"].no_grad()(_without_tracing(self._function)), *args, **kwargs)

    def graph(self) -> Graph:
        if isinstance(self._function, type):
            raise GraphcError(f"{self._function.__name__} is a class; name an instance, such as net = Net().eval()")
        with _running_user_code():
            return front_end().TracedModule(self._function, dynamic=self._dynamic).graph(*self._args, **self._kwargs)

    def as_called(self) -> None:
        return None

    def run(self, opt_level: int = 2, backend: str = "llvm", passes: Pipeline | None = None) -> dict[str, Array]:
        graph = self.graph()
        return _by_output(api.compile(graph, opt_level, backend, passes=passes), *self.arrays(graph))


def _without_tracing(function: Callable[..., object]) -> Callable[..., object]:
    return inspect.unwrap(function, stop=lambda wrapper: not isinstance(wrapper, TracedFunction))


def _load_function(path: Path, name: str) -> Callable[..., object]:
    """Imports the file as its folder's other modules would, so its `__main__` block does not run."""
    module_name = f"{path.stem}_source" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(module_name, path.absolute())
    if not (path.is_file() and spec and spec.loader):
        raise GraphcError(f"cannot read {path}: there is no such Python file")
    sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.absolute().parent))
    arguments, sys.argv = sys.argv, [str(path)]  # the command's own would confuse a script's parser
    try:
        with _running_user_code():
            spec.loader.exec_module(module)
    finally:
        sys.argv = arguments
    function: object = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module_name]
        raise GraphcError(f"{path} has no function {name!r}; it defines: {', '.join(own) or 'none'}")
    return function


@contextmanager
def _running_user_code() -> Iterator[None]:
    """What it prints stays out of the results, and what it raises becomes a GraphcError at its line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (GraphcError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        wrapped = GraphcError(f"{type(error).__name__}: {error}")
        wrapped.origin = raised_at(error)
        if wrapped.origin is None and isinstance(error, TypeError) and "argument" in str(error):
            wrapped = GraphcError(f"{error}; give each input with -i, as in -i 'float32[8,3]'")
        raise wrapped from error
