"""The ops of ai.onnx.ml, built by hand and by skl2onnx, against ONNX Runtime."""

from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphc
from graphc import ops
from graphc.errors import BoundsError, GraphcError, ParseError, ShapeError, UnsupportedError
from graphc.onnx import InferenceSession

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
EDGES = [-np.inf, -1.5, -0.0, 0.0, 1.0, 2.0, np.inf, np.nan]
ROWS = np.random.default_rng(0).choice([*EDGES, 0.5, 3.0], (61, 4)).astype(np.float32)
FINITE = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)


def one_node(op_type, inputs, outputs=1, version=3, **attrs):
    names = [f"x{i}" for i in range(len(inputs))]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]])
        for name, x in zip(names, inputs)
    ]
    attrs = {name: value for name, value in attrs.items() if not isinstance(value, list) or value}
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], domain="ai.onnx.ml", **attrs)
    graph = helper.make_graph([node], "ml", declared, list(map(helper.make_empty_tensor_value_info, node.output)))
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def onnx_runtime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def check(model, *inputs, backend="interpreter", atol=1e-6):
    feed = {declared.name: x for declared, x in zip(model.graph.input, inputs)}
    expected = onnx_runtime(model).run(None, feed)
    for ours, theirs in zip(InferenceSession(model, backend=backend).run(None, feed), expected, strict=True):
        if isinstance(theirs, list):
            assert ours == [pytest.approx(row, rel=1e-5, abs=atol) for row in theirs]
        elif theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=atol, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def check_node(op_type, *inputs, backend="interpreter", atol=1e-6, **options):
    check(one_node(op_type, inputs, **options), *inputs, backend=backend, atol=atol)


def random_trees(prefix, targets_of, trees=5, low=-1.0, seed=0):
    """`targets_of(rng, tree)` gives those of a leaf. Weights are multiples of 1/64, so that their sums are exact."""
    rng, nodes, weights = np.random.default_rng(seed), [], []

    def grow(tree, depth):
        name = sum(node[0] == tree for node in nodes)
        nodes.append(node := [tree, name, "LEAF", 0, 0.0, 0, 0, 0])
        if depth and rng.random() < 0.85:
            node[2:6] = str(rng.choice(MODES)), int(rng.integers(4)), float(rng.choice(EDGES)), int(rng.integers(2))
            node[6:] = grow(tree, depth - 1), grow(tree, depth - 1)
        else:
            weights.extend([tree, name, int(k), round(rng.uniform(low, 1) * 12) / 64] for k in targets_of(rng, tree))
        return name

    for tree in range(trees):
        grow(tree, 3)
    columns = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in columns.split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes), *zip(*weights)])))


LEAVES = {
    "all targets": lambda rng, tree: range(3),
    "a target for each tree": lambda rng, tree: [tree % 3],
    "a target for each leaf": lambda rng, tree: [rng.integers(3)],
    "a target left out": lambda rng, tree: [0, 2],
}


@pytest.mark.parametrize(("leaves", "aggregate"), list(product(LEAVES, ["SUM", "AVERAGE", "MIN", "MAX"])))
def test_regression_trees(leaves, aggregate):
    trees = random_trees("target", LEAVES[leaves], seed=len(leaves + aggregate))
    check_node(
        "TreeEnsembleRegressor", ROWS, n_targets=3, aggregate_function=aggregate, base_values=[1.0, 2, 3], **trees
    )


@pytest.mark.parametrize(("dtype", "leaves"), [("float32", "all targets"), ("float64", "a target for each tree")])
def test_trees_in_native_code_for_any_number_of_rows(dtype, leaves):
    x = np.tile(ROWS.astype(dtype), (5, 1))
    model = one_node("TreeEnsembleRegressor", [x], n_targets=3, **random_trees("target", LEAVES[leaves], trees=29))
    ours, theirs = graphc.compile(model, dynamic=True), onnx_runtime(model)
    for rows in (x, x[:1], x[:7]):
        np.testing.assert_array_equal(ours(rows), theirs.run(None, {"x0": rows})[0], strict=True)
    assert ours(x[:0]).shape == (0, 3)
    assert ops.walk_forests in {node.op for node in ours.executables[0].graph.walk()}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_lone_target(transform):
    trees = random_trees("target", lambda rng, tree: [0], low=0)
    check_node("TreeEnsembleRegressor", ROWS, n_targets=1, post_transform=transform, atol=1e-4, **trees)


