"""Ops and nodes. Calling an op on nodes builds a node, and infers its type."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from enum import Enum, Flag, auto
from typing import Any, TypeAlias, TypedDict

from graphc.errors import DTypeError, GraphcError, OpenSizeError, Origin, ShapeError, TraceError
from graphc.locks import cached_property

from .attrs import Attrs
from .dtypes import DType
from .origins import building_at, current_site
from .sizes.assumptions import current_assumptions, is_guarding, structurally
from .types import Format, Shape, TensorType, TupleType, Type

AxisMap: TypeAlias = tuple[int | None, ...]
"""For each axis of an operand, the loop axis that it moves in step with, if there is one."""

OPS: dict[str, Op] = {}
BUILT_IN_OPS: set[Op] = set()
"""Those of `graphc.ops`."""
_serials = itertools.count()
_AS_IT_IS = nullcontext()


class Kind(Enum):
    """How an op reads its operands, which is what decides fusion."""

    SOURCE = auto()  # has no operands
    ELEMENTWISE = auto()  # reads the same position of each operand, with NumPy's broadcasting
    VIEW = auto()  # reads one operand at a position that follows from the result's
    ASSEMBLY = auto()  # picks each element from one of several places
    REDUCTION = auto()  # combines many elements of one operand
    CONTRACTION = auto()  # sums products: matmul and the convolutions
    OPAQUE = auto()  # anything else: it runs alone


class Precision(Enum):
    """The dtype that an op runs in under autocast."""

    LOW = auto()
    FLOAT32 = auto()
    WIDEST = auto()
    AS_INPUT = auto()


class Trait(Flag):
    """How an op's result follows its operands, for autocast and for the tolerances of tests."""

    NONE = 0
    ADDS = auto()  # a long chain of such ops loses small terms
    UNBOUNDED = auto()  # moderate operands may give a result beyond the range of float16
    PERIODIC = auto()  # needs the low digits of a large operand
    JUMPS = auto()  # operands that differ by one rounding may give unrelated results
    POLES = auto()  # the result may pass through infinity between two near operands


class OpProperties(TypedDict, total=False):
    """The fields of `Op` that a family of ops leaves to each member."""

    precision: Precision
    cost: int
    commutative: bool
    traits: Trait
    ulps: int
    effect: bool
    open_sizes: bool


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """The one definition of an operation. Creating it registers it under its name."""

    name: str
    infer: Callable[..., Type]
    """`(*operand types, **attrs) -> type`. Its keyword-only parameters declare the attributes and their defaults."""
    evaluate: Callable[..., Any]
    """`(*arrays, **attrs) -> array`, in NumPy. It never writes to an operand."""
    _: KW_ONLY
    kind: Kind = Kind.OPAQUE
    prepare: Callable[[Sequence[Any], dict[str, Any]], Sequence[Node]] | None = None
    """Makes operands into nodes and, in place, attributes into their canonical form."""
    vjp: Callable[[Any, Node], Sequence[Node | None]] | None = None
    """`(gradient of the result, node) -> gradient of each operand`. None leaves it to `expand`."""
    vmap: Callable[..., Node] | None = None
    """`(*operands, **attrs) -> result`, each with a batch axis in front. Most ops need none: see `transforms.vmap`."""
    expand: Callable[..., Node | Sequence[Node]] | None = None
    """A composite's definition in other ops: `(*operands, **attrs) -> results`."""
    follows: Callable[[Node], Sequence[AxisMap]] | None = None
    """An axis map per operand. The loop axes are the result's axes, and then a reduction's `window`."""
    window: Callable[[Node], Shape] | None = None
    """The extents that a reduction combines for each element of its result."""
    combiner: Op | None = None
    """The elementwise op with which a reduction, or a running total, takes in each element."""
    index_operands: slice | None = None
    """The operands that hold indices, and so can fail a bounds check."""
    binds_sizes: bool = False
    """Whether its first operands give their values to the symbols of its attribute `binds`."""
    precision: Precision = Precision.AS_INPUT
    prefers: tuple[Format, ...] = ()
    """The formats of its leading operands in which the op is fastest."""
    cost: int = 1
    """Roughly, the vector instructions that one element takes."""
    commutative: bool = False
    traits: Trait = Trait.NONE
    ulps: int = 4
    """How far a back end may stray from the exact result of an elementwise op. 0 means that it rounds correctly."""
    effect: bool = False
    """An op with an effect is never folded or merged."""
    open_sizes: bool = False
    """Whether a plug-in's op takes a Size wherever it takes a size, as the built-in ones do."""

    def __post_init__(self) -> None:
        if OPS.setdefault(self.name, self) is not self:
            raise GraphcError(f"an op named {self.name!r} already exists")

    def __call__(self, /, *operands: object, **attrs: object) -> Node:
        if is_guarding():
            with structurally():
                return self(*operands, **attrs)
        if attrs or self._defaults:
            attrs = self._completed(attrs)
        nodes: tuple[Any, ...] = tuple(self.prepare(operands, attrs) if self.prepare else operands)
        for operand in nodes:
            if not isinstance(operand, Node):
                raise DTypeError(f"{self.name} takes nodes, not {type(operand).__name__}")
        if not self.takes_open_sizes and current_assumptions().guards and any(map(_is_open, nodes)):
            raise OpenSizeError(f"the op {self.name} is written for fixed sizes; give it open_sizes=True")
        return Node(self, nodes, Attrs(attrs) if attrs else _NO_ATTRS)

    @property
    def takes_open_sizes(self) -> bool:
        return self.open_sizes or self in BUILT_IN_OPS

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return _op_named, (self.name,)

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        """The declaration of each attribute: its annotation and its default."""
        return {name: p for name, p in inspect.signature(self.infer).parameters.items() if p.kind is p.KEYWORD_ONLY}

    def check_operand_count(self, count: int) -> None:
        parameters = [p for p in inspect.signature(self.infer).parameters.values() if p.kind < p.KEYWORD_ONLY]
        variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        least = sum(p.default is p.empty for p in parameters) - variadic
        if count < least or (count > len(parameters) and not variadic):
            wanted = f"{'at least ' * variadic}{least} operand{'s' * (least != 1)}"
            raise ShapeError(f"{self.name} takes {wanted}, not {count}")

    @cached_property
    def _defaults(self) -> dict[str, object]:
        return {name: parameter.default for name, parameter in self.attributes.items()}

    def _completed(self, given: dict[str, object]) -> dict[str, object]:
        attrs = self._defaults | given
        for name, value in attrs.items():
            if name not in self._defaults:
                raise ShapeError(
                    f"{self.name} has no attribute {name!r}; it has: {', '.join(self._defaults) or 'none'}"
                )
            if value is inspect.Parameter.empty:
                raise ShapeError(f"{self.name} needs the attribute {name!r}")
        return attrs


