"""Reads the `.gir` text form. Whatever the text, the only error is a ParseError."""

import difflib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from graphc.errors import GraphcError, Origin, ParseError

from .attrs import Literal
from .dtypes import ALL_DTYPE_NAMES, FLOAT64, Array, DType, as_dtype, is_complex, real_dtype
from .elements import is_element, parse_elements
from .graph import INPUT, Graph
from .limits import MAX_NESTING, check_type
from .node import OPS, Node
from .origins import building_at
from .printer import VERSION
from .scanner import Scanner, Token
from .size_text import read_condition, read_size
from .types import Format, TensorType, TupleType, Type
from .verify import verify, verify_attributes

Fetch: TypeAlias = Callable[[str, str], Array]
"""`(weights file, key) -> array`, for a constant that is kept outside the text."""
_Scope: TypeAlias = dict[str | int, Node]

_KEYWORDS = {"true": True, "false": False, "none": None}


def parse_graph(text: str, file: str = "<text>", fetch: Fetch | None = None) -> Graph:
    return _Parser(text, file, fetch).document()


def weights_file(text: str) -> str:
    """The file that the text's header names, or "". The rest of the text may be missing."""
    return _Parser(text, "<text>", None).weights


def parse_type(text: str) -> TensorType:
    """A type such as `float32[8,3,32,32]` or `float32[batch,64]`."""
    tokens = Scanner(text, "<type>")
    type = _tensor_type(tokens, _dtype(tokens))
    _expect_end(tokens)
    return type


def _dtype(tokens: Scanner) -> DType:
    if tokens.next.text not in ALL_DTYPE_NAMES:
        raise tokens.unexpected(f"a dtype ({', '.join(ALL_DTYPE_NAMES)})")
    return as_dtype(tokens.take().text)


def _tensor_type(tokens: Scanner, dtype: DType) -> TensorType:
    start, format = tokens.next, Format.DEFAULT
    tokens.expect("[")
    shape = tuple(tokens.separated(lambda: read_size(tokens), "]"))
    if tokens.accept("{"):
        if tokens.next.text not in tuple(Format):
            raise tokens.unexpected(f"a format ({', '.join(Format)})")
        format = Format(tokens.take().text)
        tokens.expect("}")
    with _blaming(tokens, start):
        check_type(type := TensorType(dtype, shape, format))
    return type


def _expect_end(tokens: Scanner) -> None:
    if tokens.next.kind != "end":
        raise tokens.unexpected("the end of the text")


@contextmanager
def _blaming(tokens: Scanner, token: Token) -> Iterator[None]:
    """Places an error from the rest of graphc at `token`."""
    try:
        yield
    except GraphcError as error:
        error.origin = None
        raise tokens.error(str(error), token) from None


