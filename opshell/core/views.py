"""A record together with what the user asked to see of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opshell.core.records import Hop, Problem, Table, Trace


class TableView(NamedTuple):
    table: Table
    keys: tuple[str, ...] = ()  # only these runtime keys
    all: bool = False
    backend_keys: tuple[str, ...] = ()  # the current backend's, which the compact form always names


class Selection(NamedTuple):
    """The part of a trace that `--op`, `--module` and `--depth` ask for."""

    op: str = ""  # a glob
    module: str = ""  # a glob
    depth: int | None = None  # 1 leaves the outermost hops

    def __str__(self) -> str:
        return " ".join(f"--{name} {value}" for name, value in zip(self._fields, self, strict=True) if value)


class TraceView(NamedTuple):
    trace: Trace
    summary: bool = False
    op: str = ""  # a glob
    depth: int | None = None  # 1 leaves the outermost hops
    call: str = ""  # the traced code
    number: int = 0  # among the kept traces, from 1; 0 when it is not kept
    module: str = ""  # a glob
    by_module: bool = False  # the summary has a row for each module
    values: bool = False  # show the statistics of each result
    recorded: Selection = Selection()  # the filters that applied while recording: no other hops exist
    file: str = ""  # that it was read from
    foreign: bool = False  # another process or engine made it, so the session's tables say nothing about it

    @property
    def selection(self) -> Selection:
        return Selection(self.op, self.module, self.depth)


class LastHops(NamedTuple):
    """What a program was doing when a signal killed it."""

    signal: str
    running: Sequence[Hop]  # an outermost hop for each thread, with at most one child at each level


class TraceComparison(NamedTuple):
    before: Trace
    after: Trace
    names: tuple[str, str] = ("before", "after")
    notes: tuple[str, ...] = ()  # what could not be compared


class Problems(NamedTuple):
    problems: Sequence[Problem]
    subject: str = ""  # the file or the op that was looked at
    fine: str = ""  # what to say when there are no problems
