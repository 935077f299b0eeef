"""Which names a piece of syntax reads and binds."""

import ast
from collections.abc import Iterable, Iterator

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_DEFERRED = *_DEFINITIONS, ast.Lambda, ast.GeneratorExp


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope. Nested definitions are listed, but of their insides only what they evaluate at once."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif isinstance(node, ast.Lambda):
            pending.append(node.args)
        else:
            body = node.body if isinstance(node, _DEFINITIONS) else ()
            pending += (child for child in ast.iter_child_nodes(node) if child not in body)


def bound_in(roots: Iterable[ast.AST]) -> set[str]:
    names = set[str | None]()
    for node in own_nodes(roots):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchMapping(rest=name):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case _ if isinstance(node, (*_DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
                names.add(node.name)
    return {name for name in names if name}


def read_in(roots: Iterable[ast.AST | None]) -> set[str]:
    """In nested scopes too."""
    names = set[str]()
    for node in (node for root in roots if root for node in ast.walk(root)):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(target=ast.Name(name)):
                names.add(name)
    return names


def closed_over(roots: Iterable[ast.AST]) -> set[str]:
    """The names that nested scopes may read at any time."""
    found = set[str]()
    for scope in (node for node in own_nodes(roots) if isinstance(node, _DEFERRED)):
        own = set[str]()
        if isinstance(scope, ast.FunctionDef | ast.Lambda):
            body = scope.body if isinstance(scope, ast.FunctionDef) else []
            own = (parameters_of(scope.args) | bound_in(body)) - declared(body, ast.Nonlocal)
        found |= read_in([scope]) - own
    return found


def parameters_of(arguments: ast.arguments) -> set[str]:
    return {node.arg for node in ast.iter_child_nodes(arguments) if isinstance(node, ast.arg)}


def declared(body: Iterable[ast.AST], kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    return {name for node in own_nodes(body) if isinstance(node, kind) for name in node.names}


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assignment(names: Iterable[str], value: ast.expr, at: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store()) for name in names], value), at)
