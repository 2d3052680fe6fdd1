"""Changes to a definition's source on its way into a module. Comments stay, unless more than its name changes."""

from __future__ import annotations
import __future__

import ast
import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from opshell.tools.export.sources import CannotCarry, Definition

LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def rewritten(
    definition: Definition,
    name: str,
    renamed: Mapping[str, str],
    cells: Collection[str],
    defaults: Sequence[str] = (),
    keyword_defaults: Mapping[str, str] | None = None,
) -> str:
    """The definition under a new name, with its outer variables renamed and made global, and with these defaults."""
    if clash := identifiers(definition.node).intersection(renamed.values()).difference(renamed):
        raise CannotCarry(f"code in which the name `{min(clash)}` would mean two things; rename one of them")
    node = copy.deepcopy(definition.node)
    _rename(node, renamed, set(cells))
    if isinstance(node, ast.FunctionDef):
        arguments, given = node.args, keyword_defaults or {}
        arguments.defaults = [_expression(text) for text in defaults]
        arguments.kw_defaults = [_expression(given[a.arg]) if a.arg in given else None for a in arguments.kwonlyargs]
    text = definition.text if ast.dump(node) == ast.dump(definition.node) else ast.unparse(node)
    return re.sub(r"(?m)^(def|class)\s+\w+", lambda header: f"{header[1]} {name}", text, count=1)


def without_nonlocal(definition: Definition, cells: Collection[str]) -> str:
    return rewritten(definition, definition.node.name, {}, cells)


def identifiers(node: ast.AST) -> set[str]:
    """The variables and parameters that appear in it."""
    found = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return found | {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}


def has_annotations(node: ast.AST) -> bool:
    return any(_annotations(node))


def names_in_annotations(node: ast.AST) -> list[str]:
    return [each.id for annotation in _annotations(node) for each in ast.walk(annotation) if isinstance(each, ast.Name)]


def attribute_paths(node: ast.AST, name: str) -> list[str]:
    """`b` and `b.c`, for code that has `name.b.c`."""
    paths = (ast.unparse(each) for each in ast.walk(node) if isinstance(each, ast.Attribute))
    return [path.removeprefix(f"{name}.") for path in paths if path.startswith(f"{name}.")]


def class_constants(node: ast.FunctionDef | ast.ClassDef) -> dict[str, ast.expr | None]:
    """What a class's body assigns to each name."""
    assigned: dict[str, ast.expr | None] = {}
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            assigned |= {name: statement.value for target in targets for name in identifiers(target)}
    return assigned


def class_members(node: ast.FunctionDef | ast.ClassDef) -> dict[str, ast.stmt]:
    """The methods and classes in a class's body, by name."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return {each.name: each for each in node.body if isinstance(each, kinds)}


def _annotations(node: ast.AST) -> Iterator[ast.expr]:
    for each in ast.walk(node):
        if annotation := getattr(each, "annotation", None) or getattr(each, "returns", None):
            yield annotation


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _rename(node: ast.AST, renamed: Mapping[str, str], cells: set[str]) -> None:
    """Rename the outer variables, but not in a scope that binds a name of its own by that spelling."""
    if isinstance(node, ast.Name):
        node.id = renamed.get(node.id, node.id)
        return
    if isinstance(node, ast.Global):
        node.names = [renamed.get(name, name) for name in node.names]
    inner: list[ast.AST] = []
    if isinstance(node, _FUNCTIONS):
        inner = [node.body] if isinstance(node, ast.Lambda) else list(node.body)
    elif isinstance(node, _COMPREHENSIONS):
        first = node.generators[0]
        _rename(first.iter, renamed, cells)  # it is evaluated outside
        inner = [child for child in ast.iter_child_nodes(node) if child is not first] + [first.target, *first.ifs]
    own = _bound_in(node, inner)
    for child in inner:
        _rename(child, {old: new for old, new in renamed.items() if old not in own}, cells - own)
    if not isinstance(node, _COMPREHENSIONS):
        for child in ast.iter_child_nodes(node):
            if child not in inner:
                _rename(child, renamed, cells)
    _make_global(node, renamed, cells - own)


def _make_global(node: ast.AST, renamed: Mapping[str, str], cells: set[str]) -> None:
    """A closure's variables are top-level names now."""
    for field in ("body", "orelse", "finalbody"):
        statements = getattr(node, field, None)
        if not isinstance(statements, list):
            continue
        for index, statement in reversed(list(enumerate(statements))):
            if isinstance(statement, ast.Nonlocal) and cells.intersection(statement.names):
                inner = [name for name in statement.names if name not in cells]
                outer = [renamed.get(name, name) for name in statement.names if name in cells]
                statements[index : index + 1] = [ast.Global(outer), *[ast.Nonlocal(inner)] * bool(inner)]


def _bound_in(scope: ast.AST, body: Sequence[ast.AST]) -> set[str]:
    """The local names of a function or a comprehension."""
    bound, declared, pending = set(), set(), list(body)
    if isinstance(scope, _FUNCTIONS):
        arguments = scope.args
        every = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg)
        bound = {argument.arg for argument in every if argument}
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Global | ast.Nonlocal):
            declared.update(node.names)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):
            bound.add(name)  # a def, a class, `except … as`, a pattern
        if not isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)):
            pending += ast.iter_child_nodes(node)
    return bound - declared
