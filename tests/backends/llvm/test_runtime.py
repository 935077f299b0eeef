"""What surrounds the kernels: the disk cache, threads, the arena, and the accuracy of long sums."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import graphc
from graphc import ops
from graphc.execution import disk_cache, phase_seconds
from graphc.ir import FLOAT32, Graph, TensorType

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    return tmp_path / "code"


def compile_layers(*weights, scale=2.0):
    """Whether it was compiled afresh, after checking its answer."""
    x = ops.input(type=TensorType.of(X))
    with phase_seconds() as phases:
        run = graphc.compile(Graph([x], [ops.tanh(x @ ops.const(w)) * scale for w in weights]), passes="fuse")
    np.testing.assert_allclose(
        np.reshape(run(X), -1), np.reshape([np.tanh(X @ w) * scale for w in weights], -1), atol=1e-5
    )
    return "llvm" in phases


def weight(seed):
    return np.random.default_rng(seed).standard_normal((6, 5), np.float32)


def test_one_entry_serves_any_weights(cache):
    assert [compile_layers(weight(0)), compile_layers(weight(0)), compile_layers(weight(1))] == [True, False, False]
    assert cache.stat().st_mode & 0o077 == 0


def test_the_key_holds_all_that_the_code_depends_on(cache, monkeypatch):
    assert compile_layers(weight(0), weight(0))
    assert compile_layers(weight(0), weight(1))  # the first code reads one packed weight twice
    assert compile_layers(weight(0), weight(1), scale=3.0)
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "5")
    assert compile_layers(weight(0), weight(1), scale=3.0)
    monkeypatch.setenv("GRAPHC_CPU", "generic")
    assert compile_layers(weight(0), weight(1), scale=3.0)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"\xff" * 9 + data[108:]]
)
def test_a_damaged_entry_is_rebuilt(cache, damage):
    compile_layers(weight(0))
    for path in cache.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [compile_layers(weight(0)), compile_layers(weight(0))] == [True, False]


@pytest.mark.parametrize("trouble", ["a file in its place", "writable by others"])
def test_an_unusable_folder_means_no_cache(cache, trouble):
    if trouble == "a file in its place":
        cache.touch()
    else:
        cache.mkdir()
        cache.chmod(0o777)
    assert [compile_layers(weight(0)), compile_layers(weight(0))] == [True, True]


def test_the_least_recently_used_entries_go_first(cache):
    keys = [disk_cache.key_of(number) for number in range(4)]
    for key in keys:
        disk_cache.write(key, bytes(10_000))
    for path in cache.iterdir():
        os.utime(path, (1, 1))
    assert disk_cache.read(keys[0])
    disk_cache.trim(cache, limit=15_000)
    assert [disk_cache.read(key) is not None for key in keys] == [True, False, False, False]


def test_processes_share_the_cache_and_see_an_edited_callee(cache, tmp_path):
    script = tmp_path / "script.py"

    def answers(op):
        lines = [
            "import graphc, numpy as np",
            f"def callee(x): return x {op} x",
            "f = graphc.trace(lambda x: callee(x))",
        ]
        script.write_text("\n".join([*lines, "print(f(np.float32([3]))[0])"]))
        processes = [subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) for _ in range(2)]
        return [float(process.communicate()[0]) for process in processes]

    assert answers("+") == [6, 6]
    assert answers("*") == [9, 9]


def test_the_same_bits_at_any_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in [(9, 16, 28, 28), (16, 16, 3, 3)]]
    x, w = (ops.input(type=TensorType.of(array)) for array in arrays)
    y, *statistics = ops.unpack(ops.batch_norm_training(ops.conv(x, w, padding=1), *[ops.full([16], 1, FLOAT32)] * 2))
    loss = ops.sum(ops.softmax(ops.conv(y, ops.const(arrays[1]), padding=1), axis=1) * x)
    graph = Graph([x, w], [loss, *statistics, *ops.backpropagate([loss], [loss], [x, w])])
    results = []
    for threads in "137":
        monkeypatch.setenv("GRAPHC_NUM_THREADS", threads)
        results.append([result.tobytes() for result in graphc.compile(graph)(*arrays)])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(("dtype", "ulps"), [(np.float32, 2), (np.float64, 4)])
@pytest.mark.parametrize(("shape", "axis"), [((3_000_017,), 0), ((500_009, 5), 0), ((3, 700_001), 1)])
def test_the_error_of_a_sum_does_not_grow_with_its_length(dtype, ulps, shape, axis):
    exact = dtype(0.1) * np.longdouble(shape[axis])
    total = graphc.trace(lambda x: x.sum(axis))(np.full(shape, 0.1, dtype))
    assert np.abs(total - exact).max() <= ulps * np.spacing(dtype(exact))


def test_a_chain_of_layers_reuses_its_arena():
    y = x = ops.input(type=TensorType(FLOAT32, (64, 64)))
    for _ in range(20):
        y = ops.relu(y @ x)
    assert graphc.compile(Graph([x], [y])).executable.arena_bytes < 3 * x.type.nbytes


def test_batch_norm_gradient_through_tiled_pooling():
    """Its loops are split for the pooling window, and then merged again."""
    image = np.random.default_rng(0).standard_normal((3, 4, 8, 8), np.float32)
    x, gain = ops.input(type=TensorType.of(image)), ops.const(np.float32([1, 2, 3, 4]))
    normal = ops.unpack(ops.batch_norm_training(ops.reformat(x, format="nhwc"), gain, gain))[0]
    y = ops.max_pool(normal, window=2, strides=2)
    graph = Graph([x], ops.backpropagate([y], [y], [x]))
    np.testing.assert_allclose(graphc.compile(graph)(image), graphc.compile(graph, 0, "interpreter")(image), atol=1e-4)


def test_passes_are_skipped_only_for_the_same_graph_and_built_in_passes(cache):
    def optimizes(weights, passes):
        x = ops.input(type=TensorType.of(X))
        with phase_seconds() as phases:
            run = graphc.compile(Graph([x], [x @ (ops.const(weights) * 2)]), passes=passes)
        np.testing.assert_allclose(run(X), X @ (weights * 2), atol=1e-5)
        return "optimize" in phases

    assert [optimizes(weight(0), "O2"), optimizes(weight(0), "O2")] == [True, False]
    assert optimizes(weight(1), "O2")
    assert optimizes(weight(0), "O1")
    assert [optimizes(weight(0), ["O1", lambda graph: graph]) for _ in range(2)] == [True, True]


def smooth(u, labels):
    for _ in range(3):
        u[1:-1] += 0.25 * (u[2:] - u[:-2])
    return u[:2].sum() + np.arange(3.0)[labels]


@pytest.mark.parametrize("step", [1, 2])
def test_an_argument_written_in_place_is_untouched_by_a_failing_call(step):
    ours, theirs = (np.sin(np.arange(400.0))[::step] for _ in range(2))
    traced = graphc.trace(smooth)
    for _ in range(3):
        np.testing.assert_allclose(traced(ours, np.array([1])), smooth(theirs, np.array([1])))
        with pytest.raises(IndexError):
            traced(ours, np.array([7]))
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_few_channels_are_interleaved(channels):
    image = np.arange(channels * 75, dtype=np.float32).reshape(channels, 3, 25)
    np.testing.assert_array_equal(graphc.trace(lambda x: x.transpose(1, 2, 0) + 0)(image), image.transpose(1, 2, 0))


FAR_APART = """
import mmap, numpy as np, graphc
def check(n): np.testing.assert_allclose(graphc.trace(lambda x: np.tanh(x) * n)(np.ones(n)), np.tanh(1) * n)
check(8)
gaps, dataset = [mmap.mmap(-1, 4096) for _ in range(3000)], mmap.mmap(-1, 5 << 30, prot=mmap.PROT_READ)
for n in range(9, 21):
    gaps.pop(0).close()
    check(n)
