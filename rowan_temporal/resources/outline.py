"""The part of a module's source that one function or class depends on, free of comments and formatting."""

import ast
import functools
import re
import symtable
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _Statement(NamedTuple):
    """A statement at the top level, after the conditions that it runs under."""

    nodes: tuple[ast.AST, ...]
    defines: set[str]


class Outline:
    def __init__(self, source: str) -> None:
        with warnings.catch_warnings(action="ignore"):  # The import has given them already.
            self._tree = ast.parse(source)
            self._code = compile(source, "<outline>", "exec", dont_inherit=True)
        leaves = list(_leaves(self._tree.body, ()))
        imported = {name for nodes in leaves if _is_import(nodes[-1]) for name in _bound(nodes[-1])}
        self._statements = [_Statement(nodes, _bound(nodes[-1]) | _changed(nodes[-1]) - imported) for nodes in leaves]

    def of_function(self, code: CodeType) -> list[Any] | None:
        """`None` if this source does not compile to that code, as when the file was edited after its import."""
        if code not in nested_code(self._code):
            return None
        nodes = [
            node
            for node in ast.walk(self._tree)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
            and getattr(node, "name", "<lambda>") == code.co_name
            and min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) == code.co_firstlineno
        ]
        # Lambdas that share a line cannot be told apart here.
        return self._with_dependencies(nodes, code.co_freevars) if len(nodes) == 1 else None

    def of_class(self, name: str) -> list[Any]:
        nodes = [node for node in ast.walk(self._tree) if isinstance(node, ast.ClassDef) and node.name == name]
        return self._with_dependencies(nodes, ())

    def _with_dependencies(self, roots: Iterable[ast.AST], captured: Iterable[str]) -> list[Any]:
        wanted = {"*"}.union(*map(_used, roots)).difference(captured)
        chosen: set[int] = set()
        while more := {n for n, statement in enumerate(self._statements) if statement.defines & wanted} - chosen:
            chosen |= more
            wanted.update(*(_used(node) for n in more for node in self._statements[n].nodes))
        # Formatters sort imports, so their order does not count. That of other statements does.
        statements = [self._statements[n] for n in sorted(chosen)]
        statements.sort(key=lambda statement: sorted(statement.defines) if _is_import(statement.nodes[-1]) else [])
        return [_shape(list(roots)), *(_shape(list(statement.nodes)) for statement in statements)]


@functools.lru_cache(64)
def outline(source: str) -> Outline | None:
    try:
        return Outline(source)
    except (SyntaxError, ValueError):
        return None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _leaves(body: list[ast.stmt], conditions: tuple[ast.AST, ...]) -> Iterator[tuple[ast.AST, ...]]:
    """Take blocks and imports apart, so that a statement does not drag in its unrelated neighbours."""
    for node in body:
        match node:
            case ast.If():
                yield from _leaves(node.body, (*conditions, node.test))
                yield from _leaves(node.orelse, (*conditions, ast.UnaryOp(ast.Not(), node.test)))
            case ast.With() if not any(item.optional_vars for item in node.items):
                yield from _leaves(node.body, (*conditions, *(item.context_expr for item in node.items)))
            case ast.Import():
                yield from ((*conditions, ast.Import([alias])) for alias in node.names)
            case ast.ImportFrom():
                yield from ((*conditions, ast.ImportFrom(node.module, [alias], node.level)) for alias in node.names)
            case _:
                yield (*conditions, node)


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, (*_DEFINITIONS, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _top_level(child)


def _bound(statement: ast.AST) -> set[str]:
    names = set()
    for node in _top_level(statement):
        match node:
            case ast.alias():
                names.add((node.asname or node.name).partition(".")[0])
            case ast.Name(ctx=ast.Store() | ast.Del()):
                names.add(node.id)
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                names |= _root(node)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.MatchAs(name=str(name)):
                names.add(name)
    return names


def _changed(statement: ast.AST) -> set[str]:
    """Names whose method is called for its effect, as in `LIMITS.update(...)`."""
    calls = [n.value for n in _top_level(statement) if isinstance(n, ast.Expr) and isinstance(n.value, ast.Call)]
    return {name for call in calls if isinstance(call.func, ast.Attribute) for name in _root(call.func)}


def _root(node: ast.AST) -> set[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _used(node: ast.AST) -> set[str]:
    """The global names that a piece of code reads. Its locals do not count, whatever they shadow."""
    # Out of its enclosing function, `nonlocal` would not compile.
    text = re.sub(r"(?m)^( +)nonlocal ", r"\1global ", ast.unparse(node))
    names = set()
    tables = [symtable.symtable(text, "<outline>", "exec")]
    for table in tables:
        tables.extend(table.get_children())
        for symbol in table.get_symbols():
            # A class body reads a global even when it then assigns the same name.
            if symbol.is_referenced() and (symbol.is_global() or not isinstance(table, symtable.Function)):
                names.add(symbol.get_name())
    for annotation in (part.annotation for part in ast.walk(node) if isinstance(part, ast.AnnAssign)):
        names.update(re.findall(r"\w+", ast.unparse(annotation)))  # It may be a forward reference, in quotes.
    return names


def _shape(node: Any) -> Any:
    """Like `ast.dump`, but without the empty fields that differ between versions of Python."""
    match node:
        case list():
            return [_shape(item) for item in node]
        case ast.Expr(ast.Constant(str(docstring))):
            return ["docstring", docstring.split()]
        case ast.Constant(value):
            return ["constant", ascii(value)]
        case ast.AST():
            fields = {name: _shape(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
            return [type(node).__name__, fields]
    return node
