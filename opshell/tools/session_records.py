"""What `reload` and `history` report."""

from __future__ import annotations

from typing import Literal, NamedTuple

from opshell.core.errors import Place


class KernelChange(NamedTuple):
    op: str  # empty for a fallback
    key: str  # empty for the op's schema
    change: Literal["added", "changed", "removed"]
    place: Place | None = None


class Reloaded(NamedTuple):
    files: tuple[str, ...]
    changes: tuple[KernelChange, ...]
    hiding: tuple[str, ...] = ()  # the files whose kernels now hide one that was attached after they first ran


class PastStatement(NamedTuple):
    place: Place
    text: str
    failed: bool = False


class History(NamedTuple):
    statements: tuple[PastStatement, ...]
