"""A small graph for each op. A new op needs a recipe in `graphc.testing`, or a line in SAMPLES."""

import numpy as np
import pytest

from graphc import Graph, ops, testing
from graphc.ir import OPS, TensorType, as_dtype, evaluate_graph, is_float


def well_conditioned(a):
    return a @ ops.matrix_transpose(a) + ops.const(np.eye(3), a.dtype)


def finite(a):
    return ops.where(ops.abs(a) < 1e3, a, 1)


def classes(label):
    return ops.const(label, "int32")


def as_bytes(a, dtype):
    return ops.astype(ops.astype(finite(a) > 0, "int32") * 100 + ops.astype(finite(a) > 1, "int32") * 27, dtype)


def graph_of(function, *like):
    inputs = [ops.input(type=node.type) for node in like]
    return Graph(inputs, function(*inputs))


def with_a_rule(op, a, b):
    body = graph_of(lambda a, b: [ops.sin(a) * b], a, b)
    return op(a, b, body=body, rule=graph_of(lambda a, b, da, db: [ops.cos(a) * b * da + ops.sin(a) * db], a, b, a, b))


# Each sample is given a function that makes a float input of a shape.
SAMPLES = {
    "absolute_error": lambda op, x: op(x(2, 3), x(2, 3), beta=0.3),
    "after": lambda op, x: op(x(2, 3), x(4)),
    "as_pairs": lambda op, x: op(ops.exp(ops.make_complex(x(2, 3), x(3)))),
    "attention": lambda op, x: op(x(2, 3, 4), x(2, 5, 4), x(2, 5, 6), x(3, 5), scale=0.5),
    "binary_cross_entropy": lambda op, x: op(ops.sigmoid(x(2, 3)), ops.sigmoid(x(2, 3))),
    "binary_cross_entropy_with_logits": lambda op, x: op(x(2, 3), x(2, 3)),
    "cholesky": lambda op, x: op(well_conditioned(x(2, 3, 3))),
    "complex": lambda op, x: ops.abs(op(x(2, 3), x(3))),
    "conv_integer": lambda op, x: op(as_bytes(x(1, 4, 5, 6), "uint8"), as_bytes(x(3, 4, 3, 3), "int8"), padding=1),
    "dequantize": lambda op, x: op(as_bytes(x(2, 3), "int8"), x(3), ops.const([1, -2, 3], "int8"), axis=1),
    "dynamic_quantize": lambda op, x: op(ops.astype(as_bytes(x(2, 3), "int8"), "float32") - 27),
    "matmul_blocks": lambda op, x: op(
        ops.astype(x(3, 16), "float32"),
        ops.const(np.arange(80).reshape(16, 5) % 16 - 8, "int8"),
        ops.const(np.linspace(0.5, 2, 10).reshape(2, 5), "float32"),
        ops.const(np.ones((2, 5)), "int8"),
    ),
    "matmul_integer": lambda op, x: op(as_bytes(x(2, 3, 8), "uint8"), as_bytes(x(8, 5), "int8")),
    "quantize": lambda op, x: op(
        ops.astype(as_bytes(x(2, 3), "int8"), "float32"), ops.const(0.7, "float32"), ops.const(9, "uint8")
    ),
    "conv_winograd": lambda op, x: op(x(1, 2, 5, 6), x(3, 2, 3, 3), padding=1, tile=4),
    "cross_entropy": lambda op, x: op(ops.softmax(x(2, 3)), classes([2, 0]), smoothing=0.1),
    "custom_jvp": lambda op, x: with_a_rule(op, x(2, 3), x(3)),
    "det": lambda op, x: op(x(2, 3, 3)),
    "draw": lambda op, x: op(
        ops.const(np.arange(1, 7), "uint64"),
        *(ops.astype(parameter, "float64") for parameter in (x(2, 3), ops.abs(x(3)))),
        bits="PCG64",
        method="normal",
        shape=(2, 3),
        dtype=as_dtype("float64"),
    ),
    "fft": lambda op, x: op(x(29, 2), axis=0, scale=0.5),
    "from_pairs": lambda op, x: ops.imag(ops.sign(op(x(3, 2)))),
    "imag": lambda op, x: op(ops.make_complex(x(2, 3), x(3)) * 2j),
    "eigh": lambda op, x: op(finite(x(2, 3, 3))),
    "lapack": lambda op, x: op(x(2, 3, 2, 1), routine="geqrf"),
    "lstsq": lambda op, x: op(a := finite(x(4, 2)), finite(x(4, 2)), ops.const(1e-6, a.dtype)),
    "negative_log_likelihood": lambda op, x: op(x(2, 3), classes([2, 0])),
    "norm": lambda op, x: op(x(2, 3), axes=1),
    "real": lambda op, x: op(ops.astype(a := x(2, 3), np.result_type(a.dtype, 1j)) * (1 + 2j)),
    "pinv": lambda op, x: op(a := finite(x(2, 3, 2)), ops.const(0, a.dtype), ops.const(1e-6, a.dtype)),
    "qr": lambda op, x: op(x(2, 3, 2)),
    "remat": lambda op, x: op(a := x(2, 3), b := x(3, 3), body=graph_of(lambda a, b: [ops.tanh(a @ b), a > 0], a, b)),
    "rms_norm": lambda op, x: op(x(2, 3), axes=1),
    "seeded_state": lambda op, x: op(ops.astype(ops.abs(x()) * 99, "uint64"), bits="PCG64"),
    "slogdet": lambda op, x: op(well_conditioned(x(2, 3, 3))),
    "softmax_cross_entropy": lambda op, x: op(x(2, 3, 2), classes([[2, 0], [1, 1]]), smoothing=0.1),
    "solve": lambda op, x: op(well_conditioned(x(2, 3, 3)), x(2, 3, 2)),
    "solve_triangular": lambda op, x: op(well_conditioned(x(2, 3, 3)), x(2, 3, 2), lower=True),
    "squared_error": lambda op, x: op(x(2, 3), x(2, 3)),
    "stockham": lambda op, x: op(x(12, 3, 2), axis=0, inverse=True),
    "svd": lambda op, x: op(finite(x(2, 3, 2))),
    "threefry": lambda op, x: op(ops.astype(ops.abs(x()) * 99, "uint64"), ops.const(5, "uint64"), shape=(3, 5)),
    "walk_forests": lambda op, x: op(
        ops.astype(as_bytes(x(5, 3), "int8"), "int32"),
        ops.const([[0, 50, 1, 2], [2, 0, ~0, ~1], [7, 100, ~9, 5]], "int32"),  # with numbers that are out of range
        ops.const(np.arange(18).reshape(2, 9) % 5 - 2, "int32"),
        x(4, 3),
        depth=3,
    ),
}
# Their gradients are not the derivatives of their values, on purpose.
NOT_DERIVATIVES = {"stop_gradient", "bitcast"}
FLOAT32_ONLY = {"dynamic_quantize", "matmul_blocks"}
"""Too coarse for finite differences."""
WITHOUT_GRADIENT = {"lapack", "while_loop", "cummax", "cummin"}
STEP = 1e-6

