"""`scipy.fft`. These are NumPy's transforms, but half precision always becomes single."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.fft

from graphc.ir import Dim, Node
from graphc.ops.statistics import widened

from .. import fourier
from ..nodes import Axes, Operand
from ..registry import IMPLEMENTATIONS, Aliasing, implements


def _along_axis(numpys: Callable[..., Node]) -> Callable[..., Node]:
    def transform(
        x: Node,
        n: Dim | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Node:
        return numpys(widened(x), n, axis, norm)

    return transform


def _over_axes(numpys: Callable[..., Node], default: Axes) -> Callable[..., Node]:
    def transform(
        x: Node,
        s: Sequence[int] | int | None = None,
        axes: Axes = default,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> Node:
        return numpys(widened(x), [s] if isinstance(s, int) else s, axes, norm)

    return transform


def _register(name: str, adapt: Callable[..., Callable[..., Node]], *options: object) -> None:
    transform = adapt(IMPLEMENTATIONS[getattr(np.fft, name)].function, *options)
    implements(getattr(scipy.fft, name), keeps_order=True, settles=True)(transform)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register(_name, _along_axis)
for _name in ("fft", "ifft", "rfft", "irfft"):
    _register(f"{_name}2", _over_axes, (-2, -1))
    _register(f"{_name}n", _over_axes, None)


@implements(scipy.fft.fftshift, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def fftshift(x: Node, axes: Axes = None) -> Node:
    return fourier.fftshift(x, axes)


@implements(scipy.fft.ifftshift, aliasing=Aliasing.NEW_ARRAY, keeps_order=True)
def ifftshift(x: Node, axes: Axes = None) -> Node:
    return fourier.ifftshift(x, axes)


@implements(scipy.fft.fftfreq, keeps_order=True, prefers_values=True)
def fftfreq(n: int, d: Operand = 1.0) -> Node:
    return fourier.fftfreq(n, d)


@implements(scipy.fft.rfftfreq, keeps_order=True, prefers_values=True)
def rfftfreq(n: int, d: Operand = 1.0) -> Node:
    return fourier.rfftfreq(n, d)