class _Parser:
    def __init__(self, text: str, file: str, fetch: Fetch | None) -> None:
        self._tokens = tokens = Scanner(text, file)
        self._fetch = fetch
        self._depth = 0
        self._sources: dict[str, str] = {}
        if tokens.accept("gir"):
            token = tokens.next
            if (version := tokens.whole_number("a version")) not in range(1, VERSION + 1):
                raise tokens.error(f"this graphc reads versions 1 to {VERSION} of the text form, not {version}", token)
        self.weights = tokens.name("a file name") if tokens.accept("weights") else ""

    def document(self) -> Graph:
        tokens = self._tokens
        while tokens.accept("source"):
            short = tokens.name("a file name")
            tokens.expect("=")
            self._sources[short] = tokens.name("a path")
        start = tokens.next
        graph = self._graph()
        _expect_end(tokens)
        with _blaming(tokens, start):
            verify(graph)
        return graph

    def _graph(self) -> Graph:
        tokens = self._tokens
        scope: _Scope = {}
        tokens.expect("graph")
        name = tokens.name("the graph's name")
        tokens.expect("(")
        inputs = list(tokens.separated(lambda: self._input(scope), ")"))
        conditions = []
        if tokens.accept("where"):
            conditions = list(tokens.separated(lambda: read_condition(tokens), "{"))
        else:
            tokens.expect("{")
        while not tokens.accept("return"):
            if tokens.next.text != "%":
                raise tokens.unexpected("a node, as in %0 = neg(%x), or 'return'")
            self._node(scope)
        outputs: dict[str, Node] = {}
        for token, output_name, node in tokens.separated(lambda: self._output(scope, len(outputs)), "}"):
            if output_name in outputs:
                raise tokens.error(f"there are two outputs named {output_name!r}", token)
            if isinstance(node.type, TupleType):
                raise tokens.error("an output cannot be a tuple; return its items", token)
            outputs[output_name] = node
        return Graph(inputs, outputs.values(), name=name, output_names=list(outputs), conditions=conditions)

    def _input(self, scope: _Scope) -> Node:
        tokens = self._tokens
        label = self._new_label(scope)
        tokens.expect(":")
        type, stable = _tensor_type(tokens, _dtype(tokens)), tokens.accept("stable")
        unnamed = isinstance(label, int) or label == f"input{len(scope)}"
        scope[label] = INPUT(type=type, name="" if unnamed else label, stable=stable)
        return scope[label]

    def _output(self, scope: _Scope, position: int) -> tuple[Token, str, Node]:
        start, name = self._tokens.next, f"output{position}"
        if start.text != "%":
            name = self._tokens.name("an output or '}'")
            self._tokens.expect("=")
        return start, name, self._operand(scope)

    def _node(self, scope: _Scope) -> None:
        tokens = self._tokens
        label = self._new_label(scope)
        tokens.expect("=")
        op_token, name = tokens.next, tokens.name("an op")
        if name == INPUT.name:
            raise tokens.error("inputs are declared in the parentheses after the graph's name", op_token)
        if name not in OPS:
            advice = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, OPS, n=1))
            raise tokens.error(f"unknown op {op_token}{advice}", op_token)
        operands, attrs = self._arguments(scope)
        declaration = (tokens.next, self._type()) if tokens.accept(":") else None
        origin = self._origin()
        with _blaming(tokens, op_token), building_at(origin):
            scope[label] = node = _build(name, operands, attrs)
        if declaration and declaration[1] != node.type:
            raise tokens.error(f"{name} gives {node.type} here, not {declaration[1]}", declaration[0])

    def _arguments(self, scope: _Scope) -> tuple[list[Node], dict[str, object]]:
        tokens = self._tokens
        attrs: dict[str, object] = {}

        def argument() -> Node | None:
            if tokens.next.text == "%":
                return self._operand(scope)
            token, name = tokens.next, tokens.name("an operand, as in %x, or an attribute, as in axis=0")
            if name in attrs:
                raise tokens.error(f"the attribute {name!r} is given twice", token)
            if not tokens.accept("="):
                raise tokens.unexpected(f"'=' after the attribute {token} (an operand starts with %)")
            attrs[name] = self._value()
            return None

        tokens.expect("(")
        return [operand for operand in tokens.separated(argument, ")") if operand is not None], attrs

    def _label(self) -> str | int:
        tokens = self._tokens
        tokens.expect("%")
        return tokens.whole_number("a name") if tokens.next.kind == "number" else tokens.name("a name")

    def _new_label(self, scope: _Scope) -> str | int:
        token, label = self._tokens.next, self._label()
        if label in scope:
            raise self._tokens.error(f"%{label} is defined twice", token)
        return label

    def _operand(self, scope: _Scope) -> Node:
        token, label = self._tokens.next, self._label()
        if label not in scope:
            raise self._tokens.error(f"%{label} is not defined earlier in this graph", token)
        return scope[label]

    def _type(self) -> Type:
        tokens = self._tokens
        if tokens.accept("("):
            return TupleType(tuple(tokens.separated(lambda: _tensor_type(tokens, _dtype(tokens)), ")")))
        return _tensor_type(tokens, _dtype(tokens))

    def _origin(self) -> Origin | None:
        tokens, origin = self._tokens, Origin()
        if not tokens.accept("@"):
            return None
        if tokens.next.text != "(":
            file = tokens.name("a file name")
            tokens.expect(":")
            line = tokens.whole_number("a line number")
            origin = Origin(
                self._sources.get(file, file), line, tokens.name("a function") if tokens.accept("in") else ""
            )
        if tokens.accept("("):
            origin = origin._replace(name=tokens.name("a name"))
            tokens.expect(")")
        return origin

    def _value(self) -> object:
        tokens, token = self._tokens, self._tokens.next
        if token.text in ("[", "graph"):
            return self._nested_value()
        if token.kind == "string":
            return tokens.name("a string")
        if token.text == "(":
            return read_size(tokens)
        if token.text in _KEYWORDS:
            return _KEYWORDS[tokens.take().text]
        if token.text in ALL_DTYPE_NAMES:
            dtype = _dtype(tokens)
            if tokens.next.text != "[":
                return dtype
            type = _tensor_type(tokens, dtype)
            return Literal(self._array(type, token)) if tokens.accept("(") else type
        if token.text.lstrip("+-").isdecimal() and token.kind == "number":
            if not is_element(token.text, as_dtype("int64" if token.text[0] == "-" else "uint64")):
                raise tokens.error(f"{token} does not fit in 64 bits", token)
            return int(tokens.take().text)
        return parse_elements([self._element(FLOAT64, "a value")], FLOAT64).item()

    def _nested_value(self) -> object:
        tokens = self._tokens
        if self._depth == MAX_NESTING:
            raise tokens.error(f"graphs and lists nest {MAX_NESTING} deep at most", tokens.next)
        self._depth += 1
        value = tuple(tokens.separated(self._value, "]")) if tokens.accept("[") else self._graph()
        self._depth -= 1
        return value

    def _element(self, dtype: DType, what: str) -> str:
        if not is_element(self._tokens.next.text, dtype) or self._tokens.next.kind == "symbol":
            raise self._tokens.unexpected(what)
        return self._tokens.take().text

    def _array(self, type: TensorType, start: Token) -> Array:
        tokens, what = self._tokens, f"an element of {type}"
        if type.is_open:
            raise tokens.error("a constant has fixed sizes; broadcast it", start)
        if type.format is not Format.DEFAULT:
            raise tokens.error("a constant has the default format; reformat it", start)
        if tokens.next.kind == "string":
            token, key = tokens.next, tokens.name("a key")
            tokens.expect(")")
            with _blaming(tokens, token):
                return self._fetched(key, type)
        dtype, parts = real_dtype(type.dtype), 1 + is_complex(type.dtype)
        texts = list(tokens.separated(lambda: self._element(dtype, what), ")"))
        if len(texts) != parts * type.size:
            unit = "parts" if parts > 1 else "elements"
            raise tokens.error(f"{type} has {parts * type.size} {unit}, but {len(texts)} are given", start)
        return parse_elements(texts, dtype).view(type.dtype).reshape(type.shape)

    def _fetched(self, key: str, type: TensorType) -> Array:
        if not self.weights:
            raise ParseError("this text is abridged and lacks the constant; use graphc.save or graphc opt -o")
        if self._fetch is None:
            raise ParseError(f"this constant is in {self.weights}; read both files with graphc.load")
        array = self._fetch(self.weights, key)
        if is_complex(type.dtype) and array.dtype == real_dtype(type.dtype) and array.ndim and not array.shape[-1] % 2:
            array = array.view(type.dtype)
        if TensorType.of(array) != type:
            raise ParseError(f"{key!r} in {self.weights} is {TensorType.of(array)}, not {type}")
        return array


def _build(name: str, operands: list[Node], attrs: dict[str, object]) -> Node:
    try:
        node = OPS[name](*operands, **attrs)
    except GraphcError:
        raise
    except Exception as error:  # type rules trust their callers to pass the kinds of value that they declare
        OPS[name].check_operand_count(len(operands))
        verify_attributes(OPS[name], attrs)
        types = ", ".join(str(operand.type) for operand in operands)
        raise GraphcError(f"{name} cannot be applied to ({types}) with these attributes: {error}") from None
    verify_attributes(node.op, node.attrs)
    check_type(node.type)
    return node
