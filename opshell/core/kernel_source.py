"""A kernel's source together with its live code. Engines keep these, and give records the plain `Source` alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any, Literal, NamedTuple

from opshell.core.records import Origin, Registration, Source

_MOST_WRAPPERS = 8


class Via(NamedTuple):
    """The `torch.library` call that made a registration, so that an exported module can make it again."""

    api: Literal["Library", "register_autograd", "register_fake", "custom_op", "register_functional_op"]
    with_keyset: bool = False
    setup_context: Callable[..., Any] | None = None
    op: str = ""  # the mutating op of a functional twin


class KernelSource(NamedTuple):
    origin: Origin
    file: str = ""
    line: int = 0
    label: str = ""
    function: Callable[..., Any] | None = None  # the Python code as its author wrote it, if there is any
    via: Via | None = None
    takes_arrays: bool = False  # the function computes on numpy arrays

    @property
    def record(self) -> Source:
        return Source(self.origin, self.file, self.line, self.label)

    def __str__(self) -> str:
        return f"at {self.file}:{self.line}" if self.file else self.label or self.origin


class AttachedKernel(NamedTuple):
    """A registration with its live code."""

    op: str  # empty for a fallback
    key: str
    code: KernelSource
    fallthrough: bool = False

    @property
    def source(self) -> Source:
        return self.code.record

    @property
    def registration(self) -> Registration:
        return Registration(self.op, self.key, self.source, self.fallthrough)


def located(source: KernelSource, function: Callable[..., Any]) -> KernelSource:
    """The source with the function's name and first line filled in. Decorators and partials are unwrapped."""
    for _ in range(_MOST_WRAPPERS):
        inner = function.func if isinstance(function, partial) else getattr(function, "__dict__", {}).get("__wrapped__")
        function = function if inner is None else inner
    source = source._replace(label=str(getattr(function, "__name__", type(function).__name__)).strip("<>"))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return source._replace(file=code.co_filename, line=code.co_firstlineno) if isinstance(code, CodeType) else source