# The collectives need several processes, and are tested in a job of their own.
ALONE = [op for op in OPS.values() if op is not ops.input and not op.effect]
every_op = pytest.mark.parametrize("op", ALONE, ids=repr)


def sample(op, seed, dtypes):
    if op.name not in SAMPLES:
        return testing.sample_of(op, seed, dtypes)
    inputs, dtype = [], as_dtype("float64" if "float64" in dtypes else "float32")

    def new_input(*shape):
        inputs.append(ops.input(type=TensorType(dtype, shape)))
        return inputs[-1]

    outputs = ops.unpack(SAMPLES[op.name](op, new_input))
    return Graph(inputs, outputs)


def smooth_inputs(graph, rng):
    """Inputs inside the domain of the graph, where it gives finite results."""
    for signs, low in [([-1, 1], 0.1), ([1], 0.1), ([1], 1.1)]:
        arrays = [
            np.asarray(rng.choice(signs, x.shape) * rng.uniform(low, low + 0.8, x.shape), x.dtype)
            if is_float(x.dtype)
            else testing.random_array(x.type, rng)
            for x in graph.inputs
        ]
        if all(np.isfinite(result).all() for result in evaluate_graph(graph, arrays)):
            return arrays
    return None


def sits_on_a_kink(graph):
    """Whether there may be no derivative whatever the inputs, as for the std of one value, or in a random body."""
    if any(node.op is ops.scatter and node.attrs.mode not in ("set", "add") for node in graph.walk()):
        return True
    if any(node.op is ops.std and node.size == node.operands[0].size for node in graph.nodes):
        return True
    rough = {*NOT_DERIVATIVES, *WITHOUT_GRADIENT, "mod", "fmod", "floor_div", "std", "sqrt", "hypot", "pow", "argsort"}
    rough |= {"sorted_values", "order_statistics"}
    inner = set(graph.walk()) - set(graph.nodes)
    return any(node.op.name in rough or node.op is ops.cast for node in inner)


def smooth_samples(op, rng, count=4):
    """Small graphs of the op, each with inputs at which it has a derivative."""
    for seed in range(200):
        graph = sample(op, seed, ["float64"])
        small = all(0 < node.size <= 120 for node in graph.inputs) and not sits_on_a_kink(graph)
        if small and (arrays := smooth_inputs(graph, rng)) is not None:
            yield graph, arrays
            if not (count := count - 1):
                return
    pytest.fail(f"{count} more samples of {op.name} are needed than could be found")
