"""The registrations that opshell made or saw being made. Like PyTorch's dispatcher, there is one for the process.

PyTorch unregisters only a whole library at a time, so here each registration has a library of its own.
"""

from __future__ import annotations

import contextlib
import itertools
import warnings
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from opshell.core.errors import OpRuntimeError
from opshell.core.kernel_source import AttachedKernel, KernelSource
from opshell.core.keys import BACKENDS
from opshell.core.op_names import FALLBACK, op_name
from opshell.core.records import Registration
from opshell.core.schema import Schema
from opshell.core.wording import bare_name
from opshell.engines.pytorch import private
from opshell.engines.pytorch.handles import Handles
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.provenance import as_written, newest_callable

Event = Literal["defined", "undefining", "kernels"]

# Told of each change, with the op's name; the name is empty for a fallback. "undefining" comes before the schema goes.
observers: list[Callable[[Event, str], None]] = []

definitions: dict[str, Definition] = {}
definitions_by_bare_name: dict[str, list[Definition]] = {}
_stacks: dict[str, dict[str, list[Attachment]]] = {}  # by op and key, oldest first
covered: dict[tuple[str, str], Any] = {}  # by op and key, the kernel under such a stack, which opshell did not attach
_serials = itertools.count()

# `torch.ops` files an op under its name and its arguments' names and types, without the overload's name. Of two
# overloads filed alike it can forget only one, and crashes on the pointer that it keeps to the other. So that one
# remains in the dispatcher, hidden and without kernels, until it is defined again.
_removable: set[str] = set()
remains: dict[str, Definition] = {}


def next_serial() -> int:
    return next(_serials)


def watch() -> None:
    """See what every `torch.library.Library` made from now on registers."""
    from opshell.engines.pytorch.libraries import WatchedLibrary

    private.replace_open_library(WatchedLibrary)
    private.replace_computed_kernel(_guarded_kernel)


def _guarded_kernel(op: str, key: Any) -> Any:
    kernel = private.computed_kernel(op, key)
    return definitions[op].handles.guard(kernel) if op in definitions else kernel


def attachments(op: str) -> dict[str, list[Attachment]]:
    """An op's kernels by key, oldest first; with an empty name, the fallbacks."""
    return _stacks.get(op, {})


def all_attachments() -> Iterator[Attachment]:
    return (attachment for by_key in list(_stacks.values()) for stack in by_key.values() for attachment in stack)


def _notify(event: Event, op: str) -> None:
    for observer in tuple(observers):
        observer(event, op)


class Revocable:
    """A registration that can be taken away and put back. Both do nothing when there is nothing to do."""

    def __init__(self, op: str, source: KernelSource) -> None:
        self.op = op
        self.source = source
        self.serial = next_serial()
        self.present = False
        self.destroyed = False  # its Library is gone, so no undo brings it back
        self._library: Any = None

    def add(self) -> None:
        raise NotImplementedError

    def drop(self) -> None:
        raise NotImplementedError

    @property
    def registered_as(self) -> tuple[str, int]:
        """The file and line that PyTorch is told, in a form that survives its dumps."""
        return self.source.file.encode(errors="replace").decode().replace("\n", " "), self.source.line

    def _open(self, kind: str, namespace: str) -> Any:
        return private.open_library(kind, namespace, "", *self.registered_as)

    def _close(self) -> None:
        library, self._library = self._library, None
        if library is not None:
            library.reset()


class Definition(Revocable):
    """`schema` is the schema as the user wrote it, when it came from a command."""

    def __init__(
        self,
        op: str,
        text: str,
        source: KernelSource,
        options: tuple[Any, ...] = ("", ()),
        schema: Schema | None = None,
    ) -> None:
        super().__init__(op, source)
        self.text = text
        self.schema = schema
        self._options = options  # alias analysis and tags
        self.handles = Handles(op)

    def add(self) -> None:
        if self.present or self.destroyed:
            return
        if self.op in remains:
            self._take_over(remains[self.op])
        else:
            library = self._open("FRAGMENT", op_name(self.op).namespace)
            library.define(self.text, *self._options)
            self._library = library
            _removable.add(private.script_signature(self.op))
        self.present = True
        definitions[self.op] = self
        definitions_by_bare_name.setdefault(bare_name(self.op), []).append(self)
        private.defined_in_python.add(self.op)
        self.handles.arm()
        for key in attachments(FALLBACK):
            _remind_of_fallback([self.op], key)
        _notify("defined", self.op)

    def drop(self) -> None:
        if not self.present:
            return
        _notify("undefining", self.op)
        self.present = False
        del definitions[self.op]
        definitions_by_bare_name[bare_name(self.op)].remove(self)
        private.defined_in_python.discard(self.op)
        signature = private.script_signature(self.op)
        if signature in _removable:
            _removable.remove(signature)
            self._close()
        else:
            remains[self.op] = self
        self.handles.disarm()

    def _take_over(self, old: Definition) -> None:
        if _plain(self.text) != _plain(old.text):
            raise OpRuntimeError(
                f"{self.op} had the argument names and types of another overload, so PyTorch cannot change its schema",
                hint="give the op another name, or start opshell again",
            )
        self._library, self.handles = old._library, old.handles
        del remains[self.op]


