"""Which of PyTorch's ops are taken apart before graphc sees them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from . import operators  # noqa: F401  (registers the converters)
from .registry import CONVERTERS

_BEYOND_THE_CORE = """
    _euclidean_dist _safe_softmax _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    _weight_norm_interface addbmm addmv aminmax bucketize dot glu index_fill linalg_cross logsumexp mv
    native_dropout_backward native_group_norm_backward native_layer_norm_backward smooth_l1_loss std std_mean
    upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d vdot
"""


@cache
def _further() -> dict[Any, Callable[..., Any]]:
    return torch._decomp.get_decompositions([getattr(torch.ops.aten, name) for name in _BEYOND_THE_CORE.split()])


def _without_converters(table: Any) -> Any:
    for op in CONVERTERS:
        if isinstance(op, torch._ops.OpOverload):
            table.pop(op, None)
    return table


def for_export() -> Any:
    table = torch.export.default_decompositions()
    table.update({op: rule for op, rule in _further().items() if op not in table.decomp_table})
    return _without_converters(table)


def for_autograd() -> dict[Any, Callable[..., Any]]:
    return _without_converters(_further() | torch._decomp.core_aten_decompositions())
