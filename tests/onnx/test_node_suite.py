"""The node tests that ship with the onnx package: each one passes on LLVM at O2, or is refused and listed."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import graphc
from graphc.errors import UnsupportedError

SHARDS = 32
MIN_PASSING = 1600
REFUSED = set(Path(__file__).with_name("refused.txt").read_text().split())
"""A test may leave this list, and must once it passes. None may join it."""

PLAIN_TYPES = {
    "BOOL",
    "FLOAT16",
    "BFLOAT16",
    "FLOAT",
    "DOUBLE",
    *(f"{u}INT{n}" for u in ("", "U") for n in (8, 16, 32, 64)),
}
RANDOM_OPS = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def is_eligible(case):
    graph = case.model.graph
    types = {
        onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type) for value in (*graph.input, *graph.output)
    }
    drops = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
    return types <= PLAIN_TYPES and not drops and RANDOM_OPS.isdisjoint(node.op_type for node in graph.node)


@cache
def eligible_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow on purpose while they compute their expected results
        return [case for case in load_model_tests(kind="node") if is_eligible(case)]


def as_arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def expected_of(case, inputs, outputs):
    if not case.name.startswith("test_dft_inverse"):
        return outputs
    # These were made by a float32 FFT, which left 1.9e-7 where the answer is 0, more than the tolerance allows.
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([exact.real, exact.imag], axis=-1).astype(np.float32)]


def fault_of(case):
    try:
        prepared = graphc.onnx.backend.prepare(case.model)
        for data in case.data_sets:
            inputs, outputs = map(as_arrays, data)
            Runner.assert_similar_outputs(
                expected_of(case, inputs, outputs), prepared.run(inputs), case.rtol, case.atol
            )
    except UnsupportedError as error:
        return None if case.name in REFUSED else f"is refused: {error}"
    except (AssertionError, graphc.GraphcError) as error:
        return f"fails: {error}"
    return "passes, so take it out of refused.txt" if case.name in REFUSED else None


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(shard):
    faults = [f"{case.name} {fault}" for case in eligible_cases()[shard::SHARDS] if (fault := fault_of(case))]
    assert not faults, "\n".join(faults)


def test_enough_cases_are_not_refused():
    assert sum(case.name not in REFUSED for case in eligible_cases()) >= MIN_PASSING
