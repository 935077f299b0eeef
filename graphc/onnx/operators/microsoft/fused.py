"""The GELUs, and products with what ONNX Runtime has fused into them. graphc takes them apart, and fuses anew."""

from collections.abc import Sequence
from typing import Any

from graphc import ops
from graphc.ir import Node
from graphc.ops.statistics import widened

from ...values import one_of
from .domain import microsoft, plus, standard

_PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "HardSwish"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
"""The activations that a product may end in."""


@microsoft("BiasGelu")
@microsoft("Gelu")
def _gelu(x: Node, bias: Node | None = None) -> Node:
    return ops.gelu(plus(x, bias))


@microsoft("FastGelu")
def _fast_gelu(x: Node, bias: Node | None = None) -> Node:
    return ops.gelu(plus(x, bias), approximate=True)


@microsoft("QuickGelu")
def _quick_gelu(x: Node, *, alpha: float = 1.702) -> Node:
    return ops.astype(widened(x) * ops.sigmoid(widened(x) * alpha), x.dtype)


def _activated(y: Node, activation: str, parameters: dict[str, Any]) -> Node:
    if activation == "Clip":
        return ops.clip(y, parameters["min"], parameters["max"])
    if activation == "HardSwish":
        return y * standard("HardSigmoid", y, alpha=1 / 6)
    return standard(activation, y, **parameters)


@microsoft("FusedConv")
def _fused_conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    residual: Node | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attrs: Any,
) -> Node:
    y: Node = standard("Conv", x, weight, bias, **attrs)
    y = y if residual is None else y + residual
    if not activation:
        return y
    return _activated(y, activation, dict(zip(one_of("activation", activation, _PARAMETERS), activation_params)))


@microsoft("FusedGemm")
def _fused_gemm(*inputs: Node, activation: str = "", **attrs: Any) -> Node:
    names = one_of("activation", activation, _PARAMETERS) if activation else ()
    parameters = {name: attrs.pop(key) for name in names if (key := f"activation_{name}") in attrs}
    y: Node = standard("Gemm", *inputs, **attrs)
    return _activated(y, activation, parameters) if activation else y


@microsoft("FusedMatMul")
@microsoft("TransposeMatMul")
def _fused_matmul(
    a: Node,
    b: Node,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Node:
    def arranged(x: Node, rows_first: int, transposed: int) -> Node:
        x = ops.move_axis(x, 0, -2) if rows_first else x
        return ops.matrix_transpose(x) if transposed and x.ndim > 1 else x

    left, right = arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)
    if alpha == 1:
        return ops.matmul_any_rank(left, right)
    # In half precision, the product may fit only once it is scaled.
    return ops.astype(ops.matmul_any_rank(widened(left), widened(right)) * alpha, a.dtype)
