import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import needs
import numpy as np
import pytest
from deployment.c_programs import IS_ARM, run_built

import graphc
import graphc.module as M
from graphc import ops, testing
from graphc.deployment.header import c_name
from graphc.ir import Format, Graph, TensorType, as_dtype, evaluate_graph
from graphc.rewrite import EXACT, ROUNDING

TARGETS = {"host": {}, "neon": {"arm": True}} | ({} if IS_ARM else {"sse2": {"cpu": "x86-64"}})
every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def tensor(dtype, *shape, name="", format=Format.DEFAULT):
    return ops.input(type=TensorType(as_dtype(dtype), shape, format), name=name)


def check(folder, graphs, target):
    levels = [(2, 0)[i % 3 == 2] for i in range(len(graphs))]
    inputs = [testing.random_inputs(graph, seed, edges=seed % 2 == 1) for seed, graph in enumerate(graphs)]
    for graph, arrays, level, results in zip(
        graphs, inputs, levels, run_built(folder, graphs, inputs, levels, find=needs.program, **target)
    ):
        assert testing.Expected(graph, arrays, ROUNDING if level else EXACT).mismatch(results) is None, str(graph)


def network():
    rng = np.random.default_rng(0)
    x = tensor("float32", 2, 5, 13, 11, format=Format.NHWC)
    first, second, last = (
        ops.const(rng.standard_normal(s), "float32") for s in [(19, 5, 3, 3), (19, 1, 3, 3), (19, 7)]
    )
    hidden = ops.conv(ops.relu(ops.conv(x, first, padding=1)), second, groups=19, strides=2)
    return Graph([x], [hidden, ops.softmax(ops.mean(ops.max_pool(hidden, window=2), axes=[2, 3]) @ last, axis=1)])


def math_functions(dtype):
    x, y = tensor(dtype, 67), tensor(dtype, 67)
    return Graph([x, y], [*(f(x) for f in (ops.exp, ops.log, ops.tanh, ops.erf, ops.sin, ops.cos, ops.rint)), x**y])


@every_target
def test_c_gives_the_interpreter_s_answers_with_buffers_against_guard_pages(tmp_path, target):
    graphs = [network(), *map(math_functions, ["float32", "float64", "float16", "bfloat16"])]
    check(tmp_path, graphs + [testing.random_graph(seed) for seed in range(20)], target)


@every_target
def test_a_narrowed_last_element_is_stored_in_its_own_width(tmp_path, target):
    narrowings = [("float32", "bfloat16"), ("int32", "int16"), ("int32", "int8"), ("int64", "int32"), ("int16", "int8")]
    graphs = []
    for wide, narrow in narrowings:
        inputs = [tensor(wide, length) for length in (9, 17, 33, 65, 129)]
        graphs.append(Graph(inputs, [ops.astype(x * x, narrow) for x in inputs]))
    x, weight = tensor("bfloat16", 8, 15), tensor("bfloat16", 15, 33)
    check(tmp_path, [*graphs, Graph([x, weight], [x @ weight])], target)


