#!/usr/bin/env python3
"""Times models as ONNX Runtime's own tools leave them, beside ONNX Runtime on the same files, and checks the answers.

    optimized_models.py [PATTERN ...]

The encoders are MiniLM from the hub. The decoder has the shape of a 135M Llama and the ops of a 4-bit export of one,
with random weights and fewer layers. "Open" is the code that serves every size, and "static" that for one shape.
"""

import fnmatch
import logging
import os
import statistics
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

THREADS = int(os.environ.setdefault("GRAPHC_NUM_THREADS", "2"))

import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402
from onnx import TensorProto, helper, numpy_helper  # noqa: E402
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer  # noqa: E402
from onnxruntime.transformers import optimizer  # noqa: E402

import graphc  # noqa: E402

ROUNDS, ROUND_SECONDS, REST_SECONDS = 7, 0.1, 0.06
TOLERANCE = 1e-4
WIDTH, HEADS, GROUPS, HEAD_SIZE, INNER, LAYERS, WORDS = 576, 9, 3, 64, 1536, 6, 8192
RNG = np.random.default_rng(0)


def minilm() -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def plain(path: Path) -> None:
    onnx.save(onnx.load(minilm()), path)


def transformer_optimizer(path: Path) -> None:
    optimizer.optimize_model(minilm(), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def extended_level(path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(minilm(), options)


def save_in_4_bits(model: onnx.ModelProto, path: Path) -> None:
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def minilm_in_4_bits(path: Path) -> None:
    save_in_4_bits(onnx.load(minilm()), path)


def decoder_in_4_bits(path: Path) -> None:
    nodes, weights = [], []

    def stored(array) -> str:
        weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(weights)}"))
        return weights[-1].name

    def op(kind: str, *inputs: str, outputs=None, **attrs) -> str:
        domain, _, name = kind.rpartition(".")
        nodes.append(helper.make_node(name, inputs, outputs or [f"v{len(nodes)}"], f"n{len(nodes)}", domain=domain))
        nodes[-1].attribute.extend(helper.make_attribute(*pair) for pair in attrs.items())
        return nodes[-1].output[0]

    def linear(x: str, rows: int, columns: int, **options) -> str:
        return op("MatMul", x, stored(RNG.standard_normal((rows, columns), "f4") / rows**0.5), **options)

    def skip_norm(x: str, skip: str) -> tuple[str, str]:
        outputs = [f"norm{len(nodes)}", "", "", f"sum{len(nodes)}"]
        op("com.microsoft.SkipSimplifiedLayerNormalization", x, skip, gain, outputs=outputs, epsilon=1e-5)
        return outputs[0], outputs[3]

    angles = np.arange(2048)[:, None] * 1e4 ** -np.linspace(0, 1, HEAD_SIZE // 2, endpoint=False)
    caches = [stored(function(angles).astype("f4")) for function in (np.cos, np.sin)]
    gain, one = stored(np.ones(WIDTH, "f4")), stored(1)
    last = op("Sub", op("ReduceSum", "attention_mask", stored([1]), keepdims=0), one)
    lengths = [op("Cast", x, to=TensorProto.INT32) for x in (last, op("Gather", op("Shape", "attention_mask"), one))]
    total = op("Gather", stored(RNG.standard_normal((WORDS, WIDTH), "f4")), "input_ids")
    x, states = op("SimplifiedLayerNormalization", total, gain), []
    for layer in range(LAYERS):
        states += (own := [f"{layer}.key", f"{layer}.value"])
        projections = (linear(x, WIDTH, count * HEAD_SIZE) for count in (HEADS, GROUPS, GROUPS))
        operands = *projections, *(f"past.{name}" for name in own), *lengths, *caches
        outputs = [f"attended{layer}", *(f"present.{name}" for name in own)]
        heads = {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": 1}
        x = op("com.microsoft.GroupQueryAttention", *operands, outputs=outputs, **heads)
        x, total = skip_norm(linear(x, WIDTH, WIDTH), total)
        gate = linear(x, WIDTH, INNER)
        x = op("Mul", op("Mul", gate, op("Sigmoid", gate)), linear(x, WIDTH, INNER))
        x, total = skip_norm(linear(x, INNER, WIDTH), total)
    linear(x, WIDTH, WORDS, outputs=["logits"])

    declared = helper.make_tensor_value_info
    inputs = [
        declared("input_ids", TensorProto.INT64, ["batch", "new"]),
        declared("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *(declared(f"past.{name}", TensorProto.FLOAT, ["batch", GROUPS, "past", HEAD_SIZE]) for name in states),
    ]
    results = [declared(name, TensorProto.FLOAT, None) for name in ("logits", *(f"present.{x}" for x in states))]
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "decoder", inputs, results, weights)
    save_in_4_bits(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def sentences(batch: int, length: int) -> dict[str, np.ndarray]:
    """All but the first are padded."""
    ids, mask = RNG.integers(1000, 20000, (batch, length)), np.ones((batch, length), np.int64)
    mask[1:, -length // 8 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def step(new: int, past: int) -> dict[str, np.ndarray]:
    names = (f"past.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value"))
    pasts = {name: RNG.standard_normal((1, GROUPS, past, HEAD_SIZE), "f4") for name in names}
    return {"input_ids": RNG.integers(0, WORDS, (1, new)), "attention_mask": np.ones((1, past + new), np.int64)} | pasts


TEXTS = {"12 tokens": sentences(1, 12), "8 x 128 tokens": sentences(8, 128)}
STEPS = {"1 token after 256": step(1, 256), "a prompt of 1,000": step(1000, 0)}
MODELS = {
    "minilm-plain": (plain, TEXTS),
    "minilm-optimizer": (transformer_optimizer, TEXTS),
    "minilm-extended": (extended_level, TEXTS),
    "minilm-4-bit": (minilm_in_4_bits, TEXTS),
    "decoder-4-bit": (decoder_in_4_bits, STEPS),
}


def seconds(calls) -> list[float]:
    """The median of each, in rounds that take turns. A rest lets the threads of the last one stop spinning."""

    def timed(call) -> float:
        time.sleep(REST_SECONDS)
        call()
        return timeit.timeit(call, number=count) / count

    count = max(int(ROUND_SECONDS / timeit.timeit(calls[0], number=1)), 1)
    return [statistics.median(column) for column in zip(*([*map(timed, calls)] for _ in range(ROUNDS)))]


def error_of(found, expected: list[np.ndarray]) -> float:
    """The largest, as a share of its output's largest value."""
    pairs = zip(found if isinstance(found, tuple) else [found], expected, strict=True)
    return float(np.max([np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs]))


def main() -> None:
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    print("| Model | Input | ONNX Runtime, ms | Static, ms | Lead | Open, ms | Lead | Error |\n|---|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as folder:
        for name, (write, inputs) in MODELS.items():
            if not any(fnmatch.fnmatch(name, pattern) for pattern in sys.argv[1:] or "*"):
                continue
            write(path := Path(folder, f"{name}.onnx"))
            session = onnxruntime.InferenceSession(path, options)
            models = [graphc.compile(path, dynamic=dynamic) for dynamic in (False, True)]
            for label, feeds in inputs.items():
                calls = [partial(session.run, None, feeds), *(partial(model, **feeds) for model in models)]
                error = np.max([error_of(call(), calls[0]()) for call in calls[1:]])
                assert error < TOLERANCE, f"{name} differs from ONNX Runtime by {error:.1e} on {label}"
                theirs, *ours = seconds(calls)
                times = (f"{each * 1e3:.2f} | {theirs / each:.2f}" for each in ours)
                print(f"| {name} | {label} | {theirs * 1e3:.2f} | {' | '.join(times)} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
