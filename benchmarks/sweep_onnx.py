"""The sweep's ONNX ops. Each case is a model, written as calls over the arrays of sweep_operands.py.

A matrix has R rows and C columns, and an image is [N, F, H, W]. A list or an int is an int64 constant, and a float a
float32 one. `weight(*shape)` is a random constant, and `given(*shape)` a random input. `body(function)` is a
subgraph.
"""

import functools
import inspect
import itertools
import re
from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper
from sweep_operands import SHAPES, Pair, lines_of, operands_of

import graphc.onnx
from graphc.onnx.registry import NEWEST_OPSET, find_converter, find_schema
from graphc.onnx.schemas import has_body

OPSET = 21


def each(names: str, *arguments: str) -> str:
    return "".join(f"{name}({given});" for name in names.split() for given in arguments)


ELEMENTWISE = (
    each("Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN", "x")
    + each("LeakyRelu Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh", "x")
    + each("ThresholdedRelu Dropout Flatten Shape Size EyeLike RandomNormalLike RandomUniformLike Swish", "x")
    + each("Acos Asin Atanh Log Sqrt Bernoulli", "p")
    + each("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Sub PRelu", "x, y")
    + each("Max Mean Min Sum", "x, y, z")
    + each("And Or Xor", "b, d")
    + each("BitwiseAnd BitwiseOr BitwiseXor Mod Div", "k, j")
    + """
    Acosh(big); Pow(p, x); Pow(x, 2.0); Mod(x, y, fmod=1); Not(b); BitwiseNot(k); Clip(x, -1.0, 1.0); Where(b, x, y)
    BitShift(octets, u8(2), direction='LEFT'); Cast(x, to=6); Cast(x, to=10); CastLike(k, x); BitCast(x, to=6)
    QuantizeLinear(x, 0.0625, u8(128)); DequantizeLinear(octets, 0.1, u8(3)); DynamicQuantizeLinear(x, outputs=3)
    Reshape(x, [C, R]); Squeeze(Unsqueeze(x, [0]), [0]); Add(ConstantOfShape([R, C]), x); Add(Range(0, C, 1), k)
    Add(RandomNormal(shape=[R, C]), x); Add(RandomUniform(shape=[R, C]), x); Multinomial(x, sample_size=8)
    Mul(HannWindow(C), x); Mul(HammingWindow(C), x); Mul(BlackmanWindow(C), x); Add(Constant(value_float=2.0), x)
    Unique(k, outputs=4); SequenceAt(SequenceErase(SequenceConstruct(x, y, z), 0), 1); OptionalGetElement(Optional(x))
    SequenceLength(SequenceInsert(SequenceEmpty(), x)); OptionalHasElement(Optional(x))
    STFT(Reshape(v, [1, -1, 1]), 8, weight(16)); NonMaxSuppression(given(1, R, 4), given(1, 3, R), [50], 0.5, 0.0)
    LSTM(given(20, 2, C), weight(1, 256, C), weight(1, 256, 64), hidden_size=64)
    GRU(given(20, 2, C), weight(1, 192, C), weight(1, 192, 64), hidden_size=64)
    RNN(given(20, 2, C), weight(1, 64, C), weight(1, 64, 64), hidden_size=64)
    Attention(given(1, 4, R, 32), given(1, 4, C, 32), given(1, 4, C, 32))
    RotaryEmbedding(given(1, 4, R, 32), weight(1, R, 16), weight(1, R, 16))
    TensorScatter(given(1, 4, R, 32), given(1, 4, 1, 32), [2])
    """
)
ON_MATRICES = (
    each("ReduceSum ReduceMax ReduceLogSumExp", "x, [0]", "x, [1]")
    + each("ReduceL1 ReduceL2 ReduceLogSum ReduceMean ReduceMin ReduceProd ReduceSumSquare", "near1, [1]")
    + each("ArgMax Softmax", "x, axis=0", "x, axis=1")
    + each("ArgMin LogSoftmax Hardmax LpNormalization", "x, axis=1")
    + """
    CumSum(x, 0); CumSum(x, 1, reverse=1); CumProd(near1, 1); LayerNormalization(x, weight(C), weight(C))
    RMSNormalization(x, weight(C)); MatMul(x, right); Gemm(x, weight(16, C), weight(16), transB=1); Det(m)
    MatMulInteger(octets, i8(C, 16)); Einsum(x, y, equation='ij,ij->i'); Transpose(x); Trilu(x); Tile(x, [2, 2])
    QLinearMatMul(octets, 0.5, u8(0), i8(C, 16), 0.5, i8(), 1024.0, u8(128)); Expand(row, [R, C]); NonZero(b)
    Concat(x, y, axis=1); Split(x, axis=1, num_outputs=3, outputs=3); Slice(x, [-1], [-C - 1], [1], [-2])
    Gather(x, rows); Gather(x, columns, axis=1); GatherElements(x, orders, axis=1); GatherND(x, Unsqueeze(rows, [1]))
    ScatterElements(x, orders, y, axis=1); ScatterND(x, Unsqueeze(rows, [1]), y); Compress(x, Greater(row, 0.0), axis=1)
    TopK(x, [2], outputs=2); OneHot(bits, 3, f32([0, 1])); ReverseSequence(x, [R - 1] * C)
    NegativeLogLikelihoodLoss(x, Mod(rows, C)); SoftmaxCrossEntropyLoss(x, Mod(rows, C))
    ConcatFromSequence(SplitToSequence(x, [1, C - 1], axis=1), axis=1)
    """
)
ON_IMAGES = (
    each(
        "MaxPool AveragePool",
        "image, kernel_shape=[2, 2], strides=[2, 2]",
        "image, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4",
        "image, kernel_shape=[3, 3], pads=[1] * 4",
        "image, kernel_shape=[5, 5], pads=[2] * 4",
        "image, kernel_shape=[13, 13], pads=[6] * 4",
        "image, kernel_shape=[8, 8], strides=[8, 8]",
        "Reshape(image, [N, F, -1]), kernel_shape=[31], pads=[15, 15]",
    )
    + each("GlobalAveragePool GlobalMaxPool GlobalLpPool MeanVarianceNormalization", "image")
    + """
    MaxPool(image, kernel_shape=[7, 7], strides=[2, 2], outputs=2); LpPool(image, kernel_shape=[3, 3])
    MaxUnpool(*MaxPool(image, kernel_shape=[2, 2], strides=[2, 2], outputs=2), [N, F, H, W], kernel_shape=[2, 2])
    Conv(image, weight(32, F, 3, 3), pads=[1] * 4); Conv(image, weight(32, F, 1, 1)); Conv(image, weight(1, F, 7, 7))
    Conv(image, weight(F, 1, 5, 5), group=F, pads=[2] * 4); Conv(image, weight(16, F, 7, 7), strides=[2, 2])
    Conv(image, weight(32, F, 3, 3), dilations=[36, 36], pads=[36] * 4)
    Conv(image, weight(F, 1, 3, 3), dilations=[36, 36], pads=[36] * 4, group=F)
    ConvTranspose(image, weight(F, 4, 4, 4), strides=[2, 2], pads=[1] * 4); ConvTranspose(image, weight(F, 4, 3, 3))
    ConvInteger(pixels, i8(16, F, 3, 3)); QLinearConv(pixels, 0.5, u8(0), i8(16, F, 3, 3), 0.5, i8(), 1024.0, u8(128))
    BatchNormalization(image, weight(F), weight(F), weight(F), f32([2] * F)); LRN(image, size=5)
    InstanceNormalization(image, weight(F), weight(F)); GroupNormalization(image, weight(F), weight(F), num_groups=1)
    Resize(image, None, f32([1, 1, 2, 2])); Resize(image, None, f32([1, 1, 2, 2]), mode='linear')
    Resize(image, None, None, [N, F, 37, 41], mode='cubic'); GridSample(image, grid)
    Resize(image, None, None, [N, F, 5, 5], mode='linear', antialias=1); AffineGrid(given(N, 2, 3), [N, F, H, W])
    Pad(image, [0, 0, 2, 2] * 2); Pad(image, [0, 0, 2, 2] * 2, mode='reflect'); Transpose(image, perm=[0, 2, 3, 1])
    DepthToSpace(given(N, 4 * F, H, W), blocksize=2); SpaceToDepth(given(N, F, 2 * H, 2 * W), blocksize=2)
    CenterCropPad(image, [6, 6], axes=[2, 3]); Col2Im(given(N, 9 * F, (H - 2) * (W - 2)), [H, W], [3, 3])
    RoiAlign(image, f32([[0, 1, W - 2, H - 1]] * 8), [0] * 8, output_height=7, output_width=7, sampling_ratio=2)
    DeformConv(image, weight(8, F, 3, 3), given(N, 18, H - 2, W - 2))
    """
)
LAYERS = """
    Conv(given(1, 256, 33, 33), weight(64, 256, 3, 3), dilations=[36, 36], pads=[36] * 4)
    Conv(given(1, 256, 65, 65), weight(64, 256, 3, 3), dilations=[36, 36], pads=[36] * 4)
    Conv(given(1, 64, 4000), weight(64, 64, 3), dilations=[512], pads=[512, 512])
    Conv(given(1, 8, 16, 32, 32), weight(16, 8, 3, 3, 3), pads=[1] * 6)
    ConvTranspose(given(1, 21, 16, 16), weight(21, 21, 16, 16), strides=[8, 8], pads=[4] * 4)
    ConvTranspose(given(1, 8, 8, 8), weight(8, 8, 32, 32), strides=[16, 16])
    ConvTranspose(given(1, 8, 16, 16), weight(8, 1, 16, 16), strides=[8, 8], group=8)
    ConvTranspose(given(1, 258, 100), weight(258, 1, 512), strides=[128])
    ConvTranspose(given(1, 128, 200), weight(128, 64, 16), strides=[8], pads=[4, 4])
    ConvTranspose(given(1, 16, 8, 8, 8), weight(16, 8, 4, 4, 4), strides=[4, 4, 4])
    MaxPool(given(1, 1, 256, 256), kernel_shape=[31, 31], pads=[15] * 4)
    MaxPool(given(1, 8, 16, 32, 32), kernel_shape=[3, 3, 3], strides=[2, 2, 2], pads=[1] * 6)
    MaxPool(given(1, 8, 64, 64), kernel_shape=[24, 24], strides=[8, 8], outputs=2)
    DFT(given(600, 512, 1)); DFT(given(8, 4096, 2)); DFT(given(127, 251, 1))
    Col2Im(given(1, 3 * 256, 49), [64, 64], [16, 16], strides=[8, 8])
"""
CONTROL_FLOW = """
    If(Greater(ReduceMax(x, keepdims=0), 0.0), then_branch=body(lambda: [Relu(x)]), else_branch=body(lambda: [Neg(y)]))
    Loop(20, True, x, body=body(lambda i, go, s: [Identity(go), Add(Mul(s, 0.5), y)]))
    Loop(R, True, row, body=body(lambda i, go, s: [Identity(go), Tanh(Add(s, Gather(x, i)))]))
    Loop(R, True, body=body(lambda i, go: [Identity(go), Softmax(Gather(x, i))]))
    Loop(R, True, y, body=body(lambda i, go, s: [Identity(go), ScatterND(s, Reshape(i, [1]), Gather(x, i))]))
    Loop(99, True, p, body=body(lambda i, go, s: [Greater(ReduceMax(s, keepdims=0), 0.01), Mul(s, 0.7)]))
    Scan(row, x, num_scan_inputs=1, outputs=2, body=body(lambda s, t: [Add(s, t), Mul(s, t)]))
    Scan(column, x, num_scan_inputs=1, scan_input_axes=[1], body=body(lambda s, t: [Max(Mul(s, 0.5), t)]))
"""
TABLES = {
    "small large": ELEMENTWISE,
    "small large thin wide": ON_MATRICES,
    "large thin wide odd": ON_IMAGES,
    "small large odd": CONTROL_FLOW,
    "fixed": LAYERS,
}
RANDOM = "Random|Bernoulli|Multinomial"


