"""The loop IR's interpreter agrees with native code, and reports undefined behaviour."""

import ctypes
import itertools

import numpy as np
import pytest

from graphc.backends.llvm.emit import emit_module
from graphc.backends.llvm.jit import Library, compile_object
from graphc.backends.loops.builder import Builder, Variable
from graphc.backends.loops.interpreter import ARITHMETIC, INSTRUCTIONS, ExecutionError, Interpreter
from graphc.backends.loops.ir import POINTER
from graphc.backends.loops.pointers import allocate, read_only
from graphc.backends.loops.verifier import SIGNATURES, verify
from graphc.ir import BOOL, DTYPE_NAMES, FLOAT32, FLOAT64, INT32, INT64, as_dtype, is_float, is_half
from graphc.target import host_target

DTYPES = [as_dtype(name) for name in DTYPE_NAMES]
KINDS = {"float": "f", "int": "iu", "number": "iuf", "bits": "biu", "ordered": "biuf"}
FLOATS = [0.0, -0.0, 0.3, -0.7, 1.0, 1.5, 2.5, -3.5, 100.25, 1e-40, 3e38, np.inf, -np.inf, np.nan, 7.0, -1.0]
EXACT = "add", "sub", "mul", "div", "neg", "abs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign"
COUNT = len(FLOATS)


def samples(dtype, seed):
    rng = np.random.default_rng(seed)
    if is_float(dtype) or dtype == BOOL:
        with np.errstate(over="ignore"):
            return rng.permutation(np.array(FLOATS if is_float(dtype) else [0, 1] * (COUNT // 2)).astype(dtype))
    limits = np.iinfo(dtype)
    wide = rng.integers(limits.min, limits.max, COUNT - 6, dtype)
    return rng.permutation(np.concatenate([wide, np.array([limits.min, limits.max, 0, 1, 2, 7], dtype)]))


class Comparison:
    """One function of many small cases, each of which stores its result. LLVM is slow to start."""

    def __init__(self):
        self.builder = Builder("f", exported=True)
        self.functions = [self.builder.function]
        self._source, self._target = self.builder.param(POINTER), self.builder.param(POINTER)
        self._data, self._results, self._size = bytearray(), [], 0

    def pointer(self, array):
        self._data += array.tobytes()
        return self.builder.offset(self._source, len(self._data) - array.nbytes, BOOL)

    def keep(self, label, value, count=0, ulp=0):
        self.builder.store(self.builder.offset(self._target, self._size, BOOL), value, count)
        self._results.append((label, value.dtype, count or value.lanes, self._size, ulp))
        self._size += (count or value.lanes) * value.dtype.itemsize

    def each(self, label, function, *arrays, ulp=0):
        """As vectors, and as scalars."""
        for lanes in COUNT, 1:
            operands = [self.builder.load(self.pointer(array), array.dtype, lanes) for array in arrays]
            self.keep(f"{label} of {arrays[0].dtype}[{lanes}]", function(*operands), ulp=ulp)

    def check(self):
        self.builder.finish()
        verify(self.functions)
        library = Library(compile_object(emit_module(self.functions, host_target()), host_target()), ["f"])
        source, native, emulated = np.array(self._data), np.zeros(self._size, np.uint8), allocate("out", self._size)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library["f"])(source.ctypes.data, native.ctypes.data)
        Interpreter(self.functions).call("f", read_only("in", bytes(self._data)), emulated)
        for label, dtype, count, start, ulp in self._results:
            found, wanted = (np.frombuffer(data, dtype, count, start) for data in (emulated.allocation.data, native))
            if ulp:
                limits = np.finfo(dtype)
                np.testing.assert_allclose(found, wanted, ulp * limits.eps, limits.smallest_normal, err_msg=label)
            else:
                assert list(map(repr, found)) == list(map(repr, wanted)), label


def test_every_instruction_has_a_signature_and_a_definition():
    assert {*ARITHMETIC, *INSTRUCTIONS} == {*SIGNATURES, "libm", "return"}


def arity(signature):
    return len(signature.types.partition("->")[0].split())


def defined_operands(op, dtype):
    arrays = [samples(dtype, seed) for seed in range(arity(SIGNATURES[op]))]
    if op.startswith("shift"):
        arrays[1] %= 8 * dtype.itemsize
    elif op in ("quot", "rem", "divide", "remainder"):
        arrays[1][(arrays[1] == 0) | (~arrays[1] == 0)] = 3
    elif op == "fma":  # where it makes no difference how often it rounds
        arrays = [np.arange(COUNT, dtype=dtype) - shift for shift in (1, 5, 9)]
    return arrays


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if not is_half(dtype)], ids=str)
def test_arithmetic_agrees_with_native_code(dtype):
    comparison = Comparison()
    b = comparison.builder
    for op in ARITHMETIC:
        if dtype.kind in KINDS.get(SIGNATURES[op].types.partition("[")[0], ""):
            ulp = 8 * (SIGNATURES[op].types.startswith("float") and op not in EXACT)
            comparison.each(op, lambda *xs, op=op: b.op(op, *xs), *defined_operands(op, dtype), ulp=ulp)
    comparison.check()


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize(("name", "count"), [("asin", 1), ("cbrt", 1), ("fmod", 2), ("nextafter", 2)])
def test_libm_agrees_with_numpy(name, count, dtype):
    arrays, b = [samples(dtype, seed) for seed in range(count)], Builder("f", dtype)
    verify([b.finish(b.pure("libm", tuple(b.param(dtype, COUNT) for _ in arrays), dtype, COUNT, name))])
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(*arrays)
    np.testing.assert_allclose(Interpreter([b.function]).call("f", *arrays), wanted, 8 * np.finfo(dtype).eps)


