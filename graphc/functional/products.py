"""Matrix products, convolutions and embeddings: the functions that apply a weight."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Node, Shape
from graphc.ops.slicing import Padding
from graphc.ops.windows import reach
from graphc.tracing.numpy.products import einsum as numpy_einsum
from graphc.tracing.tensor import Tensor, data, on_tensors

from .operands import TensorLike, check_choice, in_dtype, named, promoted

Sizes: TypeAlias = int | Sequence[int]
"""One size for every spatial axis, or one for each."""


def per_axis(name: str, sizes: Sizes, rank: int) -> Shape:
    values = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * rank
    if len(values) != rank or not all(hasattr(type(value), "__index__") for value in values):
        raise ShapeError(f"{name} must be an integer, or {rank} of them, not {sizes!r}")
    return tuple(map(int, values))


def check_images(name: str, x: Node, rank: int) -> None:
    if x.ndim != rank + 2:
        raise ShapeError(f"{name} needs an input of shape (N, C, {('L', 'H, W', 'D, H, W')[rank - 1]}), not {x.type}")


def check_modes(compute_mode: str, conv_mode: str = "cross_correlation") -> None:
    """MegEngine's. Half-precision products are summed in float32 under either `compute_mode`."""
    check_choice("compute_mode", str(compute_mode).lower(), ("default", "float32"))
    check_choice("conv_mode", str(conv_mode).lower(), ("cross_correlation",))


@on_tensors
def matmul(
    inp1: TensorLike,
    inp2: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    compute_mode: str = "default",
) -> Node:
    check_modes(compute_mode)
    operands = zip(promoted(inp1, inp2), (transpose_a, transpose_b))
    return ops.matmul_any_rank(*(ops.matrix_transpose(x) if swap and x.ndim > 1 else x for x, swap in operands))


@on_tensors
def dot(inp1: TensorLike, inp2: TensorLike) -> Node:
    a, b = promoted(inp1, inp2)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"dot takes two vectors, not {a.type} and {b.type}; use matmul")
    return ops.matmul_any_rank(a, b)


@on_tensors
def einsum(equation: str, *operands: TensorLike) -> Node:
    """As NumPy's. The operands may also come as one list."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple) and all(isinstance(x, Node) for x in operands[0]):
        operands = tuple(operands[0])
    if not isinstance(equation, str) or not operands:
        raise ShapeError("einsum takes an equation, such as 'ij,jk->ik', and then its operands")
    return numpy_einsum(equation, *promoted(*operands))


def _with_bias(y: Node, bias: TensorLike, axis: int) -> Node:
    if bias is None:
        return y
    vector = in_dtype(bias, y.dtype)
    if vector.size != y.shape[axis] or vector.size not in vector.shape:
        raise ShapeError(f"{y.shape[axis]} output channels need as many biases, not {data(bias).type}")
    return ops.bias_add(y, ops.along_axis(vector, axis, y.ndim))


@on_tensors
def linear(inp: TensorLike, weight: TensorLike, bias: TensorLike = None, compute_mode: str = "default") -> Node:
    """`inp @ weight.T + bias`."""
    check_modes(compute_mode)
    x, weight = promoted(inp, weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(f"linear cannot apply a weight of {weight.type}, which is (out, in), to {x.type}")
    y = ops.matmul_any_rank(x, ops.matrix_transpose(weight))
    return _with_bias(y, bias, y.ndim - 1)


def _operands(name: str, rank: int, inp: TensorLike, weight: TensorLike, groups: int) -> tuple[Node, Node]:
    """A weight with an axis for the groups, as MegEngine's is, loses it."""
    x, kernel = promoted(inp, weight)
    check_images(name, x, rank)
    if kernel.ndim == x.ndim + 1 and kernel.shape[0] == groups:
        return x, ops.reshape_to(kernel, (groups * kernel.shape[1], *kernel.shape[2:]))
    if kernel.ndim != x.ndim:
        raise ShapeError(f"{name} with groups={groups} cannot take a weight of {kernel.type}")
    return x, kernel


def _convolution(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    def conv(
        inp: TensorLike,
        weight: TensorLike,
        bias: TensorLike = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        conv_mode: str = "cross_correlation",
        compute_mode: str = "default",
    ) -> Node:
        """The weight is (O, I / G, *window) or (G, O / G, I / G, *window). `padding` may be "same" or "valid"."""
        check_modes(compute_mode, conv_mode)
        x, kernel = _operands(name, rank, inp, weight, groups)
        strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
        pads: Sizes | str | Padding = padding
        if isinstance(padding, str):
            check_choice("padding", padding, ("same", "valid"))
            pads = ops.same_padding(x.shape[2:], kernel.shape[2:], strides, dilations) if padding == "same" else 0
        y = ops.conv(x, kernel, strides=strides, padding=pads, dilations=dilations, groups=groups)
        return _with_bias(y, bias, 1)

    return named(name, conv)


conv1d, conv2d, conv3d = _convolution(1), _convolution(2), _convolution(3)


@on_tensors
def conv_transpose2d(
    inp: TensorLike,
    weight: TensorLike,
    bias: TensorLike = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Node:
    """The weight is (I, O / G, kh, kw) or (G, I / G, O / G, kh, kw)."""
    check_modes(compute_mode, conv_mode)
    x, kernel = _operands("conv_transpose2d", 2, inp, weight, groups)
    strides, dilations = per_axis("stride", stride, 2), per_axis("dilation", dilation, 2)
    pads, extras = per_axis("padding", padding, 2), per_axis("output_padding", output_padding, 2)
    if any(not 0 <= extra < step for extra, step in zip(extras, strides)):
        raise ShapeError(f"output_padding must be less than the stride, {stride}, not {output_padding}")
    size = [
        (n - 1) * step + reach(taps, gap) - 2 * pad + extra
        for n, taps, step, gap, pad, extra in zip(x.shape[2:], kernel.shape[2:], strides, dilations, pads, extras)
    ]
    y = ops.conv_transpose(x, kernel, size=size, strides=strides, padding=pads, dilations=dilations, groups=groups)
    return _with_bias(y, bias, 1)


@on_tensors
def embedding(inp: TensorLike, weight: TensorLike, padding_idx: int | None = None) -> Node:
    """The rows of `weight` that `inp` names. The row at `padding_idx` gets no gradient."""
    table = data(weight)
    if table.ndim != 2:
        raise ShapeError(f"an embedding's weight is (count, size), not {table.type}")
    count = table.shape[0]
    indices = ops.check_index(data(inp), size=count, negative=False)
    rows = ops.gather(table, indices, axis=0)
    if padding_idx is None:
        return rows
    if not -count <= padding_idx < count:
        raise ShapeError(f"padding_idx must name one of {count} rows, not {padding_idx}")
    return ops.where(ops.expand_dims(ops.equal(indices, padding_idx % count), -1), ops.stop_gradient(rows), rows)
