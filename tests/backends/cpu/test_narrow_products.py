"""Products of bytes, of 4-bit weights and of bfloat16, for every instruction set, against sums in 64 bits."""

import dataclasses

import ml_dtypes
import needs
import numpy as np
import pytest
from deployment.c_programs import run_built
from random_schedules import MACHINES, RandomScheduler

import graphc
from graphc import Graph, ops
from graphc.backends.cpu.emulator import emulate
from graphc.backends.cpu.lowering import lower
from graphc.backends.llvm.emit import emit_module
from graphc.backends.llvm.jit import compile_assembly
from graphc.ir import TensorType
from graphc.target import named_target

X86 = "vpmaddubsw", "pmaddwd"
TARGETS = {
    "avx2": dataclasses.replace(MACHINES["avx2"], dots=X86),
    "vnni": dataclasses.replace(MACHINES["avx512"], dots=("vpdpbusd", "vpdpwssd", "vdpbf16ps", *X86)),
    "sdot": dataclasses.replace(MACHINES["neon"], dots=("sdot", "bfdot")),
    "none": MACHINES["neon"],
}
RNG = np.random.default_rng(0)


def integers(dtype, *shape, most=None):
    """A third of them are at either end of the range, where a sum would saturate first."""
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if most is None else (-most, most)
    return np.clip(RNG.integers(2 * low - high, 2 * high - low, shape), low, high).astype(dtype)


def graph_of(function, *arrays):
    inputs = [ops.input(type=TensorType.of(array)) for array in arrays]
    return graphc.optimize(Graph(inputs, [function(*inputs)]))


def convolved(x, w, stride=1, padding=0, groups=1):
    x = np.pad(x.astype(np.int64), [(0, 0), (0, 0), *[(padding, padding)] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    pairs = zip(np.split(windows, groups, 1), np.split(w.astype(np.int64), groups))
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair, optimize=True) for pair in pairs], 1)


def matmul_case(rows, depth, columns, most=None, is_weight=True):
    a, b = integers("u1", *rows, depth), integers("i1", depth, columns, most=most)
    expected = a.astype(np.int64) @ b
    if is_weight:
        return graph_of(lambda a: ops.matmul_integer(a, ops.const(b)), a), [a], expected
    return graph_of(ops.matmul_integer, a, b), [a, b], expected


