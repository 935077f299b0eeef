"""The example with a real sentence encoder, which it downloads."""

import subprocess
import sys
from pathlib import Path

import needs

EXAMPLES = Path(__file__).parents[2] / "examples"

PEAK_MEMORY = """
import os, resource, sys
import numpy as np
import embed_sentences as example
import graphc.onnx

def peak():
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Here getrusage would start from the peak of the parent process.
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

path, feeds = example.hf_hub_download(example.REPOSITORY, "onnx/model.onnx"), example.feeds_for(example.SENTENCES)
graphc.trace(lambda x: x + 1)(np.ones(3))
before = peak()
example.states_by_graphc(path, feeds)
print((peak() - before) / os.path.getsize(path))
"""


def python(*arguments):
    needs.model("Xenova/all-MiniLM-L6-v2", "tokenizer.json", "onnx/model.onnx")
    finished = subprocess.run([sys.executable, "-B", *arguments], cwd=EXAMPLES, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_it_matches_onnxruntime_at_several_lengths():
    *rows, summary = python("embed_sentences.py").splitlines()
    assert len({row.split(" tokens")[0].split()[-1] for row in rows}) >= 3
    assert float(summary.split()[-1]) <= 1e-4


def test_its_peak_memory_is_under_three_times_the_file():
    assert float(python("-c", PEAK_MEMORY)) < 3
