"""Small ONNX models from text, and ONNX Runtime as the reference for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import graphc

onnxruntime.disable_telemetry_events()


def model_of(text, opset=20, **initializers):
    """`text` is ONNX's own syntax, from the graph's signature on."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> test {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    return model


def normal(*shape, seed=0):
    return np.random.default_rng((seed, *shape)).standard_normal(shape).astype(np.float32)


def run_onnxruntime(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return session.run(None, {value.name: np.asarray(x) for value, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_results(actual, expected, tolerance=1e-5):
    actual = actual if isinstance(actual, tuple | list) else [actual]
    for found, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(found, wanted, strict=True)


def assert_like_onnxruntime(model, *inputs, backend, tolerance=1e-5):
    compiled = graphc.onnx.compile(model, backend=backend)
    assert_results(compiled(*inputs), run_onnxruntime(model, *inputs), tolerance)
    return compiled


def op_names(graph):
    return [node.op.name for node in graph.nodes if node.op.name != "constant"]
