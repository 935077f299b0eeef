"""The scoreboard's cases: small graphs as people run them."""

from itertools import pairwise

import numpy as np
import programs
from cases import Case, Function, Model, Training, Transformed, labels, normal


def pendulums_rk4(xp):
    def step(angle, speed):
        dt = 0.01
        a1, s1 = speed, -9.81 * xp.sin(angle) - 0.1 * speed
        a2 = speed + dt / 2 * s1
        s2 = -9.81 * xp.sin(angle + dt / 2 * a1) - 0.1 * a2
        a3 = speed + dt / 2 * s2
        s3 = -9.81 * xp.sin(angle + dt / 2 * a2) - 0.1 * a3
        a4 = speed + dt * s3
        s4 = -9.81 * xp.sin(angle + dt * a3) - 0.1 * a4
        return angle + dt / 6 * (a1 + 2 * a2 + 2 * a3 + a4), speed + dt / 6 * (s1 + 2 * s2 + 2 * s3 + s4)

    return step


def lstm_cell(xp):
    def cell(x, h, c, wx, wh, b):
        z = x @ wx + h @ wh + b
        gates = 1 / (1 + xp.exp(-z[:, :192]))
        c = gates[:, 64:128] * c + gates[:, :64] * xp.tanh(z[:, 192:])
        return gates[:, 128:] * xp.tanh(c), c

    return cell


def bias_gelu(xp):
    def gelu(x, b):
        y = x + b
        return 0.5 * y * (1 + xp.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))

    return gelu


def softmax(xp):
    def rows(x):
        e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
        return e / xp.sum(e, axis=-1, keepdims=True)

    return rows


def batch_norm_forward_backward(xp):
    def both(x, weight, bias, dy):
        def mean(v):
            return xp.mean(v, axis=(0, 2, 3), keepdims=True)

        centred = x - mean(x)
        inv_std = 1 / xp.sqrt(mean(centred * centred) + 1e-5)
        unit = centred * inv_std
        return unit * weight + bias, weight * inv_std * (dy - mean(dy) - unit * mean(dy * unit))

    return both


def nbody_forces(xp):
    def forces(position, mass):
        d = position[None, :, :] - position[:, None, :]
        r2 = xp.sum(d * d, axis=-1) + 0.01
        return xp.sum(d * (mass / (r2 * xp.sqrt(r2)))[:, :, None], axis=1)

    return forces


def per_sample_gradients(lib):
    xp = lib.xp

    def loss(p, x, target):
        logits = xp.tanh(xp.tanh(x @ p[0] + p[1]) @ p[2] + p[3]) @ p[4] + p[5]
        return xp.log(xp.sum(xp.exp(logits))) - logits @ target

    return lambda x, targets, *p: lib.vmap(lib.grad(loss), (None, 0, 0))(p, x, targets)


def likelihood_hessian(lib):
    """A regression with Student's t errors: 29 coefficients and a scale."""
    xp = lib.xp

    def negative_log_likelihood(p, x, y):
        z = (y - x @ p[:-1]) * xp.exp(-p[-1])
        return xp.sum(2.5 * xp.log1p(z * z / 4) + p[-1])

    return lib.hessian(negative_log_likelihood)


def trajectory_jacobian(lib):
    """How 500 midpoint steps of the Lorenz system depend on its three rates and its start."""
    xp = lib.xp

    def trajectory(p):
        def slope(y):
            return xp.stack([p[0] * (y[1] - y[0]), y[0] * (p[1] - y[2]) - y[1], y[0] * y[1] - p[2] * y[2]])

        def step(y, _):
            y = y + 0.002 * slope(y + 0.001 * slope(y))
            return y, y

        return lib.scan(step, p[3:], None, length=500)[1]

    return lib.jacfwd(trajectory)


def lstm_loss(ops, p, x, y):
    return ops.cross_entropy((ops.lstm(x, *p[:4]) @ p[4] + p[5]).reshape(-1, 32), y)


def transformer_loss(ops, p, tokens, y):
    (batch, length), width, heads = tokens.shape, 64, 4
    x = p[0][tokens] + p[1]
    for block in (p[4:16], p[16:28]):
        mixed = ops.layer_norm(x, *block[:2]) @ block[2] + block[3]
        q, k, v = (
            ops.swapaxes(mixed[..., i : i + width].reshape(batch, length, heads, -1), 1, 2) for i in (0, 64, 128)
        )
        x = x + ops.swapaxes(ops.causal_attention(q, k, v), 1, 2).reshape(x.shape) @ block[4] + block[5]
        x = x + ops.gelu(ops.layer_norm(x, *block[6:8]) @ block[8] + block[9]) @ block[10] + block[11]
    return ops.cross_entropy((x @ p[2] + p[3]).reshape(batch * length, -1), y)


def mlp_loss(ops, p, x, y):
    hidden = ops.relu(ops.relu(x @ p[0] + p[1]) @ p[2] + p[3])
    return ops.cross_entropy(hidden @ p[4] + p[5], y)


