"""Walks the registry of ops. A new op fails here until it has a recipe in `graphc.testing` or a line in SAMPLES."""

from contextlib import nullcontext

import numpy as np
import pytest

import graphc
from graphc import Graph, ops, testing
from graphc.errors import UnsupportedError
from graphc.ir import DTYPE_NAMES, OPS, TensorType, as_dtype, evaluate, evaluate_graph, evaluate_node, is_float
from graphc.rewrite import EXACT, ROUNDING
from graphc.transforms.vjp import backpropagate, backward_graph


def well_conditioned(a):
    return a @ ops.matrix_transpose(a) + ops.const(np.eye(3), a.dtype)


def classes(label):
    return ops.const(label, "int32")


# Each sample is given a function that makes a float input of a shape.
SAMPLES = {
    "absolute_error": lambda op, x: op(x(2, 3), x(2, 3), beta=0.3),
    "attention": lambda op, x: op(x(2, 3, 4), x(2, 5, 4), x(2, 5, 6), x(3, 5), scale=0.5),
    "binary_cross_entropy": lambda op, x: op(ops.sigmoid(x(2, 3)), ops.sigmoid(x(2, 3))),
    "binary_cross_entropy_with_logits": lambda op, x: op(x(2, 3), x(2, 3)),
    "cholesky": lambda op, x: op(well_conditioned(x(2, 3, 3))),
    "conv_winograd": lambda op, x: op(x(1, 2, 5, 6), x(3, 2, 3, 3), padding=1, tile=4),
    "cross_entropy": lambda op, x: op(ops.softmax(x(2, 3)), classes([2, 0]), smoothing=0.1),
    "det": lambda op, x: op(x(2, 3, 3)),
    "negative_log_likelihood": lambda op, x: op(x(2, 3), classes([2, 0])),
    "norm": lambda op, x: op(x(2, 3), axes=1),
    "rms_norm": lambda op, x: op(x(2, 3), axes=1),
    "slogdet": lambda op, x: op(well_conditioned(x(2, 3, 3))),
    "softmax_cross_entropy": lambda op, x: op(x(2, 3, 2), classes([[2, 0], [1, 1]]), smoothing=0.1),
    "solve": lambda op, x: op(well_conditioned(x(2, 3, 3)), x(2, 3, 2)),
    "squared_error": lambda op, x: op(x(2, 3), x(2, 3)),
    "threefry": lambda op, x: op(ops.astype(ops.abs(x()) * 99, "uint64"), ops.const(5, "uint64"), shape=(3, 5)),
}
# Their gradients are not the derivatives of their values, on purpose.
NOT_DERIVATIVES = {"stop_gradient", "bitcast"}
WITHOUT_GRADIENT = {"while_loop", "cummax", "cummin"}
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


def samples(op):
    """One for each dtype. Where the op does not take a dtype, another stands in."""
    dtypes = ["float32", "float64"] if op.name in SAMPLES else DTYPE_NAMES
    return [sample(op, seed, [dtype]) for seed, dtype in enumerate(dtypes)]


def side_by_side(graphs):
    """One graph that computes them all, and so takes one compilation."""
    inputs = [[ops.input(type=node.type) for node in graph.inputs] for graph in graphs]
    outputs = [node for graph, arguments in zip(graphs, inputs) for node in graph.inline(arguments)]
    return Graph([node for arguments in inputs for node in arguments], outputs)


@every_op
def test_the_inferred_type_is_that_of_numpys_result(op):
    for graph in samples(op):
        nodes = [node for node in graph.nodes if node.op is op]
        assert nodes
        known = dict(zip(graph.inputs, testing.random_inputs(graph)))
        for node in nodes:
            results = evaluate_node(node, evaluate(node.operands, known))
            found = [TensorType.of(array) for array in (results if isinstance(results, tuple) else [results])]
            assert found == [TensorType(result.dtype, result.shape) for result in ops.unpack(node)]


@every_op
def test_text_round_trip(op):
    for graph in samples(op)[-2:]:
        parsed, inputs = graphc.parse(str(graph)), testing.random_inputs(graph)
        assert str(parsed) == str(graph)
        assert all(map(graphc.ir.same_bits, evaluate_graph(parsed, inputs), evaluate_graph(graph, inputs)))


@every_op
@pytest.mark.parametrize(("level", "numerics"), [(0, EXACT), (2, ROUNDING)], ids=["O0", "O2"])
def test_compiled_code_agrees_with_the_definition(op, level, numerics, backend):
    graph = side_by_side(samples(op)[-2:] if level else samples(op))
    testing.assert_equivalent(graph, graphc.compile(graph, level, backend), numerics=numerics)


