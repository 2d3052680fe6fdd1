"""What the commands return, besides the records that engines report."""

from __future__ import annotations

from typing import Literal, NamedTuple

from opshell.records import OpDescription, Site, Table, Trace


class Failed(NamedTuple):
    """The result of a command that has something to show, and then fails."""

    record: object
    error: BaseException


class FoundOp(NamedTuple):
    op: str
    schema: str
    own: bool  # defined in this session


class Found(NamedTuple):
    pattern: str
    ops: tuple[FoundOp, ...]  # the best matches first


class OpSheet(NamedTuple):
    description: OpDescription
    pytorch_keys: tuple[str, ...] = ()  # where PyTorch itself registers kernels for an ATen op
    group: tuple[str, ...] = ()  # the other ops of its functional, in-place and out= group
    overloads: tuple[str, ...] = ()  # the other overloads of its name


class Shown(NamedTuple):
    sheets: tuple[OpSheet, ...]


class TableView(NamedTuple):
    table: Table  # JSON has all of it
    keys: tuple[str, ...]  # the rows to draw, highest priority first


class KeyRow(NamedTuple):
    key: str
    about: str = ""
    state: Literal["", "included", "excluded"] = ""  # by this thread


class KeyList(NamedTuple):
    title: str
    rows: tuple[KeyRow, ...]  # highest priority first
    notes: tuple[str, ...] = ()


class HelpSection(NamedTuple):
    title: str = ""
    text: str = ""  # paragraphs of plain text
    rows: tuple[tuple[str, str], ...] = ()  # a term, and what it means
    code: str = ""  # lines of the shell's language


class Help(NamedTuple):
    sections: tuple[HelpSection, ...]


class PluginRow(NamedTuple):
    name: str
    target: str  # `module:function`, or a file
    package: str  # the distribution that installs it, with its version
    loaded: bool


class PluginList(NamedTuple):
    plugins: tuple[PluginRow, ...]


class Timing(NamedTuple):
    """The time of one call, over several batches of calls."""

    label: str  # empty when it is the only row; "eager", "static"
    median_ns: float
    best_ns: float
    spread_ns: float  # the standard deviation between batches
    batches: int
    calls: int  # in each batch
    dispatch_ns: float | None = None  # with `kernel_ns` it adds up to the median; None when no op was called
    kernel_ns: float | None = None
    hops: int = 0  # in one call


class Bench(NamedTuple):
    call: str
    timings: tuple[Timing, ...]


class TraceView(NamedTuple):
    """A trace, and how it was asked for. The filters hold for text and JSON alike."""

    trace: Trace
    call: str = ""  # the traced code
    number: int = 0  # among the kept traces, from 1; 0 when it is not kept
    summary: bool = False
    op: str = ""  # a glob: only hops of these ops
    depth: int | None = None  # 1 leaves the outermost hops
    chrome: str = ""  # the file that the session writes it to


class HopChange(NamedTuple):
    """One hop of two aligned traces. `changed` is the same op and key, served by another kernel."""

    change: Literal["same", "changed", "added", "removed"]
    depth: int  # from 0
    before: Site | None
    after: Site | None
    before_ns: int | None  # total time
    after_ns: int | None


class Comparison(NamedTuple):
    before: TraceView
    after: TraceView
    hops: tuple[HopChange, ...]  # in the order of the tree
    before_ns: int
    after_ns: int
