"""Finding what a piece of the user's code depends on, without running it."""

from __future__ import annotations

import builtins
import functools
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType

from opshell.shell.workspace.user_imports import is_users_file

MISSING = object()
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_MOST_MEMBERS = 1000


def look_up(dotted_name: str, namespace: Mapping[str, object]) -> object:
    """The value of `a.b.c`, or MISSING. Nothing is called."""
    first, *attributes = dotted_name.split(".")
    value = namespace.get(first, getattr(builtins, first, MISSING))
    try:
        for attribute in attributes:
            value = getattr(value, attribute)
    except Exception:  # a property may raise anything
        return MISSING
    return value


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def reached_from(values: Iterable[object]) -> Iterator[object]:
    """The values, and all that the user's own functions and classes among them refer to."""
    waiting, seen = list(values), dict[int, object]()
    while waiting:
        value = waiting.pop()
        if isinstance(value, _PLAIN) or id(value) not in seen:
            seen[id(value)] = value
            yield value
            waiting += _referents(value)


def fingerprint(function: object) -> list[object]:
    """Equal for two functions that have the same code, helpers and plain constants, on whatever lines they stand."""
    parts: list[object] = []
    for value in reached_from([function]):
        if isinstance(value, FunctionType):
            for code in codes_in(value.__code__):
                constants = [repr(each) for each in code.co_consts if not isinstance(each, CodeType)]
                parts.append((code.co_code, code.co_names, constants))
        else:
            parts.append(repr(value) if isinstance(value, _PLAIN) else getattr(type(value), "__name__", ""))
    return parts


def named_in(namespace: Mapping[str, object], names: Iterable[str]) -> list[object]:
    """The values of these names, and of the same names in each of the user's modules among them."""
    names = list(dict.fromkeys(names))
    values = [namespace[name] for name in names if name in namespace]
    for value in values:  # it grows, so that `package.module.function` is followed
        if _is_users_module(value):
            members = [vars(value)[name] for name in names if name in vars(value)]
            values += [member for member in members if not any(member is known for known in values)]
    return values


def _referents(value: object) -> list[object]:
    if isinstance(value, FunctionType):
        wrapped = [vars(value)["__wrapped__"]] if "__wrapped__" in vars(value) else []
        if not (value.__globals__.get("__name__") == "__main__" or is_users_file(value.__code__.co_filename)):
            # A library's wrapper, such as that of `register_vmap`, holds the user's function in its closure.
            return [*wrapped, *(each for each in _closure(value) if isinstance(each, FunctionType))]
        names = [name for code in codes_in(value.__code__) for name in code.co_names]
        defaults = [value.__defaults__, value.__kwdefaults__]
        namespace = ChainMap(value.__globals__, _imported_inside(value, names))
        return [*wrapped, *named_in(namespace, names), *_closure(value), *defaults]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type):
        members = [each for name, each in vars(value).items() if callable(each) or not name.startswith("__")]
        if _is_users_class(value):
            return [*members, *value.__bases__]
        return [each for each in members if isinstance(each, FunctionType | staticmethod)]
    if isinstance(value, tuple | list | dict) and len(value) <= _MOST_MEMBERS:
        return list(value.values() if isinstance(value, dict) else value)
    if _is_users_class(type(value)):
        return [type(value), getattr(value, "__dict__", None)]
    return [type(value)] if callable(value) else []


def _imported_inside(function: FunctionType, names: list[str]) -> dict[str, ModuleType]:
    """The user's modules that an `import` in the function's body may name."""
    package = function.__globals__.get("__package__")
    found = {name: sys.modules.get(name) or sys.modules.get(f"{package}.{name}") for name in names}
    return {name: module for name, module in found.items() if module is not None and _is_users_module(module)}


def _is_users_module(value: object) -> bool:
    return isinstance(value, ModuleType) and is_users_file(vars(value).get("__file__") or "<")


def _is_users_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or _is_users_module(sys.modules.get(kind.__module__))


def _closure(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable has no value yet
            continue