def conv_case(channels, outputs, size, taps, most=None, stride=1, groups=1):
    x, w = integers("u1", 1, channels, *size), integers("i1", outputs, channels // groups, taps, taps, most=most)
    geometry = {"strides": stride, "padding": taps // 2, "groups": groups}
    graph = graph_of(lambda x: ops.conv_integer(x ^ 1, ops.const(w), **geometry), x)
    return graph, [x], convolved(x ^ 1, w, stride, taps // 2, groups)


CASES = {
    "full range": lambda: matmul_case((2, 3), 16, 19),
    "seven bits": lambda: matmul_case((5,), 22, 16, most=64),
    "just over seven bits": lambda: matmul_case((2,), 8, 16, most=65),
    "two arguments": lambda: matmul_case((4,), 7, 9, is_weight=False),
    "one column": lambda: matmul_case((3,), 600, 1),
    "three channels": lambda: conv_case(3, 8, (5, 4), 3, stride=2),
    "halo": lambda: conv_case(8, 5, (3, 3), 3, most=64),
    "groups": lambda: conv_case(8, 6, (2, 3), 1, groups=2),
    "depthwise": lambda: conv_case(10, 10, (3, 4), 3, groups=10),
}


@pytest.mark.parametrize("case", CASES)
def test_products_of_bytes_are_exact(case):
    graph, arguments, expected = CASES[case]()
    np.testing.assert_array_equal(graphc.compile(graph, 0)(*arguments), expected)
    for seed, target in enumerate(TARGETS.values()):
        for scheduler in (None, RandomScheduler(seed, target)):
            np.testing.assert_array_equal(emulate(graph, target, scheduler)(*arguments)[0], expected)


def listing(graph, target):
    return str(lower(graph, target))


@pytest.mark.parametrize(("channels", "size"), [(33, (13, 18)), (64, (2, 60))])
def test_winograd_on_bytes_is_exact(channels, size):
    graph, arguments, expected = conv_case(channels, 64, size, 3)
    assert "int16x" in listing(graph, TARGETS["avx2"])
    np.testing.assert_array_equal(graphc.compile(graph, 0)(*arguments), expected)


def test_winograd_on_bytes_keeps_the_largest_sums():
    x, w = np.full((1, 128, 16, 16), 255, np.uint8), np.full((32, 128, 3, 3), -128, np.int8)
    for weight in (w, w // 2):  # the first has sums of over 26 bits
        graph = graph_of(lambda x, weight=weight: ops.conv_integer(x, ops.const(weight), padding=1), x)
        np.testing.assert_array_equal(graphc.compile(graph, 0)(x), convolved(x, weight, padding=1))


def bfloat16_case():
    a, b = (RNG.integers(-8, 8, shape).astype(ml_dtypes.bfloat16) for shape in [(3, 21), (21, 18)])
    expected = (a.astype(float) @ b.astype(float)).astype(a.dtype)
    return graph_of(lambda a: a @ ops.const(b), a), [a], expected


@pytest.mark.parametrize("target", TARGETS)
def test_products_of_bfloat16(target):
    graph, arguments, expected = bfloat16_case()
    assert (" dot(" in listing(graph, TARGETS[target])) == (target in ("vnni", "sdot"))
    np.testing.assert_array_equal(emulate(graph, TARGETS[target])(*arguments)[0], expected)


@pytest.mark.parametrize(
    ("cpu", "triple", "instructions"),
    [
        ("haswell", "x86_64-linux-gnu", ["vpmaddwd", "vpmaddubsw", "vfmadd"]),
        ("alderlake", "x86_64-linux-gnu", ["vpdpbusd", "vpdpbusd", "vfmadd"]),
        ("znver4", "x86_64-linux-gnu", ["vpdpbusd", "vpdpbusd", "vdpbf16ps"]),
        ("neoverse-v1", "aarch64-linux-gnu", ["sdot", "sdot", "bfdot"]),
    ],
)
def test_llvm_selects_the_instruction(cpu, triple, instructions):
    target = named_target(cpu, triple)
    for case, instruction in zip([CASES["full range"], CASES["seven bits"], bfloat16_case], instructions):
        assembly = compile_assembly(emit_module(lower(case()[0], target).functions, target), target)
        assert instruction in assembly
        assert ("vpmaddubsw" in assembly) == (instruction == "vpmaddubsw")


def test_arms_dots_give_the_same_under_emulation(tmp_path):
    graphs, arguments, expected = zip(CASES["full range"](), CASES["halo"](), bfloat16_case())
    results = run_built(tmp_path, graphs, arguments, [0] * 3, arm=True, cpu="neoverse-v1", find=needs.program)
    for (result,), wanted in zip(results, expected):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize(
    ("dtype", "span", "block", "zeros"), [("i1", (-8, 8), 16, 1), ("u1", (0, 16), 8, 16), ("i1", (-128, 128), 4, 5)]
)
def test_a_weight_in_blocks_is_decoded_as_it_is_read(dtype, span, block, zeros):
    x, q = RNG.standard_normal((3, 32), np.float32), RNG.integers(*span, (32, 27)).astype(dtype)
    scale, zero = RNG.random((32 // block, 27), np.float32), RNG.integers(0, zeros, (32 // block, 27)).astype(dtype)
    graph = graph_of(lambda x: x @ ops.dequantize(*map(ops.const, (q, scale, zero)), block=block), x)
    expected = x @ ((q - zero.repeat(block, 0).astype(float)) * scale.repeat(block, 0))
    assert ("shift_right" in listing(graph, TARGETS["avx2"])) == (span[1] <= 16)
    runs = [emulate(graph, target, RandomScheduler(0, target))(x)[0] for target in TARGETS.values()]
    for result in (graphc.compile(graph, 0)(x), *runs):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
