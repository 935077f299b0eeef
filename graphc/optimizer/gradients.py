"""What can be done to stored gradients between `backward` and `step`."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from graphc import functional as F
from graphc.errors import DTypeError
from graphc.ir import BOOL, working_dtype
from graphc.tracing.recorder import recorder
from graphc.tracing.tensor import Tensor, Vetoed


def _with_gradients(tensors: Tensor | Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    listed = [tensors] if isinstance(tensors, Tensor) else tensors
    return [(tensor, gradient) for tensor in listed if (gradient := tensor.grad) is not None]


def clip_grad_norm(tensors: Tensor | Iterable[Tensor], max_norm: float, ord: float = 2.0) -> Tensor:
    """Scales the gradients down until their joint norm is at most `max_norm`. Returns the norm that they had."""
    if not (pairs := _with_gradients(tensors)):
        return F.zeros(())
    total = F.norm(F.stack([F.norm(g.astype(working_dtype(g.dtype)), ord) for _, g in pairs]), ord)
    scale = F.minimum(max_norm / (total + 1e-6), 1)
    for tensor, gradient in pairs:
        tensor.grad = gradient * scale
    return total


def clip_grad_value(tensors: Tensor | Iterable[Tensor], lower: float, upper: float) -> None:
    for tensor, gradient in _with_gradients(tensors):
        tensor.grad = F.clip(gradient, lower, upper)


def skip_step_if(condition: Tensor | ArrayLike, tensors: Tensor | Iterable[Tensor]) -> None:
    """If `condition` holds at run time, a `step()` with these tensors' present gradients changes nothing at all.

    The veto stays with the gradients, through clipping and accumulation, until they are cleared or written anew.
    """
    veto = Tensor(condition)
    if veto.dtype != BOOL or veto.shape:
        raise DTypeError(f"the condition must be one bool, not {veto.dtype.name}{list(veto.shape)}")
    active = recorder()
    joined: dict[int, Tensor] = {}
    for tensor, gradient in _with_gradients(tensors):
        if isinstance(old := active.gradient_of(tensor), Vetoed):
            active.set_gradient(tensor, Vetoed(gradient, joined.setdefault(id(old.condition), old.condition | veto)))
        else:
            active.set_gradient(tensor, Vetoed(gradient, veto))
