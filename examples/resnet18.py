"""Classifies a photograph with a pretrained ResNet-18, written with graphc.functional, and checks it against PyTorch.

    python examples/resnet18.py [photo.jpg] [-O 3]

The weights (timm/resnet18.a1_in1k, 47 MB) come from Hugging Face on the first run.
"""

import argparse
import statistics
import sys
import time

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import graphc
import graphc.functional as F
from graphc import checkpoint

MEAN, STD = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)
TOLERANCE = 1e-3


def resnet18(nn, weights, x):
    """`nn` is graphc.functional, or torch.nn.functional."""

    def conv_norm(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = nn.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return nn.batch_norm(
            x, *(weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        )

    x = nn.max_pool2d(nn.relu(conv_norm(x, "conv1", "bn1", stride=2)), 3, 2, 1)
    for layer in range(1, 5):
        for block in range(2):
            name, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
            shortcut = x if stride == 1 else conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = nn.relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
            x = nn.relu(conv_norm(x, f"{name}.conv2", f"{name}.bn2") + shortcut)
    return nn.linear(nn.adaptive_avg_pool2d(x, 1).flatten(1), weights["fc.weight"], weights["fc.bias"])


def load_photograph(path):
    """The central 95%, scaled to 224 x 224, as the model was evaluated."""
    image = Image.open(path) if path else Image.fromarray(load_sample_image("china.jpg"))
    square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (236, 236), Image.Resampling.BICUBIC)
    pixels = np.asarray(ImageOps.crop(square, 6), np.float32) / 255
    return np.ascontiguousarray(((pixels - MEAN) / STD).transpose(2, 0, 1)[None])


def milliseconds(function, repeats):
    def once():
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats)) * 1e3


def top_five(logits):
    return np.argsort(-logits[0])[:5].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photograph", nargs="?", help="default: scikit-learn's sample image")
    parser.add_argument("-O", dest="level", type=int, choices=range(4), default=2, help="default: %(default)s")
    parser.add_argument("--backend", choices=["llvm", "interpreter"], default="llvm")
    parser.add_argument("--weights", help="a safetensors file with timm's names, in place of the download")
    parser.add_argument("--repeats", type=int, default=30, help="calls to time, or 0; default: %(default)s")
    options = parser.parse_args()
    try:
        x = load_photograph(options.photograph)
        arrays = checkpoint.read(options.weights or hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except (OSError, graphc.GraphcError) as error:
        parser.error(str(error))

    weights = {name: graphc.tensor(array) for name, array in arrays.items()}
    graph = graphc.trace(lambda x: resnet18(F, weights, x), backend=options.backend).graph(x)
    compiled = graphc.compile(graph, opt_level=options.level, backend=options.backend)

    torch_weights, torch_x = {name: torch.tensor(array) for name, array in arrays.items()}, torch.tensor(x)

    @torch.inference_mode()
    def twin():
        return resnet18(torch.nn.functional, torch_weights, torch_x).numpy()

    logits, expected = compiled(x), twin()
    error = np.abs(logits - expected).max()
    # Batch norm that was split, and not folded, would leave its square root behind.
    norms_left = sum(node.op.name in ("batch_norm", "rsqrt", "sqrt") for node in compiled.graph.walk())
    print(f"ImageNet classes   {top_five(logits)} (PyTorch: {top_five(expected)})")
    print(f"largest difference {error:.1e}")
    print(f"batch norms left   {norms_left}")
    if options.backend == "llvm":
        print(f"arena              {compiled.executable.arena_bytes / 1e6:.1f} MB")
        print(f"weights            {compiled.executable.constant_bytes / 1e6:.1f} MB")
    if options.repeats > 0:
        print(f"graphc             {milliseconds(lambda: compiled(x), options.repeats):.1f} ms")
        print(f"PyTorch eager      {milliseconds(twin, options.repeats):.1f} ms")

    # Level 3 trades precision, so there only the five classes have to hold: two that nearly tie may swap places.
    if not (set(top_five(logits)) == set(top_five(expected)) if options.level == 3 else error <= TOLERANCE):
        sys.exit("graphc and PyTorch disagree")
    if options.level >= 2 and norms_left:
        sys.exit("a batch norm was not folded")


if __name__ == "__main__":
    main()
