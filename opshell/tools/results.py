"""What the commands return, besides the records that engines report."""

from __future__ import annotations

from typing import Literal, NamedTuple

from opshell.core.records import Culprit, Location, OpDescription, Site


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
    description: str = ""


class PluginList(NamedTuple):
    plugins: tuple[PluginRow, ...]


class Timing(NamedTuple):
    """The time of one call, over several batches of calls."""

    label: str  # empty when it is the only row; "eager", "static"
    median_ns: float
    best_ns: float
    spread_ns: float  # half the distance between the batches' first and third quartile
    batches: int
    calls: int  # in each batch
    dispatch_ns: float | None = None  # with `kernel_ns` it adds up to the median; None when no op was called
    kernel_ns: float | None = None
    hops: int = 0  # in one call


class Bench(NamedTuple):
    call: str
    timings: tuple[Timing, ...]
    subject: int = 0  # which timing is that of the call as it was typed


class PlanRow(NamedTuple):
    op: str
    node: str  # as the graph prints it, without types
    how: str  # native, out=, boxed or dropped
    why: str
    time_ns: float | None  # None for a dropped node


class PlanReport(NamedTuple):
    call: str
    nodes: tuple[PlanRow, ...]
    buffers: int  # those that last from call to call
    buffer_bytes: int


class Stop(NamedTuple):
    """The call at which a program waits at a breakpoint."""

    reason: Literal["break", "step", "finish", "nan"]
    site: Site
    arguments: tuple[str, ...]
    location: Location
    result: str | None = None  # after the kernel has run
    infinity: Culprit | None = None
    remark: str = ""