@pytest.mark.parametrize(
    ("leaves", "transform"), [*product(LEAVES, ["NONE"]), *product(["a target left out"], TRANSFORMS[1:])]
)
def test_trees_of_three_classes(leaves, transform):
    trees = random_trees("class", LEAVES[leaves], low=0 if transform == "PROBIT" else -1)
    options = {"classlabels_int64s": [7, 5, 9], "post_transform": transform}
    check_node("TreeEnsembleClassifier", ROWS, outputs=2, atol=1e-4, **options, **trees)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("base", [[], [0.125], [0.125, 0.25]], ids=len)
@pytest.mark.parametrize(("classes", "low"), [([0], 0), ([0], -1), ([1], 0), ([0, 1], -1)])
def test_trees_of_two_classes(classes, low, base, transform):
    trees = random_trees("class", lambda rng, tree: classes, low=low, trees=4)
    options = {"classlabels_int64s": [7, 5], "post_transform": transform, "base_values": base}
    check_node("TreeEnsembleClassifier", ROWS, outputs=2, atol=1e-4, **options, **trees)


def tree_tables(dtype, **changes):
    """Every mode, and a branch that two trees share."""
    tables = {
        "nodes_modes": numpy_helper.from_array(np.array([6, 0, 1, 2, 3, 4, 5, 6], np.uint8)),
        "nodes_featureids": [0, 1, 2, 3, 0, 1, 2, 3],
        "nodes_splits": numpy_helper.from_array(np.array([0, 0.5, 1, 1, 0, 2, 0.5, 0], dtype)),
        "nodes_missing_value_tracks_true": [1, 0, 1, 0, 1, 1, 0, 0],
        "nodes_truenodeids": [1, 0, 1, 4, 5, 3, 7, 5],
        "nodes_trueleafs": [0, 1, 1, 0, 0, 1, 0, 1],
        "nodes_falsenodeids": [2, 1, 2, 6, 2, 4, 0, 3],
        "nodes_falseleafs": [0, 1, 1, 0, 0, 1, 1, 1],
        "membership_values": numpy_helper.from_array(np.array([3, -4, 1, 2, np.nan, 3, np.nan], dtype)),
        "leaf_targetids": [0, 1, 0, 1, 1, 0],
        "leaf_weights": numpy_helper.from_array(np.array([1, -2, 3, 4, -5, 6], dtype) / 8),
    }
    return {"n_targets": 2, "tree_roots": [0, 3], "version": 5, **tables, **changes}


@pytest.mark.parametrize(("dtype", "aggregate", "transform"), [("f4", 0, 0), ("f8", 1, 3), ("f4", 2, 0), ("f8", 3, 3)])
def test_the_tables_of_opset_5(dtype, aggregate, transform):
    tables = tree_tables(dtype, aggregate_function=aggregate, post_transform=transform)
    check_node("TreeEnsemble", ROWS.astype(dtype), **tables)


