"""Merges what a variable holds at the ends of several ways: the sides of a branch, or a loop's start and its steps.

    one way        (0.0, x, "a")
    another        (y[0], x, "a")
    the template   (Column, x, "a")

Each column becomes a result of the branch or a carry of the loop. The rest is the same whichever way a call goes.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphc import ops
from graphc.errors import OpenSizeError
from graphc.ir import FLOAT16, FLOAT32, FLOAT64, INT64, DType, Node, TensorType
from graphc.ir.sizes import same
from graphc.ops.checks import require
from graphc.ops.failures import INEXACT_INT

from ..arrays.array import Form, is_traced, new_array, untraced
from ..arrays.integers import EXACT_INT_LIMIT, may_be_python
from ..capture.comparing import ATOMS, same_atom
from ..capture.places import MISSING
from ..numpy.nodes import as_node
from ..recorder import is_tensor
from ..tensor import wrap
from ..trees import children_of
from .checkpoint import Checkpoint
from .flow import Buffer, UnmergeableError

if TYPE_CHECKING:
    from ..trace import Trace

ABSENT: Any = object()
"""Stands for a value that nothing will read if the call went this way."""


class UnsettledError(UnmergeableError):
    """Values of different types, which a loop may be past after another step."""


class Promotion(IntEnum):
    """How far a Python number may give way to another type."""

    NONE = auto()
    WIDE = auto()  # to any but an integer type of under 64 bits, in which later arithmetic could wrap
    ANY = auto()


class Maybe(NamedTuple):
    """What a variable holds while a loop may or may not have set it."""

    otherwise: object
    is_set: object
    value: object


class _Twins(tuple[Any, ...]):
    """Stands for a narrow float, whether it is Python's in this call, and what it then is."""

    @staticmethod
    def _make(parts: Iterable[Any]) -> Any:
        narrow, *twin = parts
        narrow._view.storage.twin = tuple(twin)
        return narrow


@dataclass(eq=False)
class Read:
    """A number, an array or a Tensor, with what it held when one way ended."""

    value: object
    node: Node
    form: Form | None
    """None for a Tensor."""
    buffer: Buffer | None = None
    shared: frozenset[Buffer] = frozenset()
    ordered: bool = True


@dataclass(eq=False)
class Parts:
    """A container, with the readings or the templates of what is in it."""

    value: Any
    children: dict[Any, Any]


@dataclass(eq=False)
class Column:
    nodes: list[Node]
    """One for each way, all of one type."""
    reads: list[Read | None]
    form: Form | None
    ordered: bool

    @property
    def type(self) -> TensorType:
        return self.nodes[0].tensor_type

    def value(self, trace: Trace, node: Node) -> Any:
        trace.flow.speculates |= node.dtype == FLOAT64 and any(x and x.node.dtype == INT64 for x in self.reads)
        trace.flow.has_new_ints |= self.form is Form.PYTHON_SCALAR and node.dtype == INT64
        if self.form is None:
            return wrap(trace, node)
        value = new_array(trace, node, self.form, self.ordered)
        value._view.storage.was_python = self.was_python
        return value

    @property
    def was_python(self) -> bool:
        is_narrow = self.type.dtype.kind in "iu" and self.type.dtype != INT64
        return is_narrow and any(x.form is Form.PYTHON_SCALAR or may_be_python(x.value) for x in self.reads if x)


def reading(trace: Trace, value: Any) -> Any:
    """The value as it is now. Plain numbers, and all that holds none, stay as they are."""
    if is_tensor(value):
        return Read(value, trace.node_of(value), None, value, trace.flow.shared_with(value))
    if is_traced(value := untraced(value)):
        view = value._view
        if value._form is not Form.ARRAY:
            return Read(value, view.read(), value._form)
        node, ordered = view.read(), view.storage.ordered and not view.chain
        return Read(
            value, node, Form.ARRAY, view.storage, trace.flow.shared_with(view.storage), ordered or node.ndim < 2
        )
    if type(value) is np.ndarray:
        return Read(value, as_node(trace.operand(value)), Form.ARRAY, ordered=value.flags.c_contiguous)
    children = children_of(value)
    return value if children is None else Parts(value, {key: reading(trace, x) for key, x in children.items()})


def _original(read: Any) -> Any:
    return read.value if type(read) in (Read, Parts) else read


