"""Lowers the op `lapack` to a loop over the stack that calls the routine."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from graphc import ops
from graphc.ir import BOOL, FLOAT64, INT32, INT64, Node, TensorType, real_dtype
from graphc.ir.sizes import hint, least
from graphc.ops.lapack import NO_MEMORY, address_of, call_of, lapack
from graphc.ops.lapack.routines import ROUNDED_UP, Argument, Call, LengthOf, Matrix, Workspace

from ..kernels.lowering import Lowering, Operand
from ..kernels.registry import LOWERINGS, Standalone
from ..loops.foreign import PROCESS, foreign_library
from ..loops.index import Index
from ..loops.index_values import index_value
from ..loops.ir import POINTER, Value
from ..memory.arena import ALIGNMENT
from ..memory.regions import Region
from .emitters.kernel import KernelBuilder

_LAPACK = foreign_library("lapack", address_of)
_MAX_INTEGER = 2**31 - 1
_LARGEST_NUMBER = 16
_CYCLES_OF_A_CALL = 500


def _lower(lowering: Lowering, node: Node, operands: Sequence[Operand], results: Sequence[Region]) -> None:
    call, given = call_of([x.tensor_type for x in node.operands], **node.attrs)
    *homes, info = results
    stacks = {m: home if _is_by_columns(home) else Region.of(home.type) for m, home in zip(call.results, homes)}
    for matrix, operand, x in zip(given, operands, node.operands):
        if matrix is call.pivots:
            operand = lowering.compute(_clamped, operand)
        if matrix not in (*call.results, *call.destroyed) and _is_by_columns(lowering.region(operand)):
            stacks[matrix] = lowering.region(operand)
        else:
            lowering.copy(operand, stacks.setdefault(matrix, Region.of(TensorType(x.dtype, x.shape))))
    for matrix in (each for each in call.results if each not in given):  # a routine that fails may not write them
        lowering.copy(ops.full(stacks[matrix].shape, 0, stacks[matrix].dtype), stacks[matrix])
    if info.type.size:
        kernel = KernelBuilder([info.buffer, *(stacks[m].buffer for m in (*call.results, *call.destroyed))])
        _CallWriter(kernel, call, stacks, info).write()
        work = sum(x.size for x in node.operands) * least(given[0].rows, given[0].columns)
        lowering.run(kernel.launch(hint(work) + hint(info.type.size) * _CYCLES_OF_A_CALL, work=work))
    for matrix, home in zip(call.results, homes):
        lowering.copy(stacks[matrix], home)


def _is_by_columns(stack: Region) -> bool:
    return stack._replace(shape=stack.shape[-3:], strides=stack.strides[-3:]).is_dense


def _clamped(pivots: Node) -> Node:
    return ops.minimum(ops.maximum(pivots, 1), ops.astype(ops.size(value=pivots.shape[-2]), INT32))


class _CallWriter:
    def __init__(self, kernel: KernelBuilder, call: Call, stacks: Mapping[Matrix, Region], info: Region) -> None:
        self._kernel, self._builder = kernel, kernel.builder
        self._call, self._stacks, self._info = call, stacks, info

    def write(self) -> None:
        builder = self._builder
        if self._info.type.is_open:
            with builder.when(builder.const(self._info.type.size).equals(0)):
                builder.finish()
        for size in {size: None for matrix in self._stacks for size in (matrix.rows, matrix.columns)}:
            self._give_up_if(builder.const(size) > _MAX_INTEGER)
        lengths = self._lengths()
        with self._allocated(lengths) as memory, self._each_place() as place:
            self._invoke(place, memory, lengths)
        builder.finish()

    def _lengths(self) -> dict[Workspace, Value]:
        """The routine is asked once for the whole stack."""
        builder, workspaces = self._builder, self._call.workspaces
        lengths = {each: builder.const(each.length) for each in workspaces if each.length is not None}
        if asked := [each for each in workspaces if each.length is None]:
            answers = {each: self._stored(builder.const(0, real_dtype(each.dtype))) for each in workspaces}
            self._invoke([Index()] * len(self._info.shape), answers, dict.fromkeys(asked, builder.const(-1)))
            for each in asked:
                answer = builder.load(answers[each], real_dtype(each.dtype)).to(FLOAT64) * ROUNDED_UP + 1
                self._give_up_if((answer < 0) | (answer > _MAX_INTEGER))
                lengths[each] = answer.to(INT64)
        return lengths

    @contextmanager
    def _allocated(self, lengths: Mapping[Workspace, Value]) -> Iterator[dict[Workspace, Value]]:
        """On the heap, since the arena is planned before the routine can be asked."""
        if not lengths:
            yield {}
            return
        builder = self._builder
        sizes = ((length * each.dtype.itemsize + ALIGNMENT) & -ALIGNMENT for each, length in lengths.items())
        *starts, total = itertools.accumulate(sizes, initial=builder.const(0))
        block = PROCESS.call(builder, "aligned_alloc", ALIGNMENT, total, result=POINTER)
        self._give_up_if(block.bits_as(INT64).equals(0))
        yield {each: builder.offset(block, start, BOOL) for each, start in zip(lengths, starts)}
        PROCESS.call(builder, "free", block)

    @contextmanager
    def _each_place(self) -> Iterator[list[Index]]:
        with ExitStack() as loops:
            yield [loops.enter_context(self._kernel.count(size)) for size in self._info.shape]

    def _give_up_if(self, condition: Value) -> None:
        if condition.op != "const" or condition.detail[0]:
            with self._builder.when(condition, unlikely=True):
                with self._each_place() as place:
                    self._builder.store(self._address(self._info, place), self._builder.int32(NO_MEMORY))
                self._builder.finish()

    def _invoke(
        self, place: Sequence[Index], memory: Mapping[Workspace, Value], lengths: Mapping[Workspace, Value]
    ) -> None:
        builder = self._builder

        def reference(argument: Argument) -> Value:
            match argument:
                case Matrix():
                    return self._address(self._stacks[argument], place)
                case Workspace():
                    return memory[argument]
                case LengthOf(workspace):
                    return self._stored(lengths[workspace].to(INT32))
                case str():
                    return self._stored(builder.const(ord(argument), np.uint8))
            return self._stored(builder.const(argument, getattr(argument, "dtype", INT32)))

        _LAPACK.call(builder, self._call.name, *map(reference, self._call.arguments), self._address(self._info, place))

    def _stored(self, value: Value) -> Value:
        self._builder.store(slot := self._builder.scratch(_LARGEST_NUMBER), value)
        return slot

    def _address(self, stack: Region, place: Sequence[Index]) -> Value:
        start = index_value(self._builder, stack.locate([*place, *[Index()] * (len(stack.shape) - len(place))]))
        return self._builder.offset(self._kernel.pointer(stack.buffer), start, stack.dtype)


LOWERINGS[lapack] = Standalone(_lower)
