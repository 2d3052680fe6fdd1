"""Carries values into a module: a function with the variables that it uses, their values, and so on.

Every variable from outside a function, whether a global of whatever module or the cell of a closure, becomes one
top-level name. So functions that shared a variable still share it, and two that only shared its name do not.
"""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import linecache
import sys
from collections import deque
from collections.abc import Collection, Hashable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from opshell.tools.export import classes, imports, rewriting, sources
from opshell.tools.export.arrays import Arrays
from opshell.tools.export.draft import Draft
from opshell.tools.export.handles import Handles
from opshell.tools.export.pytorch_names import attribute, literal
from opshell.tools.export.sources import CannotCarry, Definition
from opshell.tools.export.values import Values

_MISSING = object()
_UNSHARED = (bool, int, float, complex, str, bytes, type(None))
_READS_NAMES_BY_TEXT = ("eval", "exec", "globals")
_MAX_NESTING = 40


class _Variable(NamedTuple):
    identity: object
    name: str
    value: Any


class _Scope(NamedTuple):
    """Where a function or a class finds the names that it does not bind."""

    globals: dict[str, Any]
    cells: Mapping[str, CellType]

    def variable(self, name: str) -> _Variable:
        if name not in self.cells:
            return _Variable((id(self.globals), name), name, self.globals.get(name, _MISSING))
        try:
            return _Variable(id(self.cells[name]), name, self.cells[name].cell_contents)
        except ValueError:
            return _Variable(id(self.cells[name]), name, _MISSING)


