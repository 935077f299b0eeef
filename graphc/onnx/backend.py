"""ONNX's standard backend interface. This module itself serves as the backend, as does its `Backend`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from graphc.errors import GraphcError, UnsupportedError
from graphc.ir import Array, as_dtype

from . import api
from .compiled import CompiledModel
from .reading import Source
from .tensors import code_of

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_COMPILE_OPTIONS = {"opt_level", "backend", "passes"}


class BackendRep(base.BackendRep):
    def __init__(self, compiled: CompiledModel) -> None:
        self._compiled = compiled
        self._outputs = base.namedtupledict("Outputs", compiled.output_names)

    def run(self, inputs: object, **kwargs: object) -> tuple[Array, ...]:
        """Takes a list of arrays, a dict of them by name, or one array. The results can be indexed by name too."""
        if isinstance(inputs, Mapping):
            results = self._compiled(**inputs)
        else:
            results = self._compiled(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        return self._outputs(*(results if isinstance(results, tuple) else [results]))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: object) -> bool:
        try:
            cls.prepare(model, device)
        except GraphcError:
            return False
        return True

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Takes `opt_level`, `backend` and `passes`. ONNX's test runner passes other options, which are not for us."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"graphc runs on the CPU, not on {device!r}")
        return BackendRep(api.compile(model, **{name: kwargs[name] for name in kwargs.keys() & _COMPILE_OPTIONS}))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: object = None, **kwargs: Any
    ) -> tuple[Array, ...]:
        """Runs one node, by the newest opset or by `opset_version`."""
        named = inputs.items() if isinstance(inputs, Mapping) else zip(filter(None, node.input), inputs)
        feeds = {name: np.asarray(value) for name, value in named}
        declared = [
            helper.make_tensor_value_info(name, code_of(as_dtype(x.dtype)), x.shape) for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], node.op_type, declared, outputs), opset_imports=[opset])
        return cls.run_model(model, feeds, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
