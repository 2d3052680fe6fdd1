"""Every error that opshell raises. Each also derives from the built-in type that PyTorch raises in that case."""

from __future__ import annotations

from typing import NamedTuple


class Place(NamedTuple):
    """A spot in some text. Lines and columns count from 1; 0 means unknown."""

    file: str = ""
    line: int = 0
    column: int = 0
    text: str = ""  # the whole line, for drawing a caret under it
    width: int = 1

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


class OpshellError(Exception):
    """The base of all errors: a cause, and where known a place and a hint."""

    exit_code = 1

    def __init__(self, message: str, *, hint: str = "", place: Place | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.place = place

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class OpRuntimeError(OpshellError, RuntimeError):
    """A call or a registration that the dispatcher or a built-in kernel refuses."""


class OpValueError(OpshellError, ValueError):
    pass


class OpTypeError(OpshellError, TypeError):
    pass


class OpIndexError(OpshellError, IndexError):
    pass


class UnknownOpError(OpshellError, AttributeError):
    pass


class SchemaError(OpRuntimeError):
    """A schema that does not parse. `place` is relative to the schema's own text."""


class NoKernelError(OpshellError, NotImplementedError):
    """A call reached a key that nothing serves."""


class UnsupportedError(OpshellError, NotImplementedError):
    """Something that this engine cannot do."""


class CommandError(OpshellError, ValueError):
    """A command that is misspelled, or that cannot be carried out."""


class UsageError(OpshellError):
    """A wrong command line, or a file that cannot be read."""

    exit_code = 2


def nothing_below(op: str, key: str) -> OpRuntimeError:
    """The error for a `redispatch` from a kernel that has no other below it."""
    return OpRuntimeError(
        f"{op} cannot redispatch from {key}: there is no key below it, and this kernel shadows no other",
        hint="a backend's kernel computes the result; redispatch from a layer such as Autograd",
    )