def conv_norm(inputs, outputs, window, stride=1):
    return M.Sequential(M.Conv2d(inputs, outputs, window, stride, window // 2, bias=False), M.BatchNorm2d(outputs))


class Residual(M.Module):
    def __init__(self, inputs, outputs):
        stride = outputs // inputs
        self.body = M.Sequential(conv_norm(inputs, outputs, 3, stride), M.ReLU(), conv_norm(outputs, outputs, 3))
        self.skip = conv_norm(inputs, outputs, 1, stride) if stride > 1 else M.Identity()

    def forward(self, x):
        return graphc.functional.relu(self.body(x) + self.skip(x))


def test_resnet18_gives_python_s_bits(tmp_path):
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    trunk = M.Sequential(conv_norm(3, 64, 7, 2), M.ReLU(), M.MaxPool2d(3, 2, 1), *map(Residual, widths, widths[1:]))
    trunk.eval()
    head, x = M.Linear(512, 1000), np.random.default_rng(0).standard_normal((1, 3, 64, 64)).astype("float32")
    graph = graphc.trace(lambda x: head(trunk(x).mean((2, 3)))).graph(graphc.tensor(x))
    ((logits,),) = run_built(tmp_path, [graph], [[x]], [2], find=needs.program)
    np.testing.assert_array_equal(logits, graphc.compile(graph)(x), strict=True)
    np.testing.assert_allclose(logits, evaluate_graph(graph, [x])[0], atol=1e-4 * np.abs(logits).max())


def test_the_object_is_reentrant_and_imports_only_math(tmp_path):
    nm, cc, graph = needs.program("nm"), needs.program("cc"), network()
    code, header = graphc.build(graph, tmp_path / "new" / "net")
    symbols = subprocess.run([nm, code], capture_output=True, text=True, check=True).stdout.splitlines()
    kinds = {name: kind for kind, name in (line.split()[-2:] for line in symbols)}
    assert [name for name, kind in kinds.items() if kind.isupper() and kind != "U"] == ["net_run"]
    assert {name for name, kind in kinds.items() if kind == "U"} <= {"memcpy", "memset"}

    subprocess.run([cc, "-shared", code, "-lm", "-o", tmp_path / "net.so"], check=True)
    run = ctypes.CDLL(str(tmp_path / "net.so")).net_run
    size = int(header.read_text().split("NET_WORKSPACE_BYTES")[1].split()[0])

    def work(seed):
        (x,), spare = testing.random_inputs(graph, seed), np.empty(size + 64, np.uint8)
        arrays = [x, *(np.empty(n.shape, n.dtype) for n in graph.outputs), spare[-spare.ctypes.data % 64 :]]
        for _ in range(50):
            assert run(*(ctypes.c_void_p(array.ctypes.data) for array in arrays)) == 0
        np.testing.assert_allclose(arrays[1], evaluate_graph(graph, [x])[0], atol=1e-3)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["c++", "-std=c++11", "-x", "c++"]], ids=["c", "c++"])
def test_any_names_make_one_valid_program(tmp_path, compiler):
    compiler = [needs.program(compiler[0]), *compiler[1:]]
    names = ["net", "3d model.v2", "int", "_", "réseau", "run"]
    table, index = tensor("float32", 3, name="class */"), tensor("int64", name="CLASS")
    graph = Graph([table, index], [ops.gather(table, index, axis=0), index > 0], output_names=["a.b", "a-b"])
    for name in names:
        graphc.build(graph, tmp_path / name)
    calls = [
        f"if ({c}_run(table, &good, &y, &b, work) != 0 || y != 7 || !b || {c}_run(table, &bad, &y, &b, work) != 1"
        f" || {c.upper()}_WORKSPACE_BYTES > sizeof work) return 1;"
        for c in map(c_name, names)
    ]
    (tmp_path / "main.c").write_text(
        "".join(f'#include "{name}.h"\n' for name in names * 2)
        + "static char work[4096] __attribute__((aligned(NET_WORKSPACE_ALIGNMENT)));\n"
        + "int main(void) { float table[NET_IN_CLASS_SIZE] = {5, 6, 7}, y; int64_t good = 2, bad = 3; bool b;\n"
        + "\n".join(calls)
        + "\nint shape[] = NET_IN_CLASS_SHAPE; return shape[0] != 3; }\n"
    )
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wl,--fatal-warnings"]
    objects = [f"{name}.o" for name in names]
    subprocess.run([*compiler, *strict, "main.c", "-x", "none", *objects, "-lm"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
    assert "1  an index is out of bounds for an axis of size 3" in (tmp_path / "net.h").read_text()


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("net", {"target": "x86_64-w64-mingw32"}, "Windows and 32-bit pointers are not supported"),
        ("net", {"target": "x86_64-linux-gnux32"}, "Windows and 32-bit pointers are not supported"),
        ("net", {"target": "riscv64-linux-gnu"}, "name an x86_64 or aarch64 target"),
        ("net", {"cpu": "abacus"}, "no 64-bit CPU named 'abacus'"),
        ("net", {"backend": "interpreter"}, "cannot write an object file"),
        ("out/", {}, "does not name the model"),
        ("file/net", {}, "cannot make the folder"),
    ],
)
def test_refusals(tmp_path, output, options, message):
    (tmp_path / "file").touch()
    x = tensor("float32", 2)
    with pytest.raises(graphc.GraphcError, match=message):
        graphc.build(Graph([x], [-x]), f"{tmp_path}/{output}", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
