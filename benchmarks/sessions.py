#!/usr/bin/env python3
"""Times `graphc.onnx.InferenceSession` beside ONNX Runtime's: scikit-learn's trees, and an OCR package on 20 pages.

    sessions.py [trees] [ocr] [--threads N]

Answers are checked before they are timed. A lead is ONNX Runtime's time over graphc's. Without `--threads`, each
engine runs with one thread and with all cores, and keeps its better time. It needs skl2onnx and rapidocr-onnxruntime.
"""

import argparse
import os
import statistics
import tempfile
import time
import timeit
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFont
from start import in_new_process

import graphc

ROUNDS, ROUND_SECONDS, SETTLING_SECONDS = 9, 0.03, 0.05
PAGES = 20
WORDS = "a compiler reads the graph and writes one native call for each model so that loops run in cache 24 108".split()  # noqa: SIM905


def runtime(engine: str):
    return graphc.onnx if engine == "graphc" else onnxruntime


def tree_models():
    """Each with its name, and rows to ask it about."""
    from skl2onnx import to_onnx
    from sklearn import datasets, ensemble

    cancer, digits = datasets.load_breast_cancer(return_X_y=True), datasets.load_digits(return_X_y=True)
    curve = datasets.make_friedman1(5000, noise=1, random_state=0)
    forest, boosted = ensemble.RandomForestClassifier, ensemble.GradientBoostingClassifier
    for name, estimator, (x, y), options in [
        ("forest, 10 trees of depth 4", forest(10, max_depth=4), cancer, {"zipmap": False}),
        ("the same, with ZipMap", forest(10, max_depth=4), cancer, None),
        ("forest, 100 unpruned trees, 10 classes", forest(100), digits, {"zipmap": False}),
        ("the same, with ZipMap", forest(100), digits, None),
        ("forest, 50 unpruned trees, regression", ensemble.RandomForestRegressor(50), curve, None),
        ("boosted, 100 trees of depth 3", boosted(), cancer, {"zipmap": False}),
        ("boosted, 300 trees, 10 classes", boosted(n_estimators=30, max_features=8), digits, {"zipmap": False}),
        (
            "boosted, 200 trees of depth 6, regression",
            ensemble.GradientBoostingRegressor(n_estimators=200, max_depth=6, subsample=0.3),
            curve,
            None,
        ),
    ]:
        x = x.astype(np.float32)
        model = to_onnx(estimator.set_params(random_state=0).fit(x, y), x[:1], options=options)
        yield name, model.SerializeToString(), x[np.random.default_rng(0).integers(len(x), size=1000)]


def session_of(engine: str, model: bytes, threads: int):
    options = runtime(engine).SessionOptions()
    options.intra_op_num_threads = threads
    return runtime(engine).InferenceSession(model, options, providers=["CPUExecutionProvider"])


def seconds(calls, clock) -> list[float]:
    """The median of each, in rounds that take turns."""
    timers = [timeit.Timer(call, timer=clock) for call in calls]
    count = max(int(ROUND_SECONDS / min(timers[0].repeat(3, 1))), 1)

    def timed(timer: timeit.Timer) -> float:
        time.sleep(SETTLING_SECONDS)  # until the last engine's threads have stopped spinning
        return timer.timeit(count) / count

    return [statistics.median(column) for column in zip(*([*map(timed, timers)] for _ in range(ROUNDS)))]


def as_array(output) -> np.ndarray:
    return np.array([[*row.values()] for row in output]) if isinstance(output, list) else output


def time_trees(counts: list[int], clock) -> None:
    print("| Model | Rows | graphc, µs | ONNX Runtime, µs | Lead |\n|---|--:|--:|--:|--:|")
    for name, model, x in tree_models():
        sessions = [session_of(engine, model, count) for engine in ("graphc", "onnxruntime") for count in counts]
        for rows in (1, len(x)):
            calls = [partial(session.run, None, {"X": x[:rows]}) for session in sessions]
            for call in calls[: len(counts)]:
                for ours, theirs in zip(call(), calls[len(counts)](), strict=True):
                    np.testing.assert_allclose(as_array(ours), as_array(theirs), rtol=1e-5, atol=1e-6)
            times = seconds(calls, clock)
            ours, theirs = min(times[: len(counts)]), min(times[len(counts) :])
            print(f"| {name} | {rows:,} | {ours * 1e6:,.1f} | {theirs * 1e6:,.1f} | {theirs / ours:.2f} |", flush=True)


def page(seed: int) -> Image.Image:
    """Lines of words. The page, the type and the lines all vary in size."""
    rng = np.random.default_rng(seed)
    width, height, size = (int(rng.integers(*limits)) for limits in ((500, 1100), (400, 1200), (20, 34)))
    image = Image.new("RGB", (width, height), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(size)
    for top in range(size, height - 2 * size, 3 * size):
        words = rng.choice(WORDS, rng.integers(1, width // (4 * size) + 1))
        draw.text((size, top), " ".join(words), "black", font)
    return image


class Reading(NamedTuple):
    texts: list[list[str]]
    seconds: float
    """From the making of the sessions to the end of the last page."""
    seconds_in_run: float


def read_pages(engine: str, threads: int, clock) -> Reading:
    """In a process of its own. The session's class is all that changes in the package."""
    from rapidocr_onnxruntime import RapidOCR
    from rapidocr_onnxruntime.utils import infer_engine

    runs = []

    class Session(runtime(engine).InferenceSession):
        def run(self, *arguments):
            before = clock()
            outputs = super().run(*arguments)
            runs.append(clock() - before)
            return outputs

    infer_engine.InferenceSession = Session
    pages, start = [page(seed) for seed in range(PAGES)], clock()
    reader = RapidOCR(intra_op_num_threads=threads)
    texts = [[text for _, text, _ in reader(image)[0]] for image in pages]
    return Reading(texts, clock() - start, sum(runs))


def time_ocr(counts: list[int], clock) -> None:
    readings = {"graphc, cold cache": [], "graphc, warm cache": [], "ONNX Runtime": []}
    for count in counts:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["GRAPHC_CACHE_DIR"] = cache
            for engine, found in zip(("graphc", "graphc", "onnxruntime"), readings.values()):
                found.append(in_new_process(read_pages, engine, count, clock))
    best = {name: min(found, key=lambda reading: reading.seconds) for name, found in readings.items()}
    peer = best["ONNX Runtime"]
    for reading in (reading for found in readings.values() for reading in found):
        np.testing.assert_equal(reading.texts, peer.texts)
    print(f"\n| {PAGES} pages, {sum(map(len, peer.texts))} lines | Whole, s | Lead | In `run`, s | Lead |")
    print("|---|--:|--:|--:|--:|")
    for name, (_, whole, in_run) in best.items():
        print(
            f"| {name} | {whole:.1f} | {peer.seconds / whole:.2f} | {in_run:.1f} | {peer.seconds_in_run / in_run:.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["trees", "ocr"])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    arguments, parts = parser.parse_args(), {"trees": time_trees, "ocr": time_ocr}
    if not set(arguments.parts) <= parts.keys():
        parser.error(f"the parts are {' and '.join(parts)}")
    warnings.simplefilter("ignore")
    counts = [arguments.threads] if arguments.threads else sorted({1, len(os.sched_getaffinity(0))})
    for name in arguments.parts:
        parts[name](counts, time.process_time if arguments.cpu_time else time.perf_counter)


if __name__ == "__main__":
    main()
