"""A record together with what the user asked to see of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opshell.core.records import Problem, Table, Trace


class TableView(NamedTuple):
    table: Table
    keys: tuple[str, ...] = ()  # only these runtime keys
    all: bool = False
    backend_keys: tuple[str, ...] = ()  # the current backend's, which the compact form always names


class TraceView(NamedTuple):
    trace: Trace
    summary: bool = False
    op: str = ""  # a glob
    depth: int | None = None  # 1 leaves the outermost hops
    call: str = ""  # the traced code
    number: int = 0  # among the kept traces, from 1; 0 when it is not kept


class TraceComparison(NamedTuple):
    before: Trace
    after: Trace
    names: tuple[str, str] = ("before", "after")


class Problems(NamedTuple):
    problems: Sequence[Problem]
    subject: str = ""  # the file or the op that was looked at
    fine: str = ""  # what to say when there are no problems