def test_casts_agree_with_native_code():
    comparison = Comparison()
    for source, result in itertools.permutations(DTYPES, 2):
        array = samples(source, 0)
        if source.itemsize == result.itemsize and BOOL not in (source, result):
            comparison.each(f"bits as {result}", lambda x, result=result: x.bits_as(result), array)
        if is_half(source) or is_half(result):
            legal = result == FLOAT32 or source in (FLOAT32, FLOAT64)
        else:
            legal = result != BOOL
        if legal:
            if is_float(source) and not is_float(result):
                array = np.linspace(-0.9 if result.kind == "u" else -128.9, 127.9, COUNT, dtype=source)
            comparison.each(f"cast to {result}", lambda x, result=result: x.to(result), array)
    comparison.check()


def test_vectors_and_memory_agree_with_native_code():
    comparison = Comparison()
    b = comparison.builder
    for dtype in DTYPES:
        first, second, flags = samples(dtype, 0), samples(dtype, 1), samples(BOOL, 2)
        x, y = (b.load(comparison.pointer(array), dtype, COUNT) for array in (first, second))
        comparison.each("where", b.where, flags, first, second)
        comparison.keep("splat", b.splat(b.extract(x, 3), 5))
        comparison.keep("insert", b.insert(x, 9, b.extract(y, 15)))
        comparison.keep("shuffle", b.shuffle(x, y, [31, 0, 16, 4, 4]))
        comparison.keep("short load", b.load(comparison.pointer(first[:3]), dtype, 8, 3))
        comparison.keep("short store", x, 11)
        comparison.keep("constant", b.const(first[:4], dtype))
    for flags in np.zeros(COUNT, bool), np.arange(COUNT) == 7:
        comparison.each("any", b.any, flags)
    b.store(cell := b.scratch(8), comparison.pointer(np.arange(3)))
    comparison.keep("stored pointer", b.load(b.offset(b.load(cell, POINTER), 2, INT64), INT64))
    comparison.keep("distance", b.offset(cell, 5, INT32).bits_as(INT64) - cell.bits_as(INT64))
    comparison.keep("null", b.const(0, POINTER).bits_as(INT64))
    b.effect("prefetch", [b.offset(cell, 2**40, BOOL)])
    comparison.check()


def test_control_flow_and_atomics_agree_with_native_code():
    comparison, callee = Comparison(), Builder("double", INT64)
    comparison.functions.append(callee.finish(callee.param(INT64) * 2))
    b = comparison.builder
    total, word = Variable(b.const(1)), b.scratch(8)
    for start, stop in (-2, 5), (3, 1):
        with b.loop(start, stop) as index:
            switch = b.switch(index)
            for number in 0, 3:
                with b.case(switch, number):
                    total.set(total.get() * 7 + number)
            with b.when(index < 2):
                total.set(total.get() + index)
            with b.otherwise():
                total.set(b.call("double", total.get(), result=INT64))
    comparison.keep("loops", total.get())
    b.effect("atomic_store", [word, b.const(5)])
    with b.forever():
        b.effect("pause")
        b.leave_if(b.effect("fetch_add", [word, b.const(3)], INT64) > 10)
    for old in 13, 14:
        comparison.keep("compare_swap", b.effect("compare_swap", [word, b.const(old), b.const(-1)], BOOL))
        comparison.keep("atomic_load", b.effect("atomic_load", [word], INT64))
    comparison.check()


def run(write):
    """`write` gets a builder, the constants 0 to 3 as int32, room for four more, and a vector with lane 1 unwritten."""
    b = Builder("f")
    source, target, scratch = b.param(POINTER), b.param(POINTER), b.scratch(16)
    for lane in 0, 2, 3:
        b.store(b.offset(scratch, lane, INT32), b.int32(lane))
    write(b, source, target, b.load(scratch, INT32, 4))
    verify([b.finish()])
    output = allocate("the output", 16)
    Interpreter([b.function]).call("f", read_only("the input", np.arange(4, dtype=INT32).tobytes()), output)
    return np.frombuffer(output.allocation.data, INT32).tolist()


def inside(context):
    with context:
        pass