class Serializer:
    """`shared` holds the ids of the mutable values that need a name, as they stand in several places."""

    def __init__(self, draft: Draft, handles: Handles, namespace: dict[str, Any], shared: Collection[int]) -> None:
        self.refusals: list[str] = []
        self.duplicated: dict[int, Any] = {}  # by id, the mutable values that were written more than once
        self._shared = shared
        self._written: dict[int, Any] = {}  # by id, the mutable values that were written without a name
        self._draft = draft
        self._handles = handles
        self._namespace = namespace
        self._arrays = Arrays(draft, self._expression, handles.tensor_type)
        self.warnings = self._arrays.warnings
        self._values = Values(draft, self._expression, self._arrays)
        self._variables: dict[object, str] = {}
        self._named: dict[int, tuple[Any, str]] = {}  # by id, with the value so that the id stays its own
        self._unfinished: list[int] = []  # the values whose expressions are being written
        self._pending: deque[tuple[str, _Variable, str]] = deque()  # each with its kernel, and its new name
        self._open_classes: list[type] = []  # those that have a name, but whose statement is not written yet
        self._subject = ""

    def serialize(self, value: Any, wish: str, subject: str) -> str:
        """The expression for a kernel. What cannot be carried is noted in `refusals`, all of it.

        The variables that it uses have their names now, and get their values at the next `bind_variables`.
        """
        self._subject = subject
        with self._noting("is"):
            return self._expression(value, wish)
        return "None"

    def bind_variables(self) -> None:
        while self._pending:
            self._subject, variable, name = self._pending.popleft()
            self._bind(variable, name)

    def _bind_for_class(self, kind: type, text: str) -> None:
        """A class's body runs at once, so what it uses is bound before it. Its instances and subclasses must wait."""
        subject = self._subject
        self._open_classes.append(kind)
        while True:
            used = self._draft.reached_from(text)
            ready = (
                each
                for each in self._pending
                if each[2] in used and not classes.needs_any_of(self._open_classes, each[1].value)
            )
            if (found := next(ready, None)) is None:
                break
            self._pending = deque(each for each in self._pending if each is not found)
            self._subject, variable, name = found
            self._bind(variable, name)
        self._open_classes.pop()
        self._subject = subject

    @contextlib.contextmanager
    def _noting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except CannotCarry as reason:
            self.refusals.append(f"{self._subject} {verb} {reason}")

    # Values

    def _expression(self, value: Any, wish: str = "", name: str = "") -> str:
        """A value that needs a name is defined under `name`, which is claimed already, or under one like `wish`."""
        if type(value) in _UNSHARED:
            return self._values.expression(value)
        if id(value) in self._named:
            return self._named[id(value)][1]
        if known := self._handles.expression(value):
            return known
        if isinstance(value, ModuleType):
            return self._module(value)
        if home := imports.home_of(value):
            return home[1] if home[0] == "builtins" else f"{self._draft.import_module(home[0])}.{home[1]}"
        if id(value) in self._unfinished or len(self._unfinished) > _MAX_NESTING:
            raise CannotCarry("a value that contains itself, or is nested too deeply")
        self._unfinished.append(id(value))
        try:
            return self._own_value(value, wish, name)
        finally:
            self._unfinished.pop()

    def _own_value(self, value: Any, wish: str, name: str) -> str:
        if isinstance(value, FunctionType):
            if value.__code__.co_filename == contextlib.__file__ and value.__code__.co_name == "helper":
                return self._values.call(self._expression(contextlib.contextmanager), [vars(value)["__wrapped__"]])
            if imports.is_library_code(value.__code__.co_filename):
                raise CannotCarry(
                    f"the function {value.__name__}, which is internal to {value.__globals__['__name__']}"
                )
            is_known_by_name = value.__name__ != "_" and value.__globals__.get(value.__name__) is value
            return self._function(value, name, value.__name__ if is_known_by_name or not wish else wish)
        if isinstance(value, type):
            return self._class(value, name or self._draft.claim(value.__name__))
        if self._arrays.takes(value):
            name = name or self._draft.claim("values")
            self._arrays.define(value, name)
            self._named[id(value)] = (value, name)
            return name
        try:
            expression = self._values.expression(value)
        except CannotCarry:
            if not classes.is_plain_instance(value):
                raise
            return self._instance(value, name or self._draft.claim(wish or type(value).__name__.lower()))
        if dataclasses.is_dataclass(value):
            fields = {field.name for field in dataclasses.fields(value)}
            if others := {key: each for key, each in getattr(value, "__dict__", {}).items() if key not in fields}:
                return self._with_attributes(value, expression, others, name or self._draft.claim("instance"))
        is_mutable = not isinstance(value, Hashable) or dataclasses.is_dataclass(value)
        return self._mutable(value, expression, name) if is_mutable else expression

    def _with_attributes(self, value: Any, expression: str, attributes: Mapping[str, Any], name: str) -> str:
        self._draft.add(name, f"{name} = {expression}")
        self._named[id(value)] = (value, name)
        for key, each in attributes.items():
            self._assign_or_warn(name, f"vars({name})[{literal(key)}]", each, "is left out of the module")
        return name

    def _mutable(self, value: Any, expression: str, name: str) -> str:
        if id(value) in self._shared:
            name = name or self._draft.claim(f"shared_{type(value).__name__.lower()}")
            self._draft.add(name, f"{name} = {expression}")
            self._named[id(value)] = (value, name)
            return name
        if id(value) in self._written:
            self.duplicated[id(value)] = value
        self._written[id(value)] = value
        return expression

    def _module(self, module: ModuleType, wish: str = "") -> str:
        name = module.__name__
        if imports.is_opshells(name):
            raise CannotCarry("a part of opshell, which the module must not import")
        if name == "__main__" or sys.modules.get(name) is not module:
            raise CannotCarry("a module that cannot be imported by its name")
        if not imports.is_installed(name):
            self.warnings.append(f"the module imports {name}, which is no installed package: keep that beside it")
        return self._draft.import_module("os.path" if name in ("posixpath", "ntpath") else name, wish)

    def _instance(self, value: Any, name: str) -> str:
        self._draft.add(name, f"{name} = object.__new__({self._expression(type(value))})")
        self._named[id(value)] = (value, name)
        if vars(value):
            self._draft.add(name, self._values.call(f"vars({name}).update", (), vars(value)))
        return name

    # Variables

    def _name_for(self, variable: _Variable, avoid: Collection[str]) -> str:
        """The variable's top-level name. Its value is written later, since a function looks it up only when it runs."""
        if variable.identity not in self._variables:
            name = ""
            with self._noting(f"uses `{variable.name}`,"):
                name = self._existing_name(variable)
            if not name:
                name = self._draft.claim(variable.name, avoid)
                self._pending.append((self._subject, variable, name))
            self._variables[variable.identity] = name
        return self._variables[variable.identity]

    def _existing_name(self, variable: _Variable) -> str:
        value = variable.value
        if isinstance(value, ModuleType) and not self._handles.is_ops(value):
            return self._module(value, variable.name)
        if value is self._handles.redispatch:
            return self._draft.helper("redispatch")
        home = None if type(value) in _UNSHARED else imports.home_of(value)
        if home and home[1] == variable.name and self._draft.is_fixed(*home):
            self._draft.import_from(*home, variable.name)
            return variable.name
        known = self._named.get(id(value), (None, ""))[1]
        return known if known == variable.name and callable(value) else ""

    def _bind(self, variable: _Variable, name: str) -> None:
        value = variable.value
        if value is _MISSING or (isinstance(value, ModuleType) and not self._handles.is_ops(value)):
            return  # it is bound when a kernel first runs, or has been refused already
        with self._noting(f"uses `{variable.name}`,"):
            home = None if type(value) in _UNSHARED else self._handles.home_of(value) or imports.home_of(value)
            if home and home[0] != "builtins" and "." not in home[1]:
                self._draft.import_from(*home, name)
            elif (expression := self._expression(value, name=name)) != name:
                self._draft.add(name, f"{name} = {expression}")
            if type(value) not in _UNSHARED:
                self._named.setdefault(id(value), (value, name))

    def _outer_names(self, definition: Definition, code: CodeType, scope: _Scope) -> dict[str, str]:
        """Give each variable from outside a top-level name. Returns those whose names have changed."""
        codes = list(sources.code_objects(code))
        stored = {name for each in codes for name in sources.names_in(each, "STORE_GLOBAL")}
        used = [name for each in codes for name in sources.names_in(each, "LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")]
        class_level = {name for each in codes for name in sources.names_in(each, "STORE_NAME")}
        annotated = [
            name for name in rewriting.names_in_annotations(definition.node) if self._is_importable(scope, name)
        ]
        self._draft.has_annotations |= rewriting.has_annotations(definition.node)
        identifiers = rewriting.identifiers(definition.node)
        renamed = {}
        for name in dict.fromkeys([*used, *scope.cells, *annotated]):
            variable = scope.variable(name)
            if name.startswith("__") and name.endswith("__"):
                continue
            if variable.value is _MISSING and name not in stored:
                if name in _READS_NAMES_BY_TEXT:
                    self.refusals.append(f"{self._subject} uses `{name}`, so what else it uses cannot be known")
                elif (
                    not hasattr(builtins, name) and name not in class_level and variable.identity not in self._variables
                ):
                    self.refusals.append(f"{self._subject} uses `{name}`, which is not defined")
                if variable.identity not in self._variables:
                    continue
            if (top_level := self._name_for(variable, identifiers)) != name:
                renamed[name] = top_level
            if isinstance(variable.value, ModuleType) and not self._handles.is_ops(variable.value):
                self._import_submodules(definition, name, variable.value)
        for module in (name for each in codes for name in sources.names_in(each, "IMPORT_NAME")):
            if imports.is_opshells(module):
                self.refusals.append(f"{self._subject} imports {module}, which the module must not")
        return renamed

    def _is_importable(self, scope: _Scope, name: str) -> bool:
        """Annotations are not evaluated, so a name in one is carried only where that is sure to work."""
        value = scope.variable(name).value
        if isinstance(value, ModuleType):
            return imports.is_installed(value.__name__)
        return value is not _MISSING and bool(self._handles.home_of(value) or imports.home_of(value))

    def _import_submodules(self, definition: Definition, name: str, module: ModuleType) -> None:
        """`import scipy` does not bring `scipy.special` along."""
        for path in rewriting.attribute_paths(definition.node, name):
            submodule = f"{module.__name__}.{path}"
            is_eager = module.__name__.partition(".")[0] in ("numpy", "torch", "os")
            if submodule in sys.modules and not is_eager and not imports.is_opshells(submodule):
                self._draft.import_module(submodule)

    # Code

    def _function(self, function: FunctionType, name: str, wish: str) -> str:
        code = function.__code__
        definition = sources.function_source(code)
        name = name or self._draft.claim(
            "function" if wish == "<lambda>" else wish, rewriting.identifiers(definition.node)
        )
        # Defaults were evaluated when the function was defined, so it is their values that count.
        defaults = [self._expression(value) for value in function.__defaults__ or ()]
        keyword_defaults = {key: self._expression(value) for key, value in (function.__kwdefaults__ or {}).items()}
        self._named[id(function)] = (function, name)
        scope = _Scope(function.__globals__, dict(zip(code.co_freevars, function.__closure__ or (), strict=True)))
        renamed = self._outer_names(definition, code, scope)
        text = rewriting.rewritten(definition, name, renamed, scope.cells.keys(), defaults, keyword_defaults)
        self._draft.add(name, text)
        for key, value in vars(function).items():
            if key != "__wrapped__" and key.isidentifier():
                self._draft.add(name, f"{attribute(name, key)} = {self._expression(value)}")
        return name

    def _class(self, kind: type, name: str) -> str:
        if imports.is_opshells(kind.__module__) and not kind.__module__.startswith("opshell_plugins"):
            raise CannotCarry(f"the class {kind.__name__} of opshell, which the module must not import")
        methods = classes.own_methods(kind)
        if (
            not methods
            and issubclass(kind, tuple)
            and hasattr(kind, "_fields")
            and not vars(kind).get("__annotations__")
        ):
            arguments = (kind.__name__, list(kind._fields))
            factory = f"{self._draft.import_module('collections')}.namedtuple"
            options = {"defaults": list(vars(kind).get("_field_defaults", {}).values())}
            self._draft.add(name, f"{name} = {self._values.call(factory, arguments, options)}")
            self._named[id(kind)] = (kind, name)
            return name
        home = (
            self._namespace
            if kind.__module__ == "__main__"
            else getattr(sys.modules.get(kind.__module__), "__dict__", {})
        )
        typed = [file for file, entry in list(linecache.cache.items()) if len(entry) > 1 and entry[1] is None]
        files = [home["__file__"], *typed] if home.get("__file__") else typed
        definition = sources.class_source(kind.__name__, [method.__code__ for method in methods], files)
        cells = {
            variable: cell
            for method in methods
            for variable, cell in zip(method.__code__.co_freevars, method.__closure__ or (), strict=True)
        }
        if not all(sources.compiles_to(definition.text, method.__code__, cells) for method in methods):
            self.warnings.append(f"the source of the class {kind.__name__} has changed, and the module has the new one")
        scope = _Scope(methods[0].__globals__ if methods else home, cells)
        self._named[id(kind)] = (kind, name)
        own = scope.variable(kind.__name__)
        if own.value is kind:
            self._variables.setdefault(own.identity, name)
        source = rewriting.without_nonlocal(definition, cells.keys())
        renamed = self._outer_names(definition, sources.compile_quietly(source, rewriting.LAZY_ANNOTATIONS), scope)
        text = rewriting.rewritten(definition, name, renamed, cells.keys())
        self._bind_for_class(kind, text)
        self._draft.add(name, text)
        self._class_attributes(kind, definition, name)
        return name

    def _class_attributes(self, kind: type, definition: Definition, name: str) -> None:
        """Give the attributes their present values, which may have changed since the class's body ran."""
        stated, defined = rewriting.class_constants(definition.node), rewriting.class_members(definition.node)
        for key, value in vars(kind).items():
            target = attribute(name, key)
            if classes.is_settled(kind, key, value, definition.node):
                for path, defaults in classes.computed_defaults(kind, key, definition.node).items():
                    self._assign_or_warn(name, f"{target}.{path}", defaults, "starts anew in the module")
            elif key in stated or key in defined or key.startswith("_"):
                self._assign_or_warn(name, target, value, "starts anew in the module")
            else:
                try:
                    self._draft.add(name, f"{target} = {self._expression(value)}")
                except CannotCarry as reason:
                    raise CannotCarry(f"a class whose attribute `{key}` is {reason}") from None

    def _assign_or_warn(self, owner: str, target: str, value: Any, otherwise: str) -> None:
        try:
            self._draft.add(owner, f"{target} = {self._expression(value)}")
        except CannotCarry as reason:
            self.warnings.append(f"{target} {otherwise}, since it is {reason}")
