#!/usr/bin/env python3
"""What quantization does to the results of two pretrained models, which come from Hugging Face on the first run.

    quantized_accuracy.py resnet18                  # static int8, beside ONNX Runtime's quantize_static
    quantized_accuracy.py distilgpt2 TEXT.txt       # perplexity in each mode

docs/quantization.md says where the text of its figures comes from.
"""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import graphc
import graphc.functional as F
from graphc import checkpoint

CROPS = 32
WINDOW, WINDOWS, FIRST_TOKEN = 512, 8, 2048
"""The tokens before the first are mostly a book's title pages."""


def crops(rng):
    """Random squares of scikit-learn's two photographs and Matplotlib's one."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image
    from resnet18 import MEAN, STD
    from sklearn.datasets import load_sample_images

    photographs = [*map(Image.fromarray, load_sample_images().images), Image.open(get_sample_data("grace_hopper.jpg"))]
    for number in range(CROPS):
        image = photographs[number % len(photographs)]
        side = rng.integers(min(image.size) // 3, min(image.size))
        left, top = (rng.integers(size - side) for size in image.size)
        square = image.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
        yield np.ascontiguousarray(((np.asarray(square, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)[None])


def in_onnxruntime(path, images, fused):
    """Unfused, it computes each op as ONNX defines it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if not fused:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return np.concatenate([session.run(None, {"x": image})[0] for image in images])


def quantize_by_onnxruntime(source, path, images, **options):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"x": image} for image in images)

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    quantization.quantize_static(source, path, Reader(), activation_type=quantization.QuantType.QUInt8, **options)


def resnet(folder):
    sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
    from resnet18 import resnet18

    arrays = checkpoint.read(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights = {name: graphc.tensor(array) for name, array in arrays.items()}
    samples, images = (list(crops(np.random.default_rng(seed))) for seed in (0, 1))
    graph = graphc.trace(lambda x: resnet18(F, weights, x)).graph(images[0])
    graphc.save(graphc.optimize(graph, passes="O1,fold_batch_norm,fold"), source := folder / "float.onnx")
    expected = in_onnxruntime(source, images, fused=True)

    def ours(**options):
        return lambda path: graphc.save(graphc.quantize(graphc.load(source), samples=samples, **options), path)

    def theirs(**options):
        return lambda path: quantize_by_onnxruntime(source, path, samples, **options)

    quantizers = {
        "graphc": ours(),
        "graphc, full_range": ours(full_range=True),
        "ONNX Runtime": theirs(),
        "ONNX Runtime, per_channel": theirs(per_channel=True),
        "ONNX Runtime, per_channel, reduce_range": theirs(per_channel=True, reduce_range=True),
    }
    print(f"{'quantized by':42}{'unfused: error':>16}{'same class':>12}{'fused: error':>16}{'same class':>12}")
    for name, write in quantizers.items():
        write(path := folder / "quantized.onnx")
        print(f"{name:42}", end="")
        for fused in (False, True):
            logits = in_onnxruntime(path, images, fused)
            error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
            print(f"{error:16.4f}{np.sum(logits.argmax(1) == expected.argmax(1)):9}/{CROPS}", end="")
        print(flush=True)


def gpt2_losses(weights, tokens):
    """The negative log-likelihood of each token but the first."""

    def norm(x, name):
        centred = x - x.mean(-1, keepdims=True)
        unit = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
        return unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def log_softmax(x):
        shifted = x - x.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    positions = np.arange(WINDOW)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:WINDOW]
    for block in (f"h.{number}" for number in range(6)):
        joined = dense(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
        q, k, v = joined.reshape(WINDOW, 3, 12, 64).transpose(1, 2, 0, 3)
        scores = np.where(positions[:, None] >= positions, q @ k.transpose(0, 2, 1) / 8, -1e9)
        attended = (np.exp(log_softmax(scores)) @ v).transpose(1, 0, 2).reshape(WINDOW, 768)
        x = x + dense(attended, f"{block}.attn.c_proj")
        h = dense(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x = x + dense(0.5 * h * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h * h * h))), f"{block}.mlp.c_proj")
    return -log_softmax(norm(x, "ln_f") @ weights["wte.weight"].T)[positions[:-1], tokens[1:]]


def perplexities(text, backend, folder):
    from tokenizers import Tokenizer

    arrays = checkpoint.read(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    weights = {name.removeprefix("transformer."): array for name, array in arrays.items()}
    tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
    tokens = tokenizer.compile().encode(" ".join(text.split())).ids[FIRST_TOKEN:][: WINDOW * WINDOWS]
    if len(tokens) < WINDOW * WINDOWS:
        sys.exit(f"the text must have at least {FIRST_TOKEN + WINDOW * WINDOWS} tokens")
    windows = np.reshape(tokens, (WINDOWS, WINDOW))
    graph = graphc.trace(lambda tokens: gpt2_losses(weights, tokens)).graph(windows[0])
    print(f"{'mode':10}{'perplexity':>12}{'file, MB':>10}")
    for mode in ("float32", "int8", "int4", "dynamic"):
        graphc.save(graph if mode == "float32" else graphc.quantize(graph, mode), path := folder / "model.onnx")
        losses = graphc.compile(path, backend=backend)
        perplexity = np.exp(np.mean([losses(window) for window in windows]))
        print(f"{mode:10}{perplexity:12.2f}{path.stat().st_size / 1e6:10.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    models = parser.add_subparsers(dest="model", required=True)
    models.add_parser("resnet18")
    language = models.add_parser("distilgpt2")
    language.add_argument("text", type=Path)
    language.add_argument("--backend", choices=["llvm", "interpreter"], default="llvm")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.model == "resnet18":
            resnet(Path(folder))
        else:
            perplexities(options.text.read_text("utf-8"), options.backend, Path(folder))


if __name__ == "__main__":
    main()