def overwritten_pointer(b, source, target, x):
    b.store(target, source)
    b.store(b.offset(target, 7, BOOL), b.const(0, "uint8"))
    b.load(target, POINTER)


POISON = r"uses poison from f, line \d+, `.* = load.*unwritten memory in bytes 0..16 of scratch"
FAULTS = {
    "load past the end": (lambda b, s, t, x: b.load(b.offset(s, 1, INT32), INT32, 4), "4..20 of the input are out"),
    "load before the start": (lambda b, s, t, x: b.load(b.offset(s, -1, INT32), INT32), "-4..0 of the input are out"),
    "store past the end": (lambda b, s, t, x: b.store(b.offset(t, 4, INT32), b.int32(0)), "of the output are out"),
    "past scratch": (lambda b, s, t, x: b.store(b.scratch(4), b.const(0)), "0..8 of scratch memory are out"),
    "null": (lambda b, s, t, x: b.load(b.const(0, POINTER), INT32), "no allocation"),
    "forged pointer": (lambda b, s, t, x: b.load(s.bits_as(INT64).bits_as(POINTER), INT32), "no allocation"),
    "overwritten pointer": (overwritten_pointer, "hold no pointer"),
    "read-only": (lambda b, s, t, x: b.store(s, b.int32(0)), "the input is read-only"),
    "poison stored": (lambda b, s, t, x: b.store(t, x * 0 + 1), POISON),
    "poison picked": (lambda b, s, t, x: b.store(t, b.where(b.load(s, INT32, 4) > 0, x, 0)), POISON),
    "poison picks": (lambda b, s, t, x: b.store(t, b.where(x > 0, b.int32(1), 0)), POISON),
    "poison shuffled": (lambda b, s, t, x: b.store(t, b.shuffle(x, x, [0, 5])), POISON),
    "poison in a variable": (lambda b, s, t, x: b.store(t, Variable(x.to(FLOAT32)).get()), POISON),
    "poison branched on": (lambda b, s, t, x: inside(b.when(b.any(x < 0))), POISON),
    "poison as a bound": (lambda b, s, t, x: inside(b.loop(0, b.extract(x, 1).to(INT64))), POISON),
    "poison as an address": (lambda b, s, t, x: b.offset(s, b.extract(x, 1).to(INT64), INT32), POISON),
    "poison as a lane": (lambda b, s, t, x: b.extract(x, b.extract(x, 1).to(INT64)), POISON),
    "unwritten output": (lambda b, s, t, x: b.store(t, b.load(t, INT32)), "unwritten memory in bytes 0..4 of the out"),
    "unwritten atomic": (lambda b, s, t, x: b.effect("fetch_add", [t, b.const(1)], INT64), "unwritten memory"),
    "unset variable": (lambda b, s, t, x: b.store(t, b.effect("get", [b.reserve("variable", INT32)], INT32)), "never"),
    "float too large": (lambda b, s, t, x: b.store(t, b.const(2.0**31, FLOAT32).to(INT32)), "does not fit"),
    "NaN as an integer": (lambda b, s, t, x: b.store(t, b.const(np.nan, FLOAT64).to(INT64)), "does not fit"),
    "division by zero": (lambda b, s, t, x: b.op("divide", 1, b.load(s, INT32, 4)), "division by zero"),
    "index modulo zero": (lambda b, s, t, x: b.const(1).rem(0), "division by zero"),
    "division overflows": (lambda b, s, t, x: b.op("remainder", b.int32(-(2**31)), -1), "overflows"),
    "wide shift": (lambda b, s, t, x: b.int32(1) << 32, "shift of 32 bits by 32"),
    "negative shift": (lambda b, s, t, x: b.int32(1) >> -1, "shift of 32 bits by -1"),
    "lane": (lambda b, s, t, x: b.extract(b.load(s, INT32, 2), b.load(s, INT64)), "has no lane"),
    "unknown callee": (lambda b, s, t, x: b.call("g"), "no function is named g"),
}


@pytest.mark.parametrize(("plant", "message"), FAULTS.values(), ids=FAULTS)
def test_planted_fault(plant, message):
    with pytest.raises(ExecutionError, match=rf"^f, line \d+, `.*{message}"):
        run(plant)


@pytest.mark.parametrize(
    ("discard", "expected"),
    [
        (lambda b, s, t, x: b.store(t, b.shuffle(x + 1, x, [0, 2, 7, 7])), [1, 3, 3, 3]),
        (lambda b, s, t, x: b.store(t, b.where(b.load(s, INT32, 4).equals(1), 9, -x)), [0, 9, -2, -3]),
        (lambda b, s, t, x: b.store(t, b.insert(x, 1, b.extract(x, 3))), [0, 3, 2, 3]),
        (lambda b, s, t, x: b.store(t, x + 5, 1), [5, 0, 0, 0]),
    ],
    ids=["shuffle", "where", "insert", "short store"],
)
def test_poison_may_be_discarded(discard, expected):
    assert run(discard) == expected