def smooth_inputs(graph, rng):
    """Inputs inside the domain of the graph, where it gives finite results."""
    for signs, low in [([-1, 1], 0.1), ([1], 0.1), ([1], 1.1)]:
        arrays = [
            np.asarray(rng.choice(signs, x.shape) * rng.uniform(low, low + 0.8, x.shape))
            if is_float(x.dtype)
            else testing.random_array(x.type, rng)
            for x in graph.inputs
        ]
        if all(np.isfinite(result).all() for result in evaluate_graph(graph, arrays)):
            return arrays
    return None


def check_gradient(graph, arrays, rng):
    """Compares the slope along a random direction for each input. Returns the backward graph and its inputs."""
    floats = [position for position, node in enumerate(graph.outputs) if is_float(node.dtype)]
    seeds = [np.asarray(rng.standard_normal(graph.outputs[position].shape)) for position in floats]
    backward = backward_graph(graph)
    gradients = iter(evaluate_graph(backward, arrays + seeds))

    def terms(position, shift):
        results = evaluate_graph(graph, [np.asarray(x + shift) if i == position else x for i, x in enumerate(arrays)])
        return np.concatenate([[], *((results[output] * seed).ravel() for output, seed in zip(floats, seeds))])

    for position, x in enumerate(arrays):
        if is_float(x.dtype):
            direction, gradient = rng.standard_normal(x.shape), next(gradients)
            assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
            above, below = terms(position, STEP * direction), terms(position, -STEP * direction)
            slopes = (above - below) / (2 * STEP)
            noise = 1e-14 * np.abs(above).sum() / STEP
            assert abs(slopes.sum() - (gradient * direction).sum()) <= 1e-5 * np.abs(slopes).sum() + noise + 1e-8
    return backward, arrays + seeds


@pytest.mark.parametrize("op", [op for op in ALONE if op.name not in NOT_DERIVATIVES], ids=repr)
def test_first_and_second_gradients_match_finite_differences(op):
    rng, checked = np.random.default_rng(0), 0
    for seed in range(200):
        graph = sample(op, seed, ["float64"])
        small = all(0 < node.size <= 120 for node in graph.inputs) and not sits_on_a_kink(graph)
        if not small or (arrays := smooth_inputs(graph, rng)) is None:
            continue
        if op.name in WITHOUT_GRADIENT:
            with pytest.raises(UnsupportedError, match="no gradient"):
                backward_graph(graph)
            return
        check_gradient(*check_gradient(graph, arrays, rng), rng)
        if (checked := checked + 1) == 4:
            return
    pytest.fail(f"only {checked} samples of {op.name} could be checked")


def sits_on_a_kink(graph):
    """Whether there may be no derivative whatever the inputs, as for the std of one value, or in a random body."""
    if any(node.op is ops.scatter and node.attrs.mode not in ("set", "add") for node in graph.walk()):
        return True
    if any(node.op is ops.std and node.size == node.operands[0].size for node in graph.nodes):
        return True
    rough = {*NOT_DERIVATIVES, *WITHOUT_GRADIENT, "mod", "fmod", "floor_div", "std", "sqrt", "hypot", "pow", "argsort"}
    inner = set(graph.walk()) - set(graph.nodes)
    return any(node.op.name in rough or node.op is ops.cast for node in inner)


def test_an_op_without_a_sample_fails():
    op = graphc.ir.Op("unsampled", lambda x: x, lambda x: x)
    try:
        with pytest.raises(UnsupportedError, match="no recipe for a random unsampled"):
            samples(op)
    finally:
        del OPS[op.name]


def test_reverse_mode_still_imports_from_ops():
    assert (ops.backpropagate, ops.backward_graph) == (backpropagate, backward_graph)


@pytest.mark.parametrize(("ulps", "passes"), [(4, True), (0, False)])
def test_an_op_declares_its_own_tolerance(ulps, passes):
    op = ops.unary("declared", np.cbrt, ulps=ulps)
    try:
        graph, arrays = Graph([x := ops.input(type=TensorType(as_dtype("float32"), (3,)))], [op(x)]), [np.ones(3, "f4")]
        with nullcontext() if passes else pytest.raises(AssertionError):
            testing.assert_equivalent(graph, lambda a: np.nextafter(np.cbrt(a), np.float32(9)), arrays)
    finally:
        del OPS[op.name]


def test_the_last_of_repeated_indices_wins_whatever_their_layout():
    updates, indices = np.asfortranarray(np.arange(4.0).reshape(1, 2, 2)), np.asfortranarray([[0, 1], [1, 2]])
    assert ops.scatter.evaluate(np.zeros((1, 3)), updates, indices, axis=1, mode="set").tolist() == [[0, 2, 3]]
