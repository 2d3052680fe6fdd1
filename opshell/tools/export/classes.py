"""What a user's class holds now, beyond what running its body again would give it."""

from __future__ import annotations

import ast
import enum
import inspect
from collections.abc import Collection
from types import FunctionType
from typing import Any

from opshell.tools.export import imports, rewriting


def computed_defaults(kind: type, key: str, body: ast.FunctionDef | ast.ClassDef) -> dict[str, Any]:
    """A method's defaults, by the attribute that holds them, if the class's body might compute other ones now."""
    member, statement = vars(kind)[key], rewriting.class_members(body).get(key)
    function, path = getattr(member, "__func__", member), "__func__." * isinstance(member, classmethod)
    while statement and hasattr(function, "__wrapped__"):
        function, path = function.__wrapped__, f"{path}__wrapped__."
    if not isinstance(function, FunctionType):
        return {}
    expressions: list[ast.expr | None]
    if isinstance(statement, ast.FunctionDef):
        expressions = [*statement.args.defaults, *statement.args.kw_defaults]
    elif key in ("__init__", "__new__"):  # made from the fields of a dataclass or a named tuple
        expressions = list(rewriting.class_constants(body).values())
    else:
        return {}
    if not any(rewriting.identifiers(each) for each in expressions if each):
        return {}
    found = {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
    return {path + name: defaults for name, defaults in found.items() if defaults}


def is_settled(kind: type, key: str, value: Any, body: ast.FunctionDef | ast.ClassDef) -> bool:
    """Whether defining the class gives the attribute this value again."""
    stated, statement = rewriting.class_constants(body), rewriting.class_members(body).get(key)
    if not key.isidentifier() or issubclass(kind, enum.Enum):
        return True
    if isinstance(statement, ast.FunctionDef) and not statement.decorator_list and key not in stated:
        return getattr(value, "__qualname__", "") == f"{kind.__qualname__}.{key}"  # else the method was replaced
    if statement or key.startswith("__"):
        return True
    is_made_by_library = type(kind) is not type or issubclass(kind, tuple) or callable(value)
    if key.startswith("_") and key not in stated and is_made_by_library:  # `_abc_impl`, `_fields`, or a private method
        return True
    if hasattr(type(value), "__get__") and not isinstance(value, FunctionType):  # a property or a field, for example
        return True
    initial = stated.get(key)
    return isinstance(initial, ast.Constant) and type(initial.value) is type(value) and initial.value == value


def own_methods(kind: type) -> list[FunctionType]:
    """The functions that the class's body defines, not those that a decorator or a base class made for it."""
    members = (getattr(member, "__func__", getattr(member, "fget", member)) for member in vars(kind).values())
    unwrapped = (inspect.unwrap(member) for member in members if isinstance(member, FunctionType))
    functions = [member for member in unwrapped if isinstance(member, FunctionType)]
    # `dataclass` and `NamedTuple` give theirs the class's name too, but not a file of the user's.
    files = ((function, function.__code__.co_filename) for function in functions)
    written = [function for function, file in files if file != "<string>" and not imports.is_library_code(file)]
    return [function for function in written if function.__qualname__.startswith(f"{kind.__qualname__}.")]


def is_plain_instance(value: Any) -> bool:
    """Whether it is of a class of the user's, and has all its state in its attributes."""
    classes = type(value).__mro__[:-1]
    is_users = not any(
        imports.is_installed(kind.__module__) or kind.__module__.startswith("opshell.") for kind in classes
    )
    return is_users and hasattr(value, "__dict__") and not any("__slots__" in vars(kind) for kind in classes)


def needs_any_of(kinds: Collection[type], value: Any) -> bool:
    """Whether the value is or holds one of these classes, a subclass of one, or an instance."""
    seen, pending = set(), [value]
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if any(base in kinds for base in (each if isinstance(each, type) else type(each)).__mro__):
            return True
        if isinstance(each, dict):
            pending += [*each, *each.values()]
        elif isinstance(each, list | tuple | set | frozenset):
            pending += each
        elif not isinstance(each, type) and is_plain_instance(each):
            pending += vars(each).values()
    return False
