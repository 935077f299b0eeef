#!/usr/bin/env python3
"""Times the scoreboard's models with open sizes, beside the static code for the same shapes.

    open_sizes.py [PATTERN ...]

Each model is compiled with its batch open, and with its length or its image size open too. "Seen" is the code that
the default gives once it has met two other sizes, in which every axis that the model declares open is; "asked" is that
of `dynamic=` with just those axes, which has met no size.
"""

import fnmatch
import statistics
import sys
import tempfile
import timeit
import warnings
from pathlib import Path

import numpy as np
from workloads import CASES

import graphc

ROUNDS, ROUND_SECONDS = 15, 0.03
INNER_AXES = {2: {1: "length"}, 3: {1: "length"}, 4: {2: "height", 3: "width"}}


def model_file(case, folder: Path) -> Path:
    """With every axis declared open that the model allows."""
    if case.hub:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*case.hub))
    import torch

    (example,), path = case.inputs(), folder / f"{case.name}.onnx"
    sizes = dict.fromkeys((0, *inner_axes(case)), torch.export.Dim.DYNAMIC)
    torch.manual_seed(0)
    pair = torch.from_numpy(np.concatenate([example] * 2))  # the exporter fixes a size of 1
    torch.onnx.export(case.module().eval(), (pair,), path, input_names=["x"], dynamic_shapes=[sizes], verbose=False)
    return path


def inner_axes(case) -> dict[int, str]:
    first = case.inputs()[0]
    return {} if first.ndim == 2 and not case.hub else INNER_AXES[first.ndim]


def resized(arrays, changes: dict[int, int]) -> list[np.ndarray]:
    return [np.resize(x, [changes.get(axis, size) for axis, size in enumerate(x.shape)]) for x in arrays]


def seconds(models, arrays) -> list[float]:
    """The median of each, in rounds that take turns."""
    timers = [timeit.Timer(lambda model=model: model(*arrays)) for model in models]
    count = max(int(ROUND_SECONDS / min(timers[0].repeat(3, 1))), 1)
    rounds = [[timer.timeit(count) / count for timer in timers] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds)]


def ratios(path: Path, arrays, axes: list[int]) -> tuple[float, float, float]:
    """The static code's time, and that of the two open ones over it."""
    static, seen = graphc.compile(path, dynamic=False), graphc.compile(path)
    asked = graphc.compile(path, dynamic=dict.fromkeys(static.input_names, axes))
    for scale in (0.75, 1.5):
        seen(*resized(arrays, {axis: int(arrays[0].shape[axis] * scale + 2 * scale + 1) for axis in axes}))
    for model in (seen, asked):
        np.testing.assert_allclose(model(*arrays), expected := static(*arrays), atol=1e-3 * np.abs(expected).max())
    assert (len(seen.executables), len(asked.executables)) == (2, 1)
    base, *others = seconds([static, seen, asked], arrays)
    return base, others[0] / base, others[1] / base


def main() -> None:
    warnings.simplefilter("ignore")
    found = []
    print("| Model | Open | Batch | Static, µs | Seen | Asked |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            if case.kind == "model" and any(fnmatch.fnmatch(case.name, pattern) for pattern in sys.argv[1:] or "*"):
                path, inner = model_file(case, Path(folder)), inner_axes(case)
                trials = [
                    ("batch", [0], 1),
                    ("batch", [0], 8),
                    *[(", ".join(inner.values()), [*inner], 1)] * bool(inner),
                ]
                for label, axes, batch in trials:
                    base, *open_ones = ratios(path, resized(case.inputs(), {0: batch}), axes)
                    found.append(open_ones)
                    cells = case.name, label, batch, f"{base * 1e6:,.1f}", *(f"{ratio:.2f}" for ratio in open_ones)
                    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    for name, column in zip(("seen", "asked"), zip(*found)):
        print(f"{name}: geometric mean {statistics.geometric_mean(column):.2f}, worst {max(column):.2f}")


if __name__ == "__main__":
    main()
