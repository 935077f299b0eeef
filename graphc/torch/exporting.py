"""Runs a function once under `torch.export`, with stand-ins for the tensors of its arguments and of its state."""

import random
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch

from graphc import ops
from graphc.errors import GraphcError, OpenSizeError, Origin, TraceError
from graphc.execution.opening import Opening
from graphc.ir import TensorType
from graphc.ir.signature import typical_sizes
from graphc.ir.sizes import Assumptions, assuming, is_open
from graphc.locks import fork_proof_lock

from . import decompositions
from .arguments import Arguments
from .importer import Importer, innermost_line
from .program import Program
from .sizes import Sizes
from .state import HOOKS_OF_ALL_MODULES, PLAIN, Holder, State, unused_name
from .templates import Template, TemplateMaker
from .tensors import Strides, as_array, strides_of, type_of

is_exporting = ContextVar("is_exporting", default=False)
EXPORTING = fork_proof_lock()
"""An export puts stand-ins into the state for a while. Hold this to export, and to look at any state."""


class Export(NamedTuple):
    """The graph's inputs are the tensors of the arguments, and then those of the state. Both count as given."""

    program: Program
    result: Template
    stores: dict[int, dict[Any, Template | None]]
    """What the call changes in each holder; None is for what it removes. The arguments' holders come first."""
    written: dict[int, int]
    """For each input that the call writes to, the result that it gets."""
    strides: dict[int, Strides]
    """Of the inputs whose layout the export has relied on."""

    @property
    def first_output(self) -> int:
        """The first result that a template speaks of."""
        return len(self.written)

    def admits(self, inputs: Sequence[torch.Tensor]) -> bool:
        lie_alike = all(strides_of(inputs[position]) == strides for position, strides in self.strides.items())
        return lie_alike and self.program.admits([tuple(x.shape) for x in inputs])


def _with_stand_ins(value: Any, stand_ins: Mapping[int, torch.Tensor]) -> Any:
    if not isinstance(value, tuple):
        return stand_ins.get(id(value), value)
    items = [_with_stand_ins(item, stand_ins) for item in value]
    return value if all(a is b for a, b in zip(items, value)) else getattr(type(value), "_make", type(value))(items)


class _Recording:
    def __init__(
        self, function: Callable[..., object], keywords: Sequence[str], arguments: Arguments, state: State
    ) -> None:
        self._function, self._keywords, self._arguments, self._state = function, keywords, arguments, state
        self.tensors = [*(found.value for found in arguments.tensors), *state.tensors.values()]
        self._holders = [*(holder for holder, _ in arguments.holders), *state.holders]
        self.stores: dict[int, dict[Any, Template | None]] = {}

    def run(self, stand_ins: list[torch.Tensor]) -> list[object]:
        """Each holder has the state's contents in the meantime, and is as it was afterwards."""
        self.stores = {}
        count = len(self._arguments.tensors)
        own, shared = (
            {id(a): b for a, b in zip(self.tensors[part], stand_ins[part])}
            for part in (slice(count), slice(count, None))
        )
        given = [*stand_ins, *(found.value for found in self._arguments.containers)]
        maker = TemplateMaker({id(value): number for number, value in enumerate(given)}, self._state.objects)
        with _restoring(self._holders):
            for number, holder in enumerate(self._holders):
                swaps = own if number < len(self._arguments.holders) else shared
                holder.write({key: _with_stand_ins(value, swaps) for key, value in holder.contents.items()})
            before = [holder.read() for holder in self._holders]
            values = [_with_stand_ins(value, own) for value in self._arguments.values]
            positional = len(values) - len(self._keywords)
            with _without_outside_draws(), _forgetting(self._state.memoized), _unvalidated(), _DataAsDetach():
                result = self._function(*values[:positional], **dict(zip(self._keywords, values[positional:])))
            self.result = maker.of(result)
            for number, (holder, old) in enumerate(zip(self._holders, before)):
                if not _are_alike(old, new := holder.read()):
                    self.stores[number] = {
                        key: maker.of(value)
                        for key, value in new.items()
                        if key not in old or not _are_alike(old[key], value)
                    } | dict.fromkeys(old.keys() - new.keys(), None)
        return maker.outputs


@contextmanager
def _restoring(holders: Sequence[Holder]) -> Iterator[None]:
    before = [holder.read() for holder in holders]
    try:
        yield
    finally:
        for holder, contents in zip(holders, before):
            holder.write(contents)


@contextmanager
def _without_global_hooks() -> Iterator[None]:
    """They would also run on the modules that an export wraps the code in. The state brings them back for the code."""
    with _restoring([Holder(hooks, "") for hooks in HOOKS_OF_ALL_MODULES]):
        for hooks in HOOKS_OF_ALL_MODULES:
            hooks.clear()
        yield


