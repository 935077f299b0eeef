"""The outputs that a graph cannot hold: dicts of class scores, and labels that are strings.

The graph gives the scores and the numbers of the classes, and the session decodes them after each run.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from graphc.errors import ParseError, ShapeError
from graphc.ir import Array

from .model import Model, Operation

Decoder: TypeAlias = Callable[[Array], Any]

_MANY_ROWS = 8
_INTEGER_LABELS = {
    "ai.onnx.ml.LinearClassifier": "classlabels_ints",
    "ai.onnx.ml.SVMClassifier": "classlabels_ints",
    "ai.onnx.ml.TreeEnsembleClassifier": "classlabels_int64s",
}


def with_numeric_outputs(model: Model) -> tuple[Model, dict[str, Decoder]]:
    """The model, and a decoder for each output that needs one."""
    main, decoders = model.main, dict[str, Decoder]()
    operations = list(main.operations)
    for position, operation in enumerate(operations):
        if not (found := _numeric_form(operation)):
            continue
        copies = _copies_of(operation.outputs[0], main.operations)
        if all(each.qualified_type == "Identity" or copies.isdisjoint(each.reads) for each in main.operations):
            operations[position], decoder = found
            decoders |= dict.fromkeys(copies.intersection(main.outputs), decoder)
    return replace(model, main=replace(main, operations=tuple(operations))), decoders


def _numeric_form(operation: Operation) -> tuple[Operation, Decoder] | None:
    attrs: dict[str, Any] = dict(operation.attrs)
    strings = attrs.pop("classlabels_strings", None)
    if operation.qualified_type == "ai.onnx.ml.ZipMap":
        if not isinstance(labels := strings or attrs.get("classlabels_int64s"), list):
            raise ParseError(f"the ZipMap {operation.origin.name!r} has no class labels")
        return replace(operation, op_type="Identity", domain="", attrs={}), partial(_as_dicts, labels)
    if isinstance(strings, list) and strings and operation.qualified_type in _INTEGER_LABELS:
        attrs[_INTEGER_LABELS[operation.qualified_type]] = list(range(len(strings)))
        return replace(operation, attrs=attrs), np.array(strings, object).take
    return None


def _copies_of(name: str, operations: Sequence[Operation]) -> set[str]:
    names = {name}
    for operation in operations:
        if operation.qualified_type == "Identity" and not names.isdisjoint(operation.inputs):
            names.update(operation.outputs)
    return names


def _as_dicts(labels: Sequence[int | str], scores: Array) -> list[dict[int | str, float]]:
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(labels):
        raise ShapeError(f"ZipMap needs rows of {len(labels)} scores, one for each label, not {list(scores.shape)}")
    scores = scores if scores.ndim == 2 else scores[None]
    if len(scores) < _MANY_ROWS:
        return [dict(zip(labels, row)) for row in scores.tolist()]
    # To copy a dict and fill it takes a quarter of the time of building one from a few pairs.
    rows = list(map(dict.copy, repeat(dict.fromkeys(labels, 0.0), len(scores))))
    for label, column in zip(labels, scores.T.tolist()):
        for row, score in zip(rows, column):
            row[label] = score
    return rows
