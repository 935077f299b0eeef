"""What docs/levels.md says of Winograd's algorithm: how far a large value spreads, and how to turn it off."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphc
import graphc.functional as F
from graphc import ops
from graphc.cli import main
from graphc.ir import Graph, TensorType

GROWTH, REACH, OFF = 100, 3, "O2,-winograd"
RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((64, 64, 3, 3)).astype("f4")


def windows(x, reach):
    padded = np.pad(x, [(0, 0), (0, 0), (reach, reach), (reach, reach)])
    return sliding_window_view(padded, (2 * reach + 1,) * 2, (2, 3))


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_bound(tile, dtype):
    """Each image has its large pixel at another place in the tile. Nine of the filters have a single tap."""
    weight = WEIGHT[:16, :4].astype(dtype)
    weight[:9] *= np.eye(9).reshape(9, 1, 3, 3)
    x = RNG.standard_normal((17, 4, 12, 12)).astype(dtype)
    for image, (row, column) in enumerate(np.ndindex(4, 4)):
        x[image, 1, 4 + row, 4 + column] = -1e6 * RNG.uniform(1, 2)
    x[16] = np.sign(x[16]) * 1e6
    image = ops.input(type=TensorType.of(x))
    graph = Graph([image], [ops.conv_winograd(image, ops.const(weight), padding=1, tile=tile)])
    exact = np.einsum("nchwij,ocij->nohw", windows(x, 1), weight, dtype=np.longdouble)
    scale = np.einsum("nchw,ocij->nohw", windows(abs(x), REACH).max((4, 5)), abs(weight))
    assert (abs(graphc.compile(graph, 0)(x) - exact) <= GROWTH * np.finfo(dtype).eps * scale).all()


def test_turning_it_off(tmp_path):
    x, weight = np.zeros((1, 64, 24, 24), "f4"), graphc.tensor(WEIGHT)
    x[0, 3, 9, 9] = -1e6

    def layer(x):
        return F.conv2d(x, weight, padding=1).numpy()

    def spread(y):
        return np.abs(np.where(windows(x, 1).any((1, 4, 5)), 0, y)).max()

    graphc.save(graph := graphc.trace(layer).graph(x), tmp_path / "m.gir")
    np.save(tmp_path / "x.npy", x)
    with pytest.raises(SystemExit, match="0"):
        main(["run", f"{tmp_path}/m.gir", "-i", f"{tmp_path}/x.npy", "--passes", OFF, "-o", f"{tmp_path}/y.npy"])
    assert spread(graphc.compile(graph)(x)) > 0.1
    assert spread(graphc.compile(graph, passes=OFF)(x)) == 0
    assert spread(graphc.trace(layer, passes=OFF)(x)) == 0
    assert spread(np.load(tmp_path / "y.npy")) == 0