class _DataAsDetach(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """`torch.export` loses track of `x.data`, which without gradients is `x.detach()`."""

    def __torch_function__(self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.data.__set__:
            raise TraceError("the code assigns to a tensor's .data; write to the tensor with copy_() instead")
        return args[0].detach() if function == torch.Tensor.data.__get__ else function(*args, **kwargs or {})


@contextmanager
def _without_outside_draws() -> Iterator[None]:
    """A compiled call would repeat the same numbers for ever."""

    def generators() -> object:
        _, words, *rest = np.random.get_state()
        return torch.default_generator.initial_seed(), random.getstate(), bytes(words), rest  # type: ignore[arg-type]

    before = generators()
    yield
    if generators() != before:
        raise TraceError("the code seeds a generator, or draws from Python's or NumPy's; do so outside the call")


@contextmanager
def _forgetting(memoized: Sequence[Any]) -> Iterator[None]:
    """What a cache learns in the meantime is made of stand-ins, which a later call in PyTorch must not get."""
    before = [function.cache_info().misses for function in memoized]
    try:
        yield
    finally:
        for function, misses in zip(memoized, before):
            if function.cache_info().misses != misses:
                function.cache_clear()


@contextmanager
def _unvalidated() -> Iterator[None]:
    """A distribution checks its parameters by branching on their values. `torch.compile` turns that off too."""
    distribution = torch.distributions.Distribution
    before = distribution._validate_args
    distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        distribution.set_default_validate_args(before)


def _are_alike(old: Any, new: Any) -> bool:
    """Whether it is of no use to put `new` in the place of `old`."""
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is dict:
        return list(old) == list(new) and all(_are_alike(value, new[key]) for key, value in old.items())
    if type(old) in (list, tuple):
        return len(old) == len(new) and all(map(_are_alike, old, new))
    return isinstance(old, weakref.ref) or (isinstance(old, PLAIN) and repr(old) == repr(new))


def export(
    function: Callable[..., object], keywords: Sequence[str], arguments: Arguments, state: State, opening: Opening
) -> Export:
    types = _input_types(arguments, state, opening)
    recording = _Recording(function, keywords, arguments, state)
    exported = _exported(recording, list(types.values()), {})
    # Whether `x.contiguous().add_(1)` writes to x depends on how x lies.
    strides = {position: strides_of(recording.tensors[position]) for position in _written(exported)}
    if any(strides.values()):
        exported = _exported(recording, list(types.values()), strides)
    program, written = _imported(exported, _name_of(function), types, opening.assumptions), _written(exported)
    return Export(program, recording.result, recording.stores, written, strides)


def _input_types(arguments: Arguments, state: State, opening: Opening) -> dict[str, TensorType]:
    """By name. Only the sizes of arguments may be open."""
    types: dict[str, TensorType] = {}
    for tensor, _, path in arguments.tensors:
        name = unused_name(path, types)
        types[name] = opening.type_of(name, type_of(tensor), dict.fromkeys(range(tensor.ndim), ""))
    if opening.has_tiny:
        raise OpenSizeError("PyTorch keeps no size of 0 or 1 open")
    for path, tensor in state.tensors.items():
        types[unused_name(path, types)] = type_of(tensor)
    return types


def _written(exported: Any) -> dict[int, int]:
    """As `Export.written`."""
    signature = exported.graph_signature
    targets = [spec.target for spec in signature.output_specs if spec.kind.name != "USER_OUTPUT"]
    if not set(targets) <= set(signature.user_inputs):
        raise TraceError("the code writes to a tensor that graphc cannot reach from the module or the function")
    return {signature.user_inputs.index(target): place for place, target in enumerate(targets)}


def _imported(exported: Any, name: str, types: Mapping[str, TensorType], assumptions: Assumptions) -> Program:
    signature = exported.graph_signature
    examples = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")]
    returned = [x.meta.get("val") if isinstance(x, torch.fx.Node) else x for x in exported.graph.output_node().args[0]]
    assumptions.hints = typical_sizes(type.shape for type in types.values()) | assumptions.hints
    with assuming(assumptions):
        inputs = [ops.input(type=type, name=path) for path, type in types.items()]
        fed = dict(zip(signature.user_inputs, inputs))
        values = [
            fed[spec.arg.name] if spec.arg.name in fed else ops.const(as_array(exported.constants[spec.target]))
            for spec in signature.input_specs
        ]
        sizes = Sizes(pair for example, node in zip(examples, values) for pair in zip(example.shape, node.shape))
        sizes.require_guards()
        importer = Importer(sizes)
        results = importer.convert(exported.graph_module, values)
        return Program(name, inputs, importer.draws, list(zip(results, returned)))


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _exported(recording: _Recording, types: Sequence[TensorType], strides: Mapping[int, Strides]) -> Any:
    class Recorded(torch.nn.Module):  # type: ignore[misc]
        def forward(self, x: list[torch.Tensor]) -> list[object]:
            return recording.run(x)

    examples = [
        torch.empty_strided(x.shape, own, dtype=x.dtype)
        if (own := strides.get(at))
        else torch.empty(x.shape, dtype=x.dtype)
        for at, x in enumerate(recording.tensors)
    ]
    axes = [{axis: torch.export.Dim.AUTO for axis, size in enumerate(t.shape) if is_open(size)} or None for t in types]
    with _quietly(), _without_global_hooks(), torch.inference_mode(False), torch.no_grad():
        token = is_exporting.set(True)
        try:
            exported = torch.export.export(Recorded(), (examples,), dynamic_shapes=(axes,) if any(axes) else None)
            return exported.run_decompositions(decompositions.for_export())
        except GraphcError:
            raise
        except Exception as error:
            raise _explained(error) from error
        finally:
            is_exporting.reset(token)


def _explained(error: Exception) -> Exception:
    message = f"torch.export raised {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    if "DataDependent" in type(error).__name__:
        message = 'the code depends on the values of a tensor; use torch.cond, or torch.compile(f, backend="graphc")'
    failure = TraceError(message)
    frames = traceback.extract_tb(error.__traceback__)
    failure.origin = innermost_line([Origin(frame.filename, frame.lineno or 0, frame.name) for frame in frames])
    return failure


@contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch warns of its own use of what it has deprecated."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        yield
