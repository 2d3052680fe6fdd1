"""`Library`, as in `torch.library`: registrations that live as long as the object that made them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from opshell.core.errors import OpRuntimeError, OpTypeError, OpValueError
from opshell.core.frames import PACKAGE_FOLDER, outside_caller
from opshell.core.kernel_source import KernelSource, Via, located
from opshell.core.precedence import IMPLICIT
from opshell.core.schema import parse_schema
from opshell.core.wording import bare_name
from opshell.engines.embedded.dispatch.dispatcher import Dispatcher, Handle
from opshell.engines.embedded.dispatch.kernels import python_kernel
from opshell.engines.embedded.dispatch.keyset import DispatchKey, parse_key
from opshell.engines.embedded.dispatch.operator import Kernel, Operator


def caller_source(function: Callable[..., Any] | None = None, via: Via | None = None) -> KernelSource:
    """The user's line that is registering something."""
    file, line = outside_caller() or ("", 0)
    source = KernelSource("user", file, line, "", function, via)
    found = source if function is None else located(source, function)
    return source._replace(label=found.label) if found.file.startswith(PACKAGE_FOLDER) else found


class Library:
    """Defines ops and registers kernels in one namespace. Each session has a subclass for its dispatcher."""

    _dispatcher: ClassVar[Dispatcher]

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "IMPL", "FRAGMENT"):
            raise OpValueError(f"a library's kind is DEF, IMPL or FRAGMENT, not {kind!r}")
        if not (isinstance(ns, str) and ns.isascii() and ns.isidentifier()):
            raise OpValueError(f"{ns!r} cannot be a namespace", hint="use letters, digits and underscores")
        self.ns = ns
        self.kind = kind
        self.dispatch_key = dispatch_key and parse_key(dispatch_key).name
        self._handles: list[Handle] = []
        self._finalizer = weakref.finalize(self, _remove_all, self._handles)
        self._finalizer.atexit = False
        if kind == "DEF":
            self._own_namespace()

    def _own_namespace(self) -> None:
        owners, ns = self._dispatcher.namespace_owners, self.ns
        if ns in owners:
            message = f"the namespace {ns} already has an owner ({owners[ns]})"
            raise OpRuntimeError(message, hint=f'add to it with Library("{ns}", "FRAGMENT")')
        owners[ns] = caller_source()
        self._keep(Handle(lambda: owners.__delitem__(ns)))

    def define(self, schema: str, alias_analysis: str = "", *, tags: Sequence[Any] = ()) -> str:
        self._require_alive()
        if self.kind == "IMPL" or self.ns == "_":
            raise OpRuntimeError(f"{self!r} cannot define ops", hint="make a DEF or FRAGMENT library with a namespace")
        if not isinstance(schema, str):
            raise OpTypeError(f"define takes a schema's text, not {type(schema).__name__}")
        parsed = parse_schema(schema)
        parsed = parsed.renamed(self._qualified(parsed.name))
        self._keep(self._dispatcher.define(parsed, caller_source(), tags if isinstance(tags, Sequence) else (tags,)))
        return bare_name(parsed.name)

    def impl(
        self,
        op_name: str | Operator,
        fn: Callable[..., Any],
        dispatch_key: str | DispatchKey = "",
        *,
        with_keyset: bool = False,
        allow_override: bool = True,
    ) -> None:
        if not isinstance(op_name, str | Operator):
            raise OpRuntimeError("impl takes an op's name or one overload", hint="write ops.ns.name.default")
        name = self._qualified(op_name if isinstance(op_name, str) else op_name.full_name)
        if name.endswith(".default"):
            raise OpRuntimeError("`default` is no overload's name", hint=f"write {name.removesuffix('.default')}")
        key = self._key(dispatch_key) or IMPLICIT
        if key == "Meta" and IMPLICIT in self._dispatcher.kernels_of(name):
            raise OpRuntimeError(f"{name} is an implicit composite: the ops that it calls give its shapes on Meta")
        if not allow_override and key in self._dispatcher.kernels_of(name):
            raise OpRuntimeError(f"{name} already has a kernel for {key}")
        source = caller_source(fn, Via("Library", with_keyset))
        self._register(name, key, python_kernel(_callable(fn), source, with_keyset=with_keyset))

    def fallback(
        self, fn: Callable[..., Any], dispatch_key: str | DispatchKey = "", *, with_keyset: bool = False
    ) -> None:
        key = self._key(dispatch_key)
        if self.ns != "_" or not key:
            raise OpRuntimeError('a fallback needs a key, and a library for all namespaces: Library("_", "IMPL")')
        if key in self._dispatcher.fallbacks and key != "AutogradPrivateUse1":  # PyTorch's one exception
            message = f"{key} already has a fallback ({self._dispatcher.fallbacks[key][-1].source})"
            raise OpRuntimeError(message, hint=f"the command `fallback {key} CALLABLE` can stack another on it")
        source = caller_source(fn, Via("Library", with_keyset))
        self._register("", key, python_kernel(_callable(fn), source, boxed=True, with_keyset=with_keyset))

    def _destroy(self) -> None:
        self._finalizer()

    def _register(self, name: str, key: str, kernel: Kernel) -> None:
        self._require_alive()
        self._keep(self._dispatcher.register(name, key, kernel))

    def _keep(self, handle: Handle) -> None:
        self._handles.append(handle)
        # This holds on to the library, so that one made in a plugin's `setup` outlives that call.
        self._dispatcher.record(lambda: self._take_back(handle))

    def _take_back(self, handle: Handle) -> None:
        handle.remove()

    def _require_alive(self) -> None:
        if not self._finalizer.alive:
            raise OpRuntimeError(f"{self!r} was destroyed")

    def _key(self, key: str | DispatchKey) -> str:
        return parse_key(key).name if key else self.dispatch_key

    def _qualified(self, name: str) -> str:
        namespace, _, rest = name.rpartition("::")
        if namespace and namespace != self.ns:
            raise OpRuntimeError(f"{name} is not in this library's namespace, {self.ns}")
        return f"{self.ns}::{rest}"

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"


def _callable(function: Any) -> Callable[..., Any]:
    if not callable(function):
        raise OpTypeError(f"a kernel must be callable, and {type(function).__name__} is not")
    return function  # type: ignore[no-any-return]


def _remove_all(handles: list[Handle]) -> None:
    while handles:
        handles.pop().remove()