def optional(ways: Sequence[Any]) -> Sequence[Any]:
    """Readings of a `Maybe` for each way, if on some the variable is None or unbound, and on others not."""
    lacking = [way for way in ways if way is None or way is MISSING]
    lacking += [way.value.otherwise for way in ways if type(_original(way)) is Maybe]
    if not lacking or any(each is not lacking[0] for each in lacking) or all(way is lacking[0] for way in ways):
        return ways

    def maybe(way: Any) -> Any:
        if type(_original(way)) is Maybe:
            return way
        fields = (way, False, ABSENT) if way is lacking[0] else (lacking[0], True, way)
        return Parts(Maybe(*map(_original, fields)), dict(enumerate(fields)))

    return list(map(maybe, ways))


class Merger:
    def __init__(self, checkpoint: Checkpoint, promotion: Promotion, inherited: int = 0) -> None:
        """On the first `inherited` ways a list or a dict may be an old one, since no call ends on those."""
        self._checkpoint, self._promotion, self._inherited = checkpoint, promotion, inherited
        self._containers: set[int] = set()

    def template(self, name: str, ways: Sequence[Any]) -> Any:
        present = [way for way in ways if way is not ABSENT]
        if not present:
            return ABSENT
        first = _original(present[0])
        is_lasting = len(present) == len(ways) or self._is_lasting(first)
        if is_lasting and all(same_atom(first, _original(way)) for way in present):
            return first
        if all(type(way) is Parts for way in present):
            return self._parts(name, ways, present)
        if all(type(way) is Read or isinstance(way, int | float | complex | np.number | np.bool_) for way in present):
            return self._with_twin(name, ways, self.column(name, ways))
        raise _unlike(name, present)

    def _with_twin(self, name: str, ways: Sequence[Any], column: Column) -> Any:
        """A narrow float that on some ways is a Python number keeps that number beside it."""
        twins = [None if read is None else self._twin_of(read) for read in column.reads]
        known = [twin[1] for twin in twins if twin]
        if not known or column.form is not Form.NUMPY_SCALAR or column.type.dtype not in (FLOAT16, FLOAT32):
            return column
        # Where it is not Python's any number will do, and one that is the same on all ways needs no merge.
        spare = next((x for x in known if not is_traced(x) or self._checkpoint.journal.is_older(x._view.storage)), 1.0)
        parts = zip(*((ABSENT, ABSENT) if way is ABSENT else twin or (False, spare) for way, twin in zip(ways, twins)))
        trace, merger = self._checkpoint.trace, Merger(self._checkpoint, Promotion.WIDE)
        flag, exact = (merger.template(name, [x if x is ABSENT else reading(trace, x) for x in part]) for part in parts)
        return Parts(_Twins(), {0: column, 1: flag, 2: exact})

    @staticmethod
    def _twin_of(read: Read) -> tuple[Any, Any] | None:
        if read.form is Form.PYTHON_SCALAR:
            return True, read.value
        return read.value._view.storage.twin if is_traced(read.value) else None

    def _is_lasting(self, value: object) -> bool:
        """Whether it means the same outside the way that gave it."""
        return value is MISSING or issubclass(type(value), (*ATOMS, type)) or self._checkpoint.holds(value)

    def _parts(self, name: str, ways: Sequence[Any], present: list[Parts]) -> Parts:
        first = present[0]
        if any((type(way.value), list(way.children)) != (type(first.value), list(first.children)) for way in present):
            raise _unlike(name, present)
        # A merged list is a new one, which would not see a change to the old, nor to another that was the same.
        mutable = {
            id(way.value) for way in ways[self._inherited :] if way is not ABSENT and not isinstance(way.value, tuple)
        }
        if not mutable.isdisjoint(self._containers) or any(
            self._checkpoint.holds(way.value) for way in present if id(way.value) in mutable
        ):
            raise UnsettledError(f"{name} may or may not be the same {type(first.value).__name__} as another; copy it")
        self._containers |= mutable
        parts = ([way if way is ABSENT else way.children[key] for way in ways] for key in first.children)
        return Parts(first.value, {key: self.template(name, part) for key, part in zip(first.children, parts)})

    def column(self, name: str, ways: Sequence[Any]) -> Column:
        reads = [None if way is ABSENT else way if type(way) is Read else _number(name, way) for way in ways]
        present = [read for read in reads if read]
        model = max(present, key=lambda read: (read.form is not Form.PYTHON_SCALAR, "bifc".find(read.node.dtype.kind)))
        if (model.form, model.node.dtype) == (Form.NUMPY_SCALAR, INT64) and self._promotion is Promotion.ANY:
            floats = (
                replace(x, form=Form.NUMPY_SCALAR)
                for x in present
                if x.node.dtype == FLOAT64 and x.form is Form.PYTHON_SCALAR
            )
            model = next(floats, model)
        nodes = [ops.zeros_like(model.node) if read is None else self._converted(read, model) for read in reads]
        if not all(node is not None and has_shape_of(node, model.node) for node in nodes):
            raise _unlike(name, present)
        formatted = [ops.in_format(node, model.node.format) for node in nodes if node is not None]
        return Column(formatted, reads, model.form, all(read.ordered for read in present))

    def _converted(self, read: Read, model: Read) -> Node | None:
        source, target = read.node.dtype, model.node.dtype
        if (read.form, source) == (model.form, target):
            return read.node
        is_scalar = read.form is Form.NUMPY_SCALAR and model.form is Form.NUMPY_SCALAR
        if is_scalar and (source, target) == (INT64, FLOAT64) and self._promotion is Promotion.ANY:
            return ops.astype(require(read.node, (read.node > -(2**53)) & (read.node < 2**53), INEXACT_INT), target)
        if read.form is not Form.PYTHON_SCALAR or model.form is Form.ARRAY or self._promotion is Promotion.NONE:
            return None
        if (source.kind == "b") != (target.kind == "b") or ops.sources.weak_dtype(
            ops.Weak(read.node), target
        ) != target:
            return None
        value = ops.value_of(read.node)
        if target.kind in "iu" and target != INT64:
            return ops.astype(read.node, target) if self._promotion is Promotion.ANY and _fits(value, target) else None
        return ops.astype(read.node, target)