@pytest.mark.parametrize(("number", "transform"), [(1, "SOFTMAX"), (2, "LOGISTIC")])
def test_opset_5_numbers_its_transforms_as_the_standard_does(number, transform):
    """ONNX Runtime swaps these two."""
    (scores,) = onnx_runtime(one_node("TreeEnsemble", [ROWS], **tree_tables("f4"))).run(None, {"x0": ROWS})
    expected = np.exp(scores) / (np.exp(scores).sum(1, keepdims=True) if transform == "SOFTMAX" else 1 + np.exp(scores))
    model = one_node("TreeEnsemble", [ROWS], **tree_tables("f4", post_transform=number))
    np.testing.assert_allclose(graphc.compile(model, backend="interpreter")(ROWS), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"nodes_trueleafs": [0] * 8}, ParseError, "cycle"),
        ({"nodes_truenodeids": [9] * 8}, ParseError, "nodes_truenodeids names a node that does not exist"),
        ({"nodes_featureids": [4] * 8}, ShapeError, "read the features 4 to 4"),
        ({"nodes_featureids": [0]}, ParseError, "nodes_featureids has 1 entries, not 8"),
        ({"n_targets": 1}, ParseError, "targets from 0 to 0"),
        ({"post_transform": 9}, UnsupportedError, "post_transform is 9"),
    ],
)
def test_damaged_trees(changes, error, message):
    with pytest.raises(error, match=message):
        graphc.load(one_node("TreeEnsemble", [ROWS], **tree_tables("f4", **changes)))


def test_trees_can_be_exported():
    model = one_node("TreeEnsemble", [ROWS], **tree_tables("f4"))
    written = graphc.onnx.to_model(graphc.load(model))
    found, expected = (onnx_runtime(m).run(None, {"x0": ROWS}) for m in (written, model))
    np.testing.assert_array_equal(found, expected)


def weights(count, seed=1):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, count).tolist()


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("rows", "labels"), [(1, [4, 2]), (2, [4, 2]), (3, [4, 2, 8])])
def test_linear_models(rows, labels, transform):
    options = {
        "coefficients": weights(4 * rows),
        "intercepts": [0.25] * rows,
        "post_transform": transform,
        "atol": 1e-4,
    }
    if (rows, transform) != (1, "PROBIT"):  # for which ONNX Runtime leaves half of the scores unwritten
        check_node("LinearClassifier", FINITE, outputs=2, classlabels_ints=labels, **options)
    check_node("LinearRegressor", FINITE, targets=rows, **options)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_regression(kernel):
    vectors = {"n_supports": 3, "support_vectors": weights(12), "coefficients": weights(3), "rho": [0.01]}
    options = {"kernel_type": kernel, "kernel_params": [0.5, -0.25, 3], "post_transform": "PROBIT"}
    check_node("SVMRegressor", FINITE, **vectors, **options)
    check_node("SVMRegressor", FINITE, one_class=1, coefficients=weights(4), rho=[0.1], **options)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize(("classes", "form"), list(product([2, 4], ["linear", "votes", "probabilities"])))
def test_support_vector_classes(classes, form, transform):
    pairs, count = classes * (classes - 1) // 2, 2 * classes
    options = {"coefficients": weights(4 * classes), "rho": [0.1], "kernel_params": [0.5, 0, 0]}
    if form != "linear":
        options |= {"coefficients": weights((classes - 1) * count), "rho": weights(pairs, 2), "kernel_type": "SIGMOID"}
        options |= {
            "vectors_per_class": [1, 3, 2, 2][:classes],
            "support_vectors": [9 * w for w in weights(4 * count, 3)],
        }
    if form == "probabilities":
        options |= {"prob_a": [-5.0] * pairs, "prob_b": weights(pairs, 4)}
    labels = [3, 1, 4, 9][:classes]
    check_node("SVMClassifier", FINITE, outputs=2, classlabels_ints=labels, post_transform=transform, **options)


