"""PyTorch's tensors as arrays and back, with no copy: in Python, and as steps of a call plan."""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils import _pytree as pytree

from graphc import dlpack
from graphc.errors import DTypeError, UnsupportedError
from graphc.execution import Action, CallPlan
from graphc.execution.plan import Exchange
from graphc.ir import ALL_DTYPE_NAMES, Array, DType, Format, TensorType, as_dtype

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise UnsupportedError(f"graphc needs PyTorch 2.13 or later, and this is {torch.__version__}")

PLAIN_TENSORS = torch.Tensor, torch.nn.Parameter
Strides: TypeAlias = tuple[int, ...] | None
"""None is for a contiguous tensor, of any sizes."""
_DESCRIBER = dlpack.describer_of(torch.Tensor)


def dtype_of(dtype: torch.dtype) -> DType:
    if (name := str(dtype).removeprefix("torch.")) not in ALL_DTYPE_NAMES:
        raise DTypeError(f"graphc has no dtype like {dtype}")
    return as_dtype(name)


def check_tensor(tensor: torch.Tensor, name: str) -> None:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
        kind = f"on the device {tensor.device}" if tensor.device.type != "cpu" else "not dense"
        raise UnsupportedError(f"{name} is {kind}; graphc takes dense tensors on the CPU")
    if torch.nn.parameter.is_lazy(tensor):
        raise UnsupportedError(f"{name} has no shape yet; call a lazy module once in PyTorch before you trace it")
    if type(tensor) not in PLAIN_TENSORS:
        raise UnsupportedError(f"{name} is a {type(tensor).__name__}; graphc takes plain tensors and parameters")


def type_of(tensor: torch.Tensor) -> TensorType:
    return TensorType(dtype_of(tensor.dtype), tuple(tensor.shape))


def stored_type(tensor: torch.Tensor) -> TensorType:
    """With its format, if its channels lie last."""
    is_nhwc = tensor.ndim == 4 and not tensor.is_contiguous() and tensor.permute(0, 2, 3, 1).is_contiguous()
    return type_of(tensor).with_format(Format.NHWC if is_nhwc else Format.DEFAULT)


def strides_of(tensor: torch.Tensor) -> Strides:
    return None if tensor.is_contiguous() else tuple(tensor.stride())


def as_array(tensor: torch.Tensor) -> Array:
    """A copy only if PyTorch has put off a negation or a conjugation."""
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise TypeError("the tensor is not a dense one on the CPU")
    return dlpack.imported(tensor.detach().resolve_conj().resolve_neg().__dlpack__)


def as_tensor(array: Array) -> torch.Tensor:
    is_shareable = array.flags.writeable and all(s >= 0 and not s % array.itemsize for s in array.strides)
    return torch.from_dlpack(dlpack.to_capsule(array if is_shareable else np.array(array)))


def with_tensors(tree: Any) -> Any:
    """With tensors in the place of its arrays."""
    return pytree.tree_map_only(np.ndarray, as_tensor, tree)


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_conj().resolve_neg()


def require(plan: CallPlan, register: int, value: object, subject: str) -> None:
    plan.add(Action.EQUALS, register, detail=value, subject=subject)


def require_strides(plan: CallPlan, tensor: int, strides: Strides, subject: str) -> None:
    if strides is None:
        require(plan, plan.add(Action.CALL, tensor, detail=torch.Tensor.is_contiguous), True, subject)
        return
    found = plan.add(Action.CALL, tensor, detail=torch.Tensor.stride)
    for axis, stride in enumerate(strides):
        require(plan, plan.add(Action.ELEMENT, found, detail=axis), stride, subject)


def feed(plan: CallPlan, tensor: int, example: torch.Tensor, type: TensorType, position: int, subject: str) -> int:
    """Guards the tensor in that register, and makes it an input of the graph. It gives the array's register."""
    plan.add(Action.TYPE, tensor, detail=example.__class__, subject=subject)
    if example.is_neg() or example.is_conj() or example.is_complex():
        tensor = plan.add(Action.CALL, tensor, detail=_resolved)
    else:
        require(plan, plan.add(Action.CALL, tensor, detail=torch.Tensor.is_neg), False, subject)
    array = plan.add(Action.TENSOR, tensor, detail=Exchange(_DESCRIBER, type.dtype, as_array), subject=subject)
    plan.add(Action.ARRAY, array, detail=type, subject=subject)
    plan.add(Action.FEED, array, detail=position)
    return array


def output(plan: CallPlan, position: int, dtype: DType, axes: tuple[int, ...]) -> int:
    """The register of the graph's output as a tensor, with its axes in that order."""
    array = plan.add(Action.OUTPUT, detail=position)
    if list(axes) != sorted(axes):
        array = plan.add(Action.CALL, array, plan.add(Action.LITERAL, detail=axes), detail=np.ndarray.transpose)
    export: Any = dlpack.to_capsule if dtype.kind == "V" else np.ndarray.__dlpack__
    # The public `from_dlpack` is Python, and `from_numpy` runs an op.
    return plan.add(Action.CALL, plan.add(Action.CALL, array, detail=export), detail=torch._C._from_dlpack)