def conv_bn_relu(ops, p, x, stride=1):
    return ops.relu(ops.batch_norm(ops.conv2d(x, p[0], stride), p[1], p[2]))


def segmenter_loss(ops, p, x, y):
    return ops.cross_entropy(conv_bn_relu(ops, p, x), y)


def cnn_loss(ops, p, x, y):
    for layer, stride in enumerate((1, 2, 2)):
        x = conv_bn_relu(ops, p[3 * layer :], x, stride)
    return ops.cross_entropy(x.mean(axis=(2, 3)) @ p[9], y)


def dense_params(*widths):
    pairs = pairwise(widths)
    return tuple(p for a, b in pairs for p in (normal(a, b, scale=a**-0.5), normal(b, scale=0.1)))


def conv_params(*widths):
    def layer(a, b):
        weight = normal(b, a, 3, 3, scale=(9 * a) ** -0.5)
        return weight, 1 + normal(1, b, 1, 1, scale=0.1), normal(1, b, 1, 1, scale=0.1, seed=1)

    return tuple(p for a, b in pairwise(widths) for p in layer(a, b))


def lstm_params():
    weights = normal(512, 32, scale=0.1), normal(512, 128, scale=0.1), *normals((512,), (512,), scale=0.1)()
    return *weights, *dense_params(128, 32)


def transformer_params():
    norm = 1 + normal(64, scale=0.1), normal(64, scale=0.1, seed=1)
    block = *norm, *dense_params(64, 192), *dense_params(64, 64), *norm, *dense_params(64, 256, 64)
    return normal(65, 64), normal(64, 64, scale=0.1), *dense_params(64, 65), *map(np.copy, block * 2)


def network(name):
    def build():
        import networks

        return getattr(networks, name)()

    return build


def tokens():
    return 1000 + labels(20000, 1, 32), np.ones((1, 32), np.int64), np.zeros((1, 32), np.int64)


def normals(*shapes, **options):
    return lambda: tuple(normal(*shape, seed=i, **options) for i, shape in enumerate(shapes))


CASES: list[Case | programs.Program] = [
    Function("pendulums-rk4", pendulums_rk4, normals((16,), (16,), dtype=np.float64)),
    Function("lstm-cell", lstm_cell, normals((1, 32), (1, 64), (1, 64), (32, 256), (64, 256), (256,), scale=0.3)),
    Function("bias-gelu", bias_gelu, normals((128, 1024), (1024,))),
    Function("softmax", softmax, normals((128, 1000))),
    Function(
        "batch-norm-fwd-bwd",
        batch_norm_forward_backward,
        normals((8, 32, 28, 28), (1, 32, 1, 1), (1, 32, 1, 1), (8, 32, 28, 28)),
    ),
    Function("nbody", nbody_forces, normals((256, 3), (256,), dtype=np.float64)),
    Model("policy-mlp", normals((1, 24)), network("policy_mlp")),
    Model("resnet8", normals((1, 3, 32, 32)), network("resnet8")),
    Model("ds-cnn", normals((1, 1, 49, 10)), network("ds_cnn")),
    Model("mobilenet-0.25", normals((1, 3, 96, 96)), network("mobilenet_quarter")),
    Model("encoder-block", normals((1, 32, 128)), network("encoder_block")),
    Model("resnet18", normals((1, 3, 224, 224)), network("resnet18")),
    Model("minilm", tokens, hub=("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
    Training("train-mlp", mlp_loss, lambda: dense_params(64, 128, 128, 10), lambda: (normal(32, 64), labels(10, 32))),
    Training(
        "train-conv-bn-relu",
        segmenter_loss,
        lambda: conv_params(3, 16),
        lambda: (normal(1, 3, 224, 224), labels(16, 1, 224, 224)),
    ),
    Training(
        "train-cnn",
        cnn_loss,
        lambda: (*conv_params(3, 16, 32, 64), normal(64, 10, scale=0.1)),
        lambda: (normal(32, 3, 32, 32), labels(10, 32)),
    ),
    Training("train-lstm", lstm_loss, lstm_params, lambda: (normal(32, 16, 32), labels(32, 32 * 16))),
    Training(
        "train-transformer", transformer_loss, transformer_params, lambda: (labels(65, 8, 64), labels(65, 8 * 64))
    ),
    Transformed(
        "per-sample-gradients",
        per_sample_gradients,
        lambda: (normal(32, 64), np.eye(10, dtype=np.float32)[labels(10, 32)], *dense_params(64, 128, 128, 10)),
    ),
    Transformed("hessian", likelihood_hessian, normals((30,), (500, 29), (500,), scale=0.5, dtype=np.float64)),
    Transformed("jacobian-of-scan", trajectory_jacobian, lambda: (np.array([10, 28, 8 / 3, 1, 1, 1]),)),
    *programs.CASES,
]