def _is_open(node: Node) -> bool:
    return isinstance(node.type, TensorType) and node.type.is_open


def _op_named(name: str) -> Op:
    return OPS[name]


def _operator(name: str, *, reflected: bool = False) -> Callable[[Node, object], Node]:
    return (lambda a, b: OPS[name](b, a)) if reflected else (lambda a, b: OPS[name](a, b))


class Node:
    """One value of a graph: an op applied to operands. Nodes never change, and `==` is identity."""

    __slots__ = ("__weakref__", "attrs", "op", "operands", "order", "origin", "type")
    __match_args__ = ("op", "operands")
    __array_ufunc__ = None

    op: Op
    operands: tuple[Node, ...]
    attrs: Attrs
    type: Type
    origin: Origin | None
    order: tuple[int, int]
    """Sorts after every operand's. A replacement inherits its place, so rewrites keep the program's order."""

    def __init__(self, op: Op, operands: tuple[Node, ...], attrs: Attrs, known_type: Type | None = None) -> None:
        origin, position = current_site.get()
        serial = next(_serials)
        position = serial if position is None else max([position, *(o.order[0] for o in operands)])
        initialize = object.__setattr__
        if known_type is None:
            with structurally() if is_guarding() else _AS_IT_IS:
                known_type = op.infer(*[o.type for o in operands], **vars(attrs))
        initialize(self, "type", known_type)
        initialize(self, "op", op)
        initialize(self, "operands", operands)
        initialize(self, "attrs", attrs)
        initialize(self, "origin", origin)
        initialize(self, "order", (position, serial))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("nodes are immutable; build a new one")

    def site(self) -> building_at:
        """A context in which new nodes stand in for this one: they take its origin and its place."""
        return building_at(self.origin, self.order[0])

    def with_operands(self, operands: Sequence[Node], attrs: Mapping[str, object] | None = None) -> Node:
        """This op on other operands, and with some attributes changed; the node itself if nothing differs."""
        if not attrs and tuple(operands) == self.operands:
            return self
        with self.site():
            return Node(self.op, tuple(operands), Attrs({**self.attrs, **attrs})) if attrs else self._onto(operands)

    def copy_onto(self, operands: Sequence[Node]) -> Node:
        """A new node like this one, at the present place in the program."""
        origin, position = current_site.get()
        with building_at(self.origin or origin, position):
            return self._onto(operands)

    def _onto(self, operands: Sequence[Node]) -> Node:
        """The same types of operands give the same type. But inferring it also records what it requires."""
        is_alike = len(operands) == len(self.operands) and all(
            a.type is b.type for a, b in zip(operands, self.operands)
        )
        return Node(
            self.op, tuple(operands), self.attrs, self.type if is_alike and not current_assumptions().records else None
        )

    @property
    def tensor_type(self) -> TensorType:
        if isinstance(self.type, TupleType):
            raise DTypeError(f"{self.op.name} gives a tuple; take one item of it")
        return self.type

    @property
    def dtype(self) -> DType:
        return self.tensor_type.dtype

    @property
    def shape(self) -> Shape:
        return self.tensor_type.shape

    @property
    def format(self) -> Format:
        return self.tensor_type.format

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.tensor_type.size

    def __repr__(self) -> str:
        return f"<{self.op.name}: {self.type}>"

    def __bool__(self) -> bool:
        raise TraceError("a node has no truth value; compare it with None, or use ops.where")

    def __neg__(self) -> Node:
        return OPS["neg"](self)

    def __invert__(self) -> Node:
        return OPS["invert"](self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __mod__, __pow__ = _operator("floor_div"), _operator("mod"), _operator("pow")
    __and__, __or__, __xor__ = _operator("bit_and"), _operator("bit_or"), _operator("bit_xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __matmul__ = _operator("matmul")


_NO_ATTRS = Attrs({})
