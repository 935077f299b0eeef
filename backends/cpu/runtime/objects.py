"""Native code's view of tables of words, and of CPython's and NumPy's objects."""

import sys

from graphc.ir import INT32, INT64, DType

from ...loops.ir import POINTER, Value
from .threads import field

# Byte offsets into the objects, which their ABIs fix.
BODY = object.__basicsize__
TYPE, TUPLE_ITEMS = BODY - 8, tuple.__basicsize__
DATA, RANK, SIZES, STRIDES, DTYPE = (BODY + offset for offset in (0, 8, 16, 24, 40))
LENGTH = BODY
"""Of a tuple, and of a dict."""
DICT_VERSION = BODY + 8 if sys.version_info < (3, 13) else None
"""A number that is new after each change to a dict. Later Pythons do not keep it up."""


class DLTensor:
    DATA, DEVICE, RANK, DTYPE, SIZES, STRIDES, OFFSET, BYTES = 0, 8, 16, 20, 24, 32, 40, 48
    CPU = 1


def word_at(record: Value, position: int | Value, dtype: DType = INT64) -> Value:
    """Objects are handled as integers, which is how C functions receive them too."""
    builder = record.builder
    return builder.load(builder.offset(record.bits_as(POINTER), position, INT64), dtype)


def member(record: Value, offset: int, dtype: DType = INT64) -> Value:
    return record.builder.load(field(record.bits_as(POINTER), offset), dtype)


def rank_of(array: Value) -> Value:
    return member(array, RANK, INT32).to(INT64)


def axis_of(array: Value, axis: Value) -> tuple[Value, Value]:
    """Its size, and its stride in bytes."""
    return word_at(member(array, SIZES), axis), word_at(member(array, STRIDES), axis)


class Words:
    def __init__(self, start: Value) -> None:
        self.start = start.bits_as(POINTER)

    def __getitem__(self, position: int | Value) -> Value:
        return word_at(self.start, position)

    def __setitem__(self, position: int | Value, value: Value) -> None:
        self.start.builder.store(self.start.builder.offset(self.start, position, INT64), value)

    def after(self, count: int | Value) -> "Words":
        return Words(self.start.builder.offset(self.start, count, INT64))
