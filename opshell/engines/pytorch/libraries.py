"""Replaces the C++ object inside each `torch.library.Library`, so that the registry sees what it adds and removes."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.core.frames import PACKAGE_FOLDER
from opshell.core.kernel_source import KernelSource, Via
from opshell.core.op_names import FALLBACK
from opshell.core.records import Origin
from opshell.engines.protocol import Undo
from opshell.engines.pytorch import calls, handles, printing, private, registry
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.provenance import LIBRARY_FILES, origin_of

_GO_BETWEENS = (*LIBRARY_FILES, PACKAGE_FOLDER, contextlib.__file__)

_recordings: list[list[Undo]] = []


@contextlib.contextmanager
def recording() -> Iterator[list[Undo]]:
    """Collect an undo for each registration that the user's code makes meanwhile."""
    undos: list[Undo] = []
    _recordings.append(undos)
    try:
        yield undos
    finally:
        _recordings.pop()


class WatchedLibrary:
    """Has the methods of the C++ library object that it replaces."""

    def __init__(self, kind: str, namespace: str, key: str, file: str = "", line: int = 0) -> None:
        self._real = private.open_library(kind, namespace, key, file, line)  # checks them, and owns a DEF namespace
        self._kind = kind
        self._namespace = namespace
        self._entries: list[registry.Revocable] = []
        self._defined: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def define(self, text: str, alias_analysis: str = "", tags: tuple[Any, ...] = ()) -> Any:
        schema = private.parse_schema(text)
        op = self._full_name(f"{schema.name}.{schema.overload_name}".rstrip("."))
        if self._kind == "IMPL" or op is None:
            return self._real.define(text, alias_analysis, tags)  # PyTorch words the refusal
        self._add(registry.Definition(op, text, _source(), (alias_analysis, tags)))
        self._defined.append(op)
        return schema.name

    def impl(self, name: str, key: Any, function: Callable[..., Any], with_keys: bool = False) -> None:
        op = self._full_name(name.partition("(")[0].strip())
        if op is None:
            self._real.impl(name, key, function, with_keys)
        else:
            self._attach(op, _key_name(key), function, with_keys)

    def fallback(self, key: Any, function: Callable[..., Any], with_keys: bool = False) -> None:
        name = _key_name(key)
        if any(other.source.origin != "builtin" for other in registry.attachments(FALLBACK).get(name, ())):
            raise OpRuntimeError(f"{name} has a fallback already, and a Library cannot give it a second")
        self._attach(FALLBACK, name, function, with_keys)

    def reset(self) -> None:
        entries, self._entries = self._entries, []
        for entry in reversed(entries):
            entry.destroyed = True
            entry.drop()
        for op in self._defined:
            handles.remember(op)  # Library is about to drop the packet, with any overloads that others defined
        self._real.reset()

    def _full_name(self, name: str) -> str | None:
        """None for a name of another namespace."""
        namespace, _, rest = name.rpartition("::")
        return f"{self._namespace}::{rest}" if namespace in ("", self._namespace) else None

    def _attach(self, op: str, key: str, function: Callable[..., Any], with_keys: bool) -> None:
        source = _source(function)._replace(via=Via("Library", with_keys))
        if not source.record.is_installed and function is not torch.library.fallthrough_kernel:
            function, with_keys = (
                printing.passed_over(op, key, calls.redispatchable(op, key, source, with_keys)),
                True,
            )
        self._add(registry.Attachment(op, key, function, source, with_keys))

    def _add(self, entry: registry.Revocable) -> None:
        entry.add()
        self._entries.append(entry)
        if _recordings and not entry.source.record.is_installed:
            _recordings[-1].append(_keeping_library(entry))


def _keeping_library(entry: registry.Revocable) -> Undo:
    """An undo that holds on to the Library, so that one made in a plugin's `setup` outlives that call."""
    callers = (
        frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()) if _is_go_between(frame)
    )
    kept = [caller for caller in callers if isinstance(caller, torch.library.Library)]

    def undo() -> None:
        entry.drop()
        kept.clear()

    return undo


def _is_go_between(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_GO_BETWEENS)


def _key_name(key: Any) -> str:
    name: str = private.key_name(private.parse_key(key) if isinstance(key, str) else key)
    return "CompositeImplicitAutograd" if name == "Undefined" else name  # PyTorch's other name for it is CatchAll


def _source(function: Callable[..., Any] | None = None) -> KernelSource:
    """The line that asked for a registration, however many of PyTorch's helpers it went through."""
    frame = sys._getframe()
    while frame.f_back is not None and _is_go_between(frame):
        frame = frame.f_back
    if function is torch.library.fallthrough_kernel:
        function = None
    label = str(getattr(function, "__name__", "")).strip("<>")
    return KernelSource(_origin(frame), frame.f_code.co_filename, frame.f_lineno, label, function)


def _origin(frame: FrameType) -> Origin:
    """What PyTorch registers, or an installed package while it is imported, is not the session's own."""
    file = frame.f_code.co_filename
    if origin_of(file) == "pytorch":
        return "pytorch"
    if origin_of(file) == "extension":
        caller: FrameType | None = frame
        while caller is not None and "-packages" in caller.f_code.co_filename:
            if caller.f_code.co_filename.startswith(PACKAGE_FOLDER):
                break  # the session asked for this, wherever opshell is installed
            if caller.f_code.co_name == "<module>" and not (_recordings and _is_entry_point(caller)):
                return "extension"
            caller = caller.f_back
    is_a_modules = "__name__" in frame.f_globals  # a line that a command such as `functional` compiles has no module
    return "plugin" if _recordings and is_a_modules else "user"


def _is_entry_point(module: FrameType) -> bool:
    """Whether the module is being imported as a plugin, or as a part of one, rather than as a library that one uses."""
    package = module.f_globals["__name__"].partition(".")[0]
    for frame, _ in traceback.walk_stack(module):
        importer = frame.f_globals.get("__name__", "")
        if importer == "importlib.metadata":
            return True
        if importer.partition(".")[0] not in (package, "importlib"):
            break
    return False
