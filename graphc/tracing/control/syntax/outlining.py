"""Moves the sides of branches and the bodies of loops into functions, which `statements` may call more than once.

    if x > 0 and ok:                  def <then>():
        y = x                             nonlocal y
                                          y = x
                                      branch(both(truth(x > 0), lambda: truth(ok)), <then>, None, ...)()

Every line keeps its number, and the variables stay the function's own.
"""

import ast
import sys
from collections.abc import Sequence
from typing import TypeVar

from .exits import ExitLowering, can_be_lowered
from .liveness import Liveness
from .names import bound_in, closed_over, declared, load, own_nodes, parameters_of, read_in

STATEMENTS = "<graphc's statements>"
"""The constant whose place the module takes once the code is compiled."""
OUTLINED = "<outlined>"
"""The last parameter of each function that is made here."""
OUTLINED_NAMES = "<then>", "<else>", "<body>", "<test>", "<raise>"

_SEEING_THE_FRAME = {"locals", "vars", "eval", "exec", "dir", "breakpoint"}
_NOT_IN_A_LAMBDA = ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await
_ITERABLES = {"range", "enumerate", "zip", "reversed", "count"}
_SHOWING = {"print", "debug", "info", "warning", "warn", "error", "critical", "log"}
_FORMATTING = {"str", "repr", "format"}

Node = TypeVar("Node", bound=ast.AST)


def rewrite(definition: ast.AST) -> None:
    """Rewrites, in place, all the functions in a piece of syntax."""
    for function in [node for node in ast.walk(definition) if isinstance(node, ast.FunctionDef | ast.Lambda)][::-1]:
        body: list[ast.AST] = [*function.body] if isinstance(function, ast.FunctionDef) else [function.body]
        nodes = list(own_nodes(body))
        asks_for_frame = (_callee(x) in _SEEING_THE_FRAME and not x.args for x in nodes if isinstance(x, ast.Call))
        if any(asks_for_frame) or any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
            continue
        if isinstance(function, ast.Lambda):
            function.body = _Expressions(function.args).visit(function.body)
        elif can_be_lowered(function.body) and read_in(body).isdisjoint({"eval", "exec"}):
            function.body = _Statements(function).body
    ast.fix_missing_locations(definition)


def _at(model: ast.AST, node: Node) -> Node:
    """On the first line of `model`."""
    ast.copy_location(node, model)
    if isinstance(model, ast.stmt) and model.end_lineno != model.lineno:
        node.end_lineno, node.end_col_offset = model.lineno, model.col_offset  # type: ignore[attr-defined]
    return node


def _call(at: ast.AST, name: str, *args: ast.expr) -> ast.Call:
    return _at(at, ast.Call(ast.Attribute(ast.Constant(STATEMENTS), name, ast.Load()), list(args), []))


def _arguments(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], ast.arg(OUTLINED), [], [], None, [])


def _later(value: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.copy_location(ast.Lambda(_arguments(*parameters), value), value)


def _definition(at: ast.AST, name: str, body: list[ast.stmt], *parameters: str) -> ast.stmt:
    definition = ast.parse("def f(): pass").body[0]  # its fields differ from one Python to the next
    vars(definition).update(name=name, args=_arguments(*parameters), body=body)
    return _at(at, definition)


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "id", getattr(call.func, "attr", ""))


def _can_wait(values: Sequence[ast.expr]) -> bool:
    return not any(isinstance(node, _NOT_IN_A_LAMBDA) for node in own_nodes(values))