def _plain(schema: str) -> str:
    """A schema's arguments and results, whatever their spacing."""
    return str(private.parse_schema(schema)).partition("(")[2]


class Attachment(Revocable):
    """A kernel, or with an empty `op` a fallback. `function` is called as PyTorch calls it."""

    def __init__(
        self, op: str, key: str, function: Callable[..., Any], source: KernelSource, with_keys: bool = True
    ) -> None:
        super().__init__(op, source)
        self.key = key
        self.function = function
        self.with_keys = with_keys

    @property
    def registration(self) -> Registration:
        return self.as_written().registration

    def as_written(self) -> AttachedKernel:
        fallthrough = self.function is torch.library.fallthrough_kernel
        source = as_written(self.op, self.source) if self.source.via else self.source
        return AttachedKernel(self.op, self.key, source, fallthrough)

    def add(self) -> None:
        if self.present or self.destroyed:
            return
        stack = _stacks.setdefault(self.op, {}).setdefault(self.key, [])
        if self.op and not stack and self.key in BACKENDS and _can_get_kernel(self.op, self.key):
            covered[self.op, self.key] = private.computed_kernel(self.op, private.KEYS[self.key])
        position = bisect(stack, self.serial, key=lambda attachment: attachment.serial)
        stack.insert(position, self)
        self.present = True
        try:
            _reinstall(stack, position)
        except BaseException:
            self.drop()
            raise
        if not self.op and not self.registration.fallthrough:
            _remind_of_fallback(private.all_op_names(), self.key)
        _notify("kernels", self.op)

    def drop(self) -> None:
        if not self.present:
            return
        stack = _stacks[self.op][self.key]
        stack.remove(self)
        self.present = False
        self._close()
        if stack:
            _reinstall(stack, len(stack) - 1)  # see Note [the function given last]
        else:
            self._forget_key()
        _notify("kernels", self.op)

    def _forget_key(self) -> None:
        del _stacks[self.op][self.key]
        covered.pop((self.op, self.key), None)
        if not _stacks[self.op]:
            del _stacks[self.op]
        if self.op and (original := newest_callable(self.op, self.key)) is not None:
            _remind([self.op], self.key, original)
        elif self.op and self.key in attachments(FALLBACK):
            _remind_of_fallback([self.op], self.key)

    def _install(self) -> None:
        key = private.KEYS[self.key]
        library = self._open("IMPL", op_name(self.op).namespace or "_")
        if self.op:
            with _overriding_quietly():
                library.impl(self.op, key, self.function, self.with_keys)
        else:
            library.fallback(key, self.function, self.with_keys)
        self._library = library


def _can_get_kernel(op: str, key: str) -> bool:
    return op in private.overloads_of(op_name(op).packet) and bool(private.has_kernel(op, private.KEYS[key]))


def _reinstall(stack: list[Attachment], start: int) -> None:
    """Register a stack again from `start` up. A key holds one fallback at a time, so of those only the newest."""
    is_fallback = not stack[0].op
    for attachment in stack if is_fallback else stack[start:]:
        attachment._close()
    for attachment in stack[-1:] if is_fallback else stack[start:]:
        attachment._install()


@contextlib.contextmanager
def _overriding_quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        yield


# Note [the function given last]
# While a dispatch mode is active, or an argument is a tensor subclass, PyTorch does not call the Python kernel that
# its table holds. It calls the function that this op and key were given last, even one that has been removed since;
# and for a fallback, which was given to no op, it fails an internal assertion. Registering the right function and
# removing it at once puts that right, and leaves the table as it was.


def _remind(ops: Iterable[str], key: str, function: Callable[..., Any]) -> None:
    with _overriding_quietly():
        for namespace, members in itertools.groupby(sorted(ops), lambda op: op_name(op).namespace):
            library = private.open_library("IMPL", namespace, "", private.HIDDEN_FILE, 0)
            try:
                for op in members:
                    library.impl(op, private.KEYS[key], function, False)
            finally:
                library.reset()


def _remind_of_fallback(ops: Iterable[str], key: str) -> None:
    def newest_fallback(*args: Any, **kwargs: Any) -> Any:
        return attachments(FALLBACK)[key][-1].function(*args, **kwargs)

    _remind([op for op in ops if not private.has_kernel(op, private.KEYS[key])], key, newest_fallback)
