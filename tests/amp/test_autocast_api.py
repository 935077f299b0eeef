"""Autocast as an API: the cast table, both doors, and the functions that users register."""

import threading
import types

import numpy as np
import pytest
from ml_dtypes import bfloat16

import graphc
import graphc.functional as F
import graphc.module as M
from graphc import GraphcError, amp, tensor
from graphc.autodiff import GradManager

HALF, FLOAT = np.float16, np.float32


def positive(*shape, dtype=FLOAT):
    return tensor(np.random.default_rng(len(shape)).uniform(0.25, 0.75, shape).astype(dtype))


MATRIX, VECTOR, KERNEL, LABELS = positive(4, 4), positive(4), positive(4, 4, 1, 1), tensor([0, 1, 2, 3])


def images(x):
    return x.reshape(1, 4, 2, 2)


LOW = {
    "linear": lambda x: F.linear(x, MATRIX, VECTOR),
    "matmul": lambda x: F.matmul(x, MATRIX),
    "@": lambda x: x @ MATRIX,
    "@ from the right": lambda x: np.eye(4, dtype=FLOAT) @ x,
    "@ a vector": lambda x: x @ VECTOR,
    "conv1d": lambda x: F.conv1d(x[None], KERNEL[..., 0], VECTOR),
    "conv2d": lambda x: F.conv2d(images(x), KERNEL, VECTOR),
    "conv_transpose2d": lambda x: F.conv_transpose2d(images(x), KERNEL, VECTOR),
}
WIDE = {
    **{f.__name__: f for f in (F.softmax, F.log_softmax, F.exp, F.log, F.reciprocal, F.rsqrt, F.normalize)},
    **{f.__name__: f for f in (F.sum, F.prod, F.var, F.std, F.norm, F.logsumexp)},
    "sum as a method": lambda x: x.sum(0),
    "cumsum": lambda x: F.cumsum(x, 0),
    "pow": lambda x: x.pow(3),
    "**": lambda x: x**2,
    "** from the right": lambda x: 2**x,
    "layer_norm": lambda x: F.layer_norm(x, 4, weight=VECTOR, bias=VECTOR),
    "group_norm": lambda x: F.group_norm(images(x), 2),
    "mse_loss": lambda x: F.mse_loss(x, x * 2),
    "cross_entropy": lambda x: F.cross_entropy(x, LABELS),
    "with_logits": lambda x: F.binary_cross_entropy_with_logits(x, x),
    "add, mixed": lambda x: x + MATRIX,
    "concat, mixed": lambda x: F.concat([x, MATRIX]),
    "stack, mixed": lambda x: F.stack([x, MATRIX]),
    "where, mixed": lambda x: F.where(x > 0.5, x, MATRIX),
    "cpu": lambda x: x.cpu(),
}
AS_INPUT = {
    "relu": F.relu,
    "tanh": F.tanh,
    "mean": F.mean,
    "mul": lambda x: x * x,
    "a Python scalar": lambda x: x * 0.5 + 1,
    "concat": lambda x: F.concat([x, x]),
    "views": lambda x: x.T[1:],
    "max_pool2d": lambda x: F.max_pool2d(images(x), 2),
    "avg_pool2d": lambda x: F.avg_pool2d(images(x), 2),
    "batch_norm": lambda x: F.batch_norm(x, weight=VECTOR, bias=VECTOR, training=True),
}


@pytest.mark.parametrize("dtype", [HALF, FLOAT])
@pytest.mark.parametrize(("table", "expected"), [(LOW, HALF), (WIDE, FLOAT), (AS_INPUT, None)])
def test_scenario_6_the_cast_table(mode, table, expected, dtype):
    def results_and_gradients(x):
        found = {}
        for name, function in table.items():
            with GradManager().attach(x, grad_req="write") as manager:
                y = function(x)
                manager.backward(y)
            found[name] = y, x.grad
        return found

    x = positive(4, 4, dtype=dtype)
    with amp.init():
        found = mode(results_and_gradients)(x)
    for name, (y, gradient) in found.items():
        assert (name, y.dtype, gradient.dtype) == (name, expected or dtype, dtype)
        np.testing.assert_allclose(y.numpy(), table[name](x.astype(FLOAT)).numpy(), 4e-3, 4e-3, err_msg=name)


@pytest.mark.parametrize("training", [False, True])
def test_scenario_5_batch_norm_of_the_input_cast_down(mode, training):
    x = tensor(np.random.default_rng(0).standard_normal((1, 3, 224, 224), FLOAT))
    weight, bias = positive(1, 3, 1, 1), positive(1, 3, 1, 1)

    def norm(x):
        return F.batch_norm(x, F.zeros((1, 3, 1, 1)), F.ones((1, 3, 1, 1)), weight, bias, training=training)

    expected = mode(lambda x: norm(x.astype("float16")))(x)
    amp.enabled = True
    assert mode(norm)(x).numpy().tobytes() == expected.numpy().tobytes()
    assert expected.dtype == HALF


