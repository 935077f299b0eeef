"""The IR: an immutable typed DAG in SSA form, and its text form."""

from graphc.errors import Origin

from .attrs import Attrs, Literal, same_bits
from .dtypes import (
    ALL_DTYPE_NAMES,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    DTYPE_NAMES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    DType,
    as_dtype,
    common_dtype,
    complex_dtype,
    is_complex,
    is_float,
    is_half,
    is_inexact,
    kind_of,
    real_dtype,
    value_range,
    working_dtype,
)
from .evaluate import evaluate, evaluate_graph, evaluate_node
from .graph import Graph, ancestors, nested_graphs
from .node import OPS, AxisMap, Kind, Node, Op, Precision, Trait
from .origins import building_at
from .parser import parse_graph, parse_type
from .printer import abridged, format_graph, node_names
from .sizes import Dim, Size, hint, proved, require, symbol
from .specialize import specialize
from .types import Format, Shape, TensorType, TupleType, Type, dense_strides, interchangeable
from .verify import verify

__all__ = [
    "ALL_DTYPE_NAMES",
    "BOOL",
    "COMPLEX64",
    "COMPLEX128",
    "DTYPE_NAMES",
    "FLOAT16",
    "FLOAT32",
    "FLOAT64",
    "INT32",
    "INT64",
    "OPS",
    "Array",
    "Attrs",
    "AxisMap",
    "DType",
    "Dim",
    "Format",
    "Graph",
    "Kind",
    "Literal",
    "Node",
    "Op",
    "Origin",
    "Precision",
    "Shape",
    "Size",
    "TensorType",
    "Trait",
    "TupleType",
    "Type",
    "abridged",
    "ancestors",
    "as_dtype",
    "building_at",
    "common_dtype",
    "complex_dtype",
    "dense_strides",
    "evaluate",
    "evaluate_graph",
    "evaluate_node",
    "format_graph",
    "hint",
    "interchangeable",
    "is_complex",
    "is_float",
    "is_half",
    "is_inexact",
    "kind_of",
    "nested_graphs",
    "node_names",
    "parse_graph",
    "parse_type",
    "proved",
    "real_dtype",
    "require",
    "same_bits",
    "specialize",
    "symbol",
    "value_range",
    "verify",
    "working_dtype",
]
