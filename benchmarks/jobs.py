#!/usr/bin/env python3
"""Whole jobs on ONNX models, as a service does them, beside ONNX Runtime and OpenVINO on two threads.

    jobs.py [PATTERN ...] [--models FOLDER] [--lead X] [--worst X] [--cold X] [--warm X] [--memory MB]

An engine does a job in a new process: it loads the model, serves every request once (the total), and then serves them
all again (steady). graphc does so with an empty disk cache (cold) and then with the cache that this left (warm).
A lead is the fastest peer's time over graphc's. Imports are not counted. Models are made once, in FOLDER.

--lead is for the geometric mean of the steady leads, and --worst, --cold and --warm for the least lead of any job.
--memory is the most that graphc's peak may exceed ONNX Runtime's. The exit status says whether all are met.
"""

import argparse
import fnmatch
import os
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

THREADS, ROUNDS, GIVE_UP_SECONDS = 2, 3, 60


class Job(NamedTuple):
    model: Callable[[Path], object]
    """Writes the model to a path."""
    serve: Callable
    """Given `run(feed) -> outputs`, makes every request, and yields an array from each."""
    error: float = 1e-4
    """Allowed on average, beside ONNX Runtime's answers, as a share of their norm."""
    precision: str = "f32"
    """With bf16, each engine that can is asked to compute in bfloat16."""


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def from_hub(repository, file):
    def link(path):
        from huggingface_hub import hf_hub_download

        path.symlink_to(hf_hub_download(repository, file))

    return link


def export(module, inputs, path, open_axes=None):
    import torch

    names = {"input_names": list(inputs), "dynamic_axes": open_axes}
    torch.onnx.export(module.eval(), tuple(map(torch.from_numpy, inputs.values())), path, dynamo=False, **names)


def transformers_model(repository):
    import transformers

    return transformers.AutoModel.from_pretrained(repository)