INTEGERS = np.arange(-3, 9).reshape(3, 4)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs"),
    [
        ("Scaler", [FINITE], {"offset": weights(4), "scale": weights(4, 2)}),
        ("Scaler", [INTEGERS], {"offset": [0.5], "scale": [3.0]}),
        ("Scaler", [FINITE.astype("f8") + 1e6], {"offset": [1e6], "scale": [3.0]}),
        ("Imputer", [ROWS], {"imputed_value_floats": weights(4), "replaced_value_float": np.nan}),
        ("Imputer", [ROWS], {"imputed_value_floats": [9.0], "replaced_value_float": 2.0}),
        ("Imputer", [INTEGERS], {"imputed_value_int64s": [1, 2, 3, 4], "replaced_value_int64": -1}),
        *(("Normalizer", [INTEGERS * [[1], [0], [-1]]], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Binarizer", [FINITE], {"threshold": 0.3}),
        ("ArrayFeatureExtractor", [FINITE, np.array([[3], [0], [3]])], {}),
        ("ArrayFeatureExtractor", [INTEGERS[0], np.array([2, 1])], {}),
        ("FeatureVectorizer", [FINITE, FINITE[:, :2]], {"inputdimensions": [3, 4]}),
        ("OneHotEncoder", [INTEGERS], {"cats_int64s": [5, -2, 0]}),
        ("OneHotEncoder", [FINITE], {"cats_int64s": [1, 0, -1, -2], "zeros": 0}),
        (
            "LabelEncoder",
            [INTEGERS],
            {"keys_int64s": [7, -3, 2, 0, 4], "values_floats": weights(5), "default_float": 8.0},
        ),
        (
            "LabelEncoder",
            [ROWS],
            {"keys_floats": [2.0, np.nan, 0, np.inf], "values_int64s": [1, 2, 3, 4], "version": 4},
        ),
    ],
)
def test_features(op_type, inputs, attrs):
    check_node(op_type, *inputs, **attrs)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "error", "message"),
    [
        ("OneHotEncoder", [INTEGERS], {"cats_int64s": [1], "zeros": 0}, GraphcError, "none of the categories"),
        ("OneHotEncoder", [INTEGERS], {"cats_strings": ["a"]}, UnsupportedError, "strings"),
        ("ArrayFeatureExtractor", [FINITE, np.array([-1])], {}, BoundsError, "index -1"),
        ("Scaler", [FINITE], {"offset": [1.0, 2], "scale": [1.0, 2]}, ShapeError, "offset has 2 values"),
        ("LinearRegressor", [FINITE], {"coefficients": [1.0]}, ShapeError, "1 weights in 1 rows"),
        ("ZipMap", [FINITE], {"classlabels_int64s": [0, 1, 2, 3]}, UnsupportedError, "InferenceSession"),
    ],
)
def test_refusals(op_type, inputs, attrs, error, message):
    with pytest.raises(error, match=message):
        graphc.compile(one_node(op_type, inputs, **attrs), backend="interpreter")(*inputs)


def estimators():
    from sklearn import ensemble, impute, linear_model, pipeline, preprocessing

    scaled = impute.SimpleImputer(), preprocessing.StandardScaler(), linear_model.LogisticRegression()
    return {
        "forest": ensemble.RandomForestClassifier(10, random_state=0),
        "boosted": ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
        "pipeline": pipeline.make_pipeline(*scaled),
    }


@pytest.mark.parametrize(
    ("name", "labels"), list(product(["forest", "boosted", "pipeline"], [[3, 8], ["b", "a", "c"]]))
)
def test_what_skl2onnx_writes(name, labels):
    skl2onnx = pytest.importorskip("skl2onnx")
    x = np.random.default_rng(0).normal(size=(160, 4)).astype(np.float32)
    y = np.array(labels)[(x[:, 0] > 0).astype(int) + (x[:, 1] * x[:, 2] > 0.3) * (len(labels) - 2)]
    model: onnx.ModelProto = skl2onnx.to_onnx(estimators()[name].fit(x[:60], y[:60]), x[:1])
    check(model, x, backend="llvm" if name == "forest" else "interpreter")
    check(model, x[:1])
    ours, theirs = (runtime.InferenceSession(model.SerializeToString()) for runtime in (graphc.onnx, onnxruntime))
    assert [(y.name, y.type, y.shape) for y in ours.get_outputs()] == [
        (y.name, y.type, y.shape) for y in theirs.get_outputs()
    ]
