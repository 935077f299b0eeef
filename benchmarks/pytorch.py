#!/usr/bin/env python3
"""PyTorch's modules as they are: through graphc.trace beside the same through ONNX, and training beside Inductor."""

import argparse
import copy
import fnmatch
import statistics
import tempfile
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import graphc


def from_hub(repository):
    import transformers

    return transformers.AutoModel.from_pretrained(repository)


def configured(name, **options):
    """With random weights. Batch norm gets the statistics of a few batches, which keeps the values in range."""
    import transformers

    model = getattr(transformers, f"{name}Model")(getattr(transformers, f"{name}Config")(**options))
    for layer in model.modules():
        layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def image():
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def tokens():
    return {"input_ids": torch.randint(1000, 20000, (1, 32)), "attention_mask": torch.ones(1, 32, dtype=torch.int64)}


RESNET18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
MODELS = {
    "resnet": (partial(configured, "ResNet", **RESNET18), image),
    "mobilenet": (partial(configured, "MobileNetV2"), image),
    "bert": (partial(from_hub, "sentence-transformers/all-MiniLM-L6-v2"), tokens),
    "gpt2": (partial(from_hub, "distilbert/distilgpt2"), tokens),
    "gru": (lambda: nn.GRU(64, 128, 2, batch_first=True), lambda: {"input": torch.randn(4, 50, 64)}),
}


def race(*calls, rounds=15):
    """Each one's median time. They take turns."""
    count = max(int(0.03 / timeit.timeit(calls[0], number=1)), 1)
    times = [[] for _ in calls]
    for _ in range(rounds):
        for own, call in zip(times, calls):
            time.sleep(0.02)  # the other's threads spin for a while
            call()
            own.append(timeit.timeit(call, number=count) / count)
    return list(map(statistics.median, times))


def tensors_in(result):
    return [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]


class Positional(nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return tuple(tensors_in(self.model(**dict(zip(self.names, inputs)))))


@torch.no_grad()
def inference(name):
    model, inputs = MODELS[name][0]().eval(), MODELS[name][1]()
    traced, start = graphc.trace(model), time.perf_counter()
    results, first = traced(**inputs), time.perf_counter() - start
    torch.testing.assert_close(tensors_in(results), tensors_in(model(**inputs)), rtol=1e-3, atol=1e-3)
    with tempfile.TemporaryDirectory() as folder:
        path, wrapped = Path(folder, "model.onnx"), Positional(model, list(inputs)).eval()
        torch.onnx.export(wrapped, tuple(inputs.values()), path, verbose=False, dynamo=name != "gru")
        onnx = partial(graphc.compile(path), *(x.numpy() for x in inputs.values()))
    onnx()
    ours, through_onnx, eager = race(partial(traced, **inputs), onnx, partial(model, **inputs))
    ratios = f"{ours / through_onnx:.2f} of the time through ONNX, lead {eager / ours:.2f} over eager"
    return f"{ours * 1e6:,.0f} us, {ratios}; first call {first:.1f} s"


@torch.no_grad()
def policy():
    net = nn.Sequential(nn.Linear(24, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4)).eval()
    traced, x = graphc.trace(net), torch.randn(1, 24)
    torch.testing.assert_close(traced(x), net(x))
    ours, eager = race(partial(traced, x), partial(net, x))
    return f"{ours * 1e6:.2f} us, lead {eager / ours:.1f}"


def training():
    def block(a, b):
        return nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)

    net = nn.Sequential(*block(3, 16), *block(16, 32), *block(32, 64), nn.Flatten(), nn.Linear(1024, 10))
    x, labels, steps, gradients = torch.randn(32, 3, 32, 32), torch.randint(10, (32,)), [], []
    for backend in (None, "graphc", "inductor"):
        own = copy.deepcopy(net)
        model, optimizer = torch.compile(own, backend=backend) if backend else own, torch.optim.SGD(own.parameters())

        def step(model=model, optimizer=optimizer):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()

        step()
        steps.append(step)
        gradients.append([p.grad.clone() for p in own.parameters()])
    torch.testing.assert_close(gradients[1], gradients[0], rtol=1e-2, atol=1e-3)
    ours, eager, inductor = race(steps[1], steps[0], steps[2])
    return f"{ours * 1e6:,.0f} us a step, lead {inductor / ours:.2f} over Inductor and {eager / ours:.2f} over eager"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    patterns = parser.parse_args().patterns
    warnings.simplefilter("ignore")
    for name, run in (
        {name: partial(inference, name) for name in MODELS} | {"policy": policy, "cnn": training}
    ).items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            torch.manual_seed(0)
            print(f"{name}: {run()}", flush=True)


if __name__ == "__main__":
    main()
