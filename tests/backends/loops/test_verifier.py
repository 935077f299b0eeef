"""The loop IR's verifier accepts what the back end writes, and finds each kind of planted fault."""

import numpy as np
import pytest

from graphc.backends.cpu.runtime.entry import entry_function, interrupted_function
from graphc.backends.cpu.runtime.threads import parallel_function, worker_function
from graphc.backends.loops.builder import Builder, Variable
from graphc.backends.loops.half import convert_half
from graphc.backends.loops.ir import POINTER
from graphc.backends.loops.printer import format_function
from graphc.backends.loops.vector_math import FUNCTIONS
from graphc.backends.loops.verifier import verify
from graphc.errors import VerifyError
from graphc.ir import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, as_dtype

BFLOAT16 = as_dtype("bfloat16")


def test_the_entry_and_the_thread_pool():
    verify([entry_function(), interrupted_function(), parallel_function(), worker_function()])


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_the_math_library(dtype, fused, lanes):
    for name, function in FUNCTIONS.items():
        b = Builder(f"vector_{name}", dtype)
        operands = [b.param(dtype, lanes) for _ in range(2 if name in ("pow", "arctan2", "fmod") else 1)]
        verify([b.finish(function(*operands, fused=fused))])


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_conversions_of_half_precision(half):
    for source, result in (half, FLOAT32), (FLOAT32, half), (FLOAT64, half):
        b = Builder("convert", result)
        verify([b.finish(convert_half(b.param(source, 4), result))])


def after_its_block(b, p, x):
    with b.loop(0, 2):
        inner = b.load(p, FLOAT32)
    b.store(p, inner)


def index_after_its_loop(b, p, x):
    with b.loop(0, 2) as index:
        pass
    b.store(p, index)


def from_the_other_arm(b, p, x):
    with b.when(b.param(BOOL)):
        inner = b.load(p, FLOAT32)
    with b.otherwise():
        b.store(p, inner)


def before_its_definition(b, p, x):
    b.store(p, x + x)
    b.function.body.statements.reverse()


def twice(b, p, x):
    b.function.body.statements.append(x + x)


def inside(context, action=lambda: None):
    with context:
        action()


FAULTS = {
    "unknown": (lambda b, p, x: b.op("frobnicate", x), "no such instruction"),
    "too few operands": (lambda b, p, x: b.op("add", x), "types must be"),
    "too many operands": (lambda b, p, x: b.op("neg", x, x), "types must be"),
    "operands of a C function": (lambda b, p, x: b.pure("libm", (p,), FLOAT32, 4, "fmod"), "types must be"),
    "mixed dtypes": (lambda b, p, x: x + b.param(FLOAT64, 4), r"not float32\[4\] float64\[4\] -> float32\[4\]"),
    "mixed lanes": (lambda b, p, x: b.pure("add", (x, b.param(FLOAT32, 8)), FLOAT32, 4), "types must be"),
    "result": (lambda b, p, x: b.pure("less", (x, x), FLOAT32, 4), "types must be"),
    "float16 arithmetic": (lambda b, p, x: x.to(FLOAT16) + 1, "types must be"),
    "bfloat16 comparison": (lambda b, p, x: x.to(BFLOAT16) < 1, "types must be"),
    "bits of a float": (lambda b, p, x: x & x, "types must be"),
    "vector of pointers": (lambda b, p, x: b.load(p, POINTER, 2), "types must be"),
    "address": (lambda b, p, x: b.load(b.param(INT64), FLOAT32), "types must be"),
    "cast to bool": (lambda b, p, x: x.to(BOOL), "other than bool"),
    "half to an integer": (lambda b, p, x: x.to(FLOAT16).to(INT32), "half precision goes to float32"),
    "bitcast": (lambda b, p, x: x.bits_as(INT64), "widths must agree"),
    "load count": (lambda b, p, x: b.load(p, FLOAT32, 4, 5), "count must be"),
    "store count": (lambda b, p, x: b.store(p, x, 5), "count must be"),
    "shuffle": (lambda b, p, x: b.shuffle(x, x, [0, 8]), "must pick"),
    "extract": (lambda b, p, x: b.extract(x, 4), "lane must be in"),
    "insert": (lambda b, p, x: b.insert(x, -1, b.extract(x, 0)), "lane must be in"),
    "constant": (lambda b, p, x: x + b.const([1, 2], FLOAT32, 4), "one for each lane"),
    "set": (lambda b, p, x: Variable(x).set(x.to(FLOAT64)), "types must be"),
    "get of no variable": (lambda b, p, x: b.effect("get", [x], FLOAT32, 4), "a variable is"),
    "variable as a value": (lambda b, p, x: b.store(p, b.reserve("variable", FLOAT32)), "a variable is"),
    "after its block": (after_its_block, "operand 1 is not defined"),
    "index after its loop": (index_after_its_loop, "operand 1 is not defined"),
    "from the other arm": (from_the_other_arm, "operand 1 is not defined"),
    "before its definition": (before_its_definition, "operand 1 is not defined"),
    "from another function": (lambda b, p, x: b.store(Builder("g").param(POINTER), x), "operand 0 is not defined"),
    "twice": (twice, "defined twice"),
    "vector condition": (lambda b, p, x: inside(b.when(x < 0)), r"condition must be bool, not bool\[4\]"),
    "integer condition": (lambda b, p, x: inside(b.when(b.const(1))), "condition must be bool"),
    "loop bound": (lambda b, p, x: inside(b.loop(0, b.int32(3))), "bounds must be"),
    "selector": (lambda b, p, x: b.switch(x), "selector must be"),
    "break": (lambda b, p, x: inside(b.loop(0, 2), lambda: b.effect("break")), "outside any forever"),
    "callee": (lambda b, p, x: b.call(b.const(0)), "callee must be ptr"),
    "arguments": (lambda b, p, x: b.call("f", p), r"arguments must be ptr float32\[4\], not ptr"),
    "call's result": (lambda b, p, x: b.call("f", p, x, result=INT64), "result must be void, not int64"),
    "return": (lambda b, p, x: b.finish(x), "result must be nothing"),
}


@pytest.mark.parametrize(("plant", "message"), FAULTS.values(), ids=FAULTS)
def test_planted_fault(plant, message):
    b = Builder("f")
    plant(b, b.param(POINTER), b.param(FLOAT32, 4))
    with pytest.raises(VerifyError, match=f"^f, .*{message}"):
        verify([b.finish()])


def test_an_error_quotes_the_listing():
    b = Builder("f")
    p = b.param(POINTER)
    with b.when(b.param(BOOL)):
        b.store(p, b.const(1))
    with b.otherwise():
        b.store(p, b.const(2), 3)
    with pytest.raises(VerifyError, match=r"f, line 5, `store\(p0, 2, 3\)`"):
        verify([b.finish()])
    assert format_function(b.function).splitlines()[4].strip() == "store(p0, 2, 3)"


def test_returns_agree():
    b = Builder("f", FLOAT32)
    with b.when(b.param(BOOL)):
        b.finish(b.const(np.ones(4), FLOAT32))
    with pytest.raises(VerifyError, match="must end with a return"):
        verify([b.function])
    with pytest.raises(VerifyError, match=r"result must be float32, not float32\[4\]"):
        verify([b.finish(1.0)])


def test_names_are_distinct():
    with pytest.raises(VerifyError, match="two functions are named f"):
        verify([Builder("f").finish(), Builder("f").finish()])