class _Expressions(ast.NodeTransformer):
    def __init__(self, arguments: ast.arguments) -> None:
        self._self = next((arg.arg for arg in (*arguments.posonlyargs, *arguments.args)), None)

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        return node  # it has its own turn

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda

    def truth(self, node: ast.expr) -> ast.expr:
        """Where only its truth matters, the operands of `and` and `or` may differ in type."""
        if isinstance(node, ast.BoolOp) and _can_wait(node.values[1:]):
            return self._joined(node, [self.truth(value) for value in node.values])
        return _call(node, "truth", self.visit(node))

    def _joined(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        first, *others = values
        name = "both" if isinstance(node.op, ast.And) else "either"
        return _call(node, name, first, _later(self._joined(node, others))) if others else first

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        return self._joined(node, node.values) if _can_wait(node.values[1:]) else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return (
            _call(node, "negation", self.truth(node.operand)) if type(node.op) is ast.Not else self.generic_visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_wait([node.body, node.orelse]):
            return self.generic_visit(node)
        return _call(node, "choice", self.truth(node.test), *(_later(self.visit(x)) for x in (node.body, node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        match node.ops, node.comparators:
            case [ast.Is() | ast.IsNot() as op], [ast.Constant(bool()) as flag]:
                test = _call(node, "is_flag", node.left, flag)
                return test if isinstance(op, ast.Is) else _call(node, "negation", test)
            case [ast.In() | ast.NotIn() as op], [ast.Tuple() | ast.List() as choices]:
                test = _call(node, "is_among", node.left, choices)
                return test if isinstance(op, ast.In) else _call(node, "negation", test)
        return self._chain(node, node.left, node.ops, node.comparators) if _can_wait(node.comparators) else node

    def _chain(self, at: ast.AST, left: ast.expr, ops: list[ast.cmpop], others: list[ast.expr]) -> ast.expr:
        if len(ops) == 1:
            return ast.copy_location(ast.Compare(left, ops, others), at)
        first = ast.Compare(load("<left>"), ops[:1], [load("<middle>")])
        both = _call(at, "both", first, _later(self._chain(at, load("<middle>"), ops[1:], others[1:])))
        return ast.copy_location(ast.Call(_later(both, "<left>", "<middle>"), [left, others[0]], []), at)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self._self:
            node.args = [load("__class__"), load(self._self)]
        return self.generic_visit(node)


class _Statements(_Expressions):
    def __init__(self, function: ast.FunctionDef) -> None:
        super().__init__(function.args)
        self._globals, outer = (declared(function.body, kind) for kind in (ast.Global, ast.Nonlocal))
        exits, shared = ExitLowering(), self._globals | outer | closed_over(function.body)
        body = exits.function(function.body)
        self._stops, self._liveness, self._depth = exits.stops, Liveness(body, shared, exits.stops), 0
        own = sorted(bound_in(body) - self._globals - outer - parameters_of(function.args))
        locals_ = (ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1) for name in own)
        declarations = [*_declarations(self._globals, outer), *locals_]
        self.body = [*(_at(function, line) for line in declarations), *self._lines(body)]

    def _lines(self, lines: Sequence[ast.stmt]) -> list[ast.stmt]:
        visited = (self.visit(line) for line in lines)
        return [line for each in visited for line in (each if isinstance(each, list) else [each])]

    def _outlined(self, at: ast.AST, name: str, lines: Sequence[ast.stmt], *parameters: str) -> ast.stmt:
        declarations = _declarations(self._globals, bound_in(lines) - self._globals)
        return _definition(at, name, [*declarations, *self._lines(lines)], *parameters)

    def _variables(self, node: ast.stmt) -> ast.expr:
        """The fields of `Variables`."""
        is_outermost = not self._depth and not isinstance(node, ast.If)
        fields = self._liveness.dead.get(node, frozenset()), self._liveness.unread.get(node, frozenset()), is_outermost
        return ast.Constant(fields)  # type: ignore[arg-type]

    def visit_Global(self, node: ast.AST) -> ast.AST:
        return _at(node, ast.Pass())

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """A nonlocal name takes no annotation."""
        return (
            _at(node, ast.Pass())
            if node.value is None
            else self.visit(_at(node, ast.Assign([node.target], node.value)))
        )

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        sides = {name: lines for name, lines in (("<then>", node.body), ("<else>", node.orelse)) if lines}
        functions = (load(name) if name in sides else ast.Constant(None) for name in ("<then>", "<else>"))
        chosen = _call(node, "branch", self.truth(node.test), *functions, self._variables(node))
        definitions = [self._outlined(node, name, lines) for name, lines in sides.items()]
        return [*definitions, _at(node, ast.Expr(_at(node, ast.Call(chosen, [], []))))]

    def visit_Assert(self, node: ast.Assert) -> object:
        if sys.flags.optimize:
            return node
        error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        failure = ast.copy_location(ast.Raise(ast.copy_location(error, node), None), node)
        return self.visit(_at(node, ast.If(ast.copy_location(ast.UnaryOp(ast.Not(), node.test), node), [failure], [])))

    def visit_Raise(self, node: ast.Raise) -> object:
        """The statement becomes a function of the values in it, so that a compiled call can run it with its own."""
        if node.exc is None:
            return node
        parts: list[ast.expr] = []
        exception = _template(node.exc, parts, is_outermost=True)
        raising = ast.copy_location(ast.Raise(exception, node.cause and _template(node.cause, parts)), node)
        definition = _definition(node, "<raise>", [raising], *(f"<{number}>" for number in range(len(parts))))
        return [definition, _at(node, ast.Expr(_call(node, "fail", load("<raise>"), *map(self.visit, parts))))]

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        is_message = isinstance(node.value, ast.Call) and _callee(node.value) in _SHOWING and _can_wait([node.value])
        self.generic_visit(node)
        return _at(node, ast.Expr(_call(node, "show", _later(node.value)))) if is_message else node

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        taking = _at(node, ast.Assign([node.target], load("<item>")))
        return self._loop(node, "for_loop", self._iterable(node.iter), [taking, *node.body], "<item>")

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        declarations = _declarations(self._globals, bound_in([node.test]) - self._globals)
        test = _definition(node, "<test>", [*declarations, _at(node, ast.Return(self.truth(node.test)))])
        return [test, *self._loop(node, "while_loop", load("<test>"), node.body)]

    def _loop(self, node: ast.stmt, kind: str, head: ast.expr, body: list[ast.stmt], *item: str) -> list[ast.stmt]:
        variables, self._depth = self._variables(node), self._depth + 1
        definition, self._depth = self._outlined(node, "<body>", body, *item), self._depth - 1
        stopped = _later(_at(node, load(self._stops[node]))) if node in self._stops else ast.Constant(None)
        return [definition, _at(node, ast.Expr(_call(node, kind, head, load("<body>"), stopped, variables)))]

    def _iterable(self, node: ast.expr) -> ast.expr:
        if not (isinstance(node, ast.Call) and _callee(node) in _ITERABLES):
            return self.visit(node)
        call = _call(node, "iterable", self.visit(node.func), *map(self._iterable, node.args))
        call.keywords = list(map(self.visit, node.keywords))
        return call


def _declarations(global_names: set[str], outer_names: set[str]) -> list[ast.stmt]:
    return [kind(sorted(names)) for kind, names in ((ast.Global, global_names), (ast.Nonlocal, outer_names)) if names]


def _template(node: ast.expr, parts: list[ast.expr], is_outermost: bool = False) -> ast.expr:
    """What makes the exception and its text. Every other expression joins `parts`, and gives way to its number."""
    match node:
        case ast.Constant():
            pass
        case ast.JoinedStr(values) | ast.Tuple(values):
            values[:] = (_template(value, parts) for value in values)
        case ast.FormattedValue() | ast.Starred():
            node.value = _template(node.value, parts)
        case ast.BinOp(op=ast.Add() | ast.Mod()):
            node.left, node.right = _template(node.left, parts), _template(node.right, parts)
        case ast.Call(function, args, keywords) if is_outermost or _callee(node) in _FORMATTING:
            node.func = _template(function, parts)
            args[:] = (_template(arg, parts) for arg in args)
            for keyword in keywords:
                keyword.value = _template(keyword.value, parts)
        case _:
            parts.append(node)
            return ast.copy_location(load(f"<{len(parts) - 1}>"), node)
    if isinstance(node, ast.FormattedValue) and node.format_spec:
        node.format_spec = _template(node.format_spec, parts)
    return node
