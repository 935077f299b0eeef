"""Complex numbers."""

import math

import numpy as np

from graphc import ops
from graphc.ir import Node, is_complex

from .registry import Aliasing, implements
from .ufuncs import apply_ufunc


@implements(np.real, aliasing=Aliasing.VIEW)
def real(val: Node) -> Node:
    return ops.real_part(val)


@implements(np.imag, aliasing=Aliasing.VIEW)
def imag(val: Node) -> Node:
    return ops.imaginary_part(val)


@implements(np.angle, keeps_order=True)
def angle(z: Node, deg: bool = False) -> Node:
    radians = apply_ufunc(np.arctan2, ops.imag(z) if is_complex(z.dtype) else 0, ops.real_part(z))
    return radians * (180 / math.pi) if deg else radians


@implements(np.isreal, keeps_order=True)
def isreal(x: Node) -> Node:
    return ops.equal(ops.imaginary_part(x), False)


@implements(np.iscomplex, keeps_order=True)
def iscomplex(x: Node) -> Node:
    return ~isreal(x)
