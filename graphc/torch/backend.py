"""The back end of `torch.compile(model, backend="graphc")`, for AOTAutograd's forward and backward graphs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from graphc import ops
from graphc.errors import GraphcError
from graphc.execution import Action, CallPlan, Executable, Miss, build
from graphc.execution.dispatch import Dispatcher, Variant
from graphc.execution.opening import Opening, OpeningPolicy
from graphc.execution.per_shape import takes_open_sizes
from graphc.execution.schedules import with_schedules
from graphc.ir import BOOL, Format, Kind, Node, TensorType, ancestors
from graphc.ir.sizes import assuming

from . import decompositions, tensors
from .importer import Importer, refuse_unknown_ops
from .operators.gradients import UNREAD
from .program import Program
from .sizes import Sizes

_OPTIONS = {"opt_level": 2, "backend": "llvm", "passes": None, "schedules": None}


def backend(module: Any, example_inputs: Sequence[object], *, options: Mapping[str, Any] | None = None) -> Any:
    """`options` may hold `opt_level`, `backend`, `passes` and `schedules`, as `graphc.trace` takes them."""
    from torch._dynamo.backends.common import aot_autograd

    if unknown := (options or {}).keys() - _OPTIONS.keys():
        raise GraphcError(f"graphc has no option {min(unknown)!r}; it has: {', '.join(_OPTIONS)}")
    given: dict[str, Any] = {**_OPTIONS, **(options or {})}
    settings = given["opt_level"], with_schedules(given["backend"], given["schedules"]), given["passes"]

    def compiler(graph: Any, _: object) -> Callable[[list[object]], object]:
        refuse_unknown_ops(graph)
        compiled = _CompiledGraph(graph, *settings)

        def call(arguments: list[object]) -> object:
            return compiled(*arguments)

        call._boxed_call = True  # type: ignore[attr-defined]
        return call

    table = decompositions.for_autograd()
    compile = aot_autograd(fw_compiler=compiler, partition_fn=_partitioned, decompositions=table)
    return compile(module, example_inputs)


def _partitioned(joint: Any, inputs: object, *, num_fwd_outputs: int, **options: Any) -> tuple[Any, Any]:
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    for call in joint.graph.nodes:
        for position in UNREAD.get(getattr(call.target, "_opname", ""), ()):
            call.update_arg(position, call.args[1])  # a tensor that is saved anyway takes its place
    joint.graph.eliminate_dead_code()
    forward, backward = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
    forward.meta["first_saved"] = num_fwd_outputs
    return forward, backward


class _Specialisation(Variant):
    def __init__(self, plan: CallPlan, executable: Executable) -> None:
        self.plan, self.executable = plan, executable


class _CompiledGraph(Dispatcher[_Specialisation]):
    """It is compiled at its first call, when the layout of its inputs is known. Dynamo has guarded all else."""

    def __init__(self, module: Any, opt_level: int, backend: str, passes: Any) -> None:
        super().__init__()
        self._module, self._settings = module, (opt_level, backend, passes)
        self._policy = OpeningPolicy(True, takes_open_sizes(*self._settings), warns=False)

    def _first_call(self, args: tuple[Any, ...], kwargs: dict[str, object], miss: Miss) -> object:
        program, plan = self._policy.first_success(functools.partial(self._converted, args)), CallPlan(len(args))
        inputs = iter(enumerate(program.graph.inputs))
        for place, value in enumerate(args):
            register = plan.add(Action.ARGUMENT, detail=place)
            if isinstance(value, torch.Tensor):
                position, node = next(inputs)
                tensors.feed(plan, register, value, node.tensor_type, position, "")
            elif _is_size(value):
                plan.add(Action.FEED_SIZE, register, detail=next(inputs)[0])
            else:
                tensors.require(plan, register, value, "")
        plan.result = plan.add(Action.TUPLE, *program.run(plan))
        plan.signature = program.signature  # a size that is fixed has no other guard
        self._prefer(variant := _Specialisation(plan, build(program.graph, *self._settings)))
        return self._follow(variant, args)

    def _converted(self, args: Sequence[Any], opening: Opening) -> Program:
        inputs, values, pairs = list[Node](), list[Any](), list[tuple[object, int]]()
        for call, value in zip(self._module.graph.find_nodes(op="placeholder"), args, strict=True):
            if isinstance(value, torch.Tensor):
                tensors.check_tensor(value, "an input")
                type, theirs = tensors.stored_type(value), call.meta["val"].shape
            elif _is_size(value):
                type, theirs = TensorType(BOOL, (0, value)), (0, call.meta.get("val", value))
            else:
                values.append(value)
                continue
            labels = {axis: _label(size) for axis, size in enumerate(theirs) if isinstance(size, torch.SymInt)}
            inputs.append(node := ops.input(type=opening.type_of(call.name, type, labels), name=call.name))
            values.append(ops.in_format(node, Format.DEFAULT) if isinstance(value, torch.Tensor) else node.shape[1])
            pairs += zip(theirs, node.shape)
        opening.assumptions.hints = {name: max(size, 1) for name, size in opening.assumptions.examples.items()}
        with assuming(opening.assumptions):
            importer = Importer(Sizes(pairs))
            results = self._laid_out(importer.convert(self._module, values))
            return Program("compiled", inputs, importer.draws, results)

    def _laid_out(self, results: list[Any]) -> list[tuple[Any, object]]:
        """As `Program` takes them. What only the backward graph reads need not have PyTorch's strides."""
        examples = [getattr(x, "meta", {}).get("val") for x in self._module.graph.output_node().args[0]]
        images = _images(results)
        for place in range(self._module.meta.get("first_saved", len(results)), len(results)):
            if isinstance(examples[place], torch.Tensor):
                format = Format.NHWC if results[place] in images else Format.DEFAULT
                results[place], examples[place] = ops.in_format(results[place], format), None
        return list(zip(results, examples))


def _is_size(value: object) -> bool:
    return type(value) is int and value >= 0


def _label(size: torch.SymInt) -> str:
    return str(size.node.expr) if size.node.expr.is_Symbol else ""


def _images(results: Sequence[object]) -> set[Node]:
    """What convolutions read and write, and what follows from that. It is best stored with the channels last."""
    found: set[Node] = set()
    for node in ancestors(x for x in results if isinstance(x, Node)):
        is_image = not isinstance(node.type, TensorType) or node.ndim == 4
        if is_image and (node.op.prefers or not found.isdisjoint(node.operands)):
            found.add(node)
            found.update(node.operands[:1] if node.op.kind is Kind.CONTRACTION and node.op.prefers else ())
    return found
