"""Small ONNX models from text, and ONNX Runtime as the reference for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import graphc

onnxruntime.disable_telemetry_events()


def model_of(text, opset=20, **initializers):
    """`text` is ONNX's own syntax, from the graph's signature on."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> test {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    return model


def one_node(op_type, opset, x, *constants, outputs=1, **attrs):
    """A model of one node, whose first input is fed."""
    x, names = np.asarray(x), ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    node = helper.make_node(op_type, ["x", *names], [f"y{i}" for i in range(outputs)], **attrs)
    graph = helper.make_graph(
        [node],
        op_type,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in zip(names, constants) if name],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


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