def _fits(value: Any, dtype: DType) -> bool:
    return value is not None and bool(np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max)


def has_shape_of(node: Node, model: Node) -> bool:
    try:
        return same(node.shape, model.shape) or node.shape == model.shape  # the second may add a guard
    except OpenSizeError:
        return False


def _number(name: str, value: Any) -> Read:
    if isinstance(value, np.generic):
        return Read(value, ops.const(value), Form.NUMPY_SCALAR)
    if not ops.is_weak(value) or (type(value) is int and abs(value) >= EXACT_INT_LIMIT):
        raise UnmergeableError(f"{name} is {value!r}, which cannot be computed while a call runs")
    return Read(value, ops.const(value), Form.PYTHON_SCALAR)


def _unlike(name: str, ways: Sequence[Any]) -> UnsettledError:
    def described(way: Any) -> str:
        if type(way) is Read and way.form is not Form.PYTHON_SCALAR:
            return f"{'' if way.form else 'a Tensor of '}{way.node.type}"
        value = _original(way)
        return "unbound" if value is MISSING else repr(value) if value is None else f"a {value.__class__.__name__}"

    kinds = " or ".join(dict.fromkeys(map(described, ways)))
    return UnsettledError(f"{name} may be {kinds} here, and its values cannot be merged; give it one type")


def columns_of(template: Any) -> Iterator[Column]:
    if type(template) is Column:
        yield template
    elif type(template) is Parts:
        for child in template.children.values():
            yield from columns_of(child)


def built(template: Any, value_of: Callable[[Column], object]) -> Any:
    if type(template) is not Parts:
        return value_of(template) if type(template) is Column else template
    children, kind = {key: built(child, value_of) for key, child in template.children.items()}, type(template.value)
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(children.values())
    result = copy.copy(template.value)
    for key, child in children.items():
        result.__setitem__(key, child) if isinstance(result, dict) else object.__setattr__(result, key, child)
    return result


def possible_aliases(
    columns: Sequence[Column], ways: Sequence[int], checkpoint: Checkpoint
) -> set[tuple[int, int | Buffer]]:
    """Pairs of a column's position and of what it may be the same as: another column, or an older buffer."""
    found: set[tuple[int, int | Buffer]] = set()
    for way in ways:
        reads = [
            (position, read)
            for position, column in enumerate(columns)
            if (read := column.reads[way]) and read.buffer is not None
        ]
        found.update(
            (position, other) for position, read in reads for other in read.shared if checkpoint.journal.is_older(other)
        )
        found.update((a, b) for (a, one), (b, other) in itertools.combinations(reads, 2) if one.buffer in other.shared)
    return found


def link_aliases(trace: Trace, values: Sequence[Any], aliases: set[tuple[int, int | Buffer]]) -> None:
    def buffer(value: Any) -> Buffer:
        return value if is_tensor(value) else value._view.storage

    for position, other in aliases:
        trace.flow.add_rivals(buffer(values[position]), buffer(values[other]) if type(other) is int else other)  # type: ignore[arg-type]
