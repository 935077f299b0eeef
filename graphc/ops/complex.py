"""The parts of complex numbers.

A gradient for `a + bi` is `dy/da - i dy/db`, as in JAX, so the rule of a holomorphic op is the one for reals.
"""

from collections.abc import Callable

import numpy as np

from graphc.errors import DTypeError, ShapeError
from graphc.ir import FLOAT32, FLOAT64, Array, DType, Node, Op, TensorType, complex_dtype, is_complex, real_dtype
from graphc.ir.sizes import same

from .elementwise import COMPLEX, binary, shared_dtype, unary
from .views import zeros_like


def _dtype_of_parts(dtype: DType) -> DType:
    if dtype not in (FLOAT32, FLOAT64):
        raise DTypeError(f"the parts of a complex number are float32 or float64, not {dtype.name}")
    return complex_dtype(dtype)


def _from_pairs(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs).view(complex_dtype(pairs.dtype))[..., 0]


make_complex: Op = binary(
    "complex",
    lambda a, b: _from_pairs(np.stack(np.broadcast_arrays(a, b), -1)),
    result=_dtype_of_parts,
    vjp=lambda dy, a, b, y: (real(dy), -imag(dy)),
    cost=0,
    ulps=0,
)
"""`a + b * 1j`."""
real: Op = unary("real", np.real, COMPLEX, result=real_dtype, vjp=lambda dy, z, y: make_complex(dy, 0), cost=0, ulps=0)
"""The real part."""
imag: Op = unary("imag", np.imag, COMPLEX, result=real_dtype, vjp=lambda dy, z, y: make_complex(0, -dy), cost=0, ulps=0)
"""The imaginary part."""


def real_part(x: Node) -> Node:
    """This and the functions below take any dtype."""
    return real(x) if is_complex(x.dtype) else x


def imaginary_part(x: Node) -> Node:
    return imag(x) if is_complex(x.dtype) else zeros_like(x)


def conjugate(x: Node) -> Node:
    return make_complex(real(x), -imag(x)) if is_complex(x.dtype) else x


def squared_magnitude(x: Node) -> Node:
    return real(x) * real(x) + imag(x) * imag(x) if is_complex(x.dtype) else x * x


def on_each_part(function: Callable[[Node], Node], x: Node) -> Node:
    return make_complex(function(real(x)), function(imag(x))) if is_complex(x.dtype) else function(x)


def _as_pairs_type(z: TensorType) -> TensorType:
    return TensorType(real_dtype(shared_dtype("as_pairs", [z], COMPLEX)), (*z.shape, 2))


def _from_pairs_type(pairs: TensorType) -> TensorType:
    if not same(pairs.shape[-1:], (2,)):
        raise ShapeError(f"from_pairs needs a last axis of 2, for the real and the imaginary part, not {pairs}")
    return TensorType(_dtype_of_parts(pairs.dtype), pairs.shape[:-1])


as_pairs: Op = Op(
    "as_pairs",
    _as_pairs_type,
    lambda z: np.stack([z.real, z.imag], -1),
    vjp=lambda dy, node: [conjugate(from_pairs(dy))],
    vmap=lambda z: as_pairs(z),
    cost=0,
)
"""The same memory as reals: a last axis holds the real and the imaginary part."""
from_pairs: Op = Op(
    "from_pairs",
    _from_pairs_type,
    _from_pairs,
    vjp=lambda dy, node: [as_pairs(conjugate(dy))],
    vmap=lambda pairs: from_pairs(pairs),
    cost=0,
)
"""Complex numbers, from a last axis of their two parts."""