def residual_network(path, open_axes=None):
    """ResNet-18's layers, with random weights."""
    import torch
    from torch import nn

    def conv(a, b, kernel, stride):
        layer = nn.Conv2d(a, b, kernel, stride, kernel // 2)
        nn.init.kaiming_normal_(layer.weight)
        return layer

    class Block(nn.Module):
        def __init__(self, a, b):
            super().__init__()
            self.body = nn.Sequential(conv(a, b, 3, b // a), nn.ReLU(), conv(b, b, 3, 1))
            self.skip = conv(a, b, 1, 2) if a != b else nn.Identity()

        def forward(self, x):
            return torch.relu(self.body(x) + self.skip(x))

    torch.manual_seed(0)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    export(nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head), {"x": normal(1, 3, 224, 224)}, path, open_axes)


def quantized_network(path):
    """The same in QDQ form, as ONNX Runtime advises for a CPU without VNNI: with 7-bit weights."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        rest = iter([{"x": normal(1, 3, 224, 224)}])

        def get_next(self):
            return next(self.rest, None)

    residual_network(plain := path.with_suffix(".float.onnx"))
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(plain, path, Samples(), per_channel=True, reduce_range=True, **types)


def decoder(path):
    """distilgpt2, with the usual cache of keys and values that grows by a token at each step."""
    import torch
    import torch.nn.functional as F

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gpt = transformers_model("distilbert/distilgpt2")

        def forward(self, token, position, *past):
            x, present = self.gpt.wte(token) + self.gpt.wpe(position), []
            for block, keys, values in zip(self.gpt.h, past[::2], past[1::2]):
                q, k, v = block.attn.c_attn(block.ln_1(x)).reshape(3, 12, 1, 64).unbind()
                present += [keys := torch.cat([keys, k], 1), values := torch.cat([values, v], 1)]
                x = x + block.attn.c_proj(((q @ keys.transpose(1, 2) / 8).softmax(-1) @ values).reshape(1, 768))
                x = x + block.mlp(block.ln_2(x))
            return F.linear(self.gpt.ln_f(x), self.gpt.wte.weight), *present

    past = {f"past{i}": normal(12, 5, 64) for i in range(12)}
    export(Step(), {"token": np.array([0]), "position": np.array([5]), **past}, path, {k: {1: "past"} for k in past})


def speech_encoder(path):
    export(transformers_model("openai/whisper-tiny").encoder, {"x": normal(1, 80, 3000)}, path)


def detector_head(path):
    import onnx.parser

    text = """<ir_version: 8, opset_import: ["": 17]>
    head (float[1,8400,4] boxes, float[1,80,8400] scores) => (int64[n,3] kept, float[1,300] best, int64[3,m] hits)
    <int64[1] most = {100}, int64[1] k = {300}, float[1] half = {0.5}> {
        kept = NonMaxSuppression(boxes, scores, most, half, half)
        flat = Flatten(scores)  best, where = TopK(flat, k)
        high = Greater(scores, half)  hits = NonZero(high)
    }"""
    onnx.save(onnx.parser.parse_model(text), path)


def sentences(run):
    rng = np.random.default_rng(0)
    for length in rng.lognormal(3, 0.5, 200).astype(int).clip(4, 128):
        ids = rng.integers(1000, 20000, (1, length))
        yield run({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})[0].mean(1)


def tokens(run):
    past = [np.zeros((12, 0, 64), np.float32)] * 12
    for position in range(100):
        feed = {"token": np.array([1000 + 7 * position]), "position": np.array([position])}
        logits, *past = run(feed | {f"past{i}": array for i, array in enumerate(past)})
        yield logits


def repeating(count, *shape):
    x = normal(*shape)
    return lambda run: (run({"x": x})[0] for _ in range(count))


def photographs(run):
    for height, width in np.random.default_rng(0).integers(128, 320, (40, 2)):
        yield run({"x": np.full((1, 3, height, width), np.linspace(-1, 1, width), np.float32)})[0]


_rng = np.random.default_rng(0)
_FRAMES = [(_rng.random((1, 8400, 4), "f4") * 640, _rng.random((1, 80, 8400), "f4") ** 2000) for _ in range(10)]


def frames(run):
    for boxes, scores in _FRAMES * 40:
        yield np.concatenate([result.ravel() for result in run({"boxes": boxes, "scores": scores})])


MINILM = "Xenova/all-MiniLM-L6-v2"
JOBS = {
    "sizes/sentences": Job(from_hub(MINILM, "onnx/model.onnx"), sentences),
    "sizes/tokens": Job(decoder, tokens),
    "sizes/photographs": Job(lambda path: residual_network(path, {"x": {2: "height", 3: "width"}}), photographs),
    "sizes/detections": Job(detector_head, frames, error=0),
    "precision/sentences-int8": Job(from_hub(MINILM, "onnx/model_quantized.onnx"), sentences, error=0.1),
    "precision/resnet18-int8": Job(quantized_network, repeating(40, 1, 3, 224, 224), error=0.05),
    "precision/resnet18-bf16": Job(residual_network, repeating(40, 1, 3, 224, 224), error=0.03, precision="bf16"),
    "attention/whisper": Job(speech_encoder, repeating(4, 1, 80, 3000), error=1e-3),
}


def onnxruntime_engine(precision):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3

    def load(path):
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda feed: session.run(None, feed)

    return load


def openvino_engine(precision):
    import openvino

    core = openvino.Core()
    hint = precision if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"
    config = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": hint, "PERFORMANCE_HINT": "LATENCY"}

    def load(path):
        request = core.compile_model(path, "CPU", config).create_infer_request()
        return lambda feed: request.infer(feed, share_inputs=True).to_tuple()

    return load


def graphc_engine(precision):
    import graphc.amp
    import graphc.onnx

    passes = graphc.amp.pipeline(dtype="bfloat16") if precision == "bf16" else None

    def load(path):
        model = graphc.compile(path, passes=passes)
        return lambda feed: result if isinstance(result := model(**feed), tuple) else (result,)

    return load


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as worker:
        return worker.submit(function, *args).result()


def make_model(name, path):
    warnings.simplefilter("ignore")
    JOBS[name].model(path)


def do_job(name, path, engine, cache=""):
    """The answers, the total and steady seconds, and the peak megabytes."""
    warnings.simplefilter("ignore")
    os.environ.update(GRAPHC_CACHE_DIR=cache, GRAPHC_NUM_THREADS=str(THREADS))
    job = JOBS[name]
    load, start, answers = engine(job.precision), time.perf_counter(), []
    for answer in job.serve(run := load(str(path))):
        answers.append(answer)
        if time.perf_counter() - start > GIVE_UP_SECONDS:
            raise TimeoutError(f"{len(answers)} requests took over {GIVE_UP_SECONDS} s")
    total, rounds = time.perf_counter() - start, []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        list(job.serve(run))
        rounds.append(time.perf_counter() - start)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return answers, total, min(rounds), int(peak[1]) >> 10


def race(name, path):
    """graphc's leads (steady, cold and warm), and the megabytes that it takes beyond ONNX Runtime's."""
    figures, expected = {}, None
    with tempfile.TemporaryDirectory() as cache:
        entrants = {"onnxruntime": [onnxruntime_engine], "openvino": [openvino_engine]}
        for label, args in (entrants | dict.fromkeys(["cold", "warm"], (graphc_engine, cache))).items():
            try:
                answers, total, steady, megabytes = in_new_process(do_job, name, path, *args)
                expected = answers if label == "onnxruntime" else expected
                errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(answers, expected, strict=True)]
                if not (error := np.mean(errors)) <= JOBS[name].error:
                    raise ValueError(f"differs from onnxruntime by {error:.1e}")
            except Exception as failure:
                print(f"  {label}: {type(failure).__name__}: {' '.join(str(failure).split())[:120]}")
                if label != "openvino":
                    return 0.0, 0.0, 0.0, 0
                continue
            figures[label] = total, steady, megabytes
            print(f"  {label}: total {total:.2f} s, steady {steady:.3f} s, {megabytes} MB, error {error:.0e}")
    cold, warm = figures.pop("cold"), figures.pop("warm")
    total, steady, _ = map(min, zip(*figures.values()))
    extra = max(cold[2], warm[2]) - figures["onnxruntime"][2]
    return steady / statistics.mean([cold[1], warm[1]]), total / cold[0], total / warm[0], extra


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--models", type=Path, default=Path(tempfile.gettempdir()) / "graphc-jobs")
    for figure in "lead", "worst", "cold", "warm":
        parser.add_argument(f"--{figure}", type=float, default=0)
    parser.add_argument("--memory", type=float, default=np.inf)
    options, rows = parser.parse_args(), {}
    options.models.mkdir(exist_ok=True)
    for name in JOBS:
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
            if not (path := options.models / f"{name.replace('/', '-')}.onnx").exists():
                in_new_process(make_model, name, path)
            print(name, flush=True)
            rows[name] = race(name, path)
            print("  leads: steady {:.2f}x, cold {:.2f}x, warm {:.2f}x; {:+} MB".format(*rows[name]), flush=True)
    steady, cold, warm, extra = zip(*rows.values())
    got = np.prod(steady) ** (1 / len(rows)), min(steady), min(cold), min(warm)
    print("lead {:.2f}x, worst {:.2f}x, cold {:.2f}x, warm {:.2f}x, {:+} MB".format(*got, max(extra)))
    wanted = options.lead, options.worst, options.cold, options.warm
    return bool(not got[0] or np.less(got, wanted).any() or max(extra) > options.memory)


if __name__ == "__main__":
    sys.exit(main())
