"""Every supported call takes NumPy's own arguments, and gives NumPy's result for them."""

import inspect
import itertools

import numpy as np
import pytest
from numpy_cases import RELEASE, VALUES, function_of
from tracing_checks import check, normal, quietly

import graphc
from graphc.tracing.arrays.dispatch import name_of
from graphc.tracing.arrays.methods import METHODS
from graphc.tracing.numpy import IMPLEMENTATIONS
from graphc.tracing.numpy.registry import FORMER_NAMES, NO_VALUE, WITHOUT_EFFECT
from graphc.tracing.numpy.ufuncs import UFUNCS
from graphc.tracing.tensor import on_tensors

BY_POSITION = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
ONLY_AT_THEIR_DEFAULTS = {"np.array": {"ndmax"}, "np.corrcoef": {"bias", "ddof"}}
ONLY_IN_NEWER_RELEASES = {"descending"}


def numpys_parameters(function):
    """None for a function in C, in the versions of NumPy that do not describe those."""
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return None


def test_every_signature_is_numpys():
    described = {function: theirs for function in IMPLEMENTATIONS if (theirs := numpys_parameters(function))}
    assert len(described) > 100
    for function, theirs in described.items():
        entry, name = IMPLEMENTATIONS[function], name_of(function)
        is_ufunc = isinstance(getattr(function, "__self__", function), np.ufunc)
        positional = [p for p in theirs.values() if p.kind in BY_POSITION]
        if not isinstance(function, np.ufunc):
            assert len(entry.positional) >= len(positional), name
            for given, ours in zip(positional, entry.positional):
                assert given.name == ours or given.kind is given.POSITIONAL_ONLY, name
            own = [p.name for p in entry.parameters.values() if p.kind in BY_POSITION]
            shared = list(itertools.takewhile(entry.parameters.__contains__, entry.positional))
            assert own[: len(shared)] == shared, name
        if name.startswith("scipy.linalg"):  # some of their arguments are refused by name
            continue
        elsewhere = {
            "out",
            *WITHOUT_EFFECT,
            *FORMER_NAMES,
            *ONLY_AT_THEIR_DEFAULTS.get(name, ()),
            *["where"] * is_ufunc,
            *["plan", "xp"] * name.startswith("scipy.fft"),
        }
        for given in theirs.values():
            if given.kind in (given.VAR_POSITIONAL, given.VAR_KEYWORD, given.POSITIONAL_ONLY):
                continue
            assert given.name in {*entry.parameters, *elsewhere}, f"{name} lacks {given.name}"
            if given.default is given.empty:
                continue
            # At its default, each is as good as left out, and leaving it out means that default.
            kept = entry.named((), {given.name: given.default})[1]
            assert not kept or given.name in {*entry.parameters, *WITHOUT_EFFECT, "out"}, (name, given.name)
            ours = entry.parameters.get(given.name)
            if ours and given.default is not NO_VALUE and given.name not in ("where", "shape"):
                assert ours.default == given.default, (name, given.name)
        if not any(p.kind is p.VAR_KEYWORD for p in theirs.values()):
            named = {p.name for p in entry.parameters.values() if p.kind is p.KEYWORD_ONLY}
            assert named <= theirs.keys() | ONLY_IN_NEWER_RELEASES, name


