"""Runs a function once under `torch.export`, with stand-ins for the tensors of its arguments and of its state."""

import itertools
import random
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from graphc.ir.sizes import assuming, is_open
from graphc.locks import fork_proof_lock

from . import decompositions
from .arguments import Arguments
from .importer import Importer, innermost_line
from .program import Program
from .sizes import Sizes
from .state import PLAIN, State
from .templates import Template, TemplateMaker
from .tensors import as_array, check_tensor, type_of

is_exporting = ContextVar("is_exporting", default=False)
_EXPORTING = fork_proof_lock()


class Export(NamedTuple):
    """The graph's inputs are the tensors of the arguments, and then those of the state. Both count as given."""

    program: Program
    result: Template
    stores: dict[int, dict[Any, Template | None]]
    """What the call changes in each holder; None is for what it removes. The arguments' holders come first."""
    written: dict[int, int]
    """For each input that the call writes to, the result that it gets."""
    first_output: int
    """The first result that a template speaks of."""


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
        """The holders are as they were afterwards."""
        count = len(self._arguments.tensors)
        own, shared = (
            {id(a): b for a, b in zip(self.tensors[part], stand_ins[part])}
            for part in (slice(count), slice(count, None))
        )
        given = [*stand_ins, *(found.value for found in self._arguments.containers)]
        maker = TemplateMaker({id(value): number for number, value in enumerate(given)}, self._state.objects)
        try:
            for number, holder in enumerate(self._holders):
                swaps = own if number < len(self._arguments.holders) else shared
                holder.write({key: _with_stand_ins(value, swaps) for key, value in holder.contents.items()})
            before = [holder.read() for holder in self._holders]
            values = [_with_stand_ins(value, own) for value in self._arguments.values]
            positional = len(values) - len(self._keywords)
            generator = torch.default_generator.initial_seed(), _random_state()
            result = self._function(*values[:positional], **dict(zip(self._keywords, values[positional:])))
            if generator != (torch.default_generator.initial_seed(), _random_state()):
                raise TraceError(
                    "the code seeds a generator, or draws from Python's or NumPy's; do so outside the call"
                )
            self.result = maker.of(result)
            for number, (holder, old) in enumerate(zip(self._holders, before)):
                if not _are_alike(old, new := holder.read()):
                    self.stores[number] = {
                        key: maker.of(value)
                        for key, value in new.items()
                        if key not in old or not _are_alike(old[key], value)
                    } | dict.fromkeys(old.keys() - new.keys(), None)
        finally:
            for holder in self._holders:
                holder.write(holder.contents)
        return maker.outputs


def _random_state() -> object:
    _, words, *rest = np.random.get_state()
    return random.getstate(), bytes(words), rest  # type: ignore[arg-type]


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
    for path, tensor in state.tensors.items():
        check_tensor(tensor, path)
    types = {
        x.path: opening.type_of(x.path, type_of(x.value), dict.fromkeys(range(x.value.ndim), ""))
        for x in arguments.tensors
    }
    if opening.has_tiny:
        raise OpenSizeError("PyTorch keeps no size of 0 or 1 open")
    named = [*types.items(), *((path, type_of(tensor)) for path, tensor in state.tensors.items())]
    recording = _Recording(function, keywords, arguments, state)
    exported = _exported(recording, [type for _, type in named])
    examples = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")]
    specs = exported.graph_signature.input_specs
    own = [spec.arg.name for spec in specs if spec.kind.name == "USER_INPUT"]
    assumptions = opening.assumptions
    assumptions.hints = typical_sizes(type.shape for type in types.values()) | assumptions.hints
    with assuming(assumptions):
        inputs = [
            ops.input(type=type, name=name) for name, (_, type) in zip(_distinct(name for name, _ in named), named)
        ]
        fed = dict(zip(own, inputs))
        values = [
            fed[s.arg.name] if s.arg.name in fed else ops.const(as_array(exported.constants[s.target])) for s in specs
        ]
        sizes = Sizes(pair for example, node in zip(examples, values) for pair in zip(example.shape, node.shape))
        sizes.require_guards()
        results = (importer := Importer(sizes)).convert(exported.graph_module, values)
        returned = [
            x.meta.get("val") if isinstance(x, torch.fx.Node) else x for x in exported.graph.output_node().args[0]
        ]
        program = Program(_name_of(function), inputs, importer.draws, list(zip(results, returned)))
    changes = [spec for spec in exported.graph_signature.output_specs if spec.kind.name != "USER_OUTPUT"]
    for spec in changes:
        if spec.target not in own:
            raise TraceError("the code writes to a tensor that graphc cannot reach from the module or the function")
    written = {own.index(spec.target): place for place, spec in enumerate(changes)}
    return Export(program, recording.result, recording.stores, written, len(changes))


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        taken[next(own for count in itertools.count() if (own := name + "'" * count) not in taken)] = None
    return list(taken)


def _exported(recording: _Recording, types: Sequence[TensorType]) -> Any:
    class Recorded(torch.nn.Module):  # type: ignore[misc]
        def forward(self, x: list[torch.Tensor]) -> list[object]:
            return recording.run(x)

    examples = [torch.empty(tensor.shape, dtype=tensor.dtype) for tensor in recording.tensors]
    axes = [{axis: torch.export.Dim.AUTO for axis, size in enumerate(t.shape) if is_open(size)} or None for t in types]
    with _EXPORTING, _quietly(), torch.inference_mode(False), torch.no_grad():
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
