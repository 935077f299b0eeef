"""Lowers `pure_callback` to a kernel that takes the GIL and calls Python.

The kernel describes its arrays in words: the callback's number, how many operands and how many arrays in all there are,
and then for each its address, its dtype, its rank and its sizes. The number is part of the cache's key, so cached code
always names the callback that its graph holds in this process.
"""

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphc.ir import BOOL, DTYPE_NAMES, INT32, INT64, Array, Node, TensorType, as_dtype
from graphc.ops.callbacks import Callback, pure_callback

from ..kernels.lowering import Lowering, Operand
from ..kernels.registry import LOWERINGS, Standalone
from ..loops.builder import Builder, Variable
from ..loops.foreign import PROCESS, foreign_library
from ..loops.ir import Value
from ..memory.regions import Region
from .emitters.kernel import KernelBuilder

_CYCLES = 50_000
_WRITABLE = 0x200
_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_DTYPES = [as_dtype(name) for name in DTYPE_NAMES]


def _arrays_at(words: Iterator[int]) -> Iterator[Array]:
    while True:
        address, dtype, rank = itertools.islice(words, 3)
        type = TensorType(_DTYPES[dtype], tuple(itertools.islice(words, rank)))
        yield np.ndarray(type.shape, type.dtype, _memory_at(address, type.nbytes, _WRITABLE))


def _answer(address: int) -> None:
    """No view of the call's memory is left in a variable, where an exception's traceback would keep it."""
    start = ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))

    def arrays(wanted: int) -> Iterator[Array]:
        words = map(start.__getitem__, itertools.count(1))
        bounds = 0, next(words), next(words)
        return itertools.islice(_arrays_at(words), *bounds[wanted : wanted + 2])

    results = Callback.living[start[0]].answer([x.copy() for x in arrays(0)], list(map(TensorType.of, arrays(1))))
    for home, result in zip(arrays(1), results, strict=True):
        home[...] = result


_OBJECTS = foreign_library("python", lambda name: id(_answer))


def _in_memory(builder: Builder, words: Sequence[Value]) -> Value:
    start = builder.scratch(len(words) * INT64.itemsize)
    for position, word in enumerate(words):
        builder.store(builder.offset(start, position, INT64), word)
    return start


def _lower(lowering: Lowering, node: Node, operands: Sequence[Operand], homes: Sequence[Region]) -> None:
    given, results = (
        [region if region.is_dense else Region.of(region.type) for region in map(lowering.region, regions)]
        for regions in (operands, homes)
    )
    for operand, region in zip(operands, given):
        lowering.copy(lowering.region(operand), region)
    kernel = KernelBuilder([region.buffer for region in results], BOOL)
    builder = kernel.builder
    words = list(map(builder.const, (node.attrs.function.number, len(given), len(given) + len(results))))
    for region in (*given, *results):
        numbers = _DTYPES.index(region.dtype), len(region.shape), *region.shape
        words.append(builder.offset(kernel.pointer(region.buffer), builder.const(region.offset), region.dtype))
        words += map(builder.const, numbers)
    builder.finish(_call_python(builder, _in_memory(builder, words)))
    lowering.run(replace(kernel.launch(_CYCLES), check=node))
    for result, home in zip(results, homes):
        lowering.copy(result, home)


def _call_python(builder: Builder, words: Value) -> Value:
    """Gives whether it raised. The exception then stays set, for the entry to pass on."""
    state = PROCESS.call(builder, "PyGILState_Ensure", result=INT32)
    address, outcome = PROCESS.call(builder, "PyLong_FromVoidPtr", words, result=INT64), Variable(builder.const(0))
    with builder.when(address.differs(0)):
        arguments = _OBJECTS.symbol(builder, "answer"), _in_memory(builder, [address]), 1, 0
        outcome.set(PROCESS.call(builder, "PyObject_Vectorcall", *arguments, result=INT64))
    for reference in (address, outcome.get()):
        PROCESS.call(builder, "Py_DecRef", reference)
    PROCESS.call(builder, "PyGILState_Release", state)
    return outcome.get().equals(0)


LOWERINGS[pure_callback] = Standalone(_lower)
