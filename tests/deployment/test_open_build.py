"""Objects with open sizes, called from C with each buffer against a guard page."""

import subprocess

import needs
import numpy as np
import pytest
from deployment.c_programs import GUARDED, IS_ARM

import graphc
from graphc import ops
from graphc.ir import FLOAT32, INT64, Graph, TensorType
from graphc.ir.sizes import Assumptions, assuming, symbol
from graphc.ops.open_sizes import with_bound_sizes

WEIGHT = np.random.default_rng(0).standard_normal((5, 19)).astype(np.float32)
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]

MAIN = """
#include "net.h"

static void show(void *data, size_t size) { fwrite(data, 1, size, stdout); }

int main(int count, char **words) {
    at_end = count > 1 && words;
    for (int64_t n[2]; fread(n, 8, 2, stdin) == 2;) {
        int64_t y[NET_OUT_Y_RANK], room[NET_OUT_KEPT_RANK], kept[NET_OUT_KEPT_RANK];
        if (net_output_shapes(n[0], n[1], y, room)) return 4;
        float *x = guarded(n[0] * n[1] * 20, 1), *more = guarded((n[1] + 1) * 4, 1);
        float *out_y = guarded(y[0] * y[1] * y[2] * 4, 0), *out_kept = guarded(room[0] * room[1] * 4, 0), total;
        void *workspace = guarded(net_workspace_bytes(n[0], n[1]), 0);
        if (net_run(n[0], n[1], x, more, out_y, out_kept, &total, kept, workspace)) return 5;
        show(y, sizeof y), show(room, sizeof room), show(kept, sizeof kept), show(&total, 4 * NET_OUT_TOTAL_SIZE);
        show(out_y, y[0] * y[1] * y[2] * 4), show(out_kept, kept[0] * kept[1] * 4);
    }
    int64_t refused[][3] = {{-1, 1, NET_BAD_SIZES}, {1, -1, NET_BAD_SIZES}, {1, 101, NET_BAD_SIZES},
                            {INT64_MIN, 1, NET_BAD_SIZES}, {INT64_MAX, 2, NET_TOO_LARGE},
                            {1LL << 37, 9, NET_TOO_LARGE}};
    for (int i = 0; i < 6; i++) {
        int64_t *n = refused[i];
        if (net_workspace_bytes(n[0], n[1]) != n[2] || net_output_shapes(n[0], n[1], 0, 0) != n[2]) return 10 + i;
        if (net_run(n[0], n[1], 0, 0, 0, 0, 0, 0, 0) != n[2]) return 20 + i;
    }
}
"""


def tensor(name, *shape, dtype=FLOAT32):
    return ops.input(type=TensorType(dtype, shape), name=name)


def selecting():
    batch, length = symbol("batch"), symbol("length")
    x, more = tensor("x", batch, length, 5), tensor("more", length + 1)
    with assuming(Assumptions(guards=True)):
        y = ops.tanh(x @ ops.const(WEIGHT))
        picked = ops.gather(ops.reshape_to(x, (x.size,)), ops.flat_nonzero(x > 0), axis=0)
        outputs = with_bound_sizes([y, ops.stack([picked, -picked]), ops.sum(more)])
    return Graph([x, more], outputs, output_names=["y", "kept", "total"], conditions=[length <= 100])


@pytest.mark.parametrize("arm", [False] if IS_ARM else [False, True])
def test_one_object_serves_every_size_and_refuses_bad_ones_untouched(tmp_path, arm):
    compiler = [needs.program("aarch64-linux-gnu-gcc"), "-static"] if arm else [needs.program("cc")]
    command = [needs.program("qemu-aarch64"), "./a.out"] if arm else ["./a.out"]
    _, header = graphc.build(selecting(), tmp_path / "net", target="aarch64-linux-gnu" if arm else None)
    assert "dim_length <= 100" in header.read_text()
    (tmp_path / "main.c").write_text(GUARDED + MAIN)
    subprocess.run([*compiler, "main.c", "net.o", "-lm"], cwd=tmp_path, check=True)

    rng, sizes = np.random.default_rng(0), [(0, 0), (0, 3), (2, 0), (1, 1), (3, 7), (17, 100)]
    calls = [[rng.standard_normal(shape, np.float32) for shape in ((b, n, 5), n + 1)] for b, n in sizes]
    given = b"".join(np.int64(x.shape[:2]).tobytes() + x.tobytes() + more.tobytes() for x, more in calls)
    for extra in ([], ["end"]):
        run = subprocess.run(command + extra, input=given, cwd=tmp_path, capture_output=True, check=True)
        words = np.frombuffer(run.stdout, np.float32)
        for x, more in calls:
            y, picked = np.tanh(x @ WEIGHT), x[x > 0]
            assert words[:14].view(INT64).tolist() == [*y.shape, 2, x.size, 2, picked.size]
            expected = np.concatenate([[more.sum()], y.ravel(), picked, -picked])
            found, words = np.split(words[14:], [expected.size])
            np.testing.assert_allclose(found, expected, atol=1e-5)
        assert not words.size


@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["c++", "-std=c++11", "-x", "c++"]], ids=["c", "c++"])
def test_any_names_of_sizes_make_a_valid_header(tmp_path, compiler):
    sizes = list(map(symbol, ["*/ int", "a-b", "a.b", "é??/\n", ""]))
    x, index = tensor("x", *sizes), tensor("i", dtype=INT64)
    with assuming(Assumptions(guards=True)):
        steps = ops.iota(size=ops.size_from(index, sizes[0] * sizes[1]))
        outputs = with_bound_sizes([ops.gather(x, index, axis=0), steps])
    graphc.build(Graph([x, index], outputs, conditions=[sizes[3] > 0]), tmp_path / "net")
    (tmp_path / "main.c").write_text(
        '#include "net.h"\nstatic char work[4096] __attribute__((aligned(NET_WORKSPACE_ALIGNMENT)));\n'
        "int main(void) { float x[] = {5, 6}, y; int64_t good = 1, bad = 3, steps[2], count;\n"
        "if (net_run(2, 1, 1, 1, 1, x, &bad, &y, steps, &count, work) <= 0) return 1;\n"
        "return net_run(2, 1, 1, 1, 1, x, &good, &y, steps, &count, work) || y != 6 || count != 1; }\n"
    )
    command = [needs.program(compiler[0]), *compiler[1:], *STRICT, "main.c", "-x", "none", "net.o", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


def test_a_size_with_no_bound_is_refused_by_name(tmp_path):
    count = tensor("count", dtype=INT64)
    with assuming(Assumptions(guards=True)):
        graph = Graph([count], with_bound_sizes([ops.iota(size=ops.size_from(count))]), output_names=["steps"])
    with pytest.raises(graphc.GraphcError, match="count0 of the output 'steps' depends on values and has no bound"):
        graphc.build(graph, tmp_path / "net")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic": False}, "leaves batch, length open"),
        ({"dynamic": {"x": {2: "width"}}}, "cannot open axis 2 of 'x'"),
        ({"dynamic": {"z": [0]}}, "names 'z', which is unknown"),
        ({"passes": [lambda graph: graph]}, "fixed sizes"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(graphc.GraphcError, match=message):
        graphc.build(selecting(), tmp_path / "net", **options)