class ModelWriter(dict):
    """The names that a case can use. Any that it lacks is an op."""

    def __init__(self, inputs: dict[str, np.ndarray], sizes: dict[str, int]) -> None:
        rng = np.random.default_rng(0)
        super().__init__(
            sizes | {name: name for name in inputs},
            given=lambda *shape: self._input(rng.standard_normal(shape, np.float32)),
            weight=lambda *shape: rng.standard_normal(shape, np.float32) / 8,
            i8=lambda *shape: rng.integers(-60, 60, shape, np.int8) if shape else np.int8(0),
            body=self._body,
            u8=np.uint8,
            f32=np.float32,
        )
        self.inputs, self._nodes, self._constants, self._opset = inputs, [], [], OPSET
        self._numbers = itertools.count()

    def __missing__(self, op_type: str) -> Callable:
        return functools.partial(self._node, op_type)

    def _input(self, array: np.ndarray) -> str:
        self.inputs[name := f"input{len(self.inputs)}"] = array
        return name

    def _name(self, operand: object) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def _node(self, op_type: str, *operands: object, outputs: int = 1, **attributes: object) -> str | list[str]:
        self._opset = next(opset for opset in range(self._opset, NEWEST_OPSET + 1) if find_schema(op_type, opset))
        names = [f"value{next(self._numbers)}" for _ in range(outputs)]
        self._nodes.append(helper.make_node(op_type, map(self._name, operands), names, **attributes))
        return names if outputs > 1 else names[0]

    def _body(self, function: Callable[..., list[str]]) -> onnx.GraphProto:
        """The parameters `i` and `go` are a loop's counter and its condition."""
        scalars = {"i": onnx.TensorProto.INT64, "go": onnx.TensorProto.BOOL}
        inputs = [
            helper.make_tensor_value_info(
                name, scalars.get(name, onnx.TensorProto.FLOAT), () if name in scalars else None
            )
            for name in inspect.signature(function).parameters
        ]
        outer, self._nodes = self._nodes, []
        outputs = map(helper.make_empty_tensor_value_info, function(*(each.name for each in inputs)))
        nodes, self._nodes = self._nodes, outer
        return helper.make_graph(nodes, "body", inputs, outputs)

    def model(self) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.inputs.items()
        ]
        outputs = map(helper.make_empty_tensor_value_info, self._nodes[-1].output)
        graph = helper.make_graph(self._nodes, "case", inputs, outputs, self._constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", self._opset)])


def pair_of(source: str, shape_name: str) -> Pair:
    import onnxruntime

    shape = SHAPES.get(shape_name, SHAPES["small"])._replace(dtype=np.float32)
    writer = ModelWriter(operands_of(source, shape), dict(zip("RCNFHW", (*shape[:2], *shape.image))))
    eval(source, writer)
    model, options, arrays = writer.model(), onnxruntime.SessionOptions(), list(writer.inputs.values())
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    compiled = functools.cache(lambda: graphc.onnx.compile(model))
    return Pair(lambda: compiled()(*arrays), lambda: session.run(None, writer.inputs), not re.search(RANDOM, source))


def cases() -> dict[str, Callable[[], Pair]]:
    return {f"{source}/{shape}": functools.partial(pair_of, source, shape) for source, shape in lines_of(TABLES)}


def without_a_case() -> list[str]:
    schemas = (find_schema(schema.name, NEWEST_OPSET) for schema in onnx.defs.get_all_schemas() if not schema.domain)
    supported = {s.name for s in schemas if s and (find_converter(s.name, NEWEST_OPSET) or has_body(s))}
    return sorted(supported - {"SequenceMap"} - set(re.findall(r"(\w+)\(", "".join(TABLES.values()))))
