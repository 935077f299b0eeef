"""Reads a model's file with one copy of its weights. Through protobuf there would be three."""

import io
import os
import secrets
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import onnx

from graphc.files import Snapshot
from graphc.ir import Array

_LARGE_BYTES = 2**14
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}

_TENSOR = {onnx.TensorProto.RAW_DATA_FIELD_NUMBER: None}
_ATTRIBUTE = {onnx.AttributeProto.T_FIELD_NUMBER: _TENSOR}
_NODE = {onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER: _ATTRIBUTE}
_GRAPH = {onnx.GraphProto.INITIALIZER_FIELD_NUMBER: _TENSOR, onnx.GraphProto.NODE_FIELD_NUMBER: _NODE}
_MODEL = {onnx.ModelProto.GRAPH_FIELD_NUMBER: _GRAPH}
"""The fields on the way to a tensor's bytes."""


class ModelFile:
    def __init__(self, source: Snapshot | bytes) -> None:
        self.snapshot = None if isinstance(source, bytes) else source
        """None for a model in memory."""
        self.name = str(self.snapshot.path) if self.snapshot else "the model"
        self._weights: dict[bytes, Array] = {}
        if isinstance(source, bytes):
            self._file: BinaryIO = io.BytesIO(source)
        else:
            self._file = source.file if source.file.seekable() else io.BytesIO(source.read())
        self.size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        self.skeleton = self._message(_MODEL, self.size)
        """The file, with a token in the place of each large tensor's bytes."""

    def raw_data(self, tensor: onnx.TensorProto) -> Array | None:
        """The bytes that were taken out of it, if any were."""
        return self._weights.get(tensor.raw_data)

    def _message(self, wanted: Mapping[int, Any], end: int) -> bytes:
        """From a field that is damaged, the rest is left as it is, for protobuf to judge."""
        file, parts = self._file, list[bytes]()
        copied = file.tell()
        while end - file.tell() >= _LARGE_BYTES:
            number, kind = divmod(self._varint(), 8)
            # An attribute's list comes after its tensor, and has a field for each element: millions, in a forest.
            if not number or (wanted is _ATTRIBUTE and number > max(wanted)):
                break
            start = file.tell()
            if kind == _VARINT:
                self._varint()
                continue
            length = self._varint() if kind == _DELIMITED else _FIXED_BYTES.get(kind, end)
            if (stop := (contents := file.tell()) + length) > end:
                break
            if length >= _LARGE_BYTES and number in wanted:
                file.seek(copied)
                parts.append(file.read(start - copied))
                file.seek(contents)
                inner = self._message(wanted[number], stop) if wanted[number] else self._token(length)
                parts += _as_varint(len(inner)), inner
                copied = stop
            file.seek(stop)
        file.seek(copied)
        return b"".join([*parts, file.read(end - copied)])

    def _token(self, length: int) -> bytes:
        token, data = secrets.token_bytes(16), np.empty(length, np.uint8)
        self._weights[token] = data[: self._file.readinto(data.data)]  # type: ignore[attr-defined]
        return token

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._file.read(1) or b"\xff"
            value |= (byte[0] & 127) << shift
            if byte[0] < 128:
                break
        return value


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _as_varint(value >> 7)