def test_binary_cross_entropy_is_banned(mode):
    half, loss = positive(4, 4, dtype=HALF), mode(lambda p, t: F.binary_cross_entropy(p, t))
    with amp.init():
        for target in (half, MATRIX):
            with pytest.raises(NotImplementedError, match="binary_cross_entropy_with_logits"):
                loss(half, target)
        assert loss(MATRIX, half).dtype == FLOAT
        assert mode(lambda p: F.binary_cross_entropy(p.astype(FLOAT), MATRIX))(half).dtype == FLOAT
    with amp.init(allow_banned=True):
        assert loss(half, half).dtype == FLOAT


def test_float64_and_integers_are_left_alone():
    with amp.autocast():
        for dtype in (np.float64, np.int32):
            assert (MATRIX.astype(dtype) @ MATRIX.astype(dtype)).dtype == dtype


def test_the_users_casts_stay(mode):
    with amp.autocast():
        y = mode(lambda x: x.astype(HALF).astype(FLOAT))(tensor([1e-12, 123456.7]))
    np.testing.assert_array_equal(y.numpy(), FLOAT([0, np.inf]), strict=True)


def test_blocks_nest_and_are_left_on_an_error():
    block = amp.autocast(low_prec_dtype="bfloat16")
    with pytest.raises(ZeroDivisionError), block, block:
        with amp.autocast(enabled=False):
            assert not amp.enabled and (MATRIX @ MATRIX).dtype == FLOAT
        assert amp.enabled and (MATRIX @ MATRIX).dtype == bfloat16
        raise ZeroDivisionError
    assert not amp.enabled


def test_a_handle_deactivates_once():
    handle = amp.init()
    assert amp.enabled
    handle.deactivate()
    assert not amp.enabled
    with amp.autocast():
        handle.deactivate()
        assert amp.enabled and MATRIX.astype(HALF).cpu().dtype == HALF


def test_the_state_belongs_to_a_thread():
    seen = []
    with amp.autocast():
        thread = threading.Thread(target=lambda: seen.append((amp.enabled, (MATRIX @ MATRIX).dtype)))
        thread.start()
        thread.join()
    assert seen == [(False, FLOAT)]


def test_a_trace_is_guarded_by_the_state(backend):
    layer = M.Linear(4, 4)
    traced = graphc.trace(layer, backend=backend)
    asks = graphc.trace(lambda x: x + amp.enabled, backend=backend)
    for _ in range(2):
        assert traced(MATRIX).dtype == FLOAT and asks(np.zeros(1)) == 0
        for dtype in (HALF, bfloat16):
            with amp.autocast(low_prec_dtype=dtype):
                assert traced(MATRIX).dtype == dtype and asks(np.zeros(1)) == 1
    assert layer.weight.dtype == FLOAT


def test_as_a_decorator_it_sees_edits_to_weights(mode):
    weight = np.eye(4, dtype=FLOAT)
    layer = M.Linear(4, 4, bias=False)

    @mode
    @amp.autocast()
    def forward(x):
        return layer(x) @ weight

    for value in (1, 2, 3):
        layer.weight[...] = weight[...] = value * np.eye(4, dtype=FLOAT)
        np.testing.assert_array_equal(forward(F.ones((1, 4))).numpy(), np.full((1, 4), value**2, HALF), strict=True)


def test_registered_functions(mode):
    def product(a, parts, factor):
        return a @ parts[0] * factor, parts[0], parts[1]

    def dtypes(function, a, b):
        return [y.dtype for y in mode(lambda a, b: function(a, parts=[b, LABELS], factor=2))(a, b)]

    half, library = MATRIX.astype(HALF), types.SimpleNamespace(product=product)
    amp.register_half_function(library, "product")
    as_float, promoting = amp.register_float_function(product), amp.register_promote_function(product)
    assert dtypes(library.product, MATRIX, MATRIX) == [FLOAT, FLOAT, np.int64]
    with amp.init():
        assert dtypes(library.product, MATRIX, MATRIX) == [HALF, HALF, np.int64]
        assert dtypes(as_float, half, half) == [FLOAT, FLOAT, np.int64]
        assert dtypes(promoting, MATRIX, half) == [FLOAT, FLOAT, np.int64]
        assert dtypes(promoting, half, half) == [HALF, HALF, np.int64]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: amp.autocast(low_prec_dtype="float32"), "float16 or bfloat16"),
        (lambda: amp.autocast(print), r"@amp.autocast\(\)"),
        (lambda: setattr(amp, "enabled", "yes"), "True or False"),
        (lambda: amp.register_half_function(F, "nothing"), "no function 'nothing'"),
        (lambda: amp.register_float_function(3), "expected a function"),
        (lambda: amp.convert_module_format(MATRIX), "takes a Module"),
        (lambda: amp.GradScaler(init_scale=0), "init_scale"),
        (lambda: amp.GradScaler(backoff_factor=2), "backoff_factor"),
        (lambda: amp.GradScaler(growth_interval=-1), "growth_interval"),
        (lambda: amp.pipeline("int8"), "float16 or bfloat16"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(GraphcError, match=message):
        call()
