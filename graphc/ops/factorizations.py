"""The factorizations that only LAPACK computes, on stacks of matrices, with their gradients."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphc.errors import ShapeError, UnsupportedError
from graphc.ir import INT64, OPS, Node, Precision, Shape, sizes
from graphc.ir.sizes import greatest, least, proved, same

from . import reductions
from .casts import astype
from .complex import squared_magnitude
from .composite import composite
from .lapack import call_lapack
from .linalg import adjoint, check_real_gradient, folded, identity_like, solve_triangular, triangle
from .logic import equal, where
from .nested import unpack
from .slicing import pad, span_of
from .sources import size
from .views import expand_dims, or_zeros, squeeze, zeros_like

__all__ = ["eigh", "lstsq", "pinv", "qr", "svd"]

_Gradients: TypeAlias = Sequence[Node | None]


def _sides(name: str, a: Node) -> Shape:
    if a.ndim < 2:
        raise ShapeError(f"{name} needs matrices, not {a.type}")
    return a.shape[-2:]


def _on_whole_stack(name: str) -> Callable[..., Node]:
    """To an op on stacks, a batch is one more axis."""
    return lambda a, **attrs: OPS[name](a, **attrs)


def _as_row(vector: Node) -> Node:
    return expand_dims(vector, -2)


def _as_column(vector: Node) -> Node:
    return expand_dims(vector, -1)


def _over_gaps(x: Node, values: Node) -> Node:
    """`x[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
    on_diagonal = equal(identity_like(x), 1)
    return where(on_diagonal, 0, x) / where(on_diagonal, 1, _as_row(values) - _as_column(values))


def _eigh_vjp(gradients: _Gradients, node: Node) -> list[Node]:
    check_real_gradient(node)
    if node.attrs.span:
        raise UnsupportedError("a subset of the eigenvectors has no gradient; take a slice of them all")
    w, v = unpack(node if node.attrs.vectors else eigh(*node.operands, **{**node.attrs, "vectors": True}))
    scaled = v * _as_row(or_zeros(gradients[0], w))
    if node.attrs.vectors and gradients[1] is not None:
        scaled += v @ _over_gaps(adjoint(v) @ gradients[1], w)
    return [folded(scaled @ adjoint(v), node.attrs.lower)]


@composite(precision=Precision.FLOAT32, vjp=_eigh_vjp, vmap=_on_whole_stack("eigh"))
def eigh(a: Node, *, lower: bool = True, vectors: bool = True, routine: str = "syevd", span: Shape = ()) -> list[Node]:
    """The eigenvalues of a Hermitian matrix, of which one triangle is read, and its eigenvectors if they are wanted.

    The signs of those depend on the routine. `syevr` can keep to a `span`, from one eigenvalue's number to another's.
    """
    _sides("eigh", a)
    job = "NV"[vectors] + "UL"[lower]
    w, v = call_lapack(routine, job, a, failure="no_eigenvalues", span=span)
    values = span_of(squeeze(w, -1), -1, 0, span[1] - span[0] + 1) if span else squeeze(w, -1)
    return [values, v] if vectors else [values]


def _svd_vjp(gradients: _Gradients, node: Node) -> list[Node]:
    check_real_gradient(node)
    ds, du, dvh = (*gradients, None, None)[:3]
    m, n = (a := node.operands[0]).shape[-2:]
    is_thin = node.attrs.vectors and not (node.attrs.full and not same(m, n))
    if not is_thin and (du is not None or dvh is not None):
        raise UnsupportedError(
            "the full singular vectors of an oblong matrix have no gradient; use full_matrices=False"
        )
    s, u, vh = unpack(node if is_thin else svd(a))

    def through(vectors: Node, gradient: Node) -> Node:
        along = adjoint(vectors) @ gradient
        turned = vectors @ (_over_gaps(along - adjoint(along), s * s) * _as_row(s))
        return turned if same(*vectors.shape[-2:]) else turned + (gradient - vectors @ along) / _as_row(s)

    left = u * _as_row(or_zeros(ds, s))
    total = (left if du is None else left + through(u, du)) @ vh
    return [total if dvh is None else total + u @ adjoint(through(adjoint(vh), adjoint(dvh)))]


@composite(precision=Precision.FLOAT32, vjp=_svd_vjp, vmap=_on_whole_stack("svd"))
def svd(a: Node, *, vectors: bool = True, full: bool = False) -> list[Node]:
    """The singular values, and then `u` and `vh` if they are wanted. `full` ones are square."""
    k = least(*_sides("svd", a))
    u, s, vh = call_lapack("gesdd", "SA"[full] if vectors else "N", a, failure="no_singular_values")
    if full and not proved(k > 0):  # LAPACK writes nothing for an empty matrix
        u, vh = (where(size(value=k) > 0, x, identity_like(x)) for x in (u, vh))
    return [squeeze(s, -1), u, vh] if vectors else [squeeze(s, -1)]


def _qr_vjp(gradients: _Gradients, node: Node) -> list[Node]:
    check_real_gradient(node)
    m, n = (a := node.operands[0]).shape[-2:]
    if not sizes.require(m >= n) or (node.attrs.full and not same(m, n)):
        raise UnsupportedError("qr has a gradient only if it is reduced, and has no more columns than rows")
    r, q = unpack(node if node.attrs.vectors else qr(a))
    dr, dq = map(or_zeros, (*gradients, None), (r, q))
    inner = triangle(r @ adjoint(dr) - adjoint(dq) @ q, lower=True)
    symmetric = inner + adjoint(triangle(inner, lower=True, diagonal=False))
    return [adjoint(solve_triangular(r, adjoint(dq + q @ symmetric)))]


@composite(precision=Precision.FLOAT32, vjp=_qr_vjp, vmap=_on_whole_stack("qr"))
def qr(a: Node, *, vectors: bool = True, full: bool = False) -> list[Node]:
    """`r`, and then `q` if it is wanted. A `full` one is square."""
    m, n = _sides("qr", a)
    reflections, scales = call_lapack("geqrf", "", a, failure="lapack_memory")
    k = m if full else least(m, n)
    r = triangle(span_of(reflections, -2, 0, k), lower=False)
    if not vectors:
        return [r]
    first = _padded(span_of(reflections, -1, 0, least(m, n)), columns=k - least(m, n))
    return [r, *call_lapack("orgqr", "", first, scales, failure="lapack_memory")]


def _padded(x: Node, rows: int = 0, columns: int = 0) -> Node:
    return (
        x if same(rows, 0) and same(columns, 0) else pad(x, padding=[*[(0, 0)] * (x.ndim - 2), (0, rows), (0, columns)])
    )


def _through_pinv(dp: Node, a: Node, p: Node) -> Node:
    """It holds while the rank stays the same, even where singular values are equal."""
    left, right = adjoint(dp) @ (p @ adjoint(p)), adjoint(p) @ (p @ adjoint(dp))
    return left - a @ (p @ left) + right - (right @ p) @ a - adjoint(p) @ (dp @ adjoint(p))


def _pinv_vjp(gradients: _Gradients, node: Node) -> list[Node | None]:
    check_real_gradient(node)
    p = unpack(node)[0]
    return [_through_pinv(or_zeros(gradients[0], p), node.operands[0], p), None, None]


@composite(precision=Precision.FLOAT32, vjp=_pinv_vjp)
def pinv(a: Node, absolute: Node, relative: Node) -> tuple[Node, Node]:
    """The pseudo-inverse and the rank. A singular value counts if it exceeds `absolute + relative * the largest`."""
    s, u, vh = unpack(svd(a))
    counts = s > _as_column(absolute) + _as_column(relative) * largest(s)
    inverses = astype(where(counts, 1 / where(counts, s, 1), 0), a.dtype)
    return adjoint(vh) @ (_as_column(inverses) * adjoint(u)), reductions.sum(astype(counts, INT64), axes=-1)


def largest(singular_values: Node) -> Node:
    """With its axis kept, and 0 if there is none."""
    is_empty = not proved(singular_values.shape[-1] > 0)
    return span_of(squeeze(_padded(_as_row(singular_values), columns=int(is_empty)), -2), -1, 0, 1)


def _lstsq_vjp(gradients: _Gradients, node: Node) -> list[Node | None]:
    check_real_gradient(node)
    (a, b, cutoff), (x, *_), (dx, d_residuals, ds, _) = node.operands, unpack(node), gradients
    p, dx = unpack(pinv(a, zeros_like(cutoff), cutoff))[0], or_zeros(dx, x)
    da, db = _through_pinv(dx @ adjoint(b), a, p), adjoint(p) @ dx
    if d_residuals is not None:
        pull = 2 * (b - a @ x) * _as_row(d_residuals)
        da, db = da - pull @ adjoint(x), db + pull
    return [da if ds is None else da + _svd_vjp([ds], svd(a))[0], db, None]


@composite(precision=Precision.FLOAT32, vjp=_lstsq_vjp)
def lstsq(a: Node, b: Node, cutoff: Node) -> list[Node]:
    """The shortest x that brings `a @ x` nearest to `b`, the squares of what is left, the singular values, the rank.

    The second holds only at full column rank. `cutoff` is relative to the largest singular value.
    """
    (m, n), (rows, k) = _sides("lstsq", a), _sides("lstsq", b)
    if not sizes.require(rows == m):
        raise ShapeError(f"lstsq cannot divide {b.type} by {a.type}")
    room = _padded(b, greatest(m, n) - rows, columns=int(not proved(k > 0)))  # LAPACK needs at least one column
    x, s, rank = call_lapack("gelsd", "", a, room, expand_dims(cutoff, (-2, -1)), failure="no_least_squares")
    x = span_of(x, -1, 0, k)
    residuals = reductions.sum(squared_magnitude(span_of(x, -2, n, greatest(m, n) - n)), axes=-2)
    return [span_of(x, -2, 0, n), residuals, squeeze(s, -1), squeeze(rank, (-2, -1))]