def test_every_method_takes_numpys_keywords():
    for name, method in METHODS.items():
        theirs, ours = numpys_parameters(getattr(np.ndarray, name)), numpys_parameters(method)
        if theirs and ours and not any(p.kind is p.VAR_KEYWORD for p in ours.values()):
            keywords = {p.name for p in theirs.values() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
            assert keywords <= ours.keys(), name


ARGUMENTS = """
return np.var(v, correction=1), np.std(k, 0, correction=0.5), np.nanvar(n, 1, correction=1), np.nanstd(v, correction=2)
return np.var(t, 1, mean=t.mean(1, keepdims=True)), np.std(t, mean=s), np.var(w, mean=m[:, 0]), np.var(k, mean=1)
return np.nanstd(n, 1, mean=q[:, :1], where=q > -9), np.nanvar(k, where=b), np.nanmean(n, 0, where=q > 0)
return np.nansum(n, 0, None, None, True, s, q > 0), np.nanprod(n, 1, initial=2, where=q < 0)
return np.var(m, 0, None, None, 1)
return np.nanmax(n, 1, initial=1), np.nanmin(n, 1, initial=np.nan, where=q > 0), np.nanmax(k, where=b, initial=0)
return np.vecdot(m, m, axis=0), np.vecdot(t, m, axis=-2, keepdims=True), np.vecdot(t, m, keepdims=True)
return np.vecdot(t, m, axes=[1, 0]), np.vecdot(t, t, axes=[0, 0], keepdims=True), np.vecdot(m, m, axes=[0, 0, ()])
return np.matmul(t, m, axes=[(2, 1), (0, 1), (1, 0)]), np.matmul(w, t, axes=[0, (1, 0), 0])
return np.linalg.vecdot(m, m, axis=0)
return np.add(k, k, signature=(None, None, "f4")), np.add(k, 1, signature="dd->d"), np.exp(m, order="F", subok=False)
return np.multiply.outer(v, w, dtype=int, casting="unsafe"), np.add.reduce(m, 1, None, None, True, 2, b)
return np.gradient(n[2], [0.0, 1.0, 3.0]), np.gradient(n.T[:, 2], [0, 1, 2]), np.gradient(n[2, [1, 0, 2]], [0, 2, 3])
return np.gradient(m, [0, 1, 4], [0, 2, 3, 7], edge_order=2), np.gradient(n, s, edge_order=2), np.gradient(w, q[0])
return np.gradient(n[2, [1, 0, 2]], [0, 2, 3], edge_order=2), np.gradient(v[:2], [1, 3])
return np.gradient(k, 2, edge_order=2)
return np.atleast_1d(s, v), np.atleast_2d(z, v, t), np.atleast_3d(m, [s]), np.broadcast_to(v, (2, 6), True)
return np.asarray(m, None, "F", device="cpu", like=m), np.array(m, order="F", subok=True), np.zeros(2, like=m)
return np.astype(z, int), np.astype(m, int, copy=False), np.full(2, s, int, "F"), np.ones_like(m, int, "C", False, 2)
return np.empty_like(m, int, "K", True, (2, 0)), np.linspace(s, 2, device="cpu"), np.copy(m, "A", True), m.copy("F")
return np.logspace(w, 1, 4, axis=1), np.logspace(0, s, 4, base=w + 9), np.logspace(0, w, 2, base=q + 9, axis=-1)
return np.concatenate([v, w], dtype=int, casting="unsafe"), np.stack([k, k], casting="no")
return np.hstack([k, b], casting="safe")
return np.clip(k, 0, 2, dtype="f4"), np.clip(m, 0, 1, dtype=int, casting="unsafe"), m.clip(0), m.clip(max=s)
return np.eye(2).clip(1)
return np.einsum(m, [0, 1], m, [2, 1]), np.einsum(t, [..., 30, 2])
return np.einsum(m, [0, 1], [1]), np.sort(v, -1, None, None)
return np.einsum("ij->i", m, dtype="f4", casting="same_kind", order="C"), np.isin(i, [2], True, True, kind="table")
return np.cov(m, fweights=i + 1), np.cov(m, aweights=m[0] ** 2, ddof=2)
return np.cov(m, m, True, True, None, i + 1, m[0] ** 2)
return np.cov(m, dtype="f4"), np.corrcoef(m, dtype="f4")
return np.median(+m, 0, None, True), np.quantile(+m, s, 0, None, True)
return np.quantile(m, [0.1, 0.3, 1], 1, method="inverted_cdf", weights=i + 1)
return np.percentile(k, 40, method="inverted_cdf", weights=b)[()]
return np.nanquantile(n, [0.4, 1], 0, method="inverted_cdf", weights=q * q, keepdims=True)
return np.linalg.vector_norm(t), np.linalg.vector_norm(k, ord=np.inf, axis=0), np.linalg.matrix_norm(t, keepdims=True)
return np.var(v[v > 0], 0, None, None, 1), np.std(v[v > 0], correction=1), np.linalg.norm(m[w > 0], None, 0)
np.add(m, 1, m); np.negative([s] * 6, v); np.clip(q, 0, 1, q); np.round(w, 1, w); np.dot(q, q, q)
np.sum(m, 1, None, q[0]); m.max(1, q[1]); np.take(v, [0, 1, 1], None, q[2]); np.cumsum(v, 0, None, v)
np.concatenate([w, w], 0, v); np.add.reduce(m, 1, None, q[0]); np.add.accumulate(m, 0, None, m); np.fix(v, up)
np.divmod([s] * 6, 0.3, v); np.modf(m, None, m)
np.clip(q, 0, 1, out=q, where=q > 0); np.add.outer(w, w, out=q, where=q < 0)
np.cumsum(w, out=q[0]); np.prod(k + np.int64(99), out=v[0, ...]); np.mean(t, (0, 2), out=q[1])
return np.multiply(m, 2, out=np.ndarray(m.shape, m.dtype)), np.add(m, 1, np.ndarray((3, 4), order="F"))
return isinstance(m, np.ndarray | list), type(m) is np.ndarray, type(m) == np.ndarray, m.view(np.ndarray)
return m.view(type=np.ndarray)
a = np.zeros((7, 3)); np.fill_diagonal(a, w, wrap=True); v.put(indices=[0], values=s); return a
np.nan_to_num(n[0], False); return np.nan_to_num(n[1], copy=False, nan=s), np.nan_to_num(n)
np.asarray(m, copy=True)[0] = 1; np.reshape(m, -1, copy=True)[5] = 2; m.reshape(-1, copy=False)[6] = 3
np.array(m, copy=None)[0] = 1; np.array(v, copy=False, ndmin=2)[0, 1] = 2; np.astype(q, float, copy=False)[0] = 3
np.asarray(m, order="C")[0] = 1; np.asarray(m, order="F")[1] = 2
np.asarray(m.T, order="F")[2] = 3; np.asarray(m.T, order="C")[3] = 4
m.astype(float, "F", copy=False)[0] = 1; q.astype(float, "C", copy=False)[0] = 2; return m.astype(int, "F")
x, y = np.atleast_2d(v, w); x += 1; y += 2
np.meshgrid(v, w, copy=False, sparse=True)[1][0] = 5; np.meshgrid(v)[0][1] = 7
x = m.T.copy(); x.reshape(-1)[0] = 1; y = np.add(m.T, 1, order="C"); y.ravel()[1] = 2; return x, y
"""
if RELEASE >= (2, 5):
    ARGUMENTS += """\
return np.sort(n, 0, descending=True), np.sort(k, None, descending=True), np.sort(v, descending=None)
n.sort(descending=True); return b.argsort(stable=True, descending=True), np.argsort(i, stable=True, descending=True)
"""


@pytest.mark.parametrize("name", ["n", "k", "b", "up", "i"])
def test_descending_order_is_stable_with_nan_last(name, backend):
    x = VALUES[name].astype(np.uint8) if name == "i" else VALUES[name]
    order = np.argsort(-x.astype(float), stable=True)
    ordered, positions = (on_tensors(IMPLEMENTATIONS[f].function) for f in (np.sort, np.argsort))
    found = graphc.trace(lambda x: (ordered(x, descending=True), positions(x, descending=True)), backend=backend)(x)
    np.testing.assert_array_equal(found[0].numpy(), np.take_along_axis(x, order, -1), strict=True)
    np.testing.assert_array_equal(found[1].numpy(), order)


@pytest.mark.parametrize("source", ARGUMENTS.strip().splitlines())
def test_arguments(source):
    check(*function_of(source), backend="interpreter")


VIEWS = """
x[None]; x[...]; x[..., None]; x[None, None][0]; x[True]; x.reshape(1); x.ravel(); x.flatten(); x.T[None]; x.view()[...]
x.squeeze()[None]; x.real[...]; x.copy()[None]; x.astype(x.dtype, copy=False)[...]; x.conj()[None]; x[()][...]
np.asarray(x); np.atleast_1d(x); np.atleast_2d(x, x)[1]; np.expand_dims(x, 0); np.ravel(x); np.ascontiguousarray(x)
np.array(x, copy=None); np.reshape(x, (1, 1))
"""


@pytest.mark.parametrize("scalar", ["v.sum()", "v[2]", "z", "j"])
def test_a_view_of_a_scalar_is_a_copy(scalar):
    views = VIEWS.strip().replace("\n", "; ").split("; ")
    writes = "; ".join(f"y = {view}; y += 100; seen += [+x, y]" for view in views)
    source = f"x = {scalar}; seen = []; {writes}; x.flat[0] = 5; x.fill(6); return x, seen"
    check(*function_of(source), backend="interpreter")


@pytest.mark.parametrize("index", ["True", "True, 0", "[0, 1]", "np.arange(3)", "np.array(0)", "[0], :", "..., True"])
def test_an_advanced_index_gives_a_copy(index):
    check(*function_of(f"x = m[{index}]; x += 1; return x"), backend="interpreter")


def accepted(calls, x):
    """Those that NumPy does not reject."""

    def runs(call):
        try:
            quietly(call, x)
        except (TypeError, ValueError):
            return False
        return True

    return {name: call for name, call in calls.items() if runs(call)}


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
@pytest.mark.parametrize("length", [0, 1, 3])
def test_reductions_of_every_ufunc(dtype, length):
    x = np.array([[-3, 4], [2, 6], [1, 2]]).astype(dtype)[:length]
    mask = np.array([[True, False], [False, True], [True, True]])[:length]
    options = {"plain": {}, "initial": {"initial": 2}, "none": {"initial": None}, "where": {"where": mask}}
    options["both"] = {"where": mask, "initial": 1, "keepdims": True}
    calls = {}
    for ufunc in UFUNCS:
        if ufunc.nin == 2 and ufunc.nout == 1 and not ufunc.signature and ufunc is not np.ldexp:
            calls[ufunc.__name__, "accumulate"] = lambda x, ufunc=ufunc: ufunc.accumulate(x)
            for name, given in options.items():
                calls[ufunc.__name__, name] = lambda x, ufunc=ufunc, given=given: ufunc.reduce(x, **given)
    calls = accepted(calls, x)
    check(lambda x: {name: call(x) for name, call in calls.items()}, x, backend="interpreter", opt_level=0)


def test_corners_in_native_code():
    def case(x, k, mask):
        reduced = np.hypot.reduce(x[:1]), np.gcd.reduce(k[:1]), np.gcd.reduce(k, where=mask)
        return reduced, np.gradient(x, [0.0, 1.0, 3.0]), np.quantile(k, 0.5, method="inverted_cdf", weights=mask)[()]

    check(case, np.array([-3, np.inf, 2]), np.array([-4, 3, 6]), np.array([True, False, True]), backend="llvm")


@pytest.mark.parametrize(
    "method",
    [
        "inverted_cdf",
        "averaged_inverted_cdf",
        "closest_observation",
        "interpolated_inverted_cdf",
        "hazen",
        "weibull",
        "median_unbiased",
        "normal_unbiased",
    ],
)
def test_quantile_methods(method):
    x, levels = normal(8, 3), np.linspace(0, 1, 17)
    holes = np.where(x > 1, np.nan, x)

    def case(x, holes):
        return np.quantile(x, levels, 0, method=method), np.nanpercentile(holes, 100 * levels, 0, method=method)

    check(case, x, holes, backend="interpreter")


@pytest.mark.parametrize(
    "source",
    [
        "return m.T.reshape(-1, copy=False)",
        "return np.var(v, ddof=1, correction=1)",
        "return np.concatenate([v, v], dtype=int)",
        "return np.matmul(q, q, axis=0)",
        "return np.subtract.reduce(m, where=b)",
        "return np.zeros_like(m, device='gpu')",
        "return np.cov(m, aweights=m[0] - 9)",
    ],
)
def test_refused(source):
    function, *args = function_of(source)
    with pytest.raises(graphc.GraphcError):
        graphc.trace(function, backend="interpreter")(*args)
