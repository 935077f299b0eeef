"""Whole models and their files."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import graphc
from graphc import ops
from graphc.errors import UnsupportedError
from graphc.files import flush_to_disk, hidden_beside, replacing
from graphc.ir import Array, Graph, is_complex, verify
from graphc.ir.signature import binding_axes
from graphc.transforms.complex import split_complex
from graphc.transforms.counters import without_counters

from .. import nibbles
from ..tensors import code_of
from . import control, elementwise, layers, movement, originals, quantization, reductions, selection  # noqa: F401  (writers)
from .conditions import checked
from .writer import Document

_BASE_OPSET = 20
_BFLOAT16_OPSET = 22
_MAX_EMBEDDED_BYTES = 2**31 - 2**26
"""A protobuf ends at 2 GiB, and the nodes need some of that."""
_ALWAYS_EMBEDDED_BYTES = 1024


def to_model(graph: Graph) -> onnx.ModelProto:
    """The graph as a model with the same input and output names, and the same fixed and open sizes."""
    model, arrays = _without_tensors(graph)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Writes `to_model(graph)`. Weights that do not fit in one file go to a side file, whose name ends in `.data`."""
    model, arrays = _without_tensors(graph)
    stored = {name: nibbles.packed(x) if x.dtype.name in nibbles.CODES else x for name, x in arrays.items()}
    large = {name: array for name, array in stored.items() if array.nbytes > _ALWAYS_EMBEDDED_BYTES}
    aside = large if sum(array.nbytes for array in stored.values()) > _MAX_EMBEDDED_BYTES else {}
    offsets = dict(zip(aside, itertools.accumulate((array.nbytes for array in aside.values()), initial=0)))

    def serialized(side_name: str) -> bytes:
        model.graph.ClearField("initializer")
        model.graph.initializer.extend(
            _external_tensor(name, array, side_name, offsets[name], aside[name].nbytes)
            if name in aside
            else numpy_helper.from_array(array, name)
            for name, array in arrays.items()
        )
        return model.SerializeToString()

    if aside:
        _write_pair(serialized, aside.values(), Path(path))
    else:
        with replacing(path) as temporary:
            temporary.write_bytes(serialized(""))


def _write_pair(serialized: Callable[[str], bytes], arrays: Iterable[Array], path: Path) -> None:
    """Two files cannot be replaced in one step, so the new model first names its weights by a name of their own.

    Everything is written before the first of the three renames, which come as the blocks end.
    """
    side_path = Path(f"{path}.data")
    interim, is_named = hidden_beside(side_path), False
    try:
        with replacing(path) as final:
            final.write_bytes(serialized(side_path.name))
            flush_to_disk(final)
            with replacing(side_path) as weights:
                with weights.open("wb") as file:
                    file.writelines(np.ascontiguousarray(array).view(np.uint8).data for array in arrays)
                _link_or_copy(weights, interim)
                flush_to_disk(interim)
                with replacing(path) as first:
                    first.write_bytes(serialized(interim.name))
                is_named = True
        is_named = False
    finally:
        if not is_named:
            with suppress(OSError):
                interim.unlink()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # not every file system has links
        shutil.copyfile(source, target)


def _external_tensor(name: str, array: Array, location: str, offset: int, length: int) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, data_type=code_of(array.dtype), dims=array.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _without_tensors(graph: Graph) -> tuple[onnx.ModelProto, Mapping[str, Array]]:
    verify(graph)
    if any(is_complex(node.dtype) for node in (*graph.inputs, *graph.outputs)):
        raise UnsupportedError("ONNX's ops take no complex numbers; take and return .real and .imag")
    graph = without_counters(split_complex(graph), unroll=False)
    named_inputs = dict(zip(graph.input_names, graph.inputs))
    for name, node in zip(graph.output_names, graph.outputs):
        if named_inputs.get(name, node) is not node:
            raise UnsupportedError(f"in ONNX, an input and an output that differ cannot both be named {name!r}")
    document = Document(_opset_for(graph), reserved=[*graph.input_names, *graph.output_names])
    main = document.write(checked(graph, binding_axes(graph), ()), graph.input_names, graph.output_names)
    opsets = [helper.make_opsetid("", document.opset)]
    model = helper.make_model(main, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    model.producer_name, model.producer_version = "graphc", graphc.__version__
    return model, document.arrays


def _opset_for(graph: Graph) -> int:
    """The oldest that will do, from the base on, so that more runtimes can read the file."""
    needed = [_BASE_OPSET]
    for node in (*graph.inputs, *graph.walk()):
        needed.append(originals.opset_needed_by(node))
        if "bfloat16" in str(node.type):
            needed.append(_BFLOAT16_OPSET)
        if node.op is ops.avg_pool and node.attrs.ceil_mode:
            needed.append(originals.CEIL_MODE_OPSET)
        if node.op is ops.matmul_blocks or (node.op in (ops.quantize, ops.dequantize) and node.attrs.block):
            needed.append(quantization.BLOCKS_OPSET)
        if node.op is ops.bitcast:
            needed.append(elementwise.opset_needed_by_bitcast(node))
    return max(needed)