"""


def test_code_is_linked_where_free_pages_lie_gigabytes_apart():
    done = subprocess.run([sys.executable, "-c", FAR_APART], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


ANY_CPU = """
import os, sys, numpy as np, graphc
x = np.linspace(1, 2, 64).astype("f2")
def function(x): return np.tanh(x.astype("f4")) * x + 1, x * x, x.astype("i4") * 3 >> 1, ~x.astype("u1") & 5
for os.environ["GRAPHC_CPU"] in sys.argv[1:]:
    try:
        for found, expected in zip(graphc.trace(function)(x), function(x)):
            np.testing.assert_allclose(found, expected, rtol=1e-3)
    except graphc.GraphcError as error:
        assert "cannot run on this" in str(error)
"""


def test_a_named_cpu_runs_without_what_the_host_lacks_or_is_refused():
    cpus = ["bdver2", "znver4", "sapphirerapids"] if platform.machine() == "x86_64" else ["neoverse-v2", "a64fx"]
    done = subprocess.run([sys.executable, "-c", ANY_CPU, *cpus], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_long_cycle_of_shapes_runs_no_python():
    function = graphc.trace(lambda x, *, by: x * by, dynamic=False)
    arrays = [np.arange(float(n)) for n in range(1, 21)]
    with pytest.warns(graphc.errors.TraceWarning):
        for x in arrays:
            function(x, by=2.0)
    calls, found = [], []
    sys.setprofile(lambda frame, event, argument: calls.append(frame) if event == "call" else None)
    for x in (*arrays, *arrays[::-3]):
        found.append(function(x, by=2.0))
    sys.setprofile(None)
    assert calls == []
    assert [y.tolist() for y in found] == [(x * 2).tolist() for x in (*arrays, *arrays[::-3])]
